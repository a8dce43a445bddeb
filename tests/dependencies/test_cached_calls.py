"""A cached step, and the calls and tools that it depends on."""

import pytest

from flownb import Flow, StepError
from tests.support.server import tool_call


def test_an_answer_from_a_tools_error_is_not_kept_and_a_batch_counts_its_rows(server):
    faults = iter(range(2))

    def stock() -> str:
        if next(faults, None) is not None:
            raise ConnectionError("down")
        return "nine"

    server.answer = lambda request: "".join(request.tool_results) or tool_call("stock")
    flow = Flow(provider=server.provider(), recording="calls.db")
    flow.step(lambda ctx: ctx.llm.ask(ctx.input, tools=[stock]), name="reply", cache=True)
    first = flow.map(["a", "b", "c"], concurrency=1)
    assert "A tool failed in 2 rows (stock)" in repr(first)
    assert "not kept, since the tool 'stock' failed" in first[0].to_frame().note[0]
    again = flow.map(["a", "b", "c"])
    assert list(again.frame.reply) == ["nine"] * 3 and "tool failed" not in repr(again)


def test_a_step_cannot_read_the_calls_of_a_cached_one(server):
    flow = Flow(provider=server.provider())
    flow.step(lambda ctx: ctx.llm.ask("Hi"), name="cat", cache=True)
    flow.step(lambda ctx: len(ctx.calls("cat")), name="count")
    with pytest.raises(StepError, match="reads the calls of 'cat', which is cached"):
        flow.run()
