import json
import re
import threading
from pathlib import Path

import pytest

from tests.notebook.test_examples import EXAMPLES, FIRST, LABELS, SECOND, SETUP, routing
from tests.support.lab import expect
from tests.support.panel import Panel, until


@pytest.fixture
def panel(nb, server):
    server.answer = routing
    nb.run(SETUP, EXAMPLES, FIRST, "from flownb.notebook import TrailWidget\nwidget = TrailWidget()")
    yield Panel(nb.value("widget"))
    nb.run("widget.close()")


@pytest.fixture
def lab(lab):
    """The browser tests share the notebooks' folder, where labels are kept."""
    yield lab
    (lab.root / LABELS).unlink(missing_ok=True)


def saved(path=LABELS):
    lines = map(json.loads, path.read_text().splitlines())
    return [[line.get(part) for part in ("input", "right", "wrong", "note")] for line in lines]


def settle(panel):
    """Do the browser's half of the round trip that a press waits for."""
    labelling = panel.widget._panel._grid._labelling
    sent, returned = labelling._trip.view.children
    returned.value = sent.value
    until(lambda: not labelling._presses)
    with labelling._acting:
        panel.widget._panel._follower.paint_now()


def press(panel, name):
    panel.press("labelling", name)
    settle(panel)


def type_keys(panel, keys):
    panel.part("keys").value += keys
    settle(panel)


def enter_note(panel, text):
    panel.part("note").value = text
    panel.part("note")._handle_custom_msg({"event": "submit"}, [])
    settle(panel)


@pytest.mark.parametrize("by", ["click", "key"])
def test_a_press_that_arrives_after_a_new_run_labels_the_value_that_was_shown(nb, panel, by):
    panel.pick((1, 0), "cells")
    right, in_key_box = panel.part("right"), panel.part("keys").value
    nb.run(SECOND)
    if by == "click":
        right.click()
    else:
        panel.part("keys").value = f"{in_key_box}r"
    settle(panel)
    assert saved() == [["loan 1", "cards", None, None]]


def test_a_double_click_saves_the_chosen_value_once(panel):
    panel.part("choice").label = "loans"
    right = panel.part("right")
    for _ in range(2):
        right.click()
        settle(panel)
    assert saved() == [["card 0", "loans", "cards", None]]


def test_a_click_for_a_row_that_is_no_longer_open_labels_nothing(panel):
    right = panel.part("right")
    panel.pick((2, 0), "cells")
    right.click()
    settle(panel)
    assert "row 0 was not labelled" in panel.text("said") and not LABELS.exists()


def test_enter_saves_the_note_with_any_chosen_value(panel):
    enter_note(panel, "ask Billing")
    assert "row 0" in panel.text("example") and "note: ask Billing" in panel.text("example")
    panel.part("choice").label = "loans"
    enter_note(panel, "they say loans")
    assert saved() == [["card 0", None, None, "ask Billing"], ["card 0", "loans", None, "they say loans"]]


def test_undo_goes_back_through_the_labels_and_opens_their_rows(nb, panel):
    type_keys(panel, "w")
    type_keys(panel, "rr")
    assert "row 2" in panel.text("example") and len(saved()) == 2
    press(panel, "undo")
    assert "row 1" in panel.text("example") and "1 of 4 right" in panel.text("summary")
    type_keys(panel, "U")
    assert "row 0" in panel.text("example") and panel.part("undo").disabled
    assert "2 of 4 right" in panel.text("summary") and "label" not in nb.run(EXAMPLES).text


def test_the_cell_and_the_grid_say_where_merged_labels_differ(nb, panel):
    nb.run("%flow label 1 route 'loans'")
    theirs = LABELS.read_text()
    LABELS.unlink()
    nb.run("%flow label 1 route")
    LABELS.write_text(LABELS.read_text() + theirs)
    assert "differ on 1 row. Row 1 has 'loans' as right against 'cards' as right" in nb.run(FIRST).text
    panel.tab("Labels differ 1", "grid")
    press(panel, "right")
    assert "differ" not in nb.run(FIRST).text


def test_a_filter_shows_both_verdicts_where_the_judge_and_the_labels_differ(nb, panel, server):
    server.answer = lambda request: {"reason": "Looks fine.", "passed": True}
    nb.run("%flow score route Judge('It fits')", "%flow label 0 route", "%flow label 3 route --wrong --note 'a loan'")
    panel.tab("Judge differs 1", "grid")
    assert panel.text("cells").endswith("3 loan 3 ✗ cards judge: right ✎") and "card 0" not in panel.text("cells")
    assert "labelled wrong judged right note: a loan · judge: Looks fine." in panel.text("example")


def test_the_saved_copy_follows_the_filter_and_reads_without_styles(nb, panel):
    nb.run(SECOND)
    copies = []
    panel.widget._panel._update_copy = copies.append
    panel.tab("Broken", "grid")
    until(lambda: copies)
    text = re.sub(r"<style>.*?</style>|<[^>]*>", "", copies[-1]["text/html"], flags=re.DOTALL)
    assert "route 3 of 4 right" in text and "Broken: 1 of 1 shown" in text
    assert "card 2" in text and "loan 1" not in text


