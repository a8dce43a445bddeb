"""Where the JSON in a reply is, also where a server has ignored the schema and put a fence or prose around it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

_FENCED = re.compile(r"```\w*\s*(.*?)```", re.DOTALL)
_CITATION = re.compile(r"(?<![:=] )(?<!\bis )(?<!\bare )(?<=.)\[\d+\]")
_BRACKETED_WORDS = re.compile(r"""[{\[](?:[^\s,:"'\[\]{}]*|[^\W\d][\w ]*)[}\]]""")
_PUNCTUATION = re.compile(r'[\[\]{}]|"\s*:')
_MOST_TRIES = 200  # places in one reply where JSON may begin


class Found(NamedTuple):
    source: str
    is_citation: bool = False
    # Why it may not be the whole answer.
    doubt: str | None = None


def json_in(text: str) -> list[Found]:
    """The whole text if that is JSON, else the values in fences, else the objects and lists in the prose."""
    if is_json(text):
        return [Found(text)]
    spans = list(_spans(text))
    edges = [0, *(edge for span in spans for edge in span), len(text)]
    prose = ",".join(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
    # Nobody can tell where a broken value ends, so whatever stands near one may be a part of it.
    is_broken = _PUNCTUATION.search(_BRACKETED_WORDS.sub("", prose))
    doubt = "its JSON is broken, or has other brackets around it" if is_broken else None
    fences = (one for one in _FENCED.finditer(text) if not any(start < one.start() < end for start, end in spans))
    if fenced := [Found(one[1].strip(), doubt=doubt) for one in fences if is_json(one[1])]:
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


def _spans(text: str) -> Iterator[tuple[int, int]]:
    """Where each valid object and list begins and ends."""
    decoder, end = json.JSONDecoder(), 0
    for opening in islice(re.finditer(r"[{\[]", text), _MOST_TRIES):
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
