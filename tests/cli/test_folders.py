"""A command or a script that runs from another folder repeats no effect."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from flownb.cli import main
from flownb.recording.effects.folders import RelativeFile
from tests.recording.forks import lines_of
from tests.support.served import COMMAND, Served

MODULE = """
from flownb import Flow

def mail(ctx):
    with open({mails!r}, "a") as file:
        print(ctx.input, file=file)

flow = Flow("shop", recording={recording!r})
flow.step(mail, effect={effect})
if __name__ == "__main__":
    flow.map(["a", "b"])
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in ("code", "one", "two"):
        (tmp_path / name).mkdir()
    (tmp_path / "in.csv").write_text("id,n\na,1\nb,2\n")

    class Project:
        module = tmp_path / "code" / "shop.py"

        def write(self, recording=None, effect=True):
            self.module.write_text(MODULE.format(mails=str(tmp_path / "mails"), recording=recording, effect=effect))

        def run(self, folder, command="map", *flags):
            monkeypatch.chdir(tmp_path / folder)
            given = ["../in.csv", "-o", "out.csv", "--column", "id"] if command == "map" else ["a"]
            return main([command, str(self.module), *given, *flags])

        def mails(self):
            return sorted(lines_of(tmp_path / "mails"))

    Project().write()
    return Project()


@pytest.mark.parametrize(("first", "second"), [("code", "one"), ("one", "code"), ("one", "two")])
@pytest.mark.parametrize(
    ("command", "in_module", "flags"),
    [("map", None, []), ("map", "r.db", []), ("run", "r.jsonl", []), ("run", None, ["--recording", "r.db"])],
)
def test_another_folder_is_refused_until_the_recording_is_named(
    project, tmp_path, capsys, first, second, command, in_module, flags
):
    project.write(in_module)
    assert project.run(first, command, *flags) == 0
    mails, used = project.mails(), tmp_path / first / (in_module or (flags and flags[1]) or ".flownb/recording.db")
    assert project.run(second, command, *flags) == 3
    said = capsys.readouterr().err
    assert str(used) in said and "--recording" in said
    assert project.run(second, command, "--recording", str(used)) == project.run(first, command, *flags) == 0
    assert project.mails() == mails != []


def test_a_recording_that_was_never_noted_counts_once_it_is_used(project, tmp_path):
    assert project.run("one", "map", "--recording", str(tmp_path / "one/.flownb/recording.db")) == 0
    assert (project.run("one"), project.run("two"), project.mails()) == (0, 3, ["a", "b"])


def test_a_full_path_or_a_deleted_recording_starts_afresh(project, tmp_path):
    assert project.run("one") == project.run("two", "map", "--recording", str(tmp_path / "two/own.db")) == 0
    shutil.rmtree(tmp_path / "one/.flownb")
    assert (project.run("two"), project.mails()) == (0, list("aaabbb"))


def test_a_flow_without_effects_runs_anywhere_and_leaves_no_note(project, tmp_path):
    project.write(effect=False)
    assert (project.run("one"), project.run("two"), (tmp_path / "code/.flownb").exists()) == (0, 0, False)


def test_where_no_note_can_be_written_a_full_path_is_asked_for(project, tmp_path, capsys):
    (tmp_path / "code/.flownb").touch()
    assert (project.run("one"), project.mails()) == (3, [])
    assert "a full path" in capsys.readouterr().err


def test_a_script_that_maps_repeats_nothing_from_another_folder(project):
    runs = [subprocess.run([sys.executable, project.module], cwd=one, capture_output=True) for one in ("one", "two")]
    assert (runs[0].returncode, project.mails()) == (0, ["a", "b"])
    assert b"`recording=`" in runs[1].stderr


def test_a_server_does_not_start_on_another_folders_default_store(project, tmp_path):
    with Served(project.module) as served:
        assert served.request("POST", "/flows/shop/run", {"input": "a"}, {"Idempotency-Key": "k"}).status == 200
    second = subprocess.run([*COMMAND, project.module, "--port=0"], cwd="two", capture_output=True, timeout=60)
    assert second.returncode == 3
    assert f"{Path(tmp_path, '.flownb/sessions.db')}".encode() in second.stderr and b"--store" in second.stderr


def test_the_other_folders_are_checked_once_a_run(project, tmp_path, monkeypatch):
    checked = []
    check = RelativeFile.check
    monkeypatch.setattr(RelativeFile, "check", lambda self, flow: checked.append(flow) or check(self, flow))
    project.module.write_text(
        "from flownb import Flow\n"
        "flow = Flow('shop', recording='r.db')\n"
        "flow.step(lambda ctx: 1, name='first', effect=True)\n"
        "flow.step(lambda ctx: ctx.item, name='many', effect=True, each=lambda ctx: range(5))\n"
    )
    assert [project.run("one", "run") for _ in range(2)] == [0, 0]
    assert checked == ["shop", "shop"]
