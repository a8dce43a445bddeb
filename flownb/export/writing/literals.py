"""A result as the Python expression that makes it, for the generated tests."""

from __future__ import annotations

import dataclasses
import math
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from enum import Enum
from typing import Any

from flownb.batch.files.inputs import FileRow
from flownb.export.writing.imports import Imports
from flownb.export.writing.python_source import INDENT, WIDTH, bracketed, quoted, wrapped
from flownb.values.kinds import DATACLASS, MODEL, fields_of, is_instance, kind_of
from flownb.values.text import NotData


class Literals:
    """Adds what its expressions need to `imports`. The classes of the notebook, `home`, are found in `module`."""

    def __init__(self, imports: Imports, home: str, module: str) -> None:
        self._imports, self._home, self._module = imports, home, module
        self.names: set[str] = set()
        # Whether `==` can compare all that has been written since this was last set.
        self.comparable = True

    def of(self, value: Any, room: int = WIDTH, beside: int = 0) -> str:
        """`room` is the width of its lines, of which the first has `beside` taken. Raises NotData."""
        cls = type(value)
        if cls is str:
            return wrapped(value, room - len(INDENT)) if len(value) + beside > room else quoted(value)
        if cls is float and not math.isfinite(value):
            self.comparable &= not math.isnan(value)
            return f'float("{value}")'
        if value is None or cls in (int, bool, float, bytes, complex, range):
            return repr(value)
        if isinstance(value, Enum):
            return f"{self._name(cls)}.{value.name}" if str(value.name).isidentifier() else self._call(cls, value.value)
        opening, parts, closing = self._taken_apart(value)
        inner = room - len(INDENT)
        written = [label + self.of(part, inner, len(label) + 1) for label, part in parts]
        if isinstance(value, (set, frozenset)):
            written.sort()
        code = bracketed(opening, written, closing, room=room - beside)
        return f"{code[:-1]},)" if cls is tuple and len(value) == 1 and "\n" not in code else code

    def _taken_apart(self, value: Any) -> tuple[str, list[tuple[str, Any]], str]:
        cls = dict if isinstance(value, FileRow) else type(value)
        if cls is dict:
            return "{", [(f"{self.of(key, sys.maxsize)}: ", part) for key, part in value.items()], "}"
        if cls in (list, tuple) or (cls is set and value):
            brackets = "[]" if cls is list else "()" if cls is tuple else "{}"
            return brackets[0], [("", part) for part in value], brackets[1]
        callee, arguments, keywords = self._constructor(value)
        if not all(map(str.isidentifier, keywords)):
            return f"{callee}(", [("**", keywords)], ")"
        return f"{callee}(", [*(("", one) for one in arguments), *((f"{k}=", v) for k, v in keywords.items())], ")"

    def _constructor(self, value: Any) -> tuple[str, list[Any], dict[str, Any]]:
        cls = type(value)
        kind = kind_of(cls)
        if (fields := fields_of(value)) is not None:
            if kind is DATACLASS:
                later = [fields.pop(one.name, None) for one in dataclasses.fields(value) if not one.init]
                self.comparable &= "__eq__" in vars(cls) and (not later or _rebuilds(value, fields))
            unchecked = kind is MODEL and not _rebuilds(value, fields)
            return self._name(cls) + ".model_construct" * unchecked, [], fields
        if cls in (Counter, OrderedDict, defaultdict):
            return ("dict" if cls is defaultdict else self._name(cls)), [dict(value)], {}
        if cls in (set, frozenset, deque):
            return self._name(cls), [list(value) if cls is deque else set(value)] if value else [], {}
        if is_instance(value, "pathlib", "Path"):
            return self._import("pathlib", "Path"), [value.as_posix()], {}
        if kind.name == "written":
            return self._name(cls), [str(value)], {}
        if cls.__module__.partition(".")[0] in ("pandas", "numpy"):
            return self._scientific(value)
        if kind.name == "moment":
            return f"{self._name(cls)}.fromisoformat", [value.isoformat()], {}
        if kind.name == "duration":
            return self._name(cls), [], {"seconds": value.total_seconds()}
        raise NotData(cls.__name__)

    def _scientific(self, value: Any) -> tuple[str, list[Any], dict[str, Any]]:
        library, short = ("pandas", "pd") if type(value).__module__.startswith("pandas") else ("numpy", "np")
        self._imports.add(library, alias=short)
        self.names.add(short)
        if is_instance(value, "numpy", "number", "bool_", "str_"):
            self.comparable &= bool(value == value)
            return f"np.{type(value).__name__}", [value.item()], {}
        if is_instance(value, "pandas", "Timestamp", "Timedelta"):
            return f"pd.{type(value).__name__}", [str(value)], {}
        self.comparable = False
        if is_instance(value, "pandas.api.typing", "NaTType"):
            return "pd.Timestamp", ["NaT"], {}
        if is_instance(value, "numpy", "ndarray"):
            return "np.array", [value.tolist()], {"dtype": str(value.dtype)}
        if is_instance(value, "pandas", "Index"):
            return "pd.Index", [value.tolist()], {"name": value.name} if value.name is not None else {}
        if kind_of(type(value)).name != "table":
            raise NotData(type(value).__name__)
        plain = value.index.name is None and value.index.tolist() == list(range(len(value)))
        options = {} if plain else {"index": value.index}
        if value.ndim == 1:
            return "pd.Series", [value.tolist()], options | ({} if value.name is None else {"name": value.name})
        return "pd.DataFrame", [value.to_dict("list")], options

    def _call(self, cls: type, argument: Any) -> str:
        return f"{self._name(cls)}({self.of(argument)})"

    def _name(self, cls: type) -> str:
        if "<" in cls.__qualname__ or "[" in cls.__qualname__:
            raise NotData(f"{cls.__name__}, whose class has no name that a test could import")
        if cls.__module__ != "builtins":
            self._import(
                self._module if cls.__module__ == self._home else cls.__module__, cls.__qualname__.split(".")[0]
            )
        return cls.__qualname__

    def _import(self, module: str, name: str) -> str:
        self._imports.add(module, name)
        self.names.add(name)
        return name


def _rebuilds(value: Any, fields: dict[str, Any]) -> bool:
    """Not if it goes by aliases, if its validators change what they are given, or if a field was set later."""
    try:
        return bool(type(value)(**fields) == value)
    except Exception:
        return False
