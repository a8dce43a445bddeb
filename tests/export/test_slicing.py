"""The module holds what the steps reach, as the kernel has it, and nothing else."""

import json
import sys
from pathlib import Path

import pytest

from flownb.cli import main


def step(body):
    return f"%%flowstep it\n{body}"


def test_only_what_a_step_reaches_is_exported(export):
    text = export(
        "import json, re\nimport csv",
        "# Longest text that we keep.\nLIMIT = 5  # characters\nOTHER = 6",
        "def tidy(text):\n    return re.sub(r'\\s+', ' ', text)[:LIMIT]\n    # and no more",
        "rows = list(csv.reader(['a,b']))\nprint(tidy('x'), LIMIT)",
        "%flow input 'a   b c d e'",
        step("tidy(ctx.input)"),
    )
    assert "import re\n" in text
    assert "# Longest text that we keep.\nLIMIT = 5  # characters\n" in text and "# and no more" in text
    assert not any(word in text for word in ("json", "csv", "OTHER", "rows", "print"))
    assert export.results("x    y") == {"it": "x y"}


@pytest.mark.parametrize(
    ("cells", "body", "result", "left_out"),
    [
        (["PROMPT = 'old'", "PROMPT = 'new'"], "PROMPT", "new", "old"),
        (["P = 'a'", "FULL = P + '!'", "P = 'b'"], "FULL + P", "a!b", None),
        (["x = 1\na = x + 1", "x, y = 5, 6", "x = 1\nb = x + y"], "a, b", (2, 7), None),
        (["items = []", "items.append(1)\nitems.count(7)", "n = 0", "n += 1"], "items + [n]", [1, 1], "count"),
        (["A = {'x': [1]}", "part = A['x']", "part.append(2)"], "A", {"x": [1, 2]}, None),
        (
            ["ROWS = [{}]", "for row in ROWS:\n    row['a'] = 1", "for row in ROWS:\n    print(row)"],
            "ROWS",
            [{"a": 1}],
            "print",
        ),
        (
            ["R = {}\ndef known(f):\n    R[f.__name__] = f\n    return f", "@known\ndef a(): return 4"],
            "R['a']()",
            4,
            None,
        ),
        (["xs = [1]\nys = xs", "xs += [2]", "xs = []\nxs.append(9)"], "ys", [1, 2], "append"),
        (["xs = [1]\nys = []\nys.append(9)", "ys = xs"], "xs", [1], "append"),
        (["A = {'x': [1]}\nB = A", "part = B['x']\nsame = part", "same.append(2)"], "A", {"x": [1, 2]}, None),
        (["def fill(xs):\n    xs.append(1)", "XS = []", "fill(XS)"], "XS", [1], None),
        (["def load():\n    global T\n    T = 3", "load()"], "T", 3, None),
        (["K = 2\ndef double(x): return K * x", "D = double(2)", "K = 3"], "D, K", (4, 3), None),
        (["X = 1", "if len('ab') > 2:\n    X = 2"], "X", 1, None),
        (["X = 7", "if len('ab') > 2:\n    X = 2\nelse:\n    X = 3"], "X", 3, "7"),
        (
            ["with open('a.txt', 'w') as f:\n    f.write('hi')", "with open('a.txt') as f:\n    T = f.read()"],
            "T",
            "hi",
            "write",
        ),
        (["from math import *"], "floor(2.5)", 2, "*"),
        (["import xml.dom", "import os.path\nimport xml.sax"], "xml.dom.Node.TEXT_NODE", 3, "sax"),
        (["try:\n    import absent as j\nexcept ImportError:\n    import json as j"], "j.dumps(1)", "1", None),
        (["A = 1; B = 2; print(A)"], "B", 2, "print"),
        (["%%time\nT = 5"], "T", 5, "time"),
        (["%env MOOD=good\nimport string\n%pip --version"], "string.digits[:2]", "01", "pip"),
        (["import os\nos.environ['MOOD'] = 'ok'\nos.environ['UNUSED'] = '1'"], "os.getenv('MOOD')", "ok", "UNUSED"),
        (
            [
                "import sqlite3\ndb = sqlite3.connect(':memory:')",
                "db.execute('create table t (a)')\ndb.execute('select 9')",
            ],
            "db.execute('select count(*) from t').fetchone()",
            (0,),
            "select 9",
        ),
    ],
)
def test_a_variable_is_what_the_cells_made_it(export, monkeypatch, cells, body, result, left_out):
    for name in ("MOOD", "UNUSED"):
        monkeypatch.setenv(name, "")
    export.nb.shell.register_magic_function(lambda line: None, "line", "pip")
    text = export(*cells, step(body))
    assert export.results() == {"it": result}
    assert left_out is None or left_out not in text.rpartition("# flownb export")[0]


