"""Tracks the user's memoised functions (`functools.cache`), which read a file or a setting only on the first call.

Each such function gets a `Watch` of its own. Every cached step that reaches the function depends on what that holds.
"""

from __future__ import annotations

from collections.abc import Iterable
from threading import Lock

from flownb.dependencies.parts import Fingerprint
from flownb.dependencies.watching import Watch, function_watches

_lock = Lock()


def watch_memos(reached: Iterable[Fingerprint]) -> None:
    """Call before a cached step runs. What a function read before it was first watched is unknown."""
    with _lock:
        for memo in (memo for found in reached for memo in found.memos):
            code = memo.__wrapped__.__code__
            if memo.cache_info().misses == 0:
                function_watches[code] = Watch()
            elif code not in function_watches:
                function_watches[code] = Watch(untracked={f"{memo.__name__}, which remembers an earlier call"})


def add_memos(reached: Iterable[Fingerprint], watch: Watch) -> None:
    """Call after the step has run. Adds to its watch whatever the functions have read, for any caller."""
    for memo in (memo for found in reached for memo in found.memos):
        if memo_watch := function_watches.get(memo.__wrapped__.__code__):
            watch.read |= memo_watch.read
            watch.environment |= memo_watch.environment
            watch.untracked |= memo_watch.untracked
