"""Turns what a step or a tool returned into its result, by awaiting a coroutine and exhausting a generator."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby, islice
from types import AsyncGeneratorType
from typing import Any

from flownb.core.errors import UsageError
from flownb.core.running.left_out import note_left_out
from flownb.core.scope import current_scope
from flownb.core.system.awaiting import awaited

MAX_ITEMS = 1_000_000
# Only iterators from these modules become lists. Others, such as a file or a cursor, have further uses.
_PLAIN_MODULES = ("builtins", "itertools")


def outcome_of(returned: Any) -> Any:
    """A coroutine's value, or the list of a generator's items."""
    value = awaited(returned)
    if isinstance(value, AsyncGeneratorType):
        items = awaited(_async_items(value))
    elif type(value).__module__ in _PLAIN_MODULES and isinstance(value, Iterator):
        items = list(islice(_items(value), MAX_ITEMS + 1))
    else:
        return value
    if len(items) > MAX_ITEMS:
        raise UsageError(f"A generator gave more than {MAX_ITEMS:,} items. Make it stop sooner, or return a list.")
    return items


def _items(iterator: Any) -> Iterator[Any]:
    if type(iterator) is groupby:  # it empties each group when it moves on to the next
        iterator = ((key, list(group)) for key, group in iterator)
    returned = yield from iterator
    if returned is not None and (scope := current_scope.get()) is not None:
        note_left_out(scope, "a generator's return value (yield it instead)")


async def _async_items(generator: AsyncGeneratorType[Any, Any]) -> list[Any]:
    items = []
    async for item in generator:
        items.append(item)
        if len(items) > MAX_ITEMS:
            break
    return items
