"""`--tests` writes tests that pass offline, and fail when the module changes."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

from flownb.cli import main
from tests.export.every_kind import CELLS
from tests.support.notebook import new_shell
from tests.support.server import tool_call


def failures(*edit):
    """The names of the generated tests that fail, with no key and another address, after an edit of the module."""
    module = Path("out.py")
    text = module.read_text()
    assert not edit or edit[0] in text
    module.write_text(text.replace(*edit) if edit else text)
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_KEY")}
    environment |= {"OPENAI_BASE_URL": "http://127.0.0.1:9/other", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-B", "-m", "pytest", "-q", "--tb=line"]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    module.write_text(text)
    assert done.returncode in (0, 1), done.stdout
    return set(re.findall(r"^FAILED \S+::test_(\w+)", done.stdout, re.MULTILINE))


def test_they_pass_offline_and_fail_on_a_change_of_logic_or_prompt(export, server):
    export(*CELLS, flags="--tests")
    shutil.rmtree(".flownb")
    paid = server.count
    assert failures() == set()
    assert failures("ctx.item + 1", "ctx.item + 2") == {"parcels", "the_whole_flow"}
    assert failures("Confirm", "Deny") == {"reply", "the_whole_flow"}
    assert server.count == paid


def test_an_edited_prompt_is_shown_with_advice_that_works(server):
    with new_shell() as nb:
        prompt = f"%%flowstep it --prompt\nAnswer {{{{ input }}}}.\n{'Mind this. ' * 30}Be kind."
        nb.run("%flow provider openai:gpt-4o-mini\n%flow input 'me'", prompt, "%flow export out.py --tests")
    Path("out.py").write_text(Path("out.py").read_text().replace("kind", "brief"))
    said = subprocess.run([sys.executable, "-B", "-m", "pytest", "--tb=short"], capture_output=True, text=True).stdout
    assert re.search(r"- ….* Be kind.\nE +\+ ….* Be brief.\n", said) and "Answer me" not in said, said
    assert "`auto`" not in said
    command, magic = re.search("`flownb (.*)`, run that notebook, and then `(.*)` in it", said).groups()
    assert main(command.split()) == 0
    with new_shell() as nb:
        nb.run(*(cell.source for cell in nbformat.read(command.split()[-1], as_version=4).cells[1:]), magic)
    assert failures() == set() and "Be brief" in Path("test_out.py").read_text() and server.count == 2


def test_a_changed_prompt_fails_under_a_stand_in_too(export):
    tool = "from flownb import tool\n@tool\ndef thank(): return 'Thanks'\n%flow provider tools:yaml"
    export(tool, "%%flowtools\nit: {tool: thank}", "%%flowstep it --prompt\nBe kind", flags="--tests")
    assert failures("Be kind", "Be rude") == {"the_whole_flow"}


def test_steps_with_the_same_request_find_their_own_answers_after_a_rename(export, server):
    server.say("yes", "no")
    export.nb.run("import os\nfrom flownb import OpenAIProvider")
    export.nb.run("%flow provider OpenAIProvider('gpt-4o-mini', api_key=os.environ['OPENAI_API_KEY'])")
    for id, name in [("a", "one"), ("b", "two"), ("b", "second")]:
        export.nb.run(f"%%flowstep {name} --prompt\nVote", id=id)
    export(flags="--tests")
    assert '"second": "no"' in Path("test_out.py").read_text()
    assert failures() == set()


def test_an_index_is_built_again_rather_than_written_out(export):
    index = "%%flowstep index --cache\n{'chunks': ['a' * 50] * 100, 'vectors': ctx.llm.embed(['a'])}"
    export(
        "%flow provider openai:text-embedding-3-small",
        index,
        "%%flowstep hit\nctx['index']['chunks'][:1]",
        flags="--tests",
    )
    assert Path("test_out.py").read_text().count("a" * 50) == 1
    assert failures() == set() and failures("* 50", "* 5") == {"hit", "the_whole_flow"}


def test_results_are_written_as_the_python_that_makes_them(export):
    classes = """
import collections, dataclasses, datetime as dt, decimal, enum, pathlib, typing, uuid
import numpy as np, pandas as pd, pydantic
class Size(enum.Enum):
    BIG = 1
class Pair(typing.NamedTuple):
    a: tuple
@dataclasses.dataclass
class Box:
    size: Size
class Loud(pydantic.BaseModel):
    text: typing.Annotated[str, pydantic.AfterValidator(lambda text: text + '!')]
