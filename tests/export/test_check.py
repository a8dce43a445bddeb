"""A module is written only if a fresh process gives the notebook's trail, and that process pays and changes nothing."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

MODEL = "%flow provider openai:gpt-4o-mini"
PAY = "%%flowstep pay --effect\nwith open('paid', 'a') as file:\n    file.write('x')\nctx.input"


def test_the_check_pays_nothing_and_performs_no_effect(export, server):
    export(MODEL, "%%flowstep votes --prompt --each range(3)\nVote", PAY, flags="--tests")
    assert (server.count, Path("paid").read_text()) == (3, "x")
    assert "Provider: openai:gpt-4o-mini.\n" in export.report and "3 calls and 1 effect replayed" in export.report


def test_a_difference_shows_the_step_both_values_and_the_remedy(export):
    export("%%flowstep first\n1")
    message = export.refusal("import os", "%%flowstep who\n{'text': 'x' * 200, 'ids': [0, os.getpid()]}")
    assert "step 'who' (cell In[5])" in message and "--volatile" in message
    assert f"at ['ids']\n    notebook: [0, {export.nb.value('os.getpid()')}]\n    module:   [0, " in message


def test_equal_values_of_different_types_are_a_difference(export):
    assert "notebook: 1\n    module:   True" in export.refusal("%%flowstep it\n1 if __name__ == '__main__' else True")


def test_volatile_and_fallen_back_steps_keep_their_values_and_are_listed(export):
    export(
        f"{MODEL}\nimport os, uuid\nRUN = uuid.uuid4()",
        "%%flowstep who --volatile\n[os.getpid(), RUN]",
        "%%flowstep risky --fallback (lambda ctx: os.getpid())\n1 / 0",
        "%%flowstep lock\nimport threading\nthreading.Lock()",
        "%%flowstep asked --prompt\n{{ who }} {{ risky }}",
    )
    unchecked = "who (it is volatile), risky (it fell back), RUN (it differs in every process), lock (of a lock, only"
    assert f"Unchecked: {unchecked}" in export.report


def test_a_request_that_differs_in_a_fresh_process_is_not_paid_for(export, server):
    message = export.refusal(f"{MODEL}\nimport os", "%%flowstep it\nctx.llm.ask(str(os.getpid()))[:2]")
    assert "step 'it'" in message and "did not ask in the notebook" in message and server.count == 1


def test_a_steps_own_client_is_not_paid_either(export, server):
    ask = "openai.OpenAI().chat.completions.create(model='gpt-4o-mini', messages=[{'role': 'user', 'content': 'Hi'}])"
    export("import openai", f"%%flowstep it\n{ask}.choices[0].message.content")
    assert "1 call replayed" in export.report and server.count == 1


@pytest.mark.parametrize(
    ("cell", "act"),
    [
        ("X = Path('done').open('a').write('x')", "change the file done"),
        ("X = os.replace(tempfile.mkstemp()[1], 'done')", "change the file done"),
        ("X = subprocess.call('printf x >> done', shell=True)", "run a program"),
        (
            "@tool(effect=True)\ndef send():\n    return Path('done').open('a').write('x')\nX = send()",
            "perform an effect",
        ),
        ("p = OpenAIProvider('gpt-4o-mini')\np.prompt('Hi')\nX = p.perform()", "call a model"),
        ("X = bool(socket.create_connection(('127.0.0.1', PORT)))", "use the network"),
    ],
)
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_the_modules_own_statements_pay_nothing_and_perform_no_effect(export, server, cell, act):
    setup = "import os, socket, subprocess, tempfile\nfrom pathlib import Path\nfrom flownb import OpenAIProvider, tool"
    export.nb.run(setup, cell.replace("PORT", server.url.split(":")[2].removesuffix("/v1")), "%%flowstep it\nX")
    before = server.count, [path.read_text() for path in Path().glob("done")]
    message = export.refusal()
    assert f"would {act} whenever the module is imported" in message and "`X = " in message and "In[3]" in message
    assert (server.count, [path.read_text() for path in Path().glob("done")]) == before


def test_the_modules_own_statements_write_to_no_database(export):
    setup = "import sqlite3\ndb = sqlite3.connect('a.db')"
    fill = "db.execute('create table if not exists t (a)')\ndb.execute('insert into t values (1)')\ndb.commit()"
    message = export.refusal(setup, fill, "%%flowstep it\nbool(db)")
    assert "insert into t" in message and "must not write to a database" in message
    with closing(sqlite3.connect("a.db")) as db:
        assert db.execute("select count(*) from t").fetchone() == (1,)


def test_a_step_may_write_to_a_database_however_connect_was_imported(export):
    assert "connect" in export(
        "from sqlite3 import connect", "%%flowstep it\nconnect('a.db').execute('pragma user_version = 1').close()"
    )


def test_the_remedy_for_a_write_to_a_database_works(export):
    setup = "import sqlite3\ndb = sqlite3.connect('a.db')\n"
    fill = "db.executescript('create table if not exists t (a); insert into t values (1)')"
    export.nb.run(setup + fill, id="fill")
    remedy = 'if __name__ == "__main__":'
    assert f"under `{remedy}`" in export.refusal("%%flowstep it\ndb.execute('select max(a) from t').fetchone()")
    export.nb.run(f"{setup}{remedy}\n    {fill}", id="fill")
    assert "insert" not in export()


def test_stale_steps_are_refreshed_first_but_never_an_effect(export):
    export("N = 1\n%flow input 1", "%%flowstep it\nN", PAY, "N = 2")
    assert "Refreshed stale steps first: it." in export.report and "each run repeats its effects" in export.report
    message = export.refusal("%flow input 2")
    assert "Step 'pay' (cell In[4])" in message and "Run its own cell" in message
    assert Path("paid").read_text() == "x"


def test_a_failed_or_pinned_step_is_refused_and_a_deleted_one_left_out(export):
    export.nb.fails("%%flowstep it\n1 / 0", id="c")
    assert "Step 'it' (cell In[2]) has failed: ZeroDivisionError" in export.refusal()
    export.nb.run("%%flowstep it\n1", id="c")
    assert "is pinned, and a module has no pins. Let it run with `%flow unpin it`" in export.refusal("%flow pin it")
    export.nb.run("%flow unpin it", deleted=["c"])
    assert "def it(" not in export("%%flowstep other\n2")


def test_a_call_that_was_not_recorded_is_refused_with_the_remedy(export):
    own = "from flownb import Provider, Reply\nclass Own(Provider):\n    def complete(self, request): return Reply('a')"
    assert "`recording_key`" in export.refusal(own, "%flow provider Own()", "%%flowstep it --prompt\nHi")
    export(own + "\n    recording_key = 'own'", "%flow provider Own()")
    assert export.results() == {"it": "a"}


def test_a_config_that_has_changed_since_it_was_set_is_refused(export):
    message = export.refusal("C = {'a': 1}\n%flow config C", "%%flowstep it\n1", "C['a'] = 2")
    assert "the config is not what it is" in message and "Run that line again" in message


def test_a_name_that_is_looked_up_at_run_time_is_caught(export):
    assert "globals() or eval" in export.refusal("def a(): return 1", "%%flowstep it\nglobals()['a']()")


def test_a_process_that_dies_is_reported(export):
    assert "status 7" in export.refusal("%%flowstep it\nimport os\n__name__ == '__main__' or os._exit(7)")


def test_only_an_unedited_export_is_replaced_without_force(export):
    module = Path("out.py")
    module.write_text("mine = 1\n")
    assert "is not an export" in export.refusal("%%flowstep it\n1", flags="--tests")
    module.write_text(export(flags="--force").replace("return 1", "return 5"))
    message = export.refusal("%%flowstep it\n2")
    assert "has been edited" in message and "-    return 5\n+    return 2" in message
    module.write_bytes(export(flags="--force").replace("\n", "\r\n").encode())  # as git may check it out
    assert "return 3" in export("%%flowstep it\n3")


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("", "Write it as"),
        ("out.txt", "such as orders.py"),
        ("email.py", "email_flow.py"),
        ("my-flow.py --tests", "identifier"),
        ("out.py --test", "Did you mean '--tests'"),
        ("file/out.py", "file/out.py cannot be"),
    ],
)
def test_a_bad_path_or_flag_is_explained(nb, line, said):
    Path("file").touch()
    nb.run("%%flowstep it\n1")
    assert said in nb.fails(f"%flow export {line}").message


def test_a_notebook_without_steps_is_told_so(nb):
    assert "has no steps" in nb.fails("%flow export out.py").message


def test_a_cache_that_answered_for_the_model_is_named_with_a_remedy_that_works(export, server):
    helper = "import functools\nfrom flownb import OpenAIProvider\n@functools.cache\ndef label(text):\n"
    helper += "    model = OpenAIProvider('gpt-4o-mini')\n    model.prompt(text)\n    return model.perform()"
    assert "`label.cache_clear()` and `%flow run`" in export.refusal(helper, "%%flowstep it\nlabel('a')", "%flow run")
    export("label.cache_clear()", "%flow run", flags="--tests")
    assert server.count == 1


def test_a_formatter_makes_no_edit(export):
    helper = "def f(a,b = 0XFF):\n  '''  Adds.\n   Up. '''\n  #a comment\n  return (a+b,u'x' 'y', f'{a+1}')"
    unformatted = export(helper, "%%flowstep it\nf( 1 )", flags="--tests")
    subprocess.run([sys.executable, "-m", "ruff", "format", "-q", "--isolated", "--line-length", "40"], check=True)
    formatted = Path("out.py").read_text()
    assert formatted != unformatted and "f(2)" in export("%%flowstep it\nf(2)", flags="--tests")
    for edit in [("a comment", "my comment"), ("Adds", "Sums"), ("a + b", "a - b"), ("f(1)", "f(True)"), ("def ", "")]:
        Path("out.py").write_text(formatted.replace(*edit))
        assert "has been edited" in export.refusal()
