"""Values that are easy to lose, to mistake for one another, or to copy too often."""

import json
import shutil
from dataclasses import dataclass, field
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import yaml
from pydantic import BaseModel, Field, HttpUrl, SecretStr, computed_field, field_validator

from flownb import Done, EffectError, Flow, FlowEngine, StepError
from flownb.values.text import digest
from tests.recording.test_effects import follow
from tests.recording.version1 import tables
from tests.support.server import tool_call
from tests.test_templates import filled


class Pet(BaseModel):
    name: str = "Rex"


class Dog(Pet):
    breed: str


class Home(BaseModel):
    pet: Pet


class Card(BaseModel):
    number: SecretStr


class Order(BaseModel):
    code: str = Field(exclude=True)


class Money(BaseModel):
    cents: int

    @field_validator("cents")
    @classmethod
    def from_dollars(cls, dollars):
        return dollars * 100


class Strict(BaseModel, extra="forbid"):
    unit_price: int = Field(alias="unitPrice")

    @computed_field
    def double(self) -> int:
        return 2 * self.unit_price


@dataclass
class Job:
    id: int = field(init=False, default=0)


class Site(BaseModel):
    url: HttpUrl
    address: IPv4Address


class Plain:
    def __init__(self, part):
        self.part = part


class Masked(Plain):
    def __repr__(self):
        return "****"


def end():
    return Done("ended")


def job(id):
    made = Job()
    made.id = id
    return made


def performing(result=lambda ctx: "txn", **options):
    flow, done = Flow(recording="calls.jsonl"), []
    flow.step(lambda ctx: done.append(ctx.input) or result(ctx), name="pay", effect=True, **options)
    return flow, done


HIDING = {
    "secret": lambda text: {"card": SecretStr(text)},
    "secret in a model": lambda text: Card(number=text),
    "excluded": lambda text: Order(code=text),
    "subclass": lambda text: Home(pet=Dog(breed=text)),
}


@pytest.mark.parametrize("make", HIDING.values(), ids=HIDING)
def test_inputs_that_dump_the_same_are_different_effects_in_any_order(make):
    flow, done = performing()
    first, second = make("first-card"), make("second-card")
    for rows in ([first, second], [second, first], [second]):
        assert list(flow.map(rows).frame["pay"]) == ["txn"] * len(rows)
    assert len(done) == 2
    flow, done = performing(each=lambda ctx: ctx.config["cards"])
    for cards in ([first, second, first], [second, first, first]):
        flow.run(config={"cards": cards})
    assert len(done) == 3


@pytest.mark.parametrize("name", list(HIDING)[:3])
def test_what_a_model_hides_is_not_stored(name, tmp_path):
    performing()[0].run(HIDING[name]("first-card"))
    assert "first-card" not in (tmp_path / "calls.jsonl").read_text()


def test_an_earlier_record_that_may_be_of_this_effect_stops_it_until_it_is_settled():
    key = "effect:" + digest(["flow", "pay", {"number": "**********"}, 0, None, None, None])
    with open("calls.jsonl", "w") as file:
        record = {"key": key, "at": 1, "answer": {"state": "done", "value": "old"}, "about": {}}
        file.write(f'{{"flownb":"recording","version":1}}\n{json.dumps(record)}\n')
    flow, done = performing()
    for number, verdict, result in (("2", "--not-done", "txn"), ("1", "--done", "old")):
        for _ in range(2):
            with pytest.raises(EffectError, match="may have happened") as error:
                flow.run(Card(number=number))
        follow(error, verdict)
        assert [flow.run(Card(number=number)).result for _ in range(2)] == [result] * 2
    assert done == [Card(number="2")]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (Masked(1), Masked(2)),
        (Pet(), type("Cat", (Pet,), {})()),
        ({"lines": pl.DataFrame({"paid": [1]})}, {"lines": pl.DataFrame({"owed": [1]})}),
        tuple({"lines": pa.table({"n": [*range(20), middle, *range(20)]})} for middle in (1, 2)),
    ],
)
def test_an_input_with_the_same_data_in_another_object_is_not_taken_for_the_first(first, second):
    flow, done = performing()
    assert [flow.run(first).result for _ in range(2)] == ["txn"] * 2
    with pytest.raises(EffectError, match="same data"):
        flow.run(second)
    assert len(done) == 1


