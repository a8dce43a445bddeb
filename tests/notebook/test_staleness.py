"""Never silently stale, and never pay twice: what each kind of edit does to the trail and to the bill."""

import gc
import random
from collections import Counter
from itertools import count

import pytest

from tests.support.notebook import new_kernel
from tests.support.server import Server

LIVE = "%flow provider openai:gpt-4o-mini"
IMPORTS = """
import dataclasses, enum, functools, re, sqlite3, typing, collections
import numpy as np, pandas as pd, pydantic
from flownb import Flow, OpenAIProvider, ProviderAdapter, tool
"""
MODEL = "class It(pydantic.BaseModel):\n    n: int = 1\n"
CHECKED = MODEL + "    m: int = 1\n    @pydantic.field_validator('n')\n    def check(cls, n): return n\n"
CLASSES = [
    MODEL,
    CHECKED,
    "class In(pydantic.BaseModel):\n    n: int = 1\nclass It(pydantic.BaseModel):\n    n: list[In] = [In()]\n",
    "@dataclasses.dataclass(frozen=True, slots=True)\nclass It:\n    n: int = 1\n",
    "class It(typing.NamedTuple):\n    n: int = 1\n",
    "class It:\n    def __init__(self): self.n = 1\n    def __eq__(self, other): return type(other) is It\n",
]


@pytest.mark.parametrize(
    ("before", "uses", "edit", "named"),
    [
        ("LIMIT = 1\ndef inner(): return LIMIT\ndef outer(): return inner()", "outer()", "LIMIT = 2", "LIMIT"),
        ("def inner(): return 1\ndef outer(): return [inner() for _ in 'a']", "outer()", "def inner(): ...", "inner"),
        ("LIMITS = {'a': [1]}", "len(LIMITS)", "alias = LIMITS['a']\nalias.append(2)", "LIMITS"),
        ("X = 1", "X", "X = True", "X"),
        ("X = 1", "X if False else 0 * X", "del X", "X"),
        ("def f(n=1): return n", "f()", "def f(n=2): return n", "f"),
        ("def f(): return dict(a=1)", "f()", "def f(): return dict(b=1)", "f"),
        ("def make(n): return lambda: n\nf = make(1)", "f()", "f = make(2)", "f"),
        ("X = 1\nTABLE = {'k': lambda: X}", "TABLE['k']()", "X = 2", "X"),
        ("X = 1\n@functools.cache\ndef f(): return X", "f()", "X = 2", "X"),
        ("X = 1\ndef g(a): return X\nf = functools.partial(g, 1)", "f()", "X = 2", "X"),
        ("X = 1\ndef f(n): return f(n - 1) if n else X", "f(2)", "X = 2", "X"),
        ("X = 1\nclass A:\n    @property\n    def x(self): return X\nclass B(A): ...\nb = B()", "b.x", "X = 2", "X"),
        ("class A:\n    rate = 1", "A.rate", "A.rate = 2", "A"),
        ("class A: ...\na = A()\na.db, a.n = sqlite3.connect(''), 1", "a.n", "a.n = 2", "a"),
        (MODEL, "It().n", MODEL.replace("= 1", "= 2"), "It"),
        (MODEL, "It().n", MODEL.replace("= 1", "= pydantic.Field(1, description='How many')"), "It"),
        (CHECKED, "It().n", CHECKED.replace("('n')", "('m')"), "It"),
        (MODEL + "it = It()", "it.n", "it.n = 2", "it"),
        ("class K(enum.Enum):\n    A = 1", "K.A.value", "class K(enum.Enum):\n    A = 2", "K"),
        ("K = typing.Literal['a']", "str(K)", "K = typing.Literal['b']", "K"),
        ("P = re.compile('a')", "P.pattern", "P = re.compile('b')", "P"),
        ("C = collections.defaultdict(list)", "len(C)", "C['a']", "C"),
        ("S = {1}", "len(S)", "S.add(2)", "S"),
        ("L = [1]\nL.append(L)", "L[0]", "L[0] = 2", "L"),
        ("import json as m", "m.__name__", "import math as m", "m"),
        ("A = np.zeros((999, 9)).T", "A.sum()", "A[5, 500] = 1", "A"),
        ("T = pd.DataFrame({'a': [[1]]})", "len(T)", "T.a[0].append(2)", "T"),
        ("T = pd.DataFrame({'a': range(50_000), 'b': 'x'})", "len(T)", "T.loc[31_337, 'b'] = 'y'", "T"),
        ("T = pd.DataFrame({'a': np.zeros(3_000_000)})", "len(T)", "T.iloc[31_337, 0] = 1", "T"),
        ("T = pd.Series(range(50_000))", "len(T)", "T += 1", "T"),
        ("db = sqlite3.connect('')", "str(type(db))", "db = sqlite3.connect('')", "db"),
        ("X = 1\ninner = Flow()\ninner.step(lambda ctx: X, name='x')", "inner.run().result", "X = 2", "X"),
        ("X = 1\nf = Flow(provider='none')\nf.prompt('p', '{{ X }}', vars=globals())", "f.run().result", "X = 2", "f"),
    ],
)
def test_a_change_at_any_depth_is_stale_and_named(nb, before, uses, edit, named):
    nb.run(IMPORTS + before, f"%%flowstep it\n{uses}", "%%flowstep reader\nctx['it']", "%%flowstep apart\n1", "pass")
    assert nb.notes == {}
    nb.run(edit)
    assert nb.notes == {"it": f"{named} changed", "reader": "reads 'it', which is stale"}
    assert nb.statuses == {"it": "stale", "reader": "stale", "apart": "ok"}


