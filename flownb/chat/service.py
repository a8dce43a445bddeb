"""FlowService: takes turns and runs for FlowEngine and for the HTTP routes.

A turn locks (claims) its session, reads the state, runs the flow from the step that waits, and saves all changes in one
write, which also unlocks the session. A turn that fails saves nothing but its effects.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Any

from flownb.chat.effects import SessionEffects
from flownb.chat.errors import SessionFinished, UnknownFlow, UnknownSession
from flownb.chat.idempotency import IdempotencyKey, new_session_id
from flownb.chat.limits import check_depth, check_message, check_session_id
from flownb.chat.maintenance import has_effects
from flownb.chat.retries import Attempts
from flownb.chat.session import LOG, MEMORY, STATE, Session, State, log_of, read_session
from flownb.chat.stores.claims import Claims
from flownb.chat.stores.opening import open_store
from flownb.chat.stores.store import DEFAULT_PATH, IN_MEMORY, Claim, StoreLike
from flownb.chat.turn import Turn, TurnInProgress
from flownb.core.calls import Message
from flownb.core.context import FlowContext, snapshot
from flownb.core.errors import UsageError, suggest
from flownb.core.run import Run
from flownb.core.running.runner import run_steps
from flownb.core.running.watching import Watch, unwatched
from flownb.core.stored import to_stored
from flownb.core.system.secrets import redact
from flownb.core.trail import Trail
from flownb.flow import Flow, plan_of
from flownb.llm.gateway import gateway_of
from flownb.plan import Plan, ProviderLike, RecordingLike, Settings, as_config
from flownb.providers.choice import check
from flownb.recording.effects.folders import RelativeFile, if_relative
from flownb.recording.recording import as_recording
from flownb.recording.records import as_json
from flownb.values.text import as_text

# Called when a retry gets the first reply, with the id that the first run has in the run log, if any.
OnRetry = Callable[[str | None], None]


class FlowService:
    def __init__(
        self, flows: Iterable[Flow] | Flow, store: StoreLike, provider: ProviderLike, recording: RecordingLike
    ) -> None:
        self.flows = _by_name(flows)
        self._provider = check(provider)
        self._recording = as_recording(recording) or recording
        self.store = open_store(store)
        self._claims = Claims(self.store)
        self._relative = None if store == IN_MEMORY or "://" in str(store) else if_relative(store or DEFAULT_PATH)

    def check_folder(self) -> None:
        """Raise if the flows' effects are in another store, which the same relative path names from another folder."""
        for name, flow in self.flows.items():
            if (file := self._store_file(flow)) is not None:
                file.check(name)

    def session(self, id: str) -> Session:
        return read_session(self.store, id, lambda flow: self.flows[flow].steps if flow in self.flows else {})

    def turn(
        self,
        name: str,
        message: str,
        session_id: str | None = None,
        *,
        config: Settings = None,
        create: bool = False,
        key: str | None = None,
        watch: Watch = unwatched,
        on_retry: OnRetry = lambda run_id: None,
    ) -> Turn:
        flow, overlay, is_new = self._flow(name), _overlay(config), session_id is None
        check_message(message)
        idempotency = None if key is None else IdempotencyKey.of(key, ["turn", name, message, overlay])
        if session_id is None:
            session_id = new_session_id() if idempotency is None else idempotency.bind(self.store, None)
        check_session_id(session_id)
        with flow.running(turn=True), self._claims.holding(session_id) as claim:
            effects = self._effects(claim, idempotency)
            saved = next(iter(self.store.read(claim, STATE)), None)
            if saved is None:
                # The input is in every effect's key, so the first turn must see it as the store will give it back.
                new = State(name, redact(message)) if create or is_new else None
                state = _state_without_turns(effects, new, session_id)
            else:
                state = State.read(self.store, saved)
            if idempotency is not None:
                if not is_new:  # only now, so that an unknown id leaves nothing in the store
                    idempotency.bind(self.store, session_id)
                if (first := idempotency.reply(self.store, claim)) is not None:
                    self.store.release(claim)
                    on_retry(first.get("run_id"))
                    run = self._start(flow, state)
                    ctx = snapshot(run, Trail(state.entries({step.name: step for step in run.steps})))
                    return Turn(session_id, first["reply"], first["step"], first["done"], ctx)
            _check_open(state, name, session_id)
            state.config |= overlay
            if saved is None:
                effects.beginning = _beginning_of(state)
            run = watch(self._with_effects(flow, self._start(flow, state), effects))
            try:
                with closing(run.gateway), effects.trying():
                    return self._run_and_save(run, state, saved, message, claim, effects, idempotency)
            except Exception as error:
                if saved is None and effects.started:
                    # Without the id, sending the message again would start another session and repeat the effect.
                    error.session_id = session_id  # type: ignore[attr-defined]
                    error.add_note(f"An effect was started. To go on, send the message to session {session_id!r}.")
                raise

    def run(
        self,
        name: str,
        data: Any,
        *,
        key: str | None = None,
        watch: Watch = unwatched,
        on_retry: OnRetry = lambda run_id: None,
    ) -> dict[str, Any]:
        """The `result` and `results` of a run on JSON data. With a key it is a session of one turn, and so is kept."""
        flow = self._flow(name)
        if any(step.kind == "chat" for step in flow.steps_to_run()):
            raise UsageError(f"Flow {name!r} talks with a person. Send its messages to /ai/chat.")
        check_depth(data, "The input")
        run = flow.start_from_json(data, provider=self._provider, recording=self._recording_of(flow))
        with flow.running(turn=True), closing(run.gateway):
            if key is None:
                return outcome_of(run_steps(watch(run), Trail()))
            idempotency = IdempotencyKey.of(key, ["run", name, data])
            with self._claims.holding(idempotency.bind(self.store, None)) as claim:
                if (first := idempotency.reply(self.store, claim)) is not None:
                    self.store.release(claim)
                    on_retry(first.pop("run_id", None))
                    return first
                state, effects, trail = State(name, as_text(data)), self._effects(claim, idempotency), Trail()
                effects.beginning = _beginning_of(state)
                with effects.trying():
                    run = watch(self._with_effects(flow, run, effects))
                    outcome = outcome_of(run_steps(run, trail))
                    state.done = True
                    entered = [entry.step for entry in trail.entries if entry.status != "skipped"]
                    log = log_of(state.input, as_text(outcome["result"]), None, entered, trail.entries)
                    parts = {STATE: as_json(vars(state)), LOG: as_json(log)}
                    parts |= idempotency.parts(_with_id(outcome, run))
                    self.store.save(claim, parts)
                return outcome

    def _effects(self, claim: Claim, idempotency: IdempotencyKey | None) -> SessionEffects:
        if idempotency is None:
            return SessionEffects(self.store, claim)
        return Attempts(self.store, claim, idempotency.key)

    def _with_effects(self, flow: Plan, run: Run, effects: SessionEffects) -> Run:
        gateway, file = gateway_of(run), self._store_file(flow)
        if gateway.stages.replay.mode == "replay":
            effects.recorded = gateway.store
        if isinstance(effects, Attempts):
            gateway = gateway.staged(keying=effects.keying)._replace(after_effect=effects.reached)
        before_effect = None if file is None else file.before_effect
        return run._replace(gateway=gateway._replace(effect_store=effects, before_effect=before_effect))

    def _store_file(self, flow: Plan) -> RelativeFile | None:
        if self._relative is None or (module := flow.module()) is None:
            return None
        return RelativeFile(module, self._relative, Path(self.store.name), "--store (in Python, `store=`)", has_effects)

    def _flow(self, name: str) -> Plan:
        if not isinstance(name, str):
            raise UsageError(f"Give the flow's name as text, not a {type(name).__name__}.")
        if name not in self.flows:
            raise UnknownFlow(f"There is no flow {name[:80]!r}.{suggest(name[:80], self.flows, 'The flows')}")
        return self.flows[name]

    def _recording_of(self, flow: Plan) -> RecordingLike:
        """The engine's recording, or else the flow's. Never a notebook's default one: it would keep what people say."""
        return next(choice for choice in (self._recording, flow.recording, False) if choice is not None)

    def _start(self, flow: Plan, state: State) -> Run:
        steps, recording = flow.steps_to_run(), self._recording_of(flow)
        return flow.start(steps, state.input, provider=self._provider, config=state.config, recording=recording)

    def _run_and_save(
        self,
        run: Run,
        state: State,
        saved: str | None,
        message: str,
        claim: Claim,
        effects: SessionEffects,
        idempotency: IdempotencyKey | None,
    ) -> Turn:
        @cache
        def recall(memory: str) -> list[Message]:
            return [message for part in self.store.read(claim, MEMORY + memory) for message in self.store.parse(part)]

        turn = TurnInProgress(state, effects, recall)
        asked = dict(state.asked)
        ctx = turn.take(run, message)
        if gateway_of(run).store is None:  # only a recording needs the counts, which grow with every turn
            state.asked = asked
        parts = {MEMORY + memory: as_json(added) for memory, added in turn.memories.items() if added}
        parts[LOG] = as_json(log_of(message, turn.reply, state.step, turn.entered, turn.ran))
        if (text := as_json(vars(state))) != saved:
            parts[STATE] = text
        if idempotency is not None:
            parts |= idempotency.parts(_with_id({"reply": turn.reply, "step": state.step, "done": state.done}, run))
        self.store.save(claim, parts, afresh=parts.keys() & {STATE})
        return Turn(claim.session, turn.reply, state.step, state.done, ctx)


