"""The embeddings API."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

from flownb.core.calls import Usage, total
from flownb.core.errors import UsageError
from flownb.core.protocols import Vectors
from flownb.providers.failures import Json, Rejected, ServiceSaid
from flownb.providers.provider import MOST_TEXTS

if TYPE_CHECKING:
    from flownb.providers.openai.service import OpenAIService

PATH = "/embeddings"

# OpenAI's limits for one request. A token is at least a byte, so counting bytes stays under its 300,000 tokens.
_MOST_AT_OPENAI = 2048
_MOST_BYTES = 300_000

# The vectors and the token count of one response.
Part = tuple[Vectors, int | None]


def bodies(model: str, texts: Sequence[str], params: Json, most: int = _MOST_AT_OPENAI) -> list[Json]:
    """Group the texts into as few requests as the limits allow."""
    if isinstance(texts, str):
        raise UsageError("embed takes a list of texts. For one, write embed([text])[0].")
    groups: list[list[str]] = []
    size = 0
    for position, text in enumerate(texts):
        if not isinstance(text, str) or not text:
            raise UsageError(f"embed takes texts that are not empty, but the one at {position} is {text!r:.60}.")
        length = len(text.encode(errors="replace"))
        if not groups or len(groups[-1]) == most or size + length > _MOST_BYTES:
            groups.append([])
            size = 0
        groups[-1].append(text)
        size += length
    return [{**params, "model": model, "input": group} for group in groups]


def parts(service: OpenAIService, bodies_to_send: list[Json]) -> Iterator[Part]:
    for body in bodies_to_send:
        try:
            yield service.post(PATH, body, partial(_read, len(body["input"])))
        except Rejected:  # other services take fewer texts at once than OpenAI
            if len(body["input"]) <= MOST_TEXTS:
                raise
            yield from parts(service, bodies(body["model"], body["input"], body, MOST_TEXTS))


def _read(count: int, answer: Json) -> Part:
    rows = sorted(answer["data"], key=lambda row: row.get("index") or 0)
    if len(rows) != count:
        raise ServiceSaid(f"{len(rows)} vectors came back for {count} texts.")
    return [row["embedding"] for row in rows], (answer.get("usage") or {}).get("prompt_tokens")


def join(parts: Sequence[Part]) -> tuple[Vectors, Usage]:
    return [vector for vectors, _ in parts for vector in vectors], Usage(total(tokens for _, tokens in parts), 0)
