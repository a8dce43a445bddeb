"""What a step, a replay and the import cost, beside the same in Hamilton and LangGraph."""

import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import Any

from benchmarks.peers import hamilton_chain, langgraph_chain
from benchmarks.report import Figure, figures
from benchmarks.timing import best
from flownb import Flow, OpenAIProvider, Recording, Reply, Request, Usage

Chain = Callable[[Any], Any]


class Canned(OpenAIProvider):
    """Is keyed and priced as a real model is, and answers without a network."""

    def __init__(self) -> None:
        super().__init__("gpt-4o-mini", base_url="http://127.0.0.1:1/v1")

    def complete(self, request: Request) -> Reply:
        return Reply("Your card is on its way, and should arrive within five working days.", usage=Usage(30, 15))


def report() -> str:
    with tempfile.TemporaryDirectory() as folder:
        return figures([*steps(), *items(), *replays(Path(folder)), *imports()])


def steps() -> Iterator[Figure]:
    """A Python step that adds one to the result before it."""
    ours, hamilton, langgraph = _a_step(100, python_chain, hamilton_chain, langgraph_chain)
    yield Figure("a step, in a chain of 100", ours, "µs", ("Hamilton", hamilton), ("at most", 1))
    yield Figure("", ours, "µs", ("LangGraph", langgraph))

    alone, hamilton, langgraph = _a_step(1, python_chain, hamilton_chain, langgraph_chain)
    yield Figure("a whole run of one step", alone, "µs", ("Hamilton", hamilton))
    yield Figure("", alone, "µs", ("LangGraph", langgraph))

    longer, langgraph = _a_step(1000, python_chain, langgraph_chain, rounds=3)
    try:
        overflowing: float | str = _a_step(1000, hamilton_chain, rounds=3)[0]
    except RecursionError:
        overflowing = "RecursionError"
    yield Figure("a step, in a chain of 1,000", longer, "µs", ("Hamilton", overflowing))
    yield Figure("", longer, "µs", ("LangGraph", langgraph))

    [longest] = _a_step(10_000, python_chain)
    yield Figure("a step, in a chain of 10,000", longest, "µs", ("in a chain of 100", ours), ("at most", 2))


def items() -> Iterator[Figure]:
    """An `each` step whose items look themselves up in an earlier result."""
    flow = Flow()
    flow.step(lambda ctx: {number: {"total": number} for number in range(ctx.input)}, name="orders")
    flow.step(lambda ctx: ctx["orders"][ctx.item]["total"], name="totals", each=lambda ctx: ctx["orders"])
    few, many = best(lambda: flow.run(200), lambda: flow.run(2000), rounds=5)
    yield Figure("an item, among 2,000", many / 2000, "µs", ("among 200", few / 200), ("at most", 2))


def replays(folder: Path, length: int = 20, runs: int = 5, rounds: int = 10) -> Iterator[Figure]:
    """A prompt step, template included, beside a node's cache hit. No input is replayed twice."""
    inputs = [f"Where is my card? Ticket {number}" for number in range(runs * rounds)]
    small, large = Recording(folder / "small.db"), Recording(folder / "large.db")
    peers = hamilton_chain(length, ".", folder / "hamilton"), langgraph_chain(length, ".", folder / "langgraph.db")
    recorders = prompt_chain(length, small), prompt_chain(length, large), *peers
    for text in inputs:
        for chain in recorders:
            chain(text)
        _pad(large, 1_000_000 // len(inputs), text)

    def replaying(chain: Chain) -> Callable[[], object]:
        unseen = iter(inputs)
        return lambda: [chain(next(unseen)) for _ in range(runs)]

    chains = *(prompt_chain(length, Recording(one.path, mode="replay")) for one in (small, large)), *peers
    times = best(*map(replaying, chains), rounds=rounds)
    ours, among_many, hamilton, langgraph = (seconds / runs / length for seconds in times)
    yield Figure("a replayed prompt step", ours, "µs", ("Hamilton's cache hit", hamilton), ("at most", 0.5))
    yield Figure("", ours, "µs", ("LangGraph's cache hit", langgraph))
    yield Figure("the same, with a million calls recorded", among_many, "µs", ("with a thousand", ours), ("at most", 2))


def imports() -> Iterator[Figure]:
    """In new processes, less the time of one that imports nothing. The first round compiles the bytecode."""
    statements = "from flownb import Flow", "from langgraph.graph import StateGraph", "from hamilton import driver"
    nothing, *times = best(*map(_in_python, ["pass", *statements]), clock=_time_of_children)
    ours, langgraph, hamilton = (seconds - nothing for seconds in times)
    yield Figure("`from flownb import Flow`", ours, "ms", ("LangGraph's `StateGraph`", langgraph), ("at most", 0.1))
    yield Figure("", ours, "ms", ("Hamilton's `driver`", hamilton))


def python_chain(length: int, add: int) -> Chain:
    flow = Flow("chain")
    flow.step(lambda ctx: ctx.input + add, name="s0")
    for number in range(1, length):
        flow.step(lambda ctx, earlier=f"s{number - 1}": ctx[earlier] + add, name=f"s{number}")
    return lambda start: flow.run(start).result


def prompt_chain(length: int, recording: Recording) -> Chain:
    flow = Flow("replay", provider=Canned(), recording=recording)
    for number in range(length):
        flow.prompt(f"s{number}", f"Answer question {number} of this customer, briefly: {{{{ input }}}}")
    return lambda text: flow.run(text).result


def _a_step(length: int, *builders: Callable[[int, int], Chain], rounds: int = 15) -> list[float]:
    runs = max(1, min(50, 500 // length))

    def running(chain: Chain) -> Callable[[], object]:
        assert chain(0) == length
        return lambda: [chain(start) for start in range(runs)]

    times = best(*(running(build(length, 1)) for build in builders), rounds=rounds)
    return [seconds / runs / length for seconds in times]


def _in_python(statement: str) -> Callable[[], object]:
    command = [sys.executable, "-c", f"import os; {statement}; os._exit(0)"]  # shutting down is no part of an import
    return lambda: subprocess.run(command, env={**os.environ, "PYTHONDONTWRITEBYTECODE": ""}, check=True)


def _time_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _pad(recording: Recording, count: int, salt: str) -> None:
    """Add copies of a real record under other keys, so that the calls to replay lie all over the file."""
    store = recording.open()
    real = next(store.records())
    digests = (sha256(f"{salt} {number}".encode()).hexdigest() for number in range(count))
    store.put_all(replace(real, key=f"call:{digest}:0") for digest in digests)
