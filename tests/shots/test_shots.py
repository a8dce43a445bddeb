import json
import pickle
import random
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Literal

import pandas as pd
import pytest
from pydantic import BaseModel

from flownb import Flow, FlownbError, Shots, StepError
from flownb.batch.deferred import jobs
from tests.support.batches import BatchServer
from tests.support.shots import inputs_shown, like_the_nearest, own_prompt, shots_in

Team = Literal["cards", "loans"]
PAIRS = [
    ("My card was stolen", "cards"),
    ("The card has expired", "cards"),
    ("What is the rate of my loan?", "loans"),
    ("Can I repay the loan early?", "loans"),
]
WORDS = ["card", "loan", "stolen", "rate", "repay", "expired", "fee", "pin", "bank", "abroad", "late", "limit"]


def desk(server, shots, template="Route {{ input }}", output=Team, **options):
    server.answer = like_the_nearest
    flow = Flow("desk", provider=server.provider(), recording="calls.db")
    flow.prompt("team", template, output=output, shots=shots, **options)
    return flow


def texts(seed, count):
    chance = random.Random(seed)
    return list(dict.fromkeys(" ".join(chance.sample(WORDS, 4)) for _ in range(count)))


def labelled(rows):
    return [(text, "cards" if "card" in text else "loans") for text in rows]


def test_the_most_similar_examples_go_before_the_prompt_with_the_nearest_last(server):
    ctx = desk(server, Shots(PAIRS, k=2), system="Be right").run("Someone stole my card")
    assert server.requests[0].system == "Be right"
    assert server.prompts == [
        "Similar inputs, each with its right answer:\n\n"
        "Input: The card has expired\nAnswer: cards\n\n"
        "Input: My card was stolen\nAnswer: cards\n\n"
        "Route Someone stole my card"
    ]
    assert ctx.result == "cards" and ctx.calls()[0].request.messages == server.requests[0].messages


@pytest.mark.parametrize(
    "copy", ["My card was stolen", "MY CARD  was\nstolen ", "mycardwasstolen", "My\xa0card was stolen"]
)
def test_a_row_gets_neither_itself_nor_a_copy(server, copy):
    desk(server, Shots([*PAIRS, ("my card WAS stolen", "cards")], k=9)).run(copy)
    assert sorted(inputs_shown(server.requests[0])) == sorted(text for text, _ in PAIRS[1:])


def test_a_shot_shows_only_the_keys_that_the_prompt_reads_and_those_decide_what_is_a_copy(server):
    pairs = [({"id": id, "email": "kim@example.com", "text": text}, team) for id, (text, team) in enumerate(PAIRS)]
    desk(server, Shots(pairs), "Route {{ input.text }}").run({"id": 99, "text": "my card was stolen"})
    assert sorted(inputs_shown(server.requests[0])) == sorted(text for text, _ in PAIRS[1:])
    desk(server, Shots(pairs, k=1), "Route {{ input['text'] }} {{ input.id }}").run({"id": "0", "text": "card stolen"})
    assert inputs_shown(server.requests[1]) == ['{"id": 0, "text": "My card was stolen"}']


@pytest.mark.parametrize(
    ("template", "shown"),
    [
        ("{{ input.get('mail').get('body', '') | upper }}", "a card"),
        ("{{ input.mail.body.strip() }}", "a card"),
        ("{{ input['mail'].body }} {{ input.id }}", '{"id": 1, "mail": {"body": "a card"}}'),
        ("{{ input.mail.body }} {{ input.mail.keys() | list }}", '{"mail": {"body": "a card", "from": "kim"}}'),
    ],
)
def test_a_shot_has_no_more_of_a_nested_input_than_the_prompt_reads(server, template, shown):
    example = {"id": 1, "mail": {"body": "a card", "from": "kim"}}
    desk(server, Shots([(example, "cards")]), template).run({"id": 2, "mail": {"body": "b card", "from": "lee"}})
    assert inputs_shown(server.requests[0]) == [shown]


def test_an_example_that_lacks_what_the_prompt_reads_shows_nothing_else(server):
    pairs = [({"note": "a card", "iban": "NO93"}, "cards"), ({"iban": "NO94"}, "loans")]
    desk(server, Shots(pairs), "Route {{ input.get('note', '') }}").run({"note": "b card"})
    assert inputs_shown(server.requests[0]) == ["{}", "a card"]


def test_examples_under_another_key_than_the_prompt_reads_are_refused(server):
    flow = desk(server, Shots([({"body": text}, team) for text, team in PAIRS]), "Route {{ input.text }}")
    with pytest.raises(StepError, match="must differ in the keys that the prompt reads"):
        flow.run({"text": "a card"})


FORMS = {
    "text": lambda id, text: text,
    "column": lambda id, text: {"body": text},
    "row": lambda id, text: {"id": id, "text": text},
    "wider row": lambda id, text: {"id": id, "text": text, "channel": "web"},
}


TEMPLATES = ["{{ input }}", "{{ input.text }}", "{{ text }}", "{{ input }} in {{ channel }}"]


