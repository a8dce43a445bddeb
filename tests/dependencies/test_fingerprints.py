import random
from collections import OrderedDict
from http import HTTPStatus
from types import MappingProxyType

import pandas as pd
import pytest
from pydantic import RootModel

from flownb import Flow
from flownb.dependencies.fingerprints import fingerprint
from flownb.dependencies.parts import PartsReader
from flownb.dependencies.tables import TableVersions
from tests.values.generated import LEAVES, altered, made, recipe

# Stored results' keys are made of these digests. If one changes, users' cached steps all run again.
STORED = {
    "plain": ({"a": [1, 2.0, None, ("b", b"c")], "d": {3, 1}}, "c82fd7386db90757"),
    "view": ([MappingProxyType({"a": 1}), OrderedDict(a=1).items()], "25bc1e1a4575f321"),
    "enum": (HTTPStatus.OK, "b45fd5f5c2f8c485"),
    "model": (RootModel([1]), "4f118625b5bcb553"),
    "numbers": (pd.DataFrame({"n": [1, 2], "x": [0.5, None]}, index=[7, 8]), "e3dc04efec001942"),
    "objects": (pd.Series(["a", [1]], dtype=object, name="n"), "d79160fccd0526fe"),
    "nullable": (pd.Series([1, 2], dtype="Int64"), "c6428f7ef972214a"),
    "categories": (pd.Series(pd.Categorical([2], [1, 2], ordered=True)), "6c5afb8f3da0e61f"),
}


def digest_of(value):
    return fingerprint(value, PartsReader({}, TableVersions()), lasting=True).digest[:16]


@pytest.mark.parametrize("name", STORED)
def test_the_fingerprints_in_stored_keys_do_not_change(name):
    value, stored = STORED[name]
    assert digest_of(value) == stored


@pytest.mark.parametrize("seed", range(3))
def test_a_cached_step_runs_again_exactly_when_its_input_differs(seed):
    chance = random.Random(seed)
    flow = Flow(recording="calls.db")
    flow.step(lambda ctx: len(ctx.input), name="size", cache=True, depends=[])

    def is_cached(number, plan):
        return flow.run([number, made(plan)]).to_frame()["note"][0] == "cached"

    for number, plan in enumerate([*range(seed, len(LEAVES), 3), *(recipe(chance) for _ in range(30))]):
        other = altered(chance, plan)
        assert [is_cached(number, one) for one in (plan, other, plan)] == [False, False, True], (plan, other)


def test_a_cached_step_runs_again_for_a_table_that_differs_only_in_its_settings():
    flow = Flow(recording="calls.db")
    flow.step(lambda ctx: (ctx.input.columns.name, ctx.input.index.freqstr, ctx.input.attrs), name="about", cache=True)
    plain = pd.DataFrame({"n": [1, 2]}, index=pd.DatetimeIndex(["2024-01-01", "2024-01-02"]))
    with_unit = plain.copy()
    with_unit.attrs["unit"] = "kg"
    tables = plain, plain.rename_axis(columns="year"), plain.asfreq("D"), with_unit
    assert [flow.run(table).result for table in tables] == [
        (None, None, {}),
        ("year", None, {}),
        (None, "D", {}),
        (None, None, {"unit": "kg"}),
    ]
