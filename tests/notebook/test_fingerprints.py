"""What counts as a change to a value, whatever its kind, and that looking at a value leaves it alone."""

import pytest

IMPORTS = """
import abc, collections, dataclasses, datetime, enum, functools, itertools, re, sqlite3, threading, typing
import ipywidgets, jinja2, numpy as np, pandas as pd, pydantic
from unittest import mock
"""
MODEL = "class It(pydantic.BaseModel):\n    n: int = 1\n"
RING = "class N: ...\na, b = N(), N()\na.next, b.next, a.n, b.n = b, a, 1, 2\n"
CHAIN = "class N: ...\nhead = tail = N()\nfor _ in range(2000):\n    tail.next = N()\n    tail = tail.next\n"
DISPATCH = "@functools.singledispatch\ndef f(x): return 1\n"


def again(before, old, new):
    """A definition, and the same with one part edited."""
    return before, before.replace(old, new)


CHANGES = {
    "assigned special method": ("A()()", *again("class A:\n    __call__ = lambda self: 1", "1", "2")),
    "special attribute": ("A.__table__", *again("class A:\n    __table__ = 'x'", "'x'", "'y'")),
    "decorated special method": (
        "A()()",
        "X = 1\nclass A:\n    @functools.cache\n    def __call__(self): return X",
        "X = 2",
    ),
    "metaclass": ("A.n()", "X = 1\nclass M(type):\n    def n(cls): return X\nclass A(metaclass=M): ...", "X = 2"),
    "inherited member": ("B.n", "class A:\n    n = 1\nclass B(A): ...", "A.n = 2"),
    "dataclass field": (
        "repr(A())",
        *again("@dataclasses.dataclass\nclass A:\n    n: int = dataclasses.field(default=1, repr=True)", "True", "0"),
    ),
    "made dataclass": ("A().n", *again("A = dataclasses.make_dataclass('A', [('n', int, 1)])", "1", "2")),
    "typed dict": ("str(A)", *again("class A(typing.TypedDict, total=True):\n    n: int", "True", "False")),
    "private attribute": ("It()._k", *again(MODEL + "    _k: int = 5", "5", "6")),
    "model config": ("It().n", *again(MODEL + "    model_config = {'extra': 'allow'}", "allow", "forbid")),
    "computed field": (
        "It().n",
        *again(MODEL + "    @pydantic.computed_field(alias='p')\n    def m(self) -> int: return 1", "'p'", "'q'"),
    ),
    "fields set": ("it.model_dump(exclude_unset=True)", MODEL + "it = It()", "it = It(n=1)"),
    "library's decorator": (
        "f()",
        *again("@mock.patch.dict('os.environ', A='1')\ndef f(): return 1", "'1'", "'2'"),
    ),
    "own decorator": (
        "f()",
        "class Times:\n    def __init__(self, f): functools.update_wrapper(self, f).n = 1\n"
        "    def __call__(self): return self.n\n@Times\ndef f(): ...",
        "f.n = 2",
    ),
    "registry": ("f(1)", DISPATCH, "@f.register\ndef _(x: int): return 2"),
    "state hidden from pickle": (
        "a.n",
        "class A:\n    def __getstate__(self): return {}\na = A()\na.n = 1",
        "a.n = 2",
    ),
    "own live object's method": (
        "db.n()",
        "X = 1\nclass Db(sqlite3.Connection):\n    def n(self): return X\ndb = Db('')",
        "X = 2",
    ),
    "function in a live object": ("t._target()", "X = 1\nt = threading.Thread(target=lambda: X)", "X = 2"),
    "container of live objects": ("len(Q)", "Q = collections.deque([threading.Lock()])", "Q.append(1)"),
    "view of a dict": ("list(K)", "D = {}\nK = D.keys()", "D['a'] = 1"),
    "compiled template": ("T.render()", *again("T = jinja2.Template('a')", "'a'", "'b'")),
    "mock": ("m.get()", "m = mock.MagicMock()\nm.get.return_value = 1", "m.get.return_value = 2"),
    "slider": ("s.value", "s = ipywidgets.IntSlider(1)", "s.value = 2"),
    "ring": ("a.next.n", RING, "b.n = 3"),
    "long chain": ("str(type(head))", CHAIN, "tail.n = 1"),
    "categories": (
        "S.max()",
        *again("S = pd.Series(pd.Categorical(['a', 'b'], list('ab'), ordered=True))", "'ab'", "'ba'"),
    ),
    "keyword-only parameter": ("f(1)", *again("def f(a): return a", "(a)", "(*a)")),
}


