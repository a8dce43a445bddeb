"""Where services that speak OpenAI's API differ from it. Each reply has the form that its service sends."""

import json

import pytest
from pydantic import BaseModel, Field

from flownb import AccessError, Flow, FlowContext, FlowEngine, OpenAIProvider, ProviderError, StepError
from tests.support.server import events, raw, status, tool_call
from tests.support.wire import chat_call


class Order(BaseModel):
    qty: int = Field(ge=1, description="How many are wanted")


def stock() -> int:
    """How many are in stock."""
    return 5


def completion(message, finish_reason="stop", **more):
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish_reason}
    choice["logprobs"] = more.pop("logprobs", None)
    return raw({"choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": 5}, **more})


def stream(*deltas, finish_reason="tool_calls"):
    choices = [{"delta": delta} for delta in deltas] + [{"delta": {}, "finish_reason": finish_reason}]
    return events(*({"choices": [{"index": 0, **choice}]} for choice in choices), "[DONE]")


def asking(provider, text="Hi", **options):
    flow = Flow(provider=provider, recording="calls.jsonl")
    flow.prompt("answer", text, **options)
    return flow


def test_thinking_that_only_the_total_counts_is_paid_for_as_output(server):
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 1015}
    server.say(completion({"content": "Yes"}, usage=usage))
    (call,) = asking(server.provider(price=(1, 10))).run().calls()
    assert (call.tokens, call.cost) == (1015, pytest.approx(0.01006))


@pytest.mark.parametrize(("tier", "factor"), [("default", 1), ("flex", 0.5), ("priority", 2)])
@pytest.mark.parametrize("thousands", [1, 100])
def test_cache_writes_and_the_service_tier_are_priced(server, tier, factor, thousands):
    details = {"cached_tokens": 0, "cache_write_tokens": 400 * thousands}
    usage = {"prompt_tokens": 1000 * thousands, "completion_tokens": 0, "prompt_tokens_details": details}
    server.say(completion({"content": "Yes"}, usage=usage, service_tier=tier))
    flow = asking(server.provider("gpt-6-luna"))
    (paid,), (replayed,) = flow.run().calls(), flow.run().calls()
    assert paid.cost == replayed.price == pytest.approx((600 * 0.1 + 400 * 0.125) * thousands * factor / 1e6)
    assert (replayed.reply.usage.cache_write_tokens, replayed.reply.usage.service_tier) == (400 * thousands, tier)


CALL = chat_call("call_1", "stock", "{}")
SIGNED = {**CALL, "extra_content": {"google": {"thought_signature": "c2lnbmVk"}}}
THOUGHT = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}
SEALED = {"type": "reasoning.encrypted", "data": "c2VhbGVk", "index": 0}
SENT_WITH_A_CALL = {
    "deepseek": (
        {"reasoning_content": "I must look.", "tool_calls": [CALL]},
        [{"reasoning_content": "I must"}, {"reasoning_content": " look."}, {"tool_calls": [{"index": 0, **CALL}]}],
    ),
    "gemini": ({"tool_calls": [SIGNED]}, [{"tool_calls": [{"index": 0, **SIGNED}]}]),
    "openrouter": (
        {"reasoning_details": [{**THOUGHT, "text": "Look.", "signature": "abc"}, SEALED], "tool_calls": [CALL]},
        [
            {"reasoning_details": [{**THOUGHT, "text": "Lo", "signature": ""}]},
            {"reasoning_details": [{**THOUGHT, "text": "ok."}]},
            {"reasoning_details": [{**THOUGHT, "signature": "abc"}, SEALED]},
            {"reasoning_details": [], "tool_calls": [{"index": 0, **CALL}]},
        ],
    ),
}


@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("service", SENT_WITH_A_CALL)
def test_what_came_with_a_tool_call_goes_back_also_after_a_replay(server, service, streamed):
    message, deltas = SENT_WITH_A_CALL[service]
    server.say(stream(*deltas) if streamed else completion(message, "tool_calls"), status(404), "Five.")
    flow = asking(server.provider(), tools=[stock])
    with pytest.raises(StepError):
        list(flow.stream()) if streamed else flow.run()
    assert flow.run().result == "Five."
    assert [request.messages[1] for request in server.requests[1:]] == [
        {"role": "assistant", "content": None, **message}
    ] * 2


