"""Two people share a notebook, its labels and its calls through git, as docs/recipes/two-people.md says."""

import json
import re
import subprocess
from contextlib import chdir, contextmanager
from pathlib import Path

import pytest

from flownb import Flow, NotDone, StepError
from tests.support.notebook import new_shell
from tests.support.pages import DOCS

CELLS = [
    "%flow use desk\n%flow recording calls.jsonl\n%flow provider openai:gpt-4o-mini",
    "%flow input 'one'\n%flow examples ['one', 'two']",
    "%%flowstep reply --prompt\nAnswer {{ input }}",
    "%%flowstep sent --effect\nwith open('../sent.txt', 'a') as file:\n    print(ctx.input, file=file)",
    "%flow recording --save calls.jsonl",
]


def git(folder, *arguments):
    settings = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    done = subprocess.run(["git", "-C", folder, *settings, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def commit(folder):
    git(folder, "add", "--all")
    git(folder, "commit", "--message", "Work")


@contextmanager
def after_run_all(folder, *, has_extension=True):
    """A new kernel. Only flownb's JupyterLab extension tells it the notebook's name."""
    with chdir(folder), new_shell() as notebook:
        cells = [[f"cell-{number}", "code", text] for number, text in enumerate(CELLS)]
        page = {"version": 1, "path": str(Path("desk.ipynb").resolve()), "cells": cells} if has_extension else None
        for id, _, text in cells:
            output = notebook.execute(text, id, [], page)
            assert output.error is None, output.message
        yield notebook


def test_a_clone_pays_nothing_and_both_peoples_work_merges(server):
    git(".", "init", "first")
    recipe = (DOCS / "recipes" / "two-people.md").read_text()
    Path("first/.gitattributes").write_text(re.search(r'title=".gitattributes"\n([^`]*)', recipe)[1])
    cells = [{"id": f"cell-{number}", "cell_type": "code", "source": text} for number, text in enumerate(CELLS)]
    Path("first/desk.ipynb").write_text(json.dumps({"cells": cells}))
    with after_run_all("first") as notebook:
        notebook.run("%flow label 0 reply")
    commit("first")
    git(".", "clone", "first", "second")

    for has_extension in (True, False):
        with after_run_all("second", has_extension=has_extension):
            assert (server.count, git(".", "status", "--short")) == (2, "")

    for person in ("first", "second"):
        with after_run_all(person) as notebook:
            notebook.run(f"%flow input {person!r}", f"%flow examples [{person!r}]", "%flow run", "%flow label 0 reply")
            notebook.run(CELLS[-1])
        commit(person)
    git("second", "pull", "--no-rebase", "--no-edit")
    with after_run_all("first") as notebook:  # a running kernel reads what is pulled
        git(".", "pull", "--ff-only", "../second")
        notebook.run("%flow input 'second'", "%flow run")

    for person in ("first", "second"):
        with after_run_all(person) as notebook:
            notebook.run("%flow input 'first'", "%flow run", "%flow input 'second'", "%flow run")
            notebook.run("%flow examples ['one', 'first', 'second']")
            assert "3 of 3 right" in notebook.run(CELLS[2]).text
        assert git(person, "status", "--short") == ""
        assert git(person, "ls-files").split() == [".gitattributes", "calls.jsonl", "desk.ipynb", "desk.labels.jsonl"]
    assert (server.count, Path("sent.txt").read_text().split()) == (4, ["one", "first", "second"])


def test_saving_keeps_the_lines_that_the_file_has(server):
    saved = []
    for name in ("first", "second", "second"):
        with new_shell() as notebook:
            notebook.run("%flow provider openai:gpt-4o-mini", f"%%flowstep reply --prompt\n{name}", CELLS[-1])
        saved.append(Path("calls.jsonl").read_text().splitlines())
    assert saved[2] == saved[1] == [*saved[0], saved[1][-1]]


def test_an_effect_that_did_not_happen_leaves_the_file_as_it_was():
    def send(ctx):
        if ctx.input == "nobody":
            raise NotDone("No such address.")

    flow = Flow(recording="calls.jsonl")
    flow.step(send, effect=True)
    flow.run("somebody")
    before = Path("calls.jsonl").read_bytes()
    with pytest.raises(StepError):
        flow.run("nobody")
    assert Path("calls.jsonl").read_bytes() == before
