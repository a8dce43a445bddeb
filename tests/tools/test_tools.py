import asyncio
import datetime
import json
import logging
from decimal import Decimal
from enum import Enum
from functools import partial, update_wrapper
from pathlib import Path
from typing import Literal

import pytest
from pydantic import BaseModel

from flownb import Flow, FlowContext, FlownbError, ToolsProvider, prompt, resource, tool
from tests.support.server import KEY, tool_call


class Address(BaseModel):
    zip: str
    floor: int = 0


class Size(Enum):
    SMALL = 1


def offered(*tools):
    flow = Flow(provider="none")
    flow.prompt("a", "Hi", tools=list(tools))
    return flow.run().calls()[0].request.tools


def value_of(function, params="{}"):
    flow = Flow()
    flow.yaml("a", f"tool: {function.__name__}\nparams: {params}", tools=[function])
    return flow.run("the input").result


@pytest.mark.parametrize("mark", [tool, prompt, resource, tool(name="other"), tool(effect=True)])
def test_marked_functions_and_methods_stay_callable(mark):
    class Shop:
        @mark
        def method(self, n):
            return n + 1

        @mark
        @staticmethod
        def static(n):
            return n + 2

    @mark
    async def later(n):
        return n + 3

    assert (mark(lambda n: n)(1), Shop().method(1), Shop.static(1), asyncio.run(later(1))) == (1, 2, 3, 4)


def test_name_description_and_schema_come_from_the_signature_and_docstring():
    def stock_of(item: str, ctx: FlowContext, project_dir: Path, least: int = 1):
        """How many are in stock.

        Args:
            item: The item's name.
        """

    properties = {
        "item": {"description": "The item's name.", "type": "string"},
        "least": {"default": 1, "type": "integer"},
    }
    parameters = {"properties": properties, "required": ["item"], "type": "object"}
    assert offered(stock_of) == [
        {"name": "stock_of", "description": "How many are in stock.", "parameters": parameters}
    ]


def test_a_name_and_description_can_be_given_and_one_function_can_be_two_tools():
    def look():
        """Look."""

    both = offered(tool(look, name="find", description="Find it."), tool(look, name="seek"))
    assert [(one["name"], one["description"]) for one in both] == [("find", "Find it."), ("seek", "Look.")]


def find(region: str, item: str) -> str:
    """Find an item."""
    return f"{item} in the {region}"


@pytest.mark.parametrize(
    "settled",
    [
        update_wrapper(partial(find, "east"), find),
        update_wrapper(partial(find, region="east"), find),
        partial(update_wrapper(partial(find, "east"), find)),
        tool(update_wrapper(partial(find, "east"), find)),
        tool(update_wrapper(partial(find, "east"), find), effect=True),
        update_wrapper(partial(tool(find, effect=True), "east"), find),
    ],
)
def test_a_partial_that_is_named_after_its_function_keeps_its_arguments_settled(server, settled):
    flow = Flow(provider=server.provider(), recording="r.db")
    flow.prompt("a", "Hi", tools=[settled])
    server.say(tool_call("find", item="tea"), "Done")
    first = flow.run().calls()[0]
    (told,) = first.request.tools
    assert (told["description"], list(told["parameters"]["properties"])) == ("Find an item.", ["item"])
    assert first.tool_results == ("tea in the east",)


def test_a_partial_that_wraps_another_function_has_that_functions_parameters():
    def call(function, **arguments):
        return function(**arguments)

    logged = update_wrapper(partial(call, find), find)
    assert list(offered(logged)[0]["parameters"]["properties"]) == ["region", "item"]


def test_a_model_neither_sees_nor_changes_what_a_partial_has_settled(server):
    def balance(month: int, *, customer: str):
        return f"{customer} {month}"

    flow = Flow(provider=server.provider())
    flow.prompt("a", "Hi", tools=[partial(balance, customer="c-17")])
    server.say([tool_call("balance", month=1, customer="c-99"), tool_call("balance", month=1)])
    flow.run()
    assert "c-17" not in json.dumps(server.requests[0].body)
    refused, answered = server.requests[1].tool_results
    assert "no parameter 'customer'" in refused
    assert answered == "c-17 1"


