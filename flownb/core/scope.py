"""Scope: the state of the step that is running. flownb passes it around; the user sees it wrapped in a FlowContext."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from flownb.core.errors import Stopped, UsageError
from flownb.core.system.threads import Inherited
from flownb.core.trail import ROUND
from flownb.values.copies import Copies, own_copy
from flownb.values.kinds import ATOMS

if TYPE_CHECKING:
    from threading import Lock

    from flownb.core.calls import Call
    from flownb.core.item_report import ItemReport
    from flownb.core.run import Run
    from flownb.core.running.each import Item
    from flownb.core.running.places import Asked
    from flownb.core.step import Step
    from flownb.core.trail import Entry, Trail
    from flownb.values.stored import Stored

T = TypeVar("T")


@dataclass(eq=False, repr=False)
class StepLog:
    """What one step has used and done, its `when`, items and fallbacks included."""

    # Step names, and "input", "config", "result", "trail", ROUND, and CALLS_OF before a step's name.
    reads: set[str] = field(default_factory=set)
    calls: list[Call] = field(default_factory=list)
    # The unfinished calls, by id. An interrupt does not wait for those on other threads, yet they may be paid for.
    under_way: dict[int, Call] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    # The key of each finished effect, with whether it was replayed.
    effects: list[tuple[str, bool]] = field(default_factory=list)
    # For each model call: the step that made it (perhaps in an inner flow) and the provider that it named.
    providers: list[tuple[str | None, Any]] = field(default_factory=list)
    # What came of the items of `each`.
    items: ItemReport | None = None
    # An effect step's results as they were stored, by the position of the item.
    stored: dict[int, Stored] = field(default_factory=dict)
    # Set on an effect's own copy of the log, while the effect is performed.
    performing: bool = False
    # The last NotDone that an effect tool raised. It says nothing about an effect that called the tool.
    not_done: Exception | None = None
    # The effects whose outcome is unknown, each as its item's position and its tool.
    unknown: set[tuple[int, str | None]] = field(default_factory=set)
    # How often the step made each request; see `places`.
    asked: dict[str, Asked] = field(default_factory=dict)
    # For an estimate: how many calls each fold expects to make once its unanswered requests have answers.
    calls_to_come: list[int] = field(default_factory=list)
    # For a cached step: the keys of the calls that its result came from, and the entry's `shared` and `copies`.
    records: list[str] = field(default_factory=list)
    shared: str | None = None
    copies: Copies | None = None


class Scope:
    """A view of a run that sees only the entries which were on the trail when it was made.

    With a `step`, that step's code is running. Without one, it is a snapshot, as given to a listener or a caller.
    """

    def __init__(self, run: Run, trail: Trail, step: Step | None = None) -> None:
        self.run, self.trail, self.step = run, trail, step
        self._entries, self._positions, self._length = trail.entries, trail.positions, len(trail.entries)
        self.item: Item | None = None
        self.log = StepLog()
        # What templates see before any step or variable of that name: a fold's `items`, and `choices`.
        self.names: Mapping[str, Any] = {}
        # A step's own copies of what it has read. Outside a step, every read gives a new copy.
        self.copies: dict[str, Any] | None = None if step is None else {}
        # How many equal calls of an effect tool this function has finished, by the digest of tool and arguments.
        self.effect_calls: dict[str, int] = {}
        self.effect_locks: dict[str, Lock] = {}
        # The code is a tool that a model called.
        self.for_model = False
        # Set on the scope in which an effect is performed.
        self.effect_id: Callable[[], str] | None = None

    def for_tool_call(self) -> Scope:
        """A scope for one tool call by a model. `effect_calls` starts empty, so a repeated call is the same effect."""
        scope = self.afresh(self.item)
        scope.copies, scope.for_model = self.copies, True
        return scope

    @property
    def position(self) -> int:
        """The position of the `each` item, or 0."""
        return 0 if self.item is None else self.item.position

    @property
    def has_unknown_outcome(self) -> bool:
        return any(position == self.position for position, _ in self.log.unknown.copy())

    def afresh(self, item: Item | None) -> Scope:
        """A scope for another function of the same step. It shares the log, but gets its own copies of values."""
        scope: Scope = Scope(self.run, self.trail, self.step)
        scope._entries, scope._positions, scope._length = self._entries, self._positions, self._length
        scope.log, scope.item = self.log, item
        return scope

    def with_own_reads(self) -> Scope:
        """As `afresh`, but what it reads is collected apart from what the rest of the step reads."""
        scope = self.afresh(self.item)
        scope.log = copy.copy(self.log)
        scope.log.reads = set()
        return scope

    @property
    def entries(self) -> list[Entry]:
        return self._entries[: self._length]

    def latest_first(self) -> Iterator[Entry]:
        return (self._entries[position] for position in reversed(range(self._length)))

    def entry(self, name: str) -> Entry | None:
        """An earlier step's entry, which counts as read."""
        self.log.reads.add(name)
        if name in self.trail.beside:
            raise UsageError(
                f"{self.subject} reads {name!r}, but is parallel: the two start together, so that result is not there "
                "yet. Take `parallel` off, or read it in a later step."
            )
        position = self._positions.get(name, self._length)
        return self._entries[position] if position < self._length else None

    def read(self, name: str, value: Any) -> Any:
        """The reader's own copy of the input, the config, the item or a result."""
        self.log.reads.add(name)
        if type(value) in ATOMS:
            return value
        if (copies := self.copies) is None:
            return self._copy(name, value)
        return copies[name] if name in copies else copies.setdefault(name, self._copy(name, value))  # threads may race

    def _copy(self, name: str, value: Any) -> Any:
        if name in self._positions and (entry := self._entries[self._positions[name]]).copies:
            return entry.own_result()
        if self.item is None or name == "item":
            return own_copy(value)
        return self.shared(f"copies of {name}", lambda: Copies(value)).make()

    def shared(self, name: str, make: Callable[[], T]) -> T:
        """What `make` gives, made once for all the items of an `each` step."""
        return make() if self.item is None else self.item.group.shared(name, make)

    def is_constant(self) -> bool:
        """Whether all that the step has read so far is the same for every input, and in every round."""
        reads = list(self.log.reads)
        if "input" in reads or ROUND in reads:
            return False
        return all(self._entries[self._positions[name]].is_constant for name in reads if name in self._positions)

    def outwards(self) -> Iterator[Scope]:
        """This scope, then those of the steps that are running its flow."""
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.run.parent

    def check_stop(self) -> None:
        stop = self.run.stop
        if (stop is not None and stop.is_set()) or (self.item is not None and self.item.group.stopped):
            raise Stopped("The run was stopped.")

    @property
    def step_name(self) -> str | None:
        return None if self.step is None else self.step.name

    @property
    def subject(self) -> str:
        """The first words of an error message about this code."""
        return "The code" if self.step is None else f"Step {self.step.name!r}"


# The step that is running in this thread, or that started it: how an inner flow or an effect tool finds its run.
current_scope: Inherited[Scope | None] = Inherited("flownb_scope", None)
