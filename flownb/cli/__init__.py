"""The `flownb` command. Each subcommand is a module with `add_to(commands)`; it parses, calls and prints."""

from __future__ import annotations

import argparse
import io
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from flownb.cli import check, export, lab, map, notebook, recording, run, serve, sessions
from flownb.cli.status import FAILED, STOPPED, WRONG_USAGE
from flownb.core.errors import FlownbError, StopSignal, UsageError, describe

COMMANDS = (lab, export, notebook, run, map, check, serve, sessions, recording)


def main(arguments: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # Windows gives redirected output cp1252, which lacks "→"
            stream.reconfigure(encoding="utf-8", errors=stream.errors)
    parser = argparse.ArgumentParser(
        prog="flownb",
        description="Build LLM pipelines in a notebook, and run what you export.",
        epilog="Exit status: 0 complete, 1 a step or some rows failed, 2 wrong usage, 3 stopped.",
        allow_abbrev=False,
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in COMMANDS:
        command.add_to(commands)
    options = parser.parse_args(arguments)
    try:
        with _terminated_as_by_ctrl_c():
            status = int(options.perform(options))
        print(end="", flush=True)
        return status
    except BrokenPipeError:  # the reader has left, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit would fail too
        return STOPPED
    except KeyboardInterrupt:
        print("flownb: interrupted.", file=sys.stderr)
        return STOPPED
    except FlownbError as error:
        print(f"flownb: {describe(error)}", file=sys.stderr)
        if isinstance(error, StopSignal):
            return STOPPED
        return WRONG_USAGE if isinstance(error, UsageError) else FAILED


@contextmanager
def _terminated_as_by_ctrl_c() -> Iterator[None]:
    """SIGTERM is how Docker and systemd ask for a stop. By default it ends the process before any file is closed."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)
