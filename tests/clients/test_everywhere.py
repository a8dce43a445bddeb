"""A call that a step makes through a client of its own works with each of flownb's features."""

import os
import subprocess
import sys
from pathlib import Path

import openai
import pandas as pd
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from flownb import Flow, FlowEngine, Tracing
from flownb.core.errors import UsageError
from flownb.flow import plan_of
from flownb.notebook import TrailWidget
from flownb.notebook.examples.driver import ExamplesDriver
from tests.support.panel import Panel
from tests.support.server import KEY, MODEL, status

COST = (10 * 0.15 + 5 * 0.6) / 1e6  # of one scripted answer from MODEL

# By SDK: its import, the client with a place for its arguments, and a step's question.
SDKS = {
    "openai": (
        "from openai import OpenAI",
        "OpenAI({})",
        f"client.chat.completions.create(model={MODEL!r}, messages=[{{'role': 'user', 'content': ctx.input}}])"
        ".choices[0].message.content",
    ),
    "anthropic": (
        "from anthropic import Anthropic",
        "Anthropic({})",
        "client.messages.create(model='claude-haiku-4-5', max_tokens=50, "
        "messages=[{'role': 'user', 'content': [{'type': 'text', 'text': ctx.input}]}]).content[0].text",
    ),
    "google": (
        "from google import genai",
        "genai.Client({})",
        "client.models.generate_content(model='gemini-2.5-flash', contents=ctx.input).text",
    ),
}


def cells(sdk="openai", arguments="", flags=""):
    imports, client, question = SDKS[sdk]
    start = [f"{imports}\nclient = {client.format(arguments)}", "%flow input 'Hello there'"]
    return [*start, f"%%flowstep said {flags}\n{question}"]


def ask(text):
    with openai.OpenAI() as client:
        answer = client.chat.completions.create(model=MODEL, messages=[{"role": "user", "content": text}])
    return answer.choices[0].message.content


@pytest.fixture
def flow(server):
    flow = Flow("asking", recording="calls.db")
    flow.step(lambda ctx: ask(ctx.input), name="said")
    return flow


def test_an_estimate_prices_the_calls_and_sends_none(flow, server):
    flow.run("a")
    estimate = flow.estimate(["a", "b", "c", "c"])
    assert (estimate.new_calls, estimate.replayed, server.count) == (2, 2, 1)
    assert estimate.cost == pytest.approx(2 * COST)


def test_an_estimate_prices_a_client_that_waits_for_an_earlier_answer_by_its_own_model(server):
    flow = Flow(provider=server.provider("other", price=(0, 0)), recording="calls.db")
    flow.prompt("first", "Say {{ input }}")
    flow.step(lambda ctx: ask(ctx["first"]), name="second")
    flow.run("a")
    estimate = flow.estimate(["b", "c"])
    assert (estimate.new_calls, server.count) == (4, 2)
    assert estimate.cost == pytest.approx(2 * COST)


def test_an_estimate_prices_embeddings(server):
    client, flow = openai.OpenAI(), Flow(recording="calls.db")
    flow.step(
        lambda ctx: client.embeddings.create(model="text-embedding-3-small", input=[ctx.input]).data[0].embedding,
        name="vector",
    )
    paid = flow.run("a b").calls()[0].cost
    estimate = flow.estimate(["c d", "e f"])
    assert (estimate.new_calls, server.count) == (2, 1)
    assert estimate.cost == pytest.approx(2 * paid) and paid > 0


def test_a_budget_stops_the_calls(flow, server):
    batch = flow.map(list("abcdef"), budget=1.5 * COST, concurrency=1)
    assert batch.usage.calls == server.count == 2
    assert "budget" in batch.stopped


def test_equal_rows_share_an_answer_without_a_recording(server):
    flow = Flow()
    flow.step(lambda ctx: ask(ctx.input), name="said")
    batch = flow.map(list("abaab"))
    assert (sorted(server.prompts), batch.usage.replayed) == (["a", "b"], 3)


