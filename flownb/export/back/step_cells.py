"""A statement that adds a step, as the cell that says the same."""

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
    """For the steps of one flow, in order. If `exact`, a cell must be exported as the very text that it came from."""

    def __init__(self, flow: str, module: Sequence[Statement], *, exact: bool) -> None:
        self._flow, self._exact = flow, exact
        self._read = {name for one in module for name in one.reads_now | one.reads_later}
        variables = {name for one in module if not one.adds_steps([flow]) for name in one.sets}
        self._taken = self._read | variables
        self._earlier: set[str] = set()
        self._writer = FlowWriter(FlowSource(flow, flow, [], [], {}, {}), module, variables)
        self._talks = any(last_name(mark) == "chat" for one in module for mark in additions(one.node, [flow]))

    def as_magic(self, one: Statement, lines_said: dict[str, list[str]]) -> str | None:
        """`None` if %%flowstep cannot say all that the statement does, its comments included."""
        found = self._taken_apart(one)
        if found is None:
            return None
        name, kind, body, options = found
        words, flags = [name, *[f"--{kind}"] * (kind != "python")], {}
        for option, node in options.items():
            flag, code = STEP_FLAGS.get(option), on_one_line(one.cell.source, node)
            word = _as_word(flag.form, node, code) if flag and flag.is_option and kind in flag.kinds else None
            if word is None:
                return None
            words.append(f"--{option} {word}".rstrip())
            flags[option] = repr(ast.literal_eval(node)) if STEP_FLAGS[option].form == "text" else code
        if kind == "chat" and (said := lines_said.get(name) or lines_said.get("")):
            words.append(f"--say {said!r}")
        comments = "".join(re.findall(r"\A(?:#.*\n+)+", one.text))
        cell = f"{comments}%%flowstep {' '.join(words)}\n{body}"
        switches_last = sorted(flags.items(), key=lambda item: STEP_FLAGS[item[0]].form == "switch")
        step = StepSource(name, kind, one.cell, body, flags=dict(switches_last))
        exported = comments + self._writer.code_of(step, self._earlier, self._taken)
        self._earlier.add(name)
        if self._exact:
            return cell if exported == one.text else None
        # A result that is stored as JSON is revived by its function's annotation, which a cell does not have.
        returns = getattr(one.node, "returns", None)
        loses_type = returns and ("effect" in flags or self._talks) and f"-> {ast.unparse(returns)}:" not in exported
        return None if loses_type or cell.count("#") < one.text.count("#") else cell

    def as_python(self, one: Statement) -> str:
        """With `flowstep` for the flow's `step`, so that its cell runs the step too."""
        marks = (getattr(mark, "func", mark) for mark in additions(parse(one.text), [self._flow]))
        text = replaced(one.text, {mark: "flowstep" for mark in marks if last_name(mark) == "step"})
        return one.text if self._exact and with_own_method(text, self._flow) != one.text else text

    def _taken_apart(self, one: Statement) -> tuple[str, Any, str, dict[str, ast.expr]] | None:
        """The step's name, kind, body and options."""
        match one.node:
            case ast.Expr(
                ast.Call(ast.Attribute(attr=kind), [ast.Constant(str(name)), ast.Constant(str(body))]) as call
            ):
                options = _options(call)
                if not _passes_variables(options.pop("vars", ast.Dict([], []))):
                    return None
            case ast.FunctionDef(decorator_list=[mark]) | ast.AsyncFunctionDef(decorator_list=[mark]):
                options, takes = _options(mark), ast.unparse(one.node.args)
                given = options.pop("name", ast.Constant(one.node.name))
                if not isinstance(given, ast.Constant) or not re.fullmatch(r"ctx(: [^,=]+)?", takes):
                    return None
                if one.node.name in self._read:  # other code calls it
                    return None
                name, kind, body = str(given.value), "python", _body_of(one, one.node)
            case _:
                return None
        can_be_typed = "".join(body.split("\n")).expandtabs().isprintable() and not re.search("(?m)^%%flow", body)
        return (name, kind, body, options) if body.strip() and can_be_typed else None


def _options(mark: ast.expr) -> dict[str, ast.expr]:
    """Without those that only repeat a default."""
    words = getattr(mark, "keywords", ())
    return {word.arg or "**": word.value for word in words if ast.unparse(word.value) not in ("None", "False")}


def _passes_variables(node: ast.expr) -> bool:
    """Whether it is as `{"TONE": TONE}`. A cell's template sees the variables under their own names."""
    if ast.unparse(node) == "globals()":
        return True
    pairs = zip(node.keys, node.values, strict=True) if isinstance(node, ast.Dict) else [(None, node)]
    return all(isinstance(value, ast.Name) and getattr(key, "value", None) == value.id for key, value in pairs)


def _body_of(one: Statement, function: Function) -> str:
    lines, first = one.cell.source.split("\n"), function.body[0]
    start = min(part.lineno for part in (first, *getattr(first, "decorator_list", ()))) - 1
    margin = lines[start].encode()[: first.col_offset].decode()  # or the `def`, if the body is on its line
    while margin.isspace() and re.match(r"\s*(#|$)", lines[start - 1]):
        start -= 1
    body = dedented("\n".join(lines[start : one.lines.stop - 1]), margin).strip("\n")
    if results_in(function.body):  # which a cell would give as its result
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
