"""What a service's response says of its limits, passed on to the batch that paces the call."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from math import inf

from flownb.providers.failures import out_of_credit
from flownb.providers.in_progress import call_in_progress


def report_headers(headers: Mapping[str, str]) -> None:
    call = call_in_progress()
    if call is not None and call.on_headers is not None:
        call.on_headers(headers)


def report_rate_limit(seconds: float | None) -> None:
    call = call_in_progress()
    if call is not None and call.on_rate_limit is not None:
        call.on_rate_limit(seconds)


def retry_after(headers: Mapping[str, str]) -> float | None:
    for header, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if 0 <= (seconds := float(headers[header]) / per_second) < inf:
                return seconds
    return None


def quota_is_spent(content: bytes) -> bool:
    """Whether the body of a 429 names a limit that waiting does not lift."""
    with suppress(ValueError):
        return out_of_credit(json.loads(content))
    return False
