"""Sends JSON through the SDK, which brings the retries, timeouts and authentication.

Bodies go through the client's `post`, not its typed methods: those refuse a parameter that only another service
knows, such as `top_k`, and convert data that is wanted as plain JSON anyway.
"""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Protocol, TypeVar

import httpx2
import openai

from flownb.core.calls import Reply
from flownb.core.errors import FlownbError, Unavailable, UsageError
from flownb.core.system.secrets import redact, remember_key
from flownb.providers.failures import SHAPE_ERRORS, BrokenOff, Json, ServiceSaid, excerpt, explain, out_of_credit
from flownb.providers.in_progress import call_in_progress
from flownb.providers.openai.connections import LendingClient
from flownb.providers.openai.deadline import JSON_LINES, is_stream, limit_reading, note_sending
from flownb.providers.openai.endpoint import Endpoint
from flownb.providers.rate_limits import quota_is_spent, report_headers, report_rate_limit, retry_after
from flownb.providers.retries import FailedInStream

T = TypeVar("T")

_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
# A new client reads these, so a change to any of them needs a new client.
_CLIENT_VARIABLES = (
    *("OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_CUSTOM_HEADERS", "SSL_CERT_FILE", "SSL_CERT_DIR"),
    *_PROXY_VARIABLES,
    *map(str.lower, _PROXY_VARIABLES),
)
_NO_KEY = "none"  # the SDK insists on one
_lock = threading.Lock()


class StreamCollector(Protocol):
    """Puts a stream's events together into the body that an unstreamed call would have had."""

    def add(self, event: Json) -> str:
        """Take one event, and give the text that it adds."""

    def body(self) -> Json | None:
        """The whole body, or `None` if the stream has not finished."""


@dataclass(frozen=True, slots=True)
class OpenAIService:
    """One model at one address. Its methods send a body, and turn the SDK's errors into flownb's."""

    client: openai.OpenAI
    endpoint: str
    model: str
    # Where the user sets these, for an error to name.
    key_setting: str
    address_setting: str
    # Goes before each path, since the SDK takes a tenth of a call to join the two. Empty for a user's own client.
    base_url: str = ""

    def post(self, path: str, body: Json, read: Callable[[Json], T]) -> T:
        try:
            return _read_whole(self._send(path, body), read)
        except (openai.OpenAIError, ServiceSaid) as error:
            failure = self.explain(error)
        raise failure  # outside the handler, so that it has no chain: the SDK's error may quote the key

    def stream(
        self,
        path: str,
        body: Json,
        read: Callable[[Json], Reply],
        collector: StreamCollector,
        on_text: Callable[[str], None],
    ) -> Reply:
        try:
            with closing(self._send(path, body)) as response:
                if not is_stream(response):  # the server ignored `stream`
                    reply = _read_whole(response, read)
                    if reply.text:
                        on_text(reply.text)
                    return reply
                for piece in self._pieces(response, collector):
                    on_text(piece)
            if (whole := collector.body()) is None:
                raise BrokenOff("The stream ended before the reply was finished. Try again.")
            return read_body(whole, read)
        except (openai.OpenAIError, ServiceSaid) as error:
            failure = self.explain(error)
            is_from_stream = not isinstance(error, openai.APIStatusError | openai.APIConnectionError | BrokenOff)
            if is_from_stream and type(failure) is Unavailable:
                failure = FailedInStream(str(failure))
        raise failure

    def _send(self, path: str, body: Json) -> httpx2.Response:
        body, options = split_options(body)
        with explaining_bad_body(self.model):
            streamed = bool(body.get("stream"))
            url = self.base_url + path
            response = self.client.post(url, cast_to=httpx2.Response, body=body, options=options, stream=streamed)
        assert not isinstance(response, openai.Stream)
        report_headers(dict(response.headers.items()))  # httpx2 scans every header for each lookup
        return response

    def _pieces(self, response: httpx2.Response, collector: StreamCollector) -> Iterator[str]:
        events: Iterable[Json]
        if response.headers["content-type"].startswith(JSON_LINES):
            events = map(json.loads, _lines(response))
        else:
            events = openai.Stream[Any](cast_to=object, response=response, client=self.client)
        try:
            for event in events:
                if piece := collector.add(event):
                    yield piece
        except (openai.APIConnectionError, httpx2.RequestError):
            return  # the caller judges by whether the reply had finished
        except SHAPE_ERRORS as error:
            raise ServiceSaid(f"The stream is not in the form of OpenAI's API ({error!r}).") from None

    def explain(self, error: Exception) -> FlownbError:
        remember_key(self.client.api_key)  # a ready client may have fetched a new one
        named = self.endpoint, self.model, self.key_setting
        match error:
            case openai.APITimeoutError():
                return Unavailable(
                    f"{self.endpoint} did not answer in time. Try again, or raise 'timeout' (seconds) in params."
                )
            case openai.APIConnectionError():
                return Unavailable(
                    f"Could not get an answer from {self.endpoint} ({excerpt(error.__cause__ or error)}). "
                    f"Check that the server is running, and {self.address_setting}."
                )
            case openai.APIStatusError():
                if error.status_code == 429 and not out_of_credit(error.body):
                    report_rate_limit(retry_after(error.response.headers))
                return explain(error.body, error.status_code, *named)
            case BrokenOff():
                return Unavailable(f"The call to {self.model} at {self.endpoint} failed. {error.body}")
            case openai.APIError() | ServiceSaid():
                return explain(error.body, None, *named)
        return explain(str(error), None, *named)


