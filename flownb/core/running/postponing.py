"""How a provider holds a row of a deferred batch back until the answers of that round's jobs are in."""

from __future__ import annotations

from contextvars import ContextVar

from flownb.core.errors import Unanswered

# A step waits once for the jobs, and once more while the other rows read their answers.
MOST_POSTPONEMENTS = 2


class Postponed(Unanswered):
    """The step asks for nothing, and is to run again in the next round."""


# Whether the step that is running may raise Postponed.
may_postpone: ContextVar[bool] = ContextVar("flownb_may_postpone", default=False)