@pytest.mark.parametrize(
    ("declared", "written", "expected"),
    [
        (list[str], "[NO, 01, 1.10]", ["NO", "01", "1.10"]),
        (dict[str, int], "{a: 01}", {"a": 1}),
        (tuple[str, int], "[1, 1]", ("1", 1)),
        (Address, "{zip: 01234, floor: 2}", Address(zip="01234", floor=2)),
        ("list[Address]", "[{zip: 1}]", [Address(zip="1")]),
        (str | None, "null", None),
        (str | None, "'null'", "null"),
        (int | str, "01234", "01234"),
        (int | str, "12", 12),
        (float, "3", 3.0),
        (Decimal, "1.10", Decimal("1.10")),
        (datetime.date, "2026-01-02", datetime.date(2026, 1, 2)),
        (Literal["NO", "SE"], "NO", "NO"),
        (Literal[1, 2], "2", 2),
        (Size, "1", Size.SMALL),
        (Path, "12", Path("12")),
    ],
)
def test_arguments_are_converted_by_the_declared_types(declared, written, expected):
    def take(value: declared):
        return repr(value)

    assert value_of(take, f"{{value: {written}}}") == repr(expected)


def test_a_models_numbers_reach_a_str_parameter_as_written(server):
    def release(version: str, count: int):
        return [version, count]

    flow = Flow(provider=server.provider())
    flow.prompt("a", "Hi", tools=[release])
    server.say(tool_call("release", '{"version": 1.10, "count": "3"}'))
    flow.run()
    assert server.requests[1].tool_results == ['["1.10",3]']


def test_every_kind_of_parameter_works():
    async def odd(json: int, /, model_config="a", *, _hidden=1.5, **rest):
        return [json, model_config, _hidden, rest]

    assert value_of(odd, "{json: 1, model_config: 2, _hidden: 3, more: 4}") == [1, "2", 3.0, {"more": 4}]


def test_ctx_and_project_dir_are_supplied_and_cannot_be_given():
    def where(ctx, project_dir, **rest):
        return ctx.input, project_dir

    assert value_of(where) == ("the input", Path.cwd())
    with pytest.raises(FlownbError, match="no parameter 'project_dir'"):
        value_of(where, "{project_dir: elsewhere}")


def test_a_quoted_annotation_follows_a_class_that_is_defined_again():
    module = {}
    exec("def take(value: 'Kind'): return value", module)
    for module["Kind"] in (int, str):
        assert value_of(module["take"], "{value: 1}") == module["Kind"](1)


@pytest.mark.parametrize(
    ("tools", "message"),
    [
        ("lookup", "is not a tool"),
        (object(), "has no tools"),
        ([tool(lambda: 1, name="a"), tool(lambda: 2, name="a")], "Two tools are named 'a'"),
        ([lambda: 1], r"@tool\(name=\.\.\.\)"),
    ],
)
def test_what_cannot_be_offered_is_refused(tools, message):
    flow = Flow(provider="none")
    with pytest.raises(FlownbError, match=message):
        flow.prompt("a", "Hi", tools=tools)
        flow.run()


class TestLogging:
    @staticmethod
    def logged(caplog, level, text):
        provider = ToolsProvider(tools=[tool(lambda text: text, name="echo")])
        provider.prompt(f"tool: echo\nparams: {{text: {text}}}")
        with caplog.at_level(level, "flownb.tools"):
            provider.perform()
        return [record.getMessage() for record in caplog.records if record.levelno == level]

    def test_payloads_are_cut_at_info(self, caplog):
        assert self.logged(caplog, logging.INFO, "x" * 500)[1] == f"echo returned {'x' * 159}…"

    def test_payloads_are_whole_at_debug(self, caplog):
        assert self.logged(caplog, logging.DEBUG, "x" * 500)[1] == f"echo returned {'x' * 500}"

    def test_a_key_is_hidden(self, caplog, server):
        expected = ['echo called with {"text":"[hidden]"}', "echo returned [hidden]"]
        assert self.logged(caplog, logging.INFO, KEY) == expected
