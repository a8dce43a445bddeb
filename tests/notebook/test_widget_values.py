"""How the detail shows a value, and how it changed; and the panel of a batch."""

import random
import re

import pytest

from flownb import Flow
from flownb.notebook import TrailWidget
from tests.support.panel import Panel
from tests.support.server import no_credit

MARKUP = "</td><b>x</b> was $40"
PRELUDE = f"""
import dataclasses, io, numpy as np, pandas as pd
MARKUP = {MARKUP!r}
class Hostile:
    def __repr__(self): raise RuntimeError(MARKUP)
class Plain:
    def __init__(self): self.n = 1
class BadPicture:
    def _repr_png_(self): raise RuntimeError(MARKUP)
loop = [1]; loop.append(loop)
"""


@pytest.fixture
def show(nb):
    nb.run(PRELUDE)
    widget = TrailWidget()

    def show(*expressions):
        nb.run(*(f"%%flowstep it\n{expression}" for expression in expressions))
        return Panel(widget)

    yield show
    widget.close()


def test_a_table_is_paged_down_and_across(show):
    panel = show("pd.DataFrame({f'c{n}': range(n, 200_000 + n) for n in range(13)})")
    assert "200,000 rows by 13 columns" in panel.text("body")
    across, down = (pager.children[0] for pager in panel.parts("detail", "pager"))
    across.value, down.value = 2, 10**9
    assert down.value == 20_000
    assert panel.text("body").startswith("c12 199990 200002")


@pytest.mark.parametrize("seed", range(5))
def test_the_pages_of_a_tree_hold_every_leaf_once_and_in_order(show, seed):
    chance, leaves = random.Random(seed), []

    def grow(depth):
        if depth == 0 or (depth < 4 and chance.random() < 0.3):
            leaves.append(f"leaf{len(leaves)}")
            return leaves[-1] + " " + "x" * chance.choice([0, 5, 5000])
        parts = [grow(depth - 1) for _ in range(chance.randint(2, 5))]
        return parts if chance.random() < 0.5 else {f"k{at}": part for at, part in enumerate(parts)}

    panel, found = show(repr(grow(4))), []
    for page in panel.pages():
        found += re.findall(r"leaf\d+", page)
        assert panel.html("body").count("<details") == panel.html("body").count("</details>")
        assert len(panel.html("body")) < 20_000
    assert found == leaves


def test_long_text_is_shown_whole_a_page_at_a_time(show):
    assert "".join(show("'שלום' * 9000").pages()).replace(" ", "") == "שלום" * 9000


@pytest.mark.parametrize(
    "picture",
    [
        "from matplotlib.figure import Figure\nfigure = Figure(); figure.subplots(); figure",
        "from PIL import Image\nImage.new('RGB', (4, 4))",
        "from PIL import Image\nImage.new('RGB', (4, 4)).save(file := io.BytesIO(), 'jpeg'); file.getvalue()",
    ],
    ids=["figure", "PIL", "bytes"],
)
def test_a_picture_is_shown_as_one(show, picture):
    assert re.search(r'<img [^>]*src="data:image/(png|jpeg);base64,', show(picture).html("body"))


def test_any_value_is_shown_as_text_in_a_bounded_space(show, caplog):
    for expression, expected in [
        ("MARKUP", MARKUP),
        ("{MARKUP: [MARKUP]}", f"{MARKUP} list · 1 item 0 {MARKUP}"),
        ("pd.DataFrame({MARKUP: [MARKUP]}, index=[MARKUP])", " ".join([MARKUP] * 3)),
        ("pd.DataFrame()", "0 rows by 0 columns"),
        ("pd.Series([Hostile()])", "cannot be shown"),
        ("[Hostile()]", "cannot be shown"),
        ("BadPicture()", f"This cannot be shown. RuntimeError: {MARKUP}"),
        ("loop", "0 1"),
        ("'<' * 5_000_000", "<<<"),
        ("list(range(100_000))", "49 49"),
        ("np.eye(2)", "array([[1., 0.], [0., 1.]])"),
        ("'half \\ud83d'", "half \\ud83d"),
        ("{'a': '', 'b': [], 'c': None}", "a '' b [] c None"),
    ]:
        panel = show(expression)
        assert expected in panel.text("body"), expression
        for tab in ("Change", "Value") if expression != "MARKUP" else ():
            panel.tab(tab)
            assert "<b>x" not in panel.html() and len(panel.html().encode()) < 60_000, expression
    assert not caplog.records


