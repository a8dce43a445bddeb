"""Staleness past the notebook: files, the user's modules and the environment."""

import os
import sys
from pathlib import Path

import pytest

from flownb.notebook.magics.magics import install
from flownb.notebook.staleness.review import needs_of
from tests.support.own_files import own_modules, write  # noqa: F401

IMPORTS = "import concurrent.futures, glob, importlib, os, sqlite3, pandas as pd\nfrom pathlib import Path"
UTILS = """
from deeper import suffix

PREFIX = "a"

def clean(text):
    return PREFIX + text + suffix()

def unused():
    return 1

class Cleaner:
    def run(self, text):
        return clean(text)
"""


@pytest.fixture
def nb(nb, own_modules):  # noqa: F811
    write("prompts/system.txt", "n\n1\n")
    write("utils.py", UTILS)
    write("deeper.py", "def suffix():\n    return '!'\n")
    nb.run(IMPORTS, "%flow input 'x'")
    return nb


@pytest.mark.parametrize(
    "code",
    [
        "open('prompts/system.txt').read()",
        "(Path.cwd() / 'prompts' / 'system.txt').read_bytes()",
        "pd.read_csv('prompts/system.txt').n[0]",
        "concurrent.futures.ThreadPoolExecutor().submit(Path('prompts', 'system.txt').read_text).result()",
        "import asyncio\nawait asyncio.to_thread(Path('prompts', 'system.txt').read_text)",
    ],
)
def test_a_step_is_stale_while_a_file_that_it_read_says_something_else(nb, code):
    nb.run(f"%%flowstep first\n{code}", "%%flowstep second\nctx['first']", "%%flowstep name\n'prompts/system.txt'")
    write("prompts/system.txt", "n\n1\n")
    assert nb.notes == {}
    write("prompts/system.txt", "n\n2\n")
    assert nb.notes == {"first": "prompts/system.txt changed", "second": "reads 'first', which is stale"}
    write("prompts/system.txt", "n\n1\n")
    assert nb.notes == {}
    os.remove("prompts/system.txt")
    assert nb.notes["first"] == "prompts/system.txt changed"


@pytest.mark.parametrize(
    "code", ["os.listdir('prompts')", "glob.glob('prompts/*')", "list(Path('prompts').rglob('*'))"]
)
def test_a_folder_that_was_listed_counts_by_its_names(nb, code):
    nb.run(f"%%flowstep names\n{code}")
    write("prompts/system.txt", "other")
    os.mkdir("prompts/.ipynb_checkpoints")
    assert nb.notes == {}
    write("prompts/new.txt", "")
    assert nb.notes == {"names": "prompts/ changed"}


def test_a_file_that_was_missing_counts(nb):
    nb.fails("%%flowstep opened\nopen('later.txt').read()")
    nb.run("%%flowstep sought\nos.path.exists('.'.join(['later', 'txt']))")
    write("later.txt", "here")
    assert nb.notes == {"opened": "later.txt changed", "sought": "later.txt changed"}


@pytest.mark.parametrize(
    ("code", "uses"),
    [
        # A folder, since pandas 2 opens a single file through Python, where flownb hears it.
        ("pd.read_parquet(f'{ctx.input}-parts').n.sum()", "read_parquet"),
        ("import pyarrow.parquet as pq\npq.read_table('x-parts/0.parquet')['n'][0].as_py()", "pyarrow"),
        ("lines = !cat x.txt\nint(lines[0])", "another program"),
        ("import subprocess\nint(subprocess.check_output(['cat', 'x.txt']))", "another program"),
    ],
)
def test_a_step_whose_reads_cannot_be_heard_says_so_and_a_refresh_runs_it(nb, code, uses):
    os.mkdir("x-parts")
    save = "pd.DataFrame({{'n': [{0}]}}).to_parquet('x-parts/0.parquet')\nPath('x.txt').write_text('{0}')".format
    nb.run(save(1), f"%%flowstep read\n{code}", "%%flowstep twice\nctx['read'] * 2", save(2))
    note = {"read": f"not followed: it uses {uses}, so name its files with --depends"}
    assert (nb.notes, nb.statuses) == (note, {"read": "ok", "twice": "ok"})
    nb.run("%%flowstep last\nctx['twice'] + 1")
    assert (nb.values, nb.notes) == ({"read": 2, "twice": 4, "last": 5}, note)
    assert set(nb.statuses.values()) == {"ok"}


