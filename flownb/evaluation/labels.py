"""Reads and writes a labels file. Each line says that a value is right or wrong for one input at one step.

Lines are only appended, and are applied in the order of their timestamps. So two copies merge by keeping all lines.
"""

from __future__ import annotations

import json
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from flownb.batch.results.target import Target
from flownb.core.errors import UsageError
from flownb.core.system.files import FileState, state_of
from flownb.core.system.secrets import redact
from flownb.core.trail import NOTHING
from flownb.evaluation.matching import matches
from flownb.values.packing import Unreadable, unpack
from flownb.values.stored import stored_form
from flownb.values.text import NotData, as_data, digest, text_or_type

VERSION = 1


class Label(NamedTuple):
    """The combined labels of one input at one step, as plain data."""

    input: Any
    right: Any = NOTHING
    wrong: tuple[Any, ...] = ()
    note: str = ""
    # The input serialised with its types, if plain JSON would lose a type such as a date.
    exact: Any = None
    # Those of `wrong` that only gave way to a right value. A scorer may still accept them.
    corrected: tuple[Any, ...] = ()

    @property
    def typed_input(self) -> Any:
        return _typed_or_plain(self.exact, self.input)

    def verdict(self, result: Any) -> bool | None:
        """Whether this exact result has been labelled right or wrong."""
        if result is NOTHING:
            return None
        if self.right is not NOTHING and matches(result, self.right):
            return True
        return False if any(matches(result, value) for value in self.wrong) else None

    def after(self, line: dict[str, Any]) -> Label:
        """This label with one more line of the file applied."""
        right, wrong = line.get("right", self.right), self.wrong
        if "right" in line:
            wrong = tuple(value for value in wrong if value != right)
        corrected = tuple(value for value in self.corrected if value in wrong)
        if "wrong" in line:
            if "right" not in line:
                corrected = tuple(value for value in corrected if value != line["wrong"])
            elif line["wrong"] not in wrong:
                corrected += (line["wrong"],)
            if line["wrong"] not in wrong:
                wrong += (line["wrong"],)
            if right == line["wrong"]:
                right = NOTHING
        return Label(self.input, right, wrong, line.get("note", self.note), line.get("exact", self.exact), corrected)


def _typed_or_plain(exact: Any, data: Any) -> Any:
    """The unpacked input if it agrees with the plain data, or else that data. User classes are not rebuilt here."""
    with suppress(Unreadable):
        if exact and as_data(value := unpack(exact, lambda *_: None)) == data:
            return value
    return data


def key_of(input: Any) -> str:
    return digest(as_data(input, text_or_type))


class Labels:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._state: FileState | None = None
        self._labels: dict[Target, dict[str, Label]] = {}

    def read(self) -> dict[Target, dict[str, Label]]:
        """For each target, its labels by the key of their input. A target's dict is replaced whenever it changes."""
        if (state := state_of(self.path)) != self._state:
            labels: dict[Target, dict[str, Label]] = {}
            for line in sorted(self._lines() if state else (), key=lambda line: line["at"]):
                own, key = labels.setdefault(Target.named(line["step"]), {}), key_of(line["input"])
                own[key] = own.get(key, Label(line["input"])).after(line)
            self._labels, self._state = labels, state
        return self._labels

    def add(self, target: Target, input: Any, **fields: Any) -> None:
        """Append a label. `fields` has `right`, `wrong` or both, and may have a `note`."""
        try:
            line = as_data({"version": VERSION, "step": str(target), "input": input, **fields})
        except NotData as error:
            raise UsageError(f"A label is kept as JSON, so its input and value must be data, not a {error}.") from None
        exact = stored_form(input, line["input"]).get("exact")
        if _typed_or_plain(exact, line["input"]) is not line["input"]:
            line["exact"] = exact
        own, key = self.read().get(target, {}), key_of(line["input"])
        label = own.get(key, Label(line["input"])).after(line)
        if label == own.get(key):  # nothing new, as when a `%flow label` cell runs again
            return
        text = json.dumps(line | {"at": datetime.now(UTC).isoformat(timespec="microseconds")}, ensure_ascii=False)
        if redact(text) != text:
            raise UsageError("The input or the value holds a key, which must not be committed. Take it out.")
        try:
            with self.path.open("ab+") as file:
                file.seek(max(file.tell() - 1, 0))
                start = b"" if file.read() in (b"", b"\n") else b"\n"  # an editor may have dropped the last newline
                file.write(start + text.encode(errors="backslashreplace") + b"\n")
        except OSError as error:
            raise UsageError(f"The label cannot be written to {self.path}: {error.strerror}.") from None
        self._labels, self._state = self._labels | {target: own | {key: label}}, state_of(self.path)

    def _lines(self) -> list[dict[str, Any]]:
        try:
            texts = self.path.read_bytes().splitlines()
        except OSError as error:
            raise UsageError(f"{self.path} cannot be read: {error.strerror}.") from None
        return [self._line(text, number) for number, text in enumerate(texts, 1) if text.strip()]

    def _line(self, text: bytes, number: int) -> dict[str, Any]:
        try:
            line = json.loads(text)
        except (ValueError, RecursionError):
            line = None
        match line:
            case {"version": int(version)} if version > VERSION:
                problem = f"has version {version}, which a newer flownb wrote. Upgrade flownb"
            case {"version": 1, "step": str(), "input": _, "at": str()} if line.keys() & {"right", "wrong"}:
                return dict(line)
            case _ if text.startswith((b"<<<<<<<", b"=======", b">>>>>>>")):
                problem = "marks a merge conflict. Delete the marks, and keep the lines of both sides"
            case _ if self.path.suffix != ".jsonl":
                problem = "is not a label. Labels are in FLOW.labels.jsonl, which the grid and `%flow label` write"
            case _:
                problem = "is not a label. Mend that line or delete it"
        raise UsageError(f"Line {number} of {self.path.name} {problem}; the file has not been changed.")
