"""Shows a sheet: a line with the score, some remarks, and a table of the rows that need attention."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import median
from typing import Literal, get_args, get_origin

import numpy as np

from flownb.core.formatting import aligned, counted
from flownb.core.trail import NOTHING
from flownb.display.html import Html, div, escape, span
from flownb.display.previews import brief
from flownb.display.style import badge
from flownb.display.tables import cell_text, named_table
from flownb.evaluation.intervals import is_binary, mean_score
from flownb.evaluation.labels import Label
from flownb.evaluation.matching import is_nothing, matches
from flownb.evaluation.scored_row import KINDS, ScoredRow
from flownb.evaluation.sheet import Sheet
from flownb.evaluation.withheld import Withheld

# The status whose sign and colour each kind takes.
TONES = {"broken": "failed", "failed": "failed", "wrong": "failed", "fixed": "ok", "right": "ok", "changed": "running"}
_COLUMNS = ("row", "outcome", "input", "result", "was", "expected", "why")
_MOST_VALUES = 8
_MOST_FIELDS = 40


def line_of(sheet: Sheet, *more: str) -> str:
    """Such as "43 of 50 right (was 41: 3 fixed, 1 broken) · 1 failed"."""
    counts, entries = sheet.counts, [mark.entry for mark in sheet.counted]
    moved = ", ".join(f"{counts[kind]} {kind}" for kind in ("fixed", "broken") if counts[kind])
    parts = [_score_line(sheet, moved) if counts["scored"] else counted(len(entries), "example")]
    if sheet.held_out and not counts["scored"]:
        parts.append(f"{len(sheet.held_out)} held out")
    if sheet.mean is not None:
        was = "" if sheet.before is None or sheet.before.mean is None else f" (was {sheet.before.mean:.3g})"
        parts.append(f"mean {sheet.mean:.3g}{was}")
    if sheet.before is not None and (not moved or counts["changed"] > counts["fixed"] + counts["broken"]):
        parts.append(f"{counts['changed'] or 'none'} changed")
    statuses = Counter("not run" if entry is None else entry.status for entry in entries)
    words = {"failed": "failed", "fallback": "fell back", "skipped": "skipped", "not run": "not run"}
    parts += [f"{statuses[status]} {word}" for status, word in words.items() if statuses[status]]
    if counts["scored"] and (unscored := sum(mark.has_result and mark.right is None for mark in sheet.counted)):
        parts.append(f"{unscored} not scored")
    return " · ".join(filter(None, (*parts, *more)))


def _score_line(sheet: Sheet, moved: str) -> str:
    now = sheet.counts
    line = f"{now['right']} of {now['scored']} right"
    if sheet.before is None or not sheet.before.counts["scored"]:
        return line
    before = sheet.before.counts
    was = f"was {before['right']}"
    if before["scored"] != now["scored"]:
        was += f" of {before['scored']}"
    return f"{line} ({was}: {moved})" if moved else f"{line} ({was})"


def remarks_of(sheet: Sheet) -> Iterator[str]:
    if sheet.held_out and (sheet.counts["scored"] or any(mark.right is not None for mark in sheet.held_out)):
        yield _held_out_line(sheet.held_out)
    entries = [mark.entry for mark in sheet.marks]
    yield from dict.fromkeys(f"Skipped: {entry.note}." for entry in entries if isinstance(entry, Withheld))
    if sheet.repeats:
        row, first = min(sheet.repeats.items())
        yield f"Equal inputs, such as rows {first} and {row}, share a label, which counts once."
    if conflicts := _conflicts_of(sheet):
        yield conflicts
    blanks = [mark for mark in sheet.marks if mark.example.expected is NOTHING and mark.right is None]
    if filled := sum(mark.has_result and not mark.example.label and not is_nothing(mark.value) for mark in blanks):
        yield (
            f"{counted(filled, 'row')} with a blank expected value got a value. "
            "If a blank means that the right answer is nothing, score them with `--blank none`."
        )
    verdicts = [(mark.verdict, mark.labelled) for mark in sheet.counted if mark.verdict and mark.value is not NOTHING]
    if agreed := [score.right == label for score, label in verdicts if None not in (score.right, label)]:
        yield f"The judge agrees with {sum(agreed)} of {counted(len(agreed), 'label')}."
    if missing := [score.reason for score, _ in verdicts if score.right is None and score.reason]:
        yield f"The judge gave no verdict on {counted(len(missing), 'row')}: {brief(missing[0], 300)}"
    if (labels := get_args(sheet.type)) and get_origin(sheet.type) is Literal:
        wanted = (mark.expected for mark in sheet.counted if mark.right is False and mark.expected is not NOTHING)
        if odd := [value for value in wanted if not any(matches(label, value) for label in labels)]:
            yield f"The step cannot give the expected value of {counted(len(odd), 'row')}, such as {odd[0]!r:.60}."
    values = [mark.value for mark in sheet.marks if mark.value is not NOTHING and not mark.example.held_out]
    if sheet.counts["scored"] < len(values) / 2:
        spread = Counter(brief(value, 200) for value in values)
        if len(spread) > _MOST_VALUES and all(type(value) in (int, float) for value in values):
            yield f"From {min(values):,g} to {max(values):,g}, with a median of {median(values):,g}."
        elif len(spread) == len(values) > 1:
            yield f"All {len(values)} values differ."
        else:
            common = [f"{brief(text, 40)} ({count})" for text, count in spread.most_common(_MOST_VALUES)]
            if len(spread) > len(common):
                common.append(counted(len(spread) - len(common), "other value"))
            yield " · ".join(common)


def _held_out_line(marks: Sequence[ScoredRow]) -> str:
    scores = np.array([mark.score for mark in marks if mark.right is not None])
    if not len(scores):
        return f"Held out: {counted(len(marks), 'example')}, not scored yet. Label them in `%flow show`."
    mean, low, high = mean_score(scores)
    if is_binary(scores):
        line = f"{scores.sum():.0f} of {len(scores)} right, {mean:.0%} (95% interval: {low:.0%} to {high:.0%})"
    else:
        line = f"mean {mean:.3g} on {counted(len(scores), 'row')} (95% interval: {low:.3g} to {high:.3g})"
    counts = {"failed": sum(mark.failed for mark in marks), "not scored": len(marks) - len(scores)}
    return " · ".join([f"Held out: {line}", *(f"{count} {word}" for word, count in counts.items() if count)])


def fields_of(sheet: Sheet) -> list[dict[str, str]]:
    """Where dicts or models are expected: a row for each field, the worst first."""
    scored = Counter(name for mark in sheet.counted for name in mark.fields)
    right, before = _right_by_field(sheet), sheet.before and _right_by_field(sheet.before)
    rows = []
    for name in sorted(scored, key=lambda name: right[name] - scored[name])[:_MOST_FIELDS]:
        row = {"field": brief(name, 60), "right": f"{right[name]} of {scored[name]}"}
        rows.append(row | {"was": str(before[name])} if before else row)
    return rows


def _right_by_field(sheet: Sheet) -> Counter[object]:
    return Counter(name for mark in sheet.counted for name, is_right in mark.fields.items() if is_right)


def _conflicts_of(sheet: Sheet) -> str:
    rows = [(mark.row, label.conflict) for mark in sheet.marks if (label := mark.example.label) and label.conflict]
    if not rows:
        return ""
    row, sides = rows[0]
    first = f"Row {row} has {' against '.join(map(_claim, sides))}"
    return f"Merged labels differ on {counted(len(rows), 'row')}. {first}. The later counts until you label it again."


def _claim(label: Label) -> str:
    if label.right is not NOTHING:
        return f"{label.right!r:.60} as right"
    return f"{', '.join(f'{value!r:.60}' for value in label.wrong) or 'nothing'} as wrong"


def problem_of(sheet: Sheet) -> str:
    if not sheet.problems:
        return ""
    others = len(set(sheet.problems)) - 1
    return f"{sheet.problems[0]} There are {others} more like it." if others else sheet.problems[0]


def outcome_of(mark: ScoredRow) -> str:
    if mark.kinds:
        return mark.kinds[0]
    return "right" if mark.right else ""


def why_of(mark: ScoredRow) -> str:
    label, entry = mark.example.label, mark.entry
    note = entry.full_note if entry is not None and entry.status != "ok" else ""
    wrong = ", ".join(str(name) for name, is_right in mark.fields.items() if not is_right)
    if wrong and mark.has_result and not mark.right and not note:
        note = f"wrong: {wrong}"
    parts = [note]
    if label and label.note:
        parts.append(f"note: {label.note}")
    if mark.verdict and mark.verdict.reason:
        parts.append(f"judge: {mark.verdict.reason}")
    return " · ".join(filter(None, parts))


def notable(sheet: Sheet) -> list[ScoredRow]:
    return sorted((mark for mark in sheet.marks if mark.kinds), key=lambda mark: KINDS.index(mark.kinds[0]))


def view_of(sheet: Sheet, marks: Sequence[ScoredRow], *more: str) -> tuple[Html, list[str]]:
    """The sheet as HTML and as lines of text, listing the given rows. `more` is appended to the score line."""
    line, remarks, problem = line_of(sheet, *more), list(remarks_of(sheet)), problem_of(sheet)
    html = [div("head", span("name", str(sheet.target)), " ", span("", line)), problem and div("alert", problem)]
    plain = [f"{sheet.target}   {line}", *filter(None, [problem]), *remarks]
    html += [div("why dim", remark) for remark in remarks]
    if fields := fields_of(sheet):
        plain += [f"  {text}" for text in aligned([list(fields[0]), *(list(row.values()) for row in fields)])]
        texts = ({name: cell_text(text) for name, text in row.items()} for row in fields)
        html.append(named_table(list(fields[0]), texts, "marks"))
    if rows := list(map(cells_of, marks)):
        names = [name for name in _COLUMNS if any(row[name] for row in rows)]
        plain += [f"  {text}" for text in aligned([names, *([row[name] for name in names] for row in rows)])]
        cells = (
            {name: cell_text(text) for name, text in row.items()} | {"outcome": badge(TONES[outcome], outcome)}
            for row in rows
            if (outcome := row["outcome"])
        )
        html.append(named_table(names, cells, "marks"))
    return escape(*html), plain


def cells_of(mark: ScoredRow) -> dict[str, str]:
    values = {
        "input": mark.example.input,
        "result": mark.value,
        "was": mark.before if "changed" in mark.kinds else NOTHING,
        "expected": NOTHING if mark.right else mark.expected,
        "why": why_of(mark) or NOTHING,
    }
    texts = {name: "" if value is NOTHING else brief(value, 140) for name, value in values.items()}
    return {"row": str(mark.row) if mark.example.is_numbered else "", "outcome": outcome_of(mark), **texts}
