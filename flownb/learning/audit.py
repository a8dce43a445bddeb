"""Chooses the student's threshold: how far its best label must lead the second best before it may answer.

The threshold is chosen once, on random rows that the student was not trained on, so that its agreement with the model
has a valid lower bound.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.stats import beta

from flownb.learning.classifier import Guess
from flownb.learning.report import CONFIDENCE, Findings, Point

# Guessing on a few rows would also meet the overall bound, so the student's own answers must be right this often.
_BETTER_THAN_CHANCE = 2 / 3
_POINTS = 50


def audit_size(rows: int, agree: float) -> int:
    """How many rows to audit: at least enough for the bound to allow two disagreements.

    An audit of n rows costs n calls, and its margin of error sends about rows/√n more to the model. The sum is least
    near rows^(2/3).
    """
    return max(math.ceil(6.3 / (1 - agree)), min(round(rows ** (2 / 3)), 3000))


def least_agreement(wrong: int, rows: int) -> float:
    """The exact one-sided bound of Clopper and Pearson (1934)."""
    return float(beta.ppf(1 - CONFIDENCE, rows - wrong, wrong + 1)) if wrong < rows else 0.0


@cache
def most_wrong(rows: int, agree: float) -> int:
    """How many disagreements an audit of this size may find."""
    return next(wrong for wrong in range(rows + 1) if least_agreement(wrong, rows) < agree) - 1


@dataclass
class Audit:
    guesses: Sequence[Guess]
    # The model's answers. `None`, where it failed, counts as a disagreement.
    answers: Sequence[str | None]

    def findings(self, agree: float) -> Findings | None:
        """The lowest threshold that keeps the promise, if any is worth having.

        A lower threshold can only add disagreements. So thresholds are tried from the top down until one fails, and
        all of those tests together have the error rate of one.
        """
        rows, allowed = len(self.guesses), most_wrong(len(self.guesses), agree)
        leads = np.array([guess.lead for guess in self.guesses])
        wrong = np.array([guess.answer != answer for guess, answer in zip(self.guesses, self.answers, strict=True)])
        threshold = float(np.sort(leads[wrong])[-allowed - 1]) if wrong.sum() > allowed else 0.0
        own = leads > threshold
        if least_agreement(wrong[own].sum(), own.sum()) < min(_BETTER_THAN_CHANCE, agree):
            return None

        def point(threshold: float) -> Point:
            differing = wrong[leads > threshold].sum()
            return Point(float((leads > threshold).mean()), 1 - differing / rows, least_agreement(differing, rows))

        # The threshold was chosen to meet the allowance, so only the allowance's bound holds for it.
        chosen = point(threshold)._replace(bound=least_agreement(allowed, rows))
        curve = [point(lead) for lead in (0.0, *np.quantile(leads, np.linspace(0, 1, _POINTS)))]
        missed, seen = Counter(np.array(self.answers, object)[own & wrong]), Counter(self.answers)
        overruled = {
            label: (count, seen[label]) for label, count in missed.items() if label and 2 * count > seen[label]
        }
        return Findings(threshold, rows, chosen, curve, overruled)
