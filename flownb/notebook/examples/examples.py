"""A draft's examples: their inputs, what is expected of them, and a sheet of results for each step."""

from __future__ import annotations

import operator
import re
import sys
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sized
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from flownb.batch.results.target import Target
from flownb.batch.table import Table, cells, find_column, plain
from flownb.core.errors import UsageError, WrongType, suggest
from flownb.core.reach import names_read
from flownb.core.stored import revive, to_stored
from flownb.core.trail import NOTHING
from flownb.evaluation.judge import Judge
from flownb.evaluation.labels import Labels, key_of
from flownb.evaluation.scoring import Scorer, checked_scorer, matches
from flownb.evaluation.sheet import Example, Sheet
from flownb.notebook.draft import Draft
from flownb.notebook.examples.columns import Column, Columns
from flownb.notebook.magics.arguments import evaluate
from flownb.values.copies import own_copy
from flownb.values.types import name_of

MOST_ROWS = 500


def _read(data: Any, column: str | None, expected: Mapping[Target, str]) -> tuple[list[Any], dict[Target, Any]]:
    """The inputs, and each target's expected values."""
    if isinstance(data, Iterable) and not isinstance(data, Sized):
        data = list(islice(data, MOST_ROWS + 1))
    if isinstance(data, Sized) and not isinstance(data, (str, Mapping)) and len(data) > MOST_ROWS:
        raise UsageError(f"There can be {MOST_ROWS} examples at most. Take a sample: `.sample(50, random_state=0)`.")
    table = Table.of(data, column)
    for name in expected.values():
        table = Table.of(data, column, hidden=name)  # which refuses a column that is missing, or is the input
    if not len(table):
        raise UsageError("The data has no rows, so it gives no examples.")
    places = {target: find_column(table.frame, name) for target, name in expected.items()}
    inputs = table.inputs
    if expected and column is None:
        inputs = Table.of(table.frame.drop(columns=table.frame.columns[list(places.values())])).inputs
    columns = own_copy([cells(table.frame.iloc[:, place]) for place in places.values()])
    values = ([NOTHING if value is None else value for value in one] for one in columns)
    return own_copy(list(inputs)), dict(zip(places, values, strict=True))


