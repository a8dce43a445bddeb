"""One model's jobs at its batch service, each noted in the recording so that none is submitted twice.

A note is written before its job is submitted, under a tag that the job carries too, and gets the job's id afterwards.
It lists the keys that the job will answer, and goes once their answers are recorded, or the service says that it has
none. A failure to ask the service never removes it.
"""

from __future__ import annotations

from dataclasses import replace
from math import inf
from threading import Lock
from time import monotonic, sleep
from typing import Any
from uuid import uuid4

from flownb.calls.prices import BATCH
from flownb.calls.replay import Replay
from flownb.core.calls import Reply, Request, Usage
from flownb.core.errors import FlownbError, ProviderError, RateLimited, Stopped, Unavailable, describe
from flownb.providers.batch_service import BatchService
from flownb.recording.keys import JOB
from flownb.recording.records import Record
from flownb.values.text import digest

VERSION = 1
# How long a job may take to be listed, when whoever submitted it did not hear back.
_LISTED_WITHIN = 5.0
_MOST_FAULTS = 3
# How long the results of a job that has ended are asked for, before the batch stops and leaves them to a later call.
_COLLECTED_WITHIN = 600.0
# After a refusal for a full queue, the pause is as long as the queue has been full, within these bounds.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 5.0, 600.0
# Other people's jobs leave the queue within a day. A request that is still refused after that is too large for it.
_ROOM_WITHIN = 24 * 3600.0


