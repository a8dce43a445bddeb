"""What a prompt reads of a row. A shot, and the writer of `improve`, are shown no more of an input than that."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import jinja2
from jinja2 import nodes

from flownb.batch.results.target import fields_in
from flownb.core.context import FlowContext
from flownb.llm.actions import PromptAction
from flownb.values.text import as_data, text_or_type

# `{{ input.ticket.text }}` reads the path ("ticket", "text"), and `{{ input }}` the empty path.
KeyPath = tuple[str, ...]
KeyPaths = frozenset[KeyPath]
WHOLE: KeyPaths = frozenset([()])


def paths_read(action: PromptAction, name: str) -> KeyPaths:
    """The parts of a value that a prompt reads. Empty if its templates do not name the value."""
    return _paths_in_text("\n".join(template.text for template in action.templates), name)


def part_read(value: Any, paths: KeyPaths) -> Any:
    """A value as data, with only the keys on these paths. With no paths, all of it."""
    data = as_data(value, text_or_type)
    if not paths or () in paths or not isinstance(data, dict):
        return data
    fields = fields_in(value)
    inner = {key: frozenset(path[1:] for path in paths if path[0] == key) for key in data}
    part = {key: part_read(fields.get(key, data[key]), inner[key]) for key in data if inner[key]}
    if not part and not isinstance(value, Mapping):  # the prompt reads a model's property, which may use any field
        return data
    return part


def result_names_read(action: PromptAction) -> frozenset[str]:
    """The names by which a prompt may read earlier results."""
    names = frozenset(name for template in action.templates for name in template.names)
    return names | {"result"} if action.reads("result") else names


def results_read(names: frozenset[str], ctx: FlowContext) -> dict[str, Any]:
    results = {name: ctx[name] for name in sorted(names - {"result"}) if ctx.has(name)}
    return results | {"result": ctx.result} if "result" in names else results


@lru_cache(maxsize=256)
def _paths_in_text(template: str, name: str) -> KeyPaths:
    return frozenset(_paths_in(jinja2.Environment().parse(template), name))


def _paths_in(node: nodes.Node, name: str, suffix: KeyPath = ()) -> Iterator[KeyPath]:
    """`suffix` is the path that the template takes from this node's value."""
    match node:
        case nodes.Name():
            if node.name == name:
                yield suffix
        case nodes.Getattr(node=owner, attr=key) | nodes.Getitem(node=owner, arg=nodes.Const(value=str(key))):
            yield from _paths_in(owner, name, (key, *suffix))
        case nodes.Call(node=nodes.Getattr(node=owner, attr=method)):
            match method, node.args:
                case "get", [nodes.Const(value=str(key)), *_]:
                    yield from _paths_in(owner, name, (key, *suffix))
                case _:  # any other method may read all of its object
                    yield from _paths_in(owner, name)
            for argument in node.iter_child_nodes(exclude=("node",)):
                yield from _paths_in(argument, name)
        case _:
            for child in node.iter_child_nodes():
                yield from _paths_in(child, name)
