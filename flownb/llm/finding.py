"""Finds the JSON in a reply, even if the server ignored the schema and put a code fence or prose around it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

_FENCED = re.compile(r"```\w*\s*(.*?)```", re.DOTALL)
# A number in brackets, as in "see [1]", unless it follows words such as "the answer is".
_CITATION = re.compile(r"(?<![:=] )(?<!\bis )(?<!\bare )(?<=.)\[\d+\]")
# Such as [sic] or {name}, which are not broken JSON.
_BRACKETED_WORDS = re.compile(r"""[{\[](?:[^\s,:"'\[\]{}]*|[^\W\d][\w ]*)[}\]]""")
_JSON_PUNCTUATION = re.compile(r'[\[\]{}]|"\s*:')
_MAX_TRIES = 200  # places in one reply where JSON may begin


class Found(NamedTuple):
    """A piece of valid JSON in a reply."""

    source: str
    is_citation: bool = False
    # Why it may not be the whole answer.
    doubt: str | None = None


def json_in(text: str) -> list[Found]:
    """The whole text if that is JSON, else the values in fences, else the objects and lists in the prose."""
    if is_json(text):
        return [Found(text)]
    spans = list(_spans(text))
    # It is unknown where a broken value ends, so any valid JSON near one may be only a part of it.
    is_broken = _JSON_PUNCTUATION.search(_BRACKETED_WORDS.sub("", _outside(text, spans)))
    doubt = "its JSON is broken, or has other brackets around it" if is_broken else None
    fenced = []
    for fence in _FENCED.finditer(text):
        is_inside_json = any(start < fence.start() < end for start, end in spans)
        if not is_inside_json and is_json(fence[1]):
            fenced.append(Found(fence[1].strip(), doubt=doubt))
    if fenced:
        return fenced
    only_citations = all(_CITATION.match(text, start) for start, _ in spans)
    found = []
    for start, end in spans:
        is_citation = not only_citations and bool(_CITATION.match(text, start))
        # An empty list fits any type of list, as in "tags: []" or "- [ ] buy ink".
        is_empty = not text[start + 1 : end - 1].strip()
        found.append(Found(text[start:end], is_citation, "it has text around the JSON" if is_empty else doubt))
    return found


def is_json(source: str) -> bool:
    try:
        json.loads(source)
    except (ValueError, RecursionError):
        return False
    return True


def _outside(text: str, spans: list[tuple[int, int]]) -> str:
    """The text with a comma in place of each span."""
    pieces, position = [], 0
    for start, end in spans:
        pieces.append(text[position:start])
        position = end
    return ",".join([*pieces, text[position:]])


def _spans(text: str) -> Iterator[tuple[int, int]]:
    """Where each valid object and list begins and ends."""
    decoder, end = json.JSONDecoder(), 0
    for opening in islice(re.finditer(r"[{\[]", text), _MAX_TRIES):
        if opening.start() < end:
            continue
        try:
            _, end = decoder.raw_decode(text, opening.start())
        except json.JSONDecodeError as error:
            end = error.pos
        except (ValueError, RecursionError):
            return
        else:
            yield opening.start(), end
