"""A result as the Python expression that makes it, for the generated tests."""

from __future__ import annotations

import dataclasses
import math
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from typing import Any

from flownb.batch.files.inputs import FileRow
from flownb.export.writing.imports import ImportBlock
from flownb.export.writing.python_source import INDENT, WIDTH, bracketed, quoted, wrapped
from flownb.values.kinds import DATACLASS, ENUM, MODEL, fields_of, is_instance, kind_of
from flownb.values.text import NotData

Constructor = tuple[str, list[Any], dict[str, Any]]


class Literals:
    """Writes values as expressions, and adds the imports that those need to `imports`.

    `home` is the name of the notebook's module. Its classes are imported from the exported `module` instead.
    """

    def __init__(self, imports: ImportBlock, home: str, module: str) -> None:
        self._imports, self._home, self._module = imports, home, module
        self.names: set[str] = set()
        # Becomes False after a value that `==` cannot compare, such as NaN or a table. The caller resets it.
        self.comparable = True

    def of(self, value: Any, room: int = WIDTH, beside: int = 0) -> str:
        """`room` is the line width, and `beside` how much of the first line is already used. Raises NotData."""
        cls = type(value)
        if cls is str:
            return wrapped(value, room - len(INDENT)) if len(value) + beside > room else quoted(value)
        if cls is float and not math.isfinite(value):
            if math.isnan(value):
                self.comparable = False
            return f'float("{value}")'
        if value is None or cls in (int, bool, float, bytes, complex, range):
            return repr(value)
        kind = kind_of(cls)
        if kind is ENUM:
            if str(value.name).isidentifier():
                return f"{self._name(cls)}.{value.name}"
            return f"{self._name(cls)}({self.of(value.value)})"  # a combination of flags, say
        opening, parts, closing = self._taken_apart(value)
        inner = room - len(INDENT)
        written = [label + self.of(part, inner, len(label) + 1) for label, part in parts]
        if kind.name == "set":
            written.sort()
        code = bracketed(opening, written, closing, room=room - beside)
        return f"{code[:-1]},)" if cls is tuple and len(value) == 1 and "\n" not in code else code

    def _taken_apart(self, value: Any) -> tuple[str, list[tuple[str, Any]], str]:
        """The opening text, each part with the label that goes before it, and the closing text."""
        cls = dict if isinstance(value, FileRow) else type(value)
        if cls is dict:
            return "{", [(f"{self.of(key, sys.maxsize)}: ", part) for key, part in value.items()], "}"
        if cls in (list, tuple) or (cls is set and value):
            brackets = kind_of(cls).brackets
            return brackets[0], [("", part) for part in value], brackets[1]
        callee, arguments, keywords = self._constructor(value)
        if not all(map(str.isidentifier, keywords)):
            return f"{callee}(", [("**", keywords)], ")"
        parts = [("", part) for part in arguments] + [(f"{name}=", part) for name, part in keywords.items()]
        return f"{callee}(", parts, ")"

    def _constructor(self, value: Any) -> Constructor:
        """The function that makes the value, its positional arguments, and its keyword arguments."""
        cls = type(value)
        if (fields := fields_of(value)) is not None:
            return self._record(value, fields)
        if cls.__module__.partition(".")[0] in ("pandas", "numpy"):
            return self._scientific(value)
        match kind_of(cls).name:
            case "mapping" if cls in (Counter, OrderedDict, defaultdict):
                return ("dict" if cls is defaultdict else self._name(cls)), [dict(value)], {}
            case "set" if cls in (set, frozenset):
                return self._name(cls), [set(value)] if value else [], {}
            case "sequence" if cls is deque:
                return self._name(cls), [list(value)] if value else [], {}
            case "path" if is_instance(value, "pathlib", "Path"):
                return self._import("pathlib", "Path"), [value.as_posix()], {}
            case "written":
                return self._name(cls), [str(value)], {}
            case "moment":
                return f"{self._name(cls)}.fromisoformat", [value.isoformat()], {}
            case "duration":
                return self._name(cls), [], {"seconds": value.total_seconds()}
        raise NotData(cls.__name__)

    def _record(self, value: Any, fields: dict[str, Any]) -> Constructor:
        cls = type(value)
        if kind_of(cls) is MODEL and not _rebuilds(value, fields):
            return f"{self._name(cls)}.model_construct", [], fields
        if kind_of(cls) is DATACLASS:
            set_later = {field.name for field in dataclasses.fields(value) if not field.init}
            fields = {name: part for name, part in fields.items() if name not in set_later}
            if "__eq__" not in vars(cls) or (set_later and not _rebuilds(value, fields)):
                self.comparable = False
        return self._name(cls), [], fields

    def _scientific(self, value: Any) -> Constructor:
        cls = type(value)
        library, alias = ("pandas", "pd") if cls.__module__.startswith("pandas") else ("numpy", "np")
        self._imports.add(library, alias=alias)
        self.names.add(alias)
        match kind_of(cls).name:
            case "numpy scalar" if is_instance(value, "numpy", "number", "bool_", "str_"):
                if value != value:  # NaN
                    self.comparable = False
                return f"np.{cls.__name__}", [value.item()], {}
            case "moment" | "duration":
                return f"pd.{cls.__name__}", [str(value)], {}
        self.comparable = False
        match kind_of(cls).name:
            case "missing" if str(value) == "NaT":
                return "pd.Timestamp", ["NaT"], {}
            case "array":
                return "np.array", [value.tolist()], {"dtype": str(value.dtype)}
            case "index":
                return "pd.Index", [value.tolist()], _name_argument(value)
            case "table":
                is_numbered = value.index.name is None and value.index.tolist() == list(range(len(value)))
                index = {} if is_numbered else {"index": value.index}
                if value.ndim == 1:
                    return "pd.Series", [value.tolist()], index | _name_argument(value)
                return "pd.DataFrame", [value.to_dict("list")], index
        raise NotData(cls.__name__)

    def _name(self, cls: type) -> str:
        if "<" in cls.__qualname__ or "[" in cls.__qualname__:
            raise NotData(f"{cls.__name__}, whose class has no name that a test could import")
        if cls.__module__ != "builtins":
            module = self._module if cls.__module__ == self._home else cls.__module__
            self._import(module, cls.__qualname__.partition(".")[0])
        return cls.__qualname__

    def _import(self, module: str, name: str) -> str:
        self._imports.add(module, name)
        self.names.add(name)
        return name


def _name_argument(value: Any) -> dict[str, Any]:
    return {} if value.name is None else {"name": value.name}


def _rebuilds(value: Any, fields: dict[str, Any]) -> bool:
    """Whether the constructor gives an equal value. Aliases, validators or a field set later can prevent that."""
    try:
        return bool(type(value)(**fields) == value)
    except Exception:
        return False
