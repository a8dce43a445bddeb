import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

from flownb.cli import main
from flownb.export.writing.stamps import stamped, unstamped
from tests.export.every_kind import CELLS


def save(*cells, name="shop.ipynb"):
    cells = [nbformat.v4.new_markdown_cell("# Shop"), *map(nbformat.v4.new_code_cell, cells)]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), name)


@pytest.fixture
def flownb(capfd):
    """Gives the exit status of `flownb export`, and all that it printed."""

    def run(*arguments):
        capfd.readouterr()
        try:
            status = main(["export", *arguments])
        except SystemExit as exit:
            status = exit.code
        return status, "".join(capfd.readouterr())

    return run


def test_a_clone_without_the_recording_can_check_the_notebooks_own_export(nb, server, flownb, monkeypatch):
    cells = [*CELLS, "%flow export orders.py --tests", "%flow provider none"]
    nb.run(*cells)
    save(*cells)
    paid = server.count
    shutil.rmtree(".flownb")
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:9/elsewhere")
    files = {path: path.read_bytes() for path in Path().iterdir()}
    assert flownb("shop.ipynb", "-o", "orders.py", "--tests", "--check") == (
        0,
        "Up to date: orders.py, test_orders.py, test_orders.jsonl.\n",
    )
    save(*(cell.replace("# Dollars", "# Euros") for cell in cells), name="shop.ipynb")
    files[Path("shop.ipynb")] = Path("shop.ipynb").read_bytes()
    status, said = flownb("shop.ipynb", "-o", "orders.py", "--check")
    assert status == 1 and "orders.py is out of date" in said and "-# Dollars apiece.\n+# Euros apiece." in said
    assert {path: path.read_bytes() for path in Path().iterdir()} == files and server.count == paid


def test_only_what_the_flow_needs_is_run_in_the_notebooks_folder(flownb):
    Path("work").mkdir()
    Path("work/greeting.txt").write_text("Hello")
    save(
        "%load_ext flownb\n!touch ran\nfrom pathlib import Path\nPath('ran').touch()\nimport absent",
        "%%capture\nGREETING = Path('greeting.txt').read_text()\nprint(GREETING)\nNAME = 'Ada'",
        "%flow use first\n%flow input NAME\n%flow show",
        "%%flowstep it --prompt\nAn early draft that nobody recorded",
        "%%flowstep it\nf'{GREETING}, {ctx.input}'",
        "first.map(range(1000))\n%flow run",
        "%flow use second",
        "%%flowstep other\n2",
        name="work/shop.ipynb",
    )
    status, said = flownb("work/shop.ipynb", "-o", "work/hello.py", "--flow", "first", "--tests")
    assert status == 0 and said.startswith("Exported flow 'first' (1 step) to work/hello.py.\n"), said
    assert '"it": "Hello, Ada"' in Path("work/test_hello.py").read_text() and not Path("work/ran").exists()


@pytest.mark.parametrize(
    ("cells", "said"),
    [
        (["%flow provider openai:gpt-4o-mini", "%%flowstep it --prompt\nHi"], "never calls a model"),
        (["%%flowstep it --effect\nopen('ran', 'w')"], "Step 'it' (cell In[1])"),
        (["X = open('ran', 'w')", "%%flowstep it\nX"], "would change the file ran"),
        (["import sqlite3\nX = sqlite3.connect('a.db').execute('create table t (a)')", "%%flowstep it\nX"], "__main__"),
        (["X = 1 / 0", "%%flowstep it\nX"], "cell In[1] (`X = 1 / 0`), which fails. ZeroDivisionError"),
        (["%%flowstep it\n1", "%flow pin it"], "is pinned"),
    ],
)
def test_it_never_calls_or_performs_and_says_what_stopped_it(server, flownb, cells, said):
    save(*cells)
    status, message = flownb("shop.ipynb", "-o", "out.py")
    assert status == 1 and said in message, message
    assert server.count == 0 and not Path("ran").exists() and not Path("out.py").exists()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["absent.ipynb", "-o", "out.py"], "absent.ipynb cannot be read"),
        (["notes.ipynb", "-o", "out.py"], "notes.ipynb is not a notebook"),
        (["shop.ipynb", "-o", "out.py"], "shop.ipynb has no flow"),
        (["shop.ipynb"], "-o/--output"),
        (["shop.ipynb", "-o", "out.py", "--check", "--force"], "not allowed with"),
    ],
)
def test_wrong_usage_is_explained(flownb, arguments, said):
    save("x = 1")
    Path("notes.ipynb").write_text("[1]")
    status, message = flownb(*arguments)
    assert status == 2 and said in message, message


def test_the_installed_command_has_help():
    command = [Path(sys.executable).with_name("flownb"), "export", "--help"]
    assert "with %%flowstep cells" in subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_check_minds_neither_a_formatter_nor_the_stamp_of_an_earlier_release(flownb):
    save("import random\nrng = random.Random(0)", "print(rng.random())", "N = rng.random( )", "%%flowstep it\nN")
    assert flownb("shop.ipynb", "-o", "out.py")[0] == 0
    text = Path("out.py").read_text()
    assert "print(rng.random())" in text
    Path("out.py").write_text(text.replace("( )", "()").replace("format 2", "format 1"))
    assert flownb("shop.ipynb", "-o", "out.py", "--check") == (0, "Up to date: out.py.\n")


def test_tests_from_before_they_set_the_search_path_are_replaced_without_force(flownb):
    save("%load_ext flownb", "%%flowstep it\n1")
    command = "shop.ipynb", "-o", "shop.py", "--tests"
    assert flownb(*command)[0] == 0
    lines = Path("test_shop.py").read_text().splitlines(keepends=True)
    earlier = [line for line in lines if not line.startswith(("import sys", "sys.path", "# pytest does not"))]
    Path("test_shop.py").write_text(stamped(unstamped("".join(earlier)).rstrip() + "\n"))
    assert len(earlier) == len(lines) - 3 and flownb(*command, "--check")[0] == 1
    assert flownb(*command)[0] == 0 and Path("test_shop.py").read_text() == "".join(lines)
