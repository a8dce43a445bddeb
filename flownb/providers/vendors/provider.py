"""VendorProvider. pydantic-ai is imported by the first call that is sent, so a replay works without it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from time import perf_counter
from typing import TYPE_CHECKING, Any

from flownb.core.calls import Reply, Request, Usage
from flownb.core.errors import UsageError, suggest
from flownb.core.protocols import Vectors
from flownb.core.system.extras import MissingExtra
from flownb.core.system.secrets import redact, remember_keys_in
from flownb.providers.in_progress import note_unsent
from flownb.providers.native import keep_native_of, tag_native
from flownb.providers.provider import SHARED_PARAMS, Provider, VectorProvider, checked_price

if TYPE_CHECKING:
    from flownb.providers.vendors.service import VendorService

# pydantic-ai's vendors of models that write. They are listed here so that a recording replays without that library.
VENDORS = (
    *("anthropic", "google", "bedrock", "alibaba", "azure", "azure-responses", "bedrock-mantle", "cerebras"),
    *("cloudflare", "cohere", "crusoe", "deepseek", "fireworks", "github", "github-copilot", "google-cloud"),
    *("google-interactions", "groq", "heroku", "huggingface", "litellm", "meta", "mistral", "moonshotai", "nebius"),
    *("openai-chatgpt", "openai-codex", "openrouter", "otari", "ovhcloud", "sambanova", "snowflake", "stav"),
    *("together", "vercel", "vllm", "xai", "zai"),
)
# The vendors that have an SDK of their own, in pydantic-ai's extra of that name. The rest use OpenAI's.
_OWN_SDK = ("anthropic", "bedrock-mantle", "bedrock", "cohere", "google", "groq", "huggingface", "mistral", "xai")


def is_vendor(name: str) -> bool:
    return name.removeprefix("gateway/") in VENDORS


class VendorProvider(Provider):
    """What a spec such as "anthropic:MODEL" stands for. `price` and `params` are as for OpenAIProvider."""

    def __init__(
        self, spec: str, *, price: tuple[float, float] | None = None, params: Mapping[str, Any] | None = None
    ) -> None:
        self.vendor, _, self.model = str(spec).partition(":")
        if not is_vendor(self.vendor) or not self.model.strip():
            hint = suggest(self.vendor, VENDORS, "The vendors are")
            raise UsageError(f"VendorProvider takes VENDOR:MODEL, not {spec!r}.{hint}")
        self.price = checked_price(price)
        self._params = dict(params or {})
        remember_keys_in(self._params)

    def __repr__(self) -> str:
        given = {"price": self.price, "params": self._params}
        options = "".join(f", {name}={value!r}" for name, value in given.items() if value)
        return redact(f"{type(self).__name__}({self.trail_name!r}{options})")

    @property
    def default_params(self) -> Mapping[str, Any]:
        return self._params

    @property
    def trail_name(self) -> str:
        return f"{self.vendor}:{self.model}"

    @property
    def recording_key(self) -> str:
        return f"{self.vendor} {self.model}"

    @property
    def price_listing(self) -> tuple[str, str]:
        return self.model, self.vendor.removeprefix("gateway/")

    def complete(self, request: Request) -> Reply:
        remember_keys_in(request.params)
        messages, params = keep_native_of(self.vendor, request.messages), {**self._params, **request.params}
        return tag_native(self._service().answer(replace(request, messages=messages, params=params)), self.vendor)

    def embed(self, texts: Sequence[str]) -> Vectors:
        return self.vectors_and_usage(texts)[0]

    def provider_for_vectors(self, model: str | None) -> Provider:
        embedder = self
        if model not in (None, self.model):
            shared = {name: value for name, value in self._params.items() if name in SHARED_PARAMS}
            embedder = VendorProvider(f"{self.vendor}:{model}", params=shared)
        return VectorProvider(embedder, embedder.vectors_and_usage, params=embedder.vector_params)

    @property
    def vector_params(self) -> dict[str, Any]:
        """pydantic-ai's settings for embeddings: the common ones, and a vendor's own under its prefix."""
        prefix = self.vendor.removeprefix("gateway/").partition("-")[0] + "_"
        common = ("dimensions", "truncate", "extra_headers", "extra_body")
        return {name: value for name, value in self._params.items() if name in common or name.startswith(prefix)}

    def vectors_and_usage(self, texts: Sequence[str]) -> tuple[Vectors, Usage]:
        note_unsent(self._params.keys() - self.vector_params.keys(), self.model)
        return self._service().embed(texts, self.vector_params)

    def _service(self) -> VendorService:
        try:
            from flownb.providers.vendors.service import VendorService

            service = VendorService.of(self.trail_name, self.call_in_progress)
        except ImportError as error:
            extra = next((f"[{sdk}]" for sdk in _OWN_SDK if self.vendor.removeprefix("gateway/").startswith(sdk)), "")
            raise MissingExtra(
                f'{self.trail_name} needs pydantic-ai. Install with `pip install "pydantic-ai-slim{extra}"`; '
                'in a clone of flownb, `pip install ".[vendors]"` brings Anthropic, Google and Bedrock.'
            ) from error
        if call := self.call_in_progress:
            call.started = perf_counter()  # loading the SDK is no part of the model's latency
        return service
