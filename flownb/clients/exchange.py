"""The shared state of one request that was caught from a step's own HTTP client.

Up to three threads use an Exchange. The stages decide whether to send the request, the download fills `chunks` as fast
as the service sends them, and the client reads them at its own speed. So a stream that is read slowly, or never, holds
no budget reservation and no slot in a batch.
"""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import replace
from threading import Event
from typing import Any

from flownb.calls.open_call import Next, OpenCall, both
from flownb.calls.stages import stages_of
from flownb.clients.apis import CHAT, Api
from flownb.clients.provider import ClientProvider, reply_in
from flownb.clients.unfollowed import runs_offline
from flownb.core.calls import Call, Reply, Request
from flownb.core.errors import NotSent, ProviderError, RateLimited, Unanswered, describe, is_stop
from flownb.core.running.user_code import UserCode
from flownb.core.scope import Scope
from flownb.providers.choice import OWN_CLIENT
from flownb.providers.failures import excerpt
from flownb.providers.rate_limits import quota_is_spent, report_headers, report_rate_limit, retry_after

_POLL = 0.1
_ABANDONED = "The client did not read the reply to its end."


class Exchange:
    def __init__(self, code: UserCode, scope: Scope, api: Api, provider: ClientProvider, request: Request) -> None:
        self.code, self.scope, self.api, self.provider = code, scope, api, provider
        self.call = stages_of(scope.run).new_call(scope, provider, replace(request, step=scope.step_name))
        self.wants_stream = False
        # The latest attempt: the service's response, its decoded body so far, and the client's own exception.
        self.response: Any = None
        self.chunks: list[bytes] = []
        self.error: BaseException | None = None
        # Whether the client reads the body as it arrives, and the part that it has read.
        self.streaming = False
        self.delivered: list[bytes] = []
        # Whether the client has closed the response, and whether it had read the whole body.
        self.closed = self.exhausted = False
        # What the stages returned or raised.
        self.reply: Reply | None = None
        self.failure: BaseException | None = None
        # `done` is set when the stages end. `response_ready` is set then too, or earlier if a stream begins.
        self.response_ready: Future[None] = _pending()
        self.done: Future[None] = _pending()
        self.sent = False
        self._downloaded, self.may_record = Event(), Event()
        others: list[Exchange] = code.requests.copy()
        code.requests.append(self)
        # The step's earlier requests, of which this one may be a retry.
        self._earlier = [other for other in others if other.closed or other.failed_unpaid]
        for other in others:
            # An unread stream holds the lock on its key. Two rows that each then needed the other's would deadlock.
            if other.wants_stream:
                other.may_record.set()

    def run(self, start_download: Callable[[], object]) -> None:
        """Take the call through the stages, and keep the reply or the error."""
        try:
            self.reply = self._answer(start_download)
        except BaseException as error:
            self.failure = error
            if is_stop(error) and not isinstance(error, KeyboardInterrupt):
                self.code.escape(error)
        finally:
            self.provider.fetch = None  # an estimate keeps the provider, which must not keep this exchange
        try:
            self._update_log()
        finally:
            self.done.set_result(None)
            with suppress(InvalidStateError):
                self.response_ready.set_result(None)

    def _answer(self, start_download: Callable[[], object]) -> Reply:
        stages = stages_of(self.scope.run)
        self.scope.log.providers.append((self.scope.step_name, OWN_CLIENT))
        if runs_offline(self.scope):
            self.provider.answers_offline = True
            stages.answer(self.call)
            raise NotSent(f"its request to {self.provider.name} was not sent, because the provider is offline")
        for other in self._earlier:
            if other.closed and other.sent:  # an abandoned request must first free its place in the recording
                other.done.result()
        self.provider.fetch = lambda: self._fetch(start_download)
        if self.wants_stream:
            stages = stages._replace(budget=both(self._await_reader, stages.budget))
        return stages.answer(self.call)

    def _fetch(self, start_download: Callable[[], object]) -> Reply:
        """The provider's `complete`: send the request, and wait for the whole body."""
        self.response, self.chunks, self.error = None, [], None
        self._downloaded.clear()
        self.sent = True
        if self.closed:
            raise ProviderError("The client cancelled the request.")
        start_download()
        while not self._downloaded.wait(_POLL):
            if self.streaming:
                self.scope.check_stop()
        response, content, error = self.response, b"".join(self.chunks), self.error
        if error is not None and not isinstance(error, Exception):
            raise error
        if response is None:
            raise ProviderError(_ABANDONED, Reply()) if error is None else ProviderError(describe(error))
        report_headers(response.headers)
        if response.status_code == 200:
            return reply_in(self.api, content, response.headers.get("content-type", ""))
        message = f"{self.provider.name} answered with status {response.status_code}: "
        message += excerpt(content.decode(errors="replace"))
        if response.status_code != 429 or quota_is_spent(content):
            raise ProviderError(message)
        report_rate_limit(retry_after(response.headers))
        self.sent = False  # a batch will now wait to retry, and `finish` must not wait with it
        raise ProviderError(message) if self.closed else RateLimited(message)

    def _await_reader(self, call: OpenCall, next: Next) -> Reply:
        """A stage between the recording and the budget: a stream that the client abandons is not recorded."""
        reply = next(call)
        if self.streaming:
            self.may_record.wait()
            if self.closed and not (self.exhausted or self.api.has_ended(b"".join(self.delivered))):
                call.outcome.error = _ABANDONED
                raise ProviderError(_ABANDONED, reply)
        return reply

    def _update_log(self) -> None:
        """Add notes to the step, and drop from its trail a failed request that this one has retried."""
        log, call = self.scope.log, self.outcome
        if isinstance(self.failure, ProviderError) and call.paid:
            log.notes.append(f"a reply from {self.provider.name} was not recorded: {self.failure}")
        elif call.paid and call.tokens is None and self.streaming and self.api is CHAT:
            log.notes.append("a stream's cost is unknown unless it asks for stream_options={'include_usage': True}")
        retried = next(filter(self._is_retry_of, self._earlier), None)
        if self.call.listed and retried is not None:
            with suppress(ValueError):  # another thread's retry has taken it
                self.code.requests.remove(retried)
                log.calls.remove(retried.call.listed[0])
        self._earlier = []
        if not self.failed_unpaid:
            self.code.requests.remove(self)

    @property
    def outcome(self) -> Call:
        """The call as the trail lists it. It is blank until the stages end, and if they refuse the request."""
        return self.call.listed[-1] if self.call.listed else self.call.outcome

    @property
    def failed_unpaid(self) -> bool:
        return isinstance(self.failure, ProviderError) and bool(self.call.listed) and not self.outcome.paid

    def _is_retry_of(self, other: Exchange) -> bool:
        return other.failed_unpaid and other.provider.recording_key == self.provider.recording_key

    def raise_signal(self) -> None:
        """In the client's thread: raise the stop signal that the stages ended with, if they did."""
        failure = self.failure
        if failure is not None and is_stop(failure):
            raise failure if isinstance(failure, KeyboardInterrupt) else self.code.escape(failure)

    def begin(self, response: Any) -> None:
        """Called by the download: the headers have arrived."""
        self.response = response
        if self.wants_stream and response.status_code == 200 and not self.closed:
            self.streaming = True
            with suppress(InvalidStateError):
                self.response_ready.set_result(None)

    def end(self, error: BaseException | None) -> None:
        """Called by the download: nothing more will arrive."""
        self.error = error
        self._downloaded.set()

    def close(self) -> None:
        """The client will read no more. The garbage collector may call this on any thread, so it never waits."""
        self.closed = True
        self._downloaded.set()
        self.may_record.set()

    def finish(self) -> None:
        """Close the call, and wait until it is listed."""
        self.close()
        if self.sent or isinstance(self.code.signal, (Unanswered, NotSent)):  # these runs list every request
            self.done.result()


def _pending() -> Future[None]:
    future: Future[None] = Future()
    future.set_running_or_notify_cancel()  # so that cancelling a task that awaits it does not cancel it
    return future
