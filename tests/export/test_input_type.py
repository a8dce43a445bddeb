import json
import sys
from pathlib import Path

import nbformat
import pytest

from flownb.cli import main
from flownb.export.writing.stamps import stamped, unstamped

ORDER = "from dataclasses import dataclass\nfrom datetime import date\n@dataclass\nclass Order:\n    day: date\n"
EXAMPLE = "Order(date(2026, 1, 2))"
JSON = '{"day": "2030-05-06"}'


@pytest.mark.parametrize(
    ("made", "example", "read", "declared", "given"),
    [
        (ORDER, EXAMPLE, "ctx.input", "Order", JSON),
        (ORDER, f"[{EXAMPLE}]", "ctx.input[0]", "list[Order]", f"[{JSON}]"),
        (
            "import shop_types\nfrom datetime import date",
            f"shop_types.{EXAMPLE}",
            "ctx.input",
            "shop_types.Order",
            JSON,
        ),
    ],
)
def test_the_notebooks_input_type_validates_json(export, capsys, monkeypatch, made, example, read, declared, given):
    Path("shop_types.py").write_text(ORDER)
    monkeypatch.syspath_prepend(".")
    monkeypatch.delitem(sys.modules, "shop_types", raising=False)
    text = export(made, f"%flow input {example}", f"%%flowstep year\n{read}.day.year")
    assert f'Flow("flow", input_type={declared})' in text

    capsys.readouterr()
    assert main(["run", "out.py", "--input-json", given, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["result"] == 2030
    assert main(["run", "out.py", "--input-json", given.replace("05", "13")]) == 2


def test_a_module_comes_back_with_its_type_and_one_without_it_is_out_of_date(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    cells = ["%load_ext flownb", ORDER, f"%flow provider none\n%flow input {EXAMPLE}", "%%flowstep it\nctx.input"]
    nbformat.write(nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells))), "first.ipynb")
    assert main(["export", "first.ipynb", "-o", "out.py"]) == 0
    text = Path("out.py").read_text()
    assert main(["notebook", "out.py", "-o", "back.ipynb"]) == main(["export", "back.ipynb", "-o", "again.py"]) == 0
    assert Path("again.py").read_text() == text and "input_type=Order" in text

    for declared in ["", ", input_type=dict"]:
        Path("out.py").write_text(stamped(unstamped(text).rstrip().replace(", input_type=Order", declared) + "\n"))
        assert main(["export", "first.ipynb", "-o", "out.py", "--check"]) == 1
        assert main(["export", "first.ipynb", "-o", "out.py"]) == 0 and Path("out.py").read_text() == text
