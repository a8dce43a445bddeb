"""Reads and writes a labels file. Each line says that a value is right or wrong for one input at one step.

Lines are only appended, so two copies merge by keeping all lines. A line's timestamp is also its id. Each line lists
those that it replaces, which tells a correction from the labels of two people who did not see each other's.
"""

from __future__ import annotations

import json
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime
from functools import reduce
from itertools import permutations
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

from flownb.batch.results.target import Target
from flownb.core.errors import UsageError
from flownb.core.system.files import MERGE_MARKERS, FileState, state_of
from flownb.core.system.secrets import redact
from flownb.core.trail import NOTHING
from flownb.evaluation.matching import matches
from flownb.values.packing import Unreadable, unpack
from flownb.values.stored import stored_form
from flownb.values.text import NotData, as_data, digest, text_or_type

VERSION = 2

Line = dict[str, Any]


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
    # Labels that were made independently and contradict each other, the earliest first.
    conflict: tuple[Label, ...] = ()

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

    def after(self, line: Line) -> Label:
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


def _in_order(lines: list[Line]) -> list[Line]:
    """By time, but always after the lines that they replace, since two people's clocks may differ."""
    waiting, ordered = sorted(lines, key=lambda line: line["at"]), []
    while waiting:
        ready = (line for line in waiting if not any(other["at"] in line.get("replaces", ()) for other in waiting))
        ordered.append(next(ready, waiting[0]))
        waiting.remove(ordered[-1])
    return ordered


def _replaces(line: Line, other: Line) -> bool:
    if "replaces" in line:
        return other["at"] in line["replaces"]
    return "replaces" not in other and other["at"] < line["at"]  # version 1 has only the time


def _in_force(lines: list[Line]) -> list[Line]:
    undone = {line["undoes"] for line in lines if "undoes" in line}
    return _in_order([line for line in lines if "undoes" not in line and line["at"] not in undone])


def _combined(lines: list[Line]) -> Label:
    return reduce(Label.after, lines, Label(lines[0]["input"]))


def _label_of(lines: list[Line]) -> Label:
    """The label that the lines of one input at one step make, with any conflict among them."""
    latest = [line for line in lines if not any(_replaces(other, line) for other in lines)]
    # The label as each of those lines' authors left it.
    sides = [_combined([other for other in lines if other is line or _replaces(line, other)]) for line in latest]
    sides = [side for side in sides if side.right is not NOTHING or side.wrong]
    has_conflict = any(_contradicts(one, other) for one, other in permutations(sides, 2))
    return _combined(lines)._replace(conflict=tuple(sides) if has_conflict else ())


def _contradicts(one: Label, other: Label) -> bool:
    if one.right is NOTHING:
        return False
    return one.right in other.wrong or (other.right is not NOTHING and one.right != other.right)


def _typed_or_plain(exact: Any, data: Any) -> Any:
    """The unpacked input if it agrees with the plain data, or else that data. User classes are not rebuilt here."""
    with suppress(Unreadable):
        if exact and as_data(value := unpack(exact, lambda *_: None), for_key=True) == data:
            return value
    return data


def key_of(input: Any) -> str:
    return digest(as_data(input, text_or_type, for_key=True))


