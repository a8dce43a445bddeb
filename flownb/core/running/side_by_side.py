"""Steps with `parallel`, which start together with the step before them.

A parallel step sees only the results from before its group, and its calls' keys depend only on the steps written
before it. So its result is the same whether the group runs at once or, as in a notebook, one cell at a time.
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
    """The steps of a step's group that are written before that step."""
    first = here = [other.name for other in steps].index(step.name)
    while first and steps[first].parallel:
        first -= 1
    return steps[first:here]


def suffix_of(step: Step, steps: Sequence[Step]) -> str:
    """A suffix for a step's keys, so that identical requests within a group each get their own answer."""
    earlier = _started_before(step, steps)
    if not earlier:
        return ""
    own, others = _template_of(step), [_template_of(other) for other in earlier]
    if own is not None and None not in others and own not in others:
        return ""  # different prompts already have different keys
    return f"+{len(earlier)}"


def _template_of(step: Step) -> str | None:
    return getattr(step.action, "text", None) if step.kind == "prompt" else None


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
    """Run each step to its end, even if another fails, and add their entries to the trail in the written order."""
    stop, forks = Stop(run.stop), [trail.fork() for _ in group]

    def attempt(group_run: Run, item: Item) -> Entry | BaseException | None:
        try:
            return take(item.value, group_run, forks[item.position])
        except BaseException as error:
            return error

    try:
        # No limiter: the steps must start together even in a batch that has no free slot.
        outcomes = Items(group).map(partial(attempt, run._replace(stop=stop)), len(group))
    except BaseException:
        stop.set()  # for the steps that are still running
        raise
    finally:
        for step, fork in zip(group, forks, strict=True):
            trail.join(fork, step.name)
    errors = [outcome for outcome in outcomes if isinstance(outcome, BaseException)]
    if errors:
        error = next(filter(is_stop, errors), errors[0])
        if isinstance(error, StepError):
            error.context = snapshot(run, trail)
        raise error
    return None if None in outcomes else trail.entries[-1]
