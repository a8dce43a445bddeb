import json
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from flownb.cli import main
from tests.support.panel import until
from tests.support.server import status, tool_call

SETUP = """\
import pandas as pd
from typing import Literal
from pydantic import BaseModel
from flownb import Goto, Judge, tool
from flownb.notebook import examples_frame

Team = Literal["cards", "loans"]
tickets = pd.DataFrame({"text": ["card 0", "loan 1", "card 2", "loan 3"], "team": ["cards", "loans"] * 2})
%flow use desk
%flow provider openai:gpt-4o-mini"""
EXAMPLES = "%flow examples tickets --column text --expected route=team"
FIRST = "%%flowstep route --prompt --output Team\nfirst {{ input }}"
SECOND = "%%flowstep route --prompt --output Team\nsecond {{ input }}"
LABELS = Path("desk.labels.jsonl")


def routing(request):
    """The first prompt always gets "cards". The second is right, but for row 2."""
    return {"value": "loans" if request.prompt in ("second loan 1", "second card 2", "second loan 3") else "cards"}


@pytest.fixture
def desk(nb, server):
    server.answer = routing
    nb.run(SETUP, EXAMPLES)
    return nb


@pytest.fixture
def numbers(nb):
    nb.run(SETUP, "%flow examples [1, 2, 3]\nlog = []")
    return nb


def column(nb, step, name="value"):
    frame = nb.value("examples_frame()")
    return [None if repr(value) == "<NA>" else value for value in frame[frame["step"] == step][name].tolist()]


def test_a_cell_says_what_an_edit_fixed_and_broke_and_pays_only_for_new_requests(desk, server):
    assert desk.run(FIRST).text.startswith("route   2 of 4 right · $0.0") and server.count == 4
    line, header, *rows = desk.run(SECOND).text.splitlines()[:5]
    assert line.startswith("route   3 of 4 right (was 2: 2 fixed, 1 broken) · $")
    assert header.split() == ["row", "outcome", "input", "result", "was", "expected"]
    assert [row.split()[:2] for row in rows] == [["2", "broken"], ["1", "fixed"], ["3", "fixed"]]
    assert "(was 2: 2 fixed, 1 broken) · replayed" in desk.run(SECOND).text
    assert "2 of 4 right (was 3: 1 fixed, 2 broken) · replayed" in desk.run(FIRST).text and server.count == 8
    assert "2 of 4 right (was 2) · none changed" in desk.run(FIRST + "!").text
    frame = desk.value("examples_frame()")
    assert list(frame) == ["row", "input", "step", "status", "value", "expected", "right"]
    assert frame.iloc[1].tolist() == [1, "loan 1", "route", "ok", "cards", "loans", False]


def test_expected_columns_never_reach_the_flow_and_a_gap_is_left_out(desk):
    desk.run("tickets['My size'] = [6, None, 6, 0]", '%flow examples tickets --expected a.team=team size="My size"')
    desk.run("%%flowstep a\n{'team': 'cards', 'saw': list(ctx.input)}")
    assert "size   2 of 3 right · 1 not scored" in desk.run("%%flowstep size\nstr(len(ctx.input['text']))").text
    assert desk.values["a"]["saw"] == ["text"] and column(desk, "a.team", "right") == [True, False, True, False]
    desk.run("%flow examples tickets --expected a=team")
    assert "`a.team`" in desk.run("%flow run").text


