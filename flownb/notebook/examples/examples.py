"""A draft's examples: their inputs, what is expected of them, and a sheet of results for each step."""

from __future__ import annotations

import operator
import re
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from dataclasses import replace
from itertools import compress, islice
from typing import Any

from flownb.batch.job import Job
from flownb.batch.results.target import Target
from flownb.batch.table import Table, cells, find_column, plain
from flownb.core.errors import UsageError, WrongType, suggest
from flownb.core.formatting import counted
from flownb.core.running.groups import is_grouped
from flownb.core.step import Step
from flownb.core.stored import revive, to_stored
from flownb.core.trail import NOTHING, Entry
from flownb.evaluation.holdout import checked_share, is_held_out
from flownb.evaluation.judge import Judge, checked_scoring
from flownb.evaluation.labels import Label, Labels, Line, key_of
from flownb.evaluation.matching import expected_of, matches
from flownb.evaluation.same_row import is_among, values_in
from flownb.evaluation.scored_row import Example, ScoredRow
from flownb.evaluation.sheet import Sheet, scored_sheet
from flownb.evaluation.verdicts import Verdicts
from flownb.notebook.draft import Draft
from flownb.notebook.examples.columns import Column, Columns
from flownb.notebook.examples.labels import LabelsBeside
from flownb.notebook.examples.shots import check_none_held_out
from flownb.plan import Scoring
from flownb.values.copies import own_copy
from flownb.values.types import name_of

MOST_ROWS = 500


def _check_count(count: int, remedy: str) -> None:
    if count > MOST_ROWS:
        raise UsageError(f"There can be {MOST_ROWS} examples at most. {remedy}")


def _read(data: Any, column: str | None, expected: Mapping[Target, str]) -> tuple[list[Any], dict[Target, Any]]:
    """The inputs, and each target's expected values."""
    if is_grouped(data):
        _check_count(data.ngroups, "Filter the table to fewer groups.")
    elif isinstance(data, Sized) and not isinstance(data, (str, Mapping)):  # before a large table is read
        _check_count(len(data), "Take a sample: `.sample(50, random_state=0)`.")
    elif isinstance(data, Iterable) and not isinstance(data, Sized):  # it may be endless
        data = list(islice(data, MOST_ROWS + 1))
    table = Table.of(data, column, hidden=list(expected.values()))
    _check_count(len(table), "Give fewer rows or files.")
    if not len(table):
        raise UsageError("The data has no rows, so it gives no examples.")
    places = {target: find_column(table.frame, name) for target, name in expected.items()}
    columns = own_copy([cells(table.frame.iloc[:, place]) for place in places.values()])
    values = [[NOTHING if value is None else value for value in column] for column in columns]
    return own_copy(list(table.inputs)), dict(zip(places, values, strict=True))


