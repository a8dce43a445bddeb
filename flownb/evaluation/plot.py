"""Plots each variant's score against its cost."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from flownb.core.system.extras import require

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_NEAR = 0.03  # of the highest cost
_APART = 11  # points


def plot(summary: pd.DataFrame, ax: Axes | None) -> Axes:
    require("A plot", "lab", "matplotlib")
    from matplotlib import pyplot, transforms

    if ax is None:
        _, ax = pyplot.subplots(figsize=(6.4, 3.8), layout="constrained")
    marks, labels = [], []
    summary = summary[summary["rows"] > 0]
    costs = summary["cost"] / summary["rows"] * 1000
    highest_cost = costs.fillna(0).max() or 1.0
    for position, (name, row) in enumerate(summary.iterrows()):
        colour, score, low, high = f"C{position}", row["score"], row["score_low"], row["score_high"]
        if math.isnan(row["cost"]):  # so it is drawn as a horizontal band
            ax.axhspan(low, high, color=colour, alpha=0.1, linewidth=0)
            marks.append(ax.axhline(score, color=colour, linestyle="--"))
            labels.append(f"{name} (cost unknown)")
        else:
            # Variants that cost about the same are set a few points apart, so that none hides another.
            near = ((costs - (cost := costs.iloc[position])).abs() < _NEAR * highest_cost).to_numpy()
            points = _APART * (near[:position].sum() - (near.sum() - 1) / 2)
            moved = transforms.offset_copy(ax.transData, ax.figure, x=points, units="points")  # type: ignore[arg-type]
            ax.errorbar(cost, score, yerr=[[score - low], [high - score]], color=colour, capsize=4, transform=moved)
            marks += ax.plot(cost, score, "osD^vP"[position % 6], color=colour, transform=moved)
            labels.append(str(name))
    legend = ax.legend(marks, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    edges = summary[["score_low", "score", "score_high"]].to_numpy(float).ravel()
    ax.update_datalim([(0.0, edge) for edge in edges if not math.isnan(edge)])  # moved points set no limits
    ax.autoscale_view()
    ax.set(xlabel="cost (dollars for 1,000 rows)", ylabel="score, with 95% interval")
    ax.set_xlim(-0.1 * highest_cost, 1.15 * highest_cost)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(alpha=0.25)
    return ax
