"""Ways in which a comparison would otherwise mislead."""

from datetime import date

import pandas as pd
import pytest
from matplotlib.figure import Figure
from pydantic import BaseModel

from flownb import Flow, Judge

DATA = pd.DataFrame({"text": [f"q{n}" for n in range(20)], "gold": ["even", "odd"] * 10})


class Label(BaseModel):
    team: str
    reason: str


def flow_of(function):
    flow = Flow()
    flow.step(lambda ctx: function(int(ctx.input[1:])), name="label")
    return flow


def right_for(rows):
    return flow_of(lambda n: Label(team=["even", "odd"][n % 2] if n < rows else "even", reason=f"row {n}"))


def compare(variants, data=DATA, **options):
    first = next(one for one in variants.values() if isinstance(one, Flow))
    return first.compare(data, variants, **{"column": "text", "expected": "gold"} | options)


def test_a_model_against_text_suggests_its_field_which_is_then_scored_alone():
    with pytest.raises(ValueError, match=r"`label\.team`"):
        compare({"a": right_for(10)}, step="label")
    result = compare({"a": right_for(10)}, step="label.team")
    assert (result.summary.score["a"], result.confusions.values.tolist()) == (0.75, [["a", "odd", "even", 5]])


@pytest.mark.parametrize(
    ("gold", "result"),
    [([0, 1, 2], str), (pd.to_datetime(["2030-01-01", "2030-01-02", "2030-01-03"]), lambda n: date(2030, 1, n + 1))],
)
def test_labels_match_results_that_a_table_holds_as_another_type(gold, result):
    assert compare({"a": flow_of(result)}, DATA.head(3).assign(gold=gold)).summary.score["a"] == 1


def test_rows_with_no_label_are_left_out_unpaid_and_hide_no_confusion(server, echoing):
    server.answer = "1"
    data = DATA.head(4).assign(gold=[1, None, 2, None])
    result = echoing.compare(data, {"a": echoing}, column="text", expected="gold")
    assert (result.summary.score["a"], server.prompts.count("q1"), server.count) == (0.5, 0, 2)
    assert result.confusions.values.tolist() == [["a", 2, "1", 1]] and "2 rows with no 'gold' left out" in repr(result)
    assert list(result["a"].frame.index) == [0, 2]


def test_providers_that_a_steps_own_would_outrank_are_refused_before_anything_is_paid(server):
    flow = Flow()
    flow.prompt("label", "{{ input }}", provider="openai:gpt-4o")
    with pytest.raises(ValueError, match="'label' has its own"):
        flow.compare(DATA, {"own": flow, "mini": "openai:gpt-4o-mini"}, column="text", expected="gold")
    assert server.count == 0


def test_a_provider_that_no_step_called_is_refused_whatever_names_the_steps_use(server):
    server.answer = "even"
    flow = Flow()
    flow.step(lambda ctx: ctx.input.strip() or ctx.llm.ask("Say something"), name="clean")
    flow.prompt("label", "{{ clean }}", provider=server.provider())
    with pytest.raises(ValueError, match="'label' has its own"):
        flow.compare(DATA.head(2), {"a": "openai:gpt-4o-mini", "b": "openai:gpt-4o"}, column="text", expected="gold")
    assert server.count == 2


@pytest.mark.parametrize("cache", [False, True])
def test_a_step_that_asks_through_a_helper_is_compared(server, cache):
    def classify(ctx):
        return ctx.llm.ask(f"Label {ctx['draft']}")

    server.answer = "even"
    flow = Flow()
    flow.prompt("draft", "{{ input }}", provider=server.provider())
    flow.step(lambda ctx: classify(ctx), name="label", cache=cache)
    for _ in range(2):
        result = flow.compare(DATA.head(2), {"a": "openai:gpt-4o"}, column="text", expected="gold")
        assert result.summary.score["a"] == 0.5


def test_variants_of_one_cost_can_each_be_seen_and_are_set_against_the_best():
    result = compare({"weak": right_for(0), "good": right_for(18), "best": right_for(20)}, step="label.team")
    assert result.summary.from_best.tolist() == pytest.approx([-0.5, -0.05, 0])
    assert result.summary.from_best_low["good"] < 0 < result.summary.from_best_high["good"]
    ax = result.plot(ax=Figure().subplots())
    across = sorted(one.lines[0].get_transform().transform((0, 0))[0] for one in ax.containers)
    assert across[1] - across[0] > 10 < across[2] - across[1]
    assert ax.get_ylim()[0] < result.summary.score_low.min() and ax.get_ylim()[1] > 1


def test_an_earlier_batch_is_a_variant_and_so_is_a_copy_of_a_notebooks_flow(nb, server):
    server.answer = lambda request: (
        "even" if request.prompt.startswith("Old") else ["even", "odd"][int(request.prompt[-1]) % 2]
    )
    nb.shell.user_ns["DATA"] = DATA
    nb.run(
        "import copy\n%flow provider openai:gpt-4o-mini\n%flow input 'q0'", "%%flowstep label --prompt\nOld {{ input }}"
    )
    nb.run(
        "old, batch = copy.copy(flow), flow.map(DATA[::-1], column='text')",
        "%%flowstep label --prompt\nNew {{ input }}",
    )
    result = nb.value("flow.compare(DATA, {'old': old, 'batch': batch, 'new': flow}, column='text', expected='gold')")
    assert (result.summary.score.tolist(), server.count) == ([0.5, 0.5, 1], 40)
    assert "flow_score" not in nb.value("batch.frame")


def test_a_judge_needs_no_expected_and_its_calls_are_counted(server):
    server.answer = lambda request: {"reason": "So it is.", "passed": "row 1" in request.prompt}
    judge = Judge("It is about a one", provider=server.provider())
    first, again = (compare({"a": right_for(0)}, expected=None, score=judge) for _ in range(2))
    assert (first.summary.score["a"], server.count) == (0.55, 20)
    assert "20 calls paid" in repr(first) and "0 calls paid, 20 replayed" in repr(again)
