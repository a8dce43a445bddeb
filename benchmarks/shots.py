"""Shots on Banking77 with a model that Ollama serves, beside DSPy's LabeledFewShot and KNNFewShot.

    python -m benchmarks.shots banking77/train.csv banking77/test.csv --server URL --dspy PYTHON

Without `--server`, it only scores the nearest label and times the picking. A stopped run resumes from `--folder`.
"""

import argparse
import csv
import json
import os
import random
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median
from time import process_time
from typing import NamedTuple
from urllib.parse import urlsplit

import numpy as np

from benchmarks.labels import OFFLINE, ROOT
from benchmarks.report import Figure, figures, table
from benchmarks.shot_jobs import K, Task
from benchmarks.timing import best
from flownb import Shots
from flownb.evaluation.intervals import mean_score, paired_difference

SEED = 0
INTENTS, LABELLED, ROWS = 20, 200, 100
Pairs = list[tuple[str, str]]

VARIANTS = {
    "flownb-none": "flownb, no shots",
    "flownb-words": "flownb, 5 shots",
    "flownb-schema": "flownb, 5 shots, with the intents only in the schema",
    "flownb-vectors": "flownb, 5 shots with `embed=`",
    "dspy-labeled": "DSPy, `LabeledFewShot`",
    "dspy-knn": "DSPy, `KNNFewShot`",
    "dspy-json": "DSPy, `KNNFewShot` with `JSONAdapter`",
}
NAMES = {**VARIANTS, "nearest": "the nearest label alone"}


class Measured(NamedTuple):
    answers: list[str | None]
    requests: int = 0
    tokens: int = 0


def read_pairs(path: Path) -> Pairs:
    with path.open(encoding="utf-8", newline="") as file:
        return [(" ".join(row["text"].split()), row["category"]) for row in csv.DictReader(file)]


def sample(train: Pairs, test: Pairs) -> tuple[list[str], Pairs, Pairs]:
    chance = random.Random(SEED)
    intents = sorted(chance.sample(sorted({intent for _, intent in train}), INTENTS))
    labelled = chance.sample([pair for pair in train if pair[1] in intents], LABELLED)
    seen = {text.casefold() for text, _ in labelled}
    others = [(text, intent) for text, intent in test if intent in intents and text.casefold() not in seen]
    return intents, labelled, chance.sample(others, ROWS)


