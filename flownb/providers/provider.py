"""The contract: a provider answers a request. The rest of this class is for using one by hand."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, wraps
from os import PathLike
from types import FunctionType, MappingProxyType
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from flownb.core.calls import Reply, Request
from flownb.core.context import FlowContext, scope_of
from flownb.core.errors import UsageError
from flownb.core.protocols import Vectors
from flownb.core.scope import current_scope
from flownb.providers.adapters.routes import Route, route_of
from flownb.providers.in_progress import CallInProgress, call_in_progress

if TYPE_CHECKING:
    from flownb.providers.batch_service import BatchService
    from flownb.providers.by_hand import ByHand


@runtime_checkable
class EmbeddingProvider(Protocol):
    """Anything that turns texts into vectors, one for each."""

    def embed(self, texts: Sequence[str]) -> Vectors: ...


class Provider(ABC):
    """Subclass this and write `complete`.

    To have answers recorded, add a `recording_key`: text that changes whenever the answers would. To have them
    priced, add a `price`: dollars per million (input, output) tokens.
    """

    project_dir: str | PathLike[str] | None = None
    handle_errors: bool = True

    # An offline provider costs nothing, is never recorded, and replaces every other provider of its run.
    answers_offline: bool = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        own = next(vars(base)["complete"] for base in cls.__mro__ if "complete" in vars(base))
        if isinstance(own, FunctionType) and vars(own).keys().isdisjoint(("__isabstractmethod__", "is_routed")):
            cls.complete = _routed(own)  # type: ignore[method-assign]

    @abstractmethod
    def complete(self, request: Request) -> Reply:
        """Answer one request. Many threads call this at once, so keep no state."""

    @property
    def trail_name(self) -> str:
        """How the trail names this provider."""
        return type(self).__name__

    @property
    def default_params(self) -> Mapping[str, Any]:
        """Laid under each request's own `params`, before the recording keys it."""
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
        """Inside `complete`: who wants to hear of its text and its rate limits. `None` outside a flow."""
        return call_in_progress()

    def provider_for_vectors(self, model: str | None) -> Provider:
        """What answers `ctx.llm.embed`, given the model that the caller named."""
        from flownb.providers.vectors import VectorProvider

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
    def prompts(self) -> Mapping[str, Callable[..., Any]]:
        return MappingProxyType(self._by_hand.prompts)

    def perform(self) -> str | None:
        """Send the conversation, run the tools that the model asks for, and give its answer."""
        state = self._by_hand
        if not state.messages and not self.answers_offline:
            raise UsageError("There is no prompt to send. Give one first: provider.prompt(text).")
        system = [{"role": "system", "content": "\n\n".join(state.instructions)}] if state.instructions else []
        messages = [*system, *state.messages]
        # Inside a step, the call is that step's: recorded, counted and capped with its others, and offline if they are.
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
        return own(self, *args, **kwargs) if route is None else self._take_route(route, own, given[0])

    def _take_route(self, route: Route, own: Callable[..., Reply], request: Request) -> Reply:
        return route.send(self, request)


def checked_price(price: tuple[float, float] | None) -> tuple[float, float] | None:
    pair = price if isinstance(price, tuple | list) else ()
    if price is None or (len(pair) == 2 and all(isinstance(part, int | float) and part >= 0 for part in pair)):
        return price
    raise UsageError(f"price must be dollars per million (input, output) tokens, as in (0.25, 2), not {price!r}.")


def _routed(own: Callable[..., Reply]) -> Callable[..., Reply]:
    """An adapter may ask any provider that it holds, a backup say. That must be recorded, counted and capped too."""

    @wraps(own)
    def complete(self: Provider, *args: Any, **kwargs: Any) -> Reply:
        return self._complete_or_route(own, *args, **kwargs)

    complete.is_routed = True  # type: ignore[attr-defined]
    return complete
