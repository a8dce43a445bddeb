"""`cache=True`: skipped while nothing that the step depends on has changed, and never otherwise."""

import copy
import os
import runpy
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
import pandas as pd
import pytest
from pydantic import BaseModel, PlainSerializer

from flownb import Flow, FlowEngine, Recording, StepError, tool
from flownb.cli import main
from flownb.core.errors import UsageError
from flownb.recording.maintenance import prune
from tests.support.own_files import own_modules, write  # noqa: F401
from tests.support.server import KEY, status

PROGRAM = """
import os, sqlite3, threading
from pathlib import Path
from pydantic import BaseModel
from flownb import Flow
import helpers

RULES = {"words": {"a", "b", "c", "d"}, "pairs": {("x", 1), ("y", 2)}}
UNUSED = 1
lock = threading.Lock()

class Found(BaseModel):
    parts: list

    def doubled(self):
        return 2

def own():
    return "own"

flow = Flow(recording="calls.db", config={"tone": "warm"})
flow.step(lambda ctx: "earlier", name="earlier")
flow.step(lambda ctx: "unread", name="unread")

@flow.step(cache=True)
def slow(ctx):
    from late import LATE
    with lock:
        parts = [ctx.input, ctx["earlier"], ctx.config["tone"], own(), helpers.helper(), sorted(RULES["words"]), LATE]
    parts += [Path("notes", "a.txt").read_text(), sorted(os.listdir("notes")), os.environ.get("SHOP_TONE")]
    return Found(parts=[*parts, Found(parts=[]).doubled(), os.path.exists("extra.txt")])

ctx = flow.run("input")
"""
FILES = {
    "program.py": PROGRAM,
    "helpers.py": "import deeper\ndef helper():\n    return deeper.WORD\ndef unused():\n    return 'idle'\n",
    "deeper.py": "WORD = 'deep'\n",
    "late.py": "LATE = 'late'\n",
    "notes/a.txt": "note",
}


def note_of(ctx, step=-1):
    return ctx.to_frame().note.iloc[step]


def run_anew():
    for name in ("helpers", "deeper", "late"):
        sys.modules.pop(name, None)
    made = runpy.run_path("program.py", run_name="__main__")
    assert type(made["ctx"].result) is made["Found"]
    return made["ctx"]


@pytest.fixture
def program(own_modules):  # noqa: F811
    for path, text in FILES.items():
        write(path, text)


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        ("program.py", '"own"', '"other"'),
        ("program.py", '"d"}', '"e"}'),
        ("program.py", "return 2", "return 3"),
        ("program.py", 'run("input")', 'run("other")'),
        ("program.py", 'ctx: "earlier"', 'ctx: "other"'),
        ("program.py", '"warm"', '"cold"'),
        ("program.py", "import helpers", "import helpers\nos.environ['SHOP_TONE'] = 'set'"),
        ("helpers.py", "deeper.WORD", "deeper.WORD * 2"),
        ("deeper.py", "deep", "other"),
        ("late.py", "late", "other"),
        ("notes/a.txt", "note", "nope"),
        ("notes/b.txt", "", "new"),
        ("extra.txt", "", "new"),
    ],
)
def test_any_change_to_what_it_used_runs_it_again(program, monkeypatch, path, old, new):
    monkeypatch.setenv("SHOP_TONE", "unset")
    first = run_anew()
    write(path, FILES.get(path, "").replace(old, new, 1))
    second, third = run_anew(), run_anew()
    assert [note_of(ctx) for ctx in (first, second, third)] == ["", "", "cached"]
    assert first.result.parts != second.result.parts == third.result.parts


def test_other_changes_do_not_and_another_process_finds_it(program):
    def note(seed):
        code = "import runpy; print(runpy.run_path('program.py')['ctx'].to_frame().note[2])"
        return subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": seed}).strip()

    assert note("1") == b""
    write("program.py", "# moved\n" + PROGRAM.replace("UNUSED = 1", "UNUSED = 2").replace(': "unread"', ": 0"))
    write("helpers.py", FILES["helpers.py"].replace("idle", "other"))
    write("notes/a.txt", "note")
    assert note("2") == b"cached"


