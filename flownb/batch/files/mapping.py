"""`flownb map`: runs a flow over a file and writes a file, with few rows in memory at a time."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from time import monotonic
from typing import Any

from flownb.batch.files.formats import Source
from flownb.batch.files.inputs import inputs_in
from flownb.batch.files.output import output_beside, place_after_stop
from flownb.batch.files.selection import Selection
from flownb.batch.files.writing import check_writable, write_table
from flownb.batch.job import Job, MapOptions
from flownb.batch.progress import ProgressBar
from flownb.batch.repeats import identities_of
from flownb.batch.results.summary import Summary
from flownb.batch.rows import Row
from flownb.core.errors import UsageError
from flownb.display.blocks import as_plain_text
from flownb.plan import Plan

# Rows read ahead, as a multiple of the concurrency. More than for `imap`, so that a slow row seldom holds up others.
_AHEAD = 64


def map_file(
    plan: Plan,
    source: Source,
    column: str | None,
    path: Path,
    selection: Selection,
    options: MapOptions,
    say: Callable[[str], None],
) -> Summary:
    job, started = Job.for_flow(plan, options), monotonic()
    if column is None and plan.input_type is not None:
        for _ in inputs_in(source.chunks(), column, plan.input_type):
            pass  # validates every row before any call is paid for
    elif source.is_csv:  # every cell is text, so comparing reprs is enough, and quicker
        job.identify = lambda inputs: identities_of(map(repr, inputs))
    summary = Summary(plan.name, [step.name for step in job.plan.run.steps])
    progress = ProgressBar(plan.name, source.length, job.pace, shown=True)
    with output_beside(path, source, summary.steps) as output:

        def take(inputs: list[Any], rows: list[Row]) -> None:
            summary.add(inputs, rows)
            output.add(rows, job.stop.reason)

        job.drain(inputs_in(output.unread, column, plan.input_type), source.length, take, progress, _AHEAD)
        summary.unfinished += max(source.length - summary.rows, 0)
        summary.rows, summary.seconds = max(source.length, summary.rows), monotonic() - started
        summary.stopped = job.stop.reason if summary.unfinished else None
        progress.close(summary)
        say(as_plain_text(summary.blocks()))

        whole = output.table(summary.stopped)
        place = place_after_stop(path, whole, say) if summary.stopped else path

        def write(table: Source, note: str = "") -> None:
            if place is None:
                return
            write_table(table, place, verbatim=output.layout.kept if source.is_csv else ())
            marked = summary.failed + summary.unfinished
            say(f"Wrote {place}{note}" + (f", with {marked:,} marked in flow_error" if marked else ""))

        try:
            selected = selection.of(whole, output.layout, [step.each is not None for step in job.plan.run.steps])
            check_writable(path, selected.length)
        except UsageError as error:
            try:
                write(whole, " without --columns or --explode, so that no result is lost")
            except UsageError as unwritten:
                raise UsageError(f"{error} {unwritten}") from None
            raise
        write(selected)
    return summary
