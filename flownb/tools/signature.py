"""A function's signature and docstring as a JSON schema, and as the check of a call's arguments."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Annotated, Any

import docstring_parser
from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from flownb.core.errors import ToolError, UsageError, describe, suggest
from flownb.core.reach import names_quoted
from flownb.core.stored import problems
from flownb.tools.arguments import by_schema
from flownb.tools.doubts import doubts
from flownb.tools.marks import SUPPLIED, plain_partial


class _Schema(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False  # it would repeat the name, in tokens that are paid for

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> dict[str, Any]:
        return {}  # a YAML request can still pass such a value, a DataFrame say, from the context


class Signature:
    def __init__(self, function: Callable[..., Any]) -> None:
        # A partial has bound some arguments. A model must neither see nor change them.
        function = plain_partial(function)
        bare = inspect.unwrap(function)
        inner, self._fixed = getattr(bare, "func", function), {*getattr(bare, "keywords", ())}
        docs = docstring_parser.parse(inspect.getdoc(inner) or "")
        self.description = (docs.description or "").strip()
        self._signature = inspect.signature(function)
        every = self._signature.parameters.values()
        self._open = any(parameter.kind is parameter.VAR_KEYWORD for parameter in every)
        named = [p for p in every if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL) and p.name not in self._fixed]
        self.supplied = [parameter.name for parameter in named if parameter.name in SUPPLIED]
        self._parameters = {parameter.name: parameter for parameter in named if parameter.name not in SUPPLIED}
        described = {parameter.arg_name: parameter.description for parameter in docs.params}
        try:
            # Fields are numbered, because a parameter may have a name that Pydantic keeps for itself.
            fields: dict[str, Any] = {
                f"p{number}": _field(parameter, inner, described.get(parameter.name))
                for number, parameter in enumerate(self._parameters.values())
            }
            self._model = create_model("Arguments", __config__=ConfigDict(arbitrary_types_allowed=True), **fields)
            self.schema: dict[str, Any] = self._model.model_json_schema(schema_generator=_Schema)
        except (NameError, PydanticUserError) as error:
            reason = describe(error).splitlines()[0]
            raise UsageError(f"The types of tool {inner.__name__!r} cannot be read. {reason}") from None
        del self.schema["title"]

    def bind(self, tool: str, written: Mapping[str, Any], place: Callable[[str | None], str]) -> dict[str, Any]:
        """The arguments as their declared types. `place` says where a parameter was written, to begin an error."""
        extra = {name: value for name, value in written.items() if name not in self._parameters}
        for name in extra:
            if not self._open or name in SUPPLIED or name in self._fixed:
                hint = suggest(name, self._parameters, "Its parameters")
                raise ToolError(f"{place(name)}Tool {tool!r} has no parameter {name!r}.{hint}")
        for name in self.schema.get("required", ()):
            if name not in written:
                raise ToolError(f"{place(None)}Tool {tool!r} needs the parameter {name!r}. Add it.")
        typed = by_schema(dict(written), self.schema, self.schema.get("$defs", {}))
        try:
            model = self._model.model_validate(typed)
        except ValidationError as error:
            name = str(error.errors()[0]["loc"][0])
            raise ToolError(f"{place(name)}Tool {tool!r} cannot take these arguments. {problems(error)}.") from None
        for number, name in enumerate(self._parameters):
            schema, value = self.schema["properties"].get(name), getattr(model, f"p{number}")
            for doubt in doubts(typed.get(name), value, schema, self.schema.get("$defs", {})):
                raise ToolError(f"{place(name)}Tool {tool!r} cannot take these arguments. {name}: {doubt}.")
        return {name: typed[name] for name in extra} | {
            name: getattr(model, f"p{number}")
            for number, (name, parameter) in enumerate(self._parameters.items())
            if name in written or isinstance(parameter.default, FieldInfo)
        }

    def call(self, function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        by_position = [p for p in self._signature.parameters.values() if p.kind is p.POSITIONAL_ONLY]
        return function(*[arguments.pop(p.name, p.default) for p in by_position], **arguments)


def _field(parameter: inspect.Parameter, function: Any, description: str | None) -> tuple[Any, Any]:
    declared: Any = Any
    if parameter.annotation is not parameter.empty:
        holder = type("Holder", (), {"__annotations__": {"it": parameter.annotation}})
        namespace = getattr(inspect.unwrap(function), "__globals__", {})
        declared = typing.get_type_hints(holder, namespace, namespace, include_extras=True)["it"]
    elif type(parameter.default) in (str, int, float, bool):
        declared = type(parameter.default)
    about = Field(alias=parameter.name, description=description) if description else Field(alias=parameter.name)
    return Annotated[declared, about], ... if parameter.default is parameter.empty else parameter.default


def signature_of(function: Callable[..., Any]) -> Signature:
    # In a notebook a quoted annotation may name a class that is defined again, so the cache is keyed by those classes.
    inner = inspect.unwrap(getattr(function, "func", function))
    quoted = (name for hint in getattr(inner, "__annotations__", {}).values() for name in names_quoted(hint))
    return _cached(function, frozenset(id(getattr(inner, "__globals__", {}).get(name)) for name in quoted))


@lru_cache(maxsize=256)
def _cached(function: Callable[..., Any], meanings: frozenset[int]) -> Signature:
    return Signature(function)
