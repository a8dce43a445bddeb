"""The two sources of facts about the page: what the front end sends with a request, and the notebook's saved file."""

from __future__ import annotations

import json
import os
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

# The version of the JupyterLab extension's messages. The server and the kernel may have different releases of flownb.
PROTOCOL = 1

# A notebook's cells from the top, each as its id, its kind and its text.
Listing = Sequence[Sequence[Any]]


class ExecuteRequest(NamedTuple):
    """The execute request that the kernel is handling."""

    code: str
    cell_id: str | None
    # The ids of the cells that were deleted since the last request.
    deleted: Collection[str]
    # Only flownb's extension sends the rest. `refresh` marks a request of the command "Run stale steps".
    path: str | None
    cells: Listing | None
    refresh: bool


def current_request(shell: Any) -> ExecuteRequest:
    """IPython passes only some of this to its hooks, so it is read from the kernel's message."""
    message = getattr(shell, "parent_header", None) or {}
    metadata = message.get("metadata") or {}
    extension = metadata.get("flownb") or {}
    page = extension if extension.get("version") == PROTOCOL else {}
    return ExecuteRequest(
        code=message.get("content", {}).get("code", ""),
        cell_id=metadata.get("cellId") or metadata.get("colab", {}).get("cell_id"),
        deleted=metadata.get("deletedCells") or (),
        path=page.get("path"),
        cells=page.get("cells"),
        refresh=bool(extension.get("refresh")),
    )


def saved_cells(path: str) -> Listing | None:
    """The cells in a notebook's file, as the same object until it is saved again. `None` if it cannot be read."""
    try:
        status = os.stat(path)
        return _read(path, status.st_mtime_ns, status.st_size)
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None


@lru_cache(maxsize=8)
def _read(path: str, *version: int) -> Listing:
    """The `version` is only part of the cache's key."""
    with open(path, encoding="utf-8") as file:
        cells = json.load(file)["cells"]
    return [(cell.get("id"), cell.get("cell_type", "code"), "".join(cell["source"])) for cell in cells]
