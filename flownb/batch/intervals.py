"""95% confidence intervals for a mean score, and for the difference between two scores of the same rows."""

from __future__ import annotations

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Scores = NDArray[np.float64]

_TAIL = 0.025
_Z = NormalDist().inv_cdf(1 - _TAIL)
_RESAMPLES = 4000
# From this many rows on, a mean is as good as normal, and resampling only takes time.
_MANY = 2000


class Interval(NamedTuple):
    mean: float = math.nan
    low: float = math.nan
    high: float = math.nan


def mean_score(scores: Scores) -> Interval:
    """For right-or-wrong scores, Wilson's interval, which stays honest at 0% and 100%. Else the bootstrap's."""
    scores = scores[~np.isnan(scores)]
    if not len(scores) or not _is_binary(scores):
        return _bootstrap(scores)
    mean, rows = float(scores.mean()), len(scores)
    centre = (rows * mean + _Z**2 / 2) / (rows + _Z**2)
    reach = _Z * math.sqrt(rows * mean * (1 - mean) + _Z**2 / 4) / (rows + _Z**2)
    return Interval(mean, min(max(centre - reach, 0.0), mean), max(min(centre + reach, 1.0), mean))


def paired_difference(scores: Scores, baseline: Scores) -> Interval:
    """Over the rows that both have scored. For right-or-wrong scores, the interval of Agresti and Min."""
    both = ~np.isnan(scores - baseline)
    gains = (scores - baseline)[both]
    if not len(gains) or not (_is_binary(scores[both]) and _is_binary(baseline[both])):
        return _bootstrap(gains)
    # Half a row in each of the four cells, so that agreeing on a few rows does not pass for certainty.
    won, lost, rows = (gains > 0).sum() + 0.5, (gains < 0).sum() + 0.5, len(gains) + 2
    centre, reach = (won - lost) / rows, _Z * math.sqrt(won + lost - (won - lost) ** 2 / rows) / rows
    return Interval(float(gains.mean()), max(centre - reach, -1.0), min(centre + reach, 1.0))


def _is_binary(scores: Scores) -> bool:
    return bool(np.isin(scores, (0.0, 1.0)).all())


def _bootstrap(values: Scores) -> Interval:
    if len(values) < 2:
        return Interval(*values)
    mean = float(values.mean())
    if len(values) >= _MANY:
        reach = _Z * float(values.std(ddof=1)) / math.sqrt(len(values))
        return Interval(mean, mean - reach, mean + reach)
    means = np.random.default_rng(0).choice(values, (_RESAMPLES, len(values))).mean(axis=1)
    low, high = np.quantile(means, (_TAIL, 1 - _TAIL))
    return Interval(mean, min(float(low), mean), max(float(high), mean))
