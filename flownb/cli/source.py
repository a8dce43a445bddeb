"""The table that is named on the command line, and the options for reading it."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from flownb.core.errors import UsageError

if TYPE_CHECKING:
    from flownb.batch.files.formats import Source


def add_reading_arguments(parser: argparse.ArgumentParser) -> None:
    reading = parser.add_argument_group("reading DATA")
    reading.add_argument(
        "--sep", metavar="CHARACTER", type=_separator, help="between a CSV's cells: ';', tab, ... (default: detected)"
    )
    reading.add_argument(
        "--quotes", choices=["enclose", "text"], help="whether a CSV's quotes enclose cells (default) or are text"
    )
    reading.add_argument("--encoding", metavar="NAME", help="of a text file, such as cp1252 (default: detected)")
    reading.add_argument(
        "--skip-rows", metavar="N", type=_count, default=0, help="lines above the header, if a title is missed"
    )


def _separator(text: str) -> str:
    separator = "\t" if text.lower() in ("tab", r"\t") else text
    if len(separator) != 1 or separator in '"\r\n':
        raise argparse.ArgumentTypeError("it must be one character, such as ';', or the word tab")
    return separator


def _count(text: str) -> int:
    if not text.isdecimal() or len(text) > 12:
        raise argparse.ArgumentTypeError("it must be a number of lines, such as 2")
    return int(text)


def source_of(options: argparse.Namespace, but: Path | None = None) -> Source:
    """The table that DATA names. `but` is a file to leave out of a folder of documents."""
    from flownb.batch.documents import documents_in, names_documents
    from flownb.batch.files.formats import Source
    from flownb.batch.files.reading import TableFile
    from flownb.batch.table import find_column, in_chunks

    if len(options.data) > 1 or names_documents(options.data[0]):
        paths = documents_in(options.data, but=but)
        source = Source(["path"], len(paths), lambda: ({"path": chunk} for chunk in in_chunks(paths)))
    else:
        file = TableFile(
            options.data[0], options.sep, options.encoding, options.skip_rows, options.column, options.quotes
        )
        try:
            source = file.read()
        finally:
            if file.sheet is not None:
                say(f"Reading the sheet {file.sheet!r} of {file.path}. For another, name a --column that it has.")
            if file.assumed:
                say(f"Reading {file.path} as with {' '.join(file.assumed)}. If that is wrong, pass other values.")
        if file.doubt is not None:
            say(file.doubt)
    if options.column is not None:
        try:
            find_column(source.names, options.column)
        except UsageError as error:
            raise UsageError(f"{error} Check --column; if those look wrong, --sep and --skip-rows.") from None
    return source


def say(text: str) -> None:
    print(text, file=sys.stderr)