class Examples:
    def __init__(self, draft: Draft, data: Any, column: str | None, expected: Mapping[Target, str]) -> None:
        """It carries on from the draft's present ones: with their scorers and, if the inputs are the same, results."""
        inputs, self.expected = _read(data, column, expected)
        self.draft, self._keys = draft, list(map(key_of, inputs))
        self._input_column, self._expected_columns = column, set(map(plain, expected.values()))
        self.columns = Columns(draft, inputs)
        # The source of each scorer, which is looked up again as a step's flags are.
        self.scorers: dict[Target, str] = {}
        if (earlier := draft.examples) is not None:
            self.scorers = earlier.scorers
            if earlier.columns.fingerprints["input"].digest == self.columns.fingerprints["input"].digest:
                self.columns = earlier.columns
        notebook = Path(draft.workspace.cells.page.path or "").absolute()
        self._folder = notebook.parent if notebook.is_file() else Path.cwd()
        self._labels = Labels(self._folder)
        self._sheets: dict[Target, tuple[tuple[Any, ...], object, Sheet]] = {}

    @property
    def inputs(self) -> list[Any]:
        return self.columns.input  # type: ignore[no-any-return]

    @property
    def labels(self) -> Labels:
        path = self._folder / f"{self.draft.name}.labels.jsonl"
        if self._labels.path != path:  # the flow may be named late
            self._labels = Labels(path)
        return self._labels

    def row(self, text: str) -> int:
        if not re.fullmatch(r"\d{1,9}", text) or int(text) >= len(self.inputs):
            raise UsageError(f"A row is a position from 0 to {len(self.inputs) - 1}, not {text!r}.")
        return int(text)

    def check_whole_rows(self, columns: Iterable[Hashable], *, hidden: Hashable | None) -> None:
        """A prompt takes a whole row as readily as a text, so it would be paid for with the right answers in it."""
        if (column := self._input_column) is not None:
            raise UsageError(
                f"This flow's examples are the column {column!r}, but here it would get whole rows. "
                f"Add column={column!r} or, if you mean whole rows, column=None."
            )
        if seen := [label for label in columns if plain(label) in self._expected_columns - {plain(hidden)}]:
            remedy = f"To keep them from it, add .drop(columns={seen!r}) to the data."
            print(f"flownb: The flow will see the expected values in these rows. {remedy}", file=sys.stderr)

    def scorer(self, target: Target) -> tuple[Scorer | None, object]:
        """With a mark that changes whenever its scores may."""
        if (code := self.scorers.get(target)) is None:
            return None, None
        workspace = self.draft.workspace
        scorer, now = checked_scorer(evaluate(code, workspace.namespace, "%flow score")), workspace.variables.now()
        if isinstance(scorer, Judge):
            provider = self.draft.plan.provider if scorer.provider is None else None
            return scorer, now.of([scorer, provider, self.expected.get(target)]).digest
        names = now.reached(names_read(compile(code, "<score>", "eval")))
        return scorer, [code, *(now.at(name).digest for name in names)]

    def sheets(self, *steps: str) -> list[Sheet]:
        """Of these steps or all: one for each field that something is said of, or else for the whole result."""
        try:
            labels, problem = self.labels.read(), None
        except UsageError as error:
            labels, problem = {}, str(error)
        named = dict.fromkeys([*self.expected, *self.scorers, *labels])
        targets = ([one for one in named if one.step == step] or [Target(step)] for step in steps or self.draft.slots)
        return [self.sheet(target, labels.get(target), problem) for own in list(targets) for target in own]

    def sheet(self, target: Target, labels: Mapping[str, Any] | None = None, problem: str | None = None) -> Sheet:
        """It is made again only when what it is made of has changed."""
        slot, scorer, mark = self.draft.slot(target.step), None, None
        try:
            scorer, mark = self.scorer(target)
        except UsageError as error:
            problem = str(error)
        column = Column([slot.pin.entry] * len(self.inputs)) if slot.pin else self.columns.of.get(target.step)
        step = slot.definition.step
        parts = labels, column and column.entries, column and column.before, column and column.verdicts.get(target)
        known, state = self._sheets.get(target), (mark, problem, step.output)
        if known is None or not all(map(operator.is_, known[0], parts)) or known[1] != state:
            expected = self.expected.get(target, [None] * len(self.inputs))
            examples = list(map(Example, self.inputs, expected, map((labels or {}).get, self._keys)))

            def scored(column: Column) -> Sheet:
                sheet, judged = Sheet.of(target, step, examples, column.entries), column.verdicts.get(target)
                verdicts = judged[1] if judged and judged[0] == mark else ()
                if isinstance(scorer, Judge) and not verdicts and any(one.is_scorable for one in sheet.marks):
                    sheet.problems.append("The judge has not seen these results. Run the step's cell.")
                return sheet if column.dry else sheet.score(scorer, verdicts)

            column = column or Column([None] * len(self.inputs))
            sheet = scored(column).since(None if column.before is None else scored(column.before))
            sheet.problems[:0] = filter(None, [problem])
            known = self._sheets[target] = parts, state, sheet
        return known[2]

    def strays(self) -> Iterator[str]:
        """A note of each step that something is said of, and that the flow lacks."""
        for step in dict.fromkeys(target.step for target in self.expected if target.step not in self.draft.slots):
            yield f"--expected names {step!r}, which is no step yet.{suggest(step, self.draft.slots)}"
        on_page = {place.step_name for place in self.draft.workspace.cells.page.places if not place.gone}
        with suppress(UsageError):  # each sheet tells of a damaged file
            for step in sorted({target.step for target in self.labels.read()}.difference(self.draft.slots, on_page)):
                remedy = "If that step has a new name, give it that in the file too."
                yield f"{self.labels.path.name} has labels for {step!r}, which is no step. {remedy}"

    def labelled(self, row: int, target: Target) -> Any:
        """The right value that a person has given, or NOTHING."""
        label = self.labels.read().get(target, {}).get(self._keys[row])
        return NOTHING if label is None else label.right

    def label(self, row: int, target: Target, right: Any = NOTHING, *, wrong: bool = False, note: str = "") -> None:
        """Give the `right` value, or else say whether the present one is right."""
        sheet, said = self.sheet(target), {"note": note} if note else dict[str, Any]()
        if right is not NOTHING:
            try:
                said["right"] = revive(to_stored(right, "The label"), sheet.type)
            except WrongType as error:
                raise UsageError(
                    f"{right!r:.80} cannot be the label of {target}, a {name_of(sheet.type):.400}."
                ) from error
        mark = sheet.marks[row]
        is_real = mark.is_scorable and not self.columns.of[target.step].dry
        present = target.part_of(mark.entry.value) if mark.entry and is_real else NOTHING  # a slip in a field raises
        if right is NOTHING and present is NOTHING:
            raise UsageError(
                f"Row {row} has no result at {str(target)!r} to mark. Run the step's cell, or give the right value."
            )
        if right is NOTHING:
            said["wrong" if wrong else "right"] = present
        elif present is not NOTHING and not matches(present, said["right"]):
            said["wrong"] = present
        self.labels.add(target, self.inputs[row], **said)
