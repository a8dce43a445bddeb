"""Made reworded.jsonl: effects that follow a tool's result with a secret in it, which the model was then sent."""

import json
import os

from flownb import Flow, Provider, Reply, ToolCall, tool

TOKEN = "crm-0123456789abcdef"
LONG = "An order with a long story. " * 10
PEOPLE = ("Ann", "Bob")
mailed = []


@tool
def look_up() -> str:
    return f"Ann and Bob are waiting. Read with {os.environ['CRM_TOKEN']}."


@tool(effect=True)
def mail(text: str) -> str:
    mailed.append(text)
    return "sent"


class Greeting(Provider):
    """Calls `look_up`. Then it mails each person a greeting, or lists the greetings if it has no tool for that."""

    recording_key = "greeting"

    def __init__(self, word):
        self.word = word

    def complete(self, request):
        turn = sum(message["role"] == "tool" for message in request.messages)
        greetings = [f"{self.word}, {person}" for person in PEOPLE]
        if turn == 0:
            return Reply(tool_calls=[ToolCall("call-0", "look_up", "{}")])
        if len(request.tools) == 1:
            return Reply("\n".join(greetings))
        if turn > len(greetings):
            return Reply("Done.")
        return Reply(tool_calls=[ToolCall(f"call-{turn}", "mail", json.dumps({"text": greetings[turn - 1]}))])


def flow_of(name, word, recording, *, cache=False, **options):
    """The flows differ in who acts: the model, the items of a step, a step's code, or a model for each item."""
    flow = Flow(name, provider=Greeting(word), recording=recording)
    if name == "agent":
        flow.prompt("act", "Greet them: {{ input }}", tools=[look_up, mail], **options)
    elif name == "agents":
        flow.prompt("act", "In {{ item }}: {{ input }}", tools=[look_up, mail], each=lambda ctx: ["Rome"], **options)
    else:
        flow.step(lambda ctx: ctx.llm.ask(ctx.input, tools=[look_up]).splitlines(), name="texts", cache=cache)
    if name == "items":
        flow.step(
            lambda ctx: mailed.append(ctx.item), name="act", each=lambda ctx: ctx["texts"], effect=True, **options
        )
    elif name == "code":
        flow.step(lambda ctx: [mail(text) for text in ctx["texts"]], name="act", **options)
    return flow


if __name__ == "__main__":
    os.environ["CRM_TOKEN"] = TOKEN
    for name in ("agent", "agents", "items", "code"):
        for order in ("order 1", f"{LONG}1"):
            flow_of(name, "Hello", "reworded.jsonl").run(order)
