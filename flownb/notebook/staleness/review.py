"""Which steps are out of date, and why. Nothing is run, paid or performed to find out.

When a step runs, its `Outcome` lists each dependency with the state that it had, such as a variable with its digest.
The step is stale once a dependency has another state, or once a step that it read is stale.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from flownb.chat.script import situation
from flownb.core.running.places import count_asked
from flownb.core.scope import StepLog
from flownb.core.step import RESERVED
from flownb.core.trail import CALLS_OF, NOTHING, Entry, calls_digest
from flownb.dependencies.files import File, short_path
from flownb.dependencies.mentions import IMPORTED
from flownb.dependencies.needs import Needs, Outside, needs_in, untracked_in
from flownb.dependencies.parts import Fingerprint
from flownb.dependencies.watching import Watch
from flownb.notebook.staleness.imports import Import, outdated_import
from flownb.notebook.staleness.outside import first_few
from flownb.notebook.staleness.reached import code_of, variables_of
from flownb.notebook.staleness.shots import shots_now, shots_of
from flownb.notebook.staleness.variables import VariablesNow
from flownb.providers.adapters.adapter import innermost
from flownb.providers.choice import choose, is_dry, is_offline, resolve
from flownb.tools.marks import tool_variables

if TYPE_CHECKING:
    from flownb.notebook.definitions import Definition
    from flownb.notebook.draft import Draft, Slot


class Dependency(NamedTuple):
    """Something that a step used. `Review.state_of` explains each kind."""

    kind: str
    name: str = ""
    # For a provider or a stand-in: the spec that the call or its step named, or OWN for an object.
    named: str | None = None


_NO_STAND_IN = Fingerprint("no stand-in")  # not a dependency: a stand-in can only appear with another provider
OWN = "own"  # a provider object is tracked through the variable that holds it

_REASONS = {
    "held": "an object that it holds changed",
    "dry run": "provider changed",
    "result": "the order of the steps before it changed",
    "trail": "the order of the steps before it changed",
    "beside": "the steps that it starts with changed",
    "request": "the steps before it make its request more or less often",
    "conversation": "the conversation before it changed",
    "shots": "its shots changed",
}


@dataclass
class Outcome:
    """A step's latest entry, with what it used."""

    entry: Entry
    fingerprint: Fingerprint
    used: dict[Dependency, Any] = field(default_factory=dict)
    # Keeps alive the objects whose ids are in the digests, so that no other object reuses an id.
    live: list[object] = field(default_factory=list)
    outside: Outside = field(default_factory=Outside)
    imports: dict[str, Import] = field(default_factory=dict)
    # The state in which the step left each file that it wrote, by absolute path.
    written: dict[str, Any] = field(default_factory=dict)
    # A note for the trail, if the step may have read files that flownb cannot track.
    unfollowed: str | None = None
    # The variables that the step looked up through `eval` or a pandas query.
    looked_up: set[str] = field(default_factory=set)


