"""A scripted server on loopback, for Chat Completions, Responses, embeddings, and the APIs in vendors.py.

    server.say("A", {"qty": 3}, tool_call("add", a=1, b=2), status(429), drop())   # the next answers, in order
    server.answer = lambda request: request.prompt.upper()                         # once those have run out
    flow.run("x", provider=server.provider())                                      # or "openai:gpt-4o-mini"
    server.count, server.prompts, server.requests[0].body

answers.py lists what can be said, wire.py what a request offers, and rules.py what is refused. A refused request is
counted, and takes nothing from the script. `python -m tests.support.server` runs one as a process of its own.
"""

import argparse
import contextlib
import json
import socket
import sys
import threading
import time
import traceback
from collections import deque
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from tests.support import vendors, wire
from tests.support.answers import (
    Answer,
    Dropped,
    Events,
    Raw,
    as_answer,
    cut_off,
    drop,
    echo,
    events,
    filtered,
    no_credit,
    raw,
    refusal,
    reply,
    status,
    tool_call,
)
from tests.support.rules import BAD_KEY, UNKNOWN_MODEL, refuse

__all__ = [
    "BAD_KEY",
    "KEY",
    "MODEL",
    "UNKNOWN_MODEL",
    "Server",
    "cut_off",
    "drop",
    "echo",
    "events",
    "filtered",
    "no_credit",
    "raw",
    "refusal",
    "reply",
    "status",
    "tool_call",
]

KEY = "sk-test-0123456789abcdef"
MODEL = "gpt-4o-mini"  # has a price, and takes a temperature


class Server:
    """Serves inside a `with` block. `answer` runs on the request's own thread, so it may block."""

    def __init__(self, *, port=0, delay=0.0, answer=echo):
        self.answer = answer
        self.delay = delay  # seconds before each answer
        self.streams = True  # False: ignore `stream`, as some servers do
        self.requests = []
        self.peak = 0  # the most requests that were in progress at once
        self._in_progress = 0
        self._script = deque()
        self._lock = threading.Lock()
        self._listener = Listener(self, port)
        self.url = f"http://127.0.0.1:{self._listener.server_address[1]}/v1"

    def __enter__(self):
        threading.Thread(target=self._listener.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.close()

    def close(self):
        """Stop listening and end every connection, as if the service had gone away."""
        self._listener.shutdown()
        self._listener.server_close()
        for connection in self.connections:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    @property
    def count(self):
        return len(self.requests)

    @property
    def connections(self):
        """The sockets that are open now."""
        return set(self._listener.connections)

    @property
    def prompts(self):
        return [request.prompt for request in self.requests]

    def say(self, *answers):
        """Queue answers. One may be a function of the request."""
        self._script.extend(answers)

    def provider(self, model=MODEL, **options):
        from flownb import OpenAIProvider

        return OpenAIProvider(model, **{"base_url": self.url, "api_key": KEY, **options})

    def respond(self, request):
        with self._lock:
            self.requests.append(request)
            self._in_progress += 1
            self.peak = max(self.peak, self._in_progress)
        try:
            refused = request.refusal() if isinstance(request, vendors.AtVendor) else refuse(request)
            return refused or self._spell(request, self._next(request))
        except Exception:
            return status(400, f"The scripted server failed:\n{traceback.format_exc()}")
        finally:
            with self._lock:
                self._in_progress -= 1

    def _next(self, request):
        with self._lock:
            answer = self._script.popleft() if self._script else self.answer
        if self.delay:
            time.sleep(self.delay)
        return as_answer(answer(request) if callable(answer) else answer)

    def _spell(self, request, answer):
        if not isinstance(answer, Answer):
            return answer
        if isinstance(request, vendors.AtVendor):
            return request.spell(answer)
        if request.api == "embeddings":
            return Raw(wire.embeddings_body(request))
        if self.streams and request.body.get("stream"):
            return events(*(wire.chat_events if request.api == "chat" else wire.responses_events)(request, answer))
        return Raw((wire.chat_body if request.api == "chat" else wire.responses_body)(request, answer))


class Listener(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, script, port):
        super().__init__(("127.0.0.1", port), Handler)
        self.script = script
        self.connections = set()

    def process_request(self, request, client_address):
        self.connections.add(request)
        super().process_request(request, client_address)

    def close_request(self, request):
        self.connections.discard(request)
        super().close_request(request)

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), OSError):  # tests kill clients on purpose
            super().handle_error(request, client_address)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1  # headers and body leave in one packet

    def do_GET(self):
        """The counters, for a caller in another process."""
        self.send_body(Raw({"count": self.server.script.count, "peak": self.server.script.peak}))

    def do_POST(self):
        length = int(self.headers["Content-Length"])
        data = self.rfile.read(length)
        headers = {name.lower(): value for name, value in self.headers.items()}
        whole = len(data) == length
        match self.server.script.respond(vendors.received(self.path, headers, json.loads(data))) if whole else drop():
            case Dropped():
                self.close_connection = True
            case Events(items):
                self.send_events(items)
            case answer:
                self.send_body(answer)

    def send_body(self, answer):
        is_text = isinstance(answer.body, str)
        data = (answer.body if is_text else json.dumps(answer.body)).encode()
        kind = "text/html" if is_text else "application/json"
        self.send_head(answer.status, {"Content-Type": kind, "Content-Length": len(data), **answer.headers})
        self.wfile.write(data)

    def send_events(self, items):
        self.send_head(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        for item in items:
            if isinstance(item, Dropped):
                self.close_connection = True
                return
            data = item
            if not isinstance(item, bytes):
                data = f"data: {item if isinstance(item, str) else json.dumps(item)}\n\n".encode()
            self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
            self.wfile.flush()
        self.wfile.write(b"0\r\n\r\n")

    def send_head(self, number, headers):
        self.send_response_only(number)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *args):
        pass


def main():
    parser = argparse.ArgumentParser(description="Print a base URL and echo prompts there. GET gives the counters.")
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--delay", type=float, default=0.0, help="seconds before each answer")
    with Server(**vars(parser.parse_args())) as server, contextlib.suppress(KeyboardInterrupt):
        print(server.url, flush=True)
        threading.Event().wait()


if __name__ == "__main__":
    main()
