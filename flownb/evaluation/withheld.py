"""Runs steps on examples without performing effects.

An effect or a chat step is withheld: the example skips it and goes on. So is a step that reads a withheld one.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from flownb.batch.job import Job, MapOptions, budget_of
from flownb.batch.rows import Row
from flownb.calls.budget import Budget
from flownb.core.errors import EffectAhead, StepError
from flownb.core.run import Run
from flownb.core.running.runner import Take, advance
from flownb.core.running.watching import Watch
from flownb.core.step import Step
from flownb.core.trail import Entry, Trail
from flownb.plan import Plan


class Withheld(Entry):
    """A step that is skipped because this is only an example. Unlike one that its condition skips, it is not scored."""

    __slots__ = ()


def job_without_effects(
    plan: Plan,
    steps: Sequence[Step],
    options: MapOptions,
    take: Take | None = None,
    watch: Watch | None = None,
    budget: Budget | None = None,
) -> Job:
    budget = budget or budget_of(options)
    job = Job.of(plan, (), options, budget, watch)  # with no steps, as it would refuse a chat step
    job.change(steps=steps, later_steps=None, keeps_logs=True, gateway=job.gateway._replace(effects="stop"))
    job.plan = replace(job.plan, new_take=lambda: take or advance_or_withhold)
    return job


def advance_or_withhold(step: Step, run: Run, trail: Trail) -> Entry:
    """As `advance`. A step that reads a withheld one is withheld too, since a real run would give it more to read."""
    if step.kind == "chat" and step.name not in run.pins:
        return withhold(step, trail, "it needs a person to talk with")
    withheld = [entry.step for entry in trail.entries if isinstance(entry, Withheld)]
    last = [entry.step for entry in trail.entries[-1:]]
    failure = None
    try:
        with suppress(EffectAhead):
            advance(step, run, trail)
    except StepError as error:
        failure = error
    entry = trail.entries[-1]
    if isinstance(entry.error, EffectAhead):
        return withhold(step, trail, "no effect is performed for an example", entry)
    reads = entry.log.reads if entry.log else set()
    for name in withheld:
        if name in reads or "trail" in reads or ("result" in reads and name in last):
            return withhold(step, trail, f"it reads {name!r}, which does not run for an example", entry)
    if failure is not None:
        raise failure
    return entry


def withhold(step: Step, trail: Trail, why: str, tried: Entry | None = None) -> Entry:
    entry = Withheld(step.name, "skipped", note=why)
    if tried is not None:
        entry.calls, entry.log = tried.latest_calls, tried.log
    trail.add(entry)
    return entry


def entry_in(row: Row, step: str) -> Entry | None:
    """A step's entry in a row. It counts as failed if the row failed before it. `None` if the row did not finish."""
    entry, failed = row.entry(step), next((entry for entry in row.entries if entry.status == "failed"), None)
    if not row.finished:
        return None
    if failed is not None and (entry is None or entry.status == "stale" or entry.goto is not None):
        return Entry(step, "failed", note=f"{failed.step!r} failed: {failed.note}")
    return entry
