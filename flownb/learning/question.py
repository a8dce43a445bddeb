"""What a student was taught to answer: all that its step's requests have in common."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from flownb.core.calls import Request, text_of
from flownb.core.step import RESERVED
from flownb.providers.adapters.adapter import innermost
from flownb.recording.keys import without_credentials
from flownb.values.text import as_data, digest, text_or_type

if TYPE_CHECKING:
    from flownb.core.context import FlowContext
    from flownb.providers.provider import Provider
    from flownb.templates import Template

_SETTING = re.compile(r"""\bconfig(?:\.get\(["']|\.|\[["'])(\w+)""")


def marks_of(
    request: Request, template: Template | None, ctx: FlowContext, model: Provider, action: object
) -> dict[str, str]:
    """Digests of the model, labels, parameters and prompt. Each key begins the note that reports a change."""
    model = innermost(model)
    # A service's address is left out, since it differs on a Dask worker and where an export is tested.
    identity = None if model.price_listing else getattr(model, "recording_key", None)
    params = without_credentials({**model.default_params, **request.params, "timeout": None})
    has_files = any(not isinstance(message.get("content"), str) for message in request.messages)
    parts: dict[str, Any] = {
        "the model has": [model.trail_name, identity],
        "the labels have": request.output_schema,
        "the parameters have": params,
        "the prompt has": [template and _wording(template, ctx), request.tools, has_files],
    }
    if (shots := getattr(action, "shots", None)) is not None:
        parts["the prompt has"].append(shots.digest)
    # The Frame holds a system prompt that is the same for every row.
    system = getattr(action, "system", None)
    if system is not None and (any(map(system.reads, RESERVED)) or any(map(ctx.has, system.names))):
        parts["the system prompt has"] = _wording(system, ctx)
    return {change: digest(as_data(part, text_or_type)) for change, part in parts.items()}


def _wording(template: Template, ctx: FlowContext) -> list[Any]:
    variables = {name: template.vars.get(name) for name in template.names if not ctx.has(name)}
    settings = {name: ctx.config.get(name) for name in _SETTING.findall(template.text)}
    return [template.text.strip(), variables, settings]


@dataclass(frozen=True)
class Frame:
    """The text around a row's own: how every request starts and ends, and the lines that all have between."""

    start: str
    end: str
    lines: list[str]

    @classmethod
    def of(cls, requests: Sequence[Request]) -> Frame:
        texts = list(map(_whole, requests))
        start = _common_words(texts)
        end = _common_words([text[len(start) :][::-1] for text in texts])[::-1]
        middles = (set(text[len(start) :].removesuffix(end).split("\n")) for text in texts)
        return cls(start, end, sorted(set.intersection(*middles)))

    def inside(self, request: Request) -> str | None:
        """The row's own text, or `None` if the request is framed otherwise."""
        text = _whole(request)
        lines = text[len(self.start) :].removesuffix(self.end).split("\n")
        fits = text.startswith(self.start) and text.endswith(self.end) and set(lines).issuperset(self.lines)
        return "\n".join(line for line in lines if line not in self.lines) if fits else None


def _common_words(texts: list[str]) -> str:
    """Whole words only: the rows' ids or dates may begin alike, and those of later rows otherwise."""
    pairs = zip(*(re.split(r"(?<=\s)", text)[:-1] for text in (min(texts), max(texts))), strict=False)
    return "".join(word for word, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def _whole(request: Request) -> str:
    """The request's text, without its shots."""
    whole = "\n".join(f"{message['role']}: {text_of(message.get('content'))}" for message in request.messages)
    return whole.replace(request.shots, "", 1)
