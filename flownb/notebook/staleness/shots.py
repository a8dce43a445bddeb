"""The state of a step with `--shots N`. A label makes it stale only if it changes what some input is shown."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from flownb.core.errors import UsageError

if TYPE_CHECKING:
    from flownb.notebook.definitions import Definition
    from flownb.notebook.draft import Draft, Slot
    from flownb.shots.picker import Picker


def shots_of(picker: Picker, draft: Draft) -> list[object]:
    pool, count = picker.pool, picker.shots.k
    if not picker.names.isdisjoint([*draft.slots, "result"]):  # earlier results affect the picks, so all labels count
        return [picker.digest]
    return [bool(pool.shots), *(pool.nearest(input, count) for input in draft.inputs)]


def shots_now(definition: Definition, draft: Draft) -> list[object] | None:
    picker = _picker_now(definition)
    return None if picker is None else shots_of(picker, draft)


def digests_of_shots(slots: Iterable[Slot]) -> Mapping[str, str]:
    """For runs on inputs that are not known here, where any new label may matter."""
    pickers = {slot.name: _picker_now(slot.definition) for slot in slots}
    return {f"the shots of {name!r}": picker.digest for name, picker in pickers.items() if picker}


def _picker_now(definition: Definition) -> Picker | None:
    try:
        return definition.label_picker(now=True)
    except UsageError:  # the labels file is damaged, which running the step reports
        return None
