"""Text and calls as Python source, laid out as a formatter would."""

from __future__ import annotations

import ast
import io
import re
import tokenize
from collections.abc import Mapping, Sequence
from typing import TypeVar

WIDTH = 88
INDENT = "    "
_Node = TypeVar("_Node", ast.expr, ast.stmt)


def quoted(text: str) -> str:
    """A string literal on one line."""
    if '"' in text and text.count('"') > text.count("'"):
        return repr(text)
    return '"' + _escaped(text).replace("\n", "\\n").replace('"', '\\"') + '"'


def text_literal(text: str) -> str:
    """A literal that shows a prompt as the model gets it: its lines as lines, at the margin."""
    if "\n" not in text.rstrip("\n"):
        return quoted(text)
    body = re.sub(r'"(?=""|\Z)', r'\\"', _escaped(text))
    return '"""\\\n' + re.sub(r"(?m) $", r"\\x20", body) + '"""'  # an editor would strip a line's last space


def _escaped(text: str) -> str:
    return "".join(c if c == "\n" or (c.isprintable() and c != "\\") else repr(c)[1:-1] for c in text)


def bracketed(opening: str, parts: Sequence[str], closing: str, *, room: int = WIDTH) -> str:
    """A call or a container on one line if that fits in `room`, and else with a line for each part."""
    line = f"{opening}{', '.join(parts)}{closing}"
    if not parts or (len(line) <= room and "\n" not in line):
        return line
    return "\n".join([opening, *(f"{indented(part)}," for part in parts), closing])


def indented(code: str) -> str:
    """Indent code by one level. The lines inside its strings stay as they are."""
    inside = _lines_in_strings(code) if "\n" in code else set()
    lines = []
    for number, line in enumerate(code.split("\n"), 1):
        if number in inside:
            lines.append(line)
        else:
            lines.append(INDENT + line if line.strip() else "")
    return "\n".join(lines)


def dedented(code: str, margin: str) -> str:
    inside = _lines_in_strings(code)
    return "\n".join(line if at in inside else line.removeprefix(margin) for at, line in enumerate(code.split("\n"), 1))


def _lines_in_strings(code: str) -> set[int]:
    inside: set[int] = set()
    if not re.search(r"\"\"\"|'''|\\\n|\{\n", code):
        return inside
    opened = []
    for token in tokens(code):
        kind = tokenize.tok_name[token.type]
        if kind.endswith("STRING_START"):  # from Python 3.12 on, an f-string is many tokens
            opened.append(token.start[0])
        elif kind == "STRING" or kind.endswith("STRING_END"):
            first_line = token.start[0] if kind == "STRING" else opened.pop()
            inside.update(range(first_line + 1, token.end[0] + 1))
    return inside


def expression(code: str) -> str:
    """An expression from a magic's line, without a comment after it and with its plain strings in double quotes."""
    if "\n" in code:
        return code
    for token in reversed(tokens(code)):
        if token.type == tokenize.COMMENT:
            code = code[: token.start[1]]
        elif token.type == tokenize.STRING and re.fullmatch(r"'[^'\"\\]*'", token.string) and 'f"' not in code:
            code = f'{code[: token.start[1]]}"{token.string[1:-1]}"{code[token.end[1] :]}'
    return code.strip()


def replaced(source: str, codes: Mapping[_Node, str]) -> str:
    """Source with other code in the place of some of its nodes."""
    lines = source.encode().split(b"\n")  # a node's columns count bytes
    for node, code in sorted(codes.items(), key=lambda item: (-item[0].lineno, -item[0].col_offset)):
        first, last = node.lineno - 1, (node.end_lineno or 0) - 1
        lines[first : last + 1] = [lines[first][: node.col_offset] + code.encode() + lines[last][node.end_col_offset :]]
    return b"\n".join(lines).decode()


def segment(source: str, node: ast.AST) -> str:
    return ast.get_source_segment(source, node) or ast.unparse(node)


def argument(source: str, node: ast.expr | ast.keyword) -> str:
    """An argument's source, as it would be if its first line were at the margin."""
    line = source.split("\n")[node.lineno - 1]
    return dedented(f"({segment(source, node)})", line[: len(line) - len(line.lstrip())])[1:-1]


def on_one_line(source: str, node: ast.expr) -> str:
    return segment(source, node) if node.lineno == node.end_lineno else ast.unparse(node)


def tokens(code: str) -> list[tokenize.TokenInfo]:
    return list(tokenize.generate_tokens(io.StringIO(code).readline))


def wrapped(text: str, room: int) -> str:
    """Long text as one string in several lines, broken after its own line breaks and at spaces."""
    pieces = re.findall(rf"[^\n]{{0,{max(room - 6, 20)}}}(?:\n|\Z| )|[^\n ]+", text)[:-1]
    if len(pieces) < 2:
        return quoted(text)
    return "\n".join(["(", *(INDENT + quoted(piece) for piece in pieces), ")"])
