"""Converts a request's `params` to pydantic-ai's model settings, and reports those that it would silently ignore."""

from __future__ import annotations

import sys
from functools import cache
from typing import cast

from pydantic_ai import ModelSettings
from pydantic_ai.models import Model

from flownb.core.errors import UsageError, suggest
from flownb.providers.failures import Json
from flownb.providers.in_progress import note_unsent

_RETRIES = 2  # as in the other SDKs; Google's makes none unless told


def settings_of(params: Json, model: Model) -> ModelSettings:
    api = type(model).__module__.split(".")[2].partition("_")[0]  # as in pydantic_ai.models.anthropic
    prefixes = tuple(f"{name}_" for name in (api, model.system, "openai"))
    settings: Json = {"max_retries": _RETRIES} if api == "google" else {}
    unsent = []
    for given, value in params.items():
        if value is None:
            continue
        name = given
        if name in ("logprobs", "top_logprobs") and api != "anthropic":
            name = f"{api if api in ('google', 'huggingface') else 'openai'}_{name}"
        if name in ("max_completion_tokens", "max_output_tokens"):  # OpenAI's names, so that one flow serves all
            name = "max_tokens"
        if name == "stop":
            name = "stop_sequences"
            value = [value] if isinstance(value, str) else value
        if name == "timeout" and api == "bedrock":
            name = "request_timeout"
        if name not in ModelSettings.__optional_keys__ and not name.startswith(prefixes):
            hint = suggest(name, sorted(ModelSettings.__optional_keys__), "The common ones")
            raise UsageError(f"{model.model_name} has no parameter {name!r}.{hint}")
        if name not in _declared(type(model)) or name in model.unsupported_settings:
            unsent.append(given)
        settings[name] = value
    note_unsent(unsent, model.model_name)
    return cast(ModelSettings, settings)


@cache
def _declared(model: type) -> set[str]:
    """The module of each kind of model has a TypedDict of its settings."""
    members = (member for base in model.__mro__ for member in vars(sys.modules[base.__module__]).items())
    return {key for name, kind in members if name.endswith("ModelSettings") for key in kind.__optional_keys__}
