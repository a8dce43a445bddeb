"""The stand-ins of the exported steps, as one YAML text."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Collection, Sequence

from flownb.core.errors import TemplateError
from flownb.export.refusal import ExportRefused
from flownb.sources.records import Cell
from flownb.tools.yaml_request import YamlRequest, read_stand_ins


def stand_ins_for(steps: Collection[str], cells: Sequence[tuple[Cell, str]]) -> tuple[str, dict[str, YamlRequest]]:
    """These steps' YAML with its comments, and the same as parsed requests. Later cells override earlier ones."""
    blocks: dict[str, str] = {}
    for _, text in cells:
        blocks |= _blocks(text)
    text = "".join(blocks[step] for step in steps if step in blocks)
    try:
        return text, read_stand_ins(text, {})
    except TemplateError as error:
        raise ExportRefused(
            f"The stand-ins of {' and '.join(str(cell) for cell, _ in cells)} cannot be joined into one text. {error} "
            "Write each under its step's name at the margin, without anchors in other steps."
        ) from None


def _blocks(text: str) -> dict[str, str]:
    steps = read_stand_ins(text, {})
    text = textwrap.dedent(text) if text.lstrip("\n")[:1].isspace() else text
    blocks = {}
    for step in steps:
        # The comments above the step's name, the name, and the indented lines below it.
        found = re.search(rf"""(?m)(?:^#.*\n)*^["']?{re.escape(step)}["']?\s*:.*(?:\n+(?:#.*\n)*[ \t].*)*""", text)
        blocks[step] = f"{found[0] if found else text}\n"
    return blocks
