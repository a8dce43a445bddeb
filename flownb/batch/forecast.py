"""Predicts the calls that a step has yet to make, with their tokens and price, from the calls on record.

The rows have run as far as the recording could answer. For each step, a row is then in one of three states:
- ran: the step ended, so its calls show what is usual;
- asking: the step made a request that has no recorded answer, so the request's length is known;
- blocked: the step needs an earlier step's answer, so even its number of calls must be extrapolated.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from statistics import StatisticsError, fmean, linear_regression
from typing import TYPE_CHECKING, NamedTuple

from flownb.batch.replay_only import UNDECIDED
from flownb.batch.unanswered import unanswered
from flownb.calls.prices import BATCH, Mode, mode_asked, price_of
from flownb.clients.provider import ClientProvider
from flownb.core.calls import Call, Usage, total
from flownb.core.formatting import counted
from flownb.core.shares import wilson
from flownb.llm.gateway import gateway_of
from flownb.providers.choice import choose, is_offline
from flownb.recording.call_records import length_asked, length_of, usage_of
from flownb.recording.keys import CALL, VECTOR

if TYPE_CHECKING:
    from flownb.batch.rows import Row
    from flownb.core.run import Run
    from flownb.core.step import Step
    from flownb.core.trail import Entry
    from flownb.providers.provider import Provider

# Assumed unless the recording has prompts of different lengths to fit a slope to.
TOKENS_A_CHARACTER = 0.25


class RecordedCall(NamedTuple):
    provider: str
    characters: int
    input_tokens: int
    output_tokens: int
    price: float | None
    by_client: bool
    usage: Usage


@dataclass(eq=False)
class _RecordedClient(ClientProvider):
    """Stands in for the own client of a step that no row has reached, at the mean price of its recorded tokens."""

    price: tuple[float, float] | None = None

    @classmethod
    def of(cls, samples: Sequence[RecordedCall]) -> _RecordedClient:
        name = samples[-1].provider
        own = [sample for sample in samples if sample.provider == name]
        paid = total(sample.price for sample in own)
        tokens = sum(sample.input_tokens + sample.output_tokens for sample in own)
        vendor, _, model = name.partition(":")
        rate = None if paid is None or not tokens else 1e6 * paid / tokens
        return cls(name, (model, vendor), name, price=None if rate is None else (rate, rate))


class Wanted(NamedTuple):
    """New calls to one provider. The length and the mode are known only if the step got as far as its request."""

    provider: Provider | None
    calls: float
    characters: float | None
    mode: Mode | None = None


class Part(NamedTuple):
    """One step's share of an estimate."""

    calls: float
    # Calls that cost nothing, because another row makes the same request.
    shared: float
    tokens: float | None
    cost: float | None
    basis: str


class StepForecast(NamedTuple):
    expected: Part
    least: Part
    most: Part


