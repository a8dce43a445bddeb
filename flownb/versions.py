"""What differs between the supported versions of pandas, IPython and ipywidgets, and between hosts."""

from __future__ import annotations

import os
from collections.abc import Mapping
from threading import current_thread, main_thread
from typing import Any


def copies_on_write() -> bool:
    """Whether a shallow copy of a table stays as it is when the table changes. In pandas 2, that is an option."""
    import pandas as pd

    return not pd.__version__.startswith("2.") or pd.get_option("mode.copy_on_write") is True


def notebook_path(namespace: Mapping[str, Any]) -> str | None:
    """The notebook's file, as JupyterLab or VS Code names it. Older kernels leave the former in the environment."""
    in_kernel = "get_ipython" in namespace and hasattr(namespace["get_ipython"](), "kernel")  # not in its subprocess
    inherited = os.environ.get("JPY_SESSION_NAME") if in_kernel else None
    return namespace.get("__session__") or namespace.get("__vsc_ipynb_file__") or inherited


def cell_name(shell: Any, filename: str) -> str | None:
    """Such as "Cell In[3]", for the file name that a cell's code was compiled under. IPython 7 does not keep it."""
    named = hasattr(shell.compile, "format_code_name") and shell.compile.format_code_name(filename)
    return " ".join(named) if named else None


def widget_bundle(widget: Any) -> dict[str, Any]:
    """What a front end needs to show a widget. Only ipywidgets 8 has a method that gives it."""
    view = {"version_major": 2, "version_minor": 0, "model_id": widget.model_id}
    return {"application/vnd.jupyter.widget-view+json": view}


def shows_updates_from_threads(shell: Any) -> bool:
    """Colab shows a widget's change only if a cell or a widget's callback made it."""
    return type(shell).__module__ != "google.colab._shell"


def receive_messages(shell: Any) -> None:
    """Have the kernel queue what the front end has sent while this cell runs. ipykernel 7 has a thread for that."""
    kernel = getattr(shell, "kernel", None)
    if kernel is not None and not getattr(kernel, "shell_channel_thread", None) and current_thread() is main_thread():
        kernel.shell_stream.flush()


def key_names(grouped: Any) -> list[Any]:
    """The names of the keys of a pandas `groupby` or `resample`, which no public attribute gives."""
    grouper = grouped._grouper if hasattr(grouped, "_grouper") else grouped.grouper  # noqa: SLF001 (renamed in 2.2)
    return list(grouper.names)