def test_a_table_is_exported_without_the_cells_that_look_at_it(export):
    text = export(
        "import pandas as pd\ndf = pd.DataFrame({'a': [2, None, 1]})\ndf.head()",
        "df.fillna(0, inplace=True)\ndf['b'] = df['a'] * 2\ndf.set_index('a')\nbig = df[df.a > 1]\nbig['c'] = 0",
        step("df['b'].tolist()"),
    )
    assert not any(word in text for word in ("head", "set_index", "big"))
    assert export.results() == {"it": [4.0, 0.0, 2.0]}


@pytest.mark.parametrize(
    ("cell", "body"),
    [
        ("", "len(df.query('v == @LIMIT'))"),
        ("QUERY = 'v == @LIMIT'", "len(df.query(QUERY))"),
        ("few = df.query('v == @LIMIT')\nLIMIT = 1", "len(few)"),
        ("def count(UNUSED):\n    return len(df.query('v == @LIMIT + @UNUSED'))", "count(0)"),
        ("", "eval('LIMIT')"),
    ],
)
def test_a_variable_that_only_a_query_names_is_exported(export, cell, body):
    cells = ["import pandas as pd\ndf = pd.DataFrame({'v': [1, 2, 2]})\nLIMIT = 2\nUNUSED = 7", cell, step(body)]
    text = export(*cells)
    assert export.results() == {"it": 2} and "UNUSED = 7" not in text
    if "QUERY" in cell:  # the command chooses its cells before any step has run
        Path("n.ipynb").write_text(json.dumps({"cells": [{"cell_type": "code", "source": text} for text in cells]}))
        assert main(["export", "n.ipynb", "-o", "out.py", "--check"]) == 0


def test_a_quoted_annotation_brings_its_class(export):
    text = export(
        "from pydantic import BaseModel\nfrom typing import Literal",
        "class Line(BaseModel):\n    qty: int\nclass Unused: ...",
        "class Order(BaseModel):\n    lines: list['Line']\n    kind: Literal['Unused'] = 'Unused'",
        step("Order(lines=[{'qty': '2'}]).lines[0].qty"),
    )
    assert "class Line" in text and "class Unused" not in text


def test_postponed_annotations_stay_postponed(export):
    text = export(
        "from __future__ import annotations\ndef make() -> Box:\n    return Box()\nclass Box: ...", step("bool(make())")
    )
    assert text.split("\n")[2] == "from __future__ import annotations"


def test_trying_out_a_helper_is_not_exported(export):
    text = export("LOG = []\ndef note(x):\n    LOG.append(x)\n    return x", "note('trial')", step("note(1)"))
    assert "trial" not in text
    assert "LOG (steps change it" in export.report


def test_a_cell_that_ran_twice_is_exported_once(export):
    cell = "from dataclasses import dataclass\n@dataclass\nclass P:\n    x: int"
    assert export(cell, "ORIGIN = P(0)", cell, step("P(ORIGIN.x).x")).count("class P") == 1


def test_a_helper_follows_the_class_that_annotates_it(export):
    text = export("class A:\n    v = 1", "def read(a: A):\n    return a.v", "class A:\n    v = 2", step("read(A())"))
    assert "v = 1" not in text and export.results() == {"it": 2}
    if sys.version_info < (3, 14):  # later ones read an annotation only when it is asked for
        assert text.index("class A") < text.index("def read")


def test_a_failed_cell_counts_as_far_as_it_ran(export):
    export.nb.run("B = 1")
    export.nb.fails("\n\nA = 5\n1 / 0\nB = 2")
    export(step("A + B"))
    assert export.results() == {"it": 6}


def test_the_bytes_do_not_depend_on_how_the_notebook_was_edited(export):
    cells = {"a": "A = 1", "b": "def f():\n    return A", "c": "B = 2", "s": step("f() + B")}
    for id, cell in cells.items():
        export.nb.run(cell, id=id)
    straight = export()
    for id, cell in [("a", "A = 9"), ("s", step("0")), ("c", cells["c"]), ("s", cells["s"]), ("a", cells["a"])]:
        export.nb.run(cell, id=id)
    assert export() == straight


def test_cells_are_in_the_order_of_the_saved_notebook(export):
    Path("n.ipynb").write_text('{"cells": [{"id": "a", "source": "A = 1"}, {"id": "b", "source": "B = 2"}]}')
    export.nb.run("__session__ = 'n.ipynb'")
    export.nb.run("B = 2", id="b")
    export.nb.run("A = 1", id="a")
    assert "A = 1\n\nB = 2" in export(step("A + B"))


