"""A flat table with a row for each item of a list."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

from flownb.batch.files.formats import Columns, Source, is_under, values_in
from flownb.batch.results.frames import DEEPEST, Shape, unused_name
from flownb.batch.table import in_chunks
from flownb.core.errors import UsageError, suggest


def exploded(table: Source, name: str, each: Collection[str]) -> Source:
    """The list `name` is a column, or a field inside a column's lists. `each` are the columns of `each` steps."""
    column = max((label for label in table.names if is_under(name, label)), key=len, default=None)
    if column is None or not _may_be_list(table, column, name):
        lists = _lists_in(table)
        raise UsageError(f"{name!r} holds no list to explode.{suggest(name, lists, 'The lists')}")
    path = name.removeprefix(column).split(".")[1:]

    def items_in(cell: Any) -> list[Any]:
        results = cell if column in each and isinstance(cell, list) else [cell]
        # A row with no items stays in the table.
        return [item for result in results for item in _narrowed(result, path)] or [None]

    shape, length = Shape(DEEPEST), 0
    for items in in_chunks(item for cell in values_in(table, column) for item in items_in(cell)):
        shape.add(items)
        length += len(items)
    others = [label for label in table.names if label != column]
    fields: list[str] = []
    for label, _ in shape.spread(column, []):
        fields.append(unused_name(label, {*others, *fields}))

    def chunks() -> Iterator[Columns]:
        for columns in table.chunks():
            cells = enumerate(columns[column])
            for rows in in_chunks((at, n, item) for at, cell in cells for n, item in enumerate(items_in(cell))):
                chunk = {label: [columns[label][at] for at, _, _ in rows] for label in others}
                # A row was paid for once, so the column must still add up to the batch's cost.
                chunk["flow_cost"] = [0.0 if n else columns["flow_cost"][at] for at, n, _ in rows]
                spread = shape.spread(column, [item for _, _, item in rows])
                yield chunk | {label: values for label, (_, values) in zip(fields, spread, strict=True)}

    position = table.names.index(column)
    types = {label: kind for label, kind in table.types.items() if label != column}
    return Source([*others[:position], *fields, *others[position:]], length, chunks, types)


def _narrowed(value: Any, path: list[str]) -> Iterator[Any]:
    """A copy of the value for each item at `path`, with that item in place of its list.

    {"page": 1, "names": ["a", "b"]} gives {"page": 1, "names": "a"} and {"page": 1, "names": "b"}.
    With no names it gives {"page": 1, "names": None}, so that the page is not lost.
    """
    if isinstance(value, list):
        for item in value:
            yield from _narrowed(item, path) if path else [item]
    elif path and isinstance(value, dict):
        items = list(_narrowed(value.get(path[0]), path[1:]))
        if not items and any(part not in (None, []) for key, part in value.items() if key != path[0]):
            items = [None]
        for item in items:
            yield value | {path[0]: item}
    elif value is not None:  # such as a fallback's "unknown"
        yield value


def _may_be_list(table: Source, column: str, name: str) -> bool:
    """False only if the values show that the field is not a list. They show nothing if, say, every row failed."""
    found_empty = found_other = False
    for cell in values_in(table, column):
        for field, value in _fields(column, cell):
            if field == name and isinstance(value, list):
                return True
            if value is None:
                found_empty |= field != column and is_under(name, field)
            elif field == name or not is_under(name, field) or not isinstance(value, (list, dict)):
                found_other = True
    return found_empty or not found_other


def _lists_in(table: Source) -> list[str]:
    cells = ((label, cell) for columns in table.chunks() for label in table.names for cell in columns[label])
    return list({field: None for named in cells for field, value in _fields(*named) if isinstance(value, list)})


def _fields(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The value and everything inside it, by name. A list's items have the name of the list."""
    yield name, value
    if isinstance(value, list):
        for item in value:
            yield from _fields(name, item)
    elif isinstance(value, dict):
        for key, part in value.items():
            yield from _fields(f"{name}.{key}", part)
