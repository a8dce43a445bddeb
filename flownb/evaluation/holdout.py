"""Which rows are held out: kept from shots and from `improve`'s search, so that their score is a fair test."""

from __future__ import annotations

from numbers import Real
from typing import Any

from flownb.core.errors import UsageError
from flownb.evaluation.same_row import copy_key

DEFAULT_SHARE = 0.3


def checked_share(share: Any) -> float:
    if not isinstance(share, Real) or not 0 < float(share) < 1:
        raise UsageError(f"`holdout` is the share of rows to set aside, between 0 and 1, such as 0.3, not {share!r}.")
    return float(share)


def is_held_out(input: Any, share: float | None) -> bool:
    """The input alone decides, so a row stays on its side in any sample, and a larger share only adds rows."""
    return share is not None and int(copy_key(input)[:8], 16) < share * 16**8
