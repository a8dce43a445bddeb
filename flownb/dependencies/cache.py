"""`cache=True`: skips a step if a stored result matches everything that the step depends on.

What a step reads is known only after it has run, so a lookup has two stages. The record under the key of the step's
code lists each `Use` seen so far: the names that a run read. For each use, the current values of those names give the
key of a result. That result is valid if its files and environment variables are unchanged.

A *constant* result is one that does not depend on the input, such as a search index. It is computed once, held in
memory, and shared by all the rows of a batch.
"""

from __future__ import annotations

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

# In characters of a result's JSON. A constant result under SHARED_FROM is written in every row of a batch's output.
SHARED_FROM = 2_000
LARGEST = 900_000_000  # near SQLite's limit
_HELD = 4  # constant results of one step that stay in memory, for as many configs
_POLL = 0.01  # seconds between checks for a stop, while waiting for the first run
_OWN_LISTS = ("providers", "calls", "effects", "records")  # of a log: kept apart during a run, and then merged


@dataclass
class _Result:
    value: Any
    # The other fields of its record.
    facts: dict[str, Any]
    # Set if the result is constant.
    copies: Copies | None = None


@dataclass
class _Memory:
    """What this process knows of one cached function."""

    # Its latest constant results, by the recording and the key.
    held: dict[tuple[Any, str], _Result] = field(default_factory=dict)
    # Held by the `first` run. Others wait for its result, until it reads its input and so proves not to be constant.
    lock: Lock = field(default_factory=Lock)
    first: Scope | None = None
    # Whether the latest run depended on its input. If so, runs do not wait for each other.
    varies: bool = False


_memories: dict[int, _Memory] = {}


@blocking
def cached(scope: Scope, compute: Callable[[Scope], Any], results: CachedResults) -> Any:
    assert scope.step is not None
    action = scope.step.action
    if id(action) not in _memories:
        with suppress(TypeError):
            weakref.finalize(action, _memories.pop, id(action), None)
    return _CachedRun(scope, results, _memories.setdefault(id(action), _Memory())).value(compute)


