"""What `flownb recording` and `flownb sessions` share: their actions, ages, tables and copies."""

from __future__ import annotations

import argparse
import re
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from flownb.core.errors import UsageError
from flownb.core.formatting import aligned, clipped

_SECONDS = {"m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_WIDEST = 60


class ActionParsers:
    """A command that is followed by an action. Each action is a function, whose docstring describes it."""

    def __init__(self, commands: Any, command: str, about: str) -> None:
        parser = commands.add_parser(command, help=about, description=f"{about.capitalize()}.", allow_abbrev=False)
        self._command = command
        self._actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)

    def add(self, perform: Callable[[Any], int], summary: str, example: str) -> Any:
        name = perform.__name__.rstrip("_")
        epilog = f"Example: flownb {self._command} {name} {example}"
        parser = self._actions.add_parser(
            name, help=summary, description=perform.__doc__, epilog=epilog, allow_abbrev=False
        )
        parser.set_defaults(perform=perform)
        return parser

    def add_prune(self, perform: Callable[[Any], int], summary: str, since: str) -> Any:
        parser = self.add(perform, summary, "--older-than 30d")
        ages = f"minutes, hours, days or weeks since {since}: 90m, 12h, 30d, 2w"
        parser.add_argument("--older-than", metavar="AGE", type=_age, required=True, help=ages)
        return parser

    def add_copy(self, perform: Callable[[Any], int]) -> Any:
        parser = self.add(perform, "write it as one whole file, even while it is in use", "-o backup.db")
        parser.add_argument("-o", "--output", metavar="NEW", type=_new_file, required=True, help="the file to write")
        parser.add_argument("--force", action="store_true", help="copy even an SQLite file that has lost its -wal file")
        return parser


def _age(text: str) -> float:
    found = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)([mhdw])", text)
    if not found:
        raise argparse.ArgumentTypeError("it must be a number and a unit, as in 90m, 12h, 30d or 2w")
    return float(found[1]) * _SECONDS[found[2]]


def _new_file(text: str) -> Path:
    path = Path(text).expanduser()
    for file in (path, Path(f"{path}-wal")):  # SQLite would apply an old write-ahead log to the copy
        if file.exists():
            raise argparse.ArgumentTypeError(f"{file} exists, and a copy replaces nothing. Choose another name")
    if not path.parent.is_dir():
        raise argparse.ArgumentTypeError("it must be in a folder that exists")
    return path


def copy_file(source: Path, target: Path) -> None:
    """Copy an SQLite file."""
    import sqlite3

    from flownb.core.system.databases import copy_database

    try:
        copy_database(source, target)
    except (sqlite3.Error, OSError) as error:
        raise UsageError(f"{source} cannot be copied to {target}: {error}. Check both, and the disk's room.") from None


def print_table(head: Sequence[str], rows: Sequence[Sequence[str]], figures: int = 0) -> None:
    """The last `figures` columns are aligned to the right."""
    print("", *aligned([head, *rows], figures), sep="\n")


def cell(text: str) -> str:
    """Text as one short line, for a table's cell."""
    return printable(clipped(text, _WIDEST))


def printable(text: str) -> str:
    """Replace line breaks and terminal control codes, which a person's or a model's text may hold, with spaces."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def when(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(at))
