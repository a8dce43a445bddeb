import asyncio
import random
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from enum import Enum

import pandas as pd
import pyarrow
import pytest
from pydantic import BaseModel

from flownb import Batch, Flow, Goto, Recording, StepError
from tests.support.server import BAD_KEY, reply, status

OWN = ["flow_error", "flow_failed_step", "flow_cost"]


def flow_of(**steps):
    flow = Flow("rows")
    for name, step in steps.items():
        flow.step(step, name=name)
    return flow


@pytest.mark.parametrize(
    "index", [[3, 8, 9], ["x", "y"], [0, 0, 1], [], pd.MultiIndex.from_tuples([("a", 1), ("a", 2)], names=["k", "n"])]
)
def test_row_n_of_the_output_belongs_to_row_n_of_the_input(index):
    data = pd.DataFrame({"n": range(len(index))}, index=index)
    done = [threading.Event() for _ in range(len(index))]

    def last_row_first(ctx):
        assert ctx.input + 1 == len(done) or done[ctx.input + 1].wait(30)
        done[ctx.input].set()
        return ctx.input * 10

    batch = flow_of(tens=last_row_first).map(data, column="n")

    assert isinstance(batch, Batch) and len(batch) == len(data)
    assert list(batch.frame) == list(batch.flat) == ["n", "tens", *OWN]
    pd.testing.assert_frame_equal(batch.frame[["n"]], data)
    assert batch.frame["tens"].tolist() == [ctx["tens"] for ctx in batch] == [n * 10 for n in range(len(data))]
    assert f"{len(data)} rows" in repr(batch)


def test_a_row_is_a_dict_with_none_for_each_kind_of_empty_cell():
    data = pd.DataFrame(
        {"x": [1.5, None], "n": pd.array([7, None]), "at": pd.to_datetime(["2026-01-02", None]), "s": ["a", None]}
    )
    batch = flow_of(seen=lambda ctx: ctx.input).map(data)
    assert batch[0]["seen"] == {"x": 1.5, "n": 7, "at": pd.Timestamp("2026-01-02"), "s": "a"}
    assert batch[-1]["seen"] == dict.fromkeys(data)
    pd.testing.assert_frame_equal(batch.frame[list(data)], data)


@pytest.mark.parametrize("empty", [float("nan"), pd.NA, pd.NaT, None])
@pytest.mark.parametrize("shape", [list, pd.Series, lambda cells: pd.DataFrame({"text": cells})])
def test_an_empty_cell_fails_its_row_before_any_call(server, empty, shape):
    data = shape(["a", empty])
    flow = Flow(provider=server.provider())
    flow.prompt("said", "{{ input.text }}" if isinstance(data, pd.DataFrame) else "{{ input }}")
    frame = flow.map(data).frame
    assert server.prompts == ["a"]
    assert frame["flow_failed_step"].iloc[1] == "said" and "empty" in frame["flow_error"].iloc[1]


def test_a_series_a_generator_and_a_list_of_dicts_are_data_too():
    flow = flow_of(twice=lambda ctx: ctx.input * 2)
    assert flow.map(pd.Series([1], index=["a"], name="n")).frame.loc["a", ["n", "twice"]].tolist() == [1, 2]
    assert flow.map(n for n in (1, 2)).frame[["input", "twice"]].to_numpy().tolist() == [[1, 2], [2, 4]]
    assert flow.map([{"n": 4, "id": "x"}], column="n").frame.loc[0, ["id", "twice"]].tolist() == ["x", 8]


@pytest.mark.parametrize("data", [[], pyarrow.table({"n": []})])
def test_no_records_give_an_empty_batch(data):
    assert list(flow_of(twice=lambda ctx: ctx.input * 2).map(data, column="n").frame)[:2] == ["n", "twice"]


def test_a_later_edit_of_the_data_does_not_reach_the_batch():
    """Before version 3, pandas shares the cells of a shallow copy."""
    flow, frame, series = flow_of(twice=lambda ctx: ctx.input * 2), pd.DataFrame({"n": [1]}), pd.Series([1], name="n")
    batches = flow.map(frame, column="n"), flow.map(series)
    frame.loc[0, "n"] = series.loc[0] = 5
    assert [batch.frame["n"][0] for batch in batches] == [1, 1]


