"""`estimate`: the rows run as far as the recording takes them, and the calls beyond that are extrapolated."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from flownb.batch.deferred.own_clients import check_no_client_calls, check_no_clients
from flownb.batch.forecast import Forecast, Part
from flownb.batch.job import Job, MapOptions, budget_of
from flownb.batch.replay_only import collect
from flownb.batch.table import Table
from flownb.core.calls import total
from flownb.core.formatting import counted, dollars, tokens_and_cost
from flownb.plan import Plan
from flownb.values.equality import occurrences


@dataclass(frozen=True, repr=False)
class Estimate:
    """What `map` would replay and pay for. `tokens` and `cost` are `None` if unknown; `basis` gives the grounds."""

    rows: int
    replayed: int
    new_calls: int
    tokens: int | None
    cost: float | None
    basis: str
    # The minimum and the maximum. They differ if what runs depends on answers that are not recorded yet.
    calls_range: tuple[int, int] = (0, 0)
    cost_range: tuple[float, float] | None = None

    def __repr__(self) -> str:
        tokens, cost = tokens_and_cost(self.tokens, self.cost)
        fewest, most = self.calls_range
        if fewest == most:
            calls, spending = counted(self.new_calls, "new call"), f"{tokens}, {cost}"
        else:
            calls = f"{fewest:,} to {counted(most, 'new call')}"
            spending = " to ".join(map(dollars, self.cost_range)) if self.cost_range else cost
        figures = f"{calls}, {self.replayed:,} replayed, {spending}"
        return f"Estimate for {counted(self.rows, 'row')}: {figures}\n{self.basis}"


def estimate_flow(flow: Plan, data: Any, options: MapOptions) -> Estimate:
    budget = budget_of(options)
    job = Job.of(flow, flow.steps_to_run(until=options.get("until")), options, budget)
    if job.defer:
        check_no_clients(job.plan.run)
    table = Table.of(data, options.get("column"))
    batch, unsent = collect(job, table, f"{flow.name} (estimate)")
    if job.defer:
        check_no_client_calls(batch.rows, unsent.providers)
    plan = job.plan
    repeats = [plan.share and bool(occurrence) for occurrence in occurrences(table.inputs)]
    forecast = Forecast(plan.run, batch.rows, repeats, unsent.providers, job.defer)
    steps = [found for position in range(len(plan.run.steps)) for found in forecast.of(position)]
    parts = [step.expected for step in steps]
    calls, cost = _calls_and_cost(parts)
    fewest_calls, low = _calls_and_cost([step.least for step in steps])
    most_calls, high = _calls_and_cost([step.most for step in steps])
    tokens = total(part.tokens for part in parts)
    basis = [part.basis for part in parts] or ["No row needs a new call."]
    if job.defer and cost:
        basis.append("Deferred requests are at the batch price.")
    if failed := [row for row in batch.rows if row.error is not None]:
        basis.append(f"{counted(len(failed), 'row')} failed on the way, the first with: {failed[0].error}")
    if effect := next((step.name for step in plan.run.steps[:-1] if step.effect), None):
        basis.append(f"Rows end before the effect {effect!r}, so calls after it are not counted.")
    if low is not None and high is not None and budget.limit is not None and high > budget.limit:
        basis.append(f"That {'is' if low > budget.limit else 'may be'} over the budget of {dollars(budget.limit)}.")
    return Estimate(
        rows=len(table),
        replayed=batch.usage.replayed + round(sum(part.shared for part in parts)),
        new_calls=calls,
        tokens=None if tokens is None else round(tokens),
        cost=cost,
        basis="\n".join(basis),
        calls_range=(fewest_calls, most_calls),
        cost_range=None if low is None or high is None else (low, high),
    )


def _calls_and_cost(parts: list[Part]) -> tuple[int, float | None]:
    return round(sum(part.calls for part in parts)), total((part.cost for part in parts), 0.0)
