"""`flownb check`: a module's flow, scored on a labels file."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flownb.cli.module import add_flow_arguments, load_flow
from flownb.cli.status import COMPLETE, FAILED
from flownb.core.errors import UsageError
from flownb.flow import plan_of

if TYPE_CHECKING:
    from flownb.batch.job import MapOptions


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        "check",
        help="score a module's flow on the labels that were made in its notebook",
        description="Run a module's flow on each labelled input, list the wrong results, and exit with 1 if any step "
        "is below the mark. It performs no effect.",
        epilog="Example: flownb check tickets.py tickets.labels.jsonl --at-least 0.9",
        allow_abbrev=False,
    )
    add_flow_arguments(parser, recording="default: .flownb/recording.db")
    parser.add_argument("labels", metavar="FLOW.labels.jsonl", type=Path, help="the labels")
    parser.add_argument("--at-least", metavar="SHARE", type=float, default=1.0, help="that must be right (default: 1)")
    parser.add_argument("--budget", metavar="DOLLARS", type=float, help="stop when this much is spent")
    parser.set_defaults(perform=perform)


def perform(options: argparse.Namespace) -> int:
    from flownb.display.html import shown
    from flownb.evaluation.check import sheets_of
    from flownb.evaluation.sheet_view import notable, view_of

    if not 0 <= options.at_least <= 1:
        raise UsageError(f"--at-least is a share from 0 to 1, such as 0.9, not {options.at_least:g}.")
    settings: MapOptions = {
        "provider": options.provider,
        "config": options.config,
        "budget": options.budget,
        "until": options.until,
        "recording": options.recording,
    }
    status = COMPLETE
    for sheet in sheets_of(plan_of(load_flow(options.module, options.flow)), options.labels, settings):
        scored = sheet.counts["scored"]
        is_below = scored > 0 and sheet.counts["right"] / scored < options.at_least
        remark = f"below {options.at_least:g}" if is_below else ""
        _, lines = view_of(sheet, notable(sheet), remark)
        print(shown("\n".join(lines)))
        if is_below:
            status = FAILED
    return status