@pytest.mark.parametrize(
    ("runs", "said"),
    [
        ([("a", "n = 0"), ("b", "n += 1"), ("b", "n += 1")], ["n is not what", "notebook: 2", "module:   1", "In[4]"]),
        ([("a", "L = 1"), ("b", "n = L * 2"), ("a", "L = 5")], ["n is not what", "`n = L * 2` (cell In[3]"]),
        ([("a", "L = 1"), ("b", "def n(x=L): ..."), ("a", "L = 5")], ["n is not what", "defaults"]),
        ([("a", "f = lambda: 1"), ("b", "n = [f]"), ("a", "f = lambda: 2")], ["n is not what", "code="]),
        ([("a", "n = 1"), ("b", "n = 2"), ("a", "n = 1")], ["n is set twice", "In[4]", "In[3]"]),
        ([("a", "n = 1"), ("a", "m = 1")], ["needs n", "`n = 1` (cell In[2]", "edited since"]),
        ([("a", "n = []"), ("b", "list(map(n.append, 'a'))")], ["n is not what", "If `list(map(n.append, 'a'))`"]),
        (
            [("a", "from json import dumps as n\nm = n(1)"), ("b", "from re import escape as n\nn.m = m")],
            ["two things called n"],
        ),
    ],
)
def test_a_kernel_that_differs_from_its_cells_is_refused_with_the_clash(export, runs, said):
    for id, cell in runs:
        export.nb.run(cell, id=id)
    message = export.refusal(step("n if ctx.input else 0"))  # the example does not even read it
    assert all(words in message for words in said), message


@pytest.mark.parametrize(
    ("cells", "body", "said"),
    [
        (
            ["x = 1\ndef files():\n    !ls\n    return 1"],
            "files",
            ["`def files():` (cell In[2], line 2)", "line 3: `!ls`"],
        ),
        ([], "if ctx.input:\n    !ls\n1", ["Step 'it' (cell In[2])", "line 3: `!ls`"]),
        (["here = %pwd"], "here", ["`here = %pwd`", "In[2]", "Write it in Python"]),
        (["globals()['conn'] = object()"], "bool(conn)", ["needs conn, a live object with no source", "In[3]"]),
        ([], "tidy(1) if ctx.input else 0", ["needs tidy, which the notebook does not define"]),
        (["def show(x):\n    display(x)"], "bool(show)", ["calls display", "In[2]"]),
        (["from IPython.display import HTML"], "bool(HTML)", ["HTML", "only in a notebook"]),
        (["%%flowstep first\n1", "N = ctx['first']"], "N", ["`N = ctx['first']`", "the notebook's `ctx`"]),
        (["import asyncio\nN = await asyncio.sleep(0, 1)"], "N", ["cannot `await`", "In[2], line 2"]),
    ],
)
def test_what_cannot_be_exported_is_refused_with_its_place(export, cells, body, said):
    message = export.refusal(*cells, step(f"bool({body})" if body == "files" else body))
    assert all(words in message for words in said), message


MAIN = 'if __name__ == "__main__":\n    '


def test_a_main_block_is_left_out(export):
    helpers = "LOG = []\ndef note(text):\n    LOG.append(text)\n    return text\n"
    text = export(f"{helpers}{MAIN}for text in 'ab':\n        print(note(text))", step("note('c')"))
    assert "__main__" not in text and export.results() == {"it": "c"}


@pytest.mark.parametrize("cell", [f"{MAIN}N = 2", f"N = 1\n{MAIN}N = 2", f"N = []\n{MAIN}N.append(2)"])
def test_a_main_block_that_the_flow_needs_is_named(export, cell):
    message = export.refusal(cell, step("N"))
    assert '`if __name__ == "__main__":` (cell In[2]' in message and "move" in message


@pytest.mark.parametrize(
    ("seed", "draw"),
    [
        ("import random\nrng = random.Random(0)", "rng.random()"),
        ("import random\nrandom.seed(0)", "random.random()"),
        ("import numpy as np\nrng = np.random.default_rng(seed=0)", "float(rng.normal())"),
        ("import numpy as np\nnp.random.seed(0)", "float(np.random.rand())"),
        ("import random\nrng = random.Random(0)\ndef draw():\n    return rng.random()", "draw()"),
    ],
)
def test_the_draws_before_a_needed_one_are_kept(export, seed, draw):
    text = export(seed, f"first = {draw}", f"N = {draw}", f"last = {draw}", step("N"))
    assert export.results() == {"it": export.nb.value("N")}
    assert "first" in text and "last" not in text


def test_draws_from_before_a_new_seed_or_without_one_are_left_out(export):
    seeded = "import random\nrandom.seed(0)\nfirst = random.random()\nrandom.seed(1)\nN = random.random()"
    assert "first" not in export(
        seeded, "rng = random.Random()\nfirst = rng.random()\nM = rng.random()", step("N < M + 1")
    )


def test_a_postponed_annotation_may_name_what_is_not_defined(export):
    helper = "def size(table: Frame) -> Count:\n    def inner(row: Row): ...\n    return len(table)"
    export(f"from __future__ import annotations\n{helper}", step("size('ab')"))
    assert export.results() == {"it": 2}
    assert "needs Frame" in export.refusal(step("size('ab') or Frame()"))
