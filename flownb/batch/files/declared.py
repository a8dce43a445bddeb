"""Checks `--columns` and `--explode` against what a flow declares, before any call is paid for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from flownb.batch.files.formats import Source, is_under
from flownb.batch.files.inputs import schema_of
from flownb.batch.files.selection import Selection, no_column
from flownb.batch.results.frames import OWN_TYPES, Layout
from flownb.core.errors import UsageError
from flownb.core.step import Step
from flownb.llm.actions import PromptAction

Schema = dict[str, Any]


def check_selection(selection: Selection, source: Source, steps: Sequence[Step]) -> None:
    layout = Layout(source.names, [step.name for step in steps])
    by_column = dict(zip(layout.names, steps, strict=True))
    plain = [*layout.kept, *OWN_TYPES]
    if source.is_csv and selection.explode in plain:
        raise UsageError(f"{selection.explode!r} holds no list to explode: a CSV's cells are text. Name a step.")
    for name in [*(selection.columns or ()), selection.explode]:
        if name is None or any(is_under(label, name) for label in plain):
            continue
        if step := by_column.get(name.partition(".")[0]):
            _check_fields(name, step, explode=selection.explode)
        elif not (selection.explode and any(is_under(selection.explode, label) for label in plain)):
            raise no_column(name, [*by_column, *plain])


def _check_fields(name: str, step: Step, explode: str | None) -> None:
    if (kind := _type_of(step)) is None:
        return  # only the results will show their fields
    schema = schema_of(kind, mode="serialization", by_alias=False)
    above, *path = name.split(".")
    forms = list(_forms(schema, schema))
    in_list = step.each is not None or _has_list(forms)
    for key in path:
        if any(_is_open(form) for form in forms):
            return
        fields = [field for form in forms for field in form.get("properties", {}).items()]
        forms = [form for field, part in fields if field == key for form in _forms(part, schema)]
        if not forms:
            raise no_column(name, [f"{above}.{field}" for field, _ in fields] or [above])
        if in_list and not is_under(explode or "", above):
            raise UsageError(f"{name!r} is inside a list. Add --explode {above}, or write the column {above!r} whole.")
        above += f".{key}"
        in_list = _has_list(forms)
    if name == explode and not in_list and all("type" in form for form in forms):
        raise UsageError(f"{name!r} holds no list to explode. Name a step or a field whose type is a list.")


def _type_of(step: Step) -> Any:
    """The type that the step's result is held to, if any. A fallback's result is not checked."""
    if step.fallbacks:
        return None
    if isinstance(step.action, PromptAction):
        if step.action.choices is not None:  # they may be any values
            return None
        return str if step.output is None else step.output
    return step.output if step.kind == "python" else None


def _forms(part: Schema, schema: Schema, seen: tuple[str, ...] = ()) -> Iterator[Schema]:
    """The alternatives of a JSON schema, and those of its items."""
    if reference := part.get("$ref"):
        if reference not in seen:
            yield from _forms(schema["$defs"][reference.rpartition("/")[2]], schema, (*seen, reference))
    elif alternatives := part.get("anyOf") or part.get("oneOf"):
        for alternative in alternatives:
            yield from _forms(alternative, schema, seen)
    else:
        yield part
        if part.get("type") == "array":
            yield from _forms(part.get("items", {}), schema, seen)


def _has_list(forms: list[Schema]) -> bool:
    return any(form.get("type") == "array" for form in forms)


def _is_open(form: Schema) -> bool:
    """Whether a value may have keys that the schema does not list."""
    return form.get("type", "object") == "object" and bool(form.get("additionalProperties", "properties" not in form))
