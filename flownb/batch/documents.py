"""A folder or a glob of documents as a table: a row for each file, with its `path`."""

from __future__ import annotations

import glob
import os
from collections.abc import Sequence
from pathlib import Path

from flownb.core.errors import UsageError

# Windows hides these by an attribute rather than a dot. The last is Office's lock on an open document.
_HIDDEN = ("Thumbs.db", "desktop.ini", "~$")


def names_documents(data: object) -> bool:
    """Whether this is a folder, or a pattern that is not itself a file's name."""
    if not isinstance(data, (str, Path)):
        return False
    place = os.path.expanduser(data)
    return os.path.isdir(place) or (glob.escape(place) != place and not os.path.exists(place))


def documents_in(places: Sequence[str | Path], but: Path | None = None) -> list[str]:
    """The sorted paths of the files, at any depth. Hidden files are left out, as is the output file `but`."""
    found: set[str] = set()
    for place in map(os.path.expanduser, places):
        pattern = glob.escape(place) if os.path.exists(place) else place
        if os.path.isdir(place):
            pattern = os.path.join(pattern, "**")
        files = set(filter(_is_document, glob.iglob(pattern, recursive=True)))
        if not files:
            raise UsageError(f"{place!r:.200} has no files. Give a folder, or a pattern such as 'invoices/*.pdf'.")
        found |= files
    output = () if but is None else tuple(map(os.path.abspath, (str(but), f"{but}.partial", str(stopped_output(but)))))
    return sorted(path for path in found if os.path.abspath(path) not in output)


def stopped_output(output: Path) -> Path:
    """Where a stopped run writes if the output may hold better results."""
    return output.with_name(f"{output.stem}.stopped{output.suffix}")


def _is_document(path: str) -> bool:
    return os.path.isfile(path) and not os.path.basename(path).startswith(_HIDDEN)
