import random
import subprocess
import sys
import threading

import pytest

SETUP = "from flownb import Goto\nROUNDS = 3", "%flow provider openai:gpt-4o-mini", "%flow input 'tea'"
DRAFT = "%%flowstep draft --prompt\n{% if review is defined %}Mend {{ review }}{% else %}On {{ input }}{% endif %}"
CRITIC = "%%flowstep critic --prompt\nJudge it"
REVIEW = "%%flowstep review\nGoto('draft', ctx['critic']) if ctx.round < ROUNDS else 'good'"
FINAL = "%%flowstep final\nctx['draft']"
ONE_EXAMPLE = "from flownb import Goto\nfrom flownb.notebook import examples_frame", "%flow examples [1]"


@pytest.fixture
def looped(nb, server):
    server.answer = lambda request: f"{request.prompt[:12]} #{server.count}"
    nb.run(*SETUP, "%%flowstep topic\nctx.input", DRAFT, CRITIC, REVIEW, FINAL)
    return nb


def test_the_cell_that_returns_a_goto_runs_the_loop_as_a_whole_run_would(looped, server):
    assert looped.values["final"] == "Mend Judge i #5"
    assert looped.notes == dict.fromkeys(["draft", "critic", "review"], "3 rounds")
    assert looped.column("calls") == {"topic": 0, "draft": 3, "critic": 3, "review": 0, "final": 0}
    values = looped.values
    assert looped.value("dict(flow.run('tea').results)") == values
    for again in (REVIEW, "%flow run"):
        looped.run(again)
        assert (looped.values, set(looped.statuses.values()), server.count) == (values, {"ok"}, 6)


@pytest.mark.parametrize("edit", ["ROUNDS = 2", "%flow input 'coffee'", CRITIC + "!", DRAFT, "%flow drop critic"])
def test_the_steps_of_a_loop_go_stale_together(looped, edit):
    looped.run(edit)
    statuses = looped.statuses
    assert statuses["review"] == statuses["final"] == "stale"
    assert statuses["draft"] == ("ok" if edit.startswith("%%") else "stale")  # a cell that has run is at round one


def test_after_any_edits_a_step_is_marked_or_equals_a_fresh_run(looped):
    chance = random.Random(0)
    outer = "%%flowstep outer\nGoto('critic') if ctx.round < 2 else ctx['review']"
    edits = [DRAFT, CRITIC, REVIEW, FINAL, outer, "ROUNDS = 1", "ROUNDS = 2", "%flow input 'milk'", "%flow input 'tea'"]
    for _ in range(40):
        looped.run(chance.choice(edits))
        if set(looped.statuses.values()) == {"ok"}:
            assert looped.value("dict(flow.run(ctx.input).results)") == looped.values


def test_a_loop_that_fails_in_a_later_round_runs_again_from_its_start(looped, server):
    failing = CRITIC + "{{ 1 / (2 - ctx.round) }}"
    looped.run(failing)
    assert "division by zero" in looped.fails(REVIEW).message
    assert [looped.statuses[step] for step in ("draft", "critic", "review")] == ["stale", "failed", "stale"]
    looped.run(CRITIC, FINAL)
    assert (looped.values["final"], set(looped.statuses.values())) == ("Mend Judge i #5", {"ok"})


def test_a_loop_with_parallel_steps_exports_with_tests_that_pass(looped, server):
    looped.run("%%flowstep a --prompt --rounds 3\nVote", "%%flowstep b --prompt --parallel\nVote")
    looped.run("%%flowstep c --parallel\nctx.llm.ask('Vote')", "%%flowstep d --prompt\nVote")
    assert len({looped.values[step] for step in "abcd"}) == 4
    looped.run("%flow export essay.py --tests")
    paid = server.count
    tested = subprocess.run([sys.executable, "-m", "pytest", "-q", "test_essay.py"], capture_output=True, text=True)
    assert (tested.returncode, server.count) == (0, paid), tested.stdout


def test_a_step_that_the_last_round_of_an_inner_loop_skipped_counts_its_rounds_as_in_a_run(nb):
    nb.run(*SETUP, "%%flowstep a\nctx.round", "%%flowstep b --when \"ctx['a'] % 2\"\nctx.round")
    nb.run(
        "%%flowstep inner\nGoto('a') if ctx.round == 1 else 0", "%%flowstep outer\nGoto('a') if ctx.round == 1 else 0"
    )
    assert nb.values == nb.value("dict(flow.run().results)") == {"a": 3, "b": 2, "inner": 0, "outer": 0}


def test_a_goto_to_no_step_is_pointed_out_until_that_step_is_written(nb):
    output = nb.run(*SETUP, "%%flowstep draft\n1", "%%flowstep review\nGoto('drat')")
    assert "which is no step yet" in output.text and "Did you mean 'draft'?" in output.text
    assert "no step yet" not in nb.run("%%flowstep drat\n2").text


