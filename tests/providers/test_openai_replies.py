"""What comes back, whole and streamed, and what goes wrong."""

import threading
from contextlib import contextmanager

import openai
import pytest
from pydantic import BaseModel

from flownb import AccessError, Flow, FlowContext, OpenAIProvider, Request, StepError, Usage
from flownb.core.errors import ProviderError, RateLimited, Stopped
from flownb.providers.in_progress import CallInProgress, current_call
from tests.support.server import (
    KEY,
    MODEL,
    UNKNOWN_MODEL,
    cut_off,
    drop,
    events,
    filtered,
    no_credit,
    raw,
    refusal,
    reply,
    status,
    tool_call,
)

both_apis = pytest.mark.parametrize("api", ["chat", "responses"])
HELLO = Request([{"role": "user", "content": "hello"}])


@contextmanager
def listening(**listeners):
    token = current_call.set(CallInProgress(None, **listeners))
    try:
        yield
    finally:
        current_call.reset(token)


@pytest.fixture(params=["chat", "responses", "chat streamed", "responses streamed"])
def provider(request, server):
    api, _, streamed = request.param.partition(" ")
    with listening(on_text=[].append if streamed else None):
        yield server.provider(api=api)


def failure(provider, kind=ProviderError, request=HELLO):
    with pytest.raises(kind) as raised:
        provider.complete(request)
    return raised.value


def chunk(finish_reason=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def test_text_and_usage_arrive(server, provider):
    server.say(reply("one two\u2028three", usage=(100, 7, 64)))
    answer = provider.complete(HELLO)
    assert (answer.text, answer.usage, answer.usage.cached_tokens) == ("one two\u2028three", Usage(100, 7), 64)


def test_usage_that_is_not_given_is_unknown_not_zero(server, provider):
    server.say(reply("one two", usage=None))
    answer = provider.complete(HELLO)
    assert (answer.text, answer.usage) == ("one two", None)


def test_tool_calls_arrive_in_order_with_their_arguments_as_written(server, provider):
    server.say([tool_call("a", '{"n": 1.10}'), tool_call("b", ""), tool_call("c", '{"n": ')])
    calls = provider.complete(HELLO).tool_calls
    assert [(call.name, call.arguments) for call in calls] == [("a", '{"n": 1.10}'), ("b", ""), ("c", '{"n": ')]
    assert len({call.id for call in calls}) == 3


@pytest.mark.parametrize("text", ["", "Half a"])
def test_a_cut_off_reply_is_an_error_that_names_the_cap_and_keeps_its_usage(server, provider, text):
    server.say(cut_off(text, usage=(10, 16)))
    error = failure(provider)
    assert "token cap after 16 tokens. Raise max_" in str(error)
    assert (error.reply.text, error.reply.usage) == (text, Usage(10, 16))


def test_a_filtered_reply_is_an_error(server, provider):
    server.say(filtered("Half a"))
    assert "content filter" in str(failure(provider))


def test_a_refusal_is_an_error_that_carries_its_text(server, provider):
    server.say(refusal("I will not."))
    error = failure(provider)
    assert (str(error), error.reply.usage) == ("The model refused: I will not.", Usage(10, 5))


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ({"error": {"message": "Upstream is down"}}, "Upstream is down"),
        ({"error": "Model is loading"}, "Model is loading"),
        ({"choices": [], "message": "Try later"}, "Try later"),
        ({"choices": None, "output": None}, "no answer"),
        ([], "no answer"),
        ("<html>Welcome</html>", "not JSON. Does the base URL lack /v1"),
    ],
)
def test_status_200_without_an_answer_gives_the_services_message(server, provider, body, said):
    server.say(raw(body))
    assert said in str(failure(provider))


def test_no_credit_stops_at_the_first_request(server, provider):
    server.answer = no_credit()
    assert "no credit" in str(failure(provider, AccessError))
    assert server.count == 1


