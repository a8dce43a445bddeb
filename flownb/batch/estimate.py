"""`estimate`: the rows run as far as the recording takes them, and the calls beyond that are extrapolated."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from flownb.batch.deferred.own_clients import check_no_client_calls, check_no_clients
from flownb.batch.forecast import Forecast
from flownb.batch.job import Job, MapOptions, budget_of
from flownb.batch.table import Table
from flownb.batch.unanswered import collect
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
    # The least and the most, which differ where what runs depends on answers not yet had.
    calls_range: tuple[int, int] = (0, 0)
    cost_range: tuple[float, float] | None = None

    def __repr__(self) -> str:
        tokens, cost = tokens_and_cost(self.tokens, self.cost)
        calls, (fewest, most) = counted(self.new_calls, "new call"), self.calls_range
        if fewest != most:
            calls = f"{fewest:,} to {counted(most, 'new call')}"
            cost = " to ".join(map(dollars, self.cost_range or ())) or cost
        figures = f"{calls}, {self.replayed:,} replayed, " + (f"{tokens}, {cost}" if fewest == most else cost)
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
    steps = [parts for position in range(len(plan.run.steps)) if (parts := forecast.of(position))]
    parts, least, most = ([parts[at] for parts in steps] for at in range(3))
    cost, low, high = (total((part.cost for part in some), 0.0) for some in (parts, least, most))
    calls, fewest, most_calls = (round(sum(part.calls for part in some)) for some in (parts, least, most))
    tokens = total(part.tokens for part in parts)
    basis = [part.basis for part in parts] or ["No row needs a new call."]
    if job.defer and cost:
        basis.append("Deferred requests are at the batch price.")
    if failed := [row for row in batch.rows if row.error is not None]:
        basis.append(f"{counted(len(failed), 'row')} failed on the way, the first with: {failed[0].error}")
    if effect := next((step.name for step in plan.run.steps[:-1] if step.effect), None):
        basis.append(f"Rows end before the effect {effect!r}, so calls after it are not counted.")
    if None not in (low, high) and budget.limit is not None and high > budget.limit:
        basis.append(f"That {'is' if low > budget.limit else 'may be'} over the budget of {dollars(budget.limit)}.")
    return Estimate(
        rows=len(table),
        replayed=batch.usage.replayed + round(sum(part.shared for part in parts)),
        new_calls=calls,
        tokens=None if tokens is None else round(tokens),
        cost=cost,
        basis="\n".join(basis),
        calls_range=(fewest, most_calls),
        cost_range=None if low is None or high is None else (low, high),
    )
