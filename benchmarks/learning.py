"""What a student pays for on Banking77, beside tracer-llm. The data set's own labels stand in for the model.

    OMP_NUM_THREADS=1 python -m benchmarks.learning banking77/train.csv banking77/test.csv --vectors minilm.npy --tracer

With `--drift`, a student learns 20 of the topics, and maps tables with and without other topics.

`--vectors` is where MiniLM's vectors are kept. Making them takes huggingface-hub, onnxruntime and tokenizers<0.23.
"""

import argparse
import csv
import json
import tempfile
import time
from pathlib import Path
from typing import Literal

import numpy as np

from flownb import Flow, LearnedProvider, Provider, Reply, Usage

AGREE = 0.95
MINILM = "Xenova/all-MiniLM-L6-v2"


class Authors(Provider):
    recording_key, price = "the authors' labels", (1, 1)

    def __init__(self, labels):
        self.labels, self.asked = labels, []

    def complete(self, request):
        self.asked.append(text := request.messages[-1]["content"])
        return Reply(json.dumps({"value": self.labels[text]}), usage=Usage(100, 5))


class Vectors:
    def __init__(self, texts, vectors):
        self.by_text = dict(zip(texts, vectors, strict=True))

    def embed(self, texts):
        return [self.by_text[text].tolist() for text in texts]


def minilm(texts):
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.no_padding()
    model = onnxruntime.InferenceSession(hf_hub_download(MINILM, "onnx/model.onnx"))
    for text in texts:
        ids = np.array([tokenizer.encode(text).ids])
        states = model.run(None, {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids})
        mean = states[0][0].mean(axis=0)
        yield mean / np.linalg.norm(mean)


def with_flownb(labels, table, new_rows, embed):
    model = Authors(labels)
    with tempfile.TemporaryDirectory() as folder:
        flow = Flow("banking", provider=model, recording=Path(folder, "recording.db"))
        flow.prompt("intent", "{{ input }}", output=Literal[tuple(sorted(set(labels.values())))])
        started = time.process_time()
        student = flow.learn(table, agree=AGREE, embed=embed)
        learned, before = time.process_time(), len(model.asked)
        batch = flow.map(new_rows or table, provider=student)
        mapped = time.process_time()
    paid = len(model.asked) - (before if new_rows else 0)
    agreed = np.mean([row.result == labels[row.input] for row in batch])
    seconds = f"{learned - started:.0f} s of CPU to learn, {mapped - learned:.0f} s to map"
    return f"paid {paid / len(batch):.1%}, agreed {agreed:.1%}, {seconds}; its share {student.share:.1%}"


def drift_tables(usual, new, labels, chance):
    """Tables of 1,600 rows of the topics that were learned, of which two have 400 rows of other topics too."""
    usual, new = (chance.permutation(rows)[:count].tolist() for rows, count in ((usual, 1600), (new, 400)))
    return {
        "no drift": usual,
        "no drift, sorted by topic": sorted(usual, key=labels.get),
        "a fifth new, shuffled": chance.permutation(usual + new).tolist(),
        "a fifth new, last": usual + sorted(new, key=labels.get),
    }


def with_drift(labels, table, seed, repeats):
    chance, model = np.random.default_rng(seed), Authors(labels)
    topics = sorted(set(labels.values()))
    learned = set(chance.permutation(topics)[:20])
    usual, new = ([text for text in table if (labels[text] in learned) == known] for known in (True, False))
    flow = Flow("banking", provider=model)
    flow.prompt("intent", "{{ input }}", output=Literal[tuple(topics)])
    with tempfile.TemporaryDirectory() as folder:
        flow.learn(usual[:1500], agree=AGREE, recording=Path(folder, "learn.db")).save(saved := Path(folder, "student"))
        for repeat in range(repeats):
            for name, rows in drift_tables(usual[1500:], new, labels, chance).items():
                student, recording = LearnedProvider.load(saved, model), Path(folder, f"{name} {repeat}.db")
                batch = flow.map(rows, provider=student, recording=recording, concurrency=1)
                notes = [row.to_frame().note[0] for row in batch]
                stop = next((position for position, note in enumerate(notes) if "has stopped" in note), None)
                audited = np.mean(["as an audit" in note for note in notes])
                agreed = np.mean([row.result == labels[row.input] for row in batch])
                print(f"seed {seed}, {name}: stopped at {stop}, audited {audited:.1%}, agreed {agreed:.1%}", flush=True)


def with_tracer(labels, table, vectors, traces, target):
    """It learns from rows that the model has answered already, so it is given the first of the shuffled table."""
    import tracer

    matrix, started = np.array(vectors.embed(table), np.float32), time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "traces.jsonl")
        path.write_text("".join(json.dumps({"input": text, "teacher": labels[text]}) + "\n" for text in table[:traces]))
        config = tracer.FitConfig(target, (target,), verbose=False, skip_candidates=("gbt",))
        if tracer.fit(path, folder, matrix[:traces], config).manifest.selected_method is None:
            return "no policy met its target"
        routed = tracer.load_router(folder).predict_batch(matrix[traces:])
    own = [
        (text, label) for text, label, ok in zip(table[traces:], routed["labels"], routed["handled"], strict=True) if ok
    ]
    wrong, seconds = sum(labels[text] != label for text, label in own), time.process_time() - started
    return f"paid {1 - len(own) / len(table):.1%}, agreed {1 - wrong / len(table):.1%}, {seconds:.0f} s of CPU"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path, help="CSV files with the columns text and category")
    parser.add_argument("--vectors", type=Path)
    parser.add_argument("--tracer", action="store_true", help="run tracer-llm on the vectors too")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="each shuffles the table")
    parser.add_argument("--hold-out", type=int, default=0, help="learn without so many rows, and map those alone")
    parser.add_argument("--drift", type=int, default=0, help="measure the running audit, on so many tables a seed")
    given = parser.parse_args()
    rows = [row for path in given.files for row in csv.DictReader(path.read_text("utf-8").splitlines(keepends=True))]
    texts = [" ".join(row["text"].split()) for row in rows]
    labels, vectors = {text: row["category"] for text, row in zip(texts, rows, strict=True)}, None
    if given.vectors:
        if not given.vectors.exists():
            np.save(given.vectors, list(minilm(texts)))
        vectors = Vectors(texts, np.load(given.vectors))
    for seed in given.seeds:
        table = [texts[at] for at in np.random.default_rng(seed).permutation(len(texts))]
        if given.drift:
            with_drift(labels, table, seed, given.drift)
            continue
        result = with_flownb(labels, table[given.hold_out :], table[: given.hold_out], vectors)
        print(f"seed {seed}, flownb: {result}", flush=True)
        # Its target is for its own answers alone, which is stricter than ours, so it gets an easier one too.
        for traces, target in [(n, t) for n in (1500, 3000) for t in (AGREE, 0.93)] if given.tracer else ():
            result = with_tracer(labels, table, vectors, traces, target)
            print(f"seed {seed}, tracer-llm, {traces} traces, target {target}: {result}", flush=True)


if __name__ == "__main__":
    main()
