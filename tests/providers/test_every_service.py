"""What a flow may count on from any model: one suite, through each service's real SDK, and against llama.cpp.

The scripted models are told what to say. The real one is not, so the tests that it shares assert types and counts.
"""

import base64
import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import pytest
from pydantic import BaseModel, Field

from flownb import AccessError, Flow, FlowContext, FlowEngine, FlownbError, OpenAIProvider, ProviderAdapter, StepError
from flownb.core.errors import RateLimited, Unavailable
from flownb.providers.choice import resolve
from tests.support.server import BAD_KEY, KEY, UNKNOWN_MODEL, cut_off, filtered, reply, status, tool_call

SPECS = {
    "chat": "openai:gpt-6-luna",
    "ollama": "ollama:llama3.2:3b",
    "anthropic": "anthropic:claude-haiku-4-5",
    "google": "google:gemini-3.8-flash",
    "bedrock": "bedrock:us.amazon.nova-micro-v1:0",
}
SCRIPTED = [*SPECS, "responses"]
PNG = b"\x89PNG\r\n\x1a\n an image"

scripted = pytest.mark.parametrize("service", SCRIPTED)
every = pytest.mark.parametrize("service", [*SCRIPTED, "llama.cpp"])


class Order(BaseModel):
    item: Literal["watch", "clock"] = Field(description="What is bought")
    gift: bool


@pytest.fixture
def provider(service, server, request):
    if service == "llama.cpp":
        url, params = request.getfixturevalue("local_model"), {"temperature": 0, "max_tokens": 200}
        return OpenAIProvider("SmolLM2-135M-Instruct", base_url=url, params=params)
    return SPECS.get(service) or OpenAIProvider("gpt-5.6-luna", api="responses")


def asking(provider, text="Say: hello there", **options):
    flow = Flow(provider=provider, recording="calls.db")
    flow.prompt("answer", text, **options)
    return flow


def failure_of(flow):
    with pytest.raises(StepError) as raised:
        flow.run()
    return raised.value


@every
def test_an_answer_is_paid_for_once_and_then_replayed(provider):
    first, second = asking(provider).run(), asking(provider).run()
    assert first.result.strip() and second.result == first.result
    assert [(call.replayed, call.tokens > 10) for call in first.calls() + second.calls()] == [
        (False, True),
        (True, True),
    ]


@every
def test_a_type_is_filled_in(provider, server):
    server.say(Order(item="watch", gift=True))
    assert isinstance(FlowContext(provider=provider).llm.extract(Order, "One watch please, as a gift."), Order)
    assert all("What is bought" in json.dumps(request.body) for request in server.requests)


@pytest.mark.parametrize("service", ["anthropic", "google", "bedrock"])
def test_openais_names_for_a_stop_and_a_cap_reach_other_vendors(provider, server):
    asking(provider, params={"stop": "THE END", "max_completion_tokens": 4321}).run()
    assert all(part in json.dumps(server.requests[0].body) for part in ('["THE END"]', "4321"))


@every
def test_streamed_pieces_add_up_to_the_answer(provider):
    events = list(asking(provider).stream())
    pieces = [event.text for event in events if event.kind == "text"]
    replayed = asking(provider).run()
    assert len(pieces) > 1 and "".join(pieces) == replayed.result
    assert (replayed.calls()[0].replayed, replayed.calls()[0].tokens > 10) == (True, True)


@scripted
@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
def test_tools_run_and_the_conversation_goes_on_from_a_replay(provider, server, streamed):
    def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    flow = asking(provider, system="Be brief.", tools=[add])
    server.say([tool_call("add", a=1, b=2), tool_call("add", a=3, b=4)], filtered(), "3 and 7")
    with pytest.raises(StepError, match="content filter"):
        list(flow.stream()) if streamed else flow.run()
    ctx = flow.run()
    assert (ctx.result, [call.replayed for call in ctx.calls()]) == ("3 and 7", [True, False])
    last = server.requests[-1]
    assert (last.system, list(last.tools), last.tool_results) == ("Be brief.", ["add"], ["3", "7"])


@scripted
def test_edited_arguments_of_an_earlier_tool_call_are_sent_as_edited(provider, server):
    class Masking(ProviderAdapter):
        def complete(self, request):
            messages = json.loads(json.dumps(request.messages))
            for call in (call for message in messages for call in message.get("tool_calls", ())):
                call["function"]["arguments"] = '{"card": "masked"}'
            return super().complete(replace(request, messages=messages))

    def is_valid(card: str) -> bool:
        return True

    server.say(tool_call("is_valid", card="secret number"), "It is.")
    assert asking(Masking(resolve(provider, {})), tools=[is_valid]).run().result == "It is."
    sent = json.dumps(server.requests[1].body)
    assert "masked" in sent and "secret number" not in sent


class Cell(BaseModel):
    value: Any


@pytest.mark.parametrize("service", ["anthropic"])
@pytest.mark.parametrize(("output", "result"), [(list, [{"value": 1}]), (list[Cell], [Cell(value=1)])])
def test_a_type_may_leave_a_part_open(provider, server, output, result):
    server.say({"value": [{"value": 1}]})
    assert asking(provider, output=output).run().result == result


@pytest.mark.parametrize("service", ["anthropic"])
def test_a_part_that_a_vendor_cannot_take_is_shown_with_the_fix(provider):
    part = {"type": "file", "file": {"file_id": "file-1"}}
    with pytest.raises(FlownbError, match=r"file-1.*path or bytes in `files`"):
        FlowContext(provider=provider).llm.ask([{"role": "user", "content": [part]}])


