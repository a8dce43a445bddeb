"""A set of tools by name, and a logged call of one of them."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flownb.core.context import FlowContext, scope_of
from flownb.core.errors import ToolError, UsageError, describe, suggest
from flownb.core.formatting import clipped
from flownb.core.running.outcome import outcome_of
from flownb.core.running.user_code import run_user_code
from flownb.core.system.secrets import redact
from flownb.tools import marks
from flownb.tools.arguments import by_schema
from flownb.tools.marks import Mark, marked
from flownb.values.text import as_text, digest, text_or_type

if TYPE_CHECKING:
    from flownb.tools.signature import Signature

_SHORT = 160


@dataclass(frozen=True)
class Tool:
    """`function` gets the arguments by name. With a `signature`, it is a user's own, and they have its types."""

    name: str
    description: str
    schema: dict[str, Any]
    function: Callable[..., Any]
    effect: bool = False
    signature: Signature | None = None
    # Turns what `function` gave, or an effect's record of that, into the tool's value.
    read: Callable[[Any], Any] = outcome_of

    @classmethod
    def of(cls, mark: Mark, function: Callable[..., Any]) -> Tool:
        from flownb.tools.signature import signature_of

        found = signature_of(function)
        return cls(mark.name, mark.description or found.description, found.schema, function, mark.effect, found)


class ToolServer(ABC):
    """A source that has to be asked for its tools, which therefore waits until a step runs."""

    @abstractmethod
    def tools(self) -> Iterator[Tool]: ...


@dataclass(frozen=True)
class ToolRequest:
    """A tool's name and its arguments as written, with their lines if they came from YAML."""

    tool: str
    arguments: Mapping[str, Any]
    lines: Mapping[str | None, int] = field(default_factory=dict)

    def place(self, parameter: str | None) -> str:
        line = self.lines.get(parameter) or self.lines.get(None)
        return f"Line {line}: " if line else ""


class Toolbox(dict[str, Callable[[], Tool]]):
    """A tool is made when it is needed: a function's annotations may name a class that is defined after its step."""

    def __init__(self, source: Any = ()) -> None:
        super().__init__()
        self._resources: dict[str, Tool] = {}
        if source is not None:
            self.add(source)

    def add(self, source: Any, names: Sequence[str] | None = None) -> None:
        """Add a Tool, or a source's tools. One that is already here under the same name is replaced."""
        patterns = [names] if isinstance(names, str) else names
        functions: dict[str, Callable[..., Any]] = {}
        for name, function, make in _tools_in(source):
            if functions.setdefault(name, function) != function:
                raise UsageError(
                    f"Two tools are named {name!r}. Rename one with @tool(name=...), or MCPTools(..., prefix=...)."
                )
            if patterns is None or any(re.fullmatch(pattern, name) for pattern in patterns):
                self[name] = make
        if not functions and not isinstance(source, (list, tuple)):
            name = getattr(source, "__name__", type(source).__name__)
            raise UsageError(f"{name} has no tools. Mark its functions with @tool, or list them one by one.")

    def add_resources(self, source: Any) -> None:
        self._resources.update((mark.name, Tool.of(mark, function)) for mark, function in marked(source, "resource"))
        listing = (f"- {name}: {one.description}" for name, one in self._resources.items())
        description = "\n".join(["Read one of these resources, by name:", *listing])
        if self._resources:
            self["read_resource"] = partial(Tool.of, Mark("tool", "read_resource", description), self._read_resource)

    def _read_resource(self, name: str, ctx: FlowContext, project_dir: Path) -> Any:
        if name not in self._resources:
            raise ToolError(f"There is no resource {name!r}.{suggest(name, self._resources, 'Resources')}")
        return _call(self._resources[name], ToolRequest(name, {}), ctx, project_dir)

    def definitions(self) -> list[dict[str, Any]]:
        """What a model is told of the tools."""
        if "<lambda>" in self:
            raise UsageError("A model cannot call a tool that has no name. Give it one with @tool(name=...).")
        tools = ((offered, self[name]()) for offered, name in self._offered().items())
        return [{"name": name, "description": one.description, "parameters": one.schema} for name, one in tools]

    def _offered(self) -> dict[str, str]:
        """The tools' own names, by the names that a model knows."""
        offered: dict[str, str] = {}
        for name in self:
            allowed = allowed_name(name)
            taken = allowed != name and (allowed in self or allowed in offered)
            offered[f"{allowed[:55]}_{digest(name)[:8]}" if taken else allowed] = name
        return offered

    def find(self, request: ToolRequest) -> Tool:
        name = request.tool if request.tool in self else self._offered().get(request.tool)
        if name is None:
            hint = suggest(request.tool, self, "Tools") if self else " There are none: mark a function with @tool."
            raise ToolError(f"{request.place(None)}There is no tool {request.tool!r}.{hint}")
        return self[name]()

    def call(self, request: ToolRequest, ctx: FlowContext, project_dir: Any = None) -> Any:
        """Run a tool and give its value. A ToolError means that it did not run."""
        return run_user_code(_call, self.find(request), request, ctx, project_dir)


