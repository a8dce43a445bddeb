"""The magics among IPython's other ways: wrappers, resets, calls from code, pasted cells and the terminal."""

import subprocess
import sys

import pytest

from tests.support.server import KEY

LIVE = "%flow provider openai:gpt-4o-mini"


@pytest.mark.parametrize("wrapper", ["%%time", "%%capture out", "# Why.\n%%time"])
def test_under_another_magic_a_cell_is_still_the_steps_cell(kernel, wrapper):
    kernel.run(f"{wrapper}\n%%flowstep old\n1", id="c1")
    kernel.run(f'{wrapper}\n%%flowstep new\n"""\n>>> a\n   \n"""', id="c1")
    assert (kernel.values, kernel.statuses) == ({"new": "\n>>> a\n   \n"}, {"new": "ok"})


def test_after_a_reset_nothing_is_paid_again_and_the_flow_has_its_variable(nb, server):
    nb.run(LIVE, "%%flowstep a --prompt\nHi", "%reset -f\n%flow run")
    assert (server.count, nb.value("flow.steps")) == (1, ["a"])


def test_a_cell_may_define_many_steps_from_code_and_run_again(nb):
    cell = "for name in 'ab': get_ipython().run_cell_magic('flowstep', name, repr(name))"
    nb.run(cell, id="c1")
    nb.run("%%flowstep c\n1", "%flow pin b 'held'")
    nb.run(cell, id="c1")
    assert list(nb.values.items()) == [("a", "a"), ("b", "held"), ("c", 1)]


def test_windows_line_ends(nb, server):
    nb.run(f"{LIVE}\r\n%flow input 2\r\n", "# Why.\r\n%%flowstep a --when True\r\nx = ctx.input\r\nx + 1\r\n")
    nb.run("# A long remark.\r\n" * 60 + "pass")
    nb.run("%%flowstep b --prompt\r\nIs it {{ a }}?")
    assert (nb.values["a"], server.prompts) == (3, ["Is it 3?"])


@pytest.mark.parametrize(
    ("cell", "says"),
    [
        ("X = 1\n%%flowstep b\n2", "on line 2, but must begin a cell of its own"),
        ("%flow input 1\n\n%%flowstep b --prompt\nSay what it is", "on line 3, but must begin"),
        ("%%flowstep b --prompt\nHi\n%%flowstep c --prompt\nHo", "on line 3, but must begin"),
        ("%%flowstep b\nWhat is the capital of France?", "add --prompt"),
        ("%%flowstep b\n%flow run", "Move that line to a cell of its own"),
        ("%flow input Where is my order?", "quote it"),
    ],
)
def test_a_slip_in_a_cell_names_its_fix(nb, server, cell, says):
    nb.run(LIVE, "%%flowstep a\n1")
    assert says in nb.fails(cell).traceback
    assert server.count == 0


def test_a_mistake_beside_a_key_does_not_repeat_the_key(nb):
    assert KEY not in str(nb.fails(f"%flow provider OpenAIProvider('gpt-4o', api_key='{KEY}'"))


def test_a_magic_inside_a_string_is_text(nb):
    nb.run('CELL = """\n%%flowstep a\n"""', '%%flowstep a\nCELL + """\n%%flowstep b"""')
    assert nb.values == {"a": "\n%%flowstep a\n\n%%flowstep b"}


def test_a_result_that_can_be_read_only_once_says_so(nb):
    assert "Return a list" in nb.run("%%flowstep a\nimport csv\ncsv.reader([])").text


def test_one_cell_in_a_terminal_may_load_the_extension_and_do_everything():
    cell = """%load_ext flownb
from flownb.notebook import flowstep, trail_frame
BIG = {n: [n] for n in range(300_000)}
get_ipython().run_cell_magic('flowstep', 'size', 'len(BIG)')
BIG[-1] = 0
print(list(trail_frame().note))
%flow run"""
    command = [sys.executable, "-m", "IPython", "--HistoryManager.enabled=False", "--ipython-dir=.", "-c", cell]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "['BIG changed']" in printed
    assert "300001" in printed