def test_the_first_example_is_the_input_until_another_is_set(desk):
    assert desk.value("ctx.input") == "card 0"
    desk.run("%flow input --row 3")
    assert desk.value("ctx.input") == "loan 3"
    desk.run("%flow input 'mine'", EXAMPLES, "%flow examples off")
    assert desk.value("ctx.input") == "mine" and "right" not in desk.run(FIRST).text


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("examples tickets --column txt", "no column 'txt'. Did you mean 'text'"),
        ("examples tickets --expected route=taem", "no column 'taem'"),
        ("examples tickets --expected rout=team", "no step 'rout'. Did you mean 'route'"),
        ("examples tickets --expected team", "STEP=COLUMN"),
        ("examples tickets --colum text", "Did you mean '--column'"),
        ("examples tickets --column team --expected route=team", "cannot be the input too"),
        ("examples iter(int, 1)", "500 examples at most"),
        ("examples []", "no rows"),
        ("input --row 4", "from 0 to 3"),
        ("label -1 route", "from 0 to 3"),
        ("label 0 other", "no step 'other'"),
        ("label 0 route 'fraud'", "cannot be the label of route"),
        ("label 0 route.team 'cards'", "no field 'team'"),
        ("score route 3", "or a Judge"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(desk, line, error):
    desk.run(FIRST)
    assert error in desk.fails(f"%flow {line}").message
    assert column(desk, "route", "right") == [True, False, True, False] and not LABELS.exists()


def test_without_anything_to_score_against_it_shows_changes_and_the_spread(numbers):
    numbers.run("%%flowstep odd\nprint('noise', ctx.input)\nTrue")
    shown = numbers.run("%%flowstep odd\nprint('noise', ctx.input)\nctx.input % 2 == 1")
    assert "odd   3 examples · 1 changed\nTrue (2) · False (1)" in shown.text and shown.printed == "noise 1\n"
    assert "All 3 values differ." in numbers.run("%%flowstep cycle\nx = [ctx.input]\nx.append(x)\nx").text


def test_only_stale_steps_run_again(numbers):
    numbers.run("RATE = 2", "%%flowstep a\nlog.append('a')\nctx.input * RATE > 0")
    numbers.run("%%flowstep b\nlog.append('b')\nctx['a']", "%%flowstep c\nctx['b']")
    assert numbers.value("log") == [*"aaaabbbb"]
    numbers.run("RATE = 3")
    assert set(numbers.value("examples_frame()")["status"]) == {"stale"}
    numbers.run("%%flowstep c\nctx['b']")
    assert numbers.value("log[8:]") == [*"aaaa"] and set(numbers.value("examples_frame()")["status"]) == {"ok"}


def test_what_only_another_example_used_makes_the_examples_stale(numbers):
    Path("3.txt").write_text("old")
    numbers.run(
        "%%flowstep text\nopen(f'{ctx.input}.txt').read() if ctx.input == 3 else ''",
        "%%flowstep size\nlen(ctx['text'])",
    )
    Path("3.txt").write_text("newer")
    assert numbers.statuses == {"text": "ok", "size": "ok"} and column(numbers, "size", "status") == ["stale"] * 3
    numbers.run("%%flowstep size\nlen(ctx['text'])")
    assert column(numbers, "size") == [0, 0, 5]


def test_kept_results_follow_a_class_that_is_defined_again(numbers):
    define = "class Box(BaseModel):\n    n: int"
    numbers.run(define, "%%flowstep box\nBox(n=ctx.input)", define, "%%flowstep is_box\nisinstance(ctx['box'], Box)")
    assert column(numbers, "is_box") == [True] * 3


def test_a_row_that_fails_ends_there_even_if_it_is_the_input(numbers):
    assert "a   3 examples · 1 failed" in numbers.fails("%%flowstep a\n1 / (ctx.input - 1)").text
    assert "'a' failed: ZeroDivisionError" in numbers.run("%%flowstep b\nctx.input").text
    numbers.run("%%flowstep a\n1")
    assert column(numbers, "b", "status") == ["stale"] * 3
    numbers.run("%flow run")
    assert column(numbers, "b") == [1, 2, 3]


def test_no_effect_is_performed_for_an_example(numbers, server):
    server.answer = lambda request: "done" if len(request.body["messages"]) > 1 else tool_call("pay")
    numbers.run("%flow input 9", "@tool(effect=True)\ndef pay():\n    'Pay.'\n    log.append('paid')")
    assert "no effect is performed" in numbers.run("%%flowstep send --effect\nlog.append(ctx.input)").text
    numbers.run("%%flowstep agent --prompt --tools pay\n{{ input }}", "%%flowstep sent\nctx.get('send', default=0)")
    numbers.run("%%flowstep free\nctx.input", "%flow run")
    assert numbers.value("log") == [9, "paid"] and column(numbers, "free") == [1, 2, 3]
    assert column(numbers, "sent", "status") == column(numbers, "agent", "status") == ["skipped"] * 3


def test_the_first_example_gets_an_effect_only_once_it_is_chosen_as_the_input(numbers):
    cell = "%%flowstep send --effect\nlog.append(ctx.input)"
    assert "%flow input --row 0" in numbers.fails(cell).message
    assert numbers.value("log") == []
    numbers.run("%flow input --row 0", cell)
    assert numbers.value("log") == [1]


def test_examples_give_what_map_gives_with_loops_branches_each_and_parallel_steps(numbers, server):
    server.answer = lambda request: f"answer {server.count}"
    steps = [
        "%%flowstep draft\nctx.round * STEP",
        "%%flowstep check\nGoto('draft') if ctx['draft'] < ctx.input else Goto('items') if ctx.input == 2 else 'ok'",
        "%%flowstep vote --prompt\nVote on {{ input }}",
        "%%flowstep other --prompt --parallel\nVote on {{ input }}",
        "%%flowstep items --each range(ctx.input) --when 'ctx.input > 1'\nctx.item + ctx['draft']",
        "%%flowstep kept --cache\nctx['draft'] * 10",
        "%%flowstep again --prompt\nVote on {{ input }}",
    ]
    for change in (["STEP = 1", *steps], ["STEP = 2", steps[-2], steps[-1]], [steps[1], "%flow run"]):
        numbers.run(*change)
        paid, batch = server.count, numbers.value("desk.map([1, 2, 3])")
        for step in numbers.statuses:
            assert column(numbers, step) == [ctx.get(step, default=None) for ctx in batch], step
        assert server.count == paid and "stale" not in set(numbers.value("examples_frame()")["status"])


def test_a_pin_holds_for_every_example_and_is_not_scored(desk):
    desk.run(FIRST, "%flow pin route 'loans'")
    assert "'route' is pinned" in desk.run("%%flowstep queue\nctx['route']").text
    assert column(desk, "queue") == ["loans"] * 4 and column(desk, "route", "right") == [None] * 4
    desk.run("%flow unpin route")
    assert column(desk, "queue", "status") == ["stale"] * 4 and column(desk, "route", "status") == ["ok"] * 4


def test_offline_providers_call_nothing_and_a_dry_run_is_not_scored(desk, server):
    desk.run("@tool\ndef guess(text: str):\n    'Guess.'\n    return text[:4] + 's'", "%flow provider none")
    assert "route   4 examples" in desk.run(FIRST).text
    desk.run("%%flowtools\nroute:\n  tool: guess\n  params:\n    text: {{ input }}", "%flow provider tools:yaml")
    assert desk.run(FIRST).text.startswith("route   4 of 4 right\n") and server.count == 0


def test_the_budget_stops_the_examples_which_stay_stale_and_keep_their_comparison(desk, server):
    desk.run(FIRST, "%flow examples off", SECOND, EXAMPLES, FIRST, "%flow budget 0")
    stopped = desk.fails(SECOND)
    assert stopped.error == "BudgetExceeded" and "not run" in stopped.text and server.count == 5
    assert column(desk, "route", "status") == ["stale"] * 4
    assert "(was 2: 2 fixed, 1 broken)" in desk.run("%flow budget off", SECOND).text


def test_an_interrupt_keeps_what_was_paid_for(kernel, server):
    go_on = threading.Event()
    server.answer = lambda request: (request.prompt.endswith("3") and go_on.wait(60), routing(request))[1]
    kernel.run(SETUP, EXAMPLES)
    request = kernel.start(FIRST)
    until(lambda: server.count == 4)
    kernel.manager.interrupt_kernel()
    stopped = kernel.finish(request)
    go_on.set()
    assert stopped.error == "KeyboardInterrupt" and "not run" in stopped.text
    assert "2 of 4 right" in kernel.run(FIRST).text and server.count == 4


def test_a_bare_label_that_is_run_again_after_an_edit_says_what_it_replaced(desk):
    assert "replaced" not in desk.run(FIRST, "%flow label 2 route", "%flow label 2 route").text
    assert "To have it back: %flow label 2 route 'cards'" in desk.run(SECOND, "%flow label 2 route").text


def test_labels_outrank_the_column_and_follow_their_inputs(desk):
    desk.run(FIRST, "%flow label 1 route", "%flow label 1 route", "%flow label 0 route 'loans' --note 'see 12'")
    assert "1 of 4 right" in desk.run("%flow label 2 route --wrong").text
    lines = [json.loads(line) for line in LABELS.read_text().splitlines()]
    assert len(lines) == 3 and lines[1] | {"at": ""} == {
        "version": 2,
        "replaces": [],
        "step": "route",
        "input": "card 0",
        "note": "see 12",
        "right": "loans",
        "wrong": "cards",
        "at": "",
    }
    desk.run("%flow examples off", "%flow examples tickets.text[::-1]", FIRST)
    assert column(desk, "route", "right") == [None, False, True, False]
    desk.run("%flow export desk.py")
    assert [main(["check", "desk.py", str(LABELS), "--at-least", mark]) for mark in ("0.3", "0.4")] == [0, 1]


def test_no_label_is_lost_to_a_new_type_or_a_damaged_file(desk):
    desk.run(FIRST, "%flow label 1 route 'loans'", "Team = Literal['cards']")
    assert "The label 'loans' of row 1 ('loan 1') is no longer a valid" in desk.run(FIRST).text
    LABELS.write_text(damaged := LABELS.read_text() + '{"version": 1, "st')
    assert "Line 2 of desk.labels.jsonl is not a label" in desk.run(FIRST).text
    assert all("Line 2" in desk.fails(cell).message for cell in (EXAMPLES, "%flow label 0 route"))
    assert LABELS.read_text() == damaged


def test_labels_that_a_renamed_step_leaves_behind_are_named(nb):
    nb.run("%flow examples [1, 2]")
    nb.run("%%flowstep double\nctx.input * 2", id="cell")
    assert "no step" not in nb.run("%flow label 0 double").text
    assert "has labels for 'double', which is no step" in nb.run("%%flowstep twice\nctx.input * 2", id="cell").text


def test_an_expected_value_that_the_step_cannot_give_is_named(nb):
    nb.run("from typing import Literal", "%flow examples [{'team': 'cards '}, {'team': 'loans'}] --expected route=team")
    said = nb.run("%%flowstep route --output Literal['cards','loans']\n'cards'").text
    assert "0 of 2 right" in said and "cannot give the expected value of 1 row, such as 'cards '" in said


def test_the_check_gets_a_labelled_input_with_its_dates(nb, monkeypatch):
    nb.run("import pandas as pd\nrows = pd.DataFrame({'at': pd.to_datetime(['2026-03-01'])})", "%flow examples rows")
    nb.run("%%flowstep month\nctx.input['at'].month", "%flow label 0 month", "%flow export dated.py")
    monkeypatch.setattr(sys, "path", list(sys.path))
    assert main(["check", "dated.py", "flow.labels.jsonl"]) == 0


def test_a_scorer_follows_its_function(numbers):
    numbers.run(
        "%%flowstep a --when 'ctx.input < 3'\nctx.input", "MOST = 1", "def small(value, _): return value <= MOST"
    )
    assert "a   1 of 2 right · 1 skipped" in numbers.run("%flow score a small").text
    numbers.run("MOST = 2")
    assert column(numbers, "a", "right") == [True, True, None]
    assert "ZeroDivisionError" in numbers.run("%flow score a lambda value, expected: 1 / 0").text


def test_a_judge_is_paid_once_and_checked_against_the_labels(numbers, server):
    server.answer = lambda request: {"reason": "Too curt.", "passed": "no 2" not in request.prompt}
    step = "%%flowstep reply\nf'no {ctx.input}'"
    judged = numbers.run(step, "%flow score reply Judge('It is polite')").text
    assert "reply   2 of 3 right · $" in judged and "Too curt." in judged
    labelled = numbers.run("%flow label 0 reply", "%flow label 1 reply").text
    assert "3 of 3 right" in labelled and "The judge agrees with 1 of 2 labels." in labelled
    assert "replayed" in numbers.run(step).text and server.count == 3
    server.answer = status(400)
    assert "no verdict on 3 rows" in numbers.run("%flow score reply Judge('It is short')").text


def test_exported_tests_reach_every_step_and_the_command_line_agrees(nb, server):
    import nbformat

    server.answer = lambda request: request.prompt.upper()
    cells = [
        SETUP,
        "%flow examples tickets --column text",
        "%flow input --row 0",
        "%%flowstep said --prompt\n{{ input }}",
        "%%flowstep send --effect\n1",
        "%%flowstep loan --prompt --when \"'LOAN' in ctx['said']\"\nAbout {{ said }}",
        "%%flowstep last --when \"'3' in ctx['said']\"\n[ctx.input]",
    ]
    assert "Tested on examples: loan (row 1), last (row 3)." in nb.run(*cells, "%flow export desk.py --tests").text
    nbformat.write(nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells))), "desk.ipynb")
    paid = server.count
    assert main(["export", "desk.ipynb", "-o", "desk.py", "--tests", "--check"]) == 0
    Path("desk.py").write_text(Path("desk.py").read_text().replace("[ctx.input]", "[]"))
    tested = subprocess.run([sys.executable, "-m", "pytest", "-q", "test_desk.py"], capture_output=True, text=True)
    assert "test_example_3" in tested.stdout and "1 failed" in tested.stdout and server.count == paid