def test_depends_names_a_folder_a_glob_or_a_path_from_the_context(nb):
    add = "pd.DataFrame({'n': [1], 'day': ['mon']}).to_parquet('sales', partition_cols=['day'])"
    nb.run(add, "pd.DataFrame({'n': [1]}).to_parquet('x.parquet')")
    nb.run("%%flowstep whole --cache --depends ['sales']\nlen(pd.read_parquet('sales'))")
    nb.run("%%flowstep globbed --depends ['sales/*/*.parquet']\nlen(pd.read_parquet('sales'))")
    nb.run("%%flowstep part --depends [f'{ctx.input}.parquet']\nlen(pd.read_parquet(f'{ctx.input}.parquet'))")
    assert nb.notes == {}
    nb.run(add)
    assert nb.notes == {"whole": "sales changed", "globbed": "sales/*/*.parquet changed"}
    nb.run("%flow run")
    assert nb.values == {"whole": 2, "globbed": 2, "part": 1}
    nb.run("pd.DataFrame({'n': [1, 2]}).to_parquet('x.parquet')")
    assert nb.notes == {"part": "x.parquet changed"}


def test_a_value_in_depends_is_looked_at_again(nb):
    write("release", "1")
    nb.run("import subprocess\ndef release():\n    return subprocess.check_output(['cat', 'release'])")
    nb.run("%%flowstep asked --depends [release()]\nrelease()")
    assert nb.notes == {}
    write("release", "2")
    assert nb.notes == {"asked": "a value in its `depends` changed"}


@pytest.mark.parametrize("code", ["len(pd.DataFrame({'v': [1]}).query(QUERY))", "eval('LIMIT')"])
def test_a_variable_that_a_query_or_eval_looks_up_counts(nb, code):
    nb.run("LIMIT, QUERY = 1, 'v == @LIMIT'", f"%%flowstep found\n{code}")
    assert nb.notes == {}
    nb.run("LIMIT = 2")
    assert nb.notes == {"found": "LIMIT changed"}


def test_a_file_that_an_earlier_step_writes_anew_is_a_change(nb):
    nb.run("%%flowstep save\nPath('out.txt').write_text('a')", "%%flowstep load\nPath('out.txt').read_text()")
    nb.run("%%flowstep save\nPath('out.txt').write_text('a' + '')")
    assert nb.notes == {}
    nb.run("%%flowstep save\nPath('out.txt').write_text('b')")
    assert nb.notes == {"load": "out.txt changed"}


def test_the_files_of_a_prompt_count_and_the_recording_does_not(nb):
    Path("scan.png").write_bytes(b"\x89PNG one")
    nb.run("%flow provider openai:gpt-4o-mini", "%flow recording calls.jsonl")
    nb.run("%%flowstep seen --prompt --files ['scan.png']\nWhat is it?", "%%flowstep other --prompt\nHello")
    assert nb.notes == {}
    Path("scan.png").write_bytes(b"\x89PNG two")
    assert nb.notes == {"seen": "scan.png changed"}


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_a_database_counts_whoever_opened_it(nb, journal):
    nb.run(f"db = sqlite3.connect('shop.db')\ndb.executescript('pragma journal_mode={journal}; create table t (n)')")
    count = "execute('select count(*) from t').fetchone()"
    nb.run(f"%%flowstep own\nsqlite3.connect('file:shop.db?mode=ro', uri=True).{count}", f"%%flowstep held\ndb.{count}")
    assert nb.notes == {}
    nb.run("db.execute('insert into t values (1)')\ndb.commit()")
    assert nb.notes == {"own": "shop.db changed", "held": "shop.db changed"}


def test_what_steps_write_is_no_change(nb):
    write("log.txt", "")
    nb.run("db = sqlite3.connect('log.db')\ndb.execute('create table t (n)')")
    nb.run("%%flowstep reader\nopen('log.txt').read(), os.listdir('prompts')")
    nb.run("%%flowstep writer\nopen('log.txt', 'a').write('x'), Path('prompts', ctx.input).write_text('x')")
    nb.run("%%flowstep held\ndb.execute('insert into t values (1)')\ndb.commit()")
    nb.run("sqlite3.connect('own.db').execute('create table t (n)')")
    nb.run("%%flowstep own\nwith sqlite3.connect('own.db') as own:\n    own.execute('insert into t values (1)')")
    nb.run("flow.map(['y', 'z'], concurrency=1)")
    assert nb.notes == {}


