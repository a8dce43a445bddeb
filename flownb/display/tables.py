"""The one HTML table: of a trail's steps, a batch's rows, a DataFrame or a summary."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from flownb.display.html import Html, div, element

_WIDE = ("input", "value", "result")


def table(header: Sequence[str], rows: Iterable[Sequence[str]], classes: str = "", names: Sequence[str] = ()) -> Html:
    """With `names` for its columns, the style can tell them apart, and a panel can lay the table out as a grid."""
    kinds = [f"c-{name}" for name in names] or [""] * len(header)

    def row(tag: str, cells: Sequence[str]) -> Html:
        return element("tr", "", *(element(tag, kind, cell) for kind, cell in zip(kinds, cells, strict=True)))

    widths = " ".join("var(--wide)" if name in _WIDE else "max-content" for name in names)
    style = f"grid-template-columns:{widths}" if widths else ""
    parts = element("thead", "", row("th", header)), element("tbody", "", *(row("td", cells) for cells in rows))
    return div("scroll", element("table", classes, *parts, style=style))


def named_table(names: Sequence[str], rows: Iterable[Mapping[str, str]], classes: str = "", corner: str = "") -> Html:
    """Each row maps names of columns to cells. `corner` replaces the first column's heading."""
    cells = ([row.get(name, "") for name in names] for row in rows)
    return table([corner or names[0], *names[1:]], cells, classes, names)


def cell_text(text: str, classes: str = "") -> Html:
    """A cell's text. In a panel it is cut to the width of its column, and right-to-left text is cut at its own end."""
    return element("div", f"line {classes}", text, dir="auto")
