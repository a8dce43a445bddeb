"""A step's own client, with the real openai SDK against a scripted server."""

import asyncio
import functools
import gzip
import json
import subprocess
import sys
import threading

import httpx2
import openai
import pytest

from flownb import Flow, NotRecorded, Provider, Recording, Reply, StepError, tool
from tests.support.answers import Events
from tests.support.server import KEY, MODEL, cut_off, drop, events, status

WHOLE = {"choices": [{"index": 0, "message": {"role": "assistant", "content": "é"}, "finish_reason": "stop"}]}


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


@functools.cache
def librarys_loop():
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def on_a_librarys_loop(server, prompt):
    return asyncio.run_coroutine_threadsafe(awaited(server, prompt), librarys_loop()).result()


every_way = pytest.mark.parametrize("way", [plain, streamed, awaited, awaited_stream, on_own_loop, on_a_librarys_loop])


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


@every_way
def test_rows_share_an_answer_and_a_budget_does_not_stall_them(server, flow_of, way):
    batch = flow_of(lambda ctx: way(server, ctx.input)).map(["a", "b", "a", "c"], budget=0.001)
    assert [row.result for row in batch] == ["echo: a", "echo: b", "echo: a", "echo: c"]
    assert batch.usage.calls == server.count == 3


@every_way
def test_a_clients_retries_are_one_call_and_its_errors_are_its_own(server, flow_of, way):
    server.say(status(500), status(429), "at last", status(400, "No such thing."))
    flow = flow_of(lambda ctx: way(server, ctx.input))
    assert [call.reply.text for call in flow.run("a").calls()] == ["at last"]
    assert flow.run("a").calls()[0].replayed
    with pytest.raises(StepError, match="No such thing") as failure:
        flow.run("b")
    assert isinstance(failure.value.__cause__, openai.BadRequestError)
    assert server.count == 4


def test_a_lost_connection_reaches_the_client(server, flow_of):
    server.say(drop())
    flow = flow_of(lambda ctx: client_of(server, max_retries=0).chat.completions.create(**asking("a")))
    with pytest.raises(StepError) as failure:
        flow.run()
    assert isinstance(failure.value.__cause__, openai.APIConnectionError)


def test_a_batch_waits_out_a_rate_limit(server, flow_of):
    server.say(*[status(429)] * 4)
    batch = flow_of(lambda ctx: plain(server, ctx.input)).map(["a"])
    assert (batch[0].result, len(batch[0].calls())) == ("echo: a", 1)


@pytest.mark.parametrize("wraps", [True, False])
def test_a_stop_signal_ends_the_step_whatever_a_library_does_with_it(server, flow_of, wraps):
    def careless(ctx):
        try:
            return plain(server, "a")
        except BaseException as error:
            if wraps:
                raise RuntimeError("wrapped") from error
            return "swallowed"

    with pytest.raises(NotRecorded):
        flow_of(careless, mode="replay", fallback=lambda ctx: "fell back").run()
    assert server.count == 0


def test_requests_from_a_condition_and_from_lazy_items_are_caught(server, flow_of):
    asks = {"when": lambda ctx: plain(server, "a"), "each": lambda ctx: (plain(server, one) for one in "ab")}
    for name, function in asks.items():
        flow = flow_of(lambda ctx: 1, **{name: function})
        assert flow.estimate(["x"]).new_calls == 1
    assert server.count == 0


@pytest.mark.parametrize("leave", [lambda stream: None, next, lambda stream: (next(stream), stream.close())])
def test_an_abandoned_stream_is_listed_and_not_recorded(server, flow_of, leave):
    kept = []

    def abandon(ctx):
        kept.append(stream_of(server, "a"))
        leave(kept[-1])

    (call,) = flow_of(abandon).run().calls()
    assert call.paid and call.error
    assert flow_of(lambda ctx: streamed(server, "a")).run().result == "echo: a"
    assert server.count == 2


def test_an_abandoned_async_stream_and_a_cancelled_request_hold_nothing(server, flow_of):
    arrived, release = threading.Event(), threading.Event()
    server.say("unread", lambda request: (arrived.set(), release.wait(), "late")[-1])

    async def impatient(ctx):
        await client_of(server, openai.AsyncOpenAI).chat.completions.create(**asking("b", stream=True))

    async def cancelling(ctx):
        task = asyncio.create_task(awaited(server, "a"))
        await asyncio.to_thread(arrived.wait)
        task.cancel()
        await asyncio.wait([task])

    for function in (impatient, cancelling):
        (call,) = flow_of(function).run().calls()
        assert call.error and call.key is None
    release.set()
    assert flow_of(lambda ctx: plain(server, "a")).run().result == "echo: a"


def test_a_step_may_ask_again_while_a_stream_is_open(server, flow_of):
    def both(ctx):
        streams = [stream_of(server, prompt) for prompt in ctx.input]
        return [text_in(stream) for stream in streams]

    batch = flow_of(both).map(["ab", "ba"], budget=0.001)
    assert [row.result for row in batch] == [["echo: a", "echo: b"], ["echo: b", "echo: a"]]
    assert server.count == 2


def delta(text, reason=None):
    return {"choices": [{"index": 0, "delta": {"content": text}, "finish_reason": reason}]}


