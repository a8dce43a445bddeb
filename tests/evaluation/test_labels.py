import json
import shutil
import subprocess
from datetime import date
from pathlib import Path

import pytest

from flownb.batch.results.target import Target
from flownb.evaluation.labels import Labels, key_of

ROUTE, PATH = Target("route"), Path("desk.labels.jsonl")


def label_of(input):
    return Labels(PATH).read()[ROUTE][key_of(input)]


def git(*words):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    subprocess.run(["git", *identity, *words], check=True, capture_output=True)


def test_a_file_of_version_1_opens_whole_and_takes_corrections():
    shutil.copy(Path(__file__).parent / "fixtures/v1.labels.jsonl", PATH)
    card = label_of("card 0")
    assert (card.right, card.wrong, card.note, card.conflict) == ("cards", ("loans",), "a slip", ())
    assert label_of("loan 1").wrong == ("cards",)
    assert label_of({"on": date(2026, 3, 1)}).typed_input == {"on": date(2026, 3, 1)}
    line = Labels(PATH).add(ROUTE, "card 0", right="fraud")
    assert (label_of("card 0").right, label_of("card 0").conflict) == ("fraud", ())
    Labels(PATH).undo(line)
    assert label_of("card 0") == card


@pytest.mark.parametrize(
    ("ours", "theirs", "differ"),
    [
        ([{"right": "a"}], [{"right": "b"}], True),
        ([{"right": "a"}, {"note": "sure"}], [{"wrong": "a"}], True),
        ([{"right": "a"}], [{"right": "a"}], False),
        ([{"right": "b"}, {"right": "a"}], [{"right": "a", "wrong": "b"}], False),
        ([{"right": "a"}], [{"wrong": "b"}], False),
    ],
)
def test_two_branches_merge_by_union_and_only_a_contradiction_is_a_conflict(ours, theirs, differ):
    labels = Labels(PATH)
    labels.add(ROUTE, "row", wrong="old")
    Path(".gitattributes").write_text("*.labels.jsonl merge=union\n")
    git("init", "--initial-branch=base")
    git("add", ".gitattributes", str(PATH))
    git("commit", "-m", "base")
    for branch, lines in {"theirs": theirs, "ours": ours}.items():
        git("switch", "-c", branch, "base")
        for fields in lines:
            labels.add(ROUTE, "row", **fields)
        git("commit", "-am", branch)
    git("merge", "--no-edit", "theirs")
    labels.add(ROUTE, "row", note="to discuss")
    assert bool(label_of("row").conflict) is differ and label_of("row").right == "a"
    labels.add(ROUTE, "row", right="a")
    assert not label_of("row").conflict


def test_a_correction_overrides_a_label_from_a_clock_that_was_ahead():
    line = Labels(PATH).add(ROUTE, "row", right="a")
    PATH.write_text(json.dumps(line | {"at": "2999-01-01T00:00:00.000000+00:00"}))
    Labels(PATH).add(ROUTE, "row", right="b")
    assert (label_of("row").right, label_of("row").conflict) == ("b", ())
