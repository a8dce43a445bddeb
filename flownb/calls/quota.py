"""The stage that keeps a batch under quotas: those that it was given, and those that a service's headers tell of."""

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
# Of a given quota. Requests that leave evenly do not arrive evenly.
_SHARE = 0.98
# What a service has left must last for a part of the time until its reset: the share that is used, to this power.
# So a batch is not slowed until the quota is nearly used, and then brakes before it is gone.
_STEEPNESS = 64
# With less than this share left, the wait for a reset is about the period over which the service counts.
_LOW = 0.25
_LONGEST_WAIT = 120.0
_LATE = 0.02  # a thread that wakes so late may make up for it
_POLL = 0.1
_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 0.001, "": 1}
# The headers of each quota, with a gap for "remaining" or "reset". `_amounts` has the same order.
_HEADERS = (
    *("x-ratelimit-{}-requests", "x-ratelimit-{}-tokens"),
    *(f"anthropic-ratelimit-{kind}-{{}}" for kind in ("requests", "tokens", "input-tokens", "output-tokens")),
)


def _amounts(read: float, written: float, cap: float) -> tuple[float, ...]:
    """What a request takes of each quota. OpenAI counts the cap on a reply, and Anthropic what is written."""
    return 1, read + max(written, cap), 1, read + written, read, max(written, 1)


def _seconds_until(reset: str, headers: Mapping[str, str]) -> float:
    """OpenAI gives a duration, as in 1m30s. Anthropic gives a time, which is compared with its own clock."""
    if "T" not in reset:
        return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(r"([\d.]+)(ms|h|m|s|)", reset))
    now = parsedate_to_datetime(headers["date"]) if "date" in headers else datetime.now(UTC)
    return max(datetime.fromisoformat(reset).timestamp() - now.timestamp(), 0.0)


@dataclass(slots=True)
class _Sent:
    at: float
    amount: float


class _Given:
    """So much in any minute, evenly: a service may count in seconds."""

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
        if self._recent and sent.at >= self._recent[0].at:
            self._used += amount - sent.amount
        self._next_at += (amount - sent.amount) * _MINUTE / (self._limit * _SHARE)
        sent.amount = amount


@dataclass(slots=True)
class _Told:
    """What one model's latest headers said is left, of requests or of tokens."""

    header: str
    sent: float = 0.0  # in all
    heard: float = 0.0  # `sent`, as it was when the request of those headers left
    ceiling: float = inf
    most: float = 1.0  # that was ever left
    reset_at: float = 0.0
    period: float = 0.0  # the longest wait for a reset while little was left
    last_at: float = 0.0

    def free_at(self, amount: float, flying: int) -> float:
        if (left := self.ceiling - self.sent) < amount:  # after the reset, one request finds out what is left
            return inf if flying else self.reset_at
        part = max(1 - left / self.most, 0) ** _STEEPNESS
        # Once it has run low, requests leave evenly. In a sliding window, a burst would come back as a burst.
        return self.last_at + amount * max((self.reset_at - self.last_at) * part / left, self.period / self.most)

    def take(self, amount: float, now: float) -> float:
        self.sent, self.last_at = self.sent + amount, now
        return self.sent

    def hear(self, headers: Mapping[str, str], sent: float) -> None:
        with suppress(KeyError, ValueError):
            left = float(headers[self.header.format("remaining")])
            seconds = min(_seconds_until(headers[self.header.format("reset")], headers), _LONGEST_WAIT)
            if sent >= self.heard and left >= 0:  # some say -1 for no limit
                self.heard, self.ceiling, self.reset_at = sent, sent + left, monotonic() + seconds
                self.most = max(self.most, left + 1)
                if left < self.most * _LOW:
                    self.period = max(self.period, seconds)


@dataclass(slots=True)
class _Model:
    told: tuple[_Told, ...] = field(default_factory=lambda: tuple(map(_Told, _HEADERS)))
    flying: int = 0
    # The tokens that its calls have had beyond what their text suggests: mostly the reply.
    beyond: float | None = None
    # Only the first in line watches the clock.
    line: Lock = field(default_factory=Lock)


class Quota:
    def __init__(self, rpm: float | None = None, tpm: float | None = None) -> None:
        self._given = _Given("rpm", rpm), _Given("tpm", tpm)
        self._models: defaultdict[str, _Model] = defaultdict(_Model)
        self._changed = Condition()

    def __call__(self, call: OpenCall, next: Next) -> Reply:
        # A service counts a request before it answers, by its characters and by the cap on its reply.
        read, cap = length_of(call.request.messages) / 4 + 1, most_written(call.request) or 0
        with self._changed:
            model = self._models[call.provider_name]
        with model.line, self._changed:
            while (wait := self._wait(model, amounts := _amounts(read, max(model.beyond or 0, 0), cap))) > 0:
                call.scope.check_stop()
                self._changed.wait(min(wait, _POLL))
            now, model.flying = monotonic(), model.flying + 1
            _, tokens = (given.take(amount, now) for given, amount in zip(self._given, amounts[:2], strict=True))
            marks = [(told, told.take(amount, now)) for told, amount in zip(model.told, amounts, strict=True)]

        def hear(headers: Mapping[str, str]) -> None:
            with self._changed:
                for told, sent in marks:
                    told.hear(headers, sent)

        try:
            return next(call._replace(on_headers=hear))
        finally:
            with self._changed:
                model.flying -= 1
                if call.outcome.tokens is not None:
                    self._given[1].correct(tokens, max(call.outcome.tokens, read + cap))
                    beyond = call.outcome.tokens - read
                    model.beyond = beyond if model.beyond is None else 0.9 * model.beyond + 0.1 * beyond
                self._changed.notify_all()

    def _wait(self, model: _Model, amounts: tuple[float, ...]) -> float:
        now = monotonic()
        given = (limit.free_at(amount, now) for limit, amount in zip(self._given, amounts[:2], strict=True))
        told = (limit.free_at(amount, model.flying) for limit, amount in zip(model.told, amounts, strict=True))
        return max(*given, *told) - now
