"""A batch as columns, and as a DataFrame."""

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

# These always describe the latest batch, so in the input (an earlier batch's failed rows, say) they are replaced.
OWN_TYPES = {"flow_error": "string", "flow_failed_step": "string", "flow_cost": "double"}
OWN_COLUMNS = (*OWN_TYPES, "flow_score")

# A result with more keys than this is keyed by data, such as counts of words, and stays in one column.
MOST_PARTS = 500
DEEPEST = 8
SHARED = "<shared by all rows>"


def frame_of(batch: Results, *, spread: bool, layout: Layout | None = None) -> pd.DataFrame:
    """A `layout` is that of a whole table, of which this batch is a part."""
    import pandas as pd

    source = _source_of(batch)
    results = [results_in(batch.rows, position, own=True, flat=spread) for position in range(len(batch.steps))]
    layout = layout or (layout_of(batch) if spread else Layout(source.columns, batch.steps))
    added = layout.columns(results) if spread else dict(zip(layout.names, results, strict=True))
    columns = {name: as_column(values) for name, values in added.items()}
    for name, values in own_columns(batch.rows, batch.stopped).items():
        columns[name] = pd.Series(values, dtype=float) if name == "flow_cost" else _as_text(values)
    if batch.scores is not None:
        columns["flow_score"] = pd.Series(batch.scores, dtype=float)
    # Joined by position: labels may repeat.
    return pd.concat([source.reset_index(drop=True), pd.DataFrame(columns)], axis=1).set_axis(source.index)


def layout_of(batch: Results) -> Layout:
    layout = Layout(_source_of(batch).columns, batch.steps)
    layout.add([results_in(batch.rows, position) for position in range(len(batch.steps))])
    return layout


def _source_of(batch: Results) -> pd.DataFrame:
    source = batch.table.frame
    if source.columns.nlevels > 1:
        source = source.set_axis(source.columns.to_flat_index(), axis=1)
    return source.loc[:, [label not in OWN_COLUMNS for label in source.columns]]


def results_in(rows: Sequence[Row], position: int, *, own: bool = False, flat: bool = True) -> list[Any]:
    """A `flat` table would hold an index once for each row, so there a result that the rows share is only named."""
    entries = [row.entries[position] if position < len(row.entries) else None for row in rows]
    indexes = {one.shared: one for one in entries if one and one.shared}
    shared = {name: SHARED if flat else one.own_result() for name, one in indexes.items()}  # one copy for all rows
    return [one and (shared[one.shared] if one.shared else one.own_result() if own else one.result) for one in entries]


def own_columns(rows: Sequence[Row], stopped: str | None) -> dict[str, list[Any]]:
    return {
        "flow_error": [row.flow_error(stopped) for row in rows],
        "flow_failed_step": [row.error and row.failed_step for row in rows],
        "flow_cost": [Spend.of(calls).cost if (calls := row.calls) else 0.0 for row in rows],
    }


class Layout:
    """The columns that the steps' results spread into, as far as the rows so far show."""

    def __init__(self, source: Iterable[Any], steps: Sequence[str]) -> None:
        self.kept = [label for label in source if label not in OWN_COLUMNS]
        taken = {*self.kept, *OWN_COLUMNS}
        # The steps' own names are settled first, so that a suffixed name never takes that of another step.
        self.names = [step if step not in taken else _free(step, taken.union(steps)) for step in steps]
        self.shapes = [Shape(DEEPEST) for _ in steps]

    def add(self, results: Sequence[list[Any]]) -> None:
        for shape, values in zip(self.shapes, results, strict=True):
            shape.add(values)

    def columns(self, results: Sequence[list[Any]]) -> dict[str, list[Any]]:
        taken, columns = {*self.kept, *OWN_COLUMNS}, {}
        for step, shape, of_step in zip(self.names, self.shapes, results, strict=True):
            for name, values in shape.spread(step, of_step):
                columns[_free(name, taken)] = values
                taken.add(_free(name, taken))
        return columns


class Shape:
    """The keys that some values have, with the shape of what is under each."""

    def __init__(self, depth: int) -> None:
        # At depth 0 the values stay whole.
        self._depth = depth
        self._parts: dict[Any, Shape] = {}
        self._others = False  # such as a fallback's "unknown" among invoices

    def add(self, values: list[Any]) -> None:
        parts = [None if type(value) in ATOMS else _parts_of(value) for value in values] if self._depth else []
        self._others |= any(part is None and value is not None for value, part in zip(values, parts, strict=False))
        for key in self._with_keys(key for part in parts if part for key in part):
            self._parts[key].add([part.get(key) for part in parts if part])

    def join(self, other: Shape) -> None:
        self._depth, self._others = min(self._depth, other._depth), self._others or other._others
        for key in self._with_keys(other._parts):
            self._parts[key].join(other._parts[key])

    def _with_keys(self, keys: Iterable[Any]) -> Iterable[Any]:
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
        if self._others:
            yield name, [_plain(value) if part is None else None for value, part in zip(values, parts, strict=True)]
        for key, shape in self._parts.items():
            yield from shape.spread(f"{name}.{_plain(key)}", [part.get(key) if part else None for part in parts])


def storable(values: list[Any]) -> list[Any]:
    """The same columns in types that any file takes, and that outlive the objects which the steps made."""

    def data(value: Any, depth: int) -> Any:
        if type(value) in ATOMS or isinstance(value, (date, time, timedelta, Decimal)):
            return value
        if depth and (parts := _parts_of(value)) is not None:
            return {str(_plain(key)): data(part, depth - 1) for key, part in parts.items()}
        try:
            return as_data(value, text_or_type)
        except RecursionError:
            return f"<{type(value).__name__} that holds itself>"

    return values if ATOMS.issuperset(map(type, values)) else [data(value, DEEPEST) for value in values]


def _free(name: str, taken: set[Any]) -> str:
    while name in taken:
        name += "_result"
    return name


def _as_text(values: Sequence[str | None]) -> pd.Series[Any]:
    import pandas as pd

    column = as_column(values)
    return column if any(values) else pd.Series(values, dtype="str")


def _parts_of(value: Any) -> Mapping[Any, Any] | None:
    kind = kind_of(type(value))
    parts = kind.data(value) if kind is MODEL and kind.data else value if kind.name == "mapping" else fields_of(value)
    return parts if isinstance(parts, Mapping) else None  # a root model may be a list


def _plain(value: Any) -> Any:
    """What stays in one cell. Containers become plain data, while dates and decimals keep their types."""
    if type(value) in ATOMS:
        return value
    if isinstance(value, (Enum, list, tuple, set, frozenset)) or kind_of(type(value)) is MODEL:
        return as_data(value, text_or_type)
    return value
