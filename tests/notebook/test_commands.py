"""%flow's subcommands, their help and their completion."""

import json

import pytest
from IPython.core.completer import provisionalcompleter

from flownb.flow import plan_of

LIVE = "%flow provider openai:gpt-4o-mini"
ASK = "%%flowstep ask --prompt\nHi"


def test_flows_are_kept_apart(nb):
    nb.run("%flow use one\n%flow input 1", "%%flowstep a\nctx.input", "%flow use two\n%flow input 2")
    nb.run("%%flowstep b\nctx.input")
    assert nb.values == {"b": 2}
    nb.run("%flow use one")
    assert nb.value("dict(ctx.results), two.steps") == ({"a": 1}, ["b"])


def test_settings_that_come_before_the_name_are_kept(nb):
    nb.run("%flow input 3\n%flow config {'k': 2}\n%flow use maths", "%%flowstep a\nctx.input * ctx.config['k']")
    assert nb.value("ctx['a'], maths.name, 'flow' in globals()") == (6, "maths", False)


@pytest.mark.parametrize("cell", ["%flow use flow", "%%flowstep a\n1"])
def test_a_flow_never_overwrites_another_kind_of_value(nb, cell):
    nb.run("flow = 'water'")
    assert "holds a str" in nb.fails(cell).message
    assert nb.value("flow") == "water"


def test_use_carries_on_with_a_flow_made_in_python(nb):
    nb.run("from flownb import Flow\nf = Flow('f', config={'k': 2})\nf.step(lambda ctx: ctx.config['k'], name='a')")
    nb.run("%flow use f", "%%flowstep b\nctx['a'] + 1")
    assert nb.values == {"a": 2, "b": 3}


def test_a_flow_made_in_python_keeps_its_input_type_and_takes_no_other_variable(nb):
    nb.run("from flownb import Flow\nf = Flow('filter', input_type=int)\nf.step(lambda ctx: ctx.input, name='a')")
    nb.run("%flow use f")
    assert nb.value("list(filter(None, [0, 1]))") == [1]
    assert plan_of(nb.value("f")).input_type is int
    nb.run("%reset -f", "%flow run")
    assert nb.value("f.name") == "filter"


def test_a_line_may_end_in_a_comment(nb):
    nb.run("%%flowstep a\n1", "%flow pin a  # hold it", "%flow provider openai:small  # it's cheap")
    assert nb.statuses == {"a": "pinned"}
    assert nb.run("%flow provider  # which?").text == "openai:small\n"


@pytest.mark.parametrize("cell", ["%flow input first([])", "%%flowstep a --output first([])\n1"])
def test_an_error_in_a_lines_expression_shows_only_the_users_frames(nb, cell):
    nb.run("def first(rows):\n    return rows[0]")
    failed = nb.fails(cell)
    assert failed.error == "IndexError" and "rows[0]" in failed.traceback
    assert "evaluate" not in failed.traceback


def test_a_pin_holds_in_the_trail_but_never_in_a_run(nb):
    nb.run("%flow input 1", "%%flowstep a\nctx.input", "%%flowstep b\nctx['a'] * 10", "%flow pin a\n%flow input 2")
    assert nb.statuses == {"a": "pinned", "b": "ok"}
    nb.run("%flow pin a 3 + 4\n%flow run")
    assert nb.values == {"a": 7, "b": 70}
    assert nb.value("flow.run(2).result") == 20
    assert "pinned, so it did not run" in nb.run("%%flowstep a\nctx.input + 1").text
    nb.run("%flow unpin a")
    assert nb.notes == {"a": "its cell changed", "b": "reads 'a', which is stale"}


def test_drop_move_and_reset(nb):
    nb.run("%flow input 5", *(f"%%flowstep {name}\nctx.input" for name in "abc"), "%flow move a --after b")
    assert nb.value("flow.steps") == ["b", "a", "c"]
    nb.run("%flow drop a")
    assert nb.value("flow.steps, list(ctx.results)") == (["b", "c"], ["b", "c"])
    nb.run("%flow reset", "%%flowstep d\nctx.input")
    assert nb.values == {"d": 5}


def test_run_replays_and_fresh_asks_again(nb, server):
    server.say("A", "B", "C")
    nb.run(LIVE, ASK, "%flow run")
    assert (nb.values, server.count) == ({"ask": "A"}, 1)
    nb.run("%flow run --fresh")
    assert nb.values == {"ask": "B"}
    nb.run("%%flowstep ask --prompt --fresh\nHi", "%flow run")
    assert (nb.values, server.count) == ({"ask": "C"}, 3)


