"""Each fault at each point of a flow, in each way of running it: no effect happens twice, and none is lost unsaid."""

import asyncio
import io
import itertools
import json
import logging
import os
import random
import re
import signal
import socket
import sys
import threading
import time
from contextlib import closing, contextmanager, redirect_stderr, redirect_stdout, suppress
from http.client import HTTPConnection
from pathlib import Path

import pytest
import uvicorn.loops.auto  # loaded here so that no fork has to
import uvicorn.protocols.http.auto  # noqa: F401
from fastapi import FastAPI
from fastapi.testclient import TestClient

import flownb
from flownb import BudgetExceeded, FlownbError, Recording
from flownb.chat.stores import claims
from flownb.chat.stores.opening import open_store
from flownb.cli import main
from flownb.recording.keys import EFFECT, short_id
from flownb.serving import router
from tests.recording import shop
from tests.recording.forks import Fork, die, lines_of

FAULTS = ["exception", "budget", "cancellation", "SIGTERM", "kill"]
ORDER = "B"  # the one that meets the fault
RECORDING = ["--recording", "recording.db"]


class Way:
    """`first` runs in a process of its own. It and `again` print what the user is told."""

    orders = (ORDER,)
    place = ("recording.db",)

    def __init__(self, seed):
        self.seed = seed

    def first(self):
        self.again()

    def exception(self):
        raise ConnectionError("down")

    def budget(self):
        raise BudgetExceeded("The budget is spent.")

    def cancellation(self):
        send(signal.SIGINT)

    def SIGTERM(self):
        send(signal.SIGTERM)

    kill = die

    def effects(self):
        return {one.key: (one.answer, one.about) for one in Recording("recording.db").open().records(EFFECT)}


def send(number):
    os.kill(os.getpid(), number)
    time.sleep(0.02)  # lets the main thread take the signal while this step is still here


class Run(Way):
    def again(self):
        main(["run", "module.py", ORDER, *RECORDING])


class Map(Way):
    orders = ("A", ORDER, "C")

    def again(self, *flags):
        Path("in.jsonl").write_text("".join(f'{{"id": "{order}"}}\n' for order in self.orders))
        concurrency = f"--concurrency={1 + self.seed % 3}"
        main(["map", "module.py", "in.jsonl", "-o", "out.jsonl", "--column=id", concurrency, *RECORDING, *flags])

    def first(self):
        self.again("--budget=1")

    def budget(self):
        shop.Model.tokens = 10**7  # so the next answer spends all of it


class Arun(Way):
    def again(self):
        async def run():
            self.task, self.loop = asyncio.current_task(), asyncio.get_running_loop()
            return await shop.shop().arun(ORDER, recording="recording.db")

        try:
            print(asyncio.run(run()).trail())
        except (FlownbError, asyncio.CancelledError) as error:
            print(error)

    def cancellation(self):
        self.loop.call_soon_threadsafe(self.task.cancel)
        time.sleep(0.02)


class Serve(Way):
    """By the seed, a run or a turn. The retry goes to another server on the same store."""

    def request(self):
        headers = {"Idempotency-Key": "k", "Content-Type": "application/json"}
        if self.seed % 2:
            return "/ai/chat", json.dumps({"flowName": "shop", "message": ORDER}), headers
        return "/flows/shop/run", json.dumps({"input": ORDER}), headers

    def first(self):
        def client():
            while not (found := re.search(r"Serving .*:(\d+)\n", Path("said").read_text())):
                time.sleep(0.005)
            with closing(HTTPConnection("127.0.0.1", int(found[1]))) as self.connection, suppress(OSError):
                self.connection.request("POST", *self.request())
                print(self.connection.getresponse().read().decode())
            os.kill(os.getpid(), signal.SIGTERM)

        threading.Thread(target=client, daemon=True).start()
        main(["serve", "module.py", "--port=0", "--store=sessions.db"])

    def again(self):
        app, (path, body, headers) = FastAPI(), self.request()
        app.include_router(router(shop.shop(), store="sessions.db"))
        with TestClient(app) as client:
            print(client.post(path, content=body, headers=headers).text)

    def cancellation(self):
        self.connection.sock.shutdown(socket.SHUT_RDWR)

    def effects(self):
        with closing(open_store("sessions.db")) as store:
            kept = {key: json.loads(text) for id in store.ids() for key, text in store.effects(id).items()}
            self.place = ("sessions.db", *(f"--session={id}" for id in store.ids()))
        return {key: (one["answer"], one["about"]) for key, one in kept.items() if key.startswith(EFFECT)}


