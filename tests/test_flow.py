import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import BaseModel

import flownb
from flownb import Done, Flow, FlowContext, FlownbError, NotRecorded, Recording, StepError, tool
from tests.support.server import status


class Order(BaseModel):
    item: str
    qty: int


def test_the_designs_example_runs(server):
    orders = Flow("orders", provider="openai:gpt-5-mini")
    orders.prompt("understand", "Read this order: {{ input }}", output=Order)

    @orders.step
    def in_stock(ctx: FlowContext) -> bool:
        return ctx.get("understand", Order).qty <= 5

    @orders.step(when=lambda ctx: ctx["in_stock"], effect=True)
    def pay(ctx: FlowContext) -> str:
        return f"txn-{ctx['understand'].qty}"

    server.say({"item": "watch", "qty": 3})
    ctx = orders.run("3 blue watches please")
    assert orders.steps == ["understand", "in_stock", "pay"]
    assert dict(ctx.results) == {"understand": Order(item="watch", qty=3), "in_stock": True, "pay": "txn-3"}
    assert server.prompts == ["Read this order: 3 blue watches please"]


def test_step_gives_the_function_back_unchanged():
    def double(ctx):
        return ctx.input * 2

    flow = Flow()
    assert flow.step(double) is double
    assert flow.step(name="again")(double) is double
    assert (flow.name, flow.steps, double(FlowContext(2))) == ("flow", ["double", "again"], 4)


@pytest.mark.parametrize("name", ["input", "item", "result", "trail", "config", "ctx", "a b", "1st", "", "if", 3])
def test_a_bad_name_is_refused(name):
    with pytest.raises(ValueError, match="cannot name a step"):
        Flow().step(lambda ctx: 1, name=name)


def test_a_repeated_name_is_refused_and_the_first_step_stays():
    flow = Flow()
    flow.step(lambda ctx: 1, name="a")
    with pytest.raises(ValueError, match="already has a step 'a'"):
        flow.prompt("a", "Hi")
    assert flow.run().result == 1


def test_an_empty_flow_does_not_run():
    with pytest.raises(ValueError, match="no steps"):
        Flow().run()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"wen": bool}, TypeError, "Did you mean 'when'"),
        ({"when": True}, ValueError, "when must be a function"),
        ({"each": [1]}, ValueError, "each must be a function"),
        ({"fallback": "sorry"}, ValueError, "fallback must be a function"),
        ({"effect": True, "fallback": bool}, ValueError, "takes no fallback"),
        ({"provider": "gpt-4o"}, ValueError, "openai:gpt-4o"),
    ],
)
def test_a_wrong_option_is_refused_where_the_step_is_defined(options, error, message):
    flow = Flow()
    with pytest.raises(error, match=message):
        flow.step(lambda ctx: 1, name="a", **options)
    assert flow.steps == []


def test_a_python_steps_output_is_validated():
    flow = Flow()
    flow.step(lambda ctx: ctx.input, name="order", output=Order)
    assert flow.run({"item": "watch", "qty": "3"}).result == Order(item="watch", qty=3)
    with pytest.raises(StepError, match="not a valid Order: qty"):
        flow.run({"item": "watch"})


def test_the_runs_config_overlays_the_flows():
    flow = Flow(config={"tone": "warm", "vip": False})
    flow.step(lambda ctx: dict(ctx.config), name="seen")
    assert flow.run(config={"vip": True}).result == {"tone": "warm", "vip": True}
    assert flow.run().result == {"tone": "warm", "vip": False}
    with pytest.raises(ValueError, match="must be a dict"):
        flow.run(config="vip")


def test_a_pin_takes_the_place_of_its_step(server):
    flow = Flow(provider=server.provider())
    flow.prompt("kind", "{{ input }}")
    flow.step(lambda ctx: ctx["kind"].upper(), name="loud")
    ctx = flow.run("x", pins={"kind": "refund"})
    assert (ctx.result, list(ctx.to_frame().status), server.count) == ("REFUND", ["pinned", "ok"], 0)
    with pytest.raises(ValueError, match="Did you mean 'kind'"):
        flow.run("x", pins={"knd": 1})


def test_run_step_gives_one_steps_value_on_a_context_built_by_hand(server):
    flow = Flow(config={"tone": "warm"}, provider=server.provider())
    flow.step(lambda ctx: 1 / 0, name="kind")
    flow.prompt("reply", "{{ config.tone }} {{ kind }} {{ input }}")
    flow.step(lambda ctx: 1, name="never", when=lambda ctx: False)
    ctx = FlowContext("hi", {"kind": "refund"})
    assert flow.run_step("reply", ctx) == "echo: warm refund hi"
    assert flow.run_step("reply", FlowContext("hi", {"kind": "refund"}, provider="none")) is None
    assert flow.run_step("never", ctx) is None
    assert list(ctx.results) == ["kind"]


def test_a_step_run_alone_sees_no_later_result():
    flow = Flow()
    for name in "abc":
        flow.step(lambda ctx: list(ctx.results), name=name)
    assert flow.run_step("b", flow.run()) == ["a"]


