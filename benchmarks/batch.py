"""What a batch costs beside a bare thread pool, and how it grows: `python -m benchmarks.batch`.

The ratios are of wall time, each side's best of several rounds, so run this on a quiet machine.
"""

import argparse
import multiprocessing
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter, sleep

import openai
import pandas as pd

from flownb import Flow, OpenAIProvider

ROOT = Path(__file__).resolve().parents[1]
MODEL = "gpt-4o-mini"
ROUNDS = 5


def time_against_a_pool(rows: int = 1000, seconds: float = 0.05, concurrency: int = 64) -> float:
    """The time of `map` with a step that sleeps, frame included, over that of a bare thread pool."""
    flow = Flow("sleep")
    flow.step(lambda ctx: sleep(seconds), name="nap")

    def bare() -> None:
        with ThreadPoolExecutor(concurrency) as pool:
            list(pool.map(lambda _: sleep(seconds), range(rows)))

    with tempfile.TemporaryDirectory() as folder:
        recording = Path(folder, "recording.db")
        ours, theirs = _best(lambda: flow.map(range(rows), concurrency=concurrency, recording=recording).frame, bare)
    return ours / theirs


def throughput_against_the_sdk(rows: int = 1000, delay: float = 0.05, concurrency: int = 16) -> float:
    """Rows a second through HTTP with the recording on, over the requests a second of the SDK in a thread pool."""
    texts = [f"Where is my card? Ticket {number}" for number in range(rows)]
    with _server(delay) as url, openai.OpenAI(base_url=url, api_key="none") as client:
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

        ours, theirs = _best(mapped, bare, rounds=3)
    return theirs / ours


def at_scale(rows: int) -> tuple[float, float, float]:
    """Three Python steps over a DataFrame, in a new process: seconds, megabytes added, and megabytes in all."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_at_scale, rows).result()


def _at_scale(rows: int) -> tuple[float, float, float]:
    flow = Flow("scale")
    flow.step(lambda ctx: ctx.input["text"].upper(), name="loud")
    flow.step(lambda ctx: len(ctx["loud"]) + ctx.input["id"], name="size")
    flow.step(lambda ctx: ctx["size"] % 2 == 0, name="even")
    data = pd.DataFrame({"id": range(rows), "text": [f"Where is my card? Ticket {number}" for number in range(rows)]})
    with tempfile.TemporaryDirectory() as folder:
        recording = Path(folder, "recording.db")
        len(flow.map(data.head(), recording=recording).frame)  # loads what is imported on first use
        before, started = _peak_megabytes(), perf_counter()
        assert flow.map(data, recording=recording).frame["flow_error"].isna().all()
    return perf_counter() - started, _peak_megabytes() - before, _peak_megabytes()


def _peak_megabytes() -> float:
    status = Path("/proc/self/status")
    if status.exists():  # on Linux, getrusage starts from the peak of the parent process
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def _best(*sides: Callable[[], object], rounds: int = ROUNDS) -> list[float]:
    """Each side's shortest time. They take turns, so that a busy spell falls on both."""
    times: list[list[float]] = [[] for _ in sides]
    for _ in range(rounds):
        for side, own in zip(sides, times, strict=True):
            started = perf_counter()
            side()
            own.append(perf_counter() - started)
    return [min(own) for own in times]


@contextmanager
def _server(delay: float) -> Iterator[str]:
    command = [sys.executable, "-m", "tests.support.server", "--delay", str(delay)]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout is not None
            yield process.stdout.readline().strip()
        finally:
            process.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="leave out the million rows")
    quick = parser.parse_args().quick
    print(f"1,000 rows of 50 ms at concurrency 64: {time_against_a_pool():.2f} times a thread pool (at most 1.1)")
    for concurrency in (16, 64):
        share = throughput_against_the_sdk(concurrency=concurrency)
        print(f"HTTP and recording, 50 ms replies, concurrency {concurrency}: {share:.0%} of the SDK (at least 90%)")
    small, large = (min(at_scale(rows) for _ in range(3)) for rows in (10_000, 100_000))
    print(
        f"10,000 to 100,000 rows: time {small[0]:.2f} to {large[0]:.2f} s, {large[0] / small[0]:.1f}-fold (at most 12)"
    )
    print(f"  memory added {small[1]:.0f} to {large[1]:.0f} MB, {large[1] / small[1]:.1f}-fold (at most 12)")
    if not quick:
        seconds, _, megabytes = at_scale(1_000_000)
        print(f"1,000,000 rows: {seconds:.0f} s, {megabytes:,.0f} MB for the whole process (at most 2,048)")


if __name__ == "__main__":
    main()
