"""The summary job in each tool. benchmarks/summaries.py runs this in the tool's own environment.

A job takes rows with a `text` and a `category`, and the tool's settings for the size of a request. It returns each
category's summary, and keeps its cache under the working directory.
"""

import json
import os
import sys
from importlib.metadata import version
from pathlib import Path

import pandas as pd

from benchmarks.label_jobs import UNLIMITED, import_lotus, use_local_vocabulary
from benchmarks.model_server import MODEL

Rows = list[dict[str, str]]

INSTRUCTION = "Summarise these:"
THREADS = 16


def flownb_job(rows: Rows, size: int) -> dict[str, str]:
    from flownb import Flow, OpenAIProvider

    flow = Flow("intents", provider=OpenAIProvider(MODEL))
    flow.prompt("summary", INSTRUCTION + " {{ items }}", fold=lambda ctx: ctx.input["rows"], size=size)
    batch = flow.map(pd.DataFrame(rows).groupby("category"), column="text", recording="recording.db")
    return batch.frame["summary"].to_dict()


def lotus_job(rows: Rows, context: int) -> dict[str, str]:
    lotus = import_lotus()
    from lotus.cache import CacheConfig, CacheFactory, CacheType

    cache = CacheFactory.create_cache(CacheConfig(CacheType.SQLITE, max_size=UNLIMITED))
    model = lotus.models.LM(MODEL, cache=cache, api_base=os.environ["OPENAI_BASE_URL"])
    # The limit is in characters. Counting tokens, LOTUS would need a margin, and would send more requests.
    model.count_tokens = len
    model.max_ctx_len = context + model.max_tokens
    lotus.settings.configure(lm=model, enable_cache=True)
    summaries = pd.DataFrame(rows).sem_agg(INSTRUCTION + " {text}", group_by=["category"])
    return summaries.set_index("category")["_output"].to_dict()


def docetl_job(rows: Rows, fold_batch_size: int, merge_batch_size: int | None = None) -> dict[str, str]:
    import docetl

    texts = "{% for row in inputs %}\n{{ row.text }}{% endfor %}"
    merging = {}
    if merge_batch_size:
        merging = {
            "merge_prompt": INSTRUCTION + "{% for output in outputs %}\n{{ output.summary }}{% endfor %}",
            "merge_batch_size": merge_batch_size,
            # DocETL plans by these times. With them no batch waits for another's answer, so its cache serves the most.
            "fold_time": 1000,
            "merge_time": 1,
        }
    summaries = docetl.from_list(rows).reduce(
        reduce_key="category",
        model=MODEL,
        prompt=INSTRUCTION + texts,
        fold_prompt=INSTRUCTION + "\n{{ output.summary }}" + texts,
        fold_batch_size=fold_batch_size,
        output={"schema": {"summary": "string"}, "mode": "structured_output"},  # shorter than its tool call
        litellm_completion_kwargs={"api_base": os.environ["OPENAI_BASE_URL"]},
        **merging,
    )
    return {row["category"]: row["summary"] for row in summaries.collect(max_threads=THREADS)}


JOBS = {"flownb": flownb_job, "lotus-ai": lotus_job, "docetl": docetl_job}


def main(package: str, settings: str) -> None:
    use_local_vocabulary()
    summaries = JOBS[package](json.loads(Path("rows.json").read_text()), **json.loads(settings))
    Path("result.json").write_text(json.dumps({"summaries": summaries, "version": version(package)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
