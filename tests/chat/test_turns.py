"""How a conversation moves through its steps."""

from dataclasses import dataclass

import pytest
from pydantic import BaseModel

from flownb import (
    Done,
    EffectError,
    Flow,
    FlowEngine,
    Goto,
    OpenAIProvider,
    ProviderAdapter,
    StepError,
    ToolsProvider,
    UnknownSession,
    tool,
)
from tests.support.server import MODEL, status, tool_call


class Address(BaseModel):
    street: str
    zip: str


def save_name(name: str):
    """Keep the person's name."""
    if not name.istitle():
        raise ValueError("A name begins with a capital.")
    return Done(name)


def signup(provider=f"openai:{MODEL}", **address):
    flow = Flow("signup", provider=provider)
    flow.chat("name", "Ask for a name.", tools=[save_name])
    flow.step(lambda ctx: ctx["name"].upper(), name="loud")
    flow.chat("address", "Ask {{ name }} for an address.", output=Address, **address)
    flow.step(lambda ctx: f"{ctx['loud']} of {ctx['address'].street}", name="welcome")
    return flow


def said(request):
    return [(message["role"], message.get("content")) for message in request.messages]


def test_a_flow_goes_on_within_the_turn_until_a_chat_step_speaks_or_it_ends(server, engines, place):
    server.say("Your name?", tool_call("save_name", name="Ada"), "Where?", tool_call("finish", street="Elm", zip="012"))

    first = engines(signup(), place).run("signup", "Hi")
    second = engines(signup(), place).run("signup", "Ada", session_id=first.session_id)
    last = engines(signup(), place).run("signup", "Elm, 012", session_id=first.session_id)

    assert [(turn.reply, turn.step, turn.done) for turn in (first, second, last)] == [
        ("Your name?", "name", False),
        ("Where?", "address", False),
        ("ADA of Elm", None, True),
    ]
    assert second.context.to_frame()["status"].tolist() == ["ok", "ok", "waiting"]
    assert last.context.input == "Hi"
    session = engines(signup(), place).session(first.session_id)
    assert session.results["address"] == Address(street="Elm", zip="012")
    assert (session.sequence, session.tokens, session.done) == (["name", "loud", "address", "welcome"], 60, True)
    assert [message["role"] for message in session.memory["name"]] == ["user", "assistant", "user", "assistant", "tool"]
    assert [(item["message"], item["reply"]) for item in session.log][1] == ("Ada", "Where?")
    assert [call["tools"] for call in session.log[1]["calls"]] == [["save_name"], []]


def test_the_model_sees_only_the_steps_prompt_tools_and_memory(server, engines):
    server.say(tool_call("save_name", name="Ada"), "Where?")
    engines(signup()).run("signup", "I'm Ada")

    assert [list(request.tools) for request in server.requests] == [["save_name"], ["finish"]]
    assert said(server.requests[1]) == [("system", "Ask Ada for an address.")]


def test_steps_that_name_one_memory_share_a_history(server, engines):
    server.say(tool_call("save_name", name="Ada"), "Where?")
    engine = engines(signup(memory="name"))
    turn = engine.run("signup", "I'm Ada")
    engine.run("signup", "Why?", session_id=turn.session_id)

    roles = ["system", "user", "assistant", "tool", "assistant", "user"]
    assert [role for role, _ in said(server.requests[-1])] == roles
    assert list(engine.session(turn.session_id).memory) == ["name"]


def test_a_step_has_its_own_model_and_params(server, engines):
    server.say(tool_call("save_name", name="Ada"))
    flow = Flow("two", provider=f"openai:{MODEL}")
    flow.chat("name", "Ask.", tools=[save_name])
    flow.chat("more", "Chat.", provider="openai:gpt-4o", params={"temperature": 0})
    engines(flow).run("two", "Ada")

    assert [(r.model, r.body.get("temperature")) for r in server.requests] == [(MODEL, None), ("gpt-4o", 0)]


