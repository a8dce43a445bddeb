"""Addresses, keys, clients and embeddings."""

import copy
import pickle
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from flownb import AccessError, EmbeddingProvider, Flow, FlowContext, FlownbError, OpenAIProvider, Request
from flownb.providers.openai import endpoint
from tests.support.server import BAD_KEY, KEY, MODEL, Server, raw, status
from tests.support.wire import vector

HELLO = Request([{"role": "user", "content": "hello"}])


@pytest.fixture
def as_openai(server, monkeypatch):
    """The scripted server, taken for OpenAI itself."""
    monkeypatch.setattr(endpoint, "OPENAI_HOST", "127.0.0.1")
    return server


def azure(server, version="2025-01-01"):
    return openai.AzureOpenAI(azure_endpoint=server.url.removesuffix("/v1"), api_key=KEY, api_version=version)


def test_making_and_keying_a_provider_loads_no_sdk():
    code = (
        "import sys, flownb; flownb.OpenAIProvider('m').recording_key;"
        "assert not {'openai', 'pydantic', 'httpx2'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_sdk_is_loaded_before_the_first_call_is_timed(server):
    code = f"""
import sys, flownb.calls.sending, flownb.providers.openai.provider

def clock():  # it runs only while the SDK loads
    return 60.0 * ("openai" in sys.modules)

flownb.calls.sending.perf_counter = flownb.providers.openai.provider.perf_counter = clock
flow = flownb.Flow(provider=flownb.OpenAIProvider("m", base_url={server.url!r}))
flow.prompt("a", "Hi")
print(flow.run().calls()[0].seconds)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "0.0\n"


def test_the_environment_is_read_at_each_call(server, monkeypatch):
    provider = OpenAIProvider(MODEL)
    provider.complete(HELLO)
    with Server() as other:
        monkeypatch.setenv("OPENAI_BASE_URL", other.url)
        monkeypatch.setenv("OPENAI_API_KEY", "sk-other-0123456789\n")
        provider.complete(HELLO)
    assert [request.key for request in server.requests + other.requests] == [KEY, "sk-other-0123456789"]


def test_a_local_server_needs_no_key_and_gets_chat_completions(server, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    assert OpenAIProvider(MODEL).complete(HELLO).text == "echo: hello"
    assert server.requests[0].api == "chat"


def test_openai_itself_gets_the_responses_api(as_openai):
    OpenAIProvider(MODEL).complete(HELLO)
    OpenAIProvider(MODEL, api="chat").complete(HELLO)
    assert [request.api for request in as_openai.requests] == ["responses", "chat"]


def test_openai_itself_needs_a_key_to_call_but_not_to_replay(as_openai, monkeypatch, tmp_path):
    flow = Flow(provider=f"openai:{MODEL}", recording=tmp_path / "calls.db")
    flow.prompt("answer", "{{ input }}")
    flow.run("old")
    monkeypatch.delenv("OPENAI_API_KEY")
    assert flow.run("old").result == "echo: old"
    with pytest.raises(AccessError, match="Set OPENAI_API_KEY"):
        flow.run("new")
    assert as_openai.count == 1


def test_a_refused_key_is_in_no_error_or_repr(server):
    provider = server.provider(api_key=BAD_KEY)
    with pytest.raises(AccessError, match="refused the key") as raised:
        provider.complete(HELLO)
    assert raised.value.__context__ is None
    assert BAD_KEY not in "".join(traceback.format_exception(raised.value)) + repr(provider) + provider.recording_key
    assert server.count == 1


def test_a_key_with_a_stray_character_is_refused_without_showing_it(server):
    with pytest.raises(AccessError, match="Copy it again") as raised:
        server.provider(api_key="sk-pasted\u200b0123456789").complete(HELLO)
    assert "pasted" not in str(raised.value)
    assert server.count == 0


def test_credentials_in_the_url_are_sent_but_never_shown(server):
    provider = server.provider(base_url=server.url.replace("//", "//ada:hunter2@") + "/?key=opensesame&v=2")
    server.say(status(400))
    with pytest.raises(FlownbError) as raised:
        provider.complete(HELLO)
    assert server.requests[0].path == "/v1/chat/completions?key=opensesame&v=2"
    for shown in (str(raised.value), repr(provider), provider.recording_key):
        assert f"{server.url}?v=2" in shown


def test_a_request_names_the_sdk_and_the_users_headers(server, monkeypatch):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: cards")
    server.provider().complete(HELLO)
    headers = server.requests[0].headers
    assert headers["user-agent"].startswith("OpenAI/Python") and headers["x-team"] == "cards"
    assert "gzip" in headers["accept-encoding"]


def test_the_recording_key_follows_the_endpoint_api_and_model_alone(server):
    same = [{}, {"base_url": server.url + "/"}, {"api_key": "another"}, {"api": "chat"}, {"price": (1, 2)}]
    assert len({server.provider(**options).recording_key for options in same}) == 1
    different = [server.provider(**options) for options in ({}, {"api": "responses"}, {"base_url": server.url + "2"})]
    different += [server.provider("other"), *(OpenAIProvider(MODEL, client=azure(server, v)) for v in ("1", "2"))]
    assert len({provider.recording_key for provider in different}) == 6


def test_a_change_to_the_providers_params_is_a_new_call(server, tmp_path):
    flow = Flow(recording=tmp_path / "calls.db")
    flow.prompt("answer", "hello")
    for temperature in (0, 1, 0):
        flow.run(provider=server.provider(params={"temperature": temperature}))
    assert server.count == 2


def test_an_azure_client_reaches_its_deployment(server):
    provider = OpenAIProvider("orders", client=azure(server))
    assert provider.complete(HELLO).text == "echo: hello"
    assert provider.embed(["a"]) == [vector("a")]
    assert [(request.path, request.key) for request in server.requests] == [
        ("/openai/deployments/orders/chat/completions?api-version=2025-01-01", KEY),
        ("/openai/deployments/orders/embeddings?api-version=2025-01-01", KEY),
    ]


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        ({"model": ""}, "model's name"),
        ({"api": "completions"}, "'responses' or 'chat'"),
        ({"price": 2.5}, r"\(input, output\)"),
        ({"price": (1, -1)}, r"\(input, output\)"),
        ({"api_key": 5}, "must be text"),
        ({"client": object()}, "openai.OpenAI"),
        ({"base_url": "localhost:11434"}, "must start with http"),
    ],
)
def test_a_wrong_setting_names_the_fix(server, options, fix):
    with pytest.raises(ValueError, match=fix):
        server.provider(**options).complete(HELLO)
    assert server.count == 0


def test_a_provider_pickles_after_use_unless_it_holds_a_client(server):
    provider = server.provider(params={"seed": 1})
    provider.complete(HELLO)
    pickle.loads(pickle.dumps(provider)).complete(HELLO)
    assert server.requests[0].body == server.requests[1].body

    ready = OpenAIProvider(MODEL, client=azure(server))
    assert copy.copy(ready).recording_key == ready.recording_key
    with pytest.raises(FlownbError, match="base_url= and api_key="):
        pickle.dumps(ready)


def test_256_requests_can_be_in_flight_at_once(server):
    together = threading.Barrier(256, timeout=120)
    server.answer = lambda request: str(together.wait())
    with ThreadPoolExecutor(256) as pool:
        answers = pool.map(lambda _: server.provider().complete(HELLO).text, range(256))
    assert sorted(map(int, answers)) == list(range(256))


def test_embeddings_keep_their_order_across_requests_and_take_no_chat_params(server):
    provider = server.provider(params={"temperature": 0})
    texts = [f"text {number}" for number in range(2050)]
    assert isinstance(provider, EmbeddingProvider)
    assert provider.embed(texts) == [vector(text) for text in texts]
    assert (provider.embed([]), server.count) == ([], 2)


def test_vectors_are_matched_to_texts_by_their_index(server):
    rows = [{"index": 1, "embedding": [1.0]}, {"index": 0, "embedding": [0.0]}]
    server.say(raw({"data": rows}), raw({"data": rows}))
    assert server.provider().embed(["a", "b"]) == [[0.0], [1.0]]
    with pytest.raises(FlownbError, match="2 vectors came back for 3 texts"):
        server.provider().embed(["a", "b", "c"])


@pytest.mark.parametrize(("texts", "fix"), [("one", "a list of texts"), (["a", ""], "at 1"), ([None], "at 0")])
def test_what_cannot_be_embedded_is_refused_before_any_call(server, texts, fix):
    with pytest.raises(ValueError, match=fix):
        server.provider().embed(texts)
    assert server.count == 0


def test_openai_embeds_with_its_small_model_unless_one_is_named(as_openai):
    llm = FlowContext(provider=f"openai:{MODEL}").llm
    llm.embed(["a"])
    llm.embed(["a"], model="text-embedding-ada-002")
    OpenAIProvider("text-embedding-3-large").embed(["a"])
    models = [request.model.removeprefix("text-embedding-") for request in as_openai.requests]
    assert models == ["3-small", "ada-002", "3-large"]


def test_a_key_in_a_header_is_sent_but_not_recorded(server, tmp_path):
    secret = "gateway-0123456789"
    provider = server.provider(params={"extra_headers": {"X-Api-Key": secret}})
    assert secret not in repr(provider)
    flow = Flow(provider=provider, recording=tmp_path / "calls.jsonl")
    flow.prompt("answer", "hello")
    flow.run()
    recorded = (tmp_path / "calls.jsonl").read_text()
    assert server.requests[0].headers["x-api-key"] == secret
    assert "echo: hello" in recorded
    assert secret not in recorded
