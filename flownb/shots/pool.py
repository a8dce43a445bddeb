"""A step's examples in the form in which they are sent, and the search among them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any, NamedTuple

from flownb.core.errors import WrongType
from flownb.core.stored import adapter, revive
from flownb.evaluation.matching import UNREADABLE, parsed_if_text
from flownb.evaluation.same_row import RowValues, copy_key, is_among, values_in
from flownb.learning.features import Numbers
from flownb.shots.likeness import WordIndex, ranked
from flownb.shots.reads import KeyPaths, part_read
from flownb.values.text import as_data, as_text, digest

# An input and its right answer, both as JSON data.
Pair = tuple[Any, Any]


class Shot(NamedTuple):
    input: Any
    answer: Any
    # The two as text.
    question: str
    reply: str


class Pool:
    """`output` is the step's type. If its templates read only some `paths` of the input, a shot shows only those."""

    def __init__(self, pairs: Sequence[Pair], output: Any, paths: KeyPaths) -> None:
        self._paths = paths
        # The answers that the step could not give. Their examples are left out.
        self.invalid: list[Any] = []
        copies: defaultdict[str, list[Shot]] = defaultdict(list)
        for input, given in pairs:
            try:
                answer = _as_answer(given, output)
            except WrongType:
                self.invalid.append(given)
            else:
                shown = part_read(input, paths)
                question = self._unwrapped(shown)
                copies[copy_key(question)].append(Shot(shown, answer, as_text(question), as_text(answer)))
        self.has_answers = bool(copies)
        # Copies count once, and not at all if their answers differ. Sorting makes the order of `pairs` irrelevant.
        agreed = sorted(key for key, shots in copies.items() if len({shot.reply for shot in shots}) == 1)
        self.shots = [min(copies[key], key=lambda shot: shot.question) for key in agreed]
        # The examples' vectors, by what made them and where they are recorded. See `vectors.py`.
        self.vectors: dict[Any, Any] = {}
        self._by_wording = lru_cache(maxsize=1024)(self._search_wording)

    @cached_property
    def digest(self) -> str:
        return digest([[shot.question, shot.reply] for shot in self.shots])

    def question(self, input: Any) -> str:
        return as_text(self._unwrapped(part_read(input, self._paths)))

    def _unwrapped(self, part: Any) -> Any:
        """Where the prompt reads one key, a shot shows just its value."""
        if len(self._paths) == 1:
            for key in next(iter(self._paths)):
                if isinstance(part, dict) and part.keys() == {key}:
                    part = part[key]
        return part

    def nearest(self, input: Any, count: int, scores: Numbers | None = None, asked: Any = None) -> tuple[Shot, ...]:
        """The most similar first, by `scores` or else by wording. The row itself is left out, in whatever form.

        `asked` is one more such form: all that the prompt reads, if earlier steps gave some of it.
        """
        forms = [part_read(input, self._paths)] if asked is None else [part_read(input, self._paths), asked]
        own = tuple(map(values_in, forms))
        if scores is None:
            return self._by_wording(self.question(input), own, count)
        return self._best(scores, own, count)

    def _search_wording(self, question: str, own: tuple[RowValues, ...], count: int) -> tuple[Shot, ...]:
        return self._best(self._index.scores(question), own, count)

    def _best(self, scores: Numbers, own: tuple[RowValues, ...], count: int) -> tuple[Shot, ...]:
        shots = (self.shots[position] for position in ranked(scores, count + 1))
        return tuple(islice((shot for shot in shots if not is_among(shot.input, own)), count))

    @cached_property
    def _index(self) -> WordIndex:
        return WordIndex([shot.question for shot in self.shots])


def _as_answer(given: Any, output: Any) -> Any:
    """An answer as data, in the form that the step's type gives it. Raises WrongType if the step cannot give it."""
    if output is None and given is None:
        raise WrongType
    return given if output is None else as_data(_validated(given, output))


def _validated(given: Any, output: Any) -> Any:
    if given is None:  # which `revive` lets through
        with suppress(ValueError):
            return adapter(output).validate_python(None)
        raise WrongType
    try:
        return revive(given, output)
    except WrongType:
        with suppress(*UNREADABLE):  # a table holds a list, a dict or a number as text
            if isinstance(given, str):
                return _validated(parsed_if_text(given), output)
        raise
