"""A thread or a pool's task that a step starts is part of that step, and no other work is."""

import asyncio
import gc
import subprocess
import sys
import threading
import weakref
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from multiprocessing.pool import ThreadPool
from pathlib import Path
from queue import SimpleQueue

import joblib
import pytest

from flownb import Flow, tool
from flownb.core.scope import current_scope


def step_name(*_):
    scope = current_scope.get()
    return scope and scope.step_name


def joined(make_thread):
    def run(work):
        results = []
        thread = make_thread(lambda: results.append(work()))
        thread.start()
        thread.join()
        return results[0]

    return run


class Subclass(threading.Thread):
    def __init__(self, work):
        super().__init__()
        self.work = work

    def run(self):
        self.work()


def in_executor(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def in_thread_pool(give):
    def run(work):
        with ThreadPool(1) as pool:
            return give(pool, lambda _: work())

    return run


def in_loops_executor(work):
    async def main():
        return await asyncio.get_running_loop().run_in_executor(None, work)

    return asyncio.run(main())


def in_joblib(work):
    tasks = [*[joblib.delayed(int)()] * 20, joblib.delayed(work)()]  # joblib submits the later ones from callbacks
    return joblib.Parallel(2, backend="threading", batch_size=1)(tasks)[-1]


def in_callback(work):
    go, result = threading.Event(), Future()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(go.wait).add_done_callback(lambda _: result.set_result(work()))
        go.set()
    return result.result(0)


WAYS = {
    "thread": joined(lambda work: threading.Thread(target=work)),
    "subclass": joined(Subclass),
    "timer": joined(lambda work: threading.Timer(0, work)),
    "executor": in_executor,
    "executor in a thread": lambda work: WAYS["thread"](lambda: in_executor(work)),
    "future's callback": in_callback,
    "run_in_executor": in_loops_executor,
    "apply": in_thread_pool(lambda pool, work: pool.apply(work, (0,))),
    "map": in_thread_pool(lambda pool, work: pool.map(func=work, iterable=[0])[0]),
    "starmap_async": in_thread_pool(lambda pool, work: pool.starmap_async(work, [(0,)]).get()[0]),
    "imap": in_thread_pool(lambda pool, work: next(pool.imap(work, [0]))),
    "joblib": in_joblib,
}


def flow_of(action, name="work", **options):
    flow = Flow(name, **options)
    flow.step(action, name=name)
    return flow


class Worker:
    """A library's long-lived thread, which takes work from a queue."""

    def __init__(self):
        self.queue = SimpleQueue()
        self.thread = threading.Thread(target=self.serve, daemon=True)

    def serve(self):
        for work, result in iter(self.queue.get, None):
            result.set_result(work())
            del work, result

    def do(self, work):
        if self.thread.ident is None:
            self.thread.start()
        self.queue.put((work, result := Future()))
        return result.result(20)


@pytest.fixture
def worker():
    yield (worker := Worker())
    worker.queue.put(None)


@pytest.mark.parametrize("way", WAYS)
def test_an_effect_tool_called_in_a_steps_thread_happens_once(way):
    sent = []

    @tool(effect=True)
    def send(text: str) -> int:
        sent.append(text)
        return len(sent)

    flow = flow_of(lambda ctx: WAYS[way](lambda: send(ctx.input)), recording="r.db")
    assert [flow.run(text)["work"] for text in ("a", "b", "a")] == [1, 2, 1]
    assert WAYS[way](step_name) is None


def test_equal_calls_of_an_effect_tool_at_the_same_time_are_separate_effects():
    sent, together = [], threading.Barrier(4, timeout=20)

    @tool(effect=True)
    def send(text: str) -> int:
        sent.append(text)
        return len(sent)

    def work(ctx):
        with ThreadPoolExecutor(4) as pool:
            return sorted(pool.map(lambda text: (together.wait(), send(text))[1], "aaaa"))

    flow = flow_of(work, recording="r.db")
    assert [flow.run()["work"] for _ in range(2)] == [[1, 2, 3, 4]] * 2


@pytest.mark.parametrize("way", ["thread", "executor"])
def test_a_flow_run_in_a_steps_thread_is_recorded_with_the_step(server, way):
    inner = Flow("inner")
    inner.prompt("said", "{{ input }}")
    flow = flow_of(lambda ctx: WAYS[way](lambda: inner.run("a")["said"]), provider=server.provider(), recording="r.db")
    assert [len(flow.run().calls()) for _ in range(2)] == [1, 1]
    assert server.count == 1


@pytest.mark.parametrize("way", ["thread", "executor", "apply"])
def test_a_flow_run_in_a_steps_thread_finds_the_effects_in_its_own_recording(way):
    paid = []
    inner = Flow("inner", recording="inner.db")
    inner.step(lambda ctx: paid.append(ctx.input), name="pay", effect=True)
    inner.run("order")
    flow_of(lambda ctx: WAYS[way](lambda: inner.run("order").result), recording="outer.db").run()
    assert paid == ["order"]


def read_notes():
    return Path("notes.txt").read_text()


@pytest.mark.parametrize("way", ["thread", "executor", "apply", "an outer step's worker"])
def test_a_file_read_in_a_thread_counts_for_a_cached_step(way, worker, monkeypatch):
    monkeypatch.setattr(threading, "run_elsewhere", WAYS.get(way, worker.do), raising=False)  # not part of the key
    cached = Flow("cached", recording="r.db")
    cached.step(lambda ctx: threading.run_elsewhere(read_notes), name="notes", cache=True)
    outer = flow_of(lambda ctx: (worker.do(int), cached.run())[1]["notes"], recording="r.db")
    for text in ("first", "second"):
        Path("notes.txt").write_text(text)
        assert outer.run()["work"] == text


@pytest.mark.parametrize("kind", [ThreadPoolExecutor, ThreadPool])
def test_a_pools_task_belongs_to_whoever_submitted_it(kind):
    made, go = Future(), threading.Event()

    def ask():
        pool = made.result(20)[0]
        return pool.apply(step_name) if kind is ThreadPool else pool.submit(step_name).result()

    def first(ctx):
        made.set_result([kind(1)])
        seen = ask()
        asked.set()
        go.wait(20)
        return seen

    asked = threading.Event()
    with ThreadPoolExecutor(1) as outside:
        running = outside.submit(flow_of(first, "first").run)
        with made.result(20)[0]:
            asked.wait(20)
            meanwhile = ask(), flow_of(lambda ctx: ask(), "second").run()["second"]
            go.set()
            assert (running.result()["first"], *meanwhile, ask()) == ("first", None, "second", None)


def test_a_task_that_starts_after_its_step_has_ended_is_still_estimated_and_not_sent(server):
    inner, go = Flow("inner", provider=server.provider(price=(1, 1))), threading.Event()
    inner.prompt("said", "{{ input }}")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(go.wait, 20)
        late = []
        flow_of(lambda ctx: late.append(pool.submit(inner.run, "a"))).estimate(["a"])
        go.set()
    assert late[0].done() and server.count == 0


def test_a_thread_that_outlives_its_step_neither_works_for_it_nor_keeps_its_run(worker):
    class Marker:
        def __call__(self, event):
            pass

    flow = flow_of(lambda ctx: worker.do(step_name), listeners=[marker := Marker()])
    assert flow.run()["work"] == "work"
    assert worker.do(step_name) is None
    assert flow_of(lambda ctx: worker.do(step_name)).run()["work"] is None
    alive = weakref.ref(marker)
    del flow, marker
    gc.collect()
    assert alive() is None


def test_an_items_thread_is_released_too(worker):
    flow = Flow()
    flow.step(lambda ctx: worker.do(step_name), name="items", each=lambda ctx: [1])
    assert (flow.run()["items"], worker.do(step_name)) == (["items"], None)


def test_a_thread_that_outlives_an_inner_flow_passes_to_the_outer_step(worker):
    inner = flow_of(lambda ctx: worker.do(step_name), "inner")
    outer = flow_of(lambda ctx: [inner.run()["inner"], worker.do(step_name)], "outer")
    assert outer.run()["outer"] == ["inner", "outer"]


def test_a_call_through_ctx_belongs_to_its_step_on_any_worker(server, worker):
    worker.do(int)
    flow = flow_of(lambda ctx: worker.do(lambda: ctx.llm.ask("Hi")), provider=server.provider())
    assert len(flow.run().calls()) == 1


def test_a_thread_that_blocks_the_callers_loop_can_still_run_async_steps():
    async def answer(ctx):
        return step_name()

    async def blocks(ctx):
        return [WAYS[way](lambda: [step_name(), flow_of(answer, "inner").run()["inner"]]) for way in ways]

    ways = ["thread", "executor"]
    assert asyncio.run(flow_of(blocks).arun())["work"] == [["work", "inner"]] * 2


@pytest.mark.parametrize("way", ["executor", "apply"])
def test_other_context_variables_are_not_carried(way):
    own = ContextVar("own", default="unset")
    assert flow_of(lambda ctx: (own.set("set"), WAYS[way](own.get))[1]).run()["work"] == "unset"


def test_nothing_is_patched_until_a_step_runs():
    program = """
import threading
start = threading.Thread.start
from flownb import Flow
flow = Flow()
flow.step(lambda ctx: 1, name="one")
assert threading.Thread.start is start
flow.run()
assert threading.Thread.start is not start
"""
    subprocess.run([sys.executable, "-c", program], check=True)
