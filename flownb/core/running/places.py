"""Numbers the identical requests of a run, so that each has its own recorded answer.

Without this, a flow that sends one prompt five times to take a vote would replay the first answer five times.
The number is called the request's place.

Places are part of stored keys. A place is text: "2" for the third such request, in step order and then in item order;
"2.1" where the same `each` item has asked once before; and "0/2" for the third in a flow that a step runs.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from threading import Lock
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from flownb.core.scope import Scope, StepLog

_lock = Lock()


@dataclass(slots=True)
class Asked:
    """One step's use of one request."""

    before: int  # how often earlier steps made it
    count: int = 0
    by_item: dict[int, int] = field(default_factory=dict)  # how often each item has made it
    by_repeat: dict[int, int] = field(default_factory=dict)  # how many items have made it a first, a second... time
    unanswered: dict[int, list[str]] = field(default_factory=dict)  # by item, the places of requests that failed


@contextmanager
def place_of(scope: Scope, request: str, at_least: int = 0) -> Iterator[str]:
    """The place of a request, named by its digest. Under `each`, this waits for the earlier items to take theirs.

    If the block fails, a retry takes the same place, so that the next run finds its answer on the first try.
    """
    run, item = scope.run, scope.item
    named = request + run.key_suffix
    position = scope.position
    if item is not None:
        item.wait_for_turn()
    with _lock:
        asked = scope.log.asked.get(named)
        if asked is None:
            asked = scope.log.asked[named] = Asked(max(at_least, scope.trail.asked.get(named, 0)))
        failed = asked.unanswered.get(position)
        place = failed.pop() if failed else _next_place(asked, position, item is not None)
    if item is not None:
        item.end_turn()
    try:
        if run.parent is None:
            yield place
        else:
            inner = "" if place == "0" else f"/{place}"
            with place_of(run.parent, request + inner + run.key_suffix) as outer:
                yield outer + inner
    except BaseException:
        with _lock:
            asked.unanswered.setdefault(position, []).append(place)
        raise


def _next_place(asked: Asked, position: int, under_each: bool) -> str:
    repeat = asked.by_item.get(position, 0) if under_each else 0
    rank = asked.by_repeat.get(repeat, 0)
    asked.by_item[position], asked.by_repeat[repeat] = repeat + 1, rank + 1
    asked.count += 1
    return f"{asked.before + rank}.{repeat}" if repeat else str(asked.before + rank)


def count_asked(totals: dict[str, int], log: StepLog) -> None:
    """Add a finished step's requests to those of the steps before it."""
    for request, asked in log.asked.items():
        totals[request] = max(totals.get(request, 0), asked.before + asked.count)
