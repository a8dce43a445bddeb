"""The stage that limits a batch's concurrent requests, and backs off when the service rate-limits them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from threading import Condition
from time import monotonic

from flownb.calls.open_call import Next, OpenCall
from flownb.calls.quota import Quota
from flownb.core.calls import Reply
from flownb.core.errors import RateLimited, Stopped, describe

# A request fails after this many rate limits of its own, or after this many in a row for the whole batch.
TRIES = 9
# The batch stops after this many requests in a row have failed so, since waiting does not help.
HOPELESS = 10
# In seconds. The first pause doubles until a request gets through.
_FIRST_PAUSE = 0.25
_FIRST_PAUSE_WITH_RETRY_AFTER = 0.02
_MAX_PAUSE = 30.0
_MAX_RETRY_AFTER = 120.0
_POLL = 0.1


class Pace:
    """A congestion window, as in TCP: it halves at a rate limit, and grows back with each answer."""

    def __init__(self, limit: int, quota: Quota | None = None) -> None:
        self._limit, self._quota = limit, quota or Quota()
        # Text for the progress bar, if something else is holding up the batch.
        self.waiting_for: str | None = None
        self._window = float(limit)
        self._in_flight = 0
        self._resume_at = 0.0
        # Requests that were sent together are refused together. They share a round, which counts as one backoff.
        self._round = 0
        # Both count from the last answer.
        self._backoffs = self._given_up = 0
        self._retries_waiting = 0
        self._changed = Condition()

    @property
    def paused(self) -> bool:
        return monotonic() < self._resume_at

    @property
    def _all_are_refused(self) -> bool:
        """While the service refuses every request, a refusal does not count against any one of them."""
        return self._backoffs > 1

    def __call__(self, call: OpenCall, next: Next) -> Reply:
        """Send a call on when the window has room, and retry it after a rate limit."""
        if call.deferred:
            return next(call)
        has_backup = call.attempt is not None and call.attempt.has_backup
        refusals = 0
        while True:
            sent_in_round = self._take_slot(call.scope.check_stop, is_retry=refusals > 0)
            on_rate_limit = None if has_backup else partial(self._slow_down, sent_in_round)
            try:
                reply = self._quota(call._replace(on_rate_limit=on_rate_limit), next)
            except RateLimited as error:
                if has_backup:
                    raise
                self._slow_down(sent_in_round, 0.0)
                if not self._all_are_refused:
                    refusals += 1
                if refusals == TRIES or self._backoffs >= TRIES:
                    self._give_up(error)
                    raise
            else:
                self._speed_up()
                return reply
            finally:
                self._free_slot()

    def _take_slot(self, check_stop: Callable[[], None], *, is_retry: bool) -> int:
        """Wait for room in the window, and return the current round."""
        with self._changed:
            if is_retry:
                self._retries_waiting += 1
            try:
                while not self._may_send(is_retry):
                    check_stop()
                    pause = self._resume_at - monotonic()
                    self._changed.wait(min(pause, _POLL) if pause > 0 else _POLL)
            finally:
                if is_retry:
                    self._retries_waiting -= 1
            self._in_flight += 1
            return self._round

    def _may_send(self, is_retry: bool) -> bool:
        if self._in_flight >= int(self._window) or self.paused:
            return False
        # Retried requests go first, so that bad luck fails no row. If all are refused, any request may probe the limit.
        return is_retry or not self._retries_waiting or self._all_are_refused

    def _free_slot(self) -> None:
        with self._changed:
            self._in_flight -= 1
            free_slots = max(int(self._window) - self._in_flight, 0)
            self._changed.notify(self._limit if self._retries_waiting else free_slots)

    def _slow_down(self, sent_in_round: int, retry_after: float | None) -> None:
        with self._changed:
            if sent_in_round == self._round:
                self._round += 1
                self._backoffs += 1
                self._window = max(self._window / 2, 1.0)
            first_pause = _FIRST_PAUSE if retry_after is None else _FIRST_PAUSE_WITH_RETRY_AFTER
            doublings = self._backoffs - 1 if 0 < self._backoffs < TRIES else 0
            own_pause = min(first_pause * 2**doublings, _MAX_PAUSE)
            asked_pause = min(retry_after or 0.0, _MAX_RETRY_AFTER)
            self._resume_at = max(self._resume_at, monotonic() + max(own_pause, asked_pause))

    def _speed_up(self) -> None:
        with self._changed:
            self._backoffs = self._given_up = 0
            self._window = min(self._window + 1 / self._window, self._limit)

    def _give_up(self, error: RateLimited) -> None:
        with self._changed:
            self._given_up += 1
            if self._given_up >= HOPELESS:
                raise Stopped(f"{HOPELESS} requests in a row stayed rate-limited. {describe(error)}") from None
