"""Replies that real servers give when they ignore a schema, or only nearly keep to it."""

import json
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Literal

import pytest
from pydantic import BaseModel, ConfigDict, Field, field_validator

from flownb import FlowContext, ProviderError, StepError
from tests.support.server import Server, reply, tool_call


class Order(BaseModel):
    item: str | None = None
    qty: int | None = None


@dataclass
class Note:
    text: str = ""


class Tags(BaseModel):
    tags: list[str]
    order: Order | None = None
    raw: str | list[str] = ""


class Size(Enum):
    SMALL = "small"


class Shirt(BaseModel):
    size: Size
    cut: Literal["slim"] | str = ""


class Loan(BaseModel):
    rate: Decimal = Field(alias="Rate")
    share: float | str = 0


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")
    qty: int = 0


class Listed(BaseModel):
    names: list[str]

    @field_validator("names", mode="before")
    @classmethod
    def split(cls, names):
        return names.split(",")


class Line(BaseModel):
    note: str
    tags: list[str]


class Stars(Enum):
    TWO = 2


Team = Literal["billing", "sales"]
RATE = "0.10000000000000000555"
THREE = Order(qty=3)


@pytest.fixture(scope="module")
def extract():
    """The value in one reply, with no repair."""
    with Server() as server:

        def run(type, said):
            server.say(said)
            return FlowContext(provider=server.provider()).llm.extract(type, "Read", retries=0)

        yield run


@pytest.mark.parametrize(
    ("type", "said", "expected"),
    [
        (Order, 'Maybe {"qty": 1}? No.</think>{"qty": 3}', THREE),
        (Order, 'Maybe ```{"qty": 1}```\n</think>\n\n```json\n{"qty": 3}\n```', THREE),
        (Note, '{"text": "a</think>b"}', Note("a</think>b")),
        (list[int], "As the source [1] says: [10, 20]", [10, 20]),
        (list[int], "As the source[1] says: [7]", [7]),
        (list[int], "It is [10, 20] (see [2][3]).", [10, 20]),
        (list[int], "I found [7].", [7]),
        (Order, 'So {"qty": 3}. Again: {"qty":3}', THREE),
        (Order, 'Not {"qty": 1} but\n```\n{"qty": 3}\n```', THREE),
        (Order, '{"Order": {"qty": 3}}', THREE),
        (Order, "{}", Order()),
        (Order | None, '{"value": {"order": {"qty": 3}}}', THREE),
        (list[Order], '{"value": [{"Order": {"qty": 3}}]}', [THREE]),
        (Note, '{"properties": {"text": "a"}}', Note("a")),
        (Open, '{"Order": {"qty": 3}}', Open(Order={"qty": 3})),
        (Tags, json.dumps({"tags": '["a", "b"]'}), Tags(tags=["a", "b"])),
        (Tags, json.dumps({"tags": [], "order": '{"qty": 3}', "raw": "[]"}), Tags(tags=[], order=THREE, raw="[]")),
        (list[str], json.dumps({"value": '["a"]'}), ["a"]),
        (Listed, '{"names": "a,b"}', Listed(names="a,b")),
        (Team, "Billing", "billing"),
        (Team, "**Billing.**", "billing"),
        (list[Team], '{"value": ["SALES"]}', ["sales"]),
        (Literal["a", "A"], "A", "A"),
        (Shirt, '{"size": "Small", "cut": "Slim"}', Shirt(size="small", cut="Slim")),
        (Note, r'{"text": "\frac{1}{2} \times \beta \neq \rho"}', Note(r"\frac{1}{2} \times \beta \neq \rho")),
        (Note, r'{"text": "\\frac{1}{2}\nnext\tto\fPage \"2\""}', Note('\\frac{1}{2}\nnext\tto\fPage "2"')),
        (Note, r'{"text": "x = 2\neq = 1\ne.g. so"}', Note("x = 2\neq = 1\ne.g. so")),
        (Note, r'{"text": "x\u000aeq b \\neq c"}', Note("x\neq b \\neq c")),
        (Literal[1, 2, 3], '{"value": "2"}', 2),
        (Literal[1, 2, 3], "**2.**", 2),
        (Literal["1", "2"], '{"value": 2}', "2"),
        (list[Stars], '["2"]', [Stars.TWO]),
        (list[int | datetime], "[20240115]", [20240115]),
        (Order | None, '{"item": null}', Order()),
        (object, '{"a": 1}', {"a": 1}),
        (str, r"It is \frac{1}{2}", r"It is \frac{1}{2}"),
    ],
)
def test_a_reply_with_one_meaning_is_read_in_one_call(extract, type, said, expected):
    assert extract(type, said) == expected


def test_a_decimal_keeps_every_digit_as_written(extract):
    loan = extract(Loan, f'{{"Rate": {RATE}, "share": 1.10}}')
    assert (str(loan.rate), loan.share) == (RATE, 1.1)
    assert list(map(str, extract(list[Decimal | None], f"[{RATE}, 1.10, 2, null]"))) == [RATE, "1.10", "2", "None"]


