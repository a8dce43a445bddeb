"""MCPTools, against a real server."""

import base64
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from flownb import EffectError, Flow, MCPTools, StepError
from flownb.tools.mcp.connection import split_command
from flownb.tools.toolbox import Tool
from tests.support.panel import until
from tests.support.real import free_port
from tests.support.server import tool_call

SERVER = Path(__file__).with_name("mcp_server.py")
COMMAND = f"python '{SERVER}'"


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(params=["stdio", "http"])
def address(request):
    if request.param == "stdio":
        yield COMMAND
        return
    port = free_port()
    with subprocess.Popen([sys.executable, SERVER, str(port)]) as process:
        try:
            until(lambda: listens(port))
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            process.kill()


def agent(tools, **options):
    flow = Flow(recording="r.db", **options)
    flow.step(lambda ctx: ctx.llm.ask(ctx.input, tools=[tools]), name="shop")
    return flow


def orders():
    return Path("orders.txt").read_text().split()


def test_a_model_uses_a_servers_tools_and_what_is_not_read_only_happens_once(server, address):
    script = [tool_call("stock", item="unicorn"), tool_call("order", item="tea"), "Done."]
    server.answer = lambda request: script[len(request.tool_results)]
    flow = agent(MCPTools(address), provider=server.provider())
    first, again = flow.run("Tea"), flow.run("Tea")
    results = [call.tool_results for call in again.calls()]
    assert "We do not sell those." in results[0][0] and results[1] == ("ordered tea",)
    assert (first.result, again.result, orders(), server.count) == ("Done.", "Done.", ["tea"], 3)
    assert server.requests[0].body["tools"][0]["function"]["description"] == "How many of an item there are."

    typed = agent(MCPTools(address, effects=["stock"]), provider="tools:yaml")
    assert [typed.run("tool: order\nparams: {item: 007}").result for _ in range(2)] == ["ordered 007"] * 2
    assert '"count":9' in typed.run("tool: stock\nparams: {item: tea, at_least: 9}").result
    assert orders() == ["tea", "007", "007"]
    with pytest.raises(StepError, match="Did you mean 'order'"):
        agent(MCPTools(address, effects=["ordre"]), provider="none").run("Hi")

    # The server dies in the middle of an effect, which therefore may have happened.
    lost = agent(MCPTools(address), provider="tools:yaml")
    with pytest.raises(EffectError, match=r"was lost while it ran 'order'(.|\n)*--not-done"):
        lost.run("tool: order\nparams: {item: bomb}")
    with pytest.raises((EffectError, StepError), match="outcome is unknown" if address == COMMAND else "be reached"):
        lost.run("tool: order\nparams: {item: bomb}")
    assert orders().count("bomb") == 1


def test_rows_share_one_server_which_is_started_again_after_it_dies():
    flow = Flow()
    flow.yaml("stock", "tool: stock\nparams: {item: {{ input }}}", tools=MCPTools(COMMAND))
    (process,) = set(flow.map(["a", "bb", "ccc"]).flat["stock.process"])
    os.kill(process, signal.SIGKILL)
    assert flow.run("tea").result["process"] != process
    with pytest.raises(StepError, match="was lost while it ran 'stock'"):
        flow.run("bomb")


def test_a_model_never_answers_from_the_error_of_a_server_that_died(server):
    server.answer = lambda request: "".join(request.tool_results) or tool_call("stock", item=request.prompt)
    flow = agent(MCPTools(COMMAND), provider=server.provider())
    Path("fuse").touch()
    batch = flow.map(["a", "b", "once", "c", "d", "e"])
    assert not Path("fuse").exists() and all('"count"' in ctx.result for ctx in batch)
    assert "was lost while it ran 'stock'" in flow.map(["bomb"])[0].error


@pytest.mark.parametrize(
    ("command", "said"), [("no-such-program", "No such file"), ("python missing.py", "It said: .*missing.py")]
)
def test_a_server_that_does_not_start_says_why_when_a_step_needs_it(command, said):
    flow = agent(MCPTools(command, token="a-token-of-some-length"), provider="none")
    with pytest.raises(StepError, match=f"cannot be reached.*{said}"):
        flow.run("Hi")
    assert "a-token" not in repr(MCPTools(command, token="a-token-of-some-length"))


def test_a_cell_with_a_servers_tools_stays_fresh_and_exports(nb, server):
    server.answer = lambda request: "Done." if request.tool_results else tool_call("order", item="tea")
    nb.run(f"from flownb import MCPTools\nshop = MCPTools({COMMAND!r})", "%flow provider openai:gpt-4o-mini")
    nb.run("%%flowstep buy --prompt --tools shop\nBuy tea.", "pass")
    assert nb.statuses == {"buy": "ok"}
    nb.run("%flow export buying.py")
    assert ("MCPTools(" in Path("buying.py").read_text(), orders(), server.count) == (True, ["tea"], 2)


