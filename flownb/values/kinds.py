"""The table of kinds of value: what each is made of, and how it is rebuilt, copied, shown and turned into JSON.

`kind_of(cls)` gives a class's row. Copies, keys, fingerprints, previews, and the export's snapshots and literals all
look a value up here, so a new type of data needs one new row.
"""

from __future__ import annotations

import dataclasses
import sys
from base64 import b64decode, b64encode
from collections.abc import Callable
from functools import cached_property, lru_cache
from operator import attrgetter, methodcaller
from typing import Any, Literal, NamedTuple

from flownb.values import scientific

# Types that cannot hold text, and so cannot hold an API key.
WORDLESS = frozenset({int, float, bool, type(None)})
# Types that are immutable and have no parts.
ATOMS = WORDLESS | {str, bytes}


class Kind(NamedTuple):
    name: str
    # Each as "module:Name", separated by spaces, so that the table imports no library.
    classes: str = ""
    # All that a value holds, in simpler values: a dict of named parts, a list, or a scalar.
    parts: Callable[[Any], Any] | None = None
    # `rebuild(cls, parts, **settings)`. It skips the user's constructors and validators, which have already run.
    rebuild: Callable[..., Any] | None = None
    # One step towards JSON's types, which may lose what a reader does not need. Stored keys depend on it: to
    # change it, put the present form in `text.KEY_FORMS`.
    data: Callable[[Any], Any] | None = None
    # Extra arguments for `rebuild` that equality ignores, such as a deque's `maxlen`.
    settings: Callable[[Any], dict[str, Any]] = lambda value: {}
    # How `copies.py` copies it. With None, the value is immutable or is shared among its readers.
    copying: Literal["items", "shallow", "tuple", "attributes", "table", "array"] | None = None
    # The brackets in which Python writes its items.
    brackets: str = ""
    # What a fingerprint reads. With None, it reads what the value pickles as. Stored keys depend on it.
    state: Callable[[Any], Any] | None = None


def is_subclass(cls: type, module: str, *names: str) -> bool:
    """`issubclass` for a library's classes, without importing the library. False if the library is not loaded."""
    library = sys.modules.get(module)
    return library is not None and issubclass(cls, tuple(getattr(library, name, ()) for name in names))


def is_instance(value: object, module: str, *names: str) -> bool:
    return is_subclass(type(value), module, *names)


def is_table_or_array(cls: type) -> bool:
    return kind_of(cls).name in ("table", "array")


def fields_of(value: Any) -> dict[str, Any] | None:
    """The public fields of a Pydantic model, a dataclass or a named tuple, and `None` for any other value."""
    kind = kind_of(type(value))
    if kind is MODEL:
        return _model_fields(value)
    return kind.parts(value) if kind.parts and kind in (DATACLASS, NAMED_TUPLE) else None


def state_of(value: Any) -> dict[str, Any]:
    """An object's attributes, without those in which a `cached_property` keeps its result."""
    cls = type(value)
    attributes = attributes_of(value).items()
    return {name: part for name, part in attributes if not isinstance(getattr(cls, name, None), cached_property)}


def attributes_of(value: Any) -> dict[str, Any]:
    state: Any = object.__getstate__(value)  # for a class with slots, a pair of dicts
    return {**(state[0] or {}), **state[1]} if isinstance(state, tuple) else dict(state or {})


def slots_of(value: Any) -> dict[str, Any]:
    """An object's filled slots, with `__dict__` as one of them. Setting these on a blank instance makes a copy."""
    state: Any = object.__getstate__(value)
    slots = dict(state[1]) if isinstance(state, tuple) else {}
    if type(value).__dictoffset__:
        slots["__dict__"] = vars(value)
    return slots


def _model_fields(model: Any) -> dict[str, Any]:
    held = vars(model)
    return {name: held[name] for name in type(model).model_fields if name in held} | (model.__pydantic_extra__ or {})


def _model_state(model: Any) -> tuple[Any, ...]:
    given = sorted(model.model_fields_set)
    return type(model), vars(model), given, model.__pydantic_extra__, model.__pydantic_private__


def _model_data(model: Any) -> Any:
    """Includes the fields that a subclass adds. Avoids JSON mode, which lists a set in an order that varies."""
    if type(model).model_dump is not sys.modules["pydantic"].BaseModel.model_dump:  # an override may lack the option
        return model.model_dump()
    return model.model_dump(polymorphic_serialization=True)


