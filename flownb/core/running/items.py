"""Turns what a step's `each`, `fold` or `choices` gave into a list."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from flownb.core.errors import WrongType
from flownb.core.running.groups import groups_in, is_grouped
from flownb.core.running.left_out import note_left_out
from flownb.core.scope import Scope
from flownb.values.kinds import is_instance
from flownb.values.scientific import is_labelled
from flownb.values.tables import has_own_index, index_columns, loaded, with_index_columns
from flownb.values.text import as_text, text_or_type


def items_in(given: Any, option: str, scope: Scope) -> list[Any]:
    """A table gives its rows as dicts, and a `groupby` its keys with their rows."""
    values = loaded(given)
    if values is None and scope.run.dry:
        scope.log.notes.append("a dry run gave it no items, so it did not run; pin the step that gives them")
        return []
    if isinstance(values, (str, bytes)) or not isinstance(values, Iterable):
        fix = " To split a text, use flownb.chunks(text, size)." if isinstance(values, str) else ""
        raise WrongType(f"`{option}` must give a list of items, but gave a {type(values).__name__}.{fix}")
    if is_grouped(values):
        return groups_in(values)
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
    given = loaded(given)
    if is_instance(given, "pandas", "DataFrame", "Series") and is_labelled(given):
        if option == "choices" and given.ndim == 1:
            raise WrongType(
                "`choices` gave a Series with labels, so either its labels or its values could be meant. To offer "
                "the labels, give its .index, or its .to_dict() to show the values beside them. To offer the values, "
                "give its .tolist()."
            )
        given = _with_labels(given)
    return items_in(given, option, scope)


def _with_labels(given: Any) -> Any:
    """A frame with every level of the index as a column. An unnamed one is named as by `reset_index`."""
    table = given if given.ndim == 2 else given.to_frame("value" if given.name is None else given.name)
    levels = table.index.names
    defaults = ["index"] if len(levels) == 1 else [f"level_{level}" for level in range(len(levels))]
    names = [default if name is None else name for name, default in zip(levels, defaults, strict=True)]
    table = table.set_axis(table.index.set_names(names))
    return with_index_columns(table, index_columns(table, lambda: [table]))
