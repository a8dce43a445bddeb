"""A service's base URL, with a form that is safe to show because it has no credentials."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import lru_cache
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from flownb.core.errors import UsageError
from flownb.core.system.secrets import names_a_secret, remember_key

OPENAI_HOST = "api.openai.com"
OPENAI_URL = f"https://{OPENAI_HOST}/v1"


@dataclass(frozen=True, slots=True)
class Endpoint:
    shown: str  # safe to print and to store
    host: str
    url: str = field(repr=False)  # with any user and password, without the query
    query: tuple[tuple[str, str], ...] = field(repr=False)

    @property
    def is_openai(self) -> bool:
        return self.host == OPENAI_HOST or self.host.endswith(f".{OPENAI_HOST}")  # regions are subdomains

    @property
    def is_azure(self) -> bool:
        return self.host.endswith((".azure.com", ".azure.us", ".azure-api.net"))


@lru_cache(maxsize=64)
def endpoint_at(base_url: str) -> Endpoint:
    parts = urlsplit(base_url.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise UsageError(
            "The base URL (base_url= or OPENAI_BASE_URL) must start with http:// or https:// and name a host, "
            "as in http://localhost:11434/v1."
        )
    query = tuple(parse_qsl(parts.query))
    public = [(name, value) for name, value in query if not names_a_secret(name)]
    secrets = [value for name, value in query if names_a_secret(name)]
    for secret in (parts.password or parts.username or "", *secrets):
        remember_key(secret)
        remember_key(unquote(secret))
    bare = parts._replace(path=parts.path.rstrip("/"), query="", fragment="")
    shown = bare._replace(netloc=parts.netloc.rpartition("@")[2].lower(), query=urlencode(public))
    return Endpoint(shown.geturl(), parts.hostname, bare.geturl(), query)
