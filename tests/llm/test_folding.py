import json
import random
import re
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
from pydantic import BaseModel

from flownb import Flow, FlownbError, Shots, StepError, chunks
from flownb.batch.deferred import jobs
from tests.support.batches import BatchServer
from tests.support.server import status


class Topics(BaseModel):
    names: list[str]


def items_of(request):
    return json.loads(request.prompt.partition(": ")[2])


def counting(request):
    """An answer says how many tickets it covers. Its digest makes it change with any of them, as a summary would."""
    count = sum(int(item.split()[1]) if item.startswith("covers") else 1 for item in items_of(request))
    return f"covers {count} {request.digest} {'.' * 80}"


def tickets(count, seed=0):
    chance = random.Random(seed)
    return [f"ticket {seed} {n} {'word ' * chance.randint(2, 20)}" for n in range(count)]


def summary(server, template="Sum up: {{ items }}", **options):
    server.answer = counting
    flow = Flow("summary", provider=server.provider(), recording="calls.db")
    flow.prompt("all", template, **{"fold": lambda ctx: ctx.input, "size": 1000, **options})
    return flow


@pytest.mark.parametrize("items", [tickets(1), tickets(5), tickets(400), ["same"] * 400], ids=len)
def test_every_item_is_seen_once_in_requests_that_fit_and_a_second_run_is_replayed(server, items):
    ctx = summary(server).run(items)
    seen = [item for request in server.requests for item in items_of(request) if not item.startswith("covers")]
    assert Counter(seen) == Counter(items) and ctx.result.split()[1] == str(len(items))
    assert all(len(request.prompt) <= len("Sum up: ") + 1000 for request in server.requests)
    asked = [json.loads(call.request.messages[0]["content"][8:]) for call in ctx.calls()]
    assert [item for run in asked for item in run][: len(items)] == items and ctx.calls()[-1].reply.text == ctx.result
    sent = server.count
    assert summary(server).run(items).result == ctx.result and server.count == sent


@pytest.mark.parametrize("size", [2000, None])
def test_one_new_item_among_3000_pays_for_under_a_tenth_of_the_calls(server, size):
    flow, items, chance = summary(server, size=size), tickets(3000), random.Random(0)
    first = len(flow.run(items).calls())
    for new in tickets(8, seed=1):
        items.insert(chance.randrange(len(items)), new)
        ctx = flow.run(items)
        assert 0 < sum(call.paid for call in ctx.calls()) < first / 10 and ctx.result.split()[1] == str(len(items))


def test_typed_answers_are_the_items_of_the_next_round(server):
    class Total(BaseModel):
        amount: int

    flow = summary(server, output=Total, size=200)
    server.answer = lambda request: {"amount": sum(item["amount"] for item in items_of(request))}
    assert flow.run(pd.DataFrame({"amount": range(300)})).result == Total(amount=sum(range(300)))


def test_the_chunks_of_a_text_fit_a_fold_of_the_same_size(server):
    text = 'A "quoted" line.\n' * 400
    assert summary(server).run(chunks(text, 1000)).result.split()[1] == str(len(chunks(text, 1000)))


@pytest.mark.parametrize("answer", [lambda request: request.prompt, lambda request: "x" * 600])
def test_answers_that_do_not_shrink_are_an_error_after_one_round(server, answer):
    flow = summary(server)
    server.answer = answer
    with pytest.raises(StepError, match=r"do not shrink.*shorter answer, or raise `size`"):
        flow.run(tickets(100))
    assert sum(len(items_of(request)) for request in server.requests) == 100


def test_under_each_every_item_has_a_fold_of_its_own(server):
    flow = summary(
        server, "Sum up {{ item | length }}: {{ items }}", each=lambda ctx: ctx.input, fold=lambda ctx: ctx.item
    )
    lists = [tickets(60), tickets(3, seed=1)]
    assert flow.estimate([lists]).new_calls == len((ctx := flow.run(lists)).calls())
    assert [answer.split()[1] for answer in ctx.result] == ["60", "3"]


def test_no_items_ask_nothing_and_a_dry_run_shows_the_first_round(server):
    ctx = summary(server).run([])
    assert ctx.result is None and "no items" in ctx.to_frame()["note"][0]
    dry = summary(server).run(tickets(50), provider="none")
    assert dry.result is None and len(dry.calls()) > 2 and server.count == 0


def test_items_hides_a_step_of_that_name_only_in_the_fold(server):
    server.answer, flow = counting, Flow(provider=server.provider())
    flow.step(lambda ctx: ["a", "b"], name="items")
    flow.prompt("first", "Sum up: {{ items }}", fold=lambda ctx: ctx["items"][:1])
    flow.prompt("both", "Sum up: {{ items }}")
    flow.run()
    assert list(map(items_of, server.requests)) == [["a"], ["a", "b"]]


def test_an_estimate_counts_the_later_rounds_too(server):
    flow, rows = summary(server), [tickets(count, seed) for seed, count in enumerate([5, 40, 90, 400])]
    flow.map([tickets(40, seed=9)])
    for _ in "first", "edited":
        estimate, usage = flow.estimate(rows), flow.map(rows).usage
        assert estimate.new_calls == pytest.approx(usage.calls, rel=0.1, abs=1) and "will combine" in estimate.basis
        assert estimate.cost == pytest.approx(usage.cost, rel=0.25)
        rows[-1][200] = "ticket that was edited"


