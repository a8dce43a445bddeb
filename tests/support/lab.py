"""Real JupyterLab on loopback, in a real browser. With `pytest --front-end=notebook` it is Notebook 7.

def test_it(lab, server):
    page = lab.open("%load_ext flownb", "%%flowstep one\\n1")    # a new notebook, with a kernel of its own
    page.run_all()                                                # or page.run(1); both wait, unless wait=False
    expect(page.output(1)).to_contain_text("one")                 # `expect` is this module's: it is patient
    page.edit(1, "..."), page.add("..."), page.move(2, 1), page.delete(1), page.save(), page.restart(), page.reopen()
    page.theme("dark"), page.width(800), page.screenshot("/tmp/one.png", page.output(1))
    page.browser                                                  # Playwright's Page

The kernel works in the test's own folder, with the test's OPENAI_* and FLOWNB_* variables as they are at `open`.
"""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import nbformat
from playwright.sync_api import expect, sync_playwright

from tests.support.real import free_port, require

TIMEOUT = 120
expect.set_options(timeout=60_000)

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
SETTINGS = {
    "notebook-extension/tracker": {"windowingMode": "none"},  # so that cells out of sight are in the page too
    "docmanager-extension/plugin": {"autosave": False},
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
}
PANEL = "window.jupyterapp?.shell.currentWidget"


class Page:
    """One notebook in a browser tab. Cells are named by position."""

    def __init__(self, lab, browser, name):
        self.lab, self.browser, self.name = lab, browser, name
        self.path = lab.root / name

    def load(self):
        route = "notebooks" if self.lab.front_end == "notebook" else f"lab/workspaces/{secrets.token_hex(4)}/tree"
        self.browser.goto(f"{self.lab.url}/{route}/{self.name}?token={self.lab.token}")
        self._wait_for_kernel()
        self.browser.evaluate("async () => { await jupyterapp.restored; jupyterapp.shell.collapseLeft() }")

    def reload(self):
        """Load the page again, with its kernel and its layout."""
        workspace = self.browser.url.partition("/workspaces/")[2].partition("/")[0]
        views = self.browser.locator(".jp-LinkedOutputView").count()
        while views and "cloned-outputs" not in str(self.lab.request("GET", f"/lab/api/workspaces/{workspace}")):
            self.browser.wait_for_timeout(100)  # the layout is saved a moment after it changes
        self.browser.reload()
        self.browser.wait_for_function("window.jupyterapp")
        self.browser.evaluate("async () => { await jupyterapp.restored }")
        self.command("docmanager:open", path=self.name)
        self._wait_for_kernel()

    def _wait_for_kernel(self):
        kernel = f"{PANEL}?.sessionContext?.session?.kernel"
        self.browser.wait_for_function(f"{kernel}?.connectionStatus == 'connected' && {kernel}.status == 'idle'")

    def command(self, name, *, wait=True, **arguments):
        script = f"async ([name, args]) => {{ {'await' * wait} jupyterapp.commands.execute(name, args) }}"
        self.browser.evaluate(script, [name, arguments])

    def cell(self, at):
        return self.browser.locator(".jp-Notebook .jp-Cell").nth(at)

    def output(self, at):
        return self.cell(at).locator(".jp-Cell-outputArea")

    def select(self, at):
        self.browser.evaluate(
            f"at => {{ const all = {PANEL}.content; all.deselectAll(); all.activeCellIndex = at }}", at
        )

    def run(self, *positions, wait=True):
        for at in positions:
            self.select(at)
            self.command("notebook:run-cell", wait=wait)

    def run_all(self, *, wait=True):
        self.command("notebook:run-all-cells", wait=wait)

    def edit(self, at, source):
        script = f"([at, source]) => {PANEL}.model.cells.get(at).sharedModel.setSource(source)"
        self.browser.evaluate(script, [at, source])

    def add(self, source):
        """Put a cell at the end, and give its position."""
        model = f"{PANEL}.model.sharedModel"
        cell = {"cell_type": "code", "source": source, "metadata": {"trusted": True}}
        return self.browser.evaluate(f"cell => {{ {model}.addCell(cell); return {model}.cells.length - 1 }}", cell)

    def move(self, at, to):
        self.browser.evaluate(f"([at, to]) => {PANEL}.content.moveCell(at, to)", [at, to])

    def delete(self, at):
        # JupyterLab undoes edits that came in quick succession as one, so an undo might take back a move too.
        self.browser.evaluate(f"() => {PANEL}.model.sharedModel.clearUndoHistory()")
        self.select(at)
        self.command("notebook:delete-cell")

    def save(self):
        """Give the notebook as it now is on disk."""
        self.browser.evaluate(f"async () => {{ await {PANEL}.context.save() }}")
        return nbformat.read(self.path, 4)

    def interrupt(self):
        self.command("notebook:interrupt-kernel")

    def restart(self):
        self.browser.evaluate(f"async () => {{ await {PANEL}.sessionContext.restartKernel() }}")
        self._wait_for_kernel()

    def reopen(self):
        """Save, end the kernel, and load the notebook again with a new one."""
        self.save()
        self.browser.goto("about:blank")
        self.lab.end_kernels()
        self.load()

    def theme(self, name):
        """Either "light" or "dark"."""
        self.command("apputils:change-theme", theme=f"JupyterLab {name.title()}")
        expect(self.browser.locator("body")).to_have_attribute("data-jp-theme-name", f"JupyterLab {name.title()}")
        expect(self.browser.locator("#jupyterlab-splash")).to_have_count(0)

    def width(self, pixels, height=1000):
        self.browser.set_viewport_size({"width": pixels, "height": height})
        self.browser.wait_for_function(f"Math.abs({PANEL}.node.offsetWidth - {pixels}) < 120")

    def screenshot(self, path, part=None):
        """Of a locator, such as `output(3)`, or of the whole window. Make the window tall enough with `width`."""
        (part or self.browser).screenshot(path=str(path))


