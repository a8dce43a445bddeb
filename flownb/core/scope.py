"""Where a step's code is running: the inside of a FlowContext, and what flownb's own parts pass around."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from flownb.core.errors import Stopped, UsageError
from flownb.core.system.threads import Inherited
from flownb.core.trail import ROUND
from flownb.values.copies import Copies, own_copy
from flownb.values.kinds import ATOMS

if TYPE_CHECKING:
    from threading import Lock

    from flownb.core.calls import Call
    from flownb.core.run import Run
    from flownb.core.running.each import Item
    from flownb.core.running.places import Asked
    from flownb.core.step import Step
    from flownb.core.trail import Entry, Trail
    from flownb.values.stored import Stored

T = TypeVar("T")


class StepLog:
    """What one step has used and done, its `when`, items and fallbacks included."""

    __slots__ = (
        "asked",
        "calls",
        "copies",
        "effects",
        "not_done",
        "notes",
        "performing",
        "providers",
        "reads",
        "records",
        "shared",
        "stored",
        "under_way",
        "unknown",
    )

    def __init__(self) -> None:
        # Step names, and "input", "config", "result", "trail", ROUND, and CALLS_OF before a step's name.
        self.reads: set[str] = set()
        self.calls: list[Call] = []
        # By id, the calls that have not ended. An interrupt does not wait for those of other threads.
        self.under_way: dict[int, Call] = {}
        self.notes: list[str] = []
        self.effects: list[tuple[str, bool]] = []
        # For each model call: the step that made it (one of an inner flow, perhaps) and the provider that it named.
        self.providers: list[tuple[str | None, Any]] = []
        # An effect step's results as they were stored, by the position of the item.
        self.stored: dict[int, Stored] = {}
        # Set on the log that an effect has to itself, while it is performed.
        self.performing = False
        # The last NotDone of an effect tool. It says nothing about an effect that called the tool.
        self.not_done: Exception | None = None
        # The effects that left an unknown outcome, each as its item's position and its tool.
        self.unknown: set[tuple[int, str | None]] = set()
        self.asked: dict[str, Asked] = {}
        # A cached step's: the keys of the calls that its kept result came from, and two fields of its entry.
        self.records: list[str] = []
        self.shared: str | None = None
        self.copies: Copies | None = None


class Scope:
    """A run at the present end of its trail: inside a step or, with none, as a snapshot for anyone."""

    __slots__ = (
        "_entries",
        "_length",
        "_positions",
        "copies",
        "effect_calls",
        "effect_id",
        "effect_locks",
        "for_model",
        "item",
        "log",
        "run",
        "step",
        "trail",
    )

    def __init__(self, run: Run, trail: Trail, step: Step | None = None) -> None:
        self.run, self.trail, self.step = run, trail, step
        self._entries, self._positions, self._length = trail.entries, trail.positions, len(trail.entries)
        self.item: Item | None = None
        self.log = StepLog()
        # A step's own copies of what it has read. Outside a step, every read gives a new copy.
        self.copies: dict[str, Any] | None = None if step is None else {}
        # How many equal calls of an effect tool this function has finished, by the key of the first.
        self.effect_calls: dict[str, int] = {}
        self.effect_locks: dict[str, Lock] = {}
        self.for_model = False
        # Set on the scope in which an effect is performed.
        self.effect_id: Callable[[], str] | None = None

    def for_tool_call(self) -> Scope:
        """For one tool call by a model. A model that repeats a call means the same effect, so the count starts anew."""
        scope = self.afresh(self.item)
        scope.copies, scope.for_model = self.copies, True
        return scope

    @property
    def position(self) -> int:
        return 0 if self.item is None else self.item.position

    @property
    def has_unknown_outcome(self) -> bool:
        return any(position == self.position for position, _ in self.log.unknown.copy())

    def afresh(self, item: Item | None) -> Scope:
        """For another function of the same step, which must not see what the last one did to its copies."""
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
        if "input" in (reads := self.log.reads) or ROUND in reads:
            return False
        for name in list(reads):  # every step passes here, and `all` would add a tenth to its cost
            if name in self._positions and not self._entries[self._positions[name]].is_constant:
                return False
        return True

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
        """How an error about this code begins."""
        return "The code" if self.step is None else f"Step {self.step.name!r}"


# The step that is running in this thread, or that started it: how an inner flow or an effect tool finds its run.
current_scope: Inherited[Scope | None] = Inherited("flownb_scope", None)
