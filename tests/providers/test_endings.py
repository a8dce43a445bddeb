"""Every way of ending a reply that the SDKs know. Only those listed as complete give an answer that is recorded."""

import json
from typing import get_args

import pytest
from anthropic.types import StopReason
from anthropic.types.beta import BetaStopReason
from botocore.loaders import Loader
from google.genai.types import FinishReason
from openai.types.chat.chat_completion import Choice
from openai.types.responses import ResponseStatus

from flownb import Flow, OpenAIProvider, StepError
from flownb.core.errors import ProviderError, Unavailable
from flownb.providers import retries
from tests.support.answers import Answer
from tests.support.server import events, reply
from tests.support.wire import Verbatim

pytestmark = pytest.mark.filterwarnings("ignore:.*is not a valid FinishReason")

CHAT = [*get_args(Choice.model_fields["finish_reason"].annotation), "eos", "error", "abort", "model_length"]
CHAT_COMPLETE = {"stop", "tool_calls", "function_call", "eos"}
BEDROCK = Loader().load_service_model("bedrock-runtime", "service-2")["shapes"]["StopReason"]["enum"]
TURN_ENDED = {"end_turn", "stop_sequence", "tool_use"}
# A provider, its reasons, and the complete ones.
SERVICES = {
    "chat": ("openai:gpt-6-luna", CHAT, CHAT_COMPLETE),
    "chat through pydantic-ai": ("vllm:qwen3", CHAT, CHAT_COMPLETE),
    "responses": (OpenAIProvider("gpt-6-luna", api="responses"), get_args(ResponseStatus), {"completed"}),
    "ollama": ("ollama:llama3.2", ["stop", "length", "load", "unload"], {"stop"}),
    "anthropic": ("anthropic:claude-haiku-4-5", {*get_args(StopReason), *get_args(BetaStopReason)}, TURN_ENDED),
    "google": ("google:gemini-3.8-flash", [reason.value for reason in FinishReason], {"STOP"}),
    "bedrock": ("bedrock:us.amazon.nova-micro-v1:0", BEDROCK, TURN_ENDED),
}

either_way = pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])


def asking(provider):
    flow = Flow(provider=provider, recording="calls.db")
    flow.prompt("answer", "{{ input }}")
    return flow


def is_answered(flow, text, streamed):
    try:
        list(flow.stream(text)) if streamed else flow.run(text)
    except StepError:
        return False
    return True


@either_way
@pytest.mark.parametrize("service", SERVICES)
def test_only_a_complete_reply_is_an_answer(server, monkeypatch, service, streamed):
    monkeypatch.setenv("VLLM_BASE_URL", server.url)
    provider, reasons, complete = SERVICES[service]
    flow, answered, replayed = asking(provider), set(), set()
    for reason in [*reasons, "a_new_reason", None]:
        server.answer = Answer("The first half", ending=Verbatim(reason))
        if is_answered(flow, str(reason), streamed):
            answered.add(reason)
        server.answer = "Asked again"
        if flow.run(str(reason)).result != "Asked again":
            replayed.add(reason)
    assert answered == replayed == complete


@pytest.mark.parametrize("service", ["anthropic", "google", "bedrock"])
def test_a_stream_that_closes_early_is_no_answer(server, service):
    server.say(lambda request: events(*request.spell(reply("One two three four five")).items[:3]))
    flow = asking(SERVICES[service][0])
    assert not is_answered(flow, "count", streamed=True)
    assert flow.run("count").result == "echo: count"


@either_way
def test_a_bedrock_reply_with_no_stop_reason_is_a_provider_error(server, streamed):
    server.answer = Answer("The first half", ending=Verbatim(None))
    flow = asking(SERVICES["bedrock"][0])
    with pytest.raises(StepError, match="has no 'stopReason'") as raised:
        list(flow.stream("a")) if streamed else flow.run("a")
    assert isinstance(raised.value.__cause__, ProviderError)


def overloaded_after(count):
    error = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}

    def answer(request):
        if request.api == "chat":
            return events(*[{"choices": [{"delta": {"content": "One "}}]}] * (count > 1), error)
        start = request.spell(reply("One two")).items[:count]
        return events(*start, f"event: error\ndata: {json.dumps(error)}\n\n".encode())

    return answer


@pytest.mark.parametrize("service", ["anthropic", "chat"])
def test_an_overload_inside_a_stream_is_retried_until_text_has_been_shown(server, monkeypatch, service):
    monkeypatch.setattr(retries, "_PAUSES", (0, 0))
    flow = asking(SERVICES[service][0])
    server.say(overloaded_after(1), overloaded_after(1), "All of it")
    assert "".join(event.text for event in flow.stream("a") if event.kind == "text") == "All of it"
    for answer, requests in [(overloaded_after(1), 3), (overloaded_after(3), 1)]:
        server.answer, before = answer, server.count
        with pytest.raises(StepError) as raised:
            list(flow.stream("b"))
        assert isinstance(raised.value.__cause__, Unavailable) and server.count - before == requests
