"""Every tutorial runs from top to bottom with no key and no network."""

import shutil

import nbformat
import pytest
from nbclient import NotebookClient

from tests.support.real import ROOT

TUTORIALS = sorted(path.name for path in (ROOT / "notebooks").glob("*.ipynb"))


def run(name, folder, *replacement):
    for calls in (ROOT / "notebooks").glob("0*.jsonl"):
        shutil.copy(calls, folder)
    notebook = nbformat.read(ROOT / "notebooks" / name, as_version=4)
    for cell in notebook.cells if replacement else ():
        cell.source = cell.source.replace(*replacement)
    NotebookClient(notebook, timeout=300).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    return "\n".join(output.get("text") or output["data"].get("text/plain", "") for output in outputs)


@pytest.mark.parametrize("name", TUTORIALS)
def test_a_tutorial_runs_without_a_model(name, tmp_path, closed_service):
    before = closed_service.count
    assert "✓ ok" in run(name, tmp_path)
    assert closed_service.count == before


def test_one_line_makes_the_first_tutorial_live(server, tmp_path):
    shown = run("01_first_flow.ipynb", tmp_path, "# %flow provider", "%flow provider")
    assert "echo: The customer wrote" in shown
    assert server.count == 4  # two steps, on the example and on one more input


def test_the_second_tutorial_shows_what_its_text_says(tmp_path):
    shown = run("02_edit_and_replay.ipynb", tmp_path)
    for said in ("LIMITS changed", "reads 'short', which is stale", "5 replayed", "provider changed"):
        assert said in shown
    assert "paid" not in shown
