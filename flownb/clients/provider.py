"""Wraps a request from a step's own client as a provider, so that the stages treat it like any other call."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from flownb.clients.apis import Api
from flownb.core.calls import RawResponse, Reply, Request
from flownb.core.errors import ProviderError
from flownb.core.system.secrets import names_a_secret, redact, redacted, remember_key, remember_keys_in
from flownb.providers.provider import Provider

_KEY_VERSION = 1
# Body fields that hold a user's credential, such as for an MCP server or a search index.
_CREDENTIALS = frozenset(("authorization", "authorization_token", "api_key"))


@dataclass(eq=False)
class ClientProvider(Provider):
    """Answers one request, by sending it through the client that made it."""

    name: str
    listing: tuple[str, str]
    recording_key: str
    fetch: Callable[[], Reply] | None = None
    answers_offline: bool = False
    embeds: bool = False

    # The key comes from the raw body, since its translation into a Request may change between releases.
    key_includes_request = True
    uses_own_client = True
    how_to_price = "The step asks it with a client of its own. Use ctx.llm and a provider with a `price`"

    def complete(self, request: Request) -> Reply:
        return Reply() if self.fetch is None else self.fetch()

    def __getstate__(self) -> dict[str, Any]:
        """The client stays in its process. A Dask driver gives its copy a `fetch` that asks the worker."""
        return vars(self) | {"fetch": None}

    @property
    def trail_name(self) -> str:
        return self.name

    @property
    def price_listing(self) -> tuple[str, str]:
        return self.listing


def call_for(api: Api, url: str, content: bytes) -> tuple[ClientProvider, Request, bool] | None:
    """The provider, the request, and whether it asks for a stream. `None` if the body is not a request to a model."""
    field_orders: list[list[str]] = []

    def inspect(part: dict[str, Any]) -> dict[str, Any]:
        for name in _CREDENTIALS.intersection(part):
            remember_key(part[name])
        if isinstance(part.get("headers"), dict):
            remember_keys_in({"extra_headers": part["headers"]})
        # A model writes a schema's fields in the order given, so that order is part of the request.
        if isinstance(part.get("properties"), dict):
            field_orders.append(list(part["properties"]))
        return part

    try:
        body = json.loads(content, object_hook=inspect)
    except ValueError:
        return None
    if not api.is_model_request(url, body):
        return None
    address, model = _without_credentials(url), api.model(url, body)
    canonical = json.dumps([address, body, sorted(field_orders)], sort_keys=True, separators=(",", ":"))
    key = f"client {_KEY_VERSION} {hashlib.sha256(canonical.encode()).hexdigest()}"
    service = address.partition("?")[0] if api.vendor == "openai" else api.vendor  # many services have OpenAI's API
    streams = bool(body.get("stream")) or ":stream" in unquote(address)
    provider = ClientProvider(f"{api.vendor}:{model}", (model, service), key, embeds=api.embeds)
    return provider, api.request(body), streams


def _without_credentials(url: str) -> str:
    parts, query = urlsplit(url), []
    remember_key(parts.password)
    for name, value in parse_qsl(parts.query, keep_blank_values=True):
        if names_a_secret(name):
            remember_key(value)
        else:
            query.append((name, value))
    address = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    return f"{address}?{urlencode(sorted(query))}" if query else address


def reply_in(api: Api, content: bytes, content_type: str) -> Reply:
    """The reply in a body of status 200. Raises ProviderError, with any usage, if it must not be recorded."""
    try:
        reply, body = api.read(content, content_type), content.decode()
    except ProviderError as error:
        raise ProviderError(str(error), error.reply or Reply()) from None
    except UnicodeDecodeError:
        raise ProviderError("The service's reply is not UTF-8.", Reply()) from None
    if _holds_a_key(reply) and _holds_a_key(api.read(redact(body).encode(), content_type)):
        raise ProviderError("The reply spells out a key in pieces, which cannot be hidden.", reply)
    return replace(reply, text=reply.text or "", raw=RawResponse(content_type, body))


def _holds_a_key(reply: Reply) -> bool:
    written = [reply.text, *(call.arguments for call in reply.tool_calls)]
    return bool(redacted(written) != written)
