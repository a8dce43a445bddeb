"""Chooses which of a draft's steps run, and keeps what comes of them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from itertools import takewhile
from threading import Event
from typing import TYPE_CHECKING

from flownb.calls.open_call import both
from flownb.chat.script import Script
from flownb.core.errors import StepError, is_stop
from flownb.core.run import Run
from flownb.core.running.runner import advance, take_steps
from flownb.core.running.side_by_side import group_from
from flownb.core.scope import Scope, StepLog
from flownb.core.step import Step
from flownb.core.trail import NOTHING, Entry, Trail
from flownb.dependencies.needs import note_databases
from flownb.dependencies.watching import Watch, watching
from flownb.llm.gateway import gateway_of
from flownb.notebook.background import unless_stopped
from flownb.notebook.draft import Draft, Slot, StepProgress
from flownb.notebook.magics.hints import cache_hint, goto_hints
from flownb.notebook.staleness.loops import tie_together
from flownb.notebook.staleness.reached import checked_variables_of
from flownb.notebook.staleness.review import Review
from flownb.notebook.step_output import Output, keeping
from flownb.recording.records import EffectPolicy

if TYPE_CHECKING:
    from flownb.notebook.examples.driver import ExamplesDriver


@dataclass
class InputDriver:
    """One request to run steps. A failure is raised, after it has been entered on the trail."""

    draft: Draft
    # Given for a panel's run. Once it is set, the run ends before its next step, or in the middle of a call.
    stop: Event | None = None
    # The stale steps that have been run again along the way, and the one at which that ended in an error.
    refreshed: list[str] = field(default_factory=list)
    stuck_at: str | None = None
    _hints: list[str] = field(default_factory=list)
    # The files that each step of the latest run has used, in all its rounds.
    _watches: dict[str, Watch] = field(default_factory=dict)
    _on_examples: ExamplesDriver | None = None

    @contextmanager
    def then_on_examples(self, again: Sequence[str] = (), until: str | None = None) -> Iterator[None]:
        """Around a run on the input. The examples, if any, follow it even if a step has failed for that one input."""
        failure = None
        try:
            yield
        except StepError as error:
            failure = error
        if self.draft.examples is not None:
            from flownb.notebook.examples.driver import ExamplesDriver

            self._on_examples = ExamplesDriver(self.draft.examples, self.stop)
            self._on_examples.run(again, until)
        if failure is not None:
            raise failure

    def examples_summary(self, step: str | None = None) -> tuple[str, Sequence[str]]:
        return ("", ()) if self._on_examples is None else self._on_examples.summary(step)

    @property
    def notes(self) -> list[str]:
        refreshed = [f"Refreshed stale steps first: {', '.join(self.refreshed)}."] if self.refreshed else []
        return [*refreshed, *self._hints, *goto_hints(self.draft)]

    def step(self, name: str, *, fresh: bool = False, effects: bool = True) -> None:
        """Refresh what is stale before a step, then run it. With `fresh`, it asks anew and repeats its effect."""
        with self.draft.workspace.one_run_at_a_time:
            slot = self.draft.slot(name)
            if slot.loop is not None and slot.pin is None:
                slot.due = slot.due or "its loop runs again"
            review = self.stale(before=name)
            if slot.pin is None:
                self._run([name], fresh, "replay" if not effects else "repeat" if fresh else "perform", review)
                self._hints = cache_hint(self.draft.slot(name)) if self.stop is None else []

    def stale(self, *, before: str | None = None, failed_too: bool = False) -> Review:
        """Run the stale steps, and give the review after that.

        A step that only read a stale one is spared if that one comes out the same.
        """
        with self.draft.workspace.one_run_at_a_time:
            self.draft.hear_first_line()
            self.draft.expire_unfollowed(before, self.refreshed)
            while names := self._next_due(review := self.draft.review(before), failed_too):
                try:
                    self._run(names, False, "replay")
                except BaseException as error:
                    self.stuck_at = error.step if isinstance(error, StepError) else names[0]
                    raise
                self.refreshed += names
            return review

    def everything(self, *, fresh: bool = False, until: str | None = None) -> None:
        with self.draft.workspace.one_run_at_a_time:
            steps = self.draft.plan.steps_to_run(until=until)
            self.draft.hear_first_line()
            for position, step in enumerate(steps):
                if not (step.parallel and position):
                    self._run([one.name for one in group_from(steps, position)], fresh, "perform")

    def _next_due(self, review: Review, failed_too: bool) -> list[str]:
        """The first step that must run, with those that must too and start with it."""
        due = (e.step for e in review.entries if e.step in review.due or (failed_too and e.status == "failed"))
        wanted = [name for name in due if name not in self.refreshed]
        steps = self.draft.plan.steps
        group = group_from(list(steps.values()), list(steps).index(wanted[0])) if wanted else ()
        return list(takewhile(wanted.__contains__, (step.name for step in group)))

    def _run(self, names: list[str], fresh: bool, effects: EffectPolicy, review: Review | None = None) -> None:
        """Run a step, or several side by side, on the `review` of those before them. A Goto back runs its loop."""
        draft, workspace = self.draft, self.draft.workspace
        review, self._watches = review or draft.review(names[0]), {}
        trail, reached = Trail(review.entries, dict(review.asked)), []
        trail.rounds = {one.step: one.rounds - (one.status != "skipped") for one in review.entries if one.earlier}

        def take(step: Step, run: Run, trail: Trail) -> Entry:
            slot = draft.slots[step.name]
            definition = slot.definition
            step = draft.plan.steps[step.name] = definition.rebuild()
            reached.extend(variables := checked_variables_of(definition, draft.slots, review.now))
            note_databases(map(review.now.at, variables), watch := self._watches.setdefault(step.name, Watch()))
            draft.progress, slot.output = StepProgress(step.name), []
            workspace.notify()
            with self._keeping(slot.output), watching(watch):
                return advance(step, run, trail)

        run = self._start(len(review.entries) + len(names), draft.slots[names[0]], fresh, effects)
        edits = workspace.edits
        try:
            with workspace.steps_running(reached), self._keeping([]):  # parallel steps leave theirs in any order
                take_steps(run, trail, take, len(review.entries))
        finally:
            draft.progress = None
            run.gateway.close()
            before = set(map(id, review.entries))
            new = [entry for entry in trail.entries if id(entry) not in before]
            self._keep_all(new, workspace.edits == edits, effects != "replay")
            workspace.notify()

    def _keeping(self, output: Output) -> AbstractContextManager[None]:
        return keeping(output, self.draft.workspace.shell) if self.stop else nullcontext()

    def _start(self, steps: int, first: Slot, fresh: bool, effects: EffectPolicy) -> Run:
        draft = self.draft
        pins = {name: slot.pin.entry.value for name, slot in draft.slots.items() if slot.pin}
        run = draft.plan.start(list(draft.plan.steps.values())[:steps], draft.input, pins=pins, fresh=fresh)
        withheld = draft.runs_on_first_example and effects != "replay"
        gateway = gateway_of(run)._replace(effects="withhold" if withheld else effects)
        return run._replace(
            gateway=gateway.staged(send=both(unless_stopped, gateway.stages.send)) if self.stop else gateway,
            keeps_logs=True,
            later_steps=None,
            stop=self.stop,
            on_text=self._hear if draft.workspace.watchers else None,
            conversation=Script({first.name: draft.lines(first)}),
        )

    def _hear(self, scope: Scope, text: str) -> None:
        progress, (*_, own) = self.draft.progress, scope.outwards()
        # The words of other items, and of steps that run beside it, would come mixed.
        if progress is not None and progress.step == own.step_name and (own.item is None or own.item.position == 0):
            progress.text += text
            self.draft.workspace.notify()

    def _keep_all(self, entries: list[Entry], undisturbed: bool, asked_for: bool) -> None:
        slots = self.draft.slots
        ran = {entry.step: entry for entry in entries}
        kept = [slot for name, slot in slots.items() if name in ran]
        earlier = [slot.loop for slot in kept if slot.loop is not None and ran[slot.name].earlier]
        for slot in kept:
            if slot.pin is None:
                self._keep(slot, ran[slot.name], undisturbed, asked_for)
        if any(entry.earlier for entry in entries):
            tie_together(slots, [slot.name for slot in kept], earlier)

    def _keep(self, slot: Slot, entry: Entry, undisturbed: bool, asked_for: bool) -> None:
        if entry.error is not None and is_stop(entry.error) and slot.outcome is not None and not asked_for:
            slot.due = slot.due or ("its loop was cut short" if entry.earlier else None)
            return  # it was cut short rather than wrong, so it stays stale, with its old value
        entry.log = entry.log or StepLog()  # a Goto has passed it over
        review = self.draft.review(slot.name)
        watch = self._watches.get(slot.name) or Watch()
        outcome = review.outcome(slot.definition, entry, watch)
        for round in entry.earlier:
            outcome.used.update(review.outcome(slot.definition, replace(round, log=round.log or StepLog()), watch).used)
        old = slot.outcome
        if old and old.entry.value is not NOTHING and old.fingerprint.digest != outcome.fingerprint.digest:
            slot.previous = old.entry.value
        slot.outcome, slot.loop = outcome, None
        slot.due = None if undisturbed else "the notebook changed while it ran"
        if entry.status == "stale" or entry.goto in (slot.name, *(before.step for before in review.entries)):
            slot.due = "its loop was cut short"
        elif any(round.status == "failed" for round in entry.earlier):
            slot.due = "it failed in the first round, where a whole run would end"