@pytest.mark.parametrize(
    ("type", "said", "reason"),
    [
        (list[int], "Either [1, 2] or [3, 4]", "several different answers"),
        (Order, '```{"qty": 1}``` or ```{"qty": 2}```', "several different answers"),
        (list[int], 'As [1] says: ["a"]', "valid integer"),
        (Order, '{"quantity": 3}', "none of the fields"),
        (Note, '{"note": "a"}', "none of the fields"),
        (Order, '<think>Is it {"qty": 1}', "no JSON"),
        (dict[str, int], '{"apples": {"count": 3}}', "valid integer"),
        (Literal["ab", "AB"], "Ab", "should be 'ab' or 'AB'"),
        (list[Line], '{"value": [{"note": "two\nlines", "tags": []}]}', "around the JSON"),
        (list[str], '{"value": ["a" "b"], "more": ["c"]}', "broken"),
        (str, '{"value": "two\nlines"}', "broken"),
        (str, 'Put {"debug": "on"} in the file', "several different answers"),
        (Order, '{"item": "pen"}, "qty": 3}', "broken"),
        (Order, 'Not {"qty": 1} but {"qty": "three"}', "valid integer|several"),
        (Order, '{"qty": 1, "qty": 2}', "several values"),
        (Order, '{"qty": true}', "not a number"),
        (Order | str, '{"qty": "some"}', "valid integer"),
        (list[Order], '[{"quantity": 3}]', "none of the fields"),
        (list[int], '{"note": "```[1]```", "more": 2}', "valid array"),
        (Literal[1, 5], ".5", "should be 1 or 5"),
        (Note, r'{"text": "a \neq b"}', "two readings"),
        (Note, r'{"text": "C:\files\new"}', "two readings"),
        (datetime, '{"value": "20240115"}', "ISO 8601"),
        (list[dict[str, time | None]], '[{"a": 1230}]', "ISO 8601"),
        (set[timedelta], "[30]", "ISO 8601"),
        (dict[date, int], '{"86400": 1}', "ISO 8601"),
        (list[int], "[" * 700 + "]" * 700, "nested too deeply"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_reply_with_no_meaning_or_two_is_not_guessed_at(extract, type, said, reason):
    with pytest.raises(ProviderError, match=reason):
        extract(type, said)


def test_two_readings_are_asked_about_again(server, in_step):
    server.say("Either [1, 2] or [3, 4]", "[3, 4]")
    assert in_step(lambda llm: llm.extract(list[int], "Read")) == [3, 4]
    assert "several different answers" in server.prompts[1]


def test_a_tools_arguments_keep_their_backslashes_too(server, in_step):
    server.say(tool_call("show", r'{"latex": "\frac{1}{2}"}'), "Shown")

    def show(latex: str):
        return latex

    in_step(lambda llm: llm.ask("Go", tools=[show]))
    assert server.requests[1].tool_results == [r"\frac{1}{2}"]


@pytest.mark.parametrize(
    ("arguments", "result"),
    [
        ('{"stars": "2"}', "2 None"),
        ('{"stars": 1, "days": ["2024-01-15"]}', "1 [datetime.datetime(2024, 1, 15, 0, 0)]"),
        ('{"stars": 1, "days": ["20240115"]}', "ISO 8601"),
        ('{"stars": 1, "days": [20240115]}', "ISO 8601"),
        ('{"stars": 1, "stars": 2}', "several values"),
        ('{"stars": 1, "order": {"quantity": 2}}', "none of the fields"),
        (r'{"stars": 1, "order": {"item": "a \neq b"}}', "two readings"),
    ],
)
def test_a_tool_runs_with_the_values_that_were_meant_or_not_at_all(server, in_step, arguments, result):
    server.say(tool_call("rate", arguments), "Rated")

    def rate(stars: Literal[1, 2, 3], days: list[datetime] | None = None, order: Order | None = None):
        return f"{stars!r} {days}"

    in_step(lambda llm: llm.ask("Go", tools=[rate]))
    assert result in server.requests[1].tool_results[0]


@pytest.mark.parametrize(
    ("said", "answer"),
    [
        ("<think>hm</think>Hello", "Hello"),
        ("\n<think>\nhm\n</think>\n\nHello", "Hello"),
        ("hm\n</think>\n\nHello", "Hello"),
        ("End it with `</think>`.", "End it with `</think>`."),
        ("It writes <think>hm</think> first.", "It writes <think>hm</think> first."),
    ],
)
def test_thinking_is_kept_on_the_call_and_is_no_part_of_the_answer(server, echoing, said, answer):
    server.say(said)
    for _ in range(2):
        ctx = echoing.run("Hi", recording="r.db")
        assert (ctx.result, ctx.calls()[0].reply.text, server.count) == (answer, said, 1)


@pytest.mark.parametrize("said", [reply(None), "", " \n", "<think>hm</think>"])
def test_a_reply_with_nothing_in_it_is_a_failure_that_is_not_recorded(server, in_step, said):
    server.say(said, "Hello")
    with pytest.raises(StepError, match="Try again") as failed:
        in_step(lambda llm: llm.ask("Hi"))
    assert [call.tokens for call in failed.value.context.calls()] == [15]
    assert in_step(lambda llm: llm.ask("Hi")) == "Hello"
