import io
import pickle
from enum import Enum
from itertools import product
from math import comb

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from pydantic import BaseModel

from benchmarks.shares import simulate
from flownb import Flow, Shares
from flownb.core.errors import UsageError
from flownb.core.shares import wilson


def batch_of(answers, index=None, **options):
    """A batch whose step gives these answers, and raises those that are exceptions."""

    def label(ctx):
        if isinstance(answer := answers[ctx.input], Exception):
            raise answer
        return answer

    flow = Flow()
    flow.step(label, **options)
    return flow.map(pd.Series(range(len(answers)), index=index))


def test_a_model_that_reports_too_much_fraud_is_corrected_with_a_narrower_interval_than_the_sample_gives():
    truth = pd.Series(["fraud"] * 200 + ["fine"] * 800)
    batch = batch_of(["fraud"] * 300 + ["fine"] * 700)
    samples = [truth.sample(100, random_state=seed) for seed in range(60)]
    found = pd.DataFrame([batch.shares("label", right=sample).loc["fraud"] for sample in samples])
    assert list(found) == ["model", "share", "low", "high"] and set(found["model"]) == {0.3}
    assert found["share"].mean() == pytest.approx(0.2, abs=0.01)
    assert ((found["low"] <= 0.2) & (found["high"] >= 0.2)).mean() >= 0.95
    alone = [np.ptp(wilson((sample == "fraud").sum(), 100)) for sample in samples]
    assert (found["high"] - found["low"]).mean() < 0.9 * np.mean(alone)


@pytest.mark.parametrize("errors", ["symmetric", "misses", "false alarms"])
def test_intervals_cover_rare_labels_and_small_samples(errors):
    rng = np.random.default_rng(1)
    for share, sample, right in product((0.01, 0.2), (20, 100), (0.7, 0.99)):
        assert simulate(rng, share, sample, right, errors, 4, "small")["covers"] >= 0.94


@pytest.mark.parametrize("hits", [1, 4, 9])
def test_a_model_that_tells_nothing_gets_the_exact_hypergeometric_limits(hits):
    def chance(total, counts):
        return sum(comb(total, count) * comb(60 - total, 10 - count) for count in counts) / comb(60, 10)

    low = min(total for total in range(61) if chance(total, range(hits, 11)) > 0.025)
    high = max(total for total in range(61) if chance(total, range(hits + 1)) > 0.025)
    shares = batch_of(["a"] * 60).shares("label", right=pd.Series(["a"] * hits + ["b"] * (10 - hits)), shuffled=True)
    assert list(shares.loc["a"]) == pytest.approx([1, hits / 10, low / 60, high / 60])


@pytest.mark.parametrize("seed", range(20))
def test_shares_add_up_and_agree_with_what_the_sample_proves(seed):
    rng = np.random.default_rng(seed)
    truth = pd.Series(rng.choice(list("abcde"), 30))
    batch = batch_of(["a", *rng.choice(["a", "b", "c", "x", ValueError()], 29)])
    sample = truth.sample(rng.integers(1, 30), random_state=seed)
    shares = batch.shares("label", right=sample)
    proven = sample.value_counts().reindex(shares.index, fill_value=0) / 30
    assert list(shares[["model", "share"]].sum()) == pytest.approx([1, 1])
    assert (np.diff([proven, shares["low"], shares["share"], shares["high"], [1] * len(shares)], axis=0) > -1e-9).all()
    whole = batch.shares("label", right=truth)
    for column in ("share", "low", "high"):
        assert list(whole[column]) == pytest.approx([(truth == value).mean() for value in whole.index])


def test_without_right_answers_it_says_that_the_shares_are_uncorrected():
    shares = batch_of(list("abbb")).shares("label")
    assert isinstance(shares, Shares) and shares["share"].to_dict() == {"b": 0.75, "a": 0.25}
    assert shares["low"].isna().all() and "uncorrected" in repr(pickle.loads(pickle.dumps(shares)))
    assert "uncorrected" in shares._repr_html_() and "uncorrected" in shares.plot(ax=Figure().subplots()).get_xlabel()


class Team(Enum):
    CARDS = "cards"
    LOANS = "loans"


class Label(BaseModel):
    team: Team
    urgent: bool
    stars: int


