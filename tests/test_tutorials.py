"""Every tutorial runs from top to bottom, twice, with no key and no network, and is saved with what it shows.

After a change to one, run `python -m scripts.save_tutorials`.
"""

import shutil

import nbformat
import pytest
from nbclient import NotebookClient

from tests.support.real import ROOT

TUTORIALS = sorted(path.name for path in (ROOT / "notebooks").glob("*.ipynb"))
SHOWS = {
    "02_edit_and_replay.ipynb": ("LIMITS changed", "reads 'short', which is stale", "5 replayed", "provider changed"),
    "04_evaluate.ipynb": (
        "image/png",
        "Most frequent confusions",
        "corrected by 12 right answers",
        "3/3 rows, 0 failed",
    ),
    "06_examples.ipynb": (
        "18 of 23 right (was 11: 8 fixed, 1 broken)",
        "19 of 23 right",
        "12 of 17 right (was 13: 1 broken)",
        "Held out: 6 of 6 right",
        "14 of 17 right",
    ),
    "07_learn.ipynb": ("at least 95%, at 95% confidence", "answered by student", "has seen no text like this"),
}


# The step `received` of the third tutorial is a clock.
TRAIL = """\
from flownb.notebook import trail_frame
print([(row.step, row.status, row.step == "received" or row.value) for row in trail_frame().itertuples()])"""


def cells_of(name):
    return nbformat.read(ROOT / "notebooks" / name, as_version=4).cells


def run(*passes):
    """Run these lists of cells in one kernel. Each cell gets its outputs."""
    for calls in (ROOT / "notebooks").glob("0*.jsonl"):
        shutil.copy(calls, ".")
    notebook = nbformat.v4.new_notebook()
    notebook.cells = [cell for cells in passes for cell in cells]
    NotebookClient(notebook, timeout=300).execute()


def first_tutorial_with(line):
    cells = cells_of("01_first_flow.ipynb")
    for cell in cells:
        cell.source = cell.source.replace("# %flow provider openai:gpt-6-luna", line)
    return cells


def shown_by(cells):
    """Its text, with the name of each other kind of output, such as `image/png`."""
    outputs = [output for cell in cells for output in cell.get("outputs", ())]
    assert not [output for output in outputs if output.output_type == "error"]  # a failed display fails no cell
    bundles = [output.get("data") or {"text/plain": output["text"]} for output in outputs]
    return "\n".join(text if kind == "text/plain" else kind for bundle in bundles for kind, text in bundle.items())


@pytest.mark.parametrize("name", TUTORIALS)
def test_a_tutorial_runs_twice_without_a_model_and_shows_what_its_text_says(name, closed_service):
    before = closed_service.count
    first = [*cells_of(name), nbformat.v4.new_code_cell(TRAIL)]
    # Shell commands are slow, and cannot change the trail.
    second = [*(cell for cell in cells_of(name) if not cell.source.startswith("!")), nbformat.v4.new_code_cell(TRAIL)]
    run(first, second)
    shown, saved = shown_by(first), shown_by(cells_of(name))
    assert "'ok'" in shown_by(first[-1:]) and shown_by(first[-1:]) == shown_by(second[-1:])
    assert "✓ ok" in shown_by(second)
    for said in ("✓ ok", *SHOWS.get(name, ())):
        assert said in shown and said in saved
    assert name != "02_edit_and_replay.ipynb" or "paid" not in shown
    assert closed_service.count == before


def test_one_line_makes_the_first_tutorial_live(server):
    cells = first_tutorial_with("%flow provider openai:gpt-6-luna")
    run(cells)
    assert "echo: The customer wrote" in shown_by(cells)
    assert server.count == 4  # two steps, on the example and on one more input


def test_a_dry_run_of_the_first_tutorial_shows_each_prompt_and_sends_none(server):
    cells = first_tutorial_with("%flow provider none")
    prompts = nbformat.v4.new_code_cell("print([(call.provider, call.request.messages[-1]) for call in ctx.calls()])")
    run(cells, [prompts])
    shown = shown_by([prompts])
    assert "Sort this message" in shown and "The customer wrote" in shown and shown.count("'none'") == 2
    assert "✗ failed" not in shown_by(cells) and server.count == 0


def test_the_edit_that_the_second_tutorial_suggests_is_recorded():
    cells, prompt = cells_of("02_edit_and_replay.ipynb"), "{{ input }} When will it come?"
    assert any(f"`{prompt}`" in cell.source for cell in cells)
    (draft,) = (cell for cell in cells if cell.source.startswith("%%flowstep draft"))
    answer_before = shown_by([draft])
    draft.source = draft.source.replace("{{ input }}", prompt)
    run(cells)
    assert "1 replayed" in shown_by([draft]) and shown_by([draft]) != answer_before
