import itertools
import random
import threading
from concurrent.futures import ThreadPoolExecutor

from flownb import Flow, Recording
from tests.recording.forks import Fork, append, die, lines_of
from tests.support.server import status


def numbering(server, path):
    """A flow whose server never gives the same answer twice."""
    numbers = itertools.count()
    server.answer = lambda request: str(next(numbers))
    flow = Flow(provider=server.provider(), recording=path)
    flow.prompt("number", "{{ input }}")
    return flow


def test_identical_requests_in_flight_are_paid_once(server, path):
    together = threading.Barrier(8)
    flow = numbering(server, path)
    server.delay = 0.1
    with ThreadPoolExecutor(8) as pool:
        runs = list(pool.map(lambda _: together.wait(30) + 1 and flow.run("x"), range(8)))
    assert ([ctx.result for ctx in runs], server.count) == (["0"] * 8, 1)
    assert sorted(ctx.calls()[0].replayed for ctx in runs) == [False] + [True] * 7


def test_when_the_request_in_flight_fails_one_of_those_waiting_asks_again(server, path):
    flow = numbering(server, path)
    server.delay = 0.05
    server.say(status(400))
    with ThreadPoolExecutor(4) as pool:
        runs = [pool.submit(flow.run, "x") for _ in range(4)]
    assert ([run.result().result for run in runs if not run.exception()], server.count) == (["0"] * 3, 2)


def test_a_dead_process_holds_no_request(server, path):
    class Dying(type(server.provider())):
        complete = die

    flow = numbering(server, path)
    assert Fork(lambda: flow.run("x", provider=Dying("gpt-4o-mini"))).result() == "killed"
    assert flow.run("x").result == "0"


def test_many_threads_of_many_processes_share_one_recording(server, path):
    flow = numbering(server, path)
    flow.step(lambda ctx: append("paid", ctx.input) or ctx["number"], name="pay", effect=True)

    def work(seed):
        inputs = random.Random(seed).sample(range(30), 30)
        with ThreadPoolExecutor(4) as pool:
            return sorted([ctx.input, ctx.result] for ctx in pool.map(flow.run, inputs))

    outcomes = [fork.result() for fork in [Fork(work, seed) for seed in range(4)]]
    replay = Recording(path, mode="replay")
    assert outcomes == [[[number, flow.run(number, recording=replay).result] for number in range(30)]] * 4
    assert (server.count, sorted(map(int, lines_of("paid")))) == (30, list(range(30)))
