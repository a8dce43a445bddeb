"""Fills Jinja2 templates from a run's context.

Plain Jinja would insert `None`, a dict's repr or a set in random order. So each template's syntax tree is rewritten to
pass inserted values through flownb's own filters, which refuse a missing value and write data in one fixed form.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, cast

import jinja2
from jinja2 import meta, nodes
from jinja2.defaults import DEFAULT_NAMESPACE

from flownb.core.context import FlowContext, scope_of
from flownb.core.errors import TemplateError, suggest
from flownb.core.running.left_out import note_lost_index
from flownb.core.step import RESERVED
from flownb.core.trail import NOTHING
from flownb.values.kinds import is_instance, kind_of
from flownb.values.tables import loaded
from flownb.values.text import NotData, as_data, as_text, own_text, set_order, text_or_type

# These would turn None into "None", and a dict into Python's spelling of it, before the result is inserted.
_TEXT_FILTERS = frozenset(
    {"capitalize", "center", "e", "escape", "indent", "lower", "replace", "safe", "string", "striptags", "title"}
    | {"trim", "truncate", "upper", "wordwrap"}
)
# The nodes that test a value for truth, each with the field that holds the value.
_TRUTH_TESTS = {nodes.If: "test", nodes.CondExpr: "test", nodes.Or: "left", nodes.And: "left", nodes.Not: "node"}


class Template:
    """A prompt, or one value of a YAML request. `vars` is looked at when it is filled in, not before."""

    def __init__(self, text: str, vars: Mapping[str, Any] | None = None) -> None:
        if not isinstance(text, str):
            raise TemplateError(f"A template must be text, not a {type(text).__name__}.")
        self.text = text
        self.vars = {} if vars is None else vars
        self._compiled = _compile(text)

    @property
    def names(self) -> frozenset[str]:
        """The names that it may take from earlier steps or from `vars`."""
        return self._compiled.names.difference(RESERVED)

    def reads(self, name: str) -> bool:
        return name in self._compiled.names

    def reads_values_of(self, name: str) -> bool:
        """Whether it does more with a dict than loop over it, join it or count it, which give only the keys."""
        return name in self._compiled.read_whole

    def render(self, ctx: FlowContext) -> str:
        return str(self._fill(self._compiled.text.render, ctx))

    def value(self, ctx: FlowContext) -> Any:
        """The data itself where the template is a single `{{ expression }}`, and the text otherwise."""
        if self._compiled.value is None:
            return self.render(ctx)
        return self._fill(self._compiled.value.make_module, ctx).value

    def __reduce__(self) -> tuple[Any, ...]:
        return Template, (self.text, {name: self.vars[name] for name in sorted(self.names) if name in self.vars})

    def _fill(self, fill: Any, ctx: FlowContext) -> Any:
        values = {name: self._look_up(name, ctx) for name in self._compiled.names}
        values["_ctx"] = ctx
        try:
            return fill(values)
        except (jinja2.UndefinedError, _CannotInsert) as error:
            raise TemplateError(f"{scope_of(ctx).subject} {error}") from None

    def _look_up(self, name: str, ctx: FlowContext) -> Any:
        if name == "ctx":
            return ctx
        if name == "trail":
            return ctx.trail()
        if name in scope_of(ctx).names:
            return scope_of(ctx).names[name]
        if name == "item" and scope_of(ctx).item is None:
            return _Missing("reads 'item', but only a step with `each` has one.")
        if name in RESERVED:
            value = getattr(ctx, name)
        elif (entry := scope_of(ctx).entry(name)) is not None:
            if entry.value is NOTHING:
                return _Missing(
                    f"reads {name!r}, but that step stored no result: its status is {entry.status}. "
                    f"Guard it with {{% if {name} is defined %}}."
                )
            value = ctx[name]
        elif name in self.vars:
            return self.vars[name]
        else:
            return DEFAULT_NAMESPACE.get(name) or _Missing(_Unknown(name, ctx, self.vars))
        return _DryAnswer() if value is None and _is_dry(ctx) else value


def _is_dry(ctx: FlowContext) -> bool:
    scope = scope_of(ctx)
    if scope.run.dry:
        scope.log.providers.append((scope.step_name, None))  # under another provider, this would have been an error
    return scope.run.dry


@dataclass
class _Unknown:
    """The message for an unknown name. Finding a near name is slow, so it waits until the name is really used."""

    name: str
    ctx: FlowContext
    vars: Mapping[str, Any]

    def __str__(self) -> str:
        steps = [entry.step for entry in scope_of(self.ctx).entries]
        variables = (name for name in self.vars if name != "exit")  # IPython's own, and the nearest name to `text`
        hint = suggest(self.name, [*RESERVED, *steps, *variables])
        if not hint and not steps:
            hint = " The flow's input is {{ input }}."
        return f"reads {self.name!r}, but no earlier step or variable has that name.{hint}"


class _Missing(jinja2.StrictUndefined):
    def __init__(self, hint: Any = None, obj: Any = None, name: Any = None, exc: Any = jinja2.UndefinedError) -> None:
        super().__init__(hint or f"reads {name!r}, which is not defined.", obj, name, exc)


class _DryAnswer(jinja2.ChainableUndefined):
    """Stands for a model's answer in a dry run. Any attribute can be read from it, and it has no items."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self


