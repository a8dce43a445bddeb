"""The table of a trail's steps, for cells and panels, and a step cell's output: its result, calls and trail."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from flownb.core.calls import Spend
from flownb.core.formatting import aligned, counted, dollars, duration
from flownb.core.trail import NOTHING, Entry
from flownb.display.calls import call_counts, folded_calls, spend_line
from flownb.display.html import Html, div, element, escape, shown, span
from flownb.display.messages import lines_of, transcript
from flownb.display.previews import brief
from flownb.display.style import SIGNS, badge, heading, styled
from flownb.display.tables import cell_text, named_table
from flownb.display.values import preview

Bundle = dict[str, str]


def step_columns(entries: Sequence[Entry]) -> list[str]:
    """The columns in which some step has something to show."""
    calls = [call for entry in entries for call in entry.calls]
    columns = ["step", "status", "value", "type"]
    if calls:
        columns += ["provider", "calls"]
    if any(call.paid for call in calls):
        columns += ["tokens", "cost"]
    return [*columns, "time"]


def step_cells(entry: Entry, longest: float = 0.0) -> dict[str, str]:
    """A step's row, by column. Given the seconds of the `longest` step, the time is also drawn as a bar."""
    value = cell_text(_value(entry, 120), "old" if entry.status == "stale" else "")
    cells: dict[str, str] = {
        "step": cell_text(entry.step[:80], "name"),
        "status": badge(entry.status),
        "value": escape(value, step_note(entry, 200)),
        "type": cell_text(entry.type_name[:40]),
    }
    if entry.calls:
        cells |= {"provider": cell_text(entry.providers[:80]), "calls": call_counts(entry.calls)}
    if any(call.paid for call in entry.calls):
        spend = Spend.of(entry.calls)
        cells |= {"tokens": "unknown" if spend.tokens is None else f"{spend.tokens:,}", "cost": dollars(spend.cost)}
    if entry.seconds:
        bar = span("meter", element("i", "", style=f"width:{entry.seconds / longest:.0%}")) if longest else ""
        cells["time"] = escape(duration(entry.seconds), bar)
    return cells


def step_heading(entry: Entry) -> Html:
    facts = " · ".join(filter(None, (entry.type_name, entry.providers)))
    return heading(entry.step, badge(entry.status), span("dim", facts))


def step_note(entry: Entry, limit: int) -> str:
    tone = "dim" if entry.status == "ok" else entry.status
    return cell_text(brief(entry.full_note, limit), f"why {tone}") if entry.note else ""


@dataclass
class TrailView:
    flow: str
    entries: Sequence[Entry]
    # The step whose cell this is.
    step: str | None = None
    notes: Sequence[str] = ()
    most_rows: int = 20
    # For a flow with examples: their table, as HTML and as lines of text, which is shown first.
    examples: tuple[str, Sequence[str]] = "", ()

    def bundle(self) -> Bundle:
        """As static HTML and as plain text."""
        plain = [brief(note, 400) for note in self.notes]
        html: list[str] = [div("why dim", note) for note in plain]
        for entry in (entry for entry in self.entries if entry.step == self.step):
            said, said_plain = transcript(list(lines_of(entry.messages)))
            value, value_plain = ("", "") if entry.value is NOTHING else preview(entry.value)
            html += [step_heading(entry), said, value, folded_calls(entry.calls)]
            plain += said_plain
            if value:
                plain.append(f"{value_plain}\n")
        plain = [*self.examples[1], *plain, *self._plain()]
        return {"text/html": styled(self.examples[0], *html, self.table()), "text/plain": shown("\n".join(plain))}

    def table(self) -> Html:
        if not self.entries:
            return div("dim", *self._plain())
        names = [name for name in step_columns(self.entries) if name not in ("type", "provider")]
        calls = [call for entry in self.entries for call in entry.calls]
        total = div("why dim", spend_line(calls)) if calls and not self.step else ""
        return escape(named_table(names, map(self._cells, self._rows()), "trail", self.flow), total)

    def _cells(self, row: Entry | int) -> dict[str, str]:
        if isinstance(row, int):
            return {"step": "…", "value": span("dim", f"{counted(row, 'step')} left out")}
        cells = step_cells(row)
        if row.step == self.step:
            cells["step"] = div("name current", row.step)
        return cells

    def _plain(self) -> list[str]:
        if not self.entries:
            return [f"Flow {self.flow!r} has no steps. Add one with %%flowstep NAME."]
        rows = [["step", "status", "value", "calls", "note"]]
        for row in self._rows():
            if isinstance(row, int):
                rows.append(["…", "", counted(row, "step"), "", ""])
            else:
                status, note = f"{SIGNS[row.status]} {row.status}", brief(row.full_note, 200) if row.note else ""
                rows.append([row.step, status, _value(row, 48), call_counts(row.calls), note])
        used = [column for column in range(5) if any(row[column] for row in rows[1:])]
        return aligned([[row[column] for column in used] for row in rows])

    def _rows(self) -> list[Entry | int]:
        """The steps to show: those that need attention, then the nearest. A number counts the steps left out there."""
        entries = self.entries
        here = next((at for at, entry in enumerate(entries) if entry.step == self.step), len(entries))
        urgent = [at for at, entry in enumerate(entries) if entry.status != "ok"][: self.most_rows // 2]
        nearest = sorted(range(len(entries)), key=lambda at: abs(at - here))
        chosen = list(dict.fromkeys([*urgent, *nearest]))[: self.most_rows]
        rows: list[Entry | int] = []
        for is_shown, group in groupby(range(len(entries)), key=lambda at: at in chosen):
            steps = [entries[at] for at in group]
            rows += steps if is_shown else [len(steps)]
        return rows


def _value(entry: Entry, limit: int) -> str:
    return "" if entry.value is NOTHING else brief(entry.value, limit)
