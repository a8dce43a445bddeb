"""How a cell's text is a function's body. The notebook compiles it by these rules, and export writes it by them."""

from __future__ import annotations

import ast
from collections.abc import Iterator

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


def endings(block: list[ast.stmt]) -> Iterator[ast.stmt | None]:
    """The last statement of each path through a body: a final `if`, `try`, `with` or `match` has several."""
    match block[-1] if block else None:
        case ast.If(body=body, orelse=otherwise):
            branches = [body, otherwise]
        case ast.With(body=body) | ast.AsyncWith(body=body):
            branches = [body]
        case ast.Try(body=body, orelse=otherwise, handlers=handlers):
            branches = [otherwise or body, *(handler.body for handler in handlers)]
        case ast.Match(cases=cases):
            branches = [*(case.body for case in cases), []]  # perhaps none matches
        case last:
            return iter([last])
    return (ending for branch in branches for ending in endings(branch))


def results_in(block: list[ast.stmt]) -> list[ast.stmt]:
    """The expressions that end a body, and so give its result. A body that yields gives its items instead."""
    if any(map(_yields, block)):
        return []
    return [ending for ending in endings(block) if isinstance(ending, ast.Expr)]


def awaits(node: ast.AST) -> bool:
    """Whether the body needs an `async def`. An `await` in a nested function does not count."""
    if isinstance(node, (ast.Await, ast.AsyncFor, ast.AsyncWith)) or getattr(node, "is_async", False):
        return True
    return any(awaits(child) for child in ast.iter_child_nodes(node) if not isinstance(child, _FUNCTIONS))


def _yields(node: ast.AST) -> bool:
    if isinstance(node, _FUNCTIONS):
        return False
    return isinstance(node, (ast.Yield, ast.YieldFrom)) or any(map(_yields, ast.iter_child_nodes(node)))
