"""An xlsx workbook's sheets, as lines of cells."""

from __future__ import annotations

from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from openpyxl.cell.text import Text
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils.escape import unescape
from openpyxl.worksheet.cell_range import CellRange
from openpyxl.xml.constants import SHARED_STRINGS

from flownb.batch.files.header import TableLine, is_blank, width
from flownb.core.errors import UsageError

_NO_HEADER = TableLine(0, ())


class Book(ExcelReader):
    """openpyxl's streaming reader, with the merged cells and the check of formulas that it lacks."""

    def __init__(self, path: Path, skip_rows: int) -> None:
        super().__init__(BytesIO(path.read_bytes()), read_only=True, data_only=True)
        self.path, self.skip_rows = path, skip_rows
        self.merged: list[CellRange] = []
        self.read()

    def read_strings(self) -> None:
        """openpyxl's own method drops the escape from `_x005F_x0020_`, and the rest would be read as a space."""
        for part in self.package.Override:
            if part.ContentType == SHARED_STRINGS:
                texts = map(Text.from_tree, self._elements(part.PartName[1:], "si"))
                self.shared_strings = [text.content if text else "" for text in texts]

    def _elements(self, part: str, *tags: str) -> Iterator[Any]:
        with self.archive.open(part) as file:
            for _, element in ElementTree.iterparse(file):
                if element.tag.rpartition("}")[2] in tags:
                    yield element
                    element.clear()

    def scan(self, sheet: Any) -> None:
        """Find a sheet's merged cells, and refuse a formula with no value. openpyxl streams neither."""
        # XlsxWriter saves 0 for every formula, and marks the workbook to be calculated when it is opened.
        settings = self._elements(self.parser.workbook_part_name, "calcPr")
        unsaved = ("", "0") if any(tag.get("fullCalcOnLoad") in ("1", "true") for tag in settings) else ("",)
        part = next(link.target for listed, link in self.parser.find_sheets() if listed.name == sheet.title)
        for count, element in enumerate(self._elements(part, "row", "mergeCell"), 1):
            if element.tag.endswith("mergeCell"):
                self.merged.append(CellRange(element.get("ref")))
            elif float(element.get("r", count)) > self.skip_rows:
                for cell in element.iterfind("{*}c[{*}f]"):
                    # A formula of the type "str" was calculated, and may have given empty text.
                    if cell.get("t", "n") == "n" and cell.findtext("{*}v", "") in unsaved:
                        raise UsageError(
                            f"The cell {cell.get('r')} of the sheet {sheet.title!r} in {self.path} has a formula with "
                            "no saved value. Open the file in a spreadsheet program, recalculate it, and save it."
                        )

    def lines(self, sheet: Any, header: TableLine = _NO_HEADER) -> Iterator[TableLine]:
        """The lines that are not blank.

        A merged cell's value is repeated in each of its rows and, below the header, in each of its named columns.
        So a title that is merged across the sheet stays one cell.
        """
        sheet.reset_dimensions()  # some programs write wrong ones, which would hide rows
        named = {at for at, name in enumerate(header.cells) if not is_blank(name)}
        upcoming = sorted(self.merged, key=lambda area: -area.min_row)
        current: list[tuple[CellRange, Any]] = []
        for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
            cells = [_unescaped(cell) if isinstance(cell, str) and "_x" in cell else cell for cell in row]
            while upcoming and upcoming[-1].min_row <= number:
                area = upcoming.pop()
                current.append((area, cells[area.min_col - 1] if area.min_col <= len(cells) else None))
            current = [(area, value) for area, value in current if number <= area.max_row]
            if number <= self.skip_rows or not width(cells):
                continue
            for area, value in current:
                cells += [None] * (area.max_col - len(cells))
                for at in range(area.min_col - 1, area.max_col):
                    if at == area.min_col - 1 or (at in named and number > header.number):
                        cells[at] = value
            yield TableLine(number, cells)


def _unescaped(text: str) -> str:
    """An escape is a UTF-16 code unit, so an emoji takes two."""
    return unescape(text).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
