"""Turns what a step's `each`, `fold` or `choices` gave into a list."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from flownb.core.errors import WrongType
from flownb.core.running.left_out import note_left_out
from flownb.core.scope import Scope
from flownb.values.kinds import is_instance
from flownb.values.scientific import is_labelled
from flownb.values.tables import has_own_index, loaded
from flownb.values.text import as_text, text_or_type


def items_in(given: Any, option: str, scope: Scope) -> list[Any]:
    """A table gives its rows as dicts."""
    values = loaded(given)
    if values is None and scope.run.dry:
        scope.log.notes.append("a dry run gave it no items, so it did not run; pin the step that gives them")
        return []
    if isinstance(values, (str, bytes)) or not isinstance(values, Iterable):
        fix = " To split a text, use flownb.chunks(text, size)." if isinstance(values, str) else ""
        raise WrongType(f"`{option}` must give a list of items, but gave a {type(values).__name__}.{fix}")
    if is_instance(values, "pandas", "DataFrame"):
        if has_own_index(values):
            note_left_out(scope, f"the index of the table that `{option}` gave (keep it with reset_index())")
        values = values.to_dict("records")  # type: ignore[attr-defined]
    elif isinstance(values, (set, frozenset)):  # its own order differs from process to process
        values = sorted(values, key=lambda value: as_text(value, text_or_type))
    return list(values)


def items_for_prompt(given: Any, option: str, scope: Scope) -> list[Any]:
    """As `items_in`, for items that go straight to a model, where no code of the user's would trip over wrong ones.

    An index of names or ids stays with its rows, as it does in a template.
    """
    if is_instance(given, "pydantic", "BaseModel") and type(given).__iter__.__module__.startswith("pydantic."):
        fields = ", ".join(type(given).model_fields)
        raise WrongType(
            f"`{option}` must give a list of items, but gave a {type(given).__name__}. "
            f"Give one of its fields: {fields}."
        )
    # A Series of choices offers its values alone.
    tables = ("DataFrame", "Series") if option == "fold" else ("DataFrame",)
    if is_instance(given, "pandas", *tables) and is_labelled(given):
        table = given if given.ndim == 2 else given.to_frame("value" if given.name is None else given.name)
        table = table.reset_index(allow_duplicates=True)
        given = table.loc[:, ~table.columns.duplicated(keep="last")]
    return items_in(given, option, scope)
