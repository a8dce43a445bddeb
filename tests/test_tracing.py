"""Spans, as a collector on loopback gets them from the real OTLP exporter."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.semconv._incubating.attributes.gen_ai_attributes import GenAiProviderNameValues as Known

from flownb import Flow, Provider, Reply, StepError, Tracing
from tests.support.server import KEY, status, tool_call


@pytest.fixture
def collector():
    bodies = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200), self.send_header("Content-Length", "0"), self.end_headers()

        def log_message(self, *args):
            pass

    def spans():
        """Each span's attributes, by the names on the way down to it."""
        sent = map(ExportTraceServiceRequest.FromString, bodies)
        found = {span.span_id: span for one in sent for span in one.resource_spans[0].scope_spans[0].spans}

        def path(span):
            return f"{path(found[span.parent_span_id])} > {span.name}" if span.parent_span_id else span.name

        return {
            path(span): {one.key: one.value.ListFields()[0][1] for one in span.attributes} for span in found.values()
        }

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.02,), daemon=True).start()
        provider = TracerProvider()
        exporter = OTLPSpanExporter(f"http://127.0.0.1:{http.server_port}/v1/traces")
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        yield SimpleNamespace(provider=provider, spans=spans, bodies=bodies)
        provider.shutdown()
        http.shutdown()


def stock(item: str) -> str:
    return "private count"


def traced(server, collector, **options):
    server.answer = lambda request: tool_call("stock", item="x") if request.tools and not request.tool_results else KEY
    inner = Flow("inner")
    inner.step(lambda ctx: ctx.llm.embed(["private text"]), name="vector")
    tracing = Tracing(tracer_provider=collector.provider, **options)
    flow = Flow("shop", provider=server.provider(price=(1e5, 0)), recording="r.db", listeners=[tracing])
    flow.prompt("agent", "{{ input }}", tools=stock)
    flow.step(lambda ctx: inner.run().result, name="nested", parallel=True, each=lambda ctx: [1])
    flow.step(lambda ctx: ThreadPoolExecutor(1).submit(ctx.llm.ask, "private aside").result(), name="aside")
    return flow


@pytest.mark.parametrize("how", ["run", "map"])
def test_each_run_step_call_and_tool_has_a_span_under_the_callers(server, collector, how):
    flow = traced(server, collector)
    for replayed in (False, True):
        with collector.provider.get_tracer("app").start_as_current_span("request"):
            getattr(flow, how)(["private question"])
        spans = {path.removeprefix("request > invoke_workflow shop"): one for path, one in collector.spans().items()}
        assert sorted(spans) == [
            "",
            " > step agent",
            " > step agent > chat gpt-4o-mini",
            " > step agent > execute_tool stock",
            " > step aside",
            " > step aside > chat gpt-4o-mini",
            " > step nested",
            " > step nested > invoke_workflow inner",
            " > step nested > invoke_workflow inner > step vector",
            " > step nested > invoke_workflow inner > step vector > embeddings gpt-4o-mini",
            "request",
        ]
        assert spans[" > step aside > chat gpt-4o-mini"] == {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "openai",
            "gen_ai.request.model": "gpt-4o-mini",
            "gen_ai.usage.input_tokens": 10,
            "gen_ai.usage.output_tokens": 5,
            "flownb.cost": 0.0 if replayed else 1.0,
            "flownb.replayed": replayed,
        }
        assert spans[""]["flownb.calls.replayed" if replayed else "flownb.calls.paid"] == 4
    assert b"private" not in b"".join(collector.bodies)


@pytest.mark.parametrize(
    ("vendor", "known"),
    [
        ("xai", Known.X_AI),
        ("azure", Known.AZURE_AI_OPENAI),
        ("azure-responses", Known.AZURE_AI_OPENAI),
        ("google", Known.GCP_GEMINI),
        ("google-cloud", Known.GCP_VERTEX_AI),
        ("bedrock-mantle", Known.AWS_BEDROCK),
        ("mistral", Known.MISTRAL_AI),
        ("anthropic", Known.ANTHROPIC),
    ],
)
def test_a_vendor_has_the_name_that_the_conventions_give_it(collector, vendor, known):
    class Vendor(Provider):
        trail_name = f"{vendor}:model"

        def complete(self, request):
            return Reply("Hello")

    flow = Flow("shop", provider=Vendor(), listeners=[Tracing(tracer_provider=collector.provider)])
    flow.prompt("a", "Hi")
    flow.run()
    assert collector.spans()["invoke_workflow shop > step a > chat model"]["gen_ai.provider.name"] == known.value


def test_prompts_and_answers_are_there_if_asked_for_but_never_a_key(server, collector):
    traced(server, collector, content=True).run("private question", until="agent")
    spans = collector.spans()
    asked = json.loads(spans["invoke_workflow shop > step agent > chat gpt-4o-mini"]["gen_ai.input.messages"])
    assert [message["parts"][0]["type"] for message in asked] == ["text", "tool_call", "tool_call_response"]
    assert spans["invoke_workflow shop > step agent > execute_tool stock"]["gen_ai.tool.call.result"] == "private count"
    assert KEY.encode() not in b"".join(collector.bodies)


def test_a_failure_marks_its_spans_with_its_type_and_not_its_message(server, collector):
    flow = traced(server, collector)
    server.answer = status(400, "private question is too long")
    with pytest.raises(StepError) as raised:
        flow.run("Hi", until="agent")
    assert [one["error.type"] for one in collector.spans().values()] == [type(raised.value.__cause__).__name__] * 3
    assert b"private" not in b"".join(collector.bodies)
