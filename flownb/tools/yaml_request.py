"""A `tool`/`params` request in YAML, and stand-ins: such requests by step name."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from flownb.core.errors import suggest
from flownb.tools.toolbox import ToolRequest
from flownb.tools.yaml_text import LinedMapping, TemplateValue, error_on_line, read_yaml
from flownb.values.copies import own_copy

if TYPE_CHECKING:
    from flownb.core.context import FlowContext

_SHAPE = "A request has a line `tool: NAME` and, if the tool takes any, its parameters under `params:`."


class YamlRequest:
    """A request that has been read, with its templates still to be filled in."""

    def __init__(self, data: Any, line: int = 1) -> None:
        if not isinstance(data, LinedMapping):
            kind = "a list" if isinstance(data, list) else "plain text"
            found = kind if data else "empty"
            raise error_on_line(line, f"The request is {found}, not a mapping. {_SHAPE}")
        for key, at in data.lines.items():
            if key not in ("tool", "params"):
                raise error_on_line(at, f"A request has no key {key!r}.{suggest(key, ('tool', 'params'))} {_SHAPE}")
        self._tool, self._params = data.get("tool"), data.get("params")
        self.line = data.lines.get("tool", data.line)
        if not self._tool or not isinstance(self._tool, (str, TemplateValue)):
            raise error_on_line(self.line, f"The request names no tool. {_SHAPE}")
        self._params_line = data.lines.get("params", self.line)
        if self._params in (None, "", "null", "~"):
            self._params = LinedMapping()
        elif not isinstance(self._params, TemplateValue):
            self._check_params(self._params)

    @classmethod
    def read(cls, text: str, vars: Mapping[str, Any] | None = None) -> YamlRequest:
        return cls(read_yaml(text, vars))

    @property
    def tool(self) -> str | None:
        """The tool's name, unless a template chooses it."""
        return str(self._tool) if isinstance(self._tool, str) else None

    @property
    def names(self) -> set[str]:
        """The names that its templates may take from earlier steps or from `vars`."""
        return {name for value in _template_values([self._tool, self._params]) for name in value.template.names}

    def fill(self, ctx: FlowContext) -> ToolRequest:
        arguments = _filled(self._params, ctx)
        self._check_params(arguments)
        lines = {None: self.line, **getattr(self._params, "lines", {})}
        return ToolRequest(str(_filled(self._tool, ctx)), arguments, lines)

    def require_literal_tool(self) -> YamlRequest:
        if self.tool is None:
            raise error_on_line(
                self.line, "`tool` must be a name, not a template, so that input never chooses the tool."
            )
        return self

    def __getstate__(self) -> dict[str, Any]:
        # Without the lines, so that moving a stand-in or adding a comment above it makes no step stale.
        return {"_tool": self._tool, "_params": _without_lines(self._params), "line": 0, "_params_line": 0}

    def _check_params(self, params: Any) -> None:
        if not isinstance(params, Mapping):
            raise error_on_line(
                self._params_line, "`params` must be a mapping: one indented `name: value` on each line."
            )


def read_stand_ins(text: str, vars: Mapping[str, Any]) -> dict[str, YamlRequest]:
    data = read_yaml(text, vars)
    if data is None:
        return {}
    if not isinstance(data, LinedMapping) or isinstance(data.get("tool"), str):
        line = getattr(data, "line", 1)
        raise error_on_line(
            line, "Stand-ins go under the names of their steps: `STEP:`, and below it, indented, `tool: NAME`."
        )
    return {step: YamlRequest(request, data.lines[step]).require_literal_tool() for step, request in data.items()}


def _mapped(value: Any, change: Any) -> Any:
    if isinstance(value, dict):
        return {key: _mapped(part, change) for key, part in value.items()}
    return [_mapped(part, change) for part in value] if isinstance(value, list) else change(value)


def _filled(value: Any, ctx: FlowContext) -> Any:
    def fill(part: Any) -> Any:
        if not isinstance(part, TemplateValue):
            return part
        return part.template.render(ctx) if part.quoted else own_copy(part.template.value(ctx))

    return _mapped(value, fill)


def _without_lines(value: Any) -> Any:
    return _mapped(value, lambda part: part)


def _template_values(value: Any) -> Iterator[TemplateValue]:
    if isinstance(value, TemplateValue):
        yield value
    elif isinstance(value, (dict, list)):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _template_values(part)
