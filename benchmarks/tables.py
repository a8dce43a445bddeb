"""What `flownb map` holds in memory as its table grows, and where the driver of a Dask cluster becomes the limit."""

import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from time import process_time

from benchmarks.report import Figure, figures
from benchmarks.timing import in_new_process, peak_megabytes
from flownb import Flow

PYTHON_STEPS = """
from flownb import Flow

flow = Flow("scale")
flow.step(lambda ctx: ctx.input["text"].upper(), name="loud")
flow.step(lambda ctx: len(ctx["loud"]) + int(ctx.input["id"]), name="size")
flow.step(lambda ctx: ctx["size"] % 2 == 0, name="even")
"""
RECORDED_CALLS = """
from flownb import Flow, Provider, Reply

class Canned(Provider):
    recording_key = "canned"

    def complete(self, request):
        return Reply("Your card is on its way.")

flow = Flow("scale", provider=Canned())
flow.prompt("reply", "Answer briefly: {{ input.text }}")
"""


def report() -> str:
    return figures([*streaming(1_000_000), *recorded(100_000), *the_driver()])


def streaming(rows: int) -> Iterator[Figure]:
    """Rates go by CPU time, and include reading and writing the files."""
    few, many = (in_new_process(_command, PYTHON_STEPS, size) for size in (rows // 10, rows))
    measure = f"`flownb map`, {rows:,} rows of three Python steps: peak memory"
    yield Figure(measure, many[1], "MB", target=("under", 300))
    yield Figure("", many[1], "MB", (f"{rows // 10:,} rows", few[1]), ("at most", 1.2))
    yield Figure("its rows", many[0], "a second")


def recorded(rows: int) -> Iterator[Figure]:
    few, many = (in_new_process(_command, RECORDED_CALLS, size) for size in (rows // 10, rows))
    measure = f"`flownb map`, {rows:,} recorded calls: peak memory"
    yield Figure(measure, many[1], "MB", (f"{rows // 10:,} calls", few[1]), ("at most", 1.2))


def the_driver(rows: int = 4000) -> Iterator[Figure]:
    """The driver is one Python process, so a second of its CPU bounds what any number of workers can ask of it."""
    import dask.dataframe as dd
    import pandas as pd
    from distributed import Client

    data = dd.from_pandas(pd.DataFrame({"id": range(rows), "text": [f"Ticket {n}" for n in range(rows)]}), 4)
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with Client(**options), tempfile.TemporaryDirectory() as folder:
        for measure, module in (("rows of Python steps", PYTHON_STEPS), ("recorded calls", RECORDED_CALLS)):
            flow, recording = _flow_in(module), Path(folder, "recording.db")
            flow.map(data.head(4, compute=False), recording=recording)
            started = process_time()
            assert flow.map(data, recording=recording, concurrency=64).stopped is None
            rate = rows / (process_time() - started)
            yield Figure(f"Dask: {measure} for a second of the driver's CPU, with the scheduler's", rate)


def _command(module: str, rows: int) -> tuple[float, float]:
    from flownb.cli import main

    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        Path("scale.py").write_text(module)
        with open("in.csv", "w") as file:
            file.write("id,text\n")
            file.writelines(f"{number},Where is my card? Ticket {number}\n" for number in range(rows))
        started = process_time()
        assert main(["map", "scale.py", "in.csv", "-o", "out.csv"]) == 0
        return rows / (process_time() - started), peak_megabytes()


def _flow_in(module: str) -> Flow:
    exec(module, namespace := {"__name__": "scale"})
    return namespace["flow"]


if __name__ == "__main__":  # for one size, such as `python -m benchmarks.tables 10_000_000`
    print(figures(streaming(int(sys.argv[1]))))
