"""Finds the header among the lines of a CSV file or a sheet, and reads the lines under it as a table."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import dropwhile, islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from flownb.batch.files.formats import Columns, Source
from flownb.batch.table import in_chunks, plain
from flownb.core.errors import UsageError

# The header must be among this many lines that are not blank.
TOP = 20


class TableLine(NamedTuple):
    number: int  # in the file, from 1
    cells: Sequence[Any]


def top_of(lines: Iterator[TableLine]) -> list[TableLine]:
    return list(islice((line for line in lines if width(line.cells)), TOP))


def has_column(cells: Sequence[Any], column: str | None) -> bool:
    return column is not None and plain(column) in (plain(cell) for cell in cells if cell is not None)


def header_among(top: Sequence[TableLine], column: str | None) -> TableLine:
    """The first line below any title.

    A line that names the wanted column is the header if every line above it is narrower. If a line above is as wide,
    that line may be the header, and the name only a value.
    """
    above = 0
    for line in top:
        if has_column(line.cells, column) and width(line.cells) > above:
            return line
        above = max(above, width(line.cells))
    widest = max(width(cells) for _, cells in top)

    def is_title(line: TableLine) -> bool:
        return width(line.cells) < widest and 2 * _filled(line.cells) <= widest

    header, *body = dropwhile(is_title, top)
    # A file of one column whose text holds commas also starts with a lone cell. But its lines below are ragged.
    with_several_cells = sum(1 for _, cells in body if _filled(cells) > 1)
    is_regular = width(header.cells) == widest and body and with_several_cells >= 0.75 * len(body)
    return header if is_regular else top[0]


def table_under(header: TableLine, lines: Callable[[], Iterator[TableLine]], path: Path) -> Source:
    """Reads all the lines once, to count the rows and to refuse a value in a column that has no name."""

    def body() -> Iterator[TableLine]:
        return (line for line in lines() if line.number > header.number and width(line.cells))

    named: dict[str, int] = {}
    for position, cell in enumerate(header.cells):
        name = "" if cell is None else str(cell).strip()
        if name and named.setdefault(name, position) != position:
            raise UsageError(f"{path} has more than one column named {name!r}. Rename all but one.")
    length, end = 0, width(header.cells)
    unnamed = sorted(set(range(end)) - set(named.values()))
    for number, cells in body():
        length += 1
        for position in (*unnamed, *range(end, len(cells))):
            if position >= len(cells) or is_blank(cells[position]):
                continue
            if position > 0:
                raise UsageError(
                    f"Line {number} of {path} has a value in column {position + 1}, which the header on line "
                    f"{header.number} does not name. Name the column, or put quotes around a cell that holds the "
                    "separator. If the header is further down, pass --skip-rows."
                )
            named = {"": 0, **named}  # pandas writes its index as a first column with no name

    def chunks() -> Iterator[Columns]:
        for chunk in in_chunks(cells for _, cells in body()):
            columns = list(zip_longest(header.cells, *chunk))
            yield {name: [None if cell == "" else cell for cell in columns[at][1:]] for name, at in named.items()}

    return Source(list(named), length, chunks)


def _filled(cells: Sequence[Any]) -> int:
    return sum(1 for cell in cells if not is_blank(cell))


def is_blank(cell: Any) -> bool:
    return cell is None or not str(cell).strip()


def width(cells: Sequence[Any]) -> int:
    """The number of cells up to the last that is not blank."""
    end = len(cells)
    while end and is_blank(cells[end - 1]):
        end -= 1
    return end
