"""`Flow.map` and `Flow.imap`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from flownb.batch.job import Job, MapOptions
from flownb.batch.results.batch import Batch
from flownb.batch.table import Table, chunks_of
from flownb.core.context import FlowContext
from flownb.core.running.watching import Watch
from flownb.plan import Plan
from flownb.values.kinds import is_instance


def map_flow(plan: Plan, data: Any, options: MapOptions, watch: Watch | None) -> Batch:
    job = Job.for_flow(plan, options, watch)
    if is_instance(data, "dask.dataframe", "DataFrame", "Series") and job.find_cluster():
        from flownb.batch.cluster.partitions import map_partitions

        return map_partitions(job, data, options.get("column"))
    return Batch(job.run(Table.of(data, options.get("column"))))


def imap_flow(plan: Plan, data: Any, options: MapOptions) -> Iterator[FlowContext]:
    return Job.for_flow(plan, options).contexts(chunks_of(data, options.get("column")))
