import json
import random
import runpy
import sys
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

from flownb import Flow
from flownb.batch.files import writing
from flownb.cli import main
from flownb.core.errors import UsageError

MODULE = """
from pydantic import BaseModel
from flownb import Flow

class Party(BaseModel):
    name: str

class Page(BaseModel):
    title: str
    parties: list[Party]

flow = Flow("contracts", provider="openai:gpt-4o-mini")
flow.prompt("pages", "{{ item }}", output=Page, each=lambda ctx: ctx.input.split("|"))
flow.step(lambda ctx: {"pages": len(ctx["pages"]), "titles": [page.title for page in ctx["pages"]]}, name="about")
"""
DATA = pd.DataFrame({"id": ["a", "b", "c"], "text": ["one Ann =Bo|two|three Cy", "four", None]})
READERS = {
    "csv": pd.read_csv,
    "jsonl": lambda path: pd.read_json(path, lines=True),
    "parquet": pd.read_parquet,
    "xlsx": pd.read_excel,
}


@pytest.fixture
def flow(server, monkeypatch):
    def answer(request):
        title, *names = request.prompt.split()
        return json.dumps({"title": title, "parties": [{"name": name} for name in names]})

    monkeypatch.setattr(sys, "path", list(sys.path))
    server.answer = answer
    Path("contracts.py").write_text(MODULE)
    DATA.to_csv("in.csv", index=False)
    return runpy.run_path("contracts.py")["flow"]


def command(*flags, output="out.csv"):
    return main(["map", "contracts.py", "in.csv", "--column", "text", "-o", output, *flags])


def saved(batch, **options):
    batch.save("out.jsonl", **options)
    return [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]


def returning(values, **options):
    flow = Flow()
    flow.step(lambda ctx: ctx.item if options else values[ctx.input], name="found", **options)
    return flow.map(range(len(values)))


@pytest.mark.parametrize("suffix", READERS)
def test_save_and_the_command_write_a_row_for_each_item(flow, suffix):
    assert command("--columns", "pages,id", "--explode", "pages.parties", output=f"command.{suffix}") == 1
    flow.map(DATA, column="text").save(f"saved.{suffix}", columns=["pages", "id"], explode="pages.parties")
    table = READERS[suffix](f"saved.{suffix}")
    pd.testing.assert_frame_equal(table, READERS[suffix](f"command.{suffix}"))
    assert list(table) == ["pages.title", "pages.parties.name", "id", "flow_error"]
    assert table.iloc[:, :3].fillna("").to_numpy().tolist() == [
        ["one", "Ann", "a"],
        ["one", "'=Bo" if suffix == "csv" else "=Bo", "a"],
        ["two", "", "a"],
        ["three", "Cy", "a"],
        ["four", "", "b"],
        ["", "", "c"],
    ]
    assert table["flow_error"].notna().tolist() == [False] * 5 + [True]
    if suffix == "xlsx":
        assert openpyxl.load_workbook("saved.xlsx").active["B3"].data_type == "s"


def test_costs_add_up_and_a_named_index_stays(flow):
    batch = flow.map(DATA[:2].set_index("id"), column="text")
    rows = saved(batch, columns=["flow_cost", "about", "about.pages"], explode="about.titles")
    assert list(rows[0]) == ["id", "flow_cost", "about.pages", "about.titles"]
    assert [(row["id"], row["about.titles"]) for row in rows] == [
        ("a", "one"),
        ("a", "two"),
        ("a", "three"),
        ("b", "four"),
    ]
    assert sum(row["flow_cost"] for row in rows) == pytest.approx(batch.usage.cost) and batch.usage.cost > 0


def test_an_index_stays_beside_a_column_of_its_name():
    flow = Flow()
    flow.step(lambda ctx: 1, name="one")
    assert saved(flow.map(DATA[:1].set_index("id", drop=False)), columns=["one"]) == [{"id": "a", "one": 1}]
    other = flow.map(DATA[:1].set_index(DATA["id"][:1].str.upper()))
    assert saved(other, columns=["id"]) == [{"id_0": "A", "id": "a"}] and saved(other)[0]["id_0"] == "A"