@pytest.mark.parametrize(
    ("before", "uses", "edit"),
    [
        ("def f():\n    return 1", "f()", "# moved\n\ndef f():\n    # why\n\n    return (1)"),
        ("X = ['ab', 'ab']", "X", "X = ['ab', ''.join('ab')]"),
        ("S = {1, 9, 17}", "len(S)", "S = set([17, 9, 1])"),
        ("X = 1", "X", "X = 2\nX = 1"),
        ("X, Y = 1, 1", "Y = 5\nX + Y", "Y = 2"),
        ("T = pd.DataFrame({'a': range(50_000)})", "len(T)", "T.a.sum(), T.describe()\nT = T.copy()"),
        ("T = pd.DataFrame({'a': np.zeros(3_000_000)})", "len(T)", "T.a.sum(), T[T.a > 1]"),
        ("db = sqlite3.connect('')", "str(type(db))", "db.execute('create table t (a)')"),
        ("import openai\nclient = openai.OpenAI()", "str(client.base_url)", "client.chat, client.models"),
        ("p = OpenAIProvider('gpt-4o-mini')", "ctx.llm.ask('Hi', provider=p)", "p.prompt('Hi')\np.perform()"),
        ("LOG = []", "LOG.append(1)", "flow.run()"),
        ("N = 0", "global N\nN += 1", "%flow run"),
        ("import random\nR = random.Random()", "R.random()", "pass"),
        (MODEL, "It().n", "It.model_json_schema(), It(n=3).model_dump()"),
        ("class K(enum.Flag):\n    A = 1\n    B = 2", "K.A.value", "K.A | K.B"),
        ("class A: ...", "str(A)", "import copy\ncopy.copy(A())"),
        ("@dataclasses.dataclass\nclass A:\n    n: list = dataclasses.field(default_factory=list)", "A()", "repr(A())"),
    ],
)
def test_what_changes_nothing_makes_nothing_stale(nb, before, uses, edit):
    nb.run(IMPORTS + before, f"%%flowstep it\n{uses}", f"%%flowstep again\n{uses}", edit)
    assert nb.statuses == {"it": "ok", "again": "ok"}, nb.notes


def test_a_log_that_steps_share_is_still_watched_for_the_users_own_changes(nb):
    nb.run("LOG = []", "%%flowstep a\nLOG.append('a')", "%%flowstep b\nLOG.append('b')", "LOG.clear()")
    assert nb.notes == {"a": "LOG changed", "b": "LOG changed"}