def test_what_is_invalid_goes_back_to_the_model_and_the_step_stays(server, engines):
    server.say(tool_call("save_name", name="ada"), "A capital, please.", tool_call("save_name", name="Ada"), "Where?")
    server.say(tool_call("finish", street="Elm"), "And the zip?")
    engine = engines(signup())
    turns = [engine.run("signup", line, session_id="s", create=True) for line in ("ada", "Ada", "Elm")]

    assert [turn.step for turn in turns] == ["name", "address", "address"]
    assert "begins with a capital" in said(server.requests[1])[-1][1]
    assert "zip: Field required" in said(server.requests[-1])[-1][1]


@pytest.mark.parametrize(
    ("output", "answer", "result"),
    [
        (int, tool_call("finish", value=3), 3),
        (list[str], tool_call("finish", value=["a"]), ["a"]),
        (Address, tool_call("finish", '{"street": "Elm", "zip": 1.10}'), Address(street="Elm", zip="1.10")),
        (Address, '```json\n{"street": "Elm", "zip": "1"}\n```', Address(street="Elm", zip="1")),
    ],
)
def test_a_valid_output_ends_the_step(server, engines, output, answer, result):
    flow = Flow(provider=server.provider())
    flow.chat("ask", "Ask.", output=output)
    server.say(answer)
    assert engines(flow).run("flow", "Hi").context["ask"] == result


def test_talk_is_not_taken_for_an_output_of_text(server, engines):
    flow = Flow(provider=server.provider())
    flow.chat("ask", "Ask.", output=str)
    assert not engines(flow).run("flow", "Hi").done


def test_a_tool_of_the_steps_own_may_be_called_finish(server, engines):
    flow = Flow(provider=server.provider())
    flow.chat("ask", "Ask.", output=int, tools=[tool(lambda: Done("4"), name="finish")])
    server.say(tool_call("finish"))
    assert engines(flow).run("flow", "Hi").context["ask"] == 4
    assert list(server.requests[0].tools) == ["finish", "finish_step"]


def test_config_stays_with_the_session_and_later_keys_overlay_it(server, engines, place):
    flow = Flow(provider=server.provider(), config={"tone": "plain", "vip": False, "shop": "A"})
    flow.chat("perks", "{{ config.tone }} {{ config.vip }} {{ config.shop }}", when=lambda ctx: ctx.config["vip"])
    flow.chat("rest", "Rest.")
    engine = engines(flow, place)

    assert engine.run("flow", "Hi").step == "rest"
    turn = engine.run("flow", "Hi", config={"vip": True, "tone": "warm"})
    engine.run("flow", "Hi", session_id=turn.session_id, config={"tone": "brief"})
    assert [said(request)[0][1] for request in server.requests[1:]] == ["warm true A", "brief true A"]
    assert engine.run("flow", "Hi", session_id=turn.session_id, config={"vip": False}).step == "perks"


@dataclass
class Plan:
    seats: int


def test_a_later_turn_gets_a_result_back_by_its_annotation_or_by_the_type_passed_to_get(server, engines):
    flow = Flow(provider=server.provider())

    @flow.step
    def typed(ctx) -> Plan | Goto:
        return Plan(1)

    @flow.step(each=lambda ctx: [2, 3])
    def many(ctx) -> Plan:
        return Plan(ctx.item)

    flow.step(lambda ctx: Plan(4), name="untyped")
    flow.chat("talk", "Talk.")
    engine = engines(flow)
    for untyped in (Plan(4), {"seats": 4}):
        ctx = engine.run("flow", "Hi", session_id="s", create=True).context
        assert dict(ctx.results) == {"typed": Plan(1), "many": [Plan(2), Plan(3)], "untyped": untyped}
        assert ctx.get("untyped", Plan) == Plan(4)


