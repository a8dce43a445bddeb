"""A recording as JSON Lines, to commit: a header, then a record on each line. A later line replaces an earlier one."""

from __future__ import annotations

import json
import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from flownb.core.system.files import MERGE_MARKERS, FileState, append_whole, size_of, state_of, write_atomically
from flownb.recording.keys import DURABLE
from flownb.recording.records import Record, as_json
from flownb.recording.stores.store import VERSION, Store

_HEADER = {"flownb": "recording", "version": VERSION}
_TAIL = 4096  # bytes
_HOW_TO_MERGE = (
    "Delete the markers' lines, and keep the records of both sides. To have git do that, put the file's name and "
    "`merge=union` on a line of .gitattributes."
)


class LinesStore(Store):
    def __init__(self, path: Path) -> None:
        super().__init__(path, is_for_git=True)
        self._records: dict[str, Record] = {}
        self._seen: FileState | None = None
        self._end = 0  # the offset up to which the file has been read
        self._lines = 0  # the number of lines before that offset
        self._tail = b""  # the last bytes before it, to tell an appended file from a rewritten one

    def _get(self, key: str) -> dict[str, Any] | None:
        if key not in self._records or key.startswith(DURABLE):
            self._read_during_run()
        record = self._records.get(key)
        return None if record is None else record.answer

    def _put(self, records: list[Record]) -> None:
        text = "".join(map(_line, records))
        with self._writing(), self.path.open("ab", buffering=0) as file:
            if not self._end:
                text = f"{as_json(_HEADER)}\n{text}"
            elif not self._tail.endswith(b"\n"):
                text = f"\n{text}"
            data = text.encode()
            file.truncate(self._end)
            append_whole(file, data, durable=any(record.key.startswith(DURABLE) for record in records))
            self._records.update((record.key, record) for record in records)
            self._count_as_read(data)
            self._seen = state_of(self.path)

    def records(self, prefix: str = "") -> Iterator[Record]:
        with self._lock:
            return iter([record for key, record in self._records.items() if key.startswith(prefix)])

    def delete(self, keys: Iterable[str]) -> None:
        """Every other line stays as it is, so that git can still merge the file."""
        gone = set(keys)
        with self._writing():
            if gone.isdisjoint(self._records):
                return
            lines = self.path.read_bytes()[: self._end].splitlines(keepends=True)
            kept = [line for line in lines if not line.strip() or json.loads(line).get("key") not in gone]
            write_atomically(self.path, b"".join(kept).decode())
            self._catch_up()

    def shrink(self) -> None:
        with self._writing():
            write_atomically(self.path, as_lines(self.records()))
            self._catch_up()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self._lock, self.claim("write"), self._errors():
            self._read_during_run()
            yield

    def _read_during_run(self) -> None:
        """Read new lines during a run. Raises if the recording has been deleted, so that no effect is repeated."""
        with self._lock:
            had_records = bool(self._records)
            if not self._catch_up() and had_records:
                raise self._faults.gone()

    def _catch_up(self) -> bool:
        with self._lock, self._errors():
            if (state := state_of(self.path)) != self._seen:
                self._read(self._unread(state))
                self._seen = state
            return self._end > 0

    def _unread(self, state: FileState | None) -> bytes:
        """The bytes appended since the last read. After any other change, reset and return the whole file."""
        if state and self._seen and state.inode == self._seen.inode and state.size > self._seen.size:
            with self.path.open("rb") as file:
                file.seek(self._end - len(self._tail))
                if file.read(len(self._tail)) == self._tail:
                    return file.read()
        self._records, self._seen, self._end, self._lines, self._tail = {}, None, 0, 0, b""
        return b"" if state is None else self.path.read_bytes()

    def _read(self, data: bytes) -> None:
        lines, has_header = data.split(b"\n"), self._end > 0
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            try:
                found = json.loads(line)
                if has_header and "flownb" not in found:  # two files joined end to end have two headers
                    record = self._record(found["key"], found["answer"], found["about"], found["at"])
                    self._records[record.key] = record
                elif found["flownb"] == "recording":
                    self._faults.check_version(found["version"])
                    has_header = True
                else:
                    raise ValueError
            except (ValueError, KeyError, TypeError, RecursionError):
                place = f"line {self._lines + number}"
                if line.startswith(MERGE_MARKERS):
                    raise self._faults.unusable(f"{place} is one of git's merge markers", _HOW_TO_MERGE) from None
                is_torn_record = has_header and number == len(lines) and line.startswith(b'{"key":'[: len(line)])
                if not is_torn_record:
                    raise self.damaged(f"{place} is not a {'record' if has_header else 'header'}") from None
                self._warn_if_torn(place, self._end + len(data))
                data = data[: -len(line)]
        if has_header:
            self._count_as_read(data)

    def _warn_if_torn(self, place: str, size: int) -> None:
        # Another process may be writing the line now. It does that in one call, so a moment tells the two apart.
        time.sleep(0.05)
        if size_of(self.path) == size:
            warnings.warn(
                f"{self.path} ends in the middle of {place}, which is left out. If its writer was killed, nothing is "
                "lost. If the file was cut, restore it from a copy: effects that it no longer holds would be repeated.",
                stacklevel=1,
            )

    def _count_as_read(self, data: bytes) -> None:
        self._end += len(data)
        self._lines += data.count(b"\n")
        self._tail = (self._tail + data[-_TAIL:])[-_TAIL:]


def _line(record: Record) -> str:
    return as_json({"key": record.key, "at": record.at, "about": record.about, "answer": record.answer}) + "\n"


def as_lines(records: Iterable[Record]) -> str:
    """A whole file."""
    return f"{as_json(_HEADER)}\n{''.join(map(_line, records))}"
