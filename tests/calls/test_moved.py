import random
import shutil
from pathlib import Path

import pytest

from flownb import Recording
from tests.recording.version1 import parallel
from tests.recording.version1.parallel import STEPS, Counting, flow_of


def own_answers(names):
    return {name: f"for {name}" for name in names}


@pytest.mark.parametrize("names", [STEPS, ("one", "python", "two", "three", "vote", "same_vote"), ("one", "three")])
def test_keys_that_were_recorded_before_still_replay_also_after_an_edit(names):
    path = shutil.copy(Path(parallel.__file__).with_suffix(".jsonl"), "old.jsonl")
    assert dict(flow_of(names, Counting(), Recording(path, mode="replay")).run().results) == own_answers(names)


def test_a_python_step_between_two_parallel_prompts_pays_only_for_itself():
    model = Counting()
    flow_of(["one", "two"], model, "r.db").run()
    edited = flow_of(["one", "python", "two"], model, "r.db")
    assert edited.estimate([None]).new_calls == 1
    assert edited.run()["two"] == "for two" and sorted(model.asked) == ["one", "python", "two"]


@pytest.mark.parametrize("first", [True, False])
def test_toggling_parallel_pays_nothing_again(first):
    model, names = Counting(), ["one", "python", "two"]
    for is_parallel in (first, not first):
        assert dict(flow_of(names, model, "r.db", is_parallel).run().results) == own_answers(names)
    assert len(model.asked) == 3


def test_a_new_vote_does_not_share_the_answer_of_one_that_has_moved():
    model, names = Counting(), ["same_vote", "vote"]
    flow_of(["vote"], model, "r.db").run()
    for _ in range(2):
        assert dict(flow_of(names, model, "r.db").run().results) == own_answers(names)
    assert model.asked == ["vote", "same_vote"]


@pytest.mark.parametrize("seed", range(5))
def test_after_any_edits_votes_stay_apart_and_other_requests_are_paid_for_once(seed):
    chance, model = random.Random(seed), Counting()
    for _ in range(12):
        names = chance.sample([*STEPS, "other_python"], chance.randint(2, 7))
        flow = flow_of(names, model, "r.db", chance.random() < 0.7)
        first, paid = flow.run(), len(model.asked)
        assert len({call.key for call in first.calls()}) == len(names)
        assert dict(flow.run().results) == dict(first.results) and len(model.asked) == paid
    others = [name for name in model.asked if not name.endswith("vote")]
    assert len(others) == len(set(others))
