"""A summary of each of Banking77's intents in flownb, LOTUS and DocETL: the requests at first, and after 1% more rows.

No tool may send a request that is longer than the limit, and each has the largest settings that keep to it.
"""

import argparse
import csv
import json
import random
import shutil
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from benchmarks.labels import ROOT, run_job
from benchmarks.model_server import CHARACTERS_PER_TOKEN, SUMMARY_LENGTH, model_server, take_prompts
from benchmarks.report import Figure, figures, table
from benchmarks.summary_jobs import Rows

LIMITS = 2000, 4000
RUNS = FIRST, APPENDED, INSERTED = "the first run", "1% appended", "1% inserted"
PYTHONS = {
    "flownb": Path(sys.executable),
    "lotus-ai": ROOT / ".tools/bench-lotus/bin/python",
    "docetl": ROOT / ".tools/bench-docetl/bin/python",
}
HANDICAPPED = "flownb, with LOTUS's room"

Tables = dict[str, Rows]


class Setup(NamedTuple):
    package: str
    settings: dict[str, int]


class Sent(NamedTuple):
    version: str
    prompts: list[str]


Results = dict[str, dict[str, Sent]]


def tables_of(rows: Rows) -> Tables:
    """The first table lacks a random 1% of the rows. The others have those at the end, or back in their places."""
    late = set(random.Random(0).sample(range(len(rows)), len(rows) // 100))
    first = [row for position, row in enumerate(rows) if position not in late]
    return {FIRST: first, APPENDED: first + [rows[position] for position in sorted(late)], INSERTED: rows}


def setups(limit: int, tables: Tables, url: str) -> dict[str, Setup]:
    def room(package: str, texts: int = 1, **settings: int) -> int:
        return limit - _wording(url, package, texts, **settings)

    folding = room("docetl", texts=2, fold_batch_size=1)  # its schema is longer for a group of several batches
    merging = room("docetl", fold_batch_size=1, merge_batch_size=2)
    carried = SUMMARY_LENGTH + len("\n")
    return {
        "flownb": Setup("flownb", {"size": room("flownb", size=len('[""]')) + len('[""]')}),
        HANDICAPPED: Setup("flownb", {"size": room("lotus-ai", context=max(LIMITS))}),
        # LOTUS counts its template's placeholder, which it does not send.
        "LOTUS": Setup("lotus-ai", {"context": limit + len("{{docs_str}}")}),
        "DocETL": Setup("docetl", {"fold_batch_size": _largest_batch(tables, folding, carried)}),
        "DocETL, merging": Setup(
            "docetl",
            {"fold_batch_size": _largest_batch(tables, merging, 0), "merge_batch_size": (merging + 1) // carried},
        ),
    }


@cache
def _wording(url: str, package: str, texts: int, **settings: int) -> int:
    """The length of a tool's shortest request for a group of empty texts."""
    rows = [{"text": "", "category": "none"}] * texts
    with tempfile.TemporaryDirectory() as folder:
        return min(map(len, send(Setup(package, settings), rows, url, Path(folder)).prompts))


def _largest_batch(tables: Tables, room: int, carried: int) -> int:
    """DocETL's batch is a number of rows. Each batch after a group's first has `carried` characters of summary too."""
    groups = defaultdict(list)
    for run, rows in tables.items():
        for row in rows:
            groups[run, row["category"]].append(row["text"])

    def fits(count: int) -> bool:
        return all(
            len("\n".join(texts[start : start + count])) + (carried if start else 0) <= room
            for texts in groups.values()
            for start in range(0, len(texts), count)
        )

    return max(filter(fits, range(1, max(map(len, groups.values())) + 1)))


def send(setup: Setup, rows: Rows, url: str, folder: Path) -> Sent:
    """Runs the job once, with the cache that is in the folder."""
    (folder / "rows.json").write_text(json.dumps(rows))
    arguments = [setup.package, json.dumps(setup.settings)]
    result = run_job(PYTHONS[setup.package], "benchmarks.summary_jobs", arguments, url, folder)
    lengths = {category: len(summary or "") for category, summary in result["summaries"].items()}
    if lengths != {row["category"]: SUMMARY_LENGTH for row in rows}:
        raise RuntimeError(f"{setup} did not give the server's summary for every group.")
    return Sent(result["version"], take_prompts(url))


def measure(setup: Setup, limit: int, tables: Tables, url: str) -> dict[str, Sent]:
    """Each later run starts from a copy of the first run's cache."""
    sent = {}
    with tempfile.TemporaryDirectory() as folder:
        for run, rows in tables.items():
            home = Path(folder, run)
            if run == FIRST:
                home.mkdir()
            else:
                shutil.copytree(Path(folder, FIRST), home)
            sent[run] = send(setup, rows, url, home)
            _check(f"{setup}, {run}", sent[FIRST].prompts + sent[run].prompts, rows, limit)
    return sent


def _check(what: str, prompts: list[str], rows: Rows, limit: int) -> None:
    longest = max(map(len, prompts))
    if longest > limit:
        raise RuntimeError(f"{what}: a request has {longest:,} characters, and the limit is {limit:,}.")
    received = "\0".join(prompts)
    for row in rows:
        if row["text"] not in received and json.dumps(row["text"], ensure_ascii=False) not in received:
            raise RuntimeError(f"{what}: the server was never sent {row['text']!r}.")


def _details(chosen: dict[str, Setup], results: Results) -> str:
    rows = []
    for name, runs in results.items():
        settings = ", ".join(f"`{setting}={value}`" for setting, value in chosen[name].settings.items())
        longest = max(len(prompt) for sent in runs.values() for prompt in sent.prompts)
        counts = (f"{len(sent.prompts):,} ({_tokens(sent):,})" for sent in runs.values())
        rows.append([name, settings, f"{longest:,}", *counts])
    return table(["tool", "settings", "longest request", *RUNS], rows)


def _tokens(sent: Sent) -> int:
    return sum(len(prompt) // CHARACTERS_PER_TOKEN for prompt in sent.prompts)


def _targets(results: Results) -> Iterator[Figure]:
    for run in RUNS:
        requests = {name: len(runs[run].prompts) for name, runs in results.items()}
        docetl = min("DocETL", "DocETL, merging", key=requests.get)
        target = "at most", 1 if run == FIRST else 0.5
        for peer in "LOTUS", docetl:
            yield Figure(f"requests, {run}", requests["flownb"], "", (peer, requests[peer]), target)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.summaries", description=__doc__)
    parser.add_argument("data", type=Path, help="Banking77's train.csv, with the columns `text` and `category`")
    with parser.parse_args().data.open(newline="", encoding="utf-8") as file:
        tables = tables_of(list(csv.DictReader(file)))
    added = tables[APPENDED][len(tables[FIRST]) :]
    print(f"{len(tables[FIRST]):,} rows, then {len(added)} more in {len({row['category'] for row in added})} groups.")
    with model_server("summaries") as url:
        for limit in LIMITS:
            chosen = setups(limit, tables, url)
            results = {name: measure(setup, limit, tables, url) for name, setup in chosen.items()}
            print(f"\nRequests (and prompt tokens) at a limit of {limit:,} characters:\n")
            print(_details(chosen, results), figures(_targets(results)), sep="\n\n", flush=True)
    versions = {chosen[name].package: runs[FIRST].version for name, runs in results.items()}
    print(f"\nVersions: {', '.join(f'{package} {version}' for package, version in versions.items())}.")


if __name__ == "__main__":
    main()
