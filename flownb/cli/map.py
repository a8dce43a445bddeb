"""`flownb map`: a module's flow over each row of a file."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flownb.cli.module import add_flow_arguments, load_flow
from flownb.cli.source import add_reading_arguments, say, source_of
from flownb.cli.status import COMPLETE, FAILED, STOPPED
from flownb.core.errors import UsageError
from flownb.flow import plan_of

if TYPE_CHECKING:
    from flownb.batch.job import MapOptions


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        "map",
        help="run a module's flow on each row of a table",
        description="Run a module's flow on each row of a table, and write the table with the results. "
        "After an interruption, the same command pays only for what is missing.",
        epilog="Example: flownb map orders.py orders.csv -o results.csv --column text --budget 5",
        allow_abbrev=False,
    )
    add_flow_arguments(parser, recording="default: .flownb/recording.db")
    parser.add_argument(
        "data",
        metavar="DATA",
        type=Path,
        nargs="+",
        help="a .csv, .tsv, .jsonl, .parquet or .xlsx file; or a folder or glob of documents",
    )
    parser.add_argument("-o", "--output", metavar="OUT", type=Path, help="the table to write, in any of those formats")
    parser.add_argument("--column", metavar="NAME", help="the column that is the input (default: the row, as a dict)")
    parser.add_argument(
        "--columns",
        metavar="NAME",
        nargs="+",
        action="extend",
        help="the columns, steps or fields to write (default: all)",
    )
    parser.add_argument("--explode", metavar="STEP.FIELD", help="write a row for each item of this list")
    parser.add_argument("--concurrency", metavar="N", type=int, default=16, help="model requests at once (default: 16)")
    parser.add_argument("--budget", metavar="DOLLARS", type=float, help="stop when this much is spent")
    parser.add_argument("--defer", action="store_true", help="use the Batch API: half the price, within a day a round")
    parser.add_argument("--rpm", metavar="N", type=float, help="the most requests a minute")
    parser.add_argument("--tpm", metavar="N", type=float, help="the most tokens a minute")
    parser.add_argument("--estimate", action="store_true", help="print the calls and cost to expect, and call no model")
    add_reading_arguments(parser)
    parser.set_defaults(perform=perform)


def perform(options: argparse.Namespace) -> int:
    from flownb.batch.files.declared import check_selection
    from flownb.batch.files.inputs import inputs_in
    from flownb.batch.files.mapping import map_file
    from flownb.batch.files.selection import Selection
    from flownb.batch.files.writing import check_writable

    if options.output is None and not options.estimate:
        raise UsageError("Name the file to write with -o OUT, or pass --estimate.")
    source = source_of(options, but=options.output)
    flow = load_flow(options.module, options.flow)
    selection = Selection(options.columns and _names_in(options.columns, source.names), options.explode)
    check_selection(selection, source, plan_of(flow).steps_to_run(until=options.until))
    settings: MapOptions = {
        "provider": options.provider,
        "config": options.config,
        "concurrency": options.concurrency,
        "budget": options.budget,
        "defer": options.defer,
        "rpm": options.rpm,
        "tpm": options.tpm,
        "until": options.until,
        "recording": options.recording,
    }
    if options.estimate:
        chunks = inputs_in(source.chunks(), options.column, plan_of(flow).input_type)
        print(flow.estimate([input for chunk in chunks for input in chunk], **settings))
        return COMPLETE
    check_writable(options.output, source.length)
    if options.output.exists() and options.data[0].exists() and options.output.samefile(options.data[0]):
        raise UsageError(f"{options.output} is the input. Name another file with -o, so that the input is kept.")
    summary = map_file(plan_of(flow), source, options.column, options.output, selection, settings, say)
    if summary.stopped or summary.unsettled:
        return STOPPED
    return FAILED if summary.failed else COMPLETE


def _names_in(words: list[str], columns: list[str]) -> list[str]:
    """Commas separate names too, except in the name of an input column."""
    return [name for word in words for name in ([word] if word in columns else map(str.strip, word.split(",")))]
