"""The tools of an MCP server. The SDK is imported when a step first needs them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

from flownb.core.errors import UsageError, suggest
from flownb.core.system.extras import require
from flownb.core.system.secrets import names_a_secret, remember_key
from flownb.tools.toolbox import Tool, ToolServer


@dataclass(frozen=True)
class MCPTools(ToolServer):
    """Offers a server's tools wherever `tools=` is taken. The server is reached when a step first needs it.

    Args:
        server: A command that starts the server, such as "python server.py", or its URL.
        effects: The tools that change the outside world. By default, all that the server does not mark read-only.
        prefix: Put before each tool's name, to tell two servers' tools apart. `effects` takes the names without it.
        env: Variables for a command, which inherits only a few, such as PATH.
        token: Sent to a URL as a bearer token.
    """

    server: str
    _: KW_ONLY
    effects: Sequence[str] | None = None
    prefix: str = ""
    env: Mapping[str, str] | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.server, str) or not self.server.strip():
            raise UsageError(f"MCPTools takes a command, such as 'python server.py', or a URL, not {self.server!r}.")
        if isinstance(self.effects, str):
            raise UsageError(f"`effects` is a list of tools' names: effects=[{self.effects!r}].")
        if not isinstance(self.prefix, str):
            raise UsageError(f"`prefix` is text, such as 'docs_', not {self.prefix!r}.")
        for key in (self.token, *(value for name, value in (self.env or {}).items() if names_a_secret(name))):
            remember_key(key)
        require("MCPTools", "mcp", "mcp")

    def tools(self) -> Iterator[Tool]:
        from flownb.tools.mcp.connection import connection_to
        from flownb.tools.mcp.results import restored

        connection = connection_to(self.server, tuple((self.env or {}).items()), self.token)
        listed = {tool.name: tool for tool in connection.list_tools()}
        for name in set(self.effects or ()) - listed.keys():
            raise UsageError(f"`effects` names {name!r}, which the server lacks.{suggest(name, listed, 'Its tools')}")
        for name, tool in listed.items():
            reads_only = bool(tool.annotations and tool.annotations.read_only_hint)
            effect = not reads_only if self.effects is None else name in self.effects
            call = connection.caller(name, effect)
            yield Tool(self.prefix + name, tool.description or "", tool.input_schema, call, effect, read=restored)
