"""What the kernel knows of the notebook's cells: those that have run, and the one that is running."""

from __future__ import annotations

import re
from traceback import walk_tb
from typing import TYPE_CHECKING, Any

from flownb.export.sources import Cell

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

_HEADER = re.compile(r"(?P<above>(?:[ \t]*(?:#[^\n]*)?\r?\n)*)%%(?P<magic>flowstep|flowtools)\b(?P<line>[^\n]*)\n?")


class Cells:
    def __init__(self, shell: InteractiveShell) -> None:
        self._history = shell.history_manager.input_hist_raw if shell.history_manager else [""]
        # Every run of an ordinary cell, in order, back to before the extension was loaded.
        self.log = [Cell(number, source) for number, source in enumerate(self._history) if source.strip()]
        self._running: list[Cell] = []  # more than one under a magic such as %%capture
        # Goes up whenever an ordinary cell starts or ends, either of which may change any variable.
        self.changes = 0

    @property
    def current(self) -> Cell:
        """The running cell. Outside one, as in a widget's callback, a blank."""
        return self._running[-1] if self._running else Cell(len(self._history) - 1, "")

    @property
    def in_ordinary_cell(self) -> bool:
        return any(not is_magic_cell(cell) for cell in self._running)

    def begin(self, info: Any) -> None:
        cell = Cell(len(self._history) - (not info.store_history), info.raw_cell or "", info.cell_id)
        self._running.append(cell)
        if not is_magic_cell(cell):
            self.log.append(cell)
            self.changes += 1

    def end(self, result: Any) -> Cell | None:
        """`None` for the cell that loaded the extension, whose start nobody saw."""
        cell = self._running.pop() if self._running else None
        if cell is None or not is_magic_cell(cell):
            self.changes += 1
        if cell is not None:
            cell.failed = result is None or not result.success
            frames = walk_tb(getattr(result and result.error_in_exec, "__traceback__", None))
            cell.failed_on = next((line for frame, line in frames if frame.f_code.co_name == "<module>"), 0)
        return cell

    def body(self, line: str, passed: str) -> tuple[str, int]:
        """A cell magic's body as it was typed, and its first line. IPython strips `>>>` from what it passes."""
        source = self.current.source
        header = _HEADER.match(source)
        if header is None or header["line"].strip() != line.strip():
            return passed, 2
        return source[header.end() :], header["above"].count("\n") + 2


def is_magic_cell(cell: Cell) -> bool:
    return _HEADER.match(cell.source) is not None


def magic_of(cell: Cell) -> tuple[str, str, str] | None:
    """For a %%flowstep or %%flowtools cell: the magic's name, the rest of its line, and its body."""
    header = _HEADER.match(cell.source)
    return header and (header["magic"], header["line"], cell.source[header.end() :])


def comment_above(cell: Cell) -> str:
    header = _HEADER.match(cell.source)
    return header["above"].strip() if header else ""


def skip_comment_above(lines: list[str]) -> list[str]:
    """An input transformer. IPython sees a cell magic only on the first line."""
    header = _HEADER.match("".join(lines))
    return lines[len(header["above"].splitlines()) :] if header else lines
