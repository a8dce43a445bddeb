"""The summary of a Dask DataFrame, from those that the workers make of its partitions."""

from __future__ import annotations

from dataclasses import astuple, replace

from flownb.batch.results.summary import _POSITIONS, Summary
from flownb.core.calls import Spend, total


class PartitionSummary(Summary):
    def join(self, later: PartitionSummary) -> None:
        """Add that of the next partition. Neither has effects."""
        for kind, new in later._groups.items():
            group = self._groups.setdefault(kind, replace(new, rows=0, positions=[]))
            group.positions = [*group.positions, *(self.rows + at for at in new.positions)][:_POSITIONS]
            group.rows += new.rows
            group.alike = group.alike and new.alike and new.first_error == group.first_error
        for what, first in later._first.items():
            self._compare(what, [first])
        self._varied |= later._varied
        self._fell_back += later._fell_back
        self._left_out += later._left_out
        self._failed_tools |= later._failed_tools
        self._rows_with_failed_tools += later._rows_with_failed_tools
        self._student_stopped += later._student_stopped
        self.rows, self.unfinished = self.rows + later.rows, self.unfinished + later.unfinished
        self.failed, self._shared = self.failed + later.failed, self._shared + later._shared
        self.usage = Spend(*map(total, zip(astuple(self.usage), astuple(later.usage), strict=True)))
