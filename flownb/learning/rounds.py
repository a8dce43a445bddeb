"""Active learning: each round asks the model about the rows that the classifier is least sure of.

The rounds stop when another one would no longer lower the expected number of calls, in learning and mapping together.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from itertools import count

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from flownb.learning.audit import Audit, audit_size, most_wrong
from flownb.learning.classifier import Classifier, Guess
from flownb.learning.features import Numbers, Vocabulary
from flownb.learning.report import Findings

# Pays for the model's answers to rows, under a title. A failed row gets `None`, and one past the budget is left out.
BuyAnswers = Callable[[Sequence[int], str], dict[int, str | None]]

# A text goes to the model if less of it is known terms than in nearly every trial row. The quantile passes over a few
# odd rows, and the margin keeps ordinary texts clear of the limit.
_KNOWN_QUANTILE, _KNOWN_MARGIN = 0.02, 0.9


class CannotCertify(Exception):
    """The message says why, for the user."""


def check_size(table_size: int, agree: float) -> None:
    if table_size < (least := 3 * audit_size(0, agree)):
        raise CannotCertify(f"that takes a table of at least {least:,} rows, and this has {table_size:,}")


class ActiveLearning:
    """`texts` is a shuffled sample of the table, or all of it. A row is an index into it. The rows are split in three.

    The audit rows set the final threshold, and are never trained on. The trial rows measure each round, and join the
    training set only at the end. The pool is what the rounds pick their rows from.
    """

    def __init__(self, texts: Sequence[str], vectors: Numbers, table_size: int, agree: float, buy: BuyAnswers) -> None:
        check_size(len(texts), agree)
        self._texts, self._vectors, self._table_size, self._agree, self._buy = texts, vectors, table_size, agree, buy
        size = min(audit_size(table_size, agree), len(texts) // 3)
        self._audit = range(size)
        audited = set(texts[:size])
        others = list({texts[row]: row for row in range(size, len(texts)) if texts[row] not in audited}.values())
        self._trial, self._pool = others[: size // 2], others[size // 2 :]
        if len(self._pool) < size // 2:
            raise CannotCertify(f"the table has only {len(set(texts)):,} different requests")
        self._vocabulary = Vocabulary.of([texts[row] for row in self._pool])
        self._features = [self._vocabulary.read(text) for text in texts]
        known = [self._features[row].known for row in self._trial]
        self._least_known = _KNOWN_MARGIN * float(np.quantile(known, _KNOWN_QUANTILE))
        self.answers: dict[int, str | None] = {}

    def learn(self) -> tuple[Classifier, Findings]:
        # The audit is paid for first, so that the budget may end in any later round.
        rows = [*self._audit, *self._trial, *self._pool[: len(self._trial)]]
        self.answers = self._buy(rows, "the audit and round 1")
        if len(self.answers) < len(rows):
            raise CannotCertify("the budget ran out before the audit was complete")
        total_calls: list[float] = []  # after each round: the calls so far, and those that a map would still make
        for number in count(2):
            unsure = self._unsure(self._trained(self._pool))
            calls_left = len(unsure) * (self._table_size / len(self._texts))
            total_calls.append(len(self.answers) + calls_left)
            training_size = len(self.answers) - len(self._audit)
            little_left_to_save = calls_left < training_size / 10
            # Under 2% saved in two rounds. One round's forecast is too rough to stop on.
            has_levelled_off = len(total_calls) > 2 and total_calls[-1] > 0.98 * total_calls[-3]
            if little_left_to_save or has_levelled_off:
                break
            # Unsure rows would go to the model anyway, and the answers to half of them may settle the other half.
            rows = unsure[: min(len(unsure) // 2, training_size // 3) + 1]
            self.answers |= self._buy(rows, f"round {number}")
            if any(row not in self.answers for row in rows):  # the budget ran out
                break
        classifier = self._trained([*self._trial, *self._pool])
        audit = Audit(self._guesses(classifier, self._audit), [self.answers[row] for row in self._audit])
        if (findings := audit.findings(self._agree)) is None:
            raise CannotCertify(f"in an audit of {len(self._audit):,} rows, even its surest answers were often wrong")
        return classifier, findings

    def left_to_model(self, classifier: Classifier, threshold: float, recorded: set[str]) -> int:
        """How many requests of the table are still to be paid for. `recorded` has the texts answered before."""
        asked = recorded | {self._texts[row] for row in self.answers}
        rest = {text: row for row, text in enumerate(self._texts) if text not in asked}
        unsure_in_sample = sum(guess.lead <= threshold for guess in self._guesses(classifier, list(rest.values())))
        # The audit's rows are random and were not trained on, so they stand for the rows outside the sample.
        unrecorded = [row for row in self._audit if self._texts[row] not in recorded]
        unsure_in_audit = sum(guess.lead <= threshold for guess in self._guesses(classifier, unrecorded))
        return round(unsure_in_sample + unsure_in_audit / len(self._audit) * (self._table_size - len(self._texts)))

    def _guesses(self, classifier: Classifier, rows: Sequence[int]) -> list[Guess]:
        return [classifier.guess(self._features[row], self._vectors[row]) for row in rows]

    def _unsure(self, classifier: Classifier) -> list[int]:
        """The rows of the pool that an audit would now leave to the model, the least sure first."""
        guesses = self._guesses(classifier, self._trial)
        leads = np.array([guess.lead for guess in guesses])
        wrong = np.array([guess.answer != self.answers[row] for guess, row in zip(guesses, self._trial, strict=True)])
        chance_wrong = wrong.astype(float)
        # A fitted curve estimates the rate of disagreement better than the few disagreements themselves.
        if 0 < wrong.sum() < len(wrong):
            chance_wrong = LogisticRegression(C=100).fit(leads[:, None], wrong).predict_proba(leads[:, None])[:, 1]
        # The student takes trial rows, the surest first, until it expects more disagreements than the audit allows.
        allowed = most_wrong(len(self._audit), self._agree) / len(self._audit) * len(self._trial)
        surest_first = np.argsort(-leads)
        not_taken = surest_first[np.cumsum(chance_wrong[surest_first]) > allowed]
        threshold = leads[not_taken].max(initial=0)
        rest = [row for row in self._pool if row not in self.answers]
        ranked = sorted(zip((guess.lead for guess in self._guesses(classifier, rest)), rest, strict=True))
        return [row for lead, row in ranked if lead <= threshold]

    def _trained(self, rows: Sequence[int]) -> Classifier:
        rows = [row for row in rows if self.answers.get(row) is not None]
        answers, targets = np.unique([str(self.answers[row]) for row in rows], return_inverse=True)
        terms = len(self._vocabulary.columns)
        if not terms or not rows:
            raise CannotCertify("the rows have no words in common" if rows else "the model answered too few rows")
        weights = np.zeros((terms + self._vectors.shape[1] + 1, len(answers)), np.float32)
        if len(answers) > 1:
            columns, values, _ = zip(*(self._features[row] for row in rows), strict=True)
            starts = np.cumsum([0, *map(len, columns)], dtype=np.int32)
            words = sparse.csr_array((np.concatenate(values), np.concatenate(columns), starts), (len(rows), terms))
            matrix = sparse.hstack([words, sparse.csr_array(self._vectors[rows])], format="csr")
            # It may warn that it has not converged, or has few rows for so many labels. The audit checks the result.
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                model = LinearSVC(dual=True, tol=0.1, random_state=0).fit(matrix, targets)
            # For two answers it gives only the second one's weights, which leaves the first a score of 0.
            weights[:, -len(model.coef_) :] = np.vstack([model.coef_.T, model.intercept_])
        return Classifier(self._vocabulary, answers.tolist(), weights, self._least_known)
