"""`ctx.llm.embed`."""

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
from flownb.recording.vector_records import AS_JSON
from flownb.tools.toolbox import Toolbox


@blocking
def embed(scope: Scope, texts: Iterable[str], model: str | EmbeddingProvider | None) -> Vectors | None:
    from flownb.templates import Template

    if isinstance(texts, str):
        raise UsageError("`embed` takes a list of texts. For one text, write embed([text])[0].")
    if model is None or isinstance(model, str):
        provider, name = provider_for(scope, None), model
    else:
        provider = provider_for(scope, model if isinstance(model, Provider) else VectorProvider(model))
        name = getattr(model, "model", None)
    messages = [{"role": "user", "content": text, "embed": True} for text in texts]
    for message in () if provider.answers_offline else messages:
        if not isinstance(message["content"], str):
            raise UsageError(f"`embed` takes texts, but got a {type(message['content']).__name__}.")
    if not messages:
        return []
    # With a template that is no request, ToolsProvider needs a stand-in, and never takes a text for a request.
    loop = ToolLoop(scope, provider, messages, Toolbox(), template=Template(""))
    loop.substitute = partial(_for_vectors, name, len(messages))
    reply = loop.ask_once()
    if provider.is_adapter and loop.latest is not None:
        reply = loop.latest.reply  # what an adapter does to a model's words would spoil numbers
    return None if reply.text is None else AS_JSON.validate_json(reply.text)


def _for_vectors(model: str | None, count: int, provider: Provider, request: Request) -> tuple[Provider, Request]:
    """An adapter may change the texts. What it adds for a model that talks, a rule or a parameter, is left out."""
    marked = [message for message in request.messages if message.get("embed")]
    texts = [message["content"] for message in marked or request.messages if message["role"] == "user"]
    if len(texts) != count:
        raise UsageError(f"An adapter made {len(texts)} texts of the {count} to embed. Keep those marked `embed`.")
    request = replace(request, messages=[{"role": "user", "content": text} for text in texts], params={})
    return provider if provider.answers_offline else provider.provider_for_vectors(model), request
