"""The environment variables that exported tests set for the steps' own clients."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable

from flownb.core.system.secrets import names_a_secret
from flownb.export.writing.tests_file import PLACEHOLDER
from flownb.providers.openai.endpoint import endpoint_at

# What SDKs make a request's address from.
_ADDRESS = re.compile(r"(BASE_URL|API_BASE|OPENAI_ENDPOINT|API_VERSION)$")


def has_client_calls(recorded_lines: str) -> bool:
    records = (json.loads(line) for line in recorded_lines.split("\n") if line)
    return any(isinstance(record.get("answer"), dict) and "raw" in record["answer"] for record in records)


def client_settings(variables_read: Iterable[str]) -> dict[str, str]:
    """A client wants a key as it is made, and the address is part of each recorded call's key."""
    settings = {}
    for name in filter(str.isidentifier, variables_read):
        if names_a_secret(name):
            settings[name] = PLACEHOLDER
        elif _ADDRESS.search(name) and (value := os.environ.get(name)):
            settings[name] = endpoint_at(value).shown if value.startswith(("http://", "https://")) else value
    return settings
