"""The calls that a step has yet to make, their tokens and their price, going by the calls that it has made."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from math import sqrt
from statistics import StatisticsError, fmean, linear_regression
from typing import TYPE_CHECKING, NamedTuple

from flownb.batch.unanswered import UNDECIDED, unanswered
from flownb.calls.prices import BATCH, Mode, mode_asked, price_of
from flownb.clients.provider import ClientProvider
from flownb.core.calls import Call, Usage, total
from flownb.core.formatting import counted
from flownb.llm.gateway import gateway_of
from flownb.providers.choice import choose, is_offline
from flownb.recording.call_records import length_asked, length_of, usage_of
from flownb.recording.keys import CALL

if TYPE_CHECKING:
    from flownb.batch.rows import Row
    from flownb.core.run import Run
    from flownb.core.step import Step
    from flownb.core.trail import Entry
    from flownb.providers.provider import Provider

# Tokens for each further character, until recorded prompts of different lengths show better.
_TOKENS_A_CHARACTER = 0.25


class Sample(NamedTuple):
    """A recorded call."""

    provider: str
    characters: int
    read: int
    written: int
    price: float | None
    by_client: bool
    usage: Usage


@dataclass(eq=False)
class _RecordedClient(ClientProvider):
    """Stands for the client of a step that no row has reached. It has the mean price of its recorded tokens."""

    price: tuple[float, float] | None = None

    @classmethod
    def of(cls, samples: Sequence[Sample]) -> _RecordedClient:
        name = samples[-1].provider
        own = [sample for sample in samples if sample.provider == name]
        paid, tokens = total(one.price for one in own), sum(one.read + one.written for one in own)
        vendor, _, model = name.partition(":")
        rate = None if paid is None or not tokens else 1e6 * paid / tokens
        return cls(name, (model, vendor), name, price=None if rate is None else (rate, rate))


class Wanted(NamedTuple):
    """New calls to one provider. The length and the mode are known where the request could be made."""

    provider: Provider | None
    calls: float
    characters: float | None
    mode: Mode | None = None


class Part(NamedTuple):
    """One step's share of an estimate."""

    calls: float
    shared: float
    tokens: float | None
    cost: float | None
    basis: str


