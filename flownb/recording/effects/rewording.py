"""Finds an effect of an earlier release that a run has not come to, and that a model may now have worded otherwise.

A release may change what flownb sends to a model, as when it hides a secret in a tool's result. The request is then
asked again, and the reply may give an effect other arguments or another item, and so another key. No record says which
reply led to it. But the records do say that an effect happened for this step and input, and the run knows that it has
not replayed that one. A new effect in its place waits for a person.

That ends once an effect of this release is left behind too. The step's effects then change for a reason other than the
upgrade, such as an edited prompt, and a changed effect is a new one.
"""

from __future__ import annotations

from collections import defaultdict
from itertools import product
from threading import Lock
from typing import TYPE_CHECKING

from flownb.core.scope import Scope
from flownb.core.system.secrets import redact
from flownb.recording.effects.data import BRIEF, brief, possible_values, unkeyed_key
from flownb.recording.effects.states import is_recorded
from flownb.recording.records import EffectStore, Record
from flownb.values.equality import dumped, times_the_same
from flownb.values.text import own_text

if TYPE_CHECKING:
    from flownb.recording.effects.identity import EffectIdentity

ByItem = dict[str | None, dict[str, Record]]  # records by the text of their item, and then by their key


class Rewordings:
    """An index of the recorded effects of one tool in one step, or of one step's items."""

    def __init__(self) -> None:
        self._lock = Lock()
        # Records without an identity, by the text of their input.
        self._earlier: dict[str | None, ByItem] = defaultdict(dict)
        # The keys of records that have one, each with the text of its item, by the identity's `row`.
        self._later: dict[str, dict[str, str | None]] = defaultdict(dict)

    def add(self, record: Record) -> None:
        if "item" not in record.about and "arguments" not in record.about:
            return
        input, item = _shown(record, "input"), _shown(record, "item")
        with self._lock:
            if "identity" not in record.answer:
                self._earlier[input].setdefault(item, {})[record.key] = record
            elif row := record.answer["identity"].get("row"):
                self._later[row][record.key] = item

    def doubt(self, effect: EffectIdentity, store: EffectStore, *, was_asked: bool) -> str | None:
        """Why this effect may be a recorded one in other words, or `None`. The text follows the step's name."""
        if not effect.has_parts or effect.case().get("input") not in self._earlier:
            return None
        # A session's earlier turns have the same input, and no run comes to their effects again.
        is_turn = effect.scope.run.conversation is not None and hasattr(store, "session")
        if is_turn or not (was_asked or _follows_a_model(effect.scope)):
            return None
        record = self._left_behind(effect, store)
        if record is None or (not was_asked and self._has_changed_since(effect, store)):
            return None
        parts = ", ".join(f"{part}: {record.about[part]}" for part in ("item", "arguments") if part in record.about)
        return (
            f"did not run, because it may have happened in other words. An earlier flownb recorded one ({parts}) that "
            "this run has not replayed, and a model may have answered otherwise since. Find out if this is the same."
        )

    def _left_behind(self, effect: EffectIdentity, store: EffectStore) -> Record | None:
        """An earlier release's record for this input that is of no other item of the step, and was not replayed."""
        scope, case = effect.scope, effect.case()
        by_item, present = self._earlier[case.get("input")], _present_items(scope)
        items = scope.shared(f"items gone {effect.tool}", lambda: [item for item in by_item if item not in present])
        if effect.tool is not None:
            items = [case.get("item"), *items]
        finished = _finished(scope)
        for item in items:
            for key, record in by_item.get(item, {}).items():
                if key not in finished and _may_have_input(record, effect) and is_recorded(store.get(key)):
                    return record
        return None

    def _has_changed_since(self, effect: EffectIdentity, store: EffectStore) -> bool:
        """Whether this release, too, has recorded an effect here that the run has left behind."""
        with self._lock:
            later = dict(self._later.get(effect.identity["row"], {}))
        present, finished = _present_items(effect.scope), _finished(effect.scope)
        for key, item in later.items():
            if key in finished or (effect.tool is None and item in present):
                continue
            answer = store.get(key)
            if answer is None or not is_recorded(answer):
                continue
            if item not in present or answer["identity"]["order"] == effect.identity["order"]:
                return True
        return False


def _shown(record: Record, part: str) -> str | None:
    """The text that a record shows of its input or item. More counts as a secret now than when it was written."""
    text = record.about.get(part)
    return None if text is None else redact(str(text))


def _present_items(scope: Scope) -> set[str | None]:
    """The texts of the step's items, as their records would show them."""
    values = [None] if scope.item is None else scope.item.group.values
    return scope.shared("item texts", lambda: {None if value is None else brief(value) for value in values})


def _finished(scope: Scope) -> set[str]:
    return {key for key, _ in scope.log.effects.copy()}


def _follows_a_model(scope: Scope) -> bool:
    """Whether the run holds a model's answer. A cached step lists no calls, but its result may come from some."""
    for outer in scope.outwards():
        cached = {step.name for step in outer.run.steps if step.cache}
        if outer.log.calls or any(entry.calls or entry.step in cached for entry in outer.entries):
            return True
    return False


def _may_have_input(record: Record, effect: EffectIdentity) -> bool:
    """Whether a record that shows the same text for its input may be for this input. A long text is cut short.

    The record's key settles that, provided that the record shows all of its item and arguments.
    """
    about, run = record.about, effect.scope.run
    if len(about.get("input") or "") < BRIEF:
        return True
    texts = [about.get("item"), about.get("arguments")]
    items, arguments = map(possible_values, texts)
    if not items or not arguments or record.answer.get("objects") or any("[hidden]" in (text or "") for text in texts):
        return effect.key_version is None  # with a key, `History.doubt` asks about the records that it cannot match
    input, more = dumped(run.input, own_text)
    if more:  # such a key has a digest of the secrets too
        return True
    rows = {int(run.occurrence), times_the_same(run.occurrence)}
    readings = product(rows, items, range(3), arguments)
    return any(record.key == unkeyed_key(about, input, *reading) for reading in readings)