def test_a_goto_into_the_midst_of_parallel_cells_is_refused_as_in_a_run(nb):
    nb.run(*SETUP, "%%flowstep jump\nGoto('two')", "%%flowstep one\n1")
    assert "Go to 'one' instead" in nb.fails("%%flowstep two --parallel\n2").message
    nb.run("%%flowstep jump\nGoto('one')", "%flow run")
    assert nb.values == {"jump": None, "one": 1, "two": 2}


def test_parallel_cells_do_not_see_each_other_and_run_again_together(nb, server):
    nb.run(*SETUP, "%%flowstep a --prompt\nA {{ input }}", "%%flowstep b --prompt --parallel\nB {{ input }}")
    assert "is parallel" in nb.fails("%%flowstep c --parallel\nctx['a']").message
    together = threading.Barrier(2)
    server.answer = lambda request: str(together.wait(20) < 2)
    nb.run("%flow drop c", "%flow run --fresh")
    assert nb.values == {"a": "True", "b": "True"}
    nb.run("%flow input 'milk'", "%%flowstep d\nctx['a'] + ctx['b']")
    assert (nb.values["d"], server.count) == ("TrueTrue", 6)


def test_run_until_leaves_the_later_steps_alone(looped):
    looped.run("%flow input 'milk'", "%flow run --until topic")
    assert (looped.statuses["topic"], looped.statuses["draft"]) == ("ok", "stale")


def test_a_goto_to_the_first_of_parallel_steps_runs_them_all(nb):
    again = "%%flowstep again\nGoto('a') if ctx.round < 2 else ctx['b']"
    nb.run("from flownb import Goto", "%%flowstep a\n1", "%%flowstep b --parallel\nctx.round", again)
    assert nb.values == {"a": 1, "b": 2, "again": 2}


def test_a_parallel_step_is_stale_once_it_starts_with_the_step_that_it_reads(nb):
    nb.run("%%flowstep a\n1", "%%flowstep b\n2", "%%flowstep c --parallel\nctx['a']", "%flow drop b")
    assert nb.notes == {"c": "the steps that it starts with changed"}


def test_a_loop_does_not_hide_a_step_that_fails_in_its_first_round(nb):
    nb.run("from flownb import Goto")
    nb.fails("%%flowstep a\nctx['again']")
    nb.run("%%flowstep again\nGoto('a', 1) if ctx.round < 2 else 2")
    assert nb.statuses == {"a": "stale", "again": "stale"}


def on_examples(nb, step):
    frame = nb.value("examples_frame()")
    return frame[frame["step"] == step]["value"].tolist()


def test_an_example_counts_the_rounds_of_a_skipped_step_as_the_input_does(nb):
    nb.run(*ONE_EXAMPLE)
    nb.run("%%flowstep a\nctx.round", "%%flowstep b --when \"ctx['a'] % 2\"\nctx.round")
    nb.run(*(f"%%flowstep {name}\nGoto('a') if ctx.round == 1 else 0" for name in ("inner", "outer")))
    assert on_examples(nb, "b") == [nb.values["b"]] == [2]


def test_a_loop_in_which_every_example_fails_runs_again_from_its_start(nb):
    nb.run(*ONE_EXAMPLE)
    nb.run("%%flowstep a\nctx.round", "%%flowstep b\n1 / (2 - ctx['a'])")
    nb.fails("%%flowstep again\nGoto('a') if ctx.round == 1 else 0")
    nb.run("%%flowstep again\n0")
    assert on_examples(nb, "a") == [nb.values["a"]] == [1]
    assert on_examples(nb, "again") == [0]


@pytest.mark.parametrize("seed", range(3))
def test_after_any_edits_the_input_and_an_equal_example_hold_what_a_run_gives(nb, seed):
    chance = random.Random(seed)
    bodies = {
        "a": ["\nctx.round", "\nctx.round * STEP", "\nGoto('c', 0) if ctx.round == 2 else ctx.round"],
        "b": ["\nctx.round", " --when \"ctx['a'] % 2\"\nctx.round"],
        "c": ["\nctx.round", "\nGoto('a') if ctx.round == 1 else ctx['a']", "\nGoto('b') if ctx.round < 3 else 0"],
        "d": ["\nctx.round", "\nGoto('a') if ctx.round == 1 else ctx['a']", "\nGoto('c') if ctx.round == 1 else 0"],
    }
    nb.run(*ONE_EXAMPLE, "STEP = 1")
    nb.run(*(f"%%flowstep {name}{options[0]}" for name, options in bodies.items()))
    for _ in range(12):
        name = chance.choice("abc")
        nb.run(f"STEP = {chance.randint(1, 3)}", f"%%flowstep {name}{chance.choice(bodies[name])}")
        nb.run(f"%%flowstep d{chance.choice(bodies['d'])}")
        for step, value in nb.value("dict(flow.run(1).results)").items():
            assert on_examples(nb, step) == [nb.values[step]] == [value], step
