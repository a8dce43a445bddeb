"""All that flownb keeps for one kernel: its drafts, its stand-ins, its recording and the variable `ctx`.

IPython calls `before_cell` and `after_cell` around every cell. They make the drafts follow the page, so a step whose
cell is deleted or moved leaves its flow or moves in it. The magics and widgets reach everything else through here.
"""

from __future__ import annotations

import keyword
import logging
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Lock
from typing import TYPE_CHECKING, Any

from IPython.core.getipython import get_ipython

from flownb.core.context import FlowContext, scope_of, snapshot
from flownb.core.errors import UsageError
from flownb.core.scope import current_scope
from flownb.core.trail import Trail
from flownb.flow import Flow, plan_of
from flownb.notebook.background import RunLock
from flownb.notebook.draft import Draft
from flownb.notebook.live_plan import LivePlan
from flownb.notebook.page.cell_flows import move_between_flows
from flownb.notebook.page.cells import Cells
from flownb.notebook.page.effect_origins import EffectOrigins
from flownb.notebook.page.page import DEFAULT_FLOW, REPLACED
from flownb.notebook.staleness.own_changes import States, accept_changes, mutable_states
from flownb.notebook.staleness.page_diff import PageDiff
from flownb.notebook.staleness.review import Review
from flownb.notebook.staleness.variables import Variables
from flownb.notebook.tracebacks import short_errors
from flownb.providers.offline.yaml_tools import NOTEBOOK_STAND_INS
from flownb.recording.recording import NOTEBOOK_RECORDING
from flownb.recording.records import NOTEBOOK_ORIGINS, used
from flownb.recording.stores.opening import DEFAULT_PATH
from flownb.sources.records import Cell, StepSource
from flownb.tools.yaml_request import YamlRequest, read_stand_ins

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell


@dataclass
class StandIns:
    """One %%flowtools cell."""

    cell: Cell
    text: str
    requests: dict[str, YamlRequest]


