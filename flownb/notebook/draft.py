"""A draft: one flow as a notebook holds it, with its example input, its pins and each step's latest outcome."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

from flownb.chat.script import checked_lines, lines_said
from flownb.core.context import FlowContext, snapshot
from flownb.core.errors import UsageError, suggest
from flownb.core.trail import NOTHING, Entry, Trail
from flownb.flow import flow_of
from flownb.llm.actions import ChatAction
from flownb.notebook.definitions import Definition
from flownb.notebook.live_plan import LivePlan
from flownb.notebook.magics.arguments import evaluate
from flownb.notebook.page.cell_text import is_magic_cell
from flownb.notebook.page.lineup import Lineup, Move
from flownb.notebook.staleness.loops import Loop, stale_with_their_loops
from flownb.notebook.staleness.reached import checked_variables_of
from flownb.notebook.staleness.retyping import Retyper, redefined
from flownb.notebook.staleness.review import Outcome, Review
from flownb.plan import as_config
from flownb.providers.choice import check
from flownb.sources.records import Expression, StepSource
from flownb.values.copies import own_copy

if TYPE_CHECKING:
    from flownb.notebook.examples.examples import Examples
    from flownb.notebook.examples.shots import DraftShots
    from flownb.notebook.step_output import Output
    from flownb.notebook.talk import Talk
    from flownb.notebook.workspace import Workspace
    from flownb.shots.shots import Shots

Setting = Literal["input", "config", "provider"]


@dataclass
class Slot:
    """One step of a draft. It keeps the step's outcome and pin while its definition is replaced."""

    definition: Definition
    outcome: Outcome | None = None
    pin: Outcome | None = None
    # The value before the latest one.
    previous: Any = NOTHING
    # Why the step must run again, even if none of its dependencies has changed.
    due: str | None = "has not run yet"
    was_told_of_cache: bool = False
    # What the step printed and displayed, if a panel ran it last.
    output: Output = field(default_factory=list)
    # What the person said to the step in a chat panel. This is its script if it has no --say.
    said: list[str] = field(default_factory=list)
    # The loop that the step last ran in. The outcome is then that of the last round.
    loop: Loop | None = None

    @property
    def name(self) -> str:
        return self.definition.source.name

    @property
    def result_digest(self) -> str | None:
        outcome = self.pin or self.outcome
        return outcome.fingerprint.digest if outcome else None

    def redefine(self, definition: Definition) -> None:
        is_same = definition is self.definition or definition.source.reads_like(self.definition.source)
        if self.outcome is not None and not is_same:
            self.due = "its cell changed"
        self.definition = definition


@dataclass
class StepProgress:
    """The step that is running, and the text that its model has sent so far."""

    step: str
    text: str = ""


