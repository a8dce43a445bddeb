"""`flownb notebook` makes a notebook of a module, and exporting that gives the same flow."""

import runpy
import shutil
from pathlib import Path

import nbformat
import pytest

from flownb.cli import main
from flownb.sources.flags import STEP_FLAGS
from tests.export.every_kind import CELLS
from tests.support.notebook import new_shell
from tests.support.round_trip import cells_of, exported_again
from tests.support.server import tool_call

BY_HAND = '''\
"""Sorts tickets."""
import functools
from pathlib import Path

import flownb

flow = flownb.Flow("tickets", provider='openai:gpt-4o-mini',
                   config={'limit': 3})

# ---- steps ----

@flow.step
def words(ctx):
  """Split it."""
  # at spaces
  if not ctx.input:
    return []
  return tidy(ctx.input).split()[:ctx.config["limit"]]

@flow.step(each=lambda ctx: ctx["words"], volatile=False)
def sizes(ctx): return len(ctx.item)

@flow.step(when=lambda ctx: HOOK)
def hooked(ctx):
    return 1

@flow.step(name="logged")
def log(ctx):
    str(SEEN["hi"])

@flow.step
def scaled(ctx, by=2):
    return by * len(ctx["words"])

def tidy(text):
    return text.lower() + SUFFIX

HOOK = None
SEEN = {}
SEEN["hi"] = 1
SUFFIX = (Path(__file__).parent / "suffix.txt").read_text()
TEMPLATE = "Again: {{ input }}"
flow.prompt("team", "Which team? {{ words }} {{ SUFFIX }}", system="Say \\"it's\\"", vars={"SUFFIX": SUFFIX})
flow.prompt("suffixed", "{{ SUFFIX }}", vars=globals())
flow.prompt("again", TEMPLATE)
flow.prompt("toned", "{{ tone }}", vars={"tone": "kind"})
flow.step(lambda ctx: 5, name="five", when=functools.partial(bool))

if __name__ == "__main__":
    raise SystemExit(flow.run("Hi"))
'''


def headers(cells):
    return [line for cell in cells for line in cell.split("\n") if line.startswith("%%")]


def exported(*cells):
    with new_shell() as nb:
        nb.run(*cells, "%flow export orders.py --tests")
    return Path("orders.py").read_text()


def test_every_kind_of_step_comes_back_as_a_cell_and_byte_for_byte(server):
    text, paid = exported(*CELLS), server.count
    assert exported_again("orders.py") == text and server.count == paid
    assert headers(cells_of("orders.py")) == [
        "%%flowtools",
        "%%flowstep understand --prompt --output Order --provider careful",
        "%%flowstep price --yaml",
        "%%flowstep stamp --volatile",
        "%%flowstep discount --fallback no_discount",
        '%%flowstep gift --when ctx.config["vip"]',
        "%%flowstep parcels --each range(2)",
        "%%flowstep praise",
        "%%flowstep pay --effect",
        '%%flowstep reply --prompt --system "Answer {{ TONE }}." --tools price_of '
        '--params {"temperature": 0} --files []',
    ]


def test_a_conversation_comes_back_with_what_the_person_said_to_each_step(server):
    server.say("Who are you?", tool_call("keep", word="Ada"), "Where?", tool_call("keep", word="Rome"))
    setup = "from flownb import Done\ndef keep(word: str):\n    return Done(word)\n%flow provider openai:gpt-4o-mini"
    steps = [
        "%%flowstep name --chat --tools keep --memory all --say ['Hi', 'Ada']",
        "%%flowstep city --chat --tools keep --memory all --say ['Rome']",
    ]
    text = exported(setup, *(f"{step}\nAsk" for step in steps))
    assert exported_again("orders.py") == text
    assert [line.replace('"', "") for line in headers(cells_of("orders.py"))] == steps


@pytest.mark.parametrize(
    "cells",
    [
        [
            "import dataclasses, datetime\nfrom flownb import Flow",
            "@dataclasses.dataclass\nclass Order:\n    day: object",
            "inner = Flow('inner')\ninner.step(lambda ctx: 2, name='two')\nLAST = 1",
            "flow = Flow('mine', config={\n    'by': 2,\n})\n%flow use flow",
            "%flow input Order(datetime.date(2020, 1, 2))",
            "@flow.step(\n    volatile=True,  # why\n)\ndef one(ctx):\n    return inner.run().result + LAST",
            "for word in 'ab':\n    flow.step(lambda ctx: 1, name=word)",
        ],
        [
            "def tidy(text): return text\nLOG = []\ndef note(x): LOG.append(x)\nnote(1)\n%flow input 'é?'",
            "# Why.\n%%flowstep tidy --when \"ctx.input != 'a b'\"\n"
            '# How.\ntext = """\n  x\n"""\ntidy(text), bool(note)',
            "%flow provider none",
            '%%flowstep ask --prompt --system \'a "b" \\n\'\n{{ tidy }} # """ \n\n',
        ],
    ],
)
def test_an_unusual_export_comes_back_byte_for_byte(cells):
    text = exported(*cells)
    assert exported_again("orders.py") == text