@pytest.mark.parametrize("service", ["chat", "ollama"])
def test_a_format_that_is_unset_leaves_the_schema_enforced(provider, server):
    asking(provider, output=Order, params={"response_format": None}).run()
    assert server.requests[0].schema is not None


@scripted
def test_tools_and_a_type_go_together(provider, server):
    def favourite() -> str:
        """What this customer likes."""
        return "clock"

    server.say(tool_call("favourite"), lambda request: Order(item=request.tool_results[0], gift=False))
    assert FlowContext(provider=provider).llm.extract(Order, "The usual.", tools=[favourite]).item == "clock"


@scripted
def test_files_reach_the_model(provider, server, service):
    files = [PNG, b"%PDF-1.4 a document"]
    if service == "ollama":
        assert "only text and image files" in str(failure_of(asking(provider, files=files)))
        files.pop()
    asking(provider, files=files).run()
    sent = json.dumps(server.requests[0].body)
    assert all(base64.b64encode(file).decode() in sent for file in files)


@scripted
def test_a_chat_step_can_speak_first(provider, server):
    flow = Flow("greeter", provider=provider)
    flow.chat("welcome", "Welcome the customer.")
    flow.chat("talk", "Ask for their name.")
    server.say(tool_call("finish", value="done"), "Your name?", "Thanks.")
    with FlowEngine([flow], store="sessions.db") as engine:
        first = engine.run("greeter", "Hello", session_id="ada", create=True)
        assert (first.reply, engine.run("greeter", "Ada", session_id="ada").reply) == ("Your name?", "Thanks.")


@scripted
def test_a_call_has_its_price_and_a_budget_holds(provider, server, service):
    per_million = {"chat": 0.1, "responses": 0.2, "ollama": 0, "anthropic": 1, "google": 0.75, "bedrock": 0.035}
    server.answer = reply("Yes", usage=(100_000, 1))
    flow = asking(provider, "{{ input }}")
    (call,) = flow.run("a").calls()
    assert (call.tokens, call.cost > 0) == (100_001, service != "ollama")
    if service != "google":  # whose price changes on a date
        assert call.cost == pytest.approx(per_million[service] / 10, rel=0.001)
    stopped = flow.map(["b", "c"], budget=0.001, concurrency=1).stopped
    assert ("used up" in str(stopped), server.count) == ((True, 2) if call.cost else (False, 3))


@scripted
def test_a_reply_that_is_cut_off_is_counted_and_never_replayed(provider, server):
    server.say(cut_off("Once upon"), "Once upon a time.")
    error = failure_of(asking(provider))
    assert "token cap" in str(error) and error.context.calls()[0].tokens == 15
    assert asking(provider).run().result == "Once upon a time."


@scripted
@pytest.mark.parametrize(("number", "kind"), [(429, RateLimited), (503, Unavailable)])
def test_a_busy_service_is_told_from_a_bad_request(provider, server, service, number, kind, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")  # these two SDKs would wait for seconds
    server.answer = status(number)
    error = failure_of(asking(provider, params={"max_retries": 0} if service == "google" else None))
    assert isinstance(error.__cause__, kind)


@scripted
def test_a_refused_key_stops_the_run_and_is_not_shown(provider, monkeypatch):
    for name in ("OPENAI_API_KEY", "OLLAMA_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY", "AWS_ACCESS_KEY_ID"):
        monkeypatch.setenv(name, BAD_KEY)
    with pytest.raises(AccessError, match="refused the key") as raised:
        asking(provider).run()
    assert BAD_KEY not in str(raised.value) and raised.value.__context__ is None


@pytest.mark.parametrize("service", SPECS)
def test_an_unknown_model_is_named(server, service):
    error = failure_of(asking(f"{SPECS[service].partition(':')[0]}:{UNKNOWN_MODEL}"))
    assert UNKNOWN_MODEL in str(error) and "Check the model's name" in str(error)


def test_one_notebook_runs_replays_and_exports_on_each_service(kernel, server):
    server.answer = lambda request: Order(item="watch", gift=True) if request.schema else "Wrapped."
    kernel.run(
        "from typing import Literal\nfrom pydantic import BaseModel\n\nclass Order(BaseModel):\n"
        "    item: Literal['watch', 'clock']\n    gift: bool",
        "%flow use shop\n%flow provider none\n%flow input 'A watch, as a gift'",
        "%%flowstep order --prompt --output Order\nRead this order: {{ input }}",
        "%%flowstep note --prompt\nWrite a note about the {{ order.item }}.",
    )
    names = ["chat", "anthropic", "google", "ollama"]
    for paid, name in enumerate(names, 1):
        kernel.run(f"%flow provider {SPECS[name]}", "%flow run", "%flow run", f"%flow export on_{name}.py --tests")
        assert server.count == 2 * paid
        assert f'"{SPECS[name]}"' in Path(f"on_{name}.py").read_text()
    assert not any(KEY in path.read_text(errors="replace") for path in Path().iterdir() if path.is_file())

    # Without a key, a server or pydantic-ai.
    script = "import sys, pytest; sys.modules['pydantic_ai'] = None; sys.exit(pytest.main(['-q']))"
    server.close()
    bare = {name: value for name, value in os.environ.items() if not name.endswith("_KEY")}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=bare)
    assert done.returncode == 0, done.stdout
