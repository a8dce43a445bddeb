"""What a provider offers, as its `batch_service`, so that a batch can be deferred."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from flownb.core.calls import Reply, Request


class BatchService(Protocol):
    """Answers many requests later, as one job. A method that raises Unavailable is retried."""

    # The limits of one job.
    most_requests: int
    most_bytes: int

    def line(self, id: str, request: Request) -> bytes:
        """Serialise a request for `submit`."""

    def submit(self, lines: Sequence[bytes], tag: str) -> str:
        """Start a job, without retrying, and return its id. RateLimited means that the queue has no room."""

    def find(self, tag: str) -> str | None:
        """The id of the job that was submitted with this tag, if any was."""

    def progress(self, job: str) -> int | None:
        """How many of the job's requests are done, or `None` once the job has ended."""

    def results(self, job: str) -> Mapping[str, Any]:
        """The results of a finished job, by request id.

        Two errors make the caller forget the job: RateLimited (the queue had no room), and a plain ProviderError
        (the job failed, or its results were deleted).
        """

    def reply(self, request: Request, result: Any) -> Reply:
        """Turn a result into the reply, or the error, that `complete` would have given."""
