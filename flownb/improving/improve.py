"""`Flow.improve` and `%flow improve`: say the cost, try shots and rewrites, and test the winner on held-out rows."""

from __future__ import annotations

import math
from collections.abc import Hashable
from os import PathLike
from pathlib import Path
from typing import Any

from flownb.batch.job import Job, MapOptions, budget_of
from flownb.batch.progress import ProgressBar
from flownb.batch.results.target import Target
from flownb.core.calls import Spend
from flownb.core.errors import UsageError
from flownb.core.formatting import counted, dollars
from flownb.core.stored import revive
from flownb.core.trail import Entry
from flownb.evaluation.dataset import Dataset, holds_labels, labelled_rows
from flownb.evaluation.holdout import DEFAULT_SHARE, checked_share
from flownb.evaluation.judge import Judge
from flownb.evaluation.scored_row import Example, ScoredRow
from flownb.evaluation.withheld import job_without_effects
from flownb.improving.answers import check_answers_fit, check_has_answers
from flownb.improving.improvement import AFTER, BEFORE, LABELS_ALONE, Improvement
from flownb.improving.outlook import SAMPLE, Outlook
from flownb.improving.search import TextSearch
from flownb.improving.task import Task
from flownb.improving.trials import MARGIN, RESUME, OutOfMoney, Trials, check_budget
from flownb.improving.writer import MOST_REWRITES
from flownb.llm.extraction import is_label
from flownb.plan import Plan, ProviderLike, Scoring
from flownb.providers.choice import check, choose
from flownb.shots.picker import with_shots


def improve_flow(
    plan: Plan,
    data: Any,
    expected: Hashable | None,
    step: str | None,
    writer: ProviderLike,
    holdout: float | None,
    options: MapOptions,
) -> Improvement:
    steps = plan.steps_to_run()
    if step is None and len(prompts := [one.name for one in steps if one.kind == "prompt"]) != 1:
        found = f"Choose one of {', '.join(prompts)} with `step=`" if prompts else f"Flow {plan.name!r} has none"
        raise UsageError(f"`improve` rewrites one prompt step. {found}.")
    target = Target.named(step or prompts[0], plan.steps, f"Flow {plan.name!r}")
    # A notebook's held-out rows stay held out.
    shares = [checked_share(share) for share in (holdout, plan.held_out_share()) if share is not None]
    examples = _examples_in(data, plan, target, expected, options.get("column"))
    return improve(Task.of(plan, target, examples, max(shares, default=DEFAULT_SHARE)), writer, options)


def _examples_in(data: Any, plan: Plan, target: Target, expected: Hashable | None, column: Any) -> list[Example]:
    if isinstance(data, str | PathLike) and holds_labels(Path(data)):
        labels = Dataset.of_labels(Path(data), plan)
        return list(labels.examples_of(target, labels.inputs_for(plan)).values())
    table, values, _ = labelled_rows(data, column, expected, plan.scorers.get(str(target), Scoring()))
    examples = list(map(Example, table.inputs, values))
    check_has_answers(plan, target, examples, "Name their column with `expected=`, or set a scorer with `flow.score`.")
    return examples


def improve(task: Task, writer: ProviderLike, options: MapOptions) -> Improvement:
    writer, budget = check(writer) or task.step.provider, budget_of(options)
    job = job_without_effects(task.plan, task.steps, options, budget=budget)
    _check_job(job, task, writer, options)
    check_answers_fit(task)
    try:
        return _improve(task, job, writer, budget.limit)
    except KeyboardInterrupt:  # raised anew, without the frames of wherever the search was
        raise KeyboardInterrupt(f"The search was interrupted. {RESUME}") from None


def _improve(task: Task, job: Job, writer: ProviderLike, limit: float | None) -> Improvement:
    outlook = Outlook.of(task, job, writer)
    trials = Trials(task, job, limit, outlook.rewrite_price)
    search = TextSearch(task, trials, writer)
    job.progress = ProgressBar(f"Improving {task.target}", outlook.rows, job.pace, shown=job.plan.run.parent is None)
    try:
        check_budget(limit, outlook.least)
        print(outlook.text(limit), flush=True)
        with trials.within_kernel_budget(outlook.least):
            trials.run(task.original, task.searched[:SAMPLE])
        # Now the prices are real. A repeat starts from these, so it passes its first check if this one passes.
        outlook = Outlook.of(task, job, writer)
        check_budget(limit, outlook.least)
        with trials.within_kernel_budget(outlook.least - (Spend.of(trials.calls).cost or 0.0)):
            trials.run(task.original, task.searched)
        notes = _search(task, trials, search)
        return Improvement(task, trials.best, _test(task, trials), Spend.of(trials.calls), notes)
    except OutOfMoney as short:
        raise _too_small(short, outlook, Spend.of(trials.calls)) from None
    finally:
        job.progress.close(None)


