import threading
from pathlib import Path

import pandas as pd
import pytest

from flownb import Flow, StepError
from flownb.cli import main


def dividing(**options):
    flow = Flow("parts")
    flow.step(lambda ctx: 6 // ctx.item, name="part", each=lambda ctx: ctx.input, **options)
    return flow


def note_of(ctx):
    return ctx.to_frame()["note"].iloc[0]


def test_the_trail_says_which_items_fell_back_and_shortens_a_long_list():
    flow = dividing(fallback=lambda ctx: -1)
    assert note_of(flow.run([1, 0, 2, 0])).startswith("2 of 4 items fell back (at 1, 3) after ZeroDivisionError")
    assert note_of(flow.run([1] + [0] * 1200)).startswith("1,200 of 1,201 items fell back (at 1, 2, 3, 4, 5, …) after")
    assert note_of(flow.run([1, 2])) == ""


def test_every_item_that_failed_is_counted():
    together = threading.Barrier(3, timeout=60)

    def part(ctx):
        together.wait()
        return 6 // ctx.item

    flow = Flow()
    flow.step(part, each=lambda ctx: [0, 1, "x"])
    with pytest.raises(StepError, match=r"failed: ZeroDivisionError.*\n2 of 3 items failed \(at 0, 2\)\.$"):
        flow.run()


def test_items_that_were_not_started_are_counted_and_the_rows_error_is_the_cause_alone():
    batch = dividing(fallback=lambda ctx: ctx.item + 1).map([[0, 1, "x", 2, 3]], concurrency=1)
    assert note_of(batch[0]).startswith("1 of 5 items failed (at 2), 1 fell back (at 0), 2 not started: TypeError")
    assert batch.frame["flow_error"][0] == batch[0].error and batch[0].error.startswith("TypeError")


def test_an_error_in_each_itself_blames_no_item():
    assert note_of(dividing().map([7])[0]).startswith("`each` must give a list")


def test_a_summary_counts_items_and_groups_rows_that_failed_alike():
    rows = pd.Series([[0], [1, 0, 2], [1], [1, 1, 0], [0, 1]], pd.MultiIndex.from_product([["a"], range(5)]))
    text = repr(dividing().map(rows, concurrency=1))
    assert (
        "'part' failed in 4 rows, for 4 of their 9 items: "
        "row 0 [index: ('a', 0)] (item 0), row 1 [index: ('a', 1)] (item 1), "
        "row 3 [index: ('a', 3)] (item 2), …; 2 items not started"
    ) in text
    assert text.splitlines()[-1].split()[:2] == ["4", "part"] and "e.g." not in text


def test_the_command_counts_items_too(capsys):
    Path("parts.py").write_text(
        "from flownb import Flow\nflow = Flow()\n"
        "flow.step(lambda ctx: 6 // ctx.item, name='part', each=lambda ctx: ctx.input['n'], fallback=lambda ctx: 0)"
    )
    Path("in.jsonl").write_text('{"n": [1]}\n{"n": [0, 1, 0]}\n')
    assert main(["map", "parts.py", "in.jsonl", "-o", "out.jsonl"]) == 0
    assert "'part' fell back in 1 row, for 2 of its 3 items: row 1 (items 0, 2)" in "".join(capsys.readouterr())
