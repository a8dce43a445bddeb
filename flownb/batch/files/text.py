"""A text file's encoding and a CSV's separator. A library finds each, unless a flag or the file itself names it."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from flownb.batch.files.header import TableLine
from flownb.core.errors import UsageError

SEPARATORS = {",": ",", ";": "';'", "\t": "tab", "|": "'|'"}  # as --sep takes them
# Excel's way to name the separator, on a file's first line.
EXCELS_LINE = re.compile(r'"?sep=(.)"?\W*', re.IGNORECASE)

_LINES, _SAMPLE = 1000, 30_000


def encoding_of(path: Path) -> str:
    """What a byte order mark names, else UTF-8, else what Excel writes on a western Windows.

    The detectors that guess among more encodings misread short western files, and even valid UTF-8.
    """
    from bs4 import UnicodeDammit

    with path.open("rb") as file:  # the first line that is not ASCII may be far down
        sample = b"".join(islice((line for line in file if not line.isascii()), _LINES))
    if not sample:  # the library would log that it could not decode it
        return "utf-8"
    text = UnicodeDammit(sample, user_encodings=["utf-8", "cp1252"])
    return text.detector.sniffed_encoding or text.original_encoding or "utf-8"


def lines_of(path: Path, encoding: str) -> Iterator[str]:
    try:
        with path.open(encoding=encoding, newline="") as file:
            if "\0" in (first := file.readline()):
                raise UnicodeError("it holds zero bytes")
            yield first.removeprefix("\ufeff")
            yield from file
    except LookupError:
        raise UsageError(f"--encoding {encoding} is not an encoding. Try utf-8, cp1252 or utf-16.") from None
    except UnicodeError as error:
        raise UsageError(
            f"{path} is not {encoding} text: {getattr(error, 'reason', error)}. "
            "Name its encoding, such as --encoding cp1252 (Excel on Windows)."
        ) from None


def separator_in(lines: Iterable[str]) -> str | None:
    from clevercsv import Detector

    sample = "".join(lines)[:_SAMPLE].replace("\0", "")  # a cell may hold a NUL, but the detector refuses it
    dialect = Detector().detect(sample, delimiters=list(SEPARATORS))
    return dialect.delimiter if dialect and dialect.delimiter else None


def cells_of(lines: Iterable[str], separator: str, first: int, path: Path, *, quoted: bool) -> Iterator[TableLine]:
    """Each record, with the number of the line on which it starts."""
    csv.field_size_limit(2**31 - 1)
    reader = csv.reader(lines, delimiter=separator, strict=True, quotechar='"' if quoted else None)
    number = first
    try:
        for cells in reader:
            yield TableLine(number, cells)
            number = first + reader.line_num
    except csv.Error as error:
        raise UsageError(
            f"Line {number} of {path} has a quote that is not closed, or text after one ({error}). "
            "Inside a quoted cell, write a quote twice. If the file's quotes are ordinary text, pass --quotes text. "
            "If another character separates the cells, name it, as in --sep ';' or --sep tab."
        ) from None


def may_be_stray_quotes(cells: Sequence[str], separator: str, columns: int) -> bool:
    """Whether a record would also fit the table if its quotes were text, and give other rows or cells."""
    text = separator.join(cells)
    has_lines = "\n" in text or "\r" in text
    has_separator = any(separator in cell for cell in cells)
    if separator == "\t":  # cells seldom hold a tab, and many programs write a TSV without quoting
        suspect = has_separator or (has_lines and columns == 1)
        return suspect and all(line.count(separator) < columns for line in text.splitlines())
    suspect = has_lines and has_separator
    return suspect and all(line.count(separator) == columns - 1 for line in text.splitlines() if line)
