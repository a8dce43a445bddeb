"""Every call is reported, priced and replayed, wherever its step runs, however it asks and whatever answers.

To add a way of asking, add a row to ASKING, and what it needs to DEFINITIONS. To add what answers, add a row to
ANSWERING. To add a place, write a function under `@place`. Each test runs all the ways of asking as one flow, in an
order that is seeded by the test's name.
"""

import asyncio
import itertools
import json
import random
import runpy
import shutil
import sys
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
import pytest

from flownb import Flow, FlowEngine, RunLog
from flownb.chat.engine import service_of
from flownb.cli import main
from flownb.core.context import snapshot
from flownb.core.trail import Trail
from flownb.flow import plan_of
from flownb.notebook.examples.driver import ExamplesDriver
from tests.support.server import UNKNOWN_MODEL, Server, echo, status, tool_call
from tests.support.wire import text_of

# Source, so that it can be a cell too.
DEFINITIONS = f"""
import asyncio
import os
from concurrent.futures import ThreadPoolExecutor

from flownb import FallbackProvider, Flow, Goto, LearnedProvider, OpenAIProvider, ProviderAdapter, ProviderError
from flownb import Shots

model = OpenAIProvider("gpt-4o-mini", price=(1, 2))
broken = OpenAIProvider({UNKNOWN_MODEL!r}, price=(1, 2))
locked = OpenAIProvider("locked", price=(1, 2))

by_wording = Shots([("a", "first"), ("a b", "second"), ("c", "third")], k=2)

inner = Flow("inner")
inner.prompt("said", "Inner {{{{ input }}}}")

looping = Flow("looping")
looping.prompt("vote", "Vote on {{{{ input }}}}")
looping.prompt("again", "Vote on {{{{ input }}}}", parallel=True)
looping.step(lambda ctx: Goto("vote") if ctx.round < 2 else ctx["vote"] + ctx["again"], name="count")

SERVICE = os.environ["OPENAI_BASE_URL"]

def ask_own_client(text):
    import openai

    with openai.OpenAI(base_url=SERVICE, api_key="none") as client:
        answer = client.chat.completions.create(model="gpt-4o", messages=[dict(role="user", content=text)])
    return answer.choices[0].message.content

def stock_of(item: str) -> int:
    return len(item)

def in_a_thread(function, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()

class Elsewhere(ProviderAdapter):
    def complete(self, request):
        return in_a_thread(super().complete, request)

class Backup(ProviderAdapter):
    def __init__(self, delegate, backup):
        super().__init__(delegate)
        self.backup = backup

    def complete(self, request):
        try:
            return super().complete(request)
        except ProviderError:
            return self.backup.complete(request)

class Again(ProviderAdapter):
    def complete(self, request):
        try:
            return super().complete(request)
        except ProviderError:
            return super().complete(request)
"""


@dataclass
class Asking:
    """A step: a Python expression, or a template. `options` are expressions, which see `ctx` if they are in LAZY."""

    body: str
    is_prompt: bool = False
    options: dict = field(default_factory=dict)

    LAZY = ("depends", "each", "key", "when", "files", "fold", "choices")

    def as_cell(self, name):
        flags = "".join(f" --{option} {value}".removesuffix(" True") for option, value in self.options.items())
        return f"%%flowstep {name}{' --prompt' * self.is_prompt}{flags}\n{self.body}"

    def as_python(self, name):
        options = "".join(
            f", {key}={'lambda ctx: ' * (key in self.LAZY)}{value}" for key, value in self.options.items()
        )
        if self.is_prompt:
            return f"flow.prompt({name!r}, {self.body!r}{options})"
        return f"{'async ' * ('await' in self.body)}def {name}(ctx): return {self.body}\nflow.step({name}{options})"


ASKING = {
    "prompt": Asking("Say {{ input }}", is_prompt=True),
    "extract": Asking("Is it {{ input }}", is_prompt=True, options={"output": "bool"}),
    "tools": Asking("Look up {{ input }}", is_prompt=True, options={"tools": "[stock_of]"}),
    # Rows share no text: a call lists all its texts, but sends only those that no other row has recorded by then.
    "embed": Asking("ctx.llm.embed([f'Embed {ctx.input}', ctx.input])"),
    "each": Asking("ctx.llm.ask(f'Each {ctx.item} {ctx.input}')", options={"each": "[1,2,1]"}),
    "inner_flow": Asking("inner.run(ctx.input).result"),
    "inner_flow_each": Asking("inner.run(ctx.input).result", options={"each": "range(2)"}),
    "loop": Asking("looping.run(ctx.input).result"),
    "parallel": Asking("Say {{ input }}", is_prompt=True, options={"parallel": True}),
    "awaiting": Asking("await asyncio.sleep(0) or ctx.llm.ask(f'Say {ctx.input}')"),
    "cached": Asking("ctx.llm.ask(f'Keep {ctx.input}')", options={"cache": True}),
    "depends": Asking("ctx.llm.ask(f'Read {ctx.input}')", options={"depends": "[ctx.input]"}),
    "own_thread": Asking("in_a_thread(ctx.llm.ask, f'Thread {ctx.input}')"),
    "inner_flow_in_a_thread": Asking("in_a_thread(inner.run, ctx.input).result"),
    "own_client": Asking("ask_own_client(f'Client {ctx.input}')"),
    "generator": Asking("(ctx.llm.ask(f'Part {part} of {ctx.input}') for part in 'ab')"),
    "shots": Asking("Like {{ input }}", is_prompt=True, options={"shots": "by_wording"}),
    "fold": Asking("Fold {{ items }}", True, {"fold": "[ctx.input*20,ctx.input*21,'z'*20+ctx.input]", "size": 45}),
    "choices": Asking("Pick for {{ input }}", is_prompt=True, options={"choices": "[ctx.input,'other']"}),
    "keyed": Asking("Key {{ input }}", is_prompt=True, options={"key": "ctx.input"}),
}