def test_a_call_has_a_span_under_its_step(server):
    spans, tracer = InMemorySpanExporter(), TracerProvider()
    tracer.add_span_processor(SimpleSpanProcessor(spans))
    flow = Flow(listeners=[Tracing(tracer_provider=tracer)])
    flow.step(lambda ctx: ask(ctx.input), name="said")
    flow.step(lambda ctx: len(openai.OpenAI().embeddings.create(model="small", input=["a"]).data), name="vector")
    flow.run("a")
    named = {span.name: span for span in spans.get_finished_spans()}
    assert named[f"chat {MODEL}"].parent.span_id == named["step said"].context.span_id
    assert named[f"chat {MODEL}"].attributes["flownb.cost"] == pytest.approx(COST)
    assert named["embeddings small"].parent.span_id == named["step vector"].context.span_id


@pytest.fixture(scope="module")
def cluster(closed_service):
    from distributed import Client, LocalCluster

    options = {"n_workers": 1, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options, silence_logs=50) as workers, Client(workers) as client:
        yield client


def streaming_flow(url):
    """Its step needs nothing from this module, which a worker may not be able to import."""

    def said(ctx):
        messages = [{"role": "user", "content": ctx.input}]
        client = openai.OpenAI(base_url=url, api_key=KEY, max_retries=0)
        chunks = client.chat.completions.create(
            model=MODEL, messages=messages, stream=True, stream_options={"include_usage": True}
        )
        return "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)

    flow = Flow(recording="calls.db")
    flow.step(said)
    return flow


def test_on_dask_the_driver_records_paces_and_budgets_the_calls(cluster, server):
    flow = streaming_flow(server.url)
    server.say(status(429))
    batch = flow.map(list("aba"), executor=cluster)
    assert (batch.usage.calls, batch.usage.replayed, server.count) == (2, 1, 3)
    assert batch.usage.cost == pytest.approx(2 * COST)
    assert (flow.run("b").result, server.count) == (batch[1].result, 3)
    assert flow.estimate(list("abc"), executor=cluster).new_calls == 1
    capped = flow.map(list("cdefgh"), executor=cluster, budget=1.5 * COST, concurrency=1)
    assert capped.usage.calls == server.count - 3 == 2


def test_on_dask_a_request_is_sent_again_if_its_worker_dies_while_sending(cluster, server):
    (worker,) = cluster.run(os.getpid).values()
    server.say(lambda request: os.kill(worker, 9) or "Lost", "Found")
    batch = streaming_flow(server.url).map(["a"], executor=cluster)
    assert (batch[0].result, server.count) == ("Found", 2)


def test_a_conversation_records_and_counts_the_call(flow, server):
    flow.chat("talk", "Talk.", provider=server.provider(price=(0, 0)))
    costs = []
    for _ in range(2):
        with FlowEngine(flow, store=":memory:") as engine:
            costs.append(engine.session(engine.run("asking", "a").session_id).log[-1]["cost"])
    assert costs == pytest.approx([COST, 0])
    assert server.count == 2


@pytest.mark.parametrize("sdk", SDKS)
def test_defer_refuses_a_step_that_reaches_a_client_and_sends_nothing(server, sdk):
    imports, making, _ = SDKS[sdk]
    exec(f"{imports}\nclient = {making.format('')}", made := {})
    client = made["client"]
    flow = Flow(provider=server.provider(), recording="calls.db")
    flow.prompt("first", "Say {{ input }}")
    flow.step(lambda ctx: client.models, name="said")
    with pytest.raises(UsageError, match=r"'said'.*client of its own.*without `defer`"):
        flow.map(["a", "b"], defer=True)
    with pytest.raises(UsageError, match="cannot be deferred"):
        flow.estimate(["a", "b"], defer=True)
    assert server.count == 0


def test_defer_refuses_a_client_that_the_code_does_not_show_before_it_sends(server):
    flow = Flow(recording="calls.db")
    flow.step(lambda ctx: ctx.config["ask"](ctx.input), name="said")
    with pytest.raises(UsageError, match=r"'said'.*client of its own"):
        flow.map(["a", "b"], defer=True, config={"ask": ask})
    assert server.count == 0


def test_compare_says_that_a_provider_does_not_change_the_model(flow, server):
    rows = pd.DataFrame({"text": ["a", "b"], "label": ["a", "b"]})
    with pytest.raises(UsageError, match="`%flow provider` does not change a client's model"):
        flow.compare(rows, {"small": "openai:gpt-4o-mini", "large": "openai:gpt-4o"}, column="text", expected="label")
    assert [request.model for request in server.requests] == [MODEL, MODEL]


