"""Whether a result equals its expected value, which a table may hold as text for a number, a date, a list or a dict."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from numbers import Real
from typing import Any

from flownb.batch.results.target import Target, fields_in
from flownb.core.trail import NOTHING
from flownb.values.equality import equal
from flownb.values.text import as_data, text_or_type

_EMPTY: tuple[Any, ...] = (None, "", [], {})
UNREADABLE = (ValueError, TypeError, SyntaxError, ArithmeticError, RecursionError)
# A string or a number in a printed list, and the space after it if the next item follows with no comma.
_ITEM = re.compile(r"""("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[\w.]+)(\s+(?=[-'"\w]))?""")


def matches(result: Any, expected: Any) -> bool:
    """Whether the two are equal, as they are or after conversion to one type. A set matches its items in any order."""
    if equal(result, expected):
        return True
    match as_one_type(result, expected):
        case list(found), list(wanted):
            found = list(result) if isinstance(result, list | tuple | Set) else found  # these items keep their types
            if len(found) != len(wanted):
                return False
            if isinstance(result, Set) or isinstance(expected, Set):
                pairs = [[matches(item, other) for other in wanted] for item in found]
                return all(map(any, pairs)) and all(map(any, zip(*pairs, strict=True)))
            return all(map(matches, found, wanted))
        case dict(found), dict(wanted):
            if type(result) is type(expected) and not isinstance(result, Mapping):
                return False  # `equal` compared all the fields of these models, even those that their data leaves out
            found = found | {name: part for name, part in fields_in(result).items() if name in found}
            return found.keys() == wanted.keys() and all(matches(found[name], wanted[name]) for name in found)
        case pair:
            return pair is not None and bool(pair[0] == pair[1])


def is_nothing(value: Any) -> bool:
    """Whether a result is what an empty cell stands for."""
    return value is NOTHING or any(equal(value, empty) for empty in _EMPTY)


def expected_fields(expected: Any) -> Mapping[Any, Any]:
    """The fields of an expected dict or model, which may be written as text. Any other value has none."""
    if isinstance(expected, str) and expected.lstrip().startswith("{"):
        with suppress(*UNREADABLE):
            expected = parsed_if_text(expected)
    return {} if expected is NOTHING else fields_in(expected)


def expected_of(target: Target, columns: Mapping[Target, Sequence[Any]]) -> Sequence[Any] | None:
    """A target's expected values: its own column or, for a field, that field of the dicts expected of its step."""
    if target in columns or not target.fields:
        return columns.get(target)
    wholes = expected_of(Target(target.step, target.fields[:-1]), columns) or ()
    parts = [expected_fields(whole).get(target.fields[-1]) for whole in wholes]
    if all(part is None for part in parts):
        return None
    return [NOTHING if part is None else part for part in parts]


def is_unreadable(expected: Any) -> bool:
    """Whether a value is text that starts as a list or a dict, and cannot be read as one."""
    if not isinstance(expected, str) or not expected.startswith(("[", "{")):
        return False
    return as_one_type([], expected) is None and as_one_type({}, expected) is None


def as_one_type(result: Any, expected: Any) -> tuple[Any, Any] | None:
    """Converts the two values to the same type, or gives `None` if that is not possible."""
    if result is None or expected is None:
        return None
    try:
        if isinstance(result, date) or isinstance(expected, date):
            return _as_datetime(result), _as_datetime(expected)
        if isinstance(result, Decimal) or isinstance(expected, Decimal):
            return Decimal(str(result)), Decimal(str(expected))
        pair = as_data(result, text_or_type), as_data(expected, text_or_type)
        if isinstance(pair[0], str) != isinstance(pair[1], str):
            pair = parsed_if_text(pair[0]), parsed_if_text(pair[1])
    except UNREADABLE:
        return None
    return pair if type(pair[0]) is type(pair[1]) or all(isinstance(part, Real) for part in pair) else None


def _as_datetime(value: Any) -> datetime:
    if isinstance(value, date):
        return value if isinstance(value, datetime) else datetime.combine(value, time())
    return datetime.fromisoformat(value)


def parsed_if_text(data: Any) -> Any:
    """Reads JSON, and a list or a dict as pandas writes it to a CSV file."""
    if not isinstance(data, str):
        return data
    text = data.strip()
    try:
        return json.loads(text.lower() if text.lower() in ("true", "false") else text)
    except ValueError:
        if not text.startswith(("[", "(", "{")):
            raise
    # A NumPy array is written without commas, and Python would join its strings into one.
    with_commas = _ITEM.sub(lambda item: f"{item[1]}, " if item[2] else item[1], text)
    return as_data(ast.literal_eval(with_commas))
