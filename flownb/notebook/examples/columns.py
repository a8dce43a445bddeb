"""Each step's results on all examples, and whether they are up to date."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from flownb.batch.results.target import Target
from flownb.core.scope import StepLog
from flownb.core.trail import NOTHING, Entry
from flownb.dependencies.watching import Watch
from flownb.evaluation.scoring import Score
from flownb.evaluation.withheld import Withheld
from flownb.notebook.draft import Draft, Slot
from flownb.notebook.staleness.review import Review
from flownb.notebook.step_output import Output

Detours = frozenset[tuple[int, str, str | None]]


@dataclass(eq=False)
class Column:
    """One run of a step on all examples. A row that did not finish has no entry."""

    entries: Sequence[Entry | None]
    outputs: Sequence[Output] = ()
    dry: bool = False
    # The run that it is compared with.
    before: Column | None = None
    # For each target, a judge's scores, with the mark of that judge.
    verdicts: dict[Target, tuple[object, Sequence[Score]]] = field(default_factory=dict)
    # The detours of the steps before it, when it ran.
    after: Detours = frozenset()

    @cached_property
    def detours(self) -> Detours:
        """Where a row did not simply go on. That concerns the later steps, whether or not they read this one."""
        rows = ((row, entry) for row, entry in enumerate(self.entries) if entry is not None)
        odd = ((row, one) for row, one in rows if one.goto or one.status == "failed" or isinstance(one, Withheld))
        return frozenset((row, entry.status, entry.goto) for row, entry in odd)


class Columns(Draft):
    """A draft's twin, whose input is the list of examples and whose results are lists. It goes stale alike."""

    def __init__(self, draft: Draft, inputs: list[Any]) -> None:
        super().__init__(f"examples of {draft.name}", draft.workspace)
        self.plan, self._draft = draft.plan, draft
        self.of: dict[str, Column] = {}
        self.hold("input", inputs)

    def review(self, until: str | None = None) -> Review:
        slots, detours = {}, Detours()
        for name, theirs in list(self._draft.slots.items()):
            slot = slots[name] = self.slots.get(name) or Slot(theirs.definition)
            column = self.of.get(name) if slot.outcome else None
            slot.take(theirs.definition)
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
        if moved := super().retype():
            for name, column in list(self.of.items()):
                if (outcome := self.slots[name].outcome) is not None:
                    pairs = zip(column.entries, outcome.entry.value, strict=True)
                    column.entries = [entry and replace(entry, value=value) for entry, value in pairs]
        return moved

    def store(self, name: str, column: Column, watch: Watch, due: str | None) -> None:
        """The step has used whatever it used in any row."""
        slot, log = self.slots[name], StepLog()
        logs = [one.log for entry in column.entries if entry for one in (*entry.earlier, entry) if one.log]
        log.reads = {read for own in logs for read in own.reads}
        log.providers = list(
            {(step, id(named)): (step, named) for own in logs for step, named in own.providers}.values()
        )
        log.asked = logs[0].asked if logs else {}  # one row is enough to tell that two steps now ask the same
        whole = Entry(name, "ok", [NOTHING if entry is None else entry.value for entry in column.entries], log=log)
        whole.calls = [call for entry in column.entries if entry for call in entry.calls]
        outcome = self.review(name).outcome(slot.definition, whole, watch)
        earlier = [one for one in list(self.slots)[: list(self.slots).index(name)] if self.slots[one].pin is None]
        column.after = Detours().union(*(self.of[one].detours for one in earlier))
        self.of[name], slot.outcome, slot.due, slot.loop = column, outcome, due, None
