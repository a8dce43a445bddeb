"""Lists the groups of a pandas `groupby` or `resample`, for a batch's rows or a step's items."""

from __future__ import annotations

from typing import Any

from flownb.core.errors import UsageError
from flownb.core.formatting import counted
from flownb.values.kinds import is_instance


def is_grouped(data: Any) -> bool:
    return is_instance(data, "pandas.api.typing", "DataFrameGroupBy", "SeriesGroupBy", "Resampler")


def groups_in(grouped: Any) -> list[tuple[Any, Any]]:
    """Each group's key and rows. Raises where pandas would lose rows or keys in silence."""
    if is_instance(grouped, "pandas.core.resample", "_GroupByMixin"):  # iterating over it ignores the `groupby`
        raise UsageError(
            "pandas cannot list the groups of groupby(...).resample(...). "
            "Group by both at once, as in df.groupby(['team', pd.Grouper(key='day', freq='W')])."
        )
    groups = list(iter(grouped))  # `list` alone asks for the length, which fails in pandas 2 if a key is missing
    dropped = len(grouped.obj) - sum(len(rows) for _, rows in groups)
    if dropped > 0:
        fix = "To make a group of such rows, pass dropna=False to groupby."
        if is_instance(grouped, "pandas.api.typing", "Resampler") or not grouped.dropna:
            fix = "A missing time falls in no period. To keep such rows, give them a time with fillna."
        raise UsageError(
            f"pandas would leave out {counted(dropped, 'row')} with a missing key. {fix} "
            "To do without them, call dropna(subset=...) on the table first."
        )
    return groups
