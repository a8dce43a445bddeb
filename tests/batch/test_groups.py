from datetime import datetime

import pandas as pd
import pytest

from flownb import Flow
from flownb.core.errors import UsageError


@pytest.fixture
def tickets():
    return pd.DataFrame(
        {
            "team": ["b", "a", "b", "a"],
            "level": [1, 2, 2, 2],
            "day": pd.to_datetime(["2026-01-20", "2026-01-01", "2026-01-21", "2026-01-02"]),
            "text": ["w", "x", "y", "z"],
        }
    )


def listing():
    flow = Flow("listing")
    flow.step(lambda ctx: list(ctx.input["rows"]), name="texts")
    return flow


MONTH = datetime(2026, 1, 31)
WAYS = {
    "one key": (lambda df: df.groupby("team"), ["team"], {"a": "xz", "b": "wy"}),
    "a list of one": (lambda df: df.groupby(["level"]), ["level"], {1: "w", 2: "xyz"}),
    "unsorted": (lambda df: df.groupby("team", as_index=False, sort=False), ["team"], {"b": "wy", "a": "xz"}),
    "a series": (lambda df: df.groupby("team")["text"], ["team"], {"a": "xz", "b": "wy"}),
    "a function": (lambda df: df.groupby(lambda at: at > 0), ["key"], {False: "w", True: "xyz"}),
    "a level": (lambda df: df.set_index("team").groupby(level=0), ["team"], {"a": "xz", "b": "wy"}),
    "two keys": (
        lambda df: df.groupby(["team", "level"], as_index=False),
        ["team", "level"],
        {("a", 2): "xz", ("b", 1): "w", ("b", 2): "y"},
    ),
    "bins": (
        lambda df: df.groupby(pd.cut(df.level, [0, 1, 2, 3]), observed=False),
        ["level"],
        {"(0, 1]": "w", "(1, 2]": "xyz"},
    ),
    "weeks": (
        lambda df: df.resample("W", on="day"),
        ["day"],
        {datetime(2026, 1, 4): "xz", datetime(2026, 1, 25): "wy"},
    ),
    "a key and months": (
        lambda df: df.groupby(["team", pd.Grouper(key="day", freq="ME")]),
        ["team", "day"],
        {("a", MONTH): "xz", ("b", MONTH): "wy"},
    ),
    "a missing key": (
        lambda df: df.assign(team=["b", None, "b", None]).groupby("team", dropna=False),
        ["team"],
        {"b": "wy", None: "xz"},
    ),
    "one of two keys missing": (
        lambda df: df.assign(team=["b", None, "b", None]).groupby(["team", "level"], dropna=False),
        ["team", "level"],
        {("b", 1): "w", ("b", 2): "y", (None, 2): "xz"},
    ),
    "no rows": (lambda df: df.iloc[:0].groupby(["team", "level"]), ["team", "level"], {}),
}


@pytest.mark.parametrize("way", WAYS)
def test_each_group_is_a_row_with_a_plain_key(tickets, way, tmp_path):
    group, names, wanted = WAYS[way]
    batch = listing().map(group(tickets), column="text")
    assert repr([ctx.input["key"] for ctx in batch]) == repr(list(wanted))
    assert ["".join(texts) for texts in batch.frame["texts"]] == list(wanted.values())
    assert list(batch.frame.index.names) == names
    assert [ctx["texts"] for ctx in listing().imap(group(tickets), column="text")] == list(batch.frame["texts"])
    batch.save(tmp_path / "out.csv")
    assert list(pd.read_csv(tmp_path / "out.csv"))[: len(names) + 1] == [*names, "texts"]


def test_rows_is_the_frame_of_the_group(tickets):
    assert listing().map(tickets.groupby("team")).frame["texts"]["a"] == list(tickets)
    assert listing().map(tickets.groupby("team")[["text"]]).frame["texts"]["a"] == ["text"]


@pytest.mark.parametrize(
    "group",
    [
        lambda df: df.groupby("team"),
        lambda df: df.groupby(["level", "team"])["text"],
        lambda df: df.resample("W", on="day"),
    ],
)
def test_rows_with_a_missing_key_are_not_dropped_in_silence(tickets, group):
    tickets.loc[1, ["team", "day"]] = None
    with pytest.raises(UsageError, match="leave out 1 row with a missing key"):
        listing().map(group(tickets))


def test_groups_that_cannot_be_listed_are_refused(tickets):
    import dask.dataframe as dd

    with pytest.raises(UsageError, match="Group by both at once"):
        listing().map(tickets.set_index("day").groupby("team").resample("W"))
    for grouped in (dd.from_pandas(tickets).groupby("team"), dd.from_pandas(tickets).groupby("team")["text"]):
        with pytest.raises(UsageError, match="Call compute"):
            listing().map(grouped)
