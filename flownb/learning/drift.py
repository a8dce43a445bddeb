"""The running audit: which sure rows also go to the model, and when its answers show that the promise is broken.

The test is a mixture of Shiryaev-Roberts e-detectors, from Shin, Ramdas and Rinaldo, "E-detectors: a nonparametric
framework for sequential change detection". Each is R = (R + 1) * L, where L has a mean of at most 1 while the promise
holds. An alarm at R >= A then takes at least A audits on average, however often R is looked at.

A sure row is audited with the chance `rate * weight`, which is fixed before the model answers. With `allowed` as
`1 - agree`, every row, sure or not, contributes the factor

    exp(-bet * rate) * (1 + bet / (allowed * weight) if it is audited and wrong, else 1)

whose mean is at most exp(-bet * rate) * (1 + bet * rate) <= 1. L is the product since the audit before. So an audit
carries its own rows' factors, and the test does not lean on the order in which answers arrive.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from math import exp
from statistics import fmean
from typing import NamedTuple

ALARM = 5000
# A sure row's mean chance of an audit, where one is allowed: at first, later, and while the evidence is _SUSPICIOUS.
_FIRST_RATE, _LATER_RATE, _SUSPICIOUS_RATE = 0.08, 0.05, 0.25
_FIRST_ROWS = 1000
_SUSPICIOUS = 40
# Without suspicion, no stretch of rows has more audits than this share of it, and _SAVED_UP more.
_MOST_SHARE, _SAVED_UP = 0.045, 2
# About what the rates and that limit come to, for forecasts.
USUAL_SHARE = 0.04
# In units of `allowed`: small bets gain most from a slight drift, and large ones from a gross one.
_BETS = (2, 5, 14)
# Most wrong answers are among the least sure, so that quarter of the recent rows gets over half of the audits.
_RECENT, _LOW_WEIGHT, _HIGH_WEIGHT = 60, 2.2, 0.6


class AuditSample(NamedTuple):
    """An audited row: its weight, and the sum of the rates of the rows since the audit before."""

    weight: float
    exposure: float


@dataclass
class Detector:
    agree: float
    rows: int = 0
    evidence: list[float] = field(default_factory=lambda: [0.0] * len(_BETS))
    exposure: float = 0.0
    # How many audits may be made now.
    credit: float = 0.0
    leads: list[float] = field(default_factory=list)

    @property
    def alarmed(self) -> bool:
        return fmean(self.evidence) >= ALARM

    def count_row(self) -> float:
        """Count a row that the model answers anyway, or a sure one. Gives the rate that holds for it."""
        self.rows += 1
        self.credit = min(self.credit + _MOST_SHARE, _SAVED_UP)
        if fmean(self.evidence) >= _SUSPICIOUS:
            rate = _SUSPICIOUS_RATE
        elif self.credit < 1:
            rate = 0.0
        else:
            rate = _FIRST_RATE if self.rows < _FIRST_ROWS else _LATER_RATE
        self.exposure += rate
        return rate

    def choose(self, lead: float, draw: float) -> AuditSample | None:
        """Count a sure row, and say whether to audit it. `draw` is uniform from 0 to 1."""
        rate = self.count_row()
        is_low = 4 * sum(other < lead for other in self.leads) <= len(self.leads)
        weight = _LOW_WEIGHT if is_low else _HIGH_WEIGHT
        self.leads = [*self.leads[1 - _RECENT :], lead]
        if draw >= rate * weight:
            return None
        sample = AuditSample(weight, self.exposure)
        # The debt is bounded, so that a suspicion that passes does not suspend the audit for long.
        self.exposure, self.credit = 0.0, max(self.credit - 1, -_SAVED_UP)
        return sample

    def add(self, sample: AuditSample, *, wrong: bool) -> None:
        for position, bet in enumerate(_BETS):
            factor = exp(-bet * (1 - self.agree) * sample.exposure)
            if wrong:
                factor *= 1 + bet / sample.weight
            self.evidence[position] = (self.evidence[position] + 1) * factor
