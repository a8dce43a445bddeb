import pandas as pd
import pytest
from pydantic import BaseModel

from flownb import Flow


def grading(limit):
    class Grade(BaseModel):  # a new class each time, as after running its cell again
        high: bool

    flow = Flow()
    flow.step(lambda ctx: Grade(high=ctx.input > limit), name="grade")
    flow.step(lambda ctx: "yes" if ctx["grade"].high else "no", name="word")
    return flow


DATA = pd.DataFrame({"n": [1, 5, 9, 5]}, index=["a", "b", "c", "b"])


def test_diff_lists_the_changed_rows_with_the_first_step_that_differs():
    changed = grading(6).map(DATA, column="n").diff(grading(3).map(DATA, column="n"))
    assert changed.index.tolist() == ["b", "b"]
    assert changed["step"].tolist() == ["grade"] * 2 and changed["input"].tolist() == [5, 5]
    assert (changed["before"].iloc[0].high, changed["after"].iloc[0].high) == (True, False)


def test_equal_results_are_no_change():
    changed = grading(3).map(DATA, column="n").diff(grading(4).map(DATA, column="n"))
    assert changed.empty and list(changed) == ["input", "step", "before", "after"]


def test_a_new_failure_is_a_change():
    old, new = Flow(), Flow()
    old.step(lambda ctx: None, name="part")
    new.step(lambda ctx: 1 / ctx.input and None, name="part")
    changed = new.map([1, 0]).diff(old.map([1, 0]))
    assert changed.index.tolist() == [1] and "ZeroDivisionError" in changed["after"][1]


def test_rows_pair_by_input_in_a_sample_and_by_index_after_an_edit_of_the_data():
    whole = grading(3).map([1, 5, 9])
    assert grading(6).map([9, 5]).diff(whole)["input"].tolist() == [5]
    assert grading(3).map([7, 5, 9]).diff(whole).index.tolist() == [0]
    with pytest.raises(ValueError, match="different rows"):
        grading(3).map([2, 4]).diff(whole)
