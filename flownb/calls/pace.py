"""The stage that limits the requests that a batch has under way, and slows them all when the service asks."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from threading import Condition
from time import monotonic

from flownb.calls.open_call import Next, OpenCall
from flownb.calls.quota import Quota
from flownb.core.calls import Reply
from flownb.core.errors import RateLimited, Stopped, describe

# How many refusals, each after the provider's own retries, fail a request: of it alone, or of all requests in a row.
TRIES = 9
# So many requests in a row that used up their tries end the batch: the limit is then not one that waiting mends.
HOPELESS = 10
# The first pause, with and without a Retry-After. It doubles until a request gets through.
_TOLD, _UNTOLD, _LONGEST = 0.02, 0.25, 30.0
_LONGEST_ASKED = 120.0
_POLL = 0.1


class Pace:
    """A window of requests that halves at a rate limit and grows back with each answer, as TCP's does."""

    def __init__(self, limit: int, quota: Quota | None = None) -> None:
        self._limit, self._quota = limit, quota or Quota()
        # What else holds the batch up, in words for its progress bar.
        self.waiting_for: str | None = None
        self._window = float(limit)
        self._flying = 0
        self._resume_at = 0.0
        # Requests that were sent together are refused together, and count as one setback.
        self._round = 0
        self._setbacks = 0
        self._given_up = 0
        # How many of the waiting requests were singled out before.
        self._back_in_line = 0
        self._changed = Condition()

    @property
    def paused(self) -> bool:
        return monotonic() < self._resume_at

    @property
    def _refuses_all(self) -> bool:
        """If so, a refusal says nothing about the request that met it."""
        return self._setbacks > 1

    def __call__(self, call: OpenCall, next: Next) -> Reply:
        """Send a call on when its turn comes, and again after a rate limit."""
        if call.deferred:
            return next(call)
        singled_out = 0
        while True:
            sent_in = self._enter(call.scope.check_stop, again=singled_out > 0)
            waits = call.attempt is None or not call.attempt.has_backup
            on_rate_limit = partial(self._slow_down, sent_in) if waits else None
            try:
                reply = self._quota(call._replace(on_rate_limit=on_rate_limit), next)
            except RateLimited as error:
                if not waits:
                    raise
                self._slow_down(sent_in, 0.0)
                singled_out += not self._refuses_all
                if singled_out == TRIES or self._setbacks >= TRIES:
                    self._give_up(error)
                    raise
            else:
                self._speed_up()
                return reply
            finally:
                with self._changed:
                    self._flying -= 1
                    self._changed.notify(
                        self._limit if self._back_in_line else max(int(self._window) - self._flying, 0)
                    )

    def _enter(self, check_stop: Callable[[], None], *, again: bool) -> int:
        with self._changed:
            self._back_in_line += again
            try:
                while self._flying >= int(self._window) or self.paused or not (again or self._is_open_to_all):
                    check_stop()
                    pause = self._resume_at - monotonic()
                    self._changed.wait(min(pause, _POLL) if pause > 0 else _POLL)
            finally:
                self._back_in_line -= again
            self._flying += 1
            return self._round

    @property
    def _is_open_to_all(self) -> bool:
        """Who was singled out goes first, so that bad luck fails no row. Then others may show that the limit lifted."""
        return not self._back_in_line or self._refuses_all

    def _slow_down(self, sent_in: int, asked: float | None) -> None:
        with self._changed:
            if sent_in == self._round:
                self._round += 1
                self._setbacks += 1
                self._window = max(self._window / 2, 1.0)
            doublings = self._setbacks - 1 if 0 < self._setbacks < TRIES else 0
            pause = min((_UNTOLD if asked is None else _TOLD) * 2**doublings, _LONGEST)
            self._resume_at = max(self._resume_at, monotonic() + max(pause, min(asked or 0.0, _LONGEST_ASKED)))

    def _speed_up(self) -> None:
        with self._changed:
            self._setbacks = self._given_up = 0
            self._window = min(self._window + 1 / self._window, self._limit)

    def _give_up(self, error: RateLimited) -> None:
        with self._changed:
            self._given_up += 1
            if self._given_up >= HOPELESS:
                raise Stopped(f"{HOPELESS} requests in a row stayed rate-limited. {describe(error)}") from None
