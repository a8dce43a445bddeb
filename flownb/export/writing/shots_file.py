"""The file that ships a flow's shots beside its module. It is a labels file, which `Shots` reads like any other."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from flownb.core.system.secrets import redact
from flownb.evaluation.labels import VERSION
from flownb.export.refusal import ExportRefused
from flownb.export.writing.python_source import quoted
from flownb.sources.records import FlowSource, NotebookSource, StepSource
from flownb.values.text import digest

SHOTS_SUFFIX = ".shots.jsonl"


def with_shots_in_files(notebook: NotebookSource, module: Path) -> tuple[NotebookSource, dict[Path, str]]:
    """The notebook with each `--shots N` reading a file, and the text of each flow's file."""
    flows: dict[FlowSource, FlowSource] = {}
    files = {}
    for flow in notebook.flows:
        owner = module.stem if flow is notebook.flow else f"{module.stem}.{flow.variable}"
        path = module.with_name(owner + SHOTS_SUFFIX)
        steps = [_reading(step, path) if step.name in flow.shots else step for step in flow.steps]
        flows[flow] = replace(flow, steps=steps)
        if flow.shots:
            files[path] = _lines(flow.shots)
    return replace(notebook, flow=flows[notebook.flow], flows=list(flows.values())), files


def _reading(step: StepSource, path: Path) -> StepSource:
    code = f"Shots(Path(__file__).parent / {quoted(path.name)}, k={step.flags['shots']})"
    return replace(step, flags={**step.flags, "shots": code})


def _lines(shots: Mapping[str, Sequence[tuple[Any, Any]]]) -> str:
    labels = [{"step": step, "input": input, "right": right} for step, pairs in shots.items() for input, right in pairs]
    lines = ({"version": VERSION, **label, "replaces": [], "at": _checksum(label)} for label in labels)
    text = "".join(f"{json.dumps(line, ensure_ascii=False)}\n" for line in lines)
    if redact(text) != text:
        raise ExportRefused("An example holds a key, which the file of shots would hold too. Take it out.")
    return text.encode(errors="backslashreplace").decode()  # which writes half of a surrogate pair as JSON does


def _checksum(label: Mapping[str, Any]) -> str:
    """Stands in the place of a label's time, so that an export is repeatable and can tell an edited line."""
    return f"export {digest([label['step'], label['input'], label['right']])[:8]}"


def is_unedited_shots(text: str) -> bool:
    try:
        lines = [json.loads(line) for line in text.split("\n") if line.strip()]
        return all(line["at"] == _checksum(line) for line in lines)
    except (ValueError, LookupError, TypeError, RecursionError):
        return False
