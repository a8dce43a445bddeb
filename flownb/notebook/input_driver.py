"""Runs a draft's steps on its input, where effects are performed, text is streamed and chat steps follow a script."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from threading import Event
from typing import TYPE_CHECKING

from flownb.chat.script import Script
from flownb.core.errors import StepError, is_stop
from flownb.core.run import Run
from flownb.core.running.runner import advance, take_steps
from flownb.core.running.side_by_side import group_from
from flownb.core.scope import Scope
from flownb.core.step import Step
from flownb.core.trail import NOTHING, Entry, Trail
from flownb.dependencies.watching import Watch
from flownb.llm.gateway import gateway_of
from flownb.notebook.draft import Draft, Slot, StepProgress
from flownb.notebook.driver import StepDriver, carry_over
from flownb.notebook.magics.hints import cache_hint, goto_hints
from flownb.notebook.staleness.loops import noting_loop
from flownb.notebook.staleness.review import Review
from flownb.notebook.step_output import Output, capturing
from flownb.recording.records import EffectPolicy

if TYPE_CHECKING:
    from flownb.notebook.examples.driver import ExamplesDriver


class InputDriver(StepDriver):
    """A step's failure is stored on the trail, and then raised."""

    def __init__(self, draft: Draft, stop: Event | None = None) -> None:
        super().__init__(draft, draft, stop)
        self._hints: list[str] = []
        self._on_examples: ExamplesDriver | None = None

    @contextmanager
    def then_on_examples(
        self, again: Sequence[str] = (), until: str | None = None, *, failed_too: bool = False
    ) -> Iterator[None]:
        """Wraps a run on the input, and then runs the examples, even if a step failed on the input."""
        failure = None
        try:
            yield
        except StepError as error:
            failure = error
        if self.draft.examples is not None:
            from flownb.notebook.examples.driver import ExamplesDriver

            self._on_examples = ExamplesDriver(self.draft.examples, self.stop)
            self._on_examples.run(again, until, failed_too=failed_too)
        if failure is not None:
            raise failure

    def examples_summary(self, step: str | None = None) -> tuple[str, Sequence[str]]:
        return ("", ()) if self._on_examples is None else self._on_examples.summary(step)

    @property
    def notes(self) -> list[str]:
        refreshed = [f"Refreshed stale steps first: {', '.join(self.refreshed)}."] if self.refreshed else []
        return [*refreshed, *self._hints, *goto_hints(self.draft)]

    def step(self, name: str, *, fresh: bool = False, effects: bool = True) -> None:
        """Refresh the stale steps before a step, then run it. `fresh` asks the model again and repeats an effect."""
        policy: EffectPolicy = "repeat" if fresh else "perform"
        with self.workspace.one_run_at_a_time:
            slot = self.draft.slot(name)
            if slot.loop is not None and slot.pin is None:
                slot.due = slot.due or "its loop runs again"
            review = self.stale(before=name)
            if slot.pin is None:
                self._run([name], fresh, policy if effects else "replay", review)
                self._hints = cache_hint(self.draft.slot(name)) if self.stop is None else []

    def stale(self, *, before: str | None = None, failed_too: bool = False) -> Review:
        with self.workspace.one_run_at_a_time:
            self.draft.take_input_from_script()
            return super().stale(before=before, failed_too=failed_too)

    def everything(self, *, fresh: bool = False, until: str | None = None) -> None:
        """Run every step, stale or not, up to and including `until`."""
        with self.workspace.one_run_at_a_time:
            steps = self.draft.plan.steps_to_run(until=until)
            self.draft.take_input_from_script()
            for position, step in enumerate(steps):
                if position == 0 or not step.parallel:
                    self._run([member.name for member in group_from(steps, position)], fresh, "perform")

    def _run(
        self, names: list[str], fresh: bool = False, effects: EffectPolicy = "replay", review: Review | None = None
    ) -> None:
        """The steps start from the `review` of those before them. A Goto to an earlier step runs the whole loop."""
        draft = self.draft
        review = review or draft.review(names[0])
        trail = Trail()
        for entry in review.entries:
            carry_over(entry, trail)

        def take(step: Step, run: Run, trail: Trail) -> Entry:
            slot, step = draft.slots[step.name], self._prepare(step.name, review.now)
            slot.output = []
            self._show_progress(StepProgress(step.name))
            with self._capturing(slot.output), self._tracking_step(step.name):
                return advance(step, run, trail)

        run = self._start(names, fresh, effects)
        try:
            # Parallel steps stop capturing in any order, so an outer capture restores the real streams.
            with self._tracking_run(), self._capturing([]):
                take_steps(run, trail, take, len(review.entries))
        finally:
            draft.progress = None
            run.gateway.close()
            old = set(map(id, review.entries))
            self._store_all([entry for entry in trail.entries if id(entry) not in old], is_refresh=effects == "replay")
            self.workspace.notify()

    def _capturing(self, output: Output) -> AbstractContextManager[None]:
        """Only a panel's run captures output. A cell shows its own."""
        return capturing(output, self.workspace.shell) if self.stop else nullcontext()

    def _start(self, names: list[str], fresh: bool, effects: EffectPolicy) -> Run:
        draft = self.draft
        run = draft.plan.start(self._steps_up_to(names[-1]), draft.input, pins=draft.pins, fresh=fresh)
        if draft.runs_on_first_example and effects != "replay":
            effects = "withhold"
        run = run._replace(
            gateway=gateway_of(run)._replace(effects=effects),
            keeps_logs=True,
            later_steps=None,
            on_text=self._show_text if self.workspace.watchers else None,
            conversation=Script({names[0]: draft.lines(draft.slots[names[0]])}),
        )
        return self._stoppable(run)

    def _show_text(self, scope: Scope, text: str) -> None:
        progress, (*_, own) = self.draft.progress, scope.outwards()
        # Text from other items and from parallel steps would be interleaved, so it is left out.
        if progress is not None and progress.step == own.step_name and (own.item is None or own.item.position == 0):
            progress.text += text
            self.workspace.notify()

    def _store_all(self, entries: list[Entry], *, is_refresh: bool) -> None:
        by_step = {entry.step: entry for entry in entries}
        slots = [slot for slot in self.draft.slots.values() if slot.name in by_step]
        with noting_loop(self.draft.slots, {slot.name: [by_step[slot.name]] for slot in slots}):
            for slot in slots:
                if slot.pin is None:
                    self._store(slot, by_step[slot.name], is_refresh)

    def _store(self, slot: Slot, entry: Entry, is_refresh: bool) -> None:
        old = slot.outcome
        if is_refresh and old is not None and entry.error is not None and is_stop(entry.error):
            # The step was stopped and did not fail, so it stays stale and keeps its old value.
            if entry.earlier:
                slot.due = slot.due or "its loop was cut short"
            return
        review = self.draft.review(slot.name)
        watch = self._watches.get(slot.name) or Watch()  # a step that a Goto jumped over has none
        outcome = review.outcome(slot.definition, entry, [entry], watch)
        if old and old.entry.value is not NOTHING and old.fingerprint.digest != outcome.fingerprint.digest:
            slot.previous = old.entry.value
        slot.outcome, slot.loop, slot.due = outcome, None, self._outdated
        goes_back = entry.goto in (slot.name, *(before.step for before in review.entries))
        if entry.status == "stale" or goes_back:
            slot.due = "its loop was cut short"
        elif any(round.status == "failed" for round in entry.earlier):
            slot.due = "it failed in the first round, where a whole run would end"
