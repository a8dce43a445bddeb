"""A text's vector as it is stored, which is part of the recording's format."""

from __future__ import annotations

import struct
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

from flownb.core.calls import Call
from flownb.core.protocols import Vectors
from flownb.recording.records import Record

if TYPE_CHECKING:
    from pydantic import TypeAdapter

VERSION = 1
_CODES = {4: "f", 8: "d"}


def vectors_to_json(vectors: Vectors) -> str:
    """Vectors as a reply's text."""
    return _json_adapter().dump_json(vectors).decode()


def vectors_from_json(text: str) -> Any:
    return _json_adapter().validate_json(text)


@cache
def _json_adapter() -> TypeAdapter[Any]:
    """For millions of numbers, Pydantic is many times faster than `json`. A run without vectors does not load it."""
    from pydantic import ConfigDict, TypeAdapter

    return TypeAdapter(Any, config=ConfigDict(ser_json_inf_nan="constants"))


def vector_records(keys: list[str], vectors: Vectors, flow: str, call: Call) -> Iterator[Record]:
    """A record for each text. The call's tokens, price and time are split in proportion to the texts' lengths."""
    about = {"flow": flow, "step": call.request.step, "provider": call.provider}
    lengths = [len(message["content"]) or 1 for message in call.request.messages]
    whole, before = sum(lengths), 0
    for key, vector, length in zip(keys, vectors, lengths, strict=True):
        # The difference of two running totals, so that the rounded shares add up to the whole.
        tokens = call.tokens and call.tokens * (before + length) // whole - call.tokens * before // whole
        price, seconds = call.price and call.price * length / whole, round(call.seconds * length / whole, 6)
        before += length
        answer = {"version": VERSION, "tokens": tokens, "price": price, "seconds": seconds}
        yield Record(key, answer | _packed(vector), about)


def _packed(vector: list[float]) -> dict[str, Any]:
    """The vector in base64: as 32-bit floats if that is exact, as it is for most models, and otherwise as 64-bit."""
    width = 8
    with suppress(OverflowError):
        narrow = struct.Struct(f"<{len(vector)}f")
        width = 4 if list(narrow.unpack(narrow.pack(*vector))) == vector else 8
    return {"width": width, "vector": b64encode(struct.pack(f"<{len(vector)}{_CODES[width]}", *vector)).decode()}


def vector_of(answer: dict[str, Any]) -> list[float]:
    """Raises ValueError for an answer that `vector_records` cannot have written."""
    try:
        data, width = b64decode(answer["vector"], validate=True), answer["width"]
        return list(struct.unpack(f"<{len(data) // width}{_CODES[width]}", data))
    except (KeyError, TypeError, ZeroDivisionError, struct.error) as error:
        raise ValueError("not a vector") from error