@contextmanager
def explaining_bad_body(model: str) -> Iterator[None]:
    """Turn a failure to serialise a request into a UsageError."""
    try:
        yield
    except UnicodeEncodeError as error:
        raise UsageError(
            f"The request for {model} cannot be sent: it holds the lone surrogate "
            f"{error.object[error.start]!a}, which is half of a character, as when an emoji is cut in two. "
            "Remove it with text.encode(errors='ignore').decode()."
        ) from None
    except (TypeError, ValueError) as error:
        raise UsageError(redact(f"The request for {model} cannot be sent: {error}. Check params.")) from None


def _lines(response: httpx2.Response) -> Iterator[bytes]:
    """`iter_lines` would also split at Unicode's line breaks, which JSON allows inside a string."""
    rest = b""
    for chunk in response.iter_bytes():
        *lines, rest = (rest + chunk).split(b"\n")
        yield from filter(None, lines)


def _read_whole(response: httpx2.Response, read: Callable[[Json], T]) -> T:
    try:
        response.read()
        body = response.json()
    except httpx2.RequestError:
        raise BrokenOff("The connection broke before the reply was finished. Try again.") from None
    except ValueError:
        raise ServiceSaid(f"The reply is not JSON. Does the base URL lack /v1? It reads: {response.text}") from None
    return read_body(body, read)


def read_body(body: Json, read: Callable[[Json], T]) -> T:
    try:
        if body.get("error"):
            raise ServiceSaid(body["error"])
        return read(body)
    except SHAPE_ERRORS:
        raise ServiceSaid(f"The reply holds no answer: {excerpt(body)}") from None


def split_options(body: Json) -> tuple[Json, openai.RequestOptions]:
    """Give the SDK's own per-call arguments their usual meaning, and leave out whatever is unset."""
    body = {name: value for name, value in body.items() if value is not None}
    options: openai.RequestOptions = {"security": {"bearer_auth": True}}
    if "timeout" in body:
        options["timeout"] = body.pop("timeout")
    options["headers"] = body.pop("extra_headers", {})
    options["params"] = body.pop("extra_query", {})
    extra = body.pop("extra_body", {})
    return {**body, **extra}, options


def shared_client(endpoint: Endpoint, key: str) -> openai.OpenAI:
    """A client that is kept for this address and key in this process, with its open connections."""
    with _lock:  # a new client is slow to make, and the threads of a batch arrive together
        return _client(endpoint, key, os.getpid(), *map(os.environ.get, _CLIENT_VARIABLES))


@lru_cache(maxsize=16)
def _client(endpoint: Endpoint, key: str, *settings: object) -> openai.OpenAI:
    """`settings` is only part of the cache key."""
    hooks: dict[str, Any] = {"request": [note_sending], "response": [limit_reading, _give_up_without_credit]}
    try:
        return openai.OpenAI(
            base_url=endpoint.url,
            api_key=key or _NO_KEY,
            default_query=dict(endpoint.query),
            on_retry=_on_retry,
            http_client=LendingClient(hooks),
        )
    except httpx2.InvalidURL as error:
        raise UsageError(
            f"{endpoint.shown} is not a URL ({excerpt(error)}). Check base_url= or OPENAI_BASE_URL."
        ) from None


def reporting_rate_limits(client: openai.OpenAI) -> openai.OpenAI:
    """A copy of the user's client that also reports rate limits to the batch. Its own `on_retry` is still called."""
    call = call_in_progress()
    if call is None or call.on_rate_limit is None:
        return client
    own = getattr(client, "_on_retry", None)

    def on_retry(event: openai.RetryEvent) -> None:
        _on_retry(event)
        if own is not None:
            own(event)

    return client.with_options(on_retry=on_retry)


def _give_up_without_credit(response: httpx2.Response) -> None:
    """The SDK retries every 429, unless this header says not to. Waiting does not bring credit back."""
    if response.status_code == 429 and quota_is_spent(response.read()):
        response.headers["x-should-retry"] = "false"


def _on_retry(event: openai.RetryEvent) -> None:
    if event.status_code == 429:
        report_rate_limit(event.server_delay)
