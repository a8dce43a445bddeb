"""Whatever way a request takes to a provider, it is listed, recorded, counted and capped."""

import asyncio
import gc
import threading
import time
import types
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from queue import SimpleQueue

import pytest

from flownb import Flow, Provider, ProviderAdapter, Reply, Request, StepError, Usage, tool
from tests.support.server import status


class Down(Provider):
    def complete(self, request):
        raise RuntimeError("The line is dead.")


class WithBackup(ProviderAdapter):
    def __init__(self, delegate, backup):
        super().__init__(delegate)
        self.backup = backup

    def complete(self, request):
        try:
            return super().complete(request)
        except Exception:
            return self.backup.complete(request)


class InThread(ProviderAdapter):
    def __init__(self, delegate, ask):
        super().__init__(delegate)
        self.ask = ask

    def complete(self, request):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(self.ask, super(), self.delegate, request).result()


class WithWorker(ProviderAdapter):
    """Its thread was there before any call, and takes requests from a queue."""

    def __init__(self, delegate):
        super().__init__(delegate)
        self.queue = SimpleQueue()
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self):
        for request, result in iter(self.queue.get, None):
            try:
                result.set_result(self.delegate.complete(request))
            except BaseException as error:
                result.set_exception(error)

    def complete(self, request):
        self.queue.put((replace(request, messages=anew(request).messages), result := Future()))
        return result.result()


def anew(request):
    return Request([dict(message) for message in request.messages])


ADAPTERS = {
    "backup": lambda real: WithBackup(Down(), real),
    "backup behind an adapter": lambda real: WithBackup(Down(), ProviderAdapter(real)),
    "thread": lambda real: InThread(real, lambda outer, inner, request: outer.complete(request)),
    "thread, by keyword": lambda real: InThread(real, lambda outer, inner, request: inner.complete(request=request)),
    "thread, new request": lambda real: InThread(real, lambda outer, inner, request: outer.complete(anew(request))),
    "new request, inner": lambda real: InThread(real, lambda outer, inner, request: inner.complete(anew(request))),
    "worker behind a queue": WithWorker,
}


def asking(provider, prompt="{{ input }}", **options):
    flow = Flow(provider=provider, recording="r.db")
    flow.prompt("said", prompt, **options)
    return flow


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_what_an_adapter_asks_of_any_provider_on_any_thread_is_a_call(server, adapter):
    flow = asking(ADAPTERS[adapter](server.provider(price=(1e5, 0))))
    first, again = flow.map(["a", "b", "c"]), flow.map(["a", "b", "c"])
    assert (first.usage.calls, first.usage.cost, again.usage.replayed, server.count) == (3, 3.0, 3, 3)
    assert list(again.frame.said) == ["echo: a", "echo: b", "echo: c"]
    assert "budget" in flow.map(["d", "e", "f"], budget=1.5, concurrency=1).stopped
    assert server.count == 5


REWORDINGS = {
    "as it was": lambda text: text,
    "with more words": lambda text: f"Be brief. {text}",
    "with none of its words": lambda text: text.encode().hex(),
}


@pytest.mark.parametrize("rewording", REWORDINGS)
def test_rows_whose_adapter_builds_new_requests_on_bare_threads_at_once_lose_no_call(server, rewording):
    texts, reworded = ["my card", "my card", "a transfer", "the app"], REWORDINGS[rewording]
    all_open = threading.Barrier(len(texts))

    def ask(outer, inner, request):
        all_open.wait()
        return outer.complete(Request([{"role": "user", "content": reworded(request.messages[-1]["content"])}]))

    def in_turn(request):
        time.sleep(0.05 * sorted(map(reworded, texts)).index(request.prompt))  # so that rows end while others ask
        return request.prompt

    server.answer = in_turn
    batch = asking(InThread(server.provider(price=(1e5, 0)), ask)).map(texts, concurrency=len(texts))
    assert list(batch.frame.said) == [reworded(text) for text in texts]
    assert (batch.usage.calls, batch.usage.replayed, batch.usage.cost, server.count) == (3, 1, 3.0, 3)
    assert [[call.reply.text for call in row.calls()] for row in batch] == [[reworded(text)] for text in texts]


def test_a_provider_that_raises_is_listed_with_its_error():
    with pytest.raises(StepError) as raised:
        asking(Down()).run("Hi")
    (call,) = raised.value.context.calls()
    assert (call.provider, call.error, call.cost) == ("Down", "RuntimeError: The line is dead.", 0)


def test_a_provider_that_asks_another_for_its_own_answer_makes_one_call(server):
    class Around(Provider):
        recording_key = "around"

        def complete(self, request):
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(server.provider().complete, request).result()

    flow = asking(ProviderAdapter(Around()))
    assert ([len(flow.run("Hi").calls()) for _ in range(2)], server.count) == ([1, 1], 1)


def test_a_call_that_an_interrupt_leaves_behind_is_listed_with_its_cost_unknown():
    under_way, over, seen = threading.Barrier(5), threading.Event(), []

    class Slow(Provider):
        def complete(self, request):
            under_way.wait()
            over.wait()
            return Reply("late")

    flow = Flow(provider=Slow(), listeners=[seen.append])

    @flow.step
    def ask(ctx):
        for _ in range(4):
            threading.Thread(target=ctx.llm.ask, args=("Hi",)).start()
        under_way.wait()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        flow.run()
    over.set()
    assert [call.cost for call in seen[-1].context.calls()] == [None] * 4