@pytest.mark.parametrize("source", CLASSES)
def test_a_class_defined_again_is_the_same_class_unless_it_differs(nb, source):
    nb.run(IMPORTS + source, "%flow input It()", "%%flowstep one\nIt()", "%%flowstep many\n{'k': [It()]}", source)
    nb.run("assert ctx.get('one', It) == ctx['many']['k'][0] == ctx.input_as(It) == It()")
    nb.run("%%flowstep later\nctx.get('one', It) == It()")
    assert (nb.notes, nb.values["later"]) == ({}, True)
    nb.run(source.replace("= 1", "= 2"))
    assert "It" in nb.notes["one"]


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("class Order:\n    class Line(pydantic.BaseModel):\n        n: int = 1", "Order.Line"),
        (MODEL + "V = typing.TypeVar('V')\nclass Page(It, typing.Generic[V]):\n    v: V | None = None", "Page[It]"),
    ],
)
def test_so_is_a_nested_or_a_generic_class(nb, source, name):
    nb.run(IMPORTS + source, f"%%flowstep a\n{name}()", source, f"%%flowstep b\nctx.get('a', {name}).n")
    assert (nb.notes, nb.values["b"]) == ({}, 1)


def test_an_enum_defined_again_keeps_its_members_identity(nb):
    source = "import enum\nclass Kind(enum.Enum):\n    A = 1"
    nb.run(source, "%%flowstep a\n{Kind.A: {Kind.A}}", source, "%%flowstep b\nctx['a'][Kind.A] == {Kind.A}")
    assert nb.value("ctx['b']") is True


PRICED = "TAX = 1\nclass Cart:\n    n = 1\n    def total(self): return self.n + TAX\ncart = Cart()"


@pytest.mark.parametrize("edit", ["TAX = 2", "cart.n = 2"])
@pytest.mark.parametrize(
    "cells",
    [
        ["%flow input cart", "%%flowstep it\nctx.input.total()"],
        ["%flow config {'cart': cart}", "%%flowstep it\nctx.config['cart'].total()"],
        ["%%flowstep a\ncart", "%%flowstep it\nctx['a'].total()"],
        ["%%flowstep a\ncart", "%%flowstep it --prompt\n{{ a.total() }}"],
        ["%%flowstep a\n0", "%flow pin a cart", "%%flowstep it\nctx.result.total()"],
        ["@flowstep\ndef it(ctx, held=cart): return held.total()"],
        ["flowstep((lambda held: lambda ctx: held.total())(cart), name='it')"],
        ["%flow use f", "f.prompt('it', '{{ held.total() }}', vars={'held': cart})", "%flow run"],
    ],
)
def test_an_object_counts_with_its_methods_however_a_step_comes_by_it(nb, cells, edit):
    nb.run("from flownb.notebook import flowstep", LIVE, PRICED, *cells, "pass")
    assert nb.notes == {}
    nb.run(edit)
    assert nb.statuses["it"] == "stale"
    nb.run("%%flowstep last\n0")
    assert (nb.notes, str(nb.values["it"])[-1]) == ({}, "3")


def test_what_a_step_does_to_a_shared_input_makes_nothing_stale(nb):
    nb.run(PRICED, "%flow input cart", "%%flowstep a\nctx.input.n", "%%flowstep b\nctx.input.n += 1", "pass")
    assert nb.notes == {}


def test_a_tools_variable_counts_although_a_step_has_its_name(nb):
    nb.run(IMPORTS, "rate = 1\n@tool\ndef quote(): return rate", "%%flowtools\nb: {tool: quote}")
    nb.run("%flow provider tools:yaml", "%%flowstep rate\n0", "%%flowstep b --prompt\nHi", "rate = 2")
    assert nb.notes == {"b": "rate changed"}


def test_a_step_follows_its_output_class(nb, server):
    server.say({"n": 1}, {"n": 1, "m": 2})
    nb.run(IMPORTS + MODEL, LIVE, "%%flowstep it --prompt --output It\nHi", MODEL, "%flow run")
    assert server.count == 1
    nb.run(MODEL + "    m: int")
    assert nb.notes == {"it": "It changed"}
    nb.run("%%flowstep m\nctx.get('it', It).m")
    assert (nb.value("ctx['m']"), nb.value("flow.run().result"), server.count) == (2, 2, 2)


