from itertools import product

import pytest

from flownb import Flow, NoneProvider, Provider, ProviderAdapter, Reply, StepError, ToolsProvider, tool


class Named(Provider):
    def __init__(self, name):
        self.name = name

    def complete(self, request):
        return Reply(self.name)


def answer(call=None, step=None, run=None, flow=None):
    made = Flow(provider=flow)
    made.step(lambda ctx: ctx.llm.ask("Hi", provider=call), name="a", provider=step)
    return made.run(provider=run).result


def test_the_calls_provider_wins_then_the_steps_the_runs_and_the_flows():
    for given in product(*([None, level] for level in ("call", "step", "run", "flow"))):
        if levels := [level for level in given if level]:
            assert answer(**{level: Named(level) for level in levels}) == levels[0]


@pytest.mark.parametrize("level", ["run", "flow"])
@pytest.mark.parametrize(
    ("offline", "expected"),
    [
        ("none", None),
        (ProviderAdapter(NoneProvider()), None),
        (ToolsProvider(tools=tool(lambda: "local", name="local"), stand_ins="a: {tool: local}"), "local"),
    ],
)
def test_an_offline_run_or_flow_replaces_them_all(level, offline, expected):
    assert answer(call=Named("call"), step=Named("step"), **{level: offline}) == expected


def test_a_runs_provider_replaces_an_offline_one_of_the_flow():
    assert answer(run=Named("run"), flow="none") == "run"
    assert answer(step=Named("step"), run=Named("run"), flow="none") == "step"


def test_a_provider_used_by_hand_in_an_offline_run_calls_nobody(server):
    def by_hand(ctx):
        provider = server.provider()
        provider.prompt("Hi")
        return provider.perform()

    flow = Flow(recording="r.db")
    flow.step(by_hand)
    assert (flow.run(provider="none").result, server.count) == (None, 0)
    assert (flow.run().result, flow.run().result, server.count) == ("echo: Hi", "echo: Hi", 1)


def test_a_call_with_no_provider_shows_how_to_set_one():
    with pytest.raises(StepError, match=r"%flow provider openai:MODEL.*provider='openai:MODEL'"):
        answer()


def test_a_spec_is_split_at_its_first_colon(server):
    answer(flow="openai:llama3.2:3b")
    assert server.requests[0].model == "llama3.2:3b"


@pytest.mark.parametrize(
    ("provider", "message"),
    [("opnai:gpt-5", "Did you mean 'openai:gpt-5'"), ("openai", "needs a model"), (NoneProvider, "Make one")],
)
def test_a_wrong_provider_is_refused_at_once(provider, message):
    with pytest.raises(ValueError, match=message):
        Flow(provider=provider)


def test_a_provider_must_give_a_reply():
    class Bare(Provider):
        def complete(self, request):
            return "text"

    with pytest.raises(StepError, match=r"Bare\.complete gave a str"):
        answer(flow=Bare())
