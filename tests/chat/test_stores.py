"""One suite that every session store passes, and then what is particular to each."""

import random
import shutil
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from pathlib import Path

import pytest
from pymongo import MongoClient

from flownb import Flow, FlowEngine, FlownbError, SessionConflict
from flownb.chat.stores.opening import open_store
from tests.chat import fixture_flow
from tests.support.mongo import Mongo
from tests.support.real import free_port

FIXTURES = Path(__file__).parent / "fixtures"
LONG, EXPIRED = 600, -1


@pytest.fixture
def store(place):
    with closing(open_store(place)) as opened:
        yield opened


def test_parts_come_back_in_order_and_a_stream_can_start_afresh(store):
    for number in "123":
        store.save(store.claim("s", LONG), {"state": number, "log": number}, afresh={"state"})
    assert store.read_all("s") == {"state": ["3"], "log": ["1", "2", "3"]}
    claim = store.claim("s", LONG)
    assert (store.read(claim, "log"), store.read(claim, "other"), store.read_all("t")) == (["1", "2", "3"], [], {})


def test_of_many_who_claim_at_once_one_gets_the_session(store, place):
    with closing(open_store(place)) as other, ThreadPoolExecutor(8) as pool:
        claims = list(pool.map(lambda which: which.claim("s", LONG), [store, other] * 8))
    [claim] = filter(None, claims)
    assert store.claim("t", LONG)
    store.release(claim)
    assert store.claim("s", LONG)


def test_a_claim_that_expired_and_was_taken_can_do_nothing(store):
    store.save(store.claim("s", LONG), {"log": "first"})
    slow, quick = store.claim("s", EXPIRED), store.claim("s", LONG)
    store.release(slow)
    assert not store.renew(slow, LONG)
    with pytest.raises(SessionConflict):
        store.start_effect(slow, "pay", "started")
    store.save(quick, {"log": "quick"})
    with pytest.raises(SessionConflict):
        store.save(slow, {"log": "slow"}, afresh={"log"})
    assert (store.read_all("s"), store.effects("s")) == ({"log": ["first", "quick"]}, {})


def test_a_renewed_claim_lasts(store):
    claim = store.claim("s", EXPIRED)
    assert store.renew(claim, LONG)
    assert store.claim("s", LONG) is None


def test_an_effect_starts_once_and_its_end_is_kept_even_without_the_claim(store):
    claim = store.claim("s", LONG)
    for key in ("pay", "mail"):
        store.start_effect(claim, key, "started")
    with pytest.raises(SessionConflict):
        store.start_effect(claim, "pay", "again")
    store.release(claim)
    assert store.effects("s", "pay") == {"pay": "started"}
    store.end_effect("s", "pay", "done")
    store.end_effect("s", "mail", None)
    assert (store.effects("s"), store.effects("t"), store.read_all("s")) == ({"pay": "done"}, {}, {})


def test_a_key_stays_with_its_first_session_until_that_is_deleted(store):
    assert [store.bind("k", session, session) for session in "st"] == [("s", "s")] * 2
    for session in "st":
        claim = store.claim(session, LONG)
        store.start_effect(claim, "pay", "started")
        store.save(claim, {"state": "1", "log": "1"})
    assert (store.ids(), store.keys("s"), store.read_all("s", only=["log"])) == (["s", "t"], ["s"], {"log": ["1"]})

    slow, quick = store.claim("s", EXPIRED), store.claim("s", LONG)
    with pytest.raises(SessionConflict):
        store.delete(slow)
    store.delete(quick)
    assert (store.ids(), store.keys("s"), store.effects("s"), store.read_all("s")) == (["t"], [], {}, {})
    assert (store.bind("k", "t", "t"), store.effects("t")) == (("t", "t"), {"pay": "started"})


def test_a_part_may_be_larger_than_a_mongodb_document(store):
    text = "".join(f"{number:10}" for number in range(1_700_000))
    store.save(store.claim("s", LONG), {"log": text})
    assert store.read_all("s") == {"log": [text]}


@pytest.mark.parametrize("name", ["$holder", '{"$ne": null}', "a.b", "'; DROP TABLE parts; --", "%", "名前"])
def test_names_and_text_stay_data(store, name):
    store.save(store.claim("other", LONG), {"log": "private"})
    assert store.read_all(name) == {}
    claim = store.claim(name, LONG)
    store.start_effect(claim, name, name)
    store.save(claim, {name: name}, afresh={name})
    assert (store.read_all(name), store.effects(name)) == ({name: [name]}, {name: name})


