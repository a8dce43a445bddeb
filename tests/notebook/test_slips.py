"""A newcomer's slips are refused before they cost anything, in words that give the fix."""

from pathlib import Path

import pytest

SETUP = """\
import pandas as pd
from typing import Literal
TEAMS = ["cards", "loans"]
tickets = pd.DataFrame({"The text": ["a card", "a loan"], "team": TEAMS})
%flow use desk
%flow provider openai:gpt-4o-mini
%flow examples tickets --column "The text" --expected route=team"""


@pytest.fixture
def desk(nb, server):
    server.answer = lambda request: {"value": "cards"}
    nb.run(SETUP, "%%flowstep route --prompt --output Literal[*TEAMS]\nWhich team? {{ input }}")
    return nb


def test_a_table_without_the_examples_column_is_refused_unless_whole_rows_are_asked_for(desk, server):
    for call in ("map(tickets)", "imap(tickets)", "estimate(tickets)", "learn(tickets)", "compare(tickets, {})"):
        assert "Add column='The text'" in str(desk.fails(f"desk.{call}"))
    assert desk.value("len(desk.map(tickets['The text']).frame)") == 2 and server.count == 2
    desk.run("desk.map(tickets, column=None)")
    assert server.count == 4
    desk.run("%flow examples off", "desk.map(tickets)")


def test_whole_rows_that_still_hold_the_expected_values_get_a_warning(desk):
    desk.run("%flow examples tickets --expected route=Team")
    assert "add .drop(columns=['team']) to the data" in desk.run("desk.map(tickets)").printed
    for call in ("map(tickets.drop(columns=['team']))", "compare(tickets, {'a': 'openai:a'}, expected='team')"):
        assert "expected values" not in desk.run(f"desk.{call}").printed


@pytest.mark.parametrize(
    ("cell", "fix"),
    [
        ("%%flowstep team --prompt --output TEAMS\nWhich? {{ input }}", "Literal[*names]"),
        ("%%flowstep short\nSummarise: {{ input }}", "add --prompt"),
        ("%%flowstep route --prompt\nWhich? {{ text }}", "that name. The flow's input is {{ input }}."),
        ("%flow examples desk.csv", "Read it with pandas"),
        ("%flow examples tickets --column The text", "in quotes"),
        ("%flow label route 1", "The row comes before the step"),
    ],
)
def test_a_slip_is_refused_with_its_fix(desk, server, cell, fix):
    Path("desk.csv").write_text("text\na card\n")
    assert fix in str(desk.fails(cell)) and server.count == 2


def test_a_folder_of_too_many_documents_is_refused_as_examples(nb):
    Path("letters").mkdir()
    for number in range(501):
        Path(f"letters/{number}.txt").touch()
    assert "500 examples at most" in nb.fails("%flow examples 'letters'").message


def test_help_lists_the_subcommands(nb):
    assert "%flow use NAME" in nb.run("%flow help").text
