"""Every key of a recording. Keys are a stored format: what is keyed here must give the same key in every release."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from flownb.core.system.secrets import names_a_secret
from flownb.values.equality import dumped, times_the_same
from flownb.values.text import canonical, digest, own_text

if TYPE_CHECKING:
    from flownb.core.calls import Call, Request
    from flownb.core.scope import Scope

CALL, EFFECT, VECTOR, CACHED, JOB = "call:", "effect:", "vector:", "cached:", "job:"  # how keys begin
AUDIT = "audit:"  # the notes of a student's running audit
DURABLE = EFFECT, JOB  # these must outlast a power cut, lest something be done twice
SHORT_ID = 10  # characters
Names = tuple[str, str | None, str | None]  # an effect's: of its flow, its step and its tool

_CARRY_CREDENTIALS = ("extra_headers", "extra_query")


def call_key(request: str, place: str) -> str:
    """From a request's digest, and its place among the identical requests of its run: see `core.places`."""
    return f"{CALL}{request}:{place}"


def backup_place(place: str, first_provider: str) -> str:
    """Where a backup's answer goes: by the place of the request that the first provider did not answer.

    That provider counts by its name. Its address is not the same on a Dask worker, or where an export is tested.
    """
    return f"{place}<{digest(first_provider)[-SHORT_ID:]}"


def request_digest(recording_key: str, request: Request, *, with_timeout: bool = False) -> str:
    """How long one would wait changes no answer. But it once was keyed, and such keys are still looked for."""
    params = {name: value for name, value in request.params.items() if with_timeout or name != "timeout"}
    # A model writes a schema's fields in the order given, so that order is part of the request.
    shapes = json.dumps([request.tools, request.output_schema]) if request.tools or request.output_schema else ""
    return digest([recording_key, request.messages, shapes, without_credentials(params)])


def vector_keys(recording_key: str, request: Request) -> list[str]:
    """One for each text. A vector has no place: the same text has the same one."""
    return _for_texts(f"{VECTOR}{digest(recording_key)[:16]}", request)


def keys_of(call: Call) -> list[str]:
    """Of the records that answer a call. A call for vectors has the key of its first text."""
    if call.key is None or not call.key.startswith(VECTOR):
        return [call.key] if call.key else []
    return _for_texts(call.key.rpartition(":")[0], call.request)


def _for_texts(model: str, request: Request) -> list[str]:
    return [f"{model}:{digest(message['content'])}" for message in request.messages]


def without_credentials(params: dict[str, Any]) -> dict[str, Any]:
    return {
        name: {key: part for key, part in value.items() if not names_a_secret(key)}
        if name in _CARRY_CREDENTIALS and value
        else value
        for name, value in params.items()
    }


def row_suffix(input: Any, occurrence: int) -> str:
    """Ends the places of a row that shares no answers. It goes by input, so it outlasts sorting the table."""
    return f"~{digest([dumped(input)[0], occurrence])}"


def effect_keys(scope: Scope, names: Names, arguments: Mapping[str, Any] | None, call: int = 0) -> list[str]:
    """An effect's key, and then any under which a record without a version may be of it, or of another like it.

    `call` counts the equal calls of a tool that came before.
    Raises NotData if the input, the item or an argument is none.
    """
    run, item, (flow, step, tool) = scope.run, scope.item, names

    def of_input() -> tuple[Any, str | None]:
        import hashlib  # as in `digest`

        data, more = dumped(run.input, own_text)
        return hashlib.sha256(canonical([flow, step, data])[:-1].encode()), more

    start, more_input = scope.shared(f"key {flow} {step}", of_input)
    item_data, more_item = dumped(item and item.value, own_text)
    arguments_data, more_arguments = dumped(arguments, own_text)

    def key(count: Callable[[int], int], *last: Any) -> str:
        """The `digest` of one list, whose start is hashed once for all of a step's items."""
        rest = [count(run.occurrence), item and [item_data, count(item.occurrence)], tool, arguments_data, *last]
        whole = start.copy()
        whole.update(f",{canonical(rest)[1:]}".encode())
        return f"{EFFECT}{whole.hexdigest()[:32]}"

    # Equal items of a step that is running this flow are apart, as equal rows are.
    repeats = [times_the_same(one.item.occurrence) for one in scope.outwards() if one is not scope and one.item]
    last: list[Any] = [repeats] if any(repeats) else []
    if call:
        last.append({"call": call})
    if not any(more := [more_input, more_item, more_arguments]):
        return [key(int, *last)]
    return [key(times_the_same, *last, {"more": more}), key(int), key(times_the_same)]


def keyed_effect_key(names: Names, id: str) -> str:
    """The key of an effect whose step has a `key`."""
    return f"{EFFECT}{digest({'names': names, 'id': id})}"


def short_id(key: str) -> str:
    """How an effect is named to a person."""
    return key.removeprefix(EFFECT)[:SHORT_ID]
