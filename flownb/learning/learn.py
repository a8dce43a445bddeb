"""`Flow.learn`: trains a local classifier, the student, on a model's answers to one labelling step.

This file collects the step's requests and asks the model through the flow. `rounds.py` chooses which rows to ask about,
and `audit.py` decides how sure the student must be before it may answer.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from numbers import Real
from statistics import fmean
from typing import Any

import numpy as np

from flownb.batch.job import Job, MapOptions, budget_of
from flownb.batch.replay_only import collect
from flownb.batch.results.results import Results
from flownb.batch.table import Table
from flownb.batch.unanswered import unanswered
from flownb.core.calls import Reply, Request, total
from flownb.core.errors import BudgetExceeded, ProviderError, Stopped, UsageError
from flownb.core.step import Step
from flownb.core.stored import adapter
from flownb.learning.audit import audit_size
from flownb.learning.classifier import unit
from flownb.learning.features import Numbers
from flownb.learning.lesson import About, Lesson
from flownb.learning.provider import LearnedProvider, name_of_embedder
from flownb.learning.question import Frame, marks_of
from flownb.learning.report import StudentReport
from flownb.learning.rounds import ActiveLearning, CannotCertify, check_size
from flownb.llm.actions import PromptAction
from flownb.llm.extraction import is_label
from flownb.plan import Plan
from flownb.providers.choice import choose
from flownb.providers.provider import MOST_TEXTS, Embedder, Provider, check_embedder
from flownb.values.types import name_of

_SAMPLE = 20_000  # a larger table is sampled down to this many rows
_FOR_LABELS = "`learn` is for a prompt step whose output is a Literal, an enum or a bool"


def learn_flow(
    plan: Plan, data: Any, name: str | None, agree: float, embed: Embedder, options: MapOptions
) -> LearnedProvider:
    if not isinstance(agree, Real) or not 0.5 <= agree < 1:
        raise UsageError(f"`agree` is a share from 0.5 to below 1, such as 0.95, not {agree!r}.")
    check_embedder(embed)
    steps = _steps_until(plan, name or options.get("until"))
    step, own = steps[-1], options.get("provider") or plan.provider
    model = choose(own, step.provider, plan.namespace)
    if model is None or model.answers_offline:
        raise UsageError(f"Step {step.name!r} has no model to learn from. Pass one, as in provider='openai:MODEL'.")
    model, table = _without_student(model, step.name), Table.of(data, options.get("column"))
    named = step.provider or own
    report = StudentReport(step.name, float(agree), len(table))
    lesson = Lesson(About(report, named if isinstance(named, str) else None, name_of_embedder(embed)))
    if step.provider is not None:
        report.warnings.append(f"Step {step.name!r} names its own provider, so put the student there.")
    job = Job.of(plan, [*steps[:-1], replace(step, provider=model)], options, budget_of(options))
    job.change(gateway=job.gateway._replace(effects="stop"))
    try:
        check_size(len(table), agree)
        _Teacher(job, table, lesson).teach(embed)
    except CannotCertify as obstacle:
        report.obstacle = str(obstacle)
    return LearnedProvider(model, lesson, embed)


def _steps_until(plan: Plan, name: str | None) -> list[Step]:
    if name is None:
        names = [step.name for step in plan.steps_to_run() if step.kind == "prompt" and is_label(step.output)]
        if len(names) != 1:
            found = f"Choose one of {', '.join(names)} with `step=`" if names else f"Flow {plan.name!r} has none"
            raise UsageError(f"{_FOR_LABELS}. {found}.")
        name = names[0]
    steps = plan.steps_to_run(until=name)
    step, action = steps[-1], steps[-1].action
    if not isinstance(action, PromptAction) or not is_label(step.output):
        given = f"gives {name_of(step.output or str)}" if step.kind == "prompt" else "is no prompt step"
        raise UsageError(f"{_FOR_LABELS}, and {name!r} {given}.")
    for option, value in {"each": step.each, "tools": action.tools, "files": action.files, "fold": action.fold}.items():
        if value:
            raise UsageError(f"Step {name!r} has `{option}`, but a student gives one label for a row's text alone.")
    if effect := next((earlier.name for earlier in steps if earlier.effect), None):
        raise UsageError(f"`learn` performs no effect, and {effect!r} is one. Put effects after {name!r}.")
    return steps


def _without_student(provider: Any, step: str) -> Any:
    """A student must learn from the model, and not from an earlier student of its step."""
    if not provider.is_adapter:
        return provider
    inner = _without_student(provider.delegate, step)
    if provider.student_of == step:
        return inner
    if inner is not provider.delegate:
        provider = copy(provider)
        provider.delegate = inner
    return provider


class _PlaceholderProvider(Provider):
    """Replaces the model while requests are collected, so that no adapter or default parameter changes them."""

    def complete(self, request: Request) -> Reply:
        raise NotImplementedError


class _Teacher:
    def __init__(self, job: Job, table: Table, lesson: Lesson) -> None:
        self._job, self._lesson, self._report = job, lesson, lesson.about.report
        *self._earlier, self._step = job.plan.run.steps
        # Seeded, so that learning again asks about the same rows, whose answers are recorded.
        order = np.random.default_rng(0).permutation(len(table))[: max(_SAMPLE, 3 * audit_size(0, self._report.agree))]
        self._inputs = [table.inputs[position] for position in order]
        self._prices: list[float | None] = []

    def teach(self, embed: Embedder) -> None:
        about, report, sampled = self._lesson.about, self._report, len(self._inputs)
        requests = self._requests()
        report.rows = round(report.rows * len(requests) / sampled)
        check_size(len(requests), report.agree)
        about.frame = Frame.of(requests)
        texts = [about.frame.inside(request) or "" for request in requests]
        rounds = ActiveLearning(texts, self._vectors(texts, embed), report.rows, report.agree, self._buy_answers)
        recorded = {texts[row] for row in self._recorded()}
        self._lesson.classifier, report.findings = rounds.learn()
        scale = report.rows / len(texts)  # the texts may be a sample of the table
        report.asked = round(len(recorded) * scale) + len({texts[row] for row in rounds.answers} - recorded)
        report.repeats = round((len(texts) - len(set(texts))) * scale)
        report.left = rounds.left_to_model(self._lesson.classifier, report.findings.threshold, recorded)
        report.price = None if None in self._prices else fmean(price or 0 for price in self._prices)
        if self._job.stop.is_set():
            report.warnings.append("The budget ended the learning early.")

    def _requests(self) -> list[Request]:
        """The request of each row that reaches the step. The other rows are dropped."""
        name, title = self._step.name, f"{self._job.plan.run.flow} (reading the rows)"
        action = self._step.action
        assert isinstance(action, PromptAction)
        # A student reads a row's own text, without the shots.
        step = replace(self._step, action=replace(action, shots=None), provider=_PlaceholderProvider())
        job = self._job_for([*self._earlier, step])
        results, _ = collect(job, Table(self._inputs), title)
        if self._lacks_earlier_answers(results):
            self._run(self._job_for(self._earlier), self._inputs, "earlier steps", whole=True)
            if self._lacks_earlier_answers(results := collect(job, Table(self._inputs), title)[0]):
                raise UsageError(f"Step {name!r} reads an earlier call, which is not recorded. `learn` needs it to be.")
        entries = ((at, row.entry(name)) for at, row in enumerate(results.rows))
        found = {at: calls[0].request for at, entry in entries if entry and (calls := unanswered(entry.calls))}
        if not found:
            error = next((f" The first error: {row.error}" for row in results.rows if row.error), "")
            raise UsageError(f"No row reaches step {name!r}.{error}")
        first, model = next(iter(found)), self._step.provider
        self._lesson.about.marks = marks_of(found[first], action.template, results.context(first), model, action)
        self._inputs = [self._inputs[at] for at in found]
        return list(found.values())

    def _recorded(self) -> list[int]:
        """The rows that the model has answered already, on which a student saves nothing."""
        results, _ = collect(self._job, Table(self._inputs), f"{self._job.plan.run.flow} (reading the recording)")
        entries = (row.entry(self._step.name) for row in results.rows)
        return [position for position, entry in enumerate(entries) if entry and entry.status == "ok"]

    def _lacks_earlier_answers(self, results: Results) -> bool:
        entries = (row.entry(self._step.name) for row in results.rows)
        return any(entry and entry.status == "waiting" and not entry.calls for entry in entries)

    def _vectors(self, texts: Sequence[str], embed: Embedder) -> Numbers:
        if embed is None:
            return np.zeros((len(texts), 0), np.float32)
        step = Step(
            "embed", lambda ctx: unit(np.array(ctx.llm.embed(ctx.input, model=embed))), provider=self._step.provider
        )
        worded = list(dict.fromkeys(filter(str.strip, texts)))  # services refuse an empty text
        parts = [worded[start : start + MOST_TEXTS] for start in range(0, len(worded), MOST_TEXTS)]
        rows = self._run(self._job_for([step]), parts, "vectors", whole=True).rows
        if error := next((row.error for row in rows if row.error), None):
            raise ProviderError(f"`embed` failed: {error}")
        vectors = np.concatenate([row.entries[0].value for row in rows])
        by_text = dict(zip(worded, vectors, strict=True))
        return np.array([by_text.get(text, 0 * vectors[0]) for text in texts])

    def _buy_answers(self, positions: Sequence[int], title: str) -> dict[int, str | None]:
        rows = self._run(self._job, [self._inputs[position] for position in positions], title).rows
        answers: dict[int, str | None] = {}
        for position, row in zip(positions, rows, strict=True):
            if (entry := row.entry(self._step.name)) is not None and entry.status == "ok":
                label = adapter(self._step.output).dump_python(entry.value, mode="json")
                answers[position] = json.dumps({"value": label})
                self._prices.append(total(call.price for call in entry.calls))
            elif row.finished:
                answers[position] = None
        if answers and not self._prices:
            raise ProviderError(f"The model answered no row of {self._step.name!r}: {rows[0].error}")
        return answers

    def _job_for(self, steps: Sequence[Step]) -> Job:
        job = self._job.for_steps(steps)
        if steps is self._earlier:  # a Goto may still name the step
            job.change(later_steps=[self._step.name, *(job.plan.run.later_steps or ())])
        return job

    def _run(self, job: Job, inputs: Sequence[Any], title: str, *, whole: bool = False) -> Results:
        """A used-up budget ends the learning early, provided that some answers were bought. Other stops are raised."""
        results = job.run(Table(inputs), f"{job.plan.run.flow} (learning: {title})", keep_bar=False)
        spent = self._prices or any(call.price for row in results.rows for call in row.calls)
        if job.stop.is_set() and not (isinstance(job.stop.signal, BudgetExceeded) and spent):
            raise job.stop.signal or Stopped("The run was stopped.")
        if job.stop.is_set() and whole:
            raise CannotCertify(f"the budget ran out on the {title}")
        return results
