"""The flow is what the page shows, as far as each kind of front end lets the kernel know."""

import shutil
from pathlib import Path

import nbformat
import pytest

from flownb.cli import main
from tests.support.front_end import KINDS, FrontEnd

WITH_A_FILE = [kind for kind, tells in KINDS.items() if tells.file]
SEND = "def send(text):\n    with open('sent.txt', 'a') as file:\n        print(text, file=file)\n    return text"
MAIL = "%%flowstep mail --effect\nsend(ctx.input)"


def step(name, body="list(ctx.results)"):
    return f"%%flowstep {name}\n{body}"


def sent():
    return Path("sent.txt").read_text().splitlines()


@pytest.fixture
def opened(server):
    pages = []

    def open_and_run(*sources, kind="jupyterlab", **options):
        for page in pages:
            page.close()
        pages.append(FrontEnd(kind, *sources, **options))
        pages[-1].last = pages[-1].run_all()
        return pages[-1]

    yield open_and_run
    pages[-1].close()


def test_a_deleted_step_runs_nowhere_until_the_deletion_is_undone(opened, server):
    prompt = "%%flowstep ask --prompt\n{{ input }}"
    page = opened(SEND, "%flow provider openai:gpt-4o-mini\n%flow input 'a'", MAIL, prompt, step("last"))
    page.delete(4)
    page.delete(3)
    assert page.type("%flow input 'b'\n%flow run").error is None
    assert page.nb.statuses == {"last": "ok", "mail": "orphaned", "ask": "orphaned"}
    assert "Step 'mail' is left out, because its cell was deleted" in page.type("flow.map(['c', 'd'])").printed
    assert "left out" not in page.type("flow.run('e')").printed
    assert "Step 'ask' is left out" in page.type("%flow export kept.py").printed
    assert "send" not in Path("kept.py").read_text()
    assert (sent(), server.count) == (["a"], 1)

    page.run(page.undo())
    page.undo()
    page.save()
    assert page.type("%flow run").error is None
    assert (page.nb.values["last"], sent()) == (["mail", "ask"], ["a", "b"])


@pytest.mark.parametrize("kind", WITH_A_FILE)
def test_the_saved_notebook_shows_what_is_deleted_inserted_or_no_longer_code(opened, kind):
    page = opened(step("a"), step("b"), step("c"), step("d", "ctx['b']"), kind=kind)
    page.cells[2].type = "markdown"
    page.delete(3)
    page.run(page.insert(1, step("first", "1")))
    page.save()
    page.type("pass")
    assert page.nb.value("flow.steps") == ["first", "a", "d"]
    assert page.nb.notes == {
        "a": "the order of the steps before it changed",
        "b": "its cell is no longer code",
        "c": "its cell was deleted",
        "d": "reads 'b', which no longer comes before it",
    }


