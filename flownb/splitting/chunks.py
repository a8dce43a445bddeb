"""`chunks`: a long text in pieces."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from numbers import Integral
from typing import Any

from flownb.core.errors import UsageError
from flownb.splitting.runs import runs_of

# Closing quotes and brackets, which stay with the sentence that they close.
_CLOSERS = r"\"')\]\u00bb\u2019\u201d\u3009\u300b\u300d\u300f\u3011\u3015\uff09\uff3d"
# The full stop, exclamation mark and question mark of Chinese and Japanese, which no space follows.
_WIDE_STOPS = r"\u3002\uff01\uff1f"
# The ends of paragraphs and pages, of sentences, of lines, and of words. Then any character, with its marks.
_BREAKS = [
    re.compile(pattern)
    for pattern in (
        r"(?:\n[ \t\r]*\n|\f)\s*",
        rf"[.!?\u2026\u061f\u0964][{_CLOSERS}]*\s+|[{_WIDE_STOPS}][{_WIDE_STOPS}{_CLOSERS}]*\s*",
        r"[\r\n]+",
        rf"\s+|[\u3001\uff0c][{_CLOSERS}]*",
        rf"(?s).[\u0300-\u036f\ufe0f{_WIDE_STOPS}{_CLOSERS}]*",
        r"(?s).",
    )
]
# A cut is usually priced by this many characters before it.
_CONTEXT = 64


def chunks(text: str, size: int) -> list[str]:
    """Split a text into pieces of at most `size` characters, which joined give the text again.

    A piece ends with a paragraph or, within a longer one, with a sentence, a line or a word. The content chooses
    among those breaks, so an edit changes only the pieces around it.
    """
    if not isinstance(text, str):
        raise UsageError(f"`chunks` takes text, not a {type(text).__name__}. Read or decode it first.")
    size = checked_size(size)
    lengths = list(map(len, _parts(text, size, _BREAKS)))
    ends = [0, *accumulate(lengths)]
    return [text[ends[run.start] : ends[run.stop]] for run in runs_of(lengths, _marks(text, ends), size)]


def checked_size(size: Any) -> int:
    if isinstance(size, bool) or not isinstance(size, Integral) or int(size) < 1:
        raise UsageError(f"`size` is a whole number of characters, such as 4000, not {size!r:.80}.")
    return int(size)


def _marks(text: str, ends: Sequence[int]) -> Iterator[str]:
    """A part's ending, which most edits leave as it is. If an earlier part ends the same way, the whole part."""
    seen = set()
    for start, end in pairwise(ends):
        ending = text[max(end - _CONTEXT, 0) : end]
        yield text[start:end] if ending in seen and end - start > _CONTEXT else ending
        seen.add(ending)


def _parts(text: str, size: int, breaks: Sequence[re.Pattern[str]]) -> Iterator[str]:
    """The text between the coarsest breaks. A part that is too long is split at the next finer ones."""
    start = 0
    for end in (*(found.end() for found in breaks[0].finditer(text)), len(text)):
        if end - start > size:
            yield from _parts(text[start:end], size, breaks[1:])
        elif end > start:
            yield text[start:end]
        start = end
