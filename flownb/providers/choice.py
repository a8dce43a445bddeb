"""From a spec to a provider, and which provider answers a call."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from flownb.core.errors import UsageError, suggest
from flownb.providers.adapters.adapter import innermost
from flownb.providers.provider import Provider
from flownb.providers.specs import OFFLINE_SPECS, is_family, known_specs, provider_named

# In a step's log, in place of a spec: the step used a client of its own, which only an offline provider replaces.
OWN_CLIENT = "own client"

_SPECS_IN_ERROR = 8
# For suggestions only.
_VENDOR_BY_MODEL = {"gpt": "openai", "claude": "anthropic", "gemini": "google"}


def check(provider: Any) -> Any:
    """Return a provider, a valid spec or `None` unchanged, and refuse anything else."""
    if provider is None or isinstance(provider, Provider):
        return provider
    if not isinstance(provider, str):
        hint = f" Make one: {provider.__name__}(...)." if isinstance(provider, type) else ""
        raise UsageError(f"A provider is a Provider object or a spec, not a {type(provider).__name__}.{hint}")
    family, _, model = provider.partition(":")
    misspelt = family == "tools" and model != "yaml" and suggest(model.lower(), ["yaml"])
    if not is_family(family) or misspelt:
        specs = [f"{spec}MODEL" if spec.endswith(":") else spec for spec in known_specs()]
        listed = f"{', '.join(specs[:_SPECS_IN_ERROR])} and {len(specs) - _SPECS_IN_ERROR} more"
        raise UsageError(f"{provider!r} is not a provider.{_suggestion(provider)} The specs are {listed}.")
    if family not in ("none", "tools") and not model.strip():
        example = "gpt-6-luna" if family == "openai" else "MODEL"
        raise UsageError(f"The spec {family!r} needs a model, as in {family}:{example}.")
    return provider


def _suggestion(spec: str) -> str:
    from difflib import get_close_matches

    family, _, model = spec.partition(":")
    families = [known.removesuffix(":") for known in known_specs() if known.endswith(":")]
    if not model:  # a typo in an offline spec, or a model's name alone
        meant = next((vendor for start, vendor in _VENDOR_BY_MODEL.items() if family.startswith(start)), None)
        return f" Did you mean '{meant}:{family}'?" if meant else suggest(spec.lower(), OFFLINE_SPECS)
    if vendor := _VENDOR_BY_MODEL.get(family.lower()):
        return f" Did you mean '{vendor}:{model}'?"
    near = get_close_matches(family.lower(), families, n=1)
    return f" Did you mean '{near[0]}:{model}'?" if near else suggest(spec.lower(), OFFLINE_SPECS)


def resolve(provider: Any, namespace: Mapping[str, Any]) -> Provider | None:
    """The object for a spec. `tools:yaml` takes its tools and stand-ins from the namespace."""
    if not isinstance(check(provider), str):
        return provider  # type: ignore[no-any-return]
    family, _, model = provider.partition(":")
    if family == "tools":
        from flownb.providers.offline.yaml_tools import ToolsProvider

        return ToolsProvider.beside(namespace, model or "yaml")
    return provider_named(family, model)


def is_offline(provider: Provider | None) -> bool:
    return provider is not None and provider.answers_offline


def is_dry(provider: Provider | None) -> bool:
    return provider is not None and innermost(provider).answers_nothing


def choose(of_run: Any, named: Any, namespace: Mapping[str, Any]) -> Provider | None:
    """The provider that the call or its step named, else the run's. If the run's is offline, it always wins."""
    run_provider = resolve(of_run, namespace)
    if named is None or is_offline(run_provider):
        return run_provider
    return None if named == OWN_CLIENT else resolve(named, namespace)