@contextmanager
def relay(server: str, log: Path) -> Iterator[str]:
    """Passes requests on to the server and logs them, so that one count serves both tools and outlasts a restart."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = self.rfile.read(int(self.headers["Content-Length"]))
            connection = HTTPConnection(urlsplit(server).netloc)
            connection.request("POST", self.path, request, {"Content-Type": "application/json"})
            with connection.getresponse() as response:
                reply = response.read()
            if "embed" not in self.path and response.status == 200:
                with log.open("a") as file:
                    print(json.dumps({"request": json.loads(request), "reply": json.loads(reply)}), file=file)
            self.send_response(response.status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listening:
        threading.Thread(target=listening.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{listening.server_port}"
        finally:
            listening.shutdown()


def run(variant: str, task: Task, python: Path | str, server: str, folder: Path) -> Measured:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "task.json").write_text(json.dumps(task))
    log = folder / "requests.jsonl"
    with relay(server, log) as url:
        environment = {**OFFLINE, "HOME": str(folder), "PATH": os.defpath, "PYTHONPATH": str(ROOT), "OLLAMA_HOST": url}
        command = [python, "-m", "benchmarks.shot_jobs", *variant.split("-"), url]
        subprocess.run(command, cwd=folder, env=environment, stdout=sys.stderr, check=True)
    replies = [json.loads(line)["reply"] for line in log.read_text().splitlines()]
    return Measured(
        json.loads((folder / "result.json").read_text())["answers"], len(replies), sum(map(prompt_tokens, replies))
    )


def prompt_tokens(reply: dict) -> int:
    """Both of Ollama's APIs count the whole prompt, whatever part of it was in the server's cache."""
    return reply["usage"]["prompt_tokens"] if "usage" in reply else reply["prompt_eval_count"]


def accuracy(results: dict[str, Measured], rows: Pairs) -> str:
    scores = {name: scores_of(measured, rows) for name, measured in results.items()}
    heading = ["variant", "right", "95% interval", "no answer", "requests", "prompt tokens"]
    lines = [table(heading, ([NAMES[name], *cells(results[name], scores[name])] for name in results))]
    peer = max((name for name in results if name.startswith("dspy")), key=lambda name: scores[name].sum(), default=None)
    for name in results:
        if peer and name in ("flownb-words", "flownb-vectors"):
            gain, low, high = (100 * share for share in paired_difference(scores[name], scores[peer]))
            tokens = f"{results[name].tokens / results[peer].tokens:.2f} of its prompt tokens"
            lines.append(
                f"{NAMES[name]}, beside {NAMES[peer]}: {gain:+.0f} points ({low:+.0f} to {high:+.0f}), {tokens}"
            )
    return "\n\n".join(lines)


def scores_of(measured: Measured, rows: Pairs) -> np.ndarray:
    return np.array([answer == intent for answer, (_, intent) in zip(measured.answers, rows, strict=True)], float)


def cells(measured: Measured, scores: np.ndarray) -> list[str]:
    _, low, high = mean_score(scores)
    counts = (measured.answers.count(None), measured.requests, measured.tokens)
    return [f"{scores.sum():.0f}", f"{low:.0%} to {high:.0%}", *(f"{count:,}" for count in counts)]


def long_texts(pairs: Pairs, count: int) -> Pairs:
    chance = random.Random(SEED)
    return [(" ".join(text for text, _ in chance.sample(pairs, 80))[:2000], intent) for _, intent in pairs[:count]]


def picking(kind: str, examples: Pairs, rows: Pairs) -> Iterator[Figure]:
    started = process_time()
    shots = Shots(examples, k=K)
    shots.nearest(rows[0][0])
    yield Figure(f"indexing {len(examples):,} {kind}", process_time() - started, "s")
    # Each text is picked for once, so that no cache can answer.
    times = [best(partial(shots.nearest, text), rounds=1)[0] for text, _ in rows[1:]]
    yield Figure("picking among them, the median", median(times), "ms", target=("under", 5))
    yield Figure(f"the slowest of {len(times)}", max(times), "ms", target=("under", 5))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("train", type=Path, help="a CSV file with the columns text and category")
    parser.add_argument("test", type=Path, help="another, for the rows to classify")
    parser.add_argument("--server", help="Ollama's address, such as http://127.0.0.1:11434")
    parser.add_argument("--model", default="smollm2")
    parser.add_argument("--embedder", default="all-minilm")
    parser.add_argument("--dspy", type=Path, default=sys.executable, help="a Python that has dspy[numpy,openai]")
    parser.add_argument("--folder", type=Path, default="build/shots", help="where each variant keeps its cache and log")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    given = parser.parse_args()
    train, test = read_pairs(given.train), read_pairs(given.test)
    intents, labelled, rows = sample(train, test)
    task = Task(intents, labelled, [text for text, _ in rows], given.model, given.embedder)
    shots = Shots(labelled, k=K)
    results = {"nearest": Measured([shots.nearest(text)[0][1] for text in task.texts])}
    for variant in given.variants if given.server else ():
        python = given.dspy.absolute() if variant.startswith("dspy") else sys.executable
        results[variant] = run(variant, task, python, given.server, given.folder.absolute() / variant)
    print(accuracy(results, rows), end="\n\n", flush=True)
    short = picking("questions", train[:10_000], random.Random(SEED).sample(test, 201))
    long = picking("texts of 2,000 characters", long_texts(train, 10_000), long_texts(test, 201))
    print(figures([*short, *long]))


if __name__ == "__main__":
    main()
