"""`compare`: each variant of a flow runs over the same rows, and is scored."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any, cast

from flownb.batch.job import Job, MapOptions, budget_of
from flownb.batch.results.batch import Batch, results_of
from flownb.batch.results.pairing import pairs_of
from flownb.batch.results.results import Results
from flownb.batch.results.target import Target
from flownb.batch.rows import NOT_STARTED, Row
from flownb.batch.table import Table
from flownb.calls.budget import Budget
from flownb.core.calls import Spend
from flownb.core.errors import UsageError
from flownb.core.formatting import counted, dollars
from flownb.core.step import Step
from flownb.core.trail import Entry
from flownb.evaluation.comparison import Comparison, Variant
from flownb.evaluation.dataset import labelled_rows
from flownb.evaluation.judge import checked_scoring
from flownb.evaluation.scored_row import Example
from flownb.evaluation.scoring import Scorer
from flownb.evaluation.sheet import Sheet, scored_sheet
from flownb.evaluation.withheld import entry_in
from flownb.plan import Plan, Scoring, as_config
from flownb.providers.choice import is_offline, resolve
from flownb.providers.provider import Provider


def compare_flow(
    flow: Plan,
    data: Any,
    variants: Mapping[str, Any],
    expected: Hashable | None,
    step: str | None,
    score: Scorer | None,
    blank: str | None,
    options: MapOptions,
) -> Comparison:
    if not isinstance(variants, Mapping) or not variants:
        raise UsageError("The variants must be a dict by name, such as {'small': 'openai:gpt-6-luna', 'v2': flow2}.")
    first_target = _target_of(flow, *next(iter(variants.items())), step, options)
    given, own = checked_scoring(score, blank), flow.scorers.get(str(first_target), Scoring())
    scoring = Scoring(own.scorer if given.scorer is None else given.scorer, given.blank or own.blank)
    if expected is None and scoring.scorer is None:
        raise UsageError(
            "There is nothing to score by. Name a column of right answers in `expected`, or give a `score`."
        )
    # Every variant is checked before the first is paid for.
    budget, (table, labels, notes) = budget_of(options), labelled_rows(data, options.get("column"), expected, scoring)
    examples = list(map(Example, table.inputs, labels))
    ready = {
        name: _prepare_variant(flow, name, variant, step, table, options, budget) for name, variant in variants.items()
    }
    scored: dict[str, Variant] = {}
    stopped_by = None
    for name, (work, target) in ready.items():
        if isinstance(work, Job):
            if stopped_by is not None:
                work.stop.because(stopped_by)
            batch, stopped_by = work.run(table, str(name)), work.stop.signal
            if _names_a_model(variants[name], flow):
                _check_was_asked(name, work.plan.run.steps, batch)
        else:
            batch = work
        notes += (note for note in _client_notes(name, variants[name], batch) if note not in notes)
        entries = [_entry(row, target.step) for row in batch.rows]
        scorers = flow.scorers | {str(target): scoring}
        untyped = Step(target.step, lambda ctx: None)  # an earlier batch keeps no steps, and only labels need a type
        sheet = scored_sheet(
            target, untyped, examples, entries, scorers, lambda one: Job.of(flow, [one], options, budget)
        )
        if sheet.problems:
            raise UsageError(f"Variant {name!r}: {sheet.problems[0]}")
        batch.scores = [mark.score for mark in sheet.marks]
        scored[name] = Variant(batch, sheet)
    first = next(iter(scored.values()))
    if step is None and scoring.scorer is None and expected in first.batch.steps[:-1]:
        notes.append(
            f"This scores the last step, {first.step!r}. To score the step {expected!r}, pass step={expected!r}."
        )
    return Comparison(scored, notes + _judge_notes([variant.sheet for variant in scored.values()]))


def _target_of(flow: Plan, name: str, variant: Any, step: str | None, options: MapOptions) -> Target:
    """The step or field to score."""
    owner = f"Variant {name!r}"
    if isinstance(variant, Batch):
        names = results_of(variant).steps
        return Target.named(names[-1] if step is None else step, names, owner)
    flow = variant if isinstance(variant, Plan) else flow
    steps = flow.steps_to_run(until=options.get("until"))
    return Target(_before_effects(steps)) if step is None else Target.named(step, flow.steps, owner)


def _prepare_variant(
    flow: Plan, name: str, variant: Any, step: str | None, table: Table, options: MapOptions, budget: Budget
) -> tuple[Job | Results, Target]:
    """The job that runs a variant, or its results if it is an earlier batch, and the step or field to score."""
    owner, target = f"Variant {name!r}", _target_of(flow, name, variant, step, options)
    if isinstance(variant, Batch):
        earlier = results_of(variant)
        partners = dict(pairs_of(table, earlier.table))
        rows = [earlier.rows[partners[at]] if at in partners else NOT_STARTED for at in range(len(table))]
        lacking = len(table) - len(partners)
        stopped = f"The batch {name!r} lacks {counted(lacking, 'row')}." if lacking else earlier.stopped
        return replace(earlier, table=table, rows=rows, stopped=stopped), target
    own: dict[str, Any] = {**options, "recording": flow.recording_for(options.get("recording"))}
    settings = _settings_of(variant)
    if isinstance(variant, Plan):
        flow, settings = variant, {}
    elif not isinstance(settings, Mapping):
        raise UsageError(
            f"{owner} is a {type(variant).__name__}. It must be a provider, a Flow, an earlier Batch or a dict of "
            "'provider' and 'config'."
        )
    if unknown := settings.keys() - {"provider", "config"}:
        key = min(unknown, key=str)
        raise UsageError(
            f"{owner} has the key {key!r}, but takes only 'provider' and 'config'. "
            f"For a setting, write {{'config': {{{key!r}: ...}}}}."
        )
    own["provider"] = settings.get("provider") or own.get("provider")
    own["config"] = as_config(own.get("config")) | as_config(settings.get("config"))
    steps = flow.steps_to_run(until=target.step)
    if effect := next((one.name for one in steps if one.effect), None):
        raise UsageError(
            f"`compare` ends before the effect {effect!r}, so it cannot score {target.step!r}. "
            "Score a step that comes before the effect."
        )
    if _names_a_model(variant, flow) and all(one.provider is not None for one in steps):
        raise _provider_unused(name, steps[-1].name)
    job = Job.of(flow, steps, cast(MapOptions, own), budget)
    job.change(gateway=job.gateway._replace(effects="stop"))
    return job, target


def _before_effects(steps: Sequence[Step]) -> str:
    """The last step before the first effect, or the first step if that is an effect."""
    harmless = list(takewhile(lambda step: not step.effect, steps))
    return harmless[-1].name if harmless else steps[0].name


def _settings_of(variant: Any) -> Any:
    return {"provider": variant} if isinstance(variant, (str, Provider)) else variant


def _names_a_model(variant: Any, flow: Plan) -> bool:
    """Whether the variant names a provider that a step's own would override. An offline provider replaces them all."""
    settings = _settings_of(variant)
    provider = settings.get("provider") if isinstance(settings, Mapping) else None
    return bool(provider) and not is_offline(resolve(provider, flow.namespace))


