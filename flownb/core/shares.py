"""The confidence interval of a share, which scores and estimates both give."""

from __future__ import annotations

from math import sqrt

# The standard normal's 97.5th percentile, which makes a two-sided 95% interval.
Z = 1.959963984540054


def wilson(hits: float, rows: int) -> tuple[float, float]:
    """Wilson's (1927) 95% interval for the share `hits / rows`. It is valid at 0% and 100% too."""
    centre, half_width = hits + Z**2 / 2, Z * sqrt(hits * (rows - hits) / rows + Z**2 / 4)
    return max((centre - half_width) / (rows + Z**2), 0.0), min((centre + half_width) / (rows + Z**2), 1.0)