ANSWERING = {
    "plain": "model",
    "adapter": "Elsewhere(ProviderAdapter(model))",
    "backup": "Backup(broken, model)",
    "fallback": "FallbackProvider(locked, model)",
    "failing_once": "Again(model)",
    "student": "LearnedProvider.load('student.npz', model)",
}


@dataclass
class Program:
    provider: str
    steps: list

    def flow(self):
        lines = [DEFINITIONS, f"flow = Flow(provider={self.provider}, recording='calls.db')"]
        namespace = {"__name__": "program"}
        exec("\n".join(lines + [ASKING[name].as_python(name) for name in self.steps]), namespace)
        return namespace["flow"]

    def cells(self):
        start = [DEFINITIONS, f"%flow provider {self.provider}", "%flow input 'a'"]
        return start + [ASKING[name].as_cell(name) for name in self.steps]


@dataclass
class Report:
    """What a run gave, and the cost that its place shows for it."""

    contexts: list
    cost: float

    @classmethod
    def of(cls, ctx):
        return cls([ctx], ctx.to_frame()["cost"].sum(skipna=False))


PLACES = {}


def place(function):
    """A generator of two Reports: a first run's, and a second's on the same recording. `fixture` gets one by name."""
    PLACES[function.__name__] = function
    return function


@place
def run(program, fixture):
    for _ in range(2):
        yield Report.of(program.flow().run("a"))


@place
def streamed(program, fixture):
    async def last():
        return [event async for event in program.flow().astream("a")][-1].context

    for _ in range(2):
        yield Report.of(asyncio.run(last()))


@place
def rows(program, fixture, inputs="aba", **options):
    for _ in range(2):
        batch = program.flow().map(list(inputs), **options)
        assert batch.frame["flow_error"].dropna().tolist() == []
        assert batch.frame["flow_cost"].sum() == pytest.approx(batch.usage.cost)
        yield Report(list(batch), batch.usage.cost)


@place
def endless_rows(program, fixture):
    for _ in range(2):
        contexts = list(program.flow().imap(iter("ab")))
        yield Report(contexts, sum(Report.of(ctx).cost for ctx in contexts))


@place
def dask(program, fixture):
    yield from rows(program, fixture, "aa", executor=fixture("cluster"))


@place
def logged(program, fixture):
    for _ in range(2):
        flow = program.flow()
        plan_of(flow).listeners = [RunLog("runs.jsonl")]
        ctx = flow.run("a")
        yield Report([ctx], pd.read_json("runs.jsonl", lines=True)["cost"].iloc[-1])


@place
def turn(program, fixture):
    for _ in range(2):
        flow = program.flow()
        flow.chat("talk", "Talk.")
        with FlowEngine(flow, store=":memory:") as engine:
            taken = engine.run("flow", "a")
            yield Report([taken.context], engine.session(taken.session_id).log[-1]["cost"])


@place
def keyed_run(program, fixture):
    for _ in range(2):
        events = []
        with FlowEngine(program.flow(), store=":memory:") as engine:
            service = service_of(engine)
            for _ in range(2):
                service.run(
                    "flow", "a", key="k", watch=lambda run, heard=events: run._replace(listeners=[heard.append])
                )
            [id] = service.store.ids()
            yield Report([events[-1].context], engine.session(id).log[-1]["cost"])


@place
def cell(program, fixture):
    notebook = fixture("nb")
    for cells in (program.cells(), ["%flow run"]):
        notebook.run(*cells)
        yield Report.of(notebook.value("ctx"))


@place
def example(program, fixture):
    notebook = fixture("nb")
    notebook.run(*program.cells(), "%flow examples ['b']", "%flow recording examples.db")
    fixture("server").requests.clear()
    examples = plan_of(notebook.value("flow")).draft.examples
    for _ in range(2):
        ExamplesDriver(examples).run(again=list(examples.draft.slots))
        trail = Trail(column.entries[0] for column in examples.columns.of.values())
        yield Report.of(snapshot(examples.draft.plan.start((), "b"), trail))


@place
def exported(program, fixture):
    fixture("nb").run(*program.cells(), "%flow export out.py")
    fixture("server").requests.clear()
    for _ in range(2):
        yield Report.of(runpy.run_path("out.py")["flow"].run("b", recording="module.db"))


