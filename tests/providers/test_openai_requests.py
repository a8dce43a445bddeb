"""What is sent."""

import datetime
from typing import Any, Literal

import pytest
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
from openai.types.responses import ResponseInputItemParam, ToolParam
from pydantic import BaseModel, Field, TypeAdapter, create_model

from flownb import Flow, FlowContext, FlownbError, Request
from tests.support.server import MODEL, reply, tool_call

both_apis = pytest.mark.parametrize("api", ["chat", "responses"])
HELLO = [{"role": "user", "content": "hello"}]
PNG = b"\x89PNG\r\n\x1a\n" + bytes(16)
PDF = b"%PDF-1.7\n"


def add(a: int, b: int = 1) -> int:
    """Add two numbers."""
    return a + b


def llm(server, *model, **options):
    return FlowContext(provider=server.provider(*model, **options)).llm


def test_only_what_the_user_set_is_sent(server):
    assert llm(server).ask("hello") == "echo: hello"
    assert llm(server, api="responses").ask("hello") == "echo: hello"
    assert [request.body for request in server.requests] == [
        {"model": MODEL, "messages": HELLO},
        {"model": MODEL, "input": [{"type": "message", **HELLO[0]}], "store": False},
    ]


@both_apis
def test_a_calls_params_win_over_the_providers_and_none_unsets_one(server, api):
    asker = llm(server, api=api, params={"temperature": 0, "top_p": 0.5, "user": "ada"})
    asker.ask("hello", params={"top_p": 0.9, "user": None})
    body = server.requests[0].body
    assert (body["temperature"], body["top_p"], "user" in body) == (0, 0.9, False)


@both_apis
def test_a_parameter_that_the_sdk_does_not_know_reaches_the_server(server, api):
    llm(server, api=api).ask("hello", params={"top_k": 3})
    assert server.requests[0].body["top_k"] == 3


def test_the_sdks_own_arguments_keep_their_meaning(server):
    params = {"extra_body": {"top_k": 3}, "extra_headers": {"X-Team": "a"}, "extra_query": {"v": "1"}, "timeout": 60}
    llm(server).ask("hello", params=params)
    (request,) = server.requests
    assert request.body == {"model": MODEL, "messages": HELLO, "top_k": 3}
    assert (request.headers["x-team"], request.path) == ("a", "/v1/chat/completions?v=1")


@pytest.mark.parametrize(
    ("params", "complaint"), [({"model": "x"}, "'model'"), ({"stream": True}, "'stream'"), ({"a": object()}, "params")]
)
def test_params_that_cannot_be_sent_are_refused_before_any_call(server, params, complaint):
    with pytest.raises(FlownbError, match=complaint):
        server.provider().complete(Request(HELLO, params=params))
    assert server.count == 0


def test_params_join_the_schema_and_the_tools(server):
    params = {"text": {"verbosity": "low"}, "tools": [{"type": "web_search"}]}
    llm(server, "gpt-5-mini", api="responses").extract(Address, "hello", tools=[add], params=params)
    (request,) = server.requests
    assert list(request.tools) == ["add", "web_search"]
    assert request.body["text"]["verbosity"] == "low"
    assert request.schema["required"] == ["city"]


@both_apis
def test_a_conversation_with_files_and_tools_fits_the_sdks_own_types(server, api):
    server.say(reply("Adding.", tool_call("add", a=1)), "2")
    assert llm(server, "gpt-5-mini", api=api).ask("look", system="Be brief.", files=[PNG, PDF], tools=[add]) == "2"

    request = server.requests[1]
    parts = [part["type"] for part in request.messages[1]["content"]]
    if api == "chat":
        assert sorted(parts) == ["file", "image_url", "text"]
        checked = TypeAdapter(CompletionCreateParamsNonStreaming)
        lazy = checked.validate_python(request.body)
        assert [len(list(lazy[field])) for field in ("messages", "tools")] == [4, 1]
    else:
        assert sorted(parts) == ["input_file", "input_image", "input_text"]
        TypeAdapter(list[ResponseInputItemParam]).validate_python(request.body["input"])
        TypeAdapter(list[ToolParam]).validate_python(request.body["tools"])
    assert (request.system, request.tool_results) == ("Be brief.", ["2"])


def test_an_optional_tool_parameter_stays_optional_in_the_responses_api(server):
    llm(server, api="responses").ask("hello", tools=[add])
    offered = server.requests[0].tools["add"]
    assert (offered["strict"], offered["parameters"]["required"]) == (False, ["a"])


