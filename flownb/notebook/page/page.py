"""The page: which cells the notebook shows, in what order, and with what text.

flownb's JupyterLab extension sends the page with every request. Without the extension, the page is the saved file, and
a cell that the file lacks goes last when it first runs. Flows, stand-ins and exports take their cells from here.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from flownb.notebook.page.cell_text import flow_named, step_named
from flownb.notebook.page.front_end import ExecuteRequest, Listing, saved_cells
from flownb.sources.records import Cell
from flownb.versions import notebook_path

DELETED = "was deleted"
REPLACED = "no longer defines it"
DEFAULT_FLOW = "flow"


@dataclass(eq=False)
class Place:
    """One cell as the page shows it, through all its edits. A `Cell`, in contrast, is one execution of it."""

    text: str
    # Its id as the front end sends it, and as the file has it. In VS Code they differ.
    id: str | None = None
    saved_id: str | None = None
    # Whether its position is known, because the extension or the file has listed it.
    listed: bool = False
    # Its last successful run, and any later ones. A run lists its cell, then those that a magic such as %%capture ran.
    runs: list[list[Cell]] = field(default_factory=list)
    # Why the page no longer shows the cell. The Place is kept, since a deletion can be undone.
    gone: str | None = None

    def reads_as(self, text: str) -> bool:
        return self.text == text or self.text.strip().splitlines() == text.strip().splitlines()

    @property
    def step_name(self) -> str | None:
        return step_named(self.text)

    @property
    def label(self) -> str:
        """Identifies a cell where no id does: its step's name, or else its whole text."""
        return f"%%flowstep {self.step_name}" if self.step_name else "\n".join(self.text.strip().splitlines())


