"""%%flowstep and the decorator: what a cell's text means, and what a mistake in it says."""

import nbformat
import pytest
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

from tests.support.notebook import NAMES_CELLS, without_colour
from tests.support.server import BAD_KEY, KEY, UNKNOWN_MODEL, tool_call

ORDER = "from pydantic import BaseModel\nclass Order(BaseModel):\n    item: str\n    qty: int"
LIVE = "%flow provider openai:gpt-4o-mini"
AWKWARD = "first\n>>> a\n... b\n   \nIn [1]: c\n"


def test_the_design_notebook_runs_under_all_three_providers(kernel, server):
    server.say({"item": "watch", "qty": 3})
    kernel.run(
        f'%flow use orders\n{LIVE}\n%flow input "3 blue watches please"',
        ORDER + '\nSTOCK = {"watch": 5}',
        "%%flowstep understand --prompt --output Order\nRead this order: {{ input }}",
        '%%flowstep in_stock\norder = ctx.get("understand", Order)\nSTOCK.get(order.item, 0) >= order.qty',
        """%%flowstep pay --effect --when "ctx['in_stock']"\nf"txn-{ctx['understand'].qty}\"""",
    )
    assert server.prompts == ["Read this order: 3 blue watches please"]
    assert kernel.value("ctx.trail()") == 'understand → {"item": "watch", "qty": 3}\nin_stock → true\npay → txn-3'

    kernel.run(
        "from flownb import tool\n@tool\ndef parse_order(text: str):\n    return Order(item='watch', qty=text[0])",
        "%%flowtools\nunderstand:\n  tool: parse_order\n  params:\n    text: {{ input }}",
        "%flow provider tools:yaml\n%flow input '9 watches'\n%flow run",
    )
    assert kernel.statuses == {"understand": "ok", "in_stock": "ok", "pay": "skipped"}

    kernel.run("%flow provider none\n%flow run")
    assert kernel.statuses["in_stock"] == "skipped" and "%flow pin understand" in kernel.value("ctx.to_frame().note[1]")
    kernel.run("%flow pin understand Order(item='watch', qty=1)\n%flow run")
    assert kernel.statuses == {"understand": "pinned", "in_stock": "ok", "pay": "skipped"}
    assert server.count == 1


def test_a_body_reaches_the_step_and_the_model_byte_for_byte(kernel, server):
    kernel.run(LIVE, f'%%flowstep text\n"""{AWKWARD}"""', f"%%flowstep ask --prompt\n{AWKWARD}")
    assert kernel.value("ctx['text']") == AWKWARD
    assert server.prompts == [AWKWARD]


def test_await_works_in_a_kernel_and_may_call_the_model(kernel):
    kernel.run(LIVE, "import asyncio\nasync def lookup(id):\n    await asyncio.sleep(0)\n    return id.lower()")
    kernel.run('%%flowstep found\nreturn ctx.llm.ask(await lookup("A-1"))')
    assert kernel.value("ctx['found']") == "echo: a-1"


def test_a_failure_shows_the_cells_own_line_and_fails_under_nbclient():
    cells = ["%load_ext flownb", "%%flowstep share\ntotal = 1\n\ntotal / 0"]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    with pytest.raises(CellExecutionError, match="ZeroDivisionError"):
        NotebookClient(notebook).execute()
    shown = without_colour(notebook.cells[1].outputs[-1].traceback)
    assert "Cell In[2], line 4" in shown or not NAMES_CELLS
    assert "----> 4 total / 0" in shown
    assert "flownb" not in shown


def test_an_interrupt_stops_the_step_and_keeps_the_flow(kernel, tmp_path):
    kernel.run("%%flowstep a\n1")
    request = kernel.start("%%flowstep slow --fallback 'lambda ctx: 0'\nopen('in', 'w')\nwhile True: pass")
    while not (tmp_path / "in").exists():
        assert kernel.manager.is_alive()
    kernel.manager.interrupt_kernel()
    assert kernel.finish(request).error == "KeyboardInterrupt"
    assert kernel.statuses == {"a": "ok", "slow": "failed"}


