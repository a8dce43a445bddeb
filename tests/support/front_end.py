"""A page of cells over a shell in this process. It tells the kernel only what a front end of its kind would.

page = front_end("jupyterlab", "%flow input 1", "%%flowstep a\\n1")    # cell 0 loads the extension
page.run_all(), page.run(2), page.edit(2, "..."), page.insert(2, "..."), page.move(2, 1), page.delete(2), page.undo()
page.save(), page.restart(), page.type("%flow run"), page.nb.statuses
page.marks(), page.run_stale()    # as flownb's extension does
"""

import json
import os
import secrets
import sys
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import flownb
from tests.support.notebook import new_shell


class Tells(NamedTuple):
    ids: str | None  # "saved" for those of the file, "own" for others
    deletions: bool
    file: bool
    page: bool = False  # flownb's extension sends it


KINDS = {
    "jupyterlab": Tells("saved", deletions=True, file=True, page=True),
    "no extension": Tells("saved", deletions=True, file=True),
    "no deletions": Tells("saved", deletions=False, file=True),
    "other ids": Tells("own", deletions=False, file=True),
    "no ids": Tells(None, deletions=False, file=True),
    "only ids": Tells("own", deletions=False, file=False),
    "nothing": Tells(None, deletions=False, file=False),
}


@dataclass(eq=False)
class Cell:
    source: str
    type: str = "code"
    id: str = field(default_factory=lambda: secrets.token_hex(4))


class FrontEnd:
    def __init__(self, kind, *sources, name="one.ipynb"):
        self.tells, self.path = KINDS[kind], Path(name).absolute()
        self.cells = [Cell(source) for source in ("%load_ext flownb", *sources)]
        self._kernel, self._deleted, self._undo, self._saves = ExitStack(), [], [], 0
        self.save()
        self.restart()

    def close(self):
        self._kernel.close()

    def restart(self):
        self.close()
        self.nb = self._kernel.enter_context(new_shell(load=False))
        if self.tells.file:
            self.nb.shell.user_ns["__session__"] = str(self.path)

    def save(self):
        cells = [{"cell_type": cell.type, "id": cell.id, "source": cell.source.splitlines(True)} for cell in self.cells]
        self.path.write_text(json.dumps({"cells": cells}))
        self._saves += 1
        os.utime(self.path, (self._saves, self._saves))  # nobody saves twice in one tick of the clock

    def _from_extension(self, refresh):
        cells = [[cell.id, cell.type, cell.source if cell.type == "code" else ""] for cell in self.cells]
        return {"version": 1, "path": self.path.name, "cells": cells, "refresh": refresh} if self.tells.page else None

    def _ask(self, refresh=False):
        self.nb.shell.parent_header = {"metadata": {"flownb": self._from_extension(refresh)}}
        return sys.modules["flownb.notebook.page.marks"].report().data

    def marks(self):
        """The text of the mark at each position that has one."""
        marks = self._ask()["marks"]
        return {at: marks[cell.id]["text"] for at, cell in enumerate(self.cells) if cell.id in marks}

    def run_stale(self):
        """Gives the output of each cell that ran."""
        cells, outputs = {cell.id: cell for cell in self.cells}, []
        for id in self._ask()["run"]:
            outputs.append(self.execute(cells[id], refresh=True))
            if outputs[-1].error:
                return outputs
        self._ask(refresh=True)
        return outputs

    def execute(self, cell, refresh=False):
        id = {"saved": cell.id, "own": f"own-{cell.id}", None: None}[self.tells.ids]
        deleted, self._deleted = self._deleted if self.tells.deletions else [], []
        output = self.nb.execute(cell.source, id, deleted, self._from_extension(refresh))
        assert "Error in callback" not in output.printed, output.traceback
        assert output.error in (None, "ExportRefused", "UsageError", *flownb.__all__), output.traceback
        return output

    def run(self, at):
        return self.execute(self.cells[at])

    def run_all(self):
        """Gives the output of the last cell that ran."""
        for cell in self.cells:
            if cell.type == "code" and (output := self.execute(cell)).error:
                break
        return output

    def type(self, source):
        """Run a new cell at the bottom, and then delete it."""
        output = self.run(self.insert(len(self.cells), source))
        self._deleted.append(self.cells.pop().id)
        return output

    def edit(self, at, source):
        self.cells[at].source = source
        return at

    def insert(self, at, source):
        self.cells.insert(at, Cell(source))
        return at

    def move(self, at, to):
        self.cells.insert(to, self.cells.pop(at))

    def delete(self, at):
        self._undo.append((at, self.cells.pop(at)))
        self._deleted.append(self._undo[-1][1].id)

    def undo(self):
        """Bring back the cell that was deleted last, and give its position."""
        at, cell = self._undo.pop()
        self.cells.insert(at, cell)
        return self.cells.index(cell)
