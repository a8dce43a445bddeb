"""The routes in an app of the user's own."""

import asyncio
from contextlib import asynccontextmanager
from datetime import date
from uuid import uuid4

import pytest
from fastapi import Depends, FastAPI, Header, HTTPException
from fastapi.testclient import TestClient
from pydantic import BaseModel

from flownb import Flow
from flownb.cli import main
from flownb.serving import router


class Order(BaseModel):
    qty: int
    day: date


orders = Flow("orders", input_type=Order)
orders.step(lambda ctx: f"{ctx.input.day.year}-{uuid4().hex}", name="pay", effect=True)
named = Flow("named")
named.step(lambda ctx: ctx.input_as(Order).day.year, name="year")
signup = Flow("signup")
signup.chat("order", "Ask.", output=Order)
ORDER = {"qty": 3, "day": "2030-05-06"}


def signed_in(user: str | None = Header(None)):
    if user is None:
        raise HTTPException(401)


@pytest.fixture
def client():
    app = FastAPI()
    routes = router([orders, named, signup], store="sessions.db", provider="tools:yaml")
    app.include_router(routes, prefix="/v1", dependencies=[Depends(signed_in)])

    @app.post("/own")
    def own(order: Order):
        return order.qty

    with TestClient(app, headers={"user": "ada"}) as running:
        yield running


def run(client, flow, input, key=None):
    return client.post(f"/v1/flows/{flow}/run", json={"input": input}, headers={"Idempotency-Key": key} if key else {})


def test_the_apps_own_routes_and_checks_stay_its_own(client):
    assert client.post("/own", json=ORDER | {"note": "x" * 2_000_000}).json() == 3
    assert client.post("/own", json={}).json()["detail"][0]["type"] == "missing"
    assert "/v1/ai/chat" in client.get("/openapi.json").json()["paths"]

    assert run(client, "named", "x" * 2_000_000).status_code == 413
    assert "flowName: Field required" in client.post("/v1/ai/chat", json={"message": "Hi"}).json()["detail"]
    del client.headers["user"]
    assert run(client, "named", ORDER).status_code == 401


@pytest.mark.parametrize("flow", ["orders", "named"])
def test_an_input_is_made_into_the_flows_type_or_refused(client, flow):
    refused = run(client, flow, ORDER | {"qty": "many"}, "k")
    assert refused.status_code == 422 and "not a valid Order: qty" in refused.json()["detail"]
    assert str(run(client, flow, ORDER, "another").json()["result"]).startswith("2030")


def test_a_run_with_a_key_happens_once_until_it_is_pruned(client, capsys):
    first, again, other = (run(client, "orders", ORDER, key).json() for key in "aab")
    assert first == again != other
    refused = run(client, "orders", ORDER | {"qty": 4}, "a")
    assert refused.status_code == 422 and "different request" in refused.json()["detail"]

    assert main(["sessions", "prune", "--older-than", "0m", "--store", "sessions.db"]) == 0
    assert "Deleted 2 sessions" in capsys.readouterr().out
    assert run(client, "orders", ORDER, "a").json() != first


def test_a_flow_may_have_a_slash_in_its_name():
    app, flow = FastAPI(), Flow("support/triage")
    flow.step(lambda ctx: ctx.input, name="same")
    app.include_router(router(flow, store=":memory:"))
    with TestClient(app) as client:
        assert client.post("/flows/support/triage/run", json={"input": 1}).json()["result"] == 1


def test_a_session_is_retried_read_and_deleted(client):
    body = {"flowName": "signup", "message": "{tool: finish, params: {qty: 3, day: '2030-05-06'}}"}
    first, again = (client.post("/v1/ai/chat", json=body, headers={"Idempotency-Key": "k"}).json() for _ in range(2))
    assert first == again and first["done"]

    path = f"/v1/sessions/{first['sessionId']}"
    session = client.get(path).json()
    assert (session["sessionId"], session["flowName"], session["done"]) == (first["sessionId"], "signup", True)
    assert (session["results"], [turn["message"] for turn in session["log"]]) == ({"order": ORDER}, [body["message"]])
    assert [client.request(verb, path).status_code for verb in ("DELETE", "GET", "DELETE")] == [204, 404, 404]


@pytest.mark.parametrize("accept", ["application/json", "text/event-stream"])
def test_async_steps_run_on_the_apps_loop_and_may_ask_a_model_there(server, accept):
    flow = Flow("pooled", provider=server.provider())

    @asynccontextmanager
    async def lifespan(app):
        app.state.loop = asyncio.get_running_loop()
        yield

    @flow.step
    async def said(ctx):
        return ctx.llm.ask(f"On its loop: {asyncio.get_running_loop() is app.state.loop}")

    app = FastAPI(lifespan=lifespan)
    app.include_router(router(flow, store=":memory:"))
    with TestClient(app, headers={"Accept": accept}) as client:
        assert "echo: On its loop: True" in client.post("/flows/pooled/run", json={"input": 1}).text
