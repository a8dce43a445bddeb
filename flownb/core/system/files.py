"""Writing files. A reader, or a crash, finds either the old file or the new one."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from io import FileIO
from pathlib import Path
from typing import NamedTuple

MERGE_MARKERS = (b"<<<<<<<", b"|||||||", b"=======", b">>>>>>>")  # how the lines that git adds to a conflict begin


class FileState(NamedTuple):
    inode: int
    size: int
    changed: int


def state_of(path: Path | str) -> FileState | None:
    """Enough to tell that a file has been written to or replaced. `None` if it is missing."""
    try:
        found = os.stat(path)
    except OSError:
        return None
    return FileState(found.st_ino, found.st_size, found.st_mtime_ns)


def size_of(path: Path | str) -> int:
    state = state_of(path)
    return 0 if state is None else state.size


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a path to write to, with the same suffix. If the block ends well, that file takes the place of `path`."""
    path = path.resolve()
    draft = path.with_name(f".{path.stem}.{os.urandom(4).hex()}{path.suffix}")
    try:
        yield draft
        if path.exists():
            draft.chmod(path.stat().st_mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="")


def append_whole(file: FileIO, data: bytes, *, durable: bool = False) -> None:
    """Append all of the data or none of it. Half a line, as from a full disk, would make the file unreadable."""
    end = file.seek(0, os.SEEK_END)
    try:
        while data:
            data = data[file.write(data) :]
        if durable:
            sync_to_disk(file.fileno())
    except BaseException:
        file.truncate(end)
        raise


def sync_to_disk(descriptor: int) -> None:
    """On macOS, `fsync` leaves the data in the drive's cache."""
    if sys.platform == "darwin":
        import fcntl

        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    else:
        os.fsync(descriptor)


def make_folder_for(path: Path) -> None:
    """Create a file's folder. `.flownb` holds prompts and answers, so it also gets a `.gitignore`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.parent.name == ".flownb":
        (path.parent / ".gitignore").write_text("*\n")
