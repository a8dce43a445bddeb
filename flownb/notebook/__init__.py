"""flownb in a notebook: the magics, staleness and what is shown."""

from typing import TYPE_CHECKING

from flownb.notebook.magics.magics import examples_frame, flowstep, trail_frame
from flownb.notebook.page import marks  # noqa: F401, which the JupyterLab extension calls

__all__ = ["TrailWidget", "examples_frame", "flowstep", "trail_frame"]

if TYPE_CHECKING:
    from flownb.notebook.widgets.trail_widget import TrailWidget
else:

    def __getattr__(name):
        """The widget is loaded on first use, so that `%load_ext flownb` does not import ipywidgets."""
        if name != "TrailWidget":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from flownb.notebook.widgets.trail_widget import TrailWidget

        return TrailWidget
