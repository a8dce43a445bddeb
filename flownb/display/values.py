"""A value as a table, a picture, a tree or text: its start for a cell, and all of it, in pages, for a panel."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Iterator, Sized
from io import BytesIO
from itertools import islice
from math import ceil
from typing import Any

from flownb.core.formatting import aligned, counted
from flownb.display.html import Html, div, escape, span
from flownb.display.lines import Fold, Line, Pages, lines_html, paged, truncated
from flownb.display.previews import DEEPEST, brief, is_table, is_text, parts_of, size_of
from flownb.display.tables import cell_text, table
from flownb.llm.files import media_type
from flownb.values.kinds import is_instance, kind_of

TEXT = 2000  # characters of a text that a cell shows
_ROWS, _COLUMNS, _CELL, _WIDE_CELL = 10, 12, 60, 300
# The characters that the cells of one page of a table share.
_PAGE = 40_000
_LONGEST_REPR, _LARGEST_PICTURE = 100_000, 5_000_000


def preview(value: Any) -> tuple[Html, str]:
    """As HTML and as plain text."""
    try:
        if is_table(value):
            return _first_rows(value, _CELL)
        lines = _first_lines(value)
    except Exception:  # a user's object may do anything
        lines = [Line(brief(value))]
    plain = aligned([[line.label, line.text] for line in lines if line.label])
    plain += [f"({line.text})" if line.kind == "dim" else line.text for line in lines if not line.label]
    return lines_html(lines, "tree boxed"), "\n".join(plain)


def value_pages(value: Any) -> Pages:
    if is_table(value):
        frame = as_frame(value)

        def page(down: int, across: int) -> Html:
            part = frame.iloc[down * _ROWS : (down + 1) * _ROWS, across * _COLUMNS : (across + 1) * _COLUMNS]
            return _table(part, size_of(frame), _PAGE // (part.size or 1))[0]

        return Pages(page, ceil(frame.shape[0] / _ROWS), ceil(frame.shape[1] / _COLUMNS))
    if found := picture(value):
        return Pages(lambda *_: found)
    return paged(_tree("", value, (), ()), "prose" if type(value) is str and value else "tree")


def tables_in(value: Any) -> Html:
    """The first rows of a table, or of the tables among a value's parts, such as a group's `rows`."""
    parts = [value] if is_table(value) else [part for _, part in islice(parts_of(value) or (), _COLUMNS)]
    return escape(*(_first_rows(part, _WIDE_CELL)[0] for part in parts if is_table(part)))


def _first_rows(value: Any, longest: int) -> tuple[Html, str]:
    frame = as_frame(value)
    part = frame.iloc[:_ROWS, :_COLUMNS]
    remark = size_of(frame)
    if part.shape != frame.shape:
        remark += f"; showing {size_of(part)}, the rest left out"
    return _table(part, remark, longest)


def as_frame(value: Any) -> Any:
    return value.to_frame() if value.ndim == 1 else value


def _table(part: Any, remark: str, longest: int) -> tuple[Html, str]:
    header = [brief(part.index.name, _CELL) if part.index.name else "", *(brief(name, _CELL) for name in part.columns)]
    rows = [[brief(cell, longest) for cell in row] for row in part.itertuples(name=None)]
    html = table(header, ([cell_text(cell) for cell in row] for row in rows), "frame")
    return escape(html, div("dim", remark)), "\n".join([*aligned([header, *rows]), f"({remark})"])


def picture(value: Any) -> Html | None:
    """An image of the value, if it is a figure, an image or an image's bytes."""
    data = value
    if is_instance(value, "matplotlib.figure", "Figure"):
        buffer = BytesIO()
        value.savefig(buffer, format="png", bbox_inches="tight")
        data = buffer.getvalue()
    elif is_instance(value, "IPython.core.display", "Image"):
        data = value.data
    elif hasattr(type(value), "_repr_png_"):
        data = value._repr_png_()
    kind = media_type(data) if isinstance(data, bytes) else None
    if kind is None or not kind.startswith("image/"):
        return None
    if len(data) > _LARGEST_PICTURE:
        return div("dim", f"A picture of {len(data) / 1e6:.1f} MB. The panel shows up to 5 MB.")
    return Html(f'<img alt="The picture" src="data:{kind};base64,{b64encode(data).decode()}">')


def _first_lines(value: Any) -> list[Line]:
    parts = parts_of(value)
    if parts is None or len(brief(value, _CELL + 1)) <= _CELL:
        return list(truncated([Line(leaf_text(value, TEXT))], TEXT))
    rest = iter(parts)
    lines = [Line(brief(part, 300), brief(name, _CELL)) for name, part in islice(rest, _ROWS)]
    if more := sum(1 for _ in rest):
        lines.append(Line(f"{more:,} more left out", kind="dim"))
    return lines


def _tree(label: str, value: Any, under: tuple[Fold, ...], within: tuple[int, ...]) -> Iterator[Line]:
    """`within` holds the ids of the values that this one lies in, to stop at a cycle."""
    parts = None if id(value) in within or len(within) == DEEPEST else parts_of(value)
    if parts is None:
        yield Line(leaf_text(value), label, "" if type(value) is str else "literal", under)
        return
    if within:
        size = f" · {counted(len(value), 'item')}" if isinstance(value, Sized) else ""
        under = (*under, Fold(escape(span("key", label), span("dim", type(value).__name__, size))))
    for name, part in parts:
        yield from _tree(brief(name, _CELL), part, under, (*within, id(value)))


def leaf_text(value: Any, limit: int = _LONGEST_REPR) -> str:
    """A value that is not taken apart any further. Text is given whole, and quoted only if it is blank."""
    if is_text(value):
        return value if value.strip() else repr(value)
    if kind_of(type(value)).name == "array":
        return repr(value)  # with its line breaks
    return brief(value, limit)
