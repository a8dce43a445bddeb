"""The flow's panel, driven through its widgets. test_widget_in_a_browser.py has what only a browser can show."""

import json
import subprocess
import sys
import threading
from pathlib import Path

import pandas as pd
import pytest

from flownb import Flow
from flownb.core.errors import UsageError
from flownb.notebook import TrailWidget
from tests.support.notebook import NAMES_CELLS, TIMEOUT, open_widgets
from tests.support.panel import Panel, until
from tests.support.server import KEY, status, tool_call

SETUP = '%flow use orders\n%flow provider openai:gpt-4o-mini\n%flow input "3 watches"\nLIMIT = 5'
ASK = "%%flowstep understand --prompt\nRead: {{ input }}"


@pytest.fixture
def panel(nb):
    nb.run(SETUP)
    widget = TrailWidget()
    yield Panel(widget)
    widget.close()


def test_the_table_follows_cells_and_says_why_a_step_is_stale(nb, panel):
    assert "No steps yet" in panel.text()
    nb.run(ASK, "%%flowstep fits\nLIMIT > 3")
    assert "understand ✓ ok echo: Read: 3 watches str openai:gpt-4o-mini 1 paid 15 $0.0000" in panel.text("steps")
    nb.run("LIMIT = 2")
    assert "fits ↻ stale True LIMIT changed bool" in panel.text("steps")
    assert panel.widget.frame[["step", "status", "note"]].values.tolist() == [
        ["understand", "ok", ""],
        ["fits", "stale", "LIMIT changed"],
    ]
    nb.run(ASK)
    assert "replay saved $0.0000" in panel.text("foot")
    assert "spent in this kernel" in panel.text("foot")
    nb.run("%flow reset")
    assert "No steps yet" in panel.text() and not panel.parts("detail")


def test_a_loops_earlier_rounds_are_in_its_steps_detail(nb, panel):
    draft = "%%flowstep draft\nf'try {ctx.round}'"
    nb.run("from flownb import Goto", draft, "%%flowstep review\nGoto('draft', 'no') if ctx.round < 3 else 'yes'")
    assert "3 rounds" in panel.text("steps")
    for step, rounds in [("draft", "try 1 round 2 try 2 round 3 try 3"), ("review", "no → draft round 3 yes")]:
        panel.pick(step)
        panel.tab("Rounds (3)")
        assert rounds in panel.text("body")


def test_a_running_step_shows_no_words_of_those_that_run_beside_it(nb, panel):
    nb.run(
        "import threading\nfrom flownb import Provider, Reply\nmeeting = threading.Barrier(1)\n"
        "class Talking(Provider):\n    def complete(self, request):\n        meeting.wait(60)\n"
        "        self.call_in_progress.on_text(f'{request.step} talking. ')\n"
        "        meeting.wait(60), meeting.wait(60)\n        return Reply('')\ntalking = Talking()",
        "%flow provider talking",
        "%%flowstep one --prompt\nHi {{ input or '' }}",
        "%%flowstep two --prompt --parallel\nHo {{ input or '' }}",
        "%flow input 1",
        "meeting = threading.Barrier(3)",
    )
    meeting = nb.value("meeting")
    panel.press("run")
    meeting.wait(60), meeting.wait(60)
    panel.says("talking.", "steps")
    shown = panel.text("steps")
    meeting.wait(60)
    until(lambda: set(nb.statuses.values()) == {"ok"})
    assert shown.count("talking.") == 1


def test_each_control_does_what_its_magic_does_and_shows_it(nb, panel, server):
    nb.run(ASK, "from flownb import NoneProvider\nquiet = NoneProvider()")
    for choice, magic in [("none", "none"), ("quiet", "quiet"), ("openai:gpt-4o-mini",) * 2]:
        panel.part("provider").value = choice
        panel.says(f"%flow provider {magic}", "feedback")
        assert nb.statuses == {"understand": "ok" if "openai" in choice else "stale"}
    panel.part("spec").value = "openai:gpt-4o"
    panel.part("input").value = "'a' * 2"
    panel.says("%flow input 'a' * 2", "feedback")
    assert server.count == 1
    panel.finish("run")
    assert (server.requests[1].body["model"], nb.value("ctx.result")) == ("gpt-4o", "echo: Read: aa")
    server.say("echo: Read it: aa")
    panel.finish("afresh")
    assert "%%flowstep understand --fresh" in panel.text("feedback")
    panel.tab("Change")
    assert "<ins>Read it</ins>" in panel.html("body")
    for magic, state in [("pin", "pinned"), ("unpin", "ok")]:
        panel.press("pin")
        panel.says(f"%flow {magic} understand", "feedback")
        assert nb.statuses == {"understand": state}


