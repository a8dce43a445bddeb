"""The cells of a notebook with every kind of step and option, written as ruff would have them."""

CELLS = [
    """\
import asyncio
import time
from dataclasses import dataclass

from pydantic import BaseModel

from flownb import OpenAIProvider, tool
from flownb.notebook import flowstep""",
    '''\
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
    return 0''',
    """\
%%flowtools
understand:
  tool: parse_order
  params:
    text: {{ input }}
blurb:
  tool: thank
reply:
  tool: thank""",
    "%flow use blurbs\n%flow provider openai:gpt-4o-mini\n%flow input 'pen'",
    "%%flowstep blurb --prompt\nPraise this: {{ input }}",
    "%flow use orders\n%flow provider openai:gpt-4o-mini\n%flow input '3 watches'\n%flow config {'vip': False}",
    "%%flowstep understand --prompt --output Order --provider careful\nRead this order: {{ input }}",
    "%%flowstep price --yaml\ntool: price_of\nparams:\n  item: {{ understand.item }}\n  qty: {{ understand.qty }}",
    "%%flowstep stamp --volatile\ntime.time_ns()",
    '%%flowstep discount --fallback no_discount\nctx.config["discount"]',
    '%%flowstep gift --when "ctx.config[\'vip\']"\n"a strap"',
    "# Each of them is wrapped alone.\n%%flowstep parcels --each range(2)\nawait asyncio.sleep(0)\nctx.item + 1",
    '%%flowstep praise\nblurbs.run(ctx["understand"].item).result',
    '%%flowstep pay --effect\n{"id": f"txn-{ctx[\'price\']}"}',
    '@flowstep(name="receipt", fresh=True)\ndef read_receipt(ctx) -> str:\n    return ctx.get("pay", Receipt).id',
    '%%flowstep reply --prompt --system "Answer {{ TONE }}." --tools price_of --params {"temperature": 0} --files []\n'
    "Confirm {{ receipt }}.\nMention: {{ praise }}",
]
