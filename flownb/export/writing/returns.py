"""A step's return type, where its code leaves no doubt. One example's type is no proof of the next one's."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from typing import Any

from flownb.sources.body import endings
from flownb.sources.scoping import Function, in_scope

# The types that follow from the kind of expression alone.
_DISPLAYS = {ast.JoinedStr: "str", ast.Compare: "bool", ast.Tuple: "tuple", ast.Set: "set", ast.SetComp: "set"}
_DISPLAYS |= {ast.List: "list", ast.ListComp: "list", ast.Dict: "dict", ast.DictComp: "dict"}
_BUILTINS = {name: name for name in ("str", "int", "float", "bool", "list", "dict", "set", "tuple")}
_BUILTINS |= {"len": "int", "any": "bool", "all": "bool", "isinstance": "bool", "sorted": "list", "repr": "str"}
_TEXT_METHODS = frozenset({"upper", "lower", "title", "strip", "lstrip", "rstrip", "capitalize", "join", "format"})


def return_type(function: Function, definitions: Mapping[str, ast.stmt], examples: list[Any]) -> str | None:
    """`examples` are results that the step gave. They can only rule a type out, as when `a > b` compares tables."""
    parts = [part for line in function.body for part in in_scope(line)]
    returned = [part.value for part in parts if isinstance(part, ast.Return)]
    stored = [part.id for part in parts if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)]
    # What each name stands for: a definition, the expression that is assigned to it once, or None if that is unknown.
    values: dict[str, ast.AST | None] = {**definitions, **dict.fromkeys(stored)}
    for part in parts:
        match part:
            case ast.Assign(targets=[ast.Name(id=name)], value=value) if stored.count(name) == 1:
                values[name] = value
    types = {_type_of(value, values) for value in returned}
    always_returns = all(isinstance(last, ast.Return | ast.Raise) for last in endings(function.body))
    if None in types or not types or not always_returns:
        return None
    names = sorted(map(str, types), key=lambda name: (name == "None", name))
    outer = {part.strip().partition("[")[0] for name in names for part in name.split("|")}
    if any(("None" if value is None else type(value).__name__) not in outer for value in examples):
        return None
    return " | ".join(names)


def _type_of(node: ast.AST | None, values: Mapping[str, ast.AST | None]) -> str | None:
    match node:
        case ast.Constant(value=value):
            return "None" if value is None else _BUILTINS.get(type(value).__name__)
        case ast.Name(id=name) if isinstance(values.get(name), ast.expr):
            return _type_of(values[name], {**values, name: None})
        case ast.UnaryOp(op=ast.Not()):
            return "bool"
        case ast.Await(value=value):
            return _type_of(value, values)
        case ast.IfExp() | ast.BoolOp():
            options = node.values if isinstance(node, ast.BoolOp) else [node.body, node.orelse]
            types = {_type_of(option, values) for option in options}
            return types.pop() if len(types) == 1 else None
        case ast.BinOp(op=ast.Add()) if "str" in (_type_of(node.left, values), _type_of(node.right, values)):
            return "str"
        case ast.Call(func=ast.Name(id=name)):
            return _made_by(name, values)
        case ast.Call(func=ast.Attribute(value=ast.Attribute(attr="llm"), attr="extract"), args=[wanted, *_]):
            return _global_type(wanted, values)
        case ast.Call(func=ast.Attribute(value=ast.Attribute(attr="llm"), attr="ask")):
            return "str"
        case ast.Call(func=ast.Attribute(attr=method)) if method in _TEXT_METHODS:
            return "str"
    return _DISPLAYS.get(type(node))


def _made_by(name: str, values: Mapping[str, ast.AST | None]) -> str | None:
    """The type that calling this name gives."""
    match values.get(name):
        case ast.ClassDef():
            return name
        case ast.FunctionDef(returns=ast.expr() as declared) | ast.AsyncFunctionDef(returns=ast.expr() as declared):
            return _global_type(declared, values)
    return None if name in values else _BUILTINS.get(name)


def _global_type(node: ast.expr, values: Mapping[str, ast.AST | None]) -> str | None:
    """An annotation as source, if it is made of built-in types and the notebook's classes."""
    for part in ast.walk(node):
        if isinstance(part, ast.Name) and _made_by(part.id, values) != part.id:
            return None
        if isinstance(part, ast.Constant) and isinstance(part.value, str):
            return None
    return ast.unparse(node)