def test_a_model_and_its_dict_are_one_effect():
    flow, done = performing()
    assert [flow.run(input).result for input in (Pet(), {"name": "Rex"})] == ["txn"] * 2
    assert len(done) == 1


def test_a_change_to_a_secret_that_an_effect_read_stops_it():
    flow = Flow(recording="calls.jsonl")
    flow.step(lambda ctx: Card(number=ctx.config["number"]), name="card")
    flow.step(lambda ctx: ctx["card"] and "txn", name="pay", effect=True)
    flow.run(config={"number": "1"})
    with pytest.raises(EffectError, match="'card' changed"):
        flow.run(config={"number": "2"})


RESULTS = [
    (Money(cents=5), Money),
    ({"a": [Money(cents=5)]}, dict[str, list[Money]] | None),
    (job(7), Job),
    (Strict(unitPrice=2), Strict),
    (Home(pet=Dog(breed="collie")), Home),
    ({("a", 1): 2}, dict[tuple[str, int], int]),
    ({("a", 1): 2}, None),
    (Site(url="https://example.com/a?b=1", address="192.0.2.1"), Site),
]


@pytest.mark.parametrize(("value", "declared"), RESULTS)
@pytest.mark.filterwarnings("ignore:.*has no recording")
def test_an_effect_gives_its_result_as_it_was_returned(value, declared):
    flow, done = performing(lambda ctx: value, output=declared)
    assert [flow.run(recording=place).result for place in (False, "calls.db", "calls.db")] == [value] * 3
    assert len(done) == 2


def test_so_it_does_for_a_table_and_for_the_type_that_is_passed_to_get():
    table = pd.DataFrame({"n": pd.array([1, None], "Int64")}, index=pd.date_range("2026", periods=2))
    flow = Flow(recording="calls.db")
    flow.step(lambda ctx: table, name="table", effect=True, output=pd.DataFrame)
    flow.step(lambda ctx: Money(cents=5), name="one", effect=True)
    flow.step(lambda ctx: Money(cents=ctx.item), name="many", effect=True, each=lambda ctx: [1, 2])
    for _ in range(2):
        ctx = flow.run()
        pd.testing.assert_frame_equal(ctx["table"], table)
        assert (ctx["one"], ctx.get("one", Money).cents) == ({"cents": 500}, 500)
        assert [money.cents for money in ctx.get("many", list[Money])] == [100, 200]


@pytest.mark.parametrize(("value", "declared"), RESULTS)
def test_a_later_turn_gets_a_result_as_it_was_returned(server, value, declared):
    flow = Flow(provider=server.provider())
    flow.step(lambda ctx: value, name="declared", output=declared)
    flow.step(lambda ctx: value, name="bare")
    flow.chat("talk", "Talk.", tools=[end])
    flow.step(lambda ctx: str([ctx["declared"], ctx.get("bare", declared)] == [value] * 2), name="same")
    server.say("Hello", tool_call("end"))
    with FlowEngine([flow], store="sessions.db") as engine:
        engine.run("flow", "Hi", session_id="a", create=True)
        assert engine.run("flow", "Bye", session_id="a").reply == "True"


@pytest.mark.parametrize(
    "make",
    [
        Plain,
        Masked,
        lambda part: Order(code=str(part)),
        lambda part: SecretStr(str(part)),
        lambda part: pl.DataFrame({f"column {part}": [0]}),
    ],
)
def test_diff_sees_into_a_result(make):
    def batch(parts):
        flow = Flow()
        flow.step(lambda ctx: make(parts[ctx.input]), name="made")
        return flow.map([0, 1])

    assert batch([1, 2]).diff(batch([1, 1])).index.tolist() == [1]


