"""An index of a step's recorded effects, for deciding whether an effect that has no record is really new.

It may not be: the step's `key` function, its name or the form of its input may have changed since the effect happened.
The index is built once for each process and `key` function. It holds only keys, and a record is read again before it
decides anything, since a person may have settled it meanwhile.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from threading import Lock, RLock
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from flownb.recording.effects.data import data_shown_in, difference, id_of_data, shape_of
from flownb.recording.effects.rewording import Rewordings
from flownb.recording.effects.states import Answer, is_recorded
from flownb.recording.keys import EFFECT, Names
from flownb.recording.records import EffectStore, Record
from flownb.values.text import canonical, digest

if TYPE_CHECKING:
    from flownb.recording.effects.identity import EffectIdentity

_histories: WeakKeyDictionary[EffectStore, dict[Names, History]] = WeakKeyDictionary()
_reading = RLock()
_PARTS = ("input", "item", "arguments")


def history_of(effect: EffectIdentity, store: EffectStore, names: Names) -> History:
    with _reading:
        histories = _histories.setdefault(store, {})
        if names not in histories or histories[names].key_version != effect.key_version:
            histories[names] = History(effect, store, names)
        return histories[names]


class History:
    def __init__(self, effect: EffectIdentity, store: EffectStore, names: Names) -> None:
        self.key_version = effect.key_version
        self._lock = Lock()
        # Records' keys by the id that the present key gives them, and by the key that they would have without one.
        self._by_id: dict[str, str] = {}
        self._by_input: dict[str, str] = {}
        # Records that were made under another key, or none, and that the present key cannot identify.
        self._unidentified: set[str] = set()
        # Records without an identity whose input is cut short, by what they show of it.
        self._truncated: dict[str, set[str]] = defaultdict(set)
        self._by_shape: dict[str, set[str]] = defaultdict(set)
        # Records that a person let run despite a doubt, by their shape.
        self._approved: dict[str, set[str]] = defaultdict(set)
        # A tool's unfinished calls, by what they were for apart from their arguments.
        self._unfinished: dict[str, set[str]] = defaultdict(set)
        # The flow's other steps, by the digest of their code.
        self.steps_by_code: dict[str, set[str]] = defaultdict(set)
        self.rewordings = Rewordings()

        # A `key` function may give a different id for stored JSON than for the real input, as when it formats a date.
        # So it is run on recorded data only if both agree for the present effect.
        data, identify = effect.identity["data"], None
        if effect.id is not None and (data is None or id_of_data(effect.scope, data) == effect.id):
            identify = partial(id_of_data, effect.scope)
        for record in store.records(EFFECT):
            flow, step, tool = (record.about.get(part) for part in ("flow", "step", "tool"))
            if (flow, step, tool) == names:
                self.add(record, identify)
            elif (flow, tool) == (names[0], names[2]) and "code" in record.answer:
                self.steps_by_code[record.answer["code"]].add(str(step))

    def add(self, record: Record, identify: Callable[[Any], str | None] | None = None) -> None:
        """Index a record. `identify` gives the id that the present `key` function has for a record's data."""
        key, answer = record.key, record.answer
        if not is_recorded(answer):
            return
        self.rewordings.add(record)
        identity = answer.get("identity") or _identity_shown_in(record)
        is_current = identity["key"] == self.key_version
        id = identity["id"] if is_current else None
        if not is_current and identify and identity["data"] and identity["digest"] == digest(identity["data"]):
            id = identify(identity["data"])  # the digest differs if a secret was hidden in the data
        with self._lock:
            if id is not None:
                self._by_id[id] = key
            if not is_current or self.key_version is None:  # one key may give two ids for one input, by the config
                self._by_input[identity["input"]] = key
            if is_current or id is not None:
                self._unidentified.discard(key)
            else:
                self._unidentified.add(key)
            if "identity" not in answer and identity["data"] is None:
                self._truncated[canonical([record.about.get(part) for part in _PARTS])].add(key)
            elif "doubt" not in answer:
                self._by_shape[canonical(identity["shape"])].add(key)
            if answer.get("approved") and is_current:
                self._approved[canonical(identity["shape"])].add(key)
            if record.about.get("tool") and answer.get("state") != "done":
                self._unfinished[canonical([record.about.get("input"), record.about.get("item")])].add(key)

    def find(self, id: str | None, input_key: str) -> list[str]:
        """The keys under which this effect may have been recorded when the step had another key, or none."""
        return [key for key in (self._by_id.get(id or ""), self._by_input.get(input_key)) if key]

    def unfinished_call(self, effect: EffectIdentity, store: EffectStore) -> str | None:
        """The key of a call of this tool, for this input and item, whose outcome is unknown."""
        case = effect.case()

        def is_unfinished(answer: Answer) -> bool:
            is_same = "identity" not in answer or answer["identity"]["order"] == effect.identity["order"]
            return is_same and answer.get("state") in ("started", "failed")

        with self._lock:
            keys = sorted(self._unfinished.get(canonical([case.get("input"), case.get("item")]), ()))
        return next((key for key in keys if is_unfinished(store.get(key) or {})), None)

    def doubt(self, effect: EffectIdentity, store: EffectStore, *, was_asked: bool = False) -> str | None:
        """Why this effect may be one of the recorded ones, or `None`. The text follows the step's name in an error.

        Once a person has let a doubtful effect run, later ones run too, except those that `was_asked` about already.
        """
        with self._lock:
            is_approved = not was_asked and any(_any_recorded(keys, store) for keys in self._approved.values())
            if not is_approved and _any_recorded(self._unidentified, store):
                return (
                    f"did not run: its key has been added, changed or removed, and {len(self._unidentified)} of its "
                    "recorded effects cannot be matched to the present one. Run their inputs once more as they were, "
                    "which replays and matches them, or settle this one."
                )
            if self.key_version is not None:
                return None
            change: str | None
            shown = canonical([effect.case().get(part) for part in _PARTS])
            if _any_recorded(self._truncated.get(shown, set()), store):
                change = "the input begins like a recorded one, of which the record shows no more"
            elif not was_asked and self._is_known_shape(effect.identity["shape"], store):
                change = None
            else:
                change = self._change_of_shape(effect.identity["shape"], store)
        return change and (
            f"did not run, because it may have happened for the same order in another shape: {change}. Say which "
            'order an effect is for with `key=lambda ctx: ctx.input["id"]`, or --key in a notebook.'
        )

    def _is_known_shape(self, shape: Any, store: EffectStore) -> bool:
        fitting = [keys for approved, keys in self._approved.items() if not difference(json.loads(approved), shape)]
        return any(_any_recorded(keys, store) for keys in (self._by_shape.get(canonical(shape), set()), *fitting))

    def _change_of_shape(self, shape: Any, store: EffectStore) -> str | None:
        for recorded, keys in self._by_shape.items():
            if (change := difference(json.loads(recorded), shape)) and _any_recorded(keys, store):
                return change
        return None


def _any_recorded(keys: set[str], store: EffectStore) -> bool:
    """Whether any of these effects is still recorded. Those found to be gone are dropped."""
    while keys:
        key = next(iter(keys))
        if is_recorded(store.get(key)):
            return True
        keys.discard(key)
    return False


def _identity_shown_in(record: Record) -> Answer:
    """An identity for a record that was stored without one."""
    data = data_shown_in(record)
    shape = data and shape_of(data["input"])
    return {"key": None, "id": None, "input": record.key, "shape": shape, "data": data, "digest": digest(data)}
