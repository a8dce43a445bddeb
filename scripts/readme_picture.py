"""Regenerates docs/trail.png: `%flow show` in real JupyterLab, with the answers of the local model.

python scripts/local_model.py setup
python -m scripts.readme_picture
"""

import os
import tempfile
from contextlib import chdir
from pathlib import Path

from PIL import Image

from tests.support.lab import expect, serve_lab
from tests.support.real import ROOT, serve_local_model

PICTURE = ROOT / "docs/trail.png"
SETUP = """\
%load_ext flownb
from pydantic import BaseModel
from flownb import OpenAIProvider

class Order(BaseModel):
    item: str
    quantity: int

STOCK = {"watch": 5}
PRICE = 40
local = OpenAIProvider("SmolLM2-135M", price=(0, 0), params={"temperature": 0, "max_tokens": 60})

%flow use orders
%flow provider local
%flow input "Hello, I would like to order 3 watches, please."
"""
STEPS = (
    "%%flowstep understand --prompt --output Order\nWhich item is ordered, and what quantity? {{ input }}",
    "%%flowstep in_stock\norder = ctx['understand']\nSTOCK.get(order.item.lower(), 0) >= order.quantity",
    "%%flowstep thanks --prompt\nSay in one sentence: Thank you for your {{ understand.item }} order!",
    "%%flowstep total\nctx['understand'].quantity * PRICE",
    "%%flowstep backorder --when \"not ctx['in_stock']\"\nctx['understand']",
    "%%flowstep reply\nf\"{ctx['thanks']} That comes to ${ctx['total']}.\"",
)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, chdir(folder), serve_local_model(Path(folder)) as url:
        os.environ.update(OPENAI_BASE_URL=url, OPENAI_API_KEY="none")
        with serve_lab(Path(folder, "lab")) as lab:
            page = lab.open(SETUP, *STEPS, "%flow show", scale=2)
            page.width(1240, 3000)
            page.run_all()
            page.run(3, page.add("PRICE = 35"))  # the first replays its call, and the second makes steps stale
            panel = page.browser.locator(".fnb-panel")
            panel.locator(".fnb-steps label", has_text="understand").click()
            expect(panel.locator(".fnb-detail .fnb-name")).to_have_text("understand")
            panel.get_by_role("button", name="Calls").click()
            expect(panel.locator(".fnb-reply")).to_be_visible()
            expect(panel.get_by_role("button", name="Run 2 stale")).to_be_visible()
            page.browser.mouse.move(0, 0)
            page.screenshot(PICTURE, panel)
            lab.close_notebooks()
    Image.open(PICTURE).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(PICTURE, optimize=True)
    print(f"Wrote {PICTURE.relative_to(ROOT)}: {PICTURE.stat().st_size / 1000:.0f} KB.")


if __name__ == "__main__":
    main()
