"""Shows how a step's value differs from its previous one: field by field, cell by cell, and in text word by word."""

from __future__ import annotations

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import islice
from typing import Any

from flownb.core.formatting import clipped, first_difference
from flownb.core.trail import NOTHING
from flownb.display.html import Html, div, element, escape, shown
from flownb.display.lines import MOST_LINES, Line, Pages, paged
from flownb.display.previews import DEEPEST, brief, brief_repr, is_table, parts_of, size_of
from flownb.display.values import as_frame, leaf_text, picture
from flownb.values.equality import equal

_CHARACTERS = 4000  # a longer text is shown without the middle of its unchanged stretches
_LEAD = 200  # characters that are kept at each end of such a stretch
# A diff takes quadratic time, so texts with more words than this are compared by sentence.
_MOST_PIECES = 5000
_WORD, _SENTENCE = re.compile(r"\w+\s*|\W\s*"), re.compile(r"[^.\n]+[.\s]*|[.\n]+")
_CELLS = 500  # changed cells that are shown
_ROWS = 100  # rows that are compared, of tables whose labels differ
_AROUND = 16  # characters of unchanged text on each side of a change


def has_change(before: Any, after: Any) -> bool:
    """Whether the two values show any difference."""
    try:
        return not before.equals(after) if is_table(before) else any(_lines(before, after))
    except Exception:  # a user's object may raise anything, and the page of changes will show the error
        return True


def change_pages(before: Any, after: Any) -> Pages:
    return paged(_lines(before, after), "prose" if type(before) is type(after) is str else "tree")


def change_html(before: str, after: str) -> Html:
    """A text with its removed and added words marked, for an output that has no pages."""
    return div("boxed prose", element("pre", "text", *_marked(before, after)))


def change_text(before: Any, after: Any) -> str:
    """In one line: the fields that changed and, in a long text, only the words that did, with a few around them."""
    old, new = _fields(before), _fields(after)
    changes = []
    for path in new | old:
        removed, added = (leaf_text(side[path]) if path in side else "" for side in (old, new))
        if removed == added:
            continue
        change = f"{removed} → {added}"
        if removed and len(added) > 40:
            change = "".join(_around(*stretch) for stretch in _stretches(removed, added))
        changes.append(f"{path.removeprefix('.')}: {change}" if path else change)
    return "; ".join(changes) or f"{brief_repr(before)} → {brief_repr(after)}"


def _around(removed: str, added: str) -> str:
    if removed != added:
        return f"[{clipped(removed.strip(), _CHARACTERS)} → {clipped(added.strip(), _CHARACTERS)}] "
    return added if len(added) < 2 * _AROUND else f"{added[:_AROUND]}…{added[-_AROUND:]}"


def _lines(before: Any, after: Any) -> Iterator[Line]:
    pictures = picture(before), picture(after)
    if any(pictures):
        if pictures[0] != pictures[1]:
            yield Line(escape(_figure("before", pictures[0], before), _figure("after", pictures[1], after)))
    elif is_table(before) and type(before) is type(after) and _same_labels(before, after):
        yield from _cells(as_frame(before), as_frame(after))
    else:
        old, new = _fields(before), _fields(after)
        for path in new | old:
            yield from _changed(path.removeprefix("."), old.get(path, NOTHING), new.get(path, NOTHING))
        if MOST_LINES in (len(old), len(new)) or (is_table(after) and len(after) > _ROWS):
            yield Line(f"Only the first {MOST_LINES:,} fields, and {_ROWS} rows of a table, are compared.", kind="dim")


def _figure(caption: str, image: Html | None, value: Any) -> Html:
    return element("figure", "", div("dim", caption), image or brief(value))


def _changed(place: str, old: Any, new: Any) -> Iterator[Line]:
    removed, added = ("" if value is NOTHING else leaf_text(value) for value in (old, new))
    if removed == added and type(old) is not type(new):  # such as 1 and "1"
        removed, added = brief_repr(old), brief_repr(new)
    if removed != added and not (type(old) is type(new) and equal(old, new)):  # a repr may hold an address
        label = brief(place, 60) if place else ""
        if type(old) is type(new) is str or (removed and len(added) > 40):
            yield from (Line(html, label) for html in _marked(removed, added))
        else:
            yield Line(_replaced(clipped(removed, _CHARACTERS), clipped(added, _CHARACTERS)), label)


