"""Two processes, and their threads, write one recording."""

import fcntl
import sqlite3
import subprocess
import sys
import time
import zlib
from contextlib import closing
from pathlib import Path
from threading import Thread

import pytest

from flownb import Flow, FlownbError
from flownb.core.system import locks
from tests.recording.forks import Fork, append, lines_of


def paying():
    flow = Flow("shop")
    flow.step(lambda ctx: append("paid", str(ctx.input)), name="pay", effect=True)
    return flow


@pytest.mark.parametrize("path", ["calls.db", "calls.jsonl"])
@pytest.mark.parametrize("system", ["posix", "windows"])
def test_two_processes_perform_each_effect_once_and_leave_a_whole_file(path, system, monkeypatch):
    if system == "windows":
        monkeypatch.setattr(locks, "_LockedBytes", locks._LockFiles)

    def work():
        return int(paying().map(range(40), recording=path, concurrency=8).frame.flow_error.count())

    assert [fork.result() for fork in [Fork(work), Fork(work)]] == [0, 0]
    assert work() == 0
    assert sorted(map(int, lines_of("paid"))) == list(range(40))


def test_no_write_or_checkpoint_happens_while_another_process_writes():
    flow = paying()
    flow.run(1, recording="calls.db")
    hold = (
        "import fcntl, sys; file = open('calls.db-lock', 'a');"
        f"fcntl.lockf(file, {fcntl.LOCK_EX}, 1, {zlib.crc32(b'write')}); print(flush=True); sys.stdin.read()"
    )
    with subprocess.Popen([sys.executable, "-c", hold], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        (second := Thread(target=flow.run, args=(2,), kwargs={"recording": "calls.db"})).start()
        time.sleep(0.3)
        with closing(sqlite3.connect("calls.db")) as db:
            assert db.execute("SELECT count(*) FROM records WHERE key LIKE 'effect:%'").fetchone() == (1,)
    second.join()
    assert lines_of("paid") == ["1", "2"]


def test_merge_markers_are_named_and_removing_them_keeps_both_sides():
    flow = paying()
    flow.map([1, 2], recording="calls.jsonl", concurrency=1)
    header, *records = Path("calls.jsonl").read_text().splitlines(keepends=True)
    Path("merged.jsonl").write_text("".join([header, "<<<<<<< HEAD\n", *records[:2], "=======\n", *records[2:]]))
    with pytest.raises(FlownbError, match=r"line 2 is one of git's merge markers.*merge=union"):
        flow.run(1, recording="merged.jsonl")
    Path("merged.jsonl").write_text("".join([header, *records]))
    flow.map([1, 2], recording="merged.jsonl")
    assert lines_of("paid") == ["1", "2"]
