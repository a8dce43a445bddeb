"""flownb in a notebook: the magics, staleness and what is shown."""

from flownb.notebook.magics import flowstep, trail_frame

__all__ = ["flowstep", "trail_frame"]
