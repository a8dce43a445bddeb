"""The output of `flownb map`.

Its columns are known only once every result has been seen. So finished rows are pickled to `NAME.partial`, and the
output is written from that file at the end.
"""

from __future__ import annotations

import pickle
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

from flownb.batch.documents import stopped_output
from flownb.batch.files.formats import Columns, Source, length_of
from flownb.batch.files.reading import TableFile
from flownb.batch.files.selection import has_unfinished_rows
from flownb.batch.files.writing import unwritable
from flownb.batch.results.frames import OWN_TYPES, Layout, own_columns, results_in, storable
from flownb.batch.rows import NOT_STARTED, Row, is_unfinished
from flownb.batch.table import in_chunks
from flownb.core.errors import UsageError
from flownb.core.system.files import size_of


class Output:
    def __init__(self, source: Source, steps: Sequence[str], file: IO[bytes]) -> None:
        self._source, self._steps, self._file = source, steps, file
        self.layout = Layout(source.names, steps)
        # The input cells of the rows that have been read and not yet added.
        self._under_way: deque[tuple[Any, ...]] = deque()
        self._pickles = 0
        # The source's chunks. The caller passes the outcome of each row that it reads here to `add`, in order.
        self.unread = self._read()

    def _read(self) -> Iterator[Columns]:
        for columns in self._source.chunks():
            kept = [columns[name] for name in self.layout.kept]
            self._under_way += zip(*kept, strict=True) if kept else [()] * length_of(columns)
            yield columns

    def add(self, rows: Sequence[Row], stopped: str | None) -> None:
        results = [storable(results_in(rows, position)) for position in range(len(self._steps))]
        self.layout.add(results)
        added = zip(*results, *own_columns(rows, stopped).values(), strict=True)
        pickle.dump([self._under_way.popleft() + cells for cells in added], self._file)
        self._file.flush()
        self._pickles += 1

    def table(self, stopped: str | None) -> Source:
        """Every row of the source. Those that never ran are marked as not finished."""
        while self._under_way or next(self.unread, None) is not None:
            self.add([NOT_STARTED] * len(self._under_way), stopped)
        source, layout = self._source, self.layout
        names = [*layout.kept, *layout.columns([[]] * len(self._steps)), *OWN_TYPES]

        def chunks() -> Iterator[Columns]:
            self._file.seek(0)
            for rows in in_chunks(row for _ in range(self._pickles) for row in pickle.load(self._file)):
                columns = [list(column) for column in zip(*rows, strict=True)]
                results = slice(len(layout.kept), -len(OWN_TYPES))
                columns[results] = layout.columns(columns[results]).values()
                yield dict(zip(names, columns, strict=True))

        types = {name: kind for name, kind in source.types.items() if name in layout.kept}
        return Source(names, source.length, chunks, types | OWN_TYPES)


@contextmanager
def output_beside(path: Path, source: Source, steps: Sequence[str]) -> Iterator[Output]:
    partial = path.with_name(f"{path.name}.partial")
    try:
        partial.unlink(missing_ok=True)  # left by a crash, or open in another run, which keeps its handle
        with partial.open("x+b") as file:
            yield Output(source, steps, file)
    except OSError as error:
        raise unwritable(path, error) from None
    finally:
        partial.unlink(missing_ok=True)


def place_after_stop(path: Path, whole: Source, say: Callable[[str], None]) -> Path | None:
    """Where a stopped run can write without replacing better results, if anywhere. `whole` has a row for each input."""
    counts = _count_inputs(whole)
    for place in (path, stopped_output(path)):
        is_better = _has_better_results(place, counts)
        if is_better is False:
            return place
        has = "has" if is_better else "may have"
        say(f"Kept {place} as it was, since it {has} more finished rows than this run.")
        if is_better or not counts.finished:
            break
    return None


class _InputCounts(NamedTuple):
    """The better of two runs has more inputs that succeeded or, in a tie, more that finished."""

    succeeded: int
    finished: int


def _has_better_results(path: Path, counts: _InputCounts) -> bool | None:
    """`None` if the file does not show it."""
    if not size_of(path):
        return False
    try:
        earlier = TableFile(path, encoding="utf-8", quotes="enclose").read()
        is_better = _count_inputs(earlier) > counts
        if has_unfinished_rows(earlier):
            return is_better
    except UsageError:
        return None
    # A complete output has no `flow_row`. It may have more rows than inputs or, with --columns, fewer.
    return None if is_better or not OWN_TYPES.keys() <= set(earlier.names) else False


def _count_inputs(table: Source) -> _InputCounts:
    succeeded = finished = 0
    previous = None
    for columns in table.chunks():
        blanks = [None] * length_of(columns)
        for position, error in zip(columns.get("flow_row", blanks), columns.get("flow_error", blanks), strict=True):
            if position is not None and position == previous:
                continue  # another item of the same input
            previous = position
            if error is None:
                succeeded += 1
            if not is_unfinished(error):
                finished += 1
    return _InputCounts(succeeded, finished)
