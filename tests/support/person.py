"""A person who edits and runs notebooks at random, in this process or in a browser.

With the extension the person never tells the kernel anything. Without it, they tell it what the front end cannot, as
the manual says to: by saving or, where the kernel finds no file, by restarting and running every cell.
"""

import os
import random
import re
from pathlib import Path

from tests.support.fresh_run import STEP, TOP, FreshRun, check, describe, effects_performed, steps_on

SETUP = """import importlib, os, wording
from pathlib import Path
from flownb import Goto

def send(effect, input):
    with open(f"sent-{os.getpid()}.txt", "a") as file:  # a shared file would make another kernel's effects stale
        print(effect, input, file=file)
    return "sent"
"""
HELPERS = ["LIMIT = {n}", "def helper(text):\n    return f'{{text}}/{n}/{{LIMIT}}'"]
# Each is a step's flags and its body. {n} is a new number, and {other} is some step's name.
STEPS = [
    ("", "{n}"),
    ("", "f'{n}{{ctx.input}}'"),
    ("", "[{n}, ctx[{other!r}]]"),
    ("", "[{n}, ctx.result]"),
    ("", "[{n}, *ctx.results]"),
    ("", "[{n}, LIMIT]"),
    ("", "[{n}, helper(ctx.input)]"),
    ("", "[{n}, Path('notes.txt').read_text()]"),
    ("", "[{n}, wording.greet()]"),
    ("--cache", "[{n}, helper(ctx.input), Path('notes.txt').read_text(), wording.greet()]"),
    ("--cache", "[{n}, ctx[{other!r}]]"),
    ("--parallel", "[{n}, LIMIT, ctx[{other!r}]]"),
    ("--parallel", "[{n}, *ctx.results]"),
    ("--prompt", "{n} {{{{ input }}}} {{{{ LIMIT }}}}"),
    ("--prompt --parallel", "{n} {{{{ {other} }}}}"),
    (
        "",
        "Goto({other!r}, {n}) if ctx.round <= LIMIT % 2 + 1 and {other!r} in ctx.results else [ctx.round, ctx.result]",
    ),
    ("--effect", "version = {n}\nsend('effect {n}', ctx.input)"),
    ("--effect", "version = {n}\nctx[{other!r}]\nsend('effect {n}', ctx.input)"),
]
EFFECT = STEPS[-2]
UNTITLED = "Untitled.ipynb"


def seeds(default):
    """FLOWNB_TEST_SEEDS=100-500 plays other sessions."""
    return range(*map(int, os.environ.get("FLOWNB_TEST_SEEDS", str(default)).split("-")))


