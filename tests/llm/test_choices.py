from datetime import date
from enum import Enum

import numpy as np
import pandas as pd
import pytest
from pydantic import RootModel

from flownb import Flow, FlownbError, Shots

Size = Enum("Size", {"SMALL": "s", "LARGE": "l"})
SHOPS = [{"id": 7, "name": "Acme"}, {"id": 9, "name": "Zenith"}]


def picking(server, template="Pick from {{ choices }}", **options):
    flow = Flow(provider=server.provider(), recording="calls.db")
    flow.prompt("pick", template, **{"choices": lambda ctx: ctx.input, **options})
    return flow


def test_the_answer_is_held_to_an_earlier_steps_values_and_another_is_sent_back(server):
    flow = Flow(provider=server.provider())
    flow.prompt("topics", "Name the topics", output=list[str])
    flow.prompt("topic", "Which is {{ input }}?", choices=lambda ctx: ctx["topics"])
    server.say({"value": ["cards", "loans", "cards"]}, {"value": "fees"}, {"value": "loans"})
    assert flow.run("my loan")["topic"] == "loans" and server.count == 3
    assert server.requests[1].schema["properties"]["value"]["enum"] == ["cards", "loans"]


@pytest.mark.parametrize(
    ("given", "shown", "answer", "result"),
    [
        ({"b", "a"}, '["a", "b"]', "b", "b"),
        (["a", None], '["a", null]', None, None),
        (["only"], '["only"]', "only", "only"),
        (list(Size), '["s", "l"]', "l", Size.LARGE),
        (np.array([10, 20]), "[10, 20]", "20", 20),
        (pd.Series(["x", "y"], index=[5, 3]), '["x", "y"]', "y", "y"),
        ([date(2024, 1, 2), date(2024, 3, 4)], '["2024-01-02", "2024-03-04"]', "2024-03-04", date(2024, 3, 4)),
        ({"vat": "About tax", "fee": "About charges"}, '{"vat": "About tax", "fee": "About charges"}', "fee", "fee"),
        (pd.DataFrame(SHOPS), '{"1": {"id": 7, "name": "Acme"}, "2": {"id": 9, "name": "Zenith"}}', 2, SHOPS[1]),
        (pd.DataFrame(SHOPS).set_index("id")[:1], '{"1": {"id": 7, "name": "Acme"}}', 1, SHOPS[0]),
        ([SHOPS[0], None], '{"1": {"id": 7, "name": "Acme"}, "2": null}', 2, None),
    ],
)
def test_the_result_is_the_users_own_value(server, given, shown, answer, result):
    server.say({"value": answer})
    assert picking(server).run(given).result == result and server.prompts == [f"Pick from {shown}"]


def test_with_a_list_as_its_output_it_picks_several(server):
    server.say({"value": ["c", "a", "c"]}, {"value": []})
    flow = picking(server, output=list[str])
    assert [flow.run(list(letters)).result for letters in ("abc", "xy")] == [["c", "a"], []]


def test_each_row_and_item_has_choices_of_its_own_and_an_estimate_counts_them(server):
    server.answer = lambda request: {"value": request.schema["properties"]["value"]["enum"][-1]}
    flow = picking(server, "Pick", each=lambda ctx: ctx.input, choices=lambda ctx: list(ctx.item))
    rows = [["ab", "cd"], ["ef"]]
    assert flow.estimate(rows).new_calls == 3 and flow.map(rows).frame["pick"].tolist() == [["b", "d"], ["f"]]


def test_a_dry_run_goes_on_with_or_without_values(server):
    assert [picking(server).run(given, provider="none").result for given in (["a", "b"], None)] == [None, None]


@pytest.mark.parametrize(
    ("options", "input", "message"),
    [
        ({}, [], "has 0 choices, and takes 1 to 1,000. Skip the step"),
        ({}, list(range(1001)), "has 1,001 choices"),
        ({}, pd.Series(list("aab")).value_counts(), "give its .index, or its .to_dict() to show"),
        ({}, pd.Series({"vat": "About tax"}), "To offer the values, give its .tolist()"),
        ({}, "ab", "`choices` must give a list of items, but gave a str"),
        ({"template": "Pick"}, SHOPS, "must show {{ choices }}"),
        ({"template": "{% for shop in choices %}- {{ shop }}{% endfor %}"}, SHOPS, "would show only the numbers"),
        ({"template": "Of {{ choices | length }}: {{ choices | join(', ') }}"}, SHOPS, "would show only the numbers"),
        ({}, RootModel[list[str]](["cards", "loans"]), "Give one of its fields: root."),
        ({"shots": Shots([("a", "b")])}, SHOPS, "neither shots nor a fold"),
        ({"output": int}, [1], "Leave `output` out"),
        ({"choices": ["a"]}, [], "choices must be a function of the context"),
    ],
)
def test_a_mistake_is_refused_before_any_call(server, options, input, message):
    with pytest.raises(FlownbError) as raised:
        picking(server, **options).run(input)
    assert message in str(raised.value) and server.count == 0


@pytest.mark.parametrize(
    "template",
    [
        "{% for number, shop in choices.items() %}{{ number }} {{ shop.name }} {% endfor %}",
        "{% for number in choices %}{{ number }} {{ choices[number].name }} {% endfor %}",
    ],
)
def test_a_prompt_may_lay_the_records_out_itself(server, template):
    server.say({"value": 2})
    assert picking(server, template).run(SHOPS)["pick"] == SHOPS[1] and server.prompts == ["1 Acme 2 Zenith "]


def test_a_cell_is_scored_goes_stale_with_its_choices_and_exports(nb, server):
    server.answer = lambda request: {"value": "cards"}
    nb.run("%flow provider openai:gpt-4o-mini", "TOPICS = ['cards', 'loans']", "%%flowstep topics\nTOPICS")
    nb.run(
        "%flow examples [{'text': t, 'topic': t + 's'} for t in ('card', 'loan')] --column text --expected about=topic"
    )
    assert "1 of 2 right" in nb.run("%%flowstep about --prompt --choices ctx['topics']\nWhich? {{ input }}").text
    nb.run("TOPICS.append('fees')")
    assert nb.statuses["about"] == "stale" and "Checked" in nb.run("%flow export out.py --tests").text
    assert server.requests[-1].schema["properties"]["value"]["enum"] == ["cards", "loans", "fees"]


def test_an_enum_on_a_cell_offers_its_members(nb, server):
    server.answer = {"value": "loans"}
    nb.run(
        "%flow provider openai:gpt-4o-mini", "from enum import Enum\nTeam = Enum('Team', {'A': 'cards', 'B': 'loans'})"
    )
    nb.run("%%flowstep about --prompt --choices Team\nWhich?")
    assert nb.values["about"].name == "B"
