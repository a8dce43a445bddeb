"""The session of a chat panel. It drives a real FlowEngine, whose store is in memory."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from threading import Event
from time import monotonic

from flownb.calls.open_call import both
from flownb.calls.replay import Replay, SharedAnswers
from flownb.chat.engine import FlowEngine, service_of
from flownb.chat.script import lines_said
from flownb.core import events
from flownb.core.calls import Call
from flownb.core.context import FlowContext, scope_of
from flownb.core.errors import Stopped, describe
from flownb.core.run import Run
from flownb.core.scope import Scope
from flownb.core.trail import Entry
from flownb.display.lines import Line
from flownb.display.messages import lines_of
from flownb.llm.gateway import gateway_of
from flownb.notebook.background import unless_stopped
from flownb.notebook.draft import Draft
from flownb.recording.records import Record

_INTERVAL = 0.08  # seconds; a front end drops updates that come too fast


class _Answers(SharedAnswers):
    """Holds the model's answers in memory. A conversation is recorded only if the user exports it."""

    def __init__(self) -> None:
        super().__init__()
        self.records: list[Record] = []

    def put(self, record: Record) -> None:
        super().put(record)
        self.records.append(record)


class Talk:
    """One session, as the panel shows it. `changed` is called from the turn's thread."""

    def __init__(self, draft: Draft, changed: Callable[[], None]) -> None:
        self._draft, self._changed = draft, changed
        self._engine = FlowEngine(draft.flow, store=":memory:")
        self._name = draft.name
        self._calls: dict[str, list[Call]] = {}
        self._seconds: dict[str, float] = {}
        self._entries: list[Entry] = []
        self._shown_at = 0.0
        self._answers = _Answers()
        # Each message, with the step that received it.
        self._said: list[tuple[str, str]] = []
        self.stop = Event()
        self.lines: list[Line] = []
        # What is shown below `lines`: the reply that is streaming in, or a failed message with its error.
        self.latest: list[Line] = []
        self.step: str | None = None
        self.busy = self.done = False

    @property
    def trail(self) -> list[Entry]:
        """The session's entries, each with all its step's calls and time, which a session itself does not keep."""
        return [
            replace(entry, calls=list(self._calls.get(entry.step, ())), seconds=self._seconds.get(entry.step, 0.0))
            for entry in self._entries
        ]

    def say(self, message: str) -> bool:
        """Take a turn, and return whether it succeeded. A failed turn leaves the session and transcript unchanged."""
        before = list(self.lines), list(self._said), self._entries, self.step
        self.lines.append(Line(message, kind="person"))
        self.latest = [Line("", kind="model")]
        self._changed()
        try:
            turn = service_of(self._engine).turn(self._name, message, "chat", create=True, watch=self._watch)
        except (Exception, Stopped) as error:
            self.lines, self._said, self._entries, self.step = before
            ending = Line("Stopped.", kind="mark") if self.stop.is_set() else Line(describe(error), kind="failed")
            self.latest = [Line(message, kind="person"), ending]
            return False
        if turn.done:
            self._draft.talk = self
        else:
            self._add(turn.context)
        self.lines.append(Line(turn.reply, kind="model"))
        self.latest, self.step, self.done = [], turn.step, turn.done
        return True

    def become_script(self) -> list[str]:
        """Make this conversation the script of the chat steps that have no --say, and record it. Returns notes."""
        draft, self._draft.talk = self._draft, None
        spoken_to = {step for step, _ in self._said}
        slots = [slot for slot in draft.slots.values() if slot.name in spoken_to and slot.definition.source.say is None]
        if not slots:
            return []
        for slot in slots:
            slot.said, slot.due = [line for step, line in self._said if step == slot.name], "it has a new script"
        gateway = gateway_of(draft.plan.start(()))
        if gateway.store is not None and gateway.stages.replay.mode != "replay":
            for record in self._answers.records:
                gateway.store.put(record)
        gateway.close()
        return [f"Took the script of {', '.join(slot.name for slot in slots)} from the chat panel."]

    def _watch(self, run: Run) -> Run:
        gateway = gateway_of(run)
        if gateway.store is None and gateway.stages.replay.mode != "replay":
            gateway = gateway.staged(replay=Replay(mode="fresh", shared=self._answers))
        gateway = gateway.staged(send=both(unless_stopped, gateway.stages.send))
        listeners = (*run.listeners, self._listen)
        return run._replace(gateway=gateway, stop=self.stop, on_text=self._show_text, listeners=listeners)

    def _listen(self, event: events.Event) -> None:
        if event.kind == "step_start":
            self.step = event.step
        elif event.kind in ("step_end", "step_skip", "step_error"):
            self._add(event.context)
            self.latest = [Line("", kind="model")]
        elif event.kind == "run_end":  # a parallel step's context lacks its neighbours' entries
            self._entries = scope_of(event.context).entries
        self._changed()

    def _add(self, ctx: FlowContext) -> None:
        """Add the last step of this context to the transcript and the totals."""
        entry = scope_of(ctx).entries[-1]
        self._entries = scope_of(ctx).entries
        self._calls.setdefault(entry.step, []).extend(entry.latest_calls)
        self._seconds[entry.step] = self._seconds.get(entry.step, 0.0) + entry.latest_seconds
        self._said += ((entry.step, line) for line in lines_said([entry]))
        # A person sees only a turn's reply, so text that came with a tool call is left out.
        self.lines += (line for line in lines_of(entry.messages) if line.kind == "tool")
        if entry.goto is not None:
            self.lines.append(Line(f"{entry.step} {entry.note}", kind="mark"))
        elif entry.memory is not None and entry.status in ("ok", "fallback"):
            self.lines.append(Line(f"{entry.step} ended", kind="mark"))

    def _show_text(self, scope: Scope, text: str) -> None:
        scope.check_stop()  # a call that was abandoned may still stream
        step = scope.step
        if step is not None and step.kind == "chat" and self.latest:
            self.latest[-1].text += text
            if monotonic() - self._shown_at >= _INTERVAL:
                self._shown_at = monotonic()
                self._changed()
