"""The output of `flownb map`.

Its columns are known only once every result has been seen. So finished rows are pickled to `NAME.partial`, and the
output is written from that file at the end.
"""

from __future__ import annotations

import pickle
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from flownb.batch.files.formats import Columns, Source, length_of
from flownb.batch.files.reading import TableFile
from flownb.batch.files.writing import unwritable
from flownb.batch.results.frames import OWN_TYPES, Layout, own_columns, results_in, storable
from flownb.batch.rows import NOT_FINISHED, NOT_STARTED, Row
from flownb.batch.table import in_chunks
from flownb.core.errors import UsageError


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


def has_better_results(path: Path, table: Source) -> bool:
    """Whether an earlier output has more successful rows than this table or, in a tie, more finished rows."""
    try:
        return _progress(TableFile(path, encoding="utf-8", quotes="enclose").read()) > _progress(table)
    except UsageError:
        return False


def _progress(table: Source) -> tuple[int, int]:
    good = finished = 0
    for columns in table.chunks():
        for error in columns.get("flow_error") or [None] * length_of(columns):
            if error is None:
                good += 1
            if not str(error).startswith(NOT_FINISHED):
                finished += 1
    return good, finished
