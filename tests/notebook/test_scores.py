"""The score line, from which people decide whether an edit helped."""

import pytest

from tests.notebook.test_examples import EXAMPLES, FIRST, SECOND, SETUP, column, routing
from tests.support.panel import Panel
from tests.support.server import status


@pytest.fixture
def desk(nb, server):
    server.answer = routing
    nb.run(SETUP, EXAMPLES)
    return nb


def test_a_slip_or_an_outage_is_not_the_baseline(desk, server):
    desk.run(FIRST)
    assert "0 of 4 right (was 2: 2 broken)" in desk.fails(SECOND.replace("input", "inptu")).text
    server.answer = status(400)
    desk.fails(SECOND)
    server.answer = lambda request: status(400) if "loan" in request.prompt else routing(request)
    assert "1 of 4 right (was 2: 1 broken)" in desk.run(SECOND).text
    server.answer = routing
    assert "3 of 4 right (was 2: 2 fixed, 1 broken)" in desk.run(SECOND).text


def test_each_row_keeps_its_own_last_result(nb):
    nb.run("%flow examples [{'n': n, 'gold': n} for n in range(3)] --column n --expected a=gold")
    nb.run("%%flowstep a\nctx.input", "%%flowstep a\n1 / (ctx.input - 2)")
    assert "3 of 3 right (was 1: 2 fixed)" in nb.run("%%flowstep a\nctx.input + 0").text


def test_a_first_run_that_failed_gives_no_baseline(desk):
    desk.fails(FIRST.replace("input", "inptu"))
    assert "route   2 of 4 right · $" in desk.run(FIRST).text


def test_a_scorer_reads_a_label_as_its_expected_value(nb):
    nb.run("%flow examples [1]", "%%flowstep tags\n['b', 'a']")
    assert "0 of 1 right" in nb.run("%flow label 0 tags ['a', 'b']").text
    assert "1 of 1 right" in nb.run("%flow score tags lambda found, gold: set(found) == set(gold)").text
    assert "0 of 1 right" in nb.run("%flow label 0 tags --wrong").text


def test_a_judge_reads_a_label_but_never_that_of_the_value_it_is_checked_on(nb, server):
    server.answer = lambda request: {"reason": "So.", "passed": "<expected>\nHello" in request.prompt}
    nb.run(SETUP, "%flow examples [1]", "%%flowstep reply\n'Hello'", "%flow label 0 reply")
    assert "agrees with 0 of 1 label" in nb.run("%flow score reply Judge('It greets')").text
    edited = nb.run("%%flowstep reply\n'Hi'").text
    assert "1 of 1 right (was 1)" in edited and "agrees" not in edited
    # The first is the request that earlier releases recorded.
    assert [request.prompt for request in server.requests] == [
        "<input>\n1\n</input>\n<result>\nHello\n</result>",
        "<input>\n1\n</input>\n<result>\nHi\n</result>\n<expected>\nHello\n</expected>",
    ]
    assert "The judge has not seen 1 row" in nb.run("%flow label 0 reply 'Bye'").text


def test_blank_expected_values_are_named_and_can_be_scored(nb):
    nb.run("import pandas as pd\nrows = pd.DataFrame({'n': range(4), 'po': ['PO-1', None, None, None]})")
    examples, compare = "%flow examples rows --column n --expected po=po", "flow.compare(rows, {'a': {}}, column='n', "
    said = nb.run(examples, "%%flowstep po\n'PO-1' if ctx.input < 3 else None").text
    assert "1 of 1 right" in said and "2 rows with a blank expected value got a value" in said
    assert "blank='none'" in nb.value(f"repr({compare} expected='po'))")
    assert nb.value(f"{compare} expected='po', blank='none').summary.score['a']") == 0.5
    assert "2 of 4 right" in nb.run(f"{examples} --blank none", "%flow run").text
    assert "2 of 4 right" in nb.run(examples, "%flow score po --blank none").text
    assert nb.value(f"{compare} expected='po').summary.score['a']") == 0.5
    assert "takes only 'none'" in nb.fails("%flow score po --blank zero").message