def test_a_prompt_has_the_fields_that_a_subclass_adds():
    assert filled("{{ input }}", Home(pet=Dog(breed="collie"))) == '{"pet": {"name": "Rex", "breed": "collie"}}'


@pytest.mark.parametrize("template", ["{% for tag in input %}{{ tag }}{% endfor %}", "{{ input | join }}"])
def test_a_template_goes_through_a_set_in_one_order(template):
    assert filled(template, set("hgfedcba")) == "abcdefgh"
    assert filled(template.replace("input", "input.a | list | reverse"), {"a": frozenset("abcdefgh")}) == "hgfedcba"


def test_a_missing_key_is_not_taken_for_a_method_of_the_dict():
    assert filled("{{ input.keys | default('none') }} {{ input.items is defined }}", {"a": 1}) == "none false"
    assert filled("{{ input.keys() | list }} {{ input.get('b', 2) }}", {"a": 1}) == '["a"] 2'


def test_half_an_emoji_is_named(server):
    with pytest.raises(StepError, match=r"surrogate.*\\ud83d"):
        filled("{{ input }}", "ok \ud83d", provider=server.provider())


def test_a_parquet_column_of_lists_gives_lists():
    rows = [{"tags": ["a", "b"], "ids": [1, 2], "deep": {"all": [[1], []]}}, {"tags": [], "ids": [], "deep": None}]
    pd.DataFrame(rows).to_parquet("rows.parquet")
    flow = Flow()
    flow.step(lambda ctx: repr(ctx.input), name="seen")
    assert list(flow.map(pd.read_parquet("rows.parquet")).frame["seen"]) == list(map(repr, rows))
    assert flow.map(pd.DataFrame({"v": [np.ones(1)]}), column="v").frame["seen"][0] == "array([1.])"


ROWS = [{"n": 1, "text": "a"}, {"n": 2, "text": None}, {"n": 3, "text": "c"}]


@pytest.mark.parametrize(
    "table",
    [dd.from_pandas(pd.DataFrame(ROWS), 2), pl.DataFrame(ROWS), pl.LazyFrame(ROWS), pa.Table.from_pylist(ROWS)],
    ids=["dask", "polars", "lazy", "arrow"],
)
def test_another_librarys_table_goes_by_rows(table):
    flow = Flow()
    flow.step(lambda ctx: repr(ctx.input), name="seen")
    assert list(flow.map(table).frame["seen"]) == list(map(repr, ROWS))
    assert list(flow.map(table, column="n").frame["seen"]) == ["1", "2", "3"]
    flow.step(lambda ctx: ctx.item["n"], name="each", each=lambda ctx: table)
    assert flow.run().result == [1, 2, 3]


@pytest.mark.parametrize("make", [pl.DataFrame, pa.Table.from_pylist])
def test_another_librarys_table_reaches_a_model_with_its_column_names(server, make):
    def table():
        return make(ROWS)

    server.answer = lambda request: "ok" if request.messages[-1]["role"] == "tool" else tool_call("table")
    flow = Flow(provider=server.provider())
    flow.prompt("ask", "{{ input }}\n{{ input | tojson }}", tools=table)
    flow.run(table())
    prompt, _, result = (message["content"] for message in server.requests[-1].messages)
    assert list(map(json.loads, [*prompt.split("\n"), result])) == [ROWS] * 3


@pytest.mark.parametrize("make", [pl.DataFrame, pa.Table.from_pylist, pa.RecordBatch.from_pylist])
def test_so_does_all_of_a_long_one_inside_a_dict(server, make):
    rows = [{"n": n, "text": str(n)} for n in range(50)]
    flow = Flow(provider=server.provider())
    flow.prompt("ask", "{{ input }}")
    flow.run({"orders": make(rows)})
    assert json.loads(server.requests[-1].messages[0]["content"]) == {"orders": rows}


