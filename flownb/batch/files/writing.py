"""Writes a table to a file, atomically. Text is escaped so that a spreadsheet never runs it as a formula."""

from __future__ import annotations

import csv
import json
import math
import os
import re
from collections.abc import Collection, Iterable, Iterator
from datetime import date, time, timedelta
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any

from flownb.batch.files.formats import Source, format_of, separator_of
from flownb.core.errors import UsageError
from flownb.core.system.files import replacing
from flownb.core.system.secrets import redacted
from flownb.values.kinds import WORDLESS
from flownb.values.text import as_data, as_text, text_or_type

SHEET_ROWS, SHEET_COLUMNS, SHEET_CELL = 1_048_575, 16_384, 32_767
_EXACT_IN_SHEET = 10**15  # a sheet rounds larger numbers
_NARROWEST, _WIDEST, _ROWS_MEASURED = 8, 60, 200
_ROW_GROUP = 4_000_000  # bytes
# Text that a spreadsheet would run: it starts with one of -+=@, and is not just a number.
_FORMULA = re.compile(r"\s*(?![-+]?[\d.]*\Z)[-+=@]")
# What XML cannot hold or would change, and the start of text that a reader would take for an escape.
_TO_ESCAPE = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")
_OTHER_FORMAT = "Write .csv, .jsonl or .parquet instead; recorded calls are replayed."


def check_writable(path: Path, rows: int) -> None:
    """Raise now for what would otherwise fail after the calls are paid for."""
    if format_of(path) == "xlsx" and rows > SHEET_ROWS:
        raise UsageError(f"A sheet holds {SHEET_ROWS:,} rows, and the data has {rows:,}. {_OTHER_FORMAT}")
    folder = path.resolve().parent
    if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise UsageError(f"{path} cannot be written. Name a file in a folder that exists and is not read-only.")


def unwritable(path: Path, error: OSError) -> UsageError:
    return UsageError(f"{path} cannot be written: {error.strerror or error}. Fix that and rerun; calls are replayed.")


def write_table(table: Source, path: Path, *, verbatim: Collection[str] = ()) -> None:
    """`verbatim` are columns that came from a CSV file, and go back into one exactly as they were."""
    try:
        with replacing(path) as temporary:
            match format_of(path):
                case "csv":
                    _write_csv(table, temporary, verbatim)
                case "jsonl":
                    _write_json_lines(table, temporary)
                case "parquet":
                    _write_parquet(table, temporary)
                case "xlsx":
                    _write_sheet(table, temporary)
    except OSError as error:
        raise unwritable(path, error) from None


def _chunks(table: Source) -> Iterator[list[list[Any]]]:
    """Each chunk's columns in order, with any API key redacted."""
    return (redacted([columns[name] for name in table.names]) for columns in table.chunks())


def _rows(table: Source) -> Iterator[tuple[Any, ...]]:
    return (row for columns in _chunks(table) for row in zip(*columns, strict=True))


def _write_csv(table: Source, path: Path, verbatim: Collection[str]) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, delimiter=separator_of(path))
        writer.writerow(name if name in verbatim else _csv_cell(name) for name in table.names)
        for columns in _chunks(table):
            named = zip(table.names, columns, strict=True)
            texts = (values if name in verbatim else _csv_cells(values) for name, values in named)
            writer.writerows(zip(*texts, strict=True))


def _csv_cells(values: list[Any]) -> Iterable[Any]:
    """Escape a column, unless it holds only numbers, booleans and None."""
    return values if WORDLESS.issuperset(map(type, values)) else map(_csv_cell, values)


def _csv_cell(value: Any) -> Any:
    if value is None or isinstance(value, (int, float)):
        return value
    text = value if type(value) is str else as_text(value, text_or_type)
    return f"'{text}" if _FORMULA.match(text) else text


def _write_json_lines(table: Source, path: Path) -> None:
    encode = json.JSONEncoder(ensure_ascii=False).encode
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        for row in _rows(table):
            line = encode(as_data(dict(zip(table.names, row, strict=True)), text_or_type))
            if "Infinity" in line:  # JSON has no such number, so it becomes text
                line = encode(json.loads(line, parse_constant=str))
            file.write(line + "\n")


