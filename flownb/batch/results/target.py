"""What is scored or compared: a step's result, or one field of it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from flownb.core.errors import UsageError, suggest
from flownb.core.trail import NOTHING
from flownb.values.kinds import fields_of


class Target(NamedTuple):
    """Written as `label`, or as `label.team`."""

    step: str
    fields: tuple[str, ...] = ()

    @classmethod
    def named(cls, name: str, steps: Collection[str] | None = None, owner: str = "The flow") -> Target:
        """Parse a name. If `steps` is given, the step must be among them."""
        step, *fields = str(name).split(".")
        if steps is not None and step not in steps:
            raise UsageError(f"{owner} has no step {step!r}.{suggest(step, steps, 'Its steps')}")
        if not step.isidentifier() or not all(fields):
            raise UsageError(f"{name!r} names neither a step nor a field of one, as `label.team` does.")
        return cls(step, tuple(fields))

    def part_of(self, result: Any) -> Any:
        """The target's field of a result. For a list of results, a list of fields. `None` stays `None`."""
        for field in self.fields:
            result = self._field(result, field)
        return result

    def _field(self, value: Any, name: str) -> Any:
        if value is NOTHING or value is None:
            return value
        if isinstance(value, list):
            return [self._field(item, name) for item in value]
        fields = fields_in(value)
        if name not in fields:
            hint = suggest(name, map(str, fields), "Its fields")
            raise UsageError(f"{self.step!r} gave a {type(value).__name__} with no field {name!r}.{hint}")
        return fields[name]

    def covers(self, name: str) -> bool:
        """Whether the name is this target's, or that of a field within it."""
        return f"{name}.".startswith(f"{self}.")

    def __str__(self) -> str:
        return ".".join((self.step, *self.fields))


def fields_in(value: Any) -> Mapping[Any, Any]:
    return value if isinstance(value, Mapping) else fields_of(value) or {}
