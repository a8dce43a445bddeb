"""Steps with `parallel`, which start together with the step before them.

What such a step sees, and the keys of its calls, depend only on the steps written before it. So it gives the same
whether it runs beside them or, as a cell does, after them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from flownb.core.context import snapshot
from flownb.core.errors import StepError, is_stop
from flownb.core.run import Run
from flownb.core.running.each import Item, Items
from flownb.core.running.stop import Stop
from flownb.core.step import Step
from flownb.core.trail import Entry, Trail


def group_from(steps: Sequence[Step], position: int) -> Sequence[Step]:
    """The step at a position, and those that start with it."""
    end = position + 1
    while end < len(steps) and steps[end].parallel:
        end += 1
    return steps[position:end]


def _started_before(step: Step, steps: Sequence[Step]) -> Sequence[Step]:
    """The steps of its group that are written before it."""
    first = here = [one.name for one in steps].index(step.name)
    while first and steps[first].parallel:
        first -= 1
    return steps[first:here]


def suffix_of(step: Step, steps: Sequence[Step]) -> str:
    """Ends a step's places, so that identical requests get their own answers, whichever comes first."""
    others = _started_before(step, steps)
    # Different prompts need no telling apart.
    prompts = [getattr(one.action, "text", None) if one.kind == "prompt" else None for one in (*others, step)]
    return f"+{len(others)}" if others and (None in prompts or prompts[-1] in prompts[:-1]) else ""


def as_seen_by(step: Step, run: Run, trail: Trail) -> tuple[Run, Trail]:
    """The run and the trail of a step with `parallel`: as they were when its group started."""
    seen = trail.fork()
    seen.beside = [other.name for other in _started_before(step, run.steps)]
    for entry in reversed(trail.entries):
        if entry.step in seen.beside and entry.log is not None:
            seen.asked.update((request, asked.before) for request, asked in entry.log.asked.items())
    seen.drop(seen.beside)
    return run._replace(key_suffix=run.key_suffix + suffix_of(step, run.steps)), seen


def take_together(
    group: Sequence[Step], run: Run, trail: Trail, take: Callable[[Step, Run, Trail], Entry | None]
) -> Entry | None:
    """Each step runs to its end, whatever becomes of the others, and the trail gets them in the written order."""
    stop, forks = Stop(run.stop), [trail.fork() for _ in group]

    def attempt(own: Run, item: Item) -> Entry | BaseException | None:
        try:
            return take(item.value, own, forks[item.position])
        except BaseException as error:
            return error

    try:
        ends = Items(group).map(partial(attempt, run._replace(stop=stop)), len(group))
    except BaseException:
        stop.set()  # for those that are still running
        raise
    finally:
        for step, fork in zip(group, forks, strict=True):
            trail.join(fork, step.name)
    errors = [end for end in ends if isinstance(end, BaseException)]
    for error in sorted(errors, key=is_stop, reverse=True):
        if isinstance(error, StepError):
            error.context = snapshot(run, trail)
        raise error
    return None if None in ends else trail.entries[-1]
