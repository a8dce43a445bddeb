"""Made `deferred.jsonl`: a deferred call that is answered, and a job that is still to be picked up."""

import json

from flownb import Flow, Provider, Reply, Usage
from flownb.core.errors import Stopped


class Overnight(Provider):
    """Its jobs hold one request each, and a job's id is that request."""

    recording_key = "overnight"
    price = 1, 2
    most_requests, most_bytes = 1, 1000
    batch_service = property(lambda self: self)

    def complete(self, request):
        raise AssertionError("Nothing is sent live.")

    def line(self, id, request):
        return json.dumps({id: request.messages[-1]["content"]}).encode()

    def submit(self, lines, tag):
        return lines[0].decode()

    def progress(self, job):
        return None

    def results(self, job):
        return json.loads(job)

    def reply(self, request, result):
        return Reply(result.upper(), usage=Usage(10, 5, cache_write_tokens=4))


class Interrupted(Overnight):
    def progress(self, job):
        raise Stopped("Interrupted.")


def flow_with(provider):
    flow = Flow("deferred", provider=provider, recording="deferred.jsonl")
    flow.prompt("said", "{{ input }}")
    return flow


if __name__ == "__main__":
    flow_with(Overnight()).map(["answered"], defer=True)
    flow_with(Interrupted()).map(["waiting"], defer=True)
