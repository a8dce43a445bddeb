"""Tells whether a notebook's flow has changed since it made a batch."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from flownb.notebook.staleness.outside import first_few
from flownb.notebook.staleness.reached import variables_of
from flownb.notebook.staleness.shots import digests_of_shots
from flownb.providers.choice import resolve

if TYPE_CHECKING:
    from flownb.notebook.draft import Draft, Slot


class FlowChanges:
    """Made before `map` starts. After `finish`, a call returns what has changed since, or `None`."""

    def __init__(self, draft: Draft, options: Mapping[str, Any]) -> None:
        self._draft, self._until = draft, options.get("until")
        self._uses_flows_provider = options.get("provider") is None
        self._names = [slot.name for slot in self._slots()]
        self._marks = self._marks_now()
        # The files, modules and environment that each step used for the notebook's input, if that run is current.
        outside = draft.workspace.variables.now().outside
        used = (slot.outcome.outside for slot in self._slots() if slot.outcome)
        self._outsides = [then for then in used if not outside.change_in(then)]

    def finish(self) -> None:
        """Leave out what the steps themselves have changed, such as a log."""
        self._draft.workspace.variables.forget()
        now = self._marks_now()
        self._marks = {what: mark for what, mark in self._marks.items() if now.get(what) == mark}

    def __call__(self) -> str | None:
        if [slot.name for slot in self._slots()] != self._names:
            return "steps were added, removed or moved"
        now = self._marks_now()
        if changed := [what for what, mark in self._marks.items() if now.get(what, mark) != mark]:
            return f"{first_few(changed)} changed"
        outside = self._draft.workspace.variables.now().outside
        return next(filter(None, map(outside.change_in, self._outsides)), None)

    def _slots(self) -> list[Slot]:
        """The steps that the batch runs."""
        slots, names = list(self._draft.slots.values()), list(self._draft.slots)
        return slots[: names.index(self._until) + 1] if self._until in names else slots

    def _marks_now(self) -> dict[str, str]:
        draft, now = self._draft, self._draft.workspace.variables.now()
        marks = {"the config": now.of(draft.plan.config).digest}
        if self._uses_flows_provider:
            marks["the provider"] = now.of(resolve(draft.plan.provider, now.namespace)).digest
        for slot in self._slots():
            marks[f"step {slot.name!r}"] = now.of(slot.definition.step).digest
            marks |= {name: now.at(name).digest for name in variables_of(slot.definition, draft.slots, now)}
        return {**digests_of_shots(self._slots()), **marks}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # unpickles as None, since a pickled batch has no notebook to follow
