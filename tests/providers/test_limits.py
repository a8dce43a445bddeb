"""Quotas, rate limits and context lengths, and parameters that a model cannot be given."""

from threading import Barrier

import anthropic
import pytest

from flownb import AccessError, Flow, OpenAIProvider, StepError, VendorProvider
from tests.support.quotas import AtAnthropic
from tests.support.server import raw, status

CLAUDE = "claude-haiku-4-5"
MONTHLY_CAP = {
    "type": "rate_limit_error",
    "message": "Spent.",
    "details": {"error_code": "enforced_spend_limit_reached"},
}
PER_DAY = {
    "@type": "type.googleapis.com/google.rpc.QuotaFailure",
    "violations": [{"quotaId": "RequestsPerDayPerModel"}],
}
DAILY_QUOTA = {"code": 429, "status": "RESOURCE_EXHAUSTED", "message": "Spent.", "details": [PER_DAY]}


def asking(provider, **options):
    flow = Flow(provider=provider, recording="calls.db")
    flow.prompt("answer", "{{ input }}", **options)
    return flow


def embedding(provider):
    flow = Flow(provider=provider, recording="calls.db")

    @flow.step
    def vector(ctx):
        return ctx.llm.embed([ctx.input])

    return flow


def note_of(ctx):
    return ctx.to_frame()["note"].iloc[0]


@pytest.mark.parametrize(
    ("spec", "answer"),
    [
        ("openai:gpt-6-luna", status(429, code="credit_balance_exhausted")),
        ("openai:gpt-6-luna", status(429, code="project_spend_limit_exceeded")),
        ("openai:gemini", raw([{"error": DAILY_QUOTA}], 429)),
        (f"anthropic:{CLAUDE}", raw({"type": "error", "error": MONTHLY_CAP}, 429)),
        ("google:gemini-3.8-flash", raw({"error": DAILY_QUOTA}, 429)),
        ("bedrock:nova", raw({"message": "Spent."}, 400, {"x-amzn-ErrorType": "ServiceQuotaExceededException"})),
    ],
)
def test_a_spent_quota_stops_a_batch_at_once(server, spec, answer):
    server.answer = answer
    flow = asking(spec, params={"max_retries": 0} if spec.startswith("google") else None)  # that SDK retries any 429
    with pytest.raises(AccessError, match="has spent its quota"):
        flow.run("a")
    assert "has spent its quota" in str(flow.map(range(20), concurrency=1).stopped)
    assert server.count == 2


@pytest.mark.parametrize(
    ("own_client", "kind", "limit"),
    [(False, "requests", 6), (False, "input-tokens", 60), (False, "output-tokens", 30), (True, "tokens", 90)],
)
def test_anthropics_headers_pace_a_batch(server, own_client, kind, limit):
    flow = asking(f"anthropic:{CLAUDE}")
    if own_client:
        flow, client = Flow(), anthropic.Anthropic(base_url=server.url.removesuffix("/v1"))

        @flow.step
        def answer(ctx):
            messages = [{"role": "user", "content": [{"type": "text", "text": ctx.input}]}]
            return client.messages.create(model=CLAUDE, max_tokens=4000, messages=messages).content[0].text

    server.answer = enforced = AtAnthropic(limit, per=0.6, kind=kind)
    assert flow.map([f"{number:40}" for number in range(14)], concurrency=1).usage.calls == 14
    assert enforced.refused == 0


def test_bedrock_has_as_many_requests_under_way_as_the_concurrency(server):
    all_here = Barrier(100, timeout=60)
    server.answer = lambda request: str(all_here.wait())
    asking("bedrock:us.amazon.nova-micro-v1:0").map(range(100), concurrency=100)
    assert server.peak == 100


def test_ollama_is_told_to_refuse_what_it_would_cut(server):
    text = "猫が座った。" * 1000
    for flow in asking("ollama:llama3.2"), embedding("ollama:all-minilm"):
        with pytest.raises(StepError, match="OLLAMA_CONTEXT_LENGTH"):
            flow.run(text)
    assert asking("ollama:llama3.2", params={"num_ctx": 8192}).run(text).result == f"echo: {text}"


def test_ollama_gets_parameters_by_its_own_names_and_a_note_names_the_rest(server):
    params = {"max_tokens": 9, "stop": "END", "top_k": 3, "reasoning_effort": "none", "logit_bias": {"1": 2}}
    assert note_of(asking("ollama:llama3.2", params=params).run("a")).endswith("were not sent: logit_bias")
    body = server.requests[0].body
    assert (body["options"], body["think"]) == ({"num_predict": 9, "stop": ["END"], "top_k": 3}, False)


def test_a_line_of_ollamas_stream_may_hold_any_line_break(server):
    server.say("one\u2028two\x85three")
    pieces = [event.text for event in asking("ollama:llama3.2").stream("a") if event.kind == "text"]
    assert "".join(pieces) == "one\u2028two\x85three"


def test_a_note_names_what_pydantic_ai_would_ignore(server):
    params = {"anthropic_metadata": {"user_id": "a"}, "anthropic_metdata": {}, "openai_user": "a", "max_tokens": 9}
    note = note_of(asking(f"anthropic:{CLAUDE}", params=params).run("a"))
    assert note.endswith("were not sent: anthropic_metdata, openai_user")


@pytest.mark.parametrize(
    ("make", "sent"),
    [
        (lambda params: OpenAIProvider("text-embedding-3-small", params=params), "'dimensions': 4"),
        (lambda params: VendorProvider("google:gemini-embedding-001", params=params), "'outputDimensionality': 4"),
    ],
)
def test_dimensions_are_sent_and_make_another_vector(server, make, sent):
    server.answer = "a vector"
    embedding(make({})).run("a")
    assert note_of(embedding(make({"dimensions": 4, "temperature": 0})).run("a")).endswith("not sent: temperature")
    assert server.count == 2 and sent in str(server.requests[1].body)
    for params in {"dimensions": 4}, {"temperature": 0, "timeout": 5}:
        assert embedding(make(params)).run("a").calls()[0].replayed
