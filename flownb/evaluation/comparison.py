"""Comparison: what `compare` gives back."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from flownb.batch.results.batch import Batch
from flownb.batch.results.results import Results
from flownb.core.calls import total
from flownb.core.errors import UnknownName, suggest
from flownb.core.formatting import counted, dollars
from flownb.core.trail import NOTHING, Entry
from flownb.display import blocks as display
from flownb.evaluation.intervals import Interval, mean_score, paired_difference
from flownb.evaluation.sheet import Sheet
from flownb.evaluation.sheet_view import fields_of
from flownb.values.text import as_data, text_or_type

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CONFUSIONS_SHOWN = 3


@dataclass
class Variant:
    batch: Results
    sheet: Sheet

    @property
    def step(self) -> str:
        return str(self.sheet.target)

    @property
    def scores(self) -> Any:
        return np.array(self.batch.scores, dtype=float)


class Comparison(Mapping[str, Batch]):
    """The batch of each variant by name, with a summary of them all."""

    def __init__(self, variants: Mapping[str, Variant], notes: Sequence[str] = ()) -> None:
        self._variants = variants
        self._batches = {name: Batch(variant.batch) for name, variant in variants.items()}
        self._notes = notes

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each variant. `difference` is from the first, `from_best` from the best, with 95% intervals."""
        variants = list(self._variants.values())
        best = max(variants, key=lambda variant: np.nan_to_num(mean_score(variant.scores).mean, nan=-math.inf))
        rows = []
        for variant in variants:
            score, finished = mean_score(variant.scores), [row for row in variant.batch.rows if row.finished]
            cost = total((call.price for row in finished for call in row.calls if call.paid or call.replayed), 0.0)
            rows.append(
                {
                    **score.columns("score"),
                    **_difference(variant, variants[0]).columns("difference"),
                    "rows": len(finished),
                    "failures": sum(row.error is not None for row in finished),
                    "cost": math.nan if cost is None else cost,
                    "latency": median(sum(map(_latency, row.entries)) for row in finished) if finished else math.nan,
                    **_difference(variant, best).columns("from_best"),
                }
            )
        return pd.DataFrame(rows, index=pd.Index(list(self), name="variant", tupleize_cols=False))

    @cached_property
    def confusions(self) -> pd.DataFrame:
        """Where results are labels: how many `rows` gave which `result` for which `expected`, most frequent first."""
        found = [(name, *pair, rows) for name, variant in self._variants.items() for pair, rows in _confused(variant)]
        return pd.DataFrame(found, columns=["variant", "expected", "result", "rows"])

    @property
    def stopped(self) -> str | None:
        """Why the comparison ended early, if it did."""
        return next((batch.stopped for batch in self.values() if batch.stopped), None)

    def plot(self, *, ax: Axes | None = None) -> Axes:
        """Draw score against cost, with the intervals."""
        from flownb.evaluation.plot import plot

        return plot(self.summary, ax)

    def __getitem__(self, name: str) -> Batch:
        if name not in self._variants:
            raise UnknownName(f"There is no variant {name!r}.{suggest(str(name), map(str, self), 'Variants')}")
        return self._batches[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._variants)

    def __len__(self) -> int:
        return len(self._variants)

    def __repr__(self) -> str:
        return display.as_plain_text(self._blocks())

    def _repr_html_(self) -> str:
        return display.as_html(self._blocks())

    def _blocks(self) -> list[display.Block]:
        first = next(iter(self._variants.values()))
        blocks: list[display.Block] = [
            display.Title(f"{first.step!r} on {counted(len(first.batch.rows), 'row')}, with 95% intervals")
        ]
        blocks += map(display.Alert, self._notes)
        if self.stopped:
            blocks.append(display.Alert(f"Stopped: {self.stopped} Only finished rows are scored."))
        lines = [(name, *_cells(row, is_first=at == 0)) for at, (name, row) in enumerate(self.summary.iterrows())]
        header = "variant", "score", "from the first", "from the best", "rows", "failures", "cost", "latency"
        blocks.append(display.TextTable(header, lines))
        if fields := [(name, *row.values()) for name, one in self._variants.items() for row in fields_of(one.sheet)]:
            blocks += [display.Title("By field"), display.TextTable(("variant", "field", "right"), fields)]
        if len(top := self.confusions.groupby("variant", sort=False).head(_CONFUSIONS_SHOWN)):
            blocks += [display.Title("Most frequent confusions"), display.TextTable(list(top), top.to_numpy().tolist())]
        failures = [
            (name, group.rows, group.step, group.cause)
            for name, variant in self._variants.items()
            for group in variant.batch.summary.failures[:1]
        ]
        if failures:
            blocks += [
                display.Title("Most frequent failures"),
                display.TextTable(("variant", "rows", "step", "cause"), failures),
            ]
        return blocks


def _cells(row: pd.Series[Any], *, is_first: bool) -> Iterator[str]:
    yield Interval.in_row(row, "score").text()
    yield "" if is_first else Interval.in_row(row, "difference").text("+")
    yield Interval.in_row(row, "from_best").text("+") if row["from_best_low"] or row["from_best_high"] else "best"
    yield f"{row['rows']:,.0f}"
    yield f"{row['failures']:,.0f}"
    yield "unknown" if math.isnan(row["cost"]) else dollars(row["cost"])
    yield f"{row['latency']:.2f} s" if row["rows"] else ""


def _difference(variant: Variant, other: Variant) -> Interval:
    return Interval(0.0, 0.0, 0.0) if variant is other else paired_difference(variant.scores, other.scores)


def _latency(entry: Entry) -> float:
    """A step's seconds with a replayed call at the time that it first took, and without waiting for its turn."""
    by_item: defaultdict[int, float] = defaultdict(float)
    for call in entry.calls:
        by_item[call.item] += call.seconds
    return max(by_item.values(), default=0.0) or entry.seconds


def _confused(variant: Variant) -> list[tuple[tuple[Any, Any], int]]:
    pairs: Counter[tuple[Any, Any]] = Counter()
    best = max((score for score in variant.batch.scores or () if score >= 1), default=1.0)
    for mark in variant.sheet.marks:
        if mark.value is NOTHING or mark.expected is NOTHING or not mark.score < best:
            continue
        pair = as_data(mark.expected, text_or_type), as_data(mark.value, text_or_type)
        if pair[0] != pair[1] and all(isinstance(label, (str, int)) for label in pair):
            pairs[pair] += 1
    return pairs.most_common()
