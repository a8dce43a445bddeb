"""The tabs that show one step's value, calls, error, items, output and latest change."""

from __future__ import annotations

import re
from base64 import b64decode
from collections.abc import Callable
from itertools import groupby
from typing import Any

import ipywidgets
from IPython.core.getipython import get_ipython

from flownb.core.errors import describe, root_cause
from flownb.core.item_report import ItemReport
from flownb.core.trail import NOTHING, Entry
from flownb.display.calls import call_pages
from flownb.display.changes import change_pages, has_change
from flownb.display.html import shown
from flownb.display.lines import Line, Pages, paged
from flownb.display.style import badge, heading
from flownb.display.trail import step_heading, step_note
from flownb.display.values import TEXT, picture, value_pages
from flownb.notebook.draft import StepProgress
from flownb.notebook.step_output import Output
from flownb.notebook.tracebacks import traceback_text
from flownb.notebook.widgets.controls import Pager, box, html, on_change, painting, set_options, with_classes
from flownb.values.text import as_text, text_or_type
from flownb.versions import cell_name

# A tab's label, the objects that it shows, and the function of those that gives its pages.
Tab = tuple[str, tuple[Any, ...], Callable[..., Pages]]


class Detail:
    """Renders only the visible page of the open tab, and only when its contents have changed."""

    def __init__(self, *actions: Any) -> None:
        self._head, self._note, self._body = html("grow"), html(), html("body")
        self._tabs = with_classes(ipywidgets.ToggleButtons(), "tabs grow")
        self._down, self._across = Pager("page", self._paint_page), Pager("columns", self._paint_page)
        bar = box("bar tabbar", self._tabs, self._across.view, self._down.view)
        self.view = box("detail", box("bar", self._head, *actions), self._note, bar, self._body)
        self._offered: dict[str, Tab] = {}
        self._wanted: str | None = None
        self._step: str | None = None
        self._made_from: tuple[Any, ...] = ()
        self._compared: tuple[Any, Any, bool] = NOTHING, NOTHING, False
        self._pages = Pages(lambda *_: "")
        on_change(self._tabs, self._choose)

    def show(
        self, entry: Entry, previous: Any = NOTHING, progress: StepProgress | None = None, output: Output | None = None
    ) -> None:
        self._head.value = heading(entry.step, badge("running")) if progress else step_heading(entry)
        self._note.value = "" if progress or entry.status == "failed" else step_note(entry, 600)
        self._offered = _tabs_of(entry, progress)
        if output and not progress:
            self._offered["output"] = "Output", (output,), _output
        if not progress and self._has_change(previous, entry.value):
            self._offered["change"] = "Change", (previous, entry.value), change_pages
        if entry.step != self._step and entry.status == "failed":
            self._wanted = None
        self._step = entry.step
        self._paint_tab()

    def _has_change(self, previous: Any, value: Any) -> bool:
        if self._compared[0] is not previous or self._compared[1] is not value:
            both = previous is not NOTHING and value is not NOTHING
            self._compared = previous, value, both and has_change(previous, value)
        return self._compared[2]

    def _choose(self, tab: str) -> None:
        with painting():
            self._wanted = tab
            self._paint_tab()

    def _paint_tab(self) -> None:
        names = list(self._offered)
        name = self._wanted if self._wanted in names else names[0]
        set_options(self._tabs, [(tab[0], name) for name, tab in self._offered.items()], names.index(name))
        _, objects, make = self._offered[name]
        if list(map(id, (make, *objects))) == list(map(id, self._made_from)):
            return
        self._made_from, self._down.page, self._across.page = (make, *objects), 0, 0
        try:
            self._pages = make(*objects)
        except Exception as error:  # a user's object may do anything
            self._pages = _remark(f"This cannot be shown. {describe(error)}")
        self._paint_page()

    def _paint_page(self) -> None:
        self._down.show(self._pages.down)
        self._across.show(self._pages.across)
        self._body.value = self._pages.html(self._down.page, self._across.page)


def _tabs_of(entry: Entry, progress: StepProgress | None) -> dict[str, Tab]:
    if progress:
        return {"value": ("Value", (progress.text,), _stream)}
    tabs: dict[str, Tab] = {}
    if entry.value is not NOTHING:
        tabs["value"] = "Value", (entry.value,), value_pages
    if entry.error is not None or entry.status == "failed":
        tabs["error"] = "Error", (entry.error, entry.note if entry.status == "failed" else ""), _error
    if entry.items and entry.status in ("failed", "fallback"):
        tabs["items"] = "Items", (entry.items,), _items
    if not tabs:
        tabs["value"] = "Value", ("This step has stored no result.",), _remark
    if entry.calls:
        tabs["calls"] = f"Calls ({len(entry.calls):,})", (entry.calls,), call_pages
    if entry.earlier:
        tabs["rounds"] = f"Rounds ({entry.rounds})", (entry,), _rounds
    return tabs


def _items(report: ItemReport) -> Pages:
    lines = [Line(str(report), kind="dim")]
    lines += [Line(error, f"item {at}", "failed") for at, error in report.failed.items()]
    lines += [Line(f"fell back after {error}", f"item {at}") for at, error in report.fell_back.items()]
    if report.not_started:
        lines.append(Line("not started", f"from item {report.count - report.not_started}", "dim"))
    return paged(lines, "prose")


def _rounds(entry: Entry) -> Pages:
    def said(round: Entry) -> str:
        text = round.note if round.value is NOTHING else as_text(round.value, text_or_type)
        return text if round.goto is None else f"{text} → {round.goto}"

    ran = (round for round in (*entry.earlier, entry) if round.status != "skipped")
    return paged([Line(said(round), f"round {number}") for number, round in enumerate(ran, 1)], "prose")


def _remark(text: str) -> Pages:
    return paged([Line(text, kind="dim")], "prose")


def _stream(text: str) -> Pages:
    end = shown(text)[-TEXT:]
    return paged([Line(f"… {end}" if len(text) > TEXT else end)], "prose streaming")


def _output(output: Output) -> Pages:
    lines: list[Line] = []
    for printed, group in groupby(output, lambda piece: isinstance(piece, str)):
        pieces = list(group)
        lines += [Line("".join(map(str, pieces)).rstrip())] if printed else map(_displayed, pieces)
    return paged(lines)


def _displayed(data: Any) -> Line:
    image = data.get("image/png") or data.get("image/jpeg")
    return Line(picture(b64decode(image) if isinstance(image, str) else image) or data.get("text/plain", ""))


def _error(error: BaseException | None, note: str) -> Pages:
    lines = [Line(describe(error) if error is not None and not note else note, kind="failed")]
    if error is not None and root_cause(error).__traceback__:
        if note and describe(error) not in note:
            lines.append(Line("The traceback is that of an earlier row with the same cause.", kind="dim"))
        lines.append(Line(re.sub(r'File "(.+?)"(?=, line)', _as_cell, traceback_text(error).strip()), kind="trace"))
    return paged(lines)


def _as_cell(file: re.Match[str]) -> str:
    """Replaces the temporary file that a traceback names for a cell with "Cell In[3]"."""
    shell = get_ipython()
    name = cell_name(shell, file[1]) if shell else None
    return name or file[0]
