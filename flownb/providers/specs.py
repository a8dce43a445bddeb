"""The registry of specs.

A spec is FAMILY:MODEL, and each family has a function from a model's name to a provider.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache
from typing import Any

from flownb.core.errors import UsageError, describe
from flownb.providers.provider import Provider
from flownb.providers.vendors.provider import VENDORS, VendorProvider, is_vendor

ENTRY_POINTS = "flownb.providers"
OFFLINE_SPECS = ("none", "none:log", "tools:yaml")

# In the notation of entry points.
_BUILT_IN = {
    "none": "flownb.providers.offline.none:NoneProvider",
    "tools": "flownb.providers.offline.yaml_tools:ToolsProvider",
    "openai": "flownb.providers.openai:OpenAIProvider",
    "ollama": "flownb.providers.ollama:OllamaProvider",
}


def known_specs() -> list[str]:
    """Every spec, the most used first. One that ends in a colon wants a model after it."""
    families = dict.fromkeys([*_BUILT_IN, *VENDORS, *_installed()])
    return [*OFFLINE_SPECS, *(f"{family}:" for family in families if family not in ("none", "tools"))]


def is_family(name: str) -> bool:
    if name in _BUILT_IN or is_vendor(name) or name in _installed():
        return True
    _installed.cache_clear()  # its package may have been installed while this kernel ran
    return name in _installed()


def variable_prefixes(code: str) -> tuple[str, ...]:
    """The prefixes of the environment variables that are read by the providers whose specs are in this code."""
    families = {word for word in re.findall(r"([a-z-]+):[\w{]", code) if word == "ollama" or is_vendor(word)}
    names = (family.partition("-")[0].replace("bedrock", "aws").upper() for family in families)
    return "OPENAI_", *(f"{name}_" for name in names)


def provider_named(family: str, model: str) -> Provider:
    provider = _factory(family)(model)
    if not isinstance(provider, Provider):
        raise UsageError(f"The entry point {family!r} must give a Provider, but gave a {type(provider).__name__}.")
    return provider


@cache
def _factory(family: str) -> Callable[[str], Any]:
    """A package may take a vendor's name, but not one of the built-in four."""
    from pkgutil import resolve_name

    if (target := _BUILT_IN.get(family) or _installed().get(family)) is None:
        return lambda model: VendorProvider(f"{family}:{model}")
    try:
        factory: Callable[[str], Any] = resolve_name(target)
    except Exception as error:
        raise UsageError(
            f"The provider {family!r} cannot be loaded from {target}: {describe(error)}. Install its package again."
        ) from error
    return factory


@cache
def _installed() -> dict[str, str]:
    from importlib.metadata import entry_points

    return {point.name: f"{point.module}:{point.attr}" for point in entry_points(group=ENTRY_POINTS)}