def test_a_budget_stops_a_fold_and_the_next_map_goes_on(server):
    flow = summary(server, provider=server.provider(price=(1000, 0)))
    stopped = flow.map([tickets(400)], budget=0.1)
    assert "budget" in stopped.stopped and server.count <= 11 and "(stopped)" in stopped._repr_html_()
    assert flow.map([tickets(400)]).usage.replayed == stopped.usage.calls
    assert len(set(server.prompts)) == server.count


def test_a_deferred_fold_takes_a_job_for_each_round(monkeypatch):
    monkeypatch.setattr(jobs, "_LONGEST_PAUSE", 0)
    with BatchServer() as service:
        batch = summary(service).map([tickets(40), tickets(50, seed=1)], defer=True)
        assert [answer.split()[1] for answer in batch.frame["all"]] == ["40", "50"] and len(service.jobs) == 2


@pytest.mark.parametrize(
    ("options", "input", "message"),
    [
        ({}, ["short", "x" * 1001], "item 1 has 1,001 characters, and its size is 1,000"),
        ({}, "a text", "`fold` must give a list of items, but gave a str. To split a text, use flownb.chunks"),
        ({}, {"key": "cards", "rows": ["a"]}, "gave a dict, of which the model would see only the keys"),
        ({}, Topics(names=["a"]), "gave a Topics. Give one of its fields: names."),
        ({"template": "Sum up: {{ input }}"}, [], "does not show the items"),
        ({"fold": ["a"]}, [], "fold must be a function of the context"),
        ({"fold": None}, [], "has a `size`, which is for `fold`"),
        ({"size": -1}, [], "whole number of characters"),
        ({"shots": Shots([("a", "b")])}, [], "takes no shots"),
    ],
)
def test_a_mistake_is_refused_before_any_call(server, options, input, message):
    with pytest.raises(FlownbError) as raised:
        summary(server, **options).run(input)
    assert message in str(raised.value) and server.count == 0


def test_the_labels_of_a_series_stay_with_its_items(server):
    flow, texts = summary(server), pd.Series(["too dear", "late"])
    assert "left out" not in str(flow.map([texts[::-1]]))
    server.answer = lambda request: "done"
    flow.run(texts.rename("text").set_axis(pd.Index(["billing", "shipping"], name="team")))
    assert items_of(server.requests[-1]) == [
        {"team": team, "text": text} for team, text in zip(["billing", "shipping"], texts, strict=True)
    ]


def test_two_levels_of_one_name_both_stay_with_their_items(server):
    flow, days = summary(server), pd.Series(pd.to_datetime(["2026-03-01"]), name="day")
    server.answer = lambda request: "done"
    flow.run(days.groupby([days.dt.year, days.dt.month]).size().rename("tickets"))
    assert items_of(server.requests[-1]) == [{"day": 2026, "day_1": 3, "tickets": 1}]


def test_a_failure_says_which_items_the_request_held(server):
    flow, items = summary(server), tickets(400)
    server.answer = lambda request: status(400) if items[50] in request.prompt else counting(request)
    error = flow.map([items]).frame["flow_error"][0]
    first, last = map(int, re.search(r"status 400.*the fold failed at items (\d+) to (\d+)$", error).groups())
    assert [items_of(request) for request in server.requests if items[50] in request.prompt] == [
        items[first : last + 1]
    ]

    flow = summary(server, each=lambda ctx: ctx.input, fold=lambda ctx: ctx.item)
    server.answer = lambda request: status(400) if "covers" in request.prompt else counting(request)
    with pytest.raises(StepError, match="the fold failed at the answers for items 0 to 29, for item 1 of `each`"):
        flow.run([items[:2], tickets(30, seed=1)])


def test_one_new_item_among_many_equal_ones_pays_for_few_calls(server):
    for seed in range(12):
        flow, items = summary(server), [item for own in tickets(150, seed) for item in (own, f"no comment {seed}")]
        first = len(flow.run(items).calls())
        assert sum(call.paid for call in flow.run([*tickets(3, seed=99), *items]).calls()) < first / 2


def test_a_prompt_that_suits_only_the_first_round_is_told_what_the_later_ones_hold(server):
    flow = summary(server, "Sum up: {{ items | map(attribute='text') | list }}")
    with pytest.raises(StepError, match=r"reads 'text' of a str.*`items` holds the step's own answers"):
        flow.run([{"text": text} for text in tickets(40)])


def test_a_cell_folds_goes_stale_with_its_list_and_exports(nb, server):
    server.answer = counting
    nb.run("%flow provider openai:gpt-4o-mini", f"TICKETS, items, SIZE = {tickets(60)!r}, 'unrelated', 1000")
    nb.run("%%flowstep all --prompt --fold TICKETS --size SIZE\nSum up: {{ items }}", "items = 'other'")
    assert nb.statuses == {"all": "ok"}
    nb.run("TICKETS.append('one more')")
    assert nb.notes == {"all": "TICKETS changed"}
    nb.run("%flow export out.py --tests")
    assert nb.values["all"].split()[1] == "61" and "vars=" not in Path("out.py").read_text()
