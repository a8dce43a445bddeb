"""Seeded random numbers. Each draw moves its generator on, so a statement that draws needs the draws before it.

rng = random.Random(0)
print(rng.random())            # no step uses it, and yet without it
SAMPLE = rng.sample(ROWS, 5)   # this would be another sample
"""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence

from flownb.core.reach import reach
from flownb.sources.scoping import last_name
from flownb.sources.statements import Statement

_GENERATORS = ("Random", "default_rng", "RandomState", "Generator")
# The generators that `random` and `numpy.random` keep for themselves.
_SHARED = re.compile(r"\b((?:\w+\.)?random)\.(?!default_rng)[a-z]\w*\(")


def earlier_draws(statements: Sequence[Statement]) -> dict[Statement, list[Statement]]:
    """For each statement that draws from seeded generators, the statements that last seeded or drew from them."""
    setters: dict[str, Statement] = {}
    last_use: dict[str, Statement] = {}  # by generator
    found = {}
    for statement in statements:
        seeded = _seeded_by(statement)
        drawn = set()
        if last_use:
            drawn = (_names_used(statement, setters) & last_use.keys()) - seeded
        found[statement] = [last_use[generator] for generator in sorted(drawn)]
        for name in statement.sets:
            setters[name] = statement
            last_use.pop(name, None)
        last_use |= dict.fromkeys(drawn | seeded, statement)
    return found


def _names_used(statement: Statement, setters: dict[str, Statement]) -> set[str]:
    """What the statement calls, directly or through the notebook's functions. `np.random` counts as one name."""
    names = set(reach(statement.calls, lambda name: setters[name].reads_later if name in setters else ()))
    texts = [setters[name].text for name in names if name in setters and setters[name].reads_later]
    if not statement.is_definition:
        texts.append(statement.text)
    return names.union(*map(_SHARED.findall, texts))


def _seeded_by(statement: Statement) -> set[str]:
    match statement.node:
        case ast.Assign(value=ast.Call() as call) if last_name(call) in _GENERATORS and (call.args or call.keywords):
            return statement.sets
        case ast.Expr(ast.Call(ast.Attribute(generator, "seed"))):
            return {ast.unparse(generator)}
    return set()
