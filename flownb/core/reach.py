"""Which global names a piece of code reads, directly or through others, and a digest of what the code does.

Staleness and export share this analysis. It reads compiled code, so Python's own scoping rules decide what is a global
name. It cannot see names that are looked up at run time, through `globals()`, `getattr` or `eval`.
"""

from __future__ import annotations

import ast
import dis
import hashlib
import typing
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from inspect import CO_OPTIMIZED
from types import CodeType
from typing import Any

_LOADS = frozenset({"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"})
_COMPREHENSIONS = frozenset({"<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>"})


def names_read(code: CodeType, *, at_once: bool = True, called_later: bool = True) -> set[str]:
    """The global names that some code reads: as it runs (`at_once`), and inside its functions (`called_later`)."""
    names: set[str] = set()
    own: set[str] = set()
    for instruction in dis.get_instructions(code):
        # A class body reads its own names with the same instruction as globals:
        #     class Limits:
        #         low = 1
        #         high = low + SPREAD    # reads SPREAD, but no global `low`
        if instruction.opname == "STORE_NAME" and code.co_name != "<module>":
            own.add(instruction.argval)
        elif at_once and instruction.opname in _LOADS and instruction.argval not in own:
            names.add(instruction.argval)
    for constant in code.co_consts:
        if not isinstance(constant, CodeType):
            continue
        if not constant.co_flags & CO_OPTIMIZED or constant.co_name in _COMPREHENSIONS:  # a class body has no such flag
            names |= names_read(constant, at_once=at_once, called_later=called_later)
        elif called_later:
            names |= names_read(constant)
    return names - {"__name__", "__annotations__"}


def names_quoted(annotation: Any) -> set[str]:
    """The names in an annotation's quoted parts, as in `"Order"` and `list["Order"]`."""
    if isinstance(annotation, typing.ForwardRef):
        annotation = annotation.__forward_arg__
    if isinstance(annotation, str):
        try:
            return {node.id for node in ast.walk(ast.parse(annotation, mode="eval")) if isinstance(node, ast.Name)}
        except SyntaxError:
            return set()
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Literal:
        return set()
    return {name for part in (parts[:1] if origin is typing.Annotated else parts) for name in names_quoted(part)}


def reach(names: Iterable[str], reads: Callable[[str], Iterable[str]]) -> Iterator[str]:
    """These names and, at any depth, those that their definitions read: each once, the nearest first."""
    queue = sorted(set(names))
    seen = set(queue)
    for name in queue:
        yield name
        further = sorted(set(reads(name)) - seen)
        seen.update(further)
        queue.extend(further)


def code_digest(code: CodeType, *, portable: bool = False) -> str:
    """Changes when what the code does changes, and not with its comments, layout or place in a file.

    Python compiles `np.load(x)` differently in a file that has `import np`. A `portable` digest ignores this, so it is
    the same in a cell and in a module. Effects' records store both forms, so neither may change.
    """
    return hashlib.sha256(repr(_normalised(code, portable)).encode()).hexdigest()[:32]


def _normalised(part: Any, portable: bool) -> Any:
    if isinstance(part, frozenset):
        return sorted(map(repr, part))
    if not isinstance(part, CodeType):
        return part
    # A blank line can add or remove a NOP, which moves every jump; so jumps are counted in instructions that matter.
    ignored = ("NOP", "EXTENDED_ARG", "PUSH_NULL") if portable else ("NOP", "EXTENDED_ARG")
    instructions = [instruction for instruction in dis.get_instructions(part) if instruction.opname not in ignored]
    offsets = [instruction.offset for instruction in instructions]
    jumps = {*dis.hasjrel, *dis.hasjabs}
    operations = []
    for instruction in instructions:
        name = "LOAD_ATTR" if portable and instruction.opname == "LOAD_METHOD" else instruction.opname
        if instruction.opcode in jumps:
            operations.append((name, bisect_left(offsets, instruction.argval)))
        else:
            operations.append((name, _normalised(instruction.argval, portable)))
    keyword_names = [constant for constant in part.co_consts if isinstance(constant, tuple)]  # as 3.11 keeps them
    # The spans that `try` and `with` cover are kept beside the instructions.
    spans = dis.Bytecode(part).exception_entries  # type: ignore[attr-defined]
    handlers = [bisect_left(offsets, edge) for span in spans for edge in (span.start, span.end, span.target)]
    return part.co_argcount, part.co_kwonlyargcount, part.co_varnames, keyword_names, operations, handlers
