"""The rows of a table, whichever library made it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from flownb.values.kinds import ARROW_DATA, ATOMS, POLARS_TABLE, fields_of, is_instance, kind_of
from flownb.values.scientific import is_labelled


def loaded(data: Any) -> Any:
    """A Dask table as a pandas table, a Polars or Arrow table or an Arrow column as a list, and the rest as it is."""
    if is_instance(data, "dask.dataframe", "DataFrame", "Series"):
        return data.compute()
    if is_instance(data, "polars", "LazyFrame"):
        data = data.collect()
    kind = kind_of(type(data))
    return kind.data(data) if kind.data and kind in (POLARS_TABLE, ARROW_DATA) else data


def has_own_index(table: Any) -> bool:
    """Whether a pandas table's index is anything but an unnamed 0, 1, 2."""
    return is_labelled(table) or table.index.tolist() != list(range(len(table)))


def index_columns(empty: Any, frames: Callable[[], Iterable[Any]]) -> dict[int, str]:
    """A column's name for each named level of a table's index. `empty` has the columns of each of the `frames`.

    A level shares a column of its name that has the same values. If the name is otherwise taken, it gets a suffix.
    """
    columns = list(map(str, empty.columns))

    def is_copy(level: int, name: str) -> bool:
        pairs = ((frame.index, frame.set_index(frame.iloc[:, columns.index(name)]).index) for frame in frames())
        return all(index.get_level_values(level).equals(column) for index, column in pairs)

    names: dict[int, str] = {}
    for level, label in enumerate(empty.index.names):
        if label is None:
            continue
        name = str(label)
        while name in names.values() or (name in columns and not is_copy(level, name)):
            name += f"_{level}"
        names[level] = name
    return names


def with_index_columns(frame: Any, names: Mapping[int, str]) -> Any:
    """The frame with the columns that `index_columns` named, and without its index."""
    columns = set(map(str, frame.columns))
    added = {level: name for level, name in names.items() if name not in columns}
    renamed = frame.set_axis(frame.index.set_names([added.get(level) for level in range(frame.index.nlevels)]))
    return renamed.reset_index(list(added.values())).reset_index(drop=True)


def loses_an_index(value: Any) -> bool:
    """Whether a value holds a table whose JSON leaves out an index that may matter, such as unnamed years."""
    if type(value) in ATOMS:
        return False
    if is_instance(value, "pandas", "DataFrame", "Series"):
        return not is_labelled(value) and has_own_index(value)
    if isinstance(value, (list, tuple)):
        return any(map(loses_an_index, value))
    fields = value if isinstance(value, dict) else fields_of(value) or {}
    return any(map(loses_an_index, fields.values()))


def with_lists(cell: Any) -> Any:
    """Turns the arrays that pandas makes of Parquet's lists back into lists. The user's own numeric arrays stay."""
    if type(cell) in ATOMS:
        return cell
    if type(cell) is dict:
        return {name: with_lists(part) for name, part in cell.items()}
    if is_instance(cell, "numpy", "ndarray") and cell.ndim == 1:
        is_from_arrow = type(getattr(cell.base, "base", None)).__name__ == "PyCapsule"
        if is_from_arrow or cell.dtype == object:
            return [with_lists(part) for part in cell.tolist()]
    return cell