@dataclass
class Forecast:
    run: Run
    rows: Sequence[Row]
    # For each row, whether an earlier row has the same input, so that the two will share answers.
    repeats: Sequence[bool]
    providers: Mapping[str, Provider]
    defer: bool

    def of(self, position: int) -> list[StepForecast]:
        """The forecasts for the step at a position: none if it needs no new call, and two if it embeds and asks."""
        step = self.run.steps[position]
        pairs = zip(self.rows, self.repeats, strict=True)
        reached = [(row.entries[position], repeat) for row, repeat in pairs if position < len(row.entries)]
        kinds = {self._is_for_vectors(call) for entry, _ in reached for call in entry.calls}
        if step.kind == "prompt":
            kinds.add(False)
        if len(kinds) < 2:
            groups = [reached]
        else:  # vectors cost a small part of what text does, so an average of the two would be far off
            groups = [[(self._only(entry, kind), repeat) for entry, repeat in reached] for kind in (True, False)]
        return [found for group in groups if (found := self._of_entries(step, group))]

    def _is_for_vectors(self, call: Call) -> bool:
        provider = self.providers.get(call.provider)
        return (call.key or "").startswith(VECTOR) or (provider is not None and provider.answers_with_vectors)

    def _only(self, entry: Entry, vectors: bool) -> Entry:
        """The entry with only its calls for vectors, or only its others. It has ended if those are all answered."""
        calls = [call for call in entry.calls if self._is_for_vectors(call) == vectors]
        has_ended = entry.status == "waiting" and calls and not unanswered(calls) and unanswered(entry.calls)
        return replace(entry, calls=calls, earlier=(), status="ok" if has_ended else entry.status)

    def _of_entries(self, step: Step, reached: Sequence[tuple[Entry, bool]]) -> StepForecast | None:
        """`reached` has the step's entry in each row, with whether that row repeats an earlier one."""
        ran = [entry for entry, _ in reached if entry.status != "waiting"]
        asking = [entry for entry, _ in reached if entry.status == "waiting" and entry.latest_calls]
        blocked = [(entry, repeat) for entry, repeat in reached if entry.status == "waiting" and not entry.latest_calls]
        if not asking and not blocked:
            return None
        calls = [call for entry, _ in reached for call in entry.calls]
        samples = _samples(calls) or self._recorded[step.name]
        is_fold = getattr(step.action, "fold", None) is not None
        # How many calls a fold has made for one row says nothing about another's, so it gives its own count.
        wanted, shared = self._asked(asking, () if is_fold else ran)
        notes = [f"the recording lacks an answer for {counted(len(asking), 'row')}"] if asking else []
        if wanted and (to_come := sum(entry.calls_to_come for entry in asking)):
            wanted.append(Wanted(wanted[-1].provider, to_come, None))
            notes.append(f"about {to_come:,} will combine the answers")
        provider = self._provider(step, calls, samples) if blocked else None
        if not blocked or is_offline(provider):
            part = _priced(step, wanted, shared, samples, notes, defer=self.defer)
            return StepForecast(part, part, part) if wanted else None
        undecided = any(entry.note == UNDECIDED for entry, _ in blocked)
        # If the condition is known to hold for the blocked rows, the rows that skipped the step are no guide.
        known = [entry for entry in (*ran, *asking) if undecided or not step.when or entry.status != "skipped"]
        if not known and not samples and step.kind != "prompt":
            basis = f"{step.name}: not reached, and taken to call no model, as none is on record."
            part = Part(0, 0, 0, 0.0, basis)
            return StepForecast(part, part, part)
        by_item = all(entry.item_count is not None for entry, _ in blocked)
        rates, reason = _rates(step, known, undecided=undecided, by_item=by_item)
        if not any(rates) and not wanted:
            return None
        sizes = [((entry.item_count or 0) if by_item else 1, repeat) for entry, repeat in blocked]
        waiting = sum(size for size, _ in sizes)
        is_recorded = getattr(provider, "recording_key", None)
        repeated = sum(size for size, repeat in sizes if repeat) if is_recorded else 0
        units = counted(waiting, "item" if by_item else "row")
        notes.append(f"{rates[0]:.3g} for each of {units} waiting on an earlier answer, {reason}")
        parts = []
        for rate in rates:
            later = Wanted(provider, rate * (waiting - repeated), None)
            parts.append(_priced(step, [*wanted, later], shared + rate * repeated, samples, notes, defer=self.defer))
        return StepForecast(*parts)

    def _asked(self, asking: Sequence[Entry], ran: Sequence[Entry]) -> tuple[list[Wanted], float]:
        """The unanswered requests, scaled up by the usual tool rounds and repairs; and how many are shared."""
        calls_by_item = [count for entry in ran for count in Counter(call.item for call in entry.calls).values()]
        usual = fmean(calls_by_item) if calls_by_item else 1.0
        seen: set[str] = set()
        wanted, shared = [], 0.0
        for entry in asking:
            lacking = unanswered(entry.calls)
            at_once = Counter(call.item for call in lacking)
            answered = Counter(call.item for call in entry.calls) - at_once
            for call in lacking:
                calls = max((usual - answered[call.item]) / at_once[call.item], 1.0)
                if call.key in seen:
                    shared += calls
                    continue
                if call.key is not None:
                    seen.add(call.key)
                provider, request = self.providers[call.provider], call.request
                wanted.append(Wanted(provider, calls, length_of(request.messages), mode_asked(request)))
        return wanted, shared

    def _provider(self, step: Step, calls: Sequence[Call], samples: Sequence[RecordedCall]) -> Provider | None:
        seen = next((self.providers[call.provider] for call in calls if call.provider in self.providers), None)
        chosen = seen or choose(self.run.provider, step.provider, self.run.namespace)
        by_client = step.kind == "python" and samples and all(sample.by_client for sample in samples)
        if by_client and seen is None and not is_offline(chosen):
            return _RecordedClient.of(samples)
        return chosen

    @cached_property
    def _recorded(self) -> defaultdict[str, list[RecordedCall]]:
        return _recorded_samples(self.run)


def _recorded_samples(run: Run) -> defaultdict[str, list[RecordedCall]]:
    """By step, the flow's calls for other inputs, or from before an edit."""
    found = defaultdict(list)
    store = gateway_of(run).store
    for record in () if store is None else store.records(CALL):
        about, usage = record.about, usage_of(record.answer) or Usage()
        read, written = usage.input_tokens, usage.output_tokens
        if about.get("flow") == run.flow and read is not None and written is not None:
            provider, length, price = about.get("provider", ""), length_asked(record), record.answer.get("price")
            sample = RecordedCall(provider, length, read, written, price, "raw" in record.answer, usage)
            found[about.get("step", "")].append(sample)
    return found