def outcome_of(ctx: FlowContext) -> dict[str, Any]:
    results = ctx.to_dict()
    return {"result": next(reversed(results.values()), None), "results": results}


def _with_id(reply: dict[str, Any], run: Run) -> dict[str, Any]:
    return reply if run.id is None else reply | {"run_id": run.id}


def _by_name(flows: Iterable[Flow] | Flow) -> dict[str, Plan]:
    named: dict[str, Flow] = {}
    for flow in flows if isinstance(flows, Iterable) and not isinstance(flows, str) else [flows]:
        if not isinstance(flow, Flow):
            raise UsageError(f"FlowEngine takes a list of Flow objects, not a {type(flow).__name__}.")
        if named.setdefault(flow.name, flow) is not flow:
            raise UsageError(f"Two flows are named {flow.name!r}. Sessions tell flows apart by name, so rename one.")
    if not named:
        raise UsageError("FlowEngine needs at least one flow: FlowEngine([signup]).")
    return {name: plan_of(flow) for name, flow in named.items()}


def _overlay(config: Settings) -> dict[str, Any]:
    check_depth(config, "The config")
    return to_stored(as_config(config), "The config")  # type: ignore[no-any-return]


def _beginning_of(state: State) -> dict[str, Any]:
    return {"flow": state.flow, "input": state.input, "config": state.config}


def _state_without_turns(effects: SessionEffects, new: State | None, session_id: str) -> State:
    """The state of a session with no saved turn. If a failed first turn left an effect, that turn's input is kept."""
    if started := effects.all():
        return State(**started[0]["beginning"])
    if new is None:
        raise UnknownSession(f"There is no session {session_id!r}. Leave the id out to start one.")
    return new


def _check_open(state: State, flow: str, session_id: str) -> None:
    if state.flow != flow:
        raise UnknownSession(f"Session {session_id!r} belongs to flow {state.flow!r}, not to {flow!r}.")
    if state.done:
        raise SessionFinished(f"Session {session_id!r} has finished. Leave the id out to start another.")
