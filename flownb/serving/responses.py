"""Data, and errors, as HTTP responses."""

from __future__ import annotations

import logging
import traceback
from typing import Any

from starlette.responses import Response

from flownb.chat.errors import (
    FlowChanged,
    KeyReused,
    SessionConflict,
    SessionFinished,
    StoreError,
    UnknownFlow,
    UnknownSession,
)
from flownb.core.errors import AccessError, InvalidInput, ProviderError, RateLimited, UsageError, describe, root_cause
from flownb.core.system.secrets import redact, redacted_json
from flownb.values.text import finite

log = logging.getLogger("flownb.serve")

_STATUSES: dict[type[Exception], int] = {
    UnknownFlow: 404,
    UnknownSession: 404,
    SessionConflict: 409,
    SessionFinished: 410,
    FlowChanged: 410,
    KeyReused: 422,
    InvalidInput: 422,
    UsageError: 400,
    RateLimited: 503,
    StoreError: 503,
    ProviderError: 502,
    AccessError: 502,
}


def json_response(data: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(next(redacted_json(finite(data))), status, headers, "application/json")


def problem(status: int, detail: str, headers: dict[str, str] | None = None) -> Response:
    return json_response({"detail": detail}, status, headers)


def reported(error: BaseException) -> tuple[dict[str, Any], int]:
    """The body and the status for an error. Errors of the server (5xx) are logged."""
    status = _status(error)
    if status >= 500:
        log.error("%s", redact("".join(traceback.format_exception(error)) if status == 500 else describe(error)))
    kept = {"sessionId": error.session_id} if hasattr(error, "session_id") else {}
    return {"detail": describe(error), **kept}, status


def _status(error: BaseException) -> int:
    cause = root_cause(error)
    status = next((status for kind, status in _STATUSES.items() if isinstance(cause, kind)), 500)
    # A mistake inside a step is not the caller's, unless the step found it in the input.
    return status if cause is error or isinstance(cause, InvalidInput) else max(status, 500)