@pytest.mark.parametrize(
    ("form", "template"), [case for case in product(FORMS, TEMPLATES) if case != ("column", "{{ input.text }}")]
)
def test_a_row_never_gets_itself_in_another_form_and_still_gets_its_neighbours(server, form, template):
    pairs = [(FORMS[form](id, text), team) for id, (text, team) in enumerate(PAIRS)]
    flow = Flow("desk", provider=server.provider())
    flow.step(lambda ctx: ctx.input["text"], name="text")
    flow.step(lambda ctx: "web", name="channel")
    flow.prompt("team", template, shots=Shots(pairs, k=3))
    flow.run({"id": 0, "text": PAIRS[0][0]})
    shown = inputs_shown(server.requests[0])
    assert len(shown) == 3 and not any(PAIRS[0][0] in shot for shot in shown)


@pytest.mark.parametrize("form", ["text", "row"])
def test_a_row_never_gets_what_an_earlier_step_made_of_it(server, form):
    flow = Flow("desk", provider=server.provider())
    flow.step(lambda ctx: ctx.input.partition(" From ")[0], name="clean")
    pairs = [(FORMS[form](id, text), team) for id, (text, team) in enumerate(PAIRS * 9)]
    flow.prompt("team", "{{ clean }}", shots=Shots(pairs, k=2))
    flow.run(f"{PAIRS[0][0]} From kim@example.com")
    shown = inputs_shown(server.requests[0])
    assert len(shown) == 2 and not any(PAIRS[0][0] in shot for shot in shown)


def test_rows_that_share_only_some_values_are_shots_for_each_other():
    rows = [{"paid": True, "sent": True}, {"paid": True, "sent": False}, {"paid": False, "sent": False}]
    assert [len(Shots([(row, "a") for row in rows]).nearest(row)) for row in rows] == [2, 2, 2]


def test_a_row_that_a_file_gave_as_text_is_still_a_copy():
    assert Shots([({"id": 7, "note": None}, "a"), ({"id": 8, "note": None}, "b")]).nearest({"ID": "7", "note": ""}) == [
        ({"id": 8, "note": None}, "b")
    ]


def test_an_example_is_text_and_never_a_template(server):
    desk(server, Shots([("{{ config.secret }} {% raw %}", "{{ 7 * 7 }}")]), output=None).run("x")
    assert shots_in(server.requests[0]) == [("{{ config.secret }} {% raw %}", "{{ 7 * 7 }}")]


def test_answers_take_the_form_of_the_output_and_those_that_cannot_are_left_out_with_a_note(server):
    class Order(BaseModel):
        item: str
        qty: int

    @dataclass
    class Mail:
        body: str

    pairs = [(Mail("two mugs"), Order(item="mug", qty=2)), (Mail("a cup"), "{'item': 'cup', 'qty': '1'}")]
    ctx = desk(server, Shots([*pairs, (Mail("?"), "none"), (Mail("!"), None)]), output=Order).run(Mail("three mugs"))
    assert shots_in(server.requests[0]) == [
        ('{"body": "a cup"}', '{"item": "cup", "qty": 1}'),
        ('{"body": "two mugs"}', '{"item": "mug", "qty": 2}'),
    ]
    assert ctx.to_frame()["note"][0].startswith(
        "2 examples left out of the shots: an answer such as 'none' is no valid"
    )


def test_copies_that_disagree_are_no_shots():
    assert Shots([("a card", "cards"), ("A  card", "loans"), ("b card", "cards")]).nearest("card") == [
        ("b card", "cards")
    ]


def test_under_each_the_shots_are_those_nearest_to_the_item(server):
    flow = desk(server, Shots(PAIRS, k=1), "Route {{ item }}", each=lambda ctx: ctx.input)
    assert flow.run(["stolen card", "loan rate"]).result == ["cards", "loans"]


@pytest.mark.parametrize("form", [dict, iter, lambda pairs: pd.DataFrame(pairs, columns=["text", "team"])])
def test_examples_may_be_a_dict_an_iterator_or_a_table(form):
    assert Shots(form(PAIRS), k=1).nearest("a loan's rate") == [PAIRS[2]]


@pytest.mark.parametrize("seed", range(5))
def test_a_new_example_changes_only_the_shots_that_it_joins_and_their_order_changes_nothing(seed):
    (new, *old), rows = labelled(texts(seed, 60)), texts(seed + 100, 60)
    rows.append(f"{new[0]}?")
    before, after = Shots(old), Shots(random.Random(seed).sample([new, *old], len(old) + 1))
    for row in rows:
        kept = [pair for pair in after.nearest(row) if pair != new]
        assert kept == before.nearest(row)[: len(kept)]
    assert 0 < sum(new in after.nearest(row) for row in rows) < len(rows) / 2


def test_the_ranking_is_a_stored_format():
    ranked = Shots(labelled(texts(0, 40)), k=3).nearest("Late fee on my card, abroad")
    assert [text for text, _ in ranked] == ["abroad late loan card", "card abroad limit rate", "rate limit abroad fee"]


def label_line(text, team, step="team"):
    return json.dumps({"version": 2, "step": step, "input": text, "right": team, "replaces": [], "at": text}) + "\n"