class Labels:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = Lock()  # a panel saves labels on a thread of its own
        self._state: FileState | None = None
        self._labels: dict[Target, dict[str, Label]] = {}
        self._history: defaultdict[tuple[Target, str], list[Line]] = defaultdict(list)

    def read(self) -> dict[Target, dict[str, Label]]:
        """For each target, its labels by the key of their input. A target's dict is replaced whenever it changes."""
        with self._lock:
            if (state := state_of(self.path)) != self._state:
                lines = self._lines() if state else []
                self._labels, self._history = {}, defaultdict(list)
                self._apply(sorted(lines, key=lambda line: line["at"]))
                self._state = state
            return self._labels

    def _apply(self, lines: list[Line]) -> None:
        changed: defaultdict[Target, dict[str, list[Line]]] = defaultdict(dict)
        for line in lines:
            target, key = Target.named(line["step"]), key_of(line["input"])
            self._history[target, key].append(line)
            changed[target][key] = self._history[target, key]
        labels = dict(self._labels)
        for target, histories in changed.items():
            own = labels[target] = dict(labels.get(target, {}))
            for key, history in histories.items():
                if in_force := _in_force(history):
                    own[key] = _label_of(in_force)
                else:
                    own.pop(key, None)
        self._labels = {target: own for target, own in labels.items() if own}

    def add(self, target: Target, input: Any, **fields: Any) -> Line | None:
        """Append a line with any of `right`, `wrong` and `note`, and return it. Does nothing if it is not new."""
        try:
            line = {"version": VERSION, "step": str(target), "input": as_data(input, for_key=True), **as_data(fields)}
        except NotData as error:
            raise UsageError(f"A label is kept as JSON, so its input and value must be data, not a {error}.") from None
        exact = stored_form(input, line["input"]).get("exact")
        if _typed_or_plain(exact, line["input"]) is not line["input"]:
            line["exact"] = exact
        own, key = self.read().get(target, {}), key_of(line["input"])
        if key in own and own[key].after(line) == own[key]:  # as when a `%flow label` cell runs again
            return None
        # A note alone replaces no label, so it settles no conflict.
        earlier = _in_force(self._history[target, key]) if fields.keys() & {"right", "wrong"} else []
        return self._append(line | {"replaces": [old["at"] for old in earlier]})

    def undo(self, line: Line) -> None:
        """Append a line that cancels one which `add` returned."""
        self.read()
        self._append({"version": VERSION, "step": line["step"], "input": line["input"], "undoes": line["at"]})

    def _append(self, line: Line) -> Line:
        line = line | {"at": datetime.now(UTC).isoformat(timespec="microseconds")}
        text = json.dumps(line, ensure_ascii=False)
        if redact(text) != text:
            raise UsageError("The input or the value holds a key, which must not be committed. Take it out.")
        try:
            with self.path.open("ab+") as file:
                file.seek(max(file.tell() - 1, 0))
                start = b"" if file.read() in (b"", b"\n") else b"\n"  # an editor may have dropped the last newline
                file.write(start + text.encode(errors="backslashreplace") + b"\n")
        except OSError as error:
            raise UsageError(f"The label cannot be written to {self.path}: {error.strerror}.") from None
        with self._lock:
            self._apply([line])
            self._state = state_of(self.path)
        return line

    def _lines(self) -> list[Line]:
        try:
            texts = self.path.read_bytes().splitlines()
        except OSError as error:
            raise UsageError(f"{self.path} cannot be read: {error.strerror}.") from None
        return [self._line(text, number) for number, text in enumerate(texts, 1) if text.strip()]

    def _line(self, text: bytes, number: int) -> Line:
        try:
            line = json.loads(text)
        except (ValueError, RecursionError):
            line = None
        match line:
            case {"version": int(version)} if version > VERSION:
                problem = f"has version {version}, which a newer flownb wrote. Upgrade flownb"
            case {"version": 1, "step": str(), "input": _, "at": str()} if line.keys() & {"right", "wrong"}:
                return dict(line)
            case {"version": 2, "step": str(), "input": _, "at": str(), "undoes": str()}:
                return dict(line)
            case {"version": 2, "step": str(), "input": _, "at": str(), "replaces": list()} if "undoes" not in line:
                return dict(line)
            case _ if text.startswith(MERGE_MARKERS):
                problem = "marks a merge conflict. Delete the marks, and keep the lines of both sides"
            case _ if self.path.suffix != ".jsonl":
                problem = "is not a label. Labels are in FLOW.labels.jsonl, which the grid and `%flow label` write"
            case _:
                problem = "is not a label. Mend that line or delete it"
        raise UsageError(f"Line {number} of {self.path.name} {problem}; the file has not been changed.")
