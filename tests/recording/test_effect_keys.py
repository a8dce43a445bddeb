"""Which order an effect is for: its key, or the shape of its input, and what is recorded under other ones."""

import random
import shutil
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import pytest
from pydantic import BaseModel

from flownb import EffectError, Flow, FlowContext, FlowEngine, StepError, tool
from flownb.cli import main
from tests.recording.test_effects import follow

LONG = "x" * 3000


def by_id(ctx):
    return ctx.input["id"]


def by_mail(ctx):
    return ctx.input["mail"]


@pytest.fixture
def done():
    return []


@pytest.fixture
def paying(path, done):
    def make(key=None, *, name="orders", recording=path, **options):
        flow = Flow(name, recording=recording)
        flow.step(lambda ctx: done.append(ctx.input) or "txn", name="pay", effect=True, key=key, **options)
        return flow

    return make


def test_beside_a_key_the_rest_of_the_input_does_not_count(paying, done):
    paying(by_id).map([{"id": 1}, {"id": 1}, {"id": "1", "note": "a"}, {"id": 1.0}, {"id": 2}], concurrency=1)
    assert done == [{"id": 1}, {"id": 2}]


@pytest.mark.parametrize("id", [None, "", float("nan")])
@pytest.mark.parametrize("key", [by_id, lambda ctx: (ctx.input["id"], "pen")])
def test_an_empty_key_is_refused(paying, done, id, key):
    with pytest.raises(StepError, match="empty key"):
        paying(key).run({"id": id})
    assert done == []


def test_an_item_counts_unless_the_key_reads_it(paying, done):
    paying(by_id, each=lambda ctx: ["pen", "pen", "ink"]).run({"id": 1})
    assert len(done) == 3
    for words in ("Dear Ada", "Hello Ada"):
        paying(lambda ctx: ctx.item["to"], name="mail", each=lambda ctx, w=words: [{"to": "ada", "body": w}]).run("a")
    assert len(done) == 4


def test_a_key_may_give_one_input_several_ids(paying, done):
    flow = paying(lambda ctx: (ctx.input["id"], ctx.config["month"]))
    for month in (1, 2, 1):
        flow.run({"id": 1}, config={"month": month})
    assert len(done) == 2


def test_on_a_step_with_an_effect_tool_it_stands_for_the_input(path, done):
    send = tool(lambda to: done.append(to), name="send", effect=True)
    for key, note in ((None, "a"), (by_id, "b"), (by_id, "c")):
        flow = Flow(recording=path)
        flow.step(lambda ctx: [send("Ada"), send("Bo"), send("Ada")], name="tell", key=key)
        flow.run({"id": 1, "note": note})
    assert done == ["Ada", "Bo", "Ada"]


@pytest.mark.parametrize("seed", range(6))
def test_no_change_of_key_repeats_an_order(paying, done, seed):
    chance = random.Random(seed)
    for _ in range(25):
        key, id = chance.choice([None, by_id, by_mail]), chance.randrange(5)
        order = {"id": id, "mail": f"{id}@example.com", "text": LONG * (id % 2)}
        with suppress(EffectError):
            paying(key).run(order | ({"note": chance.random()} if key else {}))
    ids = [order["id"] for order in done]
    assert ids and len(ids) == len(set(ids))


def test_a_late_key_knows_the_recorded_orders_and_performs_new_ones(paying, done):
    paying().map([{"id": 1, "mail": "a"}, {"id": 2, "mail": "b"}])
    for key in (by_id, by_mail):
        rows = [{"id": id, "mail": mail, "more": None} for id, mail in zip((1, 2, 3), "abc", strict=True)]
        assert [ctx.result for ctx in paying(key).map(rows)] == ["txn"] * 3
    assert sorted(order["id"] for order in done) == [1, 2, 3]


def test_a_late_key_reads_a_recorded_input_as_its_model(paying, done):
    class Order(BaseModel):
        at: datetime
        note: str

    for key, day, note in ((None, 1, "a"), *((lambda ctx: f"{ctx.input.at}", day, "b") for day in (1, 2))):
        paying(key).run(Order(at=datetime(2026, 1, day), note=note))
    assert [order.at.day for order in done] == [1, 2]


def test_a_late_key_asks_until_the_orders_that_it_cannot_read_have_been_replayed(paying, done):
    paying().run({"id": 1, "text": LONG})
    flow = paying(by_id)
    with pytest.raises(EffectError, match="1 of its recorded effects cannot be matched"):
        flow.run({"id": 2})
    for order in ({"id": 1, "text": LONG}, {"id": 1}, {"id": 2}):
        flow.run(order)
    assert [order["id"] for order in done] == [1, 2]