def test_a_filter_keeps_its_rows_and_opens_the_first_with_its_calls_and_change(nb, panel):
    nb.run(SECOND)
    assert panel.part("grid", "filter")._options_labels[:4] == ("All 4", "Broken 1", "Wrong 1", "Fixed 2")
    panel.tab("Broken", "grid")
    assert panel.text("cells").endswith("route 3/4 2 card 2 ✗ loans broken") and "expected cards" in panel.text(
        "example"
    )
    assert panel.part("grid", "detail", "tabs")._options_labels == ("Value", "Calls (1)", "Change")
    panel.press("as-input")
    assert nb.value("ctx.input") == "card 2" and "route   3 of 4 right" in repr(panel.widget)


def test_run_stale_brings_the_examples_up_to_date(nb, panel, server):
    nb.run("%flow provider openai:gpt-4o")
    assert "stale: provider changed" in panel.text("summary")
    panel.finish("run")
    assert "none changed" in panel.text("summary") and "stale" not in panel.text("grid") and server.count == 8
    nb.run("%flow examples off")
    assert not panel.parts("grid") and panel.parts("steps")


def test_only_a_page_is_sent_and_text_stays_text(nb, panel):
    nb.run("%flow reset", "%flow examples [f'<img src=x> {n}' for n in range(500)]")
    nb.run(*(f"%%flowstep s{n}\nctx.input" for n in range(5)))
    assert len(panel.html("grid")) < 12_000 and "<img" not in panel.html("grid")


def test_labelling_in_the_browser_leaves_labels_and_a_static_copy(lab, server):
    server.answer = routing
    page = lab.open(f"%load_ext flownb\n{SETUP}", "%flow examples tickets --column text", FIRST, "%flow show")
    page.run_all()
    grid = page.browser.locator(".fnb-grid")
    opened = grid.locator(".fnb-example .fnb-name")
    grid.get_by_role("button", name="Right").click()
    expect(opened).to_have_text("row 1")
    grid.locator(".fnb-choice select").select_option(label="loans")
    grid.locator(".fnb-note input").press_sequentially("not a card")
    grid.get_by_role("button", name="Save").click()
    expect(opened).to_have_text("row 2")
    expect(grid.locator(".fnb-note input")).to_have_value("")
    earlier = grid.locator(".fnb-wrong").element_handle()
    grid.locator(".fnb-cells .widget-radio-box label").last.click()
    expect(opened).to_have_text("row 3")
    earlier.wait_for_element_state("hidden")  # each value has its own buttons
    grid.locator(".fnb-wrong").click()
    expect(opened).to_have_text("row 2")
    expect(grid.locator(".fnb-summary")).to_contain_text("1 of 3 right")
    [path] = [one for one in (LABELS, page.path.with_name(LABELS.name)) if Path(one).exists()]
    labels = [json.loads(line) for line in path.read_text().splitlines()]
    assert [[one.get(part) for part in ("input", "right", "wrong", "note")] for one in labels] == [
        ["card 0", "cards", None, None],
        ["loan 1", "loans", "cards", "not a card"],
        ["loan 3", None, "cards", None],
    ]
    page.browser.wait_for_function("document.querySelector('.fnb-static').textContent.includes('1 of 3 right')")
    assert "loan 3" in page.save().cells[3].outputs[1]["data"]["text/html"]


def test_clicks_during_a_running_cell_and_keys_label_what_was_shown(lab, server):
    go_on = threading.Event()
    server.answer = lambda request: {"value": "loans" if "second" in request.prompt and go_on.wait(120) else "cards"}
    page = lab.open(f"%load_ext flownb\n{SETUP}", "%flow examples tickets --column text", FIRST, "%flow show")
    page.run_all()
    grid, keyboard = page.browser.locator(".fnb-grid"), page.browser.keyboard
    opened, keys = grid.locator(".fnb-example .fnb-name"), grid.locator(".fnb-keys textarea")
    expect(opened).to_have_text("row 0")
    page.edit(2, SECOND)
    page.run(2, wait=False)
    until(lambda: server.count > 4)
    grid.locator(".fnb-right").evaluate("button => { button.click(); button.click() }")  # the page is still moving
    go_on.set()
    expect(opened).to_have_text("row 1")
    expect(grid.locator(".fnb-summary")).to_contain_text("0 of 1 right")
    expect(page.cell(2).locator(".jp-InputPrompt")).not_to_contain_text("*")

    expect(grid.locator(".fnb-cell").nth(1)).to_contain_text("loans")
    keys.click()
    for key, row in [("r", 2), ("n", 3), ("w", 2), ("u", 3)]:
        before = keys.input_value()
        keyboard.press(key)
        expect(opened).to_have_text(f"row {row}")
        expect(keys).not_to_have_value(re.compile(before))
    grid.locator(".fnb-note input").press_sequentially("a card")
    keys.press("1")
    expect(opened).to_have_text("row 2")
    [path] = [one for one in (LABELS, page.path.with_name(LABELS.name)) if one.exists()]
    assert saved(path) == [
        ["card 0", "cards", None, None],
        ["loan 1", "loans", None, None],
        ["loan 3", None, "loans", None],
        ["loan 3", None, None, None],
        ["loan 3", "cards", "loans", "a card"],
    ]
    assert [cell.cell_type for cell in page.save().cells] == ["code"] * 4  # R is Jupyter's key for a raw cell