class Draft:
    """Edits only mark steps as stale, and a `StepDriver` runs them. Call `Workspace.publish` after either."""

    def __init__(self, name: str, workspace: Workspace) -> None:
        self.workspace = workspace
        # The variable that holds the flow. A flow that was made in plain Python may have another name.
        self.variable = name
        self.plan = LivePlan(name, self)
        self.flow = flow_of(self.plan)
        self.lineup = Lineup(workspace.cells.page)
        self.input: Any = None
        self.settings: dict[Setting, Expression] = {}
        now = workspace.variables.now()
        self.fingerprints = {"input": now.of(None), "config": now.of({})}
        self.progress: StepProgress | None = None
        self.examples: Examples | None = None
        # Like `examples`, but kept after `%flow examples off`, which must not change the steps' shots.
        self.latest_examples: Examples | None = None
        self._shots: DraftShots | None = None
        # The latest conversation that was finished in a chat panel. An export turns it into the chat steps' script.
        self.talk: Talk | None = None
        # Whether `%flow use` has named the flow, and whether it was a plain Flow before that.
        self.is_named = False
        self.taken_over = False
        # The input settings that flownb chose itself: a script's first line, and the first example.
        self._first_line: Expression | None = None
        self._first_example: Expression | None = None

    @property
    def name(self) -> str:
        return self.flow.name

    @property
    def slots(self) -> dict[str, Slot]:
        """The steps that are on the page, in order."""
        return self.lineup.slots

    @property
    def inputs(self) -> Sequence[Any]:
        """The inputs that the steps' outcomes are for."""
        return [self.input]

    @property
    def pins(self) -> dict[str, Any]:
        return {name: slot.pin.entry.value for name, slot in self.slots.items() if slot.pin}

    def shown(self) -> Review:
        """The review that the user sees. It also marks steps whose cells differ from what ran, and lists orphans."""
        review = self.review()
        orphans = (Entry(name, "orphaned", note=why) for name, why in self.lineup.absences().items())
        review.entries = [*self.workspace.page_diff.marked(self, review.entries), *orphans]
        return review

    def left_out(self) -> list[str]:
        return [f"Step {name!r} is left out, because {why}." for name, why in self.lineup.absences().items()]

    def review(self, until: str | None = None) -> Review:
        """The trail as it stands now, with stale steps marked: all of it, or the part before a step."""
        self.retype()
        now, looped = self.workspace.variables.now(), dict[str, str]()
        while any(slot.loop for slot in self.slots.values()):  # one loop going stale may take a later one with it
            found = stale_with_their_loops(self.slots, Review(self, now, looped).until())
            if found.keys() <= looped.keys():
                break
            looped = found | looped
        return Review(self, now, looped).until(until)

    def expire_unfollowed(self, before: str | None = None, spared: Sequence[str] = ()) -> None:
        """At the start of a refresh: make the steps due that read files which flownb cannot track."""
        if any(slot.outcome and slot.outcome.unfollowed for slot in self.slots.values()):
            for name, note in self.review(before).unfollowed.items():
                if name not in spared:
                    self.slots[name].due = note

    def context(self, review: Review) -> FlowContext:
        return snapshot(self.plan.start((), self.input), Trail(review.entries, dict(review.asked)))

    def slot(self, name: str) -> Slot:
        if name in self.lineup.orphans:
            why = self.lineup.absences()[name]
            raise UsageError(f"Step {name!r} is not in the flow, because {why}. Bring its cell back, and run it.")
        if name not in self.slots:
            raise UsageError(f"Flow {self.name!r} has no step {name!r}.{suggest(name, self.slots, 'Its steps')}")
        return self.slots[name]

    def examples_in_use(self) -> Examples:
        if self.examples is None:
            raise UsageError(f"Flow {self.name!r} has no examples. Set some first: %flow examples DATA")
        return self.examples

    def shots_for(self, step: str, count: int) -> Shots:
        from flownb.notebook.examples.shots import DraftShots

        self._shots = self._shots or DraftShots(self)
        return self._shots.of(step, count)

    def set(self, setting: Setting, code: str) -> None:
        """Set the input, the config or the provider to the value of some Python source. The input may be `--row N`."""
        if setting == "input" and (row := re.match(r"--row\b[\s=]*([^#]*)", code)):
            examples = self.examples_in_use()
            value = examples.inputs[examples.row(row[1].strip())]
        else:
            value = evaluate(code, self.workspace.namespace, f"%flow {setting}")
        if setting == "provider":
            self.plan.provider = check(value)
        else:
            self.hold(setting, own_copy(value) if setting == "input" else as_config(value))
        self.settings[setting] = Expression(code.strip(), self.workspace.cells.current)

    def take_first_example(self) -> None:
        """Use the first example as the input, because the user has set none. A held-out row is not to be shown."""
        held_out = self.examples_in_use().held_out
        self.set("input", f"--row {held_out.index(False) if False in held_out else 0}")
        self._first_example = self.settings["input"]

    @property
    def runs_on_first_example(self) -> bool:
        return self._first_example is not None and self.settings.get("input") is self._first_example

    def lines(self, slot: Slot) -> list[str]:
        """A chat step's script: what the person says, from --say or else from a chat panel."""
        if (code := slot.definition.source.say) is None:
            return slot.said
        return checked_lines(evaluate(code, self.workspace.namespace, f"Step {slot.name!r}, --say"))

    def take_input_from_script(self) -> None:
        """Use the script's first line as the input, as a session does, unless `%flow input` has set another."""
        if self.settings.get("input") is not self._first_line:
            return
        scripted = next((slot for slot in self.slots.values() if slot.definition.source.say or slot.said), None)
        with suppress(UsageError):  # the step reports a mistake in --say when it runs
            if scripted and (lines := self.lines(scripted)):
                self.set("input", repr(lines[0]))
                self._first_line = self.settings["input"]

    def input_notes(self, slot: Slot) -> list[str]:
        """A note for the step that receives the first message, if `%flow input` is not that message."""
        for first in self.slots.values():
            if first.outcome and (lines := lines_said([first.outcome.entry])):
                if first is slot and not (isinstance(self.input, str) and self.input == lines[0]):
                    note = f"A session would have its first message, {lines[0]!r}, as the input."
                    return [f"{note} `%flow input` has set another."]
                break
        return []

    def hold(self, setting: str, value: Any) -> None:
        """Store the value of the input or the config, with its fingerprint."""
        self.fingerprints[setting] = self.workspace.variables.now().of(value)
        if setting == "input":
            self.input = value
        else:
            self.plan.config = value

    def define(self, source: StepSource, *, after: str | None = None) -> Slot:
        """Add a step or replace it in place. If its definition is refused, the flow stays as it was."""
        definition = Definition(source, self.workspace.shell, self.shots_for)
        checked_variables_of(definition, self.slots, self.workspace.variables.now())
        if after is not None:
            self._check_move(source.name, after)
        slot = self.lineup.get(source.name) or Slot(definition)
        if is_magic_cell(source.cell):  # such a cell has one step, so its earlier step has been renamed
            self.workspace.cells.page.replace_earlier_runs(source.cell)
        if after is not None:
            self.lineup.moves.append(Move(source.name, after, source.cell))
        self.lineup.add(slot, definition)
        self.follow()
        return slot

    def follow(self) -> None:
        """Take the steps and their order from the page."""
        self.lineup.follow()
        self.plan.steps = {name: slot.definition.step for name, slot in self.slots.items()}

    def pin(self, name: str, code: str | None = None) -> None:
        slot = self.slot(name)
        held = slot.pin or slot.outcome
        if code:
            value = own_copy(evaluate(code, self.workspace.namespace, "%flow pin"))
        elif held is None or held.entry.value is NOTHING:
            raise UsageError(f"Step {name!r} has no result to hold. Give it one: %flow pin {name} VALUE")
        else:
            value = held.entry.value
        entry = Entry(name, "pinned", value)
        if not code and held is not None:
            entry.from_json, entry.stored = held.entry.from_json, held.entry.stored
        if isinstance(action := slot.definition.step.action, ChatAction):  # later chat steps go on from this one
            entry.memory, entry.messages = action.memory, () if held is None else held.entry.messages
        slot.pin = Outcome(entry, self.workspace.variables.now().of(value))

    def unpin(self, name: str) -> None:
        slot = self.lineup.get(name) or self.slot(name)
        if slot.pin is None:
            raise UsageError(f"Step {name!r} is not pinned.")
        slot.pin = None

    def drop(self, *names: str) -> None:
        for name in set(names) - self.lineup.orphans.keys():
            self.slot(name)
        self.lineup.drop(names)
        self.follow()

    def move(self, name: str, after: str) -> None:
        self.slot(name)
        self._check_move(name, after)
        self.lineup.move(Move(name, after))
        self.follow()

    def _check_move(self, name: str, after: str) -> None:
        if name == after:
            raise UsageError(f"Step {name!r} cannot come after itself. Name another step.")
        self.slot(after)

    def retype(self) -> bool:
        """Convert stored values to classes that have been defined again unchanged. Returns whether there were any."""
        now, converted = self.workspace.variables.now(), False
        for setting, value in (("input", self.input), ("config", self.plan.config)):
            if classes := redefined(self.fingerprints[setting], now):
                self.hold(setting, Retyper(classes).copy(value))
                converted = True
        for slot in list(self.slots.values()):
            for outcome in (slot.outcome, slot.pin):
                if outcome and outcome.fingerprint.classes and (classes := redefined(outcome.fingerprint, now)):
                    outcome.entry = replace(outcome.entry, value=Retyper(classes).copy(outcome.entry.value))
                    outcome.fingerprint.classes = {classes.get(cls, cls) for cls in outcome.fingerprint.classes}
                    converted = True
        return converted
