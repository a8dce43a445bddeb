"""Lets a provider delay a row of a deferred batch until the Batch API jobs of the current round have finished."""

from __future__ import annotations

from contextvars import ContextVar

from flownb.core.errors import Unanswered

# A step waits once for the jobs, and once more while the other rows read their answers.
MOST_POSTPONEMENTS = 2


class Postponed(Unanswered):
    """The step sends no request now, and runs again in the next round."""


# Whether the step that is running may raise Postponed.
may_postpone: ContextVar[bool] = ContextVar("flownb_may_postpone", default=False)
