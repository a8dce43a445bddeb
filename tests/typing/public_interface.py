"""A user's program, as a type checker sees it. mypy checks this file, and nothing runs it.

A `type: ignore` marks a mistake that must be caught: strict mypy fails on one that is not needed.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal, assert_type

import pandas as pd
from pydantic import BaseModel

import flownb
from flownb import (
    Batch,
    Call,
    Comparison,
    Estimate,
    Event,
    FallbackProvider,
    Flow,
    FlowContext,
    FlowEngine,
    FlownbError,
    Judge,
    LearnedProvider,
    MCPTools,
    NotDone,
    OpenAIProvider,
    Provider,
    ProviderAdapter,
    ProviderError,
    RateLimited,
    Recording,
    Reply,
    Request,
    RunLog,
    StepError,
    Tracing,
    Turn,
    Usage,
    tool,
)
from flownb.notebook import examples_frame


class Order(BaseModel):
    qty: int


class Shouting(Provider):
    recording_key = "shouting"
    price = (0, 0)

    def complete(self, request: Request) -> Reply:
        return Reply(request.messages[-1]["content"].upper(), usage=Usage(1, 1, cache_write_1h_tokens=0, speed="fast"))


class Patient(ProviderAdapter):
    def complete(self, request: Request) -> Reply:
        try:
            return super().complete(request)
        except RateLimited:
            return super().complete(replace(request, params={"service_tier": "flex"}))


def listen(event: Event) -> None:
    assert_type(event.step, str | None)
    assert_type(event.context, FlowContext)
    assert event.kind != "step_ended"  # type: ignore[comparison-overlap]


@tool
def stock_of(item: str) -> int:
    return 5


@tool(effect=True)
def notify(to: str) -> str:
    return to


flow = Flow("orders", provider=Patient(OpenAIProvider("a-model")), recording=Recording("r.db"), listeners=[listen])
flow.prompt("order", "Read {{ input }}", output=Order, tools=[stock_of], each=lambda ctx: range(2))


@flow.step
def asks(ctx: FlowContext) -> bool:
    assert_type(ctx.get("order", Order), Order)
    assert_type(ctx.input_as(str), str)
    assert_type(ctx.llm.ask("Hi", provider=Shouting()), str)
    assert_type(ctx.llm.extract(list[Order], "Hi", retries=1), list[Order])
    assert_type(ctx.llm.embed(["Hi"]), list[list[float]])
    ctx.llm.extract(Literal["calm", "angry"], "Hi")
    ctx.llm.extract(Order, "Hi", retrys=1)  # type: ignore[call-overload]
    return True


@flow.step(effect=True, key=lambda ctx: ctx.input["id"])
def refund(ctx: FlowContext) -> str:
    if not ctx.input["paid"]:
        raise NotDone("Nothing was paid.")
    return ctx.effect_id


@flow.step(when=lambda ctx: ctx["asks"], effect=True)
async def pays(ctx: FlowContext) -> str:
    return "paid"


async def decorators_leave_a_function_as_it_is(ctx: FlowContext) -> None:
    assert_type(asks(ctx), bool)
    assert_type(await pays(ctx), str)
    assert_type(stock_of("watch"), int)
    assert_type(notify("Ada"), str)


def results_have_types(table: pd.DataFrame) -> None:
    ctx = assert_type(flow.run("3 watches", provider="none"), FlowContext)
    assert_type(ctx.results, Mapping[str, Any])
    call = assert_type(ctx.calls()[0], Call)
    assert_type((call.request, call.reply.text, call.cost), tuple[Request, str | None, float | None])
    batch = assert_type(flow.map(table, column="text", budget=1), Batch)
    assert_type((batch.frame, batch[0], batch.usage.cost), tuple[pd.DataFrame, FlowContext, float | None])
    assert_type(assert_type(flow.estimate(["a"]), Estimate).new_calls, int)
    assert_type(flow.estimate(["a"], defer=True, rpm=500, tpm=1e5).cost_range, tuple[float, float] | None)
    assert_type(assert_type(flow.compare(table, {"a": "none"}, expected="team"), Comparison).summary, pd.DataFrame)
    assert_type(assert_type(flow.learn(table, column="text", agree=0.9), LearnedProvider).share, float)
    assert_type(assert_type(flow.improve(table, expected="team", budget=1), flownb.Improvement).better, bool)
    flow.prompt("shown", "Hi", shots=flownb.Shots([("Hi", "Hello")], k=1))
    flow.prompt("short", "{{ items }}", fold=lambda ctx: flownb.chunks(ctx.input, 100), size=200)
    flow.prompt("picked", "Hi", choices=lambda ctx: ["a", "b"])
    with FlowEngine([flow], store=":memory:") as engine:
        assert_type(assert_type(engine.run("orders", "Hi"), Turn).reply, str)


async def other_ways_to_run_have_types(table: pd.DataFrame) -> None:
    assert_type(await flow.arun("Hi", until="order"), FlowContext)
    batch = assert_type(await flow.amap(["a"], provider=FallbackProvider("none", Shouting())), Batch)
    assert_type(next(flow.stream("Hi")), Event)
    assert_type(await anext(flow.astream("Hi")), Event)
    assert_type(next(flow.imap(["a"])), FlowContext)
    batch.save("out.xlsx")
    batch.shares("label.team", right=table["team"], shuffled=True).plot().set_title("Teams")
    flow.score("label.team", lambda result, expected: result == expected, blank="none")
    flow.compare(table, {"before": batch, "now": "none"}, score=Judge("It is polite."))
    assert_type(examples_frame(), pd.DataFrame)
    Flow().step(lambda ctx: 1, name="listed", cache=True, depends=["data/*.csv", 2])
    Flow().prompt("computed", "Hi", depends=lambda ctx: [ctx.input])
    Flow(listeners=[RunLog("runs.jsonl")])
    Flow(listeners=[Tracing()]).prompt("agent", "Hi", tools=[MCPTools("python server.py")], rounds=3, parallel=True)
    Flow().prompt("agent", "Hi", tools=MCPTools("python server.py", prefix="docs_"))


def errors_have_types(failed: StepError, limited: RateLimited) -> tuple[FlownbError, ProviderError]:
    assert_type(failed.context, FlowContext)
    return failed, limited


def mistakes_are_caught(ctx: FlowContext) -> None:
    flownb.Flwo()  # type: ignore[attr-defined]
    flow.prompt("a", "Hi", efect=True)  # type: ignore[call-arg]
    flow.map(["a"], budget="1")  # type: ignore[arg-type]
    flow.run(recording=True)  # type: ignore[arg-type]
    Recording("r.db", mode="replays")  # type: ignore[arg-type]
    stock_of(3)  # type: ignore[arg-type]
    ctx.results["order"] = None  # type: ignore[index]
