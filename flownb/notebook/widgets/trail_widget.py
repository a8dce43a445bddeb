"""TrailWidget: a flow's panel or a batch's."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from IPython.display import display

from flownb.batch.results.batch import Batch
from flownb.core.errors import UsageError
from flownb.core.trail import frame_of
from flownb.display.trail import TrailView
from flownb.flow import Flow, plan_of
from flownb.notebook.draft import Draft
from flownb.notebook.live_plan import LivePlan
from flownb.notebook.widgets.batch_panel import BatchPanel
from flownb.notebook.widgets.flow_panel import FlowPanel
from flownb.notebook.widgets.panel_widget import PanelWidget
from flownb.notebook.workspace import current_workspace

if TYPE_CHECKING:
    import pandas as pd


class TrailWidget(PanelWidget):
    """The live trail of a notebook's flow (by default the current one), or the rows of a batch with their trails."""

    def __init__(self, source: Flow | Batch | None = None, /) -> None:
        if source is None:
            source = current_workspace().current.flow
        if isinstance(source, Batch):
            self._source: Batch | Draft = source
            super().__init__(lambda _: BatchPanel(source))
        elif isinstance(source, Flow) and isinstance(plan := plan_of(source), LivePlan):
            self._source = plan.draft
            super().__init__(partial(FlowPanel, self._source))
        elif isinstance(source, Flow):
            raise UsageError(
                f"Flow {source.name!r} was made in plain Python, so it has no trail here. With the flow in a variable, "
                "`%flow use VARIABLE` brings it into the notebook."
            )
        else:
            raise UsageError(f"TrailWidget takes a notebook's flow or a Batch, not a {type(source).__name__}.")

    @property
    def frame(self) -> pd.DataFrame:
        """What the table shows, whole: a row for each step, or a batch's frame."""
        return self._source.frame if isinstance(self._source, Batch) else frame_of(self._source.shown().entries)


def show_panel(draft: Draft) -> None:
    if hasattr(draft.workspace.shell, "kernel"):
        display(TrailWidget(draft.flow))  # type: ignore[no-untyped-call]
    else:
        entries = draft.shown().entries
        print(TrailView(draft.name, entries, most_rows=len(entries)).bundle()["text/plain"])
