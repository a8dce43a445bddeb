"""Records notebooks/02_calls.jsonl anew from the local model. Run it after changing that tutorial's prompts.

python scripts/local_model.py serve --port 8080
python scripts/record_tutorial.py
"""

import os
import shutil
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient

NOTEBOOKS = Path(__file__).resolve().parents[1] / "notebooks"
CALLS = "02_calls.jsonl"


def main() -> None:
    os.environ["FLOWNB_MODE"] = "auto"  # outranks the tutorial's `--mode replay`
    notebook = nbformat.read(NOTEBOOKS / "02_edit_and_replay.ipynb", as_version=4)
    with tempfile.TemporaryDirectory() as folder:
        NotebookClient(notebook, resources={"metadata": {"path": folder}}).execute()
        shutil.copy(Path(folder, CALLS), NOTEBOOKS / CALLS)


if __name__ == "__main__":
    main()