@dataclass
class Forecast:
    run: Run
    rows: Sequence[Row]
    # For each row, whether it has an earlier row's input, and so will have its answers.
    repeats: Sequence[bool]
    providers: Mapping[str, Provider]
    defer: bool

    def of(self, position: int) -> list[Part]:
        """A step's share: expected, at the least and at the most. None if it needs no new call."""
        step = self.run.steps[position]
        pairs = zip(self.rows, self.repeats, strict=True)
        reached = [(row.entries[position], repeat) for row, repeat in pairs if position < len(row.entries)]
        ran = [entry for entry, _ in reached if entry.status != "waiting"]
        asking = [entry for entry, _ in reached if entry.status == "waiting" and entry.latest_calls]
        blind = [(entry, repeat) for entry, repeat in reached if entry.status == "waiting" and not entry.latest_calls]
        if not asking and not blind:
            return []
        calls = [call for entry, _ in reached for call in entry.calls]
        samples = _samples(calls) or self._recorded[step.name]
        wanted, shared = self._asked(asking, ran)
        notes = [f"the recording lacks an answer for {counted(len(asking), 'row')}"] if asking else []
        provider = self._provider(step, calls, samples) if blind else None
        if not blind or is_offline(provider):
            return [_priced(step, wanted, shared, samples, notes, defer=self.defer)] * 3 if wanted else []
        undecided = any(entry.note == UNDECIDED for entry, _ in blind)
        known = [entry for entry in (*ran, *asking) if undecided or not step.when or entry.status != "skipped"]
        if not known and not samples and step.kind != "prompt":
            basis = f"{step.name}: not reached, and taken to call no model, as none is on record."
            return [Part(0, 0, 0, 0.0, basis)] * 3
        by_item = all(entry.item_count is not None for entry, _ in blind)
        rates, reason = _rates(step, known, undecided=undecided, by_item=by_item)
        if not any(rates) and not wanted:
            return []
        sizes = [((entry.item_count or 0) if by_item else 1, repeat) for entry, repeat in blind]
        waiting = sum(size for size, _ in sizes)
        again = sum(size for size, repeat in sizes if repeat) if getattr(provider, "recording_key", None) else 0
        units = counted(waiting, "item" if by_item else "row")
        notes.append(f"{rates[0]:.3g} for each of {units} waiting on an earlier answer, {reason}")
        more = [(Wanted(provider, rate * (waiting - again), None), rate * again) for rate in rates]
        return [
            _priced(step, [*wanted, one], shared + repeated, samples, notes, defer=self.defer) for one, repeated in more
        ]

    def _asked(self, asking: Sequence[Entry], ran: Sequence[Entry]) -> tuple[list[Wanted], float]:
        """The requests that were seen, with the tool rounds and repairs that usually follow one."""
        lengths = [length for entry in ran for length in Counter(call.item for call in entry.calls).values()]
        usual = fmean(lengths) if lengths else 1.0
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

    def _provider(self, step: Step, calls: Sequence[Call], samples: Sequence[Sample]) -> Provider | None:
        seen = next((self.providers[call.provider] for call in calls if call.provider in self.providers), None)
        chosen = seen or choose(self.run.provider, step.provider, self.run.namespace)
        by_client = step.kind == "python" and samples and all(sample.by_client for sample in samples)
        if by_client and seen is None and not is_offline(chosen):
            return _RecordedClient.of(samples)
        return chosen

    @cached_property
    def _recorded(self) -> defaultdict[str, list[Sample]]:
        return _recorded_samples(self.run)


def _recorded_samples(run: Run) -> defaultdict[str, list[Sample]]:
    """By step, the flow's calls for other inputs, or from before an edit."""
    found = defaultdict(list)
    store = gateway_of(run).store
    for record in () if store is None else store.records(CALL):
        about, usage = record.about, usage_of(record.answer) or Usage()
        read, written = usage.input_tokens, usage.output_tokens
        if about.get("flow") == run.flow and read is not None and written is not None:
            provider, length, price = about.get("provider", ""), length_asked(record), record.answer.get("price")
            sample = Sample(provider, length, read, written, price, "raw" in record.answer, usage)
            found[about.get("step", "")].append(sample)
    return found


def _rates(step: Step, known: Sequence[Entry], *, undecided: bool, by_item: bool) -> tuple[list[float], str]:
    """The calls for a row, or an item, that waits on an earlier step: expected, at the least and at the most."""
    if by_item:  # a row with no items says nothing about what an item asks
        known = [entry for entry in known if entry.item_count or entry.status == "skipped"]
    counts = [len(entry.calls) / ((entry.item_count or 1) if by_item else 1) for entry in known if entry.calls]
    if known:
        share, each = len(counts) / len(known), fmean(counts or [1])
        varies = undecided or 0 < share < 1
        shares = share, *(_likely_shares(share, len(known)) if varies else (share, share))
        return [one * each for one in shares], f"as in {counted(len(known), 'row')} that got there"
    rates = [1.0, 0.0 if undecided or step.kind != "prompt" else 1.0, 1.0]
    if step.each is not None and not by_item:
        return rates, "which is a guess until some rows have been mapped: its number of items is not known"
    return rates, "assuming one call" + (" and that its condition holds" if undecided else "")


def _likely_shares(seen: float, rows: int) -> tuple[float, float]:
    """Wilson's interval, of about 95%."""
    middle, spread = seen * rows + 2, 2 * sqrt(seen * (1 - seen) * rows + 1)
    return (middle - spread) / (rows + 4), (middle + spread) / (rows + 4)


