"""The groups of a pandas `groupby` or `resample`, each of which is one row of a batch."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from flownb.core.running.groups import groups_in
from flownb.values.kinds import is_instance
from flownb.values.scientific import is_labelled
from flownb.versions import key_names

if TYPE_CHECKING:
    import pandas as pd


@dataclass
class Groups:
    """The groups that have rows. An unused category, or a week with no rows, would be a paid question about nothing."""

    index: pd.Index[Any]
    # Each group's DataFrame or Series.
    rows: list[Any]

    @classmethod
    def of(cls, grouped: Any) -> Groups:
        groups = [(key, rows) for key, rows in groups_in(grouped) if len(rows)]
        return cls(_index_of([key for key, _ in groups], key_names(grouped)), [_renumbered(rows) for _, rows in groups])

    @property
    def keys(self) -> list[Any]:
        return [tuple(map(_plain, key)) if self.index.nlevels > 1 else _plain(key) for key in self.index]


def _index_of(keys: list[Any], names: list[Hashable]) -> Any:
    """Every level gets a name, since `save` writes only those that have one."""
    import pandas as pd

    if len(names) > 1:
        names = [f"key_{level}" if name is None else name for level, name in enumerate(names)]
        return pd.MultiIndex.from_tuples(keys, names=names)
    keys = [key[0] if isinstance(key, tuple) and len(key) == 1 else key for key in keys]  # from groupby(["team"])
    return pd.Index(keys, name="key" if names[0] is None else names[0], tupleize_cols=False)


def _renumbered(rows: Any) -> Any:
    """Row numbers shift when another group gains a row, which would make this group a new input."""
    if rows.index.dtype.kind in "iu" and not is_labelled(rows):
        return rows.reset_index(drop=True)
    return rows


def _plain(key: Any) -> Any:
    import pandas as pd

    if pd.isna(key) is True:
        return None
    if isinstance(key, pd.Timestamp):
        return key.to_pydatetime(warn=False)
    if isinstance(key, pd.Timedelta):
        return key.to_pytimedelta()
    if isinstance(key, (pd.Period, pd.Interval)):
        return str(key)
    return key.item() if is_instance(key, "numpy", "generic") else key
