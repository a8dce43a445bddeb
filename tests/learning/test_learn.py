import enum
import random
import re
from pathlib import Path

import pandas as pd
import pytest

from flownb import BudgetExceeded, Flow, FlownbError, LearnedProvider, ProviderError
from tests.support.tickets import PROMPT, TEAMS, Router, Team, note_of, team_of, tickets, triage

TABLE = tickets(500)


def saving_of(student):
    return float(re.search(r"saves \$([\d.]+)", student._repr_html_())[1])


def test_learning_and_mapping_pay_for_few_rows_and_for_none_twice():
    flow, table = triage(model := Router()), pd.DataFrame({"text": tickets(1000)})
    flow.step(lambda ctx: Path("sent").touch() if ctx.input == table.text[0] else None, name="send", effect=True)
    student = flow.learn(table, column="text", step="route", agree=0.95, budget=5)
    assert isinstance(student, LearnedProvider) and student.bound >= 0.95 and not Path("sent").exists()
    promise = "agrees with the model on at least 95%, at 95% confidence"
    assert str(student) == f"answers {student.share:.0%} of rows itself; {promise}"

    taught = len(model.asked)
    batch = flow.map(table, column="text", provider=student, until="route")
    assert batch.usage.replayed == taught and len(set(model.asked)) == len(model.asked) < 450
    assert (batch.frame.route == table.text.map(team_of)).mean() >= 0.95
    own = [row for row in batch if "answered by the student" in note_of(row)]
    assert len(own) == 1000 - len(model.asked) and f"{len(own)} calls answered by student" in repr(batch)
    unsure = batch.usage.calls - sum("as an audit" in note_of(row) for row in batch)
    assert f"answered {taught} and will get about {unsure} more" in student._repr_html_()
    assert saving_of(student) == pytest.approx(len(own) / 100, abs=0.1)
    assert flow.estimate(table, column="text", provider=student).new_calls == 0
    assert flow.estimate(table, column="text").new_calls == len(own)  # none of its own was recorded as the model's


@pytest.mark.parametrize("mapped", [550, 700])
def test_after_a_map_it_claims_a_saving_only_on_the_rest(mapped):
    flow, table = triage(model := Router()), tickets(700)
    flow.map(table[:mapped])
    student = flow.learn(table := table + table[:50])
    flow.map(table, provider=student)
    assert saving_of(student) == pytest.approx((700 - len(model.asked)) / 100, abs=0.05 if mapped < 700 else 0)


def test_after_an_interrupt_it_goes_on_and_ends_as_it_would_have():
    def interrupting(text):
        if len(model.asked) == 200:
            raise KeyboardInterrupt
        return team_of(text)

    flow = triage(model := Router(interrupting))
    with pytest.raises(KeyboardInterrupt):
        flow.learn(TABLE, concurrency=1)
    resumed = flow.learn(TABLE)
    whole = triage(other := Router()).learn(TABLE, recording="other.db")
    assert (resumed.share, len(model.asked)) == (whole.share, len(other.asked) + 1)
    assert flow.learn(TABLE, provider=resumed).delegate is model and len(model.asked) == len(other.asked) + 1


def test_a_budget_ends_the_learning_with_what_it_has_bought():
    flow, table = triage(model := Router()), tickets(700, stray=0.6)
    assert "budget ran out before the audit" in str(flow.learn(table, budget=1, concurrency=1))
    student = flow.learn(table, budget=1.555, concurrency=1)
    assert len(model.asked) == 256 and student.share > 0 and "The budget ended the learning early" in str(student)
    model.price = None
    with pytest.raises(BudgetExceeded, match="needs a price"):
        flow.learn(table, budget=5, recording="other.db")


@pytest.mark.parametrize(
    ("table", "answer", "why"),
    [
        (TABLE[:100], team_of, "at least 378 rows, and this has 100"),
        ([], team_of, "this has 0"),
        (TABLE[:5] * 80, team_of, "only 5 different requests"),
        (TABLE, lambda text: random.Random(text).choice(TEAMS), "even its surest answers were often wrong"),
    ],
)
def test_where_it_cannot_certify_it_says_so_and_leaves_every_row_to_the_model(table, answer, why):
    flow = triage(model := Router(answer))
    student = flow.learn(table)
    assert "leaves every row to the model" in str(student) and why in str(student) and why in student._repr_html_()
    assert student.share == 0 and bool(model.asked) == (table is TABLE)
    student.save("student")
    batch = flow.map(tickets(5, "new"), provider=LearnedProvider.load("student", model))
    assert batch.usage.calls == 5 and "not certified" in note_of(batch[0])


class Desk(enum.Enum):
    billing, shipping, returns = 1, 2, 3


@pytest.mark.parametrize(
    ("output", "answer"),
    [(bool, lambda text: team_of(text) == "billing"), (Desk, lambda text: Desk[team_of(text)].value), (bool, bool)],
)
def test_a_bool_an_enum_and_a_model_that_always_says_the_same(output, answer):
    flow = triage(Router(answer), output=output)
    batch = flow.map(tickets(40, "new"), provider=flow.learn(TABLE))
    assert batch.usage.calls < 20 and all(type(row.result) is output for row in batch)
    assert sum(row.result == output(answer(row.input)) for row in batch) >= 36


def test_a_step_that_reads_an_earlier_answer_and_that_some_rows_skip():
    flow = Flow("triage", provider=(model := Router()))
    flow.prompt("thanks", "Thank them for {{ input.text }}")
    prompt = "{{ thanks }} {{ input.id }}\nThe rules.\n{{ input.text }}"
    flow.prompt("route", prompt, output=Team, when=lambda ctx: ctx.input["id"] % 5)
    table = [{"id": number, "text": text} for number, text in enumerate(TABLE)]
    student = flow.learn(table)
    flow.map(table, provider=student)
    assert len(set(model.asked)) == len(model.asked) < 850 and "Of 400 rows" in student._repr_html_()


def test_a_row_that_the_model_fails_on_counts_against_the_student():
    def failing(text):
        if random.Random(text).random() < 0.1:
            raise ProviderError("Filtered.")
        return team_of(text)

    assert triage(Router(failing), fallback=lambda ctx: team_of(ctx.input)).learn(TABLE).share < 0.6


def test_a_step_with_its_own_provider_is_learned_from_that():
    flow = Flow("triage", provider=Router(name="unused"))
    flow.prompt("route", PROMPT, output=Team, provider=(model := Router()))
    student = flow.learn(TABLE)
    assert student.delegate is model and model.asked and "names its own provider" in str(student)


@pytest.mark.parametrize(
    ("step", "options", "message"),
    [
        ({"output": int}, {"step": "route"}, "a Literal, an enum or a bool, and 'route' gives int"),
        ({"output": None}, {}, "'triage' has none"),
        ({}, {"step": "rout"}, "Did you mean 'route'"),
        ({"each": lambda ctx: [1]}, {}, "has `each`"),
        ({"effect": True}, {}, "performs no effect"),
        ({}, {"agree": 95}, "such as 0.95"),
        ({}, {"embed": len}, "a method embed"),
        ({}, {"provider": "none"}, "no model to learn from"),
        ({"prompt": "{{ input.text }}"}, {}, "No row reaches step 'route'. The first error"),
    ],
)
def test_what_cannot_be_learned_is_refused_before_any_call(step, options, message):
    with pytest.raises(FlownbError, match=message):
        triage(model := Router(), **step).learn(TABLE, **options)
    assert not model.asked