@pytest.fixture(scope="module")
def cluster(closed_service):
    from distributed import Client, LocalCluster

    options = {"n_workers": 1, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options, silence_logs=50) as workers, Client(workers) as client:
        yield client


@pytest.fixture(scope="module")
def student_file(tmp_path_factory):
    """It has learned the step `extract` for the inputs that the places give."""
    path = tmp_path_factory.mktemp("student") / "student.npz"
    with Server(answer=lambda request: {"value": request.prompt.endswith("a")}) as teacher:
        flow = Flow(provider=teacher.provider("gpt-4o-mini"))
        flow.prompt("extract", ASKING["extract"].body, output=bool)
        flow.learn([" ".join(letter * n) for letter in "ab" for n in range(1, 60)], agree=0.8).save(path)
    return path


class Service:
    """Answers each request differently, so that an answer which changes hands shows, and notes its `charge` on it."""

    def __init__(self, fails_once):
        self.fails_once, self.seen, self.numbers = fails_once, {}, itertools.count()

    def __call__(self, request):
        if request.model == "gpt-4o":  # a step's own client, which no adapter retries and the table prices
            request.charge = (10 * 2.5 + 5 * 10) / 1e6
            return f"Answer {next(self.numbers)}"
        if self.fails_once and self.seen.setdefault(json.dumps(request.body), request) is request:
            return status(400)
        if request.api == "embeddings":
            request.charge = len(" ".join(request.body["input"]).split()) / 1e6
            return ""
        if request.model == "locked":
            return status(401)
        request.charge = (10 * 1 + 5 * 2) / 1e6
        if request.tools and not request.tool_results:
            return tool_call("stock_of", item=request.prompt)
        if request.schema:
            return echo(request) if "not valid" in request.prompt else "Many"
        return f"Answer {next(self.numbers)}"


def as_received(request):
    texts = request.body["input"] if request.api == "embeddings" else [one["content"] for one in request.messages]
    return request.model, *(text_of(text or "") for text in texts)


def as_reported(call):
    return call.provider.removeprefix("openai:"), *(text_of(one["content"] or "") for one in call.request.messages)


def check_against_the_server(report, requests):
    calls = [call for ctx in report.contexts for call in ctx.calls()]
    made = [call for call in calls if not call.replayed and call.provider != "student"]
    assert Counter(map(as_reported, made)) == Counter(map(as_received, requests))
    answered = [request for request in requests if hasattr(request, "charge")]
    assert Counter(as_reported(call) for call in made if not call.error) == Counter(map(as_received, answered))
    bill = sum(request.charge for request in answered)
    assert (sum(call.cost for call in calls), report.cost) == pytest.approx((bill, bill))


@pytest.mark.parametrize("answering", ANSWERING)
@pytest.mark.parametrize("where", PLACES)
def test_every_request_is_a_reported_call_and_none_is_paid_for_twice(request, server, student_file, where, answering):
    shutil.copy(student_file, ".")
    steps = random.Random(f"{where} {answering}").sample(list(ASKING), len(ASKING))
    server.answer = Service(fails_once=answering == "failing_once")
    runs = PLACES[where](Program(ANSWERING[answering], steps), request.getfixturevalue)

    first = next(runs)
    check_against_the_server(first, server.requests)
    for step in steps:  # of equal rows, only one runs a cached step
        assert (any if step == "cached" else all)(ctx.calls(step) for ctx in first.contexts)
    answered_by = {call.provider for ctx in first.contexts for call in ctx.calls("extract")}
    assert (answered_by == {"student"}) == (answering == "student")

    sent = server.count
    (second,) = runs
    check_against_the_server(second, server.requests[sent:])
    # A failure is never recorded, so a provider that is still broken is tried again before its backup is replayed.
    assert [one.body for one in server.requests[sent:] if one.model != UNKNOWN_MODEL] == []
    assert [dict(ctx.results) for ctx in second.contexts] == [dict(ctx.results) for ctx in first.contexts]


@pytest.mark.parametrize("answering", ["plain", "adapter", "backup", "fallback"])
def test_a_flows_judge_gives_one_score_everywhere_and_is_paid_once(nb, server, capsys, monkeypatch, answering):
    def answer(request):
        if request.model == "locked":
            return status(401)
        return {"reason": "So.", "passed": "Say b" not in request.prompt} if request.schema else request.prompt

    monkeypatch.setattr(sys, "path", list(sys.path))
    server.answer = answer
    Path("rows.csv").write_text("text\na\nb\nc\n")
    nb.run(*Program(ANSWERING[answering], ["prompt"]).cells(), "from flownb import Judge\n%flow examples list('abc')")
    assert "2 of 3 right" in nb.run("%flow recording calls.db", "%flow score prompt Judge('It is polite')").text
    assert "0.667" in str(nb.value("flow.compare(list('abc'), {'same': {}})"))
    nb.run("%flow export out.py")
    assert main(["check", "out.py", "rows.csv", "--column", "text", "--recording", "calls.db"]) == 1
    assert "2 of 3 right" in capsys.readouterr().out
    assert sum(bool(one.schema) and one.model == "gpt-4o-mini" for one in server.requests) == 3