class _CachedRun:
    """One run of a cached step: finds its stored result, or computes and stores it."""

    def __init__(self, scope: Scope, results: CachedResults, memory: _Memory) -> None:
        assert scope.step is not None
        self._scope, self._results, self._memory = scope, results, memory
        self._step = scope.step
        self._keys = CacheKeys(scope.step, scope)
        self._key = CACHED + self._keys.of_code
        # A scope with its own log, since this result does not depend on what `when`, `each` or another item read.
        self._own = scope.with_own_reads()
        for part in _OWN_LISTS:
            setattr(self._own.log, part, [])

    def value(self, compute: Callable[[Scope], Any]) -> Any:
        log, own = self._scope.log, self._own.log
        try:
            with self._after_first_run():
                result = self._look_up() or self._compute(compute)
                self._memory.varies = not self._is_constant()
        finally:
            log.reads.update(own.reads)
            for part in _OWN_LISTS:
                getattr(log, part).extend(getattr(own, part))
        if self._is_constant() and result.copies is not None:
            log.copies = result.copies
            log.shared = result.facts["id"] if result.facts.get("size", 0) >= SHARED_FROM else None
            return result.value
        return own_copy(result.value)

    def _is_constant(self) -> bool:
        return self._scope.item is None and self._own.is_constant()

    @contextmanager
    def _after_first_run(self) -> Iterator[None]:
        """Makes concurrent rows wait for a result that may be constant, so that it is computed only once."""
        memory, has_lock = self._memory, False
        with waiting_for_model(self._scope):
            while not has_lock and self._may_be_constant():
                self._scope.check_stop()
                has_lock = memory.lock.acquire(timeout=_POLL)
        try:
            if has_lock:
                memory.first = self._own
            yield
        finally:
            if has_lock:
                memory.first = None
                memory.lock.release()

    def _may_be_constant(self) -> bool:
        first = self._memory.first
        return not self._memory.varies and self._scope.item is None and (first is None or first.is_constant())

    def _look_up(self) -> _Result | None:
        for (place, key), result in list(self._memory.held.items()):
            is_here = place == self._results.place and self._results.may_use(key)
            if is_here and key == self._key_for(result.facts["use"]) and self._is_valid(result.facts):
                return self._replay_use(result)
        for use in self._uses():
            key = self._key_for(use)
            facts = dict(self._results.get(key) or {})
            with suppress(Unreadable, KeyError, TypeError, ValueError):  # a damaged record is computed again
                if self._is_valid(facts):
                    result = self._replay_use(_Result(unpack(facts.pop("value"), self._keys.find_class), facts))
                    self._results.note_used([self._key, key, *facts["records"]])
                    return self._hold_if_constant(key, result)
        return None

    def _uses(self) -> list[Use]:
        return list((self._results.get(self._key) or {}).get("uses", ()))

    def _key_for(self, use: Use) -> str:
        return f"{self._key}:{self._keys.of_result(use)}"

    def _is_valid(self, facts: dict[str, Any]) -> bool:
        """Whether its files and environment are unchanged, and earlier steps have made its requests as many times."""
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

    def _replay_use(self, result: _Result) -> _Result:
        """Updates the log, the watches and the counts of requests, as running the step would have."""
        (reads, specs, variables), scope, log = result.facts["use"], self._scope, self._own.log
        log.reads.update(reads)
        log.providers += [(scope.step_name, self._step.provider if spec is None else spec) for spec in specs]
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

    def _compute(self, compute: Callable[[Scope], Any]) -> _Result:
        watch = Watch()
        self._require_tracked(watch)
        watch_memos(self._keys.reached())
        log, outer = self._own.log, current_scope.set(self._own)
        try:
            with watching(watch):
                if self._step.depends is not None:
                    declare(self._own)
                note_databases(self._keys.taken.values(), watch)
                value = compute(self._own)
        finally:
            current_scope.reset(outer)
        add_memos(self._keys.reached(), watch)
        if reason := _reason_not_to_store(log, watch):
            log.notes.append(f"not kept, since {reason}")
            return _Result(value, {})
        return self._store(value, watch)

    def _store(self, value: Any, watch: Watch) -> _Result:
        log = self._own.log
        packed, text = self._packed(value)
        # None stands for a provider given as an object. The variables cover it, unless the run's provider replaces it.
        specs = dict.fromkeys(named if isinstance(named, str) else None for _, named in log.providers)
        use: Use = [sorted(map(str, log.reads)), list(specs), sorted(watch.names(self._keys.module))]
        key, asked = self._key_for(use), self._scope.trail.asked
        self._require_tracked(watch)  # again, now that the results it read and the programs it started are known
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
                f"kept until a restart, since it reaches a {self._keys.opaque[0].__name__}, which is not data"
            )
        return self._hold_if_constant(key, _Result(value, facts))

    def _require_tracked(self, watch: Watch) -> None:
        if self._step.depends is None and (untracked := untracked_in(self._keys.reached(), watch)):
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

    def _hold_if_constant(self, key: str, result: _Result) -> _Result:
        if self._is_constant():
            copies = Copies.sharing_arrays(result.value)
            result = _Result(copies.value, result.facts, copies)
            held = self._memory.held | {(self._results.place, key): result}
            self._memory.held = dict(list(held.items())[-_HELD:])  # a new dict, since other threads may read the old
        return result


def _reason_not_to_store(log: StepLog, watch: Watch) -> str | None:
    if log.effects:
        return "it performed an effect"
    if any(call.error for call in log.calls):
        return "a call failed"
    if failed := [name for call in log.calls for name in call.failed_tools]:
        return f"the tool {failed[0]!r} failed"
    if file := _file_changed_during_run(watch):
        return f"{file} changed while it ran"
    return None


def _file_changed_during_run(watch: Watch) -> File | None:
    """A file that something else changed after the step read it. Skips databases, whose writer cannot be told."""
    files = ((file, mark) for file, mark in list(watch.read.items()) if file.by in ("content", "declared"))
    return next((file for file, mark in files if file.differs(mark, file.mark(), watch.written)), None)


def _requests_of(log: StepLog) -> list[str]:
    """The digests of the requests of the step's recorded calls."""
    return [call.key.split(":")[1] for call in log.calls if call.key and call.key.startswith(CALL)]
