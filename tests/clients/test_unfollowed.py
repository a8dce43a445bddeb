"""Clients that flownb cannot follow never spend where it has promised not to."""

import asyncio
import http.client
import json
import subprocess
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import boto3
import httpx2
import nbformat
import pytest
import requests
from nbformat.v4 import new_code_cell, new_notebook

from flownb import Flow, FlownbError, Provider, Recording, Reply
from tests.support.notebook import new_shell
from tests.support.real import TOOLS, require

CHAT = "/v1/chat/completions"
BODY = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "Hi"}]}
REFUSED = "would call a model through"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_POST(self):
        self.server.received.append(self.path)
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200)
        self.send_header("Content-Length", "2")
        self.end_headers()
        self.wfile.write(b"{}")

    do_GET = do_POST

    def log_message(self, *args):
        pass


@pytest.fixture
def site():
    """Answers at any path, and keeps connections open."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.received, server.url = [], f"http://127.0.0.1:{server.server_port}"
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def flow_of(function, **options):
    flow = Flow("own")
    flow.step(function, name="ask", **options)
    return flow


def by_requests(url):
    return requests.post(url + CHAT, json=BODY).status_code


def by_urllib(url):
    with urllib.request.urlopen(url + CHAT, json.dumps(BODY).encode()) as response:
        return response.status


def by_boto3(url):
    keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
    client = boto3.client("bedrock-runtime", region_name="us-east-1", endpoint_url=url, **keys)
    return client.invoke_model(modelId="amazon.nova-lite-v1:0", body="{}")["ResponseMetadata"]["HTTPStatusCode"]


def by_httpx(url):
    return httpx2.post(url + "/api/chat", json=BODY).status_code


async def by_async_httpx(url):
    async with httpx2.AsyncClient() as client:
        return (await client.post(url + "/v1/images/generations", json=BODY)).status_code


CLIENTS = [
    ("requests", by_requests),
    ("urllib", by_urllib),
    ("boto3", by_boto3),
    ("httpx", by_httpx),
    ("httpx", by_async_httpx),
]


def replay(flow):
    return flow.run("x", recording=Recording("calls.db", mode="replay"))


@pytest.mark.parametrize(("name", "ask"), CLIENTS)
def test_a_request_is_refused_in_an_estimate_and_noted_in_an_ordinary_run(site, name, ask):
    flow = flow_of(lambda ctx: ask(site.url), fallback=lambda ctx: "fell back")
    with pytest.raises(FlownbError, match=f"Step 'ask' {REFUSED} {name}.*an estimate.*ctx.llm"):
        flow.estimate(["a", "b"])
    assert site.received == []
    ctx = flow.run("x")
    assert ctx["ask"] == 200 and len(site.received) == 1
    assert name in ctx.to_frame()["note"][0] and "not recorded or counted" in ctx.to_frame()["note"][0]


@pytest.mark.parametrize("inner", [False, True])
@pytest.mark.parametrize("provider", ["none", "tools:yaml"])
def test_an_offline_provider_skips_the_step(site, provider, inner):
    own = flow_of(lambda ctx: by_requests(site.url))
    ctx = (flow_of(lambda ctx: own.run("x").result) if inner else own).run("x", provider=provider)
    assert inner or "through requests or urllib3 was not sent" in ctx.to_frame()["note"][0]
    assert site.received == []


def test_a_steps_own_offline_provider_skips_it(site):
    ctx = flow_of(lambda ctx: by_requests(site.url), provider="none").run("x")
    assert ctx.to_frame()["status"][0] == "skipped" and site.received == []


@pytest.mark.parametrize("inner", [False, True])
@pytest.mark.parametrize("option", [{"budget": 5}, {"defer": True}])
def test_a_batch_with_a_budget_or_defer_stops(site, option, inner):
    own = flow_of(lambda ctx: by_requests(site.url))
    batch = (flow_of(lambda ctx: own.run("x").result) if inner else own).map(["a", "b"], **option)
    assert REFUSED in batch.stopped and next(iter(option)) in batch.stopped
    assert site.received == []


def test_a_dask_worker_learns_the_mode_from_the_driver(site):
    from distributed import Client

    url = site.url
    flow = flow_of(lambda ctx: requests.post(url + CHAT, json=BODY).status_code)
    with Client(processes=False, n_workers=1, host="127.0.0.1", protocol="tcp", dashboard_address=None) as client:
        assert REFUSED in flow.map(["a"], executor=client, recording=Recording("calls.db", mode="replay")).stopped
        assert REFUSED in flow.map(["a"], executor=client, budget=5).stopped
        assert site.received == []
        assert flow.map(["a"], executor=client).stopped is None and len(site.received) == 1


def test_the_kernels_budget_refuses(site):
    with new_shell() as nb:
        nb.run("import requests", "%flow budget 5")
        failed = nb.fails(f"%%flowstep ask\nrequests.post({site.url + CHAT!r}, json={BODY}).status_code")
        assert "%flow budget" in failed.message and site.received == []
        nb.run("%flow budget off", f"%%flowstep ask\nrequests.post({site.url + CHAT!r}, json={BODY}).status_code")
        assert site.received == [CHAT]


def test_a_steps_own_retries_do_not_hide_the_refusal(site):
    def stubborn(ctx):
        for _ in range(3):
            with suppress(BaseException):
                return by_requests(site.url)
        return "gave up"

    with pytest.raises(FlownbError, match="the mode is `replay`"):
        replay(flow_of(stubborn))
    assert site.received == []


def test_a_request_on_a_steps_thread_is_refused(site):
    async def on_a_thread(ctx):
        return await asyncio.to_thread(by_requests, site.url)

    with ThreadPoolExecutor(1) as pool:
        for step in (on_a_thread, lambda ctx: pool.submit(by_requests, site.url).result()):
            with pytest.raises(FlownbError, match=REFUSED):
                replay(flow_of(step))
    assert site.received == []


def test_an_open_connection_is_refused_too_and_still_works_outside_a_step(site):
    connection = http.client.HTTPConnection("127.0.0.1", site.server_port)

    def ask(ctx=None):
        connection.request("POST", CHAT, json.dumps(BODY))
        return connection.getresponse().read()

    ask()
    with pytest.raises(FlownbError, match=REFUSED):
        replay(flow_of(ask))
    assert len(site.received) == 1
    assert ask() == b"{}"
    connection.close()


@pytest.mark.parametrize(
    "path",
    [
        "/v1/responses",
        "/v1/embeddings",
        "/openai/deployments/mine/chat/completions?api-version=1",
        "/v1beta/models/gemini-2.5-flash:generateContent?key=SECRET",
        "/v1/projects/p/locations/l/publishers/anthropic/models/claude:rawPredict",
        "/model/us.amazon.nova-lite-v1%3A0/converse-stream",
        "/api/generate",
        "/v1/audio/transcriptions",
    ],
)
def test_a_model_is_known_by_its_route(site, path):
    body = BODY | {"input": "Hi", "contents": []}
    with pytest.raises(FlownbError, match=REFUSED) as refusal:
        replay(flow_of(lambda ctx: requests.post(site.url + path, json=body).status_code))
    assert site.received == [] and "SECRET" not in str(refusal.value)


def test_a_body_that_is_a_stream_is_judged_by_its_route(site):
    with pytest.raises(FlownbError, match=REFUSED):
        replay(flow_of(lambda ctx: requests.post(site.url + CHAT, data=iter([json.dumps(BODY).encode()])).ok))
    assert site.received == []


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("POST", "/crm/contacts", BODY),
        ("GET", CHAT, BODY),
        ("POST", f"/search?q={CHAT}", BODY),
        ("POST", "/api/generate", {"report": "sales"}),
        ("POST", "/v1/messages", {"to": "447700900000", "text": "Hi"}),
        ("POST", "/surveys/1/responses", None),
    ],
)
def test_any_other_request_is_left_alone(site, method, path, body):
    ctx = replay(flow_of(lambda ctx: requests.request(method, site.url + path, json=body).status_code))
    assert ctx["ask"] == 200 and not ctx.to_frame()["note"][0] and site.received == [path]


def test_a_provider_may_use_any_client(site):
    class Mine(Provider):
        def complete(self, request):
            return Reply(str(by_boto3(site.url)))

    provider = Mine()
    provider.price = (1, 1)
    batch = flow_of(lambda ctx: ctx.llm.ask("Hi")).map(["a"], provider=provider, budget=5)
    assert batch.stopped is None and len(site.received) == 1


def test_aiohttp_is_watched_even_if_a_step_imports_it(site):
    python = TOOLS / "clients/bin/python"
    require(python.exists(), "This test needs aiohttp: run `make clients`.")
    program = f"""