def test_a_stream_passes_through_as_it_arrives(server, flow_of):
    heard = threading.Event()

    def slowly():
        yield delta("one")
        yield delta(" two" if heard.wait(10) else " too late", "stop")
        yield "[DONE]"

    server.say(Events(slowly()))
    flow = flow_of(lambda ctx: text_in(heard.set() or chunk for chunk in stream_of(server, "a")))
    assert flow.run().result == flow.run().result == "one two"
    assert server.count == 1


@pytest.mark.parametrize(("answer", "way"), [(cut_off("half"), plain), (events(delta("half")), streamed)])
def test_a_reply_that_is_not_whole_reaches_the_client_unrecorded(server, flow_of, answer, way):
    server.say(answer)
    flow = flow_of(lambda ctx: way(server, "a"))
    first = flow.run()
    assert first.result == "half"
    assert "not recorded" in first.to_frame().to_csv()
    assert flow.run().result == "echo: a"


def test_the_key_is_the_address_and_the_canonical_body(server, flow_of):
    def count_after(body, query="", key=KEY):
        url, headers = f"{server.url}/chat/completions{query}", {"Authorization": f"Bearer {key}"}
        flow_of(lambda ctx: httpx2.post(url, json=body, headers=headers).status_code).run()
        return server.count

    def with_fields(*names):
        schema = {"type": "object", "properties": {name: {"type": "string"} for name in names}}
        return asking("a", tools=[{"type": "function", "function": {"name": "f", "parameters": schema}}])

    assert count_after(asking("a")) == 1
    assert count_after(dict(reversed(asking("a").items())), "?key=another-key-0123456789", "other") == 1
    assert count_after(asking("a", temperature=0)) == 2
    assert (count_after(with_fields("x", "y")), count_after(with_fields("y", "x"))) == (3, 4)
    assert count_after(asking("a"), "?api-version=2") == 5


def test_no_key_is_recorded_even_in_pieces(server, flow_of, tmp_path):
    key = "a-key-that-only-the-client-knows"
    server.say(f"It is {key}", events(delta(key[:9]), delta(key[9:], "stop"), "[DONE]"))
    create = openai.OpenAI(base_url=server.url, api_key=key).chat.completions.create
    flow_of(lambda ctx: create(**asking(f"Is it {key}?")).id).run()
    assert flow_of(lambda ctx: text_in(create(**asking("b", stream=True)))).run().result == key
    recorded = (tmp_path / "calls.jsonl").read_text()
    assert "It is [hidden]" in recorded
    assert key[9:] not in recorded


def test_a_credential_in_the_body_is_not_recorded(server, flow_of, tmp_path):
    token = "a-token-for-an-mcp-server"
    body = {"mcp_servers": [{"authorization_token": token}, {"headers": {"X-Api-Key": token[::-1]}}]}
    client = httpx2.Client(transport=httpx2.MockTransport(lambda _: httpx2.Response(200, json=WHOLE)))
    flow_of(lambda ctx: client.post(f"{server.url}/chat/completions", json=asking("a", **body)).json()).run()
    recorded = (tmp_path / "calls.jsonl").read_text()
    assert "mcp_servers" in recorded
    assert token not in recorded and token[::-1] not in recorded


def test_a_steps_own_offline_provider_sends_nothing(server, flow_of):
    assert len(flow_of(lambda ctx: plain(server, "a"), provider="none").run().calls()) == 1
    assert server.count == 0


def test_compressed_bodies(flow_of):
    received = []

    def answer(request):
        received.append(request)
        return httpx2.Response(200, headers=zipped, content=gzip.compress(json.dumps(WHOLE).encode()))

    zipped = {"Content-Type": "application/json", "Content-Encoding": "gzip"}
    client, content = httpx2.Client(transport=httpx2.MockTransport(answer)), json.dumps(asking("a")).encode()
    url = "http://127.0.0.1/v1/chat/completions"
    flow = flow_of(lambda ctx: client.post(url, headers=zipped, content=gzip.compress(content)).json())
    assert flow.run().result == flow.run().result == WHOLE
    assert len(received) == 1


def test_other_requests_and_those_outside_a_step_are_left_alone(server, flow_of):
    ctx = flow_of(lambda ctx: httpx2.get(server.url).json()["count"], mode="replay").run()
    assert (ctx.result, ctx.calls()) == (0, [])
    assert plain(server, "a") == "echo: a"


def test_a_provider_that_wraps_an_sdk_is_counted_once(server, flow_of):
    class Wrapping(Provider):
        def complete(self, request):
            return Reply(plain(server, "a"))

    for provider in (Wrapping(), server.provider()):
        assert len(flow_of(lambda ctx: ctx.llm.ask("a")).run(provider=provider).calls()) == 1
    assert server.count == 2


def test_a_tool_sends_nothing_under_tools_yaml(server, flow_of):
    @tool
    def look() -> str:
        """Ask."""
        return plain(server, "a")

    ctx = flow_of(lambda ctx: ctx.llm.ask("tool: look", tools=[look])).run(provider="tools:yaml")
    assert f"openai:{MODEL}" in [call.provider for call in ctx.calls()]
    assert server.count == 0


def test_importing_patches_nothing_and_a_step_may_import_the_sdk(server):
    program = f"""
import sys
finders = list(sys.meta_path)
from flownb import Flow
flow = Flow("late")
@flow.step
def ask(ctx):
    import openai
    openai.OpenAI(base_url={server.url!r}, api_key={KEY!r}).chat.completions.create(**{asking("a")!r})
assert sys.meta_path == finders and "httpx2" not in sys.modules
assert len(flow.run(provider="none").calls()) == 1
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    assert server.count == 0
