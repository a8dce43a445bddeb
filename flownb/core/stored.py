"""Converts results to JSON for effects and sessions, and validates JSON and results against a declared type."""

from __future__ import annotations

import json
from dataclasses import is_dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any, get_args, get_origin

from flownb.core.errors import InvalidInput, UsageError, WrongType, describe
from flownb.values.kinds import is_instance
from flownb.values.text import NotData, as_data, refuse, unfit_part
from flownb.values.types import has_annotations, is_typed_dict, matches, name_of

if TYPE_CHECKING:
    from pydantic import TypeAdapter, ValidationError


def to_stored(value: Any, owner: str) -> Any:
    """The value as JSON data. `owner` begins the error: "Step 'pay'"."""
    try:
        return as_data(value, _address_text)
    except (NotData, RecursionError) as error:
        raise WrongType(
            f"{owner} gave a value that cannot be stored as JSON: it holds {unfit_part(error)}. "
            "Return data: text, numbers, lists, dicts, dataclasses or Pydantic models."
        ) from None


def _address_text(part: Any) -> Any:
    """A URL, an email address or an IP address as its text, from which Pydantic rebuilds it."""
    is_address = is_instance(part, "pydantic", "AnyUrl", "NameEmail") or type(part).__module__ == "ipaddress"
    return str(part) if is_address else refuse(part)


def revive(data: Any, expected: Any, *, strict: bool = False) -> Any:
    """JSON data as the type that it was stored from. Raises WrongType if it does not fit."""
    from pydantic import ValidationError

    if expected is None or data is None:
        return data
    try:
        if getattr(expected, "__module__", "").startswith("pandas"):
            return expected(data)
        return adapter(expected).validate_json(json.dumps(data), strict=strict or None, by_name=True)
    except UsageError:
        raise
    except ValueError as error:
        reason = problems(error) if isinstance(error, ValidationError) else error
        raise WrongType(f"The stored value is not a valid {name_of(expected)}: {reason}") from None


def input_from(data: Any, expected: Any) -> Any:
    """An input that came as JSON, as the type that its flow takes."""
    from pydantic import ValidationError

    try:
        return adapter(expected).validate_json(json.dumps(data), by_name=True)
    except ValidationError as error:
        raise InvalidInput(f"The input is not a valid {name_of(expected)}: {problems(error)}") from None


def validated(value: Any, expected: Any, *, again: bool) -> Any:
    """A step's value as its declared `output`. With `again`, validators may have run, and must not change it twice."""
    from pydantic import ValidationError

    if value is None or (matches(value, expected) and (again or not has_annotations(expected))):
        return value
    try:
        return adapter(expected).validate_python(value)
    except ValidationError as error:
        raise WrongType(f"The result is not a valid {name_of(expected)}: {problems(error)}") from None


def adapter(expected: Any) -> TypeAdapter[Any]:
    """Pydantic's validator for a type. Building one takes a millisecond or so, hence the cache."""
    try:
        hash(expected)
    except TypeError:
        return _adapter.__wrapped__(expected, "")
    return _adapter(expected, repr(expected))  # unions and literals are equal in any order, but their schemas differ


@lru_cache(maxsize=256)
def _adapter(expected: Any, cache_key: str) -> TypeAdapter[Any]:
    from pydantic import BaseModel, ConfigDict, PydanticUserError, TypeAdapter

    cls = get_args(expected)[0] if get_origin(expected) is Annotated else expected
    # Pydantic refuses `config=` for a model, a dataclass or a TypedDict, which may have a config of its own.
    is_record = isinstance(cls, type) and (issubclass(cls, BaseModel) or is_dataclass(cls) or is_typed_dict(cls))
    try:
        return TypeAdapter(expected, config=None if is_record else ConfigDict(arbitrary_types_allowed=True))
    except PydanticUserError as error:
        raise UsageError(f"Pydantic cannot validate {name_of(expected)}. {describe(error).splitlines()[0]}") from None


def problems(error: ValidationError) -> str:
    """What is wrong with a value, in a line that a person or a model can act on."""
    found = []
    for problem in error.errors(include_url=False)[:10]:
        place = ".".join(map(str, problem["loc"]))
        found.append(f"{place}: {problem['msg']}" if place else problem["msg"])
    return "; ".join(found)
