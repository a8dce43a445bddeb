"""Which global names a top-level statement binds, and which it reads as it runs."""

from __future__ import annotations
import __future__

import ast
import re
import warnings
from collections.abc import Collection, Iterable, Iterator
from importlib import import_module
from types import CodeType

from flownb.core.reach import names_quoted, names_read

Function = ast.FunctionDef | ast.AsyncFunctionDef
STEP_METHODS = ("step", "prompt", "yaml", "chat")
QUERY_VARIABLE = re.compile(r"(?<!\w)@(\w+)")
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


def compiled(node: ast.stmt | ast.expr, *, postponed: bool = False) -> CodeType:
    """Compile one node, so that Python's own scoping rules say which of its names are global."""
    statement = ast.copy_location(ast.Expr(node), node) if isinstance(node, ast.expr) else node
    loop = ast.While(ast.copy_location(ast.Constant(True), node), [statement], [])  # it may hold a `break`
    module = ast.Module([ast.copy_location(loop, node)], [])
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    if postponed:
        flags |= __future__.annotations.compiler_flag
    with warnings.catch_warnings(action="ignore"):  # the user saw them when the cell ran
        code: CodeType = compile(module, "<cell>", "exec", flags, dont_inherit=True)
    return code


def in_scope(node: ast.AST) -> Iterator[ast.AST]:
    """A node and its parts, without the bodies of functions and classes."""
    yield node
    body = node.body if isinstance(node, _SCOPES) else []
    for child in ast.iter_child_nodes(node):
        if child is not body and not (isinstance(body, list) and child in body):
            yield from in_scope(child)


def may_bind(node: ast.AST) -> set[str]:
    parts = list(in_scope(node))
    local = {name for part in parts if isinstance(part, ast.comprehension) for name in ast.walk(part.target)}
    names = set()
    for part in parts:
        match part:
            case ast.Name(id=name, ctx=ast.Store() | ast.Del()) if part not in local:
                names.add(name)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef() | ast.MatchAs() | ast.MatchStar():
                names.update(filter(None, [part.name]))
            case ast.Import() | ast.ImportFrom():
                names.update(imported(part))
    return names


def declared_global(node: ast.AST) -> set[str]:
    return {name for part in ast.walk(node) if isinstance(part, ast.Global) for name in part.names}


def imported(node: ast.Import | ast.ImportFrom) -> dict[str, ast.alias]:
    """The names that an import binds. A `*` is spelled out."""
    if isinstance(node, ast.ImportFrom) and node.names[0].name == "*":
        try:
            members = vars(import_module(node.module or ""))
        except (ImportError, ValueError):
            return {}
        return {name: ast.alias(name) for name in members.get("__all__", [n for n in members if n[0] != "_"])}
    return {alias.asname or alias.name.partition(".")[0]: alias for alias in node.names}


def follow(block: Iterable[ast.stmt], bound: set[str], read: set[str]) -> set[str]:
    """Gives the names that are surely bound after a block, and adds to `read` those that it takes from before it.

    with open(path) as file:    # reads `path`, but no earlier `file`
        TEXT = file.read()      # and surely binds TEXT
    """

    def reads(*parts: ast.stmt | ast.expr | None, known: set[str]) -> None:
        read.update(*(names_read(compiled(part), called_later=False) - known for part in parts if part))

    for node in block:
        match node:
            case ast.If():
                reads(node.test, known=bound)
                bound = follow(node.body, bound, read) & follow(node.orelse, bound, read)
            case ast.For() | ast.AsyncFor():
                reads(node.iter, known=bound)
                follow(node.body + node.orelse, bound | may_bind(node.target), read)
            case ast.While():
                reads(node.test, known=bound)
                follow(node.body + node.orelse, bound, read)
            case ast.With() | ast.AsyncWith():
                for item in node.items:
                    reads(item.context_expr, known=bound)
                    bound = bound | may_bind(item)
                bound = follow(node.body, bound, read)
            case ast.Try():
                reads(*(handler.type for handler in node.handlers), known=bound)
                handled = [follow(handler.body, bound | {handler.name or ""}, read) for handler in node.handlers]
                succeeded = follow(node.body + node.orelse, bound, read)
                bound = follow(node.finalbody, succeeded.intersection(*handled), read)
            case ast.Delete():
                read.update(part.id for part in ast.walk(node) if isinstance(part, ast.Name) and part.id not in bound)
            case _:
                reads(node, known=bound)
                if not (isinstance(node, ast.Match) or (isinstance(node, ast.AnnAssign) and node.value is None)):
                    bound = bound | may_bind(node)
    return bound


def names_annotated(node: ast.AST) -> set[str]:
    """The names in annotations, quoted or not. Python looks up only some of them, but a reader needs them all."""
    annotations = (getattr(part, field, None) for part in ast.walk(node) for field in ("annotation", "returns"))
    return {name for annotation in annotations if annotation for name in _in_annotation(annotation)}


def _in_annotation(node: ast.AST) -> set[str]:
    match node:
        case ast.Name(id=name):
            return {name}
        case ast.Constant(value=str(text)):
            return names_quoted(text)
        case ast.Call():
            return set()
        case ast.Subscript(value=form) if last_name(form) == "Literal":
            return _in_annotation(form)
        case ast.Subscript(value=form, slice=ast.Tuple(elts=[first, *_])) if last_name(form) == "Annotated":
            return _in_annotation(form) | _in_annotation(first)
    return {name for child in ast.iter_child_nodes(node) for name in _in_annotation(child)}


def names_in_queries(node: ast.AST) -> set[str]:
    """The global names in the text of `df.query("v == @LIMIT")`, `df.eval("v * @RATE")` and `eval("LIMIT")`."""
    names: set[str] = set()
    for part in ast.walk(node):
        match part:
            case ast.Call(ast.Attribute(attr="query" | "eval"), [query, *_]):
                names.update(QUERY_VARIABLE.findall(ast.unparse(query)))
            case ast.Call(ast.Name("eval"), [ast.Constant(str(code))]):
                names.update(names_quoted(code))
    if names and isinstance(node, Function):
        return names - local_names(node)
    return names


def local_names(function: Function) -> set[str]:
    """A function's parameters, and the names that it assigns."""
    parts = list(ast.walk(function))
    parameters = {part.arg for part in parts if isinstance(part, ast.arg)}
    return parameters | {part.id for part in parts if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)}


def root_of(node: ast.AST) -> str | None:
    """The variable that `a.b[0].get(key)` starts from."""
    while isinstance(node, (ast.Attribute, ast.Subscript, ast.Call, ast.Starred)):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else None


def last_name(node: ast.AST) -> str | None:
    """`tool` for `tool`, `flownb.tool` and `tool(...)`."""
    node = node.func if isinstance(node, ast.Call) else node
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else None


def additions(node: ast.AST, flows: Collection[str]) -> Iterator[ast.expr]:
    """The decorators and calls in a node that add a step: `flowstep`, or a method of a flow in these variables."""
    for part in in_scope(node):
        calls = [part] if isinstance(part, ast.Call) else getattr(part, "decorator_list", [])
        for call in calls:
            match getattr(call, "func", call):
                case ast.Attribute(value=ast.Name(id=owner), attr=method) if owner in flows and method in STEP_METHODS:
                    yield call
                case ast.Name(id="flowstep") | ast.Attribute(attr="flowstep"):
                    yield call
