"""`Provider`, the base class of everything that answers a request, and `VectorProvider`, its default for embeddings.

A subclass writes `complete`. The attributes and properties are optional, and tell the engine what the provider can do.
The methods from `instructions` to `clear` are for using a provider by hand, outside a flow.
"""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, wraps
from inspect import getattr_static
from os import PathLike
from types import FunctionType, MappingProxyType
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from flownb.core.calls import Reply, Request, Usage
from flownb.core.context import FlowContext, scope_of
from flownb.core.errors import ProviderError, UsageError
from flownb.core.protocols import Vectors
from flownb.core.scope import current_scope
from flownb.providers.adapters.routes import Route, route_of
from flownb.providers.in_progress import CallInProgress, call_in_progress
from flownb.values.text import digest

if TYPE_CHECKING:
    from flownb.providers.batch_service import BatchService
    from flownb.providers.by_hand import ByHand
    from flownb.tools.toolbox import Toolbox
    from flownb.tools.yaml_request import YamlRequest

MOST_TEXTS = 100  # to embed in one request: Gemini's limit
# These parameters change no vector, so they are no part of its recording key.
_TRANSPORT_PARAMS = ("timeout", "extra_headers", "extra_query", "user")
# The parameters of a chat model's provider that also apply to its embedding model.
SHARED_PARAMS = ("dimensions", *_TRANSPORT_PARAMS)


@runtime_checkable
class EmbeddingProvider(Protocol):
    """Anything that turns texts into vectors, one for each."""

    def embed(self, texts: Sequence[str]) -> Vectors: ...


# What `embed=` takes: an object that makes vectors, or the name of a model at the step's provider.
Embedder = EmbeddingProvider | str | None


def check_embedder(embed: object) -> None:
    if not isinstance(embed, Embedder):
        raise UsageError(f"`embed` takes an object with a method embed(texts), or a model's name, not {embed!r:.80}.")


class Provider(ABC):
    """Subclass this and write `complete`.

    To have answers recorded, add a `recording_key`: text that changes whenever the answers would. To have them
    priced, add a `price`: dollars per million (input, output) tokens.
    """

    project_dir: str | PathLike[str] | None = None
    handle_errors: bool = True

    # An offline provider costs nothing, is never recorded, and replaces every other provider of its run.
    answers_offline: bool = False
    # Every answer is `None`, so the run is a dry run.
    answers_nothing: bool = False
    # A request has a message for each text, and the reply is their vectors as JSON. Each is recorded by itself.
    answers_with_vectors: bool = False
    # The provider answers by running its `offered_tools` itself.
    runs_tools: bool = False
    # Prompts are YAML tool requests, so in a chat step the person types them.
    reads_tool_requests: bool = False
    # The tool requests that answer steps in place of their prompts, by step.
    stand_in_requests: Mapping[str, YamlRequest] = MappingProxyType({})
    # The provider stands for a request of a step's own client, which cannot be deferred or given a price.
    uses_own_client: bool = False
    # Set by ProviderAdapter: the provider passes requests on to its `delegate`.
    is_adapter: bool = False
    # The step that this adapter may answer in place of its `delegate`. `learn` leaves it out, to ask the model.
    student_of: str | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        complete = getattr_static(cls, "complete")
        needs_no_wrapper = hasattr(complete, "__isabstractmethod__") or hasattr(complete, "is_routed")
        if isinstance(complete, FunctionType) and not needs_no_wrapper:
            cls.complete = _routed(complete)  # type: ignore[method-assign]

    @abstractmethod
    def complete(self, request: Request) -> Reply:
        """Answer one request. Many threads call this at once, so keep no state."""

    @property
    def trail_name(self) -> str:
        """How the trail names this provider."""
        return type(self).__name__

    @property
    def default_params(self) -> Mapping[str, Any]:
        """Defaults for each request's `params`. They are part of its recording key."""
        return {}

    @property
    def price_listing(self) -> tuple[str, str] | None:
        """The model and the service's URL, by which the price table knows a provider that has no `price`."""
        return None

    @property
    def batch_service(self) -> BatchService | None:
        """What answers its requests under `map(defer=True)`."""
        return None

    @property
    def call_in_progress(self) -> CallInProgress | None:
        """Inside `complete`: the step's context, and the callbacks for text and rate limits. `None` outside a flow."""
        return call_in_progress()

    def provider_for_vectors(self, model: str | None) -> Provider:
        """What answers `ctx.llm.embed`, given the model that the caller named."""
        return VectorProvider(self)

    def instructions(self, text: str) -> None:
        """Add to the system prompt."""
        self._by_hand.instructions.append(text)

    def prompt(self, text: str) -> None:
        """Add a user's message to the conversation."""
        self._by_hand.messages.append({"role": "user", "content": text})

    def add_tools(self, source: Any, names: Sequence[str] | None = None) -> None:
        """Offer the tools of a function, list, object or module: all, or those that match a pattern in `names`."""
        self._by_hand.tools.add(source, names)

    def add_prompts(self, source: Any) -> None:
        """Keep the `@prompt` functions of a source, by name, in `prompts`."""
        self._by_hand.add_prompts(source)

    def add_resources(self, source: Any) -> None:
        """Let the model read the `@resource` functions of a source, through the tool `read_resource`."""
        self._by_hand.tools.add_resources(source)

    @property
    def tool_names(self) -> Sequence[str]:
        return list(self._by_hand.tools)

    @property
    def offered_tools(self) -> Toolbox:
        """The tools that `add_tools` was given, by name."""
        return self._by_hand.tools

    @property
    def prompts(self) -> Mapping[str, Callable[..., Any]]:
        return MappingProxyType(self._by_hand.prompts)

    def perform(self) -> str | None:
        """Send the conversation, run the tools that the model asks for, and give its answer."""
        state = self._by_hand
        if not state.messages and not self.answers_offline:
            raise UsageError("There is no prompt to send. Give one first: provider.prompt(text).")
        system = [{"role": "system", "content": "\n\n".join(state.instructions)}] if state.instructions else []
        messages = [*system, *state.messages]
        # Inside a step, the call belongs to that step, and shares its recording, budget and offline provider.
        scope = current_scope.get() or scope_of(FlowContext(provider=self))
        reply = scope.run.gateway.converse(scope, self, messages, state.tools)
        state.messages[:] = messages[len(system) :]
        return reply.text

    def clear(self) -> None:
        """Drop the conversation. Tools and instructions stay."""
        self._by_hand.messages.clear()

    @cached_property
    def _by_hand(self) -> ByHand:
        from flownb.providers.by_hand import ByHand

        return ByHand()  # made on first use, so that a subclass need not call __init__

    def _complete_or_route(self, own: Callable[..., Reply], *args: Any, **kwargs: Any) -> Reply:
        given = [*args, *kwargs.values()]
        if len(given) != 1 or not isinstance(given[0], Request):
            return own(self, *args, **kwargs)
        route = route_of(given[0])
        if route is None:
            return own(self, *args, **kwargs)
        return self._take_route(route, own, given[0])

    def _take_route(self, route: Route, own: Callable[..., Reply], request: Request) -> Reply:
        return route.send(self, request)


