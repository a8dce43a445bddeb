"""Turns that race, fail or are killed, on both stores."""

import os
import re
import shlex
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from pymongo import MongoClient

from flownb import Done, EffectError, Flow, FlownbError, Provider, Reply, SessionConflict, StepError, ToolCall, tool
from flownb.chat.stores import claims
from flownb.cli import main
from tests.support.rules import pairing_faults
from tests.support.server import KEY, status, tool_call

TURN = """
import os, sys
from flownb import Flow, FlowEngine, SessionConflict, tool
from flownb.chat.stores import claims

store, claims.SECONDS, *messages = sys.argv[1], float(sys.argv[2]), *sys.argv[3:]

def note(name):
    with open("done.txt", "a") as file:
        print(name, file=file)
    if os.environ.get("DIE_IN") == name:
        os.kill(os.getpid(), 9)
    return name

tools = [tool(lambda: note("pay"), name="pay", effect=True), tool(lambda: note("look"), name="look")]
flow = Flow(provider="openai:gpt-4o-mini")
flow.chat("talk", "Talk.", tools=tools)
engine = FlowEngine([flow], store=store)
for message in messages:
    try:
        engine.run("flow", message, session_id="s", create=True)
        print(message)
    except SessionConflict:
        pass
"""


def start(place, *messages, seconds=10, die_in=""):
    command = [sys.executable, "-c", TURN, place, str(seconds), *messages]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | {"DIE_IN": die_in})


def talker(provider, *tools, **options):
    flow = Flow(provider=provider)
    flow.chat("talk", "Talk.", tools=list(tools), **options)
    return flow


def heard(session):
    return [message["content"] for message in session.memory["talk"] if message["role"] == "user"]


def test_two_processes_never_lose_each_others_turns(server, engines, place):
    server.delay = 0.02
    processes = [start(place, *(f"{name}{number}" for number in range(10))) for name in "ab"]
    answered = [process.communicate()[0].split() for process in processes]

    kept = heard(engines(talker(None), place).session("s"))
    assert [process.returncode for process in processes] == [0, 0] and len(kept) >= 10
    assert [[message for message in kept if message[0] == name] for name in "ab"] == answered
    assert [len(request.messages) for request in server.requests] == list(range(2, 2 * len(kept) + 1, 2))


@pytest.mark.parametrize("earlier", [["Hello"], []], ids=["in a later turn", "in the first turn"])
def test_after_a_kill_in_the_second_of_two_tools_the_history_is_valid_and_no_effect_repeats(
    server, engines, place, earlier
):
    both = [tool_call("pay"), tool_call("look")]
    server.say(*earlier, both, both, "Paid.")
    with start(place, *earlier, "Pay", seconds=0.5, die_in="look") as process:
        assert process.wait() == -9
    again = []
    tools = tool(lambda: again.append("pay"), name="pay", effect=True), tool(lambda: "seen", name="look")
    engine = engines(talker(server.provider(), *tools), place)

    assert engine.run("flow", "Are you there?", session_id="s").reply == "Paid."
    assert (Path("done.txt").read_text().split(), again) == (["pay", "look"], [])
    assert server.requests[-1].tool_results == ["pay", "seen"]
    assert heard(engine.session("s")) == [*earlier, "Are you there?"]
    assert not list(pairing_faults(engine.session("s").memory["talk"]))


@pytest.mark.parametrize(
    ("outcome", "more", "after"),
    [("--done", ["--result", '"txn"'], ([], ["txn"])), ("--not-done", [], ([1], ["null"]))],
)
def test_an_effect_that_was_killed_halfway_waits_to_be_settled(server, engines, place, outcome, more, after):
    server.say(*[tool_call("pay")] * 3)
    with start(place, "Pay", seconds=0.5, die_in="pay") as process:
        assert process.wait() == -9
    again = []
    engine = engines(talker(server.provider(), tool(lambda: again.append(1), name="pay", effect=True)), place)

    with pytest.raises(EffectError, match="outcome is unknown") as raised:
        engine.run("flow", "Pay", session_id="s")
    assert not again

    [command] = re.findall(f"flownb (.* {outcome})", str(raised.value))
    assert main([*shlex.split(command), *more]) == 0
    engine.run("flow", "Pay", session_id="s", create=True)
    assert (again, server.requests[-1].tool_results) == after


