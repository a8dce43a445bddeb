"""A step that yields gives the list of its items."""

import io
import itertools
import runpy
from collections.abc import Iterator
from dataclasses import dataclass

import pytest

from flownb import Flow, StepError


def chunks(ctx):
    yield "a"
    yield "b"


async def async_chunks(ctx):
    yield "a"
    yield "b"


async def awaited_chunks(ctx):
    return chunks(ctx)


FUNCTIONS = [
    chunks,
    async_chunks,
    awaited_chunks,
    lambda ctx: map(str.lower, "AB"),
    lambda ctx: filter(None, ["a", "", "b"]),
    lambda ctx: reversed(["b", "a"]),
    lambda ctx: itertools.chain("a", "b"),
]


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("options", [{}, {"effect": True}, {"cache": True}, {"output": list[str]}])
def test_every_reader_gets_the_items_on_every_run(function, options):
    flow = Flow(recording="r.db")
    flow.step(function, name="chunks", **options)
    flow.step(lambda ctx: list(ctx["chunks"]), name="first")
    flow.step(lambda ctx: list(ctx["chunks"]), name="second")
    for ctx in (flow.run(), flow.run()):
        assert ctx["chunks"] == ctx["first"] == ctx["second"] == ["a", "b"]


@pytest.mark.parametrize("function", [chunks, async_chunks])
def test_each_may_yield_and_so_may_its_items(function):
    flow = Flow()
    flow.step(function, name="chunks", each=function)
    assert flow.run().result == [["a", "b"], ["a", "b"]]


@dataclass
class Mail:
    to: str


def test_an_effect_that_yields_happens_once_and_replays_as_its_declared_items():
    flow, sent = Flow(recording="r.db"), []

    @flow.step(effect=True)
    def mail(ctx) -> Iterator[Mail]:
        sent.append("ada")
        yield Mail("ada")

    assert (flow.run().result, flow.run().result, sent) == ([Mail("ada")], [Mail("ada")], ["ada"])


def test_an_error_between_items_fails_the_step_that_yields():
    flow = Flow()
    flow.step(lambda ctx: (1 / n for n in (1, 0)), name="shares")
    with pytest.raises(StepError, match="'shares' failed: ZeroDivisionError"):
        flow.run()


def test_a_return_value_beside_the_items_is_noted_and_a_file_stays_open():
    flow, file = Flow(), io.StringIO("a\n")

    @flow.step
    def both(ctx):
        yield 1
        return 2

    flow.step(lambda ctx: file, name="file")
    ctx = flow.run()
    assert ctx["both"] == [1] and "left out: a generator's return value" in ctx.to_frame().note[0]
    assert ctx["file"] is file and file.read() == "a\n"


def test_cells_that_yield_give_the_same_in_the_notebook_and_its_export(nb):
    nb.run(
        "import asyncio",
        "%%flowstep plain\nyield 'a'\nyield 'b'",
        "%%flowstep waiting\nawait asyncio.sleep(0)\nyield 'a'\nyield 'b'",
        "%%flowstep inner\ndef letters():\n    yield from 'ab'\nletters()",
    )
    assert nb.values == {"plain": ["a", "b"], "waiting": ["a", "b"], "inner": ["a", "b"]} and not nb.notes
    nb.run("%flow export chunking.py --tests")
    ctx = runpy.run_path("chunking.py")["flow"].run()
    assert {name: ctx[name] for name in nb.values} == nb.values


def test_the_groups_of_itertools_keep_their_members():
    flow = Flow()
    flow.step(lambda ctx: "".join(ctx.item[1]), name="runs", each=lambda ctx: itertools.groupby("aab"))
    assert flow.run().result == ["aa", "b"]
