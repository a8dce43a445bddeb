import json
import re
import sys
from html import unescape
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from flownb.cli import main

MODULE = """
from typing import Literal
from pydantic import BaseModel
from flownb import Flow

class Label(BaseModel):
    team: Literal["cards", "loans"]

flow = Flow("tickets", provider="openai:gpt-4o-mini")
flow.step(lambda ctx: open("sent", "w").close(), name="send", effect=True)
flow.prompt("label", "{{ input }}", output=Label)
"""
# Version 1 of the format, in the order that a merge may leave: the first line is the later word on its input.
LABELS = """\
{"version": 1, "step": "label.team", "input": "lost card", "right": "cards", "at": "2026-01-02T00:00:00.000000+00:00"}
{"version": 1, "step": "label.team", "input": "lost card", "right": "loans", "at": "2026-01-01T00:00:00.000000+00:00"}
{"version": 1, "step": "label.team", "input": "new card", "right": "cards", "at": "2026-01-01T00:00:00.000000+00:00"}
{"version": 1, "step": "label.team", "input": "my card", "right": "cards", "at": "2026-01-01T00:00:00.000000+00:00"}
{"version": 1, "step": "label.team", "input": "a loan", "wrong": "cards", "note": "no card", "at": "2026-01-01"}
"""


@pytest.fixture
def check(server, monkeypatch, capsys):
    monkeypatch.setattr(sys, "path", list(sys.path))
    server.answer = lambda request: {"team": "cards"}
    Path("tickets.py").write_text(MODULE)

    def run(*flags, labels=LABELS):
        Path("tickets.labels.jsonl").write_text(labels)
        status = main(["check", "tickets.py", "tickets.labels.jsonl", *flags])
        assert Path("tickets.labels.jsonl").read_text() == labels and not Path("sent").exists()
        return status, "".join(capsys.readouterr())

    return run


def test_it_lists_the_wrong_rows_and_fails_below_the_mark(check, server):
    status, said = check()
    assert status == 1 and "label.team   3 of 4 right · below 1" in said
    assert said.splitlines()[1].split()[0] == "outcome"  # no row numbers, which would not be the grid's
    assert "a loan" in said and "no card" in said and "lost card" not in said
    assert (check("--at-least", "0.75")[0], check("--at-least", "0.76")[0], server.count) == (0, 1, 4)
    server.answer = lambda request: {"team": "loans"}
    status, said = check("--provider", "openai:gpt-4o", "--at-least", "0.5")
    assert status == 1 and "0 of 3 right · 1 not scored" in said


def test_a_check_that_cannot_finish_does_not_pass(check):
    assert check("--budget", "0", "--at-least", "0")[0] == 3
    assert check("--provider", "none")[0] == 1
    assert check("--at-least", "90")[0] == check(labels="")[0] == 2


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ('{"version": 1, "st', "Line 6 of tickets.labels.jsonl is not a label"),
        ("=======", "merge conflict"),
        ("||||||| base", "merge conflict"),
        ({"version": 3}, "newer flownb"),
        ({"step": "lable"}, "no step 'lable'. Did you mean 'label'"),
        ({"right": "fraud"}, "'fraud' of the input 'other' is no longer a valid Literal['cards', 'loans']"),
    ],
)
def test_a_bad_line_is_refused_before_anything_is_paid(check, server, line, error):
    good = {"version": 1, "step": "label.team", "input": "other", "right": "cards", "at": "2027"}
    status, said = check(labels=LABELS + (line if isinstance(line, str) else json.dumps(good | line)))
    assert status == 2 and error in said and server.count == 0


def test_a_table_given_for_the_labels_is_not_taken_for_damaged_ones(check, capsys):
    Path("tickets.csv").write_text("text,team\nlost card,cards\n")
    assert main(["check", "tickets.py", "tickets.csv"]) == 2
    assert "Labels are in FLOW.labels.jsonl" in capsys.readouterr().err


