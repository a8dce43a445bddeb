"""A cell's one output: a model's text while it streams, then the result in its place."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

from IPython.display import display

from flownb.display.html import shown
from flownb.display.lines import Line, lines_html
from flownb.display.style import badge, heading, styled
from flownb.display.trail import Bundle, TrailView
from flownb.display.values import TEXT
from flownb.notebook.draft import Draft

_INTERVAL = 0.08  # seconds; a front end drops updates that come too fast


class CellOutput:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._handle: Any = None
        self._shown_at = 0.0

    @contextmanager
    def streaming(self) -> Iterator[None]:
        workspace = self._draft.workspace
        watchers = workspace.watchers if hasattr(workspace.shell, "kernel") else []  # a terminal cannot redraw
        watchers.append(self._show_progress)
        try:
            yield
        finally:
            watchers.remove(self._show_progress)

    def show(self, view: TrailView) -> None:
        self._display(view.bundle(), final=True)

    def _show_progress(self) -> None:
        progress = self._draft.progress
        if progress is None or not progress.text or monotonic() - self._shown_at < _INTERVAL:
            return
        self._shown_at = monotonic()
        text = shown(progress.text)[-TEXT:]
        head = heading(progress.step, badge("waiting", "answering"))
        self._display({"text/html": styled(head, lines_html([Line(text)], "boxed")), "text/plain": text})

    def _display(self, bundle: Bundle, final: bool = False) -> None:
        if self._handle is None:
            display_id = None if final else True  # only an output with an id can be updated
            self._handle = display(bundle, raw=True, display_id=display_id)  # type: ignore[no-untyped-call]
        else:
            self._handle.update(bundle, raw=True)