def _too_small(short: OutOfMoney, outlook: Outlook, usage: Spend) -> UsageError:
    spent = "so nothing was spent"
    if usage.calls:
        spent = f"going by {counted(usage.calls, 'call')} that cost {dollars(usage.cost)}"
    # The sum that it names has some slack, since it is rounded and the prices are estimates.
    needed = dollars(MARGIN * max(short.needed, outlook.least))
    whole = "" if outlook.most is None else f" The whole search may cost {dollars(outlook.most)}."
    return UsageError(
        f"{short.budget} is too small to try even one other prompt and test it, {spent}. "
        f"Raise it to about {needed} or more.{whole}"
    )


def _check_job(job: Job, task: Task, writer: ProviderLike, options: MapOptions) -> None:
    for option in ("defer", "until"):
        if options.get(option):
            raise UsageError(f"`improve` takes no `{option}`: it runs the flow up to its step, in many small rounds.")
    if job.gateway.store is None:
        raise UsageError("`improve` needs a recording, from which it resumes and replays the earlier steps. Give one.")
    run = job.plan.run
    for named in (task.step.provider, writer):
        if (model := choose(run.provider, named, run.namespace)) is None or model.answers_offline:
            raise UsageError("`improve` needs a model, for the step and as its writer. Set one, such as openai:MODEL.")


def _search(task: Task, trials: Trials, search: TextSearch) -> list[str]:
    """Run the candidates on the searched rows, and return notes on how that went."""
    marks = [trial.mark for trial in trials.run(task.original, task.searched)]
    if all(mark.failed or math.isnan(mark.score) for mark in marks):
        why = marks[0].verdict.reason if marks[0].verdict else marks[0].entry and marks[0].entry.note
        raise UsageError(f"Step {task.step.name!r} has no result to score on any row, so mend that first: {why}")
    ending = []
    try:
        if task.tries_shots and not trials.is_perfect(task.original):
            trials.search(task.original._replace(adds_shots=True), task.searched)
        search.run()
        if task.tries_shots and not trials.is_perfect(trials.best):
            trials.search(search.best_without_shots._replace(adds_shots=True), task.searched)
    except OutOfMoney as short:
        if not trials.has_tried_another:
            raise
        ending = [f"{short.budget} ended the search early. With a larger one, the same call goes on from here."]
    rewrites = f"The writer made {counted(search.rewrites, 'rewrite')}."
    rewrites += "".join(f" {count} thrown out: it {reason}." for reason, count in search.rejected.items())
    if search.rejected.total() == MOST_REWRITES:
        rewrites += " Try another writer."
    scores = f"{trials.mean(task.original):.3f} before, and {trials.mean(trials.best):.3f} at best"
    return [f"On its {len(task.searched)} rows, which flatter the winner, the score was {scores}.", rewrites, *ending]


def _test(task: Task, trials: Trials) -> dict[str, list[ScoredRow]]:
    """The held-out rows, by the name of what answered them."""
    winner = trials.best
    marks = {BEFORE: [trial.mark for trial in trials.run(task.original, task.held_out)]}
    marks[AFTER] = marks[BEFORE] if winner == task.original else [t.mark for t in trials.run(winner, task.held_out)]
    if alone := _labels_alone(task, trials):
        marks[LABELS_ALONE] = alone
    return marks


def _labels_alone(task: Task, trials: Trials) -> list[ScoredRow]:
    """For a labelling step, the held-out rows as the most similar example would answer each."""
    step = task.step
    if task.shots is None or not is_label(step.output) or isinstance(task.scorer, Judge):
        return []
    picker = with_shots(task.action, task.shots, step.name).shots
    assert picker is not None
    nearest = [picker.pool.nearest(task.examples[row].input, 1) for row in task.held_out]
    if not all(nearest):
        return []
    entries = [Entry(step.name, "ok", revive(shot.answer, step.output)) for (shot,) in nearest]
    for at, trial in enumerate(trials.run(task.original, task.held_out)):
        if trial.mark.entry is not None and trial.mark.entry.status == "skipped":  # as it would be with any answerer
            entries[at] = trial.mark.entry
    return trials.score(step, task.held_out, entries).marks
