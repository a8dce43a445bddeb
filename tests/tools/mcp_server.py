"""A real MCP server: over stdio or, given a port, over HTTP. It notes each order in orders.txt."""

import os
import sys

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult, ToolAnnotations

shop = MCPServer("shop", log_level="ERROR")
READS = ToolAnnotations(read_only_hint=True)


@shop.tool(annotations=READS)
def stock(item: str, at_least: int = 0) -> dict[str, int]:
    """How many of an item there are."""
    if item == "unicorn":
        raise ToolError("We do not sell those.")
    if item == "bomb":
        os._exit(1)
    if item == "once" and os.path.exists("fuse"):
        os.remove("fuse")
        os._exit(1)
    return {"count": max(len(item), at_least), "process": os.getpid()}


@shop.tool()
def order(item: str) -> str:
    """Order an item."""
    with open("orders.txt", "a") as orders:
        print(item, file=orders)
    if item == "bomb":
        os._exit(1)
    return f"ordered {item}"


@shop.tool(annotations=READS)
def sizes() -> list[dict[str, int]]:
    return [{"size": 1}, {"size": 2}]


@shop.tool()
def reply(result: dict) -> CallToolResult:
    """Give this very result."""
    return CallToolResult.model_validate(result)


if __name__ == "__main__":
    shop.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1])) if sys.argv[1:] else shop.run()
