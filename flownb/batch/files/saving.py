"""A batch's frames into a file, as `flownb map` would write them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from flownb.batch.files.formats import Columns, Source, format_of
from flownb.batch.files.writing import check_writable, write_table
from flownb.batch.results.frames import OWN_TYPES, storable
from flownb.batch.table import CHUNK, cells
from flownb.core.errors import UsageError


def save(empty: pd.DataFrame, frames: Callable[[], Iterable[pd.DataFrame]], length: int, path: Path) -> None:
    """Write the `frames` as one table of `length` rows. `empty` is a frame with their columns and no rows."""
    check_writable(path, length)
    named = [level for level, name in enumerate(empty.index.names) if name is not None and name not in empty]
    empty = empty.reset_index(named)
    names = [str(label) for label in empty.columns]
    if len(set(names)) < len(names):
        raise UsageError("The data has more than one column of the same name. Rename all but one, and map again.")

    def chunks() -> Iterator[Columns]:
        for frame in frames():
            for start in range(0, len(frame), CHUNK):
                part = frame.iloc[start : start + CHUNK].reset_index(named)
                yield {str(label): storable(cells(column)) for label, column in part.items()}

    types = dict(_arrow_types(empty)) if format_of(path) == "parquet" else {}
    write_table(Source(names, length, chunks, types | OWN_TYPES), path)


def _arrow_types(empty: pd.DataFrame) -> Iterator[tuple[str, Any]]:
    import pyarrow

    for label, column in empty.items():
        with suppress(pyarrow.ArrowException):
            if column.dtype not in (object, "str", "category"):  # these types are inferred from the values
                yield str(label), pyarrow.array(column).type