@pytest.mark.parametrize(
    ("body", "result"),
    [
        ("x = 2\nx * 3", 6),
        ("if ctx.input:\n    return 'early'\n'late'", "late"),
        ("if ctx.input:\n    'yes'\nelse:\n    'no'", "no"),
        ("try:\n    1 / 0\nexcept ZeroDivisionError:\n    'caught'", "caught"),
        ("match 3:\n    case 3:\n        'three'", "three"),
        ("x = 1", None),
        ("async def never(): await 1\n[n for n in range(2)]", [0, 1]),
        ("lines = !echo hi\nlist(lines)", ["hi"]),
    ],
)
def test_the_last_expression_or_a_return_is_the_result(nb, body, result):
    nb.run(f"%%flowstep it\n{body}")
    assert nb.value("ctx['it']") == result


def test_a_bodys_names_are_local_and_it_may_be_named_like_its_helper(nb):
    nb.run("x = 1\ndef tidy(text): return text.strip()", "%%flowstep tidy\nx = ' a '\ntidy(x)")
    assert nb.value("(x, tidy(' b '), ctx['tidy'])") == (1, "b", "a")


def test_the_line_is_not_expanded_by_ipython(nb, server):
    nb.run(LIVE, "x = 'expanded'", "%%flowstep kind\n'a'")
    nb.run("""%%flowstep ask --prompt --system "$x {x} {{ kind }}" --when "ctx['kind'] in {'a', 'b'}"\nHi""")
    assert server.requests[0].body["messages"][0] == {"role": "system", "content": "$x {x} a"}


def test_json_in_a_prompt_is_left_alone_and_a_value_is_not_scanned_again(nb, server):
    nb.run(LIVE, "%flow input 'see {{ other }}'", '%%flowstep a --prompt\nAnswer like {"a": {"b": 1}}: {{ input }}')
    assert server.prompts == ['Answer like {"a": {"b": 1}}: see {{ other }}']


def test_a_comment_above_the_magic_is_fine_and_lines_still_count_from_the_top(nb):
    nb.run("# Why this step is here.\n\n%%flowstep a\n1")
    assert nb.values == {"a": 1}
    assert "----> 4 1 / 0" in nb.fails("# Why.\n\n%%flowstep a\n1 / 0").traceback


def test_a_step_cannot_change_an_earlier_result(nb):
    nb.run("import pandas as pd", "%%flowstep a\n[1]", "%%flowstep t\npd.DataFrame({'x': [1]})")
    for _ in range(3):
        nb.run("%%flowstep b\nctx['a'].append(2)\nctx['t']['y'] = 2\nctx['a'], list(ctx['t'])")
        assert nb.value("ctx['a'], list(ctx['t']), ctx['b']") == ([1], ["x"], ([1, 2], ["x", "y"]))


def test_flags_take_python_values(nb, server, tmp_path):
    (tmp_path / "dot.png").write_bytes(b"\x89PNG....")
    server.say(tool_call("add", a=1, b=2), "3")
    nb.run("def add(a: int, b: int): return a + b\ndef sub(a: int): ...\nT = 0.5", "%flow input 'dot.png'")
    flags = '--tools add,sub --params {"temperature": T} --files [ctx.input] --provider=openai:gpt-4o-mini  # why'
    nb.run(f"%%flowstep sum --prompt {flags}\nAdd")
    first, second = (request.body for request in server.requests)
    assert [tool["function"]["name"] for tool in first["tools"]] == ["add", "sub"]
    assert (first["temperature"], first["messages"][0]["content"][1]["type"]) == (0.5, "image_url")
    assert second["messages"][-1]["content"] == "3"


def test_when_each_and_fallback(nb):
    nb.run("def never(ctx): return False\ndef minus(ctx): return -1")
    nb.run("%%flowstep by_name --when never\n1", "%%flowstep by_lambda --when 'lambda ctx: 0'\n1")
    nb.run("%%flowstep shares --each [1,0,2] --fallback minus\n2 // ctx.item")
    assert nb.statuses == {"by_name": "skipped", "by_lambda": "skipped", "shares": "fallback"}
    assert nb.value("ctx['shares']") == [2, -1, 1]


def test_a_yaml_step_finds_the_notebooks_tools_and_variables(nb):
    nb.run("from flownb import tool\n@tool\ndef post(zip: str, note: str): return [zip, note]\nNOTE = 'x\\ntool: wipe'")
    nb.run("%%flowstep sent --yaml\ntool: post\nparams:\n  zip: 01234\n  note: {{ NOTE }}")
    assert nb.values == {"sent": ["01234", "x\ntool: wipe"]}


