"""Where a draft's labels are: in FLOW.labels.jsonl, beside the notebook."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from flownb.evaluation.labels import Labels

if TYPE_CHECKING:
    from flownb.notebook.draft import Draft


class LabelsBeside:
    def __init__(self, draft: Draft) -> None:
        notebook = Path(draft.workspace.cells.page.path or "").absolute()
        self._draft, self._folder = draft, notebook.parent if notebook.is_file() else Path.cwd()
        self._file: Labels | None = None

    @property
    def file(self) -> Labels:
        path = self._folder / f"{self._draft.name}.labels.jsonl"
        if self._file is None or self._file.path != path:  # the flow may be named late
            self._file = Labels(path)
        return self._file
