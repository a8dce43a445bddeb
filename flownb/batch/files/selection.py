"""Which columns of a flat table are written, and which list gives the rows."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from itertools import compress, count, islice
from typing import NamedTuple

from flownb.batch.files.exploding import exploded
from flownb.batch.files.formats import Columns, Source, is_under, length_of, values_in
from flownb.batch.results.frames import Layout
from flownb.batch.rows import is_unfinished
from flownb.core.errors import UsageError, suggest


class Selection(NamedTuple):
    columns: Sequence[str] | None = None
    explode: str | None = None

    def of(self, table: Source, layout: Layout, each: Sequence[bool], index: Sequence[str] = ()) -> Source:
        """`each` says which steps have `each`. The columns of the `index` are written even if they are not chosen."""
        if self.columns is None and self.explode is None:
            return table
        if has_unfinished_rows(table):
            table = _numbered(table)
        if self.explode is not None:
            table = exploded(table, self.explode, list(compress(layout.names, each)))
        return table if self.columns is None else _chosen(table, self.columns, index)


def has_unfinished_rows(table: Source) -> bool:
    return "flow_error" in table.names and any(map(is_unfinished, values_in(table, "flow_error")))


def _numbered(table: Source) -> Source:
    """Adds each input's position, by which a later run counts the inputs that this one finished.

    The file's rows do not show that: an input may have many, or only a blank one, which readers skip.
    """

    def chunks() -> Iterator[Columns]:
        positions = count()
        for columns in table.chunks():
            yield columns | {"flow_row": list(islice(positions, length_of(columns)))}

    return table._replace(names=[*table.names, "flow_row"], chunks=chunks)


def no_column(name: str, names: Collection[str]) -> UsageError:
    # "invoice" is a name too, where the columns are "invoice.total" and "invoice.date".
    groups = [label[:at] for label in names for at, letter in enumerate(label) if letter == "."]
    return UsageError(f"There is no column {name!r}.{suggest(name, dict.fromkeys([*names, *groups]), 'The names')}")


def _chosen(table: Source, wanted: Sequence[str], index: Sequence[str]) -> Source:
    names = [label for name in wanted for label in _columns_under(table, name)]
    names = [*(label for label in index if label not in names), *names]
    if "flow_error" not in names and _has_values(table, "flow_error"):
        names.append("flow_error")  # or a row that failed would pass for one with empty results
    if "flow_row" in table.names:
        names.append("flow_row")

    def chunks() -> Iterator[Columns]:
        for columns in table.chunks():
            yield {name: columns.get(name) or [None] * length_of(columns) for name in names}

    return Source(list(dict.fromkeys(names)), table.length, chunks, table.types)


def _columns_under(table: Source, name: str) -> list[str]:
    if found := [label for label in table.names if is_under(label, name)]:
        return found
    # A step that has no result in any row shows no fields, so a field that is asked for is an empty column.
    above = max((label for label in table.names if is_under(name, label)), key=len, default=None)
    if above is None or any(_has_values(table, label) for label in table.names if is_under(label, above)):
        raise no_column(name, table.names)
    return [name]


def _has_values(table: Source, name: str) -> bool:
    return any(value is not None for value in values_in(table, name))
