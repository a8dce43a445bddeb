"""One request put to a service, in a form that the service takes.

An address does not tell what runs there, so a refusal is what shows that another form is needed. It costs nothing.
"""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Literal

from flownb.core.calls import Reply, Request, Usage, total
from flownb.core.errors import ProviderError
from flownb.providers.failures import Json, MalformedOutput, Rejected
from flownb.providers.native import as_sent_to, signed
from flownb.providers.openai import chat, ollama_chat, responses
from flownb.providers.openai.strict import output_format
from flownb.providers.retries import Listener, with_retries
from flownb.providers.thinking import without_thinking
from flownb.providers.wording import opened_by_user, showing_schema

if TYPE_CHECKING:
    from flownb.providers.openai.service import OpenAIService, StreamCollector

Structured = Literal["schema", "json", "prompt"]

APIS = {"chat": chat, "responses": responses, "ollama": ollama_chat}
_COLLECTORS: dict[str, type[StreamCollector]] = {
    "chat": chat.ChatCollector,
    "responses": responses.ResponsesCollector,
    "ollama": ollama_chat.OllamaCollector,
}
_TRIES = 3  # when the service throws away what its model wrote
_ABOUT_THE_SCHEMA = re.compile(r"schema|format|strict|grammar", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Sender:
    service: OpenAIService
    api: str
    api_is_open: bool  # whether the user left the choice to flownb
    structured: Structured
    shows_schema: bool  # whether the service itself shows the model a schema that it enforces
    combines: bool  # whether it takes tools and a schema together
    on_text: Listener | None

    def answer(self, request: Request) -> Reply:
        if request.tools and request.output_schema and self.structured != "prompt" and not self.combines:
            return self._tools_then_schema(request, request.output_schema)
        return self.send(request)

    def _tools_then_schema(self, request: Request, schema: Json) -> Reply:
        """A model that is held to a schema cannot call a tool, and makes up what the tool would have said."""
        first = replace(self, structured="prompt", on_text=None).send(request)
        if first.tool_calls or _is_filled_in(schema, first.text):
            if first.text and self.on_text:
                self.on_text(first.text)
            return first
        messages = [*request.messages, {"role": "assistant", "content": first.text}]
        messages.append({"role": "user", "content": "Now give that as JSON."})
        params = {**request.params, "tool_choice": None, "parallel_tool_calls": None}
        try:
            second = self.send(replace(request, messages=messages, tools=[], params=params))
        except ProviderError as error:
            error.reply = first if error.reply is None else _with_usage_of(first, error.reply)
            raise
        return _with_usage_of(first, second)

    def send(self, request: Request, tries: int = _TRIES) -> Reply:
        try:
            return with_retries(partial(self._send, request), self.on_text)
        except MalformedOutput:
            if tries == 1:
                raise
            return self.send(request, tries - 1)
        except Rejected as refusal:
            if self.api_is_open and self.api == "chat" and "/responses" in refusal.reason:
                moved = replace(request, params=responses.params_from_chat(request.params))
                return replace(self, api="responses").send(moved)
            if (opened := opened_by_user(request.messages)) is not request.messages:
                return self.send(replace(request, messages=opened))
            if request.output_schema and self.structured != "prompt" and _ABOUT_THE_SCHEMA.search(refusal.reason):
                others = (
                    "structured='json' or structured='prompt'" if self.structured == "schema" else "structured='prompt'"
                )
                raise ProviderError(f"{refusal} If it takes no such schema, give OpenAIProvider {others}.") from None
            raise

    def _send(self, request: Request, on_text: Listener | None) -> Reply:
        api, body, read = APIS[self.api], self.body(request), partial(self.read, request)
        if on_text is None:
            return self.service.post(api.PATH, body, read)
        streamed = {**api.STREAMING, **body, "stream": True}
        return self.service.stream(api.PATH, streamed, read, _COLLECTORS[self.api](), on_text)

    def only_body(self, request: Request) -> Json:
        """For a request that gets no second try."""
        return (replace(self, structured="prompt") if request.tools and not self.combines else self).body(request)

    def body(self, request: Request) -> Json:
        api = APIS[self.api]
        # Items that name no service were stored when only the Responses API had any.
        messages, wanted = as_sent_to(self._origin, request.messages, takes_unsigned=api is responses), None
        if (schema := request.output_schema) is not None:
            if not api.has_own_format(request.params):
                wanted = _format_for(schema, self.structured)
            if not (wanted and self.structured == "schema" and self.shows_schema):
                messages = showing_schema(messages, schema)
        body: Json = api.body(self.service.model, replace(request, messages=messages), wanted)
        return body

    def read(self, request: Request, answer: Json) -> Reply:
        reply: Reply = APIS[self.api].read(answer)
        return signed(reply, self._origin) if request.tools or reply.tool_calls else replace(reply, native=())

    @property
    def _origin(self) -> str:
        return f"{self.service.endpoint} {self.api}"


def _format_for(schema: Json, structured: Structured) -> Json | None:
    if structured == "schema":
        return {"type": "json_schema", **output_format(schema)}
    return {"type": "json_object"} if structured == "json" else None


def _is_filled_in(schema: Json, text: str | None) -> bool:
    try:
        value = json.loads(without_thinking(text or ""))
    except (ValueError, RecursionError):
        return False
    return isinstance(value, dict) and value.keys() >= set(schema.get("required", ()))


def _with_usage_of(earlier: Reply, reply: Reply) -> Reply:
    one, other = earlier.usage or Usage(), reply.usage or Usage()
    counts = ("input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens")
    sums = {name: total((getattr(one, name), getattr(other, name))) for name in counts}
    return replace(reply, usage=replace(other, **sums))