def _marked(before: str, after: str) -> Iterator[Html]:
    """One text with the removed and the added words marked, in parts that fit on a page."""
    is_long = max(len(before), len(after)) > _CHARACTERS
    part = ""
    for removed, added in _stretches(before, after):
        if len(part) > 2 * _CHARACTERS:
            yield Html(part)
            part = ""
        if removed != added:
            part += _replaced(_ends(removed, _CHARACTERS // 2), _ends(added, _CHARACTERS // 2))
        else:
            part += escape(_ends(added, _LEAD) if is_long else added)
    yield Html(part)


def _ends(text: str, length: int) -> str:
    return text if len(text) <= 2 * length else f"{text[:length]} … {text[-length:]}"


def _stretches(before: str, after: str) -> Iterator[tuple[str, str]]:
    """The two texts, whole, as pairs of matching stretches. The sides of a pair are equal where nothing changed."""
    before, after = shown(before), shown(after)
    start = _shared_words(before, after)
    end = _shared_words(before[start:][::-1], after[start:][::-1])
    if end:
        end -= 1  # a space belongs to the word before it
    old, new = _pieces(before[start : len(before) - end], after[start : len(after) - end])
    if start:
        yield before[:start], after[:start]
    for _, old_from, old_to, new_from, new_to in SequenceMatcher(None, old, new).get_opcodes():
        yield "".join(old[old_from:old_to]), "".join(new[new_from:new_to])
    if end:
        yield before[-end:], after[-end:]


def _shared_words(first: str, second: str) -> int:
    """The length of the start that two texts share, up to its last space."""
    return first.rfind(" ", 0, first_difference(first, second)) + 1


def _pieces(before: str, after: str) -> tuple[list[str], list[str]]:
    """Both texts, split into the smallest units that are few enough to compare."""
    for unit in (_WORD, _SENTENCE):
        old, new = ([found[0] for found in islice(unit.finditer(text), _MOST_PIECES)] for text in (before, after))
        if max(len(old), len(new)) < _MOST_PIECES:
            return old, new
    return [before], [after]


def _replaced(removed: str, added: str) -> Html:
    gap = " " if removed.endswith(" ") and added.endswith(" ") else ""
    marked = (("del", removed.removesuffix(gap)), ("ins", added.removesuffix(gap)))
    return escape(*(element(tag, "", text) for tag, text in marked if text), gap)


def _same_labels(before: Any, after: Any) -> bool:
    return all(old.equals(new) for old, new in zip(before.axes, after.axes, strict=True))


def _cells(before: Any, after: Any) -> Iterator[Line]:
    room = _CELLS
    for column in range(after.shape[1]):
        if before.iloc[:, column].equals(after.iloc[:, column]):
            continue
        name = brief(after.columns[column], 28)
        yield from _changed(f"{name}.dtype", before.dtypes.iloc[column], after.dtypes.iloc[column])
        old, new = before.iloc[:, column].astype(object), after.iloc[:, column].astype(object)
        pairs = zip(old.where(old.notna(), None), new.where(new.notna(), None), strict=True)
        rows = list(islice((row for row, pair in enumerate(pairs) if not equal(*pair)), room + 1))
        for row in rows[:room]:
            yield from _changed(f"{name}[{brief(after.index[row], 28)}]", old.iloc[row], new.iloc[row])
        if len(rows) > room:
            yield Line(f"Only the first {_CELLS} changes are shown.", kind="dim")
            return
        room -= len(rows)


def _fields(value: Any) -> dict[str, Any]:
    """The first leaves of a value, by their paths, such as `.items[0].name`."""
    return dict(islice(_leaves("", value, 0), MOST_LINES))


def _leaves(path: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
    if is_table(value):
        frame = as_frame(value)
        yield f"{path}.size", size_of(value)
        yield f"{path}.columns", brief(list(frame.columns), 400)
        for label, *cells in frame.iloc[:_ROWS, :_ROWS].itertuples(name=None):
            for column, cell in zip(frame.columns, cells, strict=False):
                yield f"{path}.{brief(column, 28)}[{brief(label, 28)}]", cell
        return
    parts = parts_of(value) if depth < DEEPEST else None
    if parts is None:
        yield path, value
        return
    for name, part in parts:
        yield from _leaves(f"{path}.{name}" if type(name) is str else f"{path}[{brief(name)}]", part, depth + 1)
