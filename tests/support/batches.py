"""The scripted server with OpenAI's Files and Batch APIs. A job's requests are answered as live ones would be.

server.jobs[0].lines, server.sizes    # what was submitted
server.live                           # the number of requests that were sent outside any job
server.hold = True                    # jobs stay in progress
server.on_create = lambda job: ...    # after a job exists, before the client hears of it. It may give an answer
job.end("expired", finished=3)
"""

import json
import threading
from dataclasses import dataclass, field
from email import message_from_bytes
from itertools import count
from urllib.parse import parse_qs, urlsplit

from tests.support.answers import Dropped, Raw, status
from tests.support.server import Handler, Server
from tests.support.wire import Received

EXPIRED = {"code": "batch_expired", "message": "The completion window ended before this request ran."}


@dataclass
class Job:
    server: "BatchServer"
    lines: list
    state: dict
    asked_after: int = 0
    headers: dict = field(default_factory=dict)

    @property
    def tokens(self):
        return sum(len(json.dumps(line["body"])) // 4 for line in self.lines)

    def fail(self, code, message):
        self.state |= {"status": "failed", "errors": {"object": "list", "data": [{"code": code, "message": message}]}}

    def end(self, ending="completed", finished=None):
        output, errors = [], []
        for at, line in enumerate(self.lines):
            result = {"id": f"batch_req_{at}", "custom_id": line["custom_id"], "response": None, "error": None}
            if finished is None or at < finished:
                answer = self.server.respond(Received(line["url"], self.headers, line["body"]))
                self.server.in_jobs += 1
                result["response"] = {"status_code": answer.status, "request_id": f"req_{at}", "body": answer.body}
                (output if answer.status == 200 else errors).append(result)
            elif ending == "expired":
                errors.append(result | {"error": EXPIRED})
        self.state["request_counts"] |= {"completed": len(output), "failed": len(errors)}
        for name, results in (("output_file_id", output), ("error_file_id", errors)):
            if results:  # in no promised order
                self.state[name] = self.server.keep("".join(json.dumps(one) + "\n" for one in reversed(results)))
        self.state["status"] = ending


class BatchServer(Server):
    def __init__(self, **options):
        super().__init__(**options)
        self._listener.RequestHandlerClass = BatchHandler
        self.files, self.jobs, self.in_jobs = {}, [], 0
        self.hold = False
        # As Azure does: a job that the queue has no room for is refused when it is created.
        self.fails_fast = False
        self.expiries = []
        self.most_requests, self.most_bytes, self.most_queued = 50_000, 200_000_000, float("inf")
        self.on_create = self.on_request = lambda *arguments: None
        self._busy, self._numbers = threading.RLock(), count()

    @property
    def sizes(self):
        return [len(job.lines) for job in self.jobs if job.state["status"] != "failed"]

    @property
    def live(self):
        return self.count - self.in_jobs

    def keep(self, content):
        self.files[name := f"file-{next(self._numbers)}"] = content
        return name

    def route(self, method, url, headers, data):
        path, query = urlsplit(url).path.split("/")[2:], parse_qs(urlsplit(url).query)
        with self._busy:
            if answer := self.on_request(method, path):
                return answer
            match method, path:
                case "POST", ["files"]:
                    return self._upload(headers, data)
                case "GET", ["files", name, "content"] if name in self.files:
                    return Raw(self.files[name])
                case "GET", ["files", name] if name in self.files:
                    return Raw({"id": name, "object": "file"})
                case "POST", ["batches"]:
                    return self._create(headers, json.loads(data))
                case "GET", ["batches"]:
                    return self._list(query.get("after", [None])[0], min(int(query["limit"][0]), 2))
                case "GET", ["batches", name] if job := next((j for j in self.jobs if j.state["id"] == name), None):
                    job.asked_after += 1
                    if job.state["status"] == "in_progress" and job.asked_after > 1 and not self.hold:
                        job.end()
                    return Raw(job.state)
        return status(404, "No such object.")

    def _upload(self, headers, data):
        form = message_from_bytes(f"Content-Type: {headers['content-type']}\r\n\r\n".encode() + data).get_payload()
        parts = {part.get_param("name", header="content-disposition"): part for part in form}
        content = parts["file"].get_payload(decode=True)
        if parts["purpose"].get_payload() != "batch" or not parts["file"].get_filename().endswith(".jsonl"):
            return status(400, "Invalid file format for Batch API. Must be .jsonl")
        if len(content) > self.most_bytes:
            return status(413, "The file is too large.")
        self.expiries.append("expires_after[seconds]" in parts and int(parts["expires_after[seconds]"].get_payload()))
        return Raw({"id": self.keep(content), "object": "file", "purpose": "batch"})

    def _create(self, headers, body):
        lines = [json.loads(line) for line in self.files[body["input_file_id"]].splitlines()]
        counts = {"total": len(lines), "completed": 0, "failed": 0}
        state = {"id": f"batch_{len(self.jobs)}", "object": "batch", "status": "in_progress", "request_counts": counts}
        self.jobs.append(job := Job(self, lines, body | state, headers=headers))
        queued = sum(one.tokens for one in self.jobs if one.state["status"] == "in_progress")
        rules = {
            "too_many_requests": len(lines) > self.most_requests,
            "duplicate_custom_id": len({line["custom_id"] for line in lines}) < len(lines),
            "invalid_custom_id": any(len(line["custom_id"]) > 64 for line in lines),
            "mismatched_model": len({line["body"]["model"] for line in lines}) > 1,
            "mismatched_endpoint": any(line["url"] != body["endpoint"] or line["method"] != "POST" for line in lines),
            "invalid_window": body["completion_window"] != "24h",
            "token_limit_exceeded": queued > self.most_queued,
        }
        if code := next((code for code, broken in rules.items() if broken), None):
            job.fail(code, f"Refused: {code}.")
        if code == "token_limit_exceeded" and self.fails_fast:
            self.jobs.pop()
            return status(400, "The number of enqueued tokens has surpassed the configured limit.", code=code)
        return self.on_create(job) or Raw(job.state | {"status": "validating", "errors": None})

    def _list(self, after, limit):
        states = [job.state for job in reversed(self.jobs)]
        start = 0 if after is None else [state["id"] for state in states].index(after) + 1
        return Raw({"object": "list", "data": states[start : start + limit], "has_more": start + limit < len(states)})


class BatchHandler(Handler):
    def do_GET(self):
        self.route(b"")

    def do_POST(self):
        if self.path.startswith(("/v1/files", "/v1/batches")):
            self.route(self.rfile.read(int(self.headers["Content-Length"])))
        else:
            super().do_POST()

    def route(self, data):
        headers = {name.lower(): value for name, value in self.headers.items()}
        answer = self.server.script.route(self.command, self.path, headers, data)
        if isinstance(answer, Dropped):
            self.close_connection = True
        else:
            self.send_body(answer)
