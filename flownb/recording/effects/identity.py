"""What tells one effect from another: its names, and its input or the id that the step's `key` gives it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from flownb.core.errors import (
    WrongType,
)
from flownb.core.reach import code_digest
from flownb.core.scope import Scope
from flownb.core.system.secrets import redact
from flownb.recording.effects.data import BRIEF, data_of, key_version, keyed_id, shape_of
from flownb.recording.effects.states import (
    Answer,
)
from flownb.recording.keys import Names, effect_keys, keyed_effect_key
from flownb.recording.records import NOTEBOOK_ORIGINS, Origins
from flownb.values.equality import dumped, times_the_same
from flownb.values.text import NotData, as_text, digest, own_text, text_or_type

UNSEEN_CODE = digest(None)  # that of a prompt, or of a callable object


@dataclass
class EffectIdentity:
    scope: Scope
    function: Callable[..., Any]
    tool: str | None = None
    arguments: Mapping[str, Any] | None = None
    # How many equal calls of the tool came before, in the same function.
    call: int = field(default=0, init=False)
    # The key of its record, where that is not its own because the step had another `key` then.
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
        """What the step's `key` calls this effect."""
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
        """What its record keeps so as to be found under another key. All calls for one input share the `order`."""
        scope, data = self.scope, data_of(self.scope, self.arguments, self.call)
        return {
            "key": self.key_version,
            "id": self.id,
            "input": next(iter(self.input_keys), self.key),
            "order": self.tool and (self._id_with(None, 0) or effect_keys(scope, self.names, None)[0]),
            "shape": scope.shared("shape", lambda: shape_of(dumped(scope.run.input)[0])),
            "data": data,
            "digest": digest(data),
        }

    @cached_property
    def input_keys(self) -> list[str]:
        return self.keys_under(self.names)

    def keys_under(self, names: Names) -> list[str]:
        """The keys that it has without a `key`."""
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
        run, item = self.scope.run, self.scope.item
        shown = {"input": run.input, "item": item and item.value, "arguments": self.arguments}
        return {
            name: self.scope.shared("case", partial(_brief, value)) if name == "input" else _brief(value)
            for name, value in shown.items()
            if value is not None
        }

    @property
    def subject(self) -> str:
        return self.scope.subject if self.tool is None else f"Tool {self.tool!r}"


def _brief(value: Any) -> str:
    return redact(as_text(value, text_or_type))[:BRIEF]
