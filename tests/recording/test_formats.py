import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from pydantic import BaseModel

from flownb import Flow, OpenAIProvider, Recording, tool

HERE = Path(__file__).parent
# Part of every key. Nothing listens there: the tests only replay.
URL = "http://127.0.0.1:48731/v1"


class Order(BaseModel):
    item: str
    qty: int
    note: str | None = None


@tool
def stock_of(item: str) -> int:
    """How many of an item are in stock."""
    return 5


@tool(effect=True)
def notify(to: str) -> str:
    return f"told {to}"


inner = Flow("scripted_inner")
inner.prompt("vote", "Vote")

flow = Flow("scripted", provider=OpenAIProvider("gpt-4o-mini", base_url=URL))
flow.prompt("greet", "Greet: {{ input }}", system="Be brief, señor.", params={"temperature": 0})
flow.prompt("understand", "Read this order: {{ input }}", output=Order)
flow.prompt("check", "Is it in stock? {{ understand }}", tools=[stock_of])
reasoning = OpenAIProvider("gpt-5-mini", base_url=URL, api="responses")
flow.prompt("reason", "Is it in stock?", tools=[stock_of], provider=reasoning)
flow.prompt("look", "What is this?", files=lambda ctx: [b"%PDF-1.7"])
flow.step(lambda ctx: [ctx.llm.ask("Vote") for _ in range(2)], name="votes", each=lambda ctx: range(2))
flow.step(lambda ctx: [inner.run().result], name="nested")
flow.step(lambda ctx: f"txn-{ctx['understand'].qty}", name="pay", effect=True)
flow.step(lambda ctx: notify(ctx.item), name="tell", each=lambda ctx: ["Ada"])

EXPECTED = {
    "greet": "Hello",
    "understand": Order(item="watch", qty=3),
    "check": "Yes, 5",
    "reason": "Yes",
    "look": "A PDF",
    "votes": [["A", "A"], ["A", "A"]],
    "nested": ["B"],
    "pay": "txn-3",
    "tell": ["told Ada"],
}


def replay(path):
    return flow.run("3 watches", recording=Recording(path, mode="replay")).results


@pytest.mark.parametrize("name", ["scripted.db", "scripted.jsonl"])
def test_version_1_replays(name):
    assert replay(shutil.copy(HERE / "version1" / name, name)) == EXPECTED


def test_keys_do_not_depend_on_the_processs_hash_seed():
    code = "import runpy, sys; print(runpy.run_path(sys.argv[1])['replay'](sys.argv[2])['pay'])"
    command = [sys.executable, "-c", code, __file__, HERE / "version1" / "scripted.jsonl"]
    assert subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": "1"}, text=True) == "txn-3\n"
