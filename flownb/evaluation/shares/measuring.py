"""Makes the table of shares, and says what it rests on."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from flownb.batch.results.results import Results
from flownb.batch.results.target import Target
from flownb.core.errors import UsageError, suggest
from flownb.core.formatting import counted
from flownb.display import blocks as display
from flownb.evaluation.shares.correction import Counts, corrected, interval
from flownb.evaluation.shares.table import COLUMNS, Shares, with_heading
from flownb.evaluation.shares.tally import Tally

_NEW_VALUES_SHOWN = 5


def shares_of(
    results: Results, step: str, right: pd.Series[Any] | None, out_of_date: str | None, *, shuffled: bool
) -> Shares:
    if right is not None and not isinstance(right, pd.Series):
        raise UsageError("`right` takes a pandas Series with the table's index, such as sample['label'].")
    tally = Tally(results, Target.named(step, results.steps, "The batch"))
    sample = None if right is None else tally.sample(right, shuffled=shuffled)
    rows = tally.rows()
    frame = pd.DataFrame(np.nan, index=pd.Index(list(tally.numbers), name=step), columns=COLUMNS)
    frame["model"] = rows[:-1] / rows[:-1].sum()
    title = f"Shares of {step!r} in {counted(len(results.rows), 'row')}"
    # These make the figures wrong for the table, so a program that never displays them is warned too.
    alerts = [out_of_date] if out_of_date else []
    if sample is None:
        frame["share"] = frame["model"]
        title += ", uncorrected"
        notes = ["These include the model's mistakes. To correct them, pass right= with answers for a random sample."]
        if tally.unanswered:
            alerts.append(f"{_unanswered(tally)} The shares leave them out, and so may not hold for the whole table.")
    else:
        frame["share"] = shares = corrected(sample, rows)
        frame[["low", "high"]] = np.array([interval(sample, rows, value, share) for value, share in enumerate(shares)])
        title += f", corrected by {counted(int(sample.sum()), 'right answer')}, with 95% intervals"
        assert right is not None
        notes = list(_sample_notes(tally, sample, len(right)))
    if tally.fallbacks:
        notes.append(f"`model` includes the fallback of {counted(tally.fallbacks, 'row')}.")
    for alert in alerts:
        warnings.warn(alert, stacklevel=3)
    frame = frame.sort_values("share", ascending=False, kind="stable")
    return with_heading(frame, [display.Title(title), *map(display.Alert, alerts), *notes])


def _unanswered(tally: Tally) -> str:
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in tally.unanswered.items())
    return f"There is no answer for {counted(tally.unanswered.total(), 'row')} ({reasons})."


def _sample_notes(tally: Tally, sample: Counts, given: int) -> Iterator[str]:
    if tally.unanswered:
        yield (
            f"{_unanswered(tally)} `model` leaves them out. `share` and its interval include them; "
            f"the sample has {sample[-1].sum():,} of them."
        )
    if blanks := given - int(sample.sum()):
        yield f"Left out of the sample: {counted(blanks, 'blank')} in `right`."
    rows = tally.rows()
    known = [str(value) for value, number in tally.numbers.items() if rows[number]]
    new = [value for value, number in tally.numbers.items() if not rows[number]]
    for value in new[:_NEW_VALUES_SHOWN]:
        yield f"Only `right` has {value!r}; the model never gave it.{suggest(str(value), known)}"
