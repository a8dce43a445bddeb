"""Keeps a batch under quotas of requests and tokens, so that it slows down before it is rate-limited.

A quota is either set by the user (`rpm`, `tpm`), or reported by the service in the headers of its responses.
"""

from __future__ import annotations

import re
from collections import defaultdict, deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from math import inf
from numbers import Real
from threading import Condition, Lock
from time import monotonic

from flownb.calls.open_call import Next, OpenCall
from flownb.core.calls import Reply
from flownb.core.errors import UsageError
from flownb.recording.call_records import length_of, most_written

_MINUTE = 60.0
# The share of a user's quota that is used, since requests that leave evenly do not arrive evenly.
_SHARE = 0.98
# The rest of a reported quota is spread over a fraction of the time until its reset: the used share, to this power.
# So a batch runs at full speed until the quota is nearly used, and slows down before it runs out.
_STEEPNESS = 64
# With less than this share left, the time until the reset is about the period over which the service counts.
_LOW = 0.25
_MAX_WAIT = 120.0
_LATE = 0.02  # seconds; a thread that wakes this late may catch up
_POLL = 0.1
_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 0.001, "": 1}
# The headers of each quota, with a placeholder for "remaining" or "reset". `_amounts` has the same order.
_HEADERS = (
    "x-ratelimit-{}-requests",
    "x-ratelimit-{}-tokens",
    "anthropic-ratelimit-requests-{}",
    "anthropic-ratelimit-tokens-{}",
    "anthropic-ratelimit-input-tokens-{}",
    "anthropic-ratelimit-output-tokens-{}",
)


def _amounts(read: float, written: float, cap: float) -> tuple[float, ...]:
    """What a request uses of each quota. OpenAI counts a reply's token cap, and Anthropic its actual tokens."""
    return 1, read + max(written, cap), 1, read + written, read, max(written, 1)


def _seconds_until(reset: str, headers: Mapping[str, str]) -> float:
    """OpenAI gives a duration, as in 1m30s. Anthropic gives a time, which is compared with its Date header."""
    if "T" not in reset:
        return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(r"([\d.]+)(ms|h|m|s|)", reset))
    now = parsedate_to_datetime(headers["date"]) if "date" in headers else datetime.now(UTC)
    return max(datetime.fromisoformat(reset).timestamp() - now.timestamp(), 0.0)


@dataclass(slots=True)
class _Sent:
    at: float
    amount: float


class _UserQuota:
    """A limit for any one minute. Requests are spread evenly, because a service may enforce it second by second."""

    def __init__(self, name: str, limit: float | None) -> None:
        if limit is not None and (isinstance(limit, bool) or not isinstance(limit, Real) or not limit > 0):
            raise UsageError(f"{name} must be a number above 0, such as 500, not {limit!r}.")
        self._limit = limit or inf
        self._recent: deque[_Sent] = deque()
        self._used = self._next_at = 0.0

    def free_at(self, amount: float, now: float) -> float:
        while self._recent and self._recent[0].at <= now - _MINUTE:
            self._used -= self._recent.popleft().amount
        is_full = self._recent and self._used + amount > self._limit
        return max(self._next_at, self._recent[0].at + _MINUTE if is_full else 0.0)

    def take(self, amount: float, now: float) -> _Sent:
        self._next_at = max(self._next_at, now - _LATE)
        sent = _Sent(now, 0.0)
        if self._limit < inf:
            self._recent.append(sent)
            self.correct(sent, amount)
        return sent

    def correct(self, sent: _Sent, amount: float) -> None:
        """Change the amount that was counted for a request."""
        if self._recent and sent.at >= self._recent[0].at:
            self._used += amount - sent.amount
        self._next_at += (amount - sent.amount) * _MINUTE / (self._limit * _SHARE)
        sent.amount = amount


