"""The page's statements that set a flow's scorers, as Python for an export.

They are read from the top, as a fresh run would. The export's check compares the result with the kernel's scorers.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from contextlib import suppress

from flownb.core.errors import UsageError
from flownb.export.reading.notebook_file import flow_lines
from flownb.export.writing.python_source import bracketed, expression, quoted, replaced
from flownb.notebook.draft import Draft
from flownb.notebook.magics.arguments import code_and_flags
from flownb.sources.records import Cell, Expression
from flownb.sources.statements import Statement, parse, parsed, statements_of


def scorer_statements(draft: Draft, page: Sequence[Cell]) -> list[Expression]:
    """`page` has the ordinary cells from the top."""
    variable = draft.variable
    found: list[Statement] = []
    current: Draft | None = next(iter(draft.workspace.drafts.values()))
    for statement in (statement for cell in page for statement in statements_of(cell)):
        if statement.sets_scorers([variable]) and not statement.is_main_block:
            if not statement.adds_steps([variable]):  # otherwise it is written with its steps
                found.append(statement)
        elif variable in statement.sets:
            found = []
        for command, rest in flow_lines(statement):
            if command == "use":
                current = draft.workspace.draft_named(rest.partition("#")[0].strip())
            elif command == "score" and current is draft and isinstance(statement.node, ast.Expr):
                with suppress(UsageError, SyntaxError):  # such a line set no scorer
                    found += _as_python(variable, statement, rest)
    return [Expression(statement.text, statement.cell) for statement in _still_in_force(found, draft)]


def _as_python(variable: str, statement: Statement, line: str) -> list[Statement]:
    """A `%flow score` line as a call of the flow's method, under the same comments."""
    words, flags = code_and_flags(line, "%flow score", ("blank",))
    target, _, code = words.partition(" ")
    arguments = [quoted(target)]
    if code not in ("", "off"):
        arguments.append(expression(code))
    arguments += [f"blank={quoted(word)}" for word in flags.get("blank", ())]
    call = bracketed(f"{variable}.score(", arguments, ")")
    return parsed(replaced(statement.text, {parse(statement.text).body[0]: call}), statement.cell)


def _still_in_force(statements: list[Statement], draft: Draft) -> list[Statement]:
    """Leave out a call that a later one replaces, whose step is gone, or that only restores the default."""
    kept: dict[str | Statement, Statement] = {}
    for statement in statements:
        match statement.node:
            case ast.Expr(ast.Call(ast.Attribute(attr="score"), [ast.Constant(str(target)), *scorer], keywords)):
                kept.pop(target, None)
                follows_a_loop = any(isinstance(key, Statement) for key in kept)  # which may have set this target
                if target.partition(".")[0] in draft.slots and (scorer or keywords or follows_a_loop):
                    kept[target] = statement
            case _:
                kept[statement] = statement
    return list(kept.values())
