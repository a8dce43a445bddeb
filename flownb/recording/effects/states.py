"""An effect's record, which is part of the recording's format. The package's docstring lists the states.

Beside `state`, and the result or the `error`, a record may have:

    version   Missing from the first format, whose keys left out secrets and fields that are not dumped. Such a record
              may be of a different input, so an effect that it matches is `doubtful`.
    identity  What is needed to find the record after the step's `key` function changes.
    reads     Digests of the results that the effect read. `objects` is a digest of the objects in its input.
    accepted  A person settled it as done. The next run takes the present `reads` as right, and clears this.
    doubt     Why the step's other records make it `doubtful`.
    approved  A person let it run in spite of such a doubt.
    was       The former name under which it may have been recorded.
    counted   The record is for one call of a tool. Without this, it is for all equal calls.
    origin    In a notebook: the file, the cell and the code.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from threading import Lock
from typing import Any

from flownb.core.scope import Scope
from flownb.core.trail import NOTHING
from flownb.values.equality import dumped, objects_in
from flownb.values.text import digest

VERSION = 2
UNKNOWN = ("started", "failed", "doubtful")  # the states that wait for a person
Answer = dict[str, Any]  # the `answer` of an effect's Record

_shared_digests: dict[str, str] = {}
_digesting = Lock()


def circumstances(scope: Scope, arguments: Mapping[str, Any] | None, reads: Iterable[str]) -> Answer:
    """Digests of what an effect depends on beyond its key: the results that it read, and the objects in its input."""
    results = {entry.step: entry.value for entry in scope.entries if entry.value is not NOTHING}
    values = results | {"config": scope.run.config, "trail": list(results), "result": list(results)[-1:]}
    shared = {entry.step: entry.shared for entry in scope.entries}
    objects = others = None
    if scope.step is None or scope.step.key is None:  # with a `key` function, the rest of the input does not count
        objects = scope.shared("objects", lambda: _objects(scope.run.input))
        others = _objects([scope.item and scope.item.value, arguments])

    def read(name: str) -> str | None:
        return scope.shared(f"read {name}", lambda: _digest(values[name], shared.get(name))) if name in values else None

    return {
        "objects": digest([objects, others]) if objects or others else None,
        "reads": {name: read(name) for name in sorted(set(reads) - {"input", "item"})},
    }


def is_recorded(answer: Answer | None) -> bool:
    """Whether a record is of an effect that has, or may have, happened."""
    return answer is not None and answer.get("state") != "cleared" and not is_only_a_doubt(answer)


def is_only_a_doubt(answer: Answer) -> bool:
    """Whether a record only notes a doubt that came from the step's other records."""
    return answer.get("state") == "doubtful" and "doubt" in answer


def changed_reads(answer: Answer, now: Answer) -> list[str]:
    """The results that have changed since the effect read them. An unversioned record has only half of each digest."""
    return [name for name, then in answer.get("reads", {}).items() if not f"{now['reads'][name]}".startswith(f"{then}")]


def reason_to_refuse(answer: Answer, now: Answer) -> str | None:
    """Why a person must settle this record, or `None` if it can be replayed. The text follows the step's name."""
    state = answer.get("state")
    if state == "unstored":
        return "has happened, but its result could not be stored."
    if state == "doubtful" and "doubt" in answer:
        return str(answer["doubt"])
    if state == "doubtful" and "was" in answer:
        return (
            f"did not run, because it may be {answer['was']} under a new name, and that has been recorded for this "
            "input. If it is another effect, let it run."
        )
    if state == "doubtful":
        return (
            "may have happened, so it did not run. An earlier flownb recorded it for an input that is the same but "
            "for secrets and fields that are not dumped. Find out whether it was this one."
        )
    if state == "failed":
        return (
            f"failed before ({answer.get('error')}) and its outcome is unknown, so it did not run. Find out whether "
            "it happened. An effect that raises flownb.NotDone may be tried again."
        )
    if state != "done":
        return "was started before and its outcome is unknown, so it did not run. Find out whether it happened."
    if answer.get("objects") and now["objects"] not in (None, answer["objects"]):
        return (
            "has already happened for the same data, apart from an object's class, its private attributes, or a "
            "Polars or Arrow table, so it did not run. Put what tells the two apart in a plain field."
        )
    if changed := [name for name in changed_reads(answer, now) if name != "config"]:
        return (
            f"has already happened for this input, but {', '.join(map(repr, changed))} changed since, so it did not "
            "run. In a notebook, --fresh on its cell repeats it."
        )
    return None


def after_settling(answer: Answer, *, done: bool, result: Any = NOTHING) -> Answer | None:
    """An effect's record once a person has said whether it happened, or `None` if it is to be forgotten."""
    if not done:
        # Deleting the record would not do if another record caused the doubt: the next run would find that again.
        has_other_record = answer.get("state") in ("doubtful", "cleared") or "was" in answer
        return {"state": "cleared", "version": VERSION} if has_other_record else None
    if result is not NOTHING:
        answer = {name: part for name, part in answer.items() if name != "exact"} | {"value": result}
    return {"value": None, **answer, "state": "done", "accepted": True}


def _digest(value: Any, shared: str | None = None) -> str:
    """The digest of a result. One that all rows share may be a large index, so it is cached under its `shared` id."""
    if shared is not None:
        with _digesting:
            return _shared_digests.get(shared) or _shared_digests.setdefault(shared, _digest(value))
    data, more = dumped(value)
    return f"{digest(data)}:{more or ''}:"


def _objects(value: Any) -> str | None:
    found = sorted(set(objects_in(value)))
    return digest(found) if found else None
