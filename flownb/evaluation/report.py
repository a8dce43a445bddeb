"""What `flownb check` prints: plain text, or Markdown for a pull request."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence

from flownb.core.formatting import counted
from flownb.display.html import shown
from flownb.evaluation.check import Finding
from flownb.evaluation.scored_row import ScoredRow
from flownb.evaluation.sheet import Sheet
from flownb.evaluation.sheet_view import cells_of, fields_of, line_of, notable, remarks_of, view_of

# For each step. GitHub refuses a comment of more than 65,536 characters.
_MOST_ROWS = 20
# The columns that hold no text of a user's or a model's.
_OWN_COLUMNS = ("row", "outcome", "right")


def as_plain_text(findings: Sequence[Finding]) -> str:
    lines = []
    for finding in findings:
        _, (head, *rest) = view_of(finding.sheet, _listed(finding.sheet), *finding.faults)
        lines += [head, *_notes(finding), *rest]
    return shown("\n".join(lines))


def as_markdown(flow: str, findings: Sequence[Finding]) -> str:
    verdict = "failed" if any(finding.faults for finding in findings) else "passed"
    blocks = [f"### The check of {_code(flow)} {verdict}"]
    for finding in findings:
        sheet, marks = finding.sheet, _listed(finding.sheet)
        faults = [f"**{fault}**" for fault in finding.faults]
        blocks += [f"{_code(str(sheet.target))}: {line_of(sheet, *faults)}", *_notes(finding)]
        blocks += map(_code, remarks_of(sheet))  # a remark may quote a model
        blocks += [_table(rows) for rows in (fields_of(sheet), list(map(cells_of, marks[:_MOST_ROWS]))) if rows]
        if len(marks) > _MOST_ROWS:
            blocks.append(f"And {counted(len(marks) - _MOST_ROWS, 'more row')}. Without `--markdown`, all are listed.")
    return shown("\n\n".join(blocks))


def _listed(sheet: Sheet) -> list[ScoredRow]:
    """The rows that need attention, with the broken and the fixed first."""
    return sorted(notable(sheet), key=lambda mark: {"broken", "fixed"}.isdisjoint(mark.kinds))


def _notes(finding: Finding) -> list[str]:
    if finding.difference is None:
        return finding.notes
    mean, low, high = finding.difference
    interval = "" if math.isnan(low) else f" (95% interval: {low:+.3f} to {high:+.3f})"
    return [f"Difference in score: {mean:+.3f}{interval}.", *finding.notes]


def _table(rows: Sequence[Mapping[str, str]]) -> str:
    names = [name for name in rows[0] if any(row[name] for row in rows)]
    lines = [names, ["---"] * len(names)]
    lines += [[row[name] if name in _OWN_COLUMNS else _cell(row[name]) for name in names] for row in rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _cell(text: str) -> str:
    """A pipe ends a table's cell even inside a code span."""
    return _code(text).replace("|", r"\|") if text else ""


def _code(text: str) -> str:
    """A code span. Unlike escaped text, it also keeps GitHub from linking addresses, mentions and issue numbers."""
    text = " ".join(shown(text).splitlines())
    ticks = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"
