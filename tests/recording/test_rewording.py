"""An effect that the last release recorded does not happen again when a request is asked anew and its reply differs."""

import json
import shutil
from pathlib import Path

import pytest

from flownb import EffectError, Flow
from tests.recording.test_effects import follow
from tests.recording.version1.reworded import LONG, TOKEN, Greeting, flow_of, mail, mailed

STORED = Path(__file__).parent / "version1" / "reworded.jsonl"
each_flow = pytest.mark.parametrize("name", ["agent", "agents", "items", "code"])


@pytest.fixture(autouse=True)
def upgraded(monkeypatch):
    monkeypatch.setenv("CRM_TOKEN", TOKEN)
    mailed.clear()


@pytest.fixture
def stored():
    return shutil.copy(STORED, "stored.jsonl")


def settle_all(flow, order, ending, reason="in other words"):
    """Run until nothing is refused, and return how many effects were."""
    for refusals in range(3):
        try:
            flow.run(order)
        except EffectError:
            with pytest.raises(EffectError, match=reason) as error:
                flow.run(order)
            follow(error, ending)
        else:
            return refusals
    raise AssertionError("It is still refused.")


@each_flow
@pytest.mark.parametrize("order", ["order 1", f"{LONG}1"], ids=["short", "long"])
def test_a_reworded_effect_is_refused(stored, name, order):
    for _ in range(2):  # the second run replays the new reply
        with pytest.raises(EffectError, match=r"in other words.*Hello, (Ann|Bob)"):
            flow_of(name, "Hi", stored).run(order)
    assert mailed == []


@each_flow
@pytest.mark.parametrize("order", ["order 1", f"{LONG}1"], ids=["short", "long"])
def test_accepting_a_new_key_lets_no_reworded_effect_run(stored, name, order):
    flow = flow_of(name, "Hi", stored, key=lambda ctx: ctx.input)
    assert settle_all(flow, "order 2", "--not-done", reason="cannot be matched")
    with pytest.raises(EffectError, match="in other words"):
        flow.run(order)
    assert sorted(mailed) == ["Hi, Ann", "Hi, Bob"]


@each_flow
def test_a_batch_fails_only_the_rows_that_were_done(stored, name):
    batch = flow_of(name, "Hi", stored).map(["order 1", "order 2"])
    assert ["in other words" in (ctx.error or "") for ctx in batch] == [True, False]
    assert sorted(mailed) == ["Hi, Ann", "Hi, Bob"]


@each_flow
def test_the_same_words_replay(stored, name):
    ctx = flow_of(name, "Hello", stored).run("order 1")
    assert not all(call.replayed for call in ctx.calls())
    assert mailed == []


@each_flow
@pytest.mark.parametrize("order", ["order 2", f"{LONG}2"], ids=["short", "begins the same"])
def test_another_input_is_performed(stored, name, order):
    flow_of(name, "Hi", stored).run(order)
    assert sorted(mailed) == ["Hi, Ann", "Hi, Bob"]


@each_flow
@pytest.mark.parametrize(("ending", "sent"), [("--done", []), ("--not-done", ["Hi, Ann", "Hi, Bob"])])
def test_each_is_settled_by_itself(stored, name, ending, sent):
    assert settle_all(flow_of(name, "Hi", stored), "order 1", ending) == 2
    assert sorted(mailed) == sent


@each_flow
def test_a_later_change_is_a_new_effect(stored, name, monkeypatch):
    settle_all(flow_of(name, "Hi", stored), "order 1", "--not-done")
    mailed.clear()
    monkeypatch.setattr(Greeting, "recording_key", "another model")
    edited = flow_of(name, "Dear", stored)
    edited.run("order 1")
    assert sorted(mailed) == ["Dear, Ann", "Dear, Bob"]
    with pytest.raises(EffectError, match="in other words"):
        edited.run(f"{LONG}1")


@pytest.mark.parametrize("name", ["items", "code"])
def test_an_effect_beside_the_recorded_ones_is_performed(stored, name, monkeypatch):
    monkeypatch.setattr("tests.recording.version1.reworded.PEOPLE", ("Ann", "Bob", "Cy"))
    flow_of(name, "Hello", stored).run("order 1")
    assert mailed == ["Hello, Cy"]


def test_a_cached_step_may_hold_the_new_answer(stored):
    flow = flow_of("items", "Hi", stored, cache=True)
    flow.run("order 1", until="texts")
    assert not flow.run("order 1", until="texts").calls()
    with pytest.raises(EffectError, match="in other words"):
        flow.run("order 1")
    assert mailed == []


def test_without_a_model_nothing_is_reworded(stored):
    flow = Flow("code", recording=stored)
    flow.step(lambda ctx: mail("Goodbye"), name="act")
    flow.run("order 1")
    assert mailed == ["Goodbye"]


def test_a_record_that_shows_too_little_counts_for_inputs_that_begin_the_same():
    lines = [json.loads(line) for line in STORED.read_text().splitlines()]
    for line in lines:
        if "arguments" in line.get("about", {}):
            line["about"]["arguments"] = line["about"]["arguments"].ljust(200, "x")
    Path("cut.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    with pytest.raises(EffectError, match="in other words"):
        flow_of("agent", "Hi", "cut.jsonl").run(f"{LONG}1")
    keyed = flow_of("agent", "Hi", "cut.jsonl", key=lambda ctx: ctx.input)
    with pytest.raises(EffectError, match="cannot be matched") as error:
        keyed.run(f"{LONG}2")
    follow(error, "--not-done")
    keyed.run(f"{LONG}2")
    assert mailed == ["Hi, Ann", "Hi, Bob"]
