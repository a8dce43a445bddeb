"""`fold`: asks a prompt of a long list in runs that fit one request, then of the answers, until one answer is left."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

from flownb.core.context import context_of
from flownb.core.errors import ProviderError, TemplateError, Unanswered, UsageError, WrongType, is_stop
from flownb.core.formatting import counted
from flownb.core.running.each import Item, Items
from flownb.core.running.items import items_for_prompt
from flownb.core.running.outcome import outcome_of
from flownb.core.scope import Scope, current_scope
from flownb.core.step import Action
from flownb.core.system.pool import batch_limiter
from flownb.core.trail import NOTHING
from flownb.splitting.runs import FILL, runs_of
from flownb.values.text import as_text, text_or_type

# About 2,000 tokens, which leave room for the answer in a local model's default context.
SIZE = 8000
# Until it has seen an answer, an estimate assumes that this many fit one request.
_ANSWERS_A_REQUEST = 10
_FAILED = "the fold failed at"

Ask = Callable[[Scope], Any]


class Part(NamedTuple):
    """What one request holds: items or, after the first round, answers."""

    values: list[Any]
    # The positions of the fold's items that it covers.
    span: slice


@dataclass(frozen=True)
class Fold:
    items: Action
    size: int

    def run(self, scope: Scope, ask: Ask) -> Any:
        """`ask` renders the prompt in a scope that has the name `items`, and gives the answer."""
        given = outcome_of(self.items(context_of(scope)))
        if isinstance(given, Mapping):
            raise WrongType(
                "`fold` must give a list of items, but gave a dict, of which the model would see only the keys. "
                "Give its .items(), its .values(), or one of its values, such as ctx.input['rows']."
            )
        items = items_for_prompt(given, "fold", scope)
        if not items:
            scope.log.notes.append("it had no items, so it asked nothing")
            return None
        for position, item in enumerate(items):
            if (length := _length(item)) > self.size:
                raise UsageError(
                    f"{scope.subject}: item {position} has {length:,} characters, and its size is {self.size:,}. "
                    "Raise `size`, or split the item with flownb.chunks(text, size)."
                )
        # A hash of each mark decides where the list is cut. An answer is marked by its last item, because its own text
        # changes with every edit within its run.
        marks = [as_text(item, text_or_type) for item in items]
        cuts = self._cuts(items, marks)
        runs = [Part(items[cut], cut) for cut in cuts]
        answers = self._ask_all(runs, scope, ask)
        while len(answers) > 1 and not scope.run.dry:
            marks = [f"after {marks[cut.stop - 1]}" for cut in cuts]
            cuts = self._cuts(answers, marks)
            runs = [Part(answers[cut], slice(runs[cut][0].span.start, runs[cut][-1].span.stop)) for cut in cuts]
            self._check_shrinks(answers, runs, scope)
            answers = self._combine(runs, scope, ask)
        return answers[0]

    def _combine(self, runs: list[Part], scope: Scope, ask: Ask) -> list[Any]:
        """A later round. An answer that is alone in its run has nothing to be combined with yet."""
        try:
            combined = iter(self._ask_all([run for run in runs if len(run.values) > 1], scope, ask, len(runs)))
        except TemplateError as error:
            raise TemplateError(
                f"{error} After a fold's first round, `items` holds the step's own answers. "
                "Show {{ items }} whole, and pick the fields in `fold`."
            ) from None
        return [next(combined) if len(run.values) > 1 else run.values[0] for run in runs]

    def _cuts(self, items: list[Any], marks: list[str]) -> list[slice]:
        """Each item counts as in a JSON list. One that is too long only by its quotes and escapes goes alone."""
        lengths = [min(_length([item]), self.size) for item in items]
        return runs_of(lengths, marks, self.size)

    def _check_shrinks(self, answers: Sequence[Any], runs: Sequence[Any], scope: Scope) -> None:
        """Each round must leave at most three answers in four, or the rounds could cost many times the first."""
        lengths = list(map(_length, answers))
        if max(lengths) > self.size or 4 * len(runs) > 3 * len(answers):
            raise ProviderError(
                f"{scope.subject}: its answers do not shrink enough to be combined. The {len(answers):,} answers have "
                f"{counted(round(fmean(lengths)), 'character')} on average and up to {max(lengths):,}, and its size is "
                f"{self.size:,}. Ask for a shorter answer, or raise `size`."
            )

    def _ask_all(self, runs: list[Part], scope: Scope, ask: Ask, width: int | None = None) -> list[Any]:
        """One round. A later round gives `width`, how many answers it leaves, which may be more than it asks for."""
        answers: list[Any] = [NOTHING] * len(runs)
        failed: list[int] = []

        def work(position: int, item: Item | None) -> None:
            own = scope.afresh(item)
            own.names = {**scope.names, "items": runs[position].values}
            outer = current_scope.set(own)
            try:
                answers[position] = ask(own)
            except Exception:
                failed.append(position)
                raise
            finally:
                current_scope.reset(outer)

        try:
            if scope.item is None:
                _side_by_side([run.values for run in runs], work, scope)
            else:  # the items of `each` run side by side already
                _in_turn(len(runs), work, scope.item)
        except Unanswered:
            scope.log.calls_to_come.append(self._calls_to_combine(answers, width or len(runs)))
            raise
        except Exception as error:
            if failed and not is_stop(error):
                _note_failure(runs[min(failed)], scope, is_first_round=width is None)
            raise
        return answers

    def _calls_to_combine(self, answers: Sequence[Any], width: int) -> int:
        """For an estimate: how many calls the later rounds will need for the answers that are missing."""
        known = [answer for answer in answers if answer is not NOTHING]
        fit = max(FILL * self.size / max(fmean(map(_length, known)), 1), 2) if known else _ANSWERS_A_REQUEST
        missing, calls = len(answers) - len(known), 0
        while width > 1:
            width = math.ceil(width / fit)
            calls += min(width, missing)
        return calls


def _note_failure(run: Part, scope: Scope, *, is_first_round: bool) -> None:
    """Only once for a step, since under `each` any number of folds may fail."""
    if any(note.startswith(_FAILED) for note in scope.log.notes):
        return
    first, last = run.span.start, run.span.stop - 1
    held = f"item {first}" if first == last else f"items {first} to {last}"
    if not is_first_round:
        held = f"the answers for {held}"
    which = "" if scope.item is None else f", for item {scope.item.position} of `each`"
    scope.log.notes.append(f"{_FAILED} {held}{which}")


def _side_by_side(runs: list[list[Any]], work: Callable[[int, Item], None], scope: Scope) -> None:
    calls = scope.log.calls
    earlier, start = len(calls), max((call.item + 1 for call in calls), default=0)
    try:
        Items(runs).map(lambda item: work(item.position, item), scope.run.concurrency, batch_limiter.get())
    finally:
        for call in calls[earlier:]:  # the trail lists calls by item, and this round's come after the last one's
            call.item += start


def _in_turn(count: int, work: Callable[[int, Item], None], item: Item) -> None:
    """Goes on after a request that an estimate or a deferred batch has put aside, to collect the others too."""
    unanswered = None
    for position in range(count):
        try:
            work(position, item)
        except Unanswered as signal:
            unanswered = signal
    if unanswered is not None:
        raise unanswered


def _length(item: Any) -> int:
    return len(as_text(item, text_or_type))