@pytest.mark.parametrize("unit", ["s", "us", "ns"])
def test_a_model_reads_times_as_dates_and_seconds_in_any_unit(server, unit):
    days = np.array([["2024-01-15", "2024-01-16", "NaT"]], f"datetime64[{unit}]")
    waits = np.diff(days[0])
    flow = Flow(provider=server.provider())
    flow.prompt("ask", "{{ input }}")
    flow.run([days, waits, waits[0], np.array(waits[0])])
    [dates], *seconds = json.loads(server.requests[-1].messages[0]["content"])
    assert [date and date[:19] for date in dates] == ["2024-01-15T00:00:00", "2024-01-16T00:00:00", None]
    assert seconds == [[86400, None], 86400, 86400]


def test_effects_that_were_recorded_for_such_values_are_not_repeated():
    shutil.copy(Path(tables.__file__).with_suffix(".jsonl"), "calls.jsonl")
    flow, done = performing()
    assert [flow.run(input).result for input in tables.INPUTS] == ["recorded"] * len(tables.INPUTS)
    assert not done


def test_an_arrow_column_gives_plain_values():
    flow = Flow()
    flow.step(lambda ctx: repr(ctx.input), name="seen")
    assert list(flow.map(pa.Table.from_pylist(ROWS)["text"]).frame["seen"]) == ["'a'", "None", "'c'"]


@dataclass
class Counted:
    """Counts how often its part is looked at, as a copy or a digest does."""

    part: Any
    looks = [0]  # noqa: RUF012

    def __getattribute__(self, name):
        Counted.looks[0] += name in ("part", "__reduce_ex__")
        return object.__getattribute__(self, name)


@pytest.mark.parametrize("effect", [False, True])
@pytest.mark.parametrize("hold", [list, lambda parts: dict(enumerate(parts))])
def test_each_copies_a_result_once_an_item_and_its_other_work_grows_as_its_items_do(effect, hold):
    def looks(size):
        flow = Flow(str(size), recording="calls.jsonl")
        flow.step(lambda ctx: {"all": ctx.input}, name="first")
        flow.step(
            lambda ctx: ctx["first"]["all"][ctx.item].part, name="it", each=lambda ctx: range(size), effect=effect
        )
        Counted.looks[0] = 0
        assert flow.run(hold(map(Counted, range(size)))).result == list(range(size))
        return Counted.looks[0] - size * size

    assert looks(200) < 2.5 * looks(100)


@pytest.mark.parametrize("dump", [yaml.dump, yaml.safe_dump])
@pytest.mark.parametrize("cache", [False, True])
def test_a_large_result_that_its_readers_share_is_plain_to_yaml(dump, cache):
    rows = [{"number": number, "tags": ["a"]} for number in range(100)]
    flow = Flow(recording="calls.db")
    flow.step(lambda ctx: rows, name="rows", cache=cache)
    flow.step(lambda ctx: ctx.item or dump(ctx["rows"]), name="text", each=lambda ctx: range(100))
    assert flow.run().result[0] == dump(rows)


@pytest.mark.parametrize(
    ("hold", "parts"),
    [
        *((list, take) for take in (list, lambda it: [it[0]], lambda it: [] + it, lambda it: it[:], sorted)),  # noqa: RUF005
        *((dict, take) for take in (lambda it: it.values(), lambda it: [it.get(0)], lambda it: {**it}.values())),
    ],
)
def test_one_item_of_many_cannot_change_what_another_reads(hold, parts):
    def spoil(ctx):
        seen = [len(part) for part in parts(ctx.input)]
        for part in parts(ctx.input):
            part.append(0)
        return max(seen), len(ctx.input[0]), ctx.input if ctx.item == 0 else None

    flow = Flow()
    flow.step(spoil, each=lambda ctx: range(100))
    results = flow.run(hold((n, []) for n in range(100)) if hold is dict else [[] for _ in range(100)]).result
    assert {result[:2] for result in results} == {(0, 1)}
    assert type(results[0][2]) is hold


class Fit(tuple):
    """As SciPy's results are: a tuple with further attributes."""


def test_a_tuple_keeps_its_attributes():
    fit = Fit([np.zeros(2)])
    fit.freedom = 8
    flow = Flow()
    flow.step(lambda ctx: fit, name="fit")
    assert flow.run().result.freedom == 8
