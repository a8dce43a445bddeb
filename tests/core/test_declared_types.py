"""The types that `output=` and `ctx.get` take."""

from typing import Annotated

import numpy as np
import pandas as pd
import pytest
from numpy.typing import NDArray
from pydantic import AfterValidator, BaseModel, Field, PositiveInt
from typing_extensions import TypedDict

from flownb import Flow, FlowContext, StepError


class Order(BaseModel):
    qty: int


class Row(TypedDict):
    qty: int


def run(value, **options):
    flow = Flow(recording="calls.db")
    flow.step(lambda ctx: value, name="a", **options)
    return flow.run()


@pytest.mark.parametrize(
    ("output", "valid", "invalid"),
    [
        (PositiveInt, 1, -1),
        (list[PositiveInt] | None, [1], [-1]),
        (Annotated[list[str], Field(min_length=1)], ["a"], []),
        (Row, {"qty": 1}, {}),
    ],
)
def test_a_result_must_meet_the_constraints_of_its_output(output, valid, invalid):
    assert run(valid, output=output).get("a", output) == valid
    with pytest.raises(StepError, match="The result is not a valid"):
        run(invalid, output=output)


@pytest.mark.parametrize("options", [{}, {"effect": True}, {"cache": True}])
def test_a_validator_changes_a_result_once(options):
    output = Annotated[int, AfterValidator(lambda number: number + 1)]
    assert [run(1, output=output, **options).result for _ in range(2)] == [2, 2]


def test_a_model_may_be_annotated():
    assert run({"qty": 1}, output=Annotated[Order, Field(description="An order")]).result == Order(qty=1)


def test_an_array_is_of_numpys_generic_type():
    assert FlowContext(results={"a": np.zeros((2, 3))}).get("a", NDArray[np.float64]).shape == (2, 3)


def test_an_effects_result_that_is_no_table_is_of_the_wrong_type():
    with pytest.raises(TypeError, match="not a valid DataFrame"):
        run("text", effect=True).get("a", pd.DataFrame)
