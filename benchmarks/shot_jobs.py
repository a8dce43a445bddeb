"""Few-shot classifiers as each tool's user would write them. benchmarks/shots.py runs this in the tool's environment.

A job returns an intent for each text, or None where the tool gave up. It keeps its cache in the working directory.
"""

import json
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Literal, NamedTuple

INSTRUCTION = "Give the intent of a bank customer's message."
K = 5
# An answer takes under 50 tokens. The cap ends a reply that goes round in circles.
PARAMS = {"temperature": 0, "max_tokens": 100}


class Task(NamedTuple):
    intents: list[str]
    labelled: list[tuple[str, str]]
    texts: list[str]
    model: str
    embedder: str


def flownb_job(task: Task, variant: str, url: str) -> list[str | None]:
    from flownb import Flow, Shots

    shots = None
    if variant != "none":
        shots = Shots(task.labelled, k=K, embed=task.embedder if variant == "vectors" else None)
    flow = Flow("banking", provider=f"ollama:{task.model}", recording="recording.db")
    system = INSTRUCTION
    if variant != "schema":  # the schema lists the intents too
        system += f" It is one of: {', '.join(task.intents)}."
    flow.prompt("intent", "{{ input }}", output=Literal[tuple(task.intents)], system=system, params=PARAMS, shots=shots)
    return [row.result if row.error is None else None for row in flow.map(task.texts, concurrency=1)]


def dspy_job(task: Task, variant: str, url: str) -> list[str | None]:
    import dspy
    from dspy.utils.exceptions import AdapterParseError

    class Classify(dspy.Signature):
        text: str = dspy.InputField()
        intent: Literal[tuple(task.intents)] = dspy.OutputField()

    dspy.configure(lm=dspy.LM(f"ollama_chat/{task.model}", api_base=f"{url}/v1", api_key="none", **PARAMS))
    student = dspy.Predict(Classify.with_instructions(INSTRUCTION))
    trainset = [dspy.Example(text=text, intent=intent).with_inputs("text") for text, intent in task.labelled]
    if variant == "labeled":
        program = dspy.LabeledFewShot(k=K).compile(student, trainset=trainset)
    else:
        embedder = dspy.Embedder(f"openai/{task.embedder}", api_base=f"{url}/v1", api_key="none")
        # By default, the model answers four of each row's neighbours first, and its answers replace their labels.
        program = dspy.KNNFewShot(K, trainset, embedder, max_bootstrapped_demos=0).compile(student)

    def classify(text: str) -> str | None:
        try:
            return program(text=text).intent
        except AdapterParseError:
            return None

    if variant == "json":
        dspy.configure(adapter=dspy.JSONAdapter())
        return [classify(text) for text in task.texts]
    # DSPy asks again in JSON when it cannot read a reply, which empties the server's prompt cache. A first pass without
    # those requests changes only their order, since the second pass finds the others in DSPy's cache.
    with dspy.context(adapter=dspy.XMLAdapter(use_json_adapter_fallback=False)):
        for text in task.texts:
            classify(text)
    return [classify(text) for text in task.texts]


JOBS = {"flownb": flownb_job, "dspy": dspy_job}


def main(package: str, variant: str, url: str) -> None:
    task = Task(*json.loads(Path("task.json").read_text()))
    answers = JOBS[package](task, variant, url)
    Path("result.json").write_text(json.dumps({"answers": answers, "version": version(package)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