def checked_tools(source: Any) -> Any:
    """So that a mistake shows where a step is defined."""
    if isinstance(source, (list, tuple)):
        Toolbox([part for part in source if not isinstance(part, ToolServer)])
    elif not isinstance(source, ToolServer):
        Toolbox(source)
    return source


def allowed_name(name: str) -> str:
    """A tool's name in the form that services take."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64] or "_"


def with_properties(definition: Mapping[str, Any]) -> dict[str, Any]:
    """OpenAI refuses a tool whose schema has no `properties`, which MCP allows."""
    schema = definition.get("parameters") or {"type": "object"}
    return {**definition, "parameters": {**schema, "properties": schema.get("properties", {})}}


def _tools_in(source: Any) -> Iterator[tuple[str, Callable[..., Any], Callable[[], Tool]]]:
    if isinstance(source, Tool):
        yield source.name, source.function, lambda: source
    elif isinstance(source, (list, tuple, ToolServer)):
        for part in source.tools() if isinstance(source, ToolServer) else source:
            yield from _tools_in(part)
    else:
        yield from ((mark.name, one, partial(Tool.of, mark, one)) for mark, one in marked(source, "tool"))


def _call(tool: Tool, request: ToolRequest, ctx: FlowContext, project_dir: Any) -> Any:
    if (signature := tool.signature) is None:
        arguments = by_schema(dict(request.arguments), tool.schema, tool.schema.get("$defs", {}))
        function = marks.tool(tool.function, name=tool.name, effect=True) if tool.effect else tool.function
        run = partial(function, **arguments)
    else:
        arguments = signature.bind(request.tool, request.arguments, request.place)
        supplied = {name: ctx if name == "ctx" else Path(project_dir or Path.cwd()) for name in signature.supplied}
        run = partial(signature.call, tool.function, arguments | supplied)
    _log("%s called with %s", tool.name, arguments)
    try:
        tracer = scope_of(ctx).run.tracer
        if tracer is None:
            value = tool.read(run())
        else:
            value = tracer.around_tool(tool.name, arguments, lambda: tool.read(run()))
    except Exception as error:
        _log("%s raised %s", tool.name, describe(error))
        raise
    _log("%s returned %s", tool.name, value)
    return value


def answer_of(value: Any) -> str:
    """A tool's value as a model reads it: its text, or compact JSON."""
    return as_text(value, text_or_type, compact=True)


def _log(message: str, tool: str, payload: Any) -> None:
    import logging  # here, as it would be a tenth of the time that importing flownb takes

    log = logging.getLogger("flownb.tools")
    if log.isEnabledFor(logging.INFO):
        text = redact(answer_of(payload))
        log.info(message, tool, clipped(text, _SHORT))
        if len(text) > _SHORT:
            log.debug(message, tool, text)