def test_a_failed_turn_leaves_the_session_as_it_was_but_for_its_effects(server, engines, place):
    paid = []
    flow = talker(server.provider(), tool(lambda: Done("yes"), name="agree"))
    flow.step(lambda ctx: paid.append(1) or "txn", name="pay", effect=True)
    flow.prompt("thanks", "Thank for {{ pay }}")
    server.say("Sure?", tool_call("agree"), status(400), tool_call("agree"))
    engine = engines(flow, place)
    session = engine.session(engine.run("flow", "Hi").session_id)

    with pytest.raises(StepError):
        engine.run("flow", "Yes", session_id=session.id, config={"vip": True})
    assert engine.session(session.id) == session
    assert engine.run("flow", "Yes", session_id=session.id).reply == "echo: Thank for txn"
    assert paid == [1]


def test_a_first_turn_that_fails_after_an_effect_says_which_session_to_go_on_with(server, engines, place):
    paid, flow = [], Flow(provider=server.provider())
    flow.step(lambda ctx: paid.append(ctx.input), name="pay", effect=True)
    flow.chat("talk", "Talk.")
    server.say(status(400))
    engine = engines(flow, place)
    with pytest.raises(StepError) as raised:
        engine.run("flow", "Hi")

    assert engine.run("flow", "Hello?", session_id=raised.value.session_id).context.input == "Hi"
    engine.run("flow", "Hi")
    assert paid == ["Hi", "Hi"]  # once for each session


def test_a_turn_that_outlasts_its_claims_time_keeps_the_session(server, engines, place, monkeypatch):
    monkeypatch.setattr(claims, "SECONDS", 2.0)
    inside, go_on = threading.Event(), threading.Event()
    server.say(lambda request: inside.set() or (go_on.wait(60) and "Slow."))
    engine, other = (engines(talker(server.provider()), place) for _ in range(2))
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(engine.run, "flow", "First", session_id="s", create=True)
        inside.wait(60)
        try:
            with pytest.raises(SessionConflict, match="busy with another message"):
                other.run("flow", "Second", session_id="s", create=True)
        finally:
            go_on.set()
        assert slow.result().reply == "Slow."
    assert heard(other.session("s")) == ["First"]


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_no_trim_parts_a_call_from_its_result(server, engines, place, api):
    def history(ctx, messages):
        return messages[slice(*ctx.config["keep"])]

    look = tool(lambda: "seen", name="look")
    engine = engines(talker(server.provider("gpt-5-mini", api=api), look, history=history), place)
    server.say([tool_call("look"), tool_call("look")], "Both seen.")
    engine.run("flow", "Look twice", session_id="s", create=True, config={"keep": [0, None]})
    for first in range(6):
        for last in range(first, 6):
            engine.run("flow", "And?", session_id="s", config={"keep": [first, last]})
            assert len(server.requests[-1].tool_results) == (2 if first <= 1 and last >= 4 else 0)

    assert not [fault for request in server.requests for fault in pairing_faults(request.messages)]
    assert len(heard(engine.session("s"))) == 22


def test_history_can_summarise_with_a_model_and_must_give_messages(server, engines):
    def history(ctx, messages):
        return [{"role": "system", "content": ctx.llm.ask(f"Sum up {len(messages)}")}, messages[-1]]

    engine = engines(talker(server.provider(), history=history))
    session_id = engine.run("flow", "Hi").session_id
    assert server.requests[-1].system == "Talk.\necho: Sum up 1"
    assert engine.session(session_id).tokens == 30
    with pytest.raises(StepError, match="must give a list of messages"):
        engines(talker(server.provider(), history=lambda ctx, messages: "short")).run("flow", "Hi")