def _write_parquet(table: Source, path: Path) -> None:
    import pyarrow
    from pyarrow import parquet

    def array(kind: Any, values: list[Any]) -> Any:
        if kind is not None:
            return pyarrow.array(values, kind)
        texts = (None if value is None else as_text(value, text_or_type) for value in values)
        return pyarrow.array([text and text.encode(errors="backslashreplace") for text in texts], "string")

    types = _arrow_types(table)
    schema = pyarrow.schema([(name, array(kind, []).type) for name, kind in zip(table.names, types, strict=True)])
    with parquet.ParquetWriter(path, schema) as writer:
        group, size = [], 0
        for chunk in _chunks(table):
            group.append(pyarrow.record_batch(list(map(array, types, chunk)), schema=schema))
            size += group[-1].nbytes
            if size > _ROW_GROUP:
                writer.write_table(pyarrow.Table.from_batches(group))
                group, size = [], 0
        writer.write_table(pyarrow.Table.from_batches(group, schema))


def _arrow_types(table: Source) -> list[Any]:
    """Each column's type, from all of its rows. `None` if no type keeps every value, so the column becomes text."""
    import pyarrow
    from pyarrow import parquet

    def widen(name: str, kind: Any, values: list[Any]) -> Any:
        if name in table.types:
            return kind
        schemas = [pyarrow.schema({"": either}) for either in (kind, pyarrow.array(values).type)]
        return pyarrow.unify_schemas(schemas, promote_options="permissive").types[0]

    def check(name: str, kind: Any, values: list[Any]) -> Any:
        stored = pyarrow.array(values, kind)
        parquet.write_table(pyarrow.table([stored[:0]], [""]), pyarrow.BufferOutputStream())  # Parquet lacks some types
        return kind if name in table.types or _is_kept(values, stored.to_pylist()) else None

    types = [table.types.get(name, pyarrow.null()) for name in table.names]
    for refine in (widen, check):
        for columns in _chunks(table):
            for position, name in enumerate(table.names):
                if types[position] is None:
                    continue
                try:
                    types[position] = refine(name, types[position], columns[position])
                except (pyarrow.ArrowException, OverflowError, UnicodeError):
                    types[position] = None
    return types


def _is_kept(value: Any, stored: Any) -> bool:
    """Whether Arrow kept a value. It converts silently: a datetime among dates loses its time, and `True` is 1.0."""
    if isinstance(stored, dict):
        return isinstance(value, dict) and all(_is_kept(part, stored.get(key)) for key, part in value.items())
    if isinstance(stored, list):
        return all(map(_is_kept, value, stored))
    if isinstance(value, bool):
        return value is stored
    return bool(value == stored or value != value)  # NaN is unequal to itself


def _write_sheet(table: Source, path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.styles import Font
    from openpyxl.utils import get_column_letter

    def lines() -> Iterator[list[Any]]:
        yield [_sheet_value(name, name) for name in table.names]
        yield from (list(map(_sheet_value, row, table.names)) for row in _rows(table))

    def cell(value: Any, font: Font | None) -> Any:
        if not isinstance(value, str):
            return value
        text = WriteOnlyCell(sheet, value)
        text.data_type = "s"  # openpyxl would take "=..." for a formula
        if font is not None:
            text.font = font
        return text

    column_count = len(table.names)
    if column_count > SHEET_COLUMNS:
        raise UsageError(f"A sheet holds {SHEET_COLUMNS:,} columns, and there are {column_count:,}. {_OTHER_FORMAT}")
    # Counting also raises for an overlong cell before writing starts: openpyxl cannot abandon a half-written sheet.
    row_count = sum(1 for _ in lines())
    book = Workbook(write_only=True)
    sheet = book.create_sheet("flownb")
    sheet.freeze_panes, sheet.auto_filter.ref = "A2", f"A1:{get_column_letter(column_count)}{row_count}"
    for number, values in enumerate(zip(*islice(lines(), _ROWS_MEASURED), strict=True), 1):
        longest = max(len(str(value)) for value in values if value is not None) + 4  # room for the filter button
        sheet.column_dimensions[get_column_letter(number)].width = min(max(longest, _NARROWEST), _WIDEST)
    for number, line in enumerate(lines()):
        sheet.append([cell(value, None if number else Font(bold=True)) for value in line])
    book.save(path)


def _sheet_value(value: Any, column: str) -> Any:
    if isinstance(value, (int, float, Decimal)):
        fits = math.isfinite(value) if isinstance(value, float) else -_EXACT_IN_SHEET < value < _EXACT_IN_SHEET
        if fits:
            return value
    elif value is None or (isinstance(value, (date, time, timedelta)) and getattr(value, "tzinfo", None) is None):
        return value
    text = _TO_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", as_text(value, text_or_type))
    if len(text) > SHEET_CELL:
        raise UsageError(
            f"A value in the column {column!r} has {len(text):,} characters, and a sheet's cell holds {SHEET_CELL:,}. "
            f"{_OTHER_FORMAT}"
        )
    return text
