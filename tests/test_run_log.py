"""RunLog, as a listener and behind HTTP."""

import json
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from flownb import Flow, FlowEngine, RunLog, StepError
from flownb.chat.errors import StoreError
from flownb.chat.stores.sqlite import SqliteSessions
from flownb.cli import main
from flownb.serving import router

FIELDS = ["version", "id", "at", "flow", "input", "results", "error", "failed_step", "cost", "seconds"]
STREAM = {"Accept": "text/event-stream"}


def lines(path="runs.jsonl"):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def sums(*listeners):
    flow = Flow("sums", listeners=listeners)
    flow.step(lambda ctx: ctx.input, name="same")
    flow.step(lambda ctx: 6 // ctx.input, name="share")
    return flow


def client_of(*flows, store=":memory:", runs="runs.jsonl"):
    app = FastAPI()
    app.include_router(router(flows, store=store, runs=runs))
    return TestClient(app)


def test_each_run_and_row_has_a_line_and_an_estimate_has_none():
    flow = sums(RunLog("runs.jsonl"))
    flow.run(2)
    with pytest.raises(StepError):
        flow.run(0)
    flow.estimate([1, 0])
    flow.map([3, 0], concurrency=1)

    logged = lines()
    assert [list(line) for line in logged] == [FIELDS] * 4
    assert len({line["id"] for line in logged}) == 4
    assert all(line["seconds"] > 0 and (line["version"], line["flow"]) == (1, "sums") for line in logged)
    assert [(line["input"], line["results"], line["failed_step"]) for line in logged] == [
        (2, {"same": 2, "share": 3}, None),
        (0, {"same": 0}, "share"),
        (3, {"same": 3, "share": 2}, None),
        (0, {"same": 0}, "share"),
    ]
    assert logged[0]["error"] is None
    assert logged[1]["error"].startswith("ZeroDivisionError")


def test_an_inner_flow_has_its_own_line_but_not_in_an_estimate():
    inner, outer = sums(RunLog("runs.jsonl")), Flow("outer", listeners=[RunLog("runs.jsonl")])
    outer.step(lambda ctx: inner.run(ctx.input - 1).result, name="nested", fallback=lambda ctx: "rescued")
    outer.estimate([1])
    outer.run(1)
    assert [(line["flow"], line["input"], line["failed_step"]) for line in lines()] == [
        ("sums", 0, "share"),
        ("outer", 1, None),
    ]


def test_a_turn_has_its_own_message_and_cost(server):
    flow = Flow("talk", provider=server.provider(price=(1, 2)), listeners=[RunLog("runs.jsonl")])
    flow.chat("talk", "Talk.")
    with FlowEngine(flow, store=":memory:") as engine:
        session = engine.run("talk", "Hi").session_id
        engine.run("talk", "More", session_id=session)
        costs = [turn["cost"] for turn in engine.session(session).log]
    assert all(costs)
    assert [(line["input"], line["cost"]) for line in lines()] == list(zip(["Hi", "More"], costs, strict=True))


def test_pandas_reads_the_log_whatever_the_input_was_and_no_key_is_in_it(monkeypatch):
    monkeypatch.setenv("CRM_API_KEY", key := "crm-0123456789abcdef")
    flow, circle = Flow(listeners=[RunLog("runs.jsonl")]), []
    flow.step(lambda ctx: ctx.input, name="same")
    flow.step(lambda ctx: float(key), name="fails")
    circle.append(circle)
    inputs = [key, {key: [10**30]}, "\ud83d", "a\u2028b\n", float("inf"), b"\xff", threading.Lock(), circle]
    for input in inputs:
        with suppress(StepError):
            flow.run(input)
    assert pd.read_json("runs.jsonl", lines=True).failed_step.tolist() == ["fails"] * len(inputs)
    assert key not in Path("runs.jsonl").read_text()


WRITER = """
from flownb import Flow, RunLog
flow = Flow(listeners=[RunLog("runs.jsonl")])
flow.step(lambda ctx: ctx.input * 20_000, name="long")
print(sum(ctx.error is None for ctx in flow.imap(list("abcdefghij" * 4), recording=False)))
"""


def test_processes_share_a_file():
    writers = [subprocess.Popen([sys.executable, "-c", WRITER]) for _ in range(3)]
    assert [writer.wait() for writer in writers] == [0] * 3
    assert len({line["id"] for line in lines()}) == 120


def test_a_full_disk_fails_no_run_and_leaves_whole_lines():
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))"
    done = subprocess.run([sys.executable, "-B", "-c", limit + WRITER], capture_output=True, text=True)
    assert (done.stdout, len(lines()), done.stderr.count("is missing from")) == ("40\n", 2, 38)