def test_the_default_recording_ignores_itself_and_serves_every_flow_of_the_notebook(nb, server, tmp_path):
    nb.run(LIVE, ASK, "flow.run()")
    nb.run("from flownb import Flow\nf = Flow(provider='openai:gpt-4o-mini')\nf.prompt('p', 'Hi')\nf.run()")
    assert server.count == 1
    assert (tmp_path / ".flownb/.gitignore").read_text() == "*\n"


def test_a_cells_own_model_calls_replay_when_it_runs_again(nb, server):
    server.say("A", "B")
    nb.run(LIVE, *["votes = [ctx.llm.ask('Vote') for _ in range(2)]"] * 2)
    assert (nb.value("votes"), server.count) == (["A", "B"], 2)


def test_saved_calls_replay_with_no_key(nb, server, tmp_path, monkeypatch):
    nb.run(LIVE, ASK, "%flow recording --save calls.jsonl")
    _, record = map(json.loads, (tmp_path / "calls.jsonl").read_text().splitlines())
    assert record["answer"]["text"] == "echo: Hi"
    monkeypatch.delenv("OPENAI_API_KEY")
    nb.run("%flow recording calls.jsonl --mode replay", ASK)
    assert nb.fails("%%flowstep other --prompt\nNew").error == "NotRecorded"
    assert server.count == 1


def test_the_recording_can_be_turned_off(nb, server):
    nb.run(LIVE, "%flow recording off", ASK, ASK)
    assert server.count == 2


def test_the_budget_caps_the_whole_kernel(nb, server):
    nb.run(LIVE, "%flow budget 0.000001", ASK)
    assert "%flow budget" in nb.fails("%%flowstep more --prompt --fallback str\nAgain").message
    assert nb.fails("flow.run()").error == "BudgetExceeded"
    nb.run(ASK, "%flow budget off", "%flow run")
    assert server.count == 2


def test_a_later_stand_in_cell_replaces_its_earlier_self(nb):
    nb.run("from flownb import tool\n@tool\ndef say(text: str): return text", "%flow provider tools:yaml")
    nb.run("%%flowtools\nask: {tool: say, params: {text: one}}", id="tools")
    nb.run(ASK)
    nb.run("%%flowtools\nother: {tool: say, params: {text: two}}", id="tools")
    assert nb.notes == {"ask": "stand-in changed"}
    assert "has no stand-in" in nb.fails(ASK).message


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("provder none", "Did you mean 'provider'?"),
        ("provider gpt-5-mini", "Did you mean 'openai:gpt-5-mini'?"),
        ("provider openai", "needs a model"),
        ("provider 3", "not a provider"),
        ("input", "%flow input EXPR"),
        ("input three blue watches", "If it is text, quote it"),
        ("input hello", "if it is text, quote it"),
        ("config [1]", "must be a dict"),
        ("run --frsh", "Did you mean '--fresh'?"),
        ("pin b", "has no step 'b'"),
        ("unpin a", "is not pinned"),
        ("move a", "--after OTHER"),
        ("move a --after a", "after itself"),
        ("drop a b", "%flow drop STEP"),
        ("use my-flow", "cannot name a flow"),
        ("budget lots", "number of dollars"),
        ("budget -1", "number of dollars"),
        ("recording r.db --mode repaly", "Did you mean 'replay'?"),
        ("recording --save calls.json", "calls.jsonl"),
        ("recording --save calls.jsonl", "no recorded call"),
    ],
)
def test_a_mistaken_line_names_the_fix_and_changes_nothing(nb, line, says):
    nb.run("%%flowstep a\nctx.input")
    shown = nb.fails(f"%flow {line}").traceback
    assert says in shown
    assert "Traceback" not in shown
    assert nb.statuses == {"a": "ok"}


@pytest.mark.parametrize(
    ("magic", "says"), [("%flow", "pin STEP [EXPR]"), ("%%flowstep", "--fallback FN"), ("%%flowtools", "stand-ins")]
)
def test_each_magic_has_help(nb, magic, says):
    assert says in nb.shell.object_inspect_text(magic)


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("%flow p", {"pin", "provider"}),
        ("%flow pin un", {"understand"}),
        ("%flow move understand --", {"--after"}),
        ("%flow move understand --after ", {"understand", "reply"}),
        ("%flow provider tools:y", {"yaml"}),
        ("%flow recording x.db --mode re", {"replay"}),
        ("%%flowstep new --pr", {"--prompt", "--provider"}),
        ("%%flowstep new --after re", {"reply"}),
        ("%%flowstep new --output MyOr", {"MyOrder"}),
    ],
)
def test_tab_completes(nb, typed, offered):
    nb.run("MyOrder = int", "%%flowstep understand\n1", "%%flowstep reply\n2")
    nb.shell.Completer.use_jedi = False
    with provisionalcompleter():
        assert {found.text for found in nb.shell.Completer.completions(typed, len(typed))} == offered
