"""What a function's code mentions: variables, members of the user's modules, and libraries."""

from __future__ import annotations

import dis
import sys
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from importlib import import_module
from importlib.util import find_spec, resolve_name
from itertools import takewhile
from types import CodeType
from typing import Any

from flownb.core.reach import code_digest, names_read
from flownb.dependencies.ownership import is_installed, is_own_module
from flownb.dependencies.packages import UNTRACKED_MEMBERS, package_of
from flownb.values.text import digest

IMPORTED = "import "  # the prefix of a name that is imported inside a function
UNDEFINED: Any = type("Undefined", (), {})()

_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT", "LOAD_DEREF", "LOAD_CLASSD")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_TALLIES = (list, set, deque, dict, Counter, defaultdict, int, float)


@dataclass
class Mentions:
    """What one code object mentions. `digest` is that of the code."""

    digest: str
    # Each global that it reads, with the attributes that follow: ("utils", "clean").
    paths: set[tuple[str, ...]] = field(default_factory=set)
    # The imports inside it, as ("..utils", "clean"), or with no name for a plain `import`.
    imports: set[tuple[str, str]] = field(default_factory=set)
    # The variables that it adds to and never otherwise reads, as in `log.append(1)` and `count += 1`.
    tallies: set[str] = field(default_factory=set)
    untracked_members: set[str] = field(default_factory=set)

    def libraries(self) -> set[str]:
        """The packages that it imports, and the `UNTRACKED_MEMBERS` that it uses."""
        tops = {module.partition(".")[0] for module, _ in self.imports} - {""}
        return self.untracked_members.union(*(package_of(top) for top in tops if not _is_own(top)))

    def is_tally(self, name: str, value: Any) -> bool:
        return name in self.tallies and type(value) in _TALLIES

    def names(self, namespace: Mapping[str, Any], *, load: bool) -> Iterator[str]:
        """What it reads, as `LIMIT`, `utils.clean` or `import utils.clean`. `load` imports the user's modules."""
        for name, *attributes in self.paths:
            value = namespace.get(name)
            while attributes and is_own_module(value) and attributes[0] in vars(value):
                attribute = attributes.pop(0)
                name, value = f"{name}.{attribute}", vars(value)[attribute]
            yield name
        for written, member in self.imports:
            with suppress(ImportError):
                module = resolve_name(written, namespace.get("__package__"))
                if load:
                    _load_if_own(module, member)
                if is_own_module(sys.modules.get(module)):
                    yield f"{IMPORTED}{module}.{member}" if member else f"{IMPORTED}{module}"


def look_up(name: str, namespace: Mapping[str, Any]) -> Any:
    """The value of one of `Mentions.names`, or UNDEFINED."""
    first, *attributes = name.removeprefix(IMPORTED).split(".")
    value = (sys.modules if name.startswith(IMPORTED) else namespace).get(first, UNDEFINED)
    for attribute in attributes:
        value = vars(value).get(attribute, UNDEFINED) if is_own_module(value) else UNDEFINED
    return value


def _load_if_own(module: str, member: str) -> None:
    if _is_own(module.partition(".")[0]) and not hasattr(import_module(module), member or "__name__"):
        import_module(f"{module}.{member}")


def _is_own(top: str) -> bool:
    """Whether a top-level module is the user's. It need not have been imported yet."""
    if top in sys.modules:
        return is_own_module(sys.modules[top])
    spec = find_spec(top)
    if spec is None:
        return False
    places = [spec.origin] if spec.has_location else spec.submodule_search_locations
    return any(not is_installed(str(place)) for place in places or ())


@lru_cache(maxsize=4096)
def mentions_of(code: CodeType) -> Mentions:
    found, globals_read = Mentions(code_digest(code, portable=True)), names_read(code)
    read: set[str] = set()
    for part in _with_inner(code):
        found.untracked_members |= UNTRACKED_MEMBERS.intersection(part.co_names)
        instructions = [each for each in dis.get_instructions(part) if each.opname != "EXTENDED_ARG"]
        for position, instruction in enumerate(instructions):
            name = instruction.argval
            if instruction.opname == "IMPORT_NAME":
                level, members = instructions[position - 2].argval, instructions[position - 1].argval
                found.imports.update(("." * level + name, member) for member in members or [""])
            elif instruction.opname == "KW_NAMES":  # on Python 3.11, `code_digest` misses which call has which names
                found.digest = digest([found.digest, part.co_consts[instruction.arg or 0]])
            elif instruction.opname.startswith(_LOADS):
                following = instructions[position + 1 : position + 9]
                if _only_adds(name, following):
                    found.tallies.add(name)
                else:
                    read.add(name)
                if name in globals_read:
                    attributes = takewhile(lambda load: load.opname in _ATTRIBUTES, following)
                    found.paths.add((name, *(load.argval for load in attributes)))
    found.tallies -= read
    return found


def _only_adds(name: str, following: list[dis.Instruction]) -> bool:
    """Whether the instructions that follow the load of a variable only add to it."""
    match [(each.opname, each.argrepr if each.opname == "BINARY_OP" else each.argval) for each in following]:
        case [("LOAD_ATTR" | "LOAD_METHOD", "append" | "extend" | "add"), *_]:
            return True
        case [_, ("BINARY_OP", "+="), ("STORE_GLOBAL" | "STORE_DEREF", stored), *_]:  # count += 1
            return bool(stored == name)
        case [_, ("COPY", 2), ("COPY", 2), *_]:  # counts["runs"] += 1
            return True
    return False


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)
