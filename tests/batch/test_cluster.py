import os
import signal
import threading
import time
from pathlib import Path

import dask.dataframe as dd
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from pydantic import BaseModel

from flownb import FallbackProvider, Flow, LearnedProvider, Provider, Reply, tool
from flownb.batch.results.batch import results_of
from tests.support.quotas import FixedWindow
from tests.support.server import status
from tests.support.tickets import SAVED_STUDENT, team_of, tickets, triage


@pytest.fixture(scope="module")
def client(closed_service):
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(**options, silence_logs=50, scheduler_kwargs={"allowed_failures": 1}) as cluster,
        Client(cluster) as client,
    ):
        yield client


def test_the_frame_equals_the_local_one(client, server):
    class Size(BaseModel):
        n: int

    server.answer = lambda request: status(400) if request.prompt == "Say q3" else f"<{request.prompt}>"
    flow = Flow("both", provider="openai:gpt-4o-mini")
    flow.prompt("said", "Say {{ input }}")
    flow.prompt("votes", "Vote {{ input }}", each=lambda ctx: range(2))
    flow.step(lambda ctx: Size(n=12 // int(ctx.input[1:])), name="size")
    flow.step(lambda ctx: len(ctx.llm.embed([ctx.input], model="text-embedding-3-small")), name="vectors")
    data = pd.DataFrame({"text": [f"q{n}" for n in range(12)]}, index=range(12, 0, -1))

    remote = flow.map(data, column="text", executor=client, concurrency=4)
    assert server.peak <= 4
    local = flow.map(data, column="text", recording="other.db")

    pd.testing.assert_frame_equal(remote.frame, local.frame)
    assert remote.usage == local.usage and type(remote[1]["size"]) is Size
    assert flow.map(data, column="text").usage.calls == 0


def test_steps_run_on_the_workers_and_calls_on_the_driver(client):
    class Here(Provider):
        def complete(self, request):
            return Reply(str(os.getpid()))

    flow = Flow(provider=Here())
    flow.step(lambda ctx: os.getpid(), name="pid")
    flow.prompt("caller", "Who?")
    frame = flow.map(range(8), executor=client).frame
    assert os.getpid() not in set(frame["pid"]) and set(frame["caller"]) == {str(os.getpid())}


def test_a_dask_frame_gives_what_its_rows_give_here(client, server, echoing):
    class Size(BaseModel):
        n: int

    echoing.step(lambda ctx: None if ctx.input < 4 else Size(n=12 // (ctx.input % 5)), name="size")
    data = pd.DataFrame({"n": [*range(11), 1]}, index=pd.Index(range(100, 112), name="id"))
    remote = echoing.map(dd.from_pandas(data, 3), column="n", share=False)
    local = echoing.map(data, column="n", share=False)
    assert (remote.usage.calls, local.usage.calls, len(remote)) == (12, 0, 12)
    assert "10 ok, 2 failed" in repr(remote) and "5, 10" in remote._repr_html_()
    assert [ctx.input for ctx in remote] == data["n"].tolist() and remote[-3]["size"] == Size(n=3)
    assert remote.frame.compute()["size"][104].n == 3 and remote.diff(local).empty
    pd.testing.assert_frame_equal(remote.flat.compute().iloc[:, :-1], local.flat.iloc[:, :-1])
    right = pd.Series({104: 3, 105: 3, 108: 4})
    pd.testing.assert_frame_equal(remote.shares("size.n", right=right), local.shares("size.n", right=right))
    remote.save("remote.csv")
    assert Path("remote.csv").read_text().splitlines()[5].startswith("104,4,echo: 4,3,,,")


def test_a_dask_batch_saves_chosen_columns_and_a_row_for_each_item(client, echoing):
    echoing.step(lambda ctx: [{"n": ctx.item}], name="parts", each=lambda ctx: range(ctx.input))
    data = pd.DataFrame({"n": [0, 1, 2]}, index=pd.Index([7, 8, 9], name="id"))
    echoing.map(dd.from_pandas(data, 3), column="n").save("parts.csv", columns=["parts"], explode="parts")
    assert Path("parts.csv").read_text().splitlines() == ["id,parts.n", "7,", "8,0", "9,0", "9,1"]


def test_partitions_may_differ_in_their_categories_and_a_dry_run_says_so(client, echoing):
    data = dd.from_pandas(pd.DataFrame({"team": ["a", "b"]}), 2).astype("category")
    batch = echoing.map(data, column="team", provider="none")
    assert batch.frame.compute()["team"].tolist() == ["a", "b"]
    assert "2 calls answered by none" in repr(batch)


def test_no_row_of_a_dask_frame_comes_to_the_driver(client, echoing):
    class StaysAway:
        def __init__(self, driver):
            self.driver = driver

        def __setstate__(self, state):
            assert state["driver"] != os.getpid()
            vars(self).update(state)

    driver = os.getpid()
    data = dd.from_pandas(pd.DataFrame({"n": range(40)}), 4)
    data = data.map_partitions(lambda part: part.assign(held=StaysAway(driver)), meta={"n": int, "held": object})
    echoing.step(lambda ctx: StaysAway(driver), name="made")
    batch = echoing.map(data, column="n", executor=client)
    assert batch.usage.calls == batch.frame["made"].count().compute() == 40
    with pytest.raises(AssertionError):
        batch.frame.compute()


def test_a_budget_stops_the_partitions(client, server, echoing):
    data = dd.from_pandas(pd.Series(range(40)), 4)
    batch = echoing.map(data, provider=server.provider(price=(1000, 0)), budget=0.035, concurrency=1)
    assert "budget" in batch.stopped and batch.frame["flow_error"].count().compute() == 40 - server.count >= 35


def test_the_driver_keeps_the_budget_and_can_estimate(client, server, echoing):
    options = {"provider": server.provider(price=(1000, 0)), "executor": client, "concurrency": 1}
    assert "budget" in echoing.map(range(40), budget=0.035, **options).stopped and server.count == 4
    assert echoing.estimate(range(40), **options).new_calls == 36


def test_the_budget_holds_with_many_calls_at_once(client, server, echoing):
    options = {"provider": server.provider(price=(1000, 0)), "executor": client, "concurrency": 40}
    assert "budget" in echoing.map(range(40), budget=0.035, **options).stopped and server.count == 4


def test_effects_are_refused(client):
    @tool(effect=True)
    def send() -> str:
        return "sent"

    flow = Flow()
    flow.step(lambda ctx: send(), name="sneak")
    assert "Map without `executor`" in flow.map([1], executor=client).frame["flow_error"][0]
    flow.step(lambda ctx: 1, name="pay", effect=True)
    with pytest.raises(ValueError, match="'pay' is an effect"):
        flow.map([1], executor=client)


def test_what_cannot_travel_is_named(client):
    flow = Flow()
    flow.step(lambda ctx: threading.Lock() if ctx.input else "fine", name="made")
    errors = flow.map([0, 1, threading.Lock()], executor=client).frame["flow_error"]
    assert pd.isna(errors[0]) and "result cannot be sent" in errors[1] and "input cannot be sent" in errors[2]
    lock = threading.Lock()
    flow.step(lambda ctx: lock.locked(), name="locked")
    with pytest.raises(ValueError, match="Step 'locked' cannot be sent"):
        flow.map([0], executor=client)


def test_an_interrupt_returns_the_partial_batch_and_frees_the_workers(client, server, echoing):
    release = threading.Event()

    def hang(request):
        if request.prompt == "5" and not release.is_set():
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return "ok" if int(request.prompt) < 5 or release.wait(60) else "late"

    server.answer = hang
    batch = echoing.map(range(100), executor=client, concurrency=100)
    assert batch.stopped == "Interrupted." and batch.frame["said"][5:].isna().all()
    assert len(client.gather([client.submit(time.time, workers=[name], pure=False) for name in client.nthreads()])) == 2
    release.set()


def test_killing_a_worker_loses_no_row_and_pays_for_none_twice(client, server, echoing, tmp_path):
    marker = tmp_path / "killed"

    def die_once(ctx):
        if ctx.input == 25 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return ctx["said"]

    echoing.step(die_once)
    batch = echoing.map(range(60), executor=client)
    assert batch.stopped is None and marker.exists(), str(batch)
    assert batch.frame["die_once"].tolist() == [f"echo: {n}" for n in range(60)]
    assert server.count == batch.usage.calls == 60


def test_a_row_that_kills_every_worker_fails_alone(client):
    flow = Flow()
    flow.step(lambda ctx: os._exit(1) if ctx.input == 1 else ctx.input, name="crash")
    errors = flow.map(range(4), executor=client, concurrency=1).frame["flow_error"]
    assert errors.str.contains("ended every Dask worker").tolist() == [False, True, False, False]


def test_a_chunk_that_dask_runs_again_after_its_batch_has_ended_frees_its_worker(client, echoing, monkeypatch):
    submitted, submit = [], client.submit
    monkeypatch.setattr(client, "submit", lambda *call, **options: submitted.append(call) or submit(*call, **options))
    echoing.map(["a"], executor=client)
    assert submit(*submitted[-1], pure=False).result(timeout=60) is None


def test_a_services_headers_pace_the_workers(client, server, echoing):
    server.answer = enforced = FixedWindow(3, per=1)
    assert echoing.map(range(7), executor=client, concurrency=1).usage.calls == 7
    assert enforced.refused == 0


def test_a_backups_answers_replay_without_a_try_of_the_first_provider(client, server):
    server.answer = lambda request: status(429) if request.model == "busy" else request.prompt.upper()
    flow = Flow("steady", provider=FallbackProvider("openai:busy", "ollama:llama3.2"), recording="calls.db")
    flow.prompt("said", "{{ input }}")
    assert flow.map(["a", "b"], executor=client).frame["said"].tolist() == ["A", "B"]
    assert [flow.map(["a", "b"], executor=where).usage.replayed for where in (client, None)] == [2, 2]
    assert server.count == 2 * (3 + 1)


def test_cached_steps_use_the_drivers_recording_and_an_index_comes_back_once(client, tmp_path):
    source = tmp_path / "words.txt"
    source.write_text("word " * 1000)
    flow = Flow("indexed")
    flow.step(lambda ctx: source.read_text().split(), name="index", cache=True)
    flow.step(lambda ctx: ctx["index"][ctx.input], name="word", cache=True)

    first = flow.map(range(40), executor=client)
    held = [results_of(first).rows[position].entry("index").value for position in (0, 39)]
    assert held[0] is held[1] and first[39]["index"] == ["word"] * 1000
    for batch in (flow.map(range(40), executor=client), flow.map(range(40))):
        assert {note for row in batch for note in row.to_frame().note} == {"cached"}
    source.write_text("other " * 1000)
    assert set(flow.map(range(40), executor=client).frame["word"]) == {"other"}


def test_the_workers_students_share_one_audit(client, server):
    server.answer = {"value": "billing"}
    flow, table = triage(student := LearnedProvider.load(SAVED_STUDENT)), tickets(500, "new", (0, 1, 1), stray=0)
    assert flow.estimate(table, executor=client).new_calls < 100
    first = flow.map(table, executor=client)
    assert "the student has stopped" in repr(first) and "the student has stopped" in str(student)
    second = flow.map(table, provider=LearnedProvider.load(SAVED_STUDENT))
    assert second.usage.calls == 0 and list(second.frame.route) == list(first.frame.route)


def test_a_student_answers_on_the_workers_after_a_look_at_the_recording(client, server):
    flow, table = triage(LearnedProvider.load(SAVED_STUDENT)), tickets(30, "new")
    server.answer = {"value": "billing"}
    flow.map(table[:10], provider="openai:gpt-4o-mini")
    server.answer = lambda request: {"value": team_of(request.prompt)}
    remote = flow.map(table, executor=client)
    assert remote.usage.replayed == 10 and 0 < remote.usage.calls == server.count - 10 < 10
    assert f"{20 - remote.usage.calls} calls answered by student" in repr(remote)
    assert list(remote.frame.route) == list(flow.map(table).frame.route)


def test_groups_and_their_failed_items_come_back_from_workers(client):
    flow = Flow()
    flow.step(lambda ctx: 2 // ctx.item, name="part", each=lambda ctx: ctx.input["rows"])
    flow.step(lambda ctx: 1 // ctx.item, name="rest", each=lambda ctx: ctx["part"], fallback=lambda ctx: 0)
    table = pd.DataFrame({"team": list("aabbcc"), "number": [1, 2, 1, 0, 1, 3]})
    remote, local = (flow.map(table.groupby("team"), column="number", executor=on) for on in (client, None))
    assert remote.frame.equals(local.frame) and remote.frame["part"]["a"] == [2, 1]

    flow = Flow()
    flow.step(lambda ctx: 1 // ctx.item, name="part", each=lambda ctx: [1, ctx.input, 0], fallback=lambda ctx: 0)
    flow.step(lambda ctx: 1 // ctx.item, name="rest", each=lambda ctx: [1, ctx.input])
    text = repr(flow.map(dd.from_pandas(table, npartitions=3), column="number", executor=client))
    assert "'part' fell back in 6 rows, for 7 of their 18 items: row 0 (item 2), row 1 (item 2), row 2" in text
    assert "'rest' failed in 1 row, for 1 of its 2 items: row 3 (item 1)" in text
