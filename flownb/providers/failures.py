"""Turns a service's error responses into flownb's errors, which name the fix."""

from __future__ import annotations

import re
from typing import Any

from flownb.core.calls import Reply
from flownb.core.errors import AccessError, FlownbError, ProviderError, RateLimited, Unavailable
from flownb.core.formatting import one_line

Json = dict[str, Any]

# What reading JSON of an unexpected shape raises.
SHAPE_ERRORS = (AttributeError, LookupError, TypeError, ValueError)
_EXCERPT_LENGTH = 400
_NO_CREDIT = (
    *("insufficient_quota", "billing_hard_limit_reached", "billing_not_active", "credit_balance_exhausted"),
    *("organization_spend_limit_exceeded", "project_spend_limit_exceeded", "api_key_spend_limit_exceeded"),
    *("organization_usage_limit_exceeded", "usage_limit_reached", "enforced_spend_limit_reached", "billing_error"),
)
# An error inside a stream has no HTTP status, so these codes tell that it is temporary.
_TEMPORARY = ("server_error", "server_is_overloaded", "service_unavailable_error", "overloaded_error")
# Some services answer these with status 400, so only the message identifies them.
_NO_CREDIT_TEXT = re.compile(r"credit balance is too low|reached your specified .*usage limits", re.IGNORECASE)
_BAD_KEY_TEXT = re.compile(r"API key (not valid|expired)|pass a valid API key|incorrect API key", re.IGNORECASE)
_FLAGGED_TEXT = re.compile(r"flagged|moderation|request blocked", re.IGNORECASE)
_MALFORMED_OUTPUT = ("tool_use_failed", "json_validate_failed", "output_parse_failed")
_NAME_IN_RESPONSES_API = {
    "max_tokens": "max_output_tokens",
    "max_completion_tokens": "max_output_tokens",
    "reasoning_effort": "reasoning={'effort': ...}",
    "response_format": "text={'format': ...}",
}


class ServiceSaid(Exception):
    """A failure inside a reply of status 200. `body` is the service's error object, or text."""

    def __init__(self, body: object) -> None:
        self.body = body


class BrokenOff(ServiceSaid):
    """A reply that began and did not end, which is the service's fault and not the request's."""


class Rejected(ProviderError):
    """The service does not take the request in this form. `reason` is the service's message."""

    reason = ""


class MalformedOutput(ProviderError):
    """The service could not parse its model's output. A retry may succeed."""


def excerpt(value: object) -> str:
    return one_line(str(value), _EXCERPT_LENGTH)


def out_of_credit(body: object) -> bool:
    """Whether an error body means that credit or a daily quota is used up, so that a retry cannot help."""
    error = _unwrapped(body)
    if not isinstance(error, dict):
        return False
    match error.get("details"):
        case {"error_code": code} if code in _NO_CREDIT:  # Anthropic
            return True
        case [*details] if any(map(_names_a_daily_quota, details)):  # Google
            return True
    return error.get("code") in _NO_CREDIT or error.get("type") in _NO_CREDIT


def _names_a_daily_quota(detail: object) -> bool:
    violations = detail.get("violations") if isinstance(detail, dict) else None
    return any("PerDay" in violation.get("quotaId", "") for violation in violations or ())


def no_credit(endpoint: str, said: str) -> AccessError:
    return AccessError(
        f"The account at {endpoint} has spent its quota or has no credit: {said} "
        "Add credit, raise the limit or wait for its reset, or use another key."
    )


def rate_limited(endpoint: str, said: str) -> RateLimited:
    return RateLimited(f"{endpoint} asks for fewer requests: {said} Wait, or lower the concurrency.")


def message_in(body: object) -> str:
    error = _unwrapped(body)
    fields = error if isinstance(error, dict) else {}
    return excerpt(fields.get("message") or fields.get("Message") or error or "No reason was given").rstrip(".") + "."