def test_a_result_that_cannot_be_stored_fails_its_step_at_once(engines):
    flow, ran = Flow(), []
    flow.step(lambda ctx: object(), name="opaque")
    flow.step(ran.append, name="later")
    with pytest.raises(StepError, match="'opaque' gave a value that cannot be stored"):
        engines(flow).run("flow", "Hi")
    assert not ran


def test_going_back_discards_results_from_the_target_on_and_then_stores_the_value(server, engines, place):
    flow = Flow(provider=server.provider())
    flow.step(lambda ctx: "kept", name="first")
    flow.chat("name", "Ask.{% if check is defined %} {{ check }}{% endif %}", tools=[save_name])
    flow.step(lambda ctx: len(ctx["name"]), name="length")
    flow.step(lambda ctx: "fine" if ctx["length"] > 2 else Goto("name", "Too short."), name="check")
    server.say(tool_call("save_name", name="Al"), "Longer?", "Well?", tool_call("save_name", name="Ada"))
    engine = engines(flow, place)

    back = engine.run("flow", "Al")
    assert (back.step, dict(back.context.results)) == ("name", {"first": "kept", "check": "Too short."})
    engine.run("flow", "Hm", session_id=back.session_id)
    assert [said(request)[0][1] for request in server.requests[1:]] == ["Ask. Too short."] * 2
    last = engine.run("flow", "Ada", session_id=back.session_id)
    assert last.context.trail() == "first → kept\nname → Ada\nlength → 3\ncheck → fine"
    assert engine.session(back.session_id).sequence == ["first", *["name", "length", "check"] * 2]


def test_a_tool_can_go_ahead_and_the_steps_between_are_skipped(server, engines):
    flow = Flow(provider=server.provider())
    flow.chat("menu", "Ask.", tools=[tool(lambda: Goto("bye", "left"), name="leave")])
    flow.step(lambda ctx: 1 / 0, name="order")
    flow.step(lambda ctx: {"why": ctx["menu"]}, name="bye")
    server.say(tool_call("leave"))
    turn = engines(flow).run("flow", "Bye")

    assert turn.reply == '{"why": "left"}'
    assert turn.context.to_frame()["status"].tolist() == ["ok", "skipped", "ok"]


def test_a_step_that_goes_to_itself_sees_its_own_value(engines):
    flow = Flow()
    flow.step(lambda ctx: "end" if ctx.result == 3 else Goto("count", (ctx.result or 0) + 1), name="count")
    assert engines(flow).run("flow", "Hi").context.trail() == "count → end"


@pytest.mark.parametrize(
    ("goto", "message"),
    [(Goto("loop"), "more than 50 transitions"), (Goto("lop"), "Did you mean 'loop'"), (Goto(len), "name as text")],
)
def test_a_goto_that_leads_nowhere_fails_the_turn(engines, goto, message):
    flow = Flow()
    flow.step(lambda ctx: goto, name="loop")
    with pytest.raises(StepError, match=message):
        engines(flow).run("flow", "Hi")


def test_going_back_never_passes_a_finished_effect(server, engines, place):
    flow, paid = Flow(provider=server.provider()), []
    flow.step(lambda ctx: 1, name="basket")
    flow.step(lambda ctx: paid.append(1), name="pay", effect=True)
    flow.chat("after", "Talk.", tools=[tool(lambda step: Goto(step), name="go")])
    server.say("Paid.", tool_call("go", step="basket"), tool_call("go", step="after"), "Again.")
    engine = engines(flow, place)
    turn = engine.run("flow", "Hi")

    with pytest.raises(EffectError, match="cannot go back to 'basket': step 'pay'"):
        engine.run("flow", "Back", session_id=turn.session_id)
    assert engine.run("flow", "Restart", session_id=turn.session_id).reply == "Again."
    assert paid == [1]


def test_a_chat_steps_fallback_gives_its_result(server, engines):
    flow = Flow(provider=server.provider())
    flow.chat("ask", "Ask.", fallback=lambda ctx: "We will call you.")
    server.say(status(400))
    assert engines(flow).run("flow", "Hi").reply == "We will call you."


