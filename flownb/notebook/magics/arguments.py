"""Reads a magic's line. Shell-style splitting would not do: values are Python, with quotes and spaces of their own."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import EnumType
from typing import Any

from flownb.core.errors import UsageError, suggest
from flownb.core.reach import names_read
from flownb.core.step import RESERVED, Kind, check_name
from flownb.providers.choice import check
from flownb.sources.flags import STEP_FLAGS
from flownb.sources.records import Cell, StepSource

_STRING = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""")
_SPEC = re.compile(r"none|tools|openai|[\w-]+:[^\s'\"]*")

STEP_VALUES = tuple(name for name, flag in STEP_FLAGS.items() if flag.form != "switch")
STEP_SWITCHES = ("prompt", "yaml", "chat", *(name for name in STEP_FLAGS if name not in STEP_VALUES))


@dataclass
class Arguments:
    words: list[str] = field(default_factory=list)
    values: dict[str, str] = field(default_factory=dict)
    switches: set[str] = field(default_factory=set)


def parse(line: str, magic: str, values: tuple[str, ...] = (), switches: tuple[str, ...] = ()) -> Arguments:
    """Split a line into words, flags with values, and switches. Quotes around a whole word or value are taken off."""
    found, words = Arguments(), words_of(line)
    for word in words:
        if not word.startswith("--"):
            found.words.append(_unquoted(word))
            continue
        flag, equals, value = word[2:].partition("=")
        if flag in found.values or flag in found.switches:
            raise UsageError(f"--{flag} is given twice. Keep one.")
        if flag in switches and not equals:
            found.switches.add(flag)
        elif flag in values:
            value = value if equals else next(words, "")
            if not value or value.startswith("--"):
                raise UsageError(f"--{flag} needs a value. See `{magic}?`.")
            found.values[flag] = _unquoted(value)
        else:
            known = [f"--{name}" for name in (*switches, *values)]
            raise UsageError(f"{magic} has no flag {word}.{suggest(f'--{flag}', known, 'Its flags')}")
    return found


def code_and_flags(line: str, magic: str, known: tuple[str, ...]) -> tuple[str, dict[str, list[str]]]:
    """Split a line into Python code and the flags after it. Each flag takes the words up to the next flag."""
    code: list[str] = []
    flags: dict[str, list[str]] = {}
    words = code  # the list that the next word goes into
    for word in words_of(line):
        flag, _, value = word.partition("=")
        if not re.fullmatch(r"--[a-z]+", flag):
            words.append(word if words is code else _unquoted(word))
        elif flag[2:] in known:
            words = flags.setdefault(flag[2:], [])
            if value:
                words.append(_unquoted(value))
        else:
            known_flags = [f"--{name}" for name in known]
            raise UsageError(f"{magic} has no flag {flag}.{suggest(flag, known_flags, 'Its flags')}")
    return " ".join(code), flags


def words_of(line: str) -> Iterator[str]:
    """Split at spaces that are outside quotes and brackets, up to a comment."""
    word, depth = "", 0
    for piece in re.findall(f"{_STRING.pattern}|.", f"{line} ", re.DOTALL):
        if piece in ("'", '"'):
            raise UsageError(f"A quote is not closed in: {line}")
        if piece == "#" and not word:
            return
        if piece in ("(", "[", "{"):
            depth += 1
        elif piece in (")", "]", "}"):
            depth -= 1
        if not piece.isspace() or depth > 0:
            word += piece
        elif word:
            yield word
            word = ""
    if word:
        raise UsageError(f"A bracket is not closed in: {line}")


def _unquoted(word: str) -> str:
    return word[1:-1].replace(f"\\{word[0]}", word[0]) if _STRING.fullmatch(word) else word


