import datetime
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum

import numpy as np
import pandas as pd
import pytest
from pydantic import BaseModel

from flownb import Flow, Provider, Reply, StepError


class Echo(Provider):
    def complete(self, request):
        return Reply(request.messages[-1]["content"])


class Order(BaseModel):
    item: str
    tags: set[str] = set()


@dataclass
class Point:
    x: int


class Colour(Enum):
    BLUE = "blue"


def filled(template, input=None, **options):
    flow = Flow(provider=Echo(), config={"tone": "warm"})
    flow.step(lambda ctx: "refund", name="kind")
    flow.step(lambda ctx: 1, name="skipped", when=lambda ctx: False)
    flow.prompt("reply", template, **options)
    return flow.run(input).result


def test_a_template_sees_the_run_the_earlier_steps_and_its_vars():
    template = "{{ input }}|{{ result }}|{{ trail }}|{{ config.tone }}|{{ ctx['kind'] }}|{{ kind }}|{{ SHOP }}"
    assert filled(template, "hi", vars={"SHOP": "Ada's"}) == "hi|refund|kind → refund|warm|refund|refund|Ada's"
    assert filled("{{ item }}!", each=lambda ctx: [1, 2]) == ["1!", "2!"]


def test_a_steps_name_hides_a_variable_even_when_it_was_skipped():
    variables = {"kind": "mine", "skipped": "mine", "input": "mine"}
    assert filled("{{ kind }} {{ input }} {{ skipped is defined }}", "hi", vars=variables) == "refund hi false"
    with pytest.raises(StepError, match="its status is skipped"):
        filled("{{ skipped }}", vars=variables)


def test_keys_come_before_attributes():
    assert filled("{{ input.items }} {{ input.values }}", {"items": [1], "values": 2}) == "[1] 2"
    assert filled("{{ input.name }}", pd.Series({"name": "Ada"}, name=7)) == "Ada"
    assert filled("{% for key, n in input.items() %}{{ key }}={{ n }}{% endfor %}", {"a": 1}) == "a=1"


def test_json_in_a_prompt_is_left_alone_and_a_value_is_not_scanned_again():
    prompt = filled('Answer like {"a": {"b": 1}}: {{ input }}', "see {{ other }}")
    assert prompt == 'Answer like {"a": {"b": 1}}: see {{ other }}'


@pytest.mark.parametrize("text", [">>> a\n... b\n   \n", "</td><b>x</b> & $40", '\\n "q" é 😀', "\n\n  x\n"])
def test_text_is_kept_as_it_is_in_a_template_and_in_a_value(text):
    assert filled(text) == filled("{{ input }}", text) == text


@pytest.mark.parametrize(
    ("value", "data"),
    [
        ({"a": [1, None, True, "é"]}, {"a": [1, None, True, "é"]}),
        (Order(item="watch", tags={"b", "a"}), {"item": "watch", "tags": ["a", "b"]}),
        ((Point(1), Colour.BLUE), [{"x": 1}, "blue"]),
        ([datetime.date(2026, 1, 2), Decimal("1.10"), float("nan")], ["2026-01-02", "1.10", None]),
        (np.arange(5000), list(range(5000))),
        (pd.DataFrame({"n": range(500)}), [{"n": n} for n in range(500)]),
        (pd.DataFrame({"n": [1]}, index=pd.Index(["x"], name="id")), [{"id": "x", "n": 1}]),
    ],
)
def test_other_data_is_complete_json(value, data):
    assert filled("{{ input }}", value) == json.dumps(data, ensure_ascii=False)


YEARS = pd.DataFrame({"n": [1, 2, 3]}, index=[2019, 2023, 2024])


