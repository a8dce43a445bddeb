"""A step's own client, with the real openai SDK against a scripted server."""

import asyncio

import openai
import pytest

from flownb import BudgetExceeded, Flow, Recording
from tests.support.server import KEY, MODEL


def asking(prompt, **options):
    return {"model": MODEL, "messages": [{"role": "user", "content": prompt}], **options}


def client_of(server, kind=openai.OpenAI, **options):
    return kind(base_url=server.url, api_key=KEY, **options)


def plain(server, prompt):
    return client_of(server).chat.completions.create(**asking(prompt)).choices[0].message.content


def stream_of(server, prompt):
    options = {"stream": True, "stream_options": {"include_usage": True}}
    return client_of(server).chat.completions.create(**asking(prompt, **options))


def text_in(chunks):
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)


def streamed(server, prompt):
    return text_in(stream_of(server, prompt))


async def awaited(server, prompt):
    async with client_of(server, openai.AsyncOpenAI) as client:
        return (await client.chat.completions.create(**asking(prompt))).choices[0].message.content


async def awaited_stream(server, prompt):
    async with client_of(server, openai.AsyncOpenAI) as client:
        options = {"stream": True, "stream_options": {"include_usage": True}}
        return text_in([chunk async for chunk in await client.chat.completions.create(**asking(prompt, **options))])


def on_own_loop(server, prompt):
    return asyncio.run(awaited_stream(server, prompt))


every_way = pytest.mark.parametrize("way", [plain, streamed, awaited, awaited_stream, on_own_loop])


@pytest.fixture
def flow_of(tmp_path):
    def make(function, mode="auto", **options):
        flow = Flow("own", recording=Recording(tmp_path / "calls.jsonl", mode=mode))
        flow.step(function, name="ask", **options)
        return flow

    return make


@every_way
def test_a_request_is_listed_priced_and_replayed(server, flow_of, way):
    server.say("one two three")
    flow = flow_of(lambda ctx: way(server, ctx.input))
    first, second = flow.run("hi"), flow.run("hi")
    assert first.result == second.result == "one two three"
    assert [call.replayed for call in (*first.calls(), *second.calls())] == [False, True]
    assert first.calls()[0].cost > 0
    assert server.count == 1


@every_way
def test_an_estimate_a_spent_budget_and_a_dry_run_send_nothing(server, flow_of, way):
    flow = flow_of(lambda ctx: way(server, ctx.input))
    assert flow.estimate(["a", "b"]).new_calls == 2
    assert "budget" in flow.map(["a"], budget=0).stopped
    for provider in ("none", "tools:yaml"):
        (call,) = flow.run("a", provider=provider).calls()
        assert call.request.messages[0]["content"] == "a"
    assert server.count == 0
