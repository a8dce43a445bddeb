"""Which format a path means, and the form in which a table is read and written."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from flownb.core.errors import UsageError
from flownb.core.system.extras import require

Format = Literal["csv", "jsonl", "parquet", "xlsx"]
# Some rows, by column.
Columns = dict[str, list[Any]]

_FORMATS: dict[str, Format] = {
    ".csv": "csv",
    ".tsv": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
    ".xlsx": "xlsx",
}


class Source(NamedTuple):
    """A table that can be read many times. Each call of `chunks` starts again from the first row."""

    names: list[str]
    length: int
    chunks: Callable[[], Iterator[Columns]]
    # The Arrow types of the columns that have one.
    types: Mapping[str, Any] = {}
    is_csv: bool = False


def length_of(columns: Columns) -> int:
    return len(next(iter(columns.values()), ()))


def values_in(table: Source, name: str) -> Iterator[Any]:
    return (value for columns in table.chunks() for value in columns[name])


def is_under(name: str, above: str) -> bool:
    """Whether `name` is `above` or one of its fields, as "invoice.total" is under "invoice"."""
    return name == above or name.startswith(f"{above}.")


def format_of(path: Path) -> Format:
    """The format that the suffix names. Raises if the library for that format is not installed."""
    found = _FORMATS.get(path.suffix.lower())
    if found is None:
        raise UsageError(f"{path} is in no known format. A table's name ends in one of {', '.join(_FORMATS)}.")
    if found in ("parquet", "xlsx"):
        require(f"A {path.suffix} file", "tables", "pyarrow" if found == "parquet" else "openpyxl")
    return found


def separator_of(path: Path) -> str:
    return "\t" if path.suffix.lower() == ".tsv" else ","
