"""What a batch is given: a DataFrame, a Series, their groups or any iterable, as one input for each row."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from os import PathLike
from typing import TYPE_CHECKING, Any

from flownb.batch.documents import documents_in, names_documents
from flownb.batch.groups import Groups
from flownb.core.errors import UsageError, suggest
from flownb.core.running.groups import is_grouped
from flownb.core.trail import NOTHING
from flownb.values.equality import identity_of
from flownb.values.kinds import is_instance
from flownb.values.tables import loaded, with_lists
from flownb.versions import copies_on_write

if TYPE_CHECKING:
    import pandas as pd

CHUNK = 500


@dataclass
class Table:
    inputs: Sequence[Any]
    # The caller's index and columns. An iterable has none, and needs no pandas until its frame is wanted.
    source: pd.DataFrame | None = None
    # If the rows are groups: the names of their keys, which are the index's levels.
    key_names: Sequence[Hashable] = ()

    @classmethod
    def of(cls, data: Any, column: Hashable | None = None, *, hidden: Sequence[Hashable] = ()) -> Table:
        """`column` is the input; without it, each row is a dict. The `hidden` columns have expected values."""
        if is_grouped(data):
            return _table_of_groups(Groups.of(data), column, hidden)
        data = _rows_of_documents(data)
        rows = loaded(data)
        if rows is not data:  # another library's table
            are_records = isinstance(rows, list) and rows and all(isinstance(row, dict) for row in rows)
            data = frame_of_records(rows) if are_records else rows
        _check_is_table(data)
        if is_instance(data, "pandas", "DataFrame"):
            source = data.copy(deep=not copies_on_write())
        elif column is not None or hidden:
            source = _from_records(data, hidden[0] if column is None else column)
        elif is_instance(data, "pandas", "Series"):
            source = data.copy(deep=not copies_on_write()).to_frame("input" if data.name is None else data.name)
            return cls(cells(data), source)
        else:
            return cls(list(map(_none_if_missing, data)))
        shown = _input_columns(source, column, hidden)
        return cls(_as_dicts(shown) if column is None else cells(shown), source)

    def __len__(self) -> int:
        return len(self.inputs)

    @cached_property
    def frame(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame({"input": as_column(self.inputs)}) if self.source is None else self.source


def _input_columns(frame: pd.DataFrame, column: Hashable | None, hidden: Sequence[Hashable]) -> Any:
    """What the flow may see: the Series of `column`, or else a frame without the `hidden` columns."""
    left_out = [find_column(frame, name) for name in hidden]
    if column is None:
        return frame.iloc[:, [at for at in range(frame.shape[1]) if at not in left_out]] if left_out else frame
    if (position := find_column(frame, column)) in left_out:
        raise UsageError(f"{column!r} holds the expected values, so it cannot be the input too. Name another.")
    return frame.iloc[:, position]


def _table_of_groups(groups: Groups, column: Hashable | None, hidden: Sequence[Hashable]) -> Table:
    import pandas as pd

    inputs: list[Any] = []
    expected: dict[Hashable, list[Any]] = {name: [] for name in hidden}
    for key, rows in zip(groups.keys, groups.rows, strict=True):
        if column is None and not hidden:
            inputs.append({"key": key, "rows": rows})
            continue
        frame = rows.to_frame() if rows.ndim == 1 else rows
        inputs.append({"key": key, "rows": _input_columns(frame, column, hidden)})
        for name, values in expected.items():
            if plain(name) in map(plain, groups.index.names):
                raise UsageError(f"{name!r} holds the expected values, so it cannot be the key too. Group by another.")
            values.append(_expected_of_group(key, frame, name))
    columns = {name: as_column(values) for name, values in expected.items()}
    source = pd.DataFrame(columns, index=pd.RangeIndex(len(inputs))).set_axis(groups.index)
    return Table(inputs, source, list(groups.index.names))


def _expected_of_group(key: Any, rows: pd.DataFrame, name: Hashable) -> Any:
    values = [value for value in cells(rows.iloc[:, find_column(rows, name)]) if value is not None]
    if len(set(map(identity_of, values))) > 1:
        raise UsageError(
            f"The rows of the group {key!r} differ in {name!r}, but a group has one expected value. "
            "Put it in one of the group's rows, or the same in all."
        )
    return values[0] if values else None


def chunks_of(data: Any, column: Hashable | None) -> Iterator[Sequence[Any]]:
    """The inputs, in chunks. An iterable's come one by one, because reading the next may block."""
    if is_grouped(data):
        return in_chunks(Table.of(data, column).inputs)
    data = _rows_of_documents(data)
    if is_instance(data, "pandas", "DataFrame", "Series"):
        Table.of(data.iloc[:0], column if data.ndim == 2 else None)  # raises now if the column is wrong
        return (Table.of(data.iloc[at : at + CHUNK], column).inputs for at in range(0, len(data), CHUNK))
    if is_instance(data, "dask.dataframe", "DataFrame", "Series"):
        return (chunk for part in data.partitions for chunk in chunks_of(part.compute(), column))
    data = loaded(data)
    _check_is_table(data)
    return _singly(data, column)


