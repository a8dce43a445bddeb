"""`flownb serve`, as real processes."""

import signal
import socket
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from benchmarks.servers import two_servers
from flownb.cli import main
from tests.support.mongo import Mongo
from tests.support.served import Served
from tests.support.server import KEY, Server, no_credit, status, tool_call

TOKEN = "a-token-of-some-length"
MODULE = """
import os

from flownb import Flow, tool
from flownb.chat.stores import claims

claims.SECONDS = float(os.environ.get("CLAIM_SECONDS", 10))

@tool(effect=True)
def hold():
    return "held"

signup = Flow("signup", provider="openai:gpt-4o-mini", config={"tone": "plain"})
signup.chat("name", "Ask, {{ config.tone }}.", output=str, tools=[hold])
signup.step(lambda ctx: f"Welcome, {ctx['name']}.", name="welcome")

sums = Flow("sums")
sums.step(lambda ctx: sum(ctx.input), name="total")
sums.step(lambda ctx: {"share": 1 / ctx["total"], "most": float("inf")}, name="share")
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("served")
    (made / "flows.py").write_text(MODULE)
    return made


@pytest.fixture(scope="module")
def model():
    with Server() as scripted:
        yield scripted


@pytest.fixture(scope="module")
def serve(folder, model):
    def make(store, *options, **environment):
        environment |= {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": KEY}
        return Served(folder / "flows.py", "--store", store, *options, **environment)

    return make


@pytest.fixture(scope="module")
def served(serve, folder):
    with serve(folder / "sessions.db", CLAIM_SECONDS="2") as running:
        yield running


@pytest.fixture(scope="module")
def mongo(tmp_path_factory):
    with Mongo(tmp_path_factory.mktemp("mongo")) as running:
        yield running


def test_a_conversation_runs_to_its_end_and_is_then_refused(served, model):
    model.say("Your name?", "Pardon?", tool_call("finish", value="Ada"))
    first = served.chat("signup", "Hi", config={"tone": "warmly"})
    session = first.body["sessionId"]
    assert first == (200, {"sessionId": session, "message": "Your name?", "step": "name", "done": False})
    assert served.chat("signup", "Hm", headers={"Chat-Session-Id": session}).body["sessionId"] == session
    last = served.chat("signup", "Ada", session)
    assert last == (200, {"sessionId": session, "message": "Welcome, Ada.", "step": None, "done": True})
    assert model.requests[-1].system == "Ask, warmly."

    late = served.chat("signup", "More", session)
    assert late.status == 410 and "has finished" in late.body["detail"]


def test_a_flow_without_chat_steps_runs_on_an_input(served):
    share = {"share": 0.25, "most": None}
    answer = served.request("POST", "/flows/sums/run", {"input": [1, 3]})
    assert answer == (200, {"result": share, "results": {"total": 4, "share": share}})
    failed = served.request("POST", "/flows/sums/run", {"input": []})
    assert failed == (500, {"detail": "Step 'share' failed: ZeroDivisionError: division by zero"})
    assert "flows.py" in served.log  # the traceback is for whoever runs the server


def test_it_has_a_health_route_and_describes_itself(served):
    assert served.request("GET", "/health") == (200, {"status": "ok"})
    assert served.request("GET", "/docs").status == 200
    paths = served.request("GET", "/openapi.json").body["paths"]
    assert list(paths) == ["/ai/chat", "/flows/{name}/run", "/sessions/{id}", "/health"]
    headers = [one["name"] for one in paths["/ai/chat"]["post"]["parameters"]]
    assert headers == ["CHAT_SESSION_ID", "Chat-Session-Id", "Idempotency-Key", "accept"]


HI = {"flowName": "signup", "message": "Hi"}
DEEP = '{"flowName": "signup", "message": "Hi", "config": %s}'
REFUSED = {
    "malformed": ("/ai/chat", '{"message": ', {}, 400, "not valid JSON"),
    "not UTF-8": ("/ai/chat", b'{"message": "\xff"}', {}, 400, "parsing the body"),
    "no body": ("/ai/chat", "", {}, 422, "the body: Field required"),
    "a list": ("/ai/chat", "[1]", {}, 422, "the body"),
    "no flow": ("/ai/chat", {"message": "Hi"}, {}, 422, "flowName: Field required"),
    "the id in the body": (
        "/ai/chat",
        HI | {"sessionId": "x"},
        {},
        422,
        "sessionId goes in the header Chat-Session-Id",
    ),
    "an operator as the flow": ("/ai/chat", HI | {"flowName": {"$ne": ""}}, {}, 422, "flowName"),
    "empty": ("/ai/chat", HI | {"message": " "}, {}, 400, "is empty"),
    "half a character": ("/ai/chat", HI | {"message": "\ud800"}, {}, 400, "half of a character"),
    "deep": ("/ai/chat", DEEP % ('{"a":' * 100 + "1" + "}" * 100), {}, 400, "64 levels"),
    "very deep": ("/ai/chat", DEEP % ("[" * 100_000), {}, 400, "parsing the body"),
    "unknown flow": ("/ai/chat", HI | {"flowName": "sinup"}, {}, 404, "Did you mean 'signup'"),
    "unknown session": ("/ai/chat", HI, {"CHAT_SESSION_ID": '{"$ne": null}'}, 404, "no session"),
    "two sessions": ("/ai/chat", HI, {"CHAT_SESSION_ID": "a", "Chat-Session-Id": "b"}, 400, "different sessions"),
    "large": ("/ai/chat", HI | {"message": "x" * 1_000_000}, {}, 413, "1,000,000 bytes"),
    "large, in chunks": ("/ai/chat", [b" " * 100_000] * 11, {}, 413, "1,000,000 bytes"),
    "a form's type": ("/ai/chat", HI, {"Content-Type": "text/plain"}, 415, "application/json"),
    "another origin": ("/ai/chat", HI, {"Origin": "http://page.test"}, 403, "another origin"),
    "another port's page": ("/ai/chat", HI, {"Origin": "http://127.0.0.1:1"}, 403, "another origin"),
    "a sandboxed page": ("/ai/chat", HI, {"Origin": "null"}, 403, "another origin"),
    "another name": ("/ai/chat", HI, {"Host": "page.test", "Origin": "http://page.test"}, 403, "only as localhost"),
    "a long key": ("/ai/chat", HI, {"Idempotency-Key": "k" * 256}, 400, "1 to 255 characters"),
    "an empty key": ("/flows/sums/run", {"input": [1]}, {"Idempotency-Key": ""}, 400, "1 to 255 characters"),
    "run of no flow": ("/flows/nope/run", {"input": 1}, {}, 404, "no flow 'nope'"),
    "run of a chat": ("/flows/signup/run", {"input": 1}, {}, 400, "/ai/chat"),
    "run with no input": ("/flows/sums/run", {}, {}, 422, "input: Field required"),
}


@pytest.mark.parametrize(("path", "body", "headers", "expected", "message"), REFUSED.values(), ids=REFUSED)
def test_a_bad_request_gets_its_status_and_a_reason(served, model, path, body, headers, expected, message):
    before = model.count
    answer = served.request("POST", path, body, headers)
    assert (answer.status, model.count) == (expected, before)
    assert message in answer.body["detail"]


def test_its_own_docs_page_may_call_it(served):
    assert served.chat("signup", "Hi", headers={"Origin": f"http://127.0.0.1:{served.port}"}).status == 200


def test_a_message_to_a_busy_session_is_a_conflict(served, model):
    session = served.chat("signup", "Hi").body["sessionId"]
    inside, go_on = threading.Event(), threading.Event()
    model.say(lambda request: inside.set() or (go_on.wait(60) and "Slow."))
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(served.chat, "signup", "First", session)
        inside.wait(60)
        second = served.chat("signup", "Second", session)
        go_on.set()
    assert (slow.result().status, second.status) == (200, 409)


@pytest.mark.parametrize(
    ("failures", "expected"), [([status(400, f"Bad {KEY}.")], 502), ([status(429)] * 3, 503), ([no_credit()], 502)]
)
def test_after_the_provider_fails_the_turn_can_be_sent_again(served, model, failures, expected):
    session = served.chat("signup", "Hi").body["sessionId"]
    model.say(*failures)
    failed = served.chat("signup", "Again", session)

    assert failed.status == expected and "Traceback" not in failed.body["detail"]
    assert KEY not in failed.body["detail"] + served.log
    assert served.chat("signup", "Again", session).status == 200
    assert len(model.requests[-1].messages) == 4


def test_a_first_turn_that_fails_after_an_effect_gives_its_session(served, model):
    model.say(tool_call("hold"), status(400))
    failed = served.chat("signup", "Hi")
    assert failed.status == 502
    assert served.chat("signup", "Hi", failed.body["sessionId"]).status == 200


def test_after_sqlite_fails_the_turn_can_be_sent_again(served, folder):
    session = served.chat("signup", "Hi").body["sessionId"]
    with closing(sqlite3.connect(folder / "sessions.db")) as db:
        db.execute("CREATE TRIGGER fail BEFORE INSERT ON parts BEGIN SELECT raise(FAIL, 'disk is full'); END")
        failed = served.chat("signup", "Again", session)
        db.execute("DROP TRIGGER fail")
    assert failed.status == 503 and "disk is full" in failed.body["detail"]
    assert served.chat("signup", "Again", session).status == 200


def test_after_mongodb_has_been_killed_and_restarted_the_turn_can_be_sent_again(serve, mongo, model):
    with serve(f"{mongo.new_url()}?serverSelectionTimeoutMS=2000") as served:
        session = served.chat("signup", "Hi").body["sessionId"]
        mongo.kill()
        failed = served.chat("signup", "Again", session)
        mongo.start()
        assert failed.status == 503 and "Check that MongoDB is running" in failed.body["detail"]
        assert served.chat("signup", "Again", session).status == 200
    assert len(model.requests[-1].messages) == 4


def test_two_servers_lose_no_turn_and_repeat_no_effect_when_one_is_killed(mongo, tmp_path):
    trial = two_servers(mongo.new_url(), tmp_path, conversations=8, turns=4, claim_seconds=2)
    assert (trial.acknowledged, trial.lost, trial.effects, trial.repeated_effects) == (32, 0, 32, 0)
    assert trial.saved_twice == 0
    assert trial.broken_off + trial.refused > 0


def test_with_a_token_every_request_to_a_flow_must_bear_it(serve, tmp_path):
    with serve(tmp_path / "sessions.db", "--provider", "tools:yaml", FLOWNB_TOKEN=TOKEN) as served:
        for given in ({}, *({"Authorization": value} for value in ("Bearer wrong", "Bearer é", f"Basic {TOKEN}"))):
            assert served.chat("signup", "Hi", headers=given).status == 401
            assert served.request("POST", "/flows/sums/run", {"input": [1]}, given).status == 401
            assert [served.request(verb, "/sessions/s", None, given).status for verb in ("GET", "DELETE")] == [401] * 2
        right = {"Authorization": f"Bearer {TOKEN}", "Host": "chat.test"}
        assert served.chat("signup", "tool: hold", headers=right).body["message"] == "held"
        assert served.request("GET", "/health").status == 200

        served.process.send_signal(signal.SIGINT)
        assert served.process.wait() == 0 and "Traceback" not in served.log and TOKEN not in served.log


def test_it_loads_no_notebook_library(serve, tmp_path):
    with serve(tmp_path / "sessions.db", PYTHONPROFILEIMPORTTIME="1") as served:
        assert served.chat("signup", "Hi").status == served.request("POST", "/flows/sums/run", {"input": [1]}).status
        assert served.request("GET", "/docs").status == 200
        loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in served.log.splitlines()}
    assert {"flownb", "openai", "fastapi"} <= loaded
    assert not loaded & {"IPython", "ipykernel", "ipywidgets", "traitlets", "jupyter_client", "nbformat", "pandas"}


def test_what_cannot_be_served_is_wrong_usage(capsys):
    Path("flows.py").write_text("from flownb import Flow\nflow = Flow()\nflow.step(len)")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert main(["serve", "flows.py", "--port", port]) == 2
        assert "Choose another --port" in capsys.readouterr().err
        assert main(["serve", "flows.py", "--port", port, "--host", "0.0.0.0"]) == 2
        assert "Set FLOWNB_TOKEN" in capsys.readouterr().err


def test_with_a_recording_a_repeated_run_pays_and_performs_once(tmp_path, server):
    Path("shop.py").write_text(
        "from uuid import uuid4\nfrom flownb import Flow\nshop = Flow('shop', provider='openai:gpt-4o-mini')\n"
        "shop.prompt('read', '{{ input }}')\nshop.step(lambda ctx: uuid4().hex, name='pay', effect=True)"
    )
    options = ("--store", tmp_path / "sessions.db", "--recording", tmp_path / "calls.db")
    with Served(tmp_path / "shop.py", *options, OPENAI_BASE_URL=server.url, OPENAI_API_KEY=KEY) as running:
        first, again, other = (running.request("POST", "/flows/shop/run", {"input": order}) for order in "aab")
    assert first == again and first.body["result"] != other.body["result"]
    assert server.prompts == ["a", "b"]
