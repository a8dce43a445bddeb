"""The model APIs that flownb knows by their routes, at any address. Nothing here imports an SDK or sends anything."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import unquote, urlsplit

from flownb.clients import anthropic_api, embeddings_api, gemini_api, openai_api, parts
from flownb.clients.events import events_in
from flownb.core.calls import Reply, Request
from flownb.core.errors import ProviderError
from flownb.providers.failures import SHAPE_ERRORS, Json, ServiceSaid, excerpt

_MODEL_IN_PATH = re.compile(r"/(?:deployments|models|tunedModels|endpoints)/([^/:]+)(?::\w+|/[a-z/]+)$")


@dataclass(frozen=True)
class Api:
    """How to recognise one API's requests, and how to translate its JSON into a Request and a Reply."""

    vendor: str  # as genai-prices names it
    route: str  # a pattern for the end of the path
    fields: tuple[str, ...]  # a request has at least one of these
    to_request: Callable[[Json], Request]
    to_reply: Callable[[Json], Reply]
    gather: Callable[[list[Json]], Json] = lambda events: events[-1]  # a stream's events as one body
    has_ended: Callable[[bytes], bool] = lambda content: False  # whether a stream's last event has arrived
    embeds: bool = False

    def is_model_request(self, url: str, body: object) -> bool:
        """Whether the body is a request to a model. Other services share these routes: /v1/messages may send an SMS."""
        if not isinstance(body, dict) or body.keys().isdisjoint(self.fields):
            return False
        if "instances" in body:  # Vertex's :predict also makes images
            return all(isinstance(instance, dict) and "content" in instance for instance in body["instances"])
        # A local server needs no model's name, and nor does a prompt that is stored at OpenAI.
        return bool(self.model(url, body)) or self is CHAT or isinstance(body.get("prompt"), dict)

    def model(self, url: str, body: Json) -> str:
        in_path = _MODEL_IN_PATH.search(unquote(urlsplit(url).path))
        return str(body.get("model") or (in_path[1] if in_path else "")).removeprefix("models/")

    def request(self, body: Json) -> Request:
        """A malformed body is kept as JSON text, and the service will report what is wrong with it."""
        try:
            return self.to_request(body)
        except SHAPE_ERRORS:
            return Request([parts.message("user", [parts.other_part(body)])])

    def read(self, content: bytes, content_type: str) -> Reply:
        """The reply in a body of status 200. Raises ProviderError unless the service says that it is complete."""
        try:
            received: Any = events_in(content) if "event-stream" in content_type.lower() else json.loads(content)
            streamed = isinstance(received, list)  # without alt=sse, Gemini streams a JSON array
            for event in received if streamed else [received]:
                if event.get("error"):
                    raise ServiceSaid(event["error"])
            return self.to_reply(self.gather(received) if streamed else received)
        except ServiceSaid as said:
            raise ProviderError(f"The service did not finish the reply: {excerpt(said.body)}") from None
        except SHAPE_ERRORS as error:
            raise ProviderError(f"The service's reply is cut off, or is not in its API's form ({error!r}).") from None


CHAT = Api(
    "openai",
    r"/chat/completions",
    ("messages",),
    openai_api.chat_request,
    openai_api.chat_reply,
    openai_api.chat_gathered,
    openai_api.chat_has_ended,
)
RESPONSES = Api(
    "openai",
    r"/responses",
    ("input", "prompt", "previous_response_id", "conversation"),
    openai_api.responses_request,
    openai_api.responses_reply,
    openai_api.responses_gathered,
    openai_api.responses_has_ended,
)
EMBEDDINGS = Api(
    "openai", r"/embeddings", ("input",), embeddings_api.openai_request, embeddings_api.openai_reply, embeds=True
)
MESSAGES = Api(
    "anthropic",
    r"/v1/messages",
    ("messages",),
    anthropic_api.request,
    anthropic_api.reply,
    anthropic_api.gathered,
    anthropic_api.has_ended,
)
VERTEX_MESSAGES = replace(MESSAGES, route=r"/anthropic/models/(?!count-tokens:)[^/]+:(rawPredict|streamRawPredict)")
GEMINI = Api(
    "google",
    r":(generateContent|streamGenerateContent)",
    ("contents",),
    gemini_api.request,
    gemini_api.reply,
    gemini_api.gathered,
    gemini_api.has_ended,
)
GEMINI_EMBEDDINGS = Api(
    "google",
    r":(embedContent|batchEmbedContents)|/publishers/google/models/[^/]+:predict",
    ("content", "requests", "instances"),
    embeddings_api.gemini_request,
    embeddings_api.gemini_reply,
    embeds=True,
)

_ROUTES = [
    (re.compile(f"(?:{api.route})/?$"), api)
    for api in (CHAT, RESPONSES, EMBEDDINGS, MESSAGES, VERTEX_MESSAGES, GEMINI, GEMINI_EMBEDDINGS)
]


def api_at(method: str, url: str) -> Api | None:
    """The API that has this route. The caller must still check the body, with `is_model_request`."""
    if method.upper() != "POST":
        return None
    path = unquote(urlsplit(url).path)
    return next((api for route, api in _ROUTES if route.search(path)), None)
