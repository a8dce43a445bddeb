"""The trail: one entry for each step that a run has reached."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

from flownb.core.calls import Call, Message, Spend
from flownb.core.item_report import ItemReport
from flownb.values.copies import Copies, own_copy
from flownb.values.packing import key_of

if TYPE_CHECKING:
    import pandas as pd

    from flownb.core.scope import StepLog
    from flownb.values.stored import Stored

Status = Literal["ok", "skipped", "fallback", "failed", "pinned", "waiting", "stale", "orphaned"]

COLUMNS: dict[str, Any] = {
    "step": str,
    "status": str,
    "value": object,
    "type": str,
    "provider": str,
    "calls": int,
    "replayed": int,
    "tokens": "Int64",
    "cost": float,
    "seconds": float,
    "note": str,
}


class _Nothing:
    def __repr__(self) -> str:
        return "NOTHING"

    def __reduce__(self) -> str:
        return "NOTHING"


# The value of a step that stored no result. `None` is a result like any other.
NOTHING: Any = _Nothing()
# Among the names that a step has read. A step may itself be called `round`.
ROUND = "ctx.round"
# Also among them, before the name of a step whose calls were read.
CALLS_OF = "ctx.calls of "
# In a step's note. A batch's summary warns of it.
STUDENT_STOPPED = "the student has stopped, since its audits show that it no longer keeps its promise"


@dataclass(slots=True)
class Entry:
    """The outcome of one step. It is not changed once it is on a trail."""

    step: str
    status: Status
    value: Any = NOTHING
    seconds: float = 0.0
    calls: Sequence[Call] = ()
    note: str = ""
    error: BaseException | None = None
    # The value came back from JSON, so the type passed to `get` may revive it.
    from_json: bool = False
    # The value's stored form, if it has one. That may keep more of its types than the JSON value does.
    stored: Stored | None = None
    # The keys of the effects that the step finished, each with whether it was replayed.
    effects: Sequence[tuple[str, bool]] = ()
    # What the step used. Only a run that `keeps_logs` holds on to this.
    log: StepLog | None = None
    # The step that this one's Goto named.
    goto: str | None = None
    # What a chat step added to which memory.
    memory: str | None = None
    messages: Sequence[Message] = ()
    # The value does not depend on the input, so it is the same for every row.
    is_constant: bool = False
    # The id of a cached value that all rows share, such as a search index. Outputs leave such a value out.
    shared: str | None = None
    # For a cached value that is the same for every row: a quick way to copy it.
    copies: Copies | None = field(default=None, compare=False, repr=False)
    # In a loop, the step's rounds before this one. Their calls and seconds count in this entry's too.
    earlier: Sequence[Entry] = ()
    # For an `each` step that failed or fell back: which of its items did.
    items: ItemReport | None = None
    # In an estimate: how many items an `each` step has, if that is known.
    item_count: int | None = None
    # In an estimate: how many calls a fold will need to combine the answers that it lacks.
    calls_to_come: int = 0

    @property
    def rounds(self) -> int:
        return sum(round.status != "skipped" for round in (*self.earlier, self))

    @property
    def logs(self) -> list[StepLog]:
        """The log of each round that has one. A round that a Goto jumped over has none."""
        return [round.log for round in (*self.earlier, self) if round.log is not None]

    @property
    def latest_calls(self) -> Sequence[Call]:
        """The calls of the latest round alone."""
        return self.calls[sum(len(round.calls) for round in self.earlier) :]

    @property
    def latest_seconds(self) -> float:
        return self.seconds - sum(round.seconds for round in self.earlier)

    @property
    def result(self) -> Any:
        return None if self.value is NOTHING else self.value

    @property
    def full_note(self) -> str:
        """The note, after the items that failed. Those vary with timing, so a row's error is the note alone."""
        return f"{self.items}: {self.note}" if self.items and self.status == "failed" else self.note

    @property
    def type_name(self) -> str:
        return "" if self.value is NOTHING else type(self.value).__name__

    @property
    def reads_calls(self) -> bool:
        """Whether the step looked at an earlier step's calls, as far as its log is kept."""
        return self.log is not None and any(str(name).startswith(CALLS_OF) for name in self.log.reads)

    @property
    def providers(self) -> str:
        return ", ".join(dict.fromkeys(call.provider for call in self.calls))

    def own_result(self) -> Any:
        """The result, for a reader who may change it."""
        if self.copies is not None and self.copies.value is self.value:
            return self.copies.make()
        return own_copy(self.result)


