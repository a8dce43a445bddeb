"""`flownb lab`: the tutorials, in JupyterLab."""

from __future__ import annotations

import argparse
import os
import shutil
from pathlib import Path
from typing import Any

from flownb.core.errors import UsageError
from flownb.core.system.extras import require

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel has them inside the package, and a clone beside it.
_PLACES = (_PACKAGE / "tutorials", _PACKAGE.parent / "notebooks")
_PATTERNS = ("[0-9]*.ipynb", "[0-9]*.jsonl")


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        "lab",
        help="open the tutorial notebooks in JupyterLab",
        description="Copy the tutorial notebooks to a folder, and open the first in JupyterLab. They need no key. "
        "A file that is there already stays as it is, so your changes are kept.",
        epilog="Example: flownb lab tutorials --port 8890 --no-browser",
        allow_abbrev=False,
    )
    parser.add_argument(
        "folder", metavar="FOLDER", nargs="?", type=Path, default="flownb-tutorials", help="default: %(default)s"
    )
    parser.add_argument("--port", type=int, help="for JupyterLab (default: its own choice)")
    parser.add_argument("--no-browser", action="store_true", help="print the address, and open no browser")
    parser.add_argument("--ip", metavar="ADDRESS", help="for JupyterLab to listen on (default: loopback)")
    parser.add_argument("--allow-root", action="store_true", help="let JupyterLab run as root, as in a container")
    parser.set_defaults(perform=perform)


def perform(options: argparse.Namespace) -> int:
    require("`flownb lab`", "lab", "jupyterlab")
    from jupyterlab.labapp import main

    first = copy_tutorials(options.folder)
    print(f"The tutorials are in {options.folder}.", flush=True)
    flags = [f"--{name}={value}" for name, value in (("port", options.port), ("ip", options.ip)) if value is not None]
    if options.no_browser:
        flags.append("--no-browser")
    if options.allow_root:
        flags.append("--allow-root")
    os.chdir(options.folder)
    # In this process, so that Ctrl-C and the exit status are JupyterLab's own.
    main([first, *flags])  # type: ignore[no-untyped-call]
    return 0


def copy_tutorials(folder: Path) -> str:
    """Returns the file name of the first tutorial."""
    files = sorted(file for place in _PLACES for pattern in _PATTERNS for file in place.glob(pattern))
    if not files:
        raise UsageError('This copy of flownb has no tutorials. Install it from a clone: pip install ".[lab]".')
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for file in files:
            if not (folder / file.name).exists():
                shutil.copyfile(file, folder / file.name)
    except OSError as error:
        raise UsageError(
            f"The tutorials cannot be copied to {folder}: {error.strerror}. Name another folder."
        ) from None
    return files[0].name
