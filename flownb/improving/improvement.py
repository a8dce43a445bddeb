"""Improvement: what `improve` gives back."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from flownb.core.calls import Spend, total
from flownb.core.formatting import counted, dollars, tokens_and_cost
from flownb.display import blocks as display
from flownb.evaluation.intervals import Interval, mean_score, paired_difference
from flownb.evaluation.scored_row import ScoredRow
from flownb.flow import Flow, flow_of
from flownb.improving.task import Candidate, Task

if TYPE_CHECKING:
    from flownb.shots.shots import Shots

BEFORE, AFTER, LABELS_ALONE = "before", "after", "labels alone"


class Improvement:
    """The best prompt that `improve` found, and how it did on the held-out rows.

    Attributes:
        template: The winner's text. It is the present one if no rewrite won.
        shots: The Shots that the winner adds, or `None`.
        flow: A copy of the flow with the winner in it.
        better: Whether the 95% interval of the winner's gain lies above 0.
        summary: The rows `before`, `after` and, for a labelling step, `labels alone`. Each has its `score` and its
            `difference` from before, with their intervals, and the step's `tokens` and `cost` for one row.
        usage: What the search and the test paid for.
    """

    template: str
    shots: Shots | None
    flow: Flow
    better: bool
    summary: pd.DataFrame
    usage: Spend

    def __init__(
        self, task: Task, winner: Candidate, marks: Mapping[str, Sequence[ScoredRow]], usage: Spend, notes: list[str]
    ) -> None:
        self._task, self._winner, self._notes, self.usage = task, winner, notes, usage
        self.template, self.shots = winner.template, task.shots if winner.adds_shots else None
        self._advice: Sequence[str] = ()
        plan = task.plan.copy()
        plan.steps |= {step.name: step for step in (*task.steps, task.step_of(winner))}
        self.flow = flow_of(plan)
        rows = {name: _figures(own, marks[BEFORE]) for name, own in marks.items()}
        self.summary = pd.DataFrame.from_dict(rows, orient="index").rename_axis("prompt")
        self.better = bool(rows[AFTER]["difference_low"] > 0)

    def __repr__(self) -> str:
        return display.as_plain_text(self._blocks())

    def _repr_html_(self) -> str:
        return display.as_html(self._blocks())

    def _blocks(self) -> list[display.Block]:
        task, is_new = self._task, self._winner != self._task.original
        lines = [
            (
                name,
                Interval.in_row(row, "score").text(),
                "" if name == BEFORE else Interval.in_row(row, "difference").text("+"),
                "unknown" if math.isnan(row["tokens"]) else f"{row['tokens']:,.0f}",
                "unknown" if math.isnan(row["cost"]) else dollars(row["cost"]),
            )
            for name, row in self.summary.iterrows()
            if is_new or name != AFTER
        ]
        blocks: list[display.Block] = [
            display.Title(f"{task.target}: {self._verdict()}"),
            f"On {counted(len(task.held_out), 'held-out row')}, with 95% intervals:",
            display.TextTable(("", "score", "gain", "tokens a row", "cost a row"), lines),
        ]
        if LABELS_ALONE in self.summary.index:
            blocks.append("The labels alone give each row the answer of its most similar example, with no model.")
        if is_new:
            blocks.append(display.Title("The change"))
        if self.template != task.original.template:
            blocks.append(display.Change(task.original.template, self.template))
        if self.shots is not None:
            blocks.append(f"It adds shots: the model is shown the {self.shots.k} most similar labelled examples.")
        spent = f"{counted(self.usage.calls, 'call')} paid, {self.usage.replayed:,} replayed"
        spending = ", ".join([spent, *tokens_and_cost(self.usage.tokens, self.usage.cost)])
        return [*blocks, display.Title("The search"), *self._notes, spending, *map(display.Alert, self._advice)]

    def _verdict(self) -> str:
        if self.better:
            return "the new prompt is better"
        if self._winner == self._task.original:
            return "nothing beat the present prompt"
        if self.summary["difference_high"][AFTER] < 0:
            return "the new prompt is worse. Keep the present one"
        return "the new prompt is not proven better. Its difference could be chance"


def with_advice(result: Improvement, advice: Sequence[str]) -> Improvement:
    result._advice = advice  # noqa: SLF001
    return result


def _figures(marks: Sequence[ScoredRow], baseline: Sequence[ScoredRow]) -> dict[str, float]:
    scores, before = (np.array([mark.score for mark in own]) for own in (marks, baseline))
    calls = [mark.entry.calls if mark.entry else () for mark in marks]
    difference = Interval(0.0, 0.0, 0.0) if marks is baseline else paired_difference(scores, before)
    return {
        **mean_score(scores).columns("score"),
        **difference.columns("difference"),
        "rows": int((~np.isnan(scores)).sum()),
        "tokens": _mean([total(call.tokens for call in own) for own in calls]),
        "cost": _mean([total((call.price for call in own), 0.0) for own in calls]),
    }


def _mean(values: Sequence[float | None]) -> float:
    return fmean(math.nan if value is None else value for value in values)