@dataclass(slots=True)
class _ReportedQuota:
    """A quota of requests or of tokens, as one model's latest response headers report it."""

    header: str
    sent: float = 0.0  # the total so far
    reported_at: float = 0.0  # the value of `sent` when the request that brought the latest headers left
    ceiling: float = inf  # the value of `sent` at which the quota is used up
    capacity: float = 1.0  # the most that was ever left
    reset_at: float = 0.0
    period: float = 0.0  # the longest wait for a reset while little was left
    last_at: float = 0.0  # when the latest request left

    def free_at(self, amount: float, in_flight: int) -> float:
        if (left := self.ceiling - self.sent) < amount:  # after the reset, one request finds out what is left
            return inf if in_flight else self.reset_at
        fraction = max(1 - left / self.capacity, 0) ** _STEEPNESS
        braking_gap = (self.reset_at - self.last_at) * fraction / left
        # Once the quota has run low, requests leave evenly. In a sliding window, a burst would come back as a burst.
        even_gap = self.period / self.capacity
        return self.last_at + amount * max(braking_gap, even_gap)

    def take(self, amount: float, now: float) -> float:
        self.sent, self.last_at = self.sent + amount, now
        return self.sent

    def update(self, headers: Mapping[str, str], sent: float) -> None:
        with suppress(KeyError, ValueError):
            left = float(headers[self.header.format("remaining")])
            seconds = min(_seconds_until(headers[self.header.format("reset")], headers), _MAX_WAIT)
            if sent >= self.reported_at and left >= 0:  # some services say -1 for no limit
                self.reported_at, self.ceiling, self.reset_at = sent, sent + left, monotonic() + seconds
                self.capacity = max(self.capacity, left + 1)
                if left < self.capacity * _LOW:
                    self.period = max(self.period, seconds)


@dataclass(slots=True)
class _Model:
    quotas: tuple[_ReportedQuota, ...] = field(default_factory=lambda: tuple(map(_ReportedQuota, _HEADERS)))
    in_flight: int = 0
    # A moving average of the tokens that a call uses beyond its prompt's estimate: mostly the reply.
    extra_tokens: float | None = None
    # Waiting requests queue on this lock, so that only the first polls the clock.
    queue: Lock = field(default_factory=Lock)


class Quota:
    def __init__(self, rpm: float | None = None, tpm: float | None = None) -> None:
        self._rpm, self._tpm = _UserQuota("rpm", rpm), _UserQuota("tpm", tpm)
        self._models: defaultdict[str, _Model] = defaultdict(_Model)
        self._changed = Condition()

    def __call__(self, call: OpenCall, next: Next) -> Reply:
        # A service counts a request before it answers, by its characters and by the cap on its reply.
        read, cap = length_of(call.request.messages) / 4 + 1, most_written(call.request) or 0
        with self._changed:
            model = self._models[call.provider_name]
        with model.queue, self._changed:
            amounts = self._wait_for_room(call, model, read, cap)
            now = monotonic()
            model.in_flight += 1
            self._rpm.take(1, now)
            counted = self._tpm.take(amounts[1], now)
            totals = [quota.take(amount, now) for quota, amount in zip(model.quotas, amounts, strict=True)]

        def on_headers(headers: Mapping[str, str]) -> None:
            with self._changed:
                for quota, sent in zip(model.quotas, totals, strict=True):
                    quota.update(headers, sent)

        try:
            return next(call._replace(on_headers=on_headers))
        finally:
            with self._changed:
                model.in_flight -= 1
                if (tokens := call.outcome.tokens) is not None:
                    self._tpm.correct(counted, max(tokens, read + cap))
                    extra = tokens - read
                    model.extra_tokens = extra if model.extra_tokens is None else 0.9 * model.extra_tokens + 0.1 * extra
                self._changed.notify_all()

    def _wait_for_room(self, call: OpenCall, model: _Model, read: float, cap: float) -> tuple[float, ...]:
        """Wait until every quota has room, and return what the call will use of each."""
        while True:
            now, amounts = monotonic(), _amounts(read, max(model.extra_tokens or 0, 0), cap)
            free_at = max(
                self._rpm.free_at(1, now),
                self._tpm.free_at(amounts[1], now),
                *(quota.free_at(amount, model.in_flight) for quota, amount in zip(model.quotas, amounts, strict=True)),
            )
            if free_at <= now:
                return amounts
            call.scope.check_stop()
            self._changed.wait(min(free_at - now, _POLL))
