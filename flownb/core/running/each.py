"""Runs a step once for each item, on threads, while keeping the items' requests in order.

Identical requests are told apart by their place (see `places.py`), so places must not depend on which thread is
quicker. Items therefore take turns to get a place. The requests themselves are still sent at the same time.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from threading import Condition, RLock
from typing import TYPE_CHECKING, Any, TypeVar, cast

from flownb.core.errors import Unanswered, describe, is_stop
from flownb.core.formatting import clipped
from flownb.core.item_report import ItemReport
from flownb.core.system.pool import Limiter, Pool
from flownb.values.equality import occurrences

if TYPE_CHECKING:
    from flownb.core.scope import Scope

T = TypeVar("T")

# Seconds that an item waits for an earlier item that is busy with something other than a model. The earlier item may
# be waiting for a lock that the later one holds, so the step then gives up on order. Each request still gets a place.
PATIENCE = 5.0
_LONGEST_ERROR = 400


class Item:
    """One item of an `each` step. Its n-th request takes a place only after every earlier item's n-th has."""

    def __init__(self, group: Items, position: int) -> None:
        self.group = group
        self.position = position
        self.value = group.values[position]
        self.turns = 0  # how many places its requests have taken
        self.calls_under_way = 0

    @property
    def occurrence(self) -> int:
        """How many earlier items are equal to this one."""
        return self.group.shared("occurrences", lambda: occurrences(self.group.values))[self.position]

    def wait_for_turn(self) -> None:
        group = self.group
        with group.changed:
            while group.ordered and (blockers := self._blockers()):
                if group.changed.wait(PATIENCE) or any(item.calls_under_way for item in group.running.values()):
                    continue
                if self._blockers() == blockers:
                    group.ordered = False
                    group.changed.notify_all()

    def _blockers(self) -> list[Item]:
        """The earlier items that have yet to take the turn that this item is at."""
        running = self.group.running.values()
        return [item for item in running if item.position < self.position and item.turns <= self.turns]

    def end_turn(self) -> None:
        with self.group.changed:
            self.turns += 1
            self.group.changed.notify_all()

    @contextmanager
    def in_call(self, parent: Scope | None) -> Iterator[None]:
        with self.group.changed:
            self.calls_under_way += 1
        try:
            with waiting_for_model(parent):
                yield
        finally:
            with self.group.changed:
                self.calls_under_way -= 1
                self.group.changed.notify_all()


def waiting_for_model(scope: Scope | None) -> AbstractContextManager[object]:
    """While this block runs, later items wait with no time limit. That includes the items of an outer flow's step."""
    while scope is not None and scope.item is None:
        scope = scope.run.parent
    if scope is None or scope.item is None:
        return nullcontext()
    return scope.item.in_call(scope.run.parent)


class Items:
    """All the items of one run of a step."""

    def __init__(self, values: Sequence[Any]) -> None:
        self.values = values
        self.changed = Condition()
        self.running: dict[int, Item] = {}
        self.ordered = True
        self.stopped = False
        self._shared: dict[str, Any] = {}
        self._shared_lock = RLock()
        self._started = 0
        self._results: list[Any] = [None] * len(values)
        self._errors: dict[int, BaseException] = {}
        self._unanswered: Unanswered | None = None

    def shared(self, name: str, make: Callable[[], T]) -> T:
        """A value that is the same for every item, and so is computed once."""
        with self._shared_lock:
            if name not in self._shared:
                self._shared[name] = make()
        return cast(T, self._shared[name])

    def map(self, work: Callable[[Item], Any], threads: int, limiter: Limiter | None = None) -> list[Any]:
        """The results in the items' order. After an error no new item starts, and those under way finish."""
        pool = Pool(threads, limiter)
        try:
            try:
                for _ in range(min(threads, len(self.values))):
                    pool.submit(partial(self._work, work))
            finally:
                pool.close()
            pool.wait()
        except BaseException:
            self.stopped = True
            raise
        if self._errors:
            raise self._errors[min(self._errors, key=self._error_order)]
        if self._unanswered is not None:
            raise self._unanswered
        return self._results

    def report(self, fell_back: Mapping[int, BaseException]) -> ItemReport:
        """What came of the items, once `map` has ended. `fell_back` has the errors that a fallback took over from."""
        count = len(self.values)
        return ItemReport(count, _described(self._errors), _described(fell_back), count - self._started)

    def _error_order(self, position: int) -> tuple[bool, int]:
        """A stop signal is raised first, and otherwise the error of the earliest item."""
        return not is_stop(self._errors[position]), position

    def _work(self, work: Callable[[Item], Any]) -> None:
        while item := self._next_item():
            try:
                self._results[item.position] = work(item)
            except Unanswered as signal:  # go on, to collect the other items' requests too
                self._unanswered = signal
            except BaseException as error:
                self._errors[item.position] = error
            with self.changed:
                del self.running[item.position]
                self.changed.notify_all()

    def _next_item(self) -> Item | None:
        with self.changed:
            if self.stopped or self._errors or self._started == len(self.values):
                return None
            item = self.running[self._started] = Item(self, self._started)
            self._started += 1
            return item


def _described(errors: Mapping[int, BaseException]) -> dict[int, str]:
    # The keys are copied first: after an interrupt, the items under way may still add errors.
    return {position: clipped(describe(errors[position]), _LONGEST_ERROR) for position in sorted(errors)}
