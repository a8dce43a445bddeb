"""A provider around another: the base for logging, metrics or request shaping."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from flownb.core.calls import Reply, Request
from flownb.core.errors import UsageError
from flownb.providers.by_hand import ByHand
from flownb.providers.exchange import Exchange, current_exchange
from flownb.providers.provider import Provider


class ProviderAdapter(Provider):
    """Forwards everything to `delegate`. Override `complete`, and call `super().complete(request)` in it."""

    _delegate: Provider

    def __init__(self, delegate: Provider) -> None:
        self.delegate = delegate

    @property
    def delegate(self) -> Any:
        # The recording keys a request as the innermost provider gets it, so during a call it sits behind this.
        exchange = current_exchange.get()
        return self._delegate if exchange is None else _Routed(self._delegate, exchange)

    @delegate.setter
    def delegate(self, provider: Provider) -> None:
        if not isinstance(provider, Provider):
            raise UsageError(f"An adapter wraps a Provider object, such as OpenAIProvider(...), not {provider!r}.")
        self._delegate = provider

    def complete(self, request: Request) -> Reply:
        reply: Reply = self.delegate.complete(request)
        return reply

    def instructions(self, text: str) -> None:
        self._delegate.instructions(text)

    def prompt(self, text: str) -> None:
        self._delegate.prompt(text)

    def add_tools(self, source: Any, names: Sequence[str] | None = None) -> None:
        self._delegate.add_tools(source, names)

    def add_prompts(self, source: Any) -> None:
        self._delegate.add_prompts(source)

    def add_resources(self, source: Any) -> None:
        self._delegate.add_resources(source)

    def clear(self) -> None:
        self._delegate.clear()

    @property
    def tool_names(self) -> Sequence[str]:
        return self._delegate.tool_names

    @property
    def project_dir(self) -> Any:
        return self._delegate.project_dir

    @project_dir.setter
    def project_dir(self, folder: Any) -> None:
        self._delegate.project_dir = folder

    @property
    def handle_errors(self) -> bool:
        return self._delegate.handle_errors

    @handle_errors.setter
    def handle_errors(self, handle: bool) -> None:
        self._delegate.handle_errors = handle

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._delegate, name)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._delegate!r})"

    @property
    def _by_hand(self) -> ByHand:
        return self._delegate._by_hand

    @property
    def _label(self) -> str:
        return self._delegate._label

    @property
    def _innermost(self) -> Provider:
        return self._delegate._innermost


class _Routed:
    """A delegate whose requests go by way of the call in progress."""

    def __init__(self, provider: Provider, exchange: Exchange) -> None:
        self._provider = provider
        self._exchange = exchange

    def complete(self, request: Request) -> Reply:
        return self._exchange.send(self._provider, request)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._provider, name)