class Lab:
    def __init__(self, folder, port, token, chromium, front_end):
        self.front_end = front_end
        self.folder, self.port, self.token, self.chromium = folder, port, token, chromium
        self.root, self.url = folder / "notebooks", f"http://127.0.0.1:{port}"
        self.contexts = []

    def open(self, *sources, scale=1):
        name = f"notebook-{secrets.token_hex(3)}.ipynb"
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source) for source in sources])
        notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
        nbformat.write(notebook, self.root / name)
        return self.open_file(name, scale=scale)

    def open_file(self, name, *, scale=1):
        """A notebook that is already under `root`, in a browser tab of its own."""
        self._describe_kernel()
        context = self.chromium.new_context(viewport={"width": 1400, "height": 1000}, device_scale_factor=scale)
        context.set_default_timeout(TIMEOUT * 1000)
        self.contexts.append(context)
        page = Page(self, context.new_page(), name)
        page.load()
        return page

    def _describe_kernel(self):
        """The server outlives a test, so the test's folder and settings reach the kernel through its spec."""
        launch = (
            f"import os, runpy; os.chdir({os.getcwd()!r}); runpy.run_module('ipykernel_launcher', None, '__main__')"
        )
        spec = {
            "argv": [sys.executable, "-c", launch, "-f", "{connection_file}", "--HistoryManager.enabled=False"],
            "env": {name: value for name, value in os.environ.items() if name.startswith(("OPENAI_", "FLOWNB_"))},
            "display_name": "Python 3",
            "language": "python",
        }
        write_json(self.folder / "data/kernels/python3/kernel.json", spec)

    def request(self, method, path):
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT)) as connection:
            connection.request(method, path, headers={"Authorization": f"token {self.token}"})
            return json.loads(connection.getresponse().read() or "null")

    def end_kernels(self):
        for session in self.request("GET", "/api/sessions"):
            self.request("DELETE", f"/api/sessions/{session['id']}")

    def close_notebooks(self):
        while self.contexts:
            self.contexts.pop().close()
        self.end_kernels()
        (self.folder / "settings/@jupyterlab/apputils-extension/themes.jupyterlab-settings").unlink(missing_ok=True)


def write_json(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(data))


@contextmanager
def serve_lab(folder, front_end="jupyterlab"):
    """JupyterLab with none of the developer's settings, and a browser. The server's files go in `folder`."""
    program = require(shutil.which("chromium"), "This test needs a browser: run `apt-get install chromium`.")
    # A streamed text that ends as a secret begins is held back, so the token begins as no test's text ends.
    folder, port, token = Path(folder), free_port(), f"_{secrets.token_hex(16)}"
    (folder / "notebooks").mkdir(parents=True)
    for plugin, values in SETTINGS.items():
        write_json(folder / f"settings/@jupyterlab/{plugin}.jupyterlab-settings", values)
    places = {
        "JUPYTER_CONFIG_DIR": "config",
        "JUPYTER_DATA_DIR": "data",
        "JUPYTER_PATH": "data",
        "JUPYTER_RUNTIME_DIR": "runtime",
        "JUPYTERLAB_SETTINGS_DIR": "settings",
        "JUPYTERLAB_WORKSPACES_DIR": "workspaces",
        "IPYTHONDIR": "ipython",
    }
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("OPENAI_", "FLOWNB_"))}
    environment = inherited | {name: str(folder / place) for name, place in places.items()} | {"JUPYTER_TOKEN": token}
    command = [
        *(sys.executable, "-m", front_end, "--no-browser", "--allow-root", "--ip=127.0.0.1", f"--port={port}"),
        "--ServerApp.port_retries=0",
        f"--ServerApp.root_dir={folder / 'notebooks'}",
        "--LabApp.expose_app_in_browser=True",
        "--JupyterNotebookApp.expose_app_in_browser=True",
        "--LabApp.news_url=None",
        "--LabApp.extension_manager=readonly",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    log = folder / "server.log"
    with (
        log.open("w") as output,
        subprocess.Popen(command, env=environment, stdout=output, stderr=subprocess.STDOUT) as process,
    ):
        try:
            with sync_playwright() as playwright:
                chromium = playwright.chromium.launch(executable_path=program, args=CHROMIUM_FLAGS)
                lab = Lab(folder, port, token, chromium, front_end)
                deadline = time.monotonic() + TIMEOUT
                while not is_up(lab):
                    assert process.poll() is None and time.monotonic() < deadline, log.read_text()[-2000:]
                    time.sleep(0.1)
                yield lab
        finally:
            process.terminate()  # it ends its kernels


def is_up(lab):
    try:
        return bool(lab.request("GET", "/api/status"))
    except OSError:
        return False
