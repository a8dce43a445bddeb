"""Detects changes to files and folders.

A file's *mark* is a small piece of JSON that changes when the file does: a hash of its content, a folder's listing, or
its *stamp* (size, modification time and inode). Cached results store marks, so their form cannot change.
"""

from __future__ import annotations

import glob
import hashlib
import os
import stat
import time
from collections.abc import Callable, Collection, Iterator
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from flownb.dependencies.ownership import CACHES

# A larger file is marked by its stamp, so that no cell waits for it to be read.
LARGEST_READ = 64 * 2**20
# A file that is written twice within one tick of the system's clock may keep its stamp.
_TICK = 0.05


class File(NamedTuple):
    # As the step wrote it, so a relative one follows the working directory.
    path: str
    # How it is marked. A database is marked by its stamp, since opening and closing it would drop SQLite's locks.
    # A "declared" path is from `depends`. It may be a folder or a glob, and is marked by the stamps of all its files.
    by: Literal["content", "stamp", "listing", "presence", "declared"]

    def mark(self) -> Any:
        """The file's current mark, or `None` if it is missing."""
        try:
            if self.by == "declared":
                return {path: File(path, "stamp").mark() for path in sorted(_files_under(self.path))} or None
            found = os.stat(self.path)
            if self.by == "presence":
                return "folder" if stat.S_ISDIR(found.st_mode) else "file"
            stamp = found.st_size, found.st_mtime_ns, found.st_ino, found.st_ctime_ns
            is_settled = time.time() - max(found.st_mtime, found.st_ctime) > _TICK
            if self.by == "listing":
                return _cached(_listing, self.path, stamp) if is_settled else _listing(self.path)
            if not stat.S_ISREG(found.st_mode) or (not found.st_size and self.path.endswith("-wal")):
                return None  # a pipe must not be read, and SQLite leaves an empty log beside what it has only read
            if self.by == "stamp" or found.st_size > LARGEST_READ:
                return str(stamp[:3])  # without ctime, which changes when SQLite sets the owner of a log it opens
            return _cached(_content_hash, self.path, stamp) if is_settled else _content_hash(self.path)
        except (OSError, ValueError):
            return None

    def differs(self, then: Any, now: Any, ignored: Collection[str]) -> bool:
        """Whether two marks differ in anything but the `ignored` files, which are given by their absolute paths."""
        if then == now:
            return False
        paths = [self.path]
        if self.by == "listing" and then is not None and now is not None:
            paths = [os.path.join(self.path, name) for name in set(then.split("/")) ^ set(now.split("/")) if name]
        if self.by == "declared":
            paths = [path for path, _ in (then or {}).items() ^ (now or {}).items()]
        return any(os.path.abspath(path) not in ignored for path in paths)

    def __str__(self) -> str:
        path = short_path(self.path)
        return os.path.join(path, "") if self.by == "listing" else path.removesuffix("-wal")


def short_path(path: str) -> str:
    return os.path.normpath(path).removeprefix(os.path.join(os.getcwd(), ""))


def _files_under(pattern: str) -> Iterator[str]:
    pattern = os.path.expanduser(pattern)
    for path in [pattern] if os.path.exists(pattern) else glob.iglob(pattern, recursive=True):
        if not os.path.isdir(path):
            yield path
        for root, folders, names in os.walk(path):
            folders[:] = set(folders) - CACHES
            yield from (os.path.join(root, name) for name in set(names) - CACHES)


def _content_hash(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _listing(path: str) -> str:
    return "/".join(sorted(set(os.listdir(path)) - CACHES))


@lru_cache(maxsize=100_000)
def _cached(read: Callable[[str], str], path: str, stamp: object) -> str:
    return read(path)
