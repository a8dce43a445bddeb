"""One model's jobs at its batch service, each noted in the recording so that none is submitted twice.

A note is a record that lists the keys which a job will answer. It is written before the job is submitted, under a tag
that the job carries too, so that the job can be found after a crash. The job's id is added afterwards. The note is
deleted once the answers are recorded, or the service says that it has none, but never because the service is down.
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
# Seconds that the service may take to list a job whose submission got no response.
_LISTED_WITHIN = 5.0
_MOST_OUTAGES = 3
# Seconds to keep trying to fetch an ended job's results. The batch then stops, and a later `map` picks the job up.
_COLLECTED_WITHIN = 600.0
# After a refusal for a full queue, the pause is as long as the queue has been full, within these bounds.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 5.0, 600.0
# Other people's jobs leave the queue within a day. A request that is still refused after that is too large for it.
_ROOM_WITHIN = 24 * 3600.0


class Jobs:
    def __init__(self, service: BatchService, replay: Replay, about: dict[str, Any]) -> None:
        assert replay.store is not None
        self.service, self._replay, self._store, self._about = service, replay, replay.store, about
        # By key: the requests that rows wait for, as lines of a job's file, and the results that have arrived.
        self.wanted: dict[str, bytes] = {}
        self.results: dict[str, Any] = {}
        # By job id: the job's note, and how many of its requests are done.
        self.running: dict[str, tuple[Record, int]] = {}
        self._ended: list[Record] = []
        # The keys whose results a row has taken.
        self._used: set[str] = set()
        self._used_lock = Lock()
        # The bytes to have queued at once. The service does not tell its cap, so this is halved at each refusal.
        self._queue_limit = inf
        self._full_since: float | None = None
        self._paused_until = -inf
        # By id: when the job was first seen to have ended.
        self._ended_at: dict[str, float] = {}
        self._outages = 0

    @property
    def is_queue_full(self) -> bool:
        return self._full_since is not None

    def line(self, key: str, request: Request) -> bytes:
        return self.service.line(digest(key), request)

    def advance(self) -> None:
        """Take the results of the jobs that have ended, and pick up or submit what is wanted."""
        try:
            for job in list(self.running):
                self._poll(job)
            if self._not_running() and monotonic() >= self._paused_until:
                with self._store.claim(JOB):
                    self._submit(self.still_to_submit())
            self._outages = 0
        except Unavailable:  # running jobs go on while the network is down, so keep polling
            self._outages += 1
            if not self.running and self._outages >= _MOST_OUTAGES:
                raise

    def still_to_submit(self) -> list[str]:
        """The wanted keys, less those that an earlier `map` or another process has submitted or recorded."""
        self._resume_noted_jobs()
        for key in self._not_running():
            if self._replay.recorded(self._store, key) is not None:
                del self.wanted[key]
        return self._not_running()

    def _not_running(self) -> list[str]:
        submitted = {key for note, _ in self.running.values() for key in note.answer["keys"]}
        return [key for key in self.wanted if key not in submitted]

    def _resume_noted_jobs(self) -> None:
        for note in list(self._store.records(JOB)):
            if note.answer.get("version") != VERSION or not isinstance(note.answer.get("keys"), list):
                raise self._store.damaged(f"the record {note.key} is not a job that this flownb knows")
            if self.wanted.keys().isdisjoint(note.answer["keys"]):
                continue
            job = note.answer.get("id") or self._find(note.key.removeprefix(JOB))
            if job is None:  # the submission never reached the service
                self._store.delete([note.key])
            elif job not in self.running:
                self._note_submitted(note, job)

    def _find(self, tag: str) -> str | None:
        if (job := self.service.find(tag)) is not None:
            return job
        sleep(_LISTED_WITHIN)
        return self.service.find(tag)

    def _submit(self, keys: list[str]) -> None:
        while part := keys[: self._next_job_size(keys)]:
            tag, lines, keys = uuid4().hex, [self.wanted[key] for key in part], keys[len(part) :]
            intent = {"version": VERSION, "state": "started", "keys": part, "bytes": sum(map(len, lines))}
            note = Record(JOB + tag, intent, self._about)
            self._store.put(note)
            try:
                job = self.service.submit(lines, tag)
            except RateLimited as error:
                self._wait_for_room(note, error)
                return
            except FlownbError as error:
                if not isinstance(error, Unavailable):  # it was refused, so there is nothing to look for
                    self._store.delete([note.key])
                raise
            self._note_submitted(note, job)

    def _wait_for_room(self, refused: Record, error: RateLimited) -> None:
        """The job may be too large, or others' jobs may fill the queue. So the next try is both smaller and later."""
        self._store.delete([refused.key])
        self._queue_limit, now = (self._queued + refused.answer["bytes"]) / 2, monotonic()
        if self._full_since is None:
            self._full_since = now
        waited = now - self._full_since
        if waited >= _ROOM_WITHIN and len(refused.answer["keys"]) == 1 and not self.running:
            raise Stopped(f"The service has had no room for even one request for a day. {describe(error)}") from None
        self._paused_until = now + min(max(waited, _SHORTEST_PAUSE), _LONGEST_PAUSE)

    def _next_job_size(self, keys: list[str]) -> int:
        """How many of these keys go in the next job: at least 1, or 0 to wait until a running job frees the queue."""
        free, size = self._queue_limit - self._queued, 0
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

    def _note_submitted(self, note: Record, job: str) -> None:
        note = replace(note, answer=note.answer | {"state": "submitted", "id": job})
        self._store.put(note)
        self.running[job] = note, 0

    def _poll(self, job: str) -> None:
        note, _ = self.running[job]
        if (done := self.service.progress(job)) is not None:
            self.running[job] = note, done
            return
        no_answer = ProviderError(
            f"The job {job} ended without an answer to this request. Map again to submit it anew."
        )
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
            results, no_answer = {}, error
        for key in note.answer["keys"]:
            self.results[key] = results.get(digest(key), no_answer)
            self.wanted.pop(key, None)
        self._queue_limit, self._full_since, self._paused_until = self._queue_limit * 2, None, -inf
        self._ended.append(self.running.pop(job)[0])

    def replies(self, requests: dict[str, Request]) -> list[Reply]:
        """The replies to these requests. Rows may ask for a result more than once, and only the first is charged."""
        with self._used_lock:
            unused = {key for key in requests if key not in self._used}
            self._used |= unused
        replies, failures = [], {}
        for key, request in requests.items():
            try:
                replies.append(self._reply(key, request, is_first=key in unused))
            except FlownbError as error:
                failures[key] = error
        if failures:
            with self._used_lock:  # a call that fails records nothing, so its other answers stay noted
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
        """Delete the notes of ended jobs, but keep the keys that no row has used, so a later `map` can fetch them."""
        while self._ended:
            note = self._ended.pop()
            if keys := [key for key in note.answer["keys"] if not self.is_used(key)]:
                self._store.put(replace(note, answer=note.answer | {"keys": keys}))
            else:
                self._store.delete([note.key])


def _discounted(reply: Reply) -> Reply:
    return replace(reply, usage=reply.usage and replace(reply.usage, service_tier=BATCH))
