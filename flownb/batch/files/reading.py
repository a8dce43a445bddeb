"""Reads a table file without changing any cell.

The whole file is read once before the first row runs, so a malformed line is found before any call is paid for.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from flownb.batch.files.formats import Columns, Source, format_of, separator_of
from flownb.batch.files.header import TOP, TableLine, has_column, header_among, is_blank, table_under, top_of, width
from flownb.batch.files.text import (
    EXCELS_LINE,
    SEPARATORS,
    cells_of,
    encoding_of,
    lines_of,
    may_be_stray_quotes,
    separator_in,
)
from flownb.batch.table import CHUNK, cells, in_chunks
from flownb.core.errors import UsageError, describe


@dataclass
class TableFile:
    path: Path
    sep: str | None = None
    encoding: str | None = None
    skip_rows: int = 0
    # The input column. Its name helps to find the header.
    column: str | None = None
    # Whether a CSV's quotes enclose cells or are ordinary text, if the user has said so.
    quotes: Literal["enclose", "text"] | None = None
    # Set by `read`: what it detected, as command-line flags. Empty for plain UTF-8 with commas.
    assumed: list[str] = field(default_factory=list)
    # Set by `read`: the sheet that it chose, if there are several.
    sheet: str | None = None
    # Set by `read`: a warning that stray quotes may have joined rows.
    doubt: str | None = None

    def read(self) -> Source:
        kind = "csv" if self.path.suffix.lower() == ".txt" else format_of(self.path)
        if self.sep is not None and kind != "csv":
            raise UsageError(f"--sep is for CSV files, and {self.path} is not one. Leave it out.")
        try:
            if self.path.is_fifo():
                raise OSError("it is a pipe, and a table is read twice")
            return {"csv": self._csv, "jsonl": self._json_lines, "parquet": self._parquet, "xlsx": self._book}[kind]()
        except OSError as error:
            raise UsageError(f"{self.path} cannot be read: {error.strerror or error}.") from None

    def _lines(self) -> Iterator[str]:
        if self.encoding is None:
            self.encoding = encoding_of(self.path)
            if self.encoding != "utf-8":
                self.assumed.append(f"--encoding {self.encoding}")
        return islice(lines_of(self.path, self.encoding), self.skip_rows, None)

    def _cells(self, separator: str) -> Iterator[TableLine]:
        return cells_of(self._lines(), separator, self.skip_rows + 1, self.path, quoted=self.quotes != "text")

    def _csv(self) -> Source:
        skipped = self.skip_rows
        declared = EXCELS_LINE.fullmatch(next(self._lines(), ""))
        if declared:
            self.skip_rows += 1
        separator = self.sep or (declared[1] if declared else self._separator())
        if self.sep is None and separator != "\t" and self.path.suffix.lower() == ".txt":  # Excel's .txt has tabs
            raise UsageError(
                f"{self.path} has no tabs, so it may be a table or a document. "
                "For a table, name its separator with --sep. For documents, give their folder."
            )
        if self.sep is None and separator != separator_of(self.path):
            self.assumed.append(f"--sep {SEPARATORS.get(separator, repr(separator))}")
        header = self._header(self._cells(separator), skipped)
        if self.quotes is None:
            self._check_quotes(separator, len(header.cells))
        return table_under(header, lambda: self._cells(separator), self.path)._replace(is_csv=True)

    def _separator(self) -> str:
        usual = separator_of(self.path)
        found = separator_in(islice(self._lines(), 5 * TOP)) or usual
        if not (top := top_of(self._cells(found))):
            return usual
        header = header_among(top, self.column).cells
        if width(header) > 1:
            return found
        # The header is one cell. Either the file has a single column, or the library missed the real separator.
        if rivals := [other for other in SEPARATORS if other in header[0] and other != usual]:
            raise UsageError(
                f"The cells of {self.path} may be separated by {rivals[0]!r} or by {usual!r}. "
                f"Name it with --sep {SEPARATORS[rivals[0]]} or --sep {SEPARATORS[usual]}."
            )
        return usual

    def _check_quotes(self, separator: str, columns: int) -> None:
        """Quotes that may be stray text get a warning in a CSV, where quoting is standard, and an error in a TSV."""
        for number, record in self._cells(separator):
            if may_be_stray_quotes(record, separator, columns):
                doubt = (
                    f"The quotes from line {number} of {self.path} may enclose one cell, or be text in several. "
                    "Pass --quotes enclose or --quotes text."
                )
                if separator == "\t":
                    raise UsageError(doubt)
                self.doubt = f"{doubt} Reading them as one cell."
                return

    def _header(self, lines: Iterator[TableLine], skipped: int) -> TableLine:
        if not (top := top_of(lines)):
            where = f" after the {skipped} lines that --skip-rows leaves out" if skipped else ""
            raise UsageError(f"{self.path} is empty{where}. It needs a header that names its columns.")
        header = header_among(top, self.column)
        if header != top[0]:
            self.assumed.append(f"--skip-rows {header.number - 1}")
        naming = [number for number, line in top if has_column(line, self.column)]
        if naming and header.number not in naming:
            columns = ", ".join(repr(str(name)) for name in header.cells if not is_blank(name))
            raise UsageError(
                f"{self.path} has no column {self.column!r}. Its columns, on line {header.number}, are {columns}. "
                f"Pass one of those as --column or, if line {naming[0]} is the header, --skip-rows {naming[0] - 1}."
            )
        return header

    def _book(self) -> Source:
        from flownb.batch.files.sheets import Book

        try:
            book = Book(self.path, self.skip_rows)
            visible = [sheet for sheet in book.wb.worksheets if sheet.sheet_state == "visible"]
            if not visible:
                raise UsageError(f"{self.path} has no visible sheet of cells. Unhide the one to read.")
            sheet = next((sheet for sheet in visible if self._has_table(book.lines(sheet))), visible[0])
            self.sheet = sheet.title if len(book.wb.worksheets) > 1 else None
            book.scan(sheet)
            header = self._header(book.lines(sheet), self.skip_rows)
            return table_under(header, lambda: book.lines(sheet, header), self.path)
        except (OSError, UsageError):
            raise
        except Exception as error:
            raise UsageError(f"{self.path} is not an xlsx workbook ({describe(error)}). Save it as one.") from None

    def _has_table(self, lines: Iterator[TableLine]) -> bool:
        top = top_of(lines)
        return bool(top) and (self.column is None or has_column(header_among(top, self.column).cells, self.column))

    def _json_lines(self) -> Source:
        labels: dict[str, Any] = {}
        length = 0
        for record in self._records():
            labels.update(record)
            length += 1
        if not length:
            raise UsageError(f"{self.path} is empty. It needs a JSON object on each line.")

        def chunks() -> Iterator[Columns]:
            for records in in_chunks(self._records()):
                yield {label: [record.get(label) for record in records] for label in labels}

        return Source(list(labels), length, chunks)

    def _records(self) -> Iterator[dict[str, Any]]:
        decode = json.JSONDecoder(parse_constant=lambda name: None if name == "NaN" else float(name)).decode
        for number, line in enumerate(self._lines(), self.skip_rows + 1):
            if not line.strip():
                continue
            try:
                record = decode(line)
            except (ValueError, RecursionError) as error:
                problem = f"is not JSON ({getattr(error, 'msg', 'it is too deep or too long')})"
            else:
                problem = "" if isinstance(record, dict) else "is not a JSON object"
            if problem:
                raise UsageError(
                    f'Line {number} of {self.path} {problem}. Each line must be one object, such as {{"text": "Hi"}}; '
                    "--skip-rows leaves out lines at the top."
                )
            yield record

    def _parquet(self) -> Source:
        import pandas as pd
        import pyarrow
        from pyarrow import parquet

        def batches() -> Iterator[Any]:
            to_skip = self.skip_rows
            try:
                with self.path.open("rb") as opened:
                    file = parquet.ParquetFile(opened, buffer_size=2**16, pre_buffer=False)
                    yield pyarrow.RecordBatch.from_pylist([], file.schema_arrow)  # even an empty file has a schema
                    for batch in file.iter_batches(CHUNK, use_threads=False):
                        yield batch.slice(min(to_skip, len(batch)))
                        to_skip = max(to_skip - len(batch), 0)
            except pyarrow.ArrowException as error:
                raise UsageError(f"{self.path} is not a Parquet file that can be read: {error}") from None

        def chunks() -> Iterator[Columns]:
            for batch in filter(len, batches()):
                frame = batch.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
                yield {name: cells(column) for name, column in frame.items()}

        schema = next(batches()).schema
        types = dict(zip(schema.names, schema.types, strict=True))
        return Source(schema.names, sum(map(len, batches())), chunks, types)
