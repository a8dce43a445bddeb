"""`cache=True`: a step is skipped if a result is kept for all that it depends on.

What a step reads is known only once it has run. So one record lists the uses that its code has been seen to make of
its context, and a result lies under the marks that one such use has now. Its files are checked last.
"""

from __future__ import annotations

import copy
import json
import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from threading import Lock
from typing import Any

from flownb.core.errors import UsageError, WrongType
from flownb.core.running.each import waiting_for_model
from flownb.core.running.places import place_of
from flownb.core.scope import Scope, StepLog, current_scope
from flownb.core.system.awaiting import blocking
from flownb.core.system.secrets import redact
from flownb.dependencies.cache_keys import CacheKeys, Use
from flownb.dependencies.declared import declare
from flownb.dependencies.files import File
from flownb.dependencies.lookups import variable
from flownb.dependencies.memos import add_memos, watch_memos
from flownb.dependencies.mentions import IMPORTED
from flownb.dependencies.needs import Outside, note_databases, untracked_in
from flownb.dependencies.watching import Watch, count_as_read, watching
from flownb.recording.cached_results import VERSION, CachedResults
from flownb.recording.keys import CACHED, CALL, keys_of
from flownb.recording.records import Record
from flownb.values.copies import Copies, own_copy
from flownb.values.packing import Unreadable, pack, unpack
from flownb.values.text import NotData, digest

# Of a result's JSON, in characters. A smaller one is part of every row's output; SQLite holds no much larger one.
SHARED_FROM, LARGEST = 2_000, 900_000_000
_HELD = 4  # results of one step, for as many configs
_POLL = 0.01


@dataclass
class _Result:
    value: Any
    # Its record, but for the value.
    facts: dict[str, Any]
    # Set if it holds for every input.
    copies: Copies | None = None


@dataclass
class _Memory:
    """What this process knows of one cached function."""

    # By the recording and the key, its latest results that hold for every input.
    held: dict[tuple[Any, str], _Result] = field(default_factory=dict)
    # The first run's turn, for which the others wait until it proves to depend on its input.
    turn: Lock = field(default_factory=Lock)
    first: Scope | None = None
    varies: bool = False


_memories: dict[int, _Memory] = {}


@blocking
def cached(scope: Scope, compute: Callable[[Scope], Any], results: CachedResults) -> Any:
    assert scope.step is not None
    action = scope.step.action
    if id(action) not in _memories:
        with suppress(TypeError):
            weakref.finalize(action, _memories.pop, id(action), None)
    return _Attempt(scope, results, _memories.setdefault(id(action), _Memory())).value(compute)


