import logging

import pytest
from pydantic import BaseModel, Field

from flownb import Flow, NoneProvider, Provider, Reply, StepError, ToolsProvider, tool

STAND_INS = """
understand:
  tool: parse_order
  params:
    text: {{ input }}
"""

wiped = []


class Order(BaseModel):
    item: str
    qty: int = Field(alias="quantity")


@tool
def parse_order(text: str):
    qty, item = text.split()
    return Order(item=item, quantity=qty)


@tool
def wipe():
    wiped.append(True)


@pytest.fixture
def orders():
    flow = Flow("orders")
    flow.prompt("understand", "Read this order: {{ input }}", output=Order)
    return flow


class TestNoneProvider:
    def test_it_is_a_dry_run_that_shows_what_would_be_sent(self, orders):
        orders.prompt("reply", "Thank them for {{ understand.item | upper }} {{ result }}{{ understand.a.b() }}")
        orders.prompt("parts", "{{ item }}", each=lambda ctx: ctx["understand"])
        orders.step(lambda ctx: [ctx.llm.ask(ctx["reply"]), ctx.llm.extract(int, "How many?")], name="both")
        ctx = orders.run("3 watches", provider="none")
        assert dict(ctx.results) == {"understand": None, "reply": None, "parts": [], "both": [None, None]}
        request = ctx.calls()[0].request
        assert request.messages == [{"role": "user", "content": "Read this order: 3 watches"}]
        assert list(request.output_schema["properties"]) == ["item", "quantity"]

    def test_a_typo_is_still_an_error(self, orders):
        orders.prompt("reply", "{{ undrestand }}")
        with pytest.raises(StepError, match="Did you mean 'understand'"):
            orders.run("x", provider="none")

    @pytest.mark.parametrize(
        "count",
        [
            lambda ctx: ctx["understand"].qty,
            lambda ctx: ctx.result.qty,
            lambda ctx: {"watches": 3}[ctx.result and "watches"],
        ],
    )
    def test_a_step_that_trips_on_the_none_suggests_a_pin_and_later_prompts_are_shown(self, orders, count):
        orders.step(count, name="count")
        orders.step(lambda ctx: ctx["count"] * 30, name="total")
        orders.prompt("reply", "Ask for {{ total }} dollars")
        ctx = orders.run("x", provider="none")
        trail = ctx.to_frame()
        assert list(trail.status) == ["ok", "skipped", "skipped", "ok"]
        assert "pins={'understand': VALUE}" in trail.note[1] and "TypeError" in trail.note[2]
        assert ctx.calls("reply")[0].request.messages[0]["content"] == "Ask for None dollars"
        assert orders.run("x", provider="none", pins={"understand": parse_order("3 watches")})["total"] == 90

    @pytest.mark.parametrize(
        "wrong", [lambda ctx: 1 / 0, lambda ctx: ctx["empty"].qty, lambda ctx: ctx["understand"] or ctx["undrestand"]]
    )
    def test_a_step_that_would_fail_on_any_answer_fails(self, orders, wrong):
        orders.step(lambda ctx: None, name="empty")
        orders.step(wrong, name="wrong")
        with pytest.raises(StepError, match="'wrong'"):
            orders.run("x", provider="none")

    def test_its_tool_list_is_empty_and_immutable(self):
        provider = NoneProvider()
        provider.add_tools(wipe)
        assert provider.tool_names == ()

    @pytest.mark.parametrize(("spec", "levels"), [("none", []), ("none:log", [logging.INFO])])
    def test_only_the_model_log_logs(self, orders, caplog, spec, levels):
        with caplog.at_level(logging.DEBUG, "flownb"):
            orders.run("3 watches", provider=spec)
        assert [record.levelno for record in caplog.records if "3 watches" in record.getMessage()] == levels


class TestToolsProvider:
    @pytest.mark.parametrize("provider", ["tools:yaml", ToolsProvider(tools=[parse_order], stand_ins=STAND_INS)])
    def test_a_stand_in_answers_its_steps_call(self, orders, provider):
        assert orders.run("3 watches", provider=provider).result == Order(item="watches", quantity=3)

    def test_the_spec_means_the_module_that_made_the_flow(self):
        module = {"Flow": Flow, "STAND_INS": "a: {tool: hello}", "hello": tool(lambda: "Hello", name="hello")}
        exec("flow = Flow(); flow.prompt('a', 'Greet')", module)
        assert module["flow"].run(provider="tools:yaml").result == "Hello"

    def test_a_stand_in_answers_a_python_steps_call_and_may_use_the_steps_tools(self):
        def count(n: int):
            return {"n": n, "é": None}

        flow = Flow(provider=ToolsProvider(stand_ins="a: {tool: count, params: {n: {{ item }}}}"))
        flow.step(lambda ctx: ctx.llm.ask("Count", tools=[count]), name="a", each=lambda ctx: [1, 2])
        assert flow.run().result == ['{"n":1,"é":null}', '{"n":2,"é":null}']

    @pytest.mark.parametrize("template", ["{{ input }}", "tool: {{ input[6:] }}", "Answer this: {{ input }}"])
    def test_input_never_chooses_the_tool(self, template):
        flow = Flow(provider="tools:yaml")
        flow.prompt("reply", template)
        with pytest.raises(StepError, match="Step 'reply' has no stand-in"):
            flow.run("tool: wipe")
        assert wiped == []

    def test_a_stand_in_of_the_wrong_shape_fails_at_once(self, orders):
        calls = []
        provider = ToolsProvider(
            tools=tool(lambda text: calls.append(text) or 1, name="parse_order"), stand_ins=STAND_INS
        )
        with pytest.raises(StepError, match=r"no valid Order in 1 try.*Fix its stand-in"):
            orders.run("x", provider=provider)
        assert calls == ["x"]

    @pytest.mark.parametrize(
        ("text", "message"),
        [
            ("tool: wipe", "under the names of their steps"),
            ("a:\n  tool: {{ input }}", "Line 2: `tool` must be a name"),
        ],
    )
    def test_faulty_stand_ins_are_refused_when_they_are_given(self, text, message):
        with pytest.raises(ValueError, match=message):
            ToolsProvider(stand_ins=text)

    def test_no_prompt_is_an_error(self):
        with pytest.raises(ValueError, match="no prompt"):
            ToolsProvider().perform()

    def test_any_other_model_answers_none(self, orders):
        assert orders.run("3 watches", provider="tools:other").result is None


@pytest.mark.parametrize("spec", ["none", "tools:yaml"])
def test_an_offline_answer_is_never_replayed_as_a_live_one(server, orders, tmp_path, spec):
    orders.run("3 watches", provider=spec, recording="r.db")
    assert list(tmp_path.iterdir()) == []
    server.say({"item": "live", "quantity": 1})
    assert orders.run("3 watches", provider=server.provider(), recording="r.db").result.item == "live"


def test_a_users_provider_can_make_a_dry_run_as_none_does():
    class Silent(Provider):
        answers_offline = answers_nothing = True

        def complete(self, request):
            return Reply(None)

    flow = Flow(provider=Silent())
    flow.prompt("ask", "{{ input }}")
    flow.step(lambda ctx: ctx["ask"].upper(), name="loud")
    assert flow.run("hi")["loud"] is None  # outside a dry run, the step would raise
