"""A cached step knows what it read, is told by `depends`, or is refused."""

import functools
import importlib
import json
import os
import pickle
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pydantic import TypeAdapter

from flownb import Flow, StepError
from flownb.core.errors import UsageError
from tests.support.own_files import own_modules, write  # noqa: F401

LIMIT = 1


def cached_flow(function, **options):
    flow = Flow(recording="calls.db")
    flow.step(function, name="slow", cache=True, **options)
    return flow


def outcome(flow, input=None):
    ctx = flow.run(input)
    return ctx.result, ctx.to_frame().note.iloc[-1]


def save(n):
    Path("data").mkdir(exist_ok=True)
    pd.DataFrame({"n": [n]}).to_parquet("data/a.parquet")
    Path("data/a.txt").write_text(str(n))


def by_pandas(ctx):
    return int(pd.read_parquet(ctx.input).n.sum())


def by_a_computed_name(ctx):
    return int(getattr(pd, f"read_{ctx.input.split('.')[-1]}")(ctx.input).n.sum())


def by_polars(ctx):
    import polars

    return polars.read_parquet("data/*.parquet")["n"].sum()


def by_a_program(ctx):
    return int(subprocess.check_output(["cat", "data/a.txt"]))


@pytest.mark.parametrize(
    ("function", "uses", "depends"),
    [
        (by_pandas, "read_parquet", lambda ctx: ctx.input),
        (by_pandas, "read_parquet", [lambda ctx: Path(ctx.input), "v1"]),
        (by_a_computed_name, "read_parquet", ["data"]),
        (by_polars, "polars", ["data/*.parquet"]),
        (by_a_program, "another program", ["data"]),
    ],
)
def test_a_step_whose_reads_cannot_be_heard_is_refused_until_it_names_them(function, uses, depends):
    save(1)
    with pytest.raises(StepError, match=f"uses {uses}, and flownb cannot see .* depends="):
        cached_flow(function).run("data/a.parquet")
    flow = cached_flow(function, depends=depends)
    assert [outcome(flow, "data/a.parquet") for _ in range(2)] == [(1, ""), (1, "cached")]
    save(20)
    assert [outcome(flow, "data/a.parquet") for _ in range(2)] == [(20, ""), (20, "cached")]


def test_depends_may_be_empty_or_hold_values_and_is_a_list():
    save(1)
    notes = [outcome(cached_flow(by_polars, depends=depends))[1] for depends in ([], [], [2], [2], [3])]
    assert notes == ["", "cached", "", "cached", ""]
    with pytest.raises(UsageError, match=r"Write depends=\['data'\]"):
        cached_flow(by_polars, depends="data")


def test_each_item_has_the_files_that_it_names():
    flow = cached_flow(lambda ctx: os.urandom(4), each=lambda ctx: ["a", "b"], depends=lambda ctx: ctx.item)
    first = flow.run().result
    write("b", "new")
    second = flow.run().result
    assert first[0] == second[0] and first[1] != second[1]


def test_an_ordinary_step_needs_no_depends():
    def slow(ctx):
        import jinja2
        import requests
        import yaml

        rows = TypeAdapter(list[int]).validate_python(pd.read_csv("n.csv").n.tolist())
        text = jinja2.Template("{{ n }}").render(n=np.sum(rows) + np.random.default_rng(0).integers(1))
        return yaml.safe_load(re.sub(r"\s", "", json.dumps([text, requests.codes.ok])))

    write("n.csv", "n\n1\n")
    assert [outcome(cached_flow(slow)) for _ in range(2)] == [(["1", 200], ""), (["1", 200], "cached")]


def test_computed_names_of_variables_and_of_the_environment_count(monkeypatch):
    def slow(ctx):
        return len(pd.DataFrame({"v": [1]}).query("v == @LIMIT")), [os.getenv(f"SHOP_{n}") for n in "AB"]

    flow = cached_flow(slow)
    assert [outcome(flow)[1] for _ in range(2)] == ["", "cached"]
    monkeypatch.setitem(globals(), "LIMIT", 2)
    assert outcome(flow) == ((0, [None, None]), "")
    monkeypatch.setenv("SHOP_B", "b")
    assert [outcome(flow) for _ in range(2)] == [((0, [None, "b"]), ""), ((0, [None, "b"]), "cached")]


def test_a_setting_is_not_stored(monkeypatch):
    monkeypatch.setenv("SHOP_WORD", "open-sesame")
    flow = Flow(recording="calls.jsonl")
    flow.step(lambda ctx: len(os.environ["SHOP_WORD"]), name="slow", cache=True)
    flow.run()
    assert "SHOP_WORD" in Path("calls.jsonl").read_text() and "sesame" not in Path("calls.jsonl").read_text()


