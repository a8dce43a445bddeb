"""A chat completions server on loopback that labels support tickets or makes up summaries, and counts what it is sent.

The tests' server checks every request and has a thread for each connection, so it would take CPU from the client that
is being measured. This one does the least that it can, on one event loop, in a process of its own.
"""

import asyncio
import hashlib
import json
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from http.client import HTTPConnection
from time import process_time
from typing import Any
from urllib.parse import urlsplit

MODEL = "gpt-4o-mini"
DELAY = 0.05
LABELS = {"was charged twice": "billing", "has not arrived": "delivery", "is the wrong size": "returns"}
CHARACTERS_PER_TOKEN = 4
SUMMARY_LENGTH = 200

# Takes the messages' text and the answer's schema, and gives the answer.
Script = Callable[[str, dict[str, Any] | None], str]

_COMPLAINT = re.compile("|".join(LABELS))
_CONTENT_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
_HEADERS = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
_counts = Counter[str]()
_prompts: list[str] = []


def ticket(number: int, edited: bool = False) -> tuple[str, str]:
    """A ticket's text and its right label. An edit changes the label, so that a stale answer is a wrong one."""
    complaint, label = list(LABELS.items())[(number + 1 if edited else number) % len(LABELS)]
    return f"Hello, my order {100_000 + number} {complaint}. Could you look into it and write back today?", label


@contextmanager
def model_server(script: str = "labels") -> Iterator[str]:
    """Starts the server with one of `SCRIPTS`, and gives its base URL."""
    with subprocess.Popen([sys.executable, "-P", __file__, script], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


def totals(url: str) -> Counter[str]:
    """The server's `requests`, prompt `tokens` and `cpu` seconds so far."""
    return Counter(_get(url, "/totals"))


def take_prompts(url: str) -> list[str]:
    """The prompts that the server has been sent since they were last taken, each with its schema."""
    return _get(url, "/prompts")


def _get(url: str, path: str) -> Any:
    with closing(HTTPConnection(urlsplit(url).netloc)) as connection:
        connection.request("GET", path)
        return json.load(connection.getresponse())


def _label(prompt: str, schema: dict[str, Any] | None) -> str:
    complaint = _COMPLAINT.search(prompt)
    answer = LABELS[complaint[0]] if complaint else ""  # Curator first sends no messages, to read the rate limits
    if schema:
        [field] = schema["properties"]
        return json.dumps({field: answer})
    if "<label>" in prompt:  # DSPy's format
        return f"<label>\n{answer}\n</label>"
    return answer


def _summary(prompt: str, schema: dict[str, Any] | None) -> str:
    """A hash of the prompt, so that a changed request has a changed answer. Any other field is left empty."""
    summary = hashlib.shake_128(prompt.encode()).hexdigest(SUMMARY_LENGTH // 2)
    return json.dumps({**dict.fromkeys(schema["properties"], ""), "summary": summary}) if schema else summary


SCRIPTS: dict[str, Script] = {"labels": _label, "summaries": _summary}


def _completion(script: Script, request: dict[str, Any]) -> dict[str, Any]:
    prompt = "\n".join(_text(message["content"]) for message in request["messages"])
    schema = request.get("response_format", {}).get("json_schema", {}).get("schema")
    answer = script(prompt, schema)
    if schema:
        prompt += json.dumps(schema)  # a service bills the schema as part of the prompt
    _prompts.append(prompt)
    tokens_in, tokens_out = len(prompt) // CHARACTERS_PER_TOKEN, len(answer) // CHARACTERS_PER_TOKEN
    _counts.update(requests=1, tokens=tokens_in)
    return {
        "id": f"chatcmpl-{_counts['requests']}",
        "object": "chat.completion",
        "created": 1_700_000_000,
        "model": MODEL,
        "choices": [{"index": 0, "message": {"role": "assistant", "content": answer}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": tokens_in, "completion_tokens": tokens_out, "total_tokens": tokens_in + tokens_out},
    }


def _text(content: str | list[dict[str, str]]) -> str:
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


async def _serve_connection(script: Script, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        with suppress(asyncio.IncompleteReadError, ConnectionError):  # the client has closed the connection
            while True:
                headers = await reader.readuntil(b"\r\n\r\n")
                if headers.startswith(b"GET /totals "):
                    reply = {**_counts, "cpu": process_time()}
                elif headers.startswith(b"GET /prompts "):
                    reply = _prompts.copy()
                    _prompts.clear()
                else:
                    request = await reader.readexactly(int(_CONTENT_LENGTH.search(headers)[1]))
                    reply = _completion(script, json.loads(request))
                    await asyncio.sleep(DELAY)
                body = json.dumps(reply).encode()
                writer.write(_HEADERS % len(body) + body)
    finally:
        writer.close()


async def _serve(script: Script) -> None:
    server = await asyncio.start_server(partial(_serve_connection, script), "127.0.0.1", 0, backlog=2048)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_serve(SCRIPTS[sys.argv[1]]))
