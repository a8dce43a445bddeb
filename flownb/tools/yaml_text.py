"""Reads YAML as people and models write it, into plain data in which nothing has been guessed or dropped.

Unquoted values stay text (`UnquotedText`), keys keep their lines, and templates are set aside while the YAML is parsed,
so that whatever fills them later cannot change its structure.
"""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import yaml

from flownb.core.errors import TemplateError
from flownb.templates import Template
from flownb.tools.arguments import UnquotedText

MAX_CHARACTERS = 16_000_000
MAX_VALUES = 200_000
MAX_DEPTH = 64

_TEMPLATE = re.compile(r"\{\{.*?\}\}|\{%.*?%\}", re.DOTALL)
_SET_ASIDE = re.compile("\ue000(\\d+)\ue001")
_FENCE = re.compile(r"(```+|~~~+)[\w-]*\s*")
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_QUOTE_IT = "Put a value in quotes if it holds ': ' or starts with a symbol, and indent with spaces."


class LinedMapping(dict[str, Any]):
    """A mapping that knows the line of each key."""

    def __init__(self, line: int = 1) -> None:
        super().__init__()
        self.line = line
        self.lines: dict[str, int] = {}


@dataclass(frozen=True)
class TemplateValue:
    """A value with templates in it. Unquoted, a lone `{{ x }}` gives the data itself; otherwise it gives text."""

    template: Template
    quoted: bool


def error_on_line(line: int, message: str) -> TemplateError:
    return TemplateError(f"Line {line}: {message}")


def read_yaml(text: str, vars: Mapping[str, Any] | None = None) -> Any:
    """One document, or `None` if there is none. Only with `vars`, even empty ones, is `{{ x }}` a template."""
    if len(text) > MAX_CHARACTERS:
        raise error_on_line(1, f"The YAML is over {MAX_CHARACTERS:,} characters. Pass large data by file name.")
    text = text.removeprefix("\ufeff").replace("\r\n", "\n")
    if text.lstrip("\n")[:1].isspace():  # only then, since dedent also strips lines that hold just spaces
        text = textwrap.dedent(text)
    text = _unfenced(text)
    templates: list[str] = []

    def set_aside(found: re.Match[str]) -> str:
        templates.append(found[0])
        return f"\ue000{len(templates) - 1}\ue001"

    if vars is not None:
        text = _TEMPLATE.sub(set_aside, text)
    if text.lstrip().startswith("{"):
        text = _from_json(text)
    try:
        return _Reader(yaml.parse(text, _LOADER), templates, vars).document()
    except yaml.MarkedYAMLError as error:
        line = min(error.problem_mark.line if error.problem_mark else 0, text.rstrip().count("\n")) + 1
        raise error_on_line(line, f"This is not valid YAML: {error.problem}. {_QUOTE_IT}") from None
    except (yaml.YAMLError, UnicodeError) as error:
        line = text.count("\n", 0, getattr(error, "position", 0)) + 1
        raise error_on_line(
            line, "YAML cannot hold a control character. Write it as an escape in double quotes."
        ) from None


def _from_json(text: str) -> str:
    """JSON is YAML but for two things: tabs as indentation, and one character written as a pair of escapes."""

    def joined(pair: re.Match[str]) -> str:
        return bytes.fromhex(pair[1] + pair[2]).decode("utf-16-be") if pair[1] else pair[0]

    text = re.sub(r"\\\\|\\u(d[89ab][0-9a-f]{2})\\u(d[c-f][0-9a-f]{2})", joined, text, flags=re.IGNORECASE)
    return re.sub(r"(?m)^[ \t]+", lambda indent: " " * len(indent[0]), text)


def _unfenced(text: str) -> str:
    """The contents of a code fence, with their line numbers kept. Text around the fence is dropped."""
    lines = text.split("\n")
    fences = [number for number, line in enumerate(lines) if _FENCE.fullmatch(line)]
    if not fences:
        return text
    start, end = fences[0], [*fences, len(lines)][1]
    outside = (number for number, line in enumerate(lines) if not start <= number <= end and line.startswith("tool:"))
    second = fences[2] if len(fences) > 2 else next(outside, None)
    if second is not None:
        raise error_on_line(second + 1, "This is a second request. Send one request at a time.")
    return "\n" * (start + 1) + "\n".join(lines[start + 1 : end]) + "\n"


class _Reader:
    def __init__(self, events: Iterator[Any], templates: list[str], vars: Mapping[str, Any] | None) -> None:
        self._events = events
        self._templates = templates
        self._vars = vars
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._values = self._characters = 0

    def document(self) -> Any:
        found = None
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                line, value = event.start_mark.line + 1, self._node(next(self._events), 0)  # type: ignore[union-attr]
                if found and value:
                    raise error_on_line(line, "This is a second document. Send one request at a time.")
                found = found or value
        return found or None

    def _node(self, event: Any, depth: int) -> Any:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), line)
        if depth > MAX_DEPTH:
            raise error_on_line(line, f"The YAML is nested over {MAX_DEPTH} levels deep. Flatten it.")
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise error_on_line(
                line, f"YAML reads {event.tag} as a tag, and requests have none. Put the value in quotes."
            )
        values, characters = self._values, self._characters
        self._count(1, len(getattr(event, "value", "")), line)
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value = self._scalar(event.value, bool(event.style or event.tag), line)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._node(part, depth + 1) for part in self._until(yaml.SequenceEndEvent)]
        else:
            value = self._mapping(line, depth)
        if event.anchor:
            self._anchors[event.anchor] = value, self._values - values, self._characters - characters
        return value

    def _until(self, end: type) -> Iterator[Any]:
        while not isinstance(event := next(self._events), end):
            yield event

    def _mapping(self, line: int, depth: int) -> LinedMapping:
        mapping = LinedMapping(line)
        for event in self._until(yaml.MappingEndEvent):
            line, key = event.start_mark.line + 1, self._node(event, depth + 1)
            if not isinstance(key, str):
                raise error_on_line(line, f"A key must be a plain name. {_QUOTE_IT}")
            if key in mapping:
                raise error_on_line(line, f"{key!r} is given twice, first on line {mapping.lines[key]}. Keep one.")
            mapping.lines[str(key)] = line
            mapping[str(key)] = self._node(next(self._events), depth + 1)
        return mapping

    def _scalar(self, text: str, quoted: bool, line: int) -> Any:
        if not self._templates or not _SET_ASIDE.search(text):
            return text if quoted else UnquotedText(text)
        try:
            return TemplateValue(
                Template(_SET_ASIDE.sub(lambda at: self._templates[int(at[1])], text), self._vars), quoted
            )
        except TemplateError as error:
            raise error_on_line(line, str(error).replace("Line 1 of the", "The")) from None

    def _alias(self, anchor: str, line: int) -> Any:
        if anchor not in self._anchors:
            raise error_on_line(
                line, f"*{anchor} names no finished value: none can hold itself. If it is text, quote it."
            )
        value, values, characters = self._anchors[anchor]
        self._count(values, characters, line)
        return value

    def _count(self, values: int, characters: int, line: int) -> None:
        self._values += values
        self._characters += characters
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            limits = f"{MAX_VALUES:,} values or {MAX_CHARACTERS:,} characters"
            raise error_on_line(line, f"With its aliases written out, the YAML is over {limits}. Send less.")