def test_only_what_a_step_used_counts(nb):
    nb.run(LIVE, "%flow input 1", "TONE = 'kind'", "%%flowstep i\nctx.input", "%%flowstep c\nctx.config.get('k')")
    nb.run("%%flowstep p --prompt\nBe {{ TONE }}", "%%flowstep own --prompt --provider openai:gpt-4o\nHi")
    for edit, undo, notes in [
        ("%flow input 2", "%flow input 1", {"i": "input changed"}),
        ("%flow config {'k': 1}", "%flow config {}", {"c": "config changed"}),
        ("TONE = 'brief'", "TONE = 'kind'", {"p": "TONE changed"}),
        ("%flow provider openai:gpt-4o", LIVE, {"p": "provider changed"}),
        ("%flow provider none", LIVE, {"p": "provider changed", "own": "provider changed"}),
    ]:
        nb.run(edit)
        assert nb.notes == notes
        nb.run(undo)
        assert nb.notes == {}


def test_what_a_condition_or_a_fallback_reaches_counts(nb):
    nb.run("ON, SPARE = False, 0\ndef spare(ctx): return SPARE")
    nb.run("%%flowstep a --when ON\n1", "%%flowstep b\n'a' in ctx", "%%flowstep c --fallback spare\n1 / 0")
    nb.run("ON, SPARE = True, 1")
    assert nb.notes == {"a": "ON changed", "b": "reads 'a', which is stale", "c": "SPARE changed"}


def test_the_order_counts_for_result_and_trail_alone(nb):
    nb.run("%%flowstep a\n1", "%%flowstep b\n2", "%%flowstep last\nctx.result", "%%flowstep all\nctx.trail()")
    nb.run("%%flowstep named\nctx['a']", "%flow move a --after b")
    assert set(nb.notes) == {"last", "all"}
    nb.run("%flow drop a")
    assert nb.notes["named"] == "reads 'a', which no longer comes before it"


def test_a_new_step_that_hides_a_templates_variable(nb):
    nb.run(LIVE, "tone = 'kind'", "%%flowstep a\n1", "%%flowstep p --prompt\nBe {{ tone }}")
    nb.run("%%flowstep tone --after a\n'brief'")
    assert nb.statuses["p"] == "stale"


def test_an_equal_value_spares_later_steps_and_a_refresh_says_so(nb):
    nb.run("N, RUNS = 1, []", "%%flowstep odd\nN % 2", "%%flowstep reader\nRUNS.append(1)\nctx['odd']", "N = 3")
    assert "Refreshed stale steps first: odd." in nb.run("%%flowstep last\n0").text
    assert (nb.notes, nb.value("RUNS")) == ({}, [1])


def test_later_steps_are_marked_and_never_run_unasked(nb, server):
    nb.run(LIVE, "%%flowstep a\n1", "%%flowstep b --prompt\n{{ a }}", "%%flowstep a\n2")
    assert (nb.notes, server.count) == ({"b": "reads 'a', which changed"}, 1)


def test_a_failed_step_holds_up_only_those_that_read_it(nb):
    nb.run("%%flowstep a\n1", "%%flowstep b\nctx['a']")
    nb.fails("%%flowstep a\nmissing")
    nb.run("%%flowstep c --after a\n3")
    assert (nb.notes["b"], nb.statuses["c"]) == ("reads 'a', which failed", "ok")
    nb.run("missing = 1", "%%flowstep d\nctx['b']")
    assert nb.notes == {}


def test_stand_ins_and_their_tools_count_step_by_step(nb):
    tools = "@tool\ndef up(text: str): return text.upper()\n@tool\ndef down(text: str): return text.lower()"
    stand_ins = "%%flowtools\na: {tool: up, params: {text: '{{ X }}'}}\nb: {tool: down, params: {text: B}}"
    nb.run(IMPORTS + tools, "X = 'x'", stand_ins, "%flow provider tools:yaml")
    nb.run("%%flowstep a --prompt\nA", "%%flowstep b --prompt\nB", "%%flowstep y --yaml\n{tool: up, params: {text: y}}")
    for edit, notes in [
        (stand_ins.replace("\n", "\n# A remark.\n", 1), {}),
        ("X = 'z'", {"a": "X changed"}),
        (tools.replace("upper", "title"), {"a": "up changed", "y": "up changed"}),
        (stand_ins.replace("text: B", "text: C"), {"b": "stand-in changed"}),
    ]:
        nb.run(edit)
        assert nb.notes == notes
        nb.run("%flow run")


