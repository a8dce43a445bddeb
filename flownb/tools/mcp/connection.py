"""A connection to an MCP server, shared by the threads of a process. It reconnects after it breaks."""

from __future__ import annotations

import atexit
import os
import shlex
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from threading import RLock
from typing import Any

import mcp
from anyio.from_thread import BlockingPortal, start_blocking_portal
from mcp.client.oauth import BearerAuth

from flownb.core.errors import FlownbError, NotDone, OutcomeUnknown, ToolUnavailable, describe
from flownb.core.formatting import one_line
from flownb.core.system.awaiting import blocking
from flownb.tools.mcp.results import error_text, storable, value_of
from flownb.values.text import as_data, finite

_REPLY_TIMEOUT, _TOOL_TIMEOUT = 60, 600  # seconds
_LOST = (mcp.types.CONNECTION_CLOSED, mcp.types.REQUEST_TIMEOUT)

Variables = tuple[tuple[str, str], ...]


class ServerError(FlownbError):
    """The server says that a tool failed."""


class _Closed(ToolUnavailable):
    """The connection broke during a call."""


class _NotSent(ToolUnavailable, NotDone):
    """The server could not be reached before an effect, which therefore did not happen."""


class Connection:
    def __init__(self, server: str, env: Variables, token: str | None) -> None:
        self._server, self._env, self._token = server, env, token
        self._lock = RLock()
        self._stack = ExitStack()
        self._open: tuple[BlockingPortal, mcp.Client] | None = None
        atexit.register(self._close)

    @blocking
    def list_tools(self) -> list[mcp.types.Tool]:
        """This also finds out if the server has died since it was last used, and then starts it again."""
        with self._lock:
            if self._open is not None:
                with suppress(Exception):
                    return self._list(*self._open)
            self._close()
            with tempfile.TemporaryFile("w+", errors="replace") as log:
                try:
                    self._open = self._connect(log)
                    return self._list(*self._open)
                except Exception as error:
                    self._close()
                    log.seek(0)
                    said = "".join(f" It said: {one_line(line, 300)}" for line in log.read().strip().splitlines()[-1:])
                    raise ToolUnavailable(f"{self._subject} cannot be reached: {_reason(error)}.{said}") from None

    def caller(self, name: str, effect: bool) -> Callable[..., Any]:
        return lambda **arguments: self._call(name, arguments, effect)

    @blocking
    def _call(self, name: str, arguments: dict[str, Any], effect: bool) -> Any:
        with suppress(_Closed):  # a tool that is no effect is safe to call again, on a new connection
            return self._call_once(name, arguments, effect)
        return self._call_once(name, arguments, effect)

    def _call_once(self, name: str, arguments: dict[str, Any], effect: bool) -> Any:
        with self._lock:
            try:
                if effect or self._open is None:  # so that a server which died earlier leaves no effect in doubt
                    self.list_tools()
            except ToolUnavailable as error:
                raise (_NotSent if effect else ToolUnavailable)(str(error)) from None
            assert self._open is not None
            portal, client = self._open
        try:
            result = portal.call(client.call_tool, name, finite(as_data(arguments)), _TOOL_TIMEOUT)
        except Exception as error:
            if isinstance(error, mcp.MCPError) and error.code not in _LOST:
                raise ServerError(f"{self._subject} refused {name!r}: {error.message}") from None
            with self._lock:
                if self._open == (portal, client):
                    self._close()
            lost = f"{self._subject} was lost while it ran {name!r}: {_reason(error)}."
            if effect:
                raise OutcomeUnknown(lost) from None
            timed_out = isinstance(error, mcp.MCPError) and error.code == mcp.types.REQUEST_TIMEOUT
            raise (ToolUnavailable if timed_out else _Closed)(lost) from None
        if result.is_error:
            raise ServerError(error_text(result))
        return storable(value_of(result))

    def _connect(self, log: Any) -> tuple[BlockingPortal, mcp.Client]:
        if self._server.startswith(("http://", "https://")):
            client = mcp.Client(self._server, auth=BearerAuth(self._token) if self._token else None)
        else:
            command, *args = split_command(self._server, windows=os.name == "nt")
            command = sys.executable if command == "python" else command  # a kernel's own need not be on PATH
            started = mcp.StdioServerParameters(command=command, args=args, env=dict(self._env))
            client = mcp.Client(mcp.stdio_client(started, log))
        client.read_timeout_seconds, client.validate_tool_results = _REPLY_TIMEOUT, False
        portal = self._stack.enter_context(start_blocking_portal())
        return portal, self._stack.enter_context(portal.wrap_async_context_manager(client))

    def _list(self, portal: BlockingPortal, client: mcp.Client) -> list[mcp.types.Tool]:
        tools, cursor = [], None
        while True:
            page = portal.call(partial(client.list_tools, cursor=cursor, cache_mode="bypass"))
            tools += page.tools
            if not (cursor := page.next_cursor):
                return tools

    def _close(self) -> None:
        self._open = None
        with suppress(Exception):  # it has broken already
            self._stack.close()

    @property
    def _subject(self) -> str:
        return f"The MCP server {self._server.partition('?')[0]!r}"


_connections: dict[object, Connection] = {}


def connection_to(server: str, env: Variables, token: str | None) -> Connection:
    key = server, env, token, os.getcwd(), os.getpid()
    return _connections.get(key) or _connections.setdefault(key, Connection(server, env, token))


def split_command(command: str, windows: bool) -> list[str]:
    words = shlex.shlex(command, posix=True)
    words.whitespace_split, words.commenters = True, ""
    if windows:  # where a backslash or an apostrophe is part of a path
        words.escape, words.quotes = "", '"'
    return list(words)


def _reason(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return describe(error).rstrip(".")