def test_a_map_takes_the_saved_order_and_says_so(opened):
    page = opened(step("a"), step("c"), kind="no extension")
    page.run(page.insert(2, step("b")))
    page.save()
    assert "saved notebook: a → b → c" in page.type("batch = flow.map([1])").printed
    assert page.nb.value("batch[0]['c']") == ["a", "b"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_copy_that_is_renamed_leaves_its_original(opened, kind):
    page = opened(step("a", "1"), step("b", "ctx['a']"), kind=kind)
    page.run(page.insert(3, step("a", "1")))
    page.run(page.edit(3, step("copy", "2")))
    assert list(page.nb.values.items()) == [("a", 1), ("b", 1), ("copy", 2)]
    assert page.nb.notes == {}


@pytest.mark.parametrize("kind", KINDS)
def test_the_order_after_a_restart_is_the_pages_or_the_files_or_that_of_running(opened, kind):
    page = opened(step("a"), step("b"), step("c"), kind=kind)
    page.move(3, 2)
    page.restart()
    page.run_all()
    page.run(2)
    goes_by_the_file = KINDS[kind].file and not KINDS[kind].page
    assert page.nb.value("flow.steps") == (["a", "b", "c"] if goes_by_the_file else ["a", "c", "b"])


@pytest.mark.parametrize("kind", KINDS)
def test_running_all_again_changes_nothing(opened, kind):
    page = opened(step("a"), step("b", "LIMIT"), step("c"), kind=kind)
    page.edit(0, "%load_ext flownb\nLIMIT = 1")
    page.restart()
    for _ in range(2):
        assert page.run_all().error is None
        assert (page.nb.values, page.nb.notes) == ({"a": [], "b": 1, "c": ["a", "b"]}, {})
    page.run(0)
    assert page.nb.notes == {}


@pytest.mark.parametrize("kind", KINDS)
def test_an_inserted_step_stands_where_it_is_or_says_that_it_went_last(opened, kind):
    page, tells = opened(step("a"), step("c"), kind=kind), KINDS[kind]
    text = page.run(page.insert(2, step("b"))).text
    assert page.nb.value("flow.steps") == (["a", "b", "c"] if tells.page else ["a", "c", "b"])
    assert ("save and run it again" in text) == (tells.file and not tells.page)
    assert ("add --after STEP" in text) == (kind == "only ids")


@pytest.mark.parametrize("kind", KINDS)
def test_steps_follow_a_flow_that_is_renamed(opened, server, kind):
    settings = "%flow use {}\n%flow input {}\n%flow provider {}"
    page = opened(settings.format("orders", 1, "openai:gpt-4o-mini"), "%%flowstep ask --prompt\n{{ input }}", kind=kind)
    page.edit(1, settings.format("shop", 2, "none"))
    assert page.run_all().error is None
    assert (page.nb.value("shop.steps"), page.nb.value("ctx.input"), server.count) == (["ask"], 2, 1)


def test_settings_above_the_first_use_follow_it_through_a_rename(opened):
    page = opened("%flow input 1", "%flow use orders", step("a", "ctx.input"))
    page.edit(2, "%flow use shop")
    assert "belongs to flow 'shop'" in page.marks()[3]
    assert "`%flow use shop` has not run" in page.run(3).message
    page.run_all()
    assert page.nb.values == {"a": 1}
    page.run(page.edit(1, "%flow input 2"))
    assert page.marks() == {3: "↻ stale: input changed"}


def test_steps_and_commands_belong_to_the_flow_that_is_named_above_them(opened):
    page = opened("%flow use one", "%flow input 1", step("a", "ctx.input"), "%flow use two", step("b"))
    page.run(page.edit(2, "%flow input 5"))
    page.run(page.insert(4, step("added")))
    assert (page.nb.values, page.nb.value("two.steps")) == ({"a": 5, "added": ["a"]}, ["b"])
    page.move(3, 5)
    assert page.marks()[5] == "↻ stale: has not run yet"
    assert page.nb.value("one.steps, two.steps") == (["added"], ["a", "b"])


def test_merged_and_split_cells_are_exported(opened):
    helper = "def helper():\n    return LIMIT"
    page = opened("LIMIT = 3", helper, step("a", "helper()"))
    page.delete(1), page.delete(1), page.insert(1, f"LIMIT = 3\n\n{helper}")
    assert page.type("%flow export merged.py").error is None
    page.edit(1, "LIMIT = 3"), page.insert(2, helper)
    assert page.type("%flow export split.py").error is None
    assert page.marks() == {}
    assert Path("merged.py").read_text().count("LIMIT") == Path("split.py").read_text().count("LIMIT") == 2


def test_a_cell_that_is_cut_and_pasted_is_the_same_cell(opened):
    page = opened(step("a", "1"), step("b", "2"))
    page.delete(1)
    assert page.marks() == {}
    page.insert(2, step("a", "1"))
    assert (page.marks(), list(page.nb.values.items())) == ({}, [("b", 2), ("a", 1)])


def test_a_comment_that_mentions_the_magic_hides_nothing(opened):
    page = opened("# for the %%flowstep below\nLIMIT = 1", step("a", "LIMIT"))
    page.run(page.edit(1, "# for the %%flowstep below\nOTHER = 1"))
    assert page.nb.notes == {"a": "LIMIT comes from a cell that no longer defines it"}


def test_a_cell_that_was_passed_over_by_mistake_keeps_its_saved_place(opened):
    page = opened(step("a"), step("b"), step("c", "ctx['b']"))
    page.restart()
    assert [page.run(at).error for at in (0, 1, 3, 2, 3)] == [None, None, "StepError", None, None]


def test_run_all_shows_the_order_without_a_save_or_a_restart(opened):
    page = opened(step("a"), step("c"))
    page.insert(2, step("b"))
    page.edit(3, step("c", "ctx['b']"))
    assert page.run_all().error is None
    assert page.nb.value("flow.steps") == ["a", "b", "c"]


def test_after_holds_only_while_its_cell_says_it(opened):
    page = opened(step("a"), step("b"), step("c --after a"))
    page.run(page.edit(3, step("c")))
    assert page.nb.values["c"] == ["a", "b"]


@pytest.mark.parametrize("kind", WITH_A_FILE)
def test_a_deleted_helper_marks_its_steps_and_stops_an_export(opened, kind):
    page = opened("def helper():\n    return 1", step("a", "helper()"), step("b", "ctx['a']"), kind=kind)
    page.delete(1)
    page.save()
    refusal = page.type("%flow export kept.py").message
    assert "needs helper" in refusal and "that cell was deleted" in refusal
    assert page.nb.notes == {"a": "helper comes from a cell that was deleted", "b": "reads 'a', which is stale"}


def test_steps_may_be_named_in_any_script(opened):
    page = opened(step("उत्तर", "1"), step("उतार", "2"), step("คำตอบ", "3"))
    assert page.nb.values == {"उत्तर": 1, "उतार": 2, "คำตอบ": 3} and not page.nb.notes


def test_an_edit_that_is_saved_but_has_not_run_is_marked(opened):
    page = opened("LIMIT = 1\nOTHER = 1", step("a", "LIMIT"), step("b", "OTHER"), step("c", "3"))
    page.edit(1, "LIMIT = 2\nOTHER = 1")
    page.edit(4, step("c", "4"))
    page.save()
    assert "step 'c' has been edited since it ran" in page.type("flow.run()").printed
    assert page.nb.notes == {
        "a": "LIMIT comes from a cell that has been edited since it ran",
        "c": "its cell has been edited since it ran",
    }


def test_a_value_may_be_tried_out_below_a_step_but_not_first_set_there(opened):
    page = opened("LIMIT = 1", step("a", "LIMIT"), "LIMIT = 2\n%flow run")
    assert (page.nb.values, page.nb.notes) == ({"a": 2}, {})
    page.delete(1)
    page.type("pass")
    assert page.nb.notes == {"a": "LIMIT is first set by a cell further down"}


def test_ctx_shows_a_step_as_stale_as_soon_as_it_is(opened):
    page = opened("LIMIT = 1", step("a", "LIMIT"))
    assert "LIMIT changed" in page.type("LIMIT = 2\ndisplay(ctx)").text
    assert page.type("assert list(ctx.to_frame().status) == ['stale']").error is None


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("at", "old", "new"), [(3, "mail", "post"), (2, "orders", "shop")])
def test_a_renamed_effect_or_flow_does_not_happen_again(opened, kind, at, old, new):
    page = opened(SEND, "%flow use orders\n%flow input 'a'", MAIL, kind=kind)
    page.type("orders.map(['b'])")
    page.edit(at, page.cells[at].source.replace(old, new))
    page.restart()
    output = page.run_all()
    if KINDS[kind].ids == "saved" or kind == "only ids" or (at == 2 and KINDS[kind].file):
        assert "it happened as step 'mail' of flow 'orders'" in output.text
    else:
        assert "may be step 'mail' of flow 'orders' under a new name" in output.message
    page.type(f"{'shop' if at == 2 else 'orders'}.map(['b', 'c'])")
    assert sent() == ["a", "b", "c"]


