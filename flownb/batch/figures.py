"""Counts and dollars as people read them."""

from __future__ import annotations

import math


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def dollars(cost: float | None) -> str:
    """To the cent, or to two digits where that would show nothing."""
    if cost is None:
        return "cost unknown"
    places = 2 if cost <= 0 else max(2, 1 - math.floor(math.log10(cost)))
    return f"${cost:,.{places}f}"


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    minutes = round(seconds / 60)
    return f"{minutes} min" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"