def test_an_adapters_code_counts_and_its_counters_do_not(nb, server):
    source = """
class Shout(ProviderAdapter):
    seen = 0
    def complete(self, request):
        self.seen += 1
        return super().complete(dataclasses.replace(request, params={'temperature': HEAT}))"""
    nb.run(IMPORTS + source, "HEAT = 0\n%flow provider Shout(OpenAIProvider('gpt-4o-mini'))")
    nb.run("%%flowstep a --prompt\nA", "%%flowstep b --prompt\nB")
    assert nb.notes == {}
    nb.run("HEAT = 1")
    assert nb.notes == {"a": "HEAT changed", "b": "HEAT changed"}


def test_a_step_that_runs_another_notebook_flow_follows_its_cells(nb):
    nb.run("%flow use inner", "%%flowstep a\n1", "%flow use outer", "%%flowstep b\ninner.run().result")
    assert nb.notes == {}
    nb.run("%flow use inner", "%%flowstep a\n2", "%flow use outer")
    assert nb.notes == {"b": "inner changed"}


@pytest.mark.parametrize(
    "edit",
    [
        "def look(id: str):\n    'Find an order.'",
        "class It(pydantic.BaseModel):\n    m: int = 1",
        "PARAMS['temperature'] = 1",
        "%flow provider openai:gpt-4o",
    ],
)
def test_any_change_to_the_request_is_a_new_call(nb, server, edit):
    nb.run(IMPORTS + MODEL, LIVE, "PARAMS = {'temperature': 0}\ndef look(id: str):\n    'Find it.'")
    nb.run("%%flowstep a --prompt --output It --tools look --params PARAMS\nHi", edit)
    assert (nb.statuses, server.count) == ({"a": "stale"}, 1)
    nb.run("%flow run")
    assert server.count == 2


def test_another_endpoint_is_stale_and_a_new_call(nb, monkeypatch):
    nb.run(LIVE, "%%flowstep a --prompt\nHi")
    with Server() as other:
        monkeypatch.setenv("OPENAI_BASE_URL", other.url)
        assert nb.notes == {"a": "provider changed"}
        nb.run("%flow run")
        assert other.count == 1


def test_a_comment_a_parse_fix_a_new_name_and_a_restart_pay_nothing(server):
    server.say(*"ABACA")
    for step in ("vote\n[ctx.llm.ask('?') for _ in range(5)]", "poll\n# Why.\n[ctx.llm.ask('?')[0] for _ in 'abcde']"):
        with new_kernel() as kernel:
            kernel.run(LIVE, f"%%flowstep {step}", f"%%flowstep {step}")
            assert kernel.value("ctx.result") == list("ABACA")
    assert server.count == 5


def test_none_is_never_replayed_as_the_live_answer(nb, server):
    nb.run("%flow provider none", "%%flowstep a --prompt\nHi", LIVE)
    assert nb.notes == {"a": "provider changed"}
    nb.run("%%flowstep b\nctx['a']")
    assert (nb.values["b"], server.count) == ("echo: Hi", 1)


def test_an_effect_is_performed_by_its_own_cell_and_never_by_a_refresh(nb):
    pay = "%%flowstep pay --effect\nPAID.append(ctx.input)\nctx['price']"
    nb.run("PAID, PRICE = [], 5\n%flow input 'order-1'", "%%flowstep price\nPRICE", pay, pay, "%flow run --fresh")
    assert (nb.value("PAID"), nb.notes) == (["order-1"], {"pay": "effect replayed, not repeated"})

    nb.run("%flow input 'order-2'")
    assert nb.fails("%%flowstep receipt\nctx['pay']").error == "EffectError"
    assert (nb.value("PAID"), nb.statuses["pay"]) == (["order-1"], "stale")
    nb.run(pay, "PRICE = 6")
    assert "'price' changed" in nb.fails(pay).message
    nb.run(pay.replace("--effect", "--effect --fresh"))
    assert nb.value("PAID") == ["order-1", "order-2", "order-2"]


def test_a_cell_that_a_refresh_holds_up_says_so_and_shows_no_result(nb):
    last = "%%flowstep last\nf\"{ctx['price']} dollars\""
    nb.run("PRICE = 5", "%%flowstep price\nPRICE", "%%flowstep pay --effect\nctx['price']", last, "PRICE = 6")
    shown = nb.fails(last).text.splitlines()
    assert shown[0] == "Refreshed stale steps first: price."
    assert "did not run, because the stale step 'pay'" in shown[1] and shown[2].startswith("step ")
    assert nb.notes["last"] == "reads 'price', which changed"
    nb.fails(last.replace("dollars", "euros"))
    assert nb.notes["last"] == "its cell changed"
    nb.run("%flow pin pay", last)
    assert nb.values == {"price": 6, "pay": 5, "last": "6 dollars"}


