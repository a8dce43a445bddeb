"""The cells that have run in this kernel, and the one that is running."""

from __future__ import annotations

from traceback import walk_tb
from typing import TYPE_CHECKING, Any

from flownb.core.errors import UsageError
from flownb.notebook.page.cell_text import body_of, is_magic_cell, is_ordinary, misplaced_magic
from flownb.notebook.page.front_end import current_request
from flownb.notebook.page.page import Page
from flownb.sources.records import Cell

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell


class Cells:
    def __init__(self, shell: InteractiveShell) -> None:
        self._shell = shell
        self._history = shell.history_manager.input_hist_raw if shell.history_manager else [""]
        # Every run of an ordinary cell, in order, back to before the extension was loaded.
        self.log = [Cell(number, source) for number, source in enumerate(self._history) if source.strip()]
        # What the front end sent with the running cell.
        self.request = current_request(shell)
        self._running: list[Cell] = []  # more than one under a magic such as %%capture
        # The cell that is loading flownb. It started before the hooks were installed.
        self._loading: Cell | None = Cell(len(self._history) - 1, "")
        if self.log and self.log[-1].source.strip() == self.request.code.strip():
            self._loading = self.log[-1]
            self._loading.id = self.request.cell_id
        self.page = Page(shell.user_ns, self.log, self.request)
        # Goes up whenever an ordinary cell starts or ends, either of which may change any variable.
        self.changes = 0

    @property
    def current(self) -> Cell:
        """The running cell. An empty cell if none is running, as in a widget's callback."""
        if not self._running:
            return self._loading or Cell(len(self._history) - 1, "")
        return self._running[0] if is_magic_cell(self._running[0]) else self._running[-1]

    @property
    def in_ordinary_cell(self) -> bool:
        return self._loading is not None or any(map(is_ordinary, self._running))

    def begin(self, info: Any) -> Cell:
        number = len(self._history) if info.store_history else len(self._history) - 1
        cell = Cell(number, info.raw_cell or "", info.cell_id)
        if self._running:  # the request is the outer cell's
            self.page.start_inside(cell, self._running[0])
        else:
            self.request = current_request(self._shell)
            cell.id = cell.id or self.request.cell_id
            self.page.start(cell, self.request)
        self._running.append(cell)
        self._loading = None
        if not is_magic_cell(cell):
            self.log.append(cell)
        if is_ordinary(cell):
            self.changes += 1
        return cell

    def end(self, result: Any) -> None:
        cell = self._running.pop() if self._running else self._loading
        self._loading = None
        if cell is None or is_ordinary(cell):
            self.changes += 1
        if cell is None:
            return
        cell.failed = result is None or not result.success
        error = None if result is None else result.error_in_exec
        frames = walk_tb(None if error is None else error.__traceback__)
        cell.failed_on = next((line for frame, line in frames if frame.f_globals is self._shell.user_global_ns), 0)
        if not self._running:
            self.page.end(cell)

    def body(self, line: str, passed: str) -> tuple[str, int]:
        """A cell magic's body as it was typed, and its first line. IPython strips `>>>` from what it passes."""
        typed = body_of(self.current, line)
        if typed is None:
            return passed, 2
        if message := misplaced_magic(*typed):
            raise UsageError(message)
        return typed