def test_reasoning_goes_back_unchanged_also_after_replay(server, tmp_path):
    bonus = 0

    def add(a: int) -> int:
        return a + bonus

    server.answer = lambda request: request.tool_results[0] if request.tool_results else tool_call("add", a=1)
    flow = Flow(provider=server.provider("gpt-5-mini", api="responses"), recording=tmp_path / "calls.db")
    flow.prompt("total", "Add.", tools=[add])
    assert flow.run().result == "1"
    bonus = 1
    assert flow.run().result == "2"

    first, second, after_replay = (request.body for request in server.requests)
    assert first["include"] == ["reasoning.encrypted_content"]
    assert second["input"][1]["encrypted_content"].startswith("sealed-")
    assert after_replay["input"][1:3] == second["input"][1:3]


def history(text, arguments="{}"):
    call = {"id": "c1", "type": "function", "function": {"name": "add", "arguments": arguments}}
    native = [
        {"type": "reasoning", "id": "rs_1", "summary": []},
        {"type": "message", "id": "m1", "role": "assistant", "content": [{"type": "output_text", "text": "As said"}]},
        {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "add", "arguments": "{}"},
    ]
    asked = {"role": "assistant", "content": text, "tool_calls": [call], "_native": native}
    return [*HELLO, asked, {"role": "tool", "tool_call_id": "c1", "content": "2"}]


def test_reasoning_is_never_sent_to_chat_completions(server):
    server.provider().complete(Request(history("As said")))
    assert "rs_1" not in str(server.requests[0].body)


def test_an_edit_to_the_history_wins_over_the_items_kept_with_it(server):
    server.provider(api="responses").complete(Request(history("Edited")))
    assert server.requests[0].messages[1]["content"] == "Edited"


@both_apis
def test_broken_arguments_in_the_history_go_back_as_json(server, api):
    server.provider(api=api).complete(Request(history(None, '{"a": ')))
    assert server.requests[0].messages[1]["tool_calls"][0]["function"]["arguments"] == "{}"


class Address(BaseModel):
    city: str


class Tree(BaseModel):
    name: str
    children: list["Tree"]


def having(annotation, default=...):
    return create_model("Thing", value=(annotation, default))


def nested(levels):
    return Address if levels == 1 else create_model(f"Level{levels}", value=(nested(levels - 1), ...))


def one_of(count):
    return Literal[tuple(f"label{number}" for number in range(count))]


SCHEMAS = {
    "flat model": (Address, True),
    "list of text": (list[str], True),
    "77 labels": (one_of(77), True),
    "optional nested model": (having(Address | None, None), True),
    "described nested model": (having(Address, Field(description="Where to.")), True),
    "recursive model": (Tree, True),
    "date": (having(datetime.date), True),
    "fields named like keywords": (create_model("Größe[1]", default=(int, ...), properties=(str, ...)), True),
    "dict": (having(dict[str, int]), False),
    "bare dict": (dict[str, int], False),
    "default": (having(int, 3), False),
    "tuple": (having(tuple[int, str]), False),
    "set": (having(set[int]), False),
    "any": (having(Any), False),
    "pattern with a flag": (having(str, Field(pattern="(?i)TEXT")), False),
    "length limit": (having(str, Field(max_length=9)), False),
    "label with quotes": (Literal['6" nail', "screw"], False),
    "1001 labels": (one_of(1001), False),
    "11 levels": (nested(11), False),
}


@both_apis
@pytest.mark.parametrize("case", SCHEMAS)
def test_strict_mode_is_used_only_where_the_schema_allows_it(server, api, case):
    wanted, strict = SCHEMAS[case]
    if case == "11 levels":
        answer = {"city": "Oslo"}
        for _ in range(10):
            answer = {"value": answer}
        server.say(answer)
    value = llm(server, api=api).extract(wanted, "hello")
    assert TypeAdapter(wanted).validate_python(value) == value
    assert [request.output_format["strict"] for request in server.requests] == [strict]


def test_making_a_schema_strict_leaves_the_callers_schema_alone(server):
    wanted = having(Address | None, None)
    schema = wanted.model_json_schema()
    server.provider().complete(Request(HELLO, output_schema=schema))
    assert schema == wanted.model_json_schema() != server.requests[0].schema