def test_the_controls_follow_magics_and_name_their_flow_when_it_is_not_the_current_one(nb, panel):
    nb.run("%flow provider tools:yaml\n%flow input [1, 2]", "%%flowstep one\n1", "%flow use other")
    assert (panel.part("provider").label, panel.part("input").value) == ("YAML tools", "[1, 2]")
    assert panel.part("spec").value == "tools:yaml"
    panel.press("pin")
    panel.says("%flow use orders %flow pin one", "feedback")


def test_a_refused_input_is_explained_and_stays_in_its_box(nb, panel):
    panel.part("input").value = "three watches"
    panel.says("If it is text, quote it.", "feedback")
    assert (panel.part("input").value, nb.value("ctx.input")) == ("three watches", "3 watches")


@pytest.mark.parametrize("recording", ["calls.db", "off"])
def test_no_control_performs_an_effect(nb, panel, recording):
    nb.run(
        f"%flow recording {recording}\nfrom pathlib import Path\nfrom flownb import tool\n@tool(effect=True)\n"
        "def send(to: str):\n    Path('sent').touch()",
        "%%flowstep mail --yaml\ntool: send\nparams: {to: '{{ input }}'}",
        "%%flowstep pay --effect\nPath('paid').write_text(ctx.input)",
        "Path('sent').unlink(); Path('paid').unlink()\n%flow input 'another'",
    )
    assert panel.part("afresh").disabled
    panel.finish("run")
    assert "is an effect" in panel.text("feedback")
    panel.pick("mail")
    panel.finish("afresh")
    panel.press("export")
    panel.finish("write")
    nb.run("%flow drop mail")
    panel.finish("run")
    assert nb.statuses == {"pay": "stale"}
    assert not Path("sent").exists() and not Path("paid").exists()


def test_stop_ends_a_run_before_its_next_step(nb, panel):
    entered, go_on = threading.Event(), threading.Event()
    nb.shell.user_ns["wait"] = lambda: None
    nb.run("%%flowstep slow\nwait(); ctx.input", "%%flowstep after\nctx['slow'] * 2", "%flow input 'b'")
    nb.shell.user_ns["wait"] = lambda: (entered.set(), go_on.wait(TIMEOUT))
    panel.press("run")
    assert entered.wait(TIMEOUT)
    panel.says("slow ● running", "steps")
    assert panel.part("input").disabled
    panel.press("stop")
    until(lambda: panel.part("stop").description == "Stopping…")
    go_on.set()
    panel.says("Stopped.", "feedback")
    assert nb.values == {"slow": "b", "after": "3 watches3 watches"} and nb.statuses["after"] == "stale"


def test_export_writes_the_module_and_shows_a_refusal(nb, panel):
    nb.run(ASK)
    Path("orders.py").write_text("# mine\n")
    panel.press("export")
    panel.finish("write")
    assert "--force" in panel.text("feedback") and Path("orders.py").read_text() == "# mine\n"
    panel.parts("input")[1].value = "shop.py"
    panel.finish("write")
    assert "%flow export shop.py" in panel.text("feedback")
    assert "Read: {{ input }}" in Path("shop.py").read_text()


def test_the_detail_gives_prompts_tool_calls_and_repairs(nb, panel, server):
    server.say(tool_call("price", item="watch"), "forty", "40")
    nb.run(
        "def price(item: str):\n    return 40", "%%flowstep cost --prompt --tools price --output int --system Hi\nCost?"
    )
    panel.tab("Calls (3)")
    text = panel.text("body")
    assert 'tools price system Hi user Cost? tool call price {"item": "watch"} tool result 40 Call 2' in text
    assert "reply forty Call 3 repair" in text and "user That is not valid" in text
    assert text.count("repair") == text.count("Cost?") == 1


def test_a_failed_step_is_selected_with_its_traceback_and_can_be_tried_again(nb, panel, server):
    nb.fails("%%flowstep bad\nx = 0\n1 / x")
    nb.run("%%flowstep fine\n1")
    assert ("Cell In[3], line 3" in panel.text("body") or not NAMES_CELLS) and "1 / x" in panel.text("body")
    server.say(status(400, "Unwell."))
    nb.run("%flow drop bad")
    nb.fails(ASK)
    assert panel.part("run").description == "Run 1 failed"
    panel.finish("run")
    assert nb.statuses == {"fine": "ok", "understand": "ok"}


