import errno
import fcntl
import gc
import json
import os
import pickle
import resource
import shutil
import signal
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path, PureWindowsPath

import pytest

from flownb import Flow, FlowEngine, FlownbError, Recording, StepError
from tests.recording.forks import Fork, append, lines_of

NOBODY = 65534


@pytest.fixture
def flow(server):
    flow = Flow(provider=server.provider())
    flow.prompt("reply", "{{ input }}", fallback=lambda ctx: "hidden")
    return flow


def record(flow, path, *inputs):
    """Leaves a recording that no process has open."""
    for text in inputs:
        flow.run(text, recording=path)
    gc.collect()


def sql(path, statement, *values):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(statement, values)


def set_answers(path, answer):
    if path.suffix == ".db":
        return sql(path, "UPDATE records SET answer = ?", json.dumps(answer))
    header, *lines = map(json.loads, path.read_text().splitlines())
    return path.write_text(
        "".join(f"{json.dumps(one)}\n" for one in [header, *(line | {"answer": answer} for line in lines)])
    )


def refused(flow, path, message):
    before = path.read_bytes()
    with pytest.raises(FlownbError, match=message) as caught:
        flow.run("a", recording=path)
    assert not isinstance(caught.value, StepError)
    assert path.name in str(caught.value)
    del caught
    gc.collect()
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_text("Dear Ada,\nthese are my notes.\n"),
        lambda path: path.write_text('{"flownb": "something else"}\n'),
        lambda path: path.write_text('{"text": "a data set"}'),
        lambda path: os.truncate(path, 0),
        lambda path: os.truncate(path, 1),
        lambda path: path.write_bytes(path.read_bytes()[:20]),
        lambda path: path.write_bytes(path.read_bytes()[:100] + b"\xff" * 20_000 + b"\n"),
        lambda path: set_answers(path, [1]),
        lambda path: set_answers(path, {"text": 1, "seconds": 0}),
        lambda path: set_answers(path, {"text": "a", "seconds": 0, "tool_calls": [1]}),
    ],
)
def test_a_damaged_recording_is_refused_and_left_as_it_was(server, flow, path, damage):
    record(flow, path, "a")
    damage(path)
    refused(flow, path, "damaged or is not a flownb recording")
    assert server.count == 1


def test_another_programs_database_is_left_alone(flow):
    sql("shop.db", "CREATE TABLE orders (id)")
    refused(flow, Path("shop.db"), "another program's database")


def test_a_newer_recording_is_refused_and_left_as_it_was(flow, path):
    record(flow, path, "a")
    if path.suffix == ".db":
        sql(path, "PRAGMA user_version = 2")
    else:
        path.write_text(path.read_text().replace('"version":1', '"version":2'))
    refused(flow, path, r"newer flownb \(format version 2.*Upgrade")


def test_a_folder_or_a_value_is_no_recording(flow):
    for wrong, message in [(".", "is a folder"), (":memory:", "is a file"), (True, "takes a Recording, a path or")]:
        with pytest.raises(ValueError, match=message):
            flow.run("a", recording=wrong)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text + text.splitlines()[1][:40],
        lambda text: text.rstrip("\n"),
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text + text,
    ],
    ids=["a torn last line", "no last line break", "saved on Windows", "two joined"],
)
@pytest.mark.filterwarnings("ignore:.*middle of line 3")
def test_json_lines_survive_what_happens_to_text_files(server, flow, change):
    record(flow, "first.jsonl", "a")
    Path("r.jsonl").write_bytes(change(Path("first.jsonl").read_text()).encode())
    record(flow, "r.jsonl", "a", "b")
    record(flow, Recording(shutil.copy("r.jsonl", "copy.jsonl"), mode="replay"), "a", "b")
    assert server.prompts == ["a", "b"]


def test_json_lines_that_are_cut_in_a_line_give_a_warning(server, flow):
    record(flow, "r.jsonl", "a", "b")
    os.truncate("r.jsonl", os.path.getsize("r.jsonl") - 30)
    with pytest.warns(UserWarning, match="r.jsonl ends in the middle of line 3"):
        record(flow, "r.jsonl", "a", "b")
    assert server.prompts == ["a", "b", "b"]


def test_json_lines_are_parsed_once_unless_they_are_edited(flow, monkeypatch):
    recording, parsed, parse = Recording("r.jsonl"), [], json.loads
    record(flow, recording, *"abc")
    assert Fork(lambda: flow.run("d", recording="r.jsonl").result).result() == "echo: d"
    monkeypatch.setattr(json, "loads", lambda text, **options: parsed.append(text) or parse(text, **options))
    assert flow.run("d", recording=recording).calls()[0].replayed
    assert len(parsed) == 1

    Path("r.jsonl").write_text(Path("r.jsonl").read_text().replace("echo: a", "A longer answer"))
    assert flow.run("a", recording=recording).result == "A longer answer"


def test_an_empty_file_that_flownb_never_wrote_to_becomes_a_recording(server, flow, path):
    path.touch()
    record(flow, path, "a", "a")
    path.unlink()
    record(flow, path, "a", "a")
    assert server.count == 2