class Discreet(ProviderAdapter):
    def complete(self, request):
        messages = [{**one, "content": one["content"].replace("Ada", "X")} for one in request.messages]
        example = [{"role": "user", "content": "2+2"}, {"role": "assistant", "content": "4"}]
        reply = super().complete(replace(request, messages=[*example, *messages], params={"temperature": 0}))
        return replace(reply, text=reply.text + "!")


def test_texts_to_embed_pass_an_adapter_whose_additions_for_chat_do_not_spoil_them(server):
    flow = Flow(recording="r.db")
    flow.step(lambda ctx: ctx.llm.embed([ctx.input, "b"]), name="vectors")
    through = flow.run("Ada", provider=Discreet(server.provider())).result
    assert server.requests[0].body["input"] == ["X", "b"]
    assert (flow.run("X", provider=server.provider()).result, server.count) == (through, 1)


def test_async_steps_share_one_loop_which_their_calls_do_not_block(server):
    both, room, flow = threading.Barrier(2), asyncio.Semaphore(2), Flow(provider=server.provider())
    server.answer = lambda request: str(both.wait(20) < 2)
    inner = Flow()

    @inner.step(each=lambda ctx: [ctx.input])
    async def said(ctx):
        return await asyncio.create_task(asyncio.to_thread(str, ctx.llm.ask(str(ctx.item))))

    @flow.step
    async def limited(ctx):
        async with room:
            return inner.run(ctx.input).result

    assert list(flow.map(range(40)).frame.limited) == [["True"]] * 40
    assert server.peak == 2


def test_equal_items_that_run_a_flow_each_have_their_own_effect():
    sent, inner, outer = [], Flow("inner"), Flow("outer", recording="r.db")
    inner.step(lambda ctx: sent.append(ctx.input), name="mail", effect=True)
    outer.step(lambda ctx: inner.run(ctx.item).result, name="all", each=lambda ctx: ["x", "x", "y"])
    outer.run(), outer.run()
    assert sorted(sent) == ["x", "x", "y"]


@tool
def local() -> str:
    return "found"


def test_a_subclass_from_another_module_finds_its_callers_tools():
    library = types.ModuleType("library")
    exec("import flownb\nclass Ours(flownb.Flow):\n def __init__(self): super().__init__('ours')", vars(library))
    flow = library.Ours()
    flow.prompt("said", "tool: local")
    assert flow.run(provider="tools:yaml").result == "found"


@pytest.mark.parametrize("spec", ["tools:yml", "tools:YAML", "tools:ymal"])
def test_a_misspelt_tools_spec_is_refused(spec):
    with pytest.raises(ValueError, match="Did you mean 'tools:yaml'"):
        Flow(provider=spec)


def test_a_batch_keeps_the_name_and_digest_of_a_file_but_not_its_content(server):
    Path("bill.pdf").write_bytes(b"%PDF-" + b"x" * 100_000)
    batch = asking(server.provider(), files=lambda ctx: ctx.input).map(["bill.pdf"])
    kept = str(batch[0].calls()[0].request.messages)
    assert len(kept) < 400 and "bill.pdf, digest" in kept
    assert len(str(server.requests[0].body)) > 100_000


@pytest.mark.parametrize("number", [500, 503])
def test_a_batch_stops_early_while_the_service_is_down_unless_a_fallback_makes_up_for_it(server, number):
    server.answer = status(number)
    batch = asking(server.provider()).map(range(200), concurrency=4)
    assert "The service was down" in batch.stopped and server.count < 60
    assert asking(server.provider(), fallback=lambda ctx: "later").map(range(14)).stopped is None


def test_a_resumed_batch_is_not_advised_to_change_its_inputs(server):
    flow = asking(server.provider(price=(1e5, 0)))
    flow.step(lambda ctx: "sent", name="mail", effect=True)
    assert flow.map(range(6), budget=3, concurrency=1).stopped
    resumed = repr(flow.map(range(6)))
    assert "3 effects replayed" in resumed and "an id" not in resumed
    assert "put an id in the input" in repr(flow.map(range(6)))


@pytest.mark.parametrize(
    ("prompt", "why"), [("Classify {text}", "{text} is only text"), ("Classify this", "leaves the input out")]
)
def test_a_summary_warns_if_different_rows_sent_the_same_request(server, prompt, why):
    summary = repr(asking(server.provider(), prompt).map(["a", "b", "c"]))
    assert "Every row sent the same request in 'said'" in summary and why in summary


def test_equal_requests_that_follow_from_equal_inputs_or_answers_get_no_warning(server):
    server.answer = "billing"
    flow = asking(server.provider())
    flow.prompt("reply", "Write to {{ said }}")
    assert "same request" not in repr(flow.map(["a", "b"])) + repr(flow.map(["a", "a"]))


def test_a_call_leaves_no_cycle_for_the_garbage_collector():
    """In a wide batch, collections would take more time than the calls."""

    class Quick(Provider):
        price = (1, 1)

        def complete(self, request):
            return Reply("ok", usage=Usage(1, 1))

    flow = Flow(provider=Quick(), recording="calls.db")
    flow.prompt("said", "{{ input }}")

    def garbage_after(inputs):
        gc.collect()
        gc.disable()
        try:
            assert flow.map(inputs, budget=1).usage.calls == len(inputs)
            return gc.collect()
        finally:
            gc.enable()

    few = garbage_after(range(10))
    assert garbage_after(range(10, 510)) < few + 250


def test_a_parameter_that_cannot_be_keyed_is_named_before_any_call(server):
    flow = Flow(provider=server.provider(), recording="calls.db")
    flow.prompt("answer", "Hi", params={"response_format": Reply})
    with pytest.raises(StepError, match=r"holds a type, which is not JSON data\. Check params"):
        flow.run()
    assert server.count == 0