class Jobs:
    def __init__(self, service: BatchService, replay: Replay, about: dict[str, Any]) -> None:
        assert replay.store is not None
        self.service, self._replay, self._store, self._about = service, replay, replay.store, about
        # By key: the lines that rows wait for, and the results that have come.
        self.wanted: dict[str, bytes] = {}
        self.results: dict[str, Any] = {}
        # By id, with how many of their requests are done.
        self.running: dict[str, tuple[Record, int]] = {}
        self._ended: list[Record] = []
        self._used: set[str] = set()
        self._using = Lock()
        # The bytes that may be queued at once. Only a refusal tells of the cap on queued tokens, which others share.
        self._room = inf
        self._full_since: float | None = None
        self._paused_until = -inf
        # By id: when the job was first seen to have ended.
        self._ended_at: dict[str, float] = {}
        self._faults = 0

    @property
    def is_queue_full(self) -> bool:
        return self._full_since is not None

    def line(self, key: str, request: Request) -> bytes:
        return self.service.line(digest(key), request)

    def advance(self) -> None:
        """Take the results of the jobs that have ended, and pick up or submit what is wanted."""
        try:
            for job in list(self.running):
                self._ask_after(job)
            if self.unsubmitted() and monotonic() >= self._paused_until:
                with self._store.claim(JOB):
                    self._submit(self.unsubmitted(look=True))
            self._faults = 0
        except Unavailable:  # a job goes on without us, while the network is down
            self._faults += 1
            if not self.running and self._faults >= _MOST_FAULTS:
                raise

    def unsubmitted(self, *, look: bool = False) -> list[str]:
        """With `look`, after seeing what an earlier call, or another process, has submitted or recorded."""
        if look:
            self._pick_up()
            recorded = [key for key in self.unsubmitted() if self._replay.recorded(self._store, key) is not None]
            for key in recorded:
                del self.wanted[key]
        submitted = {key for note, _ in self.running.values() for key in note.answer["keys"]}
        return [key for key in self.wanted if key not in submitted]

    def _pick_up(self) -> None:
        for note in list(self._store.records(JOB)):
            if note.answer.get("version") != VERSION or not isinstance(note.answer.get("keys"), list):
                raise self._store.damaged(f"the record {note.key} is not a job that this flownb knows")
            if self.wanted.keys().isdisjoint(note.answer["keys"]):
                continue
            if (job := note.answer.get("id") or self._find(note.key.removeprefix(JOB))) is None:
                self._store.delete([note.key])
            elif job not in self.running:
                self._note(note, job)

    def _find(self, tag: str) -> str | None:
        if (job := self.service.find(tag)) is not None:
            return job
        sleep(_LISTED_WITHIN)
        return self.service.find(tag)

    def _submit(self, keys: list[str]) -> None:
        while part := keys[: self._fitting(keys)]:
            tag, lines, keys = uuid4().hex, [self.wanted[key] for key in part], keys[len(part) :]
            intent = {"version": VERSION, "state": "started", "keys": part, "bytes": sum(map(len, lines))}
            self._store.put(note := Record(JOB + tag, intent, self._about))
            try:
                job = self.service.submit(lines, tag)
            except RateLimited as error:
                self._wait_for_room(note, error)
                return
            except FlownbError as error:
                if not isinstance(error, Unavailable):  # it was refused, so there is nothing to look for
                    self._store.delete([note.key])
                raise
            self._note(note, job)

    def _wait_for_room(self, refused: Record, error: RateLimited) -> None:
        """The job may be too large, or others' jobs may fill the queue. So the next try is both smaller and later."""
        self._store.delete([refused.key])
        self._room, now = (self._queued + refused.answer["bytes"]) / 2, monotonic()
        if self._full_since is None:
            self._full_since = now
        waited = now - self._full_since
        if waited >= _ROOM_WITHIN and len(refused.answer["keys"]) == 1 and not self.running:
            raise Stopped(f"The service has had no room for even one request for a day. {describe(error)}") from None
        self._paused_until = now + min(max(waited, _SHORTEST_PAUSE), _LONGEST_PAUSE)

    def _fitting(self, keys: list[str]) -> int:
        """How many of these make the next job. One does at least, unless it is better to wait for room."""
        free, size = self._room - self._queued, 0
        for count, key in enumerate(keys[: self.service.most_requests]):
            size += len(self.wanted[key])
            if size > free and self.running:
                return 0
            if size > min(free, self.service.most_bytes):
                return max(count, 1)
        return min(len(keys), self.service.most_requests)

    @property
    def _queued(self) -> int:
        return sum(note.answer["bytes"] for note, _ in self.running.values())

    def _note(self, note: Record, job: str) -> None:
        self._store.put(note := replace(note, answer=note.answer | {"state": "submitted", "id": job}))
        self.running[job] = note, 0

    def _ask_after(self, job: str) -> None:
        note, _ = self.running[job]
        if (done := self.service.progress(job)) is not None:
            self.running[job] = note, done
            return
        lacking = ProviderError(f"The job {job} ended without an answer to this request. Map again to submit it anew.")
        try:
            results = self.service.results(job)
        except RateLimited as error:
            del self.running[job]
            self._wait_for_room(note, error)
            return
        except Unavailable as error:
            if monotonic() - self._ended_at.setdefault(job, monotonic()) < _COLLECTED_WITHIN:
                return
            raise Stopped(
                f"The job {job} has ended, but its results could not be fetched. {describe(error)} The job is kept: "
                "map again later to pick it up, or map without `defer` to pay for its requests again."
            ) from None
        except ProviderError as error:
            results, lacking = {}, error
        for key in note.answer["keys"]:
            self.results[key] = results.get(digest(key), lacking)
            self.wanted.pop(key, None)
        self._room, self._full_since, self._paused_until = self._room * 2, None, -inf
        self._ended.append(self.running.pop(job)[0])

    def replies(self, requests: dict[str, Request]) -> list[Reply]:
        """Only the first to ask pays. Others may ask too: rows share texts to embed, and no failure is recorded."""
        with self._using:
            unused = {key for key in requests if key not in self._used}
            self._used |= unused
        replies, failures = [], {}
        for key, request in requests.items():
            try:
                replies.append(self._reply(key, request, is_first=key in unused))
            except FlownbError as error:
                failures[key] = error
        if failures:
            with self._using:  # a call that fails records nothing, so its other answers stay noted
                self._used -= unused - failures.keys()
            raise next(iter(failures.values()))
        return replies

    def _reply(self, key: str, request: Request, *, is_first: bool) -> Reply:
        if isinstance(result := self.results[key], ProviderError):
            raise ProviderError(str(result))
        try:
            reply = self.service.reply(request, result)
        except ProviderError as error:
            error.reply = _discounted(error.reply) if error.reply and is_first else None
            raise
        return _discounted(reply if is_first else replace(reply, usage=Usage(0, 0)))

    def is_used(self, key: str) -> bool:
        return key in self._used or self._replay.recorded(self._store, key) is not None

    def forget_used(self) -> None:
        """Once the rows have had their results. What none of them asked for stays noted, for a later call."""
        while self._ended:
            note = self._ended.pop()
            if keys := [key for key in note.answer["keys"] if not self.is_used(key)]:
                self._store.put(replace(note, answer=note.answer | {"keys": keys}))
            else:
                self._store.delete([note.key])


def _discounted(reply: Reply) -> Reply:
    return replace(reply, usage=reply.usage and replace(reply.usage, service_tier=BATCH))