def cached_flow(function, **options):
    flow = Flow(**{"recording": "calls.db", **options})
    flow.step(function, name="slow", cache=True)
    return flow


def test_a_change_within_one_process_counts_and_a_log_of_its_runs_does_not():
    runs, counts, limits = [], {"runs": 0}, {"top": 1}
    write("n.txt", "1")

    def slow(ctx):
        runs.append(1)
        counts["runs"] += 1
        return limits["top"], Path("n.txt").read_text()

    flow = cached_flow(slow)
    assert [flow.run().result for _ in range(2)] == [(1, "1")] * 2
    limits["top"] = 2
    assert flow.run().result == (2, "1")
    Path("n.txt").write_text("2")
    assert (flow.run().result, len(runs)) == ((2, "2"), 3)
    assert note_of(flow.run(recording=Recording("calls.db", mode="fresh"))) == ""


def test_an_edit_to_a_keyword_counts_even_if_another_call_has_that_keyword(nb):
    for keyword in "ab":
        nb.run(f"%%flowstep it --cache\n[dict(a=1), dict(b=1), dict({keyword}=1)]")
        assert nb.values["it"][-1] == {keyword: 1}


@pytest.mark.skipif(not Path("/dev/shm").is_dir(), reason="Only Linux has /dev/shm")
def test_a_file_in_shared_memory_counts():
    with TemporaryDirectory(dir="/dev/shm") as folder:
        file = Path(folder, "n.txt")
        flow = cached_flow(lambda ctx: file.read_text())
        for text in "12":
            file.write_text(text)
            assert flow.run().result == text


def test_what_it_made_and_then_read_counts_as_it_was_left():
    def slow(ctx):
        os.makedirs("inbox", exist_ok=True)
        if not os.path.exists("default"):
            Path("default").write_text("made")
        with tempfile.NamedTemporaryFile("w") as scratch:
            return Path("default").read_text() + Path(scratch.name).read_text(), os.listdir("inbox")

    flow = cached_flow(slow)
    assert (flow.run().result, note_of(flow.run())) == (("made", []), "cached")
    write("default", "edited")
    assert flow.run().result == ("edited", [])
    write("inbox/new", "")
    assert flow.run().result == ("edited", ["new"])


@dataclass
class Part:
    numbers: np.ndarray
    table: pd.DataFrame


def test_data_of_every_kind_comes_back_from_json():
    def slow(ctx):
        return {1: Part(np.eye(2, dtype="f4"), pd.DataFrame({"at": pd.to_datetime(["2024-01-02"])})), "b": {b"x"}}

    first = cached_flow(slow, recording="calls.jsonl").run(1).result
    again = cached_flow(copy_of(slow), recording="calls.jsonl").run(1)
    assert note_of(again) == "cached" and again.result["b"] == {b"x"} and again.result[1].numbers.dtype == "f4"
    pd.testing.assert_frame_equal(again.result[1].table, first[1].table)


def copy_of(function):
    """As after a restart: no result is held in memory for it."""
    return type(function)(function.__code__, function.__globals__, closure=function.__closure__)


def test_what_cannot_be_cached_is_refused_by_name(server):
    with pytest.raises(StepError, match="'slow' is cached, but its result holds a generator, which is not data"):
        cached_flow(lambda ctx: [(n for n in ())]).run()
    with pytest.raises(StepError, match="holds a key"):
        cached_flow(lambda ctx: KEY).run()
    with pytest.raises(UsageError, match="is an effect, so it cannot be cached"):
        Flow().step(lambda ctx: 1, name="pay", cache=True, effect=True)
    with pytest.raises(UsageError, match="no Python step"):
        Flow().prompt("say", "Hello", cache=True)


