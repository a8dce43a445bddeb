"""Finds flownb's magics in the text of a cell."""

from __future__ import annotations

import re
from functools import lru_cache
from itertools import dropwhile

from flownb.sources.records import Cell

_COMMENT = r"[ \t]*(?:#[^\n]*|\r)?\n"
_WRAPPER = r"%%(?:time|capture)\b[^\n]*\n"
_MAGIC = r"%%(?P<magic>flowstep|flowtools)\b(?P<line>[^\n]*)\n?"
_HEADER = re.compile(f"(?P<above>(?:{_COMMENT}|{_WRAPPER})*){_MAGIC}")
_ONLY_COMMANDS = re.compile(rf"(?:{_COMMENT}|%flow (?:run|show|use|drop|move|unpin)\b[^\n]*\n)+")


def is_magic_cell(cell: Cell) -> bool:
    return _HEADER.match(cell.source) is not None


def is_ordinary(cell: Cell) -> bool:
    """Whether the cell may run the user's code outside a step, and so may change any variable."""
    return not (is_magic_cell(cell) or _ONLY_COMMANDS.fullmatch(f"{cell.source}\n"))


def magic_of(cell: Cell) -> tuple[str, str, str] | None:
    """For a %%flowstep or %%flowtools cell: the magic's name, the rest of its line, and its body."""
    header = _HEADER.match(cell.source)
    return (header["magic"], header["line"], cell.source[header.end() :]) if header else None


def body_of(cell: Cell, line: str) -> tuple[str, int] | None:
    """The body and its first line's number, if the cell begins with a magic that has this line."""
    header = _HEADER.match(cell.source)
    if header is None or header["line"].strip() != line.strip():
        return None
    return cell.source[header.end() :], header["above"].count("\n") + 2


@lru_cache(maxsize=4096)
def step_named(text: str) -> str | None:
    """The step that a %%flowstep cell defines."""
    header = _HEADER.match(text)
    words = header["line"].split() if header and header["magic"] == "flowstep" else []
    return words[0] if words and words[0].isidentifier() else None


@lru_cache(maxsize=4096)
def commands_in(text: str, command: str) -> tuple[str, ...]:
    """The rest of each `%flow COMMAND` line of a cell."""
    lines = () if _HEADER.match(text) else re.finditer(rf"(?m)^[ \t]*%flow +{command} +(.*\S)", text)
    return tuple(line[1] for line in lines if not _is_in_string(line))


@lru_cache(maxsize=4096)
def flow_named(text: str) -> str | None:
    """The flow that a cell's last `%flow use` names."""
    lines = commands_in(text, "use")
    return lines[-1].partition("#")[0].strip(" \t'\"") if lines else None


def comment_above(cell: Cell) -> str:
    header = _HEADER.match(cell.source)
    return re.sub(f"(?m)^{_WRAPPER}", "", header["above"]).strip() if header else ""


def skip_comment_above(lines: list[str]) -> list[str]:
    """An input transformer. Drops the comments above a magic, which IPython needs on the first line."""
    source = "".join(lines)
    if _HEADER.match(source):
        return list(dropwhile(lambda line: not line.startswith("%%"), lines))
    if not source.lstrip().startswith("%%") and (message := misplaced_magic(source, 1)):
        raise SyntaxError(message)  # the one error that IPython expects of a transformer
    return lines


def misplaced_magic(text: str, first_line: int) -> str | None:
    """An error message, if a cell magic stands in the middle of a cell and outside any string."""
    for found in re.finditer(f"(?m)^{_MAGIC}", text):
        if not _is_in_string(found):
            line = first_line + text.count("\n", 0, found.start())
            return f"%%{found['magic']} is on line {line}, but must begin a cell of its own. Split the cell there."
    return None


def keep_questions(lines: list[str]) -> list[str]:
    """An input transformer. IPython would take `%flow input Where is it?` for a request for help on `it`."""

    def as_call(found: re.Match[str]) -> str:
        return found[0] if _is_in_string(found) else f"get_ipython().run_line_magic('flow', {found[1]!r})"

    source, count = re.subn(r"(?m)^%flow +(\w+ .*\?)(?=[ \r]*$)", as_call, "".join(lines))
    return source.splitlines(keepends=True) if count else lines


def _is_in_string(found: re.Match[str]) -> bool:
    return any(found.string.count(quotes, 0, found.start()) % 2 for quotes in ('"""', "'''"))
