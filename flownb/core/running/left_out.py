"""Notes on a part of a value that flownb could not pass on. A batch's summary counts them."""

from __future__ import annotations

from typing import Any

from flownb.core.scope import Scope
from flownb.values.tables import loses_an_index

LEFT_OUT = "left out: "


def note_left_out(scope: Scope, what: str) -> None:
    scope.log.notes.append(LEFT_OUT + what)


def note_lost_index(scope: Scope, value: Any, source: str) -> None:
    if loses_an_index(value):
        advice = "name it with rename_axis(), or drop it with reset_index(drop=True)"
        note_left_out(scope, f"the unnamed index of a table in {source} ({advice})")
