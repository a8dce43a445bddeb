"""Finds an effect's record: under its own key, under another `key` of its step, or under a former name."""

from __future__ import annotations

from flownb.recording.effects.history import History, history_of
from flownb.recording.effects.identity import UNSEEN_CODE, EffectIdentity
from flownb.recording.effects.states import VERSION, Answer, is_only_a_doubt, is_recorded
from flownb.recording.keys import Names
from flownb.recording.records import EffectStore, Record


def look_up(effect: EffectIdentity, store: EffectStore, *, writes: bool) -> Answer | None:
    """The effect's record; a `doubtful` one if another record may be of it; or `None` if it is safe to perform.

    Sets `effect.found` if the record is under another key. With `writes`, a new doubt is stored, to be settled.
    """
    effect.found = None
    own = store.get(effect.key)
    if own is not None and not is_only_a_doubt(own):  # a doubt is checked again: its cause may be gone
        return None if own.get("state") == "cleared" else own
    history = history_of(effect, store, effect.names)
    for key in history.find(effect.id, effect.identity["input"]):
        if is_recorded(answer := store.get(key)):
            effect.found = key
            if own is not None and writes:
                store.delete([effect.own_key(effect.names)])
            return answer
    if effect.scope.for_model and (unfinished := history.unfinished_call(effect, store)):
        effect.found = unfinished  # the model may have reworded that call
        return store.get(unfinished)
    if earlier := _unversioned(effect.input_keys, store):
        answer = {**earlier, "state": "doubtful", "version": VERSION}
    elif effect.origins:
        answer = effect.origins.under_another_name(effect, store)
    else:
        answer = _under_a_former_name(effect, history, store)
    for find_doubt in (history.doubt, history.rewordings.doubt):
        if answer is None and (doubt := find_doubt(effect, store, was_asked=own is not None)):
            answer = {"state": "doubtful", "version": VERSION, "doubt": doubt}
    if answer is not None and writes:
        answer |= {"identity": effect.identity}
        put(effect, store, answer)
    return answer


def recorded_under(effect: EffectIdentity, names: Names, store: EffectStore) -> Answer | None:
    """The record that this effect would have if its flow, step and tool had these names."""
    own, keys = effect.own_key(names), effect.keys_under(names)
    others = history_of(effect, store, names).find(effect.id, next(iter(keys), own))
    for key in (own, *others):
        if is_recorded(answer := store.get(key)):
            return answer
    return _unversioned(keys, store)


def _unversioned(keys: list[str], store: EffectStore) -> Answer | None:
    """A record of the first format, under one of the keys after the first: see `effect_keys`."""
    return next((answer for answer in map(store.get, keys[1:]) if answer and "version" not in answer), None)


def _under_a_former_name(effect: EffectIdentity, history: History, store: EffectStore) -> Answer | None:
    """A doubtful record, if the same code has run for this input as a step that the flow no longer has."""
    run = effect.scope.run
    if effect.code == UNSEEN_CODE or run.later_steps is None:
        return None
    present = {*(step.name for step in run.steps), *run.later_steps}
    for step in sorted(history.steps_by_code.get(effect.code, set()) - present):
        names = run.flow, step, effect.tool
        answer = recorded_under(effect, names, store)
        if answer is not None and answer.get("state") != "doubtful":
            return answer | {"state": "doubtful", "was": in_words(names)}
    return None


def put(effect: EffectIdentity, store: EffectStore, answer: Answer) -> Record:
    """Store the effect's record, and keep its step's history up to date."""
    record = Record(effect.key, answer, effect.about())
    store.put(record)
    history_of(effect, store, effect.names).add(record)
    return record


def in_words(names: Names) -> str:
    flow, step, tool = names
    text = f"step {step!r} of flow {flow!r}"
    return f"tool {tool!r} of {text}" if tool else text
