"""Tests against real programs: optional on a developer's machine, required in CI."""

import os
import socket
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
TOOLS = ROOT / ".tools"


def require(found, how_to_get_it):
    """Give `found` back. Without it, skip the test with the instruction, or fail it in CI."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(how_to_get_it)
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
