import json
import re
from threading import Event

import pytest

from tests.support.improving import ROWS, RULE, is_for_writer, scripted
from tests.support.server import status

SETUP = f"""\
from typing import Literal
from flownb.notebook import examples_frame

Team = Literal["payment", "delivery"]
rows = {ROWS!r}
%flow use desk
%flow provider openai:gpt-4o-mini"""
EXAMPLES = "%flow examples rows --column text --expected team=team"
LINE = "%%flowstep team --prompt --output Team"


@pytest.fixture
def desk(nb, server):
    server.answer = scripted()
    nb.run(SETUP, f"{EXAMPLES} --holdout 0.4", f"{LINE}  # first try\nWhich team? {{{{ input }}}}")
    nb.run("%%flowstep due\nctx['team'].upper()")
    return nb


def test_it_offers_a_cell_whose_calls_are_paid_already_and_which_exports(desk, server):
    desk.run(*(f"%flow label {row} team 'payment' --note 'Money back'" for row in range(1, 120, 3)))
    output = desk.run("%flow improve team --budget 1 --writer openai:gpt-4o")
    (asked,) = filter(is_for_writer, server.requests)
    assert asked.model == "gpt-4o" and "Money back" in asked.prompt
    held = desk.value("examples_frame().query('held_out')['input'].unique().tolist()")
    assert f"tested on {len(held)} held-out rows" in output.text and not any(text in asked.prompt for text in held)
    assert "the new prompt is better" in output.html and desk.statuses == {"team": "ok", "due": "ok"}
    cell, sent = desk.shell.rl_next_input, server.count
    assert cell == f"{LINE}\n{RULE} Which team? {{{{ input }}}}"
    assert f"Held out: {len(held)} of {len(held)} right" in desk.run(cell).text and server.count == sent
    assert "Checked" in desk.run("%flow export out.py").text and desk.value("desk.steps") == ["team", "due"]


def test_a_cell_with_shots_sends_the_requests_that_were_tested(desk, server):
    server.answer = scripted(lambda asked: asked["prompt"], copies_shots=True)
    desk.run("%flow improve team --budget 1")
    cell, sent = desk.shell.rl_next_input, server.count
    assert cell.startswith(f"{LINE} --shots 5\n")
    desk.run(cell)
    assert server.count == sent


def test_with_no_holdout_it_sets_some_aside_and_with_no_gain_it_offers_nothing(desk, server):
    server.answer = scripted(lambda asked: asked["prompt"])
    text = desk.run(EXAMPLES, "%flow improve team --budget 1").text
    assert "add --holdout 0.3" in text and "nothing beat the present prompt" in text
    assert not hasattr(desk.shell, "rl_next_input")


def test_the_flows_own_method_keeps_the_notebooks_held_out_rows_from_the_search(desk, server):
    held = desk.value("examples_frame().query('held_out')['input'].unique().tolist()")
    server.requests.clear()
    desk.run("result = desk.improve(rows, column='text', expected='team', holdout=0.2)")
    assert desk.value("result.summary['rows']['before']") == len(held)
    assert not any(text in json.dumps(one.body) for one in server.requests[: -len(held)] for text in held)


def test_it_says_that_rows_which_are_only_marked_wrong_take_no_part(desk):
    desk.run(*(f"%flow label {row} team --wrong" for row in (0, 3)))
    assert "Left out: 2 rows marked Wrong" in desk.run("%flow improve team --budget 1").text
    desk.run("%flow examples rows[:9] --column text")
    assert "Left out: 2 rows marked Wrong" in desk.fails("%flow improve team").message


def test_the_kernels_budget_holds_too(desk, server):
    desk.run("%flow budget 0")
    sent = server.count
    assert "budget" in desk.fails("%flow improve team --budget 1").message and server.count == sent


def test_the_kernels_budget_ends_the_search_in_time_for_the_test_and_at_the_same_place_again(desk, server):
    server.answer = scripted(lambda asked: f"{asked['prompt']} {len(json.dumps(asked))}")
    desk.run("%flow budget 0.0016")
    first = desk.run("%flow improve team").text
    assert "left of `%flow budget`" in first and "`%flow budget` of $0.0016 ended the search early" in first
    sent, rewrites = server.count, re.search(r"made \d+ rewrites?", first)[0]
    assert "held-out rows, with 95% intervals" in first
    assert float(re.search(r"spent \$([\d.]+)", desk.run("%flow budget").text)[1]) <= 0.0016
    assert rewrites in desk.run("%flow improve team").text and server.count == sent
    desk.run("%flow budget 1", "%flow improve team")
    assert server.count > sent


def test_with_no_right_answers_it_names_the_flag_that_gives_them(desk):
    desk.run("%flow examples rows --column text")
    assert "--expected team=COLUMN" in desk.fails("%flow improve team").message


def test_an_outage_during_the_search_shows_only_its_message(desk, server):
    answer = scripted()
    server.answer = lambda request: (
        status(503) if RULE in request.prompt and "7:" in request.prompt else answer(request)
    )
    failed = desk.fails("%flow improve team")
    assert failed.traceback == f"Unavailable: {failed.message}"


def test_an_interrupt_shows_one_line_and_the_same_call_resumes(kernel, server):
    answer, is_asked, go_on = scripted(), Event(), Event()

    def slow_writer(request):
        if is_for_writer(request):
            is_asked.set()
            go_on.wait(60)
        return answer(request)

    server.answer = slow_writer
    kernel.run(SETUP, f"{EXAMPLES} --holdout 0.4", f"{LINE}\nWhich team? {{{{ input }}}}")
    request = kernel.start("%flow improve team")
    assert is_asked.wait(60)
    kernel.manager.interrupt_kernel()
    stopped = kernel.finish(request)
    go_on.set()
    assert stopped.traceback == f"KeyboardInterrupt: {stopped.message}" and "again to resume" in stopped.message
    assert "the new prompt is better" in kernel.run("%flow improve team").text
