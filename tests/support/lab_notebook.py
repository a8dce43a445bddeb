"""A notebook in a real browser that a `Person` can work in: it has the methods of front_end.py's `FrontEnd`."""

import ast
import time
from pathlib import Path

import nbformat

import flownb
from tests.support.front_end import KINDS, Cell
from tests.support.lab import PANEL, TIMEOUT, Page
from tests.support.notebook import Output, without_colour

REPORT = "__import__('sys').modules['flownb.notebook.page.marks'].report().data"
MARKS = """Object.fromEntries(
    panel.content.widgets
        .filter(({ node }) => node.dataset.flownbStatus)
        .map(({ model, node }) => [model.id, { status: node.dataset.flownbStatus, text: node.dataset.flownbMark }])
)"""


class LabNotebook:
    """It lies in the working directory, which must be inside the server's root."""

    tells = KINDS["jupyterlab"]

    def __init__(self, lab, path, beside=None):
        """JupyterLab shows it in the same browser tab as the notebook `beside`. Notebook 7 has a tab for each."""
        self.lab, self.path, self._undo = lab, path, None
        if beside and lab.front_end == "jupyterlab":
            self._tab = Page(lab, beside._tab.browser, self._name)
            self._open()
        else:
            self._tab = lab.open_file(self._name)

    @classmethod
    def create(cls, lab, name, *sources, beside=None):
        notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, ["%load_ext flownb", *sources])))
        notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
        nbformat.write(notebook, name)
        return cls(lab, Path(name).absolute(), beside)

    @property
    def _name(self):
        return self.path.relative_to(self.lab.root).as_posix()

    def _script(self, expression):
        """A function in which `panel` is this notebook, whether it is in front or not."""
        panel = f"[...jupyterapp.shell.widgets('main')].find(one => one.context?.path == {self._name!r})"
        return f"argument => {{ const panel = {panel}; return {expression} }}"

    def _evaluate(self, expression, argument=None):
        return self._tab.browser.evaluate(self._script(expression), argument)

    def _wait_for(self, expression, argument=None):
        self._tab.browser.wait_for_function(self._script(expression), arg=argument, polling=20)

    def _open(self):
        if self.lab.front_end == "jupyterlab":
            self._tab.command("docmanager:open", path=self._name)
        self._wait_for(f"panel && panel === {PANEL}")
        self._tab._wait_for_kernel()

    @property
    def _front(self):
        """Commands go to the notebook in front."""
        if not self._evaluate(f"panel === {PANEL}"):
            self._open()
        return self._tab

    @property
    def cells(self):
        cells = self._evaluate("[...panel.model.cells].map(cell => [cell.sharedModel.source, cell.type, cell.id])")
        return [Cell(*cell) for cell in cells]

    def value(self, expression):
        """The value of an expression whose repr is a literal. Asking for it runs no cell."""
        request = {"code": "", "silent": True, "user_expressions": {"it": f"repr({expression})"}}
        ask = "panel.sessionContext.session.kernel.requestExecute(argument).done.then(reply => reply.content)"
        found = self._evaluate(ask, request)["user_expressions"]["it"]
        assert found["status"] == "ok", found
        return ast.literal_eval(ast.literal_eval(found["data"]["text/plain"]))

    def marks(self):
        """The text at each position that has a mark, once the extension has shown all that the kernel would say."""
        expected, deadline = self.value(REPORT)["marks"], time.monotonic() + TIMEOUT
        while (shown := self._evaluate(MARKS)) != expected:
            assert time.monotonic() < deadline, f"{self.path.name} shows {shown}, but the kernel says {expected}"
            self._tab.browser.wait_for_timeout(50)
        return {at: shown[cell.id]["text"] for at, cell in enumerate(self.cells) if cell.id in shown}

    def output(self, at):
        result = Output()
        for output in self._evaluate("panel.model.cells.get(argument).outputs.toJSON()", at):
            if output["output_type"] == "error":
                result.error, result.message = output["ename"], output["evalue"]
                result.traceback = without_colour(output["traceback"])
            elif output["output_type"] == "stream":
                result.printed += "".join(output["text"])
            else:
                result.displays.append(output["data"])
        assert "Error in callback" not in result.printed, result.traceback
        assert result.error in (None, *flownb.__all__), result.traceback
        return result

    def run(self, at):
        self._front.run(at)
        return self.output(at)

    def run_all(self):
        """Gives the output of the last cell that ran."""
        self._front.run_all()
        results = [self.output(at) for at, cell in enumerate(self.cells) if cell.type == "code"]
        return next((result for result in results if result.error), results[-1])

    def run_stale(self):
        self._front.command("flownb:run-stale")

    def type(self, source):
        """Run a new cell at the bottom, and then delete it."""
        result = self.run(at := self._front.add(source))
        self._front.delete(at)
        return result

    def edit(self, at, source):
        self._front.edit(at, source)
        return at

    def insert(self, at, source):
        self.move(self._front.add(source), at)
        return at

    def move(self, at, to):
        if at != to:
            self._front.move(at, to)

    def delete(self, at):
        self._front.delete(at)
        self._undo = at

    def undo(self):
        self._front.command("notebook:undo-cell-action")
        return self._undo

    def merge(self, at):
        self._front.select(at)
        self._front.command("notebook:merge-cell-below")

    def change_type(self, at, type):
        self._front.select(at)
        self._front.command(f"notebook:change-cell-to-{type}")

    def save(self):
        self._front.save()

    def rename(self, name):
        """As the dialog of a first save does."""
        self._evaluate("panel.context.rename(argument)", name)
        self.path = self.path.with_name(name)
        self._tab.name, self._tab.path = self._name, self.path
        self._wait_for("panel?.sessionContext.session.path == argument", self._name)

    def duplicate(self, name):
        copy = self._evaluate(
            "jupyterapp.serviceManager.contents.copy(panel.context.path, argument)", self.path.parent.name
        )
        return LabNotebook(self.lab, (self.lab.root / copy["path"]).rename(self.path.with_name(name)), beside=self)

    def restart(self):
        self._front.restart()

    def reload(self, others):
        """Load the browser tab again. The kernels go on."""
        if self.lab.front_end == "notebook":
            self._tab.load()  # after `rename`, the address bar still has the old name
            return
        self._front.reload()
        for notebook in (*others, self):
            notebook._open()

    def close(self):
        self._evaluate("panel.sessionContext.shutdown().then(() => panel.dispose())")
