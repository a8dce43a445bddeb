"""The flows of a module that is named on the command line, and the options that go with running one."""

from __future__ import annotations

import argparse
import importlib.util
import json
import sys
import traceback
from pathlib import Path
from typing import Any

from flownb.core.errors import UsageError, describe, suggest
from flownb.flow import Flow, plan_of


def add_flow_arguments(parser: argparse.ArgumentParser, *, recording: str) -> None:
    """The module is the first argument. `recording` says what the command records by default."""
    parser.add_argument("module", metavar="MODULE.py", type=Path, help="a module with a flow, such as an export")
    parser.add_argument("--flow", metavar="NAME", help="which flow, if the module has several (default: its last)")
    parser.add_argument("--provider", metavar="SPEC", help="none, tools:yaml or openai:MODEL, in place of the flow's")
    parser.add_argument("--config", metavar="JSON", type=_config, help="an object whose keys overlay the flow's config")
    parser.add_argument("--until", metavar="STEP", help="stop after this step")
    parser.add_argument("--recording", metavar="PATH", help=f"where calls are recorded and replayed ({recording})")


def _config(text: str) -> dict[str, Any]:
    try:
        config = json.loads(text)
    except ValueError:
        config = None
    if not isinstance(config, dict):
        raise argparse.ArgumentTypeError("""it must be a JSON object, in quotes for the shell: '{"vip": true}'""")
    return config


def load_flows(path: Path) -> list[Flow]:
    """Import a file, and give the flows that it holds, in order."""
    if path.suffix != ".py" or not path.is_file():
        hint = " Export it first: flownb export NOTEBOOK.ipynb -o MODULE.py" if path.suffix == ".ipynb" else ""
        raise UsageError(f"{path} is not a Python file that exists.{hint}")
    # A module called `email.py` must not take the place of the standard one.
    name = f"flownb_module_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.resolve().parent))
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == spec.origin]
        place = f", line {lines[-1]}" if lines else ""
        raise UsageError(f"{path} cannot be imported{place}: {describe(error)}") from error
    flows = list(dict.fromkeys(value for value in vars(module).values() if isinstance(value, Flow)))
    if not flows:
        raise UsageError(f"{path} holds no Flow. Write one there, or export one with `%flow export`.")
    for flow in flows:
        plan_of(flow).loaded_from = path.resolve()
    return flows


def load_flow(path: Path, name: str | None) -> Flow:
    """The flow of that name, or else the last: an export puts the flows that are called before the one that calls."""
    flows = {flow.name: flow for flow in load_flows(path)}
    if name is None:
        return list(flows.values())[-1]
    if name not in flows:
        raise UsageError(f"{path} has no flow {name!r}.{suggest(name, flows, 'Its flows')}")
    return flows[name]
