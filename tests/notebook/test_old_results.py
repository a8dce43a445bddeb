"""What follows from calls, imported constants or an earlier `map` does not pass for current after a change."""

import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.own_files import own_modules, write  # noqa: F401

UTILS = "LIMIT = 3\nTONE = 'polite'\n\ndef cut(text):\n    return text[:LIMIT]\n\ndef unused():\n    pass\n"
EDITED = "utils.py was edited and not reloaded"


@pytest.fixture
def nb(nb, own_modules):  # noqa: F811
    write("utils.py", UTILS)
    nb.run("%flow input 'abcdef'")
    return nb


@pytest.mark.parametrize("calls", ["ctx.calls('cat')", "ctx.calls()"])
@pytest.mark.parametrize("flag", ["", "--cache"])
def test_a_step_that_reads_calls_follows_them_and_is_exported(nb, server, calls, flag):
    server.answer = lambda request: "billing"
    first = "%%flowstep cat --prompt\nFirst"
    nb.run("%flow provider openai:gpt-4o-mini", first)
    nb.run(f"%%flowstep asked {flag}\n{calls}[-1].request.messages[-1]['content']", first)
    assert nb.notes == {}
    nb.run("%%flowstep cat --prompt\nSecond")
    assert nb.notes == {"asked": "reads the calls of 'cat', which changed"}
    nb.run("%flow run")
    assert nb.values == {"cat": "billing", "asked": "Second"}
    if flag:
        nb.run("%flow export asking.py --tests")
        subprocess.run([sys.executable, "-m", "pytest", "-q", "test_asking.py"], check=True)


@pytest.mark.parametrize(
    ("setup", "name", "new"),
    [
        ("from utils import LIMIT", "LIMIT", None),
        ("from utils import TONE as tone\ndef local():\n    tone = 1", "tone", "curt"),
        ("from utils import *", "TONE", "curt"),
        ("try:\n    from utils import LIMIT\nexcept ImportError:\n    LIMIT = 0", "LIMIT", None),
    ],
)
def test_an_imported_constant_is_followed_to_its_module(nb, setup, name, new):
    nb.run("import importlib, utils", setup, f"%%flowstep use\n{name}")
    write("utils.py", UTILS.replace("3", "None").replace("polite", "curt"))
    assert nb.notes == {"use": EDITED}
    nb.run("importlib.reload(utils)", "%flow run")
    assert nb.notes == {"use": f"utils was reloaded, and {name} was not imported again"}
    nb.run(setup, "%flow run")
    assert (nb.values, nb.notes) == ({"use": new}, {})


@pytest.mark.parametrize("code", ["most", "limit()"])
def test_a_constant_is_followed_through_a_module_that_imports_it(nb, code):
    write("shop.py", "from utils import LIMIT as most\n\ndef limit():\n    return most\n")
    nb.run("import importlib, shop, utils", setup := "from shop import limit, most", f"%%flowstep use\n{code}")
    write("utils.py", UTILS.replace("3", "4"))
    assert nb.notes == {"use": EDITED}
    nb.run("importlib.reload(utils)", "%flow run")
    assert nb.notes == {"use": "utils.LIMIT changed, and shop was not reloaded"}
    nb.run("importlib.reload(shop)", setup, "%flow run")
    assert (nb.values, nb.notes) == ({"use": 4}, {})


def test_the_notebooks_own_constant_is_not_taken_for_a_modules_equal_one(nb):
    nb.run("from utils import LIMIT", "LIMIT = 3\nTONE = 'polite'", "%%flowstep use\nLIMIT, TONE")
    write("utils.py", UTILS.replace("3", "4"))
    assert nb.notes == {}


def test_autoreload_counts_as_a_reload_whatever_it_patches(nb):
    nb.run("%load_ext autoreload\n%autoreload 2", "from utils import cut", "%%flowstep short\ncut(ctx.input)", "pass")
    write("utils.py", four := UTILS.replace("3", "4"))
    nb.run("pass")
    assert nb.notes == {"short": "cut changed"}
    nb.run("%flow run")
    assert (nb.values, nb.notes) == ({"short": "abcd"}, {})
    write("utils.py", four.partition("def unused")[0])
    nb.run("pass")
    assert nb.notes == {}
    write("utils.py", "def (")
    nb.run("pass")
    assert nb.notes == {"short": EDITED}


STEP = "%%flowstep short\nseen.append(1)\nctx.input[:LIMIT] + open('end.txt').read()"


@pytest.mark.parametrize(
    ("edit", "change"),
    [
        (STEP + " * 2", "step 'short' changed"),
        ("%%flowstep said --prompt\nBye {{ short }}", "step 'said' changed"),
        ("LIMIT = 2", "LIMIT changed"),
        ("%flow config {'a': 1}", "the config changed"),
        ("%flow provider openai:gpt-4o", "the provider changed"),
        ("%%flowstep more\n1", "steps were added, removed or moved"),
        ("open('end.txt', 'w').close()", "end.txt changed"),
    ],
)
def test_a_batch_says_that_it_is_out_of_date_when_it_shows_and_saves(nb, server, edit, change):
    write("end.txt", "!")
    cells = STEP, "%%flowstep said --prompt\nHi {{ short }}"
    nb.run("%flow provider openai:gpt-4o-mini", "LIMIT, seen = 1, []", *cells, "batch = flow.map(['ab', 'cd'])")
    nb.run(*cells, "%flow input 'other'", "%flow run")
    batch = nb.shell.user_ns["batch"]
    assert "out of date" not in repr(batch)
    nb.run(edit)
    notice = f"This batch is out of date: {change}."
    assert notice in repr(batch) and "out of date" in batch._repr_html_()
    with pytest.warns(UserWarning, match=notice):
        batch.save("out.csv")
    with pytest.warns(UserWarning, match=notice):
        assert notice in repr(batch.shares("short"))
    assert "a!" in Path("out.csv").read_text()
    assert len(pickle.loads(pickle.dumps(batch))) == 2
