"""What the trail widget sends and how soon it paints, in real JupyterLab."""

import tempfile
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from statistics import median

from benchmarks.report import Figure, figures
from tests.support.lab import Lab, Page, serve_lab
from tests.support.notebook import new_kernel

ROUNDS = 7
STEPS = """\
%load_ext flownb
%flow use big
N = 0
for n in range(200):
    big.step(lambda ctx: f"A sentence as long as a short answer, for the number {N}.", name=f"step_{n}")
%flow run
"""
TABLE = "%%flowstep table\npd.DataFrame({f'column {n}': np.arange(200_000) + N * 10**6 for n in range(12)})"
# From an action to the first frame that has been drawn with some text in a part of the panel.
TIME_TO_PAINT = """async ([action, part, text]) => {
    const frame = () => new Promise(requestAnimationFrame), started = performance.now();
    if (action) document.querySelector(action).click(); else jupyterapp.commands.execute("notebook:run-cell");
    while (!document.querySelector(part)?.textContent.includes(text)) {
        if (performance.now() - started > 30000) throw new Error(`The panel never showed ${text}.`);
        await frame();
    }
    await frame();
    return (performance.now() - started) / 1000;
}"""


class Meter:
    """Counts the bytes of the messages that update a widget or its still."""

    def __init__(self, page: Page) -> None:
        self.page, self.sent = page, 0
        self.times: list[float] = []
        self.sizes: list[int] = []
        page.browser.on("websocket", lambda socket: socket.on("framereceived", self._count))
        page.load()

    def _count(self, frame: str | bytes) -> None:
        data = frame.encode() if isinstance(frame, str) else frame
        self.sent += len(data) * (b'"comm_msg"' in data or b'"update_display_data"' in data)

    def update(self, part: str, text: str, *, cell: int = 0, click: str = "") -> None:
        self.page.select(cell)
        self.sent = 0
        self.times.append(self.page.browser.evaluate(TIME_TO_PAINT, [click, f".fnb-panel {part}", text]))
        self.page.browser.wait_for_timeout(500)  # for what follows the paint
        self.sizes.append(self.sent)

    def figures(self, what: str) -> Iterator[Figure]:
        yield Figure(f"{what}: largest update", max(self.sizes) / 1000, "KB", target=("under", 100))
        yield Figure(f"{what}: until painted, median", median(self.times), "ms", target=("under", 500))
        self.times, self.sizes = [], []


def report() -> str:
    with tempfile.TemporaryDirectory() as folder, chdir(folder), serve_lab(Path(folder, "lab")) as lab:
        found = [*many_steps(lab), *large_table(lab), widgets_gained()]
        lab.close_notebooks()
    return figures(found)


def many_steps(lab: Lab) -> Iterator[Figure]:
    page = lab.open(STEPS, "%flow show", "")
    meter = Meter(page)
    page.run(0, 1)
    for number in range(1, ROUNDS + 1):
        page.edit(2, f"N = {number % 2}")
        meter.update(".fnb-run", "Run 200 stale" if number % 2 else "Run stale", cell=2)
    yield from meter.figures("A cell changes the status of 200 steps")


def large_table(lab: Lab) -> Iterator[Figure]:
    setup = "%load_ext flownb\nimport numpy as np, pandas as pd"
    page = lab.open(setup, "%flow show", "N = 0", TABLE)
    meter = Meter(page)
    page.run_all()
    for number in range(1, ROUNDS + 1):
        page.edit(2, f"N = {number}")
        page.run(2)
        meter.update(".fnb-body", f"{number}000000", cell=3)
    yield from meter.figures("A cell gives a new 200,000-row result")
    for number in range(1, ROUNDS + 1):
        meter.update(".fnb-body", f"{ROUNDS}0000{number}0", click=".fnb-detail .fnb-pager:last-child .fnb-next")
    yield from meter.figures("A click turns its page")


def widgets_gained() -> Figure:
    with new_kernel() as kernel:
        kernel.run("from ipywidgets.widgets.widget import _instances")
        counts = []
        for runs in (1, 200):
            for _ in range(runs):
                kernel.run("%%flowstep one\n1", id="step")
                kernel.run("%flow show", id="show")
            counts.append(kernel.value("len(_instances)"))
    return Figure(
        "Widgets gained in 200 runs of a step and of `%flow show`", counts[1] - counts[0], target=("at most", 0)
    )
