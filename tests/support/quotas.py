"""Quotas for the scripted server to enforce, with OpenAI's headers: `server.answer = Bucket(60, per=1.0)`."""

import threading
import time
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

from tests.support import wire
from tests.support.answers import Raw, reply, status


class Bucket:
    """So many requests or tokens in a period. What is used comes back continuously, as at OpenAI."""

    def __init__(self, limit, per, kind="requests", usage=(10, 5), tells=True, latency=0.0):
        self.limit, self.per, self.kind, self.usage, self.tells, self.latency = limit, per, kind, usage, tells, latency
        self.cost = {"requests": 1, "input-tokens": usage[0], "output-tokens": usage[1]}.get(kind, sum(usage))
        self.served, self.refused = [], 0
        self._lock, self._full_at = threading.Lock(), 0.0

    def state(self, now):
        """What is left, and the seconds until all of it is."""
        reset = max(self._full_at - now, 0)
        return self.limit * (1 - reset / self.per), reset

    def __call__(self, request):
        with self._lock:
            now = time.monotonic()
            if self.state(now)[0] < self.cost:
                self.refused += 1
                return status(429, retry_after=None)
            self.served.append(now)
            self._full_at = max(self._full_at, now) + self.per * self.cost / self.limit
            left, reset = self.state(now)
        time.sleep(self.latency)
        told = {"limit": self.limit, "remaining": int(left), "reset": f"{int(reset)}s{reset % 1 * 1000:.0f}ms"}
        headers = {f"x-ratelimit-{name}-{self.kind}": value for name, value in told.items()}
        return Raw(wire.chat_body(request, reply("ok", usage=self.usage)), headers=headers if self.tells else {})


class AtAnthropic(Bucket):
    """With Anthropic's headers, which give the time of the reset, by a clock that is an hour slow."""

    def __call__(self, request):
        with self._lock:
            left, reset = self.state(now := time.monotonic())
            if left < self.cost:
                self.refused += 1
                return request.error(429, "Slow down.", "rate_limit_error")
            self._full_at = max(self._full_at, now) + self.per * self.cost / self.limit
            left, reset = self.state(now)
        date = datetime.now(UTC).replace(microsecond=0) - timedelta(hours=1)
        told = {"remaining": int(left), "reset": (date + timedelta(seconds=reset)).isoformat().replace("+00:00", "Z")}
        headers = {f"anthropic-ratelimit-{self.kind}-{name}": value for name, value in told.items()}
        headers["date"] = format_datetime(date, usegmt=True)
        answer = request.spell(reply("ok", usage=self.usage))
        if isinstance(answer, Raw):
            return Raw(answer.body, headers=headers)
        return Raw(b"".join(answer.items).decode(), headers=headers | {"Content-Type": "text/event-stream"})


class FixedWindow(Bucket):
    def state(self, now):
        start = now - now % self.per
        return self.limit - self.cost * sum(at >= start for at in self.served), start + self.per - now


class SlidingWindow(Bucket):
    def state(self, now):
        recent = [at for at in self.served if at > now - self.per]
        return self.limit - self.cost * len(recent), recent[-1] + self.per - now if recent else 0