def test_compare_takes_providers_when_another_step_asks_them(flow, server):
    flow.prompt("again", "{{ said }}")
    rows = pd.DataFrame({"text": ["a"], "label": ["a"]})
    variants = {"small": "openai:gpt-4o-mini", "large": "openai:gpt-4o"}
    comparison = flow.compare(rows, variants, column="text", expected="label")
    assert "Step 'said' calls" in repr(comparison)
    assert [request.model for request in server.requests] == [MODEL, "gpt-4o-mini", "gpt-4o"]


def test_learn_refuses_the_step_and_sends_nothing(flow, server):
    with pytest.raises(UsageError, match="no prompt step"):
        flow.learn(["a", "b"], step="said", provider=server.provider())
    assert server.count == 0


def test_the_recording_commands_list_and_copy_the_call(flow, server):
    def command(*words):
        line = [sys.executable, "-c", "from flownb.cli import main; exit(main())", "recording", *words]
        return subprocess.run(line, capture_output=True, text=True, check=True).stdout

    flow.run("a")
    assert "said" in command("show", "calls.db")
    command("copy", "calls.db", "-o", "copy.db")
    (call,) = flow.run("a", recording="copy.db").calls()
    assert (call.replayed, server.count) == (True, 1)
    assert KEY.encode() not in Path("copy.db").read_bytes()


def test_a_cell_and_the_widget_show_the_call(nb, server):
    server.say("General Kenobi")
    html = nb.run(*cells()).html
    assert all(part in html for part in ("1 paid call", "15 tokens", "Hello there", "General Kenobi", MODEL))
    panel = Panel(TrailWidget())
    panel.tab("Calls (1)")
    assert "user Hello there reply General Kenobi" in panel.text("body")
    panel.widget.close()


def test_examples_make_the_call_once_for_each_row(nb, server):
    nb.run(*cells(), "%flow examples ['a', 'b']")
    examples = plan_of(nb.value("flow")).draft.examples
    for _ in range(2):
        ExamplesDriver(examples).run(again=["said"])
    assert [entry.value for entry in examples.columns.of["said"].entries] == ["echo: a", "echo: b"]
    assert sorted(server.prompts) == ["Hello there", "a", "b"]


def test_the_kernels_budget_stops_the_call(nb, server):
    *start, step = cells()
    nb.run(*start, "%flow budget 0")
    assert "budget" in nb.fails(step).message
    assert server.count == 0


@pytest.mark.parametrize("flags", ["", "--cache"])
def test_only_a_swap_to_or_from_none_makes_the_step_stale(nb, server, flags):
    nb.run("%flow provider openai:gpt-4o", *cells(flags=flags))
    nb.run(cells(flags=flags)[-1], "%flow provider openai:gpt-4.1")
    assert nb.statuses == {"said": "ok"}
    nb.run("%flow provider none")
    assert nb.statuses == {"said": "stale"}
    nb.run("%flow run")
    assert nb.statuses == {"said": "skipped"}
    nb.run("%flow provider openai:gpt-4o")
    assert nb.statuses == {"said": "stale"}
    nb.run("%flow run")
    assert (nb.statuses, server.count) == ({"said": "ok"}, 1)


def test_a_cached_step_is_skipped_the_second_time(server):
    flow = Flow(recording="calls.db")
    flow.step(lambda ctx: ask(ctx.input), name="said", cache=True)
    first, second = flow.run("a"), flow.run("a")
    assert (first.result, len(first.calls()), second.calls(), server.count) == (second.result, 1, [], 1)


@pytest.mark.parametrize("arguments", ["", f"api_key={KEY!r}"], ids=["environment", "literal"])
@pytest.mark.parametrize("sdk", SDKS)
def test_exported_tests_pass_with_no_key_and_send_nothing(nb, server, sdk, arguments):
    report = nb.run(*cells(sdk, arguments), "%flow export out.py --tests").text
    assert "1 call replayed" in report and "Needs beside it" not in report
    assert all(KEY not in Path(name).read_text() for name in ("out.py", "test_out.py", "test_out.jsonl"))
    bare = {name: value for name, value in os.environ.items() if value != KEY}
    bare |= {name: f"{value}/elsewhere" for name, value in bare.items() if name.endswith("_BASE_URL")}
    ended = subprocess.run([sys.executable, "-m", "pytest", "test_out.py"], env=bare, capture_output=True, text=True)
    assert "2 passed" in ended.stdout, ended.stdout
    assert server.count == 1