def test_running_one_cell_200_times_keeps_nothing_of_the_earlier_runs(nb):
    nb.run(LIVE, "class Big: ...", *["%%flowstep a\nctx.llm.ask('Hi'), Big()"] * 200)
    gc.collect()
    kept = Counter(type(thing).__name__ for thing in gc.get_objects() if type(thing) is nb.value("Big"))
    assert kept["Big"] <= 2


class Editor:
    """Makes the edits that a user makes, at random."""

    NAMES = "abcde"

    def __init__(self, nb, seed):
        self.nb, self.random, self.pins = nb, random.Random(seed), {}
        self.cells = {}

    def step(self):
        name, other, n = *self.random.sample(self.NAMES, 2), self.random.randrange(3)
        when = self.random.choice(["", "", "", ' --when "K > 0"', f""" --when "'{other}' in ctx\""""])
        flags, body = self.random.choice(
            [
                ("", f"ctx['{other}'] if '{other}' in ctx else {n}"),
                ("", f"[ctx.input, ctx['{other}']]"),
                ("", f"outer() + {n}"),
                ("", "ctx.result"),
                ("", "len(ctx.trail()) % 3"),
                (" --fallback 'lambda ctx: K'", "1 // inner()"),
                (" --each range(K)", f"ctx.llm.ask(f'{name} {{ctx.item}}')"),
                (" --prompt", f"{name} {n} {{{{ input }}}} {{{{ D }}}}"),
                (" --prompt", f"{name} {{{{ {other} | default(0, true) }}}}"),
            ]
        )
        self.cells[name] = f"%%flowstep {name}{flags}{when}\n{body}"
        return self.cells[name]

    def edit(self):
        n, steps = self.random.randrange(3), self.nb.value("flow.steps")
        kind = self.random.choice(
            ["step"] * 4 + ["setting"] * 4 + ["again", "pin", "unpin", "move", "drop"] * (len(steps) > 1)
        )
        if kind == "step":
            return self.step()
        if kind == "setting":
            return self.random.choice(
                [
                    f"K = {n}",
                    f"D['k'][0] = {n}",
                    f"def inner(): return D['k'][0] * {n}",
                    f"%flow input {n}",
                    f"%flow provider {['none', 'openai:gpt-4o-mini', 'openai:gpt-4o'][n]}",
                ]
            )
        name, other = self.random.sample(steps, 2)
        if kind == "pin":
            self.pins[name] = n
        elif kind in ("unpin", "drop"):
            self.pins.pop(name, None)
        lines = {"pin": f"pin {name} {n}", "move": f"move {name} --after {other}"}
        return self.cells[name] if kind == "again" else f"%flow {lines.get(kind, f'{kind} {name}')}"


@pytest.mark.parametrize("seed", range(12))
def test_after_any_edits_an_ok_step_has_a_fresh_runs_value_and_nothing_was_paid_twice(nb, server, seed):
    answers = count()
    server.answer = lambda request: f"answer {next(answers)}"  # so that a second payment would also show as a value
    nb.run("from flownb import StepError\n%flow use flow\n%flow input 0", LIVE, "K, D = 1, {'k': [1]}")
    nb.run("def inner(): return 1\ndef outer(): return inner() + K")
    nb.run("def fresh(pins):\n  try: return flow.run(ctx.input, pins=pins)\n  except StepError as e: return e.context")
    editor, compared = Editor(nb, seed), 0
    for _ in range(60):
        nb.execute(editor.edit(), None, [])
        if not nb.value("flow.steps"):
            continue
        shown = nb.value("__import__('flownb.notebook').notebook.trail_frame()").set_index("step")
        fresh = nb.value(f"fresh({editor.pins}).to_frame()").set_index("step")
        for name, row in fresh.iterrows():
            if shown.status[name] != "stale":
                assert (shown.status[name], shown.value[name]) == (row.status, row.value), name
                compared += 1
    assert compared > 30
    assert max(Counter((one.body["model"], one.prompt) for one in server.requests).values(), default=1) == 1
