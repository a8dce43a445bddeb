"""An xlsx workbook's sheets, as lines of cells."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, time
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from zipfile import ZipFile

from python_calamine import CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from flownb.batch.files.header import Line, width
from flownb.core.errors import UsageError


@dataclass
class Sheet:
    cells: CalamineSheet
    skip_rows: int

    def lines(self, header: Line | None = None) -> Iterator[Line]:
        """A merged cell fills each of its rows. It fills other columns only below the header, and if that names them.

        So a title that is merged across the table stays one cell.
        """
        if self.cells.start is None:
            return
        last_of_header, names = header or (0, ())
        named = {at for at, name in enumerate(names) if width([name])}
        ahead = sorted(self.cells.merged_cell_ranges, reverse=True)
        merged: list[tuple[int, int, int, Any]] = []
        for number, row in enumerate(self.cells.iter_rows(preserve_errors=True, empty_as_none=True), 1):
            cells = [None] * self.cells.start[1] + [_value(cell) for cell in row]
            while ahead and ahead[-1][0][0] < number:
                (_, left), (bottom, right) = ahead.pop()
                if left < len(cells):
                    merged.append((bottom + 1, left, right, cells[left]))
            merged = [area for area in merged if number <= area[0]]
            if number <= self.skip_rows or not width(cells):
                continue
            for _, left, right, value in merged:
                for at in range(left, right + 1):
                    if at == left or (at in named and number > last_of_header):
                        cells[at] = value
            yield number, cells


def _value(cell: Any) -> Any:
    """Calamine gives every number as a float, and a time of midnight as a date."""
    if isinstance(cell, CellError):
        return cell.value
    if type(cell) is float and cell.is_integer() and abs(cell) < 2**53:
        return int(cell)
    return datetime.combine(cell, time()) if type(cell) is date else cell


def visible_sheets(book: CalamineWorkbook, skip_rows: int) -> Iterator[Sheet]:
    for sheet in book.sheets_metadata:
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible:
            yield Sheet(book.get_sheet_by_name(sheet.name, load_merged_cells=True), skip_rows)


def check_formulas(path: Path, name: str, skip_rows: int) -> None:
    """Refuse a formula that was never calculated. Calamine shows no formulas, so this reads the sheet's XML."""
    with ZipFile(path) as archive:
        book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        sheet = next(one for one in book.iterfind(".//{*}sheet") if one.get("name") == name)
        link = next(value for key, value in sheet.items() if key.endswith("}id"))
        target = next(one.attrib["Target"] for one in links if one.get("Id") == link)
        # XlsxWriter saves 0 for every formula, and marks the workbook to be calculated when it is opened.
        marked = any(one.get("fullCalcOnLoad") in ("1", "true") for one in book.iterfind("{*}calcPr"))
        unsaved = ("", "0") if marked else ("",)
        with archive.open(target[1:] if target.startswith("/") else f"xl/{target}") as file:
            rows = (one for _, one in ElementTree.iterparse(file) if one.tag.endswith("}row"))
            for count, row in enumerate(rows, 1):
                for cell in row.iterfind("{*}c") if int(row.get("r", count)) > skip_rows else ():
                    # A formula of the type "str" was calculated, and may have given empty text.
                    is_formula = cell.find("{*}f") is not None and cell.get("t") not in ("str", "inlineStr", "b")
                    if is_formula and cell.findtext("{*}v", "") in unsaved:
                        raise UsageError(
                            f"The cell {cell.get('r')} of the sheet {name!r} in {path} has a formula with no saved "
                            "value. Open the file in a spreadsheet program, recalculate it, and save it."
                        )
                row.clear()