def _check_was_asked(name: str, steps: Sequence[Step], batch: Results) -> None:
    """Refuse a variant if only steps with providers of their own called a model. Only the run can tell."""
    own = {step.name for step in steps if step.provider is not None}
    # A row that ended early, or a cached result, leaves out calls that the step would make.
    if any(step.cache and step.name not in own for step in steps):
        return
    if not any(row.finished and row.error is None for row in batch.rows):
        return
    asked = {str(call.request.step) for row in batch.rows for call in row.calls if call.reply.raw is None}
    if asked and asked <= own:
        raise _provider_unused(name, min(asked))


def _provider_unused(name: str, step: str) -> UsageError:
    return UsageError(
        f"Variant {name!r} names a provider, but step {step!r} has its own, so the variant's is never called. "
        "Take `provider` off that step, or compare flows that differ in it."
    )


def _client_notes(name: str, variant: Any, batch: Results) -> list[str]:
    """Notes on the steps that a variant's provider did not reach. Refuses a variant that changed nothing at all."""
    settings = _settings_of(variant)
    if not isinstance(settings, Mapping) or not settings.get("provider"):
        return []
    calls = [call for row in batch.rows for call in row.calls]
    models = {call.request.step: call.provider for call in calls if call.reply.raw is not None}
    notes = [
        f"Step {step!r} calls {model} with a client of its own. A variant's provider or `%flow provider` does not "
        "change a client's model."
        for step, model in models.items()
    ]
    # A call that failed has no body, which is what tells a client's call from a provider's.
    others = (call for call in calls if call.reply.raw is None and not (call.error and call.request.step in models))
    if notes and not any(others) and not settings.get("config"):
        raise UsageError(
            f"Variant {name!r} names a provider that no step asked. {notes[0]} Have the step read its model from "
            "ctx.config, and compare variants such as {'config': {'model': ...}}."
        )
    return notes


def _entry(row: Row, step: str) -> Entry | None:
    return entry_in(row, step) or (Entry(step, "skipped") if row.finished else None)


def _judge_notes(sheets: Sequence[Sheet]) -> list[str]:
    scores = [mark.verdict for sheet in sheets for mark in sheet.marks if mark.verdict is not None]
    spend, notes = Spend.of(call for sheet in sheets for call in sheet.calls), []
    if spend.calls or spend.replayed:
        calls = f"{counted(spend.calls, 'call')} paid, {spend.replayed:,} replayed"
        notes.append(
            f"The judge, whose cost is no part of a variant's: {calls}, {dollars(spend.cost, 'cost unknown')}."
        )
    if silent := [score.reason for score in scores if score.right is None and score.reason]:
        notes.append(f"The judge gave no verdict on {counted(len(silent), 'result')}, which are left out: {silent[0]}")
    return notes
