import re

import pandas as pd

from flownb import Flow
from tests.support.server import KEY

MARKUP = "</td><b>x</b> <think>hm</think> was $40, now $25"


def test_failures_are_grouped_by_step_and_cause():
    flow = Flow("sums")
    flow.step(lambda ctx: int(ctx.input), name="number")
    flow.step(lambda ctx: 1 / ctx["number"], name="part")
    flow.step(lambda ctx: {}["x"], name="risky", fallback=lambda ctx: 0)
    text = repr(flow.map(["1", "one", "0", "two", "three", "four"]))
    assert "1 ok, 5 failed" in text and "'risky' fell back in 1 row" in text
    assert [line.split(None, 2)[:2] for line in text.splitlines()[-2:]] == [["4", "number"], ["1", "part"]]
    assert "1, 3, 4, …" in text and "ZeroDivisionError" in text


def test_a_row_of_an_indexed_table_has_its_position_and_its_label_everywhere():
    flow = Flow()
    flow.step(lambda ctx: 1 / ctx.item, name="part", each=lambda ctx: [ctx.input])
    batch = flow.map(pd.Series([1, 1, 0], pd.Index([1, 2, 3], name="stars")))
    cells = " ".join(re.sub("<[^>]*>", " ", batch._repr_html_()).split())
    assert "failed step row stars cause 1 part 2 3 ZeroDivisionError" in cells
    assert "row stars input part 0 1 1 [1.0] 1 2 1 [1.0] 2 3 0 (failed)" in cells
    assert "row 2 [stars: 3] (item 0)" in cells


def test_text_stays_text_and_keys_stay_hidden(server):
    def fail(ctx):
        raise ValueError(ctx.input)

    flow = Flow(MARKUP)
    flow.step(lambda ctx: ctx.input, name="same")
    flow.step(fail)
    batch = flow.map([MARKUP, KEY])
    html = batch._repr_html_()
    assert "<b>" not in html and "<think>" not in html and html.count("&lt;think&gt;") == 4
    assert html.partition("</style>")[2].startswith('<div class="fnb tex2jax_ignore mathjax_ignore">')
    assert KEY not in html + repr(batch)


def test_the_display_is_bounded():
    def fail(ctx):
        raise ValueError("x" * (ctx.input % 50 + 1) + "!" * 10_000)

    flow = Flow()
    flow.step(lambda ctx: "y" * 100_000, name="long")
    flow.step(fail)
    html = flow.map(range(300))._repr_html_()
    assert len(html) < 20_000 and "240 rows failed otherwise" in html