def _unwrapped(body: object) -> object:
    if isinstance(body, list) and body:
        return _unwrapped(body[0])
    if isinstance(body, dict) and (inner := body.get("error") or body.get("Error")):
        return _unwrapped(inner)
    return body


def explain(body: object, status: int | None, endpoint: str, model: str, key_setting: str) -> FlownbError:
    """The error for what a service said, with an HTTP status or inside a reply."""
    error = _unwrapped(body)
    fields = error if isinstance(error, dict) else {}
    said, code = message_in(error), fields.get("code")
    if status is None and isinstance(code, int):  # gateways put the upstream status there
        status = code
    if out_of_credit(error) or status == 402 or _NO_CREDIT_TEXT.search(said):
        return no_credit(endpoint, said)
    if status == 403 and _FLAGGED_TEXT.search(f"{said} {fields.get('metadata')}"):
        return ProviderError(f"{endpoint} refused this input: {said} Change the prompt or the input.")
    if status in (401, 403) or code == "invalid_api_key" or _BAD_KEY_TEXT.search(said):
        return AccessError(f"{endpoint} refused the key: {said} Check {key_setting}.")
    if status == 429 or code == "rate_limit_exceeded":
        return rate_limited(endpoint, said)
    if code == "model_not_found":
        return ProviderError(f"{endpoint} has no model {model!r} for this key: {said} Check the model's name.")
    if status == 404:
        return ProviderError(
            f"{endpoint} answered 404 for the model {model!r}: {said} "
            "Check the model's name, and the base URL, which usually ends in /v1."
        )
    how = f"status {status}" if status else "an error"
    message = f"The call to {model} at {endpoint} ended with {how}: {said}{_fix(fields, said)}"
    if code in _MALFORMED_OUTPUT:
        return MalformedOutput(message)
    if status in (400, 422):
        rejected = Rejected(message)
        rejected.reason = said
        return rejected
    if code in _TEMPORARY or fields.get("type") in _TEMPORARY:
        return Unavailable(message)
    if status and (status >= 500 or status == 408):
        return Unavailable(message)
    return ProviderError(message)


def _fix(error: Json, said: str) -> str:
    param = str(error.get("param"))
    if not error and "exceeds the" in said and "context" in said:  # Ollama's errors are only text
        return " Shorten the input, or give the model a longer context: OLLAMA_CONTEXT_LENGTH, or num_ctx in params."
    if error.get("code") == "context_length_exceeded" or error.get("type") == "exceed_context_size_error":
        return " Shorten the prompt, or use a model with a longer context."
    if error.get("code") not in ("unknown_parameter", "unsupported_parameter", "unsupported_value"):
        return ""
    if param in _NAME_IN_RESPONSES_API and error.get("code") == "unknown_parameter":
        return f" The Responses API calls it {_NAME_IN_RESPONSES_API[param]}: change params, or pass api='chat'."
    return f" Change {param!r} in params, or leave it out." if error.get("param") else " Check params."


def cut_off(reply: Reply, parameter: str) -> ProviderError:
    written = reply.usage.output_tokens if reply.usage else None
    after = f" after {written} tokens" if written else ""
    return ProviderError(
        f"The reply was cut off at the token cap{after}. Raise {parameter} in params (reasoning counts towards it), "
        "or ask for less.",
        reply,
    )


def refused(reply: Reply, text: str) -> ProviderError:
    return ProviderError(f"The model refused: {excerpt(text)}", Reply(text, usage=reply.usage))


def unfinished(reply: Reply, reason: object) -> ProviderError:
    if reason == "content_filter":
        return ProviderError("The service's content filter stopped the reply. Change the prompt or the input.", reply)
    context_is_full = reason in ("model_length", "model_context_window_exceeded")
    fix = "Shorten the prompt, or ask for less" if context_is_full else "Try again"
    return ProviderError(f"The service did not finish the reply, which is cut off ({excerpt(reason)}). {fix}.", reply)
