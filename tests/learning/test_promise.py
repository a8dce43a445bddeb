"""The promise, by simulation. `FLOWNB_SEEDS=300 pytest -s` on this file runs the larger form, and prints its counts."""

import os
import random
from statistics import fmean

import numpy as np
import pytest
from scipy.stats import binom

from flownb.learning.audit import Audit
from flownb.learning.classifier import Guess
from flownb.learning.rounds import ActiveLearning, CannotCertify
from tests.support.tickets import TEAMS, team_of, tickets

SEEDS = int(os.environ.get("FLOWNB_SEEDS", "5"))
NO_VECTOR = np.zeros(0)


def is_rare_enough(broken, trials):
    """Whether so many broken promises are no surprise at a rate of 5%."""
    return binom.sf(broken - 1, trials, 0.05) > 0.01


@pytest.mark.parametrize(("rows", "agree"), [(126, 0.95), (500, 0.95), (200, 0.9)])
def test_the_threshold_keeps_the_promise_and_wastes_little(rows, agree, monkeypatch):
    """A guess of lead x is wrong with the chance (1 - x) / 2, so the truth at any threshold is known exactly."""
    monkeypatch.setattr("flownb.learning.audit._POINTS", 0)
    chance, truths = np.random.default_rng(rows), []
    for _ in range(trials := 60 * SEEDS):
        leads = chance.random(rows)
        answers = np.where(chance.random(rows) < (1 - leads) / 2, "b", "a").tolist()
        found = Audit([Guess("a", lead) for lead in leads], answers).findings(agree)
        truths.append(1 if found is None else 1 - (1 - found.threshold) ** 2 / 4)
    print(f"\naudit of {rows} at {agree}: broken in {(broken := sum(truth < agree for truth in truths))} of {trials}")
    assert is_rare_enough(broken, trials) and fmean(truths) < agree + 0.04


def learned(seed, rows, noise, agree=0.95, teams=TEAMS, **kind):
    """The model gives a random label to the part `noise` of the rows."""
    texts, chance = tickets(rows, seed, **kind), random.Random(f"noise {seed}")

    def ask(rows, title):
        return {row: chance.choice(teams) if chance.random() < noise else team_of(texts[row]) for row in rows}

    return ActiveLearning(texts, np.zeros((rows, 0)), rows, agree, ask).learn()


@pytest.mark.parametrize(
    ("rows", "noise", "kind", "least_share"),
    [
        pytest.param(900, 0, {"stray": 0.6}, 0.5, id="hard rows"),
        pytest.param(900, 0.08, {}, 0.25, id="noisy teacher"),
        pytest.param(900, 0.01, {"shares": (92, 6, 2)}, 0.7, id="rare labels"),
        pytest.param(400, 0.03, {}, 0.3, id="small table"),
    ],
)
def test_the_promise_holds_on_new_rows(rows, noise, kind, least_share):
    new_rows, truths, shares = tickets(min(100 * SEEDS, 3000), "new", **kind), [], []
    for seed in range(SEEDS):
        try:
            classifier, found = learned(seed, rows, noise, **kind)
        except CannotCertify:
            shares.append(0)
            continue
        guesses = {text: classifier.guess(classifier.vocabulary.read(text), NO_VECTOR) for text in new_rows}
        own = [guess.answer == team_of(text) for text, guess in guesses.items() if guess.lead > found.threshold]
        truths.append(1 - sum(1 - (1 - noise) * right - noise / len(TEAMS) for right in own) / len(guesses))
        shares.append(len(own) / len(guesses))
    broken = sum(truth < 0.95 for truth in truths)
    print(
        f"\ncertified {len(truths)} of {SEEDS}, broken {broken}, agreed {fmean(truths):.3f}, share {fmean(shares):.2f}"
    )
    assert is_rare_enough(broken, SEEDS) and fmean(shares) > least_share


@pytest.mark.parametrize(("teams", "agree"), [(TEAMS, 0.95), (TEAMS[:2], 0.8)])
def test_random_labels_are_never_certified(teams, agree):
    for seed in range(SEEDS):
        with pytest.raises(CannotCertify, match="surest answers were often wrong"):
            learned(seed, 600, 1, agree, teams)


@pytest.mark.filterwarnings("error")
def test_many_labels_in_a_small_table_give_no_warning_of_scikit_learns():
    with pytest.raises(CannotCertify, match="often wrong"):
        learned(0, 400, 1, teams=[str(number) for number in range(100)])


def test_no_text_of_the_audit_is_learned_from():
    """Else a table that repeats itself would be certified for remembering its random labels."""
    texts = tickets(600) * 4
    labels = {text: random.Random(text).choice(TEAMS) for text in texts}
    rounds = ActiveLearning(
        texts, np.zeros((2400, 0)), 2400, 0.95, lambda rows, _: {row: labels[texts[row]] for row in rows}
    )
    with pytest.raises(CannotCertify, match="often wrong"):
        rounds.learn()
