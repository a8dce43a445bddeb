"""Corrects a model's shares by a random sample of right answers.

This is prediction-powered inference (Angelopoulos et al., 2023) in its stratified form: rows are grouped by the model's
answer, and the sampled rows of a group say what the rest of that group holds. The usual normal interval has no width
when the sample shows no mistake, so each group gets exact hypergeometric limits instead.

With V values, `rows[g]` counts the table's rows to which the model gave value g, and `rows[V]` those with no answer.
`sample[..., g, v]` counts the sampled rows of group g whose right answer is v. Leading axes hold separate samples.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

Counts = NDArray[np.int64]
Floats = NDArray[np.float64]

_TAIL = 0.025
_ROUNDING_ERROR = 1e-6


def corrected(sample: Counts, rows: Counts) -> Floats:
    """The share of each value. They add up to 1."""
    sampled = sample.sum(axis=-1, keepdims=True)
    # In a group with no sampled row the model's answer stands. Rows with no answer are taken to be like the sample.
    assumed = np.zeros(sample.shape)
    assumed[..., :-1, :] = np.eye(sample.shape[-1])
    assumed[..., -1, :] = sample.sum(axis=-2) / sampled.sum(axis=-2)
    within = np.where(sampled > 0, sample / np.maximum(sampled, 1), assumed)
    return np.asarray(rows @ within / rows.sum())


def interval(sample: Counts, rows: Counts, value: int, share: Floats) -> tuple[Floats, Floats]:
    """The 95% interval around a value's corrected `share`."""
    # Three groups: this value, any other, and no answer. A group for each other value would add a margin for each.
    is_value, is_unanswered = np.arange(len(rows)) == value, np.arange(len(rows)) == len(rows) - 1
    pooling = np.column_stack([is_value, ~is_value & ~is_unanswered, is_unanswered]).astype(np.int64)
    low, high = limits(sample[..., value] @ pooling, sample.sum(axis=-1) @ pooling, rows @ pooling)
    return np.minimum(low, share), np.maximum(high, share)


def limits(hits: Counts, sampled: Counts, rows: Counts) -> tuple[Floats, Floats]:
    """The 95% limits of a share of all rows, from the hits in a sample of each group. The last axis is the groups."""
    total = rows.sum()
    return _lower_limit(hits, sampled, rows) / total, (total - _lower_limit(sampled - hits, sampled, rows)) / total


def _lower_limit(hits: Counts, sampled: Counts, rows: Counts) -> Floats:
    """In rows. The groups are independent, so their margins add as squares."""
    expected = rows * hits / np.maximum(sampled, 1)
    fewest = np.vectorize(_fewest, otypes=[float])(hits, sampled, rows)
    limit = expected.sum(axis=-1) - np.linalg.norm(expected - fewest, axis=-1)
    # Rounded down to whole rows: a limit of 2.1 would rule out the 2 rows that a rare value has in a small table.
    return np.asarray(np.floor(limit + _ROUNDING_ERROR))


@lru_cache(maxsize=4096)
def _fewest(hits: int, sampled: int, rows: int) -> int:
    """The fewest hits among `rows` that give a sample at least this many more than 2.5% of the time."""
    if hits == 0:
        return 0
    # As a function of the hits outside the sample, that chance is the beta-binomial distribution function.
    rest = rows - sampled
    outside = np.arange(rest, dtype=float)
    ratios = (rest - outside) * (outside + hits) / ((outside + 1) * (rest - outside + sampled - hits))
    logs = np.concatenate([[0.0], np.log(ratios).cumsum()])
    chances = np.exp(logs - logs.max()).cumsum()
    return hits + int(np.searchsorted(chances, _TAIL * chances[-1]))