class Review:
    """Walks a flow's steps in order, and holds the state that the next step would start from."""

    def __init__(self, draft: Draft, now: VariablesNow, looped: Mapping[str, str] | None = None) -> None:
        """`looped` are the steps that are stale because their loop is, each with the reason."""
        self._looped = looped or {}
        self.now = now
        self.entries: list[Entry] = []
        self.due: list[str] = []
        # The steps that are not known to be stale and that a refresh runs anyway, each with its note.
        self.unfollowed: dict[str, str] = {}
        self._written: dict[str, Any] = {}
        self.asked: dict[str, int] = {}
        self._draft = draft
        self._results: dict[str, Fingerprint] = {}
        # The steps whose results cannot be relied on, each with "is stale", "is waiting" or "failed".
        self._unreliable: dict[str, str] = {}
        # The step that makes `ctx.result` unreliable, if any.
        self._unreliable_result: str | None = None
        # The entries from the first one that chats, waits or returns a Goto.
        self._conversation: list[Entry] = []
        # The earlier steps that run in parallel with the next one, which therefore cannot read them.
        self._parallel: tuple[str, ...] = ()
        self._providers: dict[Dependency, Fingerprint] = {}
        self._flow_provider = resolve(draft.plan.provider, now.namespace)

    def until(self, name: str | None = None) -> Review:
        """Review the steps before the named one, or all of them."""
        for slot in list(self._draft.slots.values()):
            self._parallel = self._parallel if slot.definition.step.parallel else ()
            if slot.name == name:
                break
            self._add(slot)
            self._parallel += (slot.name,)
        return self

    def _add(self, slot: Slot) -> None:
        outcome = slot.pin or slot.outcome
        entry = Entry(slot.name, "stale") if outcome is None else outcome.entry
        reason = self._why_stale(slot)
        if reason:
            entry = replace(entry, status="stale", note=reason)
            self.due.append(slot.name)
        elif slot.name in self._looped and not slot.pin:
            entry = entry if entry.status == "failed" else replace(entry, status="stale", note=self._looped[slot.name])
            self.due.append(slot.name)
        elif outcome and outcome.unfollowed and entry.status not in ("failed", "waiting"):
            entry = replace(entry, note="; ".join(filter(None, [entry.note, outcome.unfollowed])))
            self.unfollowed[slot.name] = outcome.unfollowed
        if outcome:
            self._written |= outcome.written
        if entry.status in ("stale", "failed", "waiting"):
            self._unreliable[slot.name] = "failed" if entry.status == "failed" else f"is {entry.status}"
            self._unreliable_result = slot.name
        elif entry.value is not NOTHING:
            self._unreliable_result = None
        if slot.pin is not None:
            self._results[slot.name] = self._held(f"pin {slot.name}", entry.value)
        elif outcome is not None and entry.value is not NOTHING:
            self._results[slot.name] = outcome.fingerprint
        for log in entry.logs:
            count_asked(self.asked, log)
        self.entries.append(entry)
        if self._conversation or entry.memory or entry.goto or entry.status == "waiting":
            self._conversation.append(entry)

    def _why_stale(self, slot: Slot) -> str | None:
        outcome = slot.outcome
        if slot.pin:
            return None
        if slot.due or outcome is None:
            return slot.due
        changed = [key for key, then in outcome.used.items() if self.state_of(key) != then]
        if changed:  # `used` lists the causes that the user can see before their consequences
            return self._in_words([key for key in changed if key.kind == changed[0].kind])
        return (
            self.now.outside.change_in(outcome.outside)
            or outdated_import(outcome.imports, self.now)
            or self._unreliable_read(outcome)
        )

    def _unreliable_read(self, outcome: Outcome) -> str | None:
        """A step is stale if it read an unreliable step. If it failed itself, only a stale step counts."""
        if not self._unreliable:
            return None
        for key in outcome.used:
            name: str | None = None
            if key.kind == "step":
                name = key.name
            elif key.kind == "result":
                name = self._unreliable_result
            elif key.kind == "trail":
                name = next(iter(self._unreliable))
            state = self._unreliable.get(name or "")
            if state and (state == "is stale" or outcome.entry.status != "failed"):
                return f"reads {name!r}, which {state}"
        return None

    def _in_words(self, keys: list[Dependency]) -> str:
        kind, name, _ = keys[0]
        if kind == "variable":
            return f"{first_few(key.name.removeprefix(IMPORTED) for key in keys)} changed"
        if kind == "step" and name.startswith(CALLS_OF):
            return f"reads the calls of {name.removeprefix(CALLS_OF)!r}, which changed"
        if kind == "written":
            return f"{first_few(short_path(key.name) for key in keys)} changed"
        if kind == "step" and name in self._unreliable:
            return f"reads {name!r}, which {self._unreliable[name]}"
        if kind == "step" and all(entry.step != name for entry in self.entries):
            return f"reads {name!r}, which no longer comes before it"
        if kind == "step":
            return f"reads {name!r}, which changed"
        return _REASONS.get(kind, f"{kind} changed")

    def state_of(self, key: Dependency) -> Any:
        """A dependency's current state, to compare with the state that it had when a step ran."""
        match key.kind:
            case "variable":
                return self.now.at(key.name).digest
            case "step" if key.name.startswith(CALLS_OF):  # an earlier step's calls
                return calls_digest(self.entries, key.name)
            case "step" | "input" | "config" | "held":  # "held" is the step's own objects, such as default arguments
                found = self._value(key)
                return found and found.digest
            case "result":  # which step `ctx.result` comes from
                return next(reversed(self._results), None)
            case "trail":  # which steps come before, and in what order
                return tuple(self._results)
            case "written":  # a file that an earlier step wrote
                return self._written.get(key.name)
            case "beside":  # the steps that run in parallel with it
                return self._parallel
            case "dry run":
                return is_dry(self._flow_provider)
            case "request":  # how often earlier steps sent the same request, which is part of its key
                return self.asked.get(key.name, 0)
            case "shots":
                return shots_now(self._draft.slots[key.name].definition, self._draft)
            case "conversation":
                return situation(self._draft.slots[key.name].definition.step, self._conversation)
            case _:  # "provider" or "stand-in"
                return self._provider(key).digest

    def _value(self, key: Dependency) -> Fingerprint | None:
        if key.kind == "step":
            return self._results.get(key.name)
        if key.kind == "held":
            return self._held(f"step {key.name}", self._draft.slots[key.name].definition.step)
        return self._held(key.kind, self._draft.input if key.kind == "input" else self._draft.plan.config)

    def _held(self, name: str, value: Any) -> Fingerprint:
        """A flow has its own copy of data, but shares other objects, which a cell may change in place."""
        return self.now.kept(f"{self._draft.name}: {name}", value)

    def _provider(self, key: Dependency) -> Fingerprint:
        if key not in self._providers:
            if key.named == OWN and not is_offline(self._flow_provider):
                provider = None  # the step's own object answers, and its variable is a dependency already
            else:
                provider = choose(self._flow_provider, None if key.named == OWN else key.named, self.now.namespace)
            self._providers[key] = self._of_provider(provider, key)
        return self._providers[key]

    def _of_provider(self, provider: Any, key: Dependency) -> Fingerprint:
        tools = innermost(provider)
        if tools is None or not tools.runs_tools:
            return self.now.once(provider) if key.kind == "provider" else _NO_STAND_IN
        if key.kind == "provider":  # its tools and stand-ins count step by step, below
            return self.now.of([tools.trail_name, type(provider)])
        request = tools.stand_in_requests.get(key.name)
        usable = {name: tool for name, tool in tools.offered_tools.items() if not request or name == request.tool}
        found = self.now.of([request, usable])
        variables = tool_variables(self.now.namespace)
        found.names |= {variables[name] for name in usable if name in variables}
        if request:
            found.names |= request.names - {entry.step for entry in self.entries}
        return found

    def outcome(self, definition: Definition, entry: Entry, rows: Sequence[Entry], watch: Watch) -> Outcome:
        """The outcome of a step that has just run. This review must cover exactly the steps before it.

        The outcome holds `entry`, and depends on whatever the step used in any round of any of the `rows`.
        """
        logs = [log for row in rows for log in row.logs]
        reads = {read for log in logs for read in log.reads}
        earlier_rounds = [round for row in rows for round in row.earlier]
        has_effects = definition.step.effect or any(round.effects for round in (*rows, *earlier_rounds))
        value = self.now.of(entry.result)
        providers = [key for key in dict.fromkeys(_provider_keys(logs)) if self._provider(key) is not _NO_STAND_IN]
        values = [
            *([Dependency("held", entry.step)] if definition.holds_objects else []),
            *(Dependency(kind) for kind in ("input", "config") if kind in reads),
            *(Dependency("step", name) for name in sorted(map(str, reads.difference(RESERVED)))),
        ]
        # These may bring code with them, such as the methods of an earlier result.
        held = [*map(self._provider, providers), *filter(None, map(self._value, values))]
        further = {name for found in held for name in found.names}
        returned = value.classes | self.now.of([round.result for round in earlier_rounds]).classes
        classes = (re.split(r"\W", cls.__qualname__)[0] for cls in returned)  # `Order.Line`, `Page[int]`
        looked_up = watch.names(self.now.namespace.get("__name__")) - {"ctx"}
        own = variables_of(definition, self._draft.slots, self.now)
        variables = list(dict.fromkeys([*own, *self.now.reached([*further, *classes, *looked_up])]))
        keys = [
            *(key for key in providers if key.kind == "provider"),
            *(Dependency("variable", name) for name in variables),
            *providers,
            *([Dependency("dry run")] if has_effects else []),  # it skips effects
            *values,
            *(Dependency(kind) for kind in ("result", "trail") if kind in reads),
            *([Dependency("beside")] if definition.step.parallel else []),
            *(Dependency("request", digest) for log in entry.logs for digest in log.asked),
            Dependency("conversation", entry.step),
            *(Dependency("written", path) for path in _paths_read(watch) if path in self._written),
        ]
        reached = [*held, *map(self.now.at, variables)]
        live = [kept for found in reached for kept in found.live]
        imports = self.now.imports.among(variables)
        sources = Fingerprint(modules={file for _, module, _ in imports.values() if (file := module.__file__)})
        step, code = definition.step, self.now.of(code_of(definition.step))
        outside = Outside.of([code, sources, *reached], watch)
        outcome = Outcome(entry, value, {key: self.state_of(key) for key in keys}, live, outside, imports)
        if picker := definition.label_picker():  # as the step was built, since a label may have come during the run
            outcome.used[Dependency("shots", entry.step)] = shots_of(picker, self._draft)
        outcome.looked_up = looked_up
        outcome.written = {path: File(path, "content").mark() for path in list(watch.written)}
        # A refresh would only replay an effect, and a volatile step is not expected to stay the same.
        is_exempt = step.depends is not None or step.effect or step.volatile
        if not is_exempt and (untracked := untracked_in([code, *reached[len(providers) :]], watch)):
            outcome.unfollowed = f"not followed: it uses {untracked}, so name its files with --depends"
        return outcome


def needs_of(draft: Draft) -> Needs:
    """The files, modules and environment variables that a draft's steps used in their latest runs."""
    return needs_in(slot.outcome.outside for slot in draft.slots.values() if slot.outcome)


def _paths_read(watch: Watch) -> Iterator[str]:
    for file, mark in list(watch.read.items()):
        if file.by == "declared":  # a folder or a glob, whose mark lists its files
            yield from map(os.path.abspath, mark or ())
        else:
            yield os.path.abspath(file.path)


def _provider_keys(logs: Sequence[StepLog]) -> Iterator[Dependency]:
    for log in logs:
        for name, named in log.providers:
            spec = named if named is None or isinstance(named, str) else OWN
            yield Dependency("provider", named=spec)
            yield Dependency("stand-in", name or "", spec)
