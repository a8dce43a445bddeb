"""What tells one effect from another: its names, and its input or the id that the step's `key` gives it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from flownb.core.errors import WrongType
from flownb.core.reach import code_digest
from flownb.core.scope import Scope
from flownb.recording.effects.data import brief, data_of, key_version, keyed_id, shape_of
from flownb.recording.effects.states import Answer
from flownb.recording.keys import Names, effect_keys, keyed_effect_key
from flownb.recording.records import NOTEBOOK_ORIGINS, Origins
from flownb.values.equality import dumped, times_the_same
from flownb.values.text import NotData, digest, own_text

UNSEEN_CODE = digest(None)  # the `code` of a prompt or a callable object, which has no bytecode to digest


@dataclass
class EffectIdentity:
    """Computes an effect's key in the recording, and the description that its record keeps.

    The key is made from the names of the flow, the step and the tool, and from either the value of the step's `key`
    function (`id`) or, without one, the input, the item and the arguments (`input_keys`).
    """

    scope: Scope
    function: Callable[..., Any]
    tool: str | None = None
    arguments: Mapping[str, Any] | None = None
    # How many equal calls of the tool came before, in the same function.
    call: int = field(default=0, init=False)
    # The key of its record, if that was stored when the step had a different `key` function.
    found: str | None = field(default=None, init=False)

    @property
    def key(self) -> str:
        return self.found or self.own_key(self.names)

    def own_key(self, names: Names) -> str:
        if self.id is not None:
            return keyed_effect_key(names, self.id)
        return (self.input_keys if names == self.names else self.keys_under(names))[0]

    @property
    def names(self) -> Names:
        return self.scope.run.flow, self.scope.step_name, self.tool

    @cached_property
    def code(self) -> str:
        code = getattr(self.function, "__code__", None)
        return code_digest(code) if code else digest(getattr(self.function, "text", None))

    @property
    def origins(self) -> Origins | None:
        return self.scope.run.namespace.get(NOTEBOOK_ORIGINS)

    @cached_property
    def key_version(self) -> str | None:
        return None if self.scope.step is None else key_version(self.scope.step.key)

    @cached_property
    def id(self) -> str | None:
        """The id that the step's `key` function gives this effect, or `None` if the step has no such function."""
        return self._id_with(dumped(self.arguments, own_text), self.call)

    def _id_with(self, arguments: Any, call: int) -> str | None:
        if self.key_version is None:
            return None
        item = self.scope.item
        try:
            id, reads = keyed_id(self.scope, arguments, call, times_the_same(item.occurrence) if item else 0)
        except NotData as error:
            raise WrongType(f"{self.subject} is an effect, so its key must be data, not a {error}.") from None
        self.scope.log.reads.update(reads)
        return id

    @cached_property
    def identity(self) -> Answer:
        """Stored so that the record is found after the `key` function changes. `order` omits a tool's arguments."""
        scope, data = self.scope, data_of(self.scope, self.arguments, self.call)
        return {
            "key": self.key_version,
            "id": self.id,
            "input": next(iter(self.input_keys), self.key),
            "order": self.tool and (self._id_with(None, 0) or effect_keys(scope, self.names, None)[0]),
            "row": scope.shared(f"row {self.tool}", self._row) if self.has_parts else None,
            "shape": scope.shared("shape", lambda: shape_of(dumped(scope.run.input)[0])),
            "data": data,
            "digest": digest(data),
        }

    @property
    def has_parts(self) -> bool:
        """Whether it has arguments or an item, so that its step may have other effects for the same input."""
        return self.tool is not None or self.scope.item is not None

    def _row(self) -> str | None:
        """The same for all of the step's items, and all calls of the tool, for one input."""
        try:
            return effect_keys(self.scope.afresh(None), self.names, None)[0]
        except NotData:  # `input_keys` reports that, unless the step has a key
            return None

    @cached_property
    def input_keys(self) -> list[str]:
        return self.keys_under(self.names)

    def keys_under(self, names: Names) -> list[str]:
        """The keys that the effect would have under these names, if its step had no `key` function."""
        try:
            return effect_keys(self.scope, names, self.arguments, self.call)
        except NotData as error:
            if self.key_version is not None:
                return []
            raise WrongType(
                f"{self.subject} is an effect, so its input, item and arguments must be data, not a {error}. "
                "Or say which order it is for with `key=`."
            ) from None

    def about(self) -> dict[str, Any]:
        return {"flow": self.scope.run.flow, "step": self.scope.step_name, "tool": self.tool, **self.case()}

    def case(self) -> dict[str, str]:
        """What tells this effect from the step's others, for a person to read."""
        scope, case = self.scope, {}
        if scope.run.input is not None:
            case["input"] = scope.shared("case", partial(brief, scope.run.input))
        if scope.item is not None and scope.item.value is not None:
            case["item"] = brief(scope.item.value)
        if self.arguments is not None:
            case["arguments"] = brief(self.arguments)
        return case

    @property
    def subject(self) -> str:
        return self.scope.subject if self.tool is None else f"Tool {self.tool!r}"
