"""A flow with every kind of effect, which can be made to meet a fault at each of its points."""

import json
import os

from flownb import Flow, Provider, Reply, ToolCall, Usage, tool
from tests.recording.forks import append

EFFECTS = ["pay", "ship pen", "ship ink", "mail"]
POINTS = [
    *(f"{when} {effect}" for effect in EFFECTS for when in ("before", "after")),
    *(f"model {request}" for request in ("plan", "receipt", "write", "sent")),
    "after receipt",
    "last",
]
# What happens at a point, by (order, point). Each fault happens once.
faults = {}


def point(order, name):
    faults.pop((order, name), lambda: None)()


def act(order, effect):
    point(order, f"before {effect}")
    append("happened", f"{order} {effect}")
    point(order, f"after {effect}")


class Model(Provider):
    """Never words an answer in the same way twice."""

    recording_key, price = "shop", (1.0, 1.0)
    tokens = 1

    def complete(self, request):
        asked, order = request.messages[0]["content"].split()[:2]
        asked = "sent" if request.messages[-1]["role"] == "tool" else asked
        point(order, f"model {asked}")
        words, usage = os.urandom(4).hex(), Usage(self.tokens, 0)
        if asked == "write" or request.messages[-1]["content"].count("the mail server broke"):
            call = ToolCall(words, "mail", json.dumps({"order": order, "body": words}))
            return Reply(tool_calls=[call], usage=usage)
        return Reply(words, usage=usage)


@tool(effect=True)
def mail(order: str, body: str):
    try:
        act(order, "mail")
    except ConnectionError:
        raise ConnectionError("the mail server broke") from None  # so the model tries again, in other words
    return "sent"


def pay(ctx):
    act(ctx.input, "pay")
    receipt = ctx.llm.ask(f"receipt {ctx.input}")
    point(ctx.input, "after receipt")
    return receipt


def shop():
    flow = Flow("shop", provider=Model())
    flow.prompt("plan", "plan {{ input }}")
    flow.step(pay, effect=True)
    flow.step(lambda ctx: act(ctx.input, f"ship {ctx.item}"), name="ship", each=lambda ctx: ["pen", "ink"], effect=True)
    flow.prompt("write", "write {{ input }} {{ plan }}", tools=mail)
    flow.step(lambda ctx: point(ctx.input, "last") or "finished", name="last")
    return flow
