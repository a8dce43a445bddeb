"""Keeps API keys out of everything that is written or shown.

The known keys are those that providers were given, and the values of environment variables whose names mark a secret.
Each is replaced by HIDDEN wherever it occurs.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from threading import Lock
from typing import Any
from urllib.parse import quote, quote_plus

from flownb.values.kinds import WORDLESS

HIDDEN = "[hidden]"

# Local servers take placeholders such as "none". Hiding those would damage ordinary text.
_SHORTEST_KEY = 12
_SECRET_NAME = re.compile(r"(?:^|[-_])(?:(?:api)?key|token|secret|password|auth|authorization|cookie|sig)$", re.I)
# PGPASSWORD, SECRET_KEY_BASE and API_KEY_2 hold a secret. TOKEN_URL and PASSWORD_FILE say where one is.
_SECRET_VARIABLE = re.compile(
    r"(?:^|_)(?:api_?key|token|secret|passphrase)(?:_|$)|passw(?:or)?d|_(?:pass|pwd|pat)$", re.I
)
_LOCATION_VARIABLE = re.compile(r"_(?:file|path|dir|url|uri|endpoint|name|arn)$", re.I)
_URL_PASSWORD = re.compile(r"[\w+]+://[^\s/:@]*:([^\s/@]+)@")
# Longest first, since one key may contain another.
_keys: tuple[str, ...] = ()
_remembering = Lock()
_environment_seen: dict[Any, Any] = {}
_compact = json.JSONEncoder(separators=(",", ":")).encode


def remember_key(key: object) -> None:
    """Hide this key from now on, also in the forms that it takes in a URL."""
    global _keys
    if isinstance(key, str) and key not in _keys and len(key := key.strip()) >= _SHORTEST_KEY:
        encoded = key.encode(errors="replace")
        forms = (key, quote(encoded), quote(encoded, safe=""), quote_plus(encoded))
        with _remembering:
            _keys = tuple(sorted({*_keys, *forms}, key=len, reverse=True))


def remember_keys_in(params: Mapping[str, Any]) -> None:
    for carrier in ("extra_headers", "extra_query"):
        for name, value in (params.get(carrier) or {}).items():
            if names_a_secret(name):
                remember_key(str(value).removeprefix("Bearer "))


def redact(text: str) -> str:
    """The text without any key that a provider was given or that the environment holds."""
    if len(text) < _SHORTEST_KEY:
        return text
    return _without(_known_keys(), text)  # type: ignore[no-any-return]


def redacted(data: Any) -> Any:
    """JSON data without any key. Doing this to its text could break a number or an escape, and miss an escaped key."""
    return _without(_known_keys(), data)


def redacted_json(*parts: Any) -> Iterator[str]:
    """Each part as compact JSON, `redacted`. A part is copied only if its JSON holds a key, which is rare."""
    keys = _known_keys()
    escaped = _as_in_json(keys)
    for data in parts:
        text = _compact(data)
        yield _compact(_without(keys, data)) if any(key in text for key in escaped) else text


@lru_cache(maxsize=1)
def _as_in_json(keys: tuple[str, ...]) -> list[str]:
    return [_compact(key)[1:-1] for key in keys]


def safe_length(text: str) -> int:
    """How much of a streamed text can be shown now. The rest may be the start of a key, and must be held back."""
    keys = _known_keys()
    longest = max(map(len, keys), default=0)
    for start in range(max(0, len(text) - longest), len(text)):
        if any(key.startswith(text[start:]) for key in keys):
            return start
    return len(text)


def _known_keys() -> tuple[str, ...]:
    global _environment_seen
    # Iterating over os.environ decodes every variable, which is too slow to do for each text.
    environment = vars(os.environ)["_data"]
    if environment != _environment_seen:
        seen = dict(environment)
        for name, value in seen.items():
            _remember_variable(os.fsdecode(name), os.fsdecode(value))
        _environment_seen = seen
    return _keys


def _remember_variable(name: str, value: str) -> None:
    if names_a_secret(name) or (_SECRET_VARIABLE.search(name) and not _LOCATION_VARIABLE.search(name)):
        remember_key(value)
        remember_key(value.removeprefix("Bearer "))
    if login := _URL_PASSWORD.match(value):
        remember_key(login[1])


def _without(keys: tuple[str, ...], data: Any) -> Any:
    if isinstance(data, str):
        for key in keys:
            data = data.replace(key, HIDDEN)
    elif isinstance(data, dict):
        return {_without(keys, name): _without(keys, part) for name, part in data.items()}
    elif isinstance(data, (list, tuple)):
        return [part if type(part) in WORDLESS else _without(keys, part) for part in data]
    return data


def names_a_secret(name: str) -> bool:
    """Whether a header, argument or variable of this name holds a credential."""
    return bool(_SECRET_NAME.search(name))
