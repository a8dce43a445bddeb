"""`flownb check`: a module's flow, scored on a labels file or a table."""

from __future__ import annotations

import argparse
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flownb.cli.imports import Imports
from flownb.cli.module import add_flow_arguments, load_flow
from flownb.cli.source import add_reading_arguments, say, source_of
from flownb.cli.status import COMPLETE, FAILED
from flownb.core.errors import UsageError
from flownb.flow import plan_of

if TYPE_CHECKING:
    from flownb.batch.job import MapOptions
    from flownb.evaluation.check import Finding
    from flownb.evaluation.dataset import Dataset
    from flownb.plan import Plan


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        "check",
        help="score a module's flow on its labels, or on a table",
        description="Run a module's flow on labelled inputs or on a table, list the wrong results, and exit with 1 if "
        "any step is below the mark, or worse than in an older module. It performs no effect.",
        epilog="Example: flownb check tickets.py tickets.csv --column text --expected route=team --against old.py",
        allow_abbrev=False,
    )
    add_flow_arguments(parser, recording="default: .flownb/recording.db")
    parser.add_argument("data", metavar="DATA", type=Path, nargs="+", help="FLOW.labels.jsonl, or a table as for map")
    parser.add_argument("--column", metavar="NAME", help="the column that is the input (default: the row, as a dict)")
    parser.add_argument(
        "--expected",
        metavar="STEP=COLUMN",
        type=_pair,
        nargs="+",
        action="extend",
        default=[],
        help="the column with the right values of a step, or of a field such as label.team",
    )
    parser.add_argument("--blank", choices=["none"], help="an empty expected cell means that no value is expected")
    parser.add_argument("--labels", metavar="FILE", type=Path, help="labels that count for the table's rows too")
    parser.add_argument("--against", metavar="OLD.py", type=Path, help="an older module, which must not be better")
    parser.add_argument(
        "--at-least", metavar="SHARE", type=float, help="that must be right (default: 1, or none with --against)"
    )
    parser.add_argument("--markdown", action="store_true", help="print the report for a pull request")
    parser.add_argument("--budget", metavar="DOLLARS", type=float, help="stop when this much is spent")
    add_reading_arguments(parser)
    parser.set_defaults(perform=perform)


def _pair(text: str) -> tuple[str, str]:
    step, _, column = text.partition("=")
    if not step or not column:
        raise argparse.ArgumentTypeError("it must name a step and a column, such as route=team")
    return step, column


def perform(options: argparse.Namespace) -> int:
    from flownb.evaluation.report import as_markdown, as_plain_text

    if options.at_least is None and options.against is None:
        options.at_least = 1.0
    if options.at_least is not None and not 0 <= options.at_least <= 1:
        raise UsageError(f"--at-least is a share from 0 to 1, such as 0.9, not {options.at_least:g}.")
    with redirect_stdout(sys.stderr):  # what a step prints must not get into the report
        flow, findings = _check(options)
    print(as_markdown(flow, findings) if options.markdown else as_plain_text(findings))
    return FAILED if any(finding.faults for finding in findings) else COMPLETE


def _check(options: argparse.Namespace) -> tuple[str, list[Finding]]:
    from flownb.evaluation.check import Check

    settings: MapOptions = {
        "provider": options.provider,
        "config": options.config,
        "budget": options.budget,
        "until": options.until,
        "recording": options.recording,
    }
    imports, old_rows = Imports(options.module), None
    with imports.active():
        plan = plan_of(load_flow(options.module, options.flow))
        check = Check(plan, _dataset(options, plan), settings, options.blank)
    if options.against is not None:
        with Imports(options.against, options.module).active():
            old_rows = check.run(plan_of(load_flow(options.against, options.flow)))
    with imports.active():
        return plan.name, check.findings(check.run(plan), old_rows, options.at_least)


def _dataset(options: argparse.Namespace, plan: Plan) -> Dataset:
    from flownb.batch.results.target import Target
    from flownb.evaluation.dataset import Dataset, holds_labels

    if labels := next(filter(holds_labels, options.data), None):
        dataset = Dataset.of_labels(labels, plan)
        if len(options.data) > 1 or any((options.column, options.expected, options.blank, options.labels)):
            raise UsageError(f"{labels} holds labels. To check a table too, give it as DATA, and --labels {labels}.")
        return dataset
    expected = {Target.named(name, plan.steps, f"Flow {plan.name!r}"): column for name, column in options.expected}
    if len(expected) < len(options.expected):
        raise UsageError("--expected names a step twice. Give each step or field one column.")
    usual = options.module.with_name(f"{plan.name}.labels.jsonl")
    if options.labels is None and usual.is_file():
        say(f"The notebook also counts the labels in {usual}. To count them here, add --labels {usual}.")
    dataset = Dataset({}) if options.labels is None else Dataset.of_labels(options.labels, plan)
    return dataset.with_table(source_of(options), options.column, expected)
