"""Simulates how often the intervals of `batch.shares` hold the true share, and how wide they are.

Run it with `python -m benchmarks.shares`. It is seeded, and calls no model.
"""

from itertools import product

import numpy as np
import pandas as pd

from flownb.core.shares import Z, wilson
from flownb.evaluation.shares.correction import corrected, interval, limits

DRAWS = 1000
GRID = {
    "share": (0.01, 0.05, 0.2, 0.5),
    "sample": (20, 50, 100, 500),
    "right": (0.7, 0.9, 0.99),
    "errors": ("symmetric", "misses", "false alarms"),
    "labels": (2, 4, 10),
    "table": ("small", "large"),
}


def table_of(rng, rows: int, share: float, right: float, errors: str, labels: int) -> np.ndarray:
    """Rows by the model's label and the true one. Label 0 is the one measured. The last line is for no answer."""
    truth = rng.integers(1, labels, rows)
    truth[: max(1, round(share * rows))] = 0
    other = (truth + rng.integers(1, labels, rows)) % labels
    mistaken = {"symmetric": other, "misses": np.where(truth == 0, other, truth), "false alarms": 0}[errors]
    counts = np.zeros((labels + 1, labels), dtype=np.int64)
    np.add.at(counts, (np.where(rng.random(rows) < right, truth, mistaken), truth), 1)
    return counts


def simulate(rng, share: float, sample: int, right: float, errors: str, labels: int, table: str) -> dict:
    size = max(100, 2 * sample) if table == "small" else 5000
    counts = table_of(rng, size, share, right, errors, labels)
    rows, true = counts.sum(axis=1), counts[:, 0].sum() / size
    samples = rng.multivariate_hypergeometric(counts.ravel(), sample, DRAWS).reshape(DRAWS, *counts.shape)
    low, high = interval(samples, rows, 0, corrected(samples, rows)[:, 0])

    hits = samples[:, :, 0].sum(axis=1)
    exact_low, exact_high = limits(hits[:, None], np.array([sample]), np.array([size]))
    wilson_low, wilson_high = np.array([wilson(count, sample) for count in hits.tolist()]).T
    # The paper's interval: the model's share, plus the sample's mean error, with a normal margin.
    missed, false = hits - samples[:, 0, 0], samples[:, 0, 1:].sum(axis=1)
    error = (missed - false) / sample
    margin = Z * np.sqrt(((missed + false) / sample - error**2) / sample)

    def covers(low, high) -> float:
        return float(np.mean((low <= true + 1e-12) & (true - 1e-12 <= high)))

    return {
        "covers": covers(low, high),
        "normal covers": covers(rows[0] / size + error - margin, rows[0] / size + error + margin),
        "Wilson covers": covers(wilson_low, wilson_high),
        "width / exact": np.mean(high - low) / np.mean(exact_high - exact_low),
        "width / Wilson": np.mean(high - low) / np.mean(wilson_high - wilson_low),
    }


def main() -> None:
    rng = np.random.default_rng(0)
    cells = [dict(zip(GRID, values, strict=True)) for values in product(*GRID.values())]
    found = pd.DataFrame([cell | simulate(rng, **cell) for cell in cells])
    coverage, widths = found.filter(like="covers"), list(found.filter(like="width"))
    parts = {
        f"Coverage in {len(found)} cells of {DRAWS} samples": coverage.agg(["mean", "min"]),
        "Cells under 95%": (coverage < 0.95).sum(),
        "Lowest coverage": found.nsmallest(3, "covers"),
        "Mean width, against the sample alone": found.groupby(["right", "sample"])[widths].mean().unstack(),
        "The same, by share": found.groupby(["right", "share"])[widths].mean().unstack(),
        "Cells that are not narrower": (found[widths] >= 1).groupby(found["right"]).sum(),
        "Widest": pd.concat(found.nlargest(1, width) for width in widths),
    }
    for title, part in parts.items():
        print(f"{title}\n{part.round(3).to_string()}\n")


if __name__ == "__main__":
    main()
