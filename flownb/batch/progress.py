"""A batch's progress: a bar in a notebook or a terminal, and nothing in a log."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Sequence
from time import monotonic
from typing import TYPE_CHECKING, Any

from flownb.core.calls import total
from flownb.core.formatting import dollars, duration
from flownb.display.html import NO_MATH, escape

if TYPE_CHECKING:
    from flownb.batch.results.summary import Summary
    from flownb.batch.rows import Row
    from flownb.calls.pace import Pace

_EVERY = 0.25  # seconds between redraws
# The time left is estimated from this many recent redraws, because replayed rows at the start are far quicker.
_RECENT = 80


class ProgressBar:
    def __init__(self, title: str, rows: int, pace: Pace, *, shown: bool) -> None:
        self._title, self._rows, self._pace = title, rows, pace
        self._done = self._failed = self._replayed = 0
        self._cost: float | None = 0.0
        # The time and the rows done, at each recent redraw.
        self._history = deque([(monotonic(), 0)], maxlen=_RECENT)
        self._paying = False
        self._bar = _bar_here(rows) if shown else None

    @property
    def shown(self) -> bool:
        return self._bar is not None

    def add(self, row: Row) -> None:
        if self._bar is None:
            return
        if row.finished:
            self._done += 1
        if row.error is not None:
            self._failed += 1
        for call in row.calls:
            if call.replayed:
                self._replayed += 1
            if call.paid:
                self._cost = total((self._cost, call.cost))
                if not self._paying and self._replayed:  # the rate so far was that of replays
                    self._history = deque([(monotonic(), self._done)], maxlen=_RECENT)
                self._paying = True

    def set_totals(self, summary: Summary) -> None:
        """Used in place of `add` when the rows stay on a Dask cluster."""
        self._done, self._failed = summary.rows - summary.unfinished, summary.failed
        self._replayed, self._cost = summary.usage.replayed, summary.usage.cost

    def redraw_if_due(self) -> None:
        now = monotonic()
        if self._bar is None or now - self._history[-1][0] < _EVERY:
            return
        self._history.append((now, self._done))
        since, done_before = self._history[0]
        if self._pace.waiting_for:
            status = self._pace.waiting_for
        elif self._pace.paused:
            status = "waiting out a rate limit"
        elif self._done > done_before:
            status = f"{duration((self._rows - self._done) * (now - since) / (self._done - done_before))} left"
        else:
            status = "time left unknown"
        self._bar.draw(self._done, self._line(status), ())

    def close(self, summary: Summary | None) -> None:
        """Leave the bar showing the summary. Without a summary, remove the bar."""
        if self._bar is None:
            return
        if summary is not None:
            self._bar.draw(self._done, self._line(duration(summary.seconds)), summary.warnings)
        self._bar.close(keep=summary is not None)

    def _line(self, status: str) -> str:
        return (
            f"{self._title}: {self._done:,}/{self._rows:,} rows, {self._failed:,} failed, "
            f"{self._replayed:,} replayed, {dollars(self._cost, 'cost unknown')}, {status}"
        )


class _InTerminal:
    def __init__(self, rows: int) -> None:
        from tqdm import tqdm

        self._bar: Any = tqdm(total=rows, bar_format="{desc} |{bar}|", dynamic_ncols=True, file=sys.stderr)

    def draw(self, done: int, line: str, warnings: Sequence[str]) -> None:
        self._bar.n = done
        self._bar.set_description_str(line)

    def close(self, *, keep: bool) -> None:
        self._bar.leave = keep
        self._bar.close()


class _InNotebook:
    """Plain HTML rather than a widget, so that a saved notebook still shows how the batch ended."""

    def __init__(self, rows: int) -> None:
        self._rows = rows
        self._id: str | None = None

    def draw(self, done: int, line: str, warnings: Sequence[str]) -> None:
        bar = f'<progress max="{self._rows or 1}" value="{done if self._rows else 1}"></progress>'
        notes = "".join(f"<div><b>{escape(warning)}</b></div>" for warning in warnings)
        html = f'<div class="{NO_MATH}">{bar} {escape(line)}{notes}</div>'
        self._publish({"text/html": html, "text/plain": "\n".join([line, *warnings])})

    def _publish(self, bundle: dict[str, str]) -> None:
        from IPython import display

        publish: Any = display.display
        if self._id is None:
            self._id = publish(bundle, raw=True, display_id=True).display_id
        else:
            publish(bundle, raw=True, display_id=self._id, update=True)

    def close(self, *, keep: bool) -> None:
        if not keep and self._id is not None:
            self._publish({"text/html": "", "text/plain": ""})


def _bar_here(rows: int) -> _InTerminal | _InNotebook | None:
    ipython = sys.modules.get("IPython")
    if ipython is not None and getattr(ipython.get_ipython(), "kernel", None) is not None:
        return _InNotebook(rows)
    return _InTerminal(rows) if sys.stderr is not None and sys.stderr.isatty() else None