def _check_is_table(data: Any) -> None:
    if type(data).__module__.startswith("dask") and "GroupBy" in type(data).__name__:
        raise UsageError("Only pandas can list a table's groups. Call compute() on the Dask table before groupby.")
    if isinstance(data, (str, bytes, Mapping)) or not isinstance(data, Iterable):
        fix = "Read a file with pandas first, or put" if isinstance(data, (str, PathLike)) else "Put"
        raise UsageError(
            f"The data must be a DataFrame, a Series or a list of inputs, not a {type(data).__name__}. "
            f"{fix} a single input in a list."
        )


def _rows_of_documents(data: Any) -> Any:
    """A folder or a glob becomes a table of paths. Any other data is returned as it is."""
    return frame_of_records([{"path": path} for path in documents_in([data])]) if names_documents(data) else data


def in_chunks(values: Iterable[Any]) -> Iterator[list[Any]]:
    remaining = iter(values)
    while chunk := list(islice(remaining, CHUNK)):
        yield chunk


def _singly(values: Iterable[Any], column: Hashable | None) -> Iterator[list[Any]]:
    label = NOTHING
    for value in values:
        if column is not None:
            _check_records([value], column)
            if label is NOTHING:  # the first record shows how the column is spelled
                label = list(value)[find_column(value, column)]
            value = value.get(label)
        yield [_none_if_missing(value)]


def find_column(columns: Iterable[Hashable], name: Hashable) -> int:
    """The position of a column. An exact match wins; otherwise case and surrounding spaces are ignored."""
    labels = list(columns)
    found = [position for position, label in enumerate(labels) if label == name]
    if not found:
        found = [position for position, label in enumerate(labels) if plain(label) == plain(name)]
    if len(found) > 1:
        raise UsageError(f"The data has {len(found)} columns named {name!r}. Rename all but one.")
    if not found:
        raise UsageError(f"The data has no column {name!r}.{suggest(str(name), map(str, labels), 'Its columns')}")
    return found[0]


def plain(label: object) -> str:
    """A column's name without case or surrounding spaces."""
    return str(label).strip().casefold()


def cells(column: pd.Series[Any]) -> list[Any]:
    """A column's values, with `None` for each empty cell."""
    if column.dtype.kind == "f":  # `isna` misses NaN in a column that Arrow holds
        return list(map(_none_if_missing, column.tolist()))
    values = map(with_lists, column.tolist()) if column.dtype == object else column.tolist()
    return [None if empty else value for value, empty in zip(values, column.isna().tolist(), strict=True)]


def as_column(values: Sequence[Any]) -> pd.Series[Any]:
    """A column whose dtype changes no value. By default, pandas would turn [7, None] into [7.0, NaN]."""
    import pandas as pd

    kinds = set(map(type, values))
    has_gaps = type(None) in kinds
    kinds.discard(type(None))
    dtypes: dict[type, Any] = {
        str: "str",
        float: float,
        int: "Int64" if has_gaps else int,
        bool: "boolean" if has_gaps else bool,
    }
    if len(kinds) == 1 and (dtype := dtypes.get(kinds.pop())):
        try:
            return pd.Series(values, dtype=dtype)
        except (OverflowError, TypeError, ValueError):  # more than 64 bits, or text that is not valid Unicode
            pass
    return pd.Series(values, dtype=object)


def _as_dicts(frame: pd.DataFrame) -> list[dict[Hashable, Any]]:
    if not frame.columns.is_unique:
        twice = frame.columns[frame.columns.duplicated()][0]
        raise UsageError(f"The data has more than one column named {twice!r}. Rename one, or choose a `column`.")
    columns = {label: cells(frame.iloc[:, at]) for at, label in enumerate(frame.columns)}
    return [{label: values[row] for label, values in columns.items()} for row in range(len(frame))]


def _from_records(data: Any, wanted: Hashable) -> pd.DataFrame:
    records = list(data)
    _check_records(records, wanted)
    frame = frame_of_records(records) if records else as_column([]).to_frame(wanted)
    return frame.set_axis(data.index) if is_instance(data, "pandas", "Series") else frame


def _check_records(records: Iterable[Any], wanted: Hashable) -> None:
    if not all(isinstance(record, Mapping) for record in records):
        raise UsageError(f"Only a DataFrame or a list of dicts has a column such as {wanted!r}. Pass one of those.")


def frame_of_records(records: Sequence[Mapping[Any, Any]]) -> pd.DataFrame:
    import pandas as pd

    labels = dict.fromkeys(label for record in records for label in record)
    columns = {label: as_column([record.get(label) for record in records]) for label in labels}
    return pd.DataFrame(columns, index=pd.RangeIndex(len(records)))


def _none_if_missing(value: Any) -> Any:
    if isinstance(value, float):
        return None if math.isnan(value) else value
    return None if is_instance(value, "pandas.api.typing", "NAType", "NaTType") else value
