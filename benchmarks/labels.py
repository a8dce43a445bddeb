"""One job in flownb, DSPy, LOTUS and Curator: label a table, run it again, and run it again after editing 1% of it.

To try one tool's first run at several concurrencies: python -m benchmarks.labels DSPy 16 64 256
"""

import compileall
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

from benchmarks.model_server import model_server, ticket, totals
from benchmarks.report import Figure, figures, table
from benchmarks.timing import table_rows

ROOT = Path(__file__).resolve().parents[1]
RUNS = FIRST, AGAIN, EDITED = "the first run", "again, from the cache", "after editing 1%"
# No telemetry, hosted viewer or download. LiteLLM and DSPy read their own copies of the price list.
OFFLINE = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "TELEMETRY_ENABLED": "false",
    "CURATOR_VIEWER": "false",
    "CURATOR_DISABLE_RICH_DISPLAY": "1",
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "PYTHON_DOTENV_DISABLED": "1",
}


class Tool(NamedTuple):
    package: str
    python: Path
    concurrency: int


class Measured(NamedTuple):
    version: str
    job_seconds: float
    process_seconds: float
    requests: int
    tokens: int
    megabytes: float
    wrong: int
    server_seconds: float


TOOLS = {
    "flownb": Tool("flownb", Path(sys.executable), 256),
    "DSPy": Tool("dspy", ROOT / ".tools/bench-dspy/bin/python", 256),
    "LOTUS": Tool("lotus-ai", ROOT / ".tools/bench-lotus/bin/python", 64),
    "Curator": Tool("bespokelabs-curator", ROOT / ".tools/bench-curator/bin/python", 256),
}


def report() -> str:
    rows = table_rows(10_000)
    compileall.compile_dir(ROOT / "flownb", quiet=1)  # the peers' bytecode is compiled when they are installed
    results = {}
    with model_server() as url:
        for name, tool in TOOLS.items():
            with tempfile.TemporaryDirectory() as folder:  # the tool's three runs share their cache
                results[name] = {run: measure(tool, url, Path(folder), rows, edited=run == EDITED) for run in RUNS}
    settings = (f"{name} {results[name][FIRST].version} at {tool.concurrency}" for name, tool in TOOLS.items())
    heading = f"{rows:,} texts. Versions and concurrency: {', '.join(settings)}."
    return "\n\n".join([heading, _details(results), figures(_rates(results, rows))])


def run_job(python: Path, module: str, arguments: list[str], url: str, folder: Path) -> Any:
    """Runs a job in a new process that has the folder as its home and none of the user's environment."""
    environment = {**OFFLINE, "OPENAI_BASE_URL": url, "OPENAI_API_KEY": "none"}
    environment |= {"HOME": str(folder), "PATH": os.defpath, "PYTHONPATH": str(ROOT)}
    command = [python, "-m", module, *arguments]
    process = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError(f"The job failed in {arguments[0]}:\n{process.stderr[-4000:]}")
    return json.loads((folder / "result.json").read_text())


def measure(tool: Tool, url: str, folder: Path, rows: int, edited: bool = False) -> Measured:
    tickets = [ticket(number, edited and number % 100 == 0) for number in range(rows)]
    (folder / "texts.json").write_text(json.dumps([text for text, _ in tickets]))
    before, started = totals(url), perf_counter()
    result = run_job(tool.python, "benchmarks.label_jobs", [tool.package, str(tool.concurrency)], url, folder)
    process_seconds, received = perf_counter() - started, totals(url) - before
    return Measured(
        version=result["version"],
        job_seconds=result["seconds"],
        process_seconds=process_seconds,
        requests=received["requests"],
        tokens=received["tokens"],
        megabytes=result["megabytes"],
        wrong=sum(given != right for given, (_, right) in zip(result["labels"], tickets, strict=True)),
        server_seconds=received["cpu"],
    )


def _details(results: dict[str, dict[str, Measured]]) -> str:
    heading = ["run", "tool", "the job", "the whole process", "requests", "prompt tokens", "peak memory"]
    rows = ([run, name, *_cells(runs[run])] for run in RUNS for name, runs in results.items())
    return table([*heading, "wrong labels", "the server's CPU"], rows)


def _cells(measured: Measured) -> list[str]:
    return [
        f"{measured.job_seconds:.2f} s",
        f"{measured.process_seconds:.1f} s",
        f"{measured.requests:,}",
        f"{measured.tokens:,}",
        f"{measured.megabytes:,.0f} MB",
        f"**{measured.wrong:,}**" if measured.wrong else "0",
        f"{measured.server_seconds:.1f} s",
    ]


def _rates(results: dict[str, dict[str, Measured]], rows: int) -> Iterator[Figure]:
    for run in RUNS:
        job_rates = {name: rows / runs[run].job_seconds for name, runs in results.items()}
        process_rates = {name: rows / runs[run].process_seconds for name, runs in results.items()}
        yield _beside_the_fastest(f"rows, {run}", job_rates, None if run == EDITED else ("at least", 2))
        yield _beside_the_fastest("the same, over the whole process", process_rates, None)


def _beside_the_fastest(what: str, rates: dict[str, float], target: tuple[str, float] | None) -> Figure:
    fastest = max((name for name in rates if name != "flownb"), key=rates.get)
    return Figure(what, rates["flownb"], "a second", (fastest, rates[fastest]), target)


def try_concurrencies(name: str, *concurrencies: str) -> None:
    with model_server() as url:
        for concurrency in concurrencies:
            with tempfile.TemporaryDirectory() as folder:
                tool = TOOLS[name]._replace(concurrency=int(concurrency))
                print(name, concurrency, measure(tool, url, Path(folder), table_rows(1000)), flush=True)


if __name__ == "__main__":
    try_concurrencies(*sys.argv[1:])
