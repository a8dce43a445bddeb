"""`%flow chat` in real JupyterLab."""

import threading

from tests.support.lab import expect
from tests.support.panel import held_halfway
from tests.support.server import status, tool_call

CELLS = (
    "%load_ext flownb\n%flow use signup\n%flow provider openai:gpt-4o-mini\nfrom flownb import Done\n"
    "def save(name: str):\n    return Done(name)",
    "%%flowstep name --chat --tools save\nAsk for a name.",
    "%%flowstep age --chat --output int\nAsk {{ name }} for an age.",
    "%%flowstep welcome\nf\"Welcome, {ctx['name']} ({ctx['age']}).\"",
    "%flow chat",
)


def test_a_long_reply_is_whole_and_a_hung_turn_is_stopped_with_the_conversation_kept(lab, server):
    page = lab.open(*CELLS)
    page.run_all()
    panel = page.output(4).locator(".fnb-panel")
    box, send = panel.get_by_role("textbox"), panel.get_by_role("button", name="Send")
    stop = panel.get_by_role("button", name="Stop")
    long, hung, go_on = "word " * 569 + "last.", threading.Event(), threading.Event()

    def hang(request):
        hung.set()
        go_on.wait(120)
        return "Too late."

    server.say(long, hang)
    box.fill("Hi")
    send.click()
    expect(panel.locator(".fnb-model")).to_have_text(long)
    expect(stop).to_be_hidden()

    box.fill("Ada")
    send.click()
    assert hung.wait(60)
    stop.click()
    expect(panel.locator(".fnb-transcript > div")).to_have_text(["Hi", long, "Ada", "Stopped."])
    expect(box).to_have_value("Ada")
    send.click()
    expect(panel.locator(".fnb-transcript > div")).to_have_text(["Hi", long, "Ada", "echo: Ada"])
    go_on.set()
    assert [message["content"] for message in server.requests[-1].messages[1:]] == ["Hi", long, "Ada"]

    # The text alone is what an untrusted notebook shows.
    expect(panel.locator(".fnb-speaker").first).to_be_hidden()
    copy = page.output(4).locator(".fnb-static .fnb-transcript > *")
    expect(copy).to_have_text(["Person:", "Hi", "Model:", long, "Person:", "Ada", "Model:", "echo: Ada"])


def test_a_person_talks_a_flow_to_its_end_and_starts_again(lab, server):
    page = lab.open(*CELLS)
    page.run_all()
    panel = page.output(4).locator(".fnb-panel")
    box, head, trail = panel.get_by_role("textbox"), panel.locator(".fnb-head"), panel.locator(".fnb-trail")

    def say(message):
        expect(panel.get_by_role("button", name="Send")).to_be_enabled()
        box.press_sequentially(message)
        box.press("Enter")

    go_on = threading.Event()
    server.say(held_halfway("Was $40, now $25. <b>Your", " name</b>?", go_on))
    say("Hi <i>there</i>")
    expect(panel.locator(".fnb-model")).to_have_text("Was $40, now $25. <b>Your")
    expect(head).to_have_text("name… answering")
    go_on.set()
    expect(panel.locator(".fnb-model")).to_have_text("Was $40, now $25. <b>Your name</b>?")
    expect(panel.locator(".fnb-person")).to_have_text("Hi <i>there</i>")

    server.say(status(400, "The service is unwell."), tool_call("save", name="Ada"), "Your age?")
    say("Ada")
    expect(panel.locator(".fnb-transcript .fnb-failed")).to_contain_text("The service is unwell.")
    expect(box).to_have_value("Ada")
    panel.get_by_role("button", name="Send").click()
    expect(head).to_have_text("age… waiting")
    expect(panel).to_contain_text("To come: welcome")
    expect(panel.locator(".fnb-tool")).to_have_text('save({"name": "Ada"}) → Ada')
    expect(trail.locator("tbody tr").first.locator("td")).to_contain_text(["name", "ok", "Ada", "2 paid", "30"])

    server.say(tool_call("finish", value=36))
    say("36")
    expect(panel.locator(".fnb-model").last).to_have_text("Welcome, Ada (36).")
    expect(box).to_be_disabled()

    # A restart in the middle of a reply drops that turn.
    panel.get_by_role("button", name="Restart").click()
    expect(trail).to_have_count(0)
    go_on = threading.Event()
    server.say(held_halfway("Old", " reply", go_on))
    say("One")
    expect(panel.locator(".fnb-model")).to_have_text("Old")
    panel.get_by_role("button", name="Restart").click()
    expect(panel.locator(".fnb-model")).to_have_count(0)
    go_on.set()
    say("Two")
    expect(panel.locator(".fnb-transcript > div")).to_have_text(["Two", "echo: Two"])
    assert len(server.requests[-1].messages) == 2
