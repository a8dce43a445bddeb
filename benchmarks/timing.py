"""The one way in which things are timed."""

import gc
import multiprocessing
import os
import resource
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from time import process_time
from typing import Any, TypeVar

T = TypeVar("T")


def best(*sides: Callable[[], object], rounds: int = 15, clock: Callable[[], float] = process_time) -> list[float]:
    """Each side's shortest time, in seconds. They take turns, so that a busy spell falls on all of them.

    CPU time hardly moves with other work on the machine. Pass `perf_counter` where waiting is what is measured.
    """
    times: list[list[float]] = [[] for _ in sides]
    for _ in range(rounds):
        for side, own in zip(sides, times, strict=True):
            gc.collect(1)  # so that no side pays for another's garbage
            started = clock()
            side()
            own.append(clock() - started)
    return [min(own) for own in times]


def table_rows(default: int) -> int:
    """The size of a section's table. `make bench BENCH_ROWS=200` sets it, for a quick trial."""
    return int(os.environ.get("BENCH_ROWS", default))


def in_new_process(function: Callable[..., T], *arguments: Any) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def peak_megabytes() -> float:
    status = Path("/proc/self/status")
    if status.exists():  # on Linux, getrusage starts from the peak of the parent process
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