class TestAnotherShape:
    @pytest.mark.parametrize(
        "order", [{"id": 1, "pay": "txn"}, {"id": 1, "note": None}, {"ID": 1}, {"id": "1"}, {"id": 1.0}, 1]
    )
    def test_it_asks_and_names_the_key(self, paying, done, order):
        paying().run({"id": 1})
        with pytest.raises(EffectError, match=r"another shape.*key="):
            paying().run(order)
        assert done == [{"id": 1}]

    def test_missing_values_and_fractions_are_no_other_shape(self, paying, done):
        paying().map([{"sum": 10, "note": None}, {"sum": 10.5, "note": "a"}, {"sum": None, "note": "b"}], concurrency=1)
        assert len(done) == 3

    def test_letting_one_run_approves_the_shape_but_not_the_others_that_asked(self, paying, done):
        flow = paying()
        flow.run({"id": 1})
        for id in (1, 2):
            with pytest.raises(EffectError) as error:
                flow.run({"ID": id})
        follow(error, "--not-done")
        for id in (2, 3):
            flow.run({"ID": id})
        with pytest.raises(EffectError):
            flow.run({"ID": 1})
        assert done == [{"id": 1}, {"ID": 2}, {"ID": 3}]

    def test_the_key_that_it_names_resolves_it(self, paying, done):
        paying().run({"id": 1})
        rows = [{"id": 1, "note": ""}, {"id": 2, "note": ""}]
        assert all(ctx.error for ctx in paying().map(rows))
        assert not any(ctx.error for ctx in paying(by_id).map(rows))
        assert done == [{"id": 1}, rows[1]]

    def test_a_whole_step_is_settled_at_once(self, paying, done, path):
        paying().run({"id": 1})
        paying().map([{"ID": 2}, {"ID": 3}])
        assert main(["recording", "settle", "--step", "pay", str(path), "--not-done"]) == 0
        paying().map([{"ID": 2}, {"ID": 3}])
        assert len(done) == 3


def test_a_step_that_is_renamed_in_a_module_asks(path, done):
    def named(*names):
        flow = Flow(recording=path)
        for name in names:
            flow.step(lambda ctx: done.append(ctx.input), name=name, effect=True)
        return flow

    named("pay").run("a")
    with pytest.raises(EffectError, match=r"may be step 'pay'.*under a new name"):
        named("charge").run("a")
    named("charge").run("b")
    named("pay", "tip").run("a")
    assert done == ["a", "b", "a"]


class TestRecordsWithoutAnIdentity:
    @pytest.fixture
    def path(self, tmp_path):
        return Path(shutil.copy(Path(__file__).parent / "version1" / "unkeyed.jsonl", tmp_path))

    def test_a_late_key_repeats_none(self, paying, done):
        rows = [{"id": id, "note": ""} for id in (1, 2, 3)]
        assert [ctx.result for ctx in paying(by_id, name="short").map(rows)] == ["recorded", "recorded", "txn"]
        with pytest.raises(EffectError, match="cannot be matched"):
            paying(by_id, name="long").run({"id": 1})
        assert paying(by_id, name="long").run({"id": 1, "text": "x" * 300}).result == "recorded"
        assert done == rows[2:]

    def test_another_shape_asks(self, paying, done):
        for name, order in {"short": {"ID": 1}, "long": {"id": 1, "text": "x" * 300, "note": None}}.items():
            with pytest.raises(EffectError, match="another shape"):
                paying(name=name).run(order)
            paying(name=name).run({"id": 3})
        assert done == [{"id": 3}] * 2

    def test_one_record_stands_for_all_equal_calls_of_a_tool(self, path, done):
        order = tool(lambda item: done.append(item), name="order", effect=True)
        flow = Flow("pens", recording=path)
        flow.step(lambda ctx: [order("pen"), order("pen")], name="buy")
        assert (flow.run("a").result, done) == (["pen", "pen"], [])


class TestEffectId:
    @staticmethod
    def flow(**options):
        flow = Flow("orders")
        flow.step(lambda ctx: ctx.effect_id, name="pay", effect=True, **options)
        return flow

    @pytest.mark.filterwarnings("ignore:.*has no recording")
    def test_it_is_the_same_for_an_order_in_any_recording_or_none(self, path):
        flow = self.flow(key=by_id, each=lambda ctx: ["a", "a"])
        first = flow.run({"id": 1}).result
        assert flow.run({"id": 1, "note": ""}, recording=path).result == first
        assert len({*first, *flow.run({"id": 2}).result}) == 4

    def test_each_session_has_its_own(self):
        engine = FlowEngine(self.flow())
        assert len({engine.run("orders", "Hello").context["pay"] for _ in range(2)}) == 2

    def test_outside_an_effect_there_is_none(self):
        with pytest.raises(ValueError, match="outside an effect"):
            _ = FlowContext().effect_id


def test_an_effect_that_was_allowed_to_run_is_no_longer_listed_as_unsettled(capsys):
    flow = Flow("shop", recording="calls.db")
    flow.step(lambda ctx: "paid", name="pay", effect=True)
    flow.run({"id": 1})
    with pytest.raises(EffectError, match="new field"):
        flow.run({"id": 2, "gift": True})
    assert main(["recording", "settle", "--step", "pay", "calls.db", "--not-done"]) == 0
    assert main(["recording", "show", "calls.db"]) == 0
    assert "to settle" not in capsys.readouterr().out