PNG, WAV = b"\x89PNG\r\n\x1a\n" + bytes(9), b"RIFF\xff\xff\xff\xffWAVE"


def text(words):
    return {"type": "text", "text": words}


def binary(kind, content):
    return {"type": kind, "data": base64.b64encode(content).decode(), "mimeType": f"{kind}/any"}


def resource(**content):
    return {"type": "resource", "resource": {"uri": "shop://a", **content}}


def test_a_results_value_has_every_part_once():
    link = {"type": "resource_link", "uri": "shop://a", "name": "Prices", "description": "of today"}
    cases = [
        ([text("a"), resource(text="b")], None, "a\nb"),
        ([binary("image", PNG)], None, PNG),
        ([text("A chart"), binary("image", PNG), binary("audio", WAV)], None, ["A chart", PNG, WAV]),
        ([resource(blob=base64.b64encode(PNG).decode())], None, ["<shop://a>", PNG]),
        ([link], None, "<shop://a> Prices of today"),
        ([text('{"n": 1}')], {"n": 1}, {"n": 1}),
        ([], {"flownb.packed": 1}, {"flownb.packed": 1}),
        ([text('{"result": 1}')], {"result": 1}, 1),
        ([text('{"n": 1}'), text("An estimate"), binary("image", PNG)], {"n": 1}, [{"n": 1}, "An estimate", PNG]),
    ]
    flow = Flow(recording="r.db")
    flow.yaml("reply", "tool: reply\nparams: {result: {{ input }}}", tools=MCPTools(COMMAND, effects=[]))
    for content, data, value in cases:
        assert flow.run({"content": content, "structuredContent": data}).result == value
    with pytest.raises(StepError, match=r'\{"code": 7\}\sNo'):
        flow.run({"content": [text("No")], "structuredContent": {"code": 7}, "isError": True})
    assert agent(MCPTools(COMMAND), provider="tools:yaml").run("tool: sizes").result == '[{"size":1},{"size":2}]'


def test_a_model_gets_all_of_a_result_or_is_told_what_is_left_out_and_the_effect_replays(server):
    content = [text("An estimate"), binary("image", PNG), binary("audio", WAV)]
    server.say(tool_call("reply", result={"content": content, "structuredContent": {"n": 1}}), "Done.")
    flow = agent(MCPTools(COMMAND), provider=server.provider())
    for ctx in (flow.run("Hi"), flow.run("Hi")):
        told = '[{"n":1},"An estimate","<attached file 1>","<a file of 12 bytes, left out>"]'
        assert ctx.calls()[0].tool_results == (told,)
        assert "left out: a file in the result of 'reply'" in ctx.to_frame().note[0]
    assert server.count == 2 and base64.b64encode(PNG).decode() in json.dumps(server.requests[1].body)


def test_a_prefix_tells_two_servers_tools_apart(server):
    with pytest.raises(StepError, match=r"Two tools are named 'stock'.*prefix="):
        agent([MCPTools(COMMAND), MCPTools(COMMAND)], provider="none").run("Hi")
    server.say([tool_call("order", item="tea"), tool_call("east_order", item="tea")], "Done.")
    flow = agent([MCPTools(COMMAND), MCPTools(COMMAND, prefix="east_", effects=["order"])], provider=server.provider())
    assert (flow.run("Hi").result, flow.run("Hi").result, orders()) == ("Done.", "Done.", ["tea", "tea"])


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_a_schema_gets_properties_only_as_it_is_sent_so_that_its_recorded_calls_replay(server, api):
    ctx = agent(Tool("ping", "", {"type": "object"}, lambda: "pong"), provider=server.provider(api=api)).run("Hi")
    (sent,) = server.requests[0].body["tools"]
    assert sent.get("function", sent)["parameters"] == {"type": "object", "properties": {}}
    assert ctx.calls()[0].request.tools[0]["parameters"] == {"type": "object"}


def test_a_command_is_split_as_its_system_writes_it():
    command = r'"C:\Program Files\node.exe" C:\O' + "'" + r'Neil\#1.js --root="\\host\my files"'
    words = [r"C:\Program Files\node.exe", r"C:\O'Neil\#1.js", r"--root=\\host\my files"]
    assert split_command(command, windows=True) == words
    assert split_command(r"python 'my server.py' a\ b #1", windows=False) == ["python", "my server.py", "a b", "#1"]
