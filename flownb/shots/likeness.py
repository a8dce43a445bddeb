"""Ranks texts by how much wording they share with another: the cosine of their sets of words and character n-grams.

Rare terms get no extra weight. That would make each score depend on all the examples, so one new label would change
the shots of unrelated rows, and their calls would be paid for again. Shots are in the keys of recorded calls, so the
ranking is a stored format.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain
from zlib import crc32

import numpy as np

from flownb.learning.features import Numbers, terms_of

# A long text keeps the terms with the lowest hashes. All texts then keep the same ones, and a search stays quick.
_MOST_TERMS = 400
_COMMON_SHARE = 1 / 8  # from here on, a byte for each text takes less room than 8 for each position


class WordIndex:
    """For each term, the texts that have it.

    A rare term lists their positions. A common term has a flag for every text, since flags are quicker to add up.
    """

    def __init__(self, texts: Sequence[str]) -> None:
        hashes = list(map(_hashed_terms, texts))
        sizes = np.array(list(map(len, hashes)), np.intp)
        terms = np.concatenate([np.zeros(0, np.uint32), *hashes])
        order = terms.argsort()
        terms, holders = terms[order], np.repeat(np.arange(len(texts)), sizes)[order]
        distinct, counts = np.unique(terms, return_counts=True)
        self._common = distinct[counts > len(texts) * _COMMON_SHARE]
        is_common = np.isin(terms, self._common)
        self._flags = np.zeros((len(self._common), len(texts)), np.uint8)
        self._flags[self._common.searchsorted(terms[is_common]), holders[is_common]] = 1
        self._rare, self._holders = terms[~is_common], holders[~is_common]
        self._lengths = np.sqrt(np.maximum(sizes, 1))

    def scores(self, text: str) -> Numbers:
        terms = _hashed_terms(text)
        scores: Numbers = (self._common_terms_shared(terms) + self._rare_terms_shared(terms)) / self._lengths
        return scores

    def _common_terms_shared(self, terms: Numbers) -> Numbers:
        shared: Numbers = self._flags[np.isin(self._common, terms)].sum(axis=0, dtype=np.uint16)
        return shared

    def _rare_terms_shared(self, terms: Numbers) -> Numbers:
        starts, ends = self._rare.searchsorted(terms), self._rare.searchsorted(terms, "right")
        found = [self._holders[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]
        return np.bincount(np.concatenate([self._holders[:0], *found]), minlength=len(self._lengths))


@lru_cache(maxsize=2048)  # a notebook indexes its examples again after each label
def _hashed_terms(text: str) -> Numbers:
    hashes = {crc32(term.encode(errors="replace")) for term in set(chain(*terms_of(text)))}
    return np.array(sorted(hashes)[:_MOST_TERMS], np.uint32)


def ranked(scores: Numbers, needed: int) -> Iterator[int]:
    """All positions, the highest score first, and of equal scores the earlier.

    Only the first `needed` are sorted, unless the caller goes on past them.
    """
    if not len(scores):
        return
    needed = min(needed, len(scores))
    is_high = scores >= np.partition(scores, -needed)[-needed]
    for group in is_high, ~is_high:
        (positions,) = np.nonzero(group)
        yield from positions[np.argsort(-scores[positions], kind="stable")].tolist()
