"""The provider: its settings, and the choice of API. The SDK is imported by the first call that is really sent."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, Any, Literal, get_args
from urllib.parse import urlencode

from flownb.core.calls import Reply, Request, Usage
from flownb.core.errors import AccessError, UsageError
from flownb.core.protocols import Vectors
from flownb.core.system.secrets import redact, remember_key, remember_keys_in
from flownb.providers.in_progress import note_unsent
from flownb.providers.openai import embeddings
from flownb.providers.openai.endpoint import OPENAI_URL, Endpoint, endpoint_at
from flownb.providers.openai.sender import APIS, Sender, Structured
from flownb.providers.provider import SHARED_PARAMS, Provider, VectorProvider, checked_price

if TYPE_CHECKING:
    from openai import OpenAI

    from flownb.providers.batch_service import BatchService
    from flownb.providers.openai.service import OpenAIService

DEFAULT_EMBEDDING_MODEL = "text-embedding-3-small"
_OPENAI_MODEL = re.compile(r"(openai/)?(gpt-|o)\d")  # another host that serves one of these is a proxy for OpenAI
_NOT_PARAMS = ("model", "messages", "input", "stream")


class OpenAIProvider(Provider):
    """A model at OpenAI or at a compatible service.

    Args:
        model: The service's name for the model; at Azure, the deployment.
        base_url: Default: `OPENAI_BASE_URL`, then OpenAI itself.
        api_key: Default: `OPENAI_API_KEY`. A local server needs none.
        api: "responses" (the default at OpenAI itself) or "chat" (the default elsewhere).
        client: A ready SDK client, such as Azure's, in place of `base_url` and `api_key`.
        price: Dollars per million (input, output) tokens, for a model that the price table lacks.
        params: Sent with every request. A call's own `params` win.
        structured: How a type is asked for: by "schema" (the default), or with the schema in the prompt, in the
            service's "json" mode or by "prompt" alone.
    """

    _key_variable = "OPENAI_API_KEY"
    _key_setting = "OPENAI_API_KEY, or api_key="
    _address_setting = "base_url= or OPENAI_BASE_URL"
    _shows_schema = _has_batches = True
    _embedding_params: tuple[str, ...] = (*SHARED_PARAMS, "extra_body")

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        api: Literal["responses", "chat"] | None = None,
        client: OpenAI | None = None,
        price: tuple[float, float] | None = None,
        params: Mapping[str, Any] | None = None,
        structured: Structured = "schema",
    ) -> None:
        remember_key(api_key)
        if not isinstance(model, str) or not model.strip():
            raise UsageError("OpenAIProvider needs a model's name, as in 'openai:gpt-6-luna'.")
        if api not in (None, "responses", "chat"):
            raise UsageError(f"api must be 'responses' or 'chat', not {api!r}.")
        if structured not in get_args(Structured):
            raise UsageError(f"structured must be 'schema', 'json' or 'prompt', not {structured!r}.")
        if not isinstance(api_key, str | None):
            raise UsageError(
                f"api_key must be text, not {type(api_key).__name__}. For a token that rotates, use client=."
            )
        if client is not None:
            _check_client(client, is_only_setting=base_url is None and api_key is None)
        self.model = model
        self.price = checked_price(price)
        self._base_url = base_url
        self._api_key = api_key
        self._api = api
        self._structured = structured
        self._client = client
        self._params = dict(params or {})
        remember_keys_in(self._params)

    def __repr__(self) -> str:
        shown = {
            "base_url": self._endpoint.shown if self._base_url else None,
            "api": self._api,
            "price": self.price,
            "structured": None if self._structured == "schema" else self._structured,
            "params": self._params,
        }
        options = "".join(f", {name}={value!r}" for name, value in shown.items() if value)
        client = "" if self._client is None else f", client=<{type(self._client).__name__}>"
        return redact(f"{type(self).__name__}({self.model!r}{options}{client})")

    def __getstate__(self) -> dict[str, Any]:
        if self._client is not None:
            raise UsageError(
                f"{self.trail_name} holds a ready client, which cannot go to another process. "
                "Give it base_url= and api_key= instead."
            )
        return vars(self)

    def __copy__(self) -> OpenAIProvider:
        # The default would go through __getstate__, but a copy can share a client.
        duplicate = object.__new__(type(self))
        vars(duplicate).update(vars(self))
        return duplicate

    @property
    def recording_key(self) -> str:
        endpoint = self._endpoint
        key = f"openai {endpoint.shown} {self._api_at(endpoint)} {self.model}"
        return key if self._structured == "schema" else f"{key} structured={self._structured}"

    def complete(self, request: Request) -> Reply:
        request = self._with_params(request)
        call = self.call_in_progress
        return self._sender(None if call is None else call.on_text).answer(request)

    @property
    def batch_service(self) -> BatchService | None:
        if not self._has_batches:
            return None
        from flownb.providers.openai.batches import Batches

        sender = self._sender(None)
        path = APIS[sender.api].PATH
        return Batches(sender.service, path, lambda request: sender.batch_body(self._with_params(request)), sender.read)

    def _with_params(self, request: Request) -> Request:
        request = replace(request, params={**self._params, **request.params})
        remember_keys_in(request.params)
        for name in _NOT_PARAMS:
            if name in request.params:
                raise UsageError(f"flownb sets {name!r} itself. Take it out of params.")
        return request

    def _sender(self, on_text: Callable[[str], None] | None) -> Sender:
        endpoint = self._endpoint
        return Sender(
            self._service(self.model),
            self._api_at(endpoint),
            may_switch_api=self._api is None,
            structured=self._structured,
            shows_schema=self._shows_schema,
            takes_tools_with_schema=endpoint.is_openai or endpoint.is_azure or bool(_OPENAI_MODEL.match(self.model)),
            on_text=on_text,
        )

    def embed(self, texts: Sequence[str]) -> Vectors:
        """One vector for each text."""
        return self._embed(self._embedding_model(None), texts)[0]

    def provider_for_vectors(self, model: str | None) -> Provider:
        duplicate = self.__copy__()
        duplicate.model = model = self._embedding_model(model)
        duplicate.price = self.price if model == self.model else None
        embed, batches = partial(self._embed, model), partial(self._vector_batches, model)
        return VectorProvider(duplicate, embed, batches, self._vector_params(model))

    def _vector_params(self, model: str) -> dict[str, Any]:
        names = self._embedding_params if model == self.model else SHARED_PARAMS
        return {name: value for name, value in self._params.items() if name in names}

    def _embed(self, model: str, texts: Sequence[str]) -> tuple[Vectors, Usage | None]:
        if model == self.model:
            note_unsent(self._params.keys() - self._embedding_params, model)
        bodies = embeddings.bodies(model, texts, self._vector_params(model))
        return embeddings.join(self._vector_parts(self._service(model), bodies))

    def _vector_parts(self, service: OpenAIService, bodies: list[dict[str, Any]]) -> list[embeddings.Part]:
        return list(embeddings.parts(service, bodies))

    def _vector_batches(self, model: str) -> BatchService | None:
        from flownb.providers.openai.batches import for_vectors

        return for_vectors(self._service(model), self._vector_params(model)) if self._has_batches else None

    def _embedding_model(self, named: str | None) -> str:
        chats_only = self._endpoint.is_openai and "embedding" not in self.model
        return named or (DEFAULT_EMBEDDING_MODEL if chats_only else self.model)

    @property
    def trail_name(self) -> str:
        return f"openai:{self.model}"

    @property
    def default_params(self) -> Mapping[str, Any]:
        return self._params

    @property
    def price_listing(self) -> tuple[str, str]:
        return self.model, self._endpoint.shown

    @property
    def _endpoint(self) -> Endpoint:
        if self._client is None:
            return endpoint_at(str(self._base_url or self._default_address()))
        return endpoint_at(f"{self._client.base_url}?{urlencode(self._client.default_query)}")  # Azure's api-version

    def _default_address(self) -> str:
        return os.environ.get("OPENAI_BASE_URL") or OPENAI_URL

    def _api_at(self, endpoint: Endpoint) -> str:
        return self._api or ("responses" if endpoint.is_openai else "chat")

    def _service(self, model: str) -> OpenAIService:
        endpoint = self._endpoint
        key = self._key(endpoint) if self._client is None else ""
        from flownb.providers.openai.service import OpenAIService, reporting_rate_limits, shared_client

        client = shared_client(endpoint, key) if self._client is None else reporting_rate_limits(self._client)
        if call := self.call_in_progress:
            call.started = perf_counter()  # loading the SDK is no part of the model's latency
        base_url = endpoint.url if self._client is None else ""
        return OpenAIService(client, endpoint.shown, model, self._key_setting, self._address_setting, base_url)

    def _key(self, endpoint: Endpoint) -> str:
        key = (self._api_key or os.environ.get(self._key_variable, "")).strip()  # a key read from a file ends in "\n"
        remember_key(key)
        if not key and endpoint.is_openai:
            raise AccessError(
                f"{self.trail_name} needs a key. Set OPENAI_API_KEY, or pass api_key= to OpenAIProvider. "
                "To run with no model, use the provider 'none'."
            )
        if not (key.isascii() and key.isprintable()):
            raise AccessError(f"The key for {self.trail_name} holds a character that no key has. Copy it again.")
        return key


def _check_client(client: OpenAI, *, is_only_setting: bool) -> None:
    import openai  # whoever made a client has loaded it already

    if not isinstance(client, openai.OpenAI):
        raise UsageError(f"client must be an openai.OpenAI or an openai.AzureOpenAI, not {type(client).__name__}.")
    remember_key(client.api_key)
    if not is_only_setting:
        raise UsageError("A ready client has its own address and key. Pass client=, or base_url= and api_key=.")
