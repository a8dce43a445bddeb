from enum import Enum

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from flownb import Flow, ToolsProvider, tool
from flownb.evaluation.intervals import mean_score, paired_difference
from tests.support.server import status

DATA = pd.DataFrame({"text": [f"q{n}" for n in range(20)], "label": ["even", "odd"] * 10})


def parity(request):
    """The large model is always right. The small one says "even", and fails on one row."""
    number = int(request.prompt[1:])
    if request.model == "gpt-4o":
        return ["even", "odd"][number % 2]
    return status(400) if number == 0 else "even"


@pytest.fixture
def comparison(server, echoing):
    server.answer = parity
    variants = {"small": "openai:gpt-4o-mini", "large": "openai:gpt-4o"}
    return lambda **options: echoing.compare(DATA, variants, column="text", expected="label", **options)


def test_the_summary_has_scores_intervals_differences_and_failures(comparison):
    result = comparison()
    small, large = result.summary.loc["small"], result.summary.loc["large"]
    assert (small["score"], large["score"], large["difference"], small["difference"]) == (0.45, 1, 0.55, 0)
    assert (small["failures"], large["failures"]) == (1, 0)
    assert 0 < large["difference_low"] < 0.55 < large["difference_high"] and large["score_low"] < 1
    assert result["small"].frame["flow_score"].tolist() == [0, 0, *[1, 0] * 9]
    assert result.confusions.to_numpy().tolist() == [["small", "odd", "even", 10]]
    assert "0.450 (0.258 to 0.658)" in repr(result) and "status 400" in result._repr_html_()


def test_replayed_calls_keep_their_cost_and_latency(server, comparison):
    server.delay = 0.02
    first, again = comparison(), comparison()
    assert again["large"].usage.cost == 0 < first["large"].usage.cost == again.summary["cost"]["large"]
    assert again.summary["latency"]["large"] == pytest.approx(first.summary["latency"]["large"], abs=1e-3)
    assert again.summary["latency"].min() >= 0.02


def test_the_budget_covers_all_variants_and_unfinished_rows_are_not_scored(server, echoing):
    variants = {name: server.provider(name, price=(1000, 0)) for name in ("a", "b", "c")}
    result = echoing.compare(DATA, variants, column="text", expected="label", budget=0.245, concurrency=1)
    assert result.summary["rows"].tolist() == [20, 5, 0] and server.count == 25
    assert result["b"].frame["flow_score"].isna().sum() == 15 and "Stopped" in repr(result)
    assert "budget" in result["c"].stopped


def test_a_variant_is_a_provider_a_flow_or_settings_and_never_sees_the_expected_column():
    class Label(Enum):
        EVEN = "even"

    @tool
    def always(word: str) -> str:
        return word

    seen = []
    flow, other = Flow(config={"word": "odd"}), Flow()
    flow.prompt("label", "{{ input }}")
    other.step(lambda ctx: seen.append(ctx.input) or Label.EVEN, name="guess")
    rules = ToolsProvider(tools=[always], stand_ins="label: {tool: always, params: {word: '{{ config.word }}'}}")
    variants = {"odd": rules, "none": {"provider": rules, "config": {"word": "?"}}, "flow": other}
    result = flow.compare(DATA.head(3), variants, expected="label")
    assert result.summary["score"].tolist() == pytest.approx([1 / 3, 0, 2 / 3])
    assert [list(row) for row in seen] == [["text"]] * 3
    assert result["odd"].frame[["label", "label_result"]].iloc[0].tolist() == ["even", "odd"]


def test_it_runs_up_to_the_step_and_never_performs_an_effect():
    ran = []
    flow = Flow()
    for name in ("a", "b", "pay", "c"):
        flow.step(lambda ctx, name=name: ran.append(name) or name, name=name, effect=name == "pay")
    data = [{"x": 1, "want": "b"}]
    assert flow.compare(data, {"v": flow}, expected="want").summary["score"]["v"] == 1
    assert (
        flow.compare(data, {"v": flow}, expected="want", step="a", score=lambda got, want: 0.25).summary["score"]["v"]
        == 0.25
    )
    assert ran == ["a", "b", "a"]
    with pytest.raises(ValueError, match="ends before the effect 'pay'"):
        flow.compare(data, {"v": flow}, expected="want", step="c")


@pytest.mark.parametrize(
    ("variants", "options", "message"),
    [
        (["none"], {}, "dict by name"),
        ({"a": "openai:gpt-4o", "b": "opnai:x"}, {}, "not a provider"),
        ({"a": {"temperature": 0}}, {}, "only 'provider' and 'config'"),
        ({"a": "openai:gpt-4o"}, {"expected": "lable"}, "Did you mean 'label'"),
        ({"a": "openai:gpt-4o"}, {"expected": "text"}, "cannot be the input too"),
        ({"a": "openai:gpt-4o"}, {"expected": DATA["label"]}, "name of a column"),
        ({"a": "openai:gpt-4o"}, {"expected": None}, "nothing to score by"),
        ({"a": "openai:gpt-4o"}, {"step": "sad"}, "Did you mean 'said'"),
        ({"a": "none"}, {"score": lambda got, want: "good"}, "finite number"),
        ({"a": "none"}, {"score": lambda got, want: got.lower()}, "Variant 'a'.* on row 0"),
    ],
)
def test_mistakes_are_named_and_cost_nothing(server, echoing, variants, options, message):
    with pytest.raises(ValueError, match=message):
        echoing.compare(DATA, variants, **{"column": "text", "expected": "label", **options})
    assert server.count == 0