def _model(cls: Any, parts: dict[str, Any], given: list[str]) -> Any:
    rest = dict(parts)
    fields = {name: rest.pop(name) for name in cls.model_fields}
    private = {name: rest.pop(name) for name in cls.__private_attributes__ if name in rest}
    if rest and cls.model_config.get("extra") != "allow":
        raise KeyError(min(rest))
    model = object.__new__(cls)
    state = {"__dict__": fields, "__pydantic_fields_set__": set(given), "__pydantic_private__": private or None}
    model.__setstate__(state | {"__pydantic_extra__": rest if cls.model_config.get("extra") == "allow" else None})
    return model


def _dataclass_fields(value: Any) -> dict[str, Any]:
    names = (field.name for field in dataclasses.fields(value))
    return {name: getattr(value, name) for name in names if hasattr(value, name)}


def _dataclass(cls: Any, parts: dict[str, Any], others: dict[str, Any]) -> Any:
    if differing := parts.keys() ^ {field.name for field in dataclasses.fields(cls)}:
        raise KeyError(min(differing))
    value = object.__new__(cls)
    for name, part in (parts | others).items():
        object.__setattr__(value, name, part)  # the class may be frozen
    return value


def _other_attributes(value: Any) -> dict[str, Any]:
    """The attributes of a dataclass that are not fields, such as those that `__post_init__` sets."""
    known = {*value.__dataclass_fields__, "__orig_class__"}
    return {"others": {name: part for name, part in attributes_of(value).items() if name not in known}}


def _moment_parts(value: Any) -> list[Any]:
    zone = getattr(value, "tzinfo", None)
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)  # in zoneinfo, or in pytz
    return [value.isoformat(), name, getattr(value, "unit", None)]


def _moment(cls: Any, parts: list[Any]) -> Any:
    from zoneinfo import ZoneInfo

    text, zone, unit = parts
    moment = cls(text).as_unit(unit) if unit else cls.fromisoformat(text)
    return moment.astimezone(ZoneInfo(zone)) if zone else moment


def _call(cls: Any, parts: Any, **settings: Any) -> Any:
    return cls(parts, **settings)


def _spread(cls: Any, parts: list[Any]) -> Any:
    return cls(*parts)


def _defaultdict(cls: Any, parts: dict[Any, Any], factory: str | None) -> Any:
    return cls(_FACTORIES[factory] if factory else None, parts)


def _defaultdict_settings(value: Any) -> dict[str, Any]:
    factory = value.default_factory
    return {"factory": None if factory is None else getattr(factory, "__name__", "?")}


def _to_base64(value: bytes) -> str:
    return b64encode(value).decode()


def _from_base64(cls: Any, text: str) -> Any:
    return cls(b64decode(text))


_IMMUTABLE_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE
_FACTORIES = {cls.__name__: cls for cls in (list, dict, set, int, float, str)}
_value = attrgetter("value")

ENUM = Kind(
    "enum", "enum:Enum", _value, _call, _value, state=lambda member: (type(member), member._name_, member._value_)
)
MODEL = Kind(
    "model",
    "pydantic:BaseModel",
    lambda model: _model_fields(model) | (model.__pydantic_private__ or {}),
    _model,
    _model_data,
    lambda model: {"given": sorted(model.model_fields_set)},
    copying="attributes",
    state=_model_state,
)
DATACLASS = Kind("dataclass", "", _dataclass_fields, _dataclass, _dataclass_fields, _other_attributes, "attributes")
NAMED_TUPLE = Kind(
    "named tuple",
    "",
    lambda value: dict(zip(value._fields, value, strict=True)),
    lambda cls, parts: tuple.__new__(cls, [parts[name] for name in cls._fields]),
    list,
    copying="tuple",
)
POLARS_TABLE = Kind("polars table", "polars:DataFrame", data=methodcaller("to_dicts"))
ARROW_DATA = Kind(
    "arrow data", "pyarrow:Table pyarrow:RecordBatch pyarrow:Array pyarrow:ChunkedArray", data=methodcaller("to_pylist")
)
# An object of a class written in Python. It can be compared, but is shared rather than copied, and is never stored.
OBJECT = Kind("object", "types:SimpleNamespace", attributes_of)
# An object whose contents cannot be inspected, such as a connection, a function or a lock.
OPAQUE = Kind("opaque")

