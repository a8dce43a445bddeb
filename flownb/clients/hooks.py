"""Patches the HTTP clients, now or when they are imported. Outside a step, a patch only calls the original."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from types import ModuleType
from typing import Any

from flownb.clients.unfollowed import watch_aiohttp, watch_connections
from flownb.core.running.user_code import current_code

Patch = Callable[[ModuleType], None]

_patches: dict[str, Patch] = {}


def follow_clients() -> None:
    sys.meta_path.insert(0, _Finder())
    when_imported("httpx2", _patch_http)
    when_imported("httpx", _patch_http)
    when_imported("dspy._vendor.lm15.transports", _patch_lm15)
    when_imported("http.client", watch_connections)
    when_imported("urllib3.connection", watch_connections)
    when_imported("aiohttp", watch_aiohttp)


def when_imported(name: str, patch: Patch) -> None:
    """Patch a module now if it is loaded, and otherwise as soon as it is."""
    _patches[name] = patch
    if sys.modules.get(name) is not None:
        patch(import_module(name))  # which waits, if another thread is still importing it


class _Finder:
    """An import hook: lets the other finders find a module, and wraps its loader to apply the patch."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name not in _patches:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in later if hasattr(finder, "find_spec"))
        spec: Any = next(filter(None, specs), None)
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec.loader, _patches[name])
        return spec


class _Loader:
    def __init__(self, loader: Any, patch: Patch) -> None:
        self._loader, self._patch = loader, patch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._patch(sys.modules.get(module.__name__, module))


def _patch_lm15(transports: ModuleType) -> None:
    from flownb.clients.lm15 import follow

    follow(transports)


def _patch_http(http: ModuleType) -> None:
    send, send_async = http.Client.send, http.AsyncClient.send
    if hasattr(send, "follows_steps"):  # httpx can be an alias of httpx2
        return

    @wraps(send)
    def patched(client: Any, request: Any, **options: Any) -> Any:
        if current_code.get() is None:
            return send(client, request, **options)
        from flownb.clients.catching import catch

        return catch(http, send, client, request, options)

    @wraps(send_async)
    async def patched_async(client: Any, request: Any, **options: Any) -> Any:
        if current_code.get() is None:
            return await send_async(client, request, **options)
        from flownb.clients.catching import catch_async

        return await catch_async(http, send_async, client, request, options)

    patched.follows_steps = True  # type: ignore[attr-defined]
    http.Client.send, http.AsyncClient.send = patched, patched_async
