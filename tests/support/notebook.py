"""Two ways to run cells, with one interface: `Shell` in this process, which is quick, and `Kernel`, which is real.

nb.run("%flow input 3", "%%flowstep double\\nctx.input * 2")   # gives the last cell's Output; a failure raises
nb.fails("%%flowstep bad\\n1 / 0").traceback
nb.run("%%flowstep renamed\\n1", id="c1", deleted=["c2"])       # as JupyterLab sends them
nb.value("ctx['double']"), nb.statuses, nb.values, nb.notes
"""

import ast
import atexit
import re
import sys
from contextlib import contextmanager
from dataclasses import dataclass, field

import IPython
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from jupyter_client.manager import KernelManager
from traitlets.config import Config

from flownb.calls.budget import kernel_budget
from flownb.recording.records import used

TIMEOUT = 120
NAMES_CELLS = IPython.version_info >= (8,)  # as "Cell In[2], line 4" in a traceback; IPython 7 gives a file's name


@dataclass
class Output:
    printed: str = ""
    displays: list = field(default_factory=list)  # each a MIME bundle, updates included
    error: str | None = None  # its type's name
    message: str = ""
    traceback: str = ""

    @property
    def html(self):
        return self.displays[-1]["text/html"]

    @property
    def text(self):
        return self.printed + "".join(bundle.get("text/plain", "") for bundle in self.displays[-1:])


def without_colour(lines):
    return re.sub(r"\x1b\[[0-9;]*m", "", "\n".join(lines))


def open_widgets():
    """All of this process's widgets. ipywidgets 7 and 8 keep them in different places."""
    from ipywidgets.widgets import widget

    return list((widget._instances if hasattr(widget, "_instances") else widget.Widget.widgets).values())


class Notebook:
    def run(self, *cells, id=None, deleted=()):
        for cell in cells:
            output = self.execute(cell, id, list(deleted))
            assert output.error is None, output.traceback or output.message
        return output

    def fails(self, cell, id=None):
        output = self.execute(cell, id, [])
        assert output.error is not None, f"The cell did not fail: {output.text}"
        return output

    def column(self, name):
        frame = "__import__('flownb.notebook').notebook.trail_frame()"
        return self.value(f"{frame}.set_index('step')[{name!r}].to_dict()")

    statuses = property(lambda self: self.column("status"))
    values = property(lambda self: self.column("value"))
    notes = property(lambda self: {step: note for step, note in self.column("note").items() if note})


class Shell(Notebook):
    def __init__(self, shell):
        self.shell = shell

    def execute(self, cell, id, deleted, flownb=None):
        """`flownb` is what the JupyterLab extension adds to the request."""
        shown = []
        self.shell._showtraceback = lambda kind, error, lines: shown.extend(lines)
        sent = {"cellId": id, "deletedCells": deleted, "flownb": flownb}
        self.shell.parent_header = {"metadata": sent, "content": {"code": cell}}  # where a kernel keeps its request
        with capture_output() as captured:
            result = self.shell.run_cell(cell, store_history=True, cell_id=id)
        error = result.error_before_exec or result.error_in_exec
        displays = [output.data for output in captured.outputs]
        printed = captured.stdout + captured.stderr
        return Output(printed, displays, error and type(error).__name__, str(error or ""), without_colour(shown))

    def value(self, expression):
        return eval(expression, self.shell.user_ns)


class Kernel(Notebook):
    def __init__(self, manager, client):
        self.manager = manager
        self.client = client

    def start(self, cell, id=None, deleted=(), metadata=None, **content):
        """Send a cell without waiting for it. Give the result to `finish`."""
        content = {"code": cell, "silent": False, "store_history": True, "stop_on_error": False, **content}
        metadata = {"cellId": id, "deletedCells": list(deleted)} if id or deleted else metadata or {}
        request = self.client.session.msg("execute_request", content, metadata=metadata)
        self.client.shell_channel.send(request)
        return request["header"]["msg_id"]

    def finish(self, request):
        output = Output()
        while True:
            message = self.client.get_iopub_msg(timeout=TIMEOUT)
            kind, content = message["msg_type"], message["content"]
            if message["parent_header"].get("msg_id") != request:
                continue
            if kind == "status" and content["execution_state"] == "idle":
                break
            if kind == "stream":
                output.printed += content["text"]
            elif kind in ("display_data", "update_display_data", "execute_result"):
                output.displays.append(content["data"])
        while (reply := self.client.get_shell_msg(timeout=TIMEOUT))["parent_header"]["msg_id"] != request:
            pass
        if (content := reply["content"])["status"] == "error":
            output.error, output.message = content["ename"], content["evalue"]
            output.traceback = without_colour(content["traceback"])
        return output

    def execute(self, cell, id, deleted):
        return self.finish(self.start(cell, id, deleted))

    def value(self, expression):
        """The value of an expression whose repr is a literal. Asking for it runs no cell."""
        asked = {"it": f"repr({expression})"}
        reply = self.client.execute("", silent=True, user_expressions=asked, reply=True, timeout=TIMEOUT)
        found = reply["content"]["user_expressions"]["it"]
        assert found["status"] == "ok", found
        return ast.literal_eval(ast.literal_eval(found["data"]["text/plain"]))


@contextmanager
def new_shell(load=True):
    main = sys.modules["__main__"]
    forget_the_kernel()
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    try:
        notebook = Shell(shell)
        if load:
            notebook.run("%load_ext flownb")
        yield notebook
    finally:
        atexit.unregister(shell.atexit_operations)  # or each shell would collect garbage once more at the end
        InteractiveShell.clear_instance()
        sys.modules["__main__"] = main
        forget_the_kernel()


@contextmanager
def new_kernel(python=sys.executable, **options):
    manager = KernelManager()
    manager.kernel_spec.argv[0] = str(python)
    manager.start_kernel(extra_arguments=["--HistoryManager.enabled=False"], **options)
    client = manager.client()
    client.start_channels()
    try:
        client.wait_for_ready(timeout=TIMEOUT)
        notebook = Kernel(manager, client)
        notebook.run("%load_ext flownb")
        yield notebook
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def forget_the_kernel():
    """A kernel has a process to itself."""
    kernel_budget.cap(None)
    kernel_budget.spent, used.stores = 0.0, None