_DICTS = "builtins:dict collections:OrderedDict collections:Counter"

# The first row that fits a class is its kind.
KINDS = (
    ENUM,
    Kind("missing", "pandas.api.typing:NAType pandas.api.typing:NaTType", str, scientific.missing, lambda _: None),
    Kind("numpy scalar", "numpy:generic", scientific.array_parts, scientific.scalar, scientific.scalar_data),
    Kind("float", "builtins:float", float.__repr__, _call, float),
    Kind("int", "builtins:int", int, _call, int),
    Kind("text", "builtins:str", str.__str__, _call, str.__str__),
    Kind("bytes", "builtins:bytes", _to_base64, _from_base64),
    Kind("bytes", "builtins:bytearray", _to_base64, _from_base64, copying="shallow"),
    Kind("complex", "builtins:complex", lambda value: [value.real, value.imag], _spread),
    Kind("secret", "pydantic:SecretStr pydantic:SecretBytes pydantic:Secret", lambda value: value.get_secret_value()),
    Kind("mapping", "collections:defaultdict", dict, _defaultdict, dict, _defaultdict_settings, "items", "{}"),
    Kind("mapping", _DICTS, dict, _call, dict, copying="items", brackets="{}"),
    Kind("mapping", "collections.abc:Mapping", dict, None, dict, brackets="{}"),
    Kind("collection", "collections.abc:MappingView", list, None, list),
    Kind("set", "builtins:set", list, _call, list, copying="shallow", brackets="{}"),
    Kind("set", "builtins:frozenset", list, _call, list, brackets="{}"),
    Kind("set", "collections.abc:Set", list, None, list),
    NAMED_TUPLE,
    Kind("sequence", "builtins:list", list, _call, list, copying="items", brackets="[]"),
    Kind("sequence", "builtins:tuple", list, _call, list, copying="tuple", brackets="()"),
    Kind("sequence", "collections:deque", list, _call, list, lambda value: {"maxlen": value.maxlen}, "items"),
    MODEL,
    DATACLASS,
    Kind("table", "pandas:DataFrame", scientific.frame_parts, scientific.frame, scientific.table_data, copying="table"),
    Kind("table", "pandas:Series", scientific.series_parts, scientific.series, scientific.table_data, copying="table"),
    Kind("index", scientific.INDEXES, scientific.index_parts, scientific.index, list),
    Kind("array", "numpy:ndarray", scientific.array_parts, scientific.array, scientific.array_data, copying="array"),
    POLARS_TABLE,
    ARROW_DATA,
    Kind(
        "moment",
        "datetime:date datetime:datetime datetime:time pandas:Timestamp",
        _moment_parts,
        _moment,
        lambda moment: moment.isoformat(),
    ),
    Kind("duration", "pandas:Timedelta", lambda v: v.to_timedelta64(), _call, lambda v: v.total_seconds()),
    Kind(
        "duration",
        "datetime:timedelta",
        lambda value: [value.days, value.seconds, value.microseconds],
        _spread,
        lambda value: value.total_seconds(),
    ),
    Kind("written", "decimal:Decimal fractions:Fraction uuid:UUID", str, _call, str),
    Kind("path", "pathlib:PurePath pathlib:PurePosixPath pathlib:PosixPath pathlib:WindowsPath", str, _call, str),
    Kind("range", "builtins:range", lambda value: [value.start, value.stop, value.step], _spread, list),
    Kind("collection", "collections.abc:Collection", list, None, list),
    OBJECT,
)


@lru_cache(maxsize=1024)
def _find_kind(cls: type) -> Kind:
    if issubclass(cls, type):
        return OPAQUE
    for kind in KINDS:
        if (
            any(is_subclass(cls, *name.split(":")) for name in kind.classes.split())
            or (kind is NAMED_TUPLE and issubclass(cls, tuple) and hasattr(cls, "_fields"))
            or (kind is DATACLASS and hasattr(cls, "__dataclass_fields__"))
        ):
            return kind
    # An instance of a C class may hold more than its attributes. Such a class is immutable, or has its own `__new__`.
    is_python = not cls.__flags__ & _IMMUTABLE_TYPE and cls.__new__ is object.__new__
    return OBJECT if is_python else OPAQUE


kind_of: Callable[[type], Kind] = _find_kind  # mypy does not accept a class as the Hashable that a cache takes
