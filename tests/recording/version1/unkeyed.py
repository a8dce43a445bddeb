"""Made unkeyed.jsonl: two short inputs, one that is too long for its record to show, and two equal calls of a tool."""

from flownb import Flow, tool


@tool(effect=True)
def order(item: str) -> str:
    return item


if __name__ == "__main__":
    for name, inputs in {"short": [{"id": 1}, {"id": 2}], "long": [{"id": 1, "text": "x" * 300}]}.items():
        flow = Flow(name, recording="unkeyed.jsonl")
        flow.step(lambda ctx: "recorded", name="pay", effect=True)
        flow.map(inputs)
    flow = Flow("pens", recording="unkeyed.jsonl")
    flow.step(lambda ctx: [order("pen"), order("pen")], name="buy")
    flow.run("a")
