"""What the JupyterLab extension is told to mark, and what "Run stale steps" does."""

from pathlib import Path

import pytest

from tests.support.front_end import FrontEnd

SEND = "def send(text):\n    with open('sent.txt', 'a') as file:\n        print(text, file=file)\n    return text"


@pytest.fixture
def opened(server):
    pages = []

    def open_and_run(*sources):
        pages.append(FrontEnd("jupyterlab", *sources))
        assert pages[0].run_all().error is None
        assert pages[0].marks() == {}
        return pages[0]

    yield open_and_run
    pages[0].close()


def test_an_edit_marks_its_steps_at_once_and_undoing_it_clears_them(opened):
    page = opened("%flow input 1", "LIMIT = 1", "%%flowstep a\nLIMIT + ctx.input", "%%flowstep b\nctx['a']")
    edits = {
        1: ("%flow input 2", "the line `%flow input` has been edited since it ran"),
        2: ("LIMIT = 2", "LIMIT comes from a cell that has been edited since it ran"),
        3: ("%%flowstep a\n0", "its cell has been edited since it ran"),
    }
    for at, (text, reason) in edits.items():
        before = page.cells[at].source
        page.edit(at, text)
        assert page.marks() == {3: f"↻ stale: {reason}", 4: "↻ stale: reads 'a', which is stale"}
        page.edit(at, before)
        assert page.marks() == {}


def test_a_cell_whose_step_ran_elsewhere_does_not_pass_its_old_output_as_current(opened):
    page = opened("LIMIT = 1", "%%flowstep a\n1 / LIMIT", "%%flowstep b\nLIMIT > 0", "%flow run")
    page.run(page.edit(1, "LIMIT = 2"))
    page.run(4)
    assert page.marks() == {2: "↻ old output: the step has run again since, with another result"}
    assert ["0.5" in output.text for output in page.run_stale()] == [True]
    assert page.marks() == {}
    page.run(page.edit(1, "LIMIT = 0"))
    page.run(4)
    assert "✗ failed since this cell ran" in page.marks()[2]


def test_the_steps_of_a_loop_are_not_marked_for_showing_its_first_round(opened):
    opened("from flownb import Goto", "%%flowstep a\nctx.round", "%%flowstep b\nGoto('a') if ctx['a'] < 3 else 0")


def test_run_stale_performs_no_effect_and_asks_nothing_afresh(opened, server):
    ask, mail = (
        "%%flowstep ask --prompt --fresh\nHello {{ input > 0 }}",
        "%%flowstep mail --effect --fresh\nsend(ctx.input)",
    )
    page = opened(SEND, "%flow provider openai:gpt-4o-mini\n%flow input 1", ask, mail)
    page.edit(4, f"{mail}  # edited")
    assert "replayed" in page.run_stale()[0].text
    page.run(page.edit(2, "%flow provider openai:gpt-4o-mini\n%flow input 2"))
    assert [output.error for output in page.run_stale()] == [None, "EffectError"]
    assert (Path("sent.txt").read_text(), server.count, list(page.marks())) == ("1\n", 1, [4])


def test_run_stale_refreshes_a_decorated_step_without_running_its_cell(opened):
    cell = "from flownb.notebook import flowstep\nsend('cell')\n@flowstep\ndef a(ctx):\n    return LIMIT"
    page = opened(SEND, "LIMIT = 1", cell)
    page.run(page.edit(2, "LIMIT = 2"))
    assert page.marks() == {3: "↻ a stale: LIMIT changed"}
    assert page.run_stale() == []
    assert (page.nb.values, Path("sent.txt").read_text()) == ({"a": 2}, "cell\n")
    assert "a old output" in page.marks()[3]


def test_a_cell_that_has_not_run_or_that_another_replaces_is_marked(opened):
    page = opened("%%flowstep a\n1")
    page.insert(2, "%%flowstep a\n2")
    assert page.marks() == {1: "↻ stale: a cell further down defines it too", 2: "○ not run in this kernel"}
    page.run(2)
    assert page.marks() == {1: "↻ replaced: another cell defines this step too, and ran last"}
    assert page.run_stale() == []


def test_a_step_that_is_not_followed_is_marked_and_run_stale_runs_it(opened):
    Path("n.txt").write_text("1")
    page = opened("import subprocess", "%%flowstep a\n0")
    page.run(page.edit(2, "%%flowstep a\nint(subprocess.check_output(['cat', 'n.txt']))"))
    marks = {2: "? not followed: it uses another program, so name its files with --depends"}
    assert page.marks() == marks
    Path("n.txt").write_text("2718")
    assert ["2718" in output.text for output in page.run_stale()] == [True]
    assert page.marks() == marks
