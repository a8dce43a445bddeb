"""A batch as columns, and as a DataFrame.

In the flat form, a structured result is spread into a column for each field, such as `invoice.total`. A Shape collects
the fields of one step's results, and a Layout names the columns of all the steps.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import TYPE_CHECKING, Any

from flownb.batch.rows import Row
from flownb.batch.table import as_column
from flownb.core.calls import Spend
from flownb.values.kinds import ATOMS, MODEL, fields_of, kind_of
from flownb.values.text import as_data, text_or_type

if TYPE_CHECKING:
    import pandas as pd

    from flownb.batch.results.results import Results

# flownb's own columns. They replace any of the same name in the input, which may be an earlier batch's frame.
OWN_TYPES = {"flow_error": "string", "flow_failed_step": "string", "flow_cost": "double"}
OWN_COLUMNS = (*OWN_TYPES, "flow_score", "flow_row")

# A result with more keys than this is keyed by data, such as counts of words, and stays in one column.
MOST_PARTS = 500
DEEPEST = 8
SHARED = "<shared by all rows>"


def frame_of(batch: Results, *, spread: bool, layout: Layout | None = None) -> pd.DataFrame:
    """`spread` gives the flat form. A Dask partition passes the `layout` of the whole table."""
    import pandas as pd

    source = _source_of(batch)
    results = [results_in(batch.rows, position, copy=True, flat=spread) for position in range(len(batch.steps))]
    if layout is None:
        layout = layout_of(batch) if spread else Layout(source.columns, batch.steps, batch.table.key_names)
    added = layout.columns(results) if spread else dict(zip(layout.names, results, strict=True))
    columns = {name: as_column(values) for name, values in added.items()}
    for name, values in own_columns(batch.rows, batch.stopped).items():
        columns[name] = pd.Series(values, dtype=float) if name == "flow_cost" else _as_text(values)
    if batch.scores is not None:
        columns["flow_score"] = pd.Series(batch.scores, dtype=float)
    # Joined by position: labels may repeat.
    return pd.concat([source.reset_index(drop=True), pd.DataFrame(columns)], axis=1).set_axis(source.index)


def layout_of(batch: Results) -> Layout:
    layout = Layout(_source_of(batch).columns, batch.steps, batch.table.key_names)
    layout.add([results_in(batch.rows, position) for position in range(len(batch.steps))])
    return layout


def _source_of(batch: Results) -> pd.DataFrame:
    source = batch.table.frame
    if source.columns.nlevels > 1:
        source = source.set_axis(source.columns.to_flat_index(), axis=1)
    return source.loc[:, [label not in OWN_COLUMNS for label in source.columns]]


def results_in(rows: Sequence[Row], position: int, *, copy: bool = False, flat: bool = True) -> list[Any]:
    """One step's result in each row.

    A result that all rows share, such as a search index, is copied only once. In a `flat` table it is a placeholder.
    """
    shared: dict[str, Any] = {}
    results: list[Any] = []
    for row in rows:
        entry = row.entries[position] if position < len(row.entries) else None
        if entry is None:
            results.append(None)
        elif entry.shared:
            if entry.shared not in shared:
                shared[entry.shared] = SHARED if flat else entry.own_result()
            results.append(shared[entry.shared])
        else:
            results.append(entry.own_result() if copy else entry.result)
    return results


def own_columns(rows: Sequence[Row], stopped: str | None) -> dict[str, list[Any]]:
    return {
        "flow_error": [row.flow_error(stopped) for row in rows],
        "flow_failed_step": [row.failed_step for row in rows],
        "flow_cost": [Spend.of(row.calls).cost if row.calls else 0.0 for row in rows],
    }


class Layout:
    """The columns that the steps' results spread into, as far as the rows so far show."""

    def __init__(self, source: Iterable[Any], steps: Sequence[str], key_names: Iterable[Any] = ()) -> None:
        """The keys of groups become columns in a file, so no step may take their names either."""
        self.kept = [label for label in source if label not in OWN_COLUMNS]
        taken = self._taken = {*self.kept, *key_names, *OWN_COLUMNS}
        # The steps' own names are settled first, so that a suffixed name never takes that of another step.
        self.names = [step if step not in taken else unused_name(step, taken.union(steps)) for step in steps]
        self.shapes = [Shape(DEEPEST) for _ in steps]

    def add(self, results: Sequence[list[Any]]) -> None:
        for shape, values in zip(self.shapes, results, strict=True):
            shape.add(values)

    def columns(self, results: Sequence[list[Any]]) -> dict[str, list[Any]]:
        taken, columns = set(self._taken), {}
        for step, shape, of_step in zip(self.names, self.shapes, results, strict=True):
            for name, values in shape.spread(step, of_step):
                label = unused_name(name, taken)
                columns[label] = values
                taken.add(label)
        return columns


