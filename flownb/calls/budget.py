"""The stage that caps spending."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from functools import partial
from threading import Condition

from flownb.calls.expected import Costs, kind_of
from flownb.calls.open_call import Next, OpenCall, Stage
from flownb.calls.prices import is_priced
from flownb.core.calls import Reply
from flownb.core.errors import BudgetExceeded, UsageError
from flownb.core.formatting import dollars
from flownb.core.system.threads import Inherited
from flownb.recording.call_records import length_of

_POLL = 0.1
_HOW_TO_PRICE = "Give the provider price=(INPUT, OUTPUT), in dollars per million tokens"
# A round of deferred (batch API) calls may exceed the limit by this fraction, so the last cents need no extra rounds.
_ROUND_MARGIN = 0.05

# The calls that enclose this thread's work, each with the function that releases its reservation.
_enclosing: Inherited[tuple[tuple[OpenCall, Callable[[], None]], ...]] = Inherited("flownb_reserved", ())


class Budget:
    """Counts what is spent, and reserves the expected cost of each call in flight.

    A call starts while the two together are under the limit, and otherwise waits for calls in flight to end. It is
    refused only once the limit has actually been spent.
    """

    def __init__(self, limit: float | None = None, raise_with: str = "`budget=`") -> None:
        self.spent = 0.0
        self._raise_with = raise_with
        # The name of a provider that did not report a call's tokens.
        self._uncounted: str | None = None
        self._costs: dict[Hashable, Costs] = {}
        # The Costs of each kind of call (see `kind_of`) that has calls in flight.
        self._busy: set[Costs] = set()
        self._changed = Condition()
        self.cap(limit)

    def cap(self, limit: float | None) -> None:
        if limit is not None and (not isinstance(limit, (int, float)) or math.isnan(limit) or limit < 0):
            raise UsageError(f"A budget is a number of dollars, such as 2.50, not {limit!r}.")
        self.limit, self._uncounted, self._costs = limit, None, {}

    def for_batch(self, outer: Stage) -> Stage:
        """Nest this budget inside `outer`. Each budget estimates the batch's costs anew, as its settings may differ."""
        batch = object()

        def stage(call: OpenCall, next: Next) -> Reply:
            return outer(call._replace(batch=batch), lambda passed_on: self(passed_on, next))

        return stage

    def __call__(self, call: OpenCall, next: Next) -> Reply:
        if self.limit is None:
            try:
                return next(call)
            finally:
                self._count(call)
        call = call._replace(budgets=(*call.budgets, self))
        costs, length = self.costs_of(call), length_of(call.request.messages)
        release = _release_nothing if call.deferred else self._reserve(call, costs, length)
        outer = _enclosing.set((*_enclosing.get(), (call, release)))
        try:
            return next(call)
        finally:
            _enclosing.reset(outer)
            with self._changed:
                self._count(call)
                if call.outcome.paid and call.outcome.cost is not None:
                    costs.add(call.outcome.cost, length)
                release()

    def costs_of(self, call: OpenCall) -> Costs:
        kind = kind_of(call)
        return self._costs.get(kind) or self._costs.setdefault(kind, Costs(call, self.limit or 0.0))

    def _reserve(self, call: OpenCall, costs: Costs, length: int) -> Callable[[], None]:
        """Wait until the call fits in the budget, and return the function that releases its reservation."""
        # A provider may itself run a flow, whose calls would deadlock on the reservation of the enclosing call.
        for other, release_other in _enclosing.get():
            if other.outcome is not call.outcome:
                release_other()
        with self._changed:
            self.check(call)
            while self.limit is not None and self.spent + self._reserved() >= self.limit:
                call.scope.check_stop()
                self._changed.wait(_POLL)
                self.check(call)
            self._busy.add(costs)
            return partial(self._release, costs, costs.start(length))

    def _reserved(self) -> float:
        return sum(costs.expected_in_flight() for costs in self._busy)

    def _release(self, costs: Costs, number: int) -> None:
        with self._changed:
            costs.finish(number)
            if not costs.in_flight:
                self._busy.discard(costs)
            self._changed.notify_all()

    def _count(self, call: OpenCall) -> None:
        with self._changed:
            self.spent += call.outcome.cost or 0.0
            if call.outcome.cost is None and call.outcome.error is None:
                self._uncounted = call.provider_name

    def check(self, call: OpenCall) -> None:
        """Raise BudgetExceeded if the call cannot be made, however long it waits."""
        if self.limit is None:
            return
        if self.spent >= self.limit:
            spent = dollars(self.spent)
            raise BudgetExceeded(
                f"The budget of ${self.limit:g} is used up: {spent} spent. Raise it with {self._raise_with}."
            )
        if not is_priced(call.provider):
            fix = getattr(call.provider, "how_to_price", _HOW_TO_PRICE)
            raise BudgetExceeded(
                f"A budget needs a price, and {call.provider_name} has none. {fix}, or drop the budget."
            )
        if self._uncounted == call.provider_name:
            raise BudgetExceeded(
                f"{self._uncounted} does not report its tokens, so no budget can hold. Drop the budget. Or, if a step "
                "streams with its own client, read each stream to its end, give Chat Completions "
                '`stream_options={"include_usage": True}`, and set the budget again.'
            )

    def deferred_cost(self, call: OpenCall) -> float:
        return self.costs_of(call).expected_deferred(length_of(call.request.messages))

    def check_round(self, call: OpenCall, submitted: float) -> None:
        """Raise unless a deferred call fits. `submitted` is the expected cost of the calls already submitted."""
        self.check(call)
        if self.limit is None or (committed := self.spent + submitted) < self.limit:
            return
        if committed + self.deferred_cost(call) > self.limit * (1 + _ROUND_MARGIN):
            raise BudgetExceeded(
                f"The budget of ${self.limit:g} has no room for more requests: ${self.spent:.4g} is spent, and those "
                f"that were submitted may cost ${submitted:.4g}. Raise it with {self._raise_with}."
            )


def _release_nothing() -> None:
    """A deferred call reserves nothing: see `Budget.check_round`."""


# What `%flow budget` caps. It covers every flow in the process.
kernel_budget = Budget(raise_with="`%flow budget DOLLARS`")