def test_fields_enums_bools_and_numbers_match_the_text_of_a_csv_file():
    batch = batch_of([Label(team=team, urgent=False, stars=1) for team in [*Team, *Team]])
    text = "id,team,urgent,stars\n3,cards,TRUE,2\n1,cards,false,1.0\n0,,,\n"
    for dtype in (None, {"urgent": str, "stars": str}):
        right = pd.read_csv(io.StringIO(text), index_col="id", dtype=dtype)
        found = {name: batch.shares(f"label.{name}", right=right[name]) for name in right}
        assert found["team"]["share"].to_dict() == {"cards": 1, "loans": 0}
        assert found["urgent"].loc[True, "share"] == found["stars"].loc[2, "share"] == 0.5
        assert len(found["urgent"]) == len(found["stars"]) == 2 and "1 blank" in repr(found["team"])


def test_a_value_that_only_the_right_answers_have_gets_a_row_and_a_note():
    shares = batch_of(["fraud"] * 4).shares("label", right=pd.Series(["Fraud", "fraud"], [3, 1]))
    assert list(shares.loc["Fraud", ["model", "share"]]) == [0, 0.5] and "Did you mean 'fraud'?" in repr(shares)


def test_rows_with_no_answer_count_in_the_corrected_shares_and_are_warned_of_otherwise():
    batch = batch_of(["fine"] * 6 + [ValueError()] * 4, when=lambda ctx: ctx.input != 9)
    shares = batch.shares("label", right=pd.Series({0: "fine", 8: "fraud"}))
    assert shares.loc["fraud", "share"] == 0.4 and "3 failed, 1 skipped" in repr(shares)
    with pytest.warns(UserWarning, match="no answer for 4 rows"):
        assert batch.shares("label").loc["fine", "model"] == 1


def test_a_blank_is_refused_where_it_may_be_an_answer():
    batch, right = batch_of(["a", None, "", "a"]), pd.Series(["a", None, "a"], [2, 1, 0])
    with pytest.raises(UsageError, match="fillna"):
        batch.shares("label", right=right)
    assert batch.shares("label", right=right.fillna("(none)")).loc["(none)", "share"] == 0.25


def test_answers_that_have_lost_their_index_are_refused():
    truth = pd.Series(list("ab") * 10)
    lost = truth.sample(6, random_state=0).reset_index(drop=True)
    with pytest.raises(UsageError, match=r"numbered 0 to 5.*index_col=0.*shuffled=True"):
        batch_of(list(truth)).shares("label", right=lost)
    with pytest.raises(UsageError, match=r"numbered 0 to 5.*index_col=0\.$"):
        batch_of(list(truth), truth.index[::-1]).shares("label", right=lost, shuffled=True)


@pytest.mark.parametrize("index", [[0, 1, 2, 3], [2, 0, 3, 1], list("wxyz")])
def test_the_first_rows_are_a_sample_only_of_a_table_that_is_said_to_be_shuffled(index):
    batch, right = batch_of(list("abab"), index), pd.Series(["a", "b", None, None], index)
    for head in (right, right.dropna()):
        with pytest.raises(UsageError, match=r"not random.*shuffled=True"):
            batch.shares("label", right=head)
        assert batch.shares("label", right=head, shuffled=True).loc["a", "share"] == 0.5


def test_a_column_of_the_table_goes_by_position_when_the_index_repeats():
    shares = batch_of(list("aab"), [7, 7, 8]).shares("label", right=pd.Series([None, "b", "b"], [7, 7, 8]))
    assert shares.loc["b", "share"] == 1


@pytest.mark.parametrize(
    ("answers", "index", "right", "message"),
    [
        ("ab", None, ["a"], "takes a pandas Series"),
        ("ab", None, pd.Series([None, " "]), "holds no answers"),
        ("ab", None, pd.Series({"0": "a"}), "no row for 1 answer.*'0'"),
        ("ab", None, pd.Series(["a", "b"], [1, 1]), "more than once"),
        ("ab", [1, 1], pd.Series({1: "a"}), "cannot be told apart"),
        ([{"team": "a"}], None, None, "Its fields.*team"),
        ([["a"]], None, None, "one label for a row"),
        ([ValueError()], None, None, "No row has a result"),
        ([f"text {number}" for number in range(501)], None, None, "over 500 different values"),
    ],
)
def test_what_has_no_shares_is_refused(answers, index, right, message):
    with pytest.raises(UsageError, match=message):
        batch_of(answers, index).shares("label", right=right)


def test_labels_stay_text_in_the_display_and_the_plot():
    label = r"<b>$\nothing$"
    shares = batch_of([label, label, "b"]).shares("label", right=pd.Series({1: label}))
    assert "<b>" not in shares._repr_html_() and "&lt;b&gt;" in shares._repr_html_()
    ax = shares.plot(ax=Figure().subplots())
    ax.figure.savefig(io.BytesIO())
    assert [text.get_text() for text in ax.get_yticklabels()] == [label, "b"]
    assert list(ax.lines[0].get_xdata()) == list(shares["share"])
