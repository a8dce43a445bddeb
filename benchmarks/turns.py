"""What a turn costs beyond the model, on each store. These are wall times, since a turn waits for its store."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from time import perf_counter

from benchmarks.report import Figure, figures
from benchmarks.timing import best
from flownb import Done, Flow, FlowEngine, Provider, Reply, Request, ToolCall, Usage
from tests.support.mongo import Mongo, find_mongod

ROUNDS = 5
TURNS = 20


class Instant(Provider):
    """A model that takes no time. It ends a step when it is told to."""

    def complete(self, request: Request) -> Reply:
        if request.messages[-1]["content"] == "next":
            return Reply(tool_calls=[ToolCall("1", "move_on", {})], usage=Usage(30, 5))
        return Reply("Thank you. And what is the name of your street?", usage=Usage(30, 15))


def move_on() -> Done:
    """End this step."""
    return Done("done")


def report() -> str:
    with tempfile.TemporaryDirectory() as folder:
        rows = list(turns("SQLite", f"{folder}/sessions.db", ("under", 5)))
        if not find_mongod():
            return f"{figures(rows)}\n\nMongoDB is left out: run `make mongo`."
        with Mongo(Path(folder)) as mongo:
            return figures([*rows, *turns("MongoDB", mongo.new_url())])


def turns(kind: str, store: str, target: tuple[str, float] | None = None) -> Iterator[Figure]:
    flow = Flow("bench", provider=Instant())
    flow.chat("earlier", "Talk.", tools=[move_on])
    flow.step(lambda ctx: {"plan": "team", "seats": 5}, name="plan")
    flow.chat("active", "Help with the plan {{ plan }}.", tools=[move_on])
    with FlowEngine([flow], store=store) as engine:
        times = best(_talking(engine, 0), _talking(engine, 10), rounds=ROUNDS, clock=perf_counter)
    light, heavy = (seconds / TURNS for seconds in times)
    yield Figure(f"a turn on {kind}", light, "ms", target=target)
    yield Figure("the same, with 10 MB in another step's memory", heavy, "ms", ("with none", light))


def _talking(engine: FlowEngine, other_megabytes: int) -> Callable[[], None]:
    """Starts a session for each round, and gives what takes the next one through its turns."""
    sessions = [engine.run("bench", "Hello").session_id for _ in range(ROUNDS)]
    for session in sessions:
        for message in [*["x" * 1_000_000] * other_megabytes, "next"]:
            engine.run("bench", message, session_id=session)

    def talk() -> None:
        session = sessions.pop()
        for number in range(TURNS):
            engine.run("bench", f"This is message {number} of the conversation.", session_id=session)

    return talk