def read_step(
    line: str, body: str, first_line: int, cell: Cell, namespace: Mapping[str, Any]
) -> tuple[StepSource, Arguments]:
    """Parse a %%flowstep cell. The arguments are returned too, because --after and --fresh are not part of the step."""
    given = parse(line, "%%flowstep", STEP_VALUES, STEP_SWITCHES)
    if not given.words:
        raise UsageError("The step needs a name: %%flowstep NAME.")
    name, *rest = given.words
    if rest:
        raise UsageError(f"%%flowstep takes one name, but {rest[0]!r} follows. Put a value with spaces in quotes.")
    check_name(name)
    kinds: list[Kind] = [kind for kind in ("prompt", "yaml", "chat") if kind in given.switches]
    if len(kinds) > 1:
        raise UsageError(f"A step is either --{kinds[0]} or --{kinds[1]}. Keep one.")
    kind: Kind = kinds[0] if kinds else "python"
    written = [*given.values, *(flag for flag in STEP_FLAGS if flag in given.switches)]
    for flag in written:
        if kind not in STEP_FLAGS[flag].kinds:
            fits = " or ".join(f"--{fit}" for fit in STEP_FLAGS[flag].kinds if fit != "python") or "a Python step"
            raise UsageError(f"--{flag} goes with {fits}, and step {name!r} is a {kind} step.")
    if not body.strip():
        raise UsageError(f"Step {name!r} is empty. Write its {'code' if kind == 'python' else kind} below the magic.")
    codes = {flag: _as_code(flag, given.values.get(flag, "True"), namespace) for flag in written}
    flags = {flag: code for flag, code in codes.items() if STEP_FLAGS[flag].is_option}
    return StepSource(name, kind, cell, body, first_line, flags, codes.get("say")), given


def _as_code(flag: str, value: str, namespace: Mapping[str, Any]) -> str:
    """A flag's value as Python source for the keyword argument of that name."""
    form = STEP_FLAGS[flag].form
    if flag == "system" and isinstance(namespace.get(value), str):
        raise UsageError(f'--system takes a template. For the variable {value}, write --system "{{{{ {value} }}}}".')
    if form == "text":
        return repr(value)
    if form == "provider":
        return provider_code(value, namespace)
    if flag == "say" and not _is_python(value, namespace):
        raise UsageError(f"--say takes a list of messages, or a variable that holds one. Write --say [{value!r}].")
    value, tree = value.strip(), expression(value, f"--{flag}")
    bare_tuple = isinstance(tree, ast.Tuple) and not value.startswith("(")
    if bare_tuple or (form == "list" and not isinstance(tree, ast.List)):
        value = f"[{value}]"
    if form == "function" and not _is_function(flag, tree, value, namespace):
        return f"lambda ctx: {value}"
    return value


def _is_python(code: str, namespace: Mapping[str, Any]) -> bool:
    """Whether a value is a Python expression, and not a message whose quotes were taken off."""
    try:
        return not isinstance(expression(code, ""), ast.Name) or code.strip() in namespace
    except UsageError:
        return False


def _is_function(flag: str, tree: ast.expr, code: str, namespace: Mapping[str, Any]) -> bool:
    """`--when is_vip` means that function. As an expression it would always be true."""
    if isinstance(tree, (ast.Name, ast.Attribute)) and "ctx" not in names_read(compile(code, "<flag>", "eval")):
        name, dot, parts = code.partition(".")
        meant = f"ctx.{code}" if name in RESERVED else f"ctx[{name!r}]{dot}{parts}"
        if name == "input" and name not in namespace:  # the built-in would wait for the keyboard
            raise UsageError(f"For the flow's input, write --{flag} {meant}.")
        remedy = f" Run the cell that defines it or, for a value of the flow, write --{flag} {meant}."
        value = evaluate(code, namespace, f"--{flag}", remedy)
        return callable(value) and not isinstance(value, EnumType)  # an enum stands for its members
    return isinstance(tree, ast.Lambda)


def provider_code(value: str, namespace: Mapping[str, Any]) -> str:
    """A spec, or a Python expression, as Python source."""
    value = value.strip()
    if value not in namespace and (_SPEC.fullmatch(value) or re.fullmatch(r"[\w.]*-[\w.-]*|\w+", value)):
        return repr(check(value.lower() if value == "None" else value))
    expression(value, "The provider")
    return value


def expression(code: str, subject: str) -> ast.expr:
    try:
        return ast.parse(code.strip(), mode="eval").body
    except SyntaxError as error:
        raise UsageError(
            f"{subject} takes a Python expression, and `{code.strip()}` is not valid Python: {error.msg}. "
            "If it is text, quote it."
        ) from None


def evaluate(code: str, namespace: Any, subject: str, remedy: str = "") -> Any:
    expression(code, subject)
    try:
        return eval(code.strip(), namespace)
    except NameError as error:
        name = error.name or ""
        hint = (suggest(name, namespace) + remedy) or " Run the cell that defines it or, if it is text, quote it."
        raise UsageError(f"{subject}: the notebook has no {name!r}.{hint}") from None
