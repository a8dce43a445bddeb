"""How `run`, `map`, a cell and a served request grow from N to 10 N, on nested data that no other section uses."""

import json
import random
import tempfile
from collections.abc import Callable, Iterator
from contextlib import chdir
from itertools import count
from pathlib import Path
from time import perf_counter
from typing import Any

from benchmarks.report import Figure, figures
from benchmarks.timing import best, in_new_process, table_rows
from flownb import Flow, Provider, Reply, Request
from tests.support.notebook import new_shell
from tests.support.served import Served

ROUNDS = 3
SERVED_MODULE = """
from flownb import Flow

points = Flow("points")
points.step(lambda ctx: sorted(ctx.input), name="ordered")
points.step(lambda ctx: len(ctx["ordered"]), name="total")
"""


class Acknowledging(Provider):
    recording_key = "acknowledging"

    def complete(self, request: Request) -> Reply:
        return Reply("Noted.")


def report() -> str:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        return figures(_figures(table_rows(10_000)))


def _figures(size: int) -> Iterator[Figure]:
    cases = [
        ("`run`, on a list of {:,} orders", run_seconds, size),
        ("`map`, over {:,} orders", map_seconds, size // 2),
        ("a cell, whose step returns {:,} orders", cell_seconds, size),
        ("a served request of {:,} short lists", request_seconds, size * 10),  # nearly the 1 MB that a body may have
    ]
    for measure, seconds, large in cases:
        small = large // 10
        few, many = in_new_process(seconds, small), in_new_process(seconds, large)
        yield Figure(measure.format(large), many, "ms", (f"{small:,}", few), ("at most", 12))


def orders(size: int, seed: int) -> list[dict[str, Any]]:
    chance = random.Random(seed)
    return [
        {
            "id": f"{seed}-{number}",
            "customer": {"name": chance.choice(["Zoë", "李明", "O'Neil"]), "phone": None},
            "lines": [[chance.randrange(1000), round(chance.random() * 50, 2)] for _ in range(chance.randint(1, 5))],
        }
        for number in range(size)
    ]


def run_seconds(size: int) -> float:
    flow = Flow("orders", provider=Acknowledging(), recording=f"run-{size}.db")
    flow.step(lambda ctx: {order["id"]: order["lines"] for order in ctx.input}, name="lines")
    flow.prompt("summary", "Sum up these orders: {{ lines }}")
    return _on_new_orders(flow.run, size)


def map_seconds(size: int) -> float:
    flow = Flow("orders", provider=Acknowledging(), recording=f"map-{size}.db")
    flow.step(lambda ctx: {"total": sum(price for _, price in ctx.input["lines"])}, name="bill")
    flow.prompt("note", "Thank {{ input.customer.name }} for order {{ input.id }}: {{ bill }}")

    def mapped(rows: list[dict[str, Any]]) -> None:
        assert list(flow.map(rows).frame["note"]) == ["Noted."] * size

    return _on_new_orders(mapped, size)


def cell_seconds(size: int) -> float:
    with new_shell() as nb:
        nb.run("from benchmarks.growth import orders", f"book = orders({size}, 0)", "%flow input 0")
        edits = count()
        cell = "%%flowstep stamped\n[order | dict(edit={}) for order in book]"
        [seconds] = best(lambda: nb.run(cell.format(next(edits)), id="cell"), rounds=ROUNDS)
        assert nb.value("len(ctx['stamped'])") == size
    return seconds


def request_seconds(size: int) -> float:
    """A wall time, since the server is another process."""
    Path("points.py").write_text(SERVED_MODULE)
    chance = random.Random(0)
    body = json.dumps({"input": [[chance.randrange(100), chance.randrange(10)] for _ in range(size)]})
    with Served("points.py") as server:

        def request() -> None:
            answer = server.request("POST", "/flows/points/run", body)
            assert answer.status == 200 and answer.body["result"] == size, answer

        return best(request, rounds=ROUNDS, clock=perf_counter)[0]


def _on_new_orders(function: Callable[[list[dict[str, Any]]], object], size: int) -> float:
    """Each round has orders of its own, so that no call is replayed."""
    inputs = iter([orders(size, seed) for seed in range(ROUNDS)])
    return best(lambda: function(next(inputs)), rounds=ROUNDS)[0]