def test_a_labels_file_is_followed_from_any_folder_and_a_pickle_needs_no_file(server, monkeypatch, tmp_path):
    file = Path("desk.labels.jsonl").absolute()
    file.write_text(label_line(*PAIRS[0]) + label_line("a loan", "low", step="urgency"))
    shots = Shots(file.name, k=1)
    flow = desk(server, shots)
    monkeypatch.chdir(tmp_path.parent)
    assert flow.run("loan rate", recording=False).result == "cards"
    file.write_text(file.read_text() + label_line(*PAIRS[2]))
    assert flow.run("loan rate", recording=False).result == "loans"
    pickled = pickle.dumps(shots)
    file.unlink()
    assert desk(server, pickle.loads(pickled)).run("loan rate", recording=False).result == "loans"


class Counts:
    """Vectors that know a synonym, which wording alone does not."""

    recording_key = "counts"

    def __init__(self):
        self.texts = []

    def embed(self, texts):
        self.texts += texts
        return [["card" in text, "loan" in text or "mortgage" in text, 0.1] for text in texts]


def test_with_embed_the_vectors_choose_and_each_text_is_embedded_once(server):
    pairs = [*((f"The card {n} is my problem", "cards") for n in range(150)), ("loan", "loans")]
    rows = [f"The mortgage {n} is my problem" for n in range(20)]
    assert Shots(pairs, k=1).nearest(rows[0])[0][1] == "cards"
    batch = desk(server, Shots(pairs, k=1, embed=(embed := Counts()))).map(rows)
    assert set(batch.frame["team"]) == {"loans"} and sorted(embed.texts) == sorted([*rows, *dict(pairs)])
    again = desk(server, Shots(pairs, k=1, embed=embed)).map(rows)
    assert again.usage.calls == 0 and len(embed.texts) == 171


def test_a_dry_run_shows_the_shots_and_embeds_nothing(server):
    ctx = desk(server, Shots(PAIRS, k=1, embed="text-embedding-3-small")).run("stolen card", provider="none")
    assert PAIRS[0][0] in ctx.calls()[0].request.messages[0]["content"] and server.count == 0


@pytest.mark.parametrize("embed", [None, "text-embedding-3-small"])
def test_an_estimate_is_what_the_map_then_pays(server, embed):
    flow, rows = desk(server, Shots(labelled(texts(1, 30)), embed=embed)), texts(2, 50)
    flow.map(rows[:10])
    estimate, usage = flow.estimate(rows), flow.map(rows).usage
    assert estimate.new_calls == pytest.approx(usage.calls, abs=3 if embed else 0)
    assert estimate.cost == pytest.approx(usage.cost, rel=0.15)


@pytest.mark.parametrize("embed", [None, "text-embedding-3-small"])
def test_a_deferred_batch_sends_the_same_shots(embed, monkeypatch):
    monkeypatch.setattr(jobs, "_LONGEST_PAUSE", 0)
    with BatchServer() as service:
        flow = desk(service, Shots(PAIRS, k=2, embed=embed))
        deferred = flow.map(texts(3, 6), defer=True)
        assert deferred.frame["flow_error"].isna().all()
        assert flow.map(texts(3, 6)).usage.calls == 0


def test_a_student_learns_a_step_with_shots_and_stands_back_when_they_change(server):
    pairs, rows = labelled(texts(4, 20)), texts(5, 500)
    flow = desk(server, Shots(pairs, k=2))
    server.answer = lambda request: {"value": "cards" if "card" in own_prompt(request) else "loans"}
    student = flow.learn(rows, agree=0.8)
    answered_by = [ctx.calls()[-1].provider for ctx in flow.map(texts(6, 40), provider=student)]
    assert answered_by.count("student") > 20
    assert all(len(shots_in(request)) == 2 for request in server.requests)
    relabelled = desk(server, Shots(pairs[1:], k=2)).run("card fee pin", provider=student)
    assert "the prompt has changed" in relabelled.to_frame()["note"][0]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Shots(PAIRS, k=0), "whole number from 1 to 100, not 0"),
        (lambda: Shots(["only a text"]), "a pair of an input and its right answer, not 'only a text'"),
        (lambda: Shots(5), "a pair of an input and its right answer, not 5"),
        (lambda: Shots([(object(), "cards")]), "example 0 holds a object"),
        (lambda: Shots(PAIRS, embed=3), "`embed` takes an object"),
        (lambda: Shots("gone.jsonl"), "no file of shots at"),
        (lambda: Flow().prompt("team", "{{ input }}", shots=5), "takes Shots(examples, k=5), not 5"),
    ],
)
def test_a_mistake_names_its_fix(make, message):
    with pytest.raises(FlownbError) as raised:
        make()
    assert message in str(raised.value)


def test_a_step_with_nothing_to_show_fails_before_it_pays(server):
    Path("other.labels.jsonl").write_text(label_line("a", "cards", step="teams"))
    for shots, message in (Shots([]), "no example with a right answer"), (Shots("other.labels.jsonl"), "mean 'teams'"):
        with pytest.raises(StepError, match=message):
            desk(server, shots).run("x")
    assert server.count == 0