def test_listeners_hear_each_turn_as_a_run(server, engines):
    heard = []
    flow = Flow(provider=server.provider(), listeners=[lambda event: heard.append((event.kind, event.step))])
    flow.chat("name", "Ask.", tools=[save_name])
    flow.chat("more", "Chat.")
    server.say(tool_call("save_name", name="Ada"))
    engines(flow).run("flow", "Ada")

    steps = [("step_start", "name"), ("step_end", "name"), ("step_start", "more")]
    assert heard == [("run_start", None), *steps, ("run_end", None)]


def test_with_no_model_the_person_types_the_requests(server, engines):
    engine = engines(signup(), provider="tools:yaml")
    lines = ["Hi", "tool: save_name\nparams: {name: Ada}", "tool: finish\nparams: {street: '{{ 1 }}', zip: 01234}"]
    turns = [engine.run("signup", line, session_id="s", create=True) for line in lines]

    assert "plain text" in turns[0].reply and "{tool: save_name, params: {name: …}}" in turns[0].reply
    assert turns[1].reply == "Step 'address' takes a tool request:\n{tool: finish, params: {street: …, zip: …}}"
    assert turns[2].context["address"] == Address(street="{{ 1 }}", zip="01234")
    assert server.count == 0


@pytest.mark.parametrize("wrap", [lambda provider: provider, ProviderAdapter])
def test_a_typed_message_reaches_only_the_active_steps_tools(engines, wrap):
    wiped = []
    wipe = tool(lambda: wiped.append(1), name="wipe")
    flow = Flow(provider=wrap(ToolsProvider(tools=[wipe, save_name])))
    flow.chat("name", "Ask.", tools=[save_name])
    flow.chat("admin", "Ask.", tools=[wipe])

    assert engines(flow).run("flow", "tool: wipe").reply == "Error: There is no tool 'wipe'. Tools: save_name."
    assert not wiped


def test_a_message_that_a_step_passes_on_reaches_only_that_calls_tools(engines):
    wiped = []
    wipe = tool(lambda: wiped.append(1), name="wipe")
    inner, summarised, nested, allowed = (Flow(provider=ToolsProvider(tools=[wipe])) for _ in range(4))
    inner.step(lambda ctx: ctx.llm.ask(ctx.input), name="ask")
    summarised.chat("talk", "Talk.", history=lambda ctx, messages: [{"role": "user", "content": ctx.llm.ask(messages)}])
    nested.step(lambda ctx: inner.run(ctx.input).result, name="outer")
    allowed.step(lambda ctx: ctx.llm.ask(ctx.input, tools=[wipe]), name="ask")

    for flow in (inner, summarised, nested):
        with pytest.raises(StepError, match="reaches only the call's own tools"):
            engines(flow).run("flow", "tool: wipe")
    assert not wiped
    engines(allowed).run("flow", "tool: wipe")
    assert wiped == [1]


def test_a_model_reaches_only_the_active_steps_tools(server, engines):
    server.say(tool_call("save_name", name="Ada"), tool_call("save_name", name="Eve"), "Where?")
    assert engines(signup()).run("signup", "Ada").context["name"] == "Ada"
    assert "no tool 'save_name'" in said(server.requests[-1])[-1][1]


def test_a_stand_in_answers_a_chat_steps_messages(engines):
    provider = ToolsProvider(stand_ins="name: {tool: save_name, params: {name: Ada}}")
    assert engines(signup(provider)).run("signup", "Hi").context["loud"] == "ADA"


def test_a_dry_run_shows_what_would_be_sent_and_ends_the_step_with_none(engines):
    flow = Flow(provider="none")
    flow.chat("ask", "Ask about {{ input }}.")
    turn = engines(flow).run("flow", "tea")
    assert (turn.done, turn.reply, turn.context["ask"]) == (True, "", None)
    assert turn.context.calls()[0].request.messages[0]["content"] == "Ask about tea."


