"""Turns a writer's text into a template, or rejects it.

A template's code is its fields, blocks and comments, and what stands between `{# keep #}` and `{# endkeep #}`. The
writer must repeat each such part exactly. All else that it writes is escaped, so it can add no code of its own.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import jinja2

from flownb.core.errors import TemplateError
from flownb.values.text import as_data, text_or_type

# A brace that would open a tag, also together with the first character of the part that follows.
_OPENING_BRACE = re.compile(r"\{(?=[{%#]|\Z)")
_TAG_ENDS = ("variable_end", "block_end", "comment_end", "raw_end")
# As `_letters` counts. A shorter input is an ordinary word or two. Of a longer one, any passage counts as a quote.
_SHORTEST_QUOTE, _PASSAGE = 12, 40
# The most characters of a value that the writer is shown, and so could quote.
LONGEST_SHOWN = 2000


class Rejected(Exception):
    """The message completes "thrown out because it ..."."""


class Rewriter:
    def __init__(self, template: str) -> None:
        self.fixed = list(dict.fromkeys(_fixed_parts(template)))
        self._original = _letters(template)
        self._protected: set[str] = set()

    def protect(self, values: Iterable[Any]) -> None:
        """Reject any later text that quotes these values, or the texts within them."""
        for value in values:
            texts = (_letters(text[:LONGEST_SHOWN]) for text in _texts_in(as_data(value, text_or_type)))
            self._protected.update(text for text in texts if len(text) >= _SHORTEST_QUOTE)

    def template_of(self, text: str) -> str:
        text = re.sub(r"\r\n?", "\n", text).strip()
        # The longest part matches first, since a block may hold a field that also stands alone.
        parts = "|".join(map(re.escape, sorted(self.fixed, key=len, reverse=True)))
        pieces = re.split(f"({parts})", text) if parts else [text]
        if set(pieces[1::2]) != set(self.fixed):
            raise Rejected("lost a field or a kept part")
        if self._quotes(_letters("".join(pieces[::2]))):
            raise Rejected("quoted an example")
        pieces[::2] = [_OPENING_BRACE.sub('{{ "{" }}', piece) for piece in pieces[::2]]
        return "".join(pieces)

    def _quotes(self, letters: str) -> bool:
        passages = set(_passages(letters))
        for text in self._protected:
            found = [text] if text in letters else passages.intersection(_passages(text))
            if any(quote not in self._original for quote in found):  # the user's own prompt may quote an example
                return True
        return False


def _fixed_parts(template: str) -> Iterator[str]:
    environment, part, is_kept = jinja2.Environment(keep_trailing_newline=True), "", False
    for _, kind, text in environment.lex(template):
        if kind == "data" and not part:
            continue
        part += text
        if kind == "comment" and text.strip() in ("keep", "endkeep"):
            is_kept = text.strip() == "keep"
        if kind in _TAG_ENDS and not is_kept and _is_whole(part, environment):
            yield _as_written(part.strip(), template)
            part = ""
    if is_kept:
        raise TemplateError("The prompt has a {# keep #} with no {# endkeep #} after it. Add one where the part ends.")


def _is_whole(part: str, environment: jinja2.Environment) -> bool:
    """Whether each block that the part opens is closed in it."""
    try:
        environment.parse(part)
    except jinja2.TemplateSyntaxError:
        return False
    return True


def _as_written(part: str, template: str) -> str:
    """The lexer drops the white space before a `{%-`, which the writer sees and will repeat."""
    found = re.search(r"\s*".join(map(re.escape, re.split(r"(?=\{[{%#]-)", part))).removeprefix(r"\s*"), template)
    return found[0] if found else part


def _letters(text: str) -> str:
    """A text's letters and digits. A character that stands for several letters is repeated, so that lengths compare."""
    return "".join(character * _weight(character) for character in unicodedata.normalize("NFKC", text).casefold())


@cache
def _weight(character: str) -> int:
    """About how many letters of an alphabet say as much as the character."""
    if unicodedata.category(character)[0] not in "LMN":  # the marks include the vowels of Hindi and Thai
        return 0
    if unicodedata.name(character, "").startswith("CJK"):
        return 3
    return 2 if unicodedata.east_asian_width(character) == "W" else 1  # a syllable of Japanese or Korean


def _passages(letters: str) -> Iterator[str]:
    return (letters[start : start + _PASSAGE] for start in range(len(letters) - _PASSAGE + 1))


def _texts_in(data: Any) -> Iterator[str]:
    if isinstance(data, str):
        yield data
    elif isinstance(data, dict | list):
        for part in data.values() if isinstance(data, dict) else data:
            yield from _texts_in(part)
