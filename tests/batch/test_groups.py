import random
import subprocess
import sys
from datetime import datetime

import pandas as pd
import pytest

from flownb import Flow
from flownb.core.errors import StepError, UsageError
from tests.support.panel import Panel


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
    each, fold = Flow(), Flow(provider="none")
    each.step(lambda ctx: ctx.item[0], name="keys", each=lambda ctx: group(ctx.input))
    fold.prompt("gist", "{{ items }}", fold=lambda ctx: group(ctx.input))
    for flow in (each, fold):
        with pytest.raises(StepError, match="leave out 1 row with a missing key"):
            flow.run(tickets)
        flow.run(tickets.dropna())


@pytest.mark.parametrize(
    "group",
    [lambda df: df.groupby(pd.Grouper(key="day", freq="MS"), dropna=False), lambda df: df.resample("W", on="day")],
)
def test_a_missing_time_is_not_told_to_pass_dropna(tickets, group):
    tickets.loc[1, "day"] = None
    with pytest.raises(UsageError, match=r"A missing time falls in no period.*fillna"):
        listing().map(group(tickets))


def test_two_keys_of_one_name_are_both_saved(tickets):
    listing().map(tickets.groupby([tickets.day.dt.year, tickets.day.dt.month])).save("out.csv", columns=["flow_cost"])
    assert pd.read_csv("out.csv").to_dict("records") == [{"day": 2026, "day_1": 1, "flow_cost": 0}]


def test_groups_that_cannot_be_listed_are_refused(tickets):
    import dask.dataframe as dd

    with pytest.raises(UsageError, match="Group by both at once"):
        listing().map(tickets.set_index("day").groupby("team").resample("W"))
    for grouped in (dd.from_pandas(tickets).groupby("team"), dd.from_pandas(tickets).groupby("team")["text"]):
        with pytest.raises(UsageError, match="Call compute"):
            listing().map(grouped)


def gists():
    flow = Flow("gists", provider="openai:gpt-4o-mini")
    flow.prompt("gist", "{{ input.key }}: {{ input.rows }}")
    return flow


@pytest.mark.parametrize("share", [True, False])
def test_a_new_row_is_paid_for_in_its_own_group_only(server, share):
    chance, flow = random.Random(0), gists()
    records = [{"team": team, "text": f"old {team}"} for team in "abcdabcd"]
    before = flow.map(pd.DataFrame(records).groupby("team"), share=share)
    for number in range(5):
        records.insert(chance.randrange(len(records)), {"team": chance.choice("abcd"), "text": f"new {number}"})
        grouped, paid = pd.DataFrame(records).groupby("team"), server.count
        assert flow.estimate(grouped, share=share).new_calls == 1
        after = flow.map(grouped, share=share)
        assert server.count == paid + 1
        assert "left out" not in repr(after)
    assert before.frame.index.equals(after.frame.index)


def test_diff_pairs_groups_by_key(tickets):
    before = listing().map(tickets.groupby("team"), column="text")
    tickets.loc[4] = ["b", 1, MONTH, "new"]
    tickets.loc[5] = ["A", 1, MONTH, "first"]
    assert list(listing().map(tickets.groupby("team"), column="text").diff(before).index) == ["b"]
    tickets.loc[6] = ["a", 1, MONTH, "new"]  # no group is as it was
    assert list(listing().map(tickets.groupby("team"), column="text").diff(before).index) == ["a", "b"]


def test_only_an_index_that_is_more_than_row_numbers_is_noted_as_left_out(tickets):
    flow = Flow()
    flow.step(lambda ctx: ctx.item["text"], name="texts", each=lambda ctx: ctx.input["rows"])
    assert "left out" not in repr(flow.map(tickets.groupby("team")))
    assert "left out: the index" in repr(flow.map(tickets.set_axis(list("pqrs")).groupby("team")))


def test_a_step_named_like_the_key_does_not_displace_it(tickets, tmp_path):
    flow = Flow()
    flow.step(lambda ctx: len(ctx.input["rows"]), name="team")
    flow.map(tickets.groupby("team")).save(tmp_path / "out.csv")
    saved = pd.read_csv(tmp_path / "out.csv")
    assert (list(saved["team"]), list(saved["team_result"])) == (["a", "b"], [2, 2])


def test_compare_takes_one_expected_value_from_each_group_and_hides_it(tickets, server):
    server.answer = lambda request: "calm"
    tickets["mood"] = ["angry", None, "angry", "calm"]
    options = {"variants": {"small": "openai:gpt-4o-mini", "large": "openai:gpt-4o"}}
    comparison = gists().compare(tickets.groupby("team"), expected="mood", **options)
    assert comparison["small"].frame["flow_score"].to_dict() == {"a": 1, "b": 0}
    assert "small" in repr(comparison) and not any("mood" in prompt for prompt in server.prompts)
    with pytest.raises(UsageError, match="group 'a' differ in 'text'"):
        gists().compare(tickets.groupby("team"), expected="text", **options)
    with pytest.raises(UsageError, match="cannot be the key too"):
        gists().compare(tickets.groupby("team"), expected="team", **options)


@pytest.mark.parametrize("flags", ["", "--column text"])
@pytest.mark.parametrize("keys", ["'team'", "['team', 'day']"])
def test_groups_are_examples_that_keep_their_labels_and_are_exported(nb, server, tickets, flags, keys):
    server.answer = lambda request: "calm"
    tickets.assign(mood="calm", day=MONTH).to_csv("tickets.csv", index=False)
    examples = f"%flow examples df.groupby({keys}) {flags} --expected gist=mood"
    nb.run("import pandas as pd\ndf = pd.read_csv('tickets.csv', parse_dates=['day'])")
    nb.run("%flow provider openai:gpt-4o-mini", examples)
    assert "2 of 2" in nb.run("%%flowstep gist --prompt\n{{ input.key }}: {{ input.rows }}").text
    assert not any("mood" in prompt for prompt in server.prompts)
    nb.run("%flow label 1 gist 'angry'", "df = pd.concat([df.iloc[[1]], df], ignore_index=True)", examples)
    assert "1 of 2" in nb.run("%%flowstep gist --prompt\n{{ input.key }}: {{ input.rows }}").text
    assert server.count == 3
    nb.run("%flow export out.py --tests")
    done = subprocess.run([sys.executable, "-m", "pytest", "-q"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_grid_and_a_batchs_panel_show_the_rows_of_the_open_group(nb, tickets):
    tickets.assign(text=["w", "<first>", "y", "second"]).to_csv("tickets.csv", index=False)
    nb.run("import pandas as pd\nfrom flownb.notebook import TrailWidget\ndf = pd.read_csv('tickets.csv')")
    nb.run("%flow use sizes", "%flow examples df.groupby('team')", "%%flowstep size\nlen(ctx.input['rows'])")
    for shown in ("", "sizes.map(df.groupby('team'))"):
        nb.run(f"widget = TrailWidget({shown})")
        html = Panel(nb.value("widget")).html()
        assert "&lt;first&gt;" in html and "second" in html
        nb.run("widget.close()")
    assert "Row 0 [team: a]" in html
