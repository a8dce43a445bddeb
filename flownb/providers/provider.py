"""The contract: a provider answers a request. The rest of this class is for using one by hand."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from os import PathLike
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from flownb.core.calls import Reply, Request, Usage
from flownb.core.errors import UsageError

if TYPE_CHECKING:
    from flownb.providers.by_hand import ByHand

Vectors = list[list[float]]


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
    _offline = False

    @abstractmethod
    def complete(self, request: Request) -> Reply:
        """Answer one request. Many threads call this at once, so keep no state."""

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
        from flownb.llm.by_hand import perform

        return perform(self)

    def clear(self) -> None:
        """Drop the conversation. Tools and instructions stay."""
        self._by_hand.messages.clear()

    @cached_property
    def _by_hand(self) -> ByHand:
        from flownb.providers.by_hand import ByHand

        return ByHand()  # made on first use, so that a subclass need not call __init__

    @property
    def _label(self) -> str:
        """How the trail names this provider."""
        return type(self).__name__

    @property
    def _innermost(self) -> Provider:
        """The provider that answers, inside any adapters."""
        return self

    def _with_defaults(self, request: Request) -> Request:
        """The request with this provider's own parameters merged in, as the recording should key it."""
        return request

    def _warm_up(self) -> None:
        """Load what the first call would, so that this does not count as the model's latency."""
        return

    def _embedding_model(self, model: str | None) -> Provider:
        """The provider that embeds for this one, given the model that the caller named."""
        return self

    def _embed(self, texts: Sequence[str]) -> tuple[Vectors, Usage | None]:
        if not isinstance(self, EmbeddingProvider):
            raise UsageError(f"{self._label} makes no embeddings. Give it a method embed(texts), or use OpenAI's.")
        return self.embed(texts), None
