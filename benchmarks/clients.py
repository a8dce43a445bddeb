"""What flownb adds to a call that a step makes with the OpenAI SDK. These are CPU times of the client's process."""

import asyncio
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from itertools import count
from pathlib import Path
from typing import Any

import openai

from benchmarks.model_server import MODEL
from benchmarks.report import Figure, figures
from benchmarks.timing import best
from flownb import Flow

ROOT = Path(__file__).resolve().parents[1]
CALLS = 20  # in a round


def report() -> str:
    with serving(0) as url, asyncio.Runner() as runner:
        client, async_client = (kind(base_url=url, api_key="none") for kind in (openai.OpenAI, openai.AsyncOpenAI))

        def ask(first: int) -> None:
            for request in requests(first):
                client.chat.completions.create(**request)

        def stream(first: int) -> None:
            for request in requests(first):
                list(client.chat.completions.create(**request, stream=True, stream_options={"include_usage": True}))

        async def ask_async(first: int) -> None:
            for request in requests(first):
                await async_client.chat.completions.create(**request)

        return figures(
            [
                *added("a call", ask),
                *added("an async call", lambda first: runner.run(ask_async(first), context=copy_context())),
                *added("a stream", stream),
            ]
        )


@contextmanager
def serving(delay: float) -> Iterator[str]:
    command = [sys.executable, "-m", "tests.support.server", "--delay", str(delay)]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout is not None
            yield process.stdout.readline().strip()
        finally:
            process.kill()


def requests(first: int) -> Iterator[dict[str, Any]]:
    for number in range(first, first + CALLS):
        yield {"model": MODEL, "messages": [{"role": "user", "content": f"Where is my card? Ticket {number}"}]}


def added(name: str, ask: Callable[[int], None]) -> Iterator[Figure]:
    flow = Flow("clients")
    flow.step(lambda ctx: ask(ctx.input), name="ask")
    assert len(flow.run(0).calls()) == CALLS
    new = count(step=CALLS)
    with tempfile.TemporaryDirectory() as folder:
        recording = Path(folder, "recording.db")
        rounds = best(lambda: ask(0), lambda: flow.run(0), lambda: flow.run(next(new), recording=recording), rounds=50)
    bare, caught, recorded = (seconds / CALLS for seconds in rounds)
    yield Figure(f"{name}, outside a step", bare, "µs")
    yield Figure("what catching it adds", caught - bare, "µs", target=("under", 500))
    yield Figure("what catching and recording it add", recorded - bare, "µs", target=("under", 500))
