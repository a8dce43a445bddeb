"""A Dask DataFrame, mapped where its partitions are. Their rows and results stay on the cluster until they are read."""

from __future__ import annotations

import math
from bisect import bisect
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import accumulate
from operator import itemgetter
from time import monotonic
from typing import Any, NamedTuple

import dask
import dask.dataframe as dd
import pandas as pd
from dask.dataframe.utils import clear_known_categories

from flownb.batch.cluster.driver import DaskRunner
from flownb.batch.cluster.shipping import Wire
from flownb.batch.cluster.worker import run_and_keep, unpacked
from flownb.batch.files.saving import Flat
from flownb.batch.job import Job
from flownb.batch.progress import ProgressBar
from flownb.batch.repeats import Identity, Repeats, identities_of
from flownb.batch.results.batch import Batch
from flownb.batch.results.frames import Layout, frame_of, layout_of
from flownb.batch.results.results import Results
from flownb.batch.results.summary import Summary
from flownb.batch.rows import Task
from flownb.batch.table import Table, cells
from flownb.batch.window import TICK
from flownb.core.calls import Spend
from flownb.core.context import FlowContext
from flownb.core.run import Run
from flownb.core.running.stop import INTERRUPTED
from flownb.display import blocks as display

_NULLABLE = {"int64": "Int64", "bool": "boolean"}


class Partition(NamedTuple):
    """Two Dask futures."""

    data: Any
    # The result of `_run`: the pickled rows, their Summary and their Layout.
    ended: Any


def map_partitions(job: Job, data: Any, column: Hashable | None) -> Batch:
    client, run, started = job.executor, job.plan.run, monotonic()
    Table.of(_empty(data), column)  # raises now if the column is wrong
    driver = DaskRunner(client, job.plan, job.stop)
    summary, layouts, partitions = Summary(run.flow, [step.name for step in run.steps]), [], []
    try:
        parts = client.compute(data.to_delayed())
        lengths, repeats = client.gather(client.map(len, parts)), Repeats()
        threads = math.ceil(run.concurrency / min(driver.slots, len(parts)))
        for part in parts:
            # With `share=False`, equal rows need different keys, so they are counted across all the partitions.
            counts = None if job.plan.share else repeats.count(client.submit(_digests, part, column).result())
            arguments = driver.shipped, part, column, counts, threads, driver.inbox.name
            partitions.append(Partition(part, client.submit(_run, *arguments, pure=False)))
        progress = ProgressBar(run.flow, sum(lengths), job.pace, shown=run.parent is None)

        def add_up() -> None:
            for report in client.map(itemgetter(1, 2), [partition.ended for partition in partitions]):
                while not report.done():
                    if driver.wait(TICK / 5) or job.stop.reason == INTERRUPTED:
                        raise job.why_stopped()
                of_part, layout = report.result()
                summary.join(of_part)
                layouts.append(layout)
                progress.set_totals(summary)

        job.watch(add_up, progress)
    except BaseException as error:
        job.stop.because(error)
        client.cancel([partition.ended for partition in partitions])
        raise
    finally:
        driver.finish()
        driver.wait(1)
        run.gateway.close()
    if summary.unfinished:
        summary.stopped = job.stop.reason or "A worker lost touch with the driver."
    summary.seconds = monotonic() - started
    progress.close(summary)
    for layout in layouts[1:]:
        for shape, other in zip(layouts[0].shapes, layout.shapes, strict=True):
            shape.join(other)
    return PartitionedBatch(job, driver, partitions, lengths, column, summary, layouts[0])


