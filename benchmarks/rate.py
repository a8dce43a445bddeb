"""The calls a second of a recorded `map`, beside the OpenAI SDK's async client on aiohttp. These are wall times."""

import asyncio
import tempfile
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter

import openai

from benchmarks.model_server import MODEL, model_server, ticket
from benchmarks.report import Figure, figures
from benchmarks.timing import best, table_rows
from flownb import Flow, OpenAIProvider


def report() -> str:
    with model_server() as url:
        return figures(_figures(url, table_rows(3000)))


def _figures(url: str, rows: int) -> Iterator[Figure]:
    our_rates = {}
    for concurrency in (64, 256):
        ours, sdk = rates(url, rows, concurrency)
        our_rates[concurrency] = ours
        measure = f"recorded calls of 50 ms, at concurrency {concurrency}"
        yield Figure(measure, ours, "a second", ("the async SDK on aiohttp", sdk), ("at least", 1))
    yield Figure("", our_rates[256], "a second", ("at concurrency 64", our_rates[64]), ("at least", 1))


def rates(url: str, rows: int, concurrency: int) -> list[float]:
    """flownb's rate and the SDK's. Each round has a new client, and flownb's has an empty recording."""
    texts, labels = zip(*map(ticket, range(rows)), strict=True)

    def with_flownb() -> None:
        flow = Flow("rate", provider=OpenAIProvider(MODEL, base_url=url, api_key="none"))
        flow.prompt("label", "Label this ticket: {{ input }}")
        with tempfile.TemporaryDirectory() as folder:
            batch = flow.map(list(texts), concurrency=concurrency, recording=Path(folder, "recording.db"))
            assert batch.usage.calls == rows and tuple(batch.frame["label"]) == labels, batch

    async def with_the_sdk() -> None:
        slots = asyncio.Semaphore(concurrency)
        client = openai.AsyncOpenAI(base_url=url, api_key="none", http_client=openai.DefaultAioHttpClient())

        async def ask(text: str) -> str:
            messages = [{"role": "user", "content": f"Label this ticket: {text}"}]
            async with slots:
                completion = await client.chat.completions.create(model=MODEL, messages=messages)
            return completion.choices[0].message.content

        async with client:
            assert tuple(await asyncio.gather(*map(ask, texts))) == labels

    times = best(with_flownb, lambda: asyncio.run(with_the_sdk()), rounds=3, clock=perf_counter)
    return [rows / seconds for seconds in times]
