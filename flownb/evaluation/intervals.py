"""95% confidence intervals for a mean score, and for the difference between two scores of the same rows."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flownb.core.shares import Z, wilson

Scores = NDArray[np.float64]

_TAILS = (0.025, 0.975)
_RESAMPLES = 4000
# With this many rows the mean is close to normally distributed, so resampling is not needed.
_MANY = 2000


class Interval(NamedTuple):
    mean: float = math.nan
    low: float = math.nan
    high: float = math.nan

    @classmethod
    def in_row(cls, row: Any, name: str) -> Interval:
        """From a summary's row that has the `columns` of this name."""
        return cls(*(row[column] for column in cls().columns(name)))

    def columns(self, name: str) -> dict[str, float]:
        return {name: self.mean, f"{name}_low": self.low, f"{name}_high": self.high}

    def text(self, sign: str = "") -> str:
        if math.isnan(self.mean):
            return ""
        ends = "" if math.isnan(self.low) else f" ({self.low:{sign}.3f} to {self.high:{sign}.3f})"
        return f"{self.mean:{sign}.3f}{ends}"


def mean_score(scores: Scores) -> Interval:
    """For right-or-wrong scores, Wilson's interval. Otherwise a bootstrap."""
    scores = scores[~np.isnan(scores)]
    if not len(scores) or not is_binary(scores):
        return _bootstrap(scores)
    return _around(scores, *wilson(scores.sum(), len(scores)))


def paired_difference(scores: Scores, baseline: Scores) -> Interval:
    """Over the rows that both have scored. For right-or-wrong scores, the interval of Agresti and Min (2005)."""
    both = ~np.isnan(scores - baseline)
    gains = (scores - baseline)[both]
    if not len(gains) or not (is_binary(scores[both]) and is_binary(baseline[both])):
        return _bootstrap(gains)
    # Half a row in each of the four cells, so that agreement on a few rows does not give a zero width.
    won, lost, rows = (gains > 0).sum() + 0.5, (gains < 0).sum() + 0.5, len(gains) + 2
    centre, half_width = won - lost, Z * math.sqrt(won + lost - (won - lost) ** 2 / rows)
    return _around(gains, *np.clip(np.array([centre - half_width, centre + half_width]) / rows, -1, 1))


def is_binary(scores: Scores) -> bool:
    return bool(np.isin(scores, (0.0, 1.0)).all())


def _bootstrap(values: Scores) -> Interval:
    if len(values) < 2:
        return Interval(*values)
    if len(values) >= _MANY:
        t = Z + (Z**3 + Z) / (4 * (len(values) - 1))  # Student's t, to six places with this many rows
        half_width = t * values.std(ddof=1) / math.sqrt(len(values))
        return _around(values, values.mean() - half_width, values.mean() + half_width)
    resamples = np.random.default_rng(0).choice(values, (_RESAMPLES, len(values)))
    return _around(values, *np.quantile(resamples.mean(axis=1), _TAILS))


def _around(values: Scores, low: float, high: float) -> Interval:
    mean = float(values.mean())
    return Interval(mean, min(float(low), mean), max(float(high), mean))  # rounding can leave the mean just outside
