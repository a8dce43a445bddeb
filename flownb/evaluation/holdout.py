"""Which rows are held out: kept from shots and from `improve`'s search, so that their score is a fair test."""

from __future__ import annotations

import unicodedata
from numbers import Real
from typing import Any

from flownb.core.errors import UsageError
from flownb.values.text import as_data, digest, text_or_type

DEFAULT_SHARE = 0.3


def checked_share(share: Any) -> float:
    if not isinstance(share, Real) or not 0 < float(share) < 1:
        raise UsageError(f"`holdout` is the share of rows to set aside, between 0 and 1, such as 0.3, not {share!r}.")
    return float(share)


def is_held_out(input: Any, share: float | None) -> bool:
    """The input alone decides, so a row stays on its side in any sample, and a larger share only adds rows."""
    return share is not None and int(copy_key(input)[:8], 16) < share * 16**8


def copy_key(input: Any) -> str:
    """A digest that is the same for inputs which differ only in case or spacing."""
    return digest(_squeezed(as_data(input, text_or_type)))


def _squeezed(data: Any) -> Any:
    if isinstance(data, str):
        return "".join(unicodedata.normalize("NFKC", data).casefold().split())
    if isinstance(data, dict):
        return {_squeezed(key): _squeezed(part) for key, part in data.items()}
    if isinstance(data, list):
        return list(map(_squeezed, data))
    return "" if data is None else _squeezed(str(data).removesuffix(".0"))  # as a CSV file would give it