def test_the_plot_shows_score_against_cost_and_never_draws_an_unknown_cost_as_zero(server, echoing):
    server.answer = "even"
    variants = {r"$\oops$": server.provider(price=(1, 0)), "unpriced": server.provider("home-made")}
    ax = echoing.compare(DATA, variants, column="text", expected="label").plot(ax=Figure().subplots())
    ax.figure.savefig("plot.png")
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [r"$\oops$", "unpriced (cost unknown)"]
    assert ax.containers[0].lines[0].get_xydata()[0] == pytest.approx([0.01, 0.5])


@pytest.mark.parametrize(("right", "wanted"), [(0, (0, 0.2775)), (7, (0.3968, 0.8922)), (10, (0.7225, 1))])
def test_an_accuracy_on_ten_rows_is_uncertain_even_at_none_or_all(right, wanted):
    assert mean_score(np.array([1.0] * right + [0.0] * (10 - right)))[1:] == pytest.approx(wanted, abs=1e-4)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rows", [2, 200, 3000])
def test_a_graded_score_that_never_varies_has_an_interval_of_no_width(rows):
    assert mean_score(np.full(rows, 0.1)) == pytest.approx((0.1, 0.1, 0.1))


@pytest.mark.parametrize(
    ("rows", "binary", "of_mean", "of_difference"),
    [
        (2, False, (0.5118216247, 0.9504636963), (0.0018142492, 0.367662012)),
        (2, True, (0.3423802275, 1.0), (-0.3981971602, 0.8981971602)),
        (30, False, (0.4130501521, 0.6173356463), (-0.1832007084, 0.1265489494)),
        (30, True, (0.555520383, 0.8581733668), (-0.2208359576, 0.2208359576)),
        (200, False, (0.4696339294, 0.5455318416), (-0.011639883, 0.0986471336)),
        (200, True, (0.6488465397, 0.77304997), (0.0720317178, 0.2547009555)),
        (1999, False, (0.4887653145, 0.5138964436), (-0.0092656736, 0.0264112604)),
        (1999, True, (0.6849894693, 0.7249281487), (0.0868966274, 0.1439879303)),
        (2000, False, (0.4886955466, 0.51387386), (-0.0100637233, 0.0261639776)),
        (2000, True, (0.6851445931, 0.7250675005), (0.0854730165, 0.1442972133)),
        (3000, False, (0.4843609716, 0.5050764107), (-0.0272634518, 0.0018696836)),
        (3000, True, (0.6769323949, 0.7099055977), (0.0588378478, 0.1070515593)),
    ],
)
def test_the_intervals_are_those_that_scipy_1_17_gives(rows, binary, of_mean, of_difference):
    scores, baseline = np.random.default_rng(1).random((2, rows))
    if binary:
        scores, baseline = (scores > 0.3) * 1.0, (baseline > 0.4) * 1.0
    assert mean_score(scores)[1:] == pytest.approx(of_mean, abs=1e-8)
    assert paired_difference(scores, baseline)[1:] == pytest.approx(of_difference, abs=1e-8)


@pytest.mark.parametrize(("rows", "wanted"), [(200, (0.028612, 0.053752)), (3000, (0.045131, 0.052348))])
def test_the_interval_of_a_graded_difference_is_close_to_scipys_paired_t(rows, wanted):
    chance = np.random.default_rng(1)
    baseline = chance.random(rows)
    scores = baseline + chance.normal(0.05, 0.1, rows)
    assert paired_difference(scores, baseline)[1:] == pytest.approx(wanted, abs=0.002)


def test_the_interval_of_a_difference_in_accuracy_holds_the_truth_19_times_in_20():
    chance = np.random.default_rng(2)
    draws = chance.choice(4, (1000, 30), p=[0.2, 0.05, 0.15, 0.6])  # both wrong, lost, won, both right
    intervals = [paired_difference((draw >= 2) * 1.0, draw % 2 * 1.0) for draw in draws]
    assert 0.93 <= np.mean([low <= 0.1 <= high for _, low, high in intervals]) <= 0.99


def test_scoring_the_last_step_against_a_column_named_like_another_is_pointed_out():
    flow = Flow("labels")
    flow.step(lambda ctx: "even", name="label")
    flow.step(lambda ctx: "Thanks", name="reply")
    shown = [repr(flow.compare(DATA, {"a": {}}, expected="label", step=step)) for step in (None, "label", "reply")]
    assert ["pass step='label'" in text for text in shown] == [True, False, False]
