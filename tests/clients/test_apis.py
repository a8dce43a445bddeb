"""Which requests are a model's, what they ask, and whether a reply is complete."""

import json

import httpx2
import pytest

from flownb import ProviderError
from flownb.clients.apis import api_at
from tests.support.server import MODEL, cut_off, filtered, tool_call

USER = [{"role": "user", "content": "Hi"}]
PARTS = [{"type": "text", "text": "Hi"}]
GEMINI = {"contents": [{"role": "user", "parts": [{"text": "Hi"}]}]}
VERTEX = "/v1/projects/p/locations/l/publishers"

# A path and a body for each API, which the scripted server can answer.
ASKED = [
    ("/v1/chat/completions", {"model": MODEL, "messages": USER}),
    (
        "/v1/chat/completions",
        {"model": MODEL, "messages": USER, "stream": True, "stream_options": {"include_usage": True}},
    ),
    ("/v1/responses", {"model": MODEL, "input": USER}),
    ("/v1/responses", {"model": MODEL, "input": USER, "stream": True}),
    ("/v1/messages", {"model": MODEL, "messages": [{"role": "user", "content": PARTS}]}),
    ("/v1/messages", {"model": MODEL, "messages": [{"role": "user", "content": PARTS}], "stream": True}),
    (f"/v1beta/models/{MODEL}:generateContent", GEMINI),
    (f"/v1beta/models/{MODEL}:streamGenerateContent?alt=sse", GEMINI),
]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        *ASKED,
        (f"/openai/deployments/{MODEL}/chat/completions?api-version=1", {"messages": USER}),
        (f"/openai/deployments/{MODEL}/embeddings?api-version=1", {"input": "Hi"}),
        ("/openai/responses?api-version=1", {"model": MODEL, "input": "Hi"}),
        (f"{VERTEX}/anthropic/models/{MODEL}:streamRawPredict", {"messages": USER}),
        (f"{VERTEX}/google/models/{MODEL}:predict", {"instances": [{"content": "Hi"}]}),
        (f"/v1beta/models/{MODEL}:batchEmbedContents", {"requests": [{"content": {"parts": [{"text": "Hi"}]}}]}),
    ],
)
def test_a_request_gives_its_model_and_messages(path, body):
    api = api_at("POST", url := f"https://example.com{path}")
    assert api.is_model_request(url, body)
    assert (api.model(url, body), api.request(body).messages) == (MODEL, USER)
    assert api_at("GET", url) is None


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/messages/count_tokens", {"model": MODEL, "messages": USER}),
        ("/v1/messages/batches", {"requests": []}),
        ("/v1/threads/t/messages", {"role": "user", "content": "Hi"}),
        ("/v1/messages", {"to": "1", "text": "Hi"}),
        ("/v1/messages", {"messages": [{"to": "1"}]}),
        ("/forms/f/responses", {"input": "Hi"}),
        ("/v1/responses/r/cancel", {}),
        ("/v1/responses/input_tokens", {"model": MODEL, "input": "Hi"}),
        ("/v1/chat/completions/c", {"metadata": {}}),
        ("/v1beta/models/m:countTokens", GEMINI),
        (f"{VERTEX}/anthropic/models/count-tokens:rawPredict", {"model": MODEL, "messages": USER}),
        (f"{VERTEX}/google/models/imagen:predict", {"instances": [{"prompt": "Hi"}]}),
    ],
)
def test_a_look_alike_is_left_alone(path, body):
    api = api_at("POST", url := f"https://example.com{path}")
    assert api is None or not api.is_model_request(url, body)


def test_a_tool_round_has_the_same_messages_in_every_api():
    use, result = {"id": "c", "name": "f"}, json.dumps({"n": 2})
    bodies = {
        "/v1/responses": {
            "instructions": "Be brief",
            "input": [
                *USER,
                {"type": "function_call", "call_id": "c", "name": "f", "arguments": '{"a": 1}'},
                {"type": "function_call_output", "call_id": "c", "output": result},
            ],
        },
        "/v1/messages": {
            "system": "Be brief",
            "messages": [
                *USER,
                {"role": "assistant", "content": [{"type": "tool_use", **use, "input": {"a": 1}}]},
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": result}]},
            ],
        },
        "/models/m:generateContent": {
            "systemInstruction": {"parts": [{"text": "Be brief"}]},
            "contents": [
                *GEMINI["contents"],
                {"role": "model", "parts": [{"functionCall": {**use, "args": {"a": 1}}}]},
                {"role": "user", "parts": [{"functionResponse": {**use, "response": {"n": 2}}}]},
            ],
        },
    }
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": '{"a": 1}'}}
    for path, body in bodies.items():
        assert api_at("POST", path).request(body).messages == [
            {"role": "system", "content": "Be brief"},
            *USER,
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "content": result, "tool_call_id": "c"},
        ]


def answered(server, path, body):
    url = server.url.removesuffix("/v1") + path
    response = httpx2.post(url, json=body, headers={"authorization": "Bearer test"})
    assert response.status_code == 200, response.text
    return api_at("POST", url), response.content, response.headers["content-type"]


@pytest.mark.parametrize(("path", "body"), ASKED)
def test_only_a_reply_that_the_service_calls_complete_is_read(server, path, body):
    server.say("Hello there", tool_call("add", a=1), cut_off("Hel"), filtered())
    api, content, kind = answered(server, path, body)
    reply = api.read(content, kind)
    assert (reply.text, reply.usage.input_tokens, reply.usage.output_tokens) == ("Hello there", 10, 5)

    assert api.has_ended(content) == ("event-stream" in kind)
    before_last_event = max(content.rstrip().removesuffix(b"data: [DONE]").rstrip().rfind(b"\n\n"), 0)
    assert not any(api.has_ended(content[:length]) for length in range(before_last_event + 3))
    for length in range(0, max(content.find(b"there"), 1), 7):
        with pytest.raises(ProviderError):
            api.read(content[:length], kind)

    (call,) = api.read(*answered(server, path, body)[1:]).tool_calls
    assert call.name == "add" and call.arguments in ({"a": 1}, '{"a": 1}')
    for _ in range(2):
        with pytest.raises(ProviderError) as raised:
            api.read(*answered(server, path, body)[1:])
        assert raised.value.reply.usage.input_tokens == 10


@pytest.mark.parametrize("reasons", [[None], ["new_reason"], ["stop", "length"]])
def test_an_unknown_or_missing_finish_reason_in_any_choice_means_cut_off(reasons):
    answer = {"choices": [{"message": {"content": "Hi"}, "finish_reason": reason} for reason in reasons]}
    with pytest.raises(ProviderError, match="cut off"):
        api_at("POST", "/chat/completions").read(json.dumps(answer).encode(), "application/json")
