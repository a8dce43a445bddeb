"""The Batch API: upload a file of requests, and download the files of results within a day."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import openai

from flownb.core.calls import Reply, Request, Usage
from flownb.core.errors import ProviderError, RateLimited, Stopped, Unavailable, UsageError, describe
from flownb.providers.failures import Json, ServiceSaid, excerpt, explain
from flownb.providers.openai import embeddings
from flownb.providers.openai.service import OpenAIService, explaining_bad_body, read_body, split_options

_ENDED = ("completed", "failed", "expired", "cancelled")
_QUEUE_IS_FULL = "token_limit_exceeded"
_TAG = "flownb"
# Azure holds only 500 uploads that never expire, and 14 days is the least that it accepts.
_UPLOAD_SECONDS = 14 * 24 * 3600


@dataclass
class Batches:
    service: OpenAIService
    path: str
    body: Callable[[Request], Json]
    read: Callable[[Request, Json], Reply]

    most_requests = 50_000
    most_bytes = 200_000_000

    def line(self, id: str, request: Request) -> bytes:
        with explaining_bad_body(self.service.model):
            body, _ = split_options(self.body(request))
            line = {"custom_id": id, "method": "POST", "url": f"/v1{self.path}", "body": body}
            return json.dumps(line, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode() + b"\n"

    def submit(self, lines: Sequence[bytes], tag: str) -> str:
        client = self.service.client
        with self._explaining_errors(UsageError(f"{self.service.endpoint} has no Batch API. Map without `defer`.")):
            client.batches.list(limit=1)  # check that the API exists before uploading any rows
            file = client.files.create(
                file=(f"flownb-{tag}.jsonl", b"".join(lines)),
                purpose="batch",
                expires_after={"anchor": "created_at", "seconds": _UPLOAD_SECONDS},
            )
            endpoint: Any = f"/v1{self.path}"
            create = client.with_options(max_retries=0).batches.create  # the first try may have gone through
            try:
                job = create(input_file_id=file.id, endpoint=endpoint, completion_window="24h", metadata={_TAG: tag})
            except openai.BadRequestError as error:
                if _QUEUE_IS_FULL in str(error.body):  # Azure refuses at once, where OpenAI lets the job fail
                    raise RateLimited(describe(self.service.explain(error))) from None
                raise
            return job.id

    def find(self, tag: str) -> str | None:
        with self._explaining_errors(UsageError(f"{self.service.endpoint} has no Batch API. Map without `defer`.")):
            jobs = self.service.client.batches.list(limit=100)
            return next((job.id for job in jobs if (job.metadata or {}).get(_TAG) == tag), None)

    def progress(self, job: str) -> int | None:
        state = self._state(job)
        if state.status in _ENDED:
            return None
        counts = state.request_counts
        return counts.completed + counts.failed if counts else 0

    def results(self, job: str) -> dict[str, Json]:
        state = self._state(job)
        files = [file for file in (state.error_file_id, state.output_file_id) if file]
        if state.status == "failed" and not files:
            errors = (state.errors.data or []) if state.errors else []
            kind = RateLimited if any(error.code == _QUEUE_IS_FULL for error in errors) else ProviderError
            raise kind(f"The job {job} failed: {excerpt(errors[0].message if errors else 'No reason was given.')}")
        answered = state.request_counts.completed if state.request_counts else 0
        if state.status == "completed" and not files:
            raise Unavailable(f"{self.service.endpoint} has not named the job's files yet.")
        answers = self._download(state.output_file_id)
        if answers is None:
            raise ProviderError(
                f"{self.service.endpoint} has deleted the results of the job {job}. Map again to submit it anew."
            )
        if len(answers) < answered:
            raise Unavailable(f"{self.service.endpoint} gave {len(answers)} of the job's {answered} answers.")
        return (self._download(state.error_file_id) or {}) | answers

    def _download(self, file: str | None) -> dict[str, Json] | None:
        """A file's results by id, or `None` if the service has neither its content nor a record of the file."""
        if not file:
            return {}
        files = self.service.client.files
        try:
            try:
                lines = files.content(file).content.splitlines()
            except openai.NotFoundError:
                try:
                    files.retrieve(file)
                except openai.NotFoundError:
                    return None
                raise
            return {result["custom_id"]: result for result in map(json.loads, filter(None, lines))}
        except openai.OpenAIError as error:
            failure = self.service.explain(error)
            if not isinstance(failure, ProviderError):  # such as a refused key, which stops the batch
                raise failure from None
            raise Unavailable(f"The download of {file} failed. {describe(failure)}") from None
        except (ValueError, KeyError, TypeError):
            raise Unavailable(f"The download of {file} is cut off, or is not a file of results.") from None

    def reply(self, request: Request, result: Json) -> Reply:
        response, service = result.get("response") or {}, self.service
        status, said = response.get("status_code"), result.get("error") or response.get("body")
        if status == 200:
            try:
                return read_body(response["body"], lambda body: self.read(request, body))
            except ServiceSaid as error:
                status, said = None, error.body
        raise explain(said, status, service.endpoint, service.model, service.key_setting)

    def _state(self, job: str) -> openai.types.Batch:
        advice = "Use a key of the project that submitted it, or map without `defer`."
        with self._explaining_errors(Stopped(f"{self.service.endpoint} does not know the job {job}. {advice}")):
            return self.service.client.batches.retrieve(job)

    @contextmanager
    def _explaining_errors(self, not_found: Exception) -> Iterator[None]:
        try:
            yield
        except openai.OpenAIError as error:
            failure = self.service.explain(error)
            if getattr(error, "status_code", None) in (404, 405, 501):
                raise not_found from None
            if isinstance(failure, (RateLimited, Unavailable)):
                raise Unavailable(describe(failure)) from None
            # A ProviderError would mean that the job itself has failed.
            if isinstance(failure, ProviderError):
                raise Stopped(describe(failure)) from None
            raise failure from None


def for_vectors(service: OpenAIService, params: Json) -> Batches:
    """Each request has one text, so the limit on a job's requests is also that on its texts."""

    def body(request: Request) -> Json:
        return embeddings.bodies(service.model, [request.messages[0]["content"]], params)[0]

    def read(request: Request, answer: Json) -> Reply:
        tokens = (answer.get("usage") or {}).get("prompt_tokens")
        return Reply(json.dumps([list(map(float, answer["data"][0]["embedding"]))]), usage=Usage(tokens, 0))

    return Batches(service, embeddings.PATH, body, read)
