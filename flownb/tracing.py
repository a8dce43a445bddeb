"""OpenTelemetry spans for a run, its steps, their calls and their tools, by the GenAI semantic conventions."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from flownb.calls.open_call import Next, OpenCall
from flownb.core.calls import Call, Message, Reply, Spend
from flownb.core.errors import EffectAhead, Waiting, describe, root_cause
from flownb.core.events import Event
from flownb.core.run import Run
from flownb.core.running.runner import Take
from flownb.core.step import Step
from flownb.core.system.extras import require
from flownb.core.system.secrets import redacted
from flownb.core.trail import Entry, Trail
from flownb.values.text import as_data, as_text, text_or_type

if TYPE_CHECKING:
    from opentelemetry.trace import Span, TracerProvider

Attributes = dict[str, Any]

# The vendors that the conventions name otherwise.
_VENDORS = {
    "azure": "azure.ai.openai",
    "azure-responses": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "bedrock-mantle": "aws.bedrock",
    "google": "gcp.gemini",
    "google-cloud": "gcp.vertex_ai",
    "google-interactions": "gcp.gemini",
    "mistral": "mistral_ai",
    "openai-chatgpt": "openai",
    "openai-codex": "openai",
    "xai": "x_ai",
}


class Tracing:
    """A listener that gives a span for each run, step, call and tool, under the caller's span.

    Args:
        content: Also put prompts, answers, tools' arguments and results, and errors' messages in the spans.
        tracer_provider: By default, OpenTelemetry's global one.
    """

    def __init__(self, *, content: bool = False, tracer_provider: TracerProvider | None = None) -> None:
        require("Tracing", "tracing", "opentelemetry-api")
        from opentelemetry import trace

        self._content = content
        self._tracer = trace.get_tracer("flownb", tracer_provider=tracer_provider)
        # Each step gets a copy that knows its span, for calls from a thread that has no context variables.
        self._step: Span | None = None

    def __call__(self, event: Event) -> None:
        """Events are ignored: a span must enclose its work, so the run calls the `around_` methods instead."""

    def around_run(self, run: Run, trail: Trail, proceed: Callable[[], None]) -> None:
        attributes = {"gen_ai.operation.name": "invoke_workflow", "gen_ai.workflow.name": run.flow}
        with self._span(f"invoke_workflow {run.flow}", attributes):
            try:
                proceed()
            finally:
                attributes |= _spent([call for entry in trail.entries for call in entry.calls])

    def around_step(self, take: Take, step: Step, run: Run, trail: Trail) -> Entry | None:
        attributes: Attributes = {"gen_ai.workflow.name": run.flow, "flownb.step.name": step.name}
        with self._span(f"step {step.name}", attributes) as span:
            own = object.__new__(type(self))
            vars(own).update(vars(self), _step=span)
            try:
                return take(step, run._replace(tracer=own), trail)
            finally:
                if trail.entries and (entry := trail.entries[-1]).step == step.name:
                    attributes |= {"flownb.step.status": entry.status, "flownb.step.round": entry.rounds}
                    attributes |= _spent(list(entry.latest_calls))

    def around_call(self, call: OpenCall, next: Next) -> Reply:
        embeds = call.provider.answers_with_vectors or getattr(call.provider, "embeds", False)
        operation = "embeddings" if embeds else "chat"
        vendor, _, model = call.provider_name.partition(":")
        attributes: Attributes = {
            "gen_ai.operation.name": operation,
            "gen_ai.provider.name": _VENDORS.get(vendor, vendor),
            "gen_ai.request.model": model or None,
        }
        with self._span(f"{operation} {model or vendor}", attributes, "CLIENT"):
            try:
                return next(call)
            finally:
                attributes |= {"flownb.cost": call.outcome.cost, "flownb.replayed": call.outcome.replayed}
                if (usage := call.outcome.reply.usage) is not None:
                    attributes["gen_ai.usage.input_tokens"] = usage.input_tokens
                    attributes["gen_ai.usage.output_tokens"] = usage.output_tokens
                    attributes["gen_ai.usage.cache_read.input_tokens"] = usage.cached_tokens or None
                if self._content and operation == "chat":
                    attributes |= _content_of(call.outcome)

    def around_tool(self, name: str, arguments: Mapping[str, Any], proceed: Callable[[], Any]) -> Any:
        attributes: Attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}
        with self._span(f"execute_tool {name}", attributes):
            if self._content:
                attributes["gen_ai.tool.call.arguments"] = as_text(arguments, text_or_type)
            value = proceed()
            if self._content:
                attributes["gen_ai.tool.call.result"] = as_text(value, text_or_type)
            return value

    @contextmanager
    def _span(self, name: str, attributes: Attributes, kind: str = "INTERNAL") -> Iterator[Span]:
        """The block may add to `attributes`."""
        from opentelemetry import trace

        has_no_parent = trace.get_current_span() is trace.INVALID_SPAN
        parent = trace.set_span_in_context(self._step) if self._step and has_no_parent else None
        # An error's message may quote a prompt.
        quiet: Attributes = {"record_exception": False, "set_status_on_exception": False}
        with self._tracer.start_as_current_span(
            name, parent, trace.SpanKind[kind], _exportable(attributes), **quiet
        ) as span:
            try:
                yield span
            except (Waiting, EffectAhead):
                raise
            except BaseException as error:
                attributes["error.type"] = type(root_cause(error)).__name__
                span.set_status(trace.StatusCode.ERROR, describe(error) if self._content else None)
                raise
            finally:
                span.set_attributes(_exportable(attributes))

    def __reduce__(self) -> tuple[Any, ...]:
        return Tracing, (), {"_content": self._content}  # a Dask worker has its own global provider


def _exportable(attributes: Attributes) -> Attributes:
    return {name: redacted(value) for name, value in attributes.items() if value is not None}


def _spent(calls: list[Call]) -> Attributes:
    """Under flownb's own names, so that a backend which adds up `gen_ai.usage` counts each token once."""
    spend = Spend.of(calls)
    counts = {"flownb.calls.paid": spend.calls, "flownb.calls.replayed": spend.replayed}
    return counts | {"flownb.total.tokens": spend.tokens, "flownb.total.cost": spend.cost}


def _content_of(call: Call) -> Attributes:
    wanted = [
        {"id": tool.id, "function": {"name": tool.name, "arguments": tool.arguments}} for tool in call.reply.tool_calls
    ]
    reason = "tool_call" if wanted else "stop"
    if call.error:
        reason = "error"
    said = _message({"role": "assistant", "content": call.reply.text, "tool_calls": wanted}) | {"finish_reason": reason}
    messages = {"input": [_message(message) for message in call.request.messages], "output": [said]}
    return {f"gen_ai.{side}.messages": json.dumps(as_data(parts, text_or_type)) for side, parts in messages.items()}


def _message(message: Message) -> Attributes:
    """A file's content is left out."""
    content = message.get("content") or ""
    text = content if isinstance(content, str) else "\n".join(part.get("text") or "<file>" for part in content)
    if message["role"] == "tool":
        parts = [{"type": "tool_call_response", "id": message.get("tool_call_id"), "response": text}]
    else:
        parts = [{"type": "text", "content": text}] if text else []
    parts += [{"type": "tool_call", "id": tool["id"], **tool["function"]} for tool in message.get("tool_calls") or ()]
    return {"role": message["role"], "parts": parts}
