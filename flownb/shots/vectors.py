"""Ranks a pool's examples by their vectors. The first row embeds the examples, and later rows reuse the matrix."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import dataclass, field
from threading import Lock
from typing import Any

import numpy as np

from flownb.core.context import FlowContext, scope_of
from flownb.learning.classifier import unit
from flownb.learning.features import Numbers
from flownb.llm.gateway import gateway_of
from flownb.llm.tool_loop import provider_for
from flownb.providers.adapters.adapter import innermost
from flownb.providers.provider import MOST_TEXTS
from flownb.recording.keys import keys_of
from flownb.shots.pool import Pool

# Scores are rounded, so that another processor's last digits seldom change the shots, and with them the request.
_DIGITS = 4


@dataclass
class _Matrix:
    # A block of rows for each request. After a failure or a deferred request, only the missing blocks are asked for.
    blocks: list[Numbers] = field(default_factory=list)
    # The recording's keys of those vectors.
    keys: list[str] = field(default_factory=list)
    lock: Lock = field(default_factory=Lock)


def scores_by_vector(ctx: FlowContext, pool: Pool, question: str, embed: Any) -> Numbers:
    scope = scope_of(ctx)
    own = _embedded(ctx, [question], embed)[0]
    # A model's name means other vectors at another provider, and another recording must get the vectors too.
    provider = innermost(provider_for(scope, None)) if isinstance(embed, str) else None
    source = embed if isinstance(embed, str) else id(embed), getattr(provider, "recording_key", id(provider))
    matrix = pool.vectors.setdefault((*source, getattr(gateway_of(scope.run).store, "path", None)), _Matrix())
    # The items of `each` take turns to send their requests, so one that waited for a lock would hold up its holder.
    with matrix.lock if scope.item is None else nullcontext():
        while (start := len(matrix.blocks) * MOST_TEXTS) < len(pool.shots):
            earlier = len(scope.log.calls)
            block = _embedded(ctx, [shot.question for shot in pool.shots[start : start + MOST_TEXTS]], embed)
            if start == len(matrix.blocks) * MOST_TEXTS:  # unless another item was quicker
                matrix.blocks.append(block)
                matrix.keys += [key for call in scope.log.calls[earlier:] for key in keys_of(call)]
    scope.log.records += matrix.keys  # an export's check needs them, whichever row asked
    return np.concatenate([block @ own for block in matrix.blocks]).round(_DIGITS)


def _embedded(ctx: FlowContext, texts: list[str], embed: Any) -> Numbers:
    return unit(np.array(ctx.llm.embed([text.strip() or "-" for text in texts], model=embed)))  # services refuse ""
