"""A batch's summary: counts, warnings, and failures by step and cause. Rows are added in chunks, and not kept."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass, field, replace
from typing import Any

from flownb.batch.results.item_counts import ItemCounts
from flownb.batch.rows import CONCURRENCY, Row
from flownb.core.calls import Spend, total
from flownb.core.errors import EffectError
from flownb.core.formatting import counted, duration, tokens_and_cost
from flownb.core.running.left_out import LEFT_OUT
from flownb.core.system.scratch import Scratch
from flownb.core.trail import STUDENT_STOPPED, Entry
from flownb.display import blocks as display
from flownb.values.equality import identity_of

_GROUPS_SHOWN, _MOST_GROUPS, _POSITIONS_SHOWN, _UNSETTLED_SHOWN = 10, 1000, 3, 20
# What differs from row to row in one kind of error: quoted values, and numbers other than an HTTP status.
_PARTICULARS = re.compile(r"""'[^']*'|"[^"]*"|(?<!status )\b\w*\d\w*""")
_SINGLE_BRACES = re.compile(r"\{[A-Za-z_][\w.]*\}")


@dataclass
class Failures:
    """The rows that failed in one step with one kind of error."""

    step: str | None
    first_error: str
    rows: int = 0
    positions: list[int] = field(default_factory=list)
    alike: bool = True  # every row's error has the very same text

    @property
    def cause(self) -> str:
        return self.first_error if self.alike else f"e.g. {self.first_error}"


