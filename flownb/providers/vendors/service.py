"""Sends a request through pydantic-ai's direct API: the async one, since the other fails in a kernel."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass
from functools import lru_cache, partial
from threading import Lock
from typing import Any, TypeVar, cast

import httpx2
from anyio import to_thread
from pydantic_ai import Embedder, ToolDefinition, direct, exceptions
from pydantic_ai import messages as ai
from pydantic_ai.embeddings import EmbeddingSettings, infer_embedding_model
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse, create_async_httpx2_client, infer_model
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.providers import Provider as Vendor
from pydantic_ai.providers import infer_provider

from flownb.core.calls import Reply, Request, Usage
from flownb.core.errors import AccessError, FlownbError, ProviderError, Unavailable, UsageError
from flownb.core.protocols import Vectors
from flownb.core.system.awaiting import awaited, on_shared_loop
from flownb.core.system.secrets import remember_key
from flownb.providers.failures import Json, Rejected, excerpt, explain, message_in, no_credit, rate_limited
from flownb.providers.in_progress import CallInProgress
from flownb.providers.provider import MOST_TEXTS
from flownb.providers.rate_limits import quota_is_spent, report_headers, report_rate_limit, retry_after
from flownb.providers.retries import FailedInStream, Listener, with_retries
from flownb.providers.vendors.messages import to_model_messages, to_reply
from flownb.providers.vendors.settings import settings_of

T = TypeVar("T")

_MOST_THREADS = 4096  # each request to Bedrock takes one of anyio's, of which there are 40 by default
_COMBINATORS = ("anyOf", "oneOf", "allOf")
_lock = Lock()


@dataclass(frozen=True, slots=True)
class VendorService:
    spec: str
    vendor: Vendor[Any]
    call: CallInProgress | None

    @classmethod
    def of(cls, spec: str, call: CallInProgress | None) -> VendorService:
        try:
            with _lock:
                vendor = _vendor(spec.partition(":")[0], os.getpid(), tuple(os.environ.items()))
        except exceptions.UserError as error:
            wanted = str(error).partition(" or pass ")[0].rstrip(".")  # the rest is about pydantic-ai's own classes
            raise AccessError(
                f"{spec} is not set up. {wanted}. To run with no model, use the provider 'none'."
            ) from None
        return cls(spec, vendor, call)

    def answer(self, request: Request) -> Reply:
        model = infer_model(self.spec, lambda name: self.vendor)
        # Only Google's later models take tools and a schema together.
        takes_schema = not request.tools or model.profile.get("google_supports_tool_combination", True)
        enforces_schema = model.profile.get("supports_json_schema_output") and takes_schema
        settings = settings_of(request.params, model)
        on_text = self.call.on_text if self.call else None

        def ask(mode: str, listener: Listener | None) -> Reply:
            context = copy_context()
            in_this_context = None if listener is None else lambda text: context.run(listener, text)
            return to_reply(self._wait(self._ask(model, request, settings, mode, in_this_context)), model)

        if request.output_schema and enforces_schema and not _has_dict_or_any(request.output_schema):
            with suppress(Rejected):  # each service takes a different part of JSON Schema; a prompt takes it all
                return with_retries(partial(ask, "native"), on_text)
        return with_retries(partial(ask, "prompted" if request.output_schema else "text"), on_text)

    def embed(self, texts: Sequence[str], params: Json) -> tuple[Vectors, Usage]:
        async def part(start: int) -> Any:
            model = infer_embedding_model(self.spec, provider_factory=lambda name: self.vendor)
            embedder = Embedder(model, settings=cast(EmbeddingSettings, params))
            return await embedder.embed_documents(texts[start : start + MOST_TEXTS])

        parts = [self._wait(part(start)) for start in range(0, len(texts), MOST_TEXTS)]
        tokens = sum(part.usage.input_tokens for part in parts)
        return [list(vector) for part in parts for vector in part.embeddings], Usage(tokens or None, 0)

    async def _ask(
        self, model: Model, request: Request, settings: Any, mode: Any, on_text: Listener | None
    ) -> ai.ModelResponse:
        tools = [
            ToolDefinition(
                name=tool["name"],
                description=tool["description"],
                parameters_json_schema=tool["parameters"],
                strict=False,
            )
            for tool in request.tools
        ]
        output = OutputObjectDefinition(request.output_schema) if request.output_schema else None
        options: dict[str, Any] = {
            "model_settings": settings,
            "model_request_parameters": ModelRequestParameters(
                function_tools=tools, output_mode=mode, output_object=output
            ),
        }
        messages = to_model_messages(request.messages)
        if on_text is None:
            with self._requiring_fields():
                return await direct.model_request(model, messages, **options)
        async with direct.model_request_stream(model, messages, **options) as stream:
            async for piece in self._text_of(stream):
                await asyncio.to_thread(on_text, piece)  # a slow listener must not hold up the loop
            return stream.get()

    async def _text_of(self, stream: StreamedResponse) -> AsyncIterator[str]:
        with self._requiring_fields():
            async for event in stream:
                if piece := _text_in(event):
                    yield piece

    @contextmanager
    def _requiring_fields(self) -> Iterator[None]:
        """pydantic-ai raises KeyError for a reply that lacks a field, such as Bedrock's `stopReason`."""
        try:
            yield
        except KeyError as error:
            raise ProviderError(
                f"The reply from {self.spec} has no {error}, so it may be incomplete. "
                "Try again, and check any proxy between you and the service."
            ) from None

    def _wait(self, answer: Awaitable[T]) -> T:
        async def with_enough_threads() -> T:
            to_thread.current_default_thread_limiter().total_tokens = _MOST_THREADS
            return await answer

        try:
            return cast(T, on_shared_loop(lambda: awaited(with_enough_threads())))
        except (exceptions.AgentRunError, exceptions.UserError) as error:
            failure = self._explain(error)
        except Exception as error:
            if "Credential" not in type(error).__name__:  # AWS and Google Cloud look for these only now
                raise
            failure = AccessError(f"{self.spec} is not set up: {excerpt(error)}. Sign in as its vendor's SDK asks.")
        raise failure  # outside the handler, so that it has no chain: the SDK's error may quote the key

    def _explain(self, error: Exception) -> FlownbError:
        vendor, _, model = self.spec.partition(":")
        key = " or ".join(self.vendor.credential_env_vars) or "its credentials"
        match error:
            case exceptions.ModelQuotaExceededError():
                return no_credit(vendor, message_in(error.body or error))
            case exceptions.ModelRateLimitError():
                report_rate_limit(error.retry_after)
                return rate_limited(vendor, message_in(error.body or error))
            case exceptions.ModelConnectionError() | exceptions.ModelUnavailableError() | exceptions.ModelServerError():
                failure = FailedInStream if error.in_stream else Unavailable
                return failure(f"Could not get an answer from {self.spec} ({excerpt(error)}). Try again.")
            case exceptions.ModelContextWindowExceededError():
                return ProviderError(
                    f"The prompt is too long for {self.spec}: {message_in(error.body or error)} "
                    "Shorten the prompt, or use a model with a longer context."
                )
            case exceptions.ModelHTTPError():
                return explain(error.body, error.status_code, vendor, model, key)
            case exceptions.ModelAuthenticationError():
                return AccessError(f"{vendor} refused the key: {message_in(error.body or error)} Check {key}.")
            case exceptions.ModelRequestTimeout():
                return Unavailable(f"{self.spec} did not answer in time. Try again, or raise 'timeout' in params.")
            case exceptions.ModelRequestRejectedError() | exceptions.UserError():
                kind = UsageError if isinstance(error, exceptions.UserError) else Rejected
                return kind(f"{self.spec} cannot take this request: {excerpt(error)}")
        return ProviderError(f"{self.spec} gave no answer: {excerpt(error)}")