def test_the_cell_and_compare_show_the_mean_of_the_flows_scorer(nb):
    nb.run(
        SETUP, "%flow examples [1, 2, 4]", "%%flowstep a\nctx.input", "TOP = 4\ndef part(value, _): return value / TOP"
    )
    assert "1 of 3 right · mean 0.583" in nb.run("desk.score('a', part)", "%flow run").text
    assert nb.value("desk.compare([1, 2, 4], {'now': {}}).summary.score['now']") == pytest.approx(7 / 12)
    nb.run("TOP = 2")
    assert column(nb, "a", "right") == [False, True, True]
    nb.run("%flow score a part", "def part(value, _): return 0.25")
    assert nb.value("desk.compare([1, 2, 4], {'now': {}}).summary.score['now']") == 0.25
    assert "no step 'b'" in nb.fails("desk.score('b', part)").message


def test_an_expected_dict_is_scored_field_by_field(nb):
    nb.run(
        "from decimal import Decimal\nfrom pydantic import BaseModel",
        "class Bill(BaseModel):\n    who: str\n    total: Decimal\n    why: str = 'because'",
        "rows = [{'n': 0, 'gold': {'who': 'ann', 'total': 12.5}}, {'n': 1, 'gold': \"{'who': 'Ann', 'total': 12.5}\"}]",
        "%flow examples rows --column n --expected bill=gold",
    )
    said = nb.run("%%flowstep bill\nBill(who='Ann', total='12.50')").text
    assert "bill   1 of 2 right" in said and "wrong: who" in said
    assert "field right who 1 of 2 total 2 of 2" in " ".join(said.split())
    compared = nb.value("repr(flow.compare(rows, {'a': {}}, column='n', expected='gold'))")
    assert "a who 1 of 2 a total 2 of 2" in " ".join(compared.split())
    said = nb.run("%flow score bill.who lambda found, gold: found.lower() == gold.lower()").text
    assert "bill   2 of 2 right" in said and "bill.who   2 of 2 right" in said


def test_an_expected_list_that_cannot_be_read_is_an_error(nb):
    nb.run("%flow examples [{'n': 0, 'gold': '[]'}, {'n': 1, 'gold': '[a, b]'}] --column n --expected tags=gold")
    said = nb.run("%%flowstep tags\n['a', 'b'] * ctx.input").text
    assert "'[a, b]' cannot be read" in said and "of 2 right" not in said


def test_a_judge_is_given_a_picture_as_a_file(nb, server):
    server.answer = {"reason": "So.", "passed": True}
    nb.run(
        SETUP, r"%flow examples [{'scan': b'\x89PNG one'}]", "%%flowstep a\n'A cat'", "%flow score a Judge('It fits')"
    )
    text, picture = server.requests[0].body["messages"][-1]["content"]
    assert "<attached file 1>" in text["text"] and "PNG" not in text["text"]
    assert picture["image_url"]["url"].startswith("data:image/png;base64,")


@pytest.mark.parametrize("retry", ["score", "run stale"])
def test_failed_examples_and_verdicts_are_asked_again(desk, server, retry):
    def answer(request):
        if any(text in request.prompt for text in down):
            return status(400)
        return {"reason": "So.", "passed": True} if "<result>" in request.prompt else routing(request)

    server.answer, down = answer, ["<result>"]
    score = "%flow score route Judge('It fits')"
    for cell, problem, paid in ((FIRST, "no verdict on 4 rows", 4), (SECOND, "1 failed", 2)):
        assert problem in desk.run(cell, score).text
        down.clear()
        before = server.count
        if retry == "score":
            desk.run(score)
        else:
            desk.run("from flownb.notebook import TrailWidget\nwidget = TrailWidget()")
            Panel(desk.value("widget")).finish("run")
            desk.run("widget.close()")
        assert column(desk, "route", "right") == [True] * 4 and server.count == before + paid
        down.append("second loan 3")


def test_equal_inputs_share_a_label_that_counts_once(nb):
    nb.run(SETUP, "%flow examples [1, 2, 1]", "%%flowstep a\nctx.input", "%flow label 1 a 5")
    said = nb.run("%flow label 0 a").text
    assert "a   1 of 2 right" in said and "rows 0 and 2, share a label" in said
    assert column(nb, "a", "right") == [True, False, True]


def test_a_label_that_equal_inputs_share_counts_once_against_the_judge(nb, server):
    server.answer = {"reason": "Fine.", "passed": True}
    nb.run("from flownb import Judge\n%flow provider openai:gpt-4o-mini\n%flow examples ['a', 'b', 'a']")
    nb.run("%%flowstep said\nctx.input", "%flow score said Judge('It is polite')", "%flow label 0 said")
    assert "The judge agrees with 1 of 2 labels." in nb.run("%flow label 1 said --wrong").text
