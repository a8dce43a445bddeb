"""The flow whose session is in fixtures/. Those files stand for what users have on disk: never make them again.

For a new format version, add new ones: `python -m tests.chat.fixture_flow FILE.db [MONGODB_URL FILE.json]`.
"""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

from pymongo import MongoClient

from flownb import Flow, FlowEngine, tool

MAILED = []


@dataclass
class Person:
    name: str


@tool(effect=True)
def send_code():
    MAILED.append(1)
    return "sent"


flow = Flow("signup", provider="tools:yaml")
flow.chat("name", "Ask for a name.", output=Person)
flow.chat("code", "Ask for the code.", output=int, tools=[send_code])
flow.step(lambda ctx: f"{ctx['name'].name}: {ctx['code']}", name="welcome")


def talk(store):
    with FlowEngine([flow], store=store) as engine:
        engine.run("signup", "tool: finish\nparams: {name: Ada}", session_id="ada", create=True, config={"vip": True})
        engine.run("signup", "tool: send_code", session_id="ada")


def dump_mongo(url, path):
    with MongoClient(url) as client:
        db = client.get_default_database()
        documents = {name: list(db[name].find()) for name in sorted(db.list_collection_names())}
    Path(path).write_text(json.dumps(documents, indent=1, default=str) + "\n")


def load_mongo(url, path):
    with MongoClient(url) as client:
        for name, documents in json.loads(path.read_text()).items():
            client.get_default_database()[name].insert_many(documents)


if __name__ == "__main__":
    for store in sys.argv[1:3]:
        talk(store)
    if sys.argv[2:]:
        dump_mongo(*sys.argv[2:])
