"""The JupyterLab extension: what it tells the kernel, and what it shows on the page."""

from pathlib import Path

from tests.support.lab import PANEL, expect

LOAD = "%load_ext flownb"
COLLECT_REQUESTS = f"""() => {{
    window.requests = [];
    {PANEL}.sessionContext.session.kernel.anyMessage.connect((_, {{ msg }}) => {{
        if (msg.header.msg_type == "execute_request") requests.push([msg.content.code, msg.metadata.flownb ?? null]);
    }});
}}"""
RUN_A_CELL_DURING_THE_FIRST_STEP = f"""() => {{
    {PANEL}.sessionContext.session.kernel.anyMessage.connect((_, {{ msg, direction }}) => {{
        if (direction == "send" && msg.content.code?.startsWith("%%flowstep word"))
            jupyterapp.commands.execute("notebook:run-cell");
    }});
}}"""


def mark(page, at):
    return page.cell(at).locator(".flownb-mark")


def button(page):
    return page.browser.locator(".flownb-run-stale")


def test_the_flow_follows_the_page_with_no_save(lab):
    page = lab.open(
        LOAD,
        "%%flowstep first\n'was $40, now $25 </td><b>x</b>'",
        "%%flowstep second\n2",
        "%%flowstep third\nlist(ctx.results)",
    )
    page.run_all()
    page.run_all()
    expect(page.output(1).locator("pre")).to_have_text("was $40, now $25 </td><b>x</b>")
    expect(page.output(3).locator("pre")).to_have_text("['first', 'second']")
    expect(page.output(3).locator("tbody")).to_contain_text("was $40, now $25")
    assert page.output(3).locator("mjx-container, b").count() == 0

    page.edit(2, "%%flowstep renamed\n2")
    page.run(2)
    expect(page.output(2).locator("td .fnb-name")).to_have_text(["first", "renamed", "third"])

    page.move(3, 2)
    page.run(2)
    expect(page.output(2).locator("pre")).to_have_text("['first']")

    page.delete(1)
    page.run(1)
    expect(page.output(1).locator("pre")).to_have_text("[]")


def test_a_mark_stays_on_its_cell_for_as_long_as_the_step_is_stale(lab):
    page = lab.open(LOAD, "LIMIT = 1", "%%flowstep capped\nLIMIT", "pass")
    page.run_all()
    page.edit(1, "LIMIT = 2")
    page.run(1)
    expect(mark(page, 2)).to_contain_text("LIMIT changed")
    expect(page.cell(2)).to_have_attribute("data-flownb-status", "stale")
    expect(page.output(2).locator(".jp-OutputArea-child").first).to_have_css("opacity", "0.6")
    editor = page.cell(2).locator(".jp-Editor").bounding_box()
    assert editor["y"] < mark(page, 2).bounding_box()["y"] < page.output(2).bounding_box()["y"]

    page.move(2, 3)
    expect(mark(page, 3)).to_contain_text("LIMIT changed")
    page.save()
    page.load()
    expect(mark(page, 3)).to_contain_text("LIMIT changed")

    page.run(3)
    expect(page.browser.locator("[data-flownb-status]")).to_have_count(0)
    expect(mark(page, 3)).to_be_hidden()

    page.edit(3, "%%flowstep capped\nLIMIT + 1")
    expect(mark(page, 3)).to_be_visible()
    page.restart()
    expect(mark(page, 3)).to_be_hidden()


def test_the_button_renews_outputs_and_performs_no_effect(lab):
    page = lab.open(
        LOAD,
        "%flow use mail\n%flow input 'old'",
        "%%flowstep word\nctx.input",
        "%%flowstep loud\nctx.results['word'].upper()",
        "%%flowstep send --effect\nwith open('sent', 'a') as file:\n    file.write(ctx.results['loud'])",
        "pass",
        "@mail.step\ndef copy(ctx):\n    with open('copy', 'w') as file:\n        file.write(ctx.results['loud'])",
    )
    page.run_all()
    assert Path("sent").read_text() == "OLD"
    page.edit(1, "%flow use mail\n%flow input 'new'")
    page.run(1)

    page.browser.evaluate(COLLECT_REQUESTS)
    page.select(5)
    page.browser.evaluate(RUN_A_CELL_DURING_THE_FIRST_STEP)
    button(page).click()
    expect(page.output(4)).to_contain_text("Run its own cell")

    expect(page.output(3).locator("pre")).to_have_text("NEW")
    expect(mark(page, 3)).to_be_hidden()
    expect(mark(page, 4)).to_be_visible()
    requests = page.browser.evaluate("requests")
    assert [code for code, flownb in requests if code and "refresh" not in flownb] == ["pass"]
    assert Path("sent").read_text() == "OLD"

    page.run(4)
    assert Path("sent").read_text() == "OLDNEW"

    # A step that an ordinary cell defines is run without its cell.
    expect(mark(page, 6)).to_be_visible()
    page.command("flownb:run-stale")
    expect(mark(page, 6)).to_be_hidden()
    assert Path("copy").read_text() == "NEW"


def test_nothing_is_sent_until_a_notebook_uses_flownb(lab):
    page = lab.open("print(1)")
    page.browser.evaluate(COLLECT_REQUESTS)
    page.browser.clock.install()
    page.edit(0, "print(2)")
    page.run(0)
    page.browser.clock.run_for(2000)
    assert page.browser.evaluate("requests") == [["print(2)", None]]
    expect(button(page)).to_be_hidden()

    page.add(LOAD)
    expect(button(page)).to_be_visible()
    page.browser.wait_for_function("requests.length > 1")
    sent = page.browser.evaluate("requests[1][1]")
    assert sent["path"] == page.name
    assert [cell[1:] for cell in sent["cells"]] == [["code", "print(2)"], ["code", LOAD]]


def test_prompts_and_yaml_are_not_highlighted_as_python(lab):
    text = "if 'this' is not " + "a long line and " * 30 + "so on"
    page = lab.open(
        f"%%flowstep a\n{text}",
        f"%%flowstep b --prompt\n{text}",
        f"# A comment\n%%time\n%%flowstep c --chat\n{text}",
        "%%flowstep d --yaml\ntool: search",
        "%%flowtools\nb: {tool: search}",
    )
    editors = [page.cell(at).locator(".cm-content") for at in range(5)]
    expect(editors[0].locator("span").get_by_text("if", exact=True)).to_be_visible()
    for editor in editors[1:3]:
        expect(editor).to_contain_class("cm-lineWrapping")
        expect(editor.locator(".cm-line").last.locator("span")).to_have_count(0)
    assert editors[1].bounding_box()["height"] > editors[0].bounding_box()["height"]
    for editor in editors[3:]:
        expect(editor).to_have_attribute("data-language", "yaml")

    page.edit(0, f"%%flowstep a --prompt\n{text}")
    page.edit(1, f"%%flowstep b\n{text}")
    expect(editors[0].locator(".cm-line span")).to_have_count(0)
    expect(editors[1]).to_have_attribute("data-language", "python")
    expect(editors[1]).not_to_contain_class("cm-lineWrapping")