def test_a_file_that_is_edited_while_the_step_runs_is_a_change(nb):
    edit = "import subprocess\nsubprocess.run(['sh', '-c', 'echo new > prompts/system.txt'])"
    nb.run(f"%%flowstep slow\ntext = open('prompts/system.txt').read()\n{edit}\ntext")
    assert nb.notes == {"slow": "prompts/system.txt changed"}


@pytest.mark.parametrize(
    ("setup", "code", "name"),
    [
        ("import utils", "utils.clean('x')", "utils.clean"),
        ("from utils import clean", "clean('x')", "clean"),
        ("from utils import Cleaner\ncleaner = Cleaner()", "cleaner.run('x')", "cleaner"),
        ("", "from utils import clean\nclean('x')", "utils.clean"),
    ],
)
def test_a_function_of_a_module_counts_at_any_depth_under_autoreload(nb, setup, code, name):
    nb.run("%load_ext autoreload\n%autoreload 2", f"{setup}\npass", f"%%flowstep clean_step\n{code}", "pass")
    write("utils.py", UTILS.replace("return 1", "return 2"))
    nb.run("pass")
    assert nb.notes == {}
    write("deeper.py", "def suffix():\n    return '?'\n")
    assert nb.notes == {"clean_step": "deeper.py was edited and not reloaded"}
    nb.run("pass")
    assert nb.notes == {"clean_step": f"{name} changed"}
    nb.run("%flow run")
    assert (nb.values, nb.notes) == ({"clean_step": "ax?"}, {})


def test_a_module_that_was_edited_is_named_until_its_new_code_is_in_use(nb):
    nb.run("import utils\nfrom utils import clean", "%%flowstep whole\nutils.PREFIX", "%%flowstep part\nclean('x')")
    write("utils.py", f"# a comment\n{UTILS}")
    assert nb.notes == {}
    write("utils.py", UTILS.replace('"a"', '"b"').replace("+ text", "+ text * 2"))
    nb.run("%flow run")
    assert nb.notes == dict.fromkeys(("whole", "part"), "utils.py was edited and not reloaded")
    nb.run("importlib.reload(utils)", "%flow run")
    assert nb.notes == {"part": "utils was reloaded, and clean was not imported again"}
    nb.run("from utils import clean", "%flow run")
    assert (nb.values, nb.notes) == ({"whole": "b", "part": "bxx!"}, {})


def test_a_prompt_that_was_imported_by_name_follows_its_module(nb):
    write("texts.py", "SYSTEM = 'Be brief.'\n")
    nb.run("import texts\nfrom texts import SYSTEM", "%%flowstep system\nSYSTEM")
    write("texts.py", "SYSTEM = 'Be warm.'\n")
    assert nb.notes == {"system": "texts.py was edited and not reloaded"}
    nb.run("importlib.reload(texts)", "%flow run")
    assert nb.notes == {"system": "texts was reloaded, and SYSTEM was not imported again"}
    nb.run("from texts import SYSTEM")
    assert nb.notes == {"system": "SYSTEM changed"}


@pytest.mark.parametrize(
    "code", ["os.environ.get('SHOP_TONE')", "os.getenv(NAME)", "[setting(f'SHOP_{n.upper()}') for n in ['tone']]"]
)
def test_an_environment_variable_that_the_code_reads_counts(nb, monkeypatch, code):
    nb.run("NAME = 'SHOP_TONE'\ndef setting(name):\n    return os.environ.get(name)", f"%%flowstep tone\n{code}")
    nb.run("%%flowstep word\n'SHOP_TONE'")
    monkeypatch.setenv("SHOP_OTHER", "1")
    assert nb.notes == {}
    monkeypatch.setenv("SHOP_TONE", "warm")
    assert nb.notes == {"tone": "the environment variable SHOP_TONE changed"}


def test_what_a_flow_needs_beside_it_is_known(nb, monkeypatch):
    monkeypatch.setenv("SHOP_TONE", "warm")
    sys.modules.pop("wave", None)
    code = "utils.clean(open('prompts/system.txt').read() + os.environ['SHOP_TONE']), os.listdir('prompts')"
    nb.run(f"%%flowstep all\nimport utils, wave\n{code}")
    needs = needs_of(install(nb.shell).current)
    assert needs == (["prompts/", "prompts/system.txt"], ["deeper.py", "utils.py"], ["SHOP_TONE"])
