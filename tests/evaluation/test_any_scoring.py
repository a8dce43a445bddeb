"""Random sessions of edits, slips, outages, interrupts and labels, against counts that are worked out here."""

import random
import re
import signal
import threading
from pathlib import Path

import pytest

from flownb.cli import main
from tests.support.server import status

ROWS = range(6)
# The scorer ignores case, so a label that was compared by equality would give other counts.
ANSWERS = ["cards", "CARDS", "loans", "LOANS"]
SETUP = """\
import pandas as pd

def same(result, expected):
    return result.lower() == expected.lower()

%flow use desk
%flow provider openai:gpt-4o-mini
%flow input "trial"
%flow examples pd.read_csv("tickets.csv") --column text --expected route=team"""
CHECK = "check desk.py tickets.csv --column text --expected route=team --at-least 0"


def counts_in(text):
    """The numbers of a line such as "4 of 6 right (was 3: 2 fixed, 1 broken)". One that is absent is None."""
    line = next(line for line in text.splitlines() if re.search(r"\d+ of \d+ right", line))
    patterns = {"right": r"(\d+) of \d+ right", "scored": r"of (\d+) right", "was": r"\(was (\d+)"}
    patterns |= {kind: rf"(\d+) {kind}" for kind in ("fixed", "broken", "failed")}
    return {name: int(found[1]) for name, pattern in patterns.items() if (found := re.search(pattern, line))}


class Session:
    """Plays a person and the model's service, and keeps its own account of each row."""

    def __init__(self, nb, server, seed):
        self.nb, self.chance = nb, random.Random(seed)
        server.answer = self.answer
        self.expected = [self.chance.choice(ANSWERS) for _ in ROWS]
        self.prompts = []  # the model's answer for each row, by the prompt's number
        self.down, self.interrupt_at, self.released = (), None, threading.Event()
        # By row: the present result, None if it failed; and the last result before it that did not fail.
        self.results, self.baseline = {}, {}
        lines = [f"{row} ticket,{team}\n" for row, team in enumerate(self.expected)]
        Path("tickets.csv").write_text("text,team\n" + "".join(lines))
        nb.run(SETUP)
        self.edit()
        self.shown = nb.run("%flow score route same").text

    def answer(self, request):
        number, row, *_ = request.prompt.split()
        if row == "trial":
            return "cards"
        if int(row) == self.interrupt_at:
            self.interrupt_at = None
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            self.released.wait(60)
        if int(row) in self.down:
            return status(400, "The service is down.")
        return self.prompts[int(number)][int(row)]

    def new_prompt(self):
        self.prompts.append([self.chance.choice(ANSWERS) for _ in ROWS])
        self.cell = f"%%flowstep route --prompt\n{len(self.prompts) - 1} {{{{ input }}}}"

    def run_cell(self):
        self.shown = self.nb.run(self.cell).text
        self.baseline |= {row: result for row, result in self.results.items() if result is not None}
        self.results = {row: None if row in self.down else self.prompts[-1][row] for row in ROWS}

    def edit(self):
        self.new_prompt()
        self.run_cell()

    def slip(self):
        self.nb.fails("%%flowstep route --prompt\n{{ inptu }}")
        self.edit()

    def outage(self):
        self.down = self.chance.sample(ROWS, self.chance.choice([2, len(ROWS)]))
        self.edit()
        self.check_cell()
        self.down = ()
        self.edit()

    def interrupt(self):
        self.new_prompt()
        self.interrupt_at = self.chance.choice(ROWS)
        self.released.clear()
        assert self.nb.fails(self.cell).error == "KeyboardInterrupt"
        self.released.set()
        self.run_cell()

    def label(self):
        row = self.chance.choice(ROWS)
        self.expected[row] = self.chance.choice(ANSWERS)
        self.shown = self.nb.run(f"%flow label {row} route {self.expected[row]!r}").text

    def mark_right(self):
        row = self.chance.choice(ROWS)
        self.expected[row] = self.results[row]
        self.shown = self.nb.run(f"%flow label {row} route").text

    def right(self, results):
        return {row for row, result in results.items() if result and result.lower() == self.expected[row].lower()}

    def check_cell(self):
        now, before = self.right(self.results), self.right(self.baseline)
        wanted = {"right": len(now), "scored": len(ROWS)}
        if self.baseline:
            wanted["was"] = len(before)
            wanted |= {kind: len(rows) for kind, rows in [("fixed", now - before), ("broken", before - now)] if rows}
        if self.down:
            wanted["failed"] = len(self.down)
        assert counts_in(self.shown) == wanted, self.shown

    def check_export(self, capsys):
        self.nb.run("%flow export desk.py")
        labels = ["--labels", "desk.labels.jsonl"] if Path("desk.labels.jsonl").exists() else []
        capsys.readouterr()
        assert main([*CHECK.split(), *labels]) == 0
        assert counts_in(capsys.readouterr().out) == {"right": len(self.right(self.results)), "scored": len(ROWS)}


@pytest.mark.parametrize("seed", range(3))
def test_the_cell_and_flownb_check_give_the_counts_that_are_worked_out_apart(nb, server, capsys, seed, monkeypatch):
    monkeypatch.setattr("sys.dont_write_bytecode", False)  # an export must not leave the old module's in use
    session = Session(nb, server, seed)
    moves = [session.edit, session.slip, session.outage, session.interrupt, session.label, session.mark_right]
    for move in session.chance.sample(moves, len(moves)):
        move()
        session.check_cell()
        session.check_export(capsys)
