"""Recognises a row in another form, so that its right answer is never shown to the model that is tested on it."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from flownb.values.text import as_data, canonical, digest, text_or_type

# Each value has a number, which tells it from the row's other equal values.
RowValues = frozenset[tuple[str, int]]


def copy_key(input: Any) -> str:
    """A digest that is the same for inputs which differ only in case or spacing."""
    return digest(_squeezed(as_data(input, text_or_type)))


def values_in(input: Any) -> RowValues:
    """An input's values without their keys, case or spacing. A text or a list is one value."""
    counts = Counter(map(canonical, _leaves(_squeezed(as_data(input, text_or_type)))))
    return frozenset((value, number) for value, count in counts.items() for number in range(count))


def is_among(input: Any, rows: Iterable[RowValues]) -> bool:
    """Whether it holds all of some row, or that row all of it, as a row holds its text, or itself less a column."""
    values = values_in(input)
    return any(values <= row or row <= values for row in rows)


def _leaves(data: Any) -> Iterator[Any]:
    if isinstance(data, dict) and data:
        for part in data.values():
            yield from _leaves(part)
    else:
        yield data


def _squeezed(data: Any) -> Any:
    if isinstance(data, str):
        return "".join(unicodedata.normalize("NFKC", data).casefold().split())
    if isinstance(data, dict):
        return {_squeezed(key): _squeezed(part) for key, part in data.items()}
    if isinstance(data, list):
        return list(map(_squeezed, data))
    return "" if data is None else _squeezed(str(data).removesuffix(".0"))  # as a CSV file would give it
