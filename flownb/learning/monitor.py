"""Audits a student while it answers: a random few of the rows that it is sure of also go to the model.

Which rows are audited, and when the student stops, depend on the order in which rows arrive. So each choice is stored
in the recording, and a second run repeats those choices at any concurrency.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, replace
from threading import Condition
from typing import TYPE_CHECKING, Any, Literal

from flownb.calls.replay import Replay, SharedAnswers
from flownb.learning.drift import USUAL_SHARE, AuditSample, Detector
from flownb.recording.keys import AUDIT
from flownb.recording.records import Record
from flownb.values.text import digest

if TYPE_CHECKING:
    from flownb.recording.stores.store import Store

# `own`: the student answers. `waiting`: it will, unless the audits under way stop it. `audit`: the model is asked too,
# which ends in `agreed` or `differed`. `stopped`: the model answers, since the student has stopped.
Choice = Literal["own", "waiting", "audit", "agreed", "differed", "stopped"]

_VERSION = 1
# The student is far quicker than the model. At a high concurrency it would finish a table before any audit was back.
_MOST_UNDER_WAY = 8
_LOST_AFTER = 60  # seconds, since an audit whose Dask worker has died is never released


class Monitor:
    """In a Dask batch, only the driver's is used. `student` tells this student from every other."""

    def __init__(self, student: str, agree: float) -> None:
        self._student, self._detector = student, Detector(agree)
        self._key = f"{AUDIT}{_VERSION}:{student}"
        self._unrecorded = SharedAnswers()
        self._under_way: set[str] = set()
        self._lock = Condition()
        self.stopped = False

    def choose(self, replay: Replay, text: str, lead: float, may_wait: bool) -> Choice:
        """Decide who answers a row that the student is sure of, and that has no recorded answer."""
        key, notes = self._key_of(text), replay.store or self._unrecorded
        with self._lock:
            if not self._lock.wait_for(lambda: len(self._under_way) < _MOST_UNDER_WAY, _LOST_AFTER):
                self._under_way.clear()
            known = notes.get(key)
            if known is not None and known["choice"] != "waiting":
                return known["choice"]  # type: ignore[no-any-return]
            if replay.mode == "replay":
                return "own"
            self._catch_up(notes)
            draw = int(digest(key)[-8:], 16) / 16**8
            choice: Choice = "waiting" if may_wait else "own"
            sample = None
            if self.stopped:
                choice = "stopped"
            elif replay.reads_only:  # an estimate changes nothing
                choice = "audit" if draw < USUAL_SHARE else "own"
            elif known is None and (sample := self._detector.choose(lead, draw)):
                choice = "audit"
            if not replay.reads_only:
                notes.put(Record(key, {"choice": choice, "sample": sample}, {}))
            if sample is not None:
                self._under_way.add(key)
            return choice

    def release(self, replay: Replay, text: str) -> None:
        """An audit is no longer under way. If it got no answer, its row asks again when it next runs."""
        with self._lock:
            self._under_way.discard(self._key_of(text))
            self._lock.notify_all()

    def count_unsure(self, replay: Replay) -> None:
        """The promised agreement is over all rows, and a row that the model answers counts as agreeing."""
        if _may_write(replay):
            with self._lock:
                self._detector.count_row()

    def compare(self, replay: Replay, text: str, wrong: bool) -> Choice | None:
        """Count the model's answer to an audited row. Gives the row's choice, or `None` if this student made none."""
        key, notes = self._key_of(text), replay.store or self._unrecorded
        with self._lock:
            if (known := notes.get(key)) is None:
                return None
            self._catch_up(notes)
            if known["choice"] != "audit":
                return known["choice"]  # type: ignore[no-any-return]
            choice: Choice = "differed" if wrong else "agreed"
            if not _may_write(replay):
                return choice
            if not self.stopped:
                self._detector.add(AuditSample(*known["sample"]), wrong=wrong)
                notes.put(Record(self._key, asdict(self._detector) | {"leads": []}, {}))
                if self._detector.alarmed:
                    self.stopped, choice = True, "stopped"
                    notes.put(Record(f"{self._key}:stopped", {"rows": self._detector.rows}, {}))
            notes.put(Record(key, {"choice": choice}, {}))
            return choice

    def _catch_up(self, notes: Store | SharedAnswers) -> None:
        """Load the state that an earlier process, or another one that shares the recording, has stored."""
        self.stopped = self.stopped or notes.get(f"{self._key}:stopped") is not None
        if (saved := notes.get(self._key)) is not None and saved["rows"] > self._detector.rows:
            self._detector = replace(Detector(**saved), leads=self._detector.leads)

    def _key_of(self, text: str) -> str:
        return f"{self._key}:{digest(text)}"

    def fingerprint_parts(self, namespace: Mapping[str, Any]) -> tuple[Any, set[str]]:
        """Auditing makes no step stale."""
        return self._student, set()

    def __reduce__(self) -> tuple[Any, ...]:
        return Monitor, (self._student, self._detector.agree)


def _may_write(replay: Replay) -> bool:
    return replay.mode != "replay" and not replay.reads_only