def checked_price(price: tuple[float, float] | None) -> tuple[float, float] | None:
    pair = price if isinstance(price, tuple | list) else ()
    if price is None or (len(pair) == 2 and all(isinstance(part, int | float) and part >= 0 for part in pair)):
        return price
    raise UsageError(f"price must be dollars per million (input, output) tokens, as in (0.25, 2), not {price!r}.")


def _routed(own: Callable[..., Reply]) -> Callable[..., Reply]:
    """Wrap a `complete`, so that a request which an adapter sends to it is recorded, counted and budgeted."""

    @wraps(own)
    def complete(self: Provider, *args: Any, **kwargs: Any) -> Reply:
        return self._complete_or_route(own, *args, **kwargs)

    complete.is_routed = True  # type: ignore[attr-defined]
    return complete


class VectorProvider(Provider):
    """Makes an embedding a call like any other: the request has a message for each text, and the reply is JSON.

    The vectors come from `source.embed`, or from the function `embed`, which also counts the tokens.
    """

    answers_with_vectors = True

    def __init__(
        self,
        source: Any,
        embed: Callable[[Sequence[str]], tuple[Vectors, Usage | None]] | None = None,
        batches: Callable[[], BatchService | None] | None = None,
        params: Mapping[str, Any] | None = None,
    ) -> None:
        """`params` are those that `embed` sends."""
        self._source, self._embed, self._batches = source, embed, batches
        self._key_params = {name: value for name, value in (params or {}).items() if name not in _TRANSPORT_PARAMS}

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
        if not key:
            return None
        return f"embed {key} {digest(self._key_params)}" if self._key_params else f"embed {key}"

    @property
    def price(self) -> tuple[float, float] | None:
        return getattr(self._source, "price", None)

    @property
    def price_listing(self) -> tuple[str, str] | None:
        return getattr(self._source, "price_listing", None)

    @property
    def trail_name(self) -> str:
        return getattr(self._source, "trail_name", type(self._source).__name__)
