import pytest

from flownb import Flow, Recording, tool
from tests.support.server import reply, tool_call


def agrees(flow, data, server, rel=1e-6, **options):
    """Estimate, then map: the estimate calls nothing and matches the bill."""
    before = server.count
    estimate = flow.estimate(data, **options)
    assert server.count == before
    usage = flow.map(data, **options).usage
    assert (estimate.new_calls, estimate.replayed) == (usage.calls, usage.replayed)
    assert estimate.tokens == pytest.approx(usage.tokens, rel=rel)
    assert estimate.cost == pytest.approx(usage.cost, rel=rel)
    return estimate


def test_with_nothing_recorded_it_counts_calls_and_says_that_it_does_not_know_the_cost(server, echoing, tmp_path):
    echoing.prompt("again", "Again: {{ said }}")
    estimate = echoing.estimate(["a", "b", "c"])
    assert (estimate.new_calls, estimate.replayed, estimate.tokens, estimate.cost) == (6, 0, None, None)
    assert "cost unknown" in repr(estimate) and "Map a few rows" in estimate.basis
    assert server.count == 0 and not list(tmp_path.iterdir())


def test_a_few_recorded_rows_price_the_rest(server, echoing):
    echoing.prompt("again", "Again: {{ said }}")
    echoing.map(["a", "b"])
    assert "2 recorded calls" in agrees(echoing, list("abcdefgg"), server).basis
    assert agrees(echoing, list("abc"), server).cost == 0


def test_tokens_follow_the_length_of_the_prompts(server, echoing):
    server.answer = lambda request: reply("ok", usage=(20 + len(request.prompt) // 2, 3))
    echoing.map(["x" * 10, "x" * 30])
    agrees(echoing, ["y" * 1000, "z" * 3000], server)


def test_after_an_edit_only_the_steps_that_depend_on_it_are_counted(server):
    def flow_with(word):
        flow = Flow("edited", provider=server.provider())
        flow.prompt("first", word + " {{ input }}")
        flow.prompt("apart", "Apart {{ input }}")
        flow.step(lambda ctx: ctx.llm.ask(ctx["first"]), name="second")
        return flow

    flow_with("old").map(range(5))
    estimate = agrees(flow_with("new"), range(5), server)
    assert (estimate.new_calls, estimate.replayed) == (10, 5)


def test_every_item_of_an_each_step_is_counted(server):
    flow = Flow(provider=server.provider())
    flow.prompt("said", "{{ item }}", each=lambda ctx: list(ctx.input))
    flow.map(["bc"])
    assert agrees(flow, ["abcd", "efgd"], server, concurrency=1).new_calls == 5


@pytest.mark.parametrize("prompt", ["{{ item }}", "{{ first }} {{ item }}", "{{ result }} {{ item }}"])
@pytest.mark.parametrize("each", [lambda ctx: ctx.input, lambda ctx: iter(ctx["items"])])
def test_items_are_counted_while_their_step_waits_for_an_earlier_answer(server, prompt, each):
    flow = Flow(provider=server.provider())
    flow.step(lambda ctx: ctx.input, name="items")
    flow.prompt("first", "First {{ input }}")
    flow.prompt("said", prompt, each=each)
    assert flow.estimate([list(range(500))]).new_calls == 501
    flow.map([[1, 2]])
    estimate = agrees(flow, [[1, 2], [], [3], [4, 5, 6, 7, 8], [3]], server, rel=0.02)
    assert estimate.new_calls == 3 + 6 and "guess" not in estimate.basis


def test_items_behind_a_condition_that_waits_are_the_most_and_items_that_wait_are_a_guess(server):
    flow = Flow(provider=server.provider())
    flow.prompt("first", "First")
    flow.prompt("said", "{{ item }}", each=lambda ctx: ctx.input, when=lambda ctx: ctx["first"])
    assert flow.estimate([list(range(50))]).calls_range == (1, 51)
    flow.prompt("words", "{{ item }}", each=lambda ctx: ctx["first"].split())
    assert "its number of items is not known" in flow.estimate([[1]]).basis


def test_conditions_and_tool_rounds_go_by_the_recorded_rows(server):
    @tool
    def look(word: str) -> str:
        return word

    server.answer = lambda request: (
        tool_call("look", word="x") if request.tools and len(request.messages) == 1 else request.prompt
    )
    flow = Flow(provider=server.provider())
    flow.prompt("number", "{{ input }}", tools=[look])
    flow.prompt("odd", "Odd {{ input }}", when=lambda ctx: int(ctx["number"]) % 2)
    flow.map(range(10, 14))
    assert agrees(flow, range(10, 30), server).new_calls == 16 * 2 + 8


def test_another_model_is_priced_as_itself(server, echoing):
    echoing.map(["a"])
    assert "another model" in agrees(echoing, ["a", "b"], server, provider=server.provider("gpt-4o")).basis
    unpriced = echoing.estimate(["a"], provider=server.provider("home-made"))
    assert (unpriced.tokens, unpriced.cost) == (15, None) and "price=" in unpriced.basis


def test_share_and_the_mode_fresh_are_heeded(server, echoing):
    echoing.map(["a"], recording="r.db")
    assert agrees(echoing, ["b", "b"], server, share=False, recording="r.db").new_calls == 2
    assert agrees(echoing, ["a"], server, recording=Recording("r.db", mode="fresh")).new_calls == 1


def test_no_effect_happens_and_no_fallback_hides_a_call(server):
    happened = []
    flow = Flow(provider=server.provider())
    flow.prompt("said", "{{ input }}", fallback=lambda ctx: "fell back")
    flow.step(lambda ctx: happened.append(1), name="pay", effect=True)
    flow.prompt("thanks", "Thanks")
    estimate = flow.estimate(["a"])
    assert (estimate.new_calls, happened) == (1, []) and "before the effect 'pay'" in estimate.basis


def test_an_offline_provider_costs_nothing(echoing):
    estimate = echoing.estimate(["a"], provider="none")
    assert (estimate.new_calls, estimate.tokens, estimate.cost) == (0, 0, 0)


def test_it_gives_a_range_where_a_condition_waits_on_an_answer(server):
    def flow_with(word):
        flow = Flow("triage", provider=server.provider())
        flow.prompt("route", word + " {{ input }}")
        flow.prompt("reply", "Reply to {{ route }}", when=lambda ctx: ctx["route"].endswith(("17", "50", "83")))
        return flow

    flow_with("old").map(range(100))
    edited = flow_with("new")
    estimate = edited.estimate(range(100), budget=0.0006)
    assert estimate.calls_range == (100, 200) and "100 to 200 new calls" in repr(estimate)
    assert "$0.00045 to $0.00090" in repr(estimate) and "may be over the budget" in estimate.basis
    usage = edited.map(range(100)).usage
    assert estimate.cost_range[0] < usage.cost < estimate.cost_range[1]
    narrower = edited.estimate(range(1100))
    assert (narrower.new_calls, narrower.calls_range) == (1030, (1010, 1085))


def test_a_condition_on_the_input_alone_leaves_no_doubt(server, echoing):
    echoing.prompt("odd", "Odd {{ said }}", when=lambda ctx: ctx.input % 2)
    echoing.map([1])
    estimate = agrees(echoing, range(10), server)
    assert (estimate.calls_range, estimate.cost_range) == ((13, 13), (estimate.cost, estimate.cost))
