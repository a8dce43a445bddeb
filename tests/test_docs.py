"""The examples in the README and the manual run as they stand, in order on each page."""

import re
import subprocess
import sys

import pytest

from tests.support.notebook import new_kernel
from tests.support.real import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page, *languages):
    blocks = re.findall(r"^```(.*)\n([\s\S]*?)\n```$", page.read_text(), re.MULTILINE)
    return [code for language, code in blocks if language in languages]


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page, "python", "ipython")], ids=lambda p: p.name)
def test_the_examples_run(page, server, tmp_path):
    if examples(page, "ipython"):
        with new_kernel() as kernel:
            kernel.run(*examples(page, "python", "ipython"))
    else:
        (tmp_path / "examples.py").write_text("\n\n".join(examples(page, "python")))
        done = subprocess.run([sys.executable, "examples.py"], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"^```[\s\S]*?^```$", "", page.read_text(), flags=re.MULTILINE)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], anchor
