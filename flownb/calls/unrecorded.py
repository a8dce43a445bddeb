"""Refuses an unrecorded request in the mode `replay`, with an error that says what changed and how to record it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from difflib import unified_diff
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flownb.core.errors import NotRecorded
from flownb.core.formatting import excerpt, first_difference
from flownb.core.system.secrets import redact
from flownb.recording.call_records import record_of
from flownb.recording.keys import CALL

if TYPE_CHECKING:
    from flownb.calls.open_call import OpenCall
    from flownb.core.calls import Call
    from flownb.recording.stores.store import Store

_MAX_LINES = 20
_WIDTH = 160


def check_may_send(call: OpenCall) -> None:
    store = call.replay.store
    if call.replay.mode != "replay":
        return
    if store is None:
        lines = ["there is no recording.", "Give the run one."]
    elif getattr(call.provider, "recording_key", None) is None:
        lines = ["that provider is not recorded.", "Give it a `recording_key`."]
    else:
        changes = _how_it_changed(store, call.scope.run.flow, call.outcome)
        lines = [f"{store.path.name} has no answer to this request.", *changes, _how_to_record(store.path)]
    cause = "\n".join(lines)
    raise NotRecorded(f"{call.scope.subject} would call {call.provider_name}, but the mode is `replay` and {cause}")


def _how_it_changed(store: Store, flow: str, call: Call) -> list[str]:
    """A diff of the request against the most similar one that its step has recorded."""
    if store.path.suffix != ".jsonl":  # a live database may be huge, and may hold other people's requests
        return []
    about = record_of("", flow, call).about
    recorded = [record.about for record in store.records(CALL) if record.about.get("step") == about["step"]]
    if not recorded:
        return []
    asked = list(_as_lines(about))
    diffs = [list(unified_diff(list(_as_lines(other)), asked, n=0)) for other in recorded]
    changed = [line for line in min(diffs, key=len)[2:] if not line.startswith("@@")]  # without the headers
    if not changed:
        return ["It is as recorded, so it goes to another address or is asked more often."]
    # The first changed line may be long, so it is shown from near its first changed character.
    old = next((line[1:] for line in changed if line[0] == "-"), "")
    new = next((line[1:] for line in changed if line[0] == "+"), "")
    start = max(0, first_difference(old, new) - _WIDTH // 2)
    shown = [f"    {line[0]} {excerpt(line[1:], start if line[1:] in (old, new) else 0, _WIDTH)}" for line in changed]
    return ["It has changed from what was recorded (-) to (+):", *shown[:_MAX_LINES]]


def _as_lines(about: dict[str, Any]) -> Iterator[str]:
    request = dict(about.get("request", {}))
    for message in request.pop("messages", ()):
        lines = str(message.get("content") or message.get("tool_calls")).split("\n")
        yield from (redact(f"{message.get('role')}: {line}") for line in lines)
    yield from (redact(f"{name}: {part}") for name, part in {"provider": about.get("provider"), **request}.items())


def _how_to_record(recording: Path) -> str:
    if not os.environ.get("FLOWNB_MODE"):
        return "Record it in the mode `auto`."
    tests, module = recording.with_suffix(".py"), recording.stem.removeprefix("test_")
    if not tests.is_file() or b"# flownb export" not in tests.read_bytes():
        return "Record it with FLOWNB_MODE=auto."
    return (
        f"An export's tests never call a model. To keep the change, run `flownb notebook {module}.py -o edited.ipynb`, "
        f"run that notebook, and then `%flow export {module}.py --tests --force` in it."
    )
