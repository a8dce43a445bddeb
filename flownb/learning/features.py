"""Turns a text into TF-IDF features: words, word pairs and character n-grams.

Saved students and the choice of shots both rest on these terms, so they cannot change.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[Any]

_MOST_TERMS = 50_000
_END = 1000  # of a long text, only this many characters at each end are read
_WORD = re.compile(r"\w+|[^\w\s]")


class Features(NamedTuple):
    columns: Numbers
    values: Numbers
    # The part of the text, from 0 to 1, that is made of known terms.
    known: float


class Vocabulary:
    def __init__(self, terms: Sequence[str], rarity: Numbers) -> None:
        self.columns = {term: column for column, term in enumerate(terms)}
        # The inverse document frequency of each term, and a last one for unknown terms.
        self.rarity = rarity

    @classmethod
    def of(cls, texts: Sequence[str]) -> Vocabulary:
        counts = Counter(chain.from_iterable(dict.fromkeys(chain(*terms_of(text))) for text in texts))
        common = {term: count for term, count in counts.most_common(_MOST_TERMS) if count > 1}
        rarity = 1 + np.log((1 + len(texts)) / (1 + np.array([*common.values(), 0])))
        return cls(list(common), rarity.astype(np.float32))

    def read(self, text: str) -> Features:
        columns, values = map(np.concatenate, zip(*map(self._weighed, terms_of(text)), strict=True))
        known = columns >= 0
        return Features(columns[known], values[known], float(values[known] @ values[known]))

    def _weighed(self, terms: list[str]) -> tuple[Numbers, Numbers]:
        """Words and pieces get half of the weight each. Unknown terms take their part, and so weaken the rest."""
        counts = Counter(terms)
        columns = np.array([self.columns.get(term, -1) for term in counts], np.int32)
        values = (1 + np.log(np.array(list(counts.values()), np.float32))) * self.rarity[columns]
        return columns, values / np.sqrt(2 * values @ values)


def terms_of(text: str) -> tuple[list[str], list[str]]:
    words = _WORD.findall((text if len(text) <= 2 * _END else f"{text[:_END]} {text[-_END:]}").casefold())
    return [*words, *map(" ".join, pairwise(words))], list(chain.from_iterable(map(_pieces, words)))


@lru_cache(maxsize=20_000)
def _pieces(word: str) -> list[str]:
    """Character n-grams, prefixed to keep them apart from words. Bigrams help with scripts that have no spaces."""
    padded = f" {word} "
    return [f"#{padded[start : start + size]}" for size in (2, 3, 4) for start in range(len(padded) - size + 1)]
