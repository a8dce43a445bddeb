"""A scripted hour of ordinary edits: the requests that each tool sends, and the results that it gets wrong."""

import os
import tempfile
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import NamedTuple

from jupyter_client.manager import start_new_kernel

from benchmarks.hour import notebooks
from benchmarks.hour.edits import CATEGORIES, EDITS, TICKETS, Version
from benchmarks.report import table
from tests.support.notebook import TIMEOUT, Kernel
from tests.support.server import KEY, Server, status

NOTEBOOKS = {
    "no cache": notebooks.uncached,
    "flownb": notebooks.flownb,
    "Hamilton, plain": notebooks.hamilton_plain,
    "Hamilton, careful": notebooks.hamilton_careful,
    "LangGraph, plain": notebooks.langgraph_plain,
    "LangGraph, careful": notebooks.langgraph_careful,
}


class Outcome(NamedTuple):
    requests: int
    # A ticket's category and reply, or None if it failed.
    results: list[tuple[str, str] | None]


def report() -> str:
    with ThreadPoolExecutor(len(NOTEBOOKS)) as pool:  # nothing here is timed
        hours = list(pool.map(lambda notebook: list(play(notebook)), NOTEBOOKS.values()))
    truth = hours[0]
    assert [outcome.results.count(None) for outcome in truth] == [len(edit.failing) for edit in EDITS]
    requests = [[outcome.requests for outcome in hour] for hour in hours]
    wrong = [[_differences(*pair) for pair in zip(hour, truth, strict=True)] for hour in hours[1:]]
    return "\n\n".join(
        [_counts("requests received", list(NOTEBOOKS), requests), _counts("wrong results", list(NOTEBOOKS)[1:], wrong)]
    )


def play(notebook: Callable[[Version], list[str]]) -> Iterator[Outcome]:
    """In a real kernel, with a server of its own. After an edit, the cells that changed run, and then the last."""
    with tempfile.TemporaryDirectory() as folder, Server() as server, ExitStack() as running:
        environment = {**os.environ, "OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": KEY}
        for edit in EDITS:
            if edit.new_kernel:
                running.close()
                kernel, ran = _start(folder, environment, running), []
            server.answer, before = _model(edit.failing), server.count
            cells = notebook(edit.version)
            for number, cell in enumerate(cells[:-1]):
                if cell not in ran:
                    kernel.run(cell, id=f"cell-{number}")
            kernel.run(f"tickets = {TICKETS[: edit.rows]}", cells[-1])
            ran = cells
            yield Outcome(server.count - before, kernel.value("results"))


def _start(folder: str, environment: dict[str, str], running: ExitStack) -> Kernel:
    options = ["--HistoryManager.enabled=False", "--log-level=ERROR"]
    manager, client = start_new_kernel(TIMEOUT, cwd=folder, env=environment, extra_arguments=options)
    running.callback(manager.shutdown_kernel, now=True)
    running.callback(client.stop_channels)
    return Kernel(manager, client)


def _model(failing: tuple[str, ...]) -> Callable[..., object]:
    """An answer depends on the whole prompt and the model's name, and on nothing else."""

    def answer(request):
        mark = zlib.crc32(f"{request.model} {request.prompt}".encode())
        if request.prompt.startswith("Reply"):
            return status(500) if any(order in request.prompt for order in failing) else f"We are on it ({mark})."
        category = next(name for name, words in CATEGORIES.items() if words in request.prompt)
        # One in five is misjudged, and one in four ends in the full stop that the first parser trips on.
        return ("Other" if mark % 5 == 0 else category.title()) + "." * (mark % 4 == 0)

    return answer


def _differences(outcome: Outcome, truth: Outcome) -> int:
    return sum(got != right for got, right in zip(outcome.results, truth.results, strict=True))


def _counts(what: str, names: list[str], columns: list[list[int]]) -> str:
    labels = [*(edit.name for edit in EDITS), "**the hour**"]
    rows = zip(labels, *([*(f"{n:,}" for n in column), f"**{sum(column):,}**"] for column in columns), strict=True)
    return table([what, *names], rows)
