"""Reads a table without changing a cell. Where a file could be read in two ways, it names the flag that decides."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from flownb.batch.files.formats import format_of, separator_of
from flownb.batch.table import as_column, frame_of_records, plain
from flownb.core.errors import UsageError, describe

# A line's number in the file, and its cells, with `None` for an empty one.
Line = tuple[int, Sequence[Any]]

_SEPARATORS = {",": ",", ";": "';'", "\t": "tab", "|": "'|'"}
_LONGEST_CELL = 2**31 - 1
_TITLE_LINES = 20


@dataclass
class TableFile:
    path: Path
    sep: str | None = None
    encoding: str | None = None
    skip_rows: int = 0
    # The column that is wanted, which shows where the header is.
    column: str | None = None

    def read(self) -> pd.DataFrame:
        kind = format_of(self.path)
        if self.sep is not None and kind != "csv":
            raise UsageError(f"--sep is for CSV files, and {self.path} is not one. Leave it out.")
        try:
            if kind == "jsonl":
                return self._json_lines()
            if kind == "parquet":
                return self._parquet()
            return self._under_header(list(self._csv() if kind == "csv" else self._sheet()))
        except OSError as error:
            raise UsageError(f"{self.path} cannot be read: {error.strerror or error}.") from None

    def _text(self) -> io.StringIO:
        encoding = self.encoding or "utf-8"
        mend = "Name its encoding, such as --encoding cp1252 (Excel on Windows) or --encoding utf-16."
        try:
            text = self.path.read_bytes().decode(encoding).removeprefix("\ufeff")
        except LookupError:
            raise UsageError(f"--encoding {encoding} is not an encoding. Try utf-8, cp1252 or utf-16.") from None
        except UnicodeError as error:
            raise UsageError(f"{self.path} is not {encoding} text: {error}. {mend}") from None
        if "\0" in text:
            raise UsageError(f"{self.path} is not {encoding} text: it holds zero bytes. {mend}")
        return io.StringIO(text, newline="")

    def _csv(self) -> Iterator[Line]:
        csv.field_size_limit(_LONGEST_CELL)
        lines = islice(self._text(), self.skip_rows, None)
        reader = csv.reader(lines, delimiter=self.sep or separator_of(self.path), strict=True)
        number = self.skip_rows + 1
        try:
            for cells in reader:
                yield number, [cell or None for cell in cells]
                number = self.skip_rows + reader.line_num + 1
        except csv.Error as error:
            raise UsageError(
                f"Line {number} of {self.path} has a quote that is not closed, or text after one ({error}). "
                "Inside a quoted cell, write a quote twice. If another character separates the cells, name it, "
                "as in --sep ';' or --sep tab."
            ) from None

    def _sheet(self) -> Iterator[Line]:
        import openpyxl

        try:
            with self.path.open("rb") as file, closing(openpyxl.load_workbook(file, True, data_only=True)) as book:
                for sheet in book.worksheets:
                    sheet.reset_dimensions()  # some programs write wrong ones, which would hide rows
                sheet = next(filter(self._has_column, book.worksheets), book.worksheets[0])
                rows = list(sheet.iter_rows(values_only=True))
        except OSError:
            raise
        except Exception as error:
            raise UsageError(f"{self.path} is not an xlsx workbook ({describe(error)}). Save it as one.") from None
        for number, cells in islice(enumerate(rows, 1), self.skip_rows, None):
            yield number, [None if cell == "" else cell for cell in cells]

    def _has_column(self, sheet: Any) -> bool:
        return any(map(self._names_column, sheet.iter_rows(max_row=self.skip_rows + _TITLE_LINES, values_only=True)))

    def _names_column(self, cells: Sequence[Any]) -> bool:
        return self.column is not None and plain(self.column) in (plain(cell) for cell in cells if cell is not None)

    def _under_header(self, lines: list[Line]) -> pd.DataFrame:
        lines = [(number, cells) for number, cells in lines if _width(cells)]
        if not lines:
            where = f" after the {self.skip_rows} lines that --skip-rows leaves out" if self.skip_rows else ""
            raise UsageError(f"{self.path} is empty{where}. It needs a header that names its columns.")
        (_, header), *body = lines
        self._check_separator(lines)
        self._check_title(lines)
        columns: dict[str, pd.Series[Any]] = {}
        for position in range(max(_width(cells) for _, cells in lines)):
            values = [cells[position] if position < len(cells) else None for _, cells in body]
            name = "" if position >= len(header) or header[position] is None else str(header[position]).strip()
            if not name and all(value is None for value in values):
                continue
            if not name and position:  # the first column may be an index that pandas wrote
                number = next(number for (number, _), value in zip(body, values, strict=True) if value is not None)
                raise UsageError(
                    f"Line {number} of {self.path} has a value in column {position + 1}, which the header on line "
                    f"{lines[0][0]} does not name. Name the column, or put quotes around a cell that holds the "
                    "separator. If the header is further down, pass --skip-rows."
                )
            if name in columns:
                raise UsageError(f"{self.path} has more than one column named {name!r}. Rename all but one.")
            columns[name] = as_column(values)
        return pd.DataFrame(columns)

    def _check_separator(self, lines: Sequence[Line]) -> None:
        number, header = lines[0]
        if self.sep is not None or format_of(self.path) != "csv" or _width(header) > 1:
            return
        for separator, spelling in _SEPARATORS.items():
            if separator != separator_of(self.path) and separator in header[0]:
                skip = f" --skip-rows {number}" if header[0].lower().startswith("sep=") else ""
                raise UsageError(
                    f"The header of {self.path} is one column, {header[0]!r:.80}. If {spelling} separates its columns, "
                    f"pass --sep {spelling}{skip}; if not, pass --sep {_SEPARATORS[separator_of(self.path)]}."
                )

    def _check_title(self, lines: Sequence[Line]) -> None:
        """Refuse a first line that is a title: the wanted column is named further down, or it is one lone cell."""
        top, first = lines[:_TITLE_LINES], lines[0][1]
        named = [number for number, cells in top if self._names_column(cells)]
        if named:
            header = named[0]
        elif _filled(first) == 1 and first[0] is not None and 2 * sum(_filled(one) > 1 for _, one in top) >= len(top):
            header = max(top, key=lambda line: _filled(line[1]))[0]
        else:
            return
        if header != lines[0][0]:
            raise UsageError(
                f"Line {lines[0][0]} of {self.path} looks like a title, and line {header} like the header. "
                f"If so, pass --skip-rows {header - 1}. If not, check --column, and that cells with commas are quoted."
            )

    def _json_lines(self) -> pd.DataFrame:
        records = []
        for number, line in islice(enumerate(self._text(), 1), self.skip_rows, None):
            if not line.strip():
                continue
            try:
                record = json.loads(line)
            except (ValueError, RecursionError) as error:
                problem = f"is not JSON ({getattr(error, 'msg', 'it is too deep or too long')})"
            else:
                problem = "" if isinstance(record, dict) else "is not a JSON object"
            if problem:
                raise UsageError(
                    f'Line {number} of {self.path} {problem}. Each line must be one object, such as {{"text": "Hi"}}; '
                    "--skip-rows leaves out lines at the top."
                )
            records.append(record)
        if not records:
            raise UsageError(f"{self.path} is empty. It needs a JSON object on each line.")
        return frame_of_records(records)

    def _parquet(self) -> pd.DataFrame:
        import pyarrow
        from pyarrow import parquet

        try:
            with self.path.open("rb") as file:
                table = parquet.read_table(file).slice(self.skip_rows)
        except pyarrow.ArrowException as error:
            raise UsageError(f"{self.path} is not a Parquet file that can be read: {error}") from None
        frame: pd.DataFrame = table.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
        return frame


def _filled(cells: Sequence[Any]) -> int:
    return sum(cell is not None for cell in cells)


def _width(cells: Sequence[Any]) -> int:
    """The number of cells up to the last that is not blank."""
    width = len(cells)
    while width and (cells[width - 1] is None or not str(cells[width - 1]).strip()):
        width -= 1
    return width
