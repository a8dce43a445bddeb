"""Shares: the table that `batch.shares` gives, with its display and its plot."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from flownb.core.system.extras import require
from flownb.display import blocks as display

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLUMNS = ["model", "share", "low", "high"]
_VALUES_SHOWN, _NAME_SHOWN = 30, 40


class Shares(pd.DataFrame):
    """A DataFrame with a row for each value: the `model`'s share, the corrected `share`, and its `low` and `high`."""

    _metadata = ["_heading"]  # noqa: RUF012
    _heading: Sequence[display.Block] = ()

    def plot(self, *, ax: Axes | None = None) -> Axes:  # type: ignore[override]
        """Draw each share with its interval, beside the model's."""
        require("A plot", "lab", "matplotlib")
        from matplotlib import pyplot, ticker

        shown = self.head(_VALUES_SHOWN)
        places = range(len(shown))
        if ax is None:
            _, ax = pyplot.subplots(figsize=(6.4, 1.4 + 0.32 * len(shown)), layout="constrained")
        if shown["low"].isna().all():
            ax.barh(places, shown["model"], height=0.6, color="grey")
            label = "the model's share of rows, uncorrected"
        else:
            margins = [shown["share"] - shown["low"], shown["high"] - shown["share"]]
            ax.errorbar(shown["share"], places, xerr=margins, fmt="o", capsize=4, label="corrected, with 95% interval")
            ax.plot(shown["model"], places, "x", color="C1", clip_on=False, zorder=3, label="the model's")
            ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
            label = "share of rows"
        if len(shown) < len(self):
            label += f" (the first {len(shown)} of {len(self)} values)"
        ax.set_yticks(places, [display.table_cell(value, _NAME_SHOWN) for value in shown.index], parse_math=False)
        ax.set(xlabel=label, xlim=(0, None), ylim=(len(shown) - 0.5, -0.5))
        ax.xaxis.set_major_formatter(ticker.PercentFormatter(1))
        ax.spines[["top", "right"]].set_visible(False)
        return ax

    def __repr__(self) -> str:
        return display.as_plain_text(self._blocks())

    def _repr_html_(self) -> str:
        return display.as_html(self._blocks())

    def _blocks(self) -> list[display.Block]:
        shown = self.head(_VALUES_SHOWN).dropna(axis="columns", how="all")
        lines = [(value, *map(_cell, shown.columns, cells)) for value, *cells in shown.itertuples(name=None)]
        blocks = [*self._heading, display.TextTable((self.index.name, *shown.columns), lines)]
        if len(shown) < len(self):
            blocks.append(f"The first {len(shown)} of {len(self)} values; pd.DataFrame(shares) has all.")
        return blocks


def _cell(column: Any, value: Any) -> Any:
    """A share as a percentage. The user may have added other columns, or scaled these."""
    if column not in COLUMNS or not isinstance(value, float) or not 0 <= value <= 1:
        return value
    return f"{value:.1%}" if value == 0 or value >= 0.001 else f"{value:.3%}"


def with_heading(frame: pd.DataFrame, heading: Sequence[display.Block]) -> Shares:
    shares = Shares(frame)
    shares._heading = heading  # noqa: SLF001
    return shares
