"""A retry under the same key replays the model's answers, on both stores."""

import itertools
import shutil
import time
from pathlib import Path

import pytest

from flownb import EffectError, Flow, FlowEngine, Provider, Recording, Reply, StepError, ToolCall, tool
from flownb.chat import maintenance
from flownb.chat.engine import service_of
from flownb.chat.idempotency import IdempotencyKey
from flownb.chat.stores import claims
from tests.recording.forks import Fork, append, die, lines_of
from tests.support.server import status, tool_call


@tool(effect=True)
def mail(body: str):
    append("mails", body)
    return "sent"


class Rewording(Provider):
    """Words each mail anew, and has no `recording_key`."""

    def __init__(self, after_mail=lambda: None):
        self.after_mail = after_mail

    def complete(self, request):
        append("asked", request.step)
        if request.messages[-1]["role"] == "tool":
            self.after_mail()
            return Reply("Done")
        return Reply(tool_calls=[ToolCall("1", "mail", f'{{"body": "wording {len(lines_of("asked"))}"}}')])


def fail():
    raise ConnectionError("down")


def mailing(kind, provider, template="Mail them."):
    flow = Flow("shop", provider=provider)
    getattr(flow, kind)("write", template, tools=mail, vars={"clock": itertools.count().__next__})
    return flow


def send(engine, kind, key):
    if kind == "chat":
        return engine.run("shop", "Hi", key=key).reply
    return service_of(engine).run("shop", "Hi", key=key)["result"]


def kept(engine, key):
    store = service_of(engine).store
    return [text for id in store.ids() for text in store.answers(id, IdempotencyKey.of(key, None).key).values()]


@pytest.mark.parametrize("kind", ["prompt", "chat"])
def test_after_a_failure_and_a_kill_a_retry_sends_no_second_mail(engines, place, monkeypatch, kind):
    monkeypatch.setattr(claims, "SECONDS", 0.3)
    assert Fork(lambda: send(engines(mailing(kind, Rewording(die)), place), kind, "k")).result() == "killed"
    with pytest.raises(StepError, match="down"):
        send(engines(mailing(kind, Rewording(fail)), place), kind, "k")
    engine = engines(mailing(kind, Rewording()), place)
    assert kept(engine, "k")
    assert send(engine, kind, "k") == "Done"
    assert (lines_of("mails"), len(lines_of("asked")), kept(engine, "k")) == (["wording 1"], 4, [])
    assert send(engine, kind, "another") == "Done"
    assert lines_of("mails") == ["wording 1", "wording 5"]


@pytest.mark.parametrize("mode", [None, "auto", "fresh"])
def test_a_retry_replays_whatever_recording_its_server_has(server, engines, mode):
    server.say(tool_call("mail", body="Hello"), status(400), "Done")
    flow = mailing("prompt", server.provider())
    first, second = (engines(flow, recording=mode and Recording(f"{name}.db", mode=mode)) for name in "ab")
    with pytest.raises(StepError):
        send(first, "prompt", "k")
    assert (send(second, "prompt", "k"), lines_of("mails"), server.count) == ("Done", ["Hello"], 3)


def test_two_keys_in_one_session_share_no_answer(server, engines, place):
    flow = Flow("shop", provider=server.provider())
    flow.chat("talk", "Talk.", output=str)
    flow.step(lambda ctx: [append("votes", ctx.llm.ask("Vote")) for _ in range(2)] and fail(), name="votes")
    engine, finish = engines(flow, place), tool_call("finish", value="x")
    server.say("Yes?", finish, "a", "b", finish, "c", "d")
    id = engine.run("shop", "Hi", key="first").session_id
    for key in ("one", "two", "one"):
        with pytest.raises(StepError):
            engine.run("shop", "Bye", session_id=id, key=key)
    assert (lines_of("votes"), server.count) == (list("abcdab"), 7)


def test_a_prompt_that_differs_on_each_try_is_refused_a_second_mail(engines, place):
    provider = Rewording(fail)
    engine = engines(mailing("prompt", provider, "It is {{ clock() }}."), place)
    with pytest.raises(StepError):
        send(engine, "prompt", "k")
    provider.after_mail = lambda: None
    with pytest.raises(EffectError, match="other arguments"):
        send(engine, "prompt", "k")
    assert lines_of("mails") == ["wording 1"]


def test_a_retry_may_send_a_further_mail_once_it_has_replayed_the_first(server, engines):
    server.say(tool_call("mail", body="One"), status(400), tool_call("mail", body="Two"), "Done")
    engine = engines(mailing("prompt", server.provider()))
    with pytest.raises(StepError):
        send(engine, "prompt", "k")
    assert (send(engine, "prompt", "k"), lines_of("mails")) == ("Done", ["One", "Two"])


def test_unusable_answers_are_asked_again_but_not_those_before_an_effect(server, engines, place):
    flow = Flow("shop", provider=server.provider())
    flow.prompt("count", "Mail, then count.", tools=mail, output=int)
    engine = engines(flow, place)
    server.say(tool_call("mail", body="Hello"))
    server.answer = lambda request: "many"
    with pytest.raises(StepError):
        send(engine, "prompt", "k")
    server.answer = lambda request: {"value": 3}
    assert (send(engine, "prompt", "k"), lines_of("mails")) == (3, ["Hello"])


@pytest.mark.parametrize("prunes", [False, True])
def test_deleting_or_pruning_removes_the_answers(engines, place, prunes):
    engine = engines(mailing("chat", Rewording(fail)), place)
    with pytest.raises(StepError) as failed:
        send(engine, "chat", "k")
    store, id = service_of(engine).store, failed.value.session_id
    assert kept(engine, "k")
    if prunes:
        maintenance.prune(store, time.time() + 60)
    else:
        engine.delete(id)
    assert (store.ids(), store.answers(id, IdempotencyKey.of("k", None).key)) == ([], {})


def test_a_store_from_before_answers_were_kept_takes_them():
    shutil.copy(Path(__file__).parent / "fixtures" / "sessions-v1.db", "old.db")
    with FlowEngine(mailing("chat", Rewording(fail)), store="old.db") as engine, pytest.raises(StepError):
        send(engine, "chat", "k")
    with FlowEngine(mailing("chat", Rewording()), store="old.db") as engine:
        assert (send(engine, "chat", "k"), lines_of("mails")) == ("Done", ["wording 1"])
