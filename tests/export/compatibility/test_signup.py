"""Tests of signup.py on the notebook's example. They need no key and no network."""

import os
from pathlib import Path
from unittest.mock import patch

from flownb import FlowContext, FlowEngine

from signup import signup

# Model calls and effects are replayed from this file, and never made.
CALLS = Path(__file__).with_name("test_signup.jsonl")
OFFLINE = patch.dict(
    os.environ,
    FLOWNB_MODE="replay",
    OPENAI_BASE_URL="http://127.0.0.1:35947/v1",
)

INPUT = "Hi"
RESULTS = {
    "name": "Ada",
    "welcome": "Welcome, Ada.",
}


def setup_module():
    OFFLINE.start()


def teardown_module():
    OFFLINE.stop()


def run_alone(step):
    """Run one step on the notebook's results for the steps before it."""
    return signup.run_step(step, FlowContext(INPUT, RESULTS), recording=CALLS)


def test_welcome():
    # Its effect is replayed, so the code that performs it does not run.
    assert run_alone("welcome") == RESULTS["welcome"]


def test_the_whole_flow():
    # name keeps its result: it needs a conversation.
    pins = {"name": RESULTS["name"]}
    ctx = signup.run(INPUT, recording=CALLS, pins=pins)
    assert dict(ctx.results) == RESULTS


def test_the_conversation():
    first, *others = ["Hi", "Ada"]
    with FlowEngine([signup], store=":memory:", recording=CALLS) as engine:
        turn = engine.run("signup", first)
        for message in others:
            turn = engine.run("signup", message, session_id=turn.session_id)
    assert turn.done
    assert dict(turn.context.results) == RESULTS


# flownb export, format 1, checksum f37ddd21ed86cccd