@pytest.mark.parametrize("later", ["elsewhere", "responses", "anthropic"])
def test_it_goes_to_no_other_service(server, later):
    flow = Flow("shop")
    flow.chat("talk", "Sell watches.", tools=[stock])
    server.say(completion({"reasoning_content": "I must look.", "tool_calls": [SIGNED]}), "Five.", "Goodbye.")
    others = {
        "elsewhere": server.provider(base_url=f"{server.url}/mistral"),
        "responses": server.provider(api="responses"),
    }
    for provider in (server.provider(), others.get(later, "anthropic:claude-haiku-4-5")):
        with FlowEngine([flow], store="sessions.db", provider=provider) as engine:
            turn = engine.run("shop", "How many?", session_id="ada", create=True)
    sent = json.dumps(server.requests[-1].body)
    assert (turn.reply, server.requests[-1].tool_results) == ("Goodbye.", ["5"])
    assert "I must look" not in sent and "c2lnbmVk" not in sent


@pytest.mark.parametrize("api", ["chat", "responses"])
@pytest.mark.parametrize(
    ("structured", "wanted"), [("schema", "json_schema"), ("json", "json_object"), ("prompt", None)]
)
def test_structured_says_how_a_type_is_asked_for(server, api, structured, wanted):
    server.say({"qty": 2})
    llm = FlowContext(provider=server.provider(api=api, structured=structured)).llm
    assert llm.extract(Order, "Two, please.", system="Be exact.") == Order(qty=2)
    (sent,) = server.requests
    assert sent.body.get("response_format", sent.body.get("text", {}).get("format", {})).get("type") == wanted
    assert sent.system.startswith("Be exact.") and len(sent.messages) == 2
    assert ("How many are wanted" in sent.system) == (structured != "schema")


def test_each_way_of_asking_has_its_own_answers_and_a_wrong_one_is_refused(server):
    server.answer = {"qty": 2}
    for structured in ("schema", "json", "prompt", "json"):
        asking(server.provider(structured=structured), output=Order).run()
    assert server.count == 3
    with pytest.raises(ValueError, match="'schema', 'json' or 'prompt', not 'tools'"):
        server.provider(structured="tools")


@pytest.mark.parametrize(
    "said",
    [
        "This response_format type is unavailable now",
        "response_format.json_schema.strict: Input should be True",
        "response_format.json_schema.schema: For 'integer' type, property 'minimum' is not supported",
    ],
)
def test_a_refusal_of_a_schema_names_the_option(server, said):
    server.say(status(400, said))
    with pytest.raises(ProviderError, match="structured='json' or structured='prompt'") as raised:
        FlowContext(provider=server.provider()).llm.extract(Order, "Two.")
    assert said in str(raised.value)


@pytest.mark.parametrize(
    ("api", "params"),
    [
        ("chat", {"response_format": {"type": "json_object"}}),
        ("responses", {"text": {"format": {"type": "json_object"}}}),
    ],
)
def test_the_users_own_format_wins(server, api, params):
    server.say({"qty": 2})
    assert FlowContext(provider=server.provider(api=api)).llm.extract(Order, "Two.", params=params).qty == 2
    assert params.items() <= server.requests[0].body.items() and "How many are wanted" in server.requests[0].system


def test_tools_go_first_and_then_the_schema(server):
    def as_vllm(request):
        if request.schema:
            return {"qty": int(request.tool_results[0]) if request.tool_results else 99}
        return "There are five." if request.tool_results else tool_call("stock")

    server.answer = as_vllm
    flow = asking(server.provider("qwen3"), "All that you have.", tools=[stock], output=Order)
    ctx = flow.run()
    assert (ctx.result, flow.run().result) == (Order(qty=5), Order(qty=5))
    assert [(bool(one.tools), bool(one.schema)) for one in server.requests] == [
        (True, False),
        (True, False),
        (False, True),
    ]
    assert [call.tokens for call in ctx.calls()] == [15, 30]


def test_the_first_of_those_is_counted_if_the_second_fails(server):
    server.say("There are five.", status(404))
    with pytest.raises(StepError) as raised:
        asking(server.provider("qwen3"), tools=[stock], output=Order).run()
    assert [(call.paid, call.tokens) for call in raised.value.context.calls()] == [(True, 15)]


def test_a_reasoning_model_at_azure_gets_its_tools_through_responses(server):
    provider = OpenAIProvider("gpt-5.6-luna", base_url=server.url.replace("/v1", "/openai/v1"))
    flow = asking(provider, tools=[stock], params={"reasoning_effort": "low", "max_completion_tokens": 900})
    server.say(tool_call("stock"), "Five.")
    assert (flow.run().result, flow.run().result) == ("Five.", "Five.")
    assert [request.api for request in server.requests] == ["chat", "responses"] * 2
    assert {"reasoning": {"effort": "low"}, "max_output_tokens": 900}.items() <= server.requests[-1].body.items()
    assert " chat " in provider.recording_key  # as its calls have always been recorded


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (
            [{"error": {"code": 400, "message": "API key not valid. Please pass a valid API key."}}],
            "refused the key: API",
        ),
        ([{"error": {"code": 400, "message": "Please pass a valid API key"}}], "refused the key: Please"),
        (
            {"type": "error", "error": {"message": "Your credit balance is too low to access the Anthropic API."}},
            "no credit: Your",
        ),
    ],
)
def test_a_bad_key_or_an_empty_balance_with_status_400_stops_the_run(server, body, expected):
    server.say(raw(body, 400))
    with pytest.raises(AccessError, match=expected):
        asking(server.provider()).run()