@pytest.mark.parametrize("seed", range(3))
def test_whatever_the_order_of_saves_and_takeovers_exactly_the_accepted_saves_are_read(store, seed):
    rng, claims, expected = random.Random(seed), [], {}
    for number in map(str, range(80)):
        if not claims or rng.random() < 0.45:
            claims.append(latest := store.claim("s", EXPIRED))
            continue
        claim = claims.pop(rng.choice([-1, -1, 0]))
        if rng.random() < 0.25:
            store.release(claim)
        elif claim is latest:
            store.save(claim, {"state": number, "log": number}, afresh={"state"})
            expected = {"state": [number], "log": [*expected.get("log", ()), number]}
        else:
            with pytest.raises(SessionConflict):
                store.save(claim, {"state": number, "log": number}, afresh={"state"})
        assert store.read_all("s") == expected


def test_a_reader_never_sees_half_a_save(store):
    def write():
        for number in map(str, range(40)):
            store.save(store.claim("s", LONG), {"state": number, "log": number}, afresh={"state"})

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        while not writing.done():
            streams = store.read_all("s")
            assert streams.get("state", []) == streams.get("log", [])[-1:]
            time.sleep(0.001)
        writing.result()


def test_many_can_create_one_store_at_once(place):
    with ThreadPoolExecutor(6) as pool:
        stores = list(pool.map(open_store, [place] * 6))
    assert sum(store.claim("s", LONG) is not None for store in stores) == 1
    for store in stores:
        store.close()


def test_a_store_from_a_newer_version_is_refused(store, place):
    if place.startswith("mongodb"):
        with MongoClient(place) as client:
            client.get_default_database().flownb_format.update_one({}, {"$set": {"version": 2}})
    else:
        with closing(sqlite3.connect(place)) as db:
            db.execute("PRAGMA user_version = 2")
    with pytest.raises(FlownbError, match=r"newer flownb \(format version 2"):
        open_store(place)


def test_sessions_of_format_version_1_open_and_go_on(place):
    if place.startswith("mongodb"):
        fixture_flow.load_mongo(place, FIXTURES / "sessions-v1.mongo.json")
    else:
        shutil.copy(FIXTURES / "sessions-v1.db", place)
    fixture_flow.MAILED.clear()
    with FlowEngine([fixture_flow.flow], store=place) as engine:
        session = engine.session("ada")
        assert (session.step, session.config, session.sequence) == ("code", {"vip": True}, ["name", "code"])
        assert session.results == {"name": fixture_flow.Person("Ada")}
        assert [message["role"] for message in session.memory["name"]] == ["user", "assistant", "tool"]
        assert engine.run("signup", "tool: send_code", session_id="ada").reply == "sent"
        assert engine.run("signup", "tool: finish\nparams: {value: 7}", session_id="ada").reply == "Ada: 7"
    assert not fixture_flow.MAILED


def test_a_file_that_is_no_session_store_is_left_as_it_is():
    Path("notes.db").write_text("Not a database, but someone's notes.\n" * 50)
    with closing(sqlite3.connect("shop.db")) as db:
        db.execute("CREATE TABLE orders (id)")
    for name in ("notes.db", "shop.db"):
        before = Path(name).read_bytes()
        with pytest.raises(FlownbError, match="not a flownb session store"):
            FlowEngine([Flow()], store=name)
        assert Path(name).read_bytes() == before


@pytest.mark.parametrize(
    ("login", "message"), [("me:hunter2", "Check that MongoDB is running"), ("me:hun@ter2", "percent-encode")]
)
def test_a_mongodb_that_cannot_be_reached_is_named_without_its_password(login, message):
    with pytest.raises(FlownbError, match=message) as raised:
        open_store(f"mongodb://{login}@127.0.0.1:{free_port()}/x?serverSelectionTimeoutMS=50")
    assert "mongodb://127.0.0.1" in str(raised.value) and "ter2" not in str(raised.value)


@pytest.mark.parametrize("replica_set", [False, True])
def test_mongodb_acknowledges_no_turn_or_effect_before_it_is_in_the_journal(tmp_path, replica_set):
    with Mongo(tmp_path, replica_set=replica_set) as mongo, closing(open_store(mongo.new_url())) as store:
        talking, acting = store.claim("talking", LONG), store.claim("acting", LONG)
        with ThreadPoolExecutor() as pool, mongo.journal_paused():
            writes = [
                pool.submit(store.save, talking, {"state": "1"}),
                pool.submit(store.start_effect, acting, "k", ""),
            ]
            assert not wait(writes, timeout=1).done
        assert [write.result() for write in writes] == [None, None]
        assert (store.read_all("talking"), store.effects("acting")) == ({"state": ["1"]}, {"k": ""})


def test_a_turn_outlasts_an_election(tmp_path):
    flow = Flow()
    with Mongo(tmp_path, replica_set=True) as mongo, closing(FlowEngine([flow], store=mongo.new_url())) as engine:
        flow.step(lambda ctx: mongo.step_down(12) or "kept", name="during")
        engine.run("flow", "Hi", session_id="s", create=True)
        assert engine.session("s").results == {"during": "kept"}
