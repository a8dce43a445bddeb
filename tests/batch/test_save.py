import json
import runpy
import sys
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from pyarrow import parquet

from flownb import Flow
from flownb.batch.files.reading import TableFile
from flownb.cli import main

# Late rows bring a new key, a fraction among whole numbers, text among numbers, and a failure.
MODULE = """
import datetime, decimal, flownb
flow = flownb.Flow()
late = lambda ctx: ctx.input["n"] >= 1100
more = {"a": {"b": 1}, "on": datetime.date(2026, 1, 2), "new": [1]}
flow.step(lambda ctx: more if late(ctx) else {"a": 2}, name="keys")
flow.step(lambda ctx: {f"k{ctx.input['n']}": 1} if ctx.input["n"] % 2 else None, name="wide")
flow.step(lambda ctx: 0.5 if late(ctx) else 1, name="number")
flow.step(lambda ctx: "=1+1" if late(ctx) else 1, name="mixed")
flow.step(lambda ctx: decimal.Decimal(1) / (ctx.input["n"] != 1150), name="part")
"""


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_it_writes_what_the_command_streams(suffix, monkeypatch):
    monkeypatch.syspath_prepend(".")
    data = pd.DataFrame({"n": range(1200)})
    data.to_parquet("in.parquet")
    Path("late.py").write_text(MODULE)
    exec(MODULE, module := {})
    assert main(["map", "late.py", "in.parquet", "-o", f"command.{suffix}"]) == 1
    module["flow"].map(data).save(f"saved.{suffix}")
    read = parquet.read_table if suffix == "parquet" else Path.read_bytes
    assert read(Path(f"saved.{suffix}")) == read(Path(f"command.{suffix}"))
    if suffix == "parquet":
        row = read("saved.parquet").to_pylist()[1101]
        assert list(row.values())[:5] == [1101, None, 1, date(2026, 1, 2), [1]]
        assert (row["number"], row["mixed"], row["part"], row["wide"]["k1101"]) == (0.5, "=1+1", Decimal(1), 1)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
def test_the_command_writes_a_missing_number_or_time_as_an_empty_cell(suffix, monkeypatch):
    monkeypatch.syspath_prepend(".")
    Path("in.csv").write_text("text\na\n")
    Path("gaps.py").write_text(
        "import decimal, flownb, pandas\nflow = flownb.Flow()\nflow.step(lambda ctx: float('nan'), name='number')\n"
        "flow.step(lambda ctx: {'day': pandas.NaT, 'sum': decimal.Decimal('NaN')}, name='found')"
    )
    assert main(["map", "gaps.py", "in.csv", "-o", f"out.{suffix}"]) == 0
    assert list(next(TableFile(Path(f"out.{suffix}")).read().chunks()).values())[:4] == [["a"], [None], [None], [None]]


DAY, MOMENT = date(2026, 1, 2), datetime(2026, 1, 2, 3, 4)


def saved(values, path):
    flow = Flow()
    flow.step(lambda ctx: values[ctx.input], name="value")
    flow.map(range(len(values))).save(path)
    return Path(path)


@pytest.mark.parametrize(
    ("values", "texts"),
    [
        ([DAY, MOMENT], ["2026-01-02", "2026-01-02T03:04:00"]),
        ([MOMENT, DAY], ["2026-01-02T03:04:00", "2026-01-02"]),
        ([DAY] * 500 + [MOMENT], ["2026-01-02", "2026-01-02T03:04:00"]),
        ([MOMENT, MOMENT.replace(tzinfo=UTC)], ["2026-01-02T03:04:00", "2026-01-02T03:04:00+00:00"]),
        ([0.5, True], ["0.5", "true"]),
        ([[0.5], [True]], ["[0.5]", "[true]"]),
    ],
)
def test_parquet_keeps_as_text_what_one_type_would_change(values, texts):
    assert parquet.read_table(saved(values, "out.parquet"))["value"].to_pylist()[-2:] == texts


@pytest.mark.parametrize("values", [[DAY, None], [MOMENT], [1, 0.5], [[{"a": 1}], []], [Decimal("1.5"), Decimal(20)]])
def test_parquet_keeps_the_type_of_a_column_that_has_one(values):
    assert parquet.read_table(saved(values, "out.parquet"))["value"].to_pylist() == values


def test_json_lines_are_valid_json_with_infinities():
    lines = saved([float("inf"), [float("-inf")], float("nan"), "To Infinity"], "out.jsonl").read_text().splitlines()
    values = [json.loads(line, parse_constant=pytest.fail)["value"] for line in lines]
    assert values == ["Infinity", ["-Infinity"], None, "To Infinity"]


def test_a_sheet_keeps_text_as_text_and_is_ready_to_read():
    flow = Flow()
    flow.step(lambda ctx: Enum("Team", {"B": "billing"}).B, name="team")
    data = pd.DataFrame({"text": ["=1+1", "long " * 100]}, index=pd.Index([7, 9], name="id"))
    flow.map(data, column="text").save(Path("out.xlsx"))
    sheet = openpyxl.load_workbook("out.xlsx").active
    assert [(cell.value, cell.data_type) for cell in sheet[2][:3]] == [(7, "n"), ("=1+1", "s"), ("billing", "s")]
    assert (sheet.freeze_panes, sheet.auto_filter.ref) == ("A2", "A1:F3")
    assert [sheet.column_dimensions[letter].width for letter in "ABE"] == [8, 60, 20]


def test_an_index_is_not_written_once_for_each_row_or_printed_by_a_run(monkeypatch, capsys):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("indexed.py").write_text(
        "from flownb import Flow\nflow = Flow()\nflow.step(lambda ctx: ['chunk'] * 1000, name='index', cache=True)\n"
        "flow.step(lambda ctx: len(ctx['index']), name='size')"
    )
    Path("in.csv").write_text("input\na\nb\n")
    runpy.run_path("indexed.py")["flow"].map(["a", "b"]).save("saved.csv")
    assert main(["map", "indexed.py", "in.csv", "-o", "out.csv"]) == main(["run", "indexed.py", "a"]) == 0
    assert Path("out.csv").read_text() == Path("saved.csv").read_text()
    assert "a,<shared by all rows>,1000" in Path("out.csv").read_text() and capsys.readouterr().out == "size → 1000\n"


def test_a_folder_or_a_glob_is_a_table_of_paths():
    Path("scans").mkdir()
    for name in ("b.pdf", "a.pdf", "c.txt", ".DS_Store", "Thumbs.db", "~$c.docx"):
        Path("scans", name).touch()
    flow = Flow()
    flow.step(lambda ctx: Path(ctx.input["path"]).stem, name="stem")
    assert flow.map(Path("scans")).frame["stem"].tolist() == ["a", "b", "c"]
    assert flow.map("scans/*.pdf").frame["path"].tolist() == ["scans/a.pdf", "scans/b.pdf"]
    with pytest.raises(ValueError, match="has no files"):
        flow.map("scans/*.png")
