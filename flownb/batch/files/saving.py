"""A batch's frames into a file, as `flownb map` would write them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from flownb.batch.files.formats import Columns, Source, format_of
from flownb.batch.files.selection import Selection
from flownb.batch.files.writing import check_writable, write_table
from flownb.batch.results.frames import OWN_TYPES, Layout, storable
from flownb.batch.table import CHUNK, cells
from flownb.core.errors import UsageError
from flownb.values.tables import index_columns, with_index_columns


class Flat(NamedTuple):
    """A batch's flat form, in parts. `empty` is a frame with its columns and no rows."""

    empty: pd.DataFrame
    frames: Callable[[], Iterable[pd.DataFrame]]
    layout: Layout
    each: Sequence[bool]


def save(flat: Flat, length: int, path: Path, columns: Iterable[Any] | None, explode: str | None) -> None:
    check_writable(path, length)
    selection, empty = _selection(columns, explode), flat.empty
    index = index_columns(empty, flat.frames)
    empty = with_index_columns(empty, index)
    names = [str(label) for label in empty.columns]
    if len(set(names)) < len(names):
        raise UsageError("The data has more than one column of the same name. Rename all but one, and map again.")

    def chunks() -> Iterator[Columns]:
        for frame in flat.frames():
            for start in range(0, len(frame), CHUNK):
                part = with_index_columns(frame.iloc[start : start + CHUNK], index)
                yield {str(label): storable(cells(column)) for label, column in part.items()}

    types = dict(_arrow_types(empty)) if format_of(path) == "parquet" else {}
    whole = Source(names, length, chunks, types | OWN_TYPES)
    table = selection.of(whole, flat.layout, flat.each, list(index.values()))
    check_writable(path, table.length)
    write_table(table, path)


def _selection(columns: Iterable[Any] | None, explode: str | None) -> Selection:
    if explode is not None and not isinstance(explode, str):
        raise UsageError(f"`explode` takes one name, such as 'invoice.lines', not a {type(explode).__name__}.")
    if columns is None:
        return Selection(None, explode)
    names = [columns] if isinstance(columns, str) else [str(label) for label in columns]
    if not names:
        raise UsageError("`columns` is empty. Name the columns to write, or leave it out to write them all.")
    return Selection(names, explode)


def _arrow_types(empty: pd.DataFrame) -> Iterator[tuple[str, Any]]:
    import pyarrow

    for label, column in empty.items():
        with suppress(pyarrow.ArrowException):
            if column.dtype not in (object, "str", "category"):  # these types are inferred from the values
                yield str(label), pyarrow.array(column).type
