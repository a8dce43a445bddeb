"""A request for vectors has a message for each text, and its reply is JSON. So it is a call like any other."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from flownb.core.calls import Reply, Request, Usage
from flownb.core.errors import ProviderError, UsageError
from flownb.core.protocols import Vectors
from flownb.providers.batch_service import BatchService
from flownb.providers.provider import EmbeddingProvider, Provider
from flownb.values.text import digest

Embed = Callable[[Sequence[str]], tuple[Vectors, Usage | None]]
Batches = Callable[[], BatchService | None]

MOST_TEXTS = 100  # in one request: Gemini's limit
# These change no vector, so they are no part of its key.
_TRANSPORT_PARAMS = ("timeout", "extra_headers", "extra_query", "user")
# Those of a chat model's provider that also hold for the embedding model beside it.
SHARED_PARAMS = ("dimensions", *_TRANSPORT_PARAMS)


class VectorProvider(Provider):
    """Answers with the vectors of `source`: by its `embed`, or by a function that also counts the tokens."""

    def __init__(
        self,
        source: Any,
        embed: Embed | None = None,
        batches: Batches | None = None,
        params: Mapping[str, Any] | None = None,
    ) -> None:
        """`params` are those that `embed` sends."""
        self._source, self._embed, self._batches = source, embed, batches
        self._keyed = {name: value for name, value in (params or {}).items() if name not in _TRANSPORT_PARAMS}

    def complete(self, request: Request) -> Reply:
        texts = [message["content"] for message in request.messages]
        if self._embed is None and not isinstance(self._source, EmbeddingProvider):
            raise UsageError(f"{self.trail_name} makes no embeddings. Give it a method embed(texts), or use OpenAI's.")
        vectors, usage = self._embed(texts) if self._embed else (self._source.embed(texts), None)
        if len(vectors) != len(texts):
            raise ProviderError(f"{self.trail_name} gave {len(vectors)} vectors for {len(texts)} texts.")
        return Reply(json.dumps([[float(number) for number in vector] for vector in vectors]), usage=usage)

    def provider_for_vectors(self, model: str | None) -> Provider:
        return self

    @property
    def batch_service(self) -> BatchService | None:
        return None if self._batches is None else self._batches()

    @property
    def recording_key(self) -> str | None:
        key = getattr(self._source, "recording_key", None)
        if key and self._keyed:
            key = f"{key} {digest(self._keyed)}"
        return key and f"embed {key}"

    @property
    def price(self) -> tuple[float, float] | None:
        return getattr(self._source, "price", None)

    @property
    def price_listing(self) -> tuple[str, str] | None:
        return getattr(self._source, "price_listing", None)

    @property
    def trail_name(self) -> str:
        return getattr(self._source, "trail_name", type(self._source).__name__)
