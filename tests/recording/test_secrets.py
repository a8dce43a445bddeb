import shutil
import traceback

import httpx2
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from flownb import Flow, Recording, StepError
from flownb.serving import router
from tests.support.server import KEY, reply, tool_call


def everything_in(folder):
    return b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())


def test_no_key_is_written_wherever_it_turns_up(server, path, tmp_path):
    def look(key: str):
        return key

    flow = Flow(provider=server.provider(), recording=path)
    flow.prompt("a", "{{ input }}", tools=[look], params={"user": KEY})
    flow.step(lambda ctx: {KEY: [KEY]}, name="b", effect=True)
    server.say(tool_call("look", key=KEY), f"It is {KEY}")
    flow.run("x" * 185 + KEY)  # where an effect's record cuts its input short
    assert KEY[:12].encode() not in everything_in(tmp_path)
    assert server.requests[0].prompt.endswith(KEY)


@pytest.mark.parametrize("key", ["not-needed-here", "123456789012", 'quote"and\\slash'])
def test_hiding_a_key_spoils_no_record_and_a_replay_gives_what_the_first_run_gave(server, path, key, monkeypatch):
    monkeypatch.setattr("flownb.core.system.secrets._keys", ())
    monkeypatch.setattr("flownb.core.system.secrets._environment_seen", {})
    flow = Flow(provider=server.provider(api_key=key))
    flow.prompt("a", "Hi")
    flow.prompt("b", "{{ a }}")
    flow.step(lambda ctx: [123456789012, key], name="c", effect=True)
    server.say(reply(f"\not-needed-here, {key}", usage=(123456789012, 1)))
    first = flow.run(recording=path).results
    again = flow.run(recording=Recording(shutil.copy(path, f"copy{path.suffix}"), mode="replay")).results
    assert (first["a"], first["c"]) == ("\not-needed-here, [hidden]", [123456789012, "[hidden]"])
    assert again == first


def test_no_key_is_in_an_error_or_a_note(server):
    flow = Flow(provider=server.provider())
    flow.prompt("a", "Hi", output=int)
    server.answer = lambda request: "x" * 185 + KEY
    with pytest.raises(StepError) as caught:
        flow.run()
    assert KEY[:12] not in str(caught.value) + caught.value.context.to_frame().note[0]


def test_another_services_key_reaches_no_model_recording_table_traceback_or_reply(server, tmp_path, monkeypatch):
    monkeypatch.setenv("CRM_API_KEY", key := "crm/Zx81+ltq04Jd77==")

    def customer(id: int):
        request = httpx2.Request("GET", f"http://127.0.0.1/customers/{id}", params={"key": key})
        httpx2.Response(404, request=request).raise_for_status()

    def link(id: int):
        return {"url": f"/customers/{id}?key={key}"}

    flow = Flow(provider=server.provider(), recording=tmp_path / "calls.jsonl")
    flow.prompt("asked", "{{ input }}", tools=[customer, link])
    flow.step(lambda ctx: link(1), name="linked")
    flow.step(lambda ctx: customer(1), name="fetched")
    server.say(tool_call("customer", id=1), tool_call("link", id=1), "Sorry.")
    with pytest.raises(StepError) as caught:
        flow.run("Who?")
    flow.map(["Who?"]).save("out.csv")
    app = FastAPI()
    app.include_router(router([flow], store=tmp_path / "sessions.db"))
    shown = [
        "".join(traceback.format_exception(caught.value)),
        *(message["content"] for message in server.requests[-1].body["messages"] if message["role"] == "tool"),
        (tmp_path / "calls.jsonl").read_text(),
        (tmp_path / "out.csv").read_text(),
        TestClient(app).post("/flows/flow/run", json={"input": "Who?"}).text,
    ]
    assert [("key=[hidden]" in text, "ltq04Jd77" in text) for text in shown] == [(True, False)] * 6


@pytest.mark.parametrize(
    ("name", "value", "shown"),
    [
        *((name, "{}", "[hidden]") for name in ("STRIPE_KEY", "PGPASSWORD", "SECRET_KEY_BASE", "API_KEY_2", "DB_PASS")),
        ("GITHUB_TOKEN", "{}\n", "[hidden]\n"),
        ("DATABASE_URL", "postgres://app:{}@db/shop", "postgres://app:[hidden]@db/shop"),
        *((name, "{}", "{}") for name in ("TOKEN_URL", "PASSWORD_FILE", "KEYBOARD", "MAX_TOKENS", "OLDPWD")),
    ],
)
def test_a_variable_is_hidden_if_its_name_marks_a_secret(name, value, shown, monkeypatch):
    secret = f"value-of-{name[::-1]}"
    monkeypatch.setenv(name, value.format(secret))
    flow = Flow(recording="calls.db")
    flow.step(lambda ctx: value.format(secret), name="stored", effect=True)
    assert flow.run().result == shown.format(secret)
