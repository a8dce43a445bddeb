"""Chooses which of a draft's steps run, and tracks what they use while they do.

`InputDriver` executes the steps as one run on the calling thread, where a failed step holds up only those that read it.
`ExamplesDriver` executes them as a batch, where a failed step ends its row. Both start from stored results.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import takewhile
from threading import Event

from flownb.calls.open_call import both
from flownb.core.errors import StepError
from flownb.core.run import Run
from flownb.core.running.places import count_asked
from flownb.core.running.side_by_side import group_from
from flownb.core.step import Step
from flownb.core.trail import Entry, Trail
from flownb.dependencies.needs import note_databases
from flownb.dependencies.watching import Watch, watching
from flownb.llm.gateway import gateway_of
from flownb.notebook.background import unless_stopped
from flownb.notebook.draft import Draft, StepProgress
from flownb.notebook.staleness.reached import checked_variables_of
from flownb.notebook.staleness.review import Review
from flownb.notebook.staleness.variables import VariablesNow


class StepDriver(ABC):
    """Serves one request to run steps, such as a cell or a click."""

    def __init__(self, draft: Draft, results: Draft, stop: Event | None) -> None:
        """`results` stores the outcomes: the draft itself for the input, and its `Columns` for the examples."""
        self.draft, self.workspace, self._results = draft, draft.workspace, results
        # A panel's Stop button sets this. The run then ends before its next step, or in the middle of a call.
        self.stop = stop
        # The stale steps that have run again, and the step whose refresh raised an error.
        self.refreshed: list[str] = []
        self.stuck_at: str | None = None
        # For each step of the latest run: the files that it used in all its rounds, and the variables that it reaches.
        self._watches: dict[str, Watch] = {}
        self._variables: dict[str, list[str]] = {}
        self._executed: set[str] = set()
        # Why the latest run's results are stale already, if they are.
        self._outdated: str | None = None

    @abstractmethod
    def _run(self, names: list[str]) -> None:
        """Run one step, or a group of parallel steps, and store the results."""

    def stale(self, *, before: str | None = None, failed_too: bool = False) -> Review:
        """Run the stale steps before the named step, or all of them. Returns the review afterwards.

        The flow is reviewed again after each step, so a step does not run if the results that it read are unchanged.
        """
        with self.workspace.one_run_at_a_time:
            self._results.expire_unfollowed(before, self.refreshed)
            while True:
                review = self._results.review(before)
                names = self._next_group(review, failed_too)
                if not names:
                    return review
                try:
                    self._run(names)
                except BaseException as error:
                    self.stuck_at = error.step if isinstance(error, StepError) else names[0]
                    raise
                self.refreshed += names

    def _next_group(self, review: Review, failed_too: bool) -> list[str]:
        """The first step that must run, and the steps parallel to it that must run too."""
        due = [e.step for e in review.entries if e.step in review.due or (failed_too and e.status == "failed")]
        due = [name for name in due if name not in self.refreshed]
        if not due:
            return []
        steps = self.draft.plan.steps
        group = group_from(list(steps.values()), list(steps).index(due[0]))
        return list(takewhile(lambda name: name in due, (step.name for step in group)))

    def _steps_up_to(self, name: str) -> list[Step]:
        """The steps of a run that ends at the named one. The earlier steps are there for a Goto to go back to."""
        steps = self.draft.plan.steps
        return list(steps.values())[: list(steps).index(name) + 1]

    @contextmanager
    def _tracking_run(self) -> Iterator[None]:
        """Wraps one run. Afterwards, the variables that its steps may have changed are fingerprinted again."""
        self._watches, self._variables, self._executed = {}, {}, set()
        edits, reached = self.workspace.edits, list[str]()
        with self.workspace.steps_running(reached):
            try:
                yield
            finally:
                reached += [variable for name in list(self._executed) for variable in self._variables[name]]
                self._outdated = None if self.workspace.edits == edits else "the notebook changed while it ran"

    def _prepare(self, name: str, now: VariablesNow) -> Step:
        """Build a step from the notebook's current variables, and note those that it reaches."""
        slot = self.draft.slots[name]
        step = self.draft.plan.steps[name] = slot.definition.rebuild()
        self._variables[name] = [] if slot.pin else checked_variables_of(slot.definition, self.draft.slots, now)
        note_databases(map(now.at, self._variables[name]), self._watches.setdefault(name, Watch()))
        return step

    def _tracking_step(self, name: str) -> AbstractContextManager[object]:
        """Wraps each execution of a prepared step, to note the files that it uses."""
        self._executed.add(name)
        return watching(self._watches[name])

    def _stoppable(self, run: Run) -> Run:
        if self.stop is None:
            return run
        gateway = gateway_of(run)
        return run._replace(stop=self.stop, gateway=gateway.staged(send=both(unless_stopped, gateway.stages.send)))

    def _show_progress(self, progress: StepProgress | None) -> None:
        self.draft.progress = progress
        self.workspace.notify()


def carry_over(entry: Entry, trail: Trail) -> None:
    """Put a stored entry on a trail, as if its step had just run there."""
    trail.add(entry)
    if entry.earlier:
        trail.rounds[entry.step] = sum(round.status != "skipped" for round in entry.earlier)
    for log in entry.logs:
        count_asked(trail.asked, log)
