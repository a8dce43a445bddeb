import datetime
from dataclasses import dataclass
from enum import Enum
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel, field_validator

from flownb import Recording, StepError
from tests.support.server import refusal, tool_call


class Order(BaseModel):
    item: str
    qty: int

    @field_validator("qty")
    @classmethod
    def some(cls, qty):
        if qty < 1:
            raise ValueError("an order has at least one")
        return qty


class Basket(BaseModel):
    counts: dict[str, int]
    note: str = "none"
    first: Order | None = None


class Tree(BaseModel):
    branches: list["Tree"]


@dataclass
class Day:
    date: datetime.date


class Colour(Enum):
    BLUE = "blue"


Intent = Literal[tuple(f"intent_{number}" for number in range(77))]
WATCHES = Order(item="watch", qty=3)
JSON = WATCHES.model_dump_json()


@pytest.mark.parametrize(
    ("type", "answer", "expected"),
    [
        (Basket, {"counts": {"a": 1}}, Basket(counts={"a": 1})),
        (Tree, {"branches": [{"branches": []}]}, Tree(branches=[Tree(branches=[])])),
        (Day, {"date": "2026-01-02"}, Day(datetime.date(2026, 1, 2))),
        (dict[str, int], {"value": 1}, {"value": 1}),
        (list[str], {"value": ["a"]}, ["a"]),
        (list[Order], {"value": [dict(WATCHES)]}, [WATCHES]),
        (Order | None, {"value": None}, None),
        (Intent, {"value": "intent_76"}, "intent_76"),
        (Colour, {"value": "blue"}, Colour.BLUE),
        (bool, {"value": False}, False),
        # From a server that ignores the schema.
        (Order, f"```json\n{JSON}\n```", WATCHES),
        (Order, f"As [1] says, {{this}} is it: {JSON}. Enjoy!", WATCHES),
        (Order, f'<think>Is it {{"item": "x", "qty": 1}}?</think>{JSON}', WATCHES),
        (list[str], 'They are ["a", "b"].', ["a", "b"]),
        (Intent, "intent_3\n", "intent_3"),
        (str, "42", "42"),
        (int, "42", 42),
    ],
)
def test_any_type_is_extracted_in_one_call(server, in_step, type, answer, expected):
    server.say(answer)
    assert (in_step(lambda llm: llm.extract(type, "Read")), server.count) == (expected, 1)


def test_a_validation_error_goes_back_for_repair_and_the_exchange_replays_offline(server, in_step):
    server.say('{"item": "watch", "qty"', {"item": "watch", "qty": 0}, WATCHES)
    assert in_step(lambda llm: llm.extract(Order, "Read")) == WATCHES
    assert "qty: Value error, an order has at least one" in server.prompts[2]
    server.close()
    assert in_step(lambda llm: llm.extract(Order, "Read"), recording=Recording("r.db", mode="replay")) == WATCHES


@pytest.mark.parametrize(("options", "calls"), [({}, 3), ({"retries": 0}, 1)])
def test_repair_gives_up_and_shows_the_answer_and_is_not_paid_again(server, in_step, options, calls):
    server.answer = lambda request: "No idea"
    for _ in range(2):
        with pytest.raises(StepError, match=rf"no valid Order in {calls} tr.*'No idea'"):
            in_step(lambda llm: llm.extract(Order, "Read", **options))
    assert server.count == calls


def test_a_part_of_a_broken_value_is_no_answer(server, in_step):
    server.say('{"branches": [{"branches": []}, ')
    with pytest.raises(StepError, match="no valid Tree"):
        in_step(lambda llm: llm.extract(Tree, "Read", retries=0))


def test_a_refusal_is_not_sent_for_repair(server, in_step):
    server.say(refusal("I cannot help."))
    with pytest.raises(StepError, match="I cannot help"):
        in_step(lambda llm: llm.extract(Order, "Read"))
    assert server.count == 1


def test_tools_can_run_before_the_value(server, in_step):
    def stock():
        return 3

    server.say(tool_call("stock"), WATCHES)
    assert in_step(lambda llm: llm.extract(Order, "Read", tools=[stock])) == WATCHES
    assert server.requests[1].tool_results == ["3"]


def test_a_type_without_a_schema_is_refused_before_any_call(server, in_step):
    class Plain:
        pass

    with pytest.raises(StepError, match="cannot be asked for a Plain"):
        in_step(lambda llm: llm.extract(Plain, "Read"))
    assert server.count == 0


def test_equal_replies_are_each_validated_and_share_no_value(server, in_step):
    seen = []
    checked = Annotated[Literal["yes", "no"], AfterValidator(lambda label: seen.append(label) or label)]
    server.say({"value": "yes"}, {"value": "yes"}, {"value": ["yes"]}, {"value": ["yes"]})

    def ask(llm):
        labels = [llm.extract(checked, "Is it?") for _ in range(2)]
        llm.extract(list[Literal["yes", "no"]], "Are they?").append("no")
        return labels, llm.extract(list[Literal["yes", "no"]], "Are they?")

    assert in_step(ask) == (["yes", "yes"], ["yes"])
    assert seen == ["yes", "yes"]