def test_rows_on_dask_are_logged():
    from distributed import Client

    with Client(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None) as cluster:
        flow = sums(RunLog("runs.jsonl"))
        flow.estimate([5], executor=cluster)
        flow.map([0, 1, 2], executor=cluster)
    assert sorted((line["input"], line["failed_step"]) for line in lines()) == [(0, "share"), (1, None), (2, None)]


@pytest.mark.parametrize("headers", [{}, STREAM])
def test_each_reply_has_the_id_of_its_line(server, headers):
    talk = Flow("talk", provider=server.provider())
    talk.chat("talk", "Talk.")
    requests = [("/flows/sums/run", {"input": 2}), ("/ai/chat", {"flowName": "talk", "message": "Hi"})]
    with client_of(sums(RunLog("runs.jsonl")), talk) as client:  # a flow that names the same file is logged once

        def id_of(path, body, **more):
            return client.post(path, json=body, headers=headers | more).headers.get("Flownb-Run-Id")

        ids = [id_of(*request) for request in [*requests, ("/flows/sums/run", {"input": 0})]]
        for path, body in requests:
            ids.append(id_of(path, body, **{"Idempotency-Key": path}))
            assert id_of(path, body, **{"Idempotency-Key": path}) == ids[-1]
        assert id_of("/flows/unknown/run", {"input": 2}) is None
    assert [line["id"] for line in lines()] == ids
    assert [line["failed_step"] for line in lines()] == [None, None, "share", None, None]


def test_a_retry_has_the_first_body_and_there_is_no_log_by_default():
    for runs in (None, "runs.jsonl"):
        with client_of(sums(), runs=runs) as client:
            request = {"json": {"input": 2}, "headers": {"Idempotency-Key": "k"}}
            first, again = (client.post("/flows/sums/run", **request) for _ in range(2))
        assert first.json() == again.json()
        assert ("Flownb-Run-Id" in again.headers) == Path("runs.jsonl").exists() == bool(runs)


def test_a_served_run_that_cannot_be_saved_is_logged_as_failed(monkeypatch):
    def fail(*arguments, **options):
        raise StoreError("The store is down.")

    monkeypatch.setattr(SqliteSessions, "save", fail)
    with client_of(sums(), store="sessions.db") as client:
        reply = client.post("/flows/sums/run", json={"input": 2}, headers={"Idempotency-Key": "k"})
    assert reply.status_code == 503
    assert [(line["id"], line["error"]) for line in lines()] == [(reply.headers["Flownb-Run-Id"], "The store is down.")]


def test_serve_refuses_a_log_that_it_cannot_write(capsys):
    Path("app.py").write_text("from flownb import Flow\nflow = Flow()\nflow.step(lambda ctx: 1, name='one')\n")
    assert main(["serve", "app.py", "--port", "0", "--runs", "app.py/runs.jsonl"]) != 0
    assert "Choose another --runs" in capsys.readouterr().err


@pytest.mark.parametrize(("inputs", "failed"), [([1, 0], [0]), ([0, 0], [0, 0]), ([1, 2], [])])
def test_the_failed_runs_become_examples(nb, inputs, failed):
    sums(RunLog("runs.jsonl")).map(inputs)
    nb.run("import pandas as pd\nfrom flownb.notebook import examples_frame", "%flow input 1")
    nb.run("%flow examples [7]")
    shown = nb.run(
        'runs = pd.read_json("runs.jsonl", lines=True)\n%flow examples runs[runs.error.notna()] --column input'
    )
    nb.run("%%flowstep same\nctx.input")
    if failed:
        assert nb.value("examples_frame().input.tolist()") == failed
    else:
        assert "no examples" in shown.text
        nb.fails("examples_frame()")


@pytest.mark.parametrize("made", ['Flow("desk", listeners=[RunLog("runs.jsonl")])', 'Flow("desk", listeners=[log])'])
def test_a_notebooks_flow_exports_with_its_log(nb, made):
    nb.run('from flownb import Flow, RunLog\nlog = RunLog("runs.jsonl")', f"desk = {made}", "%flow use desk")
    nb.run("%flow input 2", "%%flowstep twice\nctx.input * 2", "%flow export desk.py --tests")
    assert not Path("runs.jsonl").exists()
    assert main(["run", "desk.py", "ab"]) == 0
    assert [line["results"] for line in lines()] == [{"twice": "abab"}]
