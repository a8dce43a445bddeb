"""`flownb export`: a saved notebook's flow as a checked module."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
from typing import Any

from flownb.cli.status import FAILED

_OPTIONS = ("notebook", "module", "flow", "recording", "tests", "check", "force")


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        "export",
        help="write a notebook's flow as a checked module",
        description="Run what a notebook's flow needs in a fresh kernel, on recorded calls, and write it as a module. "
        "It calls no model and performs no effect.",
        epilog="Example, for CI: flownb export orders.ipynb -o orders.py --tests --check",
        allow_abbrev=False,
    )
    parser.add_argument("notebook", metavar="NOTEBOOK.ipynb", help="a saved notebook with %%%%flowstep cells")
    parser.add_argument("-o", "--output", dest="module", metavar="MODULE.py", required=True, help="the file to write")
    parser.add_argument("--tests", action="store_true", help="with test_MODULE.py and its calls, test_MODULE.jsonl")
    writing = parser.add_mutually_exclusive_group()
    writing.add_argument("--check", action="store_true", help="write nothing, and fail if a file is out of date")
    writing.add_argument("--force", action="store_true", help="replace a file that was edited, or that is no export")
    parser.add_argument(
        "--flow", metavar="NAME", help="which flow, if the notebook has several (default: the last used)"
    )
    parser.add_argument(
        "--recording", metavar="PATH", help="the calls to replay (default: the notebook's, or else the tests')"
    )
    parser.set_defaults(perform=perform)


def perform(options: argparse.Namespace) -> int:
    # The notebook's code runs in a process of its own, since the guard's audit hook cannot be removed again.
    arguments = json.dumps({name: getattr(options, name) for name in _OPTIONS})
    command = [sys.executable, "-m", "flownb.notebook.headless", arguments]
    environment = os.environ | {"PYTHONIOENCODING": "utf-8"}  # the process writes to this command's output
    status = subprocess.run(command, stdin=subprocess.DEVNULL, env=environment).returncode
    return status if status >= 0 else FAILED
