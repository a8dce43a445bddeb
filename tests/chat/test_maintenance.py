"""`flownb sessions`, on both stores."""

import json
import re
import time
from contextlib import closing
from pathlib import Path

import pytest
from pymongo import MongoClient

from flownb import Flow, StepError, UnknownSession
from flownb.chat.stores.opening import open_store
from flownb.cli import main


def pay(ctx):
    return f"paid for {ctx.input}"


flow = Flow("shop", provider="tools:yaml")
flow.step(pay, effect=True)
flow.step(lambda ctx: 1 / ctx.config.get("divisor", 1), name="share")
flow.chat("talk", "Talk.", output=str)
FINISH = "{tool: finish, params: {value: bye}}"


@pytest.fixture
def engine(engines, place):
    return engines(flow, place)


@pytest.fixture
def command(capsys, place):
    def command(*arguments):
        status = main(["sessions", *arguments, "--store", place])
        return status, re.sub(" +", " ", "".join(capsys.readouterr()))

    return command


def everything_in(place):
    if not place.startswith("mongodb"):
        return "".join(path.read_bytes().decode("latin-1") for path in Path(place).parent.glob("sessions.db*"))
    with MongoClient(place) as client:
        db = client.get_default_database()
        return repr([list(db[name].find()) for name in db.list_collection_names()])


def fail_a_first_turn(engine, id):
    with pytest.raises(StepError):
        engine.run("shop", "broken", session_id=id, create=True, config={"divisor": 0})


def test_sessions_are_listed_latest_first_and_shown(engine, command):
    engine.run("shop", FINISH, session_id="first", create=True)
    time.sleep(0.002)
    fail_a_first_turn(engine, "second")
    time.sleep(0.002)
    engine.run("shop", "Hi\x1b[2J", session_id="third", create=True)

    status, listed = command("list")
    assert status == 0 and ": 3 sessions" in listed
    assert re.findall(r"(?m)^(.*) \d{4}-\d\d-\d\d \d\d:\d\d (\d)$", listed) == [
        ("third shop waits at talk", "1"),
        ("second no turn saved", "0"),
        ("first shop done", "1"),
    ]
    status, shown = command("show", "third")
    assert status == 0 and "Session third of shop: 1 turn, waits at talk" in shown
    assert "> Hi [2J\n" in shown and "share 1.0" in shown and "\x1b" not in shown
    assert json.loads(command("show", "first", "--json")[1])["results"]["talk"] == "bye"
    assert command("show", "fourth")[0] == 2


def test_deleting_removes_all_that_is_held_of_a_session_and_nothing_else(engine, command, place):
    for person in ("Ada", "Grace"):
        for _ in range(2):
            engine.run("shop", f"I am {person}. " * 500, session_id=f"id-of-{person}", create=True)
    kept = engine.session("id-of-Grace")
    assert "Ada" in everything_in(place)

    apart = "A run log (`flownb serve --runs`, or RunLog) is apart from the store, and keeps its lines."
    assert command("delete", "id-of-Ada") == (0, f"Deleted session id-of-Ada.\n{apart}\n")
    assert "Ada" not in everything_in(place) and engine.session("id-of-Grace") == kept
    with pytest.raises(UnknownSession):
        engine.run("shop", "Hi", session_id="id-of-Ada")
    assert command("delete", "id-of-Ada")[0] == 2


def test_pruning_goes_by_the_latest_use_and_spares_a_session_in_a_turn(engine, command, place, monkeypatch):
    for id in ("old", "resumed", "busy"):
        engine.run("shop", "Hi", session_id=id, create=True)
    fail_a_first_turn(engine, "broken")
    assert "Deleted 0 sessions" in command("prune", "--older-than", "1d")[1]

    later = time.time() + 2 * 86_400
    for clock in ("time.time", "flownb.chat.session.time"):
        monkeypatch.setattr(clock, lambda: later)
    engine.run("shop", "Again", session_id="resumed")
    with closing(open_store(place)) as store:
        store.claim("busy", 600)
        assert "Deleted 2 sessions" in command("prune", "--older-than", "1d")[1]
        assert store.ids() == ["busy", "resumed"]


def test_no_action_makes_a_store(capsys):
    assert main(["sessions", "list"]) == 2
    assert "There is no session store at" in capsys.readouterr().err and not Path(".flownb").exists()
