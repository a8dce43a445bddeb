"""What goes to a provider, what comes back, and what it cost."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from operator import attrgetter
from typing import Any, NamedTuple

# A message has the shape that Chat Completions gives it: role and content (text, or parts of type text, image_url
# and file), with `tool_calls` on an assistant's message and `tool_call_id` on a tool's.
Message = dict[str, Any]

# The key, on an assistant's message, of the items that `Reply.native` held.
NATIVE = "_native"


@dataclass(frozen=True, slots=True)
class Request:
    """One request to a provider. A tool is a dict of `name`, `description` and `parameters` (a JSON schema)."""

    messages: list[Message]
    _: KW_ONLY
    tools: list[dict[str, Any]] = field(default_factory=list)
    output_schema: dict[str, Any] | None = None
    params: dict[str, Any] = field(default_factory=dict)
    step: str | None = None
    # The labelled examples with which the prompt's text begins, if the step has shots.
    shots: str = field(default="", repr=False)


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A model's request to run a tool. `arguments` is a dict, or JSON text as the model wrote it."""

    id: str
    name: str
    arguments: str | dict[str, Any]


@dataclass(frozen=True, slots=True)
class Usage:
    """The tokens of one call. A count that the service did not give is `None`."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int = field(default=0, kw_only=True, repr=False, compare=False)  # input read from the cache
    cache_write_tokens: int = field(default=0, kw_only=True, repr=False, compare=False)  # input written to it
    cache_write_1h_tokens: int = field(default=0, kw_only=True, repr=False, compare=False)  # of those, kept for an hour
    service_tier: str | None = field(default=None, kw_only=True, repr=False, compare=False)  # such as "flex"
    speed: str | None = field(default=None, kw_only=True, repr=False, compare=False)  # such as "fast"


class RawResponse(NamedTuple):
    """The body of an HTTP response, for a step's own client to parse."""

    content_type: str
    body: str


@dataclass(frozen=True, slots=True)
class Reply:
    """A provider's answer: text, tool calls, or both."""

    text: str | None = None
    _: KW_ONLY
    tool_calls: Sequence[ToolCall] = ()
    usage: Usage | None = None
    # JSON items that the service wants back unchanged in the next request, such as encrypted reasoning.
    native: Sequence[dict[str, Any]] = field(default=(), repr=False)
    # If asked for: a dict of `token`, `logprob` and `top_logprobs` for each token of the text.
    logprobs: Sequence[dict[str, Any]] | None = field(default=None, repr=False)
    # Set if the step sent the request with a client of its own.
    raw: RawResponse | None = field(default=None, repr=False)


@dataclass(slots=True)
class Call:
    """One request with its reply. `cost` is the dollars that this run paid for it, or `None` if that is unknown."""

    request: Request
    reply: Reply
    provider: str
    replayed: bool = False
    cost: float | None = 0.0
    error: str | None = None
    tool_results: tuple[str, ...] = ()
    price: float | None = field(default=0.0, repr=False)  # what the answer cost originally, even if now replayed
    seconds: float = field(default=0.0, repr=False)  # how long it took originally
    paid: bool = field(default=False, repr=False)
    key: str | None = field(default=None, repr=False)  # the call's key in the recording
    item: int = field(default=0, repr=False)  # the position of the `each` item that asked
    failed_tools: tuple[str, ...] = field(default=(), repr=False)  # tools whose errors went to the model

    @property
    def tokens(self) -> int | None:
        usage = self.reply.usage
        return None if usage is None else total((usage.input_tokens, usage.output_tokens))


_fields_of = attrgetter(*(part.name for part in fields(Call)))


def as_it_stands(call: Call) -> Call:
    """A shallow copy of a call, which stages may still be updating."""
    return Call(*_fields_of(call))


@dataclass(frozen=True, slots=True)
class Spend:
    """Calls added up. `calls`, `tokens` and `cost` count what was paid for; a total with an unknown part is `None`."""

    calls: int
    replayed: int
    tokens: int | None
    cost: float | None
    saved: float | None

    @classmethod
    def of(cls, calls: Iterable[Call]) -> Spend:
        calls = list(calls)
        paid = [call for call in calls if call.paid]
        replayed = [call for call in calls if call.replayed]
        return cls(
            calls=len(paid),
            replayed=len(replayed),
            tokens=total(call.tokens for call in paid),
            cost=total((call.cost for call in paid), 0.0),
            saved=total((call.price for call in replayed), 0.0),
        )


def text_of(content: str | list[dict[str, Any]] | None) -> str:
    """A message's content without its files."""
    parts = [{"text": content}] if isinstance(content, str) else content or []
    return "\n".join(part["text"] for part in parts if "text" in part)


def total(parts: Iterable[Any], start: float = 0) -> Any:
    """The sum, or `None` if a part is unknown."""
    known = list(parts)
    return None if None in known else sum(known, start)
