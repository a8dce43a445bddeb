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
        """A span has to be around its work, which an event is not. So the run calls the methods below."""

    def around_run(self, run: Run, trail: Trail, proceed: Callable[[], None]) -> None:
        about = {"gen_ai.operation.name": "invoke_workflow", "gen_ai.workflow.name": run.flow}
        with self._span(f"invoke_workflow {run.flow}", about):
            try:
                proceed()
            finally:
                about |= _spent([call for entry in trail.entries for call in entry.calls])

    def around_step(self, take: Take, step: Step, run: Run, trail: Trail) -> Entry | None:
        about: Attributes = {"gen_ai.workflow.name": run.flow, "flownb.step.name": step.name}
        with self._span(f"step {step.name}", about) as span:
            own = object.__new__(type(self))
            vars(own).update(vars(self), _step=span)
            try:
                return take(step, run._replace(tracer=own), trail)
            finally:
                for entry in (last for last in trail.entries[-1:] if last.step == step.name):
                    about |= {"flownb.step.status": entry.status, "flownb.step.round": entry.rounds}
                    about |= _spent(list(entry.latest_calls))

    def around_call(self, call: OpenCall, next: Next) -> Reply:
        embeds = call.provider.answers_with_vectors or getattr(call.provider, "embeds", False)
        operation = "embeddings" if embeds else "chat"
        vendor, _, model = call.provider_name.partition(":")
        about: Attributes = {
            "gen_ai.operation.name": operation,
            "gen_ai.provider.name": _VENDORS.get(vendor, vendor),
            "gen_ai.request.model": model or None,
        }
        with self._span(f"{operation} {model or vendor}", about, "CLIENT"):
            try:
                return next(call)
            finally:
                about |= {"flownb.cost": call.outcome.cost, "flownb.replayed": call.outcome.replayed}
                if (usage := call.outcome.reply.usage) is not None:
                    about["gen_ai.usage.input_tokens"] = usage.input_tokens
                    about["gen_ai.usage.output_tokens"] = usage.output_tokens
                    about["gen_ai.usage.cache_read.input_tokens"] = usage.cached_tokens or None
                if self._content and operation == "chat":
                    about |= _content_of(call.outcome)

    def around_tool(self, name: str, arguments: Mapping[str, Any], proceed: Callable[[], Any]) -> Any:
        about: Attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}
        with self._span(f"execute_tool {name}", about):
            if self._content:
                about["gen_ai.tool.call.arguments"] = as_text(arguments, text_or_type)
            value = proceed()
            if self._content:
                about["gen_ai.tool.call.result"] = as_text(value, text_or_type)
            return value

    @contextmanager
    def _span(self, name: str, about: Attributes, kind: str = "INTERNAL") -> Iterator[Span]:
        """The block may add to `about`."""
        from opentelemetry import trace

        adrift = trace.get_current_span() is trace.INVALID_SPAN
        parent = trace.set_span_in_context(self._step) if self._step and adrift else None
        # An error's message may quote a prompt.
        quiet: Attributes = {"record_exception": False, "set_status_on_exception": False}
        with self._tracer.start_as_current_span(name, parent, trace.SpanKind[kind], _known(about), **quiet) as span:
            try:
                yield span
            except (Waiting, EffectAhead):
                raise
            except BaseException as error:
                about["error.type"] = type(root_cause(error)).__name__
                span.set_status(trace.StatusCode.ERROR, describe(error) if self._content else None)
                raise
            finally:
                span.set_attributes(_known(about))

    def __reduce__(self) -> tuple[Any, ...]:
        return Tracing, (), {"_content": self._content}  # a Dask worker has its own global provider


def _known(about: Attributes) -> Attributes:
    return {name: redacted(value) for name, value in about.items() if value is not None}


def _spent(calls: list[Call]) -> Attributes:
    """Under flownb's own names, so that a backend which adds up `gen_ai.usage` counts each token once."""
    spend = Spend.of(calls)
    counts = {"flownb.calls.paid": spend.calls, "flownb.calls.replayed": spend.replayed}
    return counts | {"flownb.total.tokens": spend.tokens, "flownb.total.cost": spend.cost}


def _content_of(call: Call) -> Attributes:
    wanted = [
        {"id": one.id, "function": {"name": one.name, "arguments": one.arguments}} for one in call.reply.tool_calls
    ]
    reason = "error" if call.error else "tool_call" if wanted else "stop"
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
        parts = [{"type": "text", "content": text}] * bool(text)
    parts += [{"type": "tool_call", "id": one["id"], **one["function"]} for one in message.get("tool_calls") or ()]
    return {"role": message["role"], "parts": parts}
