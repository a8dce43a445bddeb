"""Active learning: each round asks the model about the rows that the classifier is least sure of.

The rounds stop when another one would no longer lower the expected bill.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from itertools import count

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from flownb.learning.audit import Audit, audit_size, most_wrong
from flownb.learning.classifier import Classifier, Guess
from flownb.learning.features import Numbers, Vocabulary
from flownb.learning.report import Findings

# Given rows and a title: the model's answers, with `None` where it failed. It leaves out those that it cannot pay for.
Ask = Callable[[Sequence[int], str], dict[int, str | None]]


class CannotCertify(Exception):
    """The message says why, for the user."""


def check_size(rows: int, agree: float) -> None:
    if rows < (least := 3 * audit_size(0, agree)):
        raise CannotCertify(f"that takes a table of at least {least:,} rows, and this has {rows:,}")


class ActiveLearning:
    """The texts are in random order, and stand for a table of `rows`. They are split in three.

    The audit rows set the final threshold, and are never trained on. The trial rows measure each round, and join the
    training set only at the end. The pool is what the rounds pick their rows from.
    """

    def __init__(self, texts: Sequence[str], vectors: Numbers, rows: int, agree: float, ask: Ask) -> None:
        check_size(len(texts), agree)
        self._texts, self._vectors, self._agree, self._ask = texts, vectors, agree, ask
        self._scale = rows / len(texts)
        size = min(audit_size(rows, agree), len(texts) // 3)
        self._audit = range(size)
        audited = set(texts[:size])
        others = list({texts[row]: row for row in range(size, len(texts)) if texts[row] not in audited}.values())
        self._trial, self._pool = others[: size // 2], others[size // 2 :]
        if len(self._pool) < size // 2:
            raise CannotCertify(f"the table has only {len(set(texts)):,} different requests")
        self._vocabulary = Vocabulary.of([texts[row] for row in self._pool])
        self._features = [self._vocabulary.read(text) for text in texts]
        self._least_known = 0.9 * float(np.quantile([self._features[row].known for row in self._trial], 0.02))
        self.answers: dict[int, str | None] = {}

    def learn(self) -> tuple[Classifier, Findings]:
        first = self._pool[: len(self._trial)]
        # The audit is paid for first, so that the budget may end in any later round.
        if not self._answered([*self._audit, *self._trial, *first], "the audit and round 1"):
            raise CannotCertify("the budget ran out before the audit was complete")
        bills: list[float] = []
        for number in count(2):
            unsure = self._unsure(self._trained(self._pool))
            bills.append(len(self.answers) + len(unsure) * self._scale)
            learned = len(self.answers) - len(self._audit)
            # One round's forecast is too rough to stop on, so it is compared with that of two rounds ago.
            if len(unsure) * self._scale < learned / 10 or (len(bills) > 2 and bills[-1] > 0.98 * bills[-3]):
                break
            # These would go to the model anyway, and their answers may settle the other half.
            if not self._answered(unsure[: min(len(unsure) // 2, learned // 3) + 1], f"round {number}"):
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
        unsure = sum(guess.lead <= threshold for guess in self._guesses(classifier, list(rest.values())))
        unpaid = [row for row in self._audit if self._texts[row] not in recorded]
        beyond = sum(guess.lead <= threshold for guess in self._guesses(classifier, unpaid)) / len(self._audit)
        return round(unsure + beyond * (self._scale - 1) * len(self._texts))

    def _answered(self, rows: Sequence[int], title: str) -> bool:
        """Ask the model, and say whether the budget allowed every row."""
        answers = self._ask(rows, title)
        self.answers |= answers
        return len(answers) == len(rows)

    def _guesses(self, classifier: Classifier, rows: Sequence[int]) -> list[Guess]:
        return [classifier.guess(self._features[row], self._vectors[row]) for row in rows]

    def _unsure(self, classifier: Classifier) -> list[int]:
        """The rows of the pool that an audit would now leave to the model, the least sure first."""
        guesses = self._guesses(classifier, self._trial)
        leads = np.array([guess.lead for guess in guesses])
        wrong = np.array([guess.answer != self.answers[row] for guess, row in zip(guesses, self._trial, strict=True)])
        # A fitted curve estimates the rate of disagreement better than the few disagreements themselves.
        if 0 < wrong.sum() < len(wrong):
            wrong = LogisticRegression(C=100).fit(leads[:, None], wrong).predict_proba(leads[:, None])[:, 1]
        surest_first = np.argsort(-leads)
        allowed = most_wrong(len(self._audit), self._agree) / len(self._audit)
        threshold = leads[surest_first][np.cumsum(wrong[surest_first]) > allowed * len(leads)].max(initial=0)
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
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # the audit checks the result
                model = LinearSVC(dual=True, tol=0.1, random_state=0).fit(matrix, targets)
            # For two answers it gives only the second one's weights, which leaves the first a score of 0.
            weights[:, -len(model.coef_) :] = np.vstack([model.coef_.T, model.intercept_])
        return Classifier(self._vocabulary, answers.tolist(), weights, self._least_known)