def test_a_flagged_input_fails_its_row_alone(server):
    metadata = {"reasons": ["harassment"], "flagged_input": "bad", "provider_name": "OpenAI", "model_slug": "x"}
    flagged = raw({"error": {"code": 403, "message": "Forbidden", "metadata": metadata}}, 403)
    server.answer = lambda request: flagged if request.prompt == "bad" else "Fine."
    batch = asking(server.provider(), "{{ input }}").map(["good", "bad", "better"], concurrency=1)
    assert batch.stopped is None and batch.frame["flow_error"].notna().tolist() == [False, True, False]


def test_a_tool_call_that_the_service_threw_away_is_asked_for_again(server):
    failed = status(400, "Failed to call a function. Please adjust your prompt.", code="tool_use_failed")
    server.say(failed, failed, tool_call("stock"), "Five.")
    assert asking(server.provider(), tools=[stock]).run().result == "Five."
    server.answer = failed
    with pytest.raises(StepError, match="Failed to call a function"):
        asking(server.provider(), "Again", tools=[stock]).run()
    assert server.count == 4 + 3


@pytest.mark.parametrize("reason", ["insufficient_system_resource", "aborted", "model_length"])
def test_a_reply_that_the_service_gave_up_on_is_not_recorded(server, reason):
    server.say(completion({"content": "Once upon"}, reason), "Once upon a time.")
    with pytest.raises(StepError, match=rf"cut off \({reason}\)"):
        asking(server.provider()).run()
    assert asking(server.provider()).run().result == "Once upon a time."


def test_a_timeout_is_no_part_of_the_question(server):
    for params in ({"timeout": 5}, {"timeout": 60}, None):
        asking(server.provider(), params=params).run()
        asking(server.provider(params=params)).run()
    assert server.count == 1


def test_a_service_that_wants_the_user_to_speak_first_is_given_an_opening(server):
    refusal = raw(
        [{"error": {"code": 400, "message": "* GenerateContentRequest.contents: contents is not specified"}}], 400
    )
    server.answer = lambda request: "Welcome!" if request.prompt else refusal
    assert FlowContext(provider=server.provider()).llm.ask([{"role": "system", "content": "Greet them."}]) == "Welcome!"


@pytest.mark.parametrize("spec", ["openai:gemini-embedding-001", "google:gemini-embedding-001"])
def test_texts_to_embed_are_split_as_gemini_wants(server, spec):
    too_many = status(400, "* BatchEmbedContentsRequest.requests: at most 100 requests can be in one batch")
    server.answer = lambda request: too_many if len(request.body.get("input", ())) > 100 else ""
    vectors = FlowContext(provider=spec).llm.embed(["word " * (count + 1) for count in range(250)])
    assert list(map(sum, vectors)) == list(range(1, 251))


TOKENS = [{"token": "Yes", "logprob": -0.25, "top_logprobs": []}]


@pytest.mark.parametrize("form", ["chat", "streamed", "responses", "google"])
def test_logprobs_are_kept_and_replayed(server, form):
    part = {"type": "output_text", "text": "Yes", "logprobs": TOKENS}
    response = {"status": "completed", "output": [{"type": "message", "content": [part]}]}
    chunk = {"delta": {"content": "Yes"}, "logprobs": {"content": TOKENS}, "finish_reason": "stop"}
    provider, answer = {
        "chat": (server.provider(), completion({"content": "Yes"}, logprobs={"content": TOKENS})),
        "streamed": (server.provider(), events({"choices": [chunk]})),
        "responses": (server.provider(api="responses"), raw(response)),
        "google": ("google:gemini-3.8-flash", "Yes"),
    }[form]
    server.say(answer)
    flow = asking(provider, params={"logprobs": True})
    if form == "streamed":
        list(flow.stream())
    assert [flow.run().calls()[0].reply.logprobs for _ in range(2)] == [TOKENS, TOKENS]
    (sent,) = server.requests
    if form == "responses":
        assert ("logprobs" in sent.body, sent.body["include"]) == (False, ["message.output_text.logprobs"])
    assert asking(provider).run().calls()[0].reply.logprobs is None
