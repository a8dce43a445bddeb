"""The stage that gives a call its key in the recording.

A key is the request's digest plus its place, which numbers the identical requests of a run. The place is why a step
that asks the same question five times records five answers.
"""

from __future__ import annotations

import re
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

from flownb.calls.open_call import Next, OpenCall
from flownb.core.calls import Reply, Request
from flownb.core.errors import UsageError
from flownb.core.running.each import waiting_for_model
from flownb.core.running.places import place_of
from flownb.core.running.side_by_side import suffix_of
from flownb.recording.keys import backup_place, call_key, request_digest
from flownb.values.text import NotData

if TYPE_CHECKING:
    from flownb.recording.records import Record
    from flownb.recording.stores.store import Store

# A place's start, a parallel step's `+N`, and a backup provider's `<DIGEST`.
_PLACE = re.compile(r"(?P<start>.*?)(?:\+\d+)?(?P<backup><\w+)?")


def give_key(call: OpenCall, next: Next, *, always: bool = False) -> Reply:
    """A call that will not be recorded gets a key only with `always`. A call that has a place already keeps it."""
    store = call.replay.store
    answers = store or call.replay.shared
    recording_key = None if answers is None else getattr(call.provider, "recording_key", None)
    if recording_key is None:
        answers = None
        if not always:
            with waiting_for_model(call.scope):
                return next(call)
    try:
        digest = _digest(call, call.provider_name if recording_key is None else recording_key)
    except NotData as error:
        raise UsageError(f"The request holds a {error}, which is not JSON data. Check params and messages.") from None
    with _take_place(call, digest) as place, waiting_for_model(call.scope):
        if call.place is None and call.attempt is None:
            place += call.scope.run.key_suffix
        key, found = (call_key(digest, place), None) if store is None else _key_and_answer(store, call, digest, place)
        return next(call._replace(place=place, key=key, answers=answers, found=found))


def _digest(call: OpenCall, recording_key: str) -> str:
    if getattr(call.provider, "key_includes_request", False):
        return request_digest(recording_key, Request([]))
    if "timeout" in call.request.params and call.replay.store is not None:
        # Older recordings have the timeout in their keys.
        older = request_digest(recording_key, call.request, with_timeout=True)
        if call.replay.store.get(call_key(older, call.place or f"0{call.scope.run.key_suffix}")) is not None:
            return older
    return request_digest(recording_key, call.request)


def _take_place(call: OpenCall, digest: str) -> AbstractContextManager[str]:
    if call.place is not None:
        return nullcontext(call.place)
    run = call.scope.run
    own_place = place_of(call.scope, digest, _first_recorded_place(call, digest) if run.results_given else 0)
    if call.attempt is None:
        return own_place
    # All attempts at one request share the place that the first attempt took.
    shared = call.attempt.shared
    if shared.first_digest is None:
        shared.first_digest, shared.first_provider = digest, call.provider_name
        shared.place = shared.enter_context(own_place) + run.key_suffix
    if digest == shared.first_digest:
        return nullcontext(shared.place)
    return nullcontext(backup_place(shared.place, shared.first_provider))


def _first_recorded_place(call: OpenCall, digest: str) -> int:
    """A step that runs alone cannot count the earlier steps' requests, so it starts where its recorded answers do."""
    store = call.replay.store
    records = () if store is None else store.records(call_key(digest, ""))
    places = [record.key.rpartition(":")[2] for record in records if record.about.get("step") == call.scope.step_name]
    return min((int(place) for place in places if place.isdigit()), default=0)


def _key_and_answer(store: Store, call: OpenCall, digest: str, place: str) -> tuple[str, dict[str, Any] | None]:
    usual_key = call_key(digest, place)
    found = store.get(usual_key)
    key = _key_after_moves(store, call, digest, place, is_recorded=found is not None)
    return key, found if key == usual_key else None


def _key_after_moves(store: Store, call: OpenCall, digest: str, place: str, *, is_recorded: bool) -> str:
    """The call's key, allowing for an edit that has reordered parallel steps.

    A parallel step's place may end in `+N`, for its position. If nothing is recorded there, the step uses the answer
    that it recorded under another N, or under none. No other step may then use that answer too.
    """
    *_, outermost = call.scope.outwards()
    run, key = outermost.run, call_key(digest, place)
    if is_recorded and not any(step.parallel for step in run.steps):
        return key
    parts = _PLACE.fullmatch(place)
    assert parts is not None
    start, backup = call_key(digest, parts["start"]), parts["backup"] or ""
    # A record names the innermost step, which does not tell apart two steps that run the same flow.
    name = None if call.is_inner else call.request.step

    if is_recorded:
        record = next((record for record in store.records(key) if record.key == key), None)
        owner = None if record is None else _step_of(record, run.flow)
        other = next((step for step in run.steps if step.name == owner and owner != name), None)
        if other is None or store.get(start + suffix_of(other, run.steps) + backup) is not None:
            return key
        key += "'"  # the recorded answer belongs to the other step, which has moved and will look for it
        if store.get(key) is not None:
            return key
    if name:
        for record in store.records(start):
            suffix = record.key.removeprefix(start)
            if re.fullmatch(r"(\+\d+)?" + re.escape(backup), suffix) and _step_of(record, run.flow) == name:
                return record.key
    return key


def _step_of(record: Record, flow: str) -> str | None:
    return record.about.get("step") if record.about.get("flow") == flow else None
