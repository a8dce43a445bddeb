from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum

import pandas as pd
import pytest

from flownb import FlownbError, Judge
from flownb.batch.job import Job
from flownb.batch.results.target import Target
from flownb.calls.budget import Budget
from flownb.core.trail import NOTHING, Entry
from flownb.evaluation.matching import matches
from flownb.evaluation.scored_row import Example
from flownb.evaluation.scoring import Case, check_comparable
from flownb.evaluation.sheet import scored_sheet
from flownb.flow import plan_of
from flownb.plan import Scoring
from tests.support.server import status


class Team(Enum):
    CARDS = "cards"


@dataclass
class Label:
    reason: str
    team: Team


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("1", 1, True),
        (" 2\n", 2.0, True),
        ("1", 2, False),
        ("1", "1.0", False),
        ("one", 1, False),
        ("True", True, True),
        ("false", True, False),
        (Team.CARDS, "cards", True),
        ('["a"]', ["a"], True),
        (date(2024, 5, 1), pd.Timestamp("2024-05-01"), True),
        ("2024-05-01", pd.Timestamp("2024-05-01"), True),
        (date(2024, 5, 1), pd.Timestamp("2024-05-01 10:00"), False),
        (date(2024, 5, 1), 7, False),
        ("null", None, False),
        (Decimal("12.50"), "12.5", True),
        (Decimal("0.10"), 0.1, True),
        (Decimal("12.50"), "12.51", False),
        (Decimal("12.50"), "twelve", False),
        ([Decimal("1.0")], "[1]", True),
        (["a", "it's"], "['a', \"it's\"]", True),
        (["a", " ", "b"], "['a' ' '\n 'b']", True),
        (["ab"], "['a' 'b']", False),
        ([1, -2], "[ 1 -2]", True),
        ([], "[]", True),
        (["a", "b"], '["b", "a"]', False),
        ({"a", "b"}, '["b", "a"]', True),
        ({"a", "b"}, '["a", "a"]', False),
        ({Decimal("2.0"), Decimal(10)}, "[2, 10]", True),
        ({"a": None, "b": True}, "{'a': None, 'b': True}", True),
    ],
)
def test_a_value_matches_the_form_that_a_table_gives_it(one, other, same):
    assert matches(one, other) is matches(other, one) is same


def test_a_set_inside_a_result_matches_in_any_order():
    assert matches([{"tags": {Team.CARDS, "b"}}], '[{"tags": ["cards", "b"]}]')


def test_values_that_could_never_match_are_refused_with_both_types_and_the_field_that_would():
    with pytest.raises(FlownbError, match=r"gives Label values.*are str.*`label\.team`"):
        check_comparable(Target("label"), [Case("row 0", "", Label("why", Team.CARDS), "cards")])
    words = [Case("row 0", "", "cards", 1), Case("row 1", "", NOTHING, 2)]
    with pytest.raises(FlownbError, match=r"gives str values.*are int"):
        check_comparable(Target("label"), words)
    check_comparable(Target("label"), [*words, Case("row 2", "", "0", 1)])


def test_a_target_names_a_field():
    team = Target.named("label.team", ["label"])
    assert team.part_of([Label("", Team.CARDS), {"team": "loans"}, None]) == [Team.CARDS, "loans", None]
    with pytest.raises(FlownbError, match=r"no field 'taem'. Did you mean 'team'"):
        Target.named("label.taem").part_of(Label("", Team.CARDS))
    with pytest.raises(FlownbError, match=r"no step 'lable'. Did you mean 'label'"):
        Target.named("lable.team", ["label"])


def test_a_judge_is_recorded_and_asked_only_where_there_is_a_result(server, echoing):
    def verdict(request):
        return status(400) if "odd" in request.prompt else {"reason": "Its tone.", "passed": "please" in request.prompt}

    def job_for(step):
        return Job.of(plan_of(echoing), [step], {}, Budget(None))

    def score():
        return scored_sheet(Target("a"), None, examples, entries, {"a": Scoring(Judge("It is polite"))}, job_for)

    server.answer = verdict
    entries = [Entry("a", "ok", result) for result in ("please", "no", "odd")]
    entries += [Entry("a", "failed"), Entry("a", "ok", "unlabelled")]
    examples = [*[Example("the question")] * 4, Example("", NOTHING)]
    marks = score().marks
    assert [mark.right for mark in marks] == [True, False, None, False, None]
    assert marks[1].verdict.reason == "Its tone." and "400" in marks[2].verdict.reason
    assert len(server.requests) == 3 and all("the question" in request.prompt for request in server.requests)
    assert score().calls[0].replayed