def test_a_failed_row_keeps_its_earlier_results_and_the_others_go_on():
    batch = flow_of(n=lambda ctx: ctx.input, part=lambda ctx: 6 // ctx["n"], last=lambda ctx: True).map([2, 0, 3])
    frame = batch.frame
    assert frame["n"].tolist() == [2, 0, 3]
    assert frame["part"].tolist() == [3, pd.NA, 2]
    assert frame["flow_failed_step"].fillna("").tolist() == ["", "part", ""]
    assert frame["flow_error"][1].startswith("ZeroDivisionError")
    assert batch[1].to_frame()["status"].tolist() == ["ok", "failed"]
    assert batch.stopped is None


def test_names_that_clash_get_a_suffix_and_an_earlier_batchs_marks_are_replaced():
    flow = flow_of(text=lambda ctx: ctx.input.upper(), text_result=lambda ctx: 1, flow_cost=lambda ctx: 2)
    frame = flow.map(pd.DataFrame({"text": ["a"], "flow_error": ["old"]}), column="text").frame
    assert list(frame) == ["text", "text_result_result", "text_result", "flow_cost_result", *OWN]
    assert frame.iloc[0, :4].tolist() == ["a", "A", 1, 2] and frame["flow_error"].isna().all()


def test_flat_spreads_structured_results():
    class Kind(Enum):
        PAPER = "paper"

    @dataclass
    class Party:
        name: str

    class Invoice(BaseModel):
        total: int
        kind: Kind
        payer: Party
        lines: list[Party]

    invoice = Invoice(total=7, kind=Kind.PAPER, payer=Party("Ada"), lines=[Party("x")])
    batch = flow_of(invoice=lambda ctx: [invoice, None, "unreadable"][ctx.input]).map(range(3))
    assert batch.frame["invoice"][0] == invoice
    assert batch.flat.iloc[0, 2:6].to_dict() == {
        "invoice.total": 7,
        "invoice.kind": "paper",
        "invoice.payer.name": "Ada",
        "invoice.lines": [{"name": "x"}],
    }
    assert batch.flat["invoice"][2] == "unreadable"


def test_neither_steps_nor_readers_change_the_data_or_the_results():
    data = pd.DataFrame({"tags": [["a"]]})
    batch = flow_of(more=lambda ctx: ctx.input.append("b") or ctx.input).map(data, column="tags")
    batch.frame["more"][0].append("c")
    assert data["tags"][0] == ["a"] and batch[0]["more"] == ["a", "b"]


def test_usage_and_cost_are_what_this_run_paid(server, echoing):
    priced = server.provider(price=(1000, 2000))
    echoing.map(["a"], provider=priced)
    batch = echoing.map(["a", "b", "c"], provider=priced)
    assert (batch.usage.calls, batch.usage.replayed, batch.usage.tokens, server.count) == (2, 1, 30, 3)
    assert batch.usage.cost == pytest.approx(0.04)
    assert batch.frame["flow_cost"].tolist() == pytest.approx([0, 0.02, 0.02])


def test_an_unknown_cost_is_missing_not_zero(server, echoing):
    server.say(reply("x", usage=None))
    batch = echoing.map(["a"])
    assert batch.usage.cost is None and batch.frame["flow_cost"].isna().all() and "cost unknown" in repr(batch)


@pytest.mark.parametrize("recording", [None, False])
def test_rows_with_identical_requests_share_an_answer(server, echoing, recording, tmp_path):
    server.delay = 0.02
    batch = echoing.map(["a", "b", "a", "a"], recording=recording)
    assert sorted(server.prompts) == ["a", "b"]
    assert batch.frame["said"].tolist() == ["echo: a", "echo: b", "echo: a", "echo: a"]
    assert "2 shared" in repr(batch)
    assert (tmp_path / ".flownb" / "recording.db").exists() == (recording is None)


def test_without_sharing_each_row_has_its_own_answer_and_finds_it_again_in_another_order(server):
    numbers = iter(range(100))
    server.answer = lambda request: str(next(numbers))
    flow = Flow(provider=server.provider())
    flow.prompt("joke", "Tell a joke")
    first = flow.map(["a", "a", "b"], share=False).frame["joke"].tolist()
    again = flow.map(["b", "a", "a"], share=False).frame["joke"].tolist()
    assert len(set(first)) == server.count == 3
    assert again == [first[2], first[0], first[1]]


def test_fresh_asks_again_once_a_batch(server, echoing):
    echoing.map(["a"], recording="r.db")
    echoing.map(["a", "a"], recording=Recording("r.db", mode="fresh"))
    assert server.count == 2


def test_concurrency_caps_requests_across_rows_and_items(server):
    together = threading.Barrier(3)
    server.answer = lambda request: str(together.wait(30))
    flow = Flow(provider=server.provider())
    flow.prompt("said", "{{ input }} {{ item }}", each=lambda ctx: range(6))
    assert flow.map(range(3), concurrency=3).usage.calls == 18
    assert server.peak == 3


def test_async_steps_overlap_across_rows():
    together = threading.Barrier(4)

    async def meet(ctx):
        return await asyncio.to_thread(together.wait, 30)

    assert sorted(flow_of(meet=meet).map(range(4)).frame["meet"]) == [0, 1, 2, 3]


def test_a_budget_ends_the_batch_and_mapping_again_pays_for_the_rest(server, echoing):
    options = {"provider": server.provider(price=(1000, 0)), "concurrency": 1}
    batch = echoing.map(range(10), budget=0.035, **options)
    assert "budget" in batch.stopped and server.count == 4
    assert batch.frame["flow_error"].str.startswith("Not finished", na=False).tolist() == [False] * 4 + [True] * 6
    assert batch.frame["flow_failed_step"].isna().all() and batch[9].input == 9
    assert echoing.map(range(10), **options).stopped is None and server.count == 10


def test_a_bad_key_and_a_missing_answer_end_the_batch(server, echoing):
    assert "key" in echoing.map(range(500), provider=server.provider(api_key=BAD_KEY), concurrency=2).stopped
    assert "replay" in echoing.map(range(5), recording=Recording("r.db", mode="replay")).stopped
    assert server.count <= 2


def test_after_a_failure_at_row_40_and_an_interrupt_at_row_70_only_the_remainder_is_paid(server):
    interrupts = {70}

    def guard(ctx):
        if ctx.input in interrupts:
            raise KeyboardInterrupt

    flow = flow_of(guard=guard)
    flow.prompt("said", "{{ input }}", provider=server.provider())
    server.answer = lambda request: status(400) if request.prompt == "40" else "ok"
    batch = flow.map(range(100), concurrency=1)
    assert batch.stopped == "Interrupted." and batch.frame["flow_error"].notna().sum() == 31
    interrupts.clear()
    server.answer, server.requests = "ok", []
    assert flow.map(range(100)).frame["flow_error"].isna().all()
    assert sorted(map(int, server.prompts)) == [40, *range(70, 100)]


def test_equal_rows_each_get_their_effect_and_a_later_batch_is_warned():
    paid = []
    flow = Flow("orders")
    flow.step(lambda ctx: paid.append(ctx.input["id"]) or "done", name="pay", effect=True)
    orders = pd.DataFrame({"id": [1, 1, 2]})
    assert "effect" not in repr(flow.map(orders))
    assert "3 effects replayed" in repr(flow.map(orders))
    assert sorted(paid) == [1, 1, 2]


def test_an_effect_error_fails_its_row_only():
    prices = {"a": 1, "b": 2}
    flow = flow_of(price=lambda ctx: prices[ctx.input])
    flow.step(lambda ctx: ctx["price"], name="pay", effect=True)
    flow.map(["a"])
    prices["a"] = 5
    batch = flow.map(["a", "b"], concurrency=1)
    assert batch.stopped is None and batch.frame["flow_failed_step"][0] == "pay" and batch[1]["pay"] == 2


def test_a_batch_inside_a_step_keeps_to_the_outer_limits(server, echoing):
    outer = flow_of(inner=lambda ctx: echoing.map([f"{ctx.input}{n}" for n in range(3)]).frame["said"].tolist())
    batch = outer.map(["a", "b"], concurrency=1)
    assert batch[1]["inner"] == ["echo: b0", "echo: b1", "echo: b2"]
    assert (batch.usage.calls, server.peak) == (6, 1)
    stopped = outer.map(["c"], budget=0)
    assert "budget" in stopped.stopped and "inner" not in stopped[0]


def test_a_chat_step_is_refused_and_an_endless_loop_fails_its_row():
    assert "50 transitions" in flow_of(jump=lambda ctx: Goto("jump")).map([1]).frame["flow_error"][0]
    flow = Flow()
    flow.chat("talk", "Be kind")
    with pytest.raises(ValueError, match="'talk' talks with a person"):
        flow.map([1])


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ("orders.csv", {}, "Read a file with pandas"),
        ({"text": ["a"]}, {}, "not a dict"),
        (pd.DataFrame({"text": ["a"]}), {"column": "txt"}, "Did you mean 'text'"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), {}, "more than one column named 'a'"),
        (["a"], {"column": "text"}, "list of dicts"),
        (["a"], {"concurrency": 0}, "from 1 to 1024"),
        (["a"], {"budget": "5"}, "number of dollars"),
        (["a"], {"executor": "dask"}, "distributed.Client"),
        (["a"], {"colum": "text"}, "Did you mean 'column'"),
    ],
)
def test_bad_arguments_are_refused_before_any_call(server, echoing, data, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        echoing.map(data, **options)
    assert server.count == 0


@pytest.mark.parametrize("seed", range(5))
def test_each_row_is_what_a_run_of_its_own_gives(seed):
    chance = random.Random(seed)
    flow = flow_of(n=lambda ctx: time.sleep(ctx.input % 3 / 1000) or ctx.input)
    flow.step(lambda ctx: 12 // (ctx["n"] % 4), name="part", when=lambda ctx: ctx["n"] % 5)
    flow.step(lambda ctx: ctx.item + ctx.result, name="items", each=lambda ctx: range(ctx["n"] % 3))
    inputs = [chance.randrange(30) for _ in range(40)]
    for value, row in zip(inputs, flow.map(inputs, concurrency=chance.randint(1, 20)), strict=True):
        try:
            alone = flow.run(value)
        except StepError as error:
            alone = error.context
        assert dict(row.results) == dict(alone.results)


def test_a_list_is_mapped_without_loading_pandas():
    code = "import sys, flownb; f = flownb.Flow(); f.step(id); f.map([1]); print('pandas' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


class Gauge:
    """Holds each caller until `width` of them are inside at once, and notes the most callers and threads."""

    def __init__(self, width):
        self.width, self.inside, self.most, self.threads = width, 0, 0, 0
        self.lock, self.full = threading.Lock(), threading.Event()

    def __call__(self, ctx):
        with self.lock:
            self.inside += 1
            self.most, self.threads = max(self.most, self.inside), max(self.threads, threading.active_count())
            if self.inside == self.width:
                self.full.set()
        assert self.full.wait(30)
        time.sleep(0.001)
        with self.lock:
            self.inside -= 1
        return 1


@pytest.mark.parametrize("inner", ["each", "map"])
@pytest.mark.parametrize(
    ("concurrency", "sizes"), [(12, [12] * 24), (12, [40]), (12, [1] * 30 + [40]), (12, [40] + [0] * 30), (1, [3, 3])]
)
def test_rows_and_items_together_use_the_whole_concurrency_and_no_more(inner, concurrency, sizes):
    gauge, flow, before = Gauge(concurrency), Flow("rows"), threading.active_count()
    if inner == "each":
        flow.step(lambda ctx: gauge(ctx), name="items", each=lambda ctx: range(ctx.input))
    else:
        items = flow_of(inner=lambda ctx: gauge(ctx))
        flow.step(
            lambda ctx: [row.result for row in items.map(range(ctx.input), concurrency=concurrency)], name="items"
        )
    assert [row.result for row in flow.map(sizes, concurrency=concurrency)] == [[1] * size for size in sizes]
    assert gauge.most == concurrency
    assert gauge.threads - before <= 6 * concurrency  # some wait for a pool, and some are just exiting


def test_items_keep_their_places_however_many_threads_they_get(server):
    answers = iter(range(1000))
    server.answer = lambda body: reply(str(next(answers)))
    flow = Flow("votes", provider=server.provider())
    flow.step(lambda ctx: [ctx.llm.ask(f"Vote on {ctx.input}") for _ in range(2)], name="v", each=lambda ctx: range(5))
    first = flow.map(range(3), concurrency=8)
    assert len({vote for row in first for item in row.result for vote in item}) == 30
    for concurrency in (1, 4, 32):
        again = flow.map(range(3), concurrency=concurrency)
        assert (again.usage.calls, again.frame["v"].tolist()) == (0, first.frame["v"].tolist())