def test_a_result_is_not_kept_if_its_file_is_saved_while_it_runs():
    def slow(ctx):
        n = by_pandas(ctx)
        subprocess.run(["cp", "next.parquet", ctx.input], check=True)
        return n

    save(1)
    pd.DataFrame({"n": [2, 3]}).to_parquet("next.parquet")
    flow = cached_flow(slow, depends=["data/a.parquet"])
    assert outcome(flow, "data/a.parquet") == (1, "not kept, since data/a.parquet changed while it ran")
    assert flow.run("data/a.parquet").result == 5


def test_what_a_memoised_helper_read_counts_for_each_step_that_calls_it():
    @functools.cache
    def text():
        return Path("a.txt").read_text()

    flow = Flow(recording="calls.db")
    flow.step(lambda ctx: text(), name="first", cache=True)
    flow.step(lambda ctx: text() * 2, name="second", cache=True)
    for word in "ab":
        write("a.txt", word)
        text.cache_clear()
        assert [outcome(flow) for _ in range(2)] == [(word * 2, ""), (word * 2, "cached")]


def test_a_memoised_helper_that_was_called_unheard_needs_depends():
    early = functools.cache(lambda: 1)
    early()
    with pytest.raises(StepError, match="remembers an earlier call"):
        cached_flow(lambda ctx: early()).run()


def test_the_functions_that_report_still_work_as_pythons_own():
    cached_flow(lambda ctx: 1).run()
    write("from/a.txt", "a")
    os.symlink("a.txt", "from/link")
    shutil.copytree("from", "to", symlinks=True)
    assert os.path.islink("to/link") and pickle.loads(pickle.dumps(os.stat)) is os.stat


def test_an_earlier_releases_result_is_computed_once_more_on_its_recorded_calls():
    stored = Path(__file__).parents[1] / "recording" / "version1"
    shutil.copy(stored / "cached.jsonl", ".")
    made = runpy.run_path(str(stored / "cached.py"))
    flow = made["flow_of"](provider := made["Counting"]())
    (first, note), second = outcome(flow), outcome(flow)
    assert (first, second, provider.asked) == ("A SUMMARY", ("A SUMMARY", "cached"), 0) and note != "cached"


def install(name, version, files, requires=()):
    info = f"site-packages/{name}.dist-info"
    Path(info).mkdir(parents=True, exist_ok=True)
    needed = "".join(f"Requires-Dist: {one}\n" for one in requires)
    write(f"{info}/METADATA", f"Name: {name}\nVersion: {version}\n{needed}")
    write(f"{info}/RECORD", "".join(f"{path},,\n" for path in files))
    for path, text in files.items():
        write(f"site-packages/{path}", text)
    importlib.invalidate_caches()


def test_a_library_that_nobody_has_listed_is_judged_by_what_it_requires(own_modules, monkeypatch):  # noqa: F811
    install("engine", "1", {"engine/__init__.py": "", "engine/core.so": ""})
    install("plain", "1", {"plain.py": ""}, ["numpy", "engine; extra == 'fast'"])
    install("wrapper", "1", {"wrapper.py": ""}, ["engine>=1"])
    install("optional", "1", {"optional.py": "def load():\n    import engine"})
    monkeypatch.syspath_prepend(Path("site-packages").resolve())

    def flow_with(code):
        write("program.py", f"def slow(ctx):\n    {code}")
        return cached_flow(runpy.run_path("program.py")["slow"])

    assert outcome(flow_with("import plain")) == (None, "")
    for code, uses in [("import wrapper", "wrapper"), ("import optional; optional.load()", "engine")]:
        with pytest.raises(StepError, match=f"uses {uses},"):
            flow_with(code).run()


def test_an_installed_flow_follows_its_own_code_and_the_versions_of_its_libraries():
    flows = (
        "import words\nfrom flownb import Flow\nfrom shop import helpers\nflow = Flow(recording='calls.db')\n"
        "flow.step(lambda ctx: helpers.limit() * words.word(), name='slow', cache=True)"
    )
    helpers = "LIMIT = {}\ndef limit():\n    return LIMIT".format
    code = "from shop.flows import flow; ctx = flow.run(); print(ctx.result, ctx.to_frame().note[0])"

    def run():
        command = [sys.executable, "-c", code]
        return subprocess.check_output(command, env=os.environ | {"PYTHONPATH": "site-packages"}, text=True).strip()

    install("shop", "1", {"shop/__init__.py": "", "shop/flows.py": flows, "shop/helpers.py": helpers(1)})
    install("words", "1", {"words.py": "from letters import A\ndef word():\n    return A"}, ["letters"])
    install("letters", "1", {"letters.py": "A = 'a'"})
    assert [run(), run()] == ["a", "a cached"]
    write("site-packages/shop/helpers.py", helpers(2))
    assert run() == "aa"
    install("letters", "2", {"letters.py": "A = 'b'"})
    assert run() == "bb"
