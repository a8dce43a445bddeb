"""Looking after a recording: what it holds, pruning its old calls, and settling an effect by hand."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from flownb.core.calls import total
from flownb.core.errors import UsageError
from flownb.core.trail import NOTHING
from flownb.recording.call_records import reply_of
from flownb.recording.effects.states import UNKNOWN, after_settling
from flownb.recording.keys import AUDIT, CACHED, CALL, EFFECT, SHORT_ID, VECTOR
from flownb.recording.records import Record
from flownb.recording.stores.store import Store


@dataclass
class Tally:
    """Recorded calls added up. A total with an unknown part is `None`."""

    calls: int = 0
    tokens: int | None = 0
    cost: float | None = 0.0

    def add(self, other: Tally) -> None:
        self.calls += other.calls
        self.tokens = total((self.tokens, other.tokens))
        self.cost = total((self.cost, other.cost))


def tally_calls(store: Store) -> dict[tuple[str, ...], Tally]:
    """The calls by flow, step and provider, in that order."""
    return _tally(store, CALL, "a reply", _tokens_of_reply)


def tally_vectors(store: Store) -> dict[tuple[str, ...], Tally]:
    """As `tally_calls`, with each text counted as a call."""
    return _tally(store, VECTOR, "a vector", itemgetter("tokens"))


def _tally(store: Store, prefix: str, kind: str, tokens_of: Callable[[Any], Any]) -> dict[tuple[str, ...], Tally]:
    tallies: dict[tuple[str, ...], Tally] = {}
    for record in store.records(prefix):
        group = tuple(str(record.about.get(name) or "") for name in ("flow", "step", "provider"))
        try:
            tallies.setdefault(group, Tally()).add(Tally(1, tokens_of(record.answer), record.answer.get("price")))
        except (KeyError, TypeError, ValueError):
            raise store.damaged(f"the record {record.key} is not {kind}") from None
    return dict(sorted(tallies.items()))


def _tokens_of_reply(answer: dict[str, Any]) -> Any:
    usage = reply_of(answer).usage
    return None if usage is None else total((usage.input_tokens, usage.output_tokens))


def sizes_of_cached(store: Store) -> dict[tuple[str, ...], list[int]]:
    """The size of each cached result, by flow and step."""
    sizes: dict[tuple[str, ...], list[int]] = {}
    for record in store.records(CACHED):
        if isinstance(size := record.answer.get("size"), int):
            sizes.setdefault(tuple(str(record.about.get(name)) for name in ("flow", "step")), []).append(size)
    return dict(sorted(sizes.items()))


def state_of(effect: Record) -> str:
    """Return "done", "unstored" (the effect ran, but its result could not be serialised) or "unknown"."""
    state = effect.answer.get("state")
    return state if state in ("done", "unstored") else "unknown"


def list_effects(store: Store) -> list[Record]:
    """The effects that need settling, then the others, each latest first. A `cleared` one counts as forgotten."""
    order = ("unknown", "unstored", "done")
    effects = (effect for effect in store.records(EFFECT) if effect.answer.get("state") != "cleared")
    return sorted(effects, key=lambda effect: (order.index(state_of(effect)), -effect.at))


def prune(store: Store, before: float) -> tuple[int, int, int]:
    """Delete the calls, vectors and cached results from before this time, and return their counts. Effects stay."""
    calls, vectors, cached = (
        [record.key for record in store.records(kind) if record.at < before] for kind in (CALL, VECTOR, CACHED)
    )
    # A cached step has a parent record, `cached:CODE`, and results, `cached:CODE:RESULT`. The parent is kept while
    # any result is, and is not counted.
    kept = {record.key for record in store.records(CACHED)}.difference(cached)
    cached = list(set(cached) - {key.rpartition(":")[0] for key in kept})
    # A learned provider's audit notes on single rows go with the calls. Its totals, and whether it stopped, stay.
    notes = [record.key for record in store.records(AUDIT) if record.at < before and "choice" in record.answer]
    if old := calls + vectors + cached + notes:
        store.delete(old)
        store.shrink()
    return len(calls), len(vectors), sum(key.count(":") > 1 for key in cached)


def settle(store: Store, id: str, *, done: bool, result: Any = NOTHING) -> Record:
    """Mark an effect as done (to be replayed) or not done (to run again). Returns the previous record."""
    key = _find(store, id).key
    with store.claim(key):  # if it is under way, this waits for its outcome
        effect = _find(store, id)
        _settle(store, effect, done, result)
    store.flush()
    return effect


def unknown_of_step(effects: Iterable[Record], step: str, flow: str | None) -> list[str]:
    """The ids of a step's effects, its tools' too, whose outcome is unknown."""
    found = [
        effect
        for effect in effects
        if effect.about.get("step") == step
        and flow in (None, effect.about.get("flow"))
        and effect.answer.get("state") in UNKNOWN
    ]
    if not found:
        raise UsageError(f"No effect of a step {step!r} has an unknown outcome. `show` lists the effects.")
    if len(flows := sorted({str(effect.about.get("flow")) for effect in found})) > 1:
        raise UsageError(f"Several flows have a step {step!r} to settle: {', '.join(flows)}. Name one with --flow.")
    return [effect.key.removeprefix(EFFECT) for effect in found]


def settle_step(store: Store, step: str, flow: str | None, *, done: bool, result: Any = NOTHING) -> list[Record]:
    """Settle all of a step's unknown outcomes. A running effect that then succeeds is left alone."""
    settled = []
    for id in unknown_of_step(store.records(EFFECT), step, flow):
        with store.claim(EFFECT + id):
            for effect in store.records(EFFECT + id) if store.get(EFFECT + id) else ():
                if effect.answer.get("state") in UNKNOWN:
                    _settle(store, effect, done, result)
                    settled.append(effect)
    store.flush()
    return settled


def _settle(store: Store, effect: Record, done: bool, result: Any) -> None:
    if answer := after_settling(effect.answer, done=done, result=result):
        store.put(Record(effect.key, answer, effect.about, effect.at))
    else:
        store.delete([effect.key])


def _find(store: Store, id: str) -> Record:
    store.refresh()
    found = list(store.records(EFFECT + id)) if len(id) >= SHORT_ID else []
    if not found:
        raise UsageError(f"{store.path} has no effect {id!r}. `flownb recording show` lists their ids.")
    if len(found) > 1:
        ids = ", ".join(effect.key.removeprefix(EFFECT) for effect in found)
        raise UsageError(f"Several effects have an id that begins with {id!r}. Give one of them whole: {ids}.")
    return found[0]