class Person:
    def __init__(self, seed, open_notebook):
        """`open_notebook(name, *sources)` gives a new notebook, whose first cell loads the extension."""
        self.random, self.count, self.story = random.Random(seed), 0, []
        self.open_notebook, self.pages, self.unmarked = open_notebook, [], 0
        Path("__pycache__").touch()  # no bytecode can be kept, which would miss a second edit within a second
        self.edit_file()
        self.edit_module()
        self.start_notebook()

    def play(self, moves):
        for move in (self.look, *moves):
            self.story.append(move.__name__)
            try:
                move()
                self.look()
            except AssertionError as error:
                story = [str(self.tells), *self.story[-30:], *map(describe, self.pages)]
                raise AssertionError("\n".join([str(error), *story])) from error
        assert self.unmarked, "Marking every step would prove nothing."

    def look(self):
        for page in self.pages:
            self.unmarked += check(page)

    def some_moves(self, count):
        often = [self.edit, self.rerun, self.insert, self.move, self.rename, self.copy, self.delete, self.run_flow]
        seldom = [self.restart, self.map, self.change_type, self.swap_settings, self.run_all_twice]
        seldom += [self.edit_file, self.edit_module, self.reload_module]
        if self.tells.page:
            often += [self.run_stale]
            seldom += [self.merge_helpers, self.name_notebook, self.duplicate]
        return self.random.choices([*often, *often, *seldom], k=count)

    @property
    def page(self):
        """The notebook in front."""
        return self.pages[-1]

    @property
    def tells(self):
        return self.page.tells

    def new(self):
        self.count += 1
        return self.count

    def settings(self):
        model = self.random.choice(["gpt-4o-mini", "gpt-4o"])
        return f"%flow input {self.random.choice('xyz')!r}\n%flow provider openai:{model}"

    def step(self, name, others, kind=None):
        flags, body = kind or self.random.choice(STEPS)
        return f"%%flowstep {name} {flags}\n{body.format(n=self.new(), other=self.random.choice([*others] or ['s0']))}"

    def some_cell(self):
        return self.random.randrange(TOP, len(self.page.cells))

    def somewhere_for(self, source, without=None):
        """Helpers stay above the steps, and LIMIT is never tried out below one."""
        cells = [cell for at, cell in enumerate(self.page.cells) if at != without]
        first = next((at for at, cell in enumerate(cells) if STEP.match(cell.source)), len(cells))
        return self.random.randint(first, len(cells)) if STEP.match(source) else self.random.randint(TOP, first)

    def run(self, at):
        if self.page.cells[at].type == "code":
            self.story.append(f"  run {at}: {self.page.run(at).error}")

    def run_unless_seen(self, at):
        """The extension sees an edit, so the person need not run it."""
        if self.tells.page and self.random.random() < 0.4:
            self.story.append(f"  leave {at} unrun")
        else:
            self.run(at)

    def run_each_cell(self):
        """Unlike Run All, this goes on after a failure."""
        for at in range(len(self.page.cells)):
            if self.page.cells[at].type == "code":
                self.page.run(at)

    def tell(self):
        """Let the kernel know of a change that it cannot see."""
        if not self.tells.page:
            self.save() if self.tells.file else self.restart()

    def save(self):
        self.story.append("  save")
        if self.tells.page and self.page.path.name == UNTITLED:
            self.page.rename(f"notebook-{self.new()}.ipynb")
        self.page.save()

    def start_notebook(self):
        steps = {}
        for kind in (EFFECT, None, None, None):
            name = f"s{self.new()}"
            steps[name] = self.step(name, steps, kind)
        helpers = [text.format(n=self.new()) for text in HELPERS]
        self.bring_up(self.open_notebook(UNTITLED, SETUP, self.settings(), *helpers, *steps.values()))

    def bring_up(self, page):
        """Work in a notebook that has just been opened. At most two stay open."""
        self.pages = [one for one in self.pages if one is not page] + [page]
        if len(self.pages) > 2:
            self.pages.pop(0).close()
        self.run_each_cell()

    # The moves.

    def restart(self):
        self.story.append("  restart")
        if self.tells.file and not self.tells.page:
            self.save()
        self.page.restart()
        self.run_each_cell()

    def rerun(self):
        self.run(self.some_cell())

    def run_all_twice(self):
        for _ in range(2):
            self.story.append(f"  run all: {(error := self.page.run_all().error)}")
            self.look()
        fresh = FreshRun(self.page.cells)
        runs_whole = error is None and list(fresh.results(None)) == list(steps_on(self.page).values())
        is_reloaded = self.page.value("wording.greet()") == fresh.variables["wording"].greet()
        if self.tells.page and runs_whole and is_reloaded:
            assert not (marks := self.page.marks()), f"Cells are marked after Run All: {marks}"

    def run_stale(self):
        before = effects_performed()
        self.page.run_stale()
        assert effects_performed() == before, "Run stale steps performed an effect"

    def run_flow(self):
        self.page.type("%flow run")

    def map(self):
        self.page.type("flow.map(['y', 'w'])")

    def edit(self):
        at = self.some_cell()
        source = self.page.cells[at].source
        if (step := STEP.match(source)) and "--effect" not in source:
            source = self.step(step[1], steps_on(self.page).values())
        else:
            source = re.sub(r"(version = |LIMIT = |/)\d+", lambda found: f"{found[1]}{self.new()}", source)
        self.page.edit(at, source)
        if self.tells.page:
            self.run_unless_seen(at)
        else:
            self.run_or_save(at)

    def run_or_save(self, at):
        is_code = self.page.cells[at].type == "code"
        # With no ids, an effect that is both rewritten and renamed between two runs cannot be known.
        if self.tells.file and (
            not is_code or ("--effect" not in self.page.cells[at].source and self.random.random() < 0.25)
        ):
            self.save()
        else:
            self.run(at)
            if not self.tells.ids and self.random.random() < 0.5:
                self.tell()

    def insert(self):
        source = self.step(f"s{self.new()}", steps_on(self.page).values())
        self.run_unless_seen(self.page.insert(self.somewhere_for(source), source))
        self.tell()

    def move(self):
        at = self.some_cell()
        self.page.move(at, to := self.somewhere_for(self.page.cells[at].source, without=at))
        self.story.append(f"  from {at} to {to}")
        self.tell()

    def rename(self, at=None):
        steps = steps_on(self.page)
        if at := at or self.random.choice([*steps, None]):
            source = self.page.cells[at].source
            if list(steps.values()).count(steps[at]) > 1:  # of two cells, one becomes an effect of its own
                source = re.sub(r"'effect \d+'", f"'effect {self.new()}'", source)
            self.run_unless_seen(self.page.edit(at, source.replace(steps[at], f"s{self.new()}", 1)))
            if not self.tells.ids:
                self.tell()

    def rename_effects(self):
        for at in steps_on(self.page):
            if "--effect" in self.page.cells[at].source:
                self.rename(at)
                self.run(at)

    def copy(self):
        source = self.page.cells[self.some_cell()].source
        self.run_unless_seen(at := self.page.insert(self.somewhere_for(source), source))
        if at in steps_on(self.page) and self.random.random() < 0.7:
            self.rename(at)
        self.tell()

    def delete(self):
        if len(self.page.cells) > TOP + 4:
            self.page.delete(at := self.some_cell())
            self.story.append(f"  delete {at}")
            if not self.tells.deletions:
                self.tell()
            if self.random.random() < 0.3:
                self.look()
                self.run_unless_seen(self.page.undo())
                self.tell()

    def merge_helpers(self):
        pair = self.page.cells[TOP : TOP + 2]
        if all(cell.type == "code" and not STEP.match(cell.source) for cell in pair):
            self.page.merge(TOP)
            self.run_unless_seen(TOP)

    def change_type(self):
        cell = self.page.cells[at := self.some_cell()]
        if "--effect" not in cell.source or cell.type == "code":
            self.page.change_type(at, "markdown" if cell.type == "code" else "code")
            self.tell()

    def swap_settings(self):
        self.run_unless_seen(self.page.edit(TOP - 1, self.settings()))

    def edit_file(self):
        self.write("notes.txt", f"note {self.random.randrange(3)}")

    def edit_module(self):
        self.write("wording.py", f"def greet():\n    return {self.random.randrange(3)}\n")

    def write(self, name, text):
        Path(name).write_text(text)
        for page in self.pages:  # a kernel looks at files only when it is asked something
            page.type("pass")

    def reload_module(self):
        self.page.type("importlib.reload(wording)")

    def name_notebook(self):
        self.page.rename(f"notebook-{self.new()}.ipynb")
        self.page.save()
        self.look()
        self.rename_effects()

    def duplicate(self):
        self.save()
        self.bring_up(self.page.duplicate(f"copy-{self.new()}.ipynb"))
        self.look()
        self.rename_effects()
