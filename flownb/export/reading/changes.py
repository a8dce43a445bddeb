"""Which variables a statement changes in place, as far as its text tells. The check catches what this misses."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator, Sequence

from flownb.sources.scoping import Function, declared_global, in_scope, last_name, may_bind, root_of
from flownb.sources.statements import Statement

# Methods that change their object, whatever is done with their value.
_CHANGING = re.compile(r"(append|extend|pop)(left)?|insert|remove|clear|update|setdefault|popitem|discard|sort|reverse")
# Methods that do if they are called for no value: `index.add(x)`, `model.fit(X)`, but not `both = a.add(b)`.
_SETTING_UP = re.compile(
    r"(add|set|register|load|fit|execute|executemany|executescript|commit|mount|put|seed|subtract|rotate|fill"
    r"|instructions|model_rebuild|step|prompt|yaml|chat)(_(?!index|axis)\w+)?|\w+_update"
)
# Functions that change their first argument.
_ON_ARGUMENT = frozenset({"shuffle", "heappush", "heappop", "heapify", "insort", "setattr", "delattr", "next"})


class Changes:
    """Knows the notebook's own functions and methods, and so what a call of one changes."""

    def __init__(self, statements: Sequence[Statement]) -> None:
        self._modules = {name for one in statements if isinstance(one.node, ast.Import) for name in one.sets}
        self._modules -= {name for one in statements if not one.is_import for name in one.sets}
        self._functions: dict[str, Function] = {}
        self._methods: dict[str, list[Function]] = {}
        self._by_function: dict[Function, set[str]] = {}
        for one in statements:
            match one.node:
                case ast.FunctionDef() | ast.AsyncFunctionDef():
                    self._functions[one.node.name] = one.node
                case ast.ClassDef(body=body):
                    for method in body:
                        if isinstance(method, Function):
                            self._methods.setdefault(method.name, []).append(method)

    def made_by(self, statement: Statement, but: Iterable[str] = ()) -> set[str]:
        """What it changes as it runs. Calls of the functions and methods in `but` do not count."""
        return self._within(list(in_scope(statement.node)), frozenset(but))

    def made_later(self, statement: Statement) -> set[str]:
        """What its functions change when they are called."""
        functions = (part for part in ast.walk(statement.node) if isinstance(part, Function | ast.Lambda))
        changed = (self._within([part]) if isinstance(part, ast.Lambda) else self._globals(part) for part in functions)
        return set[str]().union(*changed)

    def own(self, methods: set[str]) -> set[str]:
        """Those of these methods that a class of the notebook defines."""
        return methods & self._methods.keys()

    def keeps_state(self, statement: Statement) -> bool:
        """Whether it is a class whose objects change after they are made."""
        methods = statement.node.body if isinstance(statement.node, ast.ClassDef) else []
        return any(
            isinstance(method, Function) and "init" not in method.name and self._changes_parameter(method, first=True)
            for method in methods
        )

    def _within(self, parts: list[ast.AST], but: frozenset[str] = frozenset()) -> set[str]:
        parts += [inner for part in parts if isinstance(part, ast.Lambda) for inner in ast.walk(part.body)]
        unused = {part.value for part in parts if isinstance(part, ast.Expr)}
        changed: set[str | None] = set()
        for part in parts:
            match part:
                case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
                    changed.add(root_of(part))
                case ast.Call() if last_name(part) not in but:
                    changed.update(self._by_call(part.func, part, part in unused))
                case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                    for mark in part.decorator_list:
                        changed.update(self._by_call(getattr(mark, "func", mark), None, True))
        for part in reversed(parts):  # for row in ROWS: row["seen"] = True
            if isinstance(part, ast.For) and may_bind(part.target) & changed:
                called = {call.func for call in ast.walk(part.iter) if isinstance(call, ast.Call)}
                changed.update(n.id for n in ast.walk(part.iter) if isinstance(n, ast.Name) and n not in called)
        return {name for name in changed if name}

    def _by_call(self, callee: ast.expr, call: ast.Call | None, unused: bool) -> Iterator[str | None]:
        name, owner = last_name(callee) or "", root_of(callee)
        arguments = [*call.args, *(word.value for word in call.keywords)] if call else []
        is_method = isinstance(callee, ast.Attribute)
        own = self._methods.get(name, []) if is_method else [self._functions[name]] if name in self._functions else []
        for function in own:
            yield from self._globals(function)
            if is_method and self._changes_parameter(function, first=True):
                yield owner
            if self._changes_parameter(function, first=False if is_method else None):
                yield from (root_of(argument) for argument in arguments if is_part(argument))
        if name in _ON_ARGUMENT and arguments:
            yield root_of(arguments[0])
        elif isinstance(callee, ast.Attribute) and not own:
            if owner in self._modules and isinstance(callee.value, ast.Name):
                changes = name == "seed"  # `os.remove(path)` and `np.sort(x)` change no variable
            else:
                changes = bool(_CHANGING.fullmatch(name) or (unused and _SETTING_UP.fullmatch(name)))
            if (changes and not _is_query(arguments)) or any(w.arg == "inplace" for w in getattr(call, "keywords", ())):
                yield owner

    def _changed_in(self, function: Function) -> set[str]:
        if function not in self._by_function:
            self._by_function[function] = set()  # it may call itself
            self._by_function[function] = self._within([part for line in function.body for part in ast.walk(line)])
        return self._by_function[function]

    def _globals(self, function: Function) -> set[str]:
        parts = list(ast.walk(function))
        local = {part.arg for part in parts if isinstance(part, ast.arg)}
        local |= {part.id for part in parts if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)}
        return declared_global(function) | (self._changed_in(function) - local)

    def _changes_parameter(self, function: Function, *, first: bool | None) -> bool:
        """Its first parameter, or one of the others; with `None`, any."""
        names = [part.arg for part in ast.walk(function.args) if isinstance(part, ast.arg)]
        return not self._changed_in(function).isdisjoint(names if first is None else names[:1] if first else names[1:])


def is_part(node: ast.AST) -> bool:
    """Whether it is a variable, or a part of one that shares its changes: `CONFIG["limits"]`, but not `df[mask]`."""
    match node:
        case ast.Attribute(value=owner) | ast.Subscript(value=owner, slice=ast.Constant()):
            return is_part(owner)
    return isinstance(node, ast.Name)


def _is_query(arguments: list[ast.expr]) -> bool:
    first = arguments[0] if arguments else None
    return isinstance(first, ast.Constant) and str(first.value).lstrip().lower().startswith("select ")
