"""Shots: examples with their right answers, from which a prompt step shows its model the most similar."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from numbers import Integral
from os import PathLike
from pathlib import Path
from threading import Lock
from typing import Any

from flownb.core.errors import UsageError, suggest
from flownb.core.formatting import counted
from flownb.core.trail import NOTHING
from flownb.evaluation.labels import Labels
from flownb.llm.extraction import extraction_of
from flownb.providers.provider import Embedder, check_embedder
from flownb.shots.pool import Pair, Pool
from flownb.shots.reads import WHOLE, KeyPaths
from flownb.values.kinds import is_instance
from flownb.values.text import NotData, as_data, digest, unfit_part

MOST_SHOTS = 100


class Shots:
    """Give it to `Flow.prompt` as `shots=`. A row is never shown itself, or a copy in other case or spacing.

    Args:
        examples: Pairs of an input and its right answer, a dict of them, or a DataFrame of those two columns. Or the
            path of a labels file, of which each step uses its own labels.
        k: How many the model is shown.
        embed: An EmbeddingProvider, or a model's name at the step's provider, by whose vectors they are ranked. By
            default they are ranked by their wording.
    """

    k: int
    embed: Embedder
    _examples: Answers | _LabelsFile

    def __init__(self, examples: Iterable[Any] | str | PathLike[str], k: int = 5, embed: Embedder = None) -> None:
        if isinstance(k, bool) or not isinstance(k, Integral) or not 1 <= k <= MOST_SHOTS:
            raise UsageError(f"The number of shots must be a whole number from 1 to {MOST_SHOTS}, not {k!r:.80}.")
        check_embedder(embed)
        self.k, self.embed = int(k), embed
        self._examples = _LabelsFile(examples) if isinstance(examples, str | PathLike) else Answers(_pairs(examples))

    def nearest(self, input: Any) -> list[tuple[Any, Any]]:
        """The pairs that this input would be shown, as plain data, the most similar first."""
        if self.embed is not None or not isinstance(self._examples, Answers):
            raise UsageError("Only a step can choose by vectors, or from a labels file. Run it, and see `ctx.calls()`.")
        return [(shot.input, shot.answer) for shot in self._examples.pool(None, WHOLE).nearest(input, self.k)]

    def fingerprint_parts(self, namespace: Mapping[str, Any]) -> tuple[Any, set[str]]:
        return (self._examples.digest, self.k, self.embed), set()

    def __repr__(self) -> str:
        return f"<Shots: {self.k} of {self._examples}>"


def answers_of(shots: Shots, step: str) -> Answers:
    return shots._examples.of(step)  # noqa: SLF001


def without(shots: Shots, step: str, is_left_out: Callable[[Any], bool]) -> Shots:
    """The same shots for a step, less the examples with some inputs."""
    return Shots([pair for pair in answers_of(shots, step).pairs if not is_left_out(pair[0])], shots.k, shots.embed)


class Answers:
    """Pairs that never change, with the pools that steps have made of them."""

    def __init__(self, pairs: Sequence[Pair]) -> None:
        self.pairs = pairs
        self._pools: dict[Any, Pool] = {}
        self._lock = Lock()

    def of(self, step: str) -> Answers:
        return self

    def pool(self, output: Any, paths: KeyPaths) -> Pool:
        named = output and json.dumps(extraction_of(output).schema), paths  # a type may not be hashable
        with self._lock:
            if named not in self._pools:
                self._pools[named] = Pool(self.pairs, output, paths)
            return self._pools[named]

    @cached_property
    def digest(self) -> str:
        return digest(self.pairs)

    def __str__(self) -> str:
        return counted(len(self.pairs), "example")

    def __reduce__(self) -> tuple[Any, ...]:
        return Answers, (self.pairs,)


class _LabelsFile:
    """Follows the file as labels are added. A pickled copy has the labels themselves, for a worker without the file."""

    def __init__(self, path: str | PathLike[str]) -> None:
        self._path = Path(path).expanduser().absolute()
        self._labels: Labels | None = Labels(self._path)
        self._read: object = None
        self._by_step: dict[str, Answers] = {}
        if not self._path.exists():
            raise UsageError(f"There is no file of shots at {self._path}. An export's must stay beside its module.")
        self._current()

    def _current(self) -> dict[str, Answers]:
        if self._labels is not None and (read := self._labels.read()) is not self._read:
            self._by_step = {
                str(target): Answers([(one.input, one.right) for one in labels.values() if one.right is not NOTHING])
                for target, labels in read.items()
            }
            self._read = read
        return self._by_step

    def of(self, step: str) -> Answers:
        by_step = self._current()
        if step not in by_step:
            raise UsageError(
                f"{self._path.name} has no labels for {step!r}.{suggest(step, by_step, 'It has some for')}"
            )
        return by_step[step]

    @property
    def digest(self) -> str:
        return digest({step: answers.digest for step, answers in self._current().items()})

    def __str__(self) -> str:
        return f"the labels in {self._path.name}"

    def __getstate__(self) -> dict[str, Any]:
        return {"_path": self._path, "_labels": None, "_by_step": self._current()}


def _pairs(examples: Any) -> list[Pair]:
    if is_instance(examples, "pandas", "DataFrame"):
        examples = examples.itertuples(index=False, name=None)
    elif isinstance(examples, Mapping):
        examples = examples.items()
    pairs = []
    for pair in examples if isinstance(examples, Iterable) else [examples]:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise UsageError(
                f"An example for Shots is a pair of an input and its right answer, not {pair!r:.80}. "
                "For a table, pass its two columns, as in df[['text', 'team']]."
            )
        try:
            pairs.append((as_data(pair[0]), as_data(pair[1])))
        except (NotData, RecursionError) as error:
            raise UsageError(f"A shot is sent as text, but example {len(pairs)} holds {unfit_part(error)}.") from None
    return pairs