class Shape:
    """The keys that some values have, with the shape of what is under each."""

    def __init__(self, depth: int) -> None:
        # At depth 0 the values stay whole.
        self._depth = depth
        self._parts: dict[Any, Shape] = {}
        # Whether some values have no keys, such as a fallback's "unknown" among invoices. Those get a column too.
        self._has_scalars = False

    def add(self, values: list[Any]) -> None:
        parts = [None if type(value) in ATOMS else _parts_of(value) for value in values] if self._depth else []
        self._has_scalars |= any(part is None and value is not None for value, part in zip(values, parts, strict=False))
        for key in self._add_keys(key for part in parts if part for key in part):
            self._parts[key].add([part.get(key) for part in parts if part])

    def join(self, other: Shape) -> None:
        self._depth, self._has_scalars = min(self._depth, other._depth), self._has_scalars or other._has_scalars
        for key in self._add_keys(other._parts):
            self._parts[key].join(other._parts[key])

    def _add_keys(self, keys: Iterable[Any]) -> Iterable[Any]:
        """Add keys and return them. With too many keys, stop spreading these values and return none."""
        keys = dict.fromkeys(keys)
        if not self._depth or len(keys.keys() | self._parts.keys()) > MOST_PARTS:
            self._depth, self._parts = 0, {}
            return ()
        self._parts |= {key: Shape(self._depth - 1) for key in keys if key not in self._parts}
        return keys

    def spread(self, name: str, values: list[Any]) -> Iterator[tuple[str, list[Any]]]:
        if not self._parts:
            yield name, values if ATOMS.issuperset(map(type, values)) else [_plain(value) for value in values]
            return
        parts = [_parts_of(value) for value in values]
        if self._has_scalars:
            yield name, [_plain(value) if part is None else None for value, part in zip(values, parts, strict=True)]
        for key, shape in self._parts.items():
            yield from shape.spread(f"{name}.{_plain(key)}", [part.get(key) if part else None for part in parts])


def storable(values: list[Any]) -> list[Any]:
    """The values as plain data, which can be pickled and written in any format, and spreads into the same columns."""

    def data(value: Any, depth: int) -> Any:
        if type(value) in ATOMS or isinstance(value, (date, time, timedelta, Decimal)):
            return value if value == value else None  # NaN and NaT are unequal to themselves
        if depth and (parts := _parts_of(value)) is not None:
            return {str(_plain(key)): data(part, depth - 1) for key, part in parts.items()}
        try:
            return as_data(value, text_or_type)
        except RecursionError:
            return f"<{type(value).__name__} that holds itself>"

    return values if set(map(type, values)) <= ATOMS - {float} else [data(value, DEEPEST) for value in values]


def unused_name(name: str, taken: set[Any]) -> str:
    while name in taken:
        name += "_result"
    return name


def _as_text(values: Sequence[str | None]) -> pd.Series[Any]:
    import pandas as pd

    return as_column(values) if any(values) else pd.Series(values, dtype="str")


def _parts_of(value: Any) -> Mapping[Any, Any] | None:
    kind = kind_of(type(value))
    if kind.name == "mapping":
        parts = value
    elif kind is MODEL and kind.data:
        parts = kind.data(value)
    else:
        parts = fields_of(value)
    return parts if isinstance(parts, Mapping) else None  # a root model may be a list


def _plain(value: Any) -> Any:
    """A value for one cell. Containers become plain data, while dates and decimals keep their types."""
    if type(value) in ATOMS:
        return value
    if isinstance(value, (Enum, list, tuple, set, frozenset)) or kind_of(type(value)) is MODEL:
        return as_data(value, text_or_type)
    return value