@pytest.mark.parametrize(
    "template", ["{{ input }}", "{{ input | tojson }}", "{{ 'a' ~ input }}", "{{ [input] | join }}"]
)
@pytest.mark.parametrize("wrap", [lambda table: table, lambda table: table.n, lambda table: {"a": [Point(table)]}])
def test_a_tables_index_is_in_the_prompt_or_the_note_says_that_it_is_not(template, wrap):
    flow = Flow(provider=Echo())
    flow.prompt("reply", template)
    tables = [YEARS, YEARS.rename_axis("year"), YEARS.reset_index(drop=True)]
    unnamed, named, numbered = (flow.run(wrap(table)) for table in tables)
    assert "left out: the unnamed index" in unnamed.to_frame().note[0]
    assert "2023" in named.result and not named.to_frame().note[0] and not numbered.to_frame().note[0]


def test_a_batch_counts_the_rows_that_lost_an_index():
    flow = Flow(provider=Echo())
    flow.prompt("reply", "{{ input.sales }}")
    flow.step(lambda ctx: ctx.item, name="rows", each=lambda ctx: ctx.input["sales"])
    summary = repr(flow.map([{"sales": YEARS}, {"sales": YEARS.reset_index()}]))
    assert "In 1 row, 'reply' left out: the unnamed index" in summary
    assert "In 1 row, 'rows' left out: the index" in summary


def test_data_is_the_same_text_in_every_process():
    code = "import flownb; print(flownb.FlowContext({'s': set('abcdefgh'), 'n': frozenset([(1, 'a'), 2])}).input_text)"
    texts = {
        subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": seed}, text=True)
        for seed in "12"
    }
    assert texts == {'{"s": ["a", "b", "c", "d", "e", "f", "g", "h"], "n": [2, [1, "a"]]}\n'}


@pytest.mark.parametrize(
    ("template", "input", "message"),
    [
        ("{{ inptu }}", "x", r"reads 'inptu'.*Did you mean 'input'"),
        ("{% if inptu %}x{% endif %}", "x", "Did you mean 'input'"),
        ("{{ [inptu] }}", "x", "Did you mean 'input'"),
        ("{{ input.nmae }}", {"name": 1}, "Did you mean 'name'"),
        ("{{ item }}", "x", "only a step with `each`"),
        ("{{ input }}", None, "inserts 'input', which is None"),
        ("{{ input.note }}", {"note": None}, r"inserts 'input\.note', which is None"),
        ("{{ input }}", float("nan"), "inserts 'input', which is None"),
        ("{{ input }}", pd.NA, "inserts 'input', which is None"),
        ("{{ input }}", pd.NaT, "inserts 'input', which is None"),
        ("{{ input | upper }}", None, "inserts 'input', which is None"),
        ("{{ 'a' ~ input }}", None, "inserts 'input', which is None"),
        ("{{ input | join(',') }}", ["a", None], "an item of 'input', which is None"),
        ("{{ input.upper }}", "x", r"inserts 'input\.upper', which is a function"),
        ("{{ input }}", {"a": object()}, "has no form as text"),
    ],
)
def test_a_mistake_is_named_before_any_call(server, template, input, message):
    with pytest.raises(StepError, match=f"Step 'reply' .*{message}"):
        filled(template, input, provider=server.provider())
    assert server.count == 0


def test_none_can_be_guarded():
    assert filled("[{{ input or '' }}{% if input %}{{ input }}{% endif %}{{ input if input }}]") == "[]"


def test_a_template_that_cannot_be_read_is_refused_where_it_is_defined():
    with pytest.raises(ValueError, match=r"Line 2 of the template.*raw"):
        Flow().prompt("reply", "Hi\n{{ input }")


def test_the_system_prompt_is_a_template_too(server):
    filled("Hi", system="Be {{ config.tone }}.", provider=server.provider())
    assert server.requests[0].system == "Be warm."


@pytest.mark.parametrize("empty", [None, float("nan"), np.float32("nan"), pd.NA, pd.NaT])
def test_an_empty_cell_is_false(empty):
    template = (
        "{{ item.a or '-' }} {% if item.a %}full{% elif not item.a %}empty{% endif %} "
        "{{ 'yes' if item.a else 'no' }} {{ item.a and 'and' or 'or' }}"
    )
    table = pd.DataFrame({"a": [1.5, empty]}, dtype=object)
    assert filled(template, each=lambda ctx: table) == ["1.5 full yes and", "- empty no or"]
