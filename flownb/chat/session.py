"""A session as it is stored, and as it is shown. The fields of State and of a log's items are part of the format."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from time import time
from typing import Any

from flownb.chat.conversation import revived
from flownb.chat.errors import UnknownSession
from flownb.chat.limits import check_session_id
from flownb.chat.stores.store import SessionStore
from flownb.core.calls import Call, Message, Spend, total
from flownb.core.step import Step
from flownb.core.trail import NOTHING, Entry
from flownb.values.stored import stored_in

# The streams. A memory's is its name after this prefix.
STATE, LOG, MEMORY = "state", "log", "memory:"


@dataclass
class State:
    """Where a session stands. Each turn reads it, and saves it if it has changed."""

    flow: str
    input: str
    # The keys that turns have set, which override the flow's config.
    config: dict[str, Any] = field(default_factory=dict)
    # The trail, by step: `status`, `note`, and the result's stored form if there is one.
    trail: dict[str, dict[str, Any]] = field(default_factory=dict)
    # The chat step that waits.
    step: str | None = None
    done: bool = False
    # With a recording: how often each request has been made, so that a repeated one gets its own answer.
    asked: dict[str, int] = field(default_factory=dict)
    # For `ctx.round`: how often each step that a Goto has gone back over was entered before.
    rounds: dict[str, int] = field(default_factory=dict)

    @classmethod
    def read(cls, store: SessionStore, text: str) -> State:
        try:
            return cls(**store.parse(text))
        except TypeError:
            raise store.damaged("a session's state has the wrong fields") from None

    def entries(self, steps: Mapping[str, Step]) -> list[Entry]:
        entries = []
        for name, kept in self.trail.items():
            stored = stored_in(kept)
            value = revived(steps.get(name), stored) if "value" in kept else NOTHING
            entries.append(Entry(name, kept["status"], value, note=kept["note"], from_json=True, stored=stored))
        return entries


@dataclass(frozen=True)
class Session:
    """All that a session holds, as its latest turn left it."""

    id: str
    flow: str
    step: str | None
    done: bool
    config: dict[str, Any]
    results: dict[str, Any]
    # The steps in the order in which they were entered, with repeats after a Goto.
    sequence: list[str]
    # Paid for by the saved turns. `None` if a service did not say.
    tokens: int | None
    memory: dict[str, list[Message]] = field(repr=False)
    log: list[dict[str, Any]] = field(repr=False)


def read_session(store: SessionStore, id: str, steps_of: Callable[[str], Mapping[str, Step]]) -> Session:
    """`steps_of` gives a flow's steps by its name. Their types revive the results."""
    check_session_id(id)
    texts = store.read_all(id)
    if STATE not in texts:
        raise no_such_session(id)
    state = State.read(store, texts.pop(STATE)[-1])
    streams = {name: [store.parse(part) for part in parts] for name, parts in texts.items()}
    log, entries = streams.get(LOG, []), state.entries(steps_of(state.flow))
    return Session(
        id,
        state.flow,
        state.step,
        state.done,
        state.config,
        results={entry.step: entry.value for entry in entries if entry.value is not NOTHING},
        sequence=[step for turn in log for step in turn["entered"]],
        tokens=total(turn["tokens"] for turn in log),
        memory={
            name.removeprefix(MEMORY): [message for part in parts for message in part]
            for name, parts in streams.items()
            if name.startswith(MEMORY)
        },
        log=log,
    )


def no_such_session(id: str) -> UnknownSession:
    return UnknownSession(f"There is no session {id!r}. Check the id, and that this is its store.")


def log_of(message: str, reply: str, step: str | None, entered: list[str], entries: Iterable[Entry]) -> dict[str, Any]:
    """A turn's item in the log."""
    calls = [(entry.step, call) for entry in entries for call in entry.calls]
    spend = Spend.of(call for _, call in calls)
    said = {"at": round(time(), 3), "message": message, "reply": reply, "step": step, "entered": entered}
    return said | {"tokens": spend.tokens, "cost": spend.cost, "calls": [_call(*call) for call in calls]}


def _call(step: str, call: Call) -> dict[str, Any]:
    tools = [wanted.name for wanted in call.reply.tool_calls]
    return {"step": step, "provider": call.provider, "replayed": call.replayed, "tokens": call.tokens, "tools": tools}
