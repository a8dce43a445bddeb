"""What a call that has not ended is expected to cost, going by the calls of its kind that have."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial
from math import sqrt

from flownb.calls.open_call import OpenCall
from flownb.calls.prices import BATCH, mode_asked, price_of
from flownb.core.calls import Usage
from flownb.recording.call_records import most_written

# The tokens that a call is assumed to read, and to write, until others of its kind have ended.
_MANY_TOKENS = 100_000
_TOKENS_A_CHARACTER = 0.5
# A call in flight counts as this many of the dearest so far, since the longest replies have yet to come.
_HEADROOM = 3


def kind_of(call: OpenCall) -> Hashable:
    """Calls are of one kind if the same code, at the same point, asks the same provider in the same batch."""
    action = None if call.scope.step is None else call.scope.step.action
    source = getattr(action, "__code__", None) or str(getattr(action, "text", ""))
    return call.batch, call.scope.run.flow, call.request.step, source, call.turn, call.provider_name, call.deferred


class Costs:
    """The costs of one kind of call. Lengths are those of requests, in characters."""

    def __init__(self, call: OpenCall, limit: float) -> None:
        written = most_written(call.request) or _MANY_TOKENS
        tier, speed = mode_asked(call.request)
        usage = partial(Usage, service_tier=BATCH if call.deferred else tier, speed=speed)
        # A call that takes the whole budget runs alone. To assume more would only prolong that.
        self._assumed = min(price_of(call.provider, usage(_MANY_TOKENS, written)) or 0.0, limit)
        self._per_character = (price_of(call.provider, usage(1000, 0)) or 0.0) / 1000 * _TOKENS_A_CHARACTER
        self.ended = 0
        self._total = self._dearest = 0.0
        self._total_length = 0
        # The lengths of the calls in flight, by their numbers in the order of starting.
        self.flying: dict[int, int] = {}
        self._started = self._flying_length = 0

    def start(self, length: int) -> int:
        """Note a call in flight, and give its number."""
        number, self._started = self._started, self._started + 1
        self.flying[number] = length
        self._flying_length += length
        return number

    def finish(self, number: int) -> None:
        self._flying_length -= self.flying.pop(number, 0)

    def add(self, cost: float, length: int) -> None:
        self.ended += 1
        self._total += cost
        self._total_length += length
        self._dearest = max(self._dearest, cost)

    def in_flight(self) -> float:
        """For all of its calls in flight, of which there must be some."""
        # Short replies come back first. So only the calls that started before the oldest in flight are a fair sample.
        sample = min(self.ended, next(iter(self.flying)))
        count = len(self.flying)
        return count * self._with_doubt(_HEADROOM * self._dearest, sample, self._flying_length / count)

    def deferred(self, length: int) -> float:
        """For one call of a job. A round can take a day, so this nears the mean as calls end."""
        if not self.ended:
            return self._with_doubt(0.0, 0, length)
        mean = self._total / self.ended
        return self._with_doubt(mean + (self._dearest - mean) / sqrt(self.ended), self.ended, length)

    def _with_doubt(self, cost: float, sample: int, length: float) -> float:
        """The assumed cost fades fast: room for 1 unknown call is room for 4 after one answer, and 36 after five."""
        longer = max(length - self._total_length / max(self.ended, 1), 0.0)
        return max(cost, self._assumed / (sample + 1) ** 2) + longer * self._per_character
