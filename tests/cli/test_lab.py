import json
import subprocess
import sys
import time
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from flownb.cli import main
from tests.support.real import ROOT, free_port


def test_it_serves_a_copy_of_the_tutorials_and_keeps_changes_to_it(tmp_path, monkeypatch):
    for name in ("CONFIG_DIR", "DATA_DIR", "RUNTIME_DIR"):
        monkeypatch.setenv(f"JUPYTER_{name}", str(tmp_path / name))
    monkeypatch.setenv("JUPYTER_TOKEN", "for-this-test")
    Path("mine").mkdir()
    Path("mine/01_first_flow.ipynb").write_text("changed")
    port, deadline = free_port(), time.monotonic() + 120
    command = [Path(sys.executable).with_name("flownb"), "lab", "mine", "--no-browser", "--port", str(port)]
    command += ["--ip", "127.0.0.1", "--allow-root"]
    with Path("log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as lab:
        try:
            while not (listed := contents(port)):
                assert lab.poll() is None and time.monotonic() < deadline, Path("log").read_text()
                time.sleep(0.2)
        finally:
            lab.kill()
    assert listed >= {"02_calls.jsonl", *(path.name for path in (ROOT / "notebooks").glob("0*.ipynb"))}
    assert Path("mine/01_first_flow.ipynb").read_text() == "changed"


def contents(port):
    try:
        with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/api/contents?token=for-this-test") as reply:
            return {one["name"] for one in json.load(reply)["content"]}
    except OSError:
        return None


def test_without_jupyterlab_it_gives_the_install_line(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "jupyterlab", None)
    assert main(["lab"]) == 2
    assert 'pip install ".[lab]"' in capsys.readouterr().err and not Path("flownb-tutorials").exists()


def test_a_folder_that_cannot_be_made_is_explained(capsys):
    Path("file").touch()
    assert main(["lab", "file"]) == 2
    assert "cannot be copied to file" in capsys.readouterr().err
