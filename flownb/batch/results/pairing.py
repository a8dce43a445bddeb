"""Matches the rows of two tables, so that two batches can be compared."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from flownb.batch.table import Table
from flownb.core.errors import UsageError
from flownb.values.equality import identity_of, occurrences, times_the_same


def pairs_of(mine: Table, theirs: Table) -> list[tuple[int, int]]:
    """Pairs of positions. Rows are matched by input, which survives sorting and sampling, and the rest by index."""
    by_input = {key: position for position, key in enumerate(_keys(theirs.inputs))}
    pairs = {position: by_input[key] for position, key in enumerate(_keys(mine.inputs)) if key in by_input}
    if not pairs and len(mine) and len(theirs) and not _have_same_labels(mine, theirs):
        raise UsageError(
            f"The batches are over different rows ({len(mine):,} and {len(theirs):,}, with no input in both). "
            "Map the same table in both, or a part of it in one."
        )
    if len(pairs) < min(len(mine), len(theirs)):
        taken = set(pairs.values())
        by_label = {key: at for at, key in enumerate(_keys(theirs.frame.index)) if at not in taken}
        pairs = {at: by_label[key] for at, key in enumerate(_keys(mine.frame.index)) if key in by_label} | pairs
    return sorted(pairs.items())


def _have_same_labels(mine: Table, theirs: Table) -> bool:
    """Whether an index label means the same row in both. A group's key does, whichever other groups there are."""
    if mine.key_names and mine.key_names == theirs.key_names:
        return True
    return mine.frame.index.equals(theirs.frame.index)


def _keys(values: Iterable[object]) -> Iterable[Hashable]:
    """A unique key for each value: its identity, and how many equal values came before."""
    return zip(map(identity_of, values), map(times_the_same, occurrences(values)), strict=True)
