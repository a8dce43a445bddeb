"""The spec `ollama:MODEL`, through Ollama's own API."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from flownb.providers.failures import Json
from flownb.providers.openai import OpenAIProvider
from flownb.providers.openai.embeddings import Part
from flownb.providers.openai.endpoint import Endpoint
from flownb.providers.provider import SHARED_PARAMS

if TYPE_CHECKING:
    from flownb.providers.openai.service import OpenAIService

_PORT = "11434"
# A server listens on 0.0.0.0 or :: to be reached at every address, but Windows cannot connect to those.
_LOOPBACK = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "[::]": "[::1]"}


class OllamaProvider(OpenAIProvider):
    _key_variable = _key_setting = "OLLAMA_API_KEY"
    _address_setting = "OLLAMA_HOST"
    _shows_schema = _has_batches = False
    _embedding_params = (*SHARED_PARAMS, "extra_body", "truncate", "keep_alive", "options")

    def __init__(self, model: str) -> None:
        super().__init__(model, price=(0, 0))

    def __repr__(self) -> str:
        return f"<{self.trail_name}>"

    @property
    def trail_name(self) -> str:
        return f"ollama:{self.model}"

    @property
    def recording_key(self) -> str:
        return f"ollama {self.model}"  # the same model on any machine

    def _api_at(self, endpoint: Endpoint) -> str:
        return "ollama"

    def _vector_parts(self, service: OpenAIService, bodies: list[Json]) -> list[Part]:
        def read(answer: Json) -> Part:
            return answer["embeddings"], answer.get("prompt_eval_count")

        return [service.post("/api/embed", {"truncate": False, **body}, read) for body in bodies]

    def _default_address(self) -> str:
        """Parse the variable as Ollama does: it may be in quotes, and may lack the scheme, the host or the port."""
        given = (os.environ.get("OLLAMA_BASE_URL") or os.environ.get("OLLAMA_HOST") or "").strip().strip("\"'").strip()
        scheme, _, rest = given.rpartition("://")
        address, slash, path = rest.partition("/")
        user, at, address = address.rpartition("@")
        if address.count(":") > 1 and not address.startswith("["):  # IPv6, with no port
            address = f"[{address}]"
        host, port = (address, "") if address.endswith("]") or ":" not in address else address.rsplit(":", 1)
        if not port and not scheme:
            port = _PORT
        url = f"{scheme or 'http'}://{user}{at}{_LOOPBACK.get(host, host)}:{port}".removesuffix(":") + slash + path
        return url.rstrip("/").removesuffix("/v1")