@pytest.mark.parametrize(
    ("before", "after", "change"),
    [
        ("'ships on Monday, free'", "'ships on Friday, free'", "ships on -Monday +Friday , free"),
        ("'a ' * 9000 + 'end'", "'a ' * 9000 + 'stop'", "a a -end +stop"),
        ("{'a': 1, 'b': [1, 2], 'c': 3}", "{'a': 1, 'b': [1, 5], 'd': 4}", "b[1] -2 +5 d +4 c -3"),
        ("{'a': 1}", "{'a': '1'}", "a -1 +'1'"),
        ("1", "None", "-1 +None"),
        ("pd.DataFrame({'n': [1.0, None, 3]})", "pd.DataFrame({'n': [1.0, None, 4]})", "n[2] -3.0 +4.0"),
        ("pd.Series([np.arange(2)])", "pd.Series([np.ones(2, int)])", "0[0] -array([0, 1]) +array([1, 1])"),
        ("pd.Series([1])", "pd.Series([1, 2])", "size -1 row +2 rows 0[1] +2"),
        ("pd.Series([1])", "pd.Series([1.0])", "0.dtype -dtype('int64') +dtype('float64')"),
        ("pd.Series(['a ' * 60 + 'end'])", "pd.Series(['a ' * 60 + 'stop'], index=[0])", "a a -end +stop"),
    ],
)
def test_the_change_from_the_previous_value_is_marked(show, before, after, change):
    panel = show(before, after)
    panel.tab("Change")
    marked = panel.html("body").replace("<del>", " -").replace("<ins>", " +").replace("&#x27;", "'")
    assert " ".join(re.sub(r"<[^>]*>", " ", marked).split()).endswith(change)


@pytest.mark.parametrize("sentences", [300, 3000], ids=["by word", "by sentence"])
def test_a_long_text_shows_all_its_changes_and_no_others(show, sentences):
    text = " ".join(f"Sentence {number} is about a thing." for number in range(sentences))
    edited = text.replace("Sentence 3 is", "Sentence 3 really is")
    panel = show(repr(f"{text} Yes."), repr(f"{edited} No."))
    panel.tab("Change")
    removed, added = (re.findall(f"<{tag}>(.*?)</{tag}>", panel.html("body")) for tag in ("del", "ins"))
    if sentences == 300:
        assert (removed, added) == (["Yes"], ["really ", "No"])
    else:
        assert (removed, added) == (["is about a thing.", "Yes."], ["really is about a thing.", "No."])


@pytest.mark.parametrize(
    ("before", "after"),
    [("{'a': 1, 'b': 2}", "{'b': 2, 'a': 1}"), ("[1]", "(1,)"), ("[Plain()]", "(Plain(),)")],
)
def test_there_is_no_change_tab_with_nothing_to_mark(show, before, after):
    assert [label for label, _ in show(before, after).part("tabs").options] == ["Value"]


def test_a_batch_is_browsed_filtered_to_its_failures_and_opened(server):
    flow = Flow("shares", provider=server.provider())
    flow.prompt("ask", "Row {{ input }}")
    flow.step(lambda ctx: 100 // (ctx.input % 12), name="share")
    batch = flow.map(range(1, 26))
    panel = Panel(TrailWidget(batch))
    assert "shares 25 rows ✗ 2 failed" in panel.text("top")
    assert "25 paid calls · 375 tokens" in panel.text("foot")
    assert panel.widget.frame.equals(batch.frame)
    panel.press("foot", "next")
    assert panel.text("rows").startswith("row status input result cost 10 ✓ ok 11 9")
    panel.tab("Failed (2)", "top")
    assert re.findall(r"(\d+) ✗ failed \d+ share: ZeroDivisionError", panel.text("rows")) == ["11", "23"]
    panel.pick(23, "rows")
    assert "batch[23]" in panel.text("caption") and "ZeroDivisionError" in panel.text("body")
    panel.pick("ask")
    assert panel.text("body") == "echo: Row 24"
    panel.widget.close()


def test_a_stopped_batch_says_why_and_an_empty_one_shows(server):
    flow = Flow(provider=server.provider())
    flow.prompt("ask", "Row {{ input }}")
    server.say("one", no_credit())
    stopped, empty = (Panel(TrailWidget(flow.map(rows, concurrency=1))) for rows in (range(6), []))
    assert "Stopped:" in stopped.text("top")
    stopped.tab("Not finished", "top")
    assert "not finished" in stopped.text("rows") and "✓ ok" not in stopped.text("rows")
    assert "0 rows" in empty.text() and not empty.parts("detail")
    stopped.widget.close()
    empty.widget.close()
