"""The summary of a student that `print` and a notebook show, with its plot."""

from __future__ import annotations

import io
import json
from base64 import b64encode
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple

from flownb.core.formatting import counted, dollars
from flownb.display import blocks as display
from flownb.learning.drift import USUAL_SHARE

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CONFIDENCE = 0.95


class Point(NamedTuple):
    """At one threshold: the share of rows that it answers, the audit's agreement, and the least that this proves."""

    share: float
    agreement: float
    bound: float


@dataclass(frozen=True)
class Findings:
    """An audit's results. `overruled` has each label that the student mostly missed, as (misses, rows)."""

    threshold: float
    rows: int
    chosen: Point
    curve: list[Point]
    overruled: dict[str, tuple[int, int]]


@dataclass
class StudentReport:
    step: str
    agree: float
    rows: int
    # How many requests the model has answered, how many more it will get, and the dollars for each.
    asked: int = 0
    left: int = 0
    price: float | None = None
    findings: Findings | None = None
    # Why there are no findings.
    obstacle: str = ""
    warnings: list[str] = field(default_factory=list)
    # The rows whose request is an earlier row's too. They cost nothing, with a student or without.
    repeats: int = 0

    def __str__(self) -> str:
        agree = f"{self.agree * 100:g}%"
        if self.findings is None:
            line = f"leaves every row to the model; it cannot certify {agree} agreement: {self.obstacle}"
            return "\n".join([line, *self.warnings])
        promise = f"agrees with the model on at least {agree}, at {CONFIDENCE:.0%} confidence"
        return "\n".join([f"answers {self.findings.chosen.share:.0%} of rows itself; {promise}", *self.warnings])

    def as_html(self) -> str:
        line, *warnings = str(self).split("\n")
        blocks = [display.Title(f"The student of {self.step!r} {line}"), *map(display.Alert, warnings)]
        if (found := self.findings) is None:
            return display.as_html(blocks)
        rest, chosen = max(self.rows - self.repeats - self.asked, 0), found.chosen
        sure = max(rest - self.left, 0)
        audits = round(USUAL_SHARE * sure)
        paid = self.asked + self.left + audits
        saving = "" if self.price is None else f", which saves {dollars(self.price * (sure - audits))} on the rest"
        lines = [
            f"In an audit of {found.rows:,} rows, {chosen.agreement:.1%} agreed. The bound is {chosen.bound:.1%}.",
            f"Of {counted(self.rows, 'row')}, the model has answered {self.asked:,} and will get about {self.left:,} "
            f"more, and {audits:,} as audits. You pay for {paid / self.rows:.0%}{saving}.",
        ]
        for answer, (missed, seen) in found.overruled.items():
            label = json.loads(answer)["value"]
            lines.append(f"It gave another label to {missed} of the audit's {counted(seen, 'row')} of {label!r}.")
        return display.as_html([*blocks, *lines]) + (self._picture(found) if find_spec("matplotlib") else "")

    def _picture(self, found: Findings) -> str:
        from matplotlib.figure import Figure

        figure, image = Figure((5.6, 3.2), layout="constrained"), io.BytesIO()
        self.plot(found, figure.subplots())
        figure.savefig(image, format="png", dpi=150)
        source = f"data:image/png;base64,{b64encode(image.getvalue()).decode()}"
        return f'<img width="560" alt="Agreement against cost" src="{source}">'

    def plot(self, found: Findings, ax: Axes) -> Axes:
        whole, unit = (self.price * 1000, "dollars") if self.price else (1000, "calls")
        shares, agreements, bounds = zip(*found.curve, strict=True)
        costs = [(1 - share) * whole for share in shares]
        ax.plot(costs, agreements, label="in the audit")
        ax.fill_between(costs, bounds, agreements, alpha=0.15, linewidth=0, label="down to its bound")
        ax.axhline(self.agree, color="grey", linestyle="--", label="promised")
        ax.plot((1 - found.chosen.share) * whole, found.chosen.agreement, "o", label="this student")
        ax.set(xlabel=f"cost ({unit} for 1,000 new rows)", ylabel="agreement with the model")
        ax.yaxis.set_major_formatter("{x:.1%}")
        ax.legend(loc="lower right", frameon=False)
        ax.spines[["top", "right"]].set_visible(False)
        return ax