def test_a_reasoning_item_is_sent_back_unchanged_after_a_reload(server, engines, place):
    flow = talker(server.provider("gpt-5-mini", api="responses"), tool(lambda: "seen", name="look"))
    server.say(tool_call("look"))
    turn = engines(flow, place).run("flow", "Look")
    engines(flow, place).run("flow", "And?", session_id=turn.session_id)

    before, after = (request.body["input"] for request in server.requests[1:])
    assert "reasoning" in [item.get("type") for item in before] and after[: len(before)] == before


class Fetcher(Provider):
    def complete(self, request):
        last = request.messages[-1]
        return Reply(tool_calls=[ToolCall("1", last["content"], {})]) if last["role"] == "user" else Reply("Yes?")


@contextmanager
def refusing_the_last_write(place):
    """The database itself fails a save, after its first writes have gone through."""
    if place.startswith("mongodb"):
        with MongoClient(place) as client:
            db = client.get_default_database()
            db.command("collMod", "flownb_sessions", validator={"saved": db.flownb_sessions.find_one()["saved"]})
            yield
            db.command("collMod", "flownb_sessions", validator={})
    else:
        with closing(sqlite3.connect(place)) as db:
            fail = "WHEN new.stream = 'state' BEGIN SELECT raise(FAIL, 'disk is full'); END"
            db.execute(f"CREATE TRIGGER fail BEFORE INSERT ON parts {fail}")
            yield
            db.execute("DROP TRIGGER fail")


def test_500_turns_with_large_results_meet_no_limit_and_a_failed_save_loses_nothing(engines, place):
    flow, fetch = Flow(provider=Fetcher()), tool(lambda: "x" * 50_000, name="fetch")
    for name in (*"abcdefghijklmnopqrs", "talk"):  # a turn reads its whole memory, so one alone would be slow
        flow.chat(name, "Talk.", tools=[fetch, tool(lambda: Done("x" * 50_000), name="next")])
    engine = engines(flow, place)
    for number in range(1, 501):
        engine.run("flow", "next" if number in range(25, 500, 25) else "fetch", session_id="s", create=True)
    before = engine.session("s")
    results = [
        message["content"] for memory in before.memory.values() for message in memory if message["role"] == "tool"
    ]
    assert results == ["x" * 50_000] * 500

    with refusing_the_last_write(place), pytest.raises(FlownbError, match="cannot be used"):
        engine.run("flow", "fetch", session_id="s", config={"new": 1})
    assert engine.session("s") == before
    engine.run("flow", "next", session_id="s")
    assert heard(engine.session("s")) == [*heard(before), "next"]


def test_a_turn_reads_no_other_steps_memory(server, engines):
    flow = talker(server.provider(), tool(lambda: Done(1), name="agree"))
    flow.chat("later", "Talk on.")
    server.say(tool_call("agree"))
    engine = engines(flow)
    turn = engine.run("flow", "Yes")
    with closing(sqlite3.connect("sessions.db")) as db, db:
        db.execute("UPDATE parts SET text = 'damaged' WHERE stream IN ('memory:talk', 'log')")

    assert engine.run("flow", "Hi", session_id=turn.session_id).reply == "echo: Hi"
    with pytest.raises(FlownbError, match="is damaged"):
        engine.session(turn.session_id)


def test_a_config_that_looks_like_an_operator_stays_data_and_a_key_is_not_kept(server, engines, place):
    config = {"$set": {"saved": 0}, "a.b": {"$where": "1"}, "odd": "\ud800\x00"}
    engine = engines(talker(server.provider()), place)
    session = engine.session(engine.run("flow", f"My key is {KEY}", config=config).session_id)

    assert session.config == config
    assert KEY not in repr([session.memory, session.log]) and heard(session) == ["My key is [hidden]"]


def test_a_key_in_the_first_message_repeats_no_effect(server, engines):
    paid = []
    engine = engines(talker(server.provider(), tool(lambda: paid.append(1), name="pay", effect=True)))
    server.say(tool_call("pay"), status(400), "Paid.", tool_call("pay"), "Paid already.")
    with pytest.raises(StepError):
        engine.run("flow", f"My key is {KEY}", key="first")
    turn = engine.run("flow", f"My key is {KEY}", key="first")
    engine.run("flow", "Pay.", session_id=turn.session_id)
    assert paid == [1]
