"""Turns a module's statement that adds a step into a %%flowstep cell, where the magic can express it."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from typing import Any

from flownb.export.writing.flows import FlowWriter, with_own_method
from flownb.export.writing.python_source import dedented, on_one_line, replaced, segment
from flownb.sources.body import endings, results_in
from flownb.sources.flags import STEP_FLAGS, Form
from flownb.sources.records import FlowSource, StepSource
from flownb.sources.scoping import Function, additions, last_name
from flownb.sources.statements import Statement, parse


class StepCells:
    """For the steps of one flow, in order. If `exact`, exporting a cell must give its statement's text again."""

    def __init__(self, flow: str, module: Sequence[Statement], *, exact: bool) -> None:
        self._flow, self._exact = flow, exact
        self._read = {name for statement in module for name in statement.reads_now | statement.reads_later}
        variables = {name for statement in module if not statement.adds_steps([flow]) for name in statement.sets}
        self._taken = self._read | variables
        self._earlier: set[str] = set()
        self._writer = FlowWriter(FlowSource(flow, flow, [], [], {}, {}), module, variables)
        self._talks = any(
            last_name(adder) == "chat" for statement in module for adder in additions(statement.node, [flow])
        )

    def as_magic(self, statement: Statement, lines_said: dict[str, list[str]]) -> str | None:
        """`None` if %%flowstep cannot express all that the statement does, its comments included."""
        found = self._taken_apart(statement)
        if found is None:
            return None
        name, kind, body, options = found
        words = [name] if kind == "python" else [name, f"--{kind}"]
        flags = {}
        for option, node in options.items():
            flag = STEP_FLAGS.get(option)
            if flag is None or not flag.is_option or kind not in flag.kinds:
                return None
            code = on_one_line(statement.cell.source, node)
            word = _as_word(flag.form, node, code)
            if word is None:
                return None
            words.append(f"--{option} {word}".rstrip())
            flags[option] = repr(ast.literal_eval(node)) if flag.form == "text" else code
        if kind == "chat" and (said := lines_said.get(name) or lines_said.get("")):
            words.append(f"--say {said!r}")
        comments = "".join(re.findall(r"\A(?:#.*\n+)+", statement.text))
        cell = f"{comments}%%flowstep {' '.join(words)}\n{body}"
        switches_last = sorted(flags.items(), key=lambda item: STEP_FLAGS[item[0]].form == "switch")
        step = StepSource(name, kind, statement.cell, body, flags=dict(switches_last))
        exported = comments + self._writer.code_of(step, self._earlier, self._taken)
        self._earlier.add(name)
        if self._exact:
            return cell if exported == statement.text else None
        # A result that is stored as JSON is converted back by the return annotation, which a cell does not have.
        returns = getattr(statement.node, "returns", None)
        loses_type = returns and ("effect" in flags or self._talks) and f"-> {ast.unparse(returns)}:" not in exported
        return None if loses_type or cell.count("#") < statement.text.count("#") else cell

    def as_python(self, statement: Statement) -> str:
        """The statement with `flowstep` in place of `FLOW.step`, so that its cell also runs the step."""
        callees = (getattr(adder, "func", adder) for adder in additions(parse(statement.text), [self._flow]))
        text = replaced(statement.text, {adder: "flowstep" for adder in callees if last_name(adder) == "step"})
        return statement.text if self._exact and with_own_method(text, self._flow) != statement.text else text

    def _taken_apart(self, statement: Statement) -> tuple[str, Any, str, dict[str, ast.expr]] | None:
        """The step's name, kind, body and options."""
        match statement.node:
            case ast.Expr(
                ast.Call(ast.Attribute(attr=kind), [ast.Constant(str(name)), ast.Constant(str(body))]) as call
            ):
                options = _options(call)
                if not _passes_variables(options.pop("vars", ast.Dict([], []))):
                    return None
            case ast.FunctionDef(decorator_list=[adder]) | ast.AsyncFunctionDef(decorator_list=[adder]):
                options, takes = _options(adder), ast.unparse(statement.node.args)
                given = options.pop("name", ast.Constant(statement.node.name))
                if not isinstance(given, ast.Constant) or not re.fullmatch(r"ctx(: [^,=]+)?", takes):
                    return None
                if statement.node.name in self._read:  # other code calls it
                    return None
                name, kind, body = str(given.value), "python", _body_of(statement, statement.node)
            case _:
                return None
        can_be_typed = "".join(body.split("\n")).expandtabs().isprintable() and not re.search("(?m)^%%flow", body)
        return (name, kind, body, options) if body.strip() and can_be_typed else None


def _options(adder: ast.expr) -> dict[str, ast.expr]:
    """The keyword arguments, without those that only repeat a default."""
    words = getattr(adder, "keywords", ())
    return {word.arg or "**": word.value for word in words if ast.unparse(word.value) not in ("None", "False")}


def _passes_variables(node: ast.expr) -> bool:
    """Whether `vars` passes each variable under its own name, as in `{"TONE": TONE}`. A cell does the same."""
    if ast.unparse(node) == "globals()":
        return True
    pairs = zip(node.keys, node.values, strict=True) if isinstance(node, ast.Dict) else [(None, node)]
    return all(isinstance(value, ast.Name) and getattr(key, "value", None) == value.id for key, value in pairs)


def _body_of(statement: Statement, function: Function) -> str:
    """The function's body as a cell would have it: dedented, and without `return` before a final expression."""
    lines, first = statement.cell.source.split("\n"), function.body[0]
    start = min(part.lineno for part in (first, *getattr(first, "decorator_list", ()))) - 1
    margin = lines[start].encode()[: first.col_offset].decode()  # or the `def`, if the body is on its line
    while margin.isspace() and re.match(r"\s*(#|$)", lines[start - 1]):
        start -= 1
    body = dedented("\n".join(lines[start : statement.lines.stop - 1]), margin).strip("\n")
    if results_in(function.body):  # a cell would return the final expression, and the function does not
        return f"{body}\nreturn None"
    returns = (last for last in endings(parse(body).body) if isinstance(last, ast.Return))
    return replaced(body, {last: re.sub(r"\Areturn +(?=[^\\ ])", "", segment(body, last)) for last in returns})


def _as_word(form: Form, node: ast.expr, code: str) -> str | None:
    """What to write after a flag, so that the magic reads it as this code. `None` if there is no such thing."""
    match form, node:
        case "switch", ast.Constant(True):
            return ""
        case "text" | "provider", ast.Constant(str(text)):
            return _quoted(text)
        case "list", ast.List([ast.Name(id=name)]):
            return name
        case "function", ast.Lambda(body=body) if code.startswith("lambda ctx: "):
            # The magic would take a bare name for the function itself.
            if not isinstance(body, ast.Name | ast.Attribute | ast.Lambda) or code.startswith("lambda ctx: ctx."):
                node, code = body, code.removeprefix("lambda ctx: ")
        case ("function", ast.Name() | ast.Attribute() | ast.Lambda()) | ("list", ast.List()):
            pass
        case _ if form not in ("expression", "provider"):
            return None
    in_brackets = isinstance(node, ast.List | ast.Dict | ast.Tuple) or isinstance(getattr(node, "func", None), ast.Name)
    return code if in_brackets else _quoted(code)


def _quoted(value: str) -> str | None:
    """As one word of a magic's line."""
    if "\\" in value or not value.isprintable():
        return None
    if re.fullmatch(r"""\w(?:[\w.:/-]|\(\d*\)|\["\w+"\])*""", value):
        return value
    return f"'{value}'" if '"' in value and "'" not in value else '"' + value.replace('"', '\\"') + '"'
