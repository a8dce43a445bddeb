"""The rows to score: those of a labels file, or those of a table, with or without labels."""

from __future__ import annotations

import json
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from flownb.batch.files.formats import Columns, Source
from flownb.batch.files.inputs import inputs_in
from flownb.batch.results.target import Target
from flownb.batch.table import Table, cells, find_column
from flownb.core.errors import UsageError
from flownb.core.formatting import counted
from flownb.core.stored import input_from
from flownb.core.trail import NOTHING
from flownb.evaluation.labels import Label, Labels, key_of
from flownb.evaluation.matching import expected_of
from flownb.evaluation.scored_row import Example
from flownb.plan import Plan, Scoring
from flownb.values.kinds import is_instance


def holds_labels(path: Path) -> bool:
    """Whether a file is a labels file, and not a table. An empty or missing .jsonl file counts as one."""
    if path.suffix != ".jsonl":
        return False
    is_empty = True
    with suppress(OSError), path.open("rb") as file:
        for text in filter(bytes.strip, file):
            is_empty = False
            with suppress(ValueError, RecursionError):
                line = json.loads(text)
                return isinstance(line, dict) and line.keys() >= {"version", "step", "input"}
    return is_empty


@dataclass
class Dataset:
    """Without a `table`, there is a row for each labelled input."""

    labels: Mapping[Target, Mapping[str, Label]]
    # The columns that the flow may see.
    table: Sequence[Columns] | None = None
    column: str | None = None
    expected: Mapping[Target, Sequence[Any]] = field(default_factory=dict)

    @classmethod
    def of_labels(cls, path: Path, plan: Plan) -> Dataset:
        labels = Labels(path).read()
        if not labels:
            raise UsageError(f"There are no labels to check in {path}. Make some with `%flow label`, or in the grid.")
        for target in labels:
            Target.named(target.step, plan.steps, f"{path.name} has labels for {target.step!r}, but flow {plan.name!r}")
        return cls(labels)

    def with_table(self, source: Source, column: str | None, expected: Mapping[Target, str]) -> Dataset:
        names = {target: source.names[find_column(source.names, name)] for target, name in expected.items()}
        if column is not None and source.names[find_column(source.names, column)] in names.values():
            raise UsageError(f"{column!r} holds the expected values, so it cannot be the input too. Name another.")
        if not source.length or set(source.names) == set(names.values()):
            raise UsageError("The table has no inputs to check. It needs a row, and a column besides --expected.")
        chunks = list(source.chunks())
        values = {
            target: [NOTHING if cell is None else cell for chunk in chunks for cell in chunk[name]]
            for target, name in names.items()
        }
        table = [{name: cells for name, cells in chunk.items() if name not in names.values()} for chunk in chunks]
        return Dataset(self.labels, table, column, values)

    @property
    def labelled(self) -> dict[str, Label]:
        """One label for each labelled input, by the input's key."""
        return {key: label for labels in self.labels.values() for key, label in labels.items()}

    def inputs_for(self, plan: Plan) -> list[Any]:
        kind = plan.input_type
        if self.table is not None:
            return [input for chunk in inputs_in(self.table, self.column, kind) for input in chunk]
        labels = self.labelled.values()
        return [label.typed_input if kind is None else input_from(label.input, kind) for label in labels]

    def targets_in(self, plan: Plan, until: str | None) -> list[Target]:
        """What can be scored, in the order of the steps."""
        named = [*self.expected, *self.labels]
        if self.table is not None:
            named += [Target.named(name) for name, scoring in plan.scorers.items() if scoring.scorer is not None]
        steps = plan.steps_to_run(until=until)
        return [target for step in steps for target in dict.fromkeys(named) if target.step == step.name]

    def examples_of(self, target: Target, inputs: Sequence[Any]) -> dict[int, Example]:
        """A target's examples, by the position of their input."""
        labels = self.labels.get(target, {})
        if self.table is None:
            keys = enumerate(self.labelled)
            return {at: Example(inputs[at], None, labels[key], is_numbered=False) for at, key in keys if key in labels}
        expected = expected_of(target, self.expected) or [None] * len(inputs)
        return {at: Example(input, expected[at], labels.get(key_of(input))) for at, input in enumerate(inputs)}


def labelled_rows(
    data: Any, column: Hashable | None, expected: Hashable | None, scoring: Scoring
) -> tuple[Table, list[Any], list[str]]:
    """The rows that have a label, their labels, and a note of those that have none."""
    if not isinstance(expected, Hashable) or is_instance(expected, "pandas", "Series"):
        raise UsageError("`expected` is the name of a column of the data. Add the values to the data as a column.")
    table = Table.of(data, column, hidden=() if expected is None else [expected])
    if expected is None:
        return table, [None] * len(table), []
    labels = cells(table.frame.iloc[:, find_column(table.frame, expected)])
    kept = [at for at, label in enumerate(labels) if label is not None]
    if len(kept) == len(labels):
        return table, labels, []
    if all(isinstance(labels[at], float) and labels[at].is_integer() for at in kept):  # pandas' integers with gaps
        labels = [None if label is None else int(label) for label in labels]
    if scoring.blank:
        return table, [NOTHING if label is None else label for label in labels], []
    if not kept:
        raise UsageError(f"The column {expected!r} is empty. Label some rows, or give a `score` and no `expected`.")
    note = (
        f"{counted(len(labels) - len(kept), 'row')} with no {expected!r} left out, and not paid for. "
        "If a blank means that the right answer is nothing, pass blank='none'."
    )
    labels = [labels[at] for at in kept]
    return Table([table.inputs[at] for at in kept], table.frame.iloc[kept], table.key_names), labels, [note]
