"""Divides a sequence into runs of a limited size, at places that the content chooses.

Filling each run to the limit would move every later cut after one insertion, and all later requests would be paid for
again. Here each possible cut has a price, a hash of the text before it, and the cheapest set of cuts is taken. The runs
are then about three quarters full. Cheap cuts are far apart, so an edit seldom moves one that is not next to it.

The cuts decide the keys of recorded calls, so this method is a stored format.
"""

from __future__ import annotations

from bisect import bisect
from collections import deque
from collections.abc import Iterable, Sequence
from hashlib import blake2b
from itertools import accumulate, pairwise

# The share of its size that a run usually takes.
FILL = 0.75


def runs_of(lengths: Sequence[int], marks: Iterable[str], size: int) -> list[slice]:
    """No length may exceed `size`. An element's mark is the text that prices a cut after it."""
    ends = [0, *accumulate(lengths)]
    # For a cut at each position: the least total price up to it, and the cut before it on that path.
    totals, previous = [0], [0]
    # The positions that are still within reach, the cheapest first.
    candidates = deque([0])
    for position, price in enumerate(_prices(marks, ends, size), 1):
        while ends[position] - ends[candidates[0]] > size:
            candidates.popleft()
        previous.append(candidates[0])
        totals.append(totals[candidates[0]] + price)
        while candidates and totals[candidates[-1]] >= totals[position]:
            candidates.pop()
        candidates.append(position)
    cuts = [len(lengths)]
    while cuts[-1]:
        cuts.append(previous[cuts[-1]])
    return [slice(start, end) for start, end in pairwise(reversed(cuts))]


def _prices(marks: Iterable[str], ends: Sequence[int], size: int) -> list[int]:
    """Among equal prices only the position could choose, so a repeated mark also takes in the half run before it.

    To price every cut that widely would make an ordinary edit change about one more run.
    """
    prices = list(map(_hash, marks))
    sums, seen = [0, *accumulate(prices)], set()
    for position, price in enumerate(prices):
        if price in seen:
            first = max(bisect(ends, ends[position + 1] - size // 2) - 1, 0)
            prices[position] = _hash(f"{price} {sums[position] - sums[min(first, position)]}")
        seen.add(price)
    return prices


def _hash(text: str) -> int:
    return 1 + int.from_bytes(blake2b(text.encode(errors="replace"), digest_size=4).digest())
