"""The parts of numpy's and pandas' values, for the table of kinds. Each library is imported only with its value."""

from __future__ import annotations

from typing import Any

INDEXES = "pandas:Index pandas:RangeIndex pandas:MultiIndex pandas:DatetimeIndex pandas:TimedeltaIndex"
INDEXES += " pandas:CategoricalIndex"


def array_parts(value: Any) -> dict[str, Any]:
    from numpy.lib.format import dtype_to_descr

    dtype = value.dtype
    cells = list(value.flat) if dtype.hasobject else value.tobytes()
    return {"dtype": dtype_to_descr(dtype), "shape": list(value.shape), "cells": cells}


def array(cls: type, parts: dict[str, Any]) -> Any:
    import numpy as np

    dtype, cells = np.lib.format.descr_to_dtype(parts["dtype"]), parts["cells"]
    if not dtype.itemsize:  # empty text
        return np.zeros(parts["shape"], dtype)
    flat = np.fromiter(cells, dtype, len(cells)) if dtype.hasobject else np.frombuffer(cells, dtype).copy()
    return flat.reshape(parts["shape"])


def array_data(value: Any) -> Any:
    if value.dtype not in ("datetime64[ns]", "timedelta64[ns]"):  # of these, `tolist` gives bare integers
        return value.tolist()
    return list(value) if value.ndim else value[()]


def scalar(cls: type, parts: dict[str, Any]) -> Any:
    return array(cls, parts)[()]


def scalar_data(value: Any) -> Any:
    """A duration is in seconds, whatever its unit."""
    if value.dtype == "timedelta64[ns]":
        return value / type(value)(1, "s")
    return plain_scalar(value)


def plain_scalar(value: Any) -> Any:
    if value.dtype.kind == "M":
        return None if str(value) == "NaT" else str(value)
    return float(value) if value.dtype.kind == "f" else value.tolist()


def missing(cls: type, text: str) -> Any:
    import pandas as pd

    return pd.NaT if text == "NaT" else pd.NA


def column_parts(column: Any) -> Any:
    """The cells of a Series or an Index, with their type."""
    import numpy as np

    dtype = column.dtype
    if isinstance(dtype, np.dtype):
        return column.to_numpy()
    if dtype.name == "category":
        return {"codes": column.array.codes, "categories": dtype.categories, "ordered": dtype.ordered}
    return {"dtype": str(dtype), "cells": column.tolist()}


def _column(parts: Any) -> Any:
    import pandas as pd

    if not isinstance(parts, dict):
        return pd.Series(parts, dtype=parts.dtype)  # without `dtype`, pandas would guess one for objects
    if "codes" in parts:
        return pd.Series(pd.Categorical.from_codes(**parts))
    return pd.Series(pd.array(parts["cells"], parts["dtype"]))


def index_parts(value: Any) -> dict[str, Any]:
    if type(value).__name__ == "RangeIndex":
        return {"names": [value.name], "range": range(value.start, value.stop, value.step)}
    levels = [column_parts(value.get_level_values(level)) for level in range(value.nlevels)]
    return {"names": list(value.names), "levels": levels, "freq": getattr(value, "freqstr", None)}


def index(cls: Any, parts: dict[str, Any]) -> Any:
    import pandas as pd

    if "range" in parts:
        return pd.RangeIndex.from_range(parts["range"], name=parts["names"][0])
    levels = [pd.Index(column, dtype=column.dtype) for column in map(_column, parts["levels"])]
    made = pd.MultiIndex.from_arrays(levels) if cls is pd.MultiIndex else levels[0]
    if parts["freq"]:
        made = cls(made, freq=parts["freq"])
    return made.set_names(parts["names"])


def series_parts(value: Any) -> dict[str, Any]:
    return {"name": value.name, "index": value.index, "cells": column_parts(value)}


def series(cls: type, parts: dict[str, Any]) -> Any:
    return _column(parts["cells"]).set_axis(parts["index"]).rename(parts["name"])


def frame_parts(value: Any) -> dict[str, Any]:
    cells = [column_parts(column) for _, column in value.items()]
    return {"columns": value.columns, "index": value.index, "cells": cells}


def frame(cls: Any, parts: dict[str, Any]) -> Any:
    numbered = cls(dict(enumerate(map(_column, parts["cells"]))), index=range(len(parts["index"])))
    return numbered.set_axis(parts["index"]).set_axis(parts["columns"], axis=1)


def is_labelled(table: Any) -> bool:
    """Whether the index is part of the data. Unnamed integers are not: a filter or a sort leaves such row numbers."""
    return table.index.dtype.kind != "i" or any(name is not None for name in table.index.names)


def table_data(table: Any) -> Any:
    labelled = is_labelled(table)
    if table.ndim == 1:
        if labelled and not table.index.is_unique:
            return list(table.items())
        return table.to_dict() if labelled else table.tolist()
    if labelled:
        table = table.reset_index(allow_duplicates=True)
    if table.columns.is_unique:
        return table.to_dict("records")
    return {"columns": list(table.columns), "data": list(table.itertuples(index=False, name=None))}
