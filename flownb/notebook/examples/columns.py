"""Each step's results on all examples, and whether they are up to date."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from flownb.batch.results.target import Target
from flownb.core.trail import NOTHING, Entry
from flownb.dependencies.watching import Watch
from flownb.evaluation.verdicts import Verdicts
from flownb.evaluation.withheld import Withheld
from flownb.notebook.draft import Draft, Slot
from flownb.notebook.staleness.review import Review
from flownb.notebook.step_output import Output

# The rows that did not go straight on to the next step, each with its status and the target of its Goto.
Detours = frozenset[tuple[int, str, str | None]]


@dataclass(eq=False)
class Column:
    """One run of a step on all examples. A row that did not finish has no entry."""

    entries: Sequence[Entry | None]
    outputs: Sequence[Output] = ()
    dry: bool = False
    # What this run is compared with: each row's last earlier result that did not fail.
    before: Column | None = None
    # The earlier steps' detours at the time of this run.
    after: Detours = frozenset()

    @property
    def has_failures(self) -> bool:
        return any(entry is not None and entry.status == "failed" for entry in self.entries)

    @cached_property
    def detours(self) -> Detours:
        """A detour changes which rows reach the later steps, even if those steps never read this one."""
        return frozenset(
            (row, entry.status, entry.goto)
            for row, entry in enumerate(self.entries)
            if entry is not None and (entry.goto or entry.status == "failed" or isinstance(entry, Withheld))
        )


class Columns(Draft):
    """A second draft with the same steps. Its input is the list of examples, and each step's result is a list.

    `Review` therefore finds the steps that are stale on the examples just as it finds those that are on the input.
    """

    def __init__(self, draft: Draft, inputs: list[Any]) -> None:
        super().__init__(f"examples of {draft.name}", draft.workspace)
        self.plan, self._draft = draft.plan, draft
        self.of: dict[str, Column] = {}
        # For each target: the version of its judge, and that judge's verdicts.
        self.verdicts: dict[Target, tuple[object, Verdicts]] = {}
        self.hold("input", inputs)

    @property
    def inputs(self) -> list[Any]:
        return self.input  # type: ignore[no-any-return]

    def review(self, until: str | None = None) -> Review:
        """First copies the steps and the pins from the real draft."""
        slots, detours = {}, Detours()
        for name, theirs in list(self._draft.slots.items()):
            slot = slots[name] = self.slots.get(name) or Slot(theirs.definition)
            column = self.of.get(name) if slot.outcome else None
            slot.redefine(theirs.definition)
            slot.pin = theirs.pin
            if column is not None and slot.pin is None:
                if column.after != detours and not slot.due:
                    slot.due = "other examples reach it now"
                detours |= column.detours
        self.lineup.slots = slots
        for name in self.of.keys() - slots.keys():
            self.of.pop(name, None)
        return super().review(until)

    def retype(self) -> bool:
        if converted := super().retype():
            for name, column in list(self.of.items()):
                if (outcome := self.slots[name].outcome) is not None:
                    pairs = zip(column.entries, outcome.entry.value, strict=True)
                    column.entries = [entry and replace(entry, value=value) for entry, value in pairs]
        return converted

    def store(self, name: str, column: Column, watch: Watch, due: str | None) -> None:
        """Store a step's results, with one outcome that depends on whatever the step used in any row."""
        slot, names = self.slots[name], list(self.slots)
        entries = [entry for entry in column.entries if entry]
        values = [NOTHING if entry is None else entry.value for entry in column.entries]
        # One log is enough to tell that two steps now send the same request.
        whole = Entry(name, "ok", values, log=next((log for entry in entries for log in entry.logs), None))
        whole.calls = [call for entry in entries for call in entry.calls]
        outcome = self.review(name).outcome(slot.definition, whole, entries, watch)
        earlier = [step for step in names[: names.index(name)] if self.slots[step].pin is None]
        column.after = Detours().union(*(self.of[step].detours for step in earlier))
        self.of[name], slot.outcome, slot.due, slot.loop = column, outcome, due, None