class Page:
    def __init__(self, namespace: Mapping[str, Any], earlier: Collection[Cell], request: ExecuteRequest) -> None:
        """`earlier` are the cells that have run, up to the one that is loading flownb with this `request`."""
        self.places = [Place(cell.source, cell.id, runs=[[cell]]) for cell in earlier]
        # Goes up when cells are added, deleted, moved or edited.
        self.version = 0
        # Goes up when a cell's new run replaces its earlier runs.
        self.replacements = 0
        # Whether the extension sends the page.
        self.is_live = False
        # The saved file was found once, and has since gone or become another notebook's.
        self.lost_its_file = False
        self._namespace, self._earlier = namespace, set(self.places)
        self._runs = {run[0]: (place, run) for place in self.places for run in place.runs}
        self._running: Place | None = None
        self._listing: Listing | None = None
        self._name: str | None = None
        self._flows: tuple[int, dict[Place, str]] = (-1, {})
        self.receive(request)

    @property
    def path(self) -> str | None:
        """The kernel knows the path that the notebook had at its start, and the extension knows its name now."""
        at_start = notebook_path(self._namespace)
        return os.path.join(os.path.dirname(at_start or ""), self._name) if self._name else at_start

    @property
    def ids_are_saved(self) -> bool:
        """Whether the front end names cells as the file does."""
        return any(place.id and place.id == place.saved_id for place in self.places)

    @property
    def has_listing(self) -> bool:
        """Whether the extension or a saved file gives the order of the cells."""
        return self._listing is not None and not self.lost_its_file

    def place_of(self, cell: Cell) -> Place | None:
        return self._runs[cell][0] if cell in self._runs else None

    def with_id(self, id: str | None) -> Place | None:
        return next((place for place in self.places if id in (place.id, place.saved_id)), None) if id else None

    def absence(self, cell: Cell) -> str | None:
        """Why this run no longer counts, as the end of a sentence that starts "its cell". `None` if it does count."""
        if cell not in self._runs:
            return None
        place, run = self._runs[cell]
        return place.gone or (None if run in place.runs else REPLACED)

    def is_edited(self, cell: Cell) -> bool:
        """Whether the page shows other text than this run had."""
        if cell not in self._runs:
            return False
        place, run = self._runs[cell]
        return not place.reads_as(run[0].source)

    def positions(self) -> dict[Place | None, int]:
        return {place: at for at, place in enumerate(self.places)}

    def flow_above(self, cell: Cell) -> str | None:
        """The flow that is in use where a cell starts. `None` unless the extension has said where the cell is."""
        place = self.place_of(cell)
        if not self.is_live or place is None:
            return None
        if self._flows[0] != self.version:
            shown = [other for other in self.places if other.listed and not other.gone]
            self._flows = self.version, _flows_above(shown)
        return self._flows[1].get(place)

    def flow_of(self, cell: Cell) -> str | None:
        """The flow of a cell's steps. `None` without the extension, or if the cell has its own `%flow use`."""
        return None if flow_named(cell.source) else self.flow_above(cell)

    def flows_named(self) -> set[str | None]:
        return {flow_named(place.text) for place in self.places if not place.gone}

    def receive(self, request: ExecuteRequest) -> None:
        """Update the page from what the front end has sent."""
        if request.cells is not None:
            self.is_live, self.lost_its_file, self._name = True, False, os.path.basename(request.path or "")
            if request.cells != self._listing:
                self._adopt(request.cells)
        elif not self.is_live:
            self.read_file()
            for place in filter(None, map(self.with_id, request.deleted)):
                place.gone = DELETED
                self.version += 1

    def read_file(self) -> None:
        """Without the extension: read the notebook's file, if it has been saved since it was last read."""
        if self.is_live or (path := self.path) is None:
            return
        listing = saved_cells(path)
        if listing is None:  # it may only be half written
            self.lost_its_file = self._listing is not None and not os.path.exists(path)
        elif listing is not self._listing:
            self.lost_its_file = self._is_another_notebook(listing)
            if not self.lost_its_file:
                self._adopt(listing)

    def _is_another_notebook(self, listing: Listing) -> bool:
        """After a rename, a new notebook may take the old name. It has none of the ids that the old file had."""
        known = {place.saved_id or place.id for place in self.places if place.listed or place.id} - {None}
        had_ids = any(id for id, _, _ in self._listing or ())
        return had_ids and known.isdisjoint(id for id, _, _ in listing)

    def start(self, cell: Cell, request: ExecuteRequest) -> None:
        self.receive(request)
        place = self.with_id(cell.id) or self._saved_place_of(cell) or self._add(cell.source, after=None)
        if place.gone or not place.runs or place.text != cell.source:
            self.version += 1
        place.text, place.id, place.gone = cell.source, cell.id, None
        self._enter(cell, place)
        self._running = place

    def _saved_place_of(self, cell: Cell) -> Place | None:
        """Finds a running cell in the file, for a front end that does not send the file's ids."""
        if self.ids_are_saved:
            return None
        label = Place(cell.source).label
        found = [place for place in self.places if place.listed and not (place.id or place.gone)]
        found = [place for place in found if place.label == label]
        # Prefer a cell with the same text, and then a cell that has not run.
        return min(found, key=lambda place: (not place.reads_as(cell.source), bool(place.runs)), default=None)

    def include(self, cell: Cell) -> None:
        """Add a place for code that ran outside any known cell, such as a widget's callback."""
        if cell not in self._runs:
            self._enter(cell, self._add("", after=self._running))

    def _add(self, text: str, after: Place | None) -> Place:
        """Add a cell whose position is not known: after the given place, or else after the last that has run."""
        after = after or next((place for place in reversed(self.places) if place.runs), None)
        at = self.places.index(after) + 1 if after else 0
        self.places = [*self.places[:at], Place(text), *self.places[at:]]  # a new list, as other threads read it
        self.version += 1
        return self.places[at]

    def _enter(self, cell: Cell, place: Place) -> None:
        place.runs.append([cell])
        self._runs[cell] = place, place.runs[-1]

    def start_inside(self, cell: Cell, outer: Cell) -> None:
        """A magic such as %%capture runs a cell of its own."""
        self._runs[cell] = self._runs[outer]
        self._runs[cell][1].append(cell)

    def end(self, cell: Cell) -> None:
        if not cell.failed:
            self.replace_earlier_runs(cell)
        self._running = None

    def replace_earlier_runs(self, cell: Cell) -> None:
        """Forget a cell's earlier runs. Without an id they are kept, since this run may be that of a copy."""
        if (place := self.place_of(cell)) and place.id and len(place.runs) > 1:
            del place.runs[:-1]
            self.replacements += 1

    def _adopt(self, listing: Listing) -> None:
        """Make the page match a listing. A cell that has run and is not listed stays below its old neighbour."""
        is_current = self.is_live or self._listing is not None  # a file that is read for the first time may be old
        known, order = self._recognise(listing), dict[Place, int]()
        for at, (id, kind, text) in enumerate(listing):
            place = known.get(at) or Place(text)
            place.saved_id, place.listed = id, True
            if self.is_live and id:
                place.id = id
            if is_current or at not in known:
                place.text, place.gone = text, None if kind == "code" else "is no longer code"
            order[place] = at
        at = -1
        for place in self.places:
            if place in order:
                at = order[place]
            elif place.runs:
                order[place] = at
                if is_current and self._would_be_listed(place):
                    place.gone = DELETED
        self.places, self._listing = sorted(order, key=order.__getitem__), listing
        self.version += 1

    def _would_be_listed(self, place: Place) -> bool:
        """False for code from a console or a callback, which is on no page."""
        if place.listed or place.id or place in self._earlier:
            return True
        sends_ids = any(other.id for other in self.places)
        return bool(place.text) and not sends_ids

    def _recognise(self, listing: Listing) -> dict[int, Place]:
        """The known cell at each position of a listing.

        Cells are matched by the front end's id. The rest are matched by label and saved id together, then by label, and
        then by saved id.
        """
        by_id = {place.id: place for place in self.places if place.id}
        known = {at: by_id[id] for at, (id, _, _) in enumerate(listing) if id in by_id}
        unknown = {at: Place(text, saved_id=id) for at, (id, _, text) in enumerate(listing) if at not in known}
        if not unknown:
            return known
        for key in (attrgetter("label", "saved_id"), attrgetter("label"), attrgetter("saved_id")):
            matched, unmatched = set(known.values()), dict[object, list[Place]]()
            for place in self.places:
                if place.runs and place not in matched and key(place):
                    unmatched.setdefault(key(place), []).append(place)
            for at, listed in unknown.items():
                if at not in known and (candidates := unmatched.get(key(listed))):
                    known[at] = next((place for place in candidates if place.reads_as(listed.text)), candidates[0])
                    candidates.remove(known[at])
        return known


def _flows_above(places: list[Place]) -> dict[Place, str]:
    """The flow in use at each cell. Cells above the first `%flow use` belong to it too, unless they have steps."""
    first = next((place for place in places if flow_named(place.text) or _defines_a_step(place)), None)
    name = flow_named(first.text if first else "") or DEFAULT_FLOW
    flows = {}
    for place in places:
        flows[place] = name
        name = flow_named(place.text) or name
    return flows


def _defines_a_step(place: Place) -> bool:
    return place.step_name is not None or "@flowstep" in place.text