def test_an_unknown_id_is_refused_unless_it_may_be_created(server, engines, place):
    engine = engines(signup(), place)
    with pytest.raises(UnknownSession, match="no session 'mine'"):
        engine.run("signup", "Hi", session_id="mine")
    with pytest.raises(UnknownSession):
        engine.session("mine")
    assert engine.run("signup", "Hi", session_id="mine", create=True).session_id == "mine"

    other = Flow("other")
    other.step(lambda ctx: 1, name="one")
    with pytest.raises(UnknownSession, match="belongs to flow 'signup'"):
        engines(other, place).run("other", "Hi", session_id="mine", create=True)
    done = engines(other, place).run("other", "Hi")
    assert len(bytes.fromhex(done.session_id)) == 16
    with pytest.raises(ValueError, match="has finished"):
        engines(other, place).run("other", "Hi", session_id=done.session_id)


def test_a_session_goes_on_in_a_flow_that_has_changed_unless_its_step_is_gone(server, engines):
    turn = engines(signup()).run("signup", "Hi")
    flow = Flow("signup", provider=server.provider())
    flow.step(lambda ctx: 1 / 0, name="new")
    with pytest.raises(Exception, match="waits at step 'name', which flow 'signup' no longer has"):
        engines(flow).run("signup", "Hi", session_id=turn.session_id)
    flow.chat("name", "Ask anew.")
    assert engines(flow).run("signup", "Ada", session_id=turn.session_id).reply == "echo: Ada"


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"flow": "sinup"}, "Did you mean 'signup'"),
        ({"message": 3}, "must be text"),
        ({"message": " \n"}, "is empty"),
        ({"session_id": {"$ne": None}}, "printable text"),
        ({"session_id": "x" * 201}, "1 to 200 characters"),
        ({"config": [1]}, "must be a dict"),
        ({"config": nested(65)}, "more than 64 levels"),
        ({"config": {"a": object()}}, "cannot be stored"),
    ],
)
def test_bad_arguments_are_refused_before_any_call(server, engines, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        engines(signup()).run(**{"flow": "signup", "message": "Hi", **arguments})
    assert server.count == 0


@pytest.mark.parametrize(
    ("flows", "store", "message"),
    [
        ([], None, "at least one flow"),
        (["signup"], None, "Flow objects, not a str"),
        ([Flow(), Flow()], None, "Two flows are named"),
        ([Flow()], "postgres://me:secret@127.0.0.1/x", r"no store for postgres://\. "),
        ([Flow()], ".", "is a folder"),
    ],
)
def test_an_engine_that_cannot_work_is_refused(flows, store, message):
    with pytest.raises(ValueError, match=message):
        FlowEngine(flows, store=store)


def test_by_default_sessions_are_in_a_folder_that_git_ignores_and_nothing_is_recorded(server, tmp_path):
    with FlowEngine([signup()]) as engine:
        engine.run("signup", "Hi")
        engine.run("signup", "Hi")
    assert {path.name for path in (tmp_path / ".flownb").iterdir()} == {".gitignore", "sessions.db", "sessions.db-lock"}
    assert server.count == 2


def test_a_real_model_speaks_first_and_then_answers(local_model, engines):
    flow = Flow(
        provider=OpenAIProvider(
            "smol", base_url=local_model, params={"max_tokens": 200, "stop": [".", "!", "?"], "temperature": 0}
        )
    )
    flow.chat("name", "Ask.", tools=[save_name], provider="tools:yaml")
    flow.chat("talk", "Greet the person in one short sentence.")
    engine = engines(flow)
    first = engine.run("flow", "{tool: save_name, params: {name: Ada}}")
    second = engine.run("flow", "Say hello.", session_id=first.session_id)

    session = engine.session(first.session_id)
    assert first.reply and second.reply and session.tokens > 0
    assert [message["role"] for message in session.memory["talk"]] == ["assistant", "user", "assistant"]
