"""Other tests rely on these refusals, so they are checked with the plain SDK."""

import subprocess
import sys

import openai
import pytest

from tests.support.real import ROOT
from tests.support.server import KEY, MODEL, tool_call

HELLO = [{"role": "user", "content": "hello"}]
CALL = {"id": "1", "type": "function", "function": {"name": "add", "arguments": "{}"}}


def formatted(schema, strict):
    return {
        "response_format": {"type": "json_schema", "json_schema": {"name": "x", "schema": schema, "strict": strict}}
    }


def test_a_test_without_the_server_is_refused_on_loopback():
    client = openai.OpenAI(api_key=KEY)
    assert client.base_url.host == "127.0.0.1"
    with pytest.raises(openai.BadRequestError, match="Add the `server` fixture"):
        client.chat.completions.create(model=MODEL, messages=HELLO)


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"tools": []}, "empty array"),
        ({"seed": None}, "got null"),
        ({"model": "gpt-5", "temperature": 0}, "temperature"),
        ({"tools": [{"type": "function", "function": {"name": "add"}}], "reasoning_effort": "low"}, "reasoning_effort"),
        (formatted({"type": "array"}, strict=False), "root"),
        (formatted({"type": "object", "properties": {}}, strict=True), "additionalProperties"),
        ({"messages": [*HELLO, {"role": "assistant", "tool_calls": [CALL]}]}, "No tool output"),
        ({"messages": [*HELLO, {"role": "tool", "tool_call_id": "1", "content": "2"}]}, "No tool call"),
    ],
)
def test_the_server_refuses_what_openai_refuses(server, fields, said):
    with pytest.raises(openai.BadRequestError, match=said):
        openai.OpenAI(base_url=server.url).chat.completions.create(**{"model": MODEL, "messages": HELLO, **fields})


def test_a_function_call_must_come_back_with_its_reasoning(server):
    client = openai.OpenAI(base_url=server.url)
    server.say(tool_call("add"))
    reasoning, call = (item.to_dict() for item in client.responses.create(model="gpt-5", input=HELLO).output)
    result = {"type": "function_call_output", "call_id": call["call_id"], "output": "2"}
    assert client.responses.create(model="gpt-5", input=[*HELLO, reasoning, call, result]).status == "completed"
    with pytest.raises(openai.BadRequestError, match="without its 'reasoning' item"):
        client.responses.create(model="gpt-5", input=[*HELLO, call, result])


def test_the_server_runs_as_a_process_of_its_own():
    command = [sys.executable, "-m", "tests.support.server"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        try:
            client = openai.OpenAI(base_url=process.stdout.readline().strip(), api_key=KEY)
            assert client.responses.create(model=MODEL, input=HELLO).output_text == "echo: hello"
        finally:
            process.kill()
