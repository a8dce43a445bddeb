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
    """For each statement, the last ones before it that seeded, or drew from, a seeded generator that it draws from."""
    made: dict[str, Statement] = {}
    last: dict[str, Statement] = {}
    found = {}
    for one in statements:
        names = set(reach(one.calls, lambda name: made[name].reads_later if name in made else ()))
        called = [made[name] for name in names if name in made and made[name].reads_later]
        code = [other.text for other in called] + [one.text] * (not one.is_definition)
        seeded = _seeded_by(one)
        drawn = (names.union(*map(_SHARED.findall, code)) & last.keys()) - seeded
        found[one] = [last[generator] for generator in sorted(drawn)]
        last = {name: by for name, by in last.items() if name not in one.sets} | dict.fromkeys(drawn | seeded, one)
        made.update(dict.fromkeys(one.sets, one))
    return found


def _seeded_by(one: Statement) -> set[str]:
    match one.node:
        case ast.Assign(value=ast.Call() as call) if last_name(call) in _GENERATORS and (call.args or call.keywords):
            return one.sets
        case ast.Expr(ast.Call(ast.Attribute(generator, "seed"))):
            return {ast.unparse(generator)}
    return set()
