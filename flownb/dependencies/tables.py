"""Tells whether a pandas table has changed, in a time that does not grow with its rows.

pandas copies on write. So while we hold a shallow copy of a table, any change to it has to replace some of its arrays,
and comparing those by identity is enough. In pandas 2, which does not, we hold a whole copy and compare the cells.
"""

from __future__ import annotations

import hashlib
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Any

from flownb.values.scientific import column_parts
from flownb.versions import copies_on_write

# Up to this many cells a table is read whole every time, which also sees changes to lists and dicts held in cells.
SMALL = 20_000
# Up to this many it is read once for each version, so that an equal table made anew counts as the same.
MEDIUM = 2_000_000

_versions = count()


@dataclass
class _Version:
    copy: Any
    arrays: list[Any]
    mark: Any


class TableVersions:
    """Remembers a digest, or *mark*, of each large table. `whole` replaces the quick digest with a lasting one."""

    def __init__(self, whole: Callable[[Any], str] | None = None) -> None:
        self._mark = whole or _quick_mark
        self._known: dict[int, _Version] = {}

    def parts(self, table: Any) -> Any:
        """Data that stands for the table in a fingerprint."""
        labels = list(table.columns) if table.ndim == 2 else table.name
        heading = labels, list(table.index.names), table.shape, *_rare_settings(table)
        if table.size <= SMALL:
            return heading, cells_of(table)
        arrays = [table.index, *(block.values for block in table._mgr.blocks)]
        known = self._known.get(id(table))
        if known is None:
            weakref.finalize(table, self._known.pop, id(table), None)
        shallow = copies_on_write()
        if known is None or not shallow or list(map(id, arrays)) != list(map(id, known.arrays)):
            mark = known.mark if known and table.equals(known.copy) else self._mark(table)
            known = self._known[id(table)] = _Version(table.copy(deep=not shallow), arrays, mark)
        return heading, known.mark


def _rare_settings(table: Any) -> list[tuple[str, Any]]:
    """Only those that are set. The keys of stored results are made of the heading, so a default must add nothing."""
    settings = {"freq": getattr(table.index, "freqstr", None), "attrs": table.attrs}
    if table.ndim == 2 and any(name is not None for name in table.columns.names):
        settings["column names"] = list(table.columns.names)
    return [(name, value) for name, value in settings.items() if value]


def cells_of(table: Any) -> Any:
    frame = table.to_frame() if table.ndim == 1 else table
    return _cells(table.index), [_cells(column) for _, column in frame.items()]


def _cells(column: Any) -> Any:
    """Numbers and dates stay in their array, which is far quicker to read than an object for each."""
    match column_parts(column):
        case {"categories": categories, "ordered": ordered}:
            return _cells(categories), ordered, column.tolist()
        case {"dtype": dtype, "cells": cells}:
            return dtype, cells
        case array:
            return str(array.dtype), array.tolist() if array.dtype.hasobject else array.tobytes()


def _quick_mark(table: Any) -> Any:
    from pandas.util import hash_pandas_object

    if table.size <= MEDIUM:
        try:
            return str(table.dtypes), hashlib.sha256(hash_pandas_object(table).to_numpy().tobytes()).digest()
        except TypeError:
            pass  # its cells hold lists or dicts
    return next(_versions)
