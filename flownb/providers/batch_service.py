"""What a provider offers, as its `batch_service`, so that a batch can be deferred."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from flownb.core.calls import Reply, Request


class BatchService(Protocol):
    """Answers many requests later, as one job. Whatever raises Unavailable is asked again."""

    # In one job.
    most_requests: int
    most_bytes: int

    def line(self, id: str, request: Request) -> bytes:
        """A request as a job holds it."""

    def submit(self, lines: Sequence[bytes], tag: str) -> str:
        """Start a job, with no second try, and give its id. RateLimited means that the queue has no room."""

    def find(self, tag: str) -> str | None:
        """The id of the job that was submitted with this tag, if any was."""

    def progress(self, job: str) -> int | None:
        """How many of its requests are done, or `None` once it has ended."""

    def results(self, job: str) -> Mapping[str, Any]:
        """By the requests' ids. The job is forgotten after RateLimited, which means that the queue had no room, and
        after a plain ProviderError, which means that the job failed or that its results are gone for good.
        """

    def reply(self, request: Request, result: Any) -> Reply:
        """What `complete` would have given or raised."""
