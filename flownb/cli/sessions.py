"""`flownb sessions`: list, show, delete, prune or copy the sessions of a store."""

from __future__ import annotations

import argparse
import json
import time
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

from flownb.chat import maintenance
from flownb.chat.session import read_session
from flownb.chat.stores.store import DEFAULT_PATH
from flownb.cli.status import COMPLETE
from flownb.cli.stores import ActionParsers, cell, copy_file, print_table, printable, when
from flownb.core.errors import UsageError
from flownb.core.formatting import counted

_LOG_IS_APART = "A run log (`flownb serve --runs`, or RunLog) is apart from the store, and keeps its lines."


def add_to(commands: Any) -> None:
    actions = ActionParsers(commands, "sessions", "list, show, delete, prune or copy a store's sessions")
    listing = actions.add(list_, "list the sessions", "--store sessions.db")
    showing = actions.add(show, "print a session's turns and results", "9b1d6c0e7f2a")
    showing.add_argument("--json", action="store_true", help="print all that it holds, memories too, as JSON")
    deleting = actions.add(delete, "remove all that is held of a session", "9b1d6c0e7f2a")
    for each in (showing, deleting):
        each.add_argument("id", metavar="ID", help="the session's id")
    pruning = actions.add_prune(prune, "delete the sessions that are no longer used", "a session was last used")
    store = "an SQLite file or a mongodb:// URL (default: %(default)s)"
    for each in (listing, showing, deleting, pruning, actions.add_copy(copy)):
        each.add_argument("--store", default=str(DEFAULT_PATH), help=store)


def list_(options: argparse.Namespace) -> int:
    """List the sessions, the latest first."""
    with closing(maintenance.open_existing(options.store)) as store:
        found = sorted(maintenance.outlines(store), key=lambda outline: -outline.last_used)
    print(f"{store.name}: {counted(len(found), 'session')}")
    if found:
        print_table(("session", "flow", "state", "last used", "turns"), list(map(_row, found)), figures=1)
    return COMPLETE


def show(options: argparse.Namespace) -> int:
    """Print what was said in a session, and its results."""
    with closing(maintenance.open_existing(options.store)) as store:
        session = read_session(store, options.id, lambda flow: {})
    if options.json:
        print(json.dumps(asdict(session)))
        return COMPLETE
    turns = counted(len(session.log), "turn")
    print(printable(f"Session {session.id} of {session.flow}: {turns}, {_state(session.step)}"))
    for turn in session.log:
        print(f"\n{when(turn['at'])}\n> {printable(turn['message'])}\n< {printable(turn['reply'])}")
    if session.results:
        rows = [(cell(step), cell(json.dumps(value, ensure_ascii=False))) for step, value in session.results.items()]
        print_table(("step", "result"), rows)
    return COMPLETE


def delete(options: argparse.Namespace) -> int:
    """Remove a session's turns, memories, results, effects and idempotency keys. This cannot be undone."""
    with closing(maintenance.open_existing(options.store)) as store:
        maintenance.delete(store, options.id)
    print(f"Deleted session {options.id}.\n{_LOG_IS_APART}")
    return COMPLETE


def prune(options: argparse.Namespace) -> int:
    """Delete the sessions that have not been used for this long, finished or not. This cannot be undone."""
    with closing(maintenance.open_existing(options.store)) as store:
        count = maintenance.prune(store, time.time() - options.older_than)
    print(f"Deleted {counted(count, 'session')} from {store.name}.\n{_LOG_IS_APART}")
    return COMPLETE


def copy(options: argparse.Namespace) -> int:
    """Write an SQLite store as one whole file, even while it is in use or after its server was killed."""
    if "://" in options.store:
        raise UsageError("This copies only an SQLite store. For MongoDB, use mongodump.")
    path = Path(options.store).expanduser()
    if not (options.force and path.is_file()):
        maintenance.open_existing(options.store).close()
    copy_file(path, options.output)
    print(f"Wrote {options.output}")
    return COMPLETE


def _row(outline: maintenance.Outline) -> tuple[str, ...]:
    flow, state = ("", "no turn saved") if outline.state is None else (outline.state.flow, _state(outline.state.step))
    return printable(outline.id), cell(flow), cell(state), when(outline.last_used), f"{outline.turns:,}"


def _state(step: str | None) -> str:
    return "done" if step is None else f"waits at {step}"
