"""Predicts what calls in flight will cost, so that a budget knows how many may run at once.

A call's cost is known only when it ends. So the prediction starts high, and moves toward the real costs as calls of
the same kind finish.
"""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial
from math import sqrt

from flownb.calls.open_call import OpenCall
from flownb.calls.prices import BATCH, mode_asked, price_of
from flownb.core.calls import Usage
from flownb.recording.call_records import most_written

# The input tokens, and the output tokens, that a call is assumed to use until others of its kind have finished.
_ASSUMED_TOKENS = 100_000
_TOKENS_PER_CHARACTER = 0.5
# A call in flight counts as this many times the highest cost so far, since the longest replies arrive last.
_HEADROOM = 3


def kind_of(call: OpenCall) -> Hashable:
    """Calls are of the same kind if the same code asks the same provider, at the same turn and in the same batch."""
    action = None if call.scope.step is None else call.scope.step.action
    source = getattr(action, "__code__", None) or str(getattr(action, "text", ""))
    return call.batch, call.scope.run.flow, call.request.step, source, call.turn, call.provider_name, call.deferred


class Costs:
    """The costs seen for one kind of call. A `length` is the number of characters in a request."""

    def __init__(self, call: OpenCall, limit: float) -> None:
        written = most_written(call.request) or _ASSUMED_TOKENS
        tier, speed = mode_asked(call.request)
        usage = partial(Usage, service_tier=BATCH if call.deferred else tier, speed=speed)
        # A call that is assumed to use the whole budget already runs alone, so nothing higher is assumed.
        self._assumed = min(price_of(call.provider, usage(_ASSUMED_TOKENS, written)) or 0.0, limit)
        self._per_character = (price_of(call.provider, usage(1000, 0)) or 0.0) / 1000 * _TOKENS_PER_CHARACTER
        self.ended = 0
        self._total = self._highest = 0.0
        self._total_length = 0
        # The lengths of the calls in flight, by serial number.
        self.in_flight: dict[int, int] = {}
        self._started = self._length_in_flight = 0

    def start(self, length: int) -> int:
        """Note that a call is in flight, and return its serial number."""
        number, self._started = self._started, self._started + 1
        self.in_flight[number] = length
        self._length_in_flight += length
        return number

    def finish(self, number: int) -> None:
        self._length_in_flight -= self.in_flight.pop(number, 0)

    def add(self, cost: float, length: int) -> None:
        self.ended += 1
        self._total += cost
        self._total_length += length
        self._highest = max(self._highest, cost)

    def expected_in_flight(self) -> float:
        """The total for the calls in flight. There must be at least one."""
        # Short replies come back first. So only the calls that started before the oldest in flight are a fair sample.
        sample = min(self.ended, next(iter(self.in_flight)))
        count = len(self.in_flight)
        return count * self._with_margin(_HEADROOM * self._highest, sample, self._length_in_flight / count)

    def expected_deferred(self, length: int) -> float:
        """For one call in a batch job. A round can take a day, so this has no headroom and tends to the mean."""
        if not self.ended:
            return self._with_margin(0.0, 0, length)
        mean = self._total / self.ended
        return self._with_margin(mean + (self._highest - mean) / sqrt(self.ended), self.ended, length)

    def _with_margin(self, cost: float, sample: int, length: float) -> float:
        """Raises the cost while the sample is small, and for a request that is longer than the average."""
        extra_length = max(length - self._total_length / max(self.ended, 1), 0.0)
        # Room for 1 call of unknown cost becomes room for 4 after one answer, and for 36 after five.
        floor = self._assumed / (sample + 1) ** 2
        return max(cost, floor) + extra_length * self._per_character
