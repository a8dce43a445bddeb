"""Translates OpenAI's and Gemini's embedding APIs. A Reply's text only counts the vectors: the raw body has them."""

from __future__ import annotations

from typing import Any

from flownb.clients import parts
from flownb.core.calls import Reply, Request, Usage, text_of, total
from flownb.providers.failures import Json, ServiceSaid


def openai_request(body: Json) -> Request:
    given = body["input"]
    is_single_input = not isinstance(given, list) or any(isinstance(token, int) for token in given[:1])
    return _request([given] if is_single_input else given, parts.without(body, "model", "input"))


def openai_reply(answer: Json) -> Reply:
    return _reply([row["embedding"] for row in answer["data"]], (answer.get("usage") or {}).get("prompt_tokens"))


def gemini_request(body: Json) -> Request:
    contents = [item["content"] for item in body.get("requests") or body.get("instances") or [body]]
    texts = [content if isinstance(content, str) else text_of(content["parts"]) for content in contents]
    return _request(texts, parts.without(body, "model", "requests", "instances", "content"))


def gemini_reply(answer: Json) -> Reply:
    if "predictions" in answer:  # Vertex
        rows = [prediction["embeddings"] for prediction in answer["predictions"]]
        tokens = total((row.get("statistics") or {}).get("token_count") for row in rows)
    else:
        rows = answer.get("embeddings") or [answer["embedding"]]
        tokens = (answer.get("usageMetadata") or {}).get("promptTokenCount")
    return _reply([row["values"] for row in rows], tokens)


def _request(inputs: list[Any], params: Json) -> Request:
    """An input may be a list of token numbers, as LangChain sends it."""
    texts = [given if isinstance(given, str) else parts.other_part(given)["text"] for given in inputs]
    return Request([{"role": "user", "content": text} for text in texts], params=params)


def _reply(vectors: list[Any], tokens: float | None) -> Reply:
    if not vectors or not all(vectors):
        raise ServiceSaid("a vector is missing")
    text = "1 vector" if len(vectors) == 1 else f"{len(vectors)} vectors"
    return Reply(text, usage=None if tokens is None else Usage(int(tokens), 0))
