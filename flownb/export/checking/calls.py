"""The recorded calls and effects of the notebook's trail, on which the check and the tests run."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from flownb.core.trail import Entry
from flownb.export.refusal import ExportRefused
from flownb.recording.keys import keys_of
from flownb.recording.records import Record, used
from flownb.recording.stores.lines import as_lines
from flownb.sources.records import Branch, FlowSource, StepSource


def recorded_calls(flow: FlowSource, kept: Collection[str], branches: Sequence[Branch] = ()) -> str:
    """As JSON Lines, in the order of the trail. The steps that are `kept` do not run, and so need none."""
    pairs = [(step, entry) for step, entry in zip(flow.steps, flow.entries, strict=True) if step.name not in kept]
    steps = {step.name: step for step in flow.steps}
    pairs += [(steps[entry.step], entry) for one in branches for entry in one.entries if entry.step not in one.held]
    return as_lines({record.key: record for step, entry in pairs for record in _records(step, entry)}.values())


def _records(step: StepSource, entry: Entry) -> Iterator[Record]:
    for call in entry.calls:
        for record in (_stored(key, step) for key in keys_of(call)):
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
    raise ExportRefused(
        f"The recording no longer holds what step {step.name!r} ({step.cell}) used, and the check needs it. "
        f"Run the step's cell again{', with --fresh' * ('cache' in step.flags)}."
    )