@pytest.mark.parametrize("remove", [lambda path: shutil.rmtree(path.parent), Path.unlink], ids=["folder", "file"])
def test_a_batch_stops_when_its_recording_is_deleted_and_the_next_starts_another(server, flow, path, remove):
    path = ".flownb" / path
    flow.step(lambda ctx: ctx.input == 2 and server.count == 3 and remove(path), name="remove")
    stopped = flow.map(range(8), recording=path, concurrency=1)
    assert "deleted or replaced while in use" in stopped.stopped and server.count <= 4

    assert flow.map(range(8), recording=path).stopped is None
    assert flow.map(range(8), recording=path).usage.replayed == 8


def test_someone_elses_recording_runs_no_code(flow, path):
    class Touch:
        def __reduce__(self):
            return open, ("touched", "w")

    source = "open('touched', 'w')"
    texts = [pickle.dumps(Touch(), 0).decode(), f"!!python/object/apply:eval [{source!r}]", "{{ %s }}" % source, source]  # noqa: UP031
    flow.step(lambda ctx: None, name="pay", effect=True)
    flow.step(lambda ctx: ctx.llm.ask(str(ctx["reply"]), provider="none"), name="after")
    record(flow, path, "a")
    for text in texts:
        value = {"py/reduce": text, "__class__": "os.system"}
        set_answers(path, {"text": text, "seconds": 0, "state": "done", "value": value, "code": text, "type": text})
        assert list(flow.run("a", recording=path).results.values()) == [text, value, None]
        gc.collect()
    assert not Path("touched").exists()


@pytest.mark.parametrize(
    ("folder_mode", "file_mode"), [(0o555, 0o444), (0o555, 0o666), (0o777, 0o444)], ids=["both", "folder", "file"]
)
def test_a_read_only_recording_replays_and_pays_for_nothing_new(server, flow, path, folder_mode, file_mode):
    def run(text, name):
        if os.getuid() == 0:  # root may write anything
            os.setuid(NOBODY)
        return flow.run(text, recording=folder / name).result

    with tempfile.TemporaryDirectory() as name:  # pytest's own folders are closed to other users
        folder = Path(name)
        record(flow, folder / path, "a")
        before = (folder / path).read_bytes()
        for file in folder.iterdir():
            file.chmod(file_mode)
        folder.chmod(folder_mode)
        assert Fork(run, "a", path).result() == "echo: a"
        assert "read-only" in Fork(run, "b", path).result()
        if folder_mode == 0o555:
            assert "cannot be used: Permission denied" in Fork(run, "b", f"new{path.suffix}").result()
        assert (server.count, (folder / path).read_bytes()) == (1, before)


class TestAFullDisk:
    @staticmethod
    def limit_files(size):
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))

    def test_it_stops_the_run_and_leaves_the_file_as_it_was(self, server, flow, path):
        record(flow, path, "a")
        before = path.read_bytes()
        outcome = Fork(lambda: self.limit_files(40_000) or flow.run("b" * 50_000, recording=path)).result()
        assert "If the disk is full" in outcome
        assert path.read_bytes() == before
        assert (flow.run("a", recording=path).result, server.count) == ("echo: a", 2)

    def test_nothing_more_is_paid_and_the_answer_is_written_once_there_is_room(self, server, flow, path):
        def work():
            recording, room = Recording(path), resource.getrlimit(resource.RLIMIT_FSIZE)[0]
            self.limit_files(40_000)
            for letter in "bc":
                with pytest.raises(FlownbError, match="If the disk is full"):
                    flow.run(letter * 50_000, recording=recording)
            self.limit_files(room)
            return flow.run("b" * 50_000, recording=recording).calls()[0].replayed

        record(flow, path, "a")
        assert (Fork(work).result(), server.count) == (True, 2)

    def test_an_effect_does_not_start_unless_its_intent_is_written(self, path):
        flow = Flow()
        flow.step(lambda ctx: append("paid", ctx.input), name="pay", effect=True)

        def work():
            held = flow.run("a", recording=path)
            self.limit_files(500)
            return held and flow.run("b", recording=path)

        assert Fork(work).result().startswith("RecordingError")
        assert lines_of("paid") == ["a"]
        flow.run("b", recording=path)
        assert lines_of("paid") == ["a", "b"]


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.EOPNOTSUPP], ids=["nfs", "dbfs"])
def test_a_disk_without_locks_is_named_before_a_call_is_paid(server, flow, path, monkeypatch, number):
    def refuse(*arguments):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "lockf", refuse)
    with pytest.raises(FlownbError, match=r"lacks the file locks.* DBFS, choose a path on this machine's own disk"):
        flow.run("a", recording=path)
    assert server.count == 0


def test_a_unc_path_is_not_taken_for_damage(server, flow, monkeypatch):
    # SQLite refuses this address as it reads it, and contacts nobody.
    monkeypatch.setattr(Path, "as_uri", lambda path: PureWindowsPath(r"\\server\share", path.name).as_uri())
    for use in (lambda: flow.run("a", recording="r.db"), lambda: FlowEngine([flow], store="s.db")):
        with pytest.raises(FlownbError, match=r"lacks the file locks.* UNC path"):
            use()
    assert server.count == 0