class Summary:
    def __init__(self, flow: str, steps: Sequence[str], labels: Any = None) -> None:
        """`labels` is the table's index, if it is more than positions. A row's label then follows its position."""
        self.flow, self.steps, self._labels = flow, steps, labels
        self.stopped: str | None = None
        self.seconds = 0.0
        self.rows = self.failed = self.unfinished = 0
        self.usage = Spend.of(())
        # By row: the errors of the first few effects whose outcome is unknown, which the user must settle.
        self.unsettled: dict[int, str] = {}
        self._groups: dict[tuple[str | None, str], Failures] = {}
        self._fell_back: Counter[str] = Counter()
        self._items: defaultdict[tuple[str, str], ItemCounts] = defaultdict(ItemCounts)  # by step and outcome
        self._student_stopped: Counter[str] = Counter()
        self._left_out: Counter[tuple[str, str]] = Counter()  # by step and note
        self._failed_tools: set[str] = set()
        self._rows_with_failed_tools = 0
        self._offline: Counter[str] = Counter()
        self._keys = Scratch()
        self._shared = 0  # calls with the key of an earlier call
        self._replayed_effects = self._replaying_rows = self._last_replaying = 0
        # For the inputs, and for each step's requests and results: the first row's value, and whether any row differs.
        # The keys are ("input", ""), ("request", step) and ("result", step).
        self._first: dict[tuple[str, str], Any] = {}
        self._varied: set[tuple[str, str]] = set()

    def add(self, inputs: Sequence[Any], rows: Sequence[Row]) -> None:
        calls = [call for row in rows for call in row.calls]
        for position, row in enumerate(rows, self.rows):
            self._add_row(position, row)
        self.rows += len(rows)
        if calls:
            self._add_usage(Spend.of(calls))
            self._offline.update(call.provider for call in calls if not (call.paid or call.replayed or call.error))
            earlier = self._keys.count([call.key for call in calls if call.key is not None])
            self._shared += sum(1 for count in earlier if count)
        self._compare(("input", ""), map(identity_of, inputs))
        for step in self.steps:
            self._compare(("result", step), (_result(row.entry(step)) for row in rows))
            if self._first.get(("request", step)) != []:
                self._compare(("request", step), (_requests(row.entry(step)) for row in rows))

    def join(self, later: Summary) -> None:
        """Add the summary of the next partition of a Dask DataFrame. Such a batch has no effects."""
        for kind, new in later._groups.items():
            group = self._groups.setdefault(kind, replace(new, rows=0, positions=[]))
            group.positions = [*group.positions, *(self.rows + at for at in new.positions)][:_POSITIONS_SHOWN]
            group.rows += new.rows
            group.alike = group.alike and new.alike and new.first_error == group.first_error
        for outcome, counts in later._items.items():
            self._items[outcome].add(counts, self.rows)
        for what, first in later._first.items():
            self._compare(what, [first])
        self._varied |= later._varied
        self._fell_back += later._fell_back
        self._left_out += later._left_out
        self._failed_tools |= later._failed_tools
        self._rows_with_failed_tools += later._rows_with_failed_tools
        self._student_stopped += later._student_stopped
        self._offline += later._offline
        self._shared += later._shared
        self.rows += later.rows
        self.unfinished += later.unfinished
        self.failed += later.failed
        self._add_usage(later.usage)

    def _add_usage(self, more: Spend) -> None:
        self.usage = Spend(*map(total, zip(astuple(self.usage), astuple(more), strict=True)))

    def _add_row(self, position: int, row: Row) -> None:
        if not row.finished:
            self.unfinished += 1
        if row.error is not None:
            self._add_failure(position, row, row.error)
        for entry in row.entries:
            if entry.status == "fallback" and entry.items:
                self._items[entry.step, "fell back"].add_row(position, entry.items, entry.items.fell_back)
            elif entry.status == "fallback":
                self._fell_back[entry.step] += 1
            elif row.error is not None and entry.items and entry.items.failed:
                self._items[entry.step, "failed"].add_row(position, entry.items, entry.items.failed)
            if STUDENT_STOPPED in entry.note:
                self._student_stopped[entry.step] += 1
            if LEFT_OUT in entry.note:
                notes = entry.note.split("; ")
                self._left_out.update((entry.step, note) for note in notes if note.startswith(LEFT_OUT))
        if tools := {name for call in row.calls for name in call.failed_tools}:
            self._failed_tools |= tools
            self._rows_with_failed_tools += 1
        if replayed := sum(1 for entry in row.entries for _, was_replayed in entry.effects if was_replayed):
            self._replayed_effects += replayed
            self._replaying_rows += 1
            self._last_replaying = position

    def _add_failure(self, position: int, row: Row, error: str) -> None:
        self.failed += 1
        kind = row.failed_step, _PARTICULARS.sub("", error[:300])
        if kind in self._groups or len(self._groups) < _MOST_GROUPS:
            group = self._groups.setdefault(kind, Failures(row.failed_step, error))
            group.rows += 1
            group.alike = group.alike and error == group.first_error
            if group.rows <= _POSITIONS_SHOWN:
                group.positions.append(position)
        is_unsettled = any(isinstance(entry.error, EffectError) for entry in row.entries)
        if is_unsettled and len(self.unsettled) < _UNSETTLED_SHOWN:
            self.unsettled[position] = error

    def _compare(self, what: tuple[str, str], values: Iterable[Any]) -> None:
        if what not in self._varied and any(self._first.setdefault(what, value) != value for value in values):
            self._varied.add(what)

    @property
    def failures(self) -> list[Failures]:
        """Most frequent first."""
        return sorted(self._groups.values(), key=lambda group: -group.rows)

    @property
    def warnings(self) -> list[str]:
        stop = [f"Stopped: {self.stopped} Map again to finish; recorded calls are replayed."] if self.stopped else []
        left_out = [f"In {counted(rows, 'row')}, {step!r} {note}." for (step, note), rows in self._left_out.items()]
        others = [*self._about_tools(), *self._about_effects(), *self._about_students(), *self._about_requests()]
        return [*stop, *left_out, *others]

    def _about_tools(self) -> Iterator[str]:
        if self._failed_tools:
            rows, names = counted(self._rows_with_failed_tools, "row"), ", ".join(sorted(self._failed_tools))
            yield f"A tool failed in {rows} ({names}), and the model got its error in place of a result."

    def _about_effects(self) -> Iterator[str]:
        if not self._replayed_effects:
            return
        # A resumed batch has its replayed effects in the first rows, and new work below. It must not get the advice to
        # add an id, which would perform those effects again.
        more = self._last_replaying + 1 < self.rows or self.usage.calls
        resumed = more and self._last_replaying < self._replaying_rows + CONCURRENCY
        cause = "an earlier map got that far." if resumed else "an equal input has been through this flow before."
        advice = "" if resumed else " If these are new, put an id in the input."
        yield f"{counted(self._replayed_effects, 'effect')} replayed, not performed: {cause}{advice}"

    def _about_students(self) -> Iterator[str]:
        for step, count in self._student_stopped.items():
            yield (
                f"In {step!r}, {STUDENT_STOPPED}. It left {counted(count, 'more row')} to the model. Its earlier "
                "answers may be wrong: learn again on this table, or map without it."
            )

    def _about_requests(self) -> Iterator[str]:
        """Warn of a prompt that omits the input. All rows then share one answer, which looks like a saving."""
        if ("input", "") not in self._varied:
            return
        explained = False
        for step in self.steps:
            if (requests := self._first["request", step]) and ("request", step) not in self._varied:
                warning = f"Every row sent the same request in {step!r}, though their inputs differ"
                if name := _SINGLE_BRACES.search(str(requests)):
                    yield f"{warning}: {name[0]} is only text. Write {{{{ input }}}}."
                elif not explained:
                    yield f"{warning}: its prompt leaves the input out."
            # A result that is the same for all rows explains equal requests after it.
            explained = explained or ("result", step) not in self._varied

    def blocks(self) -> list[display.Block]:
        counts = f"{self.rows - self.failed - self.unfinished:,} ok, {self.failed:,} failed"
        if self.unfinished:
            counts += f", {self.unfinished:,} not finished"
        title = f"{self.flow}: {counted(self.rows, 'row')} in {duration(self.seconds)}, {counts}"
        blocks: list[display.Block] = [display.Title(title), self._spending(), *map(display.Alert, self.warnings)]
        blocks += [f"{step!r} fell back in {counted(count, 'row')}" for step, count in self._fell_back.items()]
        blocks += [f"{step!r} {how} in {counts.text(self.name_of)}" for (step, how), counts in self._items.items()]
        blocks += [f"{counted(count, 'call')} answered by {name}" for name, count in self._offline.items()]
        if groups := self.failures[:_GROUPS_SHOWN]:
            lines = [(f"{group.rows:,}", group.step, *self._listed(group), group.cause) for group in groups]
            blocks.append(display.TextTable(("failed", "step", *self.row_headings("at"), "cause"), lines))
        if rest := self.failed - sum(group.rows for group in groups):
            blocks.append(f"{counted(rest, 'row')} failed otherwise: see flow_error.")
        for position, error in self.unsettled.items():  # in full, since it has the commands that settle the effect
            blocks += [f"Row {self.name_of(position)}: {line}" for line in error.splitlines()[1:]]
        return blocks

    def _listed(self, group: Failures) -> list[str]:
        more = ", …" if group.rows > len(group.positions) else ""
        return [", ".join(cells) + more for cells in zip(*map(self.row_cells, group.positions), strict=True)]

    def row_headings(self, alone: str) -> list[str]:
        """The headings of `row_cells`. `alone` is that of the positions if there are no labels."""
        if self._labels is None:
            return [alone]
        names = self._labels.names
        return ["row", "index" if None in names else ", ".join(map(str, names))]

    def row_cells(self, position: int) -> list[str]:
        """A row's position, as `batch[i]` takes it, and any label."""
        # `tolist` gives Python's numbers, where indexing would show `np.int64(2)` in a tuple.
        labels = [] if self._labels is None else self._labels[position : position + 1].tolist()
        return [str(position), *map(str, labels)]

    def name_of(self, position: int) -> str:
        """What follows "row" in a sentence, such as "2 [team: cards]"."""
        label = "" if self._labels is None else f" [{self.row_headings('')[1]}: {self.row_cells(position)[1]}]"
        return f"{position:,}{label}"

    def _spending(self) -> str:
        sharing = f" ({self._shared:,} shared between rows with identical requests)" if self._shared else ""
        tokens, cost = tokens_and_cost(self.usage.tokens, self.usage.cost)
        return f"{counted(self.usage.calls, 'call')} paid, {self.usage.replayed:,} replayed{sharing}, {tokens}, {cost}"


def _result(entry: Entry | None) -> object:
    if entry is None:
        return identity_of(None)
    return entry.shared or identity_of(entry.result)


def _requests(entry: Entry | None) -> list[Any]:
    return [] if entry is None else [call.request.messages for call in entry.calls]
