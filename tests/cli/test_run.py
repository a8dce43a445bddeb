import io
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from flownb.cli import main
from tests.support.server import BAD_KEY, KEY

MODULE = """
from flownb import Flow, tool

STAND_INS = "reply: {tool: shout, params: {text: {{ input }}}}"

@tool
def shout(text: str):
    return text.upper()

other = Flow("other")
other.step(lambda ctx: "the other flow", name="which")

orders = Flow("orders", provider="openai:gpt-4o-mini", config={"by": 1})
orders.prompt("reply", "{{ input }}")

@orders.step
def share(ctx):
    print("sharing")
    return {"each": 6 // ctx.config["by"]}
"""


@pytest.fixture
def run(capsys, monkeypatch):
    """Gives the exit status, the output and the errors of `flownb run`."""
    Path("orders.py").write_text(MODULE)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments):
        try:
            status = main(["run", *arguments])
        except SystemExit as exit:
            status = exit.code
        return status, *capsys.readouterr()

    return run


def test_the_installed_command_runs_a_module_that_imports_its_neighbour_and_writes_utf8(server):
    Path("shop").mkdir()
    Path("shop/orders.py").write_text(MODULE)
    Path("shop/email.py").write_text("from orders import orders")
    command = [Path(sys.executable).with_name("flownb"), "run", "shop/email.py", "hi"]
    as_redirected_on_windows = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run(command, capture_output=True, encoding="utf-8", env=as_redirected_on_windows)
    assert (done.returncode, done.stdout, done.stderr) == (0, 'sharing\nreply → echo: hi\nshare → {"each": 6}\n', "")


def test_json_is_alone_on_the_output(run, server):
    status, out, err = run("orders.py", "12", "--json", "--config", '{"by": 2}')
    assert (status, err) == (0, "sharing\n")
    assert json.loads(out) == {"result": {"each": 3}, "results": {"reply": "echo: 12", "share": {"each": 3}}}


def test_tools_yaml_uses_the_modules_stand_ins(run, server):
    assert "reply → HI\n" in run("orders.py", "hi", "--provider", "tools:yaml")[1]
    assert server.count == 0


def test_flow_chooses_among_several(run):
    assert run("orders.py", "hi", "--flow", "other") == (0, "which → the other flow\n", "")


TYPED = """
from datetime import date
from pydantic import BaseModel
from flownb import Flow

class Order(BaseModel):
    qty: int
    day: date = date(2026, 1, 2)

named = Flow("named")
named.step(lambda ctx: ctx.input_as(Order).day.year, name="year")
declared = Flow("declared", input_type=Order)
declared.step(lambda ctx: ctx.input.day.year, name="year")
"""


@pytest.mark.parametrize(("flow", "refused"), [("declared", 2), ("named", 1)])
def test_json_input_is_made_into_the_flows_type_or_refused(run, flow, refused):
    Path("typed.py").write_text(TYPED)
    given = ("typed.py", "--flow", flow, "--input-json")
    assert run(*given, '{"qty": 3, "day": "2030-05-06"}') == (0, "year → 2030\n", "")
    status, _, err = run(*given, '{"qty": "many"}')
    assert status == refused and "The input is not a valid Order: qty: Input should be a valid integer" in err


def test_text_for_a_typed_flow_names_the_flag(run):
    Path("typed.py").write_text(TYPED)
    status, _, err = run("typed.py", '{"qty": 3}')
    assert status == 2 and "Give it as JSON, with --input-json" in err


@pytest.mark.parametrize(
    ("text", "flags", "expected"),
    [("two\nlines\n", ["-"], "two\nlines"), ('\ufeff{"a": [1]}\n', ["--input-json", "-"], {"a": [1]})],
)
def test_a_dash_reads_standard_input(run, monkeypatch, text, flags, expected):
    Path("same.py").write_text("from flownb import Flow\nflow = Flow()\nflow.step(lambda ctx: ctx.input, name='same')")
    monkeypatch.setattr(sys, "stdin", io.StringIO(text))
    assert json.loads(run("same.py", *flags, "--json")[1])["result"] == expected


def test_it_records_only_when_asked(run, server):
    for options in ([], [], ["--recording", "r.db"], ["--recording", "r.db"]):
        assert run("orders.py", "hi", *options)[0] == 0
    assert (server.count, Path(".flownb").exists()) == (3, False)


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_no_key_is_printed(run, server, options):
    assert "echo: [hidden]" in run("orders.py", KEY, *options)[1]


def test_a_failed_step_gives_1_and_the_results_so_far(run, server):
    status, out, err = run("orders.py", "hi", "--config", '{"by": 0}')
    assert (status, out) == (1, "sharing\nreply → echo: hi\n")
    assert err.startswith("flownb: Step 'share' failed: ZeroDivisionError")
    status, out, _ = run("orders.py", "hi", "--config", '{"by": 0}', "--json")
    assert (status, json.loads(out)["step"], json.loads(out)["results"]) == (1, "share", {"reply": "echo: hi"})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("orders.py", "required: INPUT"),
        ("orders.py hi --prov none", "unrecognized arguments"),
        ("orders.py hi --provider nnoe", "Did you mean 'none'"),
        ("orders.py hi --config [1]", "must be a JSON object"),
        ("orders.py hi --flow order", "Did you mean 'orders'"),
        ("orders.py --input-json {qty:3}", "not valid JSON"),
        pytest.param(f"orders.py --input-json {'[' * 65}{']' * 65}", "64 levels", id="deep"),
        ("gone.py hi", "not a Python file that exists"),
        ("orders.ipynb hi", "flownb export"),
        ("empty.py hi", "holds no Flow"),
        ("broken.py hi", "line 2: NameError"),
    ],
)
def test_wrong_usage_gives_2(run, arguments, message):
    Path("empty.py").touch()
    Path("broken.py").write_text("\nnonsense")
    status, out, err = run(*arguments.split())
    assert (status, out) == (2, "")
    assert message in err


@pytest.mark.parametrize(("name", "value"), [("OPENAI_API_KEY", BAD_KEY), ("FLOWNB_MODE", "replay")])
def test_a_stop_signal_gives_3(run, server, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    status, _, err = run("orders.py", "hi")
    assert (status, err.startswith("flownb: "), BAD_KEY in err) == (3, True, False)


def test_an_interrupt_gives_3(run):
    Path("slow.py").write_text("raise KeyboardInterrupt")
    assert run("slow.py", "hi") == (3, "", "flownb: interrupted.\n")


def test_until_stops_after_that_step(server, capsys):
    Path("orders.py").write_text(MODULE)
    assert main(["run", "orders.py", "hi", "--until", "reply"]) == 0
    assert capsys.readouterr().out == "reply → echo: hi\n"


def test_a_reader_that_leaves_early_gets_no_traceback(run, monkeypatch):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        assert main(["run", "orders.py", "hi", "--flow", "other"]) == 3
