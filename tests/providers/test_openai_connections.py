"""Calls that are in flight together each have a connection, and all of those have the same settings."""

from threading import Barrier

from flownb import Flow
from tests.support.server import Server, raw

WIDTH = 6


def ask_together(provider, server, topic):
    """Sends WIDTH requests, none of which is answered until all have reached the server."""
    all_here = Barrier(WIDTH)

    def answer(request):
        all_here.wait(30)
        return request.prompt

    server.answer = answer
    flow = Flow(provider=provider)
    flow.prompt("echo", "{{ input }}")
    texts = [f"{topic} {number}" for number in range(WIDTH)]
    assert list(flow.map(texts, concurrency=WIDTH).frame["echo"]) == texts


def test_a_second_batch_uses_the_connections_of_the_first(server):
    ask_together(server.provider(), server, "first")
    opened = server.connections
    ask_together(server.provider(), server, "second")
    assert len(opened) == WIDTH
    assert server.connections == opened


def test_a_proxy_that_is_set_between_two_batches_gets_every_request_of_the_second(server, monkeypatch):
    ask_together(server.provider(), server, "direct")
    with Server() as proxy:
        monkeypatch.delenv("NO_PROXY", raising=False)
        monkeypatch.delenv("no_proxy", raising=False)
        monkeypatch.setenv("http_proxy", proxy.url.removesuffix("/v1"))
        ask_together(server.provider(), proxy, "proxied")
    assert [request.path for request in proxy.requests] == [f"{server.url}/chat/completions"] * WIDTH
    assert server.count == WIDTH


def test_a_cookie_goes_back_on_every_connection(server):
    answer = {"choices": [{"message": {"content": "Hello"}, "finish_reason": "stop"}]}
    server.say(raw(answer, headers={"Set-Cookie": "replica=7"}))
    flow = Flow(provider=server.provider())
    flow.prompt("greet", "Hello")
    flow.run()
    ask_together(server.provider(), server, "later")
    assert [request.headers.get("cookie") for request in server.requests] == [None] + ["replica=7"] * WIDTH