def test_an_object_that_cannot_be_compared_is_never_taken_for_another():
    def flow_with(source):
        return cached_flow(lambda ctx: source.gi_frame.f_locals[".0"].__length_hint__())

    short = flow_with(n for n in range(1))
    assert "kept until a restart, since it reaches a generator" in note_of(short.run())
    assert (note_of(short.run()), flow_with(n for n in range(2)).run().result) == ("cached", 2)


def test_a_result_is_for_its_provider_and_none_is_kept_after_a_failed_call_or_an_effect(server):
    def slow(ctx):
        try:
            return ctx.llm.ask("Hello")
        except Exception:
            return "failed"

    @tool(effect=True)
    def pay() -> int:
        return 1

    server.say(status(400), "one", "two")
    flow = cached_flow(slow)
    specs = ["none", "openai:gpt-4o", "openai:gpt-4o", "openai:gpt-4o-mini", "openai:gpt-4o"]
    runs = [flow.run(provider=spec) for spec in specs]
    assert [ctx.result for ctx in runs] == [None, "failed", "one", "two", "one"] and note_of(runs[-1]) == "cached"
    assert note_of(cached_flow(lambda ctx: pay()).run()) == "not kept, since it performed an effect"


def test_votes_stay_votes_when_some_are_cached(server):
    server.say("a", "b", "c", "d", "e")
    flow = Flow(provider="openai:gpt-4o", recording="calls.db")
    flow.step(lambda ctx: ctx.llm.ask("Vote"), name="votes", each=lambda ctx: ["x"] * ctx.input, cache=True)
    flow.prompt("last", "Vote")
    first, again, more = flow.run(2), flow.run(2), flow.run(4)
    assert note_of(again, 0) == "cached" and dict(first.results) == dict(again.results)
    assert sorted([*more["votes"], more["last"]]) == list("abcde")


def test_map_skips_the_rows_that_it_has_seen_and_runs_the_others_side_by_side():
    meet, seen = [threading.Barrier(3, timeout=20).wait], []

    def slow(ctx):
        seen.append(number := ctx.input)
        return [number, number < 3 and meet[0]() * 0]

    flow = cached_flow(slow)
    flow.step(lambda ctx: ctx["slow"].append("mine"), name="changes")
    flow.map(range(3))
    batch = flow.map(range(4))
    assert sorted(seen) == [0, 1, 2, 3] and batch[1]["slow"] == [1, 0]


@pytest.mark.parametrize("recording", ["calls.db", False])
def test_an_index_is_built_once_for_all_threads_and_shared_unchanged(recording):
    builds, seen = [], []
    flow = Flow(recording=recording)
    flow.step(lambda ctx: [f"chunk {n}" for n in range(500)], name="chunks")

    @flow.step(cache=True)
    def index(ctx):
        builds.append(1)
        time.sleep(0.05)
        return {"chunks": ctx["chunks"], "vectors": np.ones((500, 4)), "table": pd.DataFrame({"n": range(500)})}

    @flow.step
    def answer(ctx):
        index = ctx["index"]
        seen.append((index["chunks"], index["vectors"], list(index["table"])))
        index["table"]["score"] = ctx.input
        assert index["chunks"].pop() == "chunk 499"
        with pytest.raises(ValueError, match="read-only"):
            index["vectors"][0] = 0
        copy.deepcopy(index)["chunks"].clear()
        return index["chunks"][:1]

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(flow.run, range(6)))
    batch = flow.map(range(6))
    assert len(builds) == 1 and batch.frame.flow_error.isna().all() and len(seen) == 12
    for chunks, vectors, columns in seen:
        assert (len(chunks), columns) == (499, ["n"]) and np.shares_memory(vectors, batch[3]["index"]["vectors"])


CELLS = [
    "%flow provider openai:gpt-4o-mini\n%flow input 'b'",
    "import numpy as np\nfrom pathlib import Path\nfrom pydantic import BaseModel",
    "class Chunk(BaseModel):\n    text: str\n\ndef chunks():\n    return Path('docs.txt').read_text().split()",
    "%%flowstep sum --cache\ntexts = chunks()\n[Chunk(text=text) for text in texts], np.array(ctx.llm.embed(texts))",
    "%%flowstep answer --cache\nctx.llm.ask(ctx['sum'][0][0].text + ctx.input)",
]


