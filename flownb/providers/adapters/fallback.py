"""The provider that asks the next one when a service fails."""

from __future__ import annotations

from flownb.core.calls import Reply, Request
from flownb.core.errors import AccessError, RateLimited, Unavailable, UsageError
from flownb.providers.adapters.adapter import ProviderAdapter
from flownb.providers.choice import resolve
from flownb.providers.provider import Provider

_SERVICE_ERRORS = (Unavailable, RateLimited, AccessError, ConnectionError, TimeoutError)


class FallbackProvider(ProviderAdapter):
    """Asks its providers, objects or specs, in turn: the next when one is down, rate limited or refuses its key."""

    def __init__(self, *providers: Provider | str) -> None:
        members: list[Provider] = []
        for given in providers:
            provider = resolve(given, {})
            if provider is None:
                raise UsageError("FallbackProvider takes providers or specs, not None.")
            members += provider.providers if type(provider) is FallbackProvider else [provider]
        if not members:
            raise UsageError(
                "FallbackProvider needs providers, as in FallbackProvider('openai:MODEL', 'ollama:MODEL')."
            )
        super().__init__(members[0])
        self._backups = tuple(members[1:])

    @property
    def providers(self) -> tuple[Provider, ...]:
        return self.delegate, *self._backups

    def complete(self, request: Request) -> Reply:
        if any(message.get("embed") for message in request.messages):
            return super().complete(request)  # one model's vectors cannot be compared with another's
        return self.first_answer(self.providers, request, past=_SERVICE_ERRORS)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.providers))})"