def test_an_entry_with_an_empty_list_keeps_a_row_unless_it_holds_nothing_else():
    invoices = [{"vendor": "ACME", "lines": []}, {"vendor": None, "lines": []}, {"vendor": "Zed", "lines": [1, 2]}]
    for batch in (returning([invoices]), returning([None], each=lambda ctx: invoices)):
        rows = saved(batch, columns=["found"], explode="found.lines")
        assert [list(row.values()) for row in rows] == [["ACME", None], ["Zed", 1], ["Zed", 2]]


def test_every_item_of_an_each_step_is_written_once_and_in_order():
    rng = random.Random(0)
    values = [[[rng.random() for _ in range(rng.randrange(4))] for _ in range(rng.randrange(3))] for _ in range(600)]
    rows = saved(returning(values, each=lambda ctx: values[ctx.input]), explode="found")
    expected = [(at, item) for at, lists in enumerate(values) for item in [x for xs in lists for x in xs] or [None]]
    assert [(row["input"], row["found"]) for row in rows] == expected


def test_pairs_stay_whole_and_a_value_that_is_no_list_is_kept():
    rows = saved(returning([[("a", 1), ("b", 2)], "unknown"]), columns="found", explode="found")
    assert rows == [{"found": ["a", 1]}, {"found": ["b", 2]}, {"found": "unknown"}]


def test_a_wrong_field_is_refused_beside_a_result_that_has_no_fields():
    with pytest.raises(UsageError, match=r"Did you mean 'found\.lines'"):
        saved(returning([{"lines": [1]}, "unknown"]), explode="found.lnies")


@pytest.mark.parametrize("value", [None, {"lines": []}, [{"lines": []}], [{"lines": None, "page": 1}]])
def test_fields_are_empty_columns_when_no_row_has_items(value):
    assert saved(returning([value]), columns=["found.lines.n"], explode="found.lines") == [{"found.lines.n": None}]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["abuot"]}, "Did you mean 'about'"),
        ({"columns": ["pages.parties.nmae"], "explode": "pages.parties"}, "Did you mean 'pages.parties.name'"),
        ({"explode": "pages.partys"}, "Did you mean 'pages.parties'"),
        ({"explode": "about.pages"}, "no list.*The lists: pages, pages.parties, about.titles"),
        ({"explode": ["pages"]}, "one name"),
        ({"columns": []}, "is empty"),
    ],
)
def test_a_wrong_name_writes_nothing(flow, options, message):
    with pytest.raises(UsageError, match=message):
        flow.map(DATA, column="text").save("out.csv", **options)
    assert not Path("out.csv").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--columns id abuot", "Did you mean 'about'"),
        ("--columns ID", "Did you mean 'id'"),
        ("--columns about --until pages", "no column 'about'"),
        ("--explode pages.partys", "Did you mean 'pages.parties'"),
        ("--explode pages.title", "holds no list"),
        ("--explode text", "holds no list"),
        ("--columns pages.title", "--explode"),
        ("--explode pages.parties --columns pages.parties.nmae", "Did you mean 'pages.parties.name'"),
    ],
)
def test_the_command_refuses_a_wrong_name_before_any_call(flow, server, capsys, flags, message):
    assert command(*flags.split()) == 2
    assert message in capsys.readouterr().err and not server.requests


@pytest.mark.parametrize("step", ['flow.prompt("more", "{{ input }}")', 'flow.step(len, name="more", output=int)'])
def test_the_command_refuses_to_explode_text_or_a_declared_number_before_any_call(flow, server, capsys, step):
    Path("contracts.py").write_text(MODULE + step)
    assert command("--explode", "more") == 2
    assert "holds no list" in capsys.readouterr().err and not server.requests


def test_the_command_keeps_the_results_when_only_they_show_a_wrong_name(flow, capsys):
    assert command("--columns", "about.titels") == 2
    assert "Did you mean 'about.titles'" in capsys.readouterr().err
    assert pd.read_csv("out.csv")["about.pages"][0] == 3


def test_items_that_overflow_a_sheet_are_refused(flow, monkeypatch):
    monkeypatch.setattr(writing, "SHEET_ROWS", 4)
    with pytest.raises(UsageError, match="the data has 6"):
        flow.map(DATA, column="text").save("out.xlsx", explode="pages.parties")
    assert command("--explode", "pages.parties", output="out.xlsx") == 2
    assert len(pd.read_excel("out.xlsx")) == 3
