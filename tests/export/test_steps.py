"""Every kind of step and option reads, in the module, as a person would have written it."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.export.every_kind import CELLS


def test_every_kind_of_step_gives_a_module_that_ruff_accepts(export, server):
    text = export(*CELLS, flags="--tests")
    paid = server.count
    for command in (["check", "--select", "E,F,I,B,UP,W,SIM,RET"], ["format", "--diff"]):
        done = subprocess.run(
            [sys.executable, "-m", "ruff", *command, "--isolated", "."], capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout
    assert "ipython" not in text.lower() and "flowstep" not in text
    assert export(flags="--tests") == text and server.count == paid
    results = export.results("2 watches", "orders", provider="tools:yaml")
    assert results["understand"].qty == 2 and results["price"] == 60


def test_strings_keep_their_lines_although_the_body_is_indented(kernel):
    body = 'a = """x\n  two\n      six\n>>> a\n... b\n   \n"""\nb = r"""\\d\n  r"""\n'
    body += 'c = f"""{1}\nf\n  {2}"""\nd = "e\\\n f"\n[a, b, c, d]'
    template = 'Say """it""" \\n \n\t>>> {{ text[0] }}\x0c é "'
    kernel.run(
        "%flow provider openai:gpt-4o-mini", f"%%flowstep text\n{body}", f"%%flowstep asked --prompt\n{template}"
    )
    kernel.run("%flow export out.py", "import out\nresults = dict(out.flow.run().results)")
    texts = ["x\n  two\n      six\n>>> a\n... b\n   \n", "\\d\n  r", "1\nf\n  2", "e f"]
    assert kernel.value("results") == {"text": texts, "asked": "echo: " + template.replace("{{ text[0] }}", texts[0])}


def test_a_step_may_be_named_like_what_the_module_uses(export):
    text = export(
        "%flow use total\n%flow input ' a '\ndef tidy(text):\n    return text.strip()",
        "%%flowstep tidy\ntidy(ctx.input)",
        "%%flowstep sum\nsum([1, 2])",
        "%%flowstep total\nif ctx['tidy'] == 'a':\n    'yes'\nelse:\n    é = 'é'; 'no'",
    )
    assert '@total.step(name="tidy")\ndef tidy_step(' in text
    assert export.results("b ", "total") == {"tidy": "b", "sum": 3, "total": "no"}


def test_return_types_are_written_only_where_the_code_proves_them(export):
    bodies = {
        "f'{ctx.input}'": " -> str",
        "ctx.input > 1 and ctx.input < 9": " -> bool",
        "box = Box()\nbox": " -> Box",
        "count(ctx.input)": " -> list[int]",
        "if ctx.input:\n    return None\n{'a': 1}": " -> dict | None",
        "ctx.input * 2": "",
        "if ctx.input:\n    'yes'": "",
        "np.array([1]) > 0": "",
    }
    setup = "%flow input 2\nimport numpy as np\nclass Box: ...\ndef count(n) -> list[int]:\n    return [n]"
    text = export(setup, *(f"%%flowstep s{number}\n{body}" for number, body in enumerate(bodies)))
    assert re.findall(r"\(ctx: FlowContext\)(.*):", text) == list(bodies.values())


def test_steps_that_cells_added_by_the_flows_methods_are_exported(export):
    text = export(
        "from flownb import Flow\nflow = Flow('mine', config={'by': 2}, provider='none')",
        "flow.step(lambda ctx: 1, name='one')\ndef two(ctx):\n    return ctx.config['by']\nflow.step(two)",
        "%flow use flow\n%flow provider openai:gpt-4o-mini",
        "@flow.step\ndef three(ctx):\n    return 0",
        "@flow.step\ndef three(ctx):\n    return 3",
        "for word in ['a', 'b']:\n    flow.prompt(word, word * 2)",
        "from flownb.notebook import flowstep\ndef four(ctx):\n    return 4\nflowstep(four, after='three')",
    )
    assert "return 0" not in text and "flow.step(four)" in text
    assert list(export.results().items()) == [
        ("one", 1),
        ("two", 2),
        ("three", 3),
        ("four", 4),
        ("a", "echo: aa"),
        ("b", "echo: bb"),
    ]


def test_a_step_or_a_flow_without_source_is_refused(export):
    message = export.refusal("%flow use flow\ndef add():\n    flow.step(lambda ctx: 1, name='one')", "add()")
    assert "Step 'one'" in message and "In[3]" in message and "%%flowstep" in message
    Path("elsewhere.py").write_text("from flownb import Flow\nold = Flow('old')\nold.step(lambda ctx: 1, name='one')")
    message = export.refusal("import runpy\nold = runpy.run_path('elsewhere.py')['old']", "%flow use old")
    assert "The flow old was made by `old = runpy" in message


def test_flows_that_are_called_come_before_the_one_that_calls(export):
    text = export(
        "%flow use unused\n%flow input 1",
        "%%flowstep nothing\n0",
        "%flow use outer\n%flow input 1",
        "%flow use inner\n%flow input 1",
        "%%flowstep value\nctx.input + 1",
        "from flownb import Flow\nplain = Flow('plain')",
        "@plain.step\ndef twice(ctx):\n    return ctx.input * 2",
        "ROUTES = [inner, plain]\nplain.run(4)",
        "%flow use outer",
        "%%flowstep value\n[route.run(ctx.input).result for route in ROUTES]",
    )
    assert "unused" not in text and "run(4)" not in text
    assert re.findall(r"^(\w+) = Flow", text, re.MULTILINE)[-1] == "outer"
    assert export.results(5, "outer") == {"value": [6, 10]}


def test_only_the_stand_ins_of_its_steps_are_kept_with_their_tools_and_variables(export):
    text = export(
        "from flownb import tool\nMARK = '!'\n@tool(name='loud')\ndef shout(text: str): return text.upper()",
        "@tool\ndef idle(): return 0",
        "%%flowtools\ngone:\n  tool: idle\n# Shouts back.\nreply:\n  tool: idle",
        "%%flowtools\n# Louder.\nreply:\n  tool: loud\n\n  params:\n"
        "    text: '{{ input }}{{ MARK }}'\nother: {tool: idle}",
        "%flow provider openai:gpt-4o-mini\n%flow input 'hi'",
        "%%flowstep reply --prompt\n{{ input }}",
    )
    assert "idle" not in text and "# Louder." in text
    assert export.results("yo", provider="tools:yaml") == {"reply": "YO!"}


def test_a_step_that_makes_up_its_tool_request_keeps_every_tool(export):
    tools = "from flownb import tool\n@tool\ndef a(): return 'A'\n@tool\ndef b(): return 'B'"
    export(tools, "%flow provider tools:yaml\n%flow input 'tool: a'", "%%flowstep it\nctx.llm.ask(ctx.input)")
    assert "Warning: that is an offline one" in export.report
    assert export.results("tool: b") == {"it": "B"}


def test_the_class_of_the_input_is_exported_for_whoever_calls_the_flow(export):
    made = "from dataclasses import dataclass\n@dataclass\nclass Order:\n    qty: int\n%flow input Order(2)"
    assert "class Order" in export(made, "%%flowstep it\nctx.input.qty", flags="--tests")


@pytest.mark.parametrize(
    ("cells", "variable"),
    [
        (["p = OpenAIProvider('gpt-4o-mini', api_key='KEY')"], "OPENAI_API_KEY"),
        (["mine = 'KEY'  # KEY", "p = OpenAIProvider('gpt-4o-mini', api_key=mine)"], "MINE_KEY"),
        (["GROQ_KEY = 'KEY'", "p = OpenAIProvider('gpt-4o-mini', api_key=GROQ_KEY)"], "GROQ_KEY"),
        (["os.environ['MY_KEY'] = 'KEY'", "p = OpenAIProvider('gpt-4o-mini', api_key=os.environ['MY_KEY'])"], "MY_KEY"),
        (
            ["p = OpenAIProvider('gpt-4o-mini', params={'extra_headers': {'Authorization': 'Bearer KEY'}})"],
            "AUTHORIZATION",
        ),
    ],
)
def test_a_key_is_read_from_the_environment_and_written_nowhere(export, server, monkeypatch, cells, variable):
    key = "an0ther-key-0123456789"
    monkeypatch.setenv("MY_KEY", "")
    cells = [cell.replace("'KEY'", repr(key)).replace(" KEY", f" {key}") for cell in cells]
    export(
        "import os\nfrom flownb import OpenAIProvider",
        *cells,
        "%flow provider p",
        "%%flowstep it --prompt\nHi",
        flags="--tests",
    )
    assert not any(key in text for text in [export.report, *(path.read_text() for path in Path().glob("*out.*"))])
    monkeypatch.setenv(variable, "from-the-environment")
    export.results()
    assert server.requests[-1].headers["authorization"] == "Bearer from-the-environment"


def test_other_services_keys_are_taken_out_and_ordinary_text_is_not(export):
    text = export(
        "SORT_KEY = 'customer_last_name'\nSTOP_TOKEN = '<|endoftext|>'\nCRM = {'password': 'correct-horse-battery'}",
        "%%flowstep it\nheaders = dict(token='a1b2c3d4e5f6g7h8i9')\n"
        "len(SORT_KEY + STOP_TOKEN + CRM['password'] + headers['token'])",
    )
    assert "customer_last_name" in text and "endoftext" in text
    assert "horse" not in text and "a1b2" not in text
    assert "Where it runs, set PASSWORD, TOKEN." in export.report


def test_no_other_service_is_given_the_models_key(export):
    text = export(
        "def Vectors(api_key, token='t0k3n0123456789abc'): return 1\nDB = 'postgres://bob:hunter2@db/shop'",
        "import os\nCRM = os.getenv('CRM_API_KEY', 'plain-old-default')",
        "%%flowstep it\nVectors(api_key='not-for-openai') + bool(DB) + bool(CRM)",
    )
    assert not any(word in text for word in ("t0k3n", "hunter2", "plain-old", "not-for", "OPENAI"))
    assert "set CRM_API_KEY, DB_URL, TOKEN, VECTORS_API_KEY" in export.report


def test_a_key_inside_other_text_is_refused_without_being_shown(export):
    key = "sk-proj-0123456789abcdefghijkl"
    message = export.refusal(f"URL = f'https://example.com/{{1}}?k={key}'", "%%flowstep it\nlen(URL)")
    assert "holds a key" in message and "In[2]" in message and key[:12] not in message


@pytest.mark.parametrize("name", ["math.factorial", "n choose (k)"])
def test_a_tool_that_yaml_names_is_kept_whatever_its_name(export, name):
    tools = f"from flownb import tool\n\n@tool(name={name!r})\ndef count():\n    return 6"
    export(tools, f"%%flowstep counted --yaml\ntool: {name}")
    assert export.results() == {"counted": 6}


def test_a_step_keeps_a_name_that_python_would_normalise(export):
    export("%%flowstep คำตอบ\n3")
    assert export.results() == {"คำตอบ": 3}