class _Method(_Missing):
    """A dict's method. It can be called, and is otherwise a key that the dict does not have."""

    jinja_pass_arg = None  # Jinja looks for it on whatever it calls
    method: Callable[..., Any]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.method(*args, **kwargs)


class _CannotInsert(Exception):
    """A value cannot be inserted. The message follows the step's name."""


class _Environment(jinja2.Environment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        """Keys come before attributes, so that `input.items` is the order's items rather than a dict's method."""
        keyed = isinstance(obj, Mapping) or is_instance(obj, "pandas", "Series", "DataFrame")
        if keyed and attribute in obj:
            return obj[attribute]
        try:
            found = getattr(obj, attribute)
        except AttributeError:
            return _missing_attribute(obj, attribute)
        if isinstance(obj, Mapping) and callable(found):
            method = _Method(f"reads {attribute!r} of a {type(obj).__name__}, which has no such key.")
            method.method = found
            return method
        return found

    def getitem(self, obj: Any, argument: Any) -> Any:
        found = super().getitem(obj, argument)
        is_method = isinstance(obj, Mapping) and callable(found) and argument not in obj
        return _missing_attribute(obj, argument) if is_method or isinstance(found, _Missing) else found


def _in_order(value: Any, source: str) -> Any:
    is_set = isinstance(value, (set, frozenset))
    return sorted(value, key=lambda part: set_order(as_data(part, text_or_type))) if is_set else value


def _none_if_empty(value: Any, source: str) -> Any:
    """An empty cell is false, as None is. In Python, NaN and NaT are true, and NA raises."""
    may_be_empty = kind_of(type(value)).name in ("float", "numpy scalar", "missing")
    return None if may_be_empty and as_data(value, repr) is None else value


def _missing_attribute(owner: Any, part: Any) -> _Missing:
    parts = map(str, owner) if isinstance(owner, Mapping) else getattr(owner, "__dict__", ())
    what = "None" if owner is None else f"a {type(owner).__name__}"
    return _Missing(f"reads {part!r} of {what}, which has no such part.{suggest(str(part), parts)}")


@jinja2.pass_context
def _checked(context: jinja2.runtime.Context, value: Any, source: str) -> Any:
    if isinstance(value, _DryAnswer):
        return None
    if isinstance(value, jinja2.Undefined):
        str(value)  # raises with the hint, unless it is the empty result of `x if y` without an else
        return ""
    if callable(value):
        raise _CannotInsert(f"inserts {source}, which is a function or a class. Call it, or insert a value.")
    if isinstance(value, Iterator):
        return list(value)
    value = loaded(value)
    if not isinstance(value, (str, list, dict)) and as_data(value, repr) is None and not _is_dry(context["_ctx"]):
        raise _CannotInsert(
            f"inserts {source}, which is None or empty. Give it a value, or a default: {{{{ x or '' }}}}."
        )
    return value


@jinja2.pass_context
def _inserted(context: jinja2.runtime.Context, value: Any, source: str) -> str:
    if type(value) is str:
        return value
    value = _checked(context, value, source)
    note_lost_index(scope_of(context["_ctx"]), value, source)
    try:
        return "None" if value is None else as_text(value)
    except NotData as error:
        raise _CannotInsert(
            f"inserts {source}, but a {error} has no form as text. Insert the parts you need."
        ) from None


@jinja2.pass_context
def _each_inserted(context: jinja2.runtime.Context, values: Any, source: str) -> list[str]:
    return [_inserted(context, value, f"an item of {source}") for value in values]


@jinja2.pass_context
def _to_json(context: jinja2.runtime.Context, value: Any, indent: int | None = None) -> str:
    note_lost_index(scope_of(context["_ctx"]), value, "tojson")
    return json.dumps(
        None if isinstance(value, _DryAnswer) else as_data(loaded(value), own_text), ensure_ascii=False, indent=indent
    )


@cache
def _environment() -> _Environment:
    environment = _Environment(undefined=_Missing, keep_trailing_newline=True)
    environment.globals.clear()  # a step may be called `range`; `_look_up` supplies these last
    environment.filters.update(_in_order=_in_order, _none_if_empty=_none_if_empty)
    environment.filters.update(_checked=_checked, _inserted=_inserted, _each_inserted=_each_inserted, tojson=_to_json)
    return environment


@dataclass(frozen=True)
class _Compiled:
    text: jinja2.Template
    value: jinja2.Template | None
    names: frozenset[str]
    read_whole: frozenset[str]


@lru_cache(maxsize=1024)
def _compile(text: str) -> _Compiled:
    environment = _environment()
    try:
        tree = environment.parse(text)
        names = frozenset(meta.find_undeclared_variables(tree))
        read_whole = _names_read_whole(tree)
        _order_sets(tree)
        _guard_text_operations(tree)
        _guard_truth_tests(tree)
        value = _as_assignment(tree)
        for output in list(tree.find_all(nodes.Output)):
            output.nodes = [
                n if isinstance(n, nodes.TemplateData) else _with_filter("_inserted", n) for n in output.nodes
            ]
        load = environment.from_string
        return _Compiled(
            load(tree.set_environment(environment)),  # type: ignore[arg-type]
            value and load(value.set_environment(environment)),  # type: ignore[arg-type]
            names,
            read_whole,
        )
    except jinja2.TemplateSyntaxError as error:
        raise TemplateError(
            f"Line {error.lineno} of the template cannot be read: {str(error.message).rstrip('.')}. "
            "To keep {{, {% or {# as text, put it between {% raw %} and {% endraw %}."
        ) from None


def _names_read_whole(tree: nodes.Template) -> frozenset[str]:
    iterated = {id(loop.iter) for loop in tree.find_all(nodes.For)}
    iterated |= {id(call.node) for call in tree.find_all(nodes.Filter) if call.name in ("join", "list", "length")}
    return frozenset(node.name for node in tree.find_all(nodes.Name) if id(node) not in iterated)


def _order_sets(tree: nodes.Template) -> None:
    """A set's own order differs from process to process, and so would the prompt."""
    for call in list(tree.find_all(nodes.Filter)):
        if call.node is not None and call.name not in ("default", "d"):
            call.node = _with_filter("_in_order", call.node)
    for loop in tree.find_all(nodes.For):
        loop.iter = _with_filter("_in_order", cast(nodes.Expr, loop.iter))


def _guard_text_operations(tree: nodes.Template) -> None:
    for concat in list(tree.find_all(nodes.Concat)):
        concat.nodes = [_with_filter("_inserted", node) for node in concat.nodes]
    for call in list(tree.find_all(nodes.Filter)):
        if call.node is not None and call.name in _TEXT_FILTERS:
            call.node = _with_filter("_inserted", call.node)
        elif call.node is not None and call.name == "join" and len(call.args) < 2 and not call.kwargs:
            call.node = _with_filter("_each_inserted", call.node)


def _guard_truth_tests(tree: nodes.Template) -> None:
    for kind, field in _TRUTH_TESTS.items():
        for node in list(tree.find_all(kind)):
            setattr(node, field, _with_filter("_none_if_empty", getattr(node, field)))


def _as_assignment(tree: nodes.Template) -> nodes.Template | None:
    match tree.body:
        case [nodes.Output(nodes=[only])] if not isinstance(only, nodes.TemplateData):
            return nodes.Template(
                [nodes.Assign(nodes.Name("value", "store"), _with_filter("_checked", only), lineno=1)]
            )
    return None


def _with_filter(name: str, node: nodes.Expr) -> nodes.Expr:
    """Wraps an expression in a filter, which also gets the expression's source for its errors."""
    source = _source_of(node)
    label = repr(source) if source else f"the value on line {node.lineno}"
    return nodes.Filter(node, name, [nodes.Const(label)], [], None, None, lineno=node.lineno)


def _source_of(node: nodes.Node | None) -> str | None:
    match node:
        case nodes.Name(name=name):
            return name
        case nodes.Filter(name="_in_order", node=inner):
            return _source_of(inner)
        case nodes.Getattr(node=owner, attr=part) | nodes.Getitem(node=owner, arg=nodes.Const(value=part)):
            return f"{start}.{part}" if (start := _source_of(owner)) else None
    return None
