"""Finds a step's answer after an edit has changed its position among parallel steps, and so its place.

The place of a parallel step's request may hold `+N`: see `side_by_side`. If nothing is recorded there, the step takes
the answer that it recorded itself under another N, or under none. No other step may then have that answer too.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from flownb.core.running.side_by_side import suffix_of
from flownb.recording.keys import call_key

if TYPE_CHECKING:
    from flownb.calls.open_call import OpenCall
    from flownb.recording.records import Record
    from flownb.recording.stores.store import Store

# What stands before any `+N`, and the mark of a backup provider after it.
_PLACE = re.compile(r"(.*?)(?:\+\d+)?(<\w+)?")


def key_for(store: Store, call: OpenCall, digest: str, place: str) -> str:
    *_, outermost = call.scope.outwards()
    run, key = outermost.run, call_key(digest, place)
    is_recorded = store.get(key) is not None
    if is_recorded and not any(step.parallel for step in run.steps):
        return key
    parts = _PLACE.fullmatch(place)
    assert parts is not None
    # A record names the innermost step, which does not tell apart two steps that run the same flow.
    name = None if call.is_inner else call.request.step

    start, end = call_key(digest, parts[1]), parts[2] or ""
    if is_recorded:
        record = next((record for record in store.records(key) if record.key == key), None)
        owner = record and _step_of(record, run.flow)
        other = next((step for step in run.steps if step.name == owner and owner != name), None)
        if other is None or store.get(start + suffix_of(other, run.steps) + end) is not None:
            return key
        key += "'"  # its owner has moved, and takes that answer along
        if store.get(key) is not None:
            return key
    for record in store.records(start) if name else ():
        suffix = record.key.removeprefix(start)
        if re.fullmatch(r"(\+\d+)?" + re.escape(end), suffix) and _step_of(record, run.flow) == name:
            return record.key
    return key


def _step_of(record: Record, flow: str) -> str | None:
    return record.about.get("step") if record.about.get("flow") == flow else None
