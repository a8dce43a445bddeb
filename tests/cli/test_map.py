import csv
import json
import os
import pty
import re
import subprocess
import sys
import termios
import threading
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

from flownb.cli import main
from tests.support.server import KEY, status

MODULE = """
from flownb import Flow

flow = Flow("echoing", provider="openai:gpt-4o-mini")
flow.prompt("said", "{{ input }}")
flow.step(lambda ctx: {"length": len(ctx["said"]), "letters": list(ctx["said"][:2])}, name="about")
"""
CLEAN = 'id,text\n1,"Café, please"\n2,Tea\n'
COMMAND = [sys.executable, "-c", "import sys, flownb.cli; sys.exit(flownb.cli.main())", "map", "echoing.py"]


@pytest.fixture(autouse=True)
def module(server, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    server.answer = lambda request: request.prompt
    Path("echoing.py").write_text(MODULE)


def flownb_map(data, *flags, name="in.csv", output="out.csv"):
    if data is not None:
        Path(name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return main(["map", "echoing.py", name, "-o", output, "--column", "text", *flags])


def rows_of(path="out.csv"):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_input_columns_come_back_as_they_were_beside_the_flat_results():
    data = '\ufeffzip,country,n,text\r\n01234,NA,7,"two\r\nlines"\r\n+49 1,null,,"a ""b"""\r\n'
    assert flownb_map(data) == 0
    first, second = rows_of()
    assert list(first.values())[:7] == ["01234", "NA", "7", "two\r\nlines", "two\r\nlines", "10", '["t", "w"]']
    assert list(second.values())[:4] == ["+49 1", "null", "", 'a "b"']
    assert list(first)[4:] == ["said", "about.length", "about.letters", "flow_error", "flow_failed_step", "flow_cost"]


@pytest.mark.parametrize("output", ["out.csv", "out.tsv", "out.jsonl", "out.parquet", "out.xlsx"])
@pytest.mark.parametrize("name", ["in.jsonl", "in.parquet", "in.xlsx"])
def test_every_format_is_read_and_written(name, output):
    data = pd.DataFrame({"zip": ["01234", "NA"], "n": pd.array([7, None]), "text": ["a", "bé"]})
    {
        "in.jsonl": lambda: data.to_json(name, orient="records", lines=True),
        "in.parquet": lambda: data.to_parquet(name),
        "in.xlsx": lambda: data.to_excel(name, index=False),
    }[name]()
    assert flownb_map(None, name=name, output=output) == 0
    assert flownb_map(None, name=output, output="again.jsonl") == 0
    first, second = map(json.loads, Path("again.jsonl").read_text().splitlines())
    assert (first["zip"], str(first["n"]), str(first["about.length"])) == ("01234", "7", "1")
    assert (second["zip"], second["n"], second["said"]) == ("NA", None, "bé")


@pytest.mark.parametrize("text", ["=1+1", "+SUM(A1)", "-2+3", "@A1", "\t=1"])
def test_a_spreadsheet_shows_a_reply_that_looks_like_a_formula_as_text(server, text):
    server.answer = text
    flownb_map(CLEAN)
    flownb_map(CLEAN, output="out.xlsx")
    cell = openpyxl.load_workbook("out.xlsx").active["C2"]
    assert rows_of()[0]["said"] == f"'{text}" and (cell.value, cell.data_type) == (text, "s")


def test_awkward_values_are_written_in_every_format(server):
    server.answer = f"bell\x07 {KEY}"
    records = [{"text": "a", "mixed": 2**70, "empty": {}}, {"text": "b", "mixed": "\ud800", "empty": {}}]
    for output in ("out.csv", "out.jsonl", "out.parquet", "out.xlsx"):
        assert flownb_map("\n".join(map(json.dumps, records)), name="in.jsonl", output=output) == 0
    sheet = pd.read_excel("out.xlsx", engine="openpyxl")
    assert pd.read_parquet("out.parquet")["mixed"][0] == sheet["mixed"][0] == str(2**70)
    assert KEY not in Path("out.csv").read_text()


def test_the_sheet_with_the_column_is_read():
    with pd.ExcelWriter("in.xlsx") as book:
        pd.DataFrame({"Exported in March": []}).to_excel(book, sheet_name="Cover", index=False)
        pd.DataFrame({"text": ["a"]}).to_excel(book, sheet_name="Data", index=False)
    assert flownb_map(None, name="in.xlsx") == 0 and rows_of()[0]["said"] == "a"


def test_excels_unicode_text_is_a_table_and_other_text_is_not_taken_for_one(capsys):
    assert flownb_map("id\ttext\r\n1\tCafé\r\n".encode("utf-16"), name="in.txt") == 0 and rows_of()[0]["said"] == "Café"
    assert flownb_map(CLEAN, name="in.txt") == 2 and "may be a table or a document" in capsys.readouterr().err
    assert flownb_map(CLEAN, "--sep", ",", name="in.txt") == 0


def test_a_row_is_made_into_the_flows_input_type_or_refused_before_any_call(server, capsys):
    Path("typed.py").write_text(
        "from dataclasses import dataclass\nfrom flownb import Flow\n"
        "@dataclass\nclass Order:\n    qty: int\n    note: str = 'none'\n"
        "flow = Flow(provider='openai:gpt-4o-mini', input_type=Order)\n"
        "flow.prompt('said', '{{ input.qty + 1 }} {{ input.note }}')"
    )
    Path("bad.csv").write_text("qty\n" + "1\n" * 600 + "many\n")
    assert main(["map", "typed.py", "bad.csv", "-o", "out.csv"]) == 2 and server.count == 0
    assert "Row 601 under the header" in capsys.readouterr().err
    Path("good.csv").write_text("id,Qty,note\na,1,gift\nb,2,\n")
    assert main(["map", "typed.py", "good.csv", "-o", "out.csv"]) == 0
    assert [row["said"] for row in rows_of()] == ["2 gift", "3 none"]


def test_a_sheets_dates_stay_dates():
    pd.DataFrame({"text": ["a"], "at": [datetime(2026, 1, 2, 3, 4)]}).to_excel("in.xlsx", index=False)
    flownb_map(None, name="in.xlsx", output="out.xlsx")
    assert openpyxl.load_workbook("out.xlsx").active["B2"].value == datetime(2026, 1, 2, 3, 4)


@pytest.mark.parametrize(
    ("saved", "flags"),
    [
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), ""),
        (CLEAN.replace("\n", "\r"), ""),
        ("\n" + CLEAN.replace("\n", "\n\n,\n"), ""),
        (CLEAN.replace("\n", ",,\n"), ""),
        (CLEAN.replace("id,text", "id, Text "), ""),
        ("id;text\n1;Café, please\n2;Tea\n", "--sep ';'"),
        ('"id";"text"\n"1";"Café, please"\n"2";"Tea"\n', "--sep ';'"),
        ("id\ttext\n1\tCafé, please\n2\tTea\n", "--sep tab"),
        ("sep=;\nid;text\n1;Café, please\n2;Tea\n", "--sep ';'"),
        ("Orders\n\n" + CLEAN, "--skip-rows 2"),
        ("Orders,\n" + CLEAN, "--skip-rows 1"),
        (CLEAN.encode("cp1252"), "--encoding cp1252"),
        (CLEAN.encode("utf-16"), "--encoding utf-16le"),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_result_and_what_was_assumed_is_said(capsys, saved, flags):
    for given, assumed in (([], flags), (flags.replace("'", "").split(), "")):
        assert flownb_map(saved, *given) == 0
        assert "".join(re.findall(r"as with (.*)\. If", capsys.readouterr().err)) == assumed
        assert [(row["id"], row["said"]) for row in rows_of()] == [("1", "Café, please"), ("2", "Tea")]


@pytest.mark.parametrize(
    ("saved", "inputs"),
    [
        ("Orders\nID;Text\n1;a\n2;b, c\n", ["a", "b, c"]),
        ("Orders,,,\nExported,today,,\n\nid,text,n,m\n1,a,2,3\n", ["a"]),
        ("text\nHello; you\nTea\nA | b\n", ["Hello; you", "Tea", "A | b"]),
        ("id;text\n1;Где моя посылка?\n".encode("utf-16"), ["Где моя посылка?"]),
        ("id,text\n1,Is there a charge? €5\n", ["Is there a charge? €5"]),
        ("id;text\n1;a\0b\n", ["a\0b"]),
        (",TEXT\n0,a\n1,b\n", ["a", "b"]),
        (("id,text\n" + "1,plain\n" * 3000 + "2,Zoë\n").encode("cp1252"), ["plain"] * 3000 + ["Zoë"]),
    ],
    ids=range(8),
)
def test_without_a_column_the_header_is_found_too_and_its_capitals_do_not_count(saved, inputs):
    Path("in.csv").write_bytes(saved if isinstance(saved, bytes) else saved.encode())
    Path("echoing.py").write_text(MODULE.replace("{{ input }}", "{{ input.text }}"))
    assert main(["map", "echoing.py", "in.csv", "-o", "out.csv"]) == 0
    assert [row["said"] for row in rows_of()] == inputs


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (None, {}, "in.csv cannot be read"),
        ("", {}, "is empty"),
        ("", {"name": "in.jsonl"}, "is empty"),
        ("id,txt\n1,a\n", {}, "Did you mean 'txt'"),
        (b"id,text\n1,\x81\x98\xff\x00\x01", {}, "Name its encoding"),
        ("id,text\n" + "1,a\n" * 2000 + "2,b,c\n", {}, "Line 2002"),
        ("text,text\na,b\n", {}, "more than one column"),
        ("id,text\n1,a\n2,b, c\n", {}, "Line 3 of in.csv has a value in column 3"),
        ('id,text\n1,"open\n2,b\n', {}, "Line 2 of in.csv has a quote"),
        ('{"text": "a"}\n{"text":\n', {"name": "in.jsonl"}, "Line 2 of in.jsonl is not JSON"),
        (CLEAN, {"name": "in.xlsx"}, "not an xlsx workbook"),
        (CLEAN, {"name": "in.parquet"}, "not a Parquet file"),
        (CLEAN, {"output": "out.txt"}, "no known format"),
        (CLEAN, {"output": "nowhere/out.csv"}, "folder that exists"),
        (CLEAN, {"output": "in.csv"}, "is the input"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_files_are_refused_before_any_call(server, capsys, data, options, message):
    assert flownb_map(data, **options) == 2
    assert message in capsys.readouterr().err and server.count == 0


def test_a_file_that_fits_two_separators_says_which_it_took(capsys):
    assert flownb_map("a,b;text\n1,2;3\n") == 0 and rows_of()[0]["said"] == "3"
    assert "as with --sep ';'" in capsys.readouterr().err


def test_a_header_alone_gives_a_header():
    assert flownb_map("id,text\n") == 0
    assert Path("out.csv").read_text().startswith("id,text,said,about,flow_error")


def test_the_status_tells_failed_rows_from_a_stop_and_both_write_the_table(server, capsys):
    assert flownb_map(CLEAN, "--budget", "0") == 3
    assert all(row["flow_error"].startswith("Not finished") for row in rows_of())
    assert "--budget" in capsys.readouterr().err
    server.answer = lambda request: status(400) if request.prompt == "Tea" else "ok"
    assert flownb_map(CLEAN) == 1
    assert [row["flow_failed_step"] for row in rows_of()] == ["", "said"]


@pytest.mark.parametrize("output", ["out.csv", "out.jsonl", "out.parquet", "out.xlsx"])
def test_a_stopped_run_replaces_only_an_output_with_fewer_finished_rows(capsys, output):
    assert flownb_map(CLEAN, output=output) == 0
    whole = Path(output).read_bytes()
    assert flownb_map("text\nTea\nMilk\n", "--budget", "0", "--concurrency", "1", output=output) == 3
    assert Path(output).read_bytes() == whole and f"Kept {output}" in capsys.readouterr().err
    assert flownb_map(CLEAN + "3,Tea\n4,Milk\n", "--budget", "0", "--concurrency", "1", output=output) == 3
    assert f"Wrote {output}, with 1 marked" in capsys.readouterr().err


def map_first(count, *flags, output):
    """Maps ten rows and stops after `count`. Only the first and the last have letters."""
    Path("count").write_text(str(count))  # not in the module, whose bytecode would outlast an edit in the same second
    Path("echoing.py").write_text(
        "from pathlib import Path\nfrom flownb import BudgetExceeded, Flow\n"
        "flow = Flow()\n@flow.step\ndef letters(ctx):\n"
        "    if int(ctx.input) >= int(Path('count').read_text()): raise BudgetExceeded('Enough.')\n"
        "    return list('abcdefghijkl') if ctx.input in '09' else []"
    )
    return flownb_map("text\n" + "\n".join("0123456789"), "--concurrency", "1", *flags, output=output)


SELECTIONS = [[], ["--explode", "letters"], ["--explode", "letters", "--columns", "letters"]]


@pytest.mark.parametrize("later", SELECTIONS)
@pytest.mark.parametrize("earlier", SELECTIONS)
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_stopped_run_counts_inputs_and_not_the_rows_that_they_explode_into(capsys, suffix, earlier, later):
    output, beside = Path(f"out.{suffix}"), Path(f"out.stopped.{suffix}")
    assert map_first(5, *earlier, output=output.name) == 3
    before = output.read_bytes()
    assert map_first(4, *later, output=output.name) == 3 and output.read_bytes() == before
    assert map_first(6, *later, output=output.name) == 3 and output.read_bytes() != before and not beside.exists()

    assert map_first(10, *earlier, output=output.name) == 0
    complete = output.read_bytes()
    assert map_first(9, *later, output=output.name) == 3 and output.read_bytes() == complete
    assert f"may have more finished rows than this run.\nWrote {beside}, with 1 marked" in capsys.readouterr().err
    before = beside.read_bytes()
    assert map_first(8, *later, output=output.name) == 3 and beside.read_bytes() == before


def test_an_effect_whose_outcome_is_unknown_gives_status_3_and_the_whole_commands(capsys):
    effect = "import sys\nflow.step(lambda ctx: ctx.input == 'Tea' and sys.exit(), name='pay', effect=True)"
    Path("echoing.py").write_text(MODULE + effect)
    recording = str(Path("a" * 200, "r.db").resolve())
    flownb_map(CLEAN, "--recording", recording, "--concurrency", "1")
    assert flownb_map(CLEAN, "--recording", recording) == 3
    command = re.search(r"Row 1: To count it as done: flownb (.* --done)\n", capsys.readouterr().err)
    assert main(command[1].split()) == 0 and flownb_map(CLEAN, "--recording", recording) == 0


@pytest.mark.parametrize("data", [["scans"], ["scans/**/*.pdf"], ["scans/b.pdf", "scans/2026/a.pdf"]])
def test_documents_are_a_row_each(server, data):
    Path("scans/2026").mkdir(parents=True)
    for name in ("b.pdf", "2026/a.pdf", ".DS_Store", "out.csv"):
        Path("scans", name).write_text(f"%PDF-{name}")
    server.answer = "read"
    Path("echoing.py").write_text(MODULE.replace('"{{ input }}"', '"Total?", files=lambda ctx: ctx.input["path"]'))
    assert main(["map", "echoing.py", *data, "-o", "scans/out.csv"]) == 0
    assert [row["path"] for row in rows_of("scans/out.csv")] == ["scans/2026/a.pdf", "scans/b.pdf"]
    assert server.count == 2


def test_rows_reach_the_disk_as_they_end_and_the_output_only_at_the_end():
    step = """
import pathlib, time
def look(ctx):
    for _ in range(3000 * (ctx.input == "Tea")):
        if b"please" in pathlib.Path("out.csv.partial").read_bytes():
            return f"seen, {pathlib.Path('out.csv').exists()}"
        time.sleep(0.01)
flow.step(look)
"""
    Path("echoing.py").write_text(MODULE + step)
    assert flownb_map(CLEAN) == 0
    assert rows_of()[1]["look"] == "seen, False" and not Path("out.csv.partial").exists()


def test_estimate_calls_no_model_and_writes_nothing(server, capsys):
    assert flownb_map(CLEAN, "--estimate") == 0
    assert "2 new calls" in capsys.readouterr().out and server.count == 0 and not Path("out.csv").exists()


def test_an_output_that_cannot_be_finished_leaves_the_old_file(server, capsys):
    Path("out.xlsx").write_text("old")
    server.answer = "x" * 40_000
    assert flownb_map(CLEAN, output="out.xlsx") == 2
    assert "32,767" in capsys.readouterr().err
    assert Path("out.xlsx").read_text() == "old" and len(list(Path().glob("*.xlsx"))) == 1


def test_after_a_failure_at_row_40_and_a_kill_at_row_70_only_the_remainder_is_paid(server):
    Path("in.csv").write_text("text\n" + "".join(f"{n}\n" for n in range(100)))
    reached, killed = threading.Event(), threading.Event()

    def answer(request):
        if request.prompt == "70":
            reached.set()
            killed.wait(60)
        return status(400) if request.prompt == "40" else "ok"

    server.answer = answer
    with subprocess.Popen([*COMMAND, "in.csv", "-o", "out.csv", "--column", "text", "--concurrency", "1"]) as process:
        assert reached.wait(60)
        process.kill()
    killed.set()
    assert not Path("out.csv").exists()
    server.answer, server.requests = "ok", []
    assert flownb_map(None) == 0
    assert sorted(map(int, server.prompts)) == [40, *range(70, 100)] and len(rows_of()) == 100


def test_a_terminal_gets_a_progress_bar():
    Path("in.csv").write_text(CLEAN)
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 120))
    subprocess.run([*COMMAND, "in.csv", "-o", "out.csv", "--column", "text"], stderr=terminal, check=True)
    os.close(terminal)
    shown = b""
    with open(screen, "rb", buffering=0) as file, suppress(OSError):
        while piece := file.read(4096):
            shown += piece
    assert "echoing: 2/2 rows, 0 failed, 0 replayed, $0.0000" in shown.decode()