def test_a_key_is_shown_nowhere(nb, panel):
    nb.run(f"%flow input {KEY!r}", "%%flowstep long\n'x' * 3990 + ctx.input", "%%flowstep key\n{ctx.input: ctx.input}")
    states = json.dumps([widget.get_state() for widget in open_widgets()], default=str)
    panel.pick("long")
    assert KEY[:10] not in states + "".join(panel.pages())


def test_a_long_trail_is_paged_and_opens_where_it_failed(nb, panel):
    nb.run("for n in range(40): orders.step(lambda ctx, n=n: 1 / (n - 20), name=f's{n}')")
    nb.fails("%flow run")
    assert "s20 ✗ failed" in panel.text("steps") and "s14" not in panel.text("steps")
    panel.press("foot", "next")
    assert "s39 ↻ stale" in panel.text("steps") and "ZeroDivisionError" in panel.text("body")


def test_running_cells_again_leaks_no_widget(nb):
    show = "from flownb.notebook import TrailWidget\nTrailWidget();"
    nb.run("%%flowstep one\n1", show)
    before = len(open_widgets())
    nb.run(*["%%flowstep one\n1"] * 200, *[show] * 20)
    assert len(open_widgets()) <= before
    assert len(nb.value("flow._plan.draft.workspace.watchers")) == 1
    nb.run("panels = [TrailWidget() for _ in range(14)]")
    assert nb.value("[panel.comm is None for panel in panels]") == [True] * 2 + [False] * 12
    nb.run("for panel in panels: panel.close()")
    assert not nb.value("flow._plan.draft.workspace.watchers")


def test_an_update_is_under_100_kb_with_200_steps_and_200_000_rows(kernel):
    kernel.run(
        "%flow use big\nimport pandas as pd\nN = 1\n"
        "for n in range(199): big.step(lambda ctx: '<\"é' * 999 * N, name=f'step_{n}')\n"
        "big.step(lambda ctx: pd.DataFrame({c: ['some text ' * 9] * 200_000 for c in range(4 + N)}), name='table')",
        "%flow run",
        "%flow show",
    )
    request, sizes = kernel.start("N = 2"), []
    while True:
        message = kernel.client.get_iopub_msg(timeout=TIMEOUT)
        if message["msg_type"] in ("comm_msg", "update_display_data"):
            sizes.append(len(json.dumps(message["content"], ensure_ascii=False).encode()))
        if message["parent_header"].get("msg_id") == request and message["content"].get("execution_state") == "idle":
            break
    assert 10_000 < sum(sizes) < 100_000


def test_a_terminal_prints_the_whole_table(nb):
    nb.run("%flow use long\nfor n in range(30): long.step(lambda ctx: 7, name=f's{n}')", "%flow run")
    lines = nb.run("%flow show").printed.splitlines()
    assert len(lines) == 31 and lines[1].split() == ["s0", "✓", "ok", "7"]


@pytest.mark.parametrize(("source", "hint"), [(Flow("plain"), "%flow use"), ([1], "not a list")])
def test_what_has_no_trail_is_refused(nb, source, hint):
    before = len(open_widgets())
    with pytest.raises(UsageError, match=hint):
        TrailWidget(source)
    assert len(open_widgets()) == before


def test_the_extension_loads_without_ipywidgets_or_pandas():
    code = "import sys, flownb.notebook; assert not {'ipywidgets', 'pandas'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_items_tab_gives_each_items_own_error(nb, panel):
    nb.run("%%flowstep part --each \"[1, 0, '<b>']\" --fallback 'lambda ctx: 0'\n6 // int(ctx.item)")
    assert "2 of 3 items fell back (at 1, 2)" in panel.text("steps")
    panel.tab("Items")
    assert "item 1 fell back after ZeroDivisionError" in panel.text("detail")
    assert "item 2 fell back after ValueError" in panel.text("detail") and "<b>" not in panel.html("detail")


def test_a_batch_of_groups_shows_the_items_that_failed_or_fell_back():
    flow = Flow()
    flow.step(
        lambda ctx: 6 // ctx.item, name="part", each=lambda ctx: ctx.input["rows"], fallback=lambda ctx: ctx.item + 1
    )
    numbers = pd.Series(["x", 1, 2, 0, 3], index=list("aaabc"))
    widget = TrailWidget(flow.map(numbers.groupby(level=0), concurrency=1))
    panel = Panel(widget)
    assert "1 of 3 items failed (at 0), 2 not started: TypeError" in panel.text("steps")
    panel.tab("Items")
    assert "from item 1 not started" in panel.text("detail")
    panel.tab("Fell back (1)", within="top")
    assert "'b'" in panel.text("caption") and "1 of 1 item fell back (at 0)" in panel.text("steps")
    widget.close()
