"""The recorded calls and effects of the notebook's trail, on which the check and the tests run."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from flownb.core.trail import Entry
from flownb.export.refusal import ExportRefused
from flownb.recording.keys import keys_of
from flownb.recording.records import Record, used
from flownb.recording.stores.lines import as_lines
from flownb.sources.records import BranchExample, FlowSource, StepSource


def recorded_calls(flow: FlowSource, kept: Collection[str], branches: Sequence[BranchExample] = ()) -> str:
    """As JSON Lines, in the order of the trail. The steps that are `kept` do not run, and so need none."""
    pairs = [(step, entry) for step, entry in zip(flow.steps, flow.entries, strict=True) if step.name not in kept]
    steps = {step.name: step for step in flow.steps}
    for branch in branches:
        pairs += [(steps[entry.step], entry) for entry in branch.entries if entry.step not in branch.held]
    records = {record.key: record for step, entry in pairs for record in _records(step, entry)}
    return as_lines(records.values())


def has_client_calls(recorded_lines: str) -> bool:
    """Whether any of the calls was sent by a step's own client, rather than through `ctx.llm`."""
    records = (json.loads(line) for line in recorded_lines.split("\n") if line)
    return any(isinstance(record.get("answer"), dict) and "raw" in record["answer"] for record in records)


def _records(step: StepSource, entry: Entry) -> Iterator[Record]:
    for call in entry.calls:
        for key in keys_of(call):
            record = _stored(key, step)
            # A step that runs alone finds its answers by its name, which may have changed since they were recorded.
            yield replace(record, about=record.about | {"step": call.request.step})
        if call.key is None and call.paid and call.error is None:
            raise ExportRefused(
                f"Step {step.name!r} ({step.cell}) called {call.provider}, which was not recorded, and the check never "
                "calls. Turn the recording on, with `%flow recording .flownb/recording.db`, and give a provider of "
                "your own a `recording_key`; then `%flow run`. Or mark the step --volatile, to leave it unchecked."
            )
    # The check and the tests run a cached step, on the calls that its result came from.
    for key in [*(entry.log.records if entry.log else ()), *sorted(key for key, _ in entry.effects)]:
        yield _stored(key, step)


def _stored(key: str, step: StepSource) -> Record:
    store = (used.stores or {}).get(key)
    if store is not None:
        store.refresh()
        for record in store.records(key):
            if record.key == key:
                return record
    flag = ", with --fresh" if "cache" in step.flags else ""
    raise ExportRefused(
        f"The recording no longer holds what step {step.name!r} ({step.cell}) used, and the check needs it. "
        f"Run the step's cell again{flag}."
    )
