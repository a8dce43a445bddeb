"""`flownb recording`: see what a recording holds, prune or copy it, and settle an effect."""

from __future__ import annotations

import argparse
import json
import shlex
import time
from pathlib import Path
from typing import Any

from flownb.chat import effects as in_session
from flownb.cli.status import COMPLETE
from flownb.cli.stores import ActionParsers, cell, copy_file, print_table, when
from flownb.core.errors import UsageError
from flownb.core.formatting import counted, dollars
from flownb.core.system.files import write_atomically
from flownb.core.trail import NOTHING
from flownb.recording import maintenance
from flownb.recording.keys import JOB, short_id
from flownb.recording.recording import Recording
from flownb.recording.records import Record
from flownb.recording.stores.lines import as_lines
from flownb.recording.stores.opening import DEFAULT_PATH, is_lines
from flownb.recording.stores.store import Store

_DONE_SHOWN = 20


def add_to(commands: Any) -> None:
    actions = ActionParsers(commands, "recording", "see what a recording holds, prune or copy it, or settle an effect")
    showing = actions.add(show, "list its calls and effects", "tests/calls.jsonl")
    showing.add_argument("--all", action="store_true", help=f"list every finished effect, not the latest {_DONE_SHOWN}")
    pruning = actions.add_prune(prune, "delete its old calls", "a call was recorded")
    copying = actions.add_copy(copy)

    settling = actions.add(settle, "say whether an effect happened", """3f9a1c07be --done --result '"txn-17"'""")
    settling.add_argument("id", metavar="ID", nargs="?", help="the effect's id, as its error or `show` gives it")
    settling.add_argument("--step", metavar="NAME", help="in place of an id: all of that step's unknown outcomes")
    settling.add_argument("--flow", metavar="NAME", help="with --step, where several flows have such a step")
    outcome = settling.add_mutually_exclusive_group(required=True)
    outcome.add_argument("--done", action="store_true", help="it happened: replay it from now on")
    outcome.add_argument("--not-done", action="store_true", help="it did not happen: let the next run perform it")
    result = "with --done, the result to replay (default: the stored one, or else null)"
    settling.add_argument("--result", metavar="JSON", type=_json, default=NOTHING, help=result)
    settling.add_argument("--session", metavar="ID", help="it is that session's effect, and PATH is the session store")

    for each in (showing, pruning, copying, settling):
        each.add_argument("path", metavar="PATH", nargs="?", default=DEFAULT_PATH, help=f"default: {DEFAULT_PATH}")


def show(options: argparse.Namespace) -> int:
    """List the calls by flow, step and provider, with what they cost then, and the cached results, jobs and effects."""
    store = _open(options.path)
    tallies, effects = maintenance.tally_calls(store), maintenance.list_effects(store)
    total = maintenance.Tally()
    for tally in tallies.values():
        total.add(tally)
    vectors, cached = maintenance.tally_vectors(store), maintenance.sizes_of_cached(store)
    held = _counts(total.calls, sum(tally.calls for tally in vectors.values()), sum(map(len, cached.values())))
    print(f"{options.path}: {held}, {counted(len(effects), 'effect')}, {_size(store)}")
    if tallies:
        rows = [(*map(cell, group), *_figures(tally)) for group, tally in tallies.items()]
        rows.append(("total", "", "", *_figures(total)))
        print_table(("flow", "step", "provider", "calls", "tokens", "cost"), rows, figures=3)
    if vectors:
        rows = [(*map(cell, group), *_figures(tally)) for group, tally in vectors.items()]
        print_table(("flow", "step", "provider", "vectors", "tokens", "cost"), rows, figures=3)
    if cached:
        rows = [(*map(cell, group), f"{len(sizes):,}", _bytes(sum(sizes))) for group, sizes in cached.items()]
        print_table(("flow", "step", "cached results", "size"), rows, figures=2)
    if jobs := [_job_row(job) for job in store.records(JOB)]:
        print_table(("job to pick up", "when", "flow", "provider", "requests"), jobs, figures=1)
    _show_effects(effects, options)
    return COMPLETE


def _show_effects(effects: list[Record], options: argparse.Namespace) -> None:
    """The unsettled effects come first, and all of them are listed."""
    unsettled = sum(maintenance.state_of(effect) != "done" for effect in effects)
    shown = effects if options.all else effects[: unsettled + _DONE_SHOWN]
    if shown:
        print_table(("effect", "state", "when", "flow", "step", "for"), [_effect_row(effect) for effect in shown])
    if len(shown) < len(effects):
        print(f"and {len(effects) - len(shown):,} more that are done; --all lists them")
    if unsettled:
        command = f"flownb recording settle ID {shlex.quote(str(options.path))}"
        print(f"\n{counted(unsettled, 'effect')} to settle: {command} --done, or --not-done")