@pytest.mark.parametrize(("uses", "before", "edit"), CHANGES.values(), ids=CHANGES)
def test_a_change_is_seen(nb, uses, before, edit):
    nb.run(IMPORTS + before, f"%%flowstep it\n{uses}", "pass")
    assert nb.notes == {}
    nb.run(edit)
    assert nb.statuses == {"it": "stale"}


SAME = {
    "optional field": ("It().n", MODEL + "    m: int | None = None\n    k: list[str | None] = []"),
    "optional parameter": ("f()", "def f(n: int | None = None): return n"),
    "recursive model": ("It().n", MODEL + "    parts: list['It'] = []"),
    "constrained model": ("It().n", MODEL + "    m: typing.Annotated[str, pydantic.Field(pattern='a')] = 'a'"),
    "private attribute": ("It().n", MODEL + "    _k: list = pydantic.PrivateAttr(default_factory=list)"),
    "factory": ("It().n", MODEL + "    m: list = pydantic.Field(default_factory=list)"),
    "function as a default": ("A().n", "@dataclasses.dataclass\nclass A:\n    n: int = 1\n    f: object = lambda: 1"),
    "abstract class": ("str(A)", "class A(abc.ABC):\n    @abc.abstractmethod\n    def f(self): super().f()"),
    "protocol": ("str(A)", "class A(typing.Protocol[typing.AnyStr]):\n    def f(self): ..."),
    "enum": ("K.A.value", "class K(enum.StrEnum):\n    A = enum.auto()"),
    "pattern": ("P.pattern", "re.purge()\nP = re.compile('a')"),
    "dates": ("len(T)", "T = pd.DataFrame({'d': pd.date_range('2020', periods=9, tz='UTC')})"),
    "ring": ("a.n, b.n", RING),
    "long chain": ("str(type(head))", CHAIN),
}


@pytest.mark.parametrize(("uses", "source"), SAME.values(), ids=SAME)
def test_running_a_cell_again_changes_nothing(nb, uses, source):
    nb.run(IMPORTS + source, f"%%flowstep it\n{uses}", source)
    assert nb.notes == {}


@pytest.mark.parametrize(
    ("before", "uses", "edit"),
    [
        (DISPATCH, "f(1)", "f('another type')"),
        (RING, "b.n", "%%flowstep first\na.n\n"),
        ("class A:\n    def __init__(self): self.n = 1", "A().n", "A.__annotations__"),
        ("", "folder = %pwd\nlen(folder)", "X = 1"),
    ],
)
def test_using_a_value_changes_nothing(nb, before, uses, edit):
    nb.run(IMPORTS + before, "%%flowstep first\n1", f"%%flowstep it\n{uses}", edit)
    assert nb.notes == {}


def test_looking_runs_none_of_the_users_code_and_consumes_nothing(nb):
    spy = """
RAN = []
class Spy:
    def __getattr__(self, name): RAN.append(name)
    def __reduce_ex__(self, protocol): RAN.append('reduce')
    def __getstate__(self): RAN.append('state')
    def __eq__(self, other): RAN.append('eq')
def holding(spy): return lambda: spy
open('two', 'w').write('a\\nb')
ONCE = [(c for c in 'ab'), iter('ab'), map(str, 'ab'), itertools.chain('ab'), open('two')]
ALL = [Spy(), holding(Spy()), ONCE]
"""
    nb.run(IMPORTS + spy, "%%flowstep it\nlen(ALL)", "pass")
    assert (nb.notes, nb.value("RAN")) == ({}, [])
    assert nb.value("[next(one)[0] for one in ONCE], ONCE[-1].close()")[0] == ["a"] * 5


def test_a_slow_value_is_read_once_however_many_steps_run(nb):
    slow = """
import time
READS = []
class Slow(dict):
    def items(self):
        __import__('__main__').READS.append(1)
        until = time.thread_time() + 0.01
        while time.thread_time() < until: pass
        return super().items()
BIG = Slow()
"""
    nb.run(slow, "%%flowstep big\nlen(BIG)", *(f"%%flowstep s{n}\n{n}" for n in range(8)), "READS.clear()", "%flow run")
    assert nb.value("len(READS)") == 2  # after the ordinary cell, and after its step
    nb.run("%%flowstep more\n1")
    assert nb.value("len(READS)") == 2