def test_a_flow_runs_from_many_threads_at_once():
    flow = Flow()
    flow.step(lambda ctx: [ctx.input], name="a")
    flow.step(lambda ctx: ctx["a"] * 2, name="b")
    flow.step(lambda ctx: ctx.item + 1, name="c", each=lambda ctx: ctx["b"])
    with ThreadPoolExecutor(8) as pool:
        assert [ctx.result for ctx in pool.map(flow.run, range(200))] == [[n + 1] * 2 for n in range(200)]


def test_run_refuses_a_chat_step_unless_it_is_pinned():
    flow = Flow()
    flow.chat("name", "Ask for the name.")
    with pytest.raises(StepError, match="FlowEngine"):
        flow.run("Hi")
    assert flow.run("Hi", pins={"name": "Ada"}).result == "Ada"


def test_run_refuses_done():
    flow = Flow()
    flow.step(lambda ctx: Done(1), name="a")
    with pytest.raises(StepError, match="only in a conversation"):
        flow.run()


def test_flownbs_errors_share_a_base():
    names = ("StepError", "NotRecorded", "BudgetExceeded", "EffectError", "AccessError")
    assert all(issubclass(getattr(flownb, name), FlownbError) for name in names)


def test_importing_flownb_and_running_python_steps_loads_no_heavy_library():
    code = """
import sys, flownb
flow = flownb.Flow(provider="openai:gpt-5-mini")
flow.step(lambda ctx: [ctx.input], name="a")
assert flow.run(1).trail() == "a → [1]"
heavy = "IPython ipywidgets pandas numpy openai pydantic yaml jinja2 genai_prices sqlite3 asyncio tqdm"
print([name for name in heavy.split() if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


class TestFlowsThatCallFlows:
    @pytest.fixture
    def inner(self):
        flow = Flow("inner")
        flow.prompt("vote", "Vote on {{ input }}")
        return flow

    def test_the_inner_flow_uses_the_outer_provider_and_recording_and_its_calls_count(self, server, inner):
        outer = Flow("outer", provider=server.provider(), recording="r.db")
        outer.step(lambda ctx: [inner.run("x").result for _ in range(3)], name="votes")
        server.say("A", "B", "C")
        first, second = outer.run(), outer.run()
        assert first.result == second.result == ["A", "B", "C"]
        assert [call.replayed for call in first.calls("votes") + second.calls("votes")] == [False] * 3 + [True] * 3
        assert server.count == 3

    def test_inner_runs_under_each_keep_their_own_answers(self, server, inner):
        outer = Flow("outer", provider=server.provider(), recording="r.db")
        outer.step(lambda ctx: inner.run("x").result, name="votes", each=lambda ctx: range(5))
        server.say(*"ABCDE")
        first = outer.run().result
        assert (sorted(first), outer.run().result, server.count) == (list("ABCDE"), first, 5)

    def test_an_inner_run_that_is_tried_again_replays_on_the_first_try(self, server, inner):
        outer = Flow("outer", provider=server.provider(), recording="r.db")
        outer.step(lambda ctx: inner.run("x").result, name="vote", fallback=lambda ctx: inner.run("x").result)
        server.say(status(400), "A", "B")
        assert (outer.run().result, outer.run().result, server.count) == ("A", "A", 2)

    def test_an_offline_outer_run_takes_the_inner_flow_offline(self, server):
        inner = Flow("inner", provider=server.provider())
        inner.prompt("reply", "Hi")
        outer = Flow("outer")
        outer.step(lambda ctx: inner.run().result, name="a")
        assert (outer.run(provider="none").result, server.count) == (None, 0)
        assert outer.run().result == "echo: Hi"

    def test_an_inner_failure_fails_the_outer_step(self):
        inner, outer = Flow("inner"), Flow("outer")
        inner.step(lambda ctx: 1 / 0, name="divide")
        outer.step(lambda ctx: inner.run(), name="a")
        with pytest.raises(StepError, match=r"'a'.*'divide'.*ZeroDivisionError") as caught:
            outer.run()
        assert (caught.value.step, caught.value.__cause__.step) == ("a", "divide")

    def test_replay_holds_inside_an_inner_flow_that_wants_no_recording(self, server, inner):
        outer = Flow("outer", provider=server.provider(), recording=Recording("r.db", mode="replay"))
        outer.step(lambda ctx: inner.run("x", recording=False), name="a", fallback=lambda ctx: "hidden")
        with pytest.raises(NotRecorded):
            outer.run()
        assert server.count == 0

    def test_an_inner_effect_happens_once(self):
        sent = []
        send = tool(lambda to: sent.append(to), name="send", effect=True)
        inner, outer = Flow("inner"), Flow("outer", recording="r.db")
        inner.step(lambda ctx: send(ctx.input), name="notify")
        outer.step(lambda ctx: inner.run(ctx.input).result, name="a")
        for name in ("Ada", "Ada", "Bo"):
            outer.run(name)
        assert sent == ["Ada", "Bo"]


def test_a_chat_step_cannot_be_an_effect():
    with pytest.raises(ValueError, match="Give it an effect tool"):
        Flow().chat("talk", "Help", effect=True)
