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
DURABLE = EFFECT, JOB  # these must outlast a power cut, or something could be done twice
SHORT_ID = 10  # characters
Names = tuple[str, str | None, str | None]  # the names of an effect's flow, step and tool

_CARRY_CREDENTIALS = ("extra_headers", "extra_query")


def call_key(request: str, place: str) -> str:
    """From a request's digest, and its place among the identical requests of its run: see `core.running.places`."""
    return f"{CALL}{request}:{place}"


def backup_place(place: str, first_provider: str) -> str:
    """The place of a backup provider's answer: that of the failed request, marked with the first provider's name.

    The provider's address is not used, because it differs on a Dask worker and where an export is tested.
    """
    return f"{place}<{digest(first_provider)[-SHORT_ID:]}"


def request_digest(recording_key: str, request: Request, *, with_timeout: bool = False) -> str:
    """A timeout changes no answer, so it is left out. Older recordings have it in their keys: see `with_timeout`."""
    params = {name: value for name, value in request.params.items() if with_timeout or name != "timeout"}
    # A model writes a schema's fields in the order given, so that order is part of the request.
    shapes = json.dumps([request.tools, request.output_schema]) if request.tools or request.output_schema else ""
    return digest([recording_key, request.messages, shapes, without_credentials(params)])


def vector_keys(recording_key: str, request: Request) -> list[str]:
    """A key for each text. It has no place, because the same text always has the same vector."""
    return _for_texts(f"{VECTOR}{digest(recording_key)[:16]}", request)


def keys_of(call: Call) -> list[str]:
    """The keys of the records that answer a call. `call.key` of a call for vectors is only its first text's."""
    if call.key is None or not call.key.startswith(VECTOR):
        return [call.key] if call.key else []
    return _for_texts(call.key.rpartition(":")[0], call.request)


def _for_texts(model: str, request: Request) -> list[str]:
    return [f"{model}:{digest(message['content'])}" for message in request.messages]


def without_credentials(params: dict[str, Any]) -> dict[str, Any]:
    kept = dict(params)
    for name in _CARRY_CREDENTIALS:
        if params.get(name):
            kept[name] = {key: value for key, value in params[name].items() if not names_a_secret(key)}
    return kept


def row_suffix(input: Any, occurrence: int) -> str:
    """Added to a row's keys so that it shares no answers. It depends on the input, so sorting the table keeps it."""
    return f"~{digest([dumped(input)[0], occurrence])}"


def effect_keys(scope: Scope, names: Names, arguments: Mapping[str, Any] | None, call: int = 0) -> list[str]:
    """An effect's key, followed by any keys that the first, unversioned format may have given it.

    `call` counts the equal calls of a tool that came before.
    Raises NotData if the input, the item or an argument is not serialisable.
    """
    run, item, (flow, step, tool) = scope.run, scope.item, names
    # `dumped` gives a value's data, and a digest of what the data leaves out, such as secrets and private fields.
    input_data, more_input = scope.shared("dumped input", lambda: dumped(run.input, own_text))
    item_data, more_item = dumped(item and item.value, own_text)
    arguments_data, more_arguments = dumped(arguments, own_text)
    prefix = scope.shared(f"key {flow} {step}", lambda: _DigestPrefix([flow, step, input_data]))

    def key(count: Callable[[int], int], *extra: Any) -> str:
        item_part = item and [item_data, count(item.occurrence)]
        return EFFECT + prefix.digest([count(run.occurrence), item_part, tool, arguments_data, *extra])

    # If an `each` step runs this flow, its equal items are separate effects, as equal rows are.
    repeats = [times_the_same(outer.item.occurrence) for outer in scope.outwards() if outer is not scope and outer.item]
    extra: list[Any] = [repeats] if any(repeats) else []
    if call:
        extra.append({"call": call})
    more = [more_input, more_item, more_arguments]
    if not any(more):
        return [key(int, *extra)]
    return [key(times_the_same, *extra, {"more": more}), key(int), key(times_the_same)]


class _DigestPrefix:
    """Computes `digest([*start, *rest])` for many `rest`, and hashes `start` only once.

    Every item's key includes the whole input. Hashing that again for each item would take quadratic time.
    """

    def __init__(self, start: list[Any]) -> None:
        import hashlib  # as in `digest`

        self._hash = hashlib.sha256(f"[{','.join(map(canonical, start))}".encode())

    def digest(self, rest: list[Any]) -> str:
        whole = self._hash.copy()
        whole.update(f",{','.join(map(canonical, rest))}]".encode())
        return whole.hexdigest()[:32]


def keyed_effect_key(names: Names, id: str) -> str:
    """The key of an effect whose step has a `key`."""
    return f"{EFFECT}{digest({'names': names, 'id': id})}"


def short_id(key: str) -> str:
    """How an effect is named to a person."""
    return key.removeprefix(EFFECT)[:SHORT_ID]
