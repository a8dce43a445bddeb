"""Tests of orders.py on the notebook's example. They need no key and no network."""

import os
from pathlib import Path
from unittest.mock import patch

from flownb import FlowContext

from orders import Order, orders

# Model calls and effects are replayed from this file, and never made.
CALLS = Path(__file__).with_name("test_orders.jsonl")
OFFLINE = patch.dict(
    os.environ,
    FLOWNB_MODE="replay",
    OPENAI_BASE_URL="http://127.0.0.1:35947/v1",
)

INPUT = "3 watches"
RESULTS = {
    "understand": Order(item="text", qty=1),
    "price": 10,
    "stamp": 1798231015317337219,
    "discount": 0,
    "parcels": [1, 2],
    "praise": "echo: Praise this: text",
    "pay": {"id": "txn-10"},
    "receipt": "txn-10",
    "reply": "echo: Confirm txn-10.\nMention: echo: Praise this: text",
}


def setup_module():
    OFFLINE.start()


def teardown_module():
    OFFLINE.stop()


def run_alone(step):
    """Run one step on the notebook's results for the steps before it."""
    return orders.run_step(step, FlowContext(INPUT, RESULTS), recording=CALLS)


def test_understand():
    assert run_alone("understand") == RESULTS["understand"]


def test_price():
    assert run_alone("price") == RESULTS["price"]


def test_gift_is_skipped():
    assert run_alone("gift") is None


def test_parcels():
    assert run_alone("parcels") == RESULTS["parcels"]


def test_praise():
    assert run_alone("praise") == RESULTS["praise"]


def test_pay():
    # Its effect is replayed, so the code that performs it does not run.
    assert run_alone("pay") == RESULTS["pay"]


def test_receipt():
    assert run_alone("receipt") == RESULTS["receipt"]


def test_reply():
    assert run_alone("reply") == RESULTS["reply"]


def test_the_whole_flow():
    # stamp keeps its result: it is volatile.
    # discount keeps its result: it fell back.
    pins = {"stamp": RESULTS["stamp"], "discount": RESULTS["discount"]}
    ctx = orders.run(INPUT, recording=CALLS, pins=pins)
    assert dict(ctx.results) == RESULTS


# flownb export, format 1, checksum a33295da41b44bc8