ROUTER = """
from flownb import Flow, Judge
from teams import TEAMS

flow = Flow("router", provider="openai:gpt-4o-mini")
flow.step(lambda ctx: print("noise") or TEAMS[ctx.input], name="route")
"""
TABLE = "text;team\na;cards\nb;loans\nc;\nb;loans\nd;cards\n"
ON_TABLE = ("t.csv", "--column", "text", "--expected", "route=team")
RIGHT = {"a": "cards", "b": "loans", "c": None, "d": "cards"}


def write_router(folder, teams, more=""):
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "router.py").write_text(ROUTER + more)
    Path(folder, "teams.py").write_text(f"TEAMS = {teams!r}")


@pytest.fixture
def route(server, monkeypatch, capsys):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # the tests rewrite a module within a second
    monkeypatch.syspath_prepend(Path.cwd())  # as with PYTHONPATH=.
    Path("t.csv").write_text(TABLE)

    def run(*flags):
        status = main(["check", "router.py", *flags])
        said = capsys.readouterr()
        assert "noise" not in said.out
        return status, said.out or said.err

    return run


def rows_in(said):
    return [" ".join(line.split()[:2]) for line in said.splitlines() if re.match(r"  \d", line)]


def test_a_table_keeps_its_row_numbers_and_its_equal_inputs(route):
    write_router(".", RIGHT | {"b": "cards", "c": "cards"})
    status, said = route(*ON_TABLE)
    assert status == 1 and "2 of 4 right" in said and rows_in(said) == ["1 wrong", "3 wrong"]
    status, said = route(*ON_TABLE, "--blank", "none", "--at-least", "0.4")
    assert status == 0 and "2 of 5 right" in said and rows_in(said) == ["1 wrong", "2 wrong", "3 wrong"]


def test_labels_count_with_the_table(route):
    write_router(".", RIGHT | {"b": "cards"})
    lines = [{"version": 1, "step": "route", "input": input, "right": "cards", "at": "2026"} for input in "bz"]
    Path("gold.jsonl").write_text("\n".join(map(json.dumps, lines)))
    status, said = route(*ON_TABLE, "--labels", "gold.jsonl")
    assert status == 0 and "4 of 4 right" in said and "Left out: 1 label" in said
    status, said = route("t.csv", "--expected", "route=team", "--labels", "gold.jsonl")
    assert status == 2 and "No label is for a row of the table" in said


def test_whole_rows_hide_the_expected_column_and_a_scorer_gets_numbers(route):
    more = "flow.step(lambda ctx: len(ctx.input), name='size')\nflow.score('size', lambda got, want: got / want)"
    Path("router.py").write_text("from flownb import Flow\nflow = Flow('sizes')\n" + more)
    Path("t.csv").write_text("text,size\na,1\nb,2\n")
    Path("t.jsonl").write_text('{"text": "a", "size": 1}\n{"text": "b", "size": 2}\n')
    for table in ("t.csv", "t.jsonl"):
        assert "1 of 2 right · mean 0.75" in route(table, "--expected", "size=size")[1]


@pytest.mark.parametrize(("scorer", "status"), [("set(got) == set(want)", 1), ("sorted(got) == want + []", 2)])
def test_it_says_when_a_scorer_got_a_list_as_text(route, scorer, status):
    more = f"flow.step(lambda ctx: ['b', 'a'], name='tags')\nflow.score('tags', lambda got, want: {scorer})"
    Path("router.py").write_text("from flownb import Flow\nflow = Flow('tagging')\n" + more)
    Path("t.csv").write_text("text,tags\nx,\"['a', 'b']\"\n")
    Path("t.jsonl").write_text('{"text": "x", "tags": ["a", "b"]}\n')
    found, said = route("t.csv", "--expected", "tags=tags")
    assert found == status and "save the table as .jsonl" in said
    found, said = route("t.jsonl", "--expected", "tags=tags")
    assert found == 0 and "as text" not in said


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        (["--expected", "rout=team"], "Did you mean 'route'"),
        (["--expected", "route=taem"], "Did you mean 'team'"),
        (["--expected", "route=team", "route=text"], "twice"),
        (["--expected", "route=team", "--column", "team"], "cannot be the input too"),
        (["--expected", "route=team", "--against", "missing.py"], "missing.py is not a Python file"),
        (["--expected", "route=team", "--labels", "missing.jsonl"], "no labels to check in missing.jsonl"),
    ],
)
def test_wrong_options_are_refused(route, flags, error):
    write_router(".", RIGHT)
    status, said = route("t.csv", *flags)
    assert status == 2 and error in said


