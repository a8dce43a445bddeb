"""What `improve` says before it spends: the rows, the most that it expects to pay, and the least gain that counts."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import numpy as np

from flownb.batch.forecast import TOKENS_A_CHARACTER
from flownb.batch.job import Job
from flownb.batch.replay_only import collect
from flownb.batch.table import Table
from flownb.batch.unanswered import unanswered
from flownb.calls.budget import kernel_budget
from flownb.calls.prices import price_of
from flownb.core.calls import Call, Usage, total
from flownb.core.formatting import counted, dollars
from flownb.core.trail import Entry
from flownb.evaluation.intervals import paired_difference
from flownb.evaluation.judge import Judge
from flownb.improving.task import Task
from flownb.improving.trials import MARGIN
from flownb.improving.writer import INSTRUCTIONS, MOST_MISTAKES, MOST_REWRITES
from flownb.llm.extraction import is_label
from flownb.providers.choice import choose
from flownb.providers.provider import Provider
from flownb.recording.call_records import length_of
from flownb.values.text import as_text, text_or_type

# The tokens that are assumed where no recorded call shows them.
_LABEL, _ANSWER, _ADDED_RULES, _VERDICT, _REWRITE = 10, 300, 150, 60, 500
# The first searched rows, which give the price of a row.
SAMPLE = 20


@dataclass
class Outlook:
    task: Task
    # The most rows that will be run, each judged row and each rewrite included. A row may make any number of calls.
    rows: int
    # The most that it expects to pay, or `None` if a price is unknown.
    most: float | None
    # What it takes to try and test one candidate, and to ask the writer once. An unknown price counts as 0.
    least: float
    rewrite_price: float
    basis: str

    @classmethod
    def of(cls, task: Task, job: Job, writer: Any) -> Outlook:
        prices = _Prices(task, job)
        searched, held_out, shots_rounds = len(task.searched), len(task.held_out), 2 if task.tries_shots else 0
        rewritten = prices.plus(_ADDED_RULES)
        dearest = prices.plus(_ADDED_RULES + prices.shots_tokens()) if task.tries_shots else rewritten
        rewrite_price, verdict_price = prices.rewrite(writer), prices.verdict()
        counts_and_prices = [
            (searched + held_out, prices.row),
            (MOST_REWRITES * searched, rewritten),
            (shots_rounds * searched + held_out, dearest),
            (MOST_REWRITES, rewrite_price),
        ]
        rows = sum(count for count, _ in counts_and_prices[:-1])
        counts_and_prices.append((rows, verdict_price))
        most = total(price and count * price for count, price in counts_and_prices)
        first = prices.plus(prices.shots_tokens()) if task.tries_shots else rewritten
        least = (searched + held_out) * sum(price or 0.0 for price in (prices.row, first, verdict_price, verdict_price))
        if not task.tries_shots:
            least += rewrite_price or 0.0
        rows = rows * (2 if prices.judge else 1) + MOST_REWRITES
        return cls(task, rows, most, MARGIN * least, rewrite_price or 0.0, prices.basis)

    def text(self, limit: float | None) -> str:
        task, held_out = self.task, len(self.task.held_out)
        tries = f"{'shots and ' if task.tries_shots else ''}up to {MOST_REWRITES} rewrites"
        cost = "The cost is unknown, since a model has no price."
        if self.most is not None:
            cost = f"That is expected to cost at most {dollars(self.most)}, {self.basis}."
            if budget := _tightest_budget(limit, self.most):
                cost += f" The search ends early if need be, to keep within {budget}."
        test = f"The winner is tested on {held_out} held-out rows"
        if not callable(task.scorer):  # a function may give any number
            test += f", of which it must gain at least {_least_gain(held_out)}"
        rows = counted(len(task.searched), "row")
        lines = [
            f"Improving {str(task.target)!r} on {rows}, with {tries}: at most {self.rows:,} rows to run in all.",
            cost,
            f"{test}.",
        ]
        if task.shots is not None and not task.tries_shots and task.action.shots is None:
            lines.append("Shots are not tried, since they show whole inputs, and the prompt does not read `input`.")
        return "\n".join([*lines, task.left_out]).rstrip()


def _tightest_budget(limit: float | None, cost: float) -> str:
    """Names the lower of the call's budget and the kernel's, if that is less than the cost."""
    budgets = [(cost, "")]
    if limit is not None:
        budgets.append((limit, f"${limit:g}"))
    if kernel_budget.limit is not None:
        left = max(kernel_budget.limit - kernel_budget.spent, 0.0)
        budgets.append((left, f"the {dollars(left)} left of `%flow budget`"))
    return min(budgets)[1]


def _least_gain(rows: int) -> int:
    """The fewest rows that a prompt must fix, if it breaks none, for the interval to exclude 0."""
    before, after = np.zeros(rows), np.zeros(rows)
    for won in range(1, rows):
        after[:won] = 1
        if paired_difference(after, before).low > 0:
            return won
    return rows


class _Prices:
    """From the recording if it has whole rows, and otherwise from the length of the requests."""

    def __init__(self, task: Task, job: Job) -> None:
        self._task, self._run = task, job.plan.run
        inputs = [task.examples[row].input for row in task.searched[:SAMPLE]]
        self._input_tokens = fmean(len(as_text(input, text_or_type)) for input in inputs) * TOKENS_A_CHARACTER
        self._answer_tokens = _LABEL if is_label(task.step.output) else _ANSWER
        self._model = self._provider(task.step.provider)
        self.judge = task.scorer if isinstance(task.scorer, Judge) else None
        results, unsent = collect(replace(job, progress=None), Table(inputs), f"{task.plan.name} (estimate)")
        self._unsent = unsent.providers
        whole = [row for row in results.rows if row.calls and all(entry.status != "waiting" for entry in row.entries)]
        if whole:
            self.basis = f"going by {counted(len(whole), 'recorded row')}"
        else:
            self.basis = f"assuming {self._answer_tokens} tokens an answer (a model that reasons takes more)"
        rows = whole or results.rows
        price = total(self._of_entry(entry) for row in rows for entry in row.entries)
        self.row: float | None = price and price / len(rows)
        entries = [row.entry(task.step.name) for row in rows]
        self._prompts_a_row = fmean(_prompts_in(entry) if entry else 1 for entry in entries)

    def plus(self, tokens: float) -> float | None:
        """The price of a row whose prompt is so much longer."""
        return total([self.row, _price(self._model, tokens * self._prompts_a_row, 0)])  # type: ignore[no-any-return]

    def shots_tokens(self) -> float:
        shots = self._task.shots
        return 0 if shots is None else shots.k * (self._input_tokens + self._answer_tokens)

    def rewrite(self, writer: Any) -> float | None:
        prompt = len(self._task.action.text) * TOKENS_A_CHARACTER
        mistakes = MOST_MISTAKES * (self._input_tokens + 2 * self._answer_tokens)
        read = len(INSTRUCTIONS) * TOKENS_A_CHARACTER + 2 * prompt + mistakes
        return _price(self._provider(writer), read, prompt + _REWRITE)

    def verdict(self) -> float | None:
        if self.judge is None:
            return 0.0
        read = self._input_tokens + 2 * self._answer_tokens + _VERDICT
        return _price(self._provider(self.judge.provider), read, _VERDICT)

    def _of_entry(self, entry: Entry) -> float | None:
        lacking = unanswered(entry.calls)
        prices = [call.price for call in entry.calls if call.replayed]
        for call in lacking:
            tokens = (length_of(call.request.messages) + _length_of_schema(call)) * TOKENS_A_CHARACTER
            prices.append(_price(self._unsent[call.provider], tokens, self._answer_tokens))
        step = next(step for step in self._task.steps if step.name == entry.step)
        if entry.status == "waiting" and not lacking and step.kind == "prompt":  # it needs an earlier answer
            tokens = len(getattr(step.action, "text", "")) * TOKENS_A_CHARACTER + self._input_tokens
            prices += [_price(self._provider(step.provider), tokens, self._answer_tokens)] * _prompts_in(entry)
        return total(prices, 0.0)  # type: ignore[no-any-return]

    def _provider(self, named: Any) -> Provider | None:
        return choose(self._run.provider, named, self._run.namespace)


def _length_of_schema(call: Call) -> int:
    """Services bill the answer's schema as input, and it can be most of a short request."""
    schema = call.request.output_schema
    return 0 if schema is None else len(json.dumps(schema))


def _prompts_in(entry: Entry) -> int:
    """How often the step sends its prompt for a row. Once, if that is not known yet."""
    return len(entry.calls) or entry.item_count or 1


def _price(provider: Provider | None, read: float, written: float) -> float | None:
    return None if provider is None else price_of(provider, Usage(round(read), round(written)))