class Examples:
    def __init__(
        self,
        draft: Draft,
        data: Any,
        column: str | None,
        expected: Mapping[Target, str],
        blank: str | None = None,
        holdout: float | None = None,
    ) -> None:
        """Keeps the results of the draft's previous examples, if the inputs are the same."""
        self._blank = checked_scoring(None, blank).blank
        inputs, self.expected = _read(data, column, expected)
        self.draft, self._keys = draft, list(map(key_of, inputs))
        self.holdout = None if holdout is None else checked_share(holdout)
        self.held_out = [is_held_out(input, self.holdout) for input in inputs]
        self._held_out_rows = set(map(values_in, compress(inputs, self.held_out)))
        self._input_column, self._expected_columns = column, set(map(plain, expected.values()))
        self.columns = Columns(draft, inputs)
        earlier = draft.examples
        if earlier and earlier.columns.fingerprints["input"].digest == self.columns.fingerprints["input"].digest:
            self.columns = earlier.columns
        self._labels = LabelsBeside(draft)
        self._sheets: dict[Target, tuple[tuple[Any, ...], object, Sheet]] = {}

    @property
    def inputs(self) -> list[Any]:
        return self.columns.inputs

    @property
    def labels(self) -> Labels:
        return self._labels.file

    def expected_pairs(self, target: Target) -> dict[str, tuple[Any, Any]]:
        """Each input that has an expected value, with that value, by the input's key."""
        blank = self._blank or self.draft.plan.scorers.get(str(target), Scoring()).blank
        rows = zip(self._keys, self.inputs, self.expected.get(target, ()), strict=False)
        return {
            key: (input, None if value is NOTHING else value)
            for key, input, value in rows
            if blank or value is not NOTHING
        }

    def row(self, text: str) -> int:
        if not re.fullmatch(r"\d{1,9}", text) or int(text) >= len(self.inputs):
            raise UsageError(f"A row is a position from 0 to {len(self.inputs) - 1}, not {text!r}.")
        return int(text)

    def check_whole_rows(self, columns: Iterable[Hashable], *, hidden: Hashable | None) -> None:
        """Before a batch on whole rows: raise if the examples are one column, and warn if expected values leak in."""
        if (column := self._input_column) is not None:
            raise UsageError(
                f"This flow's examples are the column {column!r}, but here it would get whole rows. "
                f"Add column={column!r} or, if you mean whole rows, column=None."
            )
        if seen := [label for label in columns if plain(label) in self._expected_columns - {plain(hidden)}]:
            remedy = f"To keep them from it, add .drop(columns={seen!r}) to the data."
            print(f"flownb: The flow will see the expected values in these rows. {remedy}", file=sys.stderr)

    def is_withheld(self, input: Any) -> bool:
        """Whether it must be no shot. A label may be of a held-out row as it was with other columns."""
        return self.holdout is not None and (is_held_out(input, self.holdout) or is_among(input, self._held_out_rows))

    def check_shots(self, steps: Iterable[Step]) -> None:
        if self.holdout is not None:
            for step in steps:
                check_none_held_out(step, self.is_withheld)

    def scorers(self, target: Target) -> tuple[dict[str, Scoring], list[object]]:
        """The scorers of a target and of its fields, with a version that changes whenever their scores may change."""
        plan, now = self.draft.plan, self.draft.workspace.variables.now()
        scorers = {name: plan.scoring(name) for name in list(plan.scorers) if target.covers(name)}
        own = scorers.get(str(target), Scoring())
        scorers[str(target)] = replace(own, blank=own.blank or self._blank)
        version: list[object] = []
        for name, scoring in scorers.items():
            version += [name, scoring.blank, scoring.source]
            if scoring.scorer is not None:
                fingerprint = now.of(scoring.scorer)
                version += [fingerprint.digest, *(now.at(read).digest for read in now.reached(fingerprint.names))]
        return scorers, version

    def export_notes(self) -> Iterator[str]:
        """A note for each target whose empty cells the exported flow would score otherwise."""
        for target, values in self.expected.items():
            is_kept = self.draft.plan.scorers.get(str(target), Scoring()).blank
            if self._blank and not is_kept and any(value is NOTHING for value in values):
                yield (
                    "The `--blank none` of `%flow examples` is not exported. Give it to `flownb check` too, "
                    f"or add it to `%flow score {target}`."
                )

    def verdicts(self, target: Target) -> tuple[object, Verdicts]:
        """The version of the target's present judge, and the verdicts that it has given."""
        plan = self.draft.plan
        judge = plan.scorers.get(str(target), Scoring()).scorer
        if not isinstance(judge, Judge):
            return None, {}
        version = self.draft.workspace.variables.now().of([judge, judge.provider or plan.provider]).digest
        stored = self.columns.verdicts.get(target)
        return stored if stored and stored[0] == version else (version, {})

    def scored(
        self,
        target: Target,
        entries: Sequence[Entry | None],
        scorers: Mapping[str, Scoring],
        verdicts: Verdicts,
        job_for: Callable[[Step], Job] | None = None,
    ) -> Sheet:
        step, examples = self.draft.slot(target.step).definition.step, self.of(target)
        return scored_sheet(target, step, examples, entries, scorers, job_for, verdicts=verdicts, labelled_too=True)

    def of(self, target: Target) -> list[Example]:
        labels: Mapping[str, Label] = {}
        with suppress(UsageError):  # the sheets report a damaged file
            labels = self.labels.read().get(target, {})
        expected = expected_of(target, self.expected) or [None] * len(self.inputs)
        rows = zip(self.inputs, expected, self._keys, self.held_out, strict=True)
        return [Example(input, value, labels.get(key), held_out=held) for input, value, key, held in rows]

    def sheets(self, *steps: str) -> list[Sheet]:
        """The sheets of these steps, or of all.

        A step has a sheet for each field with expected values, labels or a scorer, or else one for its whole result.
        """
        try:
            labels, problem = self.labels.read(), None
        except UsageError as error:
            labels, problem = {}, str(error)
        named = dict.fromkeys([*self.expected, *map(Target.named, list(self.draft.plan.scorers)), *labels])
        targets: list[Target] = []
        for step in steps or list(self.draft.slots):
            targets += [target for target in named if target.step == step] or [Target(step)]
        return [self.sheet(target, labels.get(target), problem) for target in targets]

    def sheet(self, target: Target, labels: Mapping[str, Any] | None = None, problem: str | None = None) -> Sheet:
        """A target's scored results. The sheet is cached until its results, labels or scorer change."""
        slot, scorers, version = self.draft.slot(target.step), dict[str, Scoring](), None
        try:
            scorers, version = self.scorers(target)
        except UsageError as error:
            problem = str(error)
        column = Column([slot.pin.entry] * len(self.inputs)) if slot.pin else self.columns.of.get(target.step)
        step = slot.definition.step
        # The cache key is `sources` and `settings`. The sources are large, so they are compared by identity.
        sources = (labels, column.entries, column.before, self.columns.verdicts.get(target)) if column else (labels,)
        judge, verdicts = self.verdicts(target)
        settings = (version, judge, problem, step.output, column is None)
        if cached := self._sheets.get(target):
            old_sources, old_settings, sheet = cached
            if old_settings == settings and all(map(operator.is_, old_sources, sources)):
                return sheet
        column = column or Column([None] * len(self.inputs))
        if column.dry:
            sheet = Sheet.of(target, step, self.of(target), column.entries, scorers)
        else:
            sheet = self.scored(target, column.entries, scorers, verdicts)
        sheet.since(None if column.before is None else self.scored(target, column.before.entries, scorers, verdicts))
        if sheet.unjudged:
            sheet.problems.append(f"The judge has not seen {counted(len(sheet.unjudged), 'row')}. Run the step's cell.")
        sheet.dry = column.dry
        if problem:
            sheet.problems.insert(0, problem)
        self._sheets[target] = sources, settings, sheet
        return sheet

    def unknown_step_notes(self) -> Iterator[str]:
        """A note for each step that has expected values or labels, but is not in the flow."""
        for step in dict.fromkeys(target.step for target in self.expected if target.step not in self.draft.slots):
            yield f"--expected names {step!r}, which is no step yet.{suggest(step, self.draft.slots)}"
        on_page = {place.step_name for place in self.draft.workspace.cells.page.places if not place.gone}
        with suppress(UsageError):  # the sheets report a damaged file
            for step in sorted({target.step for target in self.labels.read()}.difference(self.draft.slots, on_page)):
                remedy = "If that step has a new name, give it that in the file too."
                yield f"{self.labels.path.name} has labels for {step!r}, which is no step. {remedy}"

    def labelled(self, row: int, target: Target) -> Any:
        """The right value that a person has given, or NOTHING."""
        label = self.labels.read().get(target, {}).get(self._keys[row])
        return NOTHING if label is None else label.right

    def label(
        self, sheet: Sheet, mark: ScoredRow, right: Any = NOTHING, *, wrong: bool = False, note: str = ""
    ) -> Line | None:
        """Label a row with its `right` value. Without that, label the result in `mark` as right, or as `wrong`."""
        target, row = sheet.target, mark.row
        label: dict[str, Any] = {"note": note} if note else {}
        if right is not NOTHING:
            try:
                label["right"] = revive(to_stored(right, "The label"), sheet.type)
            except WrongType as error:
                raise UsageError(
                    f"{right!r:.80} cannot be the label of {target}, a {name_of(sheet.type):.400}."
                ) from error
        current = NOTHING
        if mark.entry and mark.is_scorable and not sheet.dry:
            current = target.part_of(mark.entry.value)  # raises if the field's name is misspelt
        if right is NOTHING and current is NOTHING:
            raise UsageError(
                f"Row {row} has no result at {str(target)!r} to mark. Run the step's cell, or give the right value."
            )
        if right is NOTHING:
            label["wrong" if wrong else "right"] = current
        elif current is not NOTHING and not matches(current, label["right"]):
            label["wrong"] = current
        return self.labels.add(target, mark.example.input, **label)
