"""What a batch costs beside a bare thread pool and LangGraph's batch, and how it grows. These are wall times."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from time import perf_counter, sleep

import openai
import pandas as pd

from benchmarks.report import Figure, figures
from benchmarks.timing import best, in_new_process, peak_megabytes
from flownb import Flow, OpenAIProvider

ROOT = Path(__file__).resolve().parents[1]
MODEL = "gpt-4o-mini"


def report() -> str:
    return figures([*against_a_pool(), *chain(*map(against_the_sdk, (16, 64, 256))), *growth()])


def against_a_pool(rows: int = 1000, seconds: float = 0.05, concurrency: int = 64) -> Iterator[Figure]:
    """`map` with a step that sleeps, frame included."""
    from benchmarks.peers import langgraph_batch  # here, so that the processes whose memory is measured load no peer

    flow = Flow("sleep")
    flow.step(lambda ctx: sleep(seconds), name="nap")

    def bare() -> None:
        with ThreadPoolExecutor(concurrency) as pool:
            list(pool.map(lambda _: sleep(seconds), range(rows)))

    with tempfile.TemporaryDirectory() as folder:
        recording = Path(folder, "recording.db")
        ours, pool, langgraph = best(
            lambda: flow.map(range(rows), concurrency=concurrency, recording=recording).frame,
            bare,
            langgraph_batch(rows, seconds, concurrency),
            rounds=3,
            clock=perf_counter,
        )
    measure = f"{rows:,} rows of a {seconds * 1000:.0f} ms step, at concurrency {concurrency}"
    yield Figure(measure, ours, "ms", ("a bare thread pool", pool), ("at most", 1.1))
    yield Figure("", ours, "ms", ("LangGraph's `batch`", langgraph))


def against_the_sdk(concurrency: int, rows: int = 1000, delay: float = 0.05) -> Iterator[Figure]:
    """Through HTTP, with a new recording each round."""
    texts = [f"Where is my card? Ticket {number}" for number in range(rows)]
    with serving(delay) as url, openai.OpenAI(base_url=url, api_key="none") as client:
        flow = Flow("http", provider=OpenAIProvider(MODEL, base_url=url, api_key="none"))
        flow.prompt("reply", "Answer briefly: {{ input }}")

        def mapped() -> None:
            with tempfile.TemporaryDirectory() as folder:
                batch = flow.map(texts, concurrency=concurrency, recording=Path(folder, "recording.db"))
                assert batch.usage.calls == len(batch.frame) == rows, batch

        def ask(text: str) -> object:
            messages = [{"role": "user", "content": f"Answer briefly: {text}"}]
            return client.chat.completions.create(model=MODEL, messages=messages)

        def bare() -> None:
            with ThreadPoolExecutor(concurrency) as pool:
                list(pool.map(ask, texts))

        ours, theirs = best(mapped, bare, rounds=9, clock=perf_counter)
        our_cpu, their_cpu = best(mapped, bare, rounds=3)
    measure = f"recorded calls of {delay * 1000:.0f} ms over HTTP, at concurrency {concurrency}"
    yield Figure(measure, rows / ours, "a second", ("the SDK in a thread pool", rows / theirs), ("at least", 1))
    yield Figure("the CPU time of one", our_cpu / rows, "µs", ("the SDK", their_cpu / rows), ("at most", 1))


def growth() -> Iterator[Figure]:
    small, large = (min(in_new_process(_at_scale, rows) for _ in range(3)) for rows in (10_000, 100_000))
    yield Figure("100,000 rows of three Python steps", large[0], "s", ("10,000 rows", small[0]), ("at most", 12))
    yield Figure("the memory that they add", large[1], "MB", ("10,000 rows", small[1]), ("at most", 12))
    seconds, _, megabytes = in_new_process(_at_scale, 1_000_000)
    yield Figure("a million rows", seconds, "s")
    yield Figure("the peak memory of that process", megabytes, "MB", target=("at most", 2048))


def _at_scale(rows: int) -> tuple[float, float, float]:
    """Three Python steps over a DataFrame: seconds, megabytes added, and megabytes in all."""
    flow = Flow("scale")
    flow.step(lambda ctx: ctx.input["text"].upper(), name="loud")
    flow.step(lambda ctx: len(ctx["loud"]) + ctx.input["id"], name="size")
    flow.step(lambda ctx: ctx["size"] % 2 == 0, name="even")
    data = pd.DataFrame({"id": range(rows), "text": [f"Where is my card? Ticket {number}" for number in range(rows)]})
    with tempfile.TemporaryDirectory() as folder:
        recording = Path(folder, "recording.db")
        len(flow.map(data.head(), recording=recording).frame)  # loads what is imported on first use
        before, started = peak_megabytes(), perf_counter()
        assert flow.map(data, recording=recording).frame["flow_error"].isna().all()
    return perf_counter() - started, peak_megabytes() - before, peak_megabytes()


@contextmanager
def serving(delay: float) -> Iterator[str]:
    command = [sys.executable, "-m", "tests.support.server", "--delay", str(delay)]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout is not None
            yield process.stdout.readline().strip()
        finally:
            process.kill()
