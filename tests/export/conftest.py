import runpy
from pathlib import Path

import pytest

collect_ignore = ["compatibility"]  # test_compatibility.py runs these as a user would


class Exporter:
    """Runs cells, exports the current flow to out.py, and gives what came of it."""

    def __init__(self, nb):
        self.nb = nb

    def __call__(self, *cells, flags=""):
        """The module's text."""
        self.report = self.nb.run(*cells, f"%flow export out.py {flags}").printed
        return Path("out.py").read_text()

    def refusal(self, *cells, flags=""):
        """Its message. No file may have been written."""
        for cell in cells:
            self.nb.run(cell)
        before = {path: path.read_bytes() for path in Path().glob("*out.*")}
        output = self.nb.fails(f"%flow export out.py {flags}")
        assert output.error == "ExportRefused", output.traceback
        assert {path: path.read_bytes() for path in Path().glob("*out.*")} == before
        return output.message

    def results(self, input=None, flow="flow", **options):
        """What the module gives in this process."""
        return dict(runpy.run_path("out.py")[flow].run(input, **options).results)


@pytest.fixture
def export(nb):
    return Exporter(nb)
