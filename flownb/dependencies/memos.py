"""Follows the user's functions under `functools.cache`, which read a file or a setting once for all their callers."""

from __future__ import annotations

from collections.abc import Iterable
from threading import Lock

from flownb.dependencies.parts import Fingerprint
from flownb.dependencies.watching import Watch, function_watches

_lock = Lock()


def watch_memos(reached: Iterable[Fingerprint]) -> None:
    """Before a cached step runs. What a function has read before flownb first met it is unknown."""
    with _lock:
        for memo in (memo for found in reached for memo in found.memos):
            code = memo.__wrapped__.__code__
            if memo.cache_info().misses == 0:
                function_watches[code] = Watch()
            elif code not in function_watches:
                function_watches[code] = Watch(untracked={f"{memo.__name__}, which remembers an earlier call"})


def add_memos(reached: Iterable[Fingerprint], watch: Watch) -> None:
    """After it has run: the step has used whatever those functions have read, for any caller."""
    for memo in (memo for found in reached for memo in found.memos):
        if heard := function_watches.get(memo.__wrapped__.__code__):
            watch.read |= heard.read
            watch.environment |= heard.environment
            watch.untracked |= heard.untracked
