"""The one place that patches other libraries for steps. It runs when the first step or adapter does, not on import."""

from __future__ import annotations

from functools import cache
from threading import Lock

_installing = Lock()


@cache
def install_hooks() -> None:
    with _installing:  # the rows of a batch arrive together, and `cache` does not make them wait
        _install()


@cache
def _install() -> None:
    from flownb.clients.hooks import follow_clients
    from flownb.core.system.threads import follow_threads

    follow_threads()
    follow_clients()