def _rates(step: Step, known: Sequence[Entry], *, undecided: bool, by_item: bool) -> tuple[list[float], str]:
    """The calls for each blocked row or item (expected, least and most), and the reason to show for them."""
    if by_item:  # a row with no items says nothing about what an item asks
        known = [entry for entry in known if entry.item_count or entry.status == "skipped"]
    counts = [
        (len(entry.calls) + entry.calls_to_come) / ((entry.item_count or 1) if by_item else 1)
        for entry in known
        if entry.calls
    ]
    if known:
        share, calls = len(counts) / len(known), fmean(counts or [1])  # the share of rows that make any call
        low, high = wilson(len(counts), len(known)) if undecided or 0 < share < 1 else (share, share)
        return [share * calls, low * calls, high * calls], f"as in {counted(len(known), 'row')} that got there"
    rates = [1.0, 0.0 if undecided or step.kind != "prompt" else 1.0, 1.0]
    if (step.each is not None and not by_item) or getattr(step.action, "fold", None):
        return rates, "which is a guess until some rows have been mapped: its number of items is not known"
    return rates, "assuming one call" + (" and that its condition holds" if undecided else "")


def _priced(
    step: Step,
    wanted: Sequence[Wanted],
    shared: float,
    samples: Sequence[RecordedCall],
    notes: list[str],
    *,
    defer: bool,
) -> Part:
    calls = sum(want.calls for want in wanted)
    basis = f"{step.name}: {counted(round(calls), 'new call')} ({'; '.join(notes)})."
    if not calls:
        return Part(0, shared, 0, 0.0, basis)
    if not samples:
        advice = "Its tokens are unknown: no call of it with a token count is on record. Map a few rows first."
        return Part(calls, shared, None, None, f"{basis} {advice}")
    groups: defaultdict[str, list[Wanted]] = defaultdict(list)
    for want in wanted:
        groups["no provider" if want.provider is None else want.provider.trail_name].append(want)
    tokens, costs = 0.0, []
    for label, group in groups.items():
        own = [sample for sample in samples if sample.provider == label]
        count, provider = sum(want.calls for want in group), group[0].provider
        lengths = [want.characters for want in group if want.characters is not None]
        read, written = _mean_tokens(own or samples, lengths)
        tokens += count * (read + written)
        mode = Mode(BATCH) if defer else group[0].mode or _live_mode(own)
        price = None if provider is None else _price(provider, read, written, mode, own)
        costs.append(None if price is None else price * count)
        basis += f" Tokens go by {counted(len(own or samples), 'recorded call')}{'' if own else ' to another model'}."
        if price is None:
            basis += f" The cost is unknown: {label} has no price."
            if provider is None or not provider.uses_own_client:
                basis += " Give it price=(INPUT, OUTPUT)."
    return Part(calls, shared, tokens, total(costs, 0.0), basis)


def _mean_tokens(samples: Sequence[RecordedCall], lengths: Sequence[float]) -> tuple[float, float]:
    """The input and output tokens of the average new call. Input tokens are adjusted for the prompts' `lengths`."""
    characters, read = [sample.characters for sample in samples], [sample.input_tokens for sample in samples]
    try:
        slope = min(max(linear_regression(characters, read).slope, 0.0), 1.0)
    except StatisticsError:
        slope = TOKENS_A_CHARACTER
    longer = fmean(lengths) - fmean(characters) if lengths else 0.0
    return max(fmean(read) + slope * longer, 1.0), fmean(sample.output_tokens for sample in samples)


def _live_mode(samples: Sequence[RecordedCall]) -> Mode:
    """How the latest call that was not deferred was served."""
    live = [sample.usage for sample in samples if sample.usage.service_tier != BATCH]
    return Mode(live[-1].service_tier, live[-1].speed) if live else Mode()


def _price(
    provider: Provider, read: float, written: float, mode: Mode, samples: Sequence[RecordedCall]
) -> float | None:
    """The price of a call with fractional token counts, interpolated between the prices of whole counts.

    Pricing all calls as one large call would reach the dearer tier for long prompts. The call is assumed to write the
    same share of its input to the prompt cache as the samples did, and to get no cache hit.
    """
    scale = read / max(sum(sample.input_tokens for sample in samples), 1)
    usage = partial(
        Usage,
        cache_write_tokens=round(scale * sum(sample.usage.cache_write_tokens for sample in samples)),
        cache_write_1h_tokens=round(scale * sum(sample.usage.cache_write_1h_tokens for sample in samples)),
        service_tier=mode.service_tier,
        speed=mode.speed,
    )
    whole = price_of(provider, usage(int(read), int(written)))
    more_read = price_of(provider, usage(int(read) + 1, int(written)))
    more_written = price_of(provider, usage(int(read), int(written) + 1))
    if whole is None or more_read is None or more_written is None:
        return None
    return whole + (more_read - whole) * (read % 1) + (more_written - whole) * (written % 1)


def _samples(calls: Iterable[Call]) -> list[RecordedCall]:
    replayed = {call.key: call for call in calls if call.replayed}.values()
    samples = []
    for call in replayed:
        usage = call.reply.usage or Usage()
        read, written = usage.input_tokens, usage.output_tokens
        if read is not None and written is not None:
            length, by_client = length_of(call.request.messages), call.reply.raw is not None
            samples.append(RecordedCall(call.provider, length, read, written, call.price, by_client, usage))
    return samples