def prune(options: argparse.Namespace) -> int:
    """Delete old calls, vectors and cached results, which are paid for or computed again if needed. Effects stay."""
    store = _open(options.path)
    before = _size(store)
    deleted = _counts(*maintenance.prune(store, time.time() - options.older_than))
    print(f"Deleted {deleted}: {options.path} went from {before} to {_size(store)}. Effects were kept.")
    return COMPLETE


def copy(options: argparse.Namespace) -> int:
    """Write a recording as one whole file of the same form, even while it is in use or after its run was killed."""
    path = Path(options.path).expanduser()
    if is_lines(path) != is_lines(options.output):
        raise UsageError(f"A copy has the form of its recording. End the new file's name in {path.suffix or '.db'}.")
    if is_lines(path):
        write_atomically(options.output, as_lines(_open(path).records()))
    else:
        if not (options.force and path.is_file()):
            _open(path)
        copy_file(path, options.output)
    print(f"Wrote {options.output}")
    return COMPLETE


def settle(options: argparse.Namespace) -> int:
    """Say whether an effect happened, after an EffectError. --done also accepts that results it read have changed."""
    if options.not_done and options.result is not NOTHING:
        raise UsageError("An effect that did not happen has no result. Use --result with --done.")
    if options.step is not None:
        return _settle_step(options)
    if options.id is None or options.flow is not None:
        raise UsageError("Give an effect's id, or else --step NAME, which may have --flow NAME beside it.")
    if options.session is None:
        effect = maintenance.settle(_open(options.path), options.id, done=options.done, result=options.result)
    else:
        effect = in_session.settle(
            str(options.path), options.session, options.id, done=options.done, result=options.result
        )
    id, _, _, flow, step, purpose = _effect_row(effect)
    outcome = "counts as done, and will be replayed" if options.done else "is forgotten, and the next run performs it"
    subject = f"{flow}, {step}, for {purpose}" if purpose else f"{flow}, {step}"
    print(f"Effect {id} ({subject}) {outcome}.")
    return COMPLETE


def _settle_step(options: argparse.Namespace) -> int:
    if options.id is not None and options.path != DEFAULT_PATH:
        raise UsageError("Give an effect's id or --step, not both.")
    path = options.id or options.path  # with no id, the only positional argument is the path
    outcome = {"done": options.done, "result": options.result}
    if options.session is None:
        effects = maintenance.settle_step(_open(path), options.step, options.flow, **outcome)
    else:
        effects = in_session.settle_step(str(path), options.session, options.step, options.flow, **outcome)
    then = "done, to be replayed" if options.done else "not done, to be performed by the next run"
    print(f"Settled {counted(len(effects), 'effect')} of step {options.step!r} as {then}.")
    return COMPLETE


def _open(path: str | Path) -> Store:
    if not Path(path).expanduser().exists():
        raise UsageError(f"There is no recording at {path}. Give its path, or go to the notebook's folder.")
    return Recording(path).open()


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        raise argparse.ArgumentTypeError("""it must be JSON. Text needs two pairs of quotes: '"txn-17"'""") from None


def _effect_row(effect: Record) -> tuple[str, ...]:
    about = effect.about
    step = f"{about.get('step')}: {about['tool']}" if about.get("tool") else str(about.get("step"))
    purpose = " / ".join(str(about[part]) for part in ("arguments", "item", "input") if part in about)
    flow, state = str(about.get("flow")), maintenance.state_of(effect)
    return tuple(map(cell, (short_id(effect.key), state, when(effect.at), flow, step, purpose)))


def _job_row(job: Record) -> tuple[str, ...]:
    names = (job.answer.get("id", "unconfirmed"), when(job.at), job.about.get("flow"), job.about.get("provider"))
    return (*(cell(str(name)) for name in names), f"{len(job.answer.get('keys', ())):,}")


def _figures(tally: maintenance.Tally) -> tuple[str, str, str]:
    tokens = "unknown" if tally.tokens is None else f"{tally.tokens:,}"
    return f"{tally.calls:,}", tokens, dollars(tally.cost)


def _counts(calls: int, vectors: int, cached: int) -> str:
    others = (counted(count, unit) for count, unit in ((vectors, "vector"), (cached, "cached result")) if count)
    return ", ".join([counted(calls, "call"), *others])


def _size(store: Store) -> str:
    return _bytes(store.path.stat().st_size)


def _bytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB" if size >= 1e6 else f"{size / 1e3:,.0f} kB"