@pytest.mark.parametrize("kind", KINDS)
def test_an_effect_that_is_renamed_in_a_running_kernel_does_not_happen_again(opened, kind):
    page = opened(SEND, "%flow input 'a'", MAIL, kind=kind)
    output = page.run(page.edit(3, MAIL.replace("mail", "post")))
    assert (output.error, sent()) == (None if KINDS[kind].ids else "EffectError", ["a"])


def test_a_step_that_goes_back_is_marked_once_a_parallel_one_follows_it(opened):
    back = step("back", "Goto('back') if ctx.round < 2 else 1")
    page = opened("from flownb import Goto", back, step("beside --parallel", "2"))
    assert page.nb.notes["back"] == "it returns a Goto, so 'beside' cannot be parallel"


@pytest.mark.parametrize(("answer", "expected"), [("--done", ["a"]), ("--not-done", ["a", "a!"])])
def test_an_effect_that_is_renamed_and_rewritten_asks(opened, answer, expected):
    page = opened(SEND, "%flow input 'a'", MAIL)
    asked = page.run(page.edit(3, "%%flowstep post --effect\nsend(ctx.input + '!')")).message
    assert sent() == ["a"]
    settle(asked, answer)
    assert page.run(3).error is None
    assert sent() == expected


def settle(message, answer):
    [command] = [line.partition(": flownb ")[2].split() for line in message.splitlines() if line.endswith(answer)]
    assert not main(command)


def test_an_effect_whose_record_names_no_cell_is_not_repeated_under_either_name(opened):
    stored = Path(__file__).parents[1] / "recording/version1/notebook_effect.jsonl"
    copy = Path(shutil.copy(stored, "effects.jsonl"))
    page = opened(SEND, "%flow recording effects.jsonl\n%flow input 'a'", MAIL)
    assert "replayed" in page.last.text and copy.read_bytes() == stored.read_bytes()
    assert "may be step 'mail'" in page.run(page.edit(3, MAIL.replace("mail", "post"))).message
    page.type("flow.map(['b', 'c', 'new'])")
    assert sent() == ["new"]


