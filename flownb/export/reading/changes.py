"""Which variables a statement changes in place, as far as its text tells.

A module must hold `items.append(1)` and should not hold `items.count(7)`. For the notebook's own functions, this file
reads their bodies. For a library's, it has only the name. A change that it misses makes a variable differ in the fresh
process, so the export is refused and never wrong.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterator, Sequence

from flownb.sources.scoping import Function, declared_global, in_scope, last_name, local_names, may_bind, root_of
from flownb.sources.statements import Statement

# Methods that change their object, whatever is done with their result.
_CHANGING = re.compile(r"(append|extend|pop)(left)?|insert|remove|clear|update|setdefault|popitem|discard|sort|reverse")
# Methods that change it when their result is unused: `index.add(x)`, `model.fit(X)`, but not `both = a.add(b)`.
_SETTING_UP = re.compile(
    r"(add|set|register|load|fit|execute|executemany|executescript|commit|mount|put|seed|subtract|rotate|fill"
    r"|instructions|model_rebuild|step|prompt|yaml|chat)(_(?!index|axis)\w+)?|\w+_update"
)
# Functions that change their first argument.
_ON_ARGUMENT = frozenset({"shuffle", "heappush", "heappop", "heapify", "insort", "setattr", "delattr", "next"})


class Mutations:
    """Knows the notebook's own functions and methods, and so what a call of them changes."""

    def __init__(self, statements: Sequence[Statement]) -> None:
        self._modules = {
            name for statement in statements if isinstance(statement.node, ast.Import) for name in statement.sets
        }
        self._modules -= {name for statement in statements if not statement.is_import for name in statement.sets}
        self._functions: dict[str, list[Function]] = {}  # only the last definition of each name
        self.methods: dict[str, list[Function]] = {}
        self._by_function: dict[Function, set[str]] = {}
        for statement in statements:
            if isinstance(statement.node, Function):
                self._functions[statement.node.name] = [statement.node]
            for method in _methods_of(statement):
                self.methods.setdefault(method.name, []).append(method)

    def made_by(self, statement: Statement, ignoring: Collection[str] = ()) -> set[str]:
        """The variables that the statement changes as it runs, apart from its calls of the functions in `ignoring`."""
        return self._within(list(in_scope(statement.node)), ignoring)

    def made_later(self, statement: Statement) -> set[str]:
        """The variables that the statement's functions change when they are called."""
        changed = set()
        for part in ast.walk(statement.node):
            if isinstance(part, ast.Lambda):
                changed |= self._within([part])
            elif isinstance(part, Function):
                changed |= self._globals_changed(part)
        return changed

    def keeps_state(self, statement: Statement) -> bool:
        """Whether the statement defines a class whose objects change after they are made."""
        methods = [method for method in _methods_of(statement) if "init" not in method.name]
        return any(self._changed_in(method).intersection(_parameters(method)[:1]) for method in methods)

    def _within(self, parts: list[ast.AST], ignoring: Collection[str] = ()) -> set[str]:
        parts += [inner for part in parts if isinstance(part, ast.Lambda) for inner in ast.walk(part.body)]
        unused = {part.value for part in parts if isinstance(part, ast.Expr)}
        changed: set[str | None] = set()
        for part in parts:
            match part:
                case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
                    changed.add(root_of(part))
                case ast.Call() if last_name(part) not in ignoring:
                    changed.update(self._by_call(part, result_unused=part in unused))
                case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                    for decorator in part.decorator_list:
                        call = ast.Call(getattr(decorator, "func", decorator), [], [])
                        changed.update(self._by_call(call, result_unused=True))
        for part in reversed(parts):  # for row in ROWS: row["seen"] = True
            if isinstance(part, ast.For) and may_bind(part.target) & changed:
                called = {call.func for call in ast.walk(part.iter) if isinstance(call, ast.Call)}
                changed.update(n.id for n in ast.walk(part.iter) if isinstance(n, ast.Name) and n not in called)
        return {name for name in changed if name}

    def _by_call(self, call: ast.Call, *, result_unused: bool) -> Iterator[str | None]:
        name, owner = last_name(call.func) or "", root_of(call.func)
        arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
        is_method = isinstance(call.func, ast.Attribute)
        definitions = (self.methods if is_method else self._functions).get(name, [])
        for function in definitions:
            yield from self._globals_changed(function)
            changed, parameters = self._changed_in(function), _parameters(function)
            if is_method and parameters and parameters.pop(0) in changed:  # `self`
                yield owner
            if changed.intersection(parameters):
                yield from (root_of(argument) for argument in arguments if _is_reference(argument))
        if name in _ON_ARGUMENT and arguments:
            yield root_of(arguments[0])
        elif not definitions and self._library_changes_owner(call, result_unused):
            yield owner

    def _library_changes_owner(self, call: ast.Call, result_unused: bool) -> bool:
        match call:
            case ast.Call(ast.Attribute()) if any(keyword.arg == "inplace" for keyword in call.keywords):
                return True
            case ast.Call(args=[ast.Constant(str(sql)), *_]) if sql.lstrip().lower().startswith("select "):
                return False
            case ast.Call(ast.Attribute(ast.Name(owner), method)) if owner in self._modules:
                return method == "seed"  # `os.remove(path)` and `np.sort(x)` change no variable
            case ast.Call(ast.Attribute(attr=method)):
                return bool(_CHANGING.fullmatch(method) or (result_unused and _SETTING_UP.fullmatch(method)))
        return False

    def _changed_in(self, function: Function) -> set[str]:
        if function not in self._by_function:
            self._by_function[function] = set()  # the function may call itself
            self._by_function[function] = self._within([part for line in function.body for part in ast.walk(line)])
        return self._by_function[function]

    def _globals_changed(self, function: Function) -> set[str]:
        return declared_global(function) | (self._changed_in(function) - local_names(function))