from flownb import Flow, FlownbError
flow = Flow("late")

@flow.step
async def ask(ctx):
    import aiohttp
    async with aiohttp.ClientSession({site.url!r}) as session:
        for path in ("/v1/messages", {CHAT!r}):
            async with session.post(path, json={BODY} if path == {CHAT!r} else dict(to="1")) as response:
                await response.read()

print(flow.run("x").to_frame()["note"][0])
try:
    flow.estimate(["x"])
except FlownbError as refusal:
    print(refusal)
"""
    ran = subprocess.run([python, "-c", program], capture_output=True, text=True)
    assert "aiohttp is not recorded or counted" in ran.stdout and f"{REFUSED} aiohttp" in ran.stdout, ran.stderr
    assert site.received == ["/v1/messages", CHAT, "/v1/messages"]


def test_an_exports_check_sends_nothing(site):
    with new_shell() as nb:
        nb.run("import requests", f"%%flowstep ask\nrequests.post({site.url + CHAT!r}, json={BODY}).status_code")
        message = nb.fails("%flow export own.py --tests").message
    assert "requests" in message and "--volatile" in message
    assert site.received == [CHAT] and not Path("own.py").exists()


def test_exported_tests_refuse_a_request_that_an_edit_has_added(site):
    with new_shell() as nb:
        nb.run("import requests", "%%flowstep ask\nrequests.codes.ok", "%flow export own.py --tests")
    module, ask = Path("own.py"), f"requests.post({site.url + CHAT!r}, json={BODY}).status_code"
    module.write_text(module.read_text().replace("requests.codes.ok", ask))
    ran = subprocess.run([sys.executable, "-m", "pytest", "test_own.py"], capture_output=True, text=True)
    assert REFUSED in ran.stdout and site.received == []


def test_the_export_command_sends_nothing(site):
    ask = f"requests.post({site.url + CHAT!r}, json={BODY}).status_code"
    imports = "import httpx2, requests\nfrom concurrent.futures import ThreadPoolExecutor"
    on_a_pool = f"X = ThreadPoolExecutor().submit(lambda: {ask}).result()"
    for cells, said in [
        ([f"%%flowstep ask\n{ask}"], REFUSED),
        ([on_a_pool, "%%flowstep ask\nX"], "call a model outside a step"),
        ([on_a_pool.replace("requests", "httpx2"), "%%flowstep ask\nX"], "call a model outside a step"),
    ]:
        cells = [new_code_cell(source) for source in ("%load_ext flownb", imports, *cells)]
        nbformat.write(new_notebook(cells=cells), "own.ipynb")
        command = [Path(sys.executable).with_name("flownb"), "export", "own.ipynb", "-o", "own.py"]
        ran = subprocess.run(command, capture_output=True, text=True)
        assert ran.returncode == 1 and said in ran.stderr and "Traceback" not in ran.stderr, ran.stderr
    assert site.received == []