"""
    values = [
        "[Box(Size.BIG), Pair((1,)), Loud(text='a'), {2, 1}, set(), frozenset('a'), b'\\0', {(1, 2): None}]",
        "[dt.date(2020, 1, 2), dt.timedelta(1), decimal.Decimal('1.10'), uuid.UUID(int=1), pathlib.Path('a/b')]",
        "[collections.Counter('aab'), collections.deque([1]), np.float32(0.5), float('inf')]",
        "'\"\"\" \\\\ \\n\\n  {x} \\u2028 \\ud800' * 20 + 'x' * 200",
        "[float('nan'), np.eye(2), pd.Series([1], index=['a'], name='n')]",
        "pd.DataFrame({'when': pd.to_datetime(['2020-01-01', None]), 'n': [1, None]})",
    ]
    export(classes, *(f"%%flowstep s{number}\n{value}" for number, value in enumerate(values)), flags="--tests")
    assert "Box(size=Size.BIG)" in Path("test_out.py").read_text()
    assert failures("np.eye(2)", "np.eye(3)") == {"s4", "the_whole_flow"}


def test_a_result_that_is_no_data_is_refused_only_with_tests(export):
    message = export.refusal("class Thing: ...", "%%flowstep it\n[Thing()]", flags="--tests")
    assert "step 'it' (cell In[3])" in message and "holds a Thing" in message and "without --tests" in message
    assert "class Thing" in export()


def test_tests_that_would_fail_are_not_written(export):
    counting = "SEEN = []", "%%flowstep it\nSEEN.append(1)\nlen(SEEN)"
    assert "the generated test_the_whole_flow would fail" in export.refusal(*counting, flags="--tests")


def test_in_a_package_they_import_the_module_from_it(export):
    Path("__init__.py").touch()
    export("%%flowstep it\n1", flags="--tests")
    assert "from .out import flow" in Path("test_out.py").read_text()
    assert failures() == set()


CHAT = (
    "from flownb import Done, Goto\ndef keep(name: str):\n    return Done(name)\n%flow provider openai:gpt-4o-mini",
    "%%flowstep name --chat --tools keep --memory all --history (lambda ctx, said: said[-9:]) --say ['Hi', 'Ada']\nAsk",
)


def test_a_conversation_is_checked_and_tested_on_its_script(export, server):
    server.say("Who are you?", tool_call("keep", name="Ada"))
    export(
        *CHAT,
        "%%flowstep jump\nGoto('pay', 1)",
        "%%flowstep never\n0",
        "%%flowstep pay --effect\nopen('paid', 'a').write(ctx['name'])",
        flags="--tests",
    )
    assert failures() == set()
    assert failures('"Ask"', '"Demand"') == {"the_conversation"}
    assert (server.count, Path("paid").read_text()) == (2, "Ada")


def test_a_goto_ahead_is_tested_through_the_whole_flow_and_needs_no_conversation(export):
    cells = "%%flowstep route\nGoto('big', 1) if ctx.input > 5 else 1", "%%flowstep small\n0", "%%flowstep big\n2"
    export("from flownb import Goto", "%flow input 9", *cells, flags="--tests")
    assert "chat" not in export.report
    assert (failures(), failures("> 5", "> 50")) == (set(), {"the_whole_flow"})


def test_a_chat_step_that_is_waiting_is_refused(export):
    assert "Step 'name' (cell In[3]) is waiting" in export.refusal(*CHAT)


def test_a_conversation_that_no_session_could_repeat_is_reported_as_untested(export, server):
    server.say("Who are you?", tool_call("keep", name="Ada"))
    export("%flow input 'Something else'", *CHAT, "%%flowstep echo\nctx.input", flags="--tests")
    assert "The chat steps have no test" in export.report and "FlowEngine" not in Path("test_out.py").read_text()


@pytest.mark.parametrize("is_package", [False, True])
def test_the_printed_command_passes_from_any_folder_of_a_project_that_uses_importlib(nb, monkeypatch, is_package):
    project, folder = Path.cwd(), Path("work", "notebooks").resolve()
    folder.mkdir(parents=True)
    Path("pyproject.toml").write_text('[tool.pytest.ini_options]\naddopts = "--import-mode=importlib"\n')
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.delitem(sys.modules, "shop_prices", raising=False)
    Path("shop_prices.py").write_text("import enum\nclass Price(enum.Enum):\n    LOW = 1\n")
    if is_package:
        Path("__init__.py").touch()
    nb.run("from shop_prices import Price", "%%flowstep it\nPrice.LOW")
    assert "`pytest test_shop.py`" in nb.run("%flow export shop.py --tests").text
    # Unlike `python -m pytest`, the command does not put the working directory on the path.
    pytest_command = Path(sys.executable).with_name("pytest")
    for place, tests in [(folder, "test_shop.py"), (project, "work/notebooks/test_shop.py")]:
        done = subprocess.run([pytest_command, "-q", tests], cwd=place, capture_output=True, text=True)
        assert "2 passed" in done.stdout, done.stdout
