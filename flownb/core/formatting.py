"""Counts, dollars, times, excerpts and columns as people read them."""

from __future__ import annotations

import math
from collections.abc import Sequence

from flownb.core.system.secrets import redact


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def dollars(cost: float | None, unknown: str = "unknown") -> str:
    """To the cent, or to two significant digits for a smaller amount."""
    if cost is None:
        return unknown
    places = 2 if cost <= 0 else max(2, 1 - math.floor(math.log10(cost)))
    return f"${cost:,.{places}f}"


def tokens_and_cost(tokens: int | None, cost: float | None) -> list[str]:
    return ["tokens unknown" if tokens is None else counted(tokens, "token"), dollars(cost, "cost unknown")]


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms" if seconds >= 0.001 else "<1 ms"
    if seconds < 60:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    minutes = round(seconds / 60)
    return f"{minutes} min" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def clipped(text: str, limit: int) -> str:
    """At most `limit` characters. API keys are hidden first, since half of a key would not be recognised."""
    text = redact(text)
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def one_line(text: str, limit: int) -> str:
    """Like `clipped`, with each run of white space as one space."""
    return clipped(" ".join(clipped(text, limit * 4).split()), limit)


def excerpt(text: str, start: int, width: int) -> str:
    """`width` characters from `start`, with an ellipsis on each side where the text goes on."""
    text = redact(text)
    before = "…" if start else ""
    after = "…" if len(text) > start + width else ""
    return before + text[start : start + width] + after


def first_difference(first: str, second: str) -> int:
    """The length of the start that two texts share."""
    differing = (position for position, pair in enumerate(zip(first, second, strict=False)) if pair[0] != pair[1])
    return next(differing, min(len(first), len(second)))


def aligned(rows: Sequence[Sequence[str]], numbers: int = 0) -> list[str]:
    """Rows as lines of columns. The last `numbers` columns are aligned to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    sides = "<" * (len(widths) - numbers) + ">" * numbers
    formats = "  ".join(f"{{:{side}{width}}}" for side, width in zip(sides, widths, strict=True))
    return [formats.format(*row).rstrip() for row in rows]