def test_it_fails_only_if_worse_than_a_module_of_the_same_name(route):
    against = (*ON_TABLE, "--against", "old/router.py")
    write_router("old", RIGHT | {"a": "loans"}, "flow.score('route', lambda got, want: False)")
    write_router(".", RIGHT | {"b": "cards"})
    status, said = route(*against)
    assert status == 1 and "2 of 4 right (was 3: 1 fixed, 2 broken)" in said and "worse" in said
    assert "-0.250 (95% interval: -0.806 to +0.473)" in said and rows_in(said) == ["1 broken", "3 broken", "0 fixed"]
    write_router(".", RIGHT | {"d": "loans"})
    assert (route(*against)[0], route(*against, "--at-least", "0.8")[0]) == (0, 1)


def test_failures_of_the_old_module_hide_no_broken_row(route):
    against = (*ON_TABLE, "--against", "old/router.py")
    write_router(".", RIGHT | {"a": "loans"})
    write_router("old", {"a": "cards"})
    status, said = route(*against)
    assert status == 1 and "1 broken" in said and "fixed" not in said and "4 rows on which the old flow failed" in said
    write_router("old", {})
    status, said = route(*against)
    assert status == 1 and "nothing was compared" in said


def test_equal_models_of_two_modules_have_not_changed(check):
    Path("old.py").write_text(MODULE)
    label = {"version": 1, "step": "label", "input": "card", "right": {"team": "cards"}, "at": "2026"}
    status, said = check("--against", "old.py", labels=json.dumps(label))
    assert status == 0 and "1 of 1 right (was 1) · none changed" in said


def test_the_judge_decides_and_a_missing_verdict_fails(route, server):
    write_router(".", RIGHT | {"a": "the card team"}, "flow.score('route', Judge('It is the same team'))")
    assert route(*ON_TABLE, "--budget", "0")[0] == 3
    server.answer = lambda request: (
        "no idea" if "card team" in str(request.messages) else {"reason": "", "passed": True}
    )
    status, said = route(*ON_TABLE, "--at-least", "0", "--recording", "first.db")
    assert status == 1 and "3 of 3 right" in said and "no verdict on 1 row" in said
    server.answer = lambda request: {"reason": "Same.", "passed": True}
    Path("gold.jsonl").write_text('{"version": 1, "step": "route", "input": "a", "right": "cards", "at": "2026"}')
    assert route("gold.jsonl") == (0, "route   1 of 1 right\n")


@pytest.mark.parametrize(
    "text", ["a | b", "`a`` | `", "<img src=x>", "[a](http://x.test) ![](y)", "@all #1 www.x.test", "a\r\n\n# b", "a\\"]
)
def test_markdown_keeps_a_result_as_text(route, text):
    write_router(".", RIGHT | {"a": text})
    status, said = route(*ON_TABLE, "--markdown")
    html = MarkdownIt().enable("table").render(said)
    cells = [unescape(cell) for cell in re.findall(r"<td>(.*?)</td>", html)]
    assert status == 1 and "<strong>below 1</strong>" in html
    assert cells == ["0", "wrong", *(f"<code>{cell}</code>" for cell in ("a", " ".join(text.split()), "cards"))]


def test_the_export_scores_as_the_cell_did(nb, route):
    nb.run("import pandas as pd", "%flow examples pd.read_csv('t.csv', sep=';') --column text --expected route=team")
    nb.run("%%flowstep route\n'cards' if ctx.input == 'd' else 'loans'")
    cell = nb.run("%flow label 1 route 'fraud'").text
    nb.run("%flow export router.py")
    _, said = route(*ON_TABLE, "--labels", "flow.labels.jsonl")
    assert "1 of 4 right" in cell and "1 of 4 right" in said and rows_in(said) == ["0 wrong", "1 wrong", "3 wrong"]
