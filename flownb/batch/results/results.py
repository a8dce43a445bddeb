"""The data behind the public `Batch`: a table, and the outcome of each of its rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from flownb.batch.results.summary import Summary
from flownb.batch.rows import Row
from flownb.batch.table import Table
from flownb.core.calls import Spend
from flownb.core.context import FlowContext, snapshot
from flownb.core.run import Run
from flownb.core.trail import Trail
from flownb.llm.gateway import Gateway
from flownb.values.tables import has_own_index


@dataclass
class Results:
    run: Run
    steps: list[str]
    table: Table
    rows: Sequence[Row]
    stopped: str | None
    seconds: float
    scores: Sequence[float] | None = None
    # Which of the steps have `each`.
    each: Sequence[bool] = ()

    @classmethod
    def of(cls, run: Run, table: Table, rows: Sequence[Row], stopped: str | None, seconds: float) -> Results:
        each = [step.each is not None for step in run.steps]
        return cls(bare(run), [step.name for step in run.steps], table, rows, stopped, seconds, each=each)

    @cached_property
    def usage(self) -> Spend:
        return Spend.of(call for row in self.rows for call in row.calls)

    @cached_property
    def summary(self) -> Summary:
        source = self.table.source
        labels = source.index if source is not None and has_own_index(source) else None
        summary = Summary(self.run.flow, self.steps, labels)
        summary.add(self.table.inputs, self.rows)
        summary.stopped, summary.seconds = self.stopped, self.seconds
        return summary

    def context(self, position: int) -> FlowContext:
        return context_of_row(self.run, self.table.inputs[position], self.rows[position])

    def error(self, row: Row) -> str | None:
        return row.flow_error(self.stopped)


def bare(run: Run) -> Run:
    """A copy of the run for a row's context, without the stages and the stop flag, which end with the batch."""
    return Run(Gateway.of(), run.flow, config=run.config, provider=run.provider)


def context_of_row(run: Run, input: Any, row: Row) -> FlowContext:
    return snapshot(run._replace(input=input), Trail(row.entries))
