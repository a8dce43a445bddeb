"""What a notebook's page gives when it is run from the top, and the check that the notebook shows nothing else."""

import re
from collections import Counter
from functools import cache
from itertools import takewhile
from pathlib import Path
from types import ModuleType

from flownb import EffectError, Flow, Goto, Provider, Reply, StepError
from flownb.display.values import preview

STEP = re.compile(r"%%flowstep (\w+) ?(.*)\n((?s:.*))")
TRAIL = """[
    (row.step, row.status, repr(row.value), row.note)
    for row in __import__('flownb.notebook').notebook.trail_frame().itertuples()
]"""
TOP = 3  # the cells that load the extension, set up, and choose the input and the provider


def answer(request):
    """For the scripted server."""
    return f"{request.body['model']}: {request.prompt}"


class Echo(Provider):
    """Answers as the server does."""

    def __init__(self, model):
        self.model = model

    def complete(self, request):
        return Reply(f"{self.model}: {request.messages[-1]['content']}")


class FreshRun:
    """The page as a plain Flow, with no kernel and no recording."""

    def __init__(self, cells):
        wording = ModuleType("wording")
        exec(Path("wording.py").read_text(), vars(wording))
        self.variables = {"wording": wording, "Path": Path, "Goto": Goto, "send": lambda *_: "sent"}
        self.settings = dict(re.findall(r"%flow (\w+) (.*)", cells[TOP - 1].source))
        self.steps, self.results = {}, cache(self._results)
        for source in (cell.source for cell in cells[TOP:] if cell.type == "code"):
            if step := STEP.match(source):
                self.steps[step[1]] = step[2], re.sub(r"version = .*\n", "", step[3])
            else:
                exec(source, self.variables)

    def _results(self, before):
        """A step that fails is left out, since in a notebook it holds up only those that read it."""
        names, failing = list(takewhile(lambda name: name != before, self.steps)), set()
        while len(failing) < len(names):
            flow = Flow(provider=Echo(self.settings["provider"].removeprefix("openai:")))
            for name in names:
                flags, body = self.steps[name]
                options = {flag: f"--{flag}" in flags for flag in ("parallel", "effect")}
                if name in failing:
                    flow.step(print, name=name, when=lambda ctx: False, **options)
                elif "--prompt" in flags:
                    flow.prompt(name, body, vars=self.variables, **options)
                else:
                    function = eval(f"lambda ctx: [{', '.join(body.splitlines())}][-1]", self.variables)
                    flow.step(function, name=name, **options)
            try:
                return flow.run(eval(self.settings["input"])).results
            except (StepError, EffectError) as error:
                failing.add(re.search(r"Step '(\w+)'", str(error))[1])
        return {}

    def values(self, step, loops):
        """What a step gives: in the end, and before each of the steps in `loops` goes back."""
        return [results[step] for results in map(self.results, (None, *loops)) if step in results]


def steps_on(page):
    """The name at each position that holds a step."""
    cells = enumerate(page.cells)
    return {at: step[1] for at, cell in cells if cell.type == "code" and (step := STEP.match(cell.source))}


def effects_performed():
    return sorted(line for file in Path().glob("sent-*.txt") for line in file.read_text().splitlines())


def check(page):
    """Each step is marked or is what a fresh run gives, and no effect has happened twice. Counts the unmarked steps."""
    if page.tells.page:
        marks = page.marks()
    else:
        page.type("pass")
    fresh = FreshRun(page.cells)
    loops = [name for name, (_, body) in fresh.steps.items() if "Goto" in body]
    trail = page.value(TRAIL)
    unmarked = {step: value for step, status, value, _ in trail if status not in ("stale", "failed", "orphaned")}
    failed = [step for step, status, *_ in trail if status == "failed"]
    # Until the cell that goes back has run well, the steps of its loop show the round that a fresh run starts with.
    unfinished = [name for name in loops if name not in unmarked]
    for step, value in unmarked.items():
        assert value in map(repr, fresh.values(step, unfinished)), f"{step} is not marked in the trail"
    assert list(unmarked) == [step for step in fresh.steps if step in unmarked], "The steps are out of order"
    assert not [effect for effect, times in Counter(effects_performed()).items() if times > 1]
    if not page.tells.page:
        return len(unmarked)

    last_cells = {step: at for at, step in steps_on(page).items()}  # of two cells with one name, the lower counts
    unmarked_cells = {step: at for step, at in last_cells.items() if at not in marks}
    for step, at in unmarked_cells.items():
        output = page.output(at)
        if step in failed and (output.error or not output.text):
            continue  # an error is a mark too, and Run All blanks the cells below the one at which it stops
        assert step in unmarked, f"The cell of {step} is not marked"
        # An earlier step's error keeps a cell from running, and says nothing of this step.
        assert f"Step '{step}'" not in output.message, f"{step} shows an old error: {output.message}"
        if output.text and not output.error:
            # The value stands right above the trail's table.
            expected = [f"\n{preview(value)[1]}\n\nstep " for value in fresh.values(step, loops)]
            assert any(text in f"\n{output.text}" for text in expected), f"{step} is not marked:\n{output.text}"
    return len(unmarked_cells.keys() & unmarked.keys())


def describe(page):
    """For the message of a failure."""
    cells = [f"--- {at} {cell.type}\n{cell.source}" for at, cell in enumerate(page.cells)]
    return "\n".join([page.path.name, *cells[TOP - 1 :], *map(str, page.value(TRAIL))])