def test_a_renamed_function_or_tool_asks(opened):
    tool = "from flownb import tool\n@tool(effect=True)\ndef {0}(to):\n    return send(to)"
    decorated = "from flownb.notebook import flowstep\n@flowstep(effect=True)\ndef {0}(ctx):\n    return send('b')"
    page = opened(SEND, decorated.format("mail"), tool.format("text"), step("a", "text('a')"))
    page.run(page.edit(3, tool.format("sms")))
    assert "may be tool 'text' of step 'a'" in page.run(page.edit(4, step("a", "sms('a')"))).message
    assert "may be step 'mail'" in page.run(page.edit(2, decorated.format("post"))).message
    assert sent() == ["b", "a"]


def test_two_effects_with_the_same_code_on_one_page_both_happen(opened):
    page = opened(SEND, "%flow input 'a'", MAIL)
    page.run(page.insert(4, MAIL))
    assert page.run(page.edit(4, MAIL.replace("mail", "again"))).error is None
    page.type("flow.map(['b'])")
    assert sent() == ["a", "a", "b", "b"]


@pytest.mark.parametrize("kind", [*WITH_A_FILE, "only ids"])
def test_two_notebooks_do_not_share_an_effect_by_accident(opened, kind):
    opened(SEND, "%flow input 'a'", MAIL, kind=kind)
    page = opened(SEND, "%flow input 'a'", f"{MAIL[:-1]} + ' too')", kind=kind, name="two.ipynb")
    assert "%flow use NAME" in page.last.message and ("one.ipynb" in page.last.message) == KINDS[kind].file
    page.insert(1, "%flow use second")
    page.restart()
    assert page.run_all().error is None
    assert sent() == ["a", "a too"]


def test_two_notebooks_may_agree_to_share_an_effect(opened):
    first = opened(SEND, "%flow input 'a'", MAIL)
    second = opened(SEND, "%flow input 'a'", MAIL, name="two.ipynb")
    settle(second.last.message, "--done")
    for page in (second, first):
        page.restart()
        assert "replayed" in page.run_all().text
        page.close()
    assert sent() == ["a"]


def test_a_renamed_notebook_keeps_its_effects(opened):
    page = opened(SEND, "%flow input 'a'", MAIL)
    page.path = page.path.rename(page.path.with_name("renamed.ipynb"))
    page.restart()
    assert "replayed" in page.run_all().text


def test_an_effect_follows_its_notebook_although_another_takes_the_old_name(opened):
    page = opened(SEND, "%flow input 'a'", MAIL, name="Untitled.ipynb")
    page.path = page.path.rename(page.path.with_name("mail.ipynb"))
    Path("Untitled.ipynb").write_text('{"cells": [{"id": "new", "source": ""}]}')
    assert "it happened as step 'mail'" in page.run(page.edit(3, MAIL.replace("mail", "post"))).text
    assert sent() == ["a"]


@pytest.mark.parametrize("kind", WITH_A_FILE)
def test_a_step_that_is_renamed_in_a_copy_of_the_notebook_asks(opened, kind):
    page = opened(SEND, "%flow use orders\n%flow input 'a'", MAIL, kind=kind)
    page.path = page.path.with_name("copy.ipynb")
    page.edit(3, MAIL.replace("mail", "post"))
    page.save()
    page.restart()
    assert "may be step 'mail'" in page.run_all().message
    assert sent() == ["a"]


@pytest.mark.parametrize("use", ["%flow use orders", ""])
def test_the_notebook_that_is_made_of_an_export_replays_its_effect(opened, use):
    page = opened(SEND, f"{use}\n%flow input 'a'", MAIL)
    assert page.type("%flow export kept.py").error is None
    assert not main(["notebook", "kept.py", "-o", "back.ipynb", "--input", "a"])
    cells = nbformat.read("back.ipynb", 4).cells
    page = opened(*(cell.source for cell in cells if cell.cell_type == "code"), name="back.ipynb")
    assert "replayed" in page.last.text
    assert sent() == ["a"]


def test_an_effect_says_that_a_stand_in_answered_and_a_deleted_stand_in_does_not(opened):
    page = opened(
        SEND,
        "from flownb import tool\n@tool\ndef canned():\n    return 'canned'",
        "%%flowtools\ndraft:\n  tool: canned",
        "%flow provider tools:yaml\n%flow input 'a'",
        "%%flowstep draft --prompt\nWrite to {{ input }}",
        "%%flowstep mail --effect\nsend(ctx['draft'])",
    )
    assert "performed for real, after a stand-in answered 'draft'" in page.last.text
    assert page.type("flow.map(['b', 'c'])").printed.count("after a stand-in answered 'draft'") == 1
    page.delete(3)
    page.type("pass")
    assert page.nb.notes["draft"] == "stand-in changed"
    page.undo()
    page.save()
    page.type("pass")
    assert page.nb.statuses["draft"] == "ok"
