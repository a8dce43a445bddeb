"""The labelling job as each tool's user would write it. benchmarks/labels.py runs this in the tool's own environment.

Each function imports its tool and returns the job, so that the job can be timed without the imports. A job takes texts
and returns their labels, and keeps its cache in the working directory.
"""

import asyncio
import json
import os
import sys
import sysconfig
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from time import perf_counter
from types import ModuleType, SimpleNamespace
from typing import Literal

from benchmarks.model_server import MODEL
from benchmarks.timing import peak_megabytes

Job = Callable[[list[str]], list[str]]
Label = Literal["billing", "delivery", "returns"]

QUESTION = "Is this ticket about billing, delivery or returns?"
UNLIMITED = 10**12


def flownb_job(concurrency: int) -> Job:
    import pandas as pd

    from flownb import Flow, OpenAIProvider

    def job(texts: list[str]) -> list[str]:
        flow = Flow("tickets", provider=OpenAIProvider(MODEL), recording="recording.db")
        flow.prompt("label", QUESTION + " {{ input }}", output=Label)
        return list(flow.map(pd.DataFrame({"text": texts}), column="text", concurrency=concurrency).frame["label"])

    return job


def dspy_job(concurrency: int) -> Job:
    import dspy

    class Classify(dspy.Signature):
        text: str = dspy.InputField()
        label: Label = dspy.OutputField()

    async def label_all(texts: list[str]) -> list[str]:
        classify, slots = dspy.Predict(Classify.with_instructions(QUESTION)), asyncio.Semaphore(concurrency)

        async def label(text: str) -> str:
            async with slots:
                return (await classify.acall(text=text)).label

        return await asyncio.gather(*map(label, texts))

    def job(texts: list[str]) -> list[str]:
        model = dspy.LM(f"openai/{MODEL}", model_type="chat", api_base=os.environ["OPENAI_BASE_URL"])
        dspy.configure(lm=model, disable_history=True)
        return asyncio.run(label_all(texts))

    return job


def import_lotus() -> ModuleType:
    # LOTUS imports these for its local embedding models, which the job does not use. They take gigabytes to install.
    sys.modules["torch"] = SimpleNamespace()
    sys.modules["sentence_transformers"] = SimpleNamespace(CrossEncoder=None, SentenceTransformer=None)
    import lotus

    return lotus


def lotus_job(concurrency: int) -> Job:
    lotus = import_lotus()
    import pandas as pd
    from lotus.cache import CacheConfig, CacheFactory, CacheType

    def job(texts: list[str]) -> list[str]:
        cache = CacheFactory.create_cache(CacheConfig(CacheType.SQLITE, max_size=UNLIMITED))
        model = lotus.models.LM(MODEL, max_batch_size=concurrency, cache=cache, api_base=os.environ["OPENAI_BASE_URL"])
        lotus.settings.configure(lm=model, enable_cache=True)
        return list(pd.DataFrame({"text": texts}).sem_map(QUESTION + " Answer in one word. {text}")["_map"])

    return job


def curator_job(concurrency: int) -> Job:
    from bespokelabs import curator
    from datasets import Dataset
    from pydantic import BaseModel

    class Answer(BaseModel):
        label: Label

    class Classify(curator.LLM):
        response_format = Answer

        def prompt(self, row: dict) -> str:
            return f"{QUESTION} {row['text']}"

        def parse(self, row: dict, response: Answer) -> dict:
            return {"label": response.label}

    def job(texts: list[str]) -> list[str]:
        limits = {
            "max_concurrent_requests": concurrency,
            "max_requests_per_minute": UNLIMITED,
            "max_tokens_per_minute": UNLIMITED,
        }
        classify = Classify(model_name=MODEL, backend="openai", backend_params=limits)
        return list(classify(Dataset.from_dict({"text": texts})).dataset["label"])

    return job


JOBS = {"flownb": flownb_job, "dspy": dspy_job, "lotus-ai": lotus_job, "bespokelabs-curator": curator_job}


def use_local_vocabulary() -> None:
    # Otherwise tiktoken downloads its vocabulary. LiteLLM, which LOTUS, Curator and DocETL install, ships a copy.
    os.environ["TIKTOKEN_CACHE_DIR"] = str(Path(sysconfig.get_path("purelib"), "litellm/litellm_core_utils/tokenizers"))


def main(package: str, concurrency: str) -> None:
    use_local_vocabulary()
    job, texts = JOBS[package](int(concurrency)), json.loads(Path("texts.json").read_text())
    started = perf_counter()
    labels = job(texts)
    result = {"seconds": perf_counter() - started, "megabytes": peak_megabytes(), "labels": labels}
    Path("result.json").write_text(json.dumps({**result, "version": version(package)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
