"""An export holds the flow's scorers, however they were set."""

import runpy
from pathlib import Path

import nbformat
import pytest

from flownb import Judge
from flownb.cli import main
from flownb.flow import plan_of
from tests.support.notebook import new_shell
from tests.support.round_trip import exported_again

STEPS = (
    "from flownb import Judge\n%flow use desk\n%flow provider openai:gpt-4o-mini\n%flow examples ['a', 'b']",
    "%%flowstep label\n{'team': ctx.input, 'tags': []}",
    "%%flowstep reply --prompt\nAnswer {{ input }}",
)
SCORERS = (
    "LIMIT = 80\nUNUSED = 1\n\ndef short(text):\n    return len(text) <= LIMIT",
    "%flow score reply lambda reply, expected: False",
    "# No tag is an answer too.\n%flow score label.tags --blank none",
    "desk.score('label.team', lambda team, expected: short(team))",
    "TONE = 'The reply is polite'\n%flow score reply Judge(TONE, provider='openai:gpt-4o')  # the larger model",
)


@pytest.fixture(autouse=True)
def judging(server):
    server.answer = lambda request: {"reason": "Fine.", "passed": True} if "<result>" in request.prompt else "Hello"


def scorers():
    return plan_of(runpy.run_path("out.py")["desk"]).scorers


def test_scorers_are_written_with_what_they_reach_and_no_judge_is_asked(export, server):
    export.nb.run(*STEPS, *SCORERS)
    asked = server.count
    text = export(flags="--tests")
    assert '# No tag is an answer too.\ndesk.score("label.tags", blank="none")' in text
    assert "UNUSED" not in text and text.count("desk.score(") == 3
    found = scorers()
    assert found["reply"].scorer == Judge("The reply is polite", provider="openai:gpt-4o")
    assert [found["label.team"].scorer("x" * length, None) for length in (80, 81)] == [True, False]
    assert server.count == asked and "polite" not in Path("test_out.jsonl").read_text()


def test_the_saved_notebook_and_the_way_back_give_the_same_bytes(server):
    cells = ("%load_ext flownb", *STEPS, *SCORERS, "for field in ['x', 'y']:\n    desk.score(f'label.{field}', max)")
    with new_shell() as nb:
        nb.run(*cells, "%flow export out.py --tests")
    text, asked = Path("out.py").read_text(), server.count
    nbformat.write(nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells))), "desk.ipynb")
    assert main(["export", "desk.ipynb", "-o", "saved.py"]) == 0
    assert Path("saved.py").read_text() == text and server.count == asked
    assert exported_again("out.py") == text and len(scorers()) == 5


def test_a_scorer_that_is_off_or_another_flows_or_a_dropped_steps_is_left_out(export):
    other = ("%flow use other\n%flow examples [1]", "%%flowstep label\n1", "%flow score label max", "%flow use desk")
    off = ("%flow score label.tags off", "desk.score('label.team')", "%flow drop reply")
    text = export(*STEPS, *SCORERS, *off, *other)
    assert "score" not in text and "LIMIT" not in text


def test_the_report_says_when_only_the_examples_score_blanks(export):
    table = "import pandas as pd\nrows = pd.DataFrame({'text': ['a', 'b'], 'po': ['PO-1', None]})"
    export(table, "%flow examples rows --column text --expected po=po --blank none", "%%flowstep po\n'PO-1'")
    assert "`--blank none` of `%flow examples` is not exported" in export.report
    assert 'blank="none"' in export("%flow score po --blank none") and "not exported" not in export.report


def test_a_scorer_that_the_page_no_longer_sets_is_refused(export):
    export.nb.run(*STEPS)
    export.nb.run("desk.score('reply', lambda reply, expected: True)", id="scorer")
    export.nb.run("pass", deleted=["scorer"], id="next")
    assert "`%flow score reply off`" in export.refusal()
    assert "score" not in export("%flow score reply off")


def test_a_flow_that_was_made_in_python_keeps_its_scorers(export):
    made = "from flownb import Flow\ndesk = Flow('desk')\ndesk.step(lambda ctx: 1, name='one')\ndesk.score('one', max)"
    export(made, "%flow use desk")
    assert scorers()["one"].scorer is max


def test_a_scorer_is_written_as_it_was_last_defined_and_a_stale_step_asks_no_judge(export, server):
    export.nb.run(*STEPS, *SCORERS, "def fits(team, expected):\n    return 1", "%flow score label.team fits")
    export.nb.run("def fits(team, expected):\n    return 2", "%flow provider openai:gpt-4o")
    asked = server.count
    export()
    assert scorers()["label.team"].scorer(None, None) == 2
    assert server.prompts[asked:] == ["Answer a"]
