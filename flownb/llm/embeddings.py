"""`ctx.llm.embed`. The texts go out as one request with a message for each, which passes the usual stages."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from flownb.core.calls import Request
from flownb.core.errors import UsageError
from flownb.core.protocols import Vectors
from flownb.core.scope import Scope
from flownb.core.system.awaiting import blocking
from flownb.llm.tool_loop import ToolLoop, provider_for
from flownb.providers.provider import EmbeddingProvider, Provider, VectorProvider
from flownb.recording.vector_records import vectors_from_json
from flownb.templates import Template
from flownb.tools.toolbox import Toolbox


@blocking
def embed(scope: Scope, texts: Iterable[str], model: str | EmbeddingProvider | None) -> Vectors | None:
    if isinstance(texts, str):
        raise UsageError("`embed` takes a list of texts. For one text, write embed([text])[0].")
    if model is None or isinstance(model, str):
        provider, name = provider_for(scope, None), model
    else:
        provider = provider_for(scope, model if isinstance(model, Provider) else VectorProvider(model))
        name = getattr(model, "model", None)
    messages = [{"role": "user", "content": text, "embed": True} for text in texts]
    for message in messages:
        if not isinstance(message["content"], str) and not provider.answers_offline:
            raise UsageError(f"`embed` takes texts, but got a {type(message['content']).__name__}.")
    if not messages:
        return []
    # The empty template makes ToolsProvider use a stand-in, and not parse a text as a YAML tool request.
    loop = ToolLoop(scope, provider, messages, Toolbox(), template=Template(""))
    loop.substitute = partial(_for_vectors, name, len(messages))
    reply = loop.ask_once()
    if provider.is_adapter and loop.latest is not None:
        reply = loop.latest.reply  # the provider's own reply: an adapter that edits text would corrupt the JSON
    return None if reply.text is None else vectors_from_json(reply.text)


def _for_vectors(model: str | None, count: int, provider: Provider, request: Request) -> tuple[Provider, Request]:
    """Keeps an adapter's changes to the texts, but drops the messages and parameters that it adds for chat models."""
    marked = [message for message in request.messages if message.get("embed")]
    texts = [message["content"] for message in marked or request.messages if message["role"] == "user"]
    if len(texts) != count:
        raise UsageError(f"An adapter made {len(texts)} texts of the {count} to embed. Keep those marked `embed`.")
    request = replace(request, messages=[{"role": "user", "content": text} for text in texts], params={})
    return provider if provider.answers_offline else provider.provider_for_vectors(model), request
