"""Sends one request to an OpenAI-compatible service, and adapts it to what the service accepts.

Services differ, and a URL does not tell which one it is. So the request goes in the usual form first, and is sent
again in another form if the service rejects it. A rejected request is not billed.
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
from flownb.providers.native import keep_native_of, tag_native
from flownb.providers.openai import chat, ollama_chat, responses
from flownb.providers.openai.strict import output_format
from flownb.providers.retries import Listener, with_retries
from flownb.providers.thinking import without_thinking
from flownb.providers.wording import showing_schema, with_opening_user_message

if TYPE_CHECKING:
    from flownb.providers.openai.service import OpenAIService

Structured = Literal["schema", "json", "prompt"]

APIS = {"chat": chat, "responses": responses, "ollama": ollama_chat}
_TRIES = 3  # after MalformedOutput
_ABOUT_THE_SCHEMA = re.compile(r"schema|format|strict|grammar", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Sender:
    service: OpenAIService
    api: str
    may_switch_api: bool  # whether the user left the choice to flownb
    structured: Structured
    shows_schema: bool  # whether the service itself shows the model a schema that it enforces
    takes_tools_with_schema: bool
    on_text: Listener | None

    def answer(self, request: Request) -> Reply:
        enforces_schema = self.structured != "prompt"
        if request.tools and request.output_schema and enforces_schema and not self.takes_tools_with_schema:
            return self._tools_then_schema(request, request.output_schema)
        return self.send(request)

    def _tools_then_schema(self, request: Request, schema: Json) -> Reply:
        """Ask with the tools first, and enforce the schema in a second request if the answer does not fit it.

        On these services an enforced schema stops the model from calling a tool, and it invents the tool's result.
        """
        first = replace(self, structured="prompt", on_text=None).send(request)
        if first.tool_calls or _has_required_fields(schema, first.text):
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
            if self.may_switch_api and self.api == "chat" and "/responses" in refusal.reason:
                moved = replace(request, params=responses.params_from_chat(request.params))
                return replace(self, api="responses").send(moved)
            if (opened := with_opening_user_message(request.messages)) is not request.messages:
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
        return self.service.stream(api.PATH, streamed, read, api.Collector(), on_text)

    def batch_body(self, request: Request) -> Json:
        """The body for the Batch API, where there can be no second request to enforce the schema."""
        if request.tools and not self.takes_tools_with_schema:
            return replace(self, structured="prompt").body(request)
        return self.body(request)

    def body(self, request: Request) -> Json:
        api = APIS[self.api]
        # Untagged native items come from older recordings, where only the Responses API had any.
        messages = keep_native_of(self._origin, request.messages, keep_untagged=api is responses)
        wanted = None
        if (schema := request.output_schema) is not None:
            if not api.has_own_format(request.params):
                wanted = _format_for(schema, self.structured)
            if not (wanted and self.structured == "schema" and self.shows_schema):
                messages = showing_schema(messages, schema)
        body: Json = api.body(self.service.model, replace(request, messages=messages), wanted)
        return body

    def read(self, request: Request, answer: Json) -> Reply:
        reply: Reply = APIS[self.api].read(answer)
        return tag_native(reply, self._origin) if request.tools or reply.tool_calls else replace(reply, native=())

    @property
    def _origin(self) -> str:
        return f"{self.service.endpoint} {self.api}"


def _format_for(schema: Json, structured: Structured) -> Json | None:
    if structured == "schema":
        return {"type": "json_schema", **output_format(schema)}
    return {"type": "json_object"} if structured == "json" else None


def _has_required_fields(schema: Json, text: str | None) -> bool:
    try:
        value = json.loads(without_thinking(text or ""))
    except (ValueError, RecursionError):
        return False
    return isinstance(value, dict) and value.keys() >= set(schema.get("required", ()))


def _with_usage_of(earlier: Reply, reply: Reply) -> Reply:
    first, second = earlier.usage or Usage(), reply.usage or Usage()
    counts = ("input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens")
    sums = {name: total((getattr(first, name), getattr(second, name))) for name in counts}
    return replace(reply, usage=replace(second, **sums))
