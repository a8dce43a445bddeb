"""A value's fingerprint: a digest that changes when the value does, and the variables that any code in it reads.

`pickle` walks the built-in containers, quickly, and its bytes go into a hash and are never loaded. Any other object is
taken apart by a `PartsReader`, and stands in the pickle as the digest of its parts.
"""

from __future__ import annotations

import hashlib
import pickle
from collections.abc import Callable
from types import FunctionType
from typing import Any

from flownb.dependencies.parts import Fingerprint, Live, PartsReader

_DEEPEST = 40  # objects within objects; the rest of a longer chain is walked afterwards, to spare the stack


def fingerprint(value: Any, parts: PartsReader, *, lasting: bool = False) -> Fingerprint:
    """Give a new `parts` for each value. A `lasting` digest is the same in every process, and slower to take."""
    if value is None or type(value) in (bool, float) or (type(value) is str and len(value) < 100):
        return Fingerprint(repr(value))
    if type(value) is int:
        return Fingerprint(hex(value))  # `repr` refuses a very long integer
    if value is parts.namespace:  # `globals()`, which changes with every cell
        return Fingerprint("the notebook's variables")
    return _Walk(parts, _LastingHasher if lasting else _Hasher).of(value)


class _Walk:
    """Visits each object in a value once. Walks share no digests, since in a cycle those depend on the start."""

    def __init__(self, parts: PartsReader, hasher: type[_Hasher]) -> None:
        self._parts, self._hasher = parts, hasher
        self._found = parts.found
        # By class: the function that reads its parts, whether it is the user's, and whether it is opaque.
        self._readers: dict[type, tuple[Callable[[Any], Any], bool, bool]] = {}
        self._seen: dict[int, tuple[Any, str]] = {}  # by id: the object, and its digest
        self._live: set[int] = set()
        self._later: list[Any] = []  # objects that lay too deep, to be visited afterwards
        self._depth = 0
        self._in_opaque = False

    def of(self, value: Any) -> Fingerprint:
        try:
            if type(value) in (set, frozenset):  # equal sets may list their members in different orders
                sortable = set(map(type, value)) in ({str}, {int})
                members = value if sortable else map(self._hash, value)
                digests = [self._hash([type(value), sorted(members)])]
            else:
                digests = [self._hash(value)]
        except Exception:
            return Fingerprint(f"object {self._parts.identity(value)}", live=[value], libraries=self._found.libraries)
        for postponed in self._later:  # the loop adds to this list
            del self._seen[id(postponed)]
            digests.append(self._object(postponed))
        self._found.digest = self._hash(digests) if self._later else digests[0]
        return self._found

    def _hash(self, data: Any) -> str:
        try:
            # Without pickle's memo, equal data gives equal bytes however its parts are shared.
            return self._hasher(self._object, memo=False).digest(data)
        except ValueError:  # a list or a dict holds itself
            return self._hasher(self._object, memo=True).digest(data)

    def _object(self, value: Any) -> str:
        if id(value) not in self._seen:
            self._seen[id(value)] = value, "itself"  # if it is met again inside itself
            if self._depth >= _DEEPEST:
                self._seen[id(value)] = value, f"later {len(self._later)}"
                self._later.append(value)
            else:
                self._seen[id(value)] = value, self._visit(value)
        if self._in_opaque and id(value) in self._live:
            # A library's object that holds a lock or a socket is a client. Its buffers and counters do not matter.
            raise Live
        return self._seen[id(value)][1]

    def _visit(self, value: Any) -> str:
        cls = type(value)
        if cls not in self._readers:
            self._readers[cls] = self._parts.reader(cls), self._parts.is_own(cls), self._parts.is_opaque(cls)
            if self._parts.is_of_home(cls):
                self._found.classes.add(cls)
        read, is_own, is_opaque = self._readers[cls]
        was_in_opaque, postponed = self._in_opaque, len(self._later)
        self._in_opaque = is_opaque or (was_in_opaque and not is_own and cls not in (type, FunctionType))
        self._depth += 1
        try:
            return self._hash(read(value))
        except Exception:  # its parts cannot be read, so it counts by identity
            del self._later[postponed:]
            self._live.add(id(value))
            self._found.live.append(value)
            self._in_opaque = False
            return self._hash(self._parts.of_live(value))
        finally:
            self._in_opaque = was_in_opaque
            self._depth -= 1


class _Hasher(pickle.Pickler):
    def __init__(self, of_object: Callable[[Any], str], *, memo: bool) -> None:
        self._sink = _Sink()
        super().__init__(self._sink, 5)
        self._of_object, self.fast = of_object, not memo

    def digest(self, data: Any) -> str:
        self.dump(data)
        return self._sink.hash.hexdigest()

    def reducer_override(self, value: Any) -> Any:
        """Called for all but the built-in containers and scalars."""
        return NotImplemented if value is str else (str, (self._of_object(value),))


class _LastingHasher(_Hasher):
    def persistent_id(self, value: Any) -> Any:
        """Called for every part. Sorts a set, whose own order differs from process to process."""
        if type(value) not in (set, frozenset):
            return None
        if set(map(type, value)) in ({str}, {int}):
            return type(value), sorted(value)
        return type(value), sorted(_LastingHasher(self._of_object, memo=False).digest(member) for member in value)


class _Sink:
    def __init__(self) -> None:
        self.hash = hashlib.sha256()

    def write(self, part: Any) -> None:
        self.hash.update(part.raw() if isinstance(part, pickle.PickleBuffer) else part)