class Trail:
    """What a run has done.

    The list of entries is only appended to; any other change makes a new list. So a snapshot needs no copy, only the
    list and its length at the time.
    """

    def __init__(self, entries: Iterable[Entry] = (), asked: dict[str, int] | None = None) -> None:
        self._set_entries(entries)
        # How often the finished steps made each request; see `places`.
        self.asked = {} if asked is None else asked
        self.transitions = 0
        # For each step that a Goto has gone back over: how often it was entered before.
        self.rounds: dict[str, int] = {}
        # The steps that have reached an effect, recorded or not.
        self.acted: set[str] = set()
        # On a parallel step's trail: the steps that started together with it, whose entries it may not read.
        self.beside: Collection[str] = ()

    def add(self, entry: Entry) -> None:
        """Put an entry last, in place of any that its step has."""
        if entry.step in self.positions:
            if entry.step in self.rounds:
                _add_earlier_rounds(entry, self.entries[self.positions[entry.step]].earlier)
            self.drop([entry.step])
        self.positions[entry.step] = len(self.entries)
        self.entries.append(entry)

    def go_back(self, source: Entry, repeated: Collection[str], later: Collection[str]) -> None:
        """Apply a backward Goto from `source`: the `repeated` steps end their round, and will run again.

        The repeated and the `later` steps become stale and lose their results, except for the source.
        """
        entries, note = [], f"{source.step!r} {source.note}"
        for entry in self.entries:
            stale = Entry(entry.step, "stale", NOTHING, entry.seconds, entry.calls, note)
            if entry.step in repeated:
                ended = replace(entry, calls=entry.latest_calls, seconds=entry.latest_seconds, earlier=())
                entries.append(replace(entry if entry is source else stale, earlier=(*entry.earlier, ended)))
                self.rounds.setdefault(entry.step, 0)
                if entry.status != "skipped":
                    self.rounds[entry.step] += 1
            elif entry.step in later:  # an outer loop has ended this step's round already
                entries.append(replace(stale, earlier=entry.earlier))
            else:
                entries.append(entry)
        self._set_entries(entries)

    def fork(self) -> Trail:
        """A copy for one of several parallel steps. `join` merges it back."""
        fork = Trail(self.entries, dict(self.asked))
        fork.transitions, fork.rounds, fork.acted = self.transitions, self.rounds, self.acted
        return fork

    def join(self, fork: Trail, step: str) -> None:
        """Take over what a step has added to its fork."""
        if fork.entries and (entry := fork.entries[-1]).step == step:
            self._set_entries([*(other for other in self.entries if other.step != step), entry])
        for request, count in list(fork.asked.items()):
            self.asked[request] = max(count, self.asked.get(request, 0))

    def drop(self, steps: Collection[str]) -> None:
        self._set_entries([entry for entry in self.entries if entry.step not in steps])

    def _set_entries(self, entries: Iterable[Entry]) -> None:
        self.entries = list(entries)
        self.positions = {entry.step: position for position, entry in enumerate(self.entries)}


def shared_steps(entries: Sequence[Entry]) -> set[str]:
    """The steps whose results all rows share, which outputs leave out. The last step's result is never left out."""
    return {entry.step for entry in entries[:-1] if entry.shared}


def calls_digest(entries: Iterable[Entry], read: str) -> str:
    """A digest of the calls that a CALLS_OF name stands for. It omits cost and time, so a replay has the same one."""
    calls = (call for entry in entries if CALLS_OF + entry.step == read for call in entry.calls)
    return key_of([(call.request, call.reply, call.provider, call.error, call.tool_results) for call in calls], repr)


def _add_earlier_rounds(entry: Entry, earlier: Sequence[Entry]) -> None:
    entry.calls = [call for round in (*earlier, entry) for call in round.calls]
    entry.seconds += sum(round.seconds for round in earlier)
    entry.earlier = earlier
    if entry.rounds > 1 and entry.status != "failed":
        entry.note = "; ".join(filter(None, (entry.note, f"{entry.rounds} rounds")))


def _row_of(entry: Entry) -> dict[str, Any]:
    """An entry under the names in COLUMNS."""
    spend = Spend.of(entry.calls)
    return {
        "step": entry.step,
        "status": entry.status,
        "value": entry.own_result(),
        "type": entry.type_name,
        "provider": entry.providers,
        "calls": spend.calls,
        "replayed": spend.replayed,
        "tokens": spend.tokens,
        "cost": spend.cost,
        "seconds": entry.seconds,
        "note": entry.full_note,
    }


def frame_of(entries: Iterable[Entry]) -> pd.DataFrame:
    import pandas as pd

    rows = list(map(_row_of, entries))
    return pd.DataFrame({name: pd.Series([row[name] for row in rows], dtype=kind) for name, kind in COLUMNS.items()})
