"""A request's place among the identical requests of its run, which is what keeps five votes five votes.

Places are part of stored keys. A place is text: "2" for the third such request, in step order and then in item order;
"2.1" where the same `each` item has asked once before; and "0/2" for the third in a flow that a step runs.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from threading import Lock
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from flownb.core.context import FlowContext
    from flownb.core.run import Scope

_lock = Lock()


@dataclass(slots=True)
class Asked:
    """One step's use of one request."""

    before: int  # how often earlier steps made it
    count: int = 0
    by_item: dict[int, int] = field(default_factory=dict)
    by_repeat: dict[int, int] = field(default_factory=dict)
    unanswered: dict[int, list[str]] = field(default_factory=dict)


def take_place(ctx: FlowContext, request: str, at_least: int = 0) -> str:
    """The place of a request, named by its digest. Under `each`, this waits for the earlier items to take theirs."""
    run, item, position = ctx._run, ctx._item, _position(ctx)
    if item is not None:
        item.wait_for_turn()
    with _lock:
        asked = ctx._scope.asked.get(request)
        if asked is None:
            asked = ctx._scope.asked[request] = Asked(max(at_least, run.asked.get(request, 0)))
        failed = asked.unanswered.get(position)
        retried = failed.pop() if failed else None
        place = retried or _next_place(asked, position, item is not None)
    if item is not None:
        item.end_turn()
    if retried or run.parent is None:
        return place
    if place == "0":
        return take_place(run.parent, request)
    return f"{take_place(run.parent, f'{request}/{place}')}/{place}"


def _next_place(asked: Asked, position: int, under_each: bool) -> str:
    repeat = asked.by_item.get(position, 0) if under_each else 0
    rank = asked.by_repeat.get(repeat, 0)
    asked.by_item[position], asked.by_repeat[repeat] = repeat + 1, rank + 1
    asked.count += 1
    return f"{asked.before + rank}.{repeat}" if repeat else str(asked.before + rank)


def give_back(ctx: FlowContext, request: str, place: str) -> None:
    """The call failed. A retry takes the same place, so that the next run finds its answer on the first try."""
    with _lock:
        ctx._scope.asked[request].unanswered.setdefault(_position(ctx), []).append(place)


def count_asked(totals: dict[str, int], scope: Scope) -> None:
    """Add a finished step's requests to those of the steps before it."""
    for request, asked in scope.asked.items():
        totals[request] = asked.before + asked.count


def _position(ctx: FlowContext) -> int:
    return 0 if ctx._item is None else ctx._item.position
