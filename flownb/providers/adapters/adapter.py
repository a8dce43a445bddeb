"""A provider around another: the base for logging, metrics or request shaping."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from flownb.core.calls import Reply, Request
from flownb.core.errors import AccessError, RateLimited, Unavailable, UsageError, describe
from flownb.providers.adapters.attempts import Attempt, NotOnRecord, SharedPlace, current_attempt
from flownb.providers.adapters.routes import Route
from flownb.providers.in_progress import current_call
from flownb.providers.provider import Provider

if TYPE_CHECKING:
    from flownb.providers.by_hand import ByHand


class ProviderAdapter(Provider):
    """Forwards everything to `delegate`. Override `complete`, and call `super().complete(request)` in it."""

    is_adapter = True
    _delegate: Provider

    def __init__(self, delegate: Provider) -> None:
        self.delegate = delegate

    @property
    def delegate(self) -> Any:
        return self._delegate

    @delegate.setter
    def delegate(self, provider: Provider) -> None:
        if not isinstance(provider, Provider):
            raise UsageError(f"An adapter wraps a Provider object, such as OpenAIProvider(...), not {provider!r}.")
        self._delegate = provider

    def complete(self, request: Request) -> Reply:
        return self._delegate.complete(request)

    def first_answer(
        self, providers: Sequence[Provider], request: Request, *, past: tuple[type[Exception], ...]
    ) -> Reply:
        """Return any provider's recorded answer. Otherwise ask each in turn, moving on after an error in `past`."""
        failures: list[tuple[Provider, Exception]] = []
        with SharedPlace() as shared:
            is_in_flow = isinstance(current_call.get(), Route)
            for provider in providers:
                if is_in_flow and not provider.answers_offline:
                    with suppress(NotOnRecord, *past):
                        return _try_provider(provider, request, Attempt(shared, recorded_only=True))
            outer = current_attempt.get()
            if outer is not None and outer.recorded_only and not outer.answered:
                raise NotOnRecord  # an outer adapter is only searching the recording
            for position, provider in enumerate(providers, 1):
                try:
                    return _try_provider(provider, request, Attempt(shared, has_backup=position < len(providers)))
                except past as error:
                    failures.append((provider, error))
            raise _all_failed(failures)

    @property
    def trail_name(self) -> str:
        return self._delegate.trail_name

    @property
    def answers_offline(self) -> bool:  # type: ignore[override]
        return self._delegate.answers_offline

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
        return self._delegate._by_hand  # noqa: SLF001

    def _take_route(self, route: Route, own: Callable[..., Reply], request: Request) -> Reply:
        return route.follow(partial(own, self), request)


def _try_provider(provider: Provider, request: Request, attempt: Attempt) -> Reply:
    outer = current_attempt.set(attempt)
    try:
        return provider.complete(request)
    finally:
        current_attempt.reset(outer)


def _all_failed(failures: list[tuple[Provider, Exception]]) -> Exception:
    """An AccessError stops a batch, so the result is one only if every key was refused."""
    reasons = " ".join(f"{provider.trail_name}: {describe(error)}" for provider, error in failures)
    message = f"No provider answered. {reasons}"
    for kind in (AccessError, RateLimited):
        if all(isinstance(error, kind) for _, error in failures):
            return kind(message)
    return Unavailable(message)


def innermost(provider: Any) -> Any:
    """The provider that answers, inside any adapters. A spec or `None` is returned as it is."""
    while getattr(provider, "is_adapter", False):
        provider = provider.delegate
    return provider
