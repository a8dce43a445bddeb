"""The search for a better text, which GEPA (Agrawal et al., 2025) leads. This is flownb's adapter for it.

GEPA's candidate is the text as the writer (the model that proposes rewrites) wrote it. Its data are the positions of
the task's rows.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from gepa.api import optimize
from gepa.core.adapter import EvaluationBatch

from flownb.core.errors import FlownbError
from flownb.improving.rewriting import Rejected, Rewriter
from flownb.improving.task import Candidate, Task
from flownb.improving.trials import Trial, Trials, search_scores
from flownb.improving.writer import MOST_MISTAKES, MOST_REWRITES, mistake_in, request_for

# A rewrite must beat its parent on this many rows before it runs on all.
_FIRST_ROWS = 20
# A round with no mistakes asks for no rewrite, so rounds need a cap of their own.
_MOST_ROUNDS = 5 * MOST_REWRITES


class _Abort(BaseException):
    """Carries an error past GEPA, which logs an `Exception` from the writer and goes on."""


class TextSearch:
    def __init__(self, task: Task, trials: Trials, writer: Any) -> None:
        self._task, self._trials, self._writer = task, trials, writer
        self._rewriter = Rewriter(task.original.template)
        self._candidates = {task.original.template: task.original}
        self._valid_rewrites = 0
        # How many rewrites were thrown out, by the reason.
        self.rejected: Counter[str] = Counter()

    @property
    def rewrites(self) -> int:
        return self._valid_rewrites + self.rejected.total()

    @property
    def best_without_shots(self) -> Candidate:
        finished = [candidate for candidate in self._trials.finished if not candidate.adds_shots]
        return max(finished, key=self._trials.mean)

    def run(self) -> None:
        """The candidates and their scores are in the Trials afterwards, even if this raises OutOfMoney."""
        task = self._task
        baseline = self._trials.run(task.original, task.searched)
        self._rewriter.protect(value for trial in baseline for value in (trial.mark.example.input, trial.values))
        try:
            optimize(
                {"prompt": task.original.template},
                task.searched,
                adapter=self,  # type: ignore[arg-type]
                reflection_minibatch_size=min(_FIRST_ROWS, len(task.searched)),
                perfect_score=self._trials.perfect_score,
                stop_callbacks=self._is_over,
                logger=self,
                track_best_outputs=False,
            )
        except _Abort as abort:
            raise abort.args[0] from None
        except FlownbError as error:  # a notebook would show GEPA's frames as if they were the user's
            raise error.with_traceback(None) from error.__cause__

    def _is_over(self, gepa_state: Any) -> bool:
        is_perfect = self._trials.is_perfect(self.best_without_shots)
        return bool(is_perfect or self.rewrites >= MOST_REWRITES or gepa_state.i >= _MOST_ROUNDS)

    def log(self, message: str) -> None:
        """GEPA's log is dropped. It would print every rewrite."""

    def evaluate(
        self, batch: list[int], candidate: dict[str, str], capture_traces: bool = False
    ) -> EvaluationBatch[Trial, None]:
        trials = self._trials.search(self._candidates[candidate["prompt"]], batch)
        return EvaluationBatch([None] * len(trials), search_scores(trials), trials if capture_traces else None)

    def make_reflective_dataset(
        self, candidate: dict[str, str], eval_batch: EvaluationBatch[Trial, None], components_to_update: list[str]
    ) -> dict[str, list[dict[str, Any]]]:
        wrong = [trial for trial in eval_batch.trajectories or () if trial.mark.score < self._trials.perfect_score]
        wrong.sort(key=lambda trial: trial.mark.score)
        return {"prompt": [mistake_in(trial.mark, trial.values) for trial in wrong[:MOST_MISTAKES]]}

    def propose_new_texts(
        self, candidate: dict[str, str], mistakes: Mapping[str, Sequence[Any]], components_to_update: list[str]
    ) -> dict[str, str]:
        if not mistakes["prompt"]:
            return {}
        request = request_for(candidate["prompt"], self._rewriter.fixed, self._task.action, mistakes["prompt"])
        try:
            text = self._trials.rewrite(request, self._writer)
            self._candidates.setdefault(text, Candidate(self._rewriter.template_of(text)))
        except Rejected as reason:
            self.rejected[str(reason)] += 1
            return {}
        except Exception as error:
            raise _Abort(error) from None
        self._valid_rewrites += 1
        return {"prompt": text}
