"""Installs flownb outside the checkout, and does its main job there: a notebook to a module that passes its tests.

python scripts/check_install.py wheel    from a wheel built here
python scripts/check_install.py git      from this repository's git URL, so of its latest commit
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
UV = (sys.executable, "-m", "uv")
TICKET = "Why was my payment declined?"
FIND_PACKAGE = "import flownb; print(flownb.__path__[0])"

# A use of each extra's feature, which must end in the command that installs it.
EXTRAS = {
    "lab": "sys.exit(main(['lab']))",
    "tables": "flow.map([1]).save('out.xlsx')",
    "serve": "import flownb.serving",
    "mongo": "flownb.FlowEngine(flow, store='mongodb://127.0.0.1:1/none')",
    "mcp": "flownb.MCPTools('python server.py')",
    "tracing": "flownb.Tracing()",
    "learn": "flow.learn([1])",
    "improve": "flow.improve([1])",
    "vendors": "flow.run(provider='anthropic:any')",
}
BEFORE_EACH = (
    "import os, sys, flownb; from flownb.cli import main; del os.environ['FLOWNB_MODE'];"
    "flow = flownb.Flow(provider='none'); flow.prompt('said', 'Hi');"
)
RUN_CELLS = (
    "import sys, IPython; shell = IPython.InteractiveShell.instance()\n"
    "for cell in sys.argv[1:]: shell.run_cell(cell).raise_error()"
)


def files_in(folder: Path) -> set[Path]:
    return {path.relative_to(folder) for path in folder.rglob("*")}


def check(source: str, folder: Path) -> None:
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("OPENAI_", "PYTHON"))}
    environment |= {"FLOWNB_MODE": "replay", "PATH": f"{folder / 'venv/bin'}{os.pathsep}{environment['PATH']}"}

    def run(*command: str | Path, expect: str = "", status: int = 0) -> str:
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        if done.returncode != status or expect not in done.stdout + done.stderr:
            sys.exit(f"{' '.join(map(str, command))} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
        return done.stdout.strip()

    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(*UV, "build", "--out-dir", folder, ROOT)  # by way of the source archive
        requirement = str(next(folder.glob("*.whl")))
    run(*UV, "venv", "--python", sys.executable, "venv")
    run(*UV, "pip", "install", "--python", "venv", requirement, "pytest")
    package = Path(run("python", "-c", FIND_PACKAGE))
    if not (package.is_relative_to(folder) and (package / "py.typed").exists()):
        sys.exit(f"{package} is not the installed package, or has no py.typed.")
    extension = folder / "venv/share/jupyter/labextensions/flownb"
    if files_in(extension) != files_in(ROOT / "labextension"):
        sys.exit(f"{extension} does not hold the files of the JupyterLab extension.")
    tutorial = next(package.rglob("01_first_flow.ipynb"))

    cells = re.findall(r"```ipython\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    run("python", "-c", RUN_CELLS, *cells, expect="URGENT changed")
    for extra, use in EXTRAS.items():
        run("python", "-c", BEFORE_EACH + use, expect=f'pip install ".[{extra}]"', status=2 if extra == "lab" else 1)
    run("flownb", "export", tutorial, "-o", "tickets.py", "--tests")
    run("pytest", "test_tickets.py", expect="passed")
    run("flownb", "run", "tickets.py", TICKET, expect="Our Payments team")
    (folder / "in.csv").write_text(f"text\n{TICKET}\n")
    run("flownb", "map", "tickets.py", "in.csv", "--column", "text", "-o", "out.csv")
    run("cat", "out.csv", expect="Our Payments team")
    print(f"Installed from {source}, flownb runs the README, and exports, tests, runs and maps the first tutorial.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", choices=["wheel", "git"])
    with tempfile.TemporaryDirectory() as scratch:
        check(parser.parse_args().source, Path(scratch).resolve())