class Aliases:
    """Which variables share an object, after the statements so far.

    After `b = a`, a change to either changes both. After `b = a["x"]`, a change to `b` changes `a`.
    """

    def __init__(self) -> None:
        self._also_changed: dict[str, set[str]] = {}

    def of(self, names: set[str]) -> set[str]:
        """The other variables that change when these do."""
        return {other for name in names for other in self._also_changed.get(name, ())}

    def follow(self, statement: Statement) -> None:
        source: set[str] = set()
        is_whole = False
        match statement.node:
            case ast.Assign([ast.Name(), *_], value) if _is_reference(value):
                source, is_whole = {root_of(value) or ""}, isinstance(value, ast.Name)
        shared, rebound = source | self.of(source), statement.binds - augmented(statement)
        updated = dict.fromkeys(rebound, shared)
        for name in (self._also_changed.keys() | source) - rebound:
            others = self._also_changed.get(name, set())
            if is_whole and (name in source or source & others):
                updated[name] = others | rebound
            else:
                updated[name] = others - rebound
        self._also_changed = {name: others for name, others in updated.items() if others}


def augmented(statement: Statement) -> set[str]:
    """The variables on the left of `+=` and its like, which may change their object in place."""
    assignments = (part for part in in_scope(statement.node) if isinstance(part, ast.AugAssign))
    return {name for assignment in assignments for name in may_bind(assignment.target)}


def _is_reference(node: ast.AST) -> bool:
    """Whether it is a variable, or a part that shares the variable's changes: `CONFIG["limits"]`, not `df[mask]`."""
    match node:
        case ast.Attribute(value=owner) | ast.Subscript(value=owner, slice=ast.Constant()):
            return _is_reference(owner)
    return isinstance(node, ast.Name)


def _methods_of(statement: Statement) -> list[Function]:
    body = statement.node.body if isinstance(statement.node, ast.ClassDef) else []
    return [member for member in body if isinstance(member, Function)]


def _parameters(function: Function) -> list[str]:
    return [part.arg for part in ast.walk(function.args) if isinstance(part, ast.arg)]