@lru_cache(maxsize=16)
def _vendor(name: str, *settings: object) -> Vendor[Any]:
    """A cached client. `settings` is only part of the cache key, so that a changed environment gets a new one."""
    vendor = _anthropic() if name == "anthropic" else infer_provider(name)
    for variable in vendor.credential_env_vars:
        remember_key(os.environ.get(variable))
    return vendor


def _anthropic() -> Vendor[Any]:
    """With a client that reads each response's headers, which pydantic-ai does not pass on."""
    from pydantic_ai.providers.anthropic import AnthropicProvider

    async def observe(response: httpx2.Response) -> None:
        report_headers(response.headers)
        if response.status_code != 429:
            return
        if quota_is_spent(await response.aread()):
            response.headers["x-should-retry"] = "false"
        else:
            report_rate_limit(retry_after(response.headers))

    client = create_async_httpx2_client()
    client.event_hooks["response"].append(observe)
    return AnthropicProvider(http_client=client)


def _has_dict_or_any(schema: Any) -> bool:
    """Anthropic's enforcement would leave a dict empty, and its SDK refuses a value that has no type."""
    if not isinstance(schema, dict) or schema.keys().isdisjoint(("type", "enum", "const", "$ref", *_COMBINATORS)):
        return True
    parts = [part for group in ("properties", "$defs") for part in schema.get(group, {}).values()]
    parts += [part for group in ("prefixItems", *_COMBINATORS) for part in schema.get(group, ())]
    parts += [schema["items"]] if "items" in schema else []
    return schema.get("additionalProperties", False) is not False or any(map(_has_dict_or_any, parts))


def _text_in(event: ai.ModelResponseStreamEvent) -> str:
    match event:
        case ai.PartStartEvent(part=ai.TextPart(content=text)):
            return text
        case ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=text)):
            return text
    return ""
