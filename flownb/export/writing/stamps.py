"""The stamp: a checksum on a generated file's last line. A file that no longer matches it is not replaced unasked."""

from __future__ import annotations

import ast
import difflib
import hashlib
import re
import tokenize
from pathlib import Path

from flownb.core.errors import UsageError
from flownb.export.refusal import ExportRefused
from flownb.export.writing.python_source import tokens
from flownb.export.writing.shots_file import SHOTS_SUFFIX, is_unedited_shots
from flownb.sources.scoping import Function
from flownb.sources.statements import parse

_STAMP = re.compile(r"^# flownb export, format (\d+), checksum (\w+)\n?", re.MULTILINE)
_RECORDING = '{"flownb":"recording"'
_MOST_LINES = 60


def stamped(text: str) -> str:
    text += "\n\n" if isinstance(parse(text).body[-1], Function) else "\n"  # as a formatter wants it
    return f"{text}# flownb export, format 2, checksum {_checksum(_meaning(text))}\n"


def unstamped(text: str) -> str:
    return _STAMP.sub("", text)


def is_unedited(text: str) -> bool:
    """Format 1 is a checksum of the bytes. Format 2 covers only the code and comments, so a formatter keeps it."""
    stamp = _STAMP.search(text)
    if stamp is None:
        return False
    version, checksum = stamp.groups()
    return checksum == _checksum(unstamped(text) if version == "1" else _meaning(text))


def says_the_same(old: str, new: str) -> bool:
    """Whether two files differ at most in their layout and their stamps."""
    return old == new or (_STAMP.search(new) is not None and _meaning(old) == _meaning(new))


def _checksum(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _meaning(text: str) -> str:
    """The syntax tree and the comments, as text. `ast.dump` would not do: it differs between Python versions."""
    try:
        nodes = list(ast.walk(parse(text)))
        found = [token.string for token in tokens(unstamped(text)) if token.type == tokenize.COMMENT]
        comments = ["".join(comment.split()) for comment in found]
    except (SyntaxError, ValueError):
        return text
    for node in nodes:
        match node:
            case ast.Expr(ast.Constant(str(docstring)) as constant):
                constant.value = " ".join(docstring.split())
    return ascii([comments, [(type(node).__name__, _fields(node)) for node in nodes]])


def _fields(node: ast.AST) -> dict[str, object]:
    """A node's own values, and how many nodes each of its other fields holds."""
    found: dict[str, object] = {}
    for name, value in ast.iter_fields(node):
        if value is None or name == "kind":  # `kind` is the prefix of u"text", which a formatter drops
            continue
        parts = value if isinstance(value, list) else [value]
        if parts:
            found[name] = [True if isinstance(part, ast.AST) else part for part in parts]
    return found


def text_of(path: Path) -> str | None:
    """`None` if there is no such file. Git may have changed its line endings, which is no edit."""
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except FileNotFoundError:
        return None
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}. Choose another place.") from None


def check_replaceable(path: Path, new: str) -> None:
    old = text_of(path)
    if not old:
        return
    if path.suffix == ".jsonl" and (old.replace(" ", "").startswith(_RECORDING) or is_unedited_shots(old)):
        return
    if not is_unedited(old) and not says_the_same(old, new):
        is_export = _STAMP.search(old) or path.name.endswith(SHOTS_SUFFIX)
        cause = "has been edited since it was exported" if is_export else "is not an export"
        raise ExportRefused(
            f"{path} {cause}, so it was not replaced. Carry what you want to keep into the notebook, then add "
            f"--force; or export under another name. This would change:\n{difference(path, old, new)}"
        )


def difference(path: Path, old: str, new: str) -> str:
    before, after = (unstamped(text).splitlines() for text in (old, new))
    lines = [line[:200] for line in difflib.unified_diff(before, after, str(path), "the notebook", n=2, lineterm="")]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"… and {len(lines) - _MOST_LINES} more lines"]
    return "\n".join(lines)
