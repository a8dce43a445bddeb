"""Where a step goes when cells are run again, renamed, moved and deleted."""

import os

import nbformat


def step(name, body="1"):
    return f"%%flowstep {name}\n{body}"


def run_all(nb, **cells):
    for id, name in cells.items():
        nb.run(step(name), id=id)


def save(nb, path, **cells):
    saved = [nbformat.v4.new_code_cell(step(name), id=id) for id, name in cells.items()]
    before = path.stat().st_mtime_ns if path.exists() else 0
    nbformat.write(nbformat.v4.new_notebook(cells=saved), path)
    os.utime(path, ns=(before + 10**9,) * 2)
    nb.shell.user_ns["__session__"] = str(path)


def test_a_cell_run_again_replaces_its_step_in_place(nb):
    nb.run(step("a"), step("b"), step("a", "2"), step("c --after a"))
    assert nb.values == {"a": 2, "c": 1, "b": 1}
    assert nb.value("flow.steps") == ["a", "c", "b"]


def test_a_step_sees_only_the_results_before_it(nb):
    nb.run(step("a"), step("b"), step("a", "list(ctx.results)"))
    assert nb.values["a"] == []


def test_renaming_and_deleting_as_jupyterlab_reports_them(kernel):
    run_all(kernel, c1="a", c2="b", c3="c")
    kernel.run(step("renamed"), id="c1")
    assert kernel.value("flow.steps") == ["renamed", "b", "c"]
    kernel.run("pass", deleted=["c2"])
    assert (kernel.statuses["b"], kernel.notes) == ("orphaned", {"b": "its cell was deleted"})
    kernel.run(step("b"), id="pasted")
    assert list(kernel.statuses.items()) == [("renamed", "ok"), ("c", "ok"), ("b", "ok")]


def test_renaming_as_colab_reports_it(kernel):
    def run(cell, id):
        assert kernel.finish(kernel.start(cell, metadata={"colab": {"cell_id": id}})).error is None

    run(step("a"), "c1")
    run(f"%%capture\n{step('b')}", "c2")
    run(step("renamed"), "c1")
    assert list(kernel.statuses.items()) == [("renamed", "ok"), ("b", "ok")]
    run("x = 1", "c2")
    assert kernel.notes == {"b": "its cell no longer defines it"}


def test_a_cell_that_becomes_plain_python_orphans_its_step(nb):
    run_all(nb, c1="a")
    nb.run("x = 1", id="c1")
    assert nb.statuses == {"a": "orphaned"}
    nb.run("%flow drop a")
    assert nb.statuses == {}


def test_a_decorated_function_renamed_leaves_no_ghost(nb):
    cell = "@flowstep\ndef {}(ctx): return 1\n@flowstep\ndef {}(ctx): return 2"
    nb.run("from flownb.notebook import flowstep")
    nb.run(cell.format("a", "b"), id="c1")
    run_all(nb, c2="c")
    nb.run(cell.format("first", "b"), id="c1")
    assert nb.value("flow.steps, list(ctx.results)") == (["first", "b", "c"],) * 2


def test_a_step_stays_in_the_flow_where_it_first_ran(nb):
    nb.run("%flow use one")
    run_all(nb, c1="a")
    nb.run("%flow use two")
    nb.run(step("a", "2"), id="c1")
    assert nb.value("one.run().result, two.steps") == (2, [])


def test_a_copied_cell_says_that_it_replaces_the_original(nb):
    run_all(nb, c1="a")
    assert "another cell" in nb.run(step("a"), id="copy").text


def test_the_saved_order_is_adopted_with_a_note(nb, tmp_path):
    run_all(nb, c1="a", c3="c")
    save(nb, tmp_path / "n.ipynb", c1="a", c2="b", c3="c")
    output = nb.run(step("b", "list(ctx.results)"), id="c2")
    assert "saved notebook: a → b → c" in output.text
    assert nb.values["b"] == ["a"]
    assert "saved notebook" not in nb.run(step("b"), id="c2").text

    save(nb, tmp_path / "n.ipynb", c3="c", c1="a", c2="b")
    nb.run(step("unsaved"), id="c4")
    assert nb.value("flow.steps") == ["c", "a", "b", "unsaved"]


def test_a_step_placed_by_hand_stays_there(nb, tmp_path):
    save(nb, tmp_path / "n.ipynb", c1="a", c2="b", c3="c")
    run_all(nb, c1="a", c2="b", c3="c")
    nb.run("%flow move a --after b\n%flow run")
    assert nb.value("flow.steps") == ["b", "a", "c"]


def test_a_half_written_file_changes_nothing(nb, tmp_path):
    save(nb, tmp_path / "n.ipynb", c2="b", c1="a")
    run_all(nb, c1="a", c2="b")
    (tmp_path / "n.ipynb").write_text('{"cells": [')
    assert "no longer saved" not in nb.run(step("c"), id="c3").text
    assert nb.value("flow.steps") == ["b", "a", "c"]


def test_a_cell_says_that_the_file_has_gone_or_is_another_notebook_now(nb, tmp_path):
    save(nb, tmp_path / "n.ipynb", c1="a", c2="b")
    run_all(nb, c1="a", c2="b")
    (tmp_path / "n.ipynb").unlink()
    assert "no longer saved as n.ipynb" in nb.run(step("a"), id="c1").text
    save(nb, tmp_path / "n.ipynb", x="b", y="a")
    assert "no longer saved as n.ipynb" in nb.run(step("c"), id="c3").text
    assert nb.value("flow.steps") == ["a", "b", "c"]


def test_a_step_that_no_cell_defined_keeps_its_place(nb):
    run_all(nb, c1="a")
    nb.value("flow.step(lambda ctx: 1, name='from_a_callback')")
    run_all(nb, c2="b", c1="a")
    assert nb.value("flow.steps") == ["a", "from_a_callback", "b"]