def test_a_notebook_skips_it_after_a_restart_as_does_its_exported_module(nb, server):
    write("docs.txt", " ".join(f"word{n}" for n in range(50)))
    nb.run(*CELLS)
    assert nb.notes == {}
    nb.run("%reset -f", *CELLS)
    assert nb.notes == {"sum": "cached", "answer": "cached"}
    nb.run("%flow export answering.py --tests")
    code = "from answering import flow; print(*flow.run('b', recording='.flownb/recording.db').to_frame().note)"
    assert subprocess.check_output([sys.executable, "-c", code]).split() == [b"cached", b"cached"]
    assert server.count == 2

    write("docs.txt", "word1 other")
    assert nb.notes["sum"] == "docs.txt changed"
    nb.run("%flow run", CELLS[3].replace("--cache", "--cache --fresh"))
    assert [request.body["input"] for request in server.requests[2::2]] == [["other"], ["word1", "other"]]


def test_a_slow_cell_suggests_it_once(nb, monkeypatch):
    monkeypatch.setattr("flownb.notebook.magics.hints.SLOW", 0)
    assert "--cache" not in nb.run("%%flowstep pay --effect\n1").text
    assert ["--cache" in nb.run(f"%%flowstep slow\n{n}").text for n in range(2)] == [True, False]


def test_sessions_share_an_index_and_do_not_store_it(server):
    builds = []
    flow = Flow("chat", provider="openai:gpt-4o")
    flow.step(lambda ctx: ["a", "b"], name="chunks")
    flow.step(lambda ctx: builds.append(1) or np.ones((len(ctx["chunks"]), 500)), name="index", cache=True)
    flow.chat("talk", "Answer from {{ index.shape[1] }}")
    engine = FlowEngine(flow)
    turns = [engine.run("chat", "Again", session_id=engine.run("chat", "Hi").session_id) for _ in range(2)]
    assert builds == [1] and np.shares_memory(turns[0].context["index"], turns[1].context["index"])
    assert server.requests[-1].body["messages"][0]["content"].startswith("Answer from 500")
    assert engine.session(turns[0].session_id).results == turns[0].context.to_dict() == {"chunks": ["a", "b"]}


def test_the_command_shows_results_and_prunes_the_old_ones(capsys):
    flow = cached_flow(lambda ctx: ctx.input * 2)
    flow.run(1)
    time.sleep(0.01)
    between = time.time()
    flow.run(2)
    main(["recording", "show", "calls.db"])
    assert "0 calls, 2 cached results" in capsys.readouterr().out
    assert prune(Recording("calls.db").open(), between) == (0, 0, 1)
    assert [note_of(flow.run(number)) for number in (2, 1)] == ["cached", ""]
    main(["recording", "prune", "calls.db", "--older-than", "0d"])
    assert "Deleted 0 calls, 2 cached results" in capsys.readouterr().out


def test_neither_an_effect_nor_a_batchs_summary_goes_through_an_index_for_each_row():
    dumps = []

    class Index(BaseModel):
        text: Annotated[str, PlainSerializer(lambda text: dumps.append(1) or text)]

    flow = Flow(recording="calls.db")
    flow.step(lambda ctx: Index(text="word " * 1000), name="index", cache=True)
    flow.step(lambda ctx: len(ctx["index"].text), name="send", effect=True)
    assert "30 ok" in repr(flow.map(range(30))) and len(dumps) == 1


def test_a_diff_lists_the_rows_that_a_new_index_has_changed():
    flow = Flow(recording="calls.db")
    flow.step(lambda ctx: [ctx.config["first"], *range(1000)], name="index", cache=True)
    flow.step(lambda ctx: ctx["index"][ctx.input], name="hit")
    before, after = (flow.map(range(3), config={"first": first}) for first in "ab")
    assert after.diff(before).to_numpy().tolist() == [[0, "hit", "a", "b"]]
