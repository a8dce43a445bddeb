"""Flow "orders", exported from a notebook by flownb."""

import asyncio
import time
from dataclasses import dataclass

from flownb import Flow, FlowContext, OpenAIProvider, tool
from pydantic import BaseModel


class Order(BaseModel):
    item: str
    qty: int


@dataclass
class Receipt:
    id: str


# Dollars apiece.
PRICES = {"watch": 30}
TONE = "kindly"
careful = OpenAIProvider("gpt-4o-mini", params={"temperature": 0})


@tool
def parse_order(text: str) -> Order:
    return Order(item="watch", qty=int(text.split()[0]))


@tool
def price_of(item: str, qty: int) -> int:
    """What some of an item cost."""
    return PRICES.get(item, 10) * qty


@tool
def thank() -> str:
    return "Thank you."


def no_discount(ctx):
    return 0


# What answers each step's model calls under the provider tools:yaml.
STAND_INS = """\
blurb:
  tool: thank
understand:
  tool: parse_order
  params:
    text: {{ input }}
reply:
  tool: thank
"""

blurbs = Flow("blurbs", provider="openai:gpt-4o-mini")

blurbs.prompt("blurb", "Praise this: {{ input }}")

orders = Flow("orders", provider="openai:gpt-4o-mini", config={"vip": False})

orders.prompt(
    "understand",
    "Read this order: {{ input }}",
    output=Order,
    provider=careful,
)

orders.yaml(
    "price",
    """\
tool: price_of
params:
  item: {{ understand.item }}
  qty: {{ understand.qty }}""",
)


@orders.step(volatile=True)
def stamp(ctx: FlowContext):
    return time.time_ns()


@orders.step(fallback=no_discount)
def discount(ctx: FlowContext):
    return ctx.config["discount"]


@orders.step(when=lambda ctx: ctx.config["vip"])
def gift(ctx: FlowContext) -> str:
    return "a strap"


# Each of them is wrapped alone.
@orders.step(each=lambda ctx: range(2))
async def parcels(ctx: FlowContext):
    await asyncio.sleep(0)
    return ctx.item + 1


@orders.step
def praise(ctx: FlowContext):
    return blurbs.run(ctx["understand"].item).result


@orders.step(effect=True)
def pay(ctx: FlowContext):
    return {"id": f"txn-{ctx['price']}"}


@orders.step(name="receipt")
def read_receipt(ctx) -> str:
    return ctx.get("pay", Receipt).id


orders.prompt(
    "reply",
    """\
Confirm {{ receipt }}.
Mention: {{ praise }}""",
    system="Answer {{ TONE }}.",
    tools=[price_of],
    params={"temperature": 0},
    files=lambda ctx: [],
    vars={"TONE": TONE},
)

# flownb export, format 1, checksum 5cc04d6f637e63bb