class PartitionedBatch(Batch):
    """A Batch whose frames are Dask DataFrames. A partition is fetched only when one of its rows is read."""

    def __init__(
        self,
        job: Job,
        driver: DaskRunner,
        partitions: Sequence[Partition],
        lengths: Sequence[int],
        column: Hashable | None,
        summary: Summary,
        layout: Layout,
    ) -> None:
        self._client, self._run, self._shipped, self._wire = job.executor, job.plan.run, driver.shipped, driver.wire
        self._partitions, self._column, self._summary, self._layout = partitions, column, summary, layout
        self._starts = [0, *accumulate(lengths)]
        self._fetched = lru_cache(maxsize=1)(self._fetch)
        self.stopped = summary.stopped

    @cached_property
    def frame(self) -> Any:
        return self._frames(None)

    @cached_property
    def flat(self) -> Any:
        return self._frames(self._layout)

    def _frames(self, layout: Layout | None) -> Any:
        submit, same = self._client.submit, (self._shipped, self._column, self.stopped, layout)
        frames = [submit(_frame, *same, *partition, pure=False) for partition in self._partitions]
        # Dask needs one dtype for a column, but in some partitions the column may have gaps, or be all gaps.
        empties, filled = zip(*self._client.gather(self._client.map(_types, frames)), strict=True)
        types = {}
        for label in empties[0].columns:
            if len({str(empty[label].dtype) for empty in empties}) > 1:
                found = {str(empty[label].dtype) for empty, some in zip(empties, filled, strict=True) if some[label]}
                nullable = {_NULLABLE.get(kind, kind) for kind in found}
                types[label] = nullable.pop() if len(nullable) == 1 else "object"
        # Each partition may have categories of its own.
        meta = clear_known_categories(_as_types(empties[0], types))  # type: ignore[no-untyped-call]
        with dask.config.set({"dataframe.convert-string": False}):  # which would turn any result into its text
            return dd.from_delayed([submit(_as_types, frame, types) for frame in frames], meta)

    @property
    def usage(self) -> Spend:
        return self._summary.usage

    def _flat_parts(self) -> Flat:
        def frames() -> Iterator[pd.DataFrame]:
            return (self._client.compute(part).result() for part in self.flat.to_delayed())

        return Flat(_empty(self.flat), frames, self._layout, [step.each is not None for step in self._run.steps])

    def _fetch(self, number: int) -> Results:
        data, ended = self._client.gather(list(self._partitions[number]))
        return _results_of(self._run, self._wire, data, self._column, ended[0], self.stopped)

    @cached_property
    def _results(self) -> Results:  # type: ignore[override]
        """Every partition, fetched to this process. `diff` needs that."""
        parts = list(map(self._fetch, range(len(self._partitions))))
        table = Table([input for part in parts for input in part.table.inputs], pd.concat(p.table.frame for p in parts))
        rows = [row for part in parts for row in part.rows]
        return Results.of(self._run, table, rows, self.stopped, self._summary.seconds)

    def _context(self, position: int) -> FlowContext:
        number = bisect(self._starts, position) - 1
        return self._fetched(number).context(position - self._starts[number])

    def __len__(self) -> int:
        return self._starts[-1]

    def __repr__(self) -> str:
        return display.as_plain_text([*self._alerts(), *self._summary.blocks()])

    def _repr_html_(self) -> str:
        return display.as_html([*self._alerts(), *self._summary.blocks()])


def _empty(data: Any) -> Any:
    return data._meta  # noqa: SLF001


def _results_of(run: Run, wire: Wire, data: Any, column: Hashable | None, rows: bytes, stopped: str | None) -> Results:
    return Results.of(run, Table.of(data, column), wire.loads(rows), stopped, 0.0)


def _digests(data: Any, column: Hashable | None) -> list[Identity]:
    return identities_of(Table.of(data, column).inputs)


def _run(
    packed: bytes, data: Any, column: Hashable | None, counts: list[int] | None, threads: int, inbox: str
) -> tuple[bytes, Summary, Layout]:
    (plan, wire), table = unpacked(packed), Table.of(data, column)
    tasks = map(Task, range(len(table)), table.inputs, counts or [0] * len(table))
    results = Results.of(plan.run, table, run_and_keep(packed, list(tasks), threads, inbox), None, 0.0)
    summary = Summary(plan.run.flow, results.steps)
    summary.add(table.inputs, results.rows)
    return wire.dumps(results.rows), summary, layout_of(results)


def _frame(
    packed: bytes, column: Hashable | None, stopped: str | None, layout: Layout | None, data: Any, ended: Any
) -> pd.DataFrame:
    plan, wire = unpacked(packed)
    return frame_of(_results_of(plan.run, wire, data, column, ended[0], stopped), spread=bool(layout), layout=layout)


def _types(frame: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series[bool]]:
    return frame.iloc[:0].copy(), frame.notna().any()


def _as_types(frame: pd.DataFrame, types: dict[Any, str]) -> pd.DataFrame:
    frame = frame.copy(deep=False)
    for label, kind in types.items():
        frame[label] = pd.Series(cells(frame[label]), frame.index, dtype=kind)
    return frame