def test_no_fallback_hides_a_lack_of_credit(server):
    server.answer = no_credit()
    flow = Flow(provider=server.provider())
    flow.prompt("answer", "hello", fallback=lambda ctx: "canned")
    with pytest.raises(AccessError):
        flow.run()


@pytest.mark.parametrize("ready", [False, True])
def test_each_rate_limit_is_reported_and_waited_out(server, ready):
    retries, heard = [], []
    client = openai.OpenAI(base_url=server.url, api_key=KEY, on_retry=retries.append)
    provider = OpenAIProvider(MODEL, client=client) if ready else server.provider()
    server.say(status(429, retry_after=0.02), "late", *(status(429, retry_after=n / 100) for n in (1, 2, 3)))
    with listening(on_rate_limit=heard.append):
        assert provider.complete(HELLO).text == "late"
        failure(provider, RateLimited)
    assert heard == [0.02, 0.01, 0.02, 0.03]
    assert len(retries) == (3 if ready else 0)


def test_a_lost_connection_and_a_server_error_are_tried_again(server):
    server.say(drop(), status(503), "third")
    assert (server.provider().complete(HELLO).text, server.count) == ("third", 3)


def test_a_server_that_is_not_running_is_named(server):
    provider = OpenAIProvider(MODEL, client=openai.OpenAI(base_url=server.url, api_key=KEY, max_retries=0))
    server.close()
    message = str(failure(provider))
    assert server.url in message
    assert "Check that the server is running" in message


def test_a_timeout_names_its_setting(server):
    client = openai.OpenAI(base_url=server.url, api_key=KEY, max_retries=0)
    over = threading.Event()
    server.answer = lambda request: over.wait()
    assert "'timeout'" in str(failure(OpenAIProvider(MODEL, client=client, params={"timeout": 0.01})))
    over.set()


@pytest.mark.parametrize(
    ("model", "params", "fix"),
    [
        (UNKNOWN_MODEL, {}, "Check the model's name"),
        ("gpt-5-mini", {"temperature": 0}, "Change 'temperature' in params"),
        (MODEL, {"max_tokens": 9}, "calls it max_output_tokens"),
    ],
)
def test_a_refused_request_names_the_fix(server, model, params, fix):
    assert fix in str(failure(server.provider(model, api="responses", params=params)))
    assert server.count == 1


def test_a_long_error_page_is_cut(server):
    server.say(raw("<p>Bad request</p>\n" * 5000, 400))
    assert len(str(failure(server.provider()))) < 600


@both_apis
@pytest.mark.parametrize(("streams", "pieces"), [(True, ["one ", "two"]), (False, ["one two"])])
def test_a_listener_hears_the_text_whether_or_not_the_server_streams(server, api, streams, pieces):
    server.streams, heard = streams, []
    server.say("one two")
    with listening(on_text=heard.append):
        assert server.provider(api=api).complete(HELLO).text == "one two"
    assert heard == pieces


@both_apis
def test_a_listener_that_stops_gets_its_own_error_and_the_stream_is_closed(server, api):
    def stop(piece):
        raise Stopped("Enough.")

    responses = []
    http = openai.DefaultHttpxClient(event_hooks={"response": [responses.append]})
    client = openai.OpenAI(base_url=server.url, api_key=KEY, http_client=http)
    with listening(on_text=stop):
        failure(OpenAIProvider(MODEL, client=client, api=api), Stopped)
    assert [response.is_closed for response in responses] == [True]


@both_apis
@pytest.mark.parametrize(
    ("ending", "said"),
    [
        ([], "before the reply was finished"),
        (["[DONE]"], "before the reply was finished"),
        ([drop()], "before the reply was finished"),
        (["{oops"], "not in the form"),
        ([{"type": "error", "error": {"message": "Overloaded"}}], "Overloaded"),
    ],
)
def test_a_stream_that_does_not_finish_is_an_error_not_an_answer(server, api, ending, said):
    start = chunk(content="Half") if api == "chat" else {"type": "response.output_text.delta", "delta": "Half"}
    server.say(events(start, *ending))
    heard = []
    with listening(on_text=heard.append):
        error = failure(server.provider(api=api))
    assert said in str(error)
    assert (heard, server.count) == (["Half"], 1)


