"""What a long page adds to a run, in real JupyterLab: the browser sends every cell, and the kernel reads them."""

import tempfile
from contextlib import chdir
from pathlib import Path

from benchmarks.report import Figure, figures
from tests.support.lab import Lab, serve_lab

CELLS = 500
ROUNDS = 60
BODY = "".join(f"total_{n} = sum(len(word) for word in 'a line of the usual length'.split())\n" for n in range(4))
# Edits the second cell and times its request, from the browser to the kernel and back. Nothing is drawn.
TIME_A_RUN = """async (code) => {
    const { model, sessionContext } = jupyterapp.shell.currentWidget, cell = model.cells.get(1);
    cell.sharedModel.setSource(code);
    await new Promise((resolve) => setTimeout(resolve, 50));  // the editor draws the new text
    const started = performance.now();
    const reply = await sessionContext.session.kernel.requestExecute({ code }, true, { cellId: cell.id }).done;
    if (reply.content.status != "ok") throw new Error(reply.content.evalue);
    return (performance.now() - started) / 1000;
}"""


def report() -> str:
    with tempfile.TemporaryDirectory() as folder, chdir(folder), serve_lab(Path(folder, "lab")) as lab:
        found = added_times(lab)
        lab.close_notebooks()
    return figures(found)


def added_times(lab: Lab) -> list[Figure]:
    others = [f"%%flowstep step_{n}\n{BODY}" if n % 5 == 0 else f"# Cell {n}\n{BODY}" for n in range(CELLS - 2)]
    pages = [lab.open("%load_ext flownb", ""), lab.open("%load_ext flownb", "", *others)]
    for page in pages:
        page.run(0)
    found = []
    for what, code in (("an ordinary cell", "number = {}"), ("a step's cell", "%%flowstep edited\n{}")):
        rounds = [[page.browser.evaluate(TIME_A_RUN, code.format(n)) for page in pages] for n in range(ROUNDS)]
        short, long = map(min, zip(*rounds, strict=True))
        found.append(Figure(f"{what}, on a page of 2 cells", short, "ms"))
        found.append(Figure(f"what a page of {CELLS} cells adds", long - short, "ms", target=("under", 10)))
    return found
