"""Lines of cells, from a CSV file or a sheet, as a table: which is the header, and what lies under it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import dropwhile, islice, zip_longest
from pathlib import Path
from typing import Any

from flownb.batch.files.formats import Columns, Source
from flownb.batch.table import in_chunks, plain
from flownb.core.errors import UsageError

# A line's number in the file, and its cells.
Line = tuple[int, Sequence[Any]]

# How far down a header may be.
TOP = 20


def top_of(lines: Iterator[Line]) -> list[Line]:
    return list(islice((line for line in lines if width(line[1])), TOP))


def names(cells: Sequence[Any], column: str | None) -> bool:
    return column is not None and plain(column) in (plain(cell) for cell in cells if cell is not None)


def header_among(top: Sequence[Line], column: str | None) -> Line:
    """The first line below any title. A line that names the wanted column counts if all above it are narrower.

    A line above that is as wide could be the header itself, and the name only a value in its column.
    """
    above = 0
    for line in top:
        if names(line[1], column) and width(line[1]) > above:
            return line
        above = max(above, width(line[1]))
    widest = max(width(cells) for _, cells in top)
    header, *body = dropwhile(lambda line: width(line[1]) < widest >= 2 * _filled(line[1]), top)
    # A single column whose text has commas in it also starts with a lone cell, but is ragged below.
    regular = width(header[1]) == widest and sum(_filled(cells) > 1 for _, cells in body) >= 0.75 * len(body) > 0
    return header if regular else top[0]


def under(header: Line, lines: Callable[[], Iterator[Line]], path: Path) -> Source:
    def body() -> Iterator[Line]:
        return (line for line in lines() if line[0] > header[0] and width(line[1]))

    named: dict[str, int] = {}
    for position, cell in enumerate(header[1]):
        name = "" if cell is None else str(cell).strip()
        if name and named.setdefault(name, position) != position:
            raise UsageError(f"{path} has more than one column named {name!r}. Rename all but one.")
    length, end = 0, width(header[1])
    gaps = sorted(set(range(end)) - set(named.values()))
    for number, cells in body():
        length += 1
        for position in (*gaps, *range(end, len(cells))) if gaps or len(cells) > end else ():
            if not width(cells[position : position + 1]):
                continue
            if position:
                raise UsageError(
                    f"Line {number} of {path} has a value in column {position + 1}, which the header on line "
                    f"{header[0]} does not name. Name the column, or put quotes around a cell that holds the "
                    "separator. If the header is further down, pass --skip-rows."
                )
            named = {"": 0, **named}  # an index, as pandas writes it

    def chunks() -> Iterator[Columns]:
        for chunk in in_chunks(cells for _, cells in body()):
            columns = list(zip_longest(header[1], *chunk))
            yield {name: [None if cell == "" else cell for cell in columns[at][1:]] for name, at in named.items()}

    return Source(list(named), length, chunks)


def _filled(cells: Sequence[Any]) -> int:
    return sum(width([cell]) for cell in cells)


def width(cells: Sequence[Any]) -> int:
    """The number of cells up to the last that is not blank."""
    end = len(cells)
    while end and (cells[end - 1] is None or not str(cells[end - 1]).strip()):
        end -= 1
    return end
