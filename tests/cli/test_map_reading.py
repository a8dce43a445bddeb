"""A file is read right or refused."""

import json
import sys
from datetime import datetime, time, timedelta
from pathlib import Path
from zipfile import ZipFile

import openpyxl
import pyarrow
import pytest
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS
from pyarrow import parquet

from flownb.cli import main


@pytest.fixture(autouse=True)
def module(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("seeing.py").write_text(
        "from flownb import Flow\nflow = Flow()\nflow.step(lambda ctx: repr(ctx.input), name='seen')"
    )


def flownb_map(name, *flags, output="out.jsonl"):
    return main(["map", "seeing.py", name, "-o", output, *flags])


def column(name):
    return [json.loads(line)[name] for line in Path("out.jsonl").read_text().splitlines()]


def save_sheet(rows, merged=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for area in merged:
        book.active.merge_cells(area)
    book.save("in.xlsx")


def replace_in_workbook(old, new):
    with ZipFile("in.xlsx") as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    assert any(old in part for part in parts.values())
    with ZipFile("in.xlsx", "w") as archive:
        for name, part in parts.items():
            archive.writestr(name, part.replace(old, new))


@pytest.mark.parametrize(
    "lines",
    [
        ["id\ttext", '1\t"Best buy', "2\tTea", '3\tA screen of 27"', "4\tMilk"],
        ["text\tid", '"Best buy\t1', '27"\t2'],
        ["text\tsize", '"Best buy\t27"'],
        ["id\ttext\tnote", '1\t"Best buy', "2\tTea\thot", '3\t27"'],
        ["text", '"Best buy', "Tea", '27"'],
        ["id\ttext", '1\t"Best buy" it says', "2\tTea"],
        ["id\ttext", '1\t"Best buy', "2\tTea"],
    ],
)
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_tsvs_stray_quotes_are_refused_until_they_are_called_text(capsys, lines, end):
    Path("in.tsv").write_text(end.join(lines), newline="")
    assert flownb_map("in.tsv") == 2
    assert "line 2 of in.tsv" in (said := capsys.readouterr().err.lower()) and "--quotes text" in said
    assert flownb_map("in.tsv", "--quotes", "text") == 0
    header, *rows = (line.split("\t") for line in lines)
    assert column("text") == [row[header.index("text")] for row in rows]


def test_a_tsvs_quoted_cells_are_read():
    Path("in.tsv").write_text('id\ttext\n1\t"two\nlines"\n\n2\t"a\ttab"\n3\t"27"""\n')
    assert flownb_map("in.tsv") == 0 and column("text") == ["two\nlines", "a\ttab", '27"']
    Path("in.tsv").write_text('id\ttext\n1\t"a\n2\tb"\n')
    assert flownb_map("in.tsv", "--quotes", "enclose") == 0 and column("text") == ["a\n2\tb"]


def test_a_csv_is_read_by_its_standard_and_warns_of_quotes_that_may_join_rows(capsys):
    Path("in.csv").write_text('id,text\n1,"Best buy\n2,Tea\n3,27"\n4,Milk\n')
    assert flownb_map("in.csv") == 0 and column("id") == ["1", "4"]
    assert "quotes from line 2" in capsys.readouterr().err
    Path("in.csv").write_text('id,text\n1,"Hello,\nTea, please\nBye"\n')
    assert flownb_map("in.csv") == 0 and "quotes" not in capsys.readouterr().err


@pytest.mark.parametrize("name", ["in.csv", "in.xlsx"])
@pytest.mark.parametrize(
    "rows",
    [
        [["id", "kind"], [1, "image"], [2, "sound"], [3, "text"], [4, "image"]],
        [["id", "kind"], [1, "Text"], [2, "image"]],
        [["Uploads"], ["id", "kind"], [1, "image"], [2, "text"], [3, "image"]],
        [["kind"], ["text"], ["image"]],
    ],
)
def test_a_value_that_is_named_like_the_column_is_not_taken_for_the_header(capsys, name, rows):
    save_sheet(rows)
    Path("in.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    assert flownb_map(name, "--column", "text") == 2
    assert "no column 'text'" in (said := capsys.readouterr().err) and "'kind'" in said


def test_a_title_as_wide_as_the_table_needs_the_flag_that_the_error_gives(capsys):
    Path("in.csv").write_text("Orders, March\nid,text\n1,Tea\n")
    assert flownb_map("in.csv", "--column", "text") == 2 and "--skip-rows 1" in capsys.readouterr().err
    assert flownb_map("in.csv", "--column", "text", "--skip-rows", "1") == 0 and column("text") == ["Tea"]


def test_a_sheets_values_keep_their_types():
    values = [7, 1.5, True, "007", "#N/A", datetime(1850, 1, 2), time(3, 4), timedelta(hours=30)]
    save_sheet([[], [None, "text"], *([None, value] for value in values)])
    assert flownb_map("in.xlsx", "--column", "text") == 0 and column("seen") == list(map(repr, values))


def test_a_sheets_escapes_are_read_and_written():
    save_sheet([["text"], ["a_x000D_\nb"], ["First_x005F_x0020_Name"], ["bell_x0007_"]])
    assert flownb_map("in.xlsx") == 0 and column("text") == ["a\r\nb", "First_x0020_Name", "bell\a"]
    assert flownb_map("in.xlsx", output="out.xlsx") == flownb_map("out.xlsx") == 0
    assert column("text") == ["a\r\nb", "First_x0020_Name", "bell\a"]


def test_escapes_are_read_in_shared_strings_too():
    save_sheet([["text"], [99]])
    replace_in_workbook('t="n"><v>99</v>', 't="s"><v>0</v>')
    replace_in_workbook("</Types>", f'<Override PartName="/xl/strings.xml" ContentType="{SHARED_STRINGS}"/></Types>')
    with ZipFile("in.xlsx", "a") as archive:
        text = "a_x000D_ _x005F_x0020_ _xD83D__xDE00_"
        archive.writestr("xl/strings.xml", f'<sst xmlns="{SHEET_MAIN_NS}"><si><t>{text}</t></si></sst>')
    assert flownb_map("in.xlsx") == 0 and column("text") == ["a\r _x0020_ 😀"]


@pytest.mark.parametrize("saved", ["<v/>", "", "<v>0</v>"])
def test_a_formula_that_was_never_calculated_is_refused(capsys, saved):
    save_sheet([["id", "text"], [1, "a"], [2, 99]])
    replace_in_workbook("<v>99</v>", f"<f>A3*2</f>{saved}")
    assert flownb_map("in.xlsx") == 2 and "B3 of the sheet 'Sheet'" in capsys.readouterr().err


@pytest.mark.parametrize(("kind", "saved", "value"), [("n", "4", 4), ("n", "0", 0), ("str", "", None)])
def test_a_calculated_formula_gives_its_value(kind, saved, value):
    save_sheet([["id", "text"], [1, 99]])
    replace_in_workbook('t="n"><v>99</v>', f't="{kind}"><f>A9</f><v>{saved}</v>')
    replace_in_workbook('fullCalcOnLoad="1"', "")
    assert flownb_map("in.xlsx") == 0 and column("text") == [value]


def test_a_merged_cell_gives_its_value_to_each_row_and_column():
    rows = [["Orders"], ["team", "text", "note"], ["east", "a", "x"], [None, "b"], ["west", "c"], [], ["north", "d"]]
    save_sheet(rows, ["A1:D1", "A3:A4", "B4:D4", "A5:A6", "B5:B6"])
    assert flownb_map("in.xlsx") == 0
    assert column("team") == ["east", "east", "west", "north"] and column("note") == ["x", "b", None, None]


@pytest.mark.parametrize("flags", [[], ["--column", "text"]])
@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_hidden_and_empty_sheets_are_passed_over(capsys, state, flags):
    book = openpyxl.Workbook()
    for name in ("Old", "New"):
        sheet = book.create_sheet(name)
        sheet["A1"], sheet["A2"] = "text", name
    book["Old"].sheet_state = state
    book.save("in.xlsx")
    assert flownb_map("in.xlsx", *flags) == 0 and column("text") == ["New"]
    assert "the sheet 'New'" in capsys.readouterr().err


def test_a_nan_in_parquet_is_an_empty_cell():
    parquet.write_table(pyarrow.table({"n": [float("nan"), None, 0.5]}), "in.parquet")
    assert flownb_map("in.parquet", "--column", "n") == 0 and column("seen") == ["None", "None", "0.5"]


def test_a_map_column_of_parquet_is_written_back_as_text():
    tags = pyarrow.array([[("a", 1)]], pyarrow.map_(pyarrow.string(), pyarrow.int8()))
    parquet.write_table(pyarrow.table({"tags": tags}), "in.parquet")
    assert flownb_map("in.parquet", output="out.parquet") == 0
    assert parquet.read_table("out.parquet")["tags"].to_pylist() == ['[["a", 1]]']
