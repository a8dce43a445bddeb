"""Values that the notebook got by running the flow."""

import pytest

SETUP = [
    "import pandas as pd\nDATA = pd.DataFrame({'text': ['a', 'b'], 'gold': ['A', 'B']})",
    "%flow input 'a'\n%flow config {'instr': 'lower'}",
    "%%flowstep label\ngetattr(ctx.input, ctx.config['instr'])()",
    "VARIANTS = {name: {'config': {'instr': name}} for name in ('lower', 'upper')}",
]
COMPARE = "flow.compare(DATA, VARIANTS, column='text', expected='gold')"


@pytest.mark.parametrize(
    "cells",
    [
        [f"best = {COMPARE}.summary.score.idxmax()"],
        [f"result = {COMPARE}", "best = result.summary.score.idxmax()"],
        [f"def tune():\n    return {COMPARE}.summary.score.idxmax()", "best = tune()"],
        [f"for name, score in {COMPARE}.summary.score.items():\n    if score == 1:\n        best = name"],
    ],
)
def test_the_best_variant_is_exported_as_its_value(export, cells):
    text = export(*SETUP, *cells, "%flow config {'instr': best}")
    assert 'best = "upper"' in text and "compare" not in text and "DATA" not in text
    assert export.results("c") == {"label": "C"}


def test_what_a_step_reads_from_earlier_runs_is_exported_as_its_value(export):
    collect = "seen = []\nfor text in 'xy':\n    seen.append(flow.run(text.upper()).result)"
    score = f"top = {COMPARE}.summary.score.max()"
    text = export(*SETUP, collect, score, "%%flowstep both\n[*seen, float(top)]")
    assert "flow.run" not in text
    assert export.results("c")["both"] == ["x", "y", 1.0]


def test_a_setting_that_needs_a_whole_comparison_is_refused_with_the_fix(export):
    message = export.refusal(*SETUP, f"result = {COMPARE}", "%flow config {'instr': result.summary.score.idxmax()}")
    assert "Put the plain value" in message