@contextmanager
def printing_to(file):
    handler, log = logging.StreamHandler(file), logging.getLogger("flownb")
    log.addHandler(handler)
    try:
        with redirect_stdout(file), redirect_stderr(file):
            yield
    finally:
        log.removeHandler(handler)


def meet_fault(way, fault, point):
    """A point is one of the flow's, or a number: the n-th call or return in the code that keeps effects."""

    def strike():
        Path("struck").touch()
        getattr(way, fault)()

    events = itertools.count()
    watched = tuple(os.path.join(os.path.dirname(flownb.__file__), name) for name in ("recording", "chat"))

    def watch(frame, event, argument):
        if frame.f_code.co_filename.startswith(watched) and event in ("call", "return") and next(events) == point:
            strike()

    if isinstance(point, str):
        shop.faults[ORDER, point] = strike
    else:
        shop.faults[ORDER, "model plan"] = lambda: threading.setprofile(watch) or sys.setprofile(watch)
    with open("said", "w", buffering=1) as said, printing_to(said), suppress(KeyboardInterrupt):
        way.first()
    sys.setprofile(None)
    return next(events)


def resume(way):
    earlier = set(threading.enumerate())
    with printing_to(said := io.StringIO()):
        way.again()
    # A thread that is still closing its recording would leave the next fork with SQLite's mutex locked.
    for thread in set(threading.enumerate()) - earlier:
        thread.join(0.5)
    return said.getvalue()


def name_of(about):
    return " ".join(filter(None, [about["input"], about["tool"] or about["step"], about.get("item")]))


def check(way, fault, point):
    case = fault, point, way.seed
    Path("module.py").write_text("from tests.recording.shop import shop\nflow = shop()\n")
    ended = Fork(meet_fault, way, fault, point).result()
    assert ended == "killed" or (fault != "kill" and isinstance(ended, int)) or isinstance(point, int), (case, ended)
    assert Path("struck").exists() or not isinstance(point, str), case
    said = Path("said").read_text() + resume(way)
    expected = sorted(f"{order} {effect}" for order in way.orders for effect in shop.EFFECTS)
    for _ in expected:
        happened = lines_of("happened")
        assert len(happened) == len(set(happened)), case
        unfinished = {key: about for key, (answer, about) in way.effects().items() if answer["state"] != "done"}
        if not unfinished:
            break
        # A run ends at the first, so the others may be reported only once that one is settled.
        reported = {key: about for key, about in unfinished.items() if f"settle {short_id(key)}" in said}
        assert reported, (case, unfinished, said)
        for key, about in reported.items():
            outcome = "--done" if name_of(about) in happened else "--not-done"
            assert main(["recording", "settle", short_id(key), *way.place, outcome]) == 0, case
        if isinstance(way, Serve) and "finished" in said:  # the request has its reply, so a retry runs nothing
            expected = [name for name in expected if name in happened or name not in map(name_of, reported.values())]
        said += resume(way)
    assert sorted(lines_of("happened")) == expected, (case, said)


@pytest.fixture
def new_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(claims, "SECONDS", 0.1)
    numbers = itertools.count()

    def enter():
        (folder := tmp_path / str(next(numbers))).mkdir()
        monkeypatch.chdir(folder)

    return enter


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("way", [Run, Map, Arun, Serve])
def test_a_fault_at_each_point_of_the_flow(new_folder, way, fault):
    seeds = random.Random(f"{way.__name__} {fault}")
    for point in shop.POINTS:
        new_folder()
        check(way(seeds.randrange(6)), fault, point)


@pytest.mark.parametrize("way", [Run, Map, Arun, Serve])
def test_a_signal_inside_the_code_that_keeps_effects(new_folder, way):
    seeds = random.Random(way.__name__)
    new_folder()
    Path("module.py").write_text("from tests.recording.shop import shop\nflow = shop()\n")
    for point in seeds.sample(range(Fork(meet_fault, way(0), "kill", -1).result()), 8):
        new_folder()
        check(way(seeds.randrange(6)), seeds.choice(["SIGTERM", "kill"]), point)