def _priced(
    step: Step, wanted: Sequence[Wanted], shared: float, samples: Sequence[Sample], notes: list[str], *, defer: bool
) -> Part:
    calls = sum(one.calls for one in wanted)
    basis = f"{step.name}: {counted(round(calls), 'new call')} ({'; '.join(notes)})."
    if not calls:
        return Part(0, shared, 0, 0.0, basis)
    if not samples:
        advice = "Its tokens are unknown: no call of it with a token count is on record. Map a few rows first."
        return Part(calls, shared, None, None, f"{basis} {advice}")
    groups: defaultdict[str, list[Wanted]] = defaultdict(list)
    for one in wanted:
        groups["no provider" if one.provider is None else one.provider.trail_name].append(one)
    tokens, costs = 0.0, []
    for label, group in groups.items():
        own = [sample for sample in samples if sample.provider == label]
        count, provider = sum(one.calls for one in group), group[0].provider
        read, written = _mean_tokens(own or samples, [one.characters for one in group if one.characters is not None])
        tokens += count * (read + written)
        mode = Mode(BATCH) if defer else group[0].mode or _live_mode(own)
        price = None if provider is None else _price(provider, read, written, mode, own)
        costs.append(None if price is None else price * count)
        basis += f" Tokens go by {counted(len(own or samples), 'recorded call')}{'' if own else ' to another model'}."
        if price is None:
            basis += f" The cost is unknown: {label} has no price."
            if not isinstance(provider, ClientProvider):
                basis += " Give it price=(INPUT, OUTPUT)."
    return Part(calls, shared, tokens, total(costs, 0.0), basis)


def _mean_tokens(samples: Sequence[Sample], lengths: Sequence[float]) -> tuple[float, float]:
    """The tokens read and written by the average new call. What it reads grows with its prompt."""
    characters, read = [one.characters for one in samples], [one.read for one in samples]
    try:
        slope = min(max(linear_regression(characters, read).slope, 0.0), 1.0)
    except StatisticsError:
        slope = _TOKENS_A_CHARACTER
    longer = fmean(lengths) - fmean(characters) if lengths else 0.0
    return max(fmean(read) + slope * longer, 1.0), fmean(one.written for one in samples)


def _live_mode(samples: Sequence[Sample]) -> Mode:
    """How the latest call that was not deferred was served."""
    live = [one.usage for one in samples if one.usage.service_tier != BATCH]
    return Mode(live[-1].service_tier, live[-1].speed) if live else Mode()


def _price(provider: Provider, read: float, written: float, mode: Mode, samples: Sequence[Sample]) -> float | None:
    """The price of a call with a fractional number of tokens. Scaling it up instead would reach a dearer tier.

    It writes the same share of its input to the cache as the samples did. A cache hit is not counted on.
    """
    scale = read / max(sum(one.read for one in samples), 1)
    usage = partial(
        Usage,
        cache_write_tokens=round(scale * sum(one.usage.cache_write_tokens for one in samples)),
        cache_write_1h_tokens=round(scale * sum(one.usage.cache_write_1h_tokens for one in samples)),
        service_tier=mode.service_tier,
        speed=mode.speed,
    )
    corners = [price_of(provider, usage(int(read) + a, int(written) + b)) for a, b in ((0, 0), (1, 0), (0, 1))]
    whole, more_read, more_written = corners
    if whole is None or more_read is None or more_written is None:
        return None
    return whole + (more_read - whole) * (read % 1) + (more_written - whole) * (written % 1)


def _samples(calls: Iterable[Call]) -> list[Sample]:
    replayed = {call.key: call for call in calls if call.replayed}.values()
    return [
        Sample(
            call.provider,
            length_of(call.request.messages),
            usage.input_tokens,
            usage.output_tokens,
            call.price,
            call.reply.raw is not None,
            usage,
        )
        for call in replayed
        if (usage := call.reply.usage) and usage.input_tokens is not None and usage.output_tokens is not None
    ]
