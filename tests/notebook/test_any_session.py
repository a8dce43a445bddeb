"""Whatever a person does, each step is marked or is what a fresh run of the page gives, and no effect happens twice.

These sessions are played in this process, with every kind of front end. FLOWNB_TEST_SEEDS=100-500 plays others.
"""

import sys
from contextlib import ExitStack, closing

import pytest

from tests.support.fresh_run import answer
from tests.support.front_end import KINDS, Cell, FrontEnd
from tests.support.notebook import Output
from tests.support.person import Person, seeds

MOVES = 20


class Notebook(FrontEnd):
    """A front end that keeps each cell's output, as a page does."""

    def __init__(self, kind, name, *sources):
        self.outputs = {}
        super().__init__(kind, *sources, name=name)

    def close(self):
        super().close()
        sys.modules.pop("wording", None)

    def execute(self, cell, refresh=False):
        self.outputs[cell] = super().execute(cell, refresh)
        return self.outputs[cell]

    def output(self, at):
        return self.outputs.get(self.cells[at], Output())

    def value(self, expression):
        return self.nb.value(expression)

    def change_type(self, at, type):
        self.cells[at].type = type
        self.outputs.pop(self.cells[at], None)

    def merge(self, at):
        upper, lower = self.cells[at : at + 2]
        self.cells[at : at + 2] = [Cell(f"{upper.source}\n\n{lower.source}")]

    def rename(self, name):
        """Another notebook takes the old name, as happens to Untitled.ipynb."""
        old, self.path = self.path, self.path.rename(self.path.with_name(name))
        old.write_text('{"cells": []}')

    def duplicate(self, name):
        """There is one shell in a process, so the copy takes the original's place."""
        self.path = self.path.with_name(name)
        self.save()
        self.restart()
        return self


@pytest.mark.filterwarnings("ignore:.*has no recording")
@pytest.mark.parametrize("seed", seeds(12))
def test_no_step_misleads_and_no_effect_happens_twice(seed, server, monkeypatch, tmp_path):
    server.answer = answer
    monkeypatch.syspath_prepend(tmp_path)
    others = [kind for kind in KINDS if kind != "jupyterlab"]
    kind = others[seed // 2 % len(others)] if seed % 2 else "jupyterlab"
    with ExitStack() as stack:
        person = Person(seed, lambda *arguments: stack.enter_context(closing(Notebook(kind, *arguments))))
        moves = person.some_moves(MOVES)
        if person.tells.page:
            moves += [person.name_notebook, person.duplicate]
            person.random.shuffle(moves)
        person.play(moves)


def test_a_step_is_stale_once_a_lower_cell_defines_it_differently_even_if_that_has_not_run():
    with closing(FrontEnd("jupyterlab", "%%flowstep a\n1", "%%flowstep b\nctx['a']")) as page:
        page.run_all()
        page.insert(3, "%%flowstep a\n1")
        assert list(page.marks()) == [3]
        page.edit(3, "%%flowstep a\n2")
        assert list(page.marks()) == [1, 2, 3]


def test_a_saved_copy_above_its_original_is_not_taken_for_it():
    with closing(FrontEnd("other ids", "%%flowstep a\n1")) as page:
        page.run_all()
        page.run(page.insert(1, "%%flowstep a\n1"))
        page.save()
        page.run(page.edit(2, "%%flowstep b\n1"))
        assert list(page.nb.statuses) == ["a", "b"]
