"""What a batch costs beside a bare thread pool and LangGraph's batch, and how it grows. These are wall times."""

import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import perf_counter, sleep

import pandas as pd

from benchmarks.report import Figure, figures
from benchmarks.timing import best, in_new_process, peak_megabytes
from flownb import Flow


def report() -> str:
    return figures([*against_a_pool(), *growth()])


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