class _Attempt:
    def __init__(self, scope: Scope, results: CachedResults, memory: _Memory) -> None:
        assert scope.step is not None
        self._scope, self._results, self._memory = scope, results, memory
        self._keys = CacheKeys(scope.step, scope)
        self._key = CACHED + self._keys.of_code
        # With a log of its own: what `when`, `each` or another item used is no part of this result.
        self._own = scope.afresh(scope.item)
        self._own.log = log = copy.copy(scope.log)
        log.reads, log.providers, log.calls, log.effects, log.records = set(), [], [], [], []

    def value(self, compute: Callable[[Scope], Any]) -> Any:
        log, own = self._scope.log, self._own.log
        try:
            with self._in_turn():
                result = self._found() or self._computed(compute)
                self._memory.varies = not self._is_for_all()
        finally:
            log.reads.update(own.reads)
            for part in ("providers", "calls", "effects", "records"):
                getattr(log, part).extend(getattr(own, part))
        if self._is_for_all() and result.copies is not None:
            log.copies = result.copies
            log.shared = result.facts["id"] if result.facts.get("size", 0) >= SHARED_FROM else None
            return result.value
        return own_copy(result.value)

    def _is_for_all(self) -> bool:
        return self._scope.item is None and self._own.is_constant()

    @contextmanager
    def _in_turn(self) -> Iterator[None]:
        memory, has_turn = self._memory, False
        with waiting_for_model(self._scope):
            while not (
                has_turn or memory.varies or self._scope.item or (memory.first and not memory.first.is_constant())
            ):
                self._scope.check_stop()
                has_turn = memory.turn.acquire(timeout=_POLL)
        try:
            if has_turn:
                memory.first = self._own
            yield
        finally:
            if has_turn:
                memory.first = None
                memory.turn.release()

    def _found(self) -> _Result | None:
        for (place, key), result in list(self._memory.held.items()):
            is_here = place == self._results.place and self._results.may_use(key)
            if is_here and key == self._key_for(result.facts["use"]) and self._holds(result.facts):
                return self._used(result)
        for use in self._uses():
            key = self._key_for(use)
            facts = dict(self._results.get(key) or {})
            with suppress(Unreadable, KeyError, TypeError, ValueError):  # anyone may have written it: compute it anew
                if self._holds(facts):
                    result = self._used(_Result(unpack(facts.pop("value"), self._keys.find_class), facts))
                    self._results.note_used([self._key, key, *facts["records"]])
                    return self._held(key, result)
        return None

    def _uses(self) -> list[Use]:
        return list((self._results.get(self._key) or {}).get("uses", ()))

    def _key_for(self, use: Use) -> str:
        return f"{self._key}:{self._keys.of_result(use)}"

    def _holds(self, facts: dict[str, Any]) -> bool:
        """Whether its files and environment are as they were, and earlier steps make its requests as often."""
        asked, folder = self._scope.trail.asked, os.path.join(facts["folder"], "")
        for path, by, mark in facts["files"]:
            # In a copy of the project, the step may have made this path from the working directory.
            here = os.path.abspath(path.removeprefix(folder)) if path.startswith(folder) else path
            if File(path, by).mark() != mark or (here != path and File(here, by).mark() not in (None, mark)):
                return False
        names, values = facts["environment"]
        if digest(list(map(variable, names))) != values:
            return False
        return all(asked.get(request, 0) == before for request, before in facts["requests"])

    def _used(self, result: _Result) -> _Result:
        """Leave all as running the step would have."""
        (reads, specs, variables), scope, log = result.facts["use"], self._scope, self._own.log
        log.reads.update(reads)
        log.providers += [
            (scope.step_name, scope.step and scope.step.provider if spec is None else spec) for spec in specs
        ]
        log.records += result.facts["records"]
        log.notes.append("cached")
        files = {File(path, by): mark for path, by, mark in result.facts["files"]}
        places = (name.removeprefix(IMPORTED).rpartition(".") for name in variables)
        looked_up = {(module or str(self._keys.module), name) for module, _, name in places}
        count_as_read(files, result.facts["environment"][0], looked_up)
        for request, _ in result.facts["requests"]:
            with place_of(scope, request):
                pass
        return result

    def _computed(self, compute: Callable[[Scope], Any]) -> _Result:
        self._require_followed(watch := Watch())
        watch_memos(self._keys.reached())
        log, outer = self._own.log, current_scope.set(self._own)
        try:
            with watching(watch):
                if self._own.step and self._own.step.depends is not None:
                    declare(self._own)
                note_databases(self._keys.taken.values(), watch)
                value = compute(self._own)
        finally:
            current_scope.reset(outer)
        if log.effects or any(call.error for call in log.calls):
            log.notes.append(f"not kept, since {'it performed an effect' if log.effects else 'a call failed'}")
            return _Result(value, {})
        if failed := [name for call in log.calls for name in call.failed_tools]:
            log.notes.append(f"not kept, since the tool {failed[0]!r} failed")
            return _Result(value, {})
        add_memos(self._keys.reached(), watch)
        if saved := _saved_meanwhile(watch):
            log.notes.append(f"not kept, since {saved} changed while it ran")
            return _Result(value, {})
        packed, text = self._packed(value)
        # A provider that is named as an object is among the variables, and the run's own may replace it.
        specs = dict.fromkeys(named if isinstance(named, str) else None for _, named in log.providers)
        use: Use = [sorted(map(str, log.reads)), list(specs), sorted(watch.names(self._keys.module))]
        key, asked = self._key_for(use), self._scope.trail.asked
        self._require_followed(watch)  # now with the results that it read, and the programs that it started
        environment = dict(watch.environment)
        facts = {
            "version": VERSION,
            "use": use,
            "files": [[*file, mark] for file, mark in Outside.of(self._keys.taken.values(), watch).files.items()],
            "environment": [list(environment), digest(list(environment.values()))],  # a value may be a secret
            "folder": watch.folder,
            "requests": [[request, asked.get(request, 0)] for request in _requests_of(log)],
            "records": list(dict.fromkeys([*log.records, *(key for call in log.calls for key in keys_of(call))])),
            "id": digest([key, text]),
            "size": len(text),
        }
        about = {"flow": self._scope.run.flow, "step": self._scope.step_name}
        self._results.put(Record(key, facts | {"value": packed}, about))
        if use not in (uses := self._uses()):
            self._results.put(Record(self._key, {"version": VERSION, "uses": [use, *uses]}, about))
        if self._keys.opaque:
            log.notes.append(
                f"kept until a restart, since it reaches a {self._keys.opaque[0].__name__}, which is no data"
            )
        return self._held(key, _Result(value, facts))

    def _require_followed(self, watch: Watch) -> None:
        step = self._scope.step
        if step and step.depends is None and (untracked := untracked_in(self._keys.reached(), watch)):
            raise UsageError(
                f"{self._scope.subject} is cached, but it uses {untracked}, and flownb cannot see which files that "
                'reads. Name them, as in depends=["data/*.parquet"], or --depends ["data/*.parquet"] on a cell. '
                "If it reads none, give an empty list."
            )

    def _packed(self, value: Any) -> tuple[Any, str]:
        try:
            text = json.dumps(packed := pack(value))
        except (NotData, RecursionError) as error:
            fault = f"holds a {error}, which is not data" if isinstance(error, NotData) else "holds itself"
        else:
            if len(text) <= LARGEST and redact(text) == text:
                return packed, text
            fault = f"is over {LARGEST // 10**6} MB" if len(text) > LARGEST else "holds a key, which is never written"
        raise WrongType(
            f"{self._scope.subject} is cached, but its result {fault}. Return other data, or do not cache it."
        )

    def _held(self, key: str, result: _Result) -> _Result:
        if self._is_for_all():
            copies = Copies.sharing_arrays(result.value)
            result, held = _Result(copies.value, result.facts, copies), self._memory.held
            self._memory.held = dict(list((held | {(self._results.place, key): result}).items())[-_HELD:])
        return result


def _saved_meanwhile(watch: Watch) -> File | None:
    """A file that another has changed since the step read it. SQLite's own writes are not heard, so it is left out."""
    files = ((file, mark) for file, mark in list(watch.read.items()) if file.by in ("content", "declared"))
    return next((file for file, mark in files if file.differs(mark, file.mark(), watch.written)), None)


def _requests_of(log: StepLog) -> list[str]:
    """The digests of its recorded calls, each of which took a place."""
    return [call.key.split(":")[1] for call in log.calls if call.key and call.key.startswith(CALL)]