def test_every_switch_of_a_step_comes_back():
    switches = [name for name, flag in STEP_FLAGS.items() if flag.form == "switch" and flag.is_option]
    steps = [f"%%flowstep s{number} --{name}" for number, name in enumerate(switches)]
    text = exported(*(f"{step}\n1" for step in steps))
    assert exported_again("orders.py") == text and headers(cells_of("orders.py")) == steps


def test_an_effects_key_comes_back():
    steps = ['%%flowstep pay --key ctx.input["id"] --effect']
    text = exported("%flow input {'id': 1}", f"{steps[0]}\n1")
    assert "key=lambda ctx: ctx.input[" in text
    assert exported_again("orders.py") == text and headers(cells_of("orders.py")) == steps


def test_depends_comes_back_and_a_step_that_is_not_followed_is_exported():
    steps = ["%%flowstep named --depends [ctx.input, 'data/*.csv']", "%%flowstep none --depends []", "%%flowstep bare"]
    text = exported("%flow input 'a.txt'", *(f"{step}\nimport polars\nlen(polars.Series([1]))" for step in steps))
    assert "depends=lambda ctx: [ctx.input, " in text
    assert exported_again("orders.py") == text
    assert [header.replace('"', "'") for header in headers(cells_of("orders.py"))] == steps


def test_an_edit_of_an_export_is_in_the_notebook(server, capsys):
    shutil.copytree(Path(__file__).parents[1] / "export" / "compatibility", ".", dirs_exist_ok=True)
    module = Path("orders.py")
    module.write_text(module.read_text().replace("Confirm {{", "Deny {{").replace("ctx.item + 1", "ctx.item + 2"))
    with new_shell() as nb:
        nb.run(*cells_of(module))
        assert nb.values["parcels"] == [2, 3] and nb.values["reply"].startswith("echo: Deny")
    assert "The flow has effects" in capsys.readouterr().out


def test_a_module_written_by_hand_gives_the_same_flow(server, capsys):
    Path("mine.py").write_text(BY_HAND)
    Path("suffix.txt").write_text("!")
    cells = cells_of("mine.py", "--input", "A Bb")
    assert [line.split()[1] for line in headers(cells)] == ["words", "sizes", "hooked", "logged", "team", "suffixed"]
    assert capsys.readouterr().out.count("Left as Python") == 4
    saved = Path("back.ipynb").read_text()
    assert all(words in saved for words in ("Sorts tickets.", "# ---- steps ----", "# at spaces", "SystemExit"))
    exported_again("mine.py", "--input", "A Bb")
    mine, again = (runpy.run_path(name)["flow"] for name in ("mine.py", "again.py"))
    for input in ("A Bb", "", "w x y z"):
        assert list(again.run(input).results.items()) == list(mine.run(input).results.items())


def test_the_two_commands_need_no_kernel_and_another_flow_can_be_chosen(capfd):
    flows = (
        f'{name} = Flow("{name}")\n@{name}.step\ndef {name}_size(ctx):\n    return len(ctx.input)\n' for name in "ab"
    )
    Path("two.py").write_text("from flownb import Flow\n" + "".join(flows))
    assert main(["notebook", "two.py", "-o", "two.ipynb", "--flow", "a"]) == 0
    assert "set one in the notebook with `%flow input`" in capfd.readouterr().out
    assert main(["notebook", "two.py", "-o", "two.ipynb", "--flow", "a", "--input", "abc", "--force"]) == 0
    nbformat.validate(nbformat.read("two.ipynb", as_version=4))
    assert main(["export", "two.ipynb", "-o", "one.py"]) == 0
    assert runpy.run_path("one.py")["a"].run("ab").result == 2 and "b_size" not in Path("one.py").read_text()


@pytest.mark.parametrize(
    ("text", "arguments", "said"),
    [
        ("", "absent.py -o new.ipynb", "absent.py cannot be read"),
        ("", "mine.py -o new.py", "Give a module and a notebook"),
        ("", "mine.py -o new.ipynb", "makes no flow"),
        ("def (", "mine.py -o new.ipynb", "is not valid Python"),
        ("a = Flow('orders')", "mine.py -o new.ipynb --flow order", "Did you mean 'orders'"),
        ("a = Flow()", "mine.py -o old.ipynb", "add --force"),
        ("a = Flow()", "mine.py -o old.ipynb/new.ipynb", "cannot be written"),
    ],
)
def test_bad_input_is_explained_and_changes_nothing(capsys, text, arguments, said):
    Path("mine.py").write_text(text)
    Path("old.ipynb").write_text("mine")
    assert main(["notebook", *arguments.split()]) == 2 and said in capsys.readouterr().err
    assert Path("old.ipynb").read_text() == "mine" and not list(Path().glob("new.*"))