def test_a_failed_response_in_a_stream_is_sorted_by_its_code(server):
    failed = {"output": [], "error": {"code": "insufficient_quota", "message": "Top up."}}
    server.say(events({"type": "response.failed", "response": failed}))
    with listening(on_text=[].append):
        assert "Top up." in str(failure(server.provider(api="responses"), AccessError))


@pytest.mark.parametrize(
    "parts",
    [
        pytest.param([(0, "1", "a", "{"), (0, None, None, "}"), (0, "2", "b", "[]")], id="one index"),
        pytest.param([(0, None, "a", "{"), (0, None, None, "}"), (0, None, "b", "[]")], id="one index, no ids"),
        pytest.param([(0, "1", "a", "{"), (0, "1", "a", "}"), (1, "2", "b", "[]")], id="names repeated"),
        pytest.param([(0, "1", "a", "{"), (1, "2", "b", "[]"), (0, None, None, "}")], id="interleaved"),
    ],
)
def test_two_streamed_tool_calls_stay_two(server, parts):
    deltas = [{"index": at, "id": key, "function": {"name": name, "arguments": text}} for at, key, name, text in parts]
    server.say(events(*(chunk(tool_calls=[delta]) for delta in deltas), chunk("tool_calls")))
    with listening(on_text=[].append):
        first, second = server.provider().complete(HELLO).tool_calls
    assert (first.name, first.arguments, second.name, second.arguments) == ("a", "{}", "b", "[]")
    assert first.id != second.id


def test_commentary_is_not_part_of_the_answer(server):
    def message(phase, text):
        return {"type": "message", "phase": phase, "content": [{"type": "output_text", "text": text}]}

    output = [message("commentary", "Let me see."), message("final_answer", "42")]
    server.say(raw({"status": "completed", "output": output}))
    assert server.provider(api="responses").complete(HELLO).text == "42"


class Order(BaseModel):
    qty: int


@both_apis
@pytest.mark.parametrize("text", ['```json\n{"qty": 3}\n```', 'Here it is: {"qty": 3}. Anything else?'])
def test_json_from_a_server_that_ignores_the_schema_is_parsed(server, api, text):
    server.say(text)
    assert FlowContext(provider=server.provider(api=api)).llm.extract(Order, "hello") == Order(qty=3)
    assert server.count == 1


@both_apis
@pytest.mark.parametrize("first", [cut_off('{"qty'), refusal("No.")])
def test_a_cut_off_or_refusal_is_one_counted_call_and_is_never_replayed(server, api, first, tmp_path):
    flow = Flow(provider=server.provider(api=api), recording=tmp_path / "calls.db")
    flow.prompt("order", "hello", output=Order)
    server.say(first, Order(qty=3))
    with pytest.raises(StepError) as raised:
        flow.run()
    assert [call.tokens for call in raised.value.context.calls()] == [15]
    assert (flow.run().result, server.count) == (Order(qty=3), 2)


@both_apis
def test_every_tool_call_is_answered_though_one_raises_and_one_is_cut_off(server, api):
    ran = []

    def fail() -> str:
        raise RuntimeError("out of order")

    def note(text: str = "nothing") -> str:
        ran.append(text)
        return "noted"

    server.say([tool_call("fail"), tool_call("note", '{"text": "ha'), tool_call("note", "")], "done")
    assert FlowContext(provider=server.provider("gpt-5", api=api)).llm.ask("hello", tools=[fail, note]) == "done"
    raised, broken, fine = server.requests[1].tool_results
    assert "out of order" in raised
    assert "JSON" in broken
    assert (fine, ran) == ("noted", ["nothing"])
