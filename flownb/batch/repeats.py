"""Counts, for each row, the earlier rows with an equal input, so that equal rows get effects of their own.

The counts are those of `values.equality.occurrences`, but the rows come in chunks and memory is bounded. An identity
has two parts: a digest of the input's serialised form, and any further detail that this form hides, such as a secret.
"""

from __future__ import annotations

import marshal
from collections.abc import Iterable
from hashlib import blake2b
from typing import Any

from flownb.core.system.scratch import Scratch
from flownb.values.equality import identity_of, occurrence

Identity = tuple[str, str | None]


class Repeats:
    def __init__(self) -> None:
        self._by_digest = Scratch()
        # Counts only the rows with hidden detail, which are rare: by digest, and by digest and detail.
        self._with_detail: Scratch | None = None

    def count(self, identities: list[Identity]) -> list[int]:
        """The occurrence of each of the next rows."""
        counts = self._by_digest.count([digest for digest, _ in identities])
        if self._with_detail is None:
            if not any(detail for _, detail in identities):
                return counts
            self._with_detail = Scratch()
        for position, (digest, detail) in enumerate(identities):
            if detail:
                _, identical = self._with_detail.count([digest, digest + detail])
            else:
                identical = counts[position] - (self._with_detail.get(digest) or 0)
            counts[position] = occurrence(counts[position], identical)
        return counts


def identities_of(inputs: Iterable[Any]) -> list[Identity]:
    return [(_digest(dump), detail) for dump, detail in map(identity_of, inputs)]


def _digest(dump: Any) -> str:
    # Version 2, because later versions of marshal may write equal values differently.
    return blake2b(marshal.dumps(dump, 2), digest_size=12).hexdigest()