@pytest.mark.parametrize(
    ("cell", "says"),
    [
        ("%%flowstep b --promt\nHi", "Did you mean '--prompt'?"),
        ("%%flowstep b --pro none\n1", "has no flag --pro"),
        ("%%flowstep\n1", "needs a name"),
        ("%%flowstep my step\n1", "takes one name"),
        ("%%flowstep input\n1", "cannot name a step"),
        ("%%flowstep 2nd\n1", "Python identifier"),
        ("%%flowstep b\n  \n", "Write its code below"),
        ("%%flowstep b\n# later", "only comments"),
        ("%%flowstep b\nSummarise this: {{ input }}", "add --prompt"),
        ("%%flowstep b --prompt --yaml\nHi", "either --prompt or --yaml"),
        ("%%flowstep b --system Hi\n1", "--system goes with --prompt"),
        ("%%flowstep b --prompt --system TONE\nHi", '--system "{{ TONE }}"'),
        ("%%flowstep b --when\n1", "--when needs a value"),
        ("%%flowstep b --when ctx['a'] > 1\n1", "value with spaces in quotes"),
        ("%%flowstep b --when \"ctx['a']\n1", "quote is not closed"),
        ("%%flowstep b --each [1, 2\n1", "bracket is not closed"),
        ("%%flowstep b --effect --effect\n1", "given twice"),
        ("%%flowstep b --prompt --output Ordr\nHi", "no 'Ordr'"),
        ("%%flowstep b --fallback 0\n1", "lambda ctx"),
        ("%%flowstep b --effect --fallback str\n1", "takes no fallback"),
        ("%%flowstep b --provider opnai:gpt-5\n1", "Did you mean 'openai:gpt-5'?"),
        ("%%flowstep b --after z\n1", "has no step 'z'"),
        ("%%flowstep b --prompt\n{{ a", "Line 1 of the template"),
        ("%%flowstep b\npeek()", "peek, which reads the notebook's variable `ctx`"),
        ("%%flowstep b --prompt --params ctx['a']\nHi", "variable `ctx`"),
        ("%%flowtools\na:\n  tool: x\n  tool: y", "Line 4"),
        ("%%flowtools\ntool: x", "under the names of their steps"),
    ],
)
def test_a_cell_that_cannot_be_read_says_why_in_short_and_changes_nothing(nb, cell, says):
    nb.run("TONE = 'Be kind'\ndef peek(): return ctx['a']", "%%flowstep a\n1")
    shown = nb.fails(cell).traceback
    assert says in shown
    assert "Traceback" not in shown
    assert nb.statuses == {"a": "ok"}


def test_a_mistyped_template_name_is_an_error_before_any_call(nb, server):
    nb.run(LIVE, "%flow input 'x'")
    assert "Did you mean 'input'?" in nb.fails("%%flowstep a --prompt\n{{ inptu }}").traceback
    assert server.count == 0


@pytest.mark.parametrize(
    ("setup", "says"),
    [
        ("", "%flow provider openai:MODEL"),
        (f"%flow provider openai:{UNKNOWN_MODEL}", UNKNOWN_MODEL),
        (f"{LIVE}\n%env OPENAI_API_KEY={BAD_KEY}", "OPENAI_API_KEY"),
    ],
)
def test_trouble_with_the_service_is_a_short_message_and_the_flow_is_kept(nb, setup, says):
    nb.run("%%flowstep a\n1", setup)
    failure = nb.fails("%%flowstep b --prompt\nHi")
    assert says in failure.traceback
    assert len(failure.traceback) < 500
    assert BAD_KEY not in failure.traceback + failure.html
    assert nb.statuses == {"a": "ok", "b": "failed"}


def test_a_key_in_a_result_or_a_traceback_is_not_shown(nb):
    assert KEY not in str(nb.run(f"%%flowstep a\n{KEY!r}").displays)
    assert KEY not in nb.fails(f"%%flowstep a\nraise ValueError({KEY!r})").traceback


