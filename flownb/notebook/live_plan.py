"""The Plan behind the Flow that `%flow use` binds.

Its steps are those of a draft, rebuilt from the notebook's current variables before each run. Pins do not apply to it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from flownb.core.errors import UsageError
from flownb.core.scope import current_scope
from flownb.core.step import Step
from flownb.notebook.magics.arguments import evaluate
from flownb.notebook.staleness.batches import FlowChanges
from flownb.notebook.staleness.reached import checked_variables_of
from flownb.notebook.staleness.shots import digests_of_shots
from flownb.notebook.tracebacks import short_errors
from flownb.plan import Plan, Scoring
from flownb.sources.records import StepSource
from flownb.values.kinds import is_instance

if TYPE_CHECKING:
    from flownb.notebook.draft import Draft


class LivePlan(Plan):
    def __init__(self, name: str, draft: Draft) -> None:
        super().__init__(name, namespace=draft.workspace.namespace)
        self.draft = draft

    def add(self, step: Step) -> None:
        """A cell that calls `flow.step` may run twice, so a second step of the same name replaces the first."""
        self.draft.define(StepSource(step.name, step.kind, self.draft.workspace.cells.current, made=step))

    def steps_to_run(self, named: Iterable[str] = (), until: str | None = None) -> list[Step]:
        self._rebuild()
        return super().steps_to_run(named, until)

    @contextmanager
    def running(self, *, turn: bool = False) -> Iterator[None]:
        draft, workspace = self.draft, self.draft.workspace
        if turn:  # a chat panel takes turns on its own thread, while any cell may be running
            with workspace.steps_running():
                yield
            return
        with short_errors(workspace.shell), workspace.variables.during_command():
            if not workspace.running_steps:
                workspace.print_page_notes(draft)
                now = workspace.variables.now()
                for slot in draft.slots.values():
                    checked_variables_of(slot.definition, draft.slots, now)
            with workspace.steps_running():
                yield

    @contextmanager
    def running_on(self, data: Any, options: Mapping[str, Any]) -> Iterator[None]:
        with self.running():
            if is_instance(data, "pandas.api.typing", "DataFrameGroupBy"):
                data = data.head(0)
            if self.draft.examples and "column" not in options and is_instance(data, "pandas", "DataFrame"):
                self.draft.examples.check_whole_rows(data.columns, hidden=options.get("expected"))
            yield

    def make_batch(self, make: Callable[[], Any], options: Mapping[str, Any]) -> Any:
        from flownb.batch.results.batch import follow_changes

        if current_scope.get() is not None:  # a batch that a step makes goes stale with that step
            return make()
        changes = FlowChanges(self.draft, options)
        batch = make()
        changes.finish()
        follow_changes(batch, changes)
        return batch

    def held_out_share(self) -> float | None:
        examples = self.draft.latest_examples
        return None if examples is None else examples.holdout

    def variables(self) -> set[str]:
        return {name for slot in self.draft.slots.values() for name in slot.definition.names}

    def fingerprint_parts(self, namespace: Mapping[str, Any]) -> tuple[Any, set[str]]:
        parts, names = super().fingerprint_parts(namespace)
        shots = digests_of_shots(self.draft.slots.values())
        return (parts, shots) if shots else parts, names

    def scoring(self, name: str) -> Scoring:
        """How a step or a field is scored now. What `%flow score` was given is evaluated again."""
        scoring = self.scorers[name]
        if scoring.source is not None:
            from flownb.evaluation.judge import checked_scoring

            scorer = checked_scoring(evaluate(scoring.source, self.namespace, "%flow score")).scorer
            scoring = self.scorers[name] = replace(scoring, scorer=scorer)
        return scoring

    def copy(self) -> Plan:
        self._rebuild()
        return super().copy()

    def _rebuild(self) -> None:
        self.steps = {name: slot.definition.rebuild() for name, slot in self.draft.slots.items()}
        for name in list(self.scorers):
            with suppress(UsageError):  # a scorer that is gone must not stop a run, and the examples report it
                self.scoring(name)
