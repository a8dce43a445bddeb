"""`flownb run`: one input through a module's flow."""

from __future__ import annotations

import argparse
import json
import sys
from contextlib import closing, redirect_stdout
from typing import Any

from flownb.chat.limits import check_depth
from flownb.chat.service import outcome_of
from flownb.cli.module import add_flow_arguments, load_flow
from flownb.cli.status import COMPLETE
from flownb.core.context import FlowContext, scope_of, snapshot
from flownb.core.errors import InvalidInput, StepError, UsageError
from flownb.core.running.runner import run_steps
from flownb.core.system.secrets import redact, redacted
from flownb.core.trail import Trail, shared_steps
from flownb.flow import plan_of
from flownb.plan import Plan


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        "run",
        help="run a module's flow on one input",
        description="Run a module's flow on one input, and print each step's result.",
        epilog='Example: flownb run orders.py "3 blue watches please" --provider tools:yaml',
        allow_abbrev=False,
    )
    add_flow_arguments(parser, recording="default: nowhere")
    parser.add_argument("input", metavar="INPUT", help="the flow's input, as text; - reads it from standard input")
    parser.add_argument("--input-json", action="store_true", help="INPUT is JSON, of the flow's input type")
    parser.add_argument("--json", action="store_true", help="print JSON: result, results, and any error and step")
    parser.set_defaults(perform=perform)


def perform(options: argparse.Namespace) -> int:
    data = _input(options)
    try:
        with redirect_stdout(sys.stderr if options.json else sys.stdout):  # a step's prints must not spoil the JSON
            ctx = _run(plan_of(load_flow(options.module, options.flow)), data, options)
    except StepError as error:
        _print(error.context, options.json, {"error": str(error), "step": error.step})
        raise
    _print(ctx, options.json, {})
    return COMPLETE


def _input(options: argparse.Namespace) -> Any:
    text = options.input
    try:
        if text == "-":
            text = sys.stdin.read().removeprefix("\ufeff").removesuffix("\n")  # the line break that `echo` adds
            text.encode()  # fails if the input had bytes that are not UTF-8
    except UnicodeError:
        raise UsageError("Standard input is not UTF-8 text. Convert it to UTF-8, for example with iconv.") from None
    if not options.input_json:
        return text
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        example = """--input-json '{"qty": 3}'"""
        raise UsageError(f"The input is not valid JSON: {error}. Put it in quotes for the shell: {example}") from None
    check_depth(data, "The input")
    return data


def _run(plan: Plan, data: Any, options: argparse.Namespace) -> FlowContext:
    try:
        run = plan.start_from_json(
            data, options.until, provider=options.provider, config=options.config, recording=options.recording
        )
    except InvalidInput as error:
        if options.input_json:
            raise
        raise InvalidInput(f"{error}. Give it as JSON, with --input-json.") from None
    with closing(run.gateway):
        return run_steps(run, Trail())


def _print(ctx: FlowContext, as_json: bool, failure: dict[str, str]) -> None:
    if as_json:
        print(json.dumps(redacted(outcome_of(ctx) | failure), ensure_ascii=False))
        return
    scope = scope_of(ctx)
    shown = Trail(scope.entries)
    shown.drop(shared_steps(scope.entries))  # such as a search index, which is the same for every input
    if text := snapshot(scope.run, shown).trail():
        print(redact(text))
