"""Counts a step's values over a batch, and pairs them with the right answers of a sample."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from flownb.batch.results.results import Results
from flownb.batch.results.target import Target, fields_in
from flownb.core.errors import UsageError, suggest
from flownb.core.formatting import counted
from flownb.core.trail import NOTHING
from flownb.display.previews import brief
from flownb.evaluation.matching import as_one_type, matches
from flownb.evaluation.shares.correction import Counts
from flownb.values.text import as_data, text_or_type

# The value of a result that is `None` or empty text.
EMPTY = "(none)"
_MOST_VALUES = 500
_NO_ANSWER = -1
_IF_SHUFFLED = (
    "the sample is not random. Draw one with table.sample(n), or pass shuffled=True if the table is in random order."
)


class Tally:
    """The values of a target, each with a number, and the number that each row has."""

    def __init__(self, results: Results, target: Target) -> None:
        self.target = target
        self.numbers: dict[Hashable, int] = {}
        # Why rows have no answer, with a count for each reason.
        self.unanswered: Counter[str] = Counter()
        self.fallbacks = 0
        self._index = results.table.frame.index
        # A result for each of the model's values. It still has its type, which says how to read a right answer.
        self._results: dict[int, Any] = {}
        self._groups = np.full(len(results.rows), _NO_ANSWER)
        for position, row in enumerate(results.rows):
            entry = row.entry(target.step)
            if entry is not None and entry.status != "skipped" and entry.value is not NOTHING:
                result = target.part_of(entry.value)
                number = self._groups[position] = self._number(_as_value(result, str(target)))
                self._results.setdefault(number, result)
                self.fallbacks += entry.status == "fallback"
            elif not row.finished:
                self.unanswered["not finished"] += 1
            else:
                self.unanswered["skipped" if row.error is None else "failed"] += 1
        if not self.numbers:
            raise UsageError(f"No row has a result for {str(target)!r}, so it has no shares. See the batch's summary.")

    def rows(self) -> Counts:
        """How many rows the model gave each value, and last how many have no answer."""
        answered = np.bincount(self._groups[self._groups != _NO_ANSWER], minlength=len(self.numbers))
        return np.append(answered, self.unanswered.total())

    def sample(self, right: pd.Series[Any], *, shuffled: bool) -> Counts:
        """The sampled rows, by the model's value and the right one. Adds the values that only `right` has."""
        is_given = np.array([not _is_blank(answer) for answer in right], dtype=bool)
        if not is_given.any():
            raise UsageError("`right` holds no answers. Fill some in, or leave it out for the uncorrected shares.")
        if EMPTY in self.numbers and not is_given.all():
            raise UsageError(
                f"{str(self.target)!r} is empty in some rows, so a blank in `right` may be an answer or a row not "
                f"checked. Pass right.fillna({EMPTY!r}) if blanks are answers, or right.dropna() if they are not."
            )
        positions = self._positions(right.index, is_given)
        self._check_is_sample(right.index, positions, shuffled=shuffled)
        found: dict[Hashable, int] = {}
        numbers = []
        for answer in right[is_given]:
            value = _as_value(answer, "right")
            if value not in found:
                found[value] = self._number(self._model_form(value, answer))
            numbers.append(found[value])
        sample = np.zeros((len(self.numbers) + 1, len(self.numbers)), dtype=np.int64)
        np.add.at(sample, (self._groups[positions], numbers), 1)
        return sample

    def _check_is_sample(self, labels: pd.Index[Any], positions: Any, *, shuffled: bool) -> None:
        """Refuses the two kinds of index that show that `right` is no random sample. `positions` have answers."""
        count, rows = len(labels), len(self._index)
        is_head = labels.equals(self._index[:count])
        if count < rows and labels.equals(pd.RangeIndex(count)) and not (shuffled and is_head):
            way = f" If these are the table's first rows, {_IF_SHUFFLED}" if is_head else ""
            raise UsageError(
                f"`right` is numbered 0 to {count - 1}, so it seems to have lost the table's index, and its answers "
                "would go to the wrong rows. Keep the sample's index: do not reset it, and read a CSV file with "
                f"index_col=0.{way}"
            )
        if len(positions) < rows and np.array_equal(positions, np.arange(len(positions))) and not shuffled:
            first = counted(len(positions), "row")
            raise UsageError(f"`right` answers only the table's first {first}, so {_IF_SHUFFLED}")

    def _number(self, value: Hashable) -> int:
        if value not in self.numbers and len(self.numbers) == _MOST_VALUES:
            raise UsageError(
                f"{str(self.target)!r} and its right answers have over {_MOST_VALUES} different values, too many for "
                "shares. Hold the step to a few labels, with an `output` such as Literal['fraud', 'fine']."
            )
        return self.numbers.setdefault(value, len(self.numbers))

    def _model_form(self, value: Hashable, answer: Any) -> Hashable:
        """A right answer as the model would give it: a CSV file may hold "TRUE" for `True`, and "3" for 3."""
        if value in self.numbers:
            return value
        values = list(self.numbers)
        for number, result in self._results.items():
            if matches(result, answer):
                return values[number]
        if not isinstance(values[0], str) and (pair := as_one_type(values[0], value)):
            return _as_value(pair[1], "right")
        return value

    def _positions(self, labels: pd.Index[Any], is_given: Any) -> Any:
        if labels.equals(self._index):  # a column of the table itself, whose labels may repeat
            return np.flatnonzero(is_given)
        labels = labels[is_given]
        if labels.has_duplicates:
            label = brief(labels[labels.duplicated()].tolist()[0], 60)
            raise UsageError(f"`right` has the index {label} more than once. Give each sampled row one answer.")
        positions, missing = self._index.get_indexer_non_unique(labels)
        if len(missing):
            raise UsageError(
                f"The batch has no row for {counted(len(missing), 'answer')} in `right`, such as the index "
                f"{labels[missing].tolist()[0]!r}. Give `right` the table's index, which has labels such as "
                f"{self._index[:1].tolist()[0]!r}."
            )
        if len(positions) > len(labels):
            raise UsageError(
                "The table's index repeats labels that `right` uses, so their rows cannot be told apart. "
                "Give the table a unique index, and map and sample that."
            )
        return positions


def _is_blank(answer: Any) -> bool:
    data = as_data(answer, text_or_type)
    return data is None or (isinstance(data, str) and not data.strip())


def _as_value(result: Any, name: str) -> Hashable:
    """A label as plain data: an enum is its value."""
    data = as_data(result, text_or_type)
    if isinstance(data, dict):
        hint = suggest("", map(str, fields_in(result)), "Its fields")
        raise UsageError(f"{name!r} holds a {type(result).__name__}, not a label. Use one field of it.{hint}")
    if isinstance(data, list):
        raise UsageError(f"{name!r} holds a list, but shares need one label for a row. Add a step that gives one.")
    value: Hashable = EMPTY if _is_blank(data) else data
    return value