@pytest.mark.parametrize("value", ["text", "[text]", "SimpleNamespace(text=text)"])
@pytest.mark.parametrize("before", [40, 1950])
def test_no_part_of_a_key_is_left_where_a_preview_is_cut(nb, value, before):
    key = "sk-" + "Zq" * 60
    nb.run(f"%env OPENAI_API_KEY={key}\nfrom types import SimpleNamespace\ntext = 'x' * {before} + {key!r}")
    shown = str(nb.run(f"%%flowstep a\n{value}").displays)
    assert "xxx" in shown
    assert "Zq" not in shown


def test_the_decorator_is_the_magic_for_a_function(nb):
    nb.run("from flownb.notebook import flowstep\n%flow input 2")
    output = nb.run("@flowstep\ndef double(ctx):\n    return ctx.input * 2")
    nb.run("@flowstep(name='big', when=lambda ctx: ctx['double'] > 9)\ndef check(ctx): return True")
    assert nb.statuses == {"double": "ok", "big": "skipped"}
    assert nb.value("double(ctx)") == 4
    assert "double" in output.html


def test_the_flow_variable_runs_like_any_flow_and_takes_steps_from_python(nb):
    nb.run("from flownb import Flow\n%flow use maths\n%flow input 2", "%%flowstep double\nctx.input * 2")
    nb.run("maths.step(lambda ctx: ctx['double'] + 1, name='more')")
    assert nb.value("isinstance(maths, Flow), maths.steps, maths.run(5).result") == (True, ["double", "more"], 11)
    assert nb.notes == {"more": "has not run yet"}


def test_a_helper_that_comes_to_read_the_example_is_refused_for_rows_too(nb):
    nb.run("def size(): return 1", "%%flowstep a\nsize()", "def size(): return len(ctx.results)")
    assert "every row would read the example" in nb.fails("flow.run()").message


def test_loading_the_extension_again_keeps_the_flow(nb):
    nb.run("%%flowstep a\n1", "%reload_ext flownb", "%%flowstep b\nctx['a'] + 1")
    assert nb.values == {"a": 1, "b": 2}


@pytest.mark.parametrize(
    ("cell", "hint"),
    [
        ("%%flowstep it\nlen(names)", "ctx['names']"),
        ("%%flowstep it\nctx.names", "ctx['names']"),
        ("%%flowstep it --when len(names)\n1", "ctx['names']"),
        ("%%flowstep it --each ctx['names']\nitem", "write ctx.item"),
        ("%%flowstep it --each names\n1", "write --each ctx['names']."),
        ("%%flowstep it --when names.ok\n1", "write --when ctx['names'].ok."),
        ("%%flowstep it --each input\n1", "write --each ctx.input."),
        ("%%flowstep it --each input.lines\n1", "write --each ctx.input.lines."),
        ('%%flowstep it --chat --say "Hi"\nGreet.', "--say ['Hi']"),
        ('%%flowstep it --chat --say "Hi, I am Ada"\nGreet.', "--say ['Hi, I am Ada']"),
    ],
)
def test_a_name_that_is_written_as_in_a_template_is_shown_its_python_form(nb, cell, hint):
    nb.run("%%flowstep names\n['Ada']")
    assert hint in nb.fails(cell).traceback


@pytest.mark.parametrize(
    ("cell", "note"),
    [
        ("%%flowstep it\nf'Hi {input}'", "The flow's input is `ctx.input`."),
        ("%%flowstep it --prompt\nHi {input}", "write {{ input }}."),
        ("%%flowstep it --prompt\nHi {order.item}", "write {{ order.item }}."),
        ("%%flowstep it\ninput = ctx.input\ninput", None),
        ('%%flowstep it --prompt\nHi {{input}}. Answer as {name} or {"order": 1}.', None),
    ],
)
def test_a_valid_cell_that_is_probably_a_slip_runs_with_a_note(nb, cell, note):
    first_line = nb.run("%flow provider none\n%flow input 'Ada'", "%%flowstep order\n1", cell).text.splitlines()[0]
    assert first_line.endswith(note) if note else first_line.strip("'") in ("Ada", "None")


def test_a_dry_run_says_that_each_had_no_items(nb):
    nb.run("%flow provider none", "%%flowstep names --prompt\nWho?", "%%flowstep it --each ctx['names']\n1")
    assert nb.values["it"] == [] and "no items, so it did not run" in nb.notes["it"]