class Workspace:
    def __init__(self, shell: InteractiveShell) -> None:
        self.shell = shell
        self.namespace: dict[str, Any] = shell.user_ns
        self.cells = Cells(shell)
        self.variables = Variables(self.namespace, self.cells)
        self.drafts: dict[str, Draft] = {}
        self._stand_ins: list[StandIns] = []
        self._origins = EffectOrigins(self)
        self._page_diff: PageDiff | None = None
        self._page_diff_made_at: object = None
        self._printed_notes: list[str] = []
        self.recording: Any = DEFAULT_PATH
        # Callbacks for when something may have changed. They are called often and from any thread, so must be quick.
        self.watchers: list[Callable[[], None]] = []
        self.one_run_at_a_time = RunLock(shell)
        self.running_steps = 0
        # For `flownb export`: a step's cell defines it, and does not run it.
        self.defining_only = False
        # Until a flow is named, settings go to this one.
        self.unnamed = Draft(DEFAULT_FLOW, self)
        self.current = self.unnamed
        self._flows_checked_at: object = None
        # The context that was last bound to the variable `ctx`, with its draft.
        self._published: tuple[Draft, FlowContext] | None = None
        self._publications = 0
        self._states_before: States = {}
        self._edits_before = 0
        self._lock = Lock()
        used.stores = {} if used.stores is None else used.stores
        self.share()

    @property
    def edits(self) -> int:
        """A count of the user's actions that may have made a step stale."""
        return self.cells.changes + self._publications

    @property
    def stand_ins(self) -> list[StandIns]:
        """The %%flowtools cells that the page shows, from the top. A later cell overrides an earlier one."""
        page = self.cells.page
        shown = [stand_ins for stand_ins in self._stand_ins if page.absence(stand_ins.cell) is None]
        positions = page.positions() if shown else {}
        return sorted(shown, key=lambda stand_ins: positions.get(page.place_of(stand_ins.cell), len(positions)))

    @property
    def page_diff(self) -> PageDiff:
        moment = (self.cells.page.version, self.cells.changes)
        if self._page_diff is None or self._page_diff_made_at != moment:
            self._page_diff, self._page_diff_made_at = PageDiff(self.cells, self._page_diff), moment
        return self._page_diff

    def share(self) -> None:
        """Put the recording and the stand-ins in the namespace, where flows look for them. `%reset` removes them."""
        self.namespace[NOTEBOOK_RECORDING] = self.recording
        self.namespace[NOTEBOOK_ORIGINS] = self._origins
        self.namespace[NOTEBOOK_STAND_INS] = {
            step: request for cell in self.stand_ins for step, request in cell.requests.items()
        }

    @contextmanager
    def command(self) -> Iterator[None]:
        """Wraps the work of every magic."""
        with short_errors(self.shell), self.variables.during_command():
            if (scope := current_scope.get()) is not None and scope.step is not None:
                raise UsageError(f"{scope.subject} runs a flownb magic. Move that line to a cell of its own.")
            self.share()
            yield

    def use(self, name: str) -> Draft:
        """Create a flow or switch to it, and bind it to its variable."""
        if not name.isidentifier() or keyword.iskeyword(name) or name == "ctx":
            raise UsageError(f"{name!r} cannot name a flow, which is also a variable. Choose a name such as 'orders'.")
        held = self.namespace.get(name)
        if name in self.namespace and not isinstance(held, Flow):
            raise UsageError(
                f"The variable {name} holds a {type(held).__name__}, which a flow would overwrite. "
                "Choose another name with `%flow use NAME`."
            )
        if draft := self._draft_in_variable(name):
            self.current = draft
            return draft
        if held is not None or name not in self.drafts:
            if self.current is self.unnamed:
                self.drafts[name], self.unnamed = self.unnamed, Draft(DEFAULT_FLOW, self)
            else:
                self.drafts[name] = Draft(name, self)
            self.drafts[name].variable = self.drafts[name].flow.name = name
            if held is not None:
                self._take_over(held, self.drafts[name])
        self.current = self.drafts[name]
        self.namespace[name] = self.current.flow
        return self.current

    def _draft_in_variable(self, variable: str) -> Draft | None:
        held = self.namespace.get(variable)
        plan = plan_of(held) if isinstance(held, Flow) else None
        return plan.draft if isinstance(plan, LivePlan) and plan.draft.workspace is self else None

    def draft_named(self, name: str) -> Draft | None:
        """The flow that `%flow use NAME` would switch to, if it exists."""
        return self._draft_in_variable(name) or self.drafts.get(name)

    def _take_over(self, flow: Flow, draft: Draft) -> None:
        """Copy a flow that was made in plain Python into a draft, so that cells can add to it."""
        plan = plan_of(flow)
        for part in ("name", "provider", "recording", "listeners", "input_type"):
            setattr(draft.plan, part, getattr(plan, part))
        draft.plan.scorers = {**plan.scorers}
        draft.hold("config", plan.config)
        draft.taken_over = True
        cell = Cell(self.cells.current.number, "")
        for step in plan.steps.values():
            draft.define(StepSource(step.name, step.kind, cell, made=step))

    def add_stand_ins(self, text: str, first_line: int) -> list[str]:
        cell = self.cells.current
        requests = read_stand_ins("\n" * (first_line - 1) + text, self.namespace)  # so that errors give the cell's line
        self.cells.page.replace_earlier_runs(cell)
        # Without cell ids, an edited cell looks like a new one. Drop an old cell if this one overrides all of it.
        kept = (old for old in self._stand_ins if old.cell.id or not old.requests.keys() <= requests.keys())
        self._stand_ins = [*kept, StandIns(cell, text, requests)]
        self.follow_page()
        return list(requests)

    def follow_page(self) -> None:
        """Bring the flows and the stand-ins into line with the page."""
        self.cells.page.read_file()
        moment = (self.cells.page.version, len(self.drafts))
        if self.cells.page.is_live and moment != self._flows_checked_at:
            self._flows_checked_at = moment
            move_between_flows(self)
        for draft in list(self.drafts.values()):
            draft.follow()
        self._stand_ins = [old for old in self._stand_ins if self.cells.page.absence(old.cell) != REPLACED]
        self.share()

    def adopt_order(self, draft: Draft) -> list[str]:
        """Follow the page. Without the extension, returns a note if the saved file moved a step or is missing."""
        self.follow_page()
        page, moved = self.cells.page, draft.lineup.reordered
        draft.lineup.reordered = False
        if page.lost_its_file:
            name = os.path.basename(page.path or "")
            return [
                f"This notebook is no longer saved as {name}, so flownb cannot see cells that are moved or inserted. "
                "Close it, shut down its kernel and open it again."
            ]
        if moved and page.has_listing and not page.is_live:
            return [f"Took the order from the saved notebook: {' → '.join(draft.slots)}."]
        return []

    def print_page_notes(self, draft: Draft) -> None:
        """Warn, once each, of differences between the page and the flow. A run from Python shows no trail."""
        moved = self.adopt_order(draft)
        notes = [*draft.left_out(), *self.page_diff.notes(draft)]
        for note in (*moved, *(note for note in notes if note not in self._printed_notes)):
            print(f"flownb: {note}", file=sys.stderr)
        self._printed_notes = notes

    def publish(self, draft: Draft) -> Review:
        """After an edit or a run: bind `ctx` to the draft's latest context, and tell the watchers."""
        self._publications += 1
        self.variables.forget(cached=())
        if draft in self.drafts.values():
            self.namespace.setdefault(draft.variable, draft.flow)  # after `%reset`
        review = draft.shown()
        self._bind(draft, draft.context(review))
        self.notify()
        return review

    def _bind(self, draft: Draft, ctx: FlowContext) -> None:
        self._published, self.namespace["ctx"] = (draft, ctx), ctx

    def notify(self) -> None:
        for watcher in list(self.watchers):
            try:
                watcher()
            except Exception:
                logging.getLogger("flownb").exception("A view could not be updated.")

    @contextmanager
    def steps_running(self, reached: Iterable[str] | None = None) -> Iterator[None]:
        """Wraps any run of steps, whose own changes make no step stale. They can change only `reached`, if given."""
        with self._lock:
            self.running_steps += 1
            if self.running_steps == 1:
                self._states_before, self._edits_before = self._mutable_states(), self.edits
        try:
            yield
        finally:
            with self._lock:
                self.running_steps -= 1
                self.variables.forget(reached)
                # If a cell ran while a panel's thread was running steps, that cell may have made the changes.
                if self.running_steps == 0 and self.edits == self._edits_before:
                    accept_changes(self._states_before, self._mutable_states())

    def _mutable_states(self) -> States:
        return mutable_states(list(self.drafts.values()), self.variables.now())

    def up_to_date(self, ctx: FlowContext) -> FlowContext:
        """The notebook's own `ctx` with its stale steps marked as of now. Any other context is returned unchanged."""
        if self._published is None or ctx is not self._published[1]:
            return ctx
        with self.variables.during_command():
            review = self._published[0].shown()
        return snapshot(scope_of(ctx).run, Trail(review.entries, dict(review.asked)))

    def before_cell(self, info: Any) -> None:
        cell = self.cells.begin(info)
        self.follow_page()
        if name := self.cells.page.flow_above(cell):
            self.current = self.draft_named(name) or self.unnamed
        # Marking steps means reading every variable that they reach, so only a cell that asks pays for it.
        if (published := self._bound()) and re.search(r"\bctx\.(trail|to_frame)\b", cell.source):
            self._bind(published[0], self.up_to_date(published[1]))

    def after_cell(self, result: Any) -> None:
        self.cells.end(result)
        self.variables.now()  # drops the cached fingerprints, which would keep deleted values alive
        self.after_change()

    def after_change(self) -> None:
        """After a cell has run or the page has changed: bring the flows, `ctx` and the views up to date."""
        self.follow_page()
        if published := self._bound():
            draft, scope = published[0], scope_of(published[1])
            steps = [entry.step for entry in scope.entries if entry.status != "orphaned"]
            if draft.retype() or steps != list(draft.slots):
                self.publish(draft)
            else:  # a new snapshot, so that a cell's own `ctx.llm` calls replay when it is run again
                self._bind(draft, snapshot(scope.run, scope.trail))
        self.notify()

    def _bound(self) -> tuple[Draft, FlowContext] | None:
        """The published draft and context, unless the user has assigned something else to `ctx`."""
        return self._published if self._published and self.namespace.get("ctx") is self._published[1] else None


def current_workspace() -> Workspace:
    """The running shell's workspace. The extension is loaded first if the notebook has not loaded it."""
    shell: Any = get_ipython()
    if shell is None:
        raise UsageError("This works in a notebook or in IPython. In a module, use Flow and its methods.")
    if "FlowMagics" not in shell.magics_manager.registry:
        shell.extension_manager.load_extension("flownb")
    workspace: Workspace = shell.magics_manager.registry["FlowMagics"].workspace
    return workspace
