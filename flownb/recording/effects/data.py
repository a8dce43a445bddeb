"""Recognises a recorded effect after the step's `key` function, or the form of its input, has changed.

A record keeps the effect's `data` (input, item and arguments, if they are small), so that a new `key` function can be
run on it. It also keeps the input's `shape` (fields and types): an input with a new field may be an old order.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from itertools import product
from typing import Any

from flownb.core.context import context_of
from flownb.core.errors import UsageError
from flownb.core.reach import code_digest
from flownb.core.running.each import Item, Items
from flownb.core.scope import Scope
from flownb.core.step import Action
from flownb.core.stored import revive
from flownb.core.system.awaiting import awaited
from flownb.core.system.secrets import redact
from flownb.core.trail import Trail
from flownb.recording.keys import EFFECT
from flownb.recording.records import Record
from flownb.values.equality import dumped, times_the_same
from flownb.values.kinds import ATOMS, DATACLASS, MODEL, kind_of
from flownb.values.text import as_text, canonical, digest, own_text, text_or_type

Data = dict[str, Any]
BRIEF = 200  # the characters of an input that a record shows
_MAX_STORED = 2000  # characters of JSON. Each item of a step has a record, and so a copy of the input.


def key_version(key: Action | None) -> str | None:
    """Changes when the key function is edited."""
    if key is None:
        return None
    if (code := getattr(key, "__code__", None)) is None:
        return digest(type(key).__name__)
    held = [*(cell.cell_contents for cell in key.__closure__ or ()), *(key.__defaults__ or ())]
    return digest([code_digest(code, portable=True), [repr(value) for value in held if type(value) in ATOMS]])


def keyed_id(scope: Scope, arguments: Any, call: int, occurrence: int) -> tuple[str, set[str]]:
    """The id that the step's `key` function gives, and the names that it read.

    If the function does not read the item, the item is added to the id, so that each item is still its own effect.
    """
    assert scope.step is not None and scope.step.key is not None
    own = scope.with_own_reads()
    value, more = dumped(awaited(scope.step.key(context_of(own))), own_text)
    if any(part in (None, "") for part in (value if isinstance(value, list) and value else [value])):
        raise UsageError(f"{scope.subject} has an empty key, or an empty part of one. Give each input an id.")
    item = None
    if scope.item is not None and "item" not in own.log.reads:
        item = [dumped(scope.item.value, own_text), occurrence]
    return digest([_as_text(value), more, item, arguments, call]), own.log.reads


def _as_text(key: Any) -> Any:
    """17, 17.0 and "17" are the same id, since each file format reads a number in its own way."""
    if isinstance(key, list):
        return [_as_text(part) for part in key]
    if isinstance(key, float) and key.is_integer():
        key = int(key)
    return str(key) if isinstance(key, (int, float)) else key


def id_of_data(scope: Scope, data: Data) -> str | None:
    """The id that the step's key gives a recorded effect, or `None` if its data is not enough for the key."""
    try:
        recorded = Scope(scope.run._replace(input=_as_type_of(data["input"], scope.run.input)), Trail(), scope.step)
        if scope.item is not None:
            recorded.item = Item(Items([_as_type_of(data["item"][0], scope.item.value)]), 0)
        id, reads = keyed_id(recorded, data["arguments"], data["call"], data["item"][1] if data["item"] else 0)
    except Exception:  # the key is the user's code, written for today's inputs
        return None
    return id if reads <= {"input", "item"} else None


def _as_type_of(data: Any, value: Any) -> Any:
    return revive(data, type(value)) if kind_of(type(value)) in (MODEL, DATACLASS) else data


def data_of(scope: Scope, arguments: Mapping[str, Any] | None, call: int) -> Data | None:
    """The effect's input, item and arguments as JSON data, or `None` if they are too large to store."""
    input = scope.shared("kept input", lambda: _if_small([dumped(scope.run.input)[0]]))
    if input is None:
        return None
    item = scope.item and [dumped(scope.item.value)[0], times_the_same(scope.item.occurrence)]
    data: Data | None = _if_small({"input": input[0], "item": item, "arguments": dumped(arguments), "call": call})
    return data


def _if_small(data: Any) -> Any:
    text = canonical(data)
    return json.loads(text) if len(text) <= _MAX_STORED else None


def data_shown_in(record: Record) -> Data | None:
    """Recovers the data of a record that has no `identity`, from the text that it shows to people.

    Each way to read that text is tried. A reading is right only if it gives the record's own key.
    """
    about = record.about
    readings = [possible_values(about.get(part)) for part in ("input", "item", "arguments")]
    for row, occurrence, input, value, arguments in product(range(3), range(3), *readings):
        if record.key == unkeyed_key(about, input, row, value, occurrence, arguments):
            item = [value, occurrence] if "item" in about else None
            return {"input": input, "item": item, "arguments": [arguments, None], "call": 0}
    return None


def unkeyed_key(about: Mapping[str, Any], input: Any, row: int, value: Any, occurrence: int, arguments: Any) -> str:
    """The key that a record without an `identity` has, if this is its data."""
    item = [value, occurrence] if "item" in about else None
    return EFFECT + digest([about.get("flow"), about.get("step"), input, row, item, about.get("tool"), arguments])


def brief(value: Any) -> str:
    """What a record shows of an input, an item or arguments."""
    return redact(as_text(value, text_or_type))[:BRIEF]


def possible_values(text: str | None) -> list[Any]:
    """The values that `brief` shows as this text."""
    if text is None:
        return [None]
    if len(text) >= BRIEF:  # it was cut short
        return []
    with suppress(ValueError):
        return [json.loads(text), text]
    return [text]


def shape_of(data: Any) -> Any:
    """The fields of JSON data and their types. A shape that is too large to keep is given as its digest."""
    shape = _shape(data)
    return shape if len(canonical(shape)) <= _MAX_STORED else digest(shape)


def _shape(data: Any) -> Any:
    if isinstance(data, dict):
        return {str(name): _shape(part) for name, part in data.items()}
    if isinstance(data, float) and not data.is_integer():
        return "fraction"
    return None if data is None else type(data).__name__


def difference(then: Any, now: Any, place: str = "the input") -> str | None:
    """How two shapes differ, in words. A missing value fits any type, and 10.5 fits both 10 and 10.0."""
    if isinstance(then, dict) and isinstance(now, dict):
        if added := sorted(now.keys() - then.keys()):
            return f"{place} has the new field {added[0]!r}"
        if lost := sorted(then.keys() - now.keys()):
            return f"{place} lacks the field {lost[0]!r}"
        for name in now:
            if change := difference(then[name], now[name], f"the field {name!r}"):
                return change
        return None
    if then == now or None in (then, now):
        return None
    if "fraction" in (then, now) and all(kind in ("fraction", "int", "float") for kind in (then, now)):
        return None
    return f"{place} is of another type"
