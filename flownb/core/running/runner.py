"""The loop over steps, which a run, a batch's row, a chat turn and the notebook all use.

`run_steps` reports the run to listeners, `take_steps` chooses the next step, and `advance` runs it. Inside `advance`,
each function handles one of the step's options: `_outcome` its pin and `when`, then `_for_each`, `_with_fallbacks`
(and `cache`), and `_value_of` (`effect` and `output`).
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

from flownb.core.calls import as_it_stands
from flownb.core.context import FlowContext, context_of, snapshot
from flownb.core.errors import (
    EffectAhead,
    NotSent,
    StepError,
    TemplateError,
    ToolError,
    UnknownName,
    UsageError,
    Waiting,
    describe,
    errors_in,
    hide_keys,
    is_stop,
)
from flownb.core.events import EventKind, emit
from flownb.core.formatting import counted
from flownb.core.run import Run
from flownb.core.running.each import Item, Items
from flownb.core.running.goto import check_goto, follow
from flownb.core.running.items import items_in
from flownb.core.running.outcome import outcome_of
from flownb.core.running.places import count_asked
from flownb.core.running.side_by_side import as_seen_by, group_from, take_together
from flownb.core.running.user_code import run_user_code
from flownb.core.scope import Scope, StepLog, current_scope
from flownb.core.step import Action, Done, Goto, Step
from flownb.core.stored import validated
from flownb.core.system.awaiting import blocking
from flownb.core.system.pool import batch_limiter
from flownb.core.trail import Entry, Status, Trail
from flownb.values.copies import own_copy
from flownb.values.stored import joined

# Runs one step, usually by calling `advance`. It returns the step's entry, or `None` to end the run there.
Take = Callable[[Step, Run, Trail], Entry | None]

_LAST_EVENT: dict[Status, EventKind] = {"skipped": "step_skip", "failed": "step_error"}
_WRONG_NAMES = (NameError, ImportError, UnknownName, TemplateError, ToolError)


def advance(step: Step, run: Run, trail: Trail) -> Entry:
    """Run one step and add its entry to the trail. If it failed, raise StepError or the stop signal after that."""
    scope = Scope(*as_seen_by(step, run, trail), step) if step.parallel else Scope(run, trail, step)
    outer = current_scope.set(scope)
    started = perf_counter()
    try:
        if run.conversation is None:
            entry = run_user_code(_outcome, step, scope)
        else:
            entry = run.conversation.outcome(step, scope, partial(run_user_code, _outcome))
    except BaseException as error:
        entry = _interrupted(step, scope, error)
    finally:
        current_scope.reset(outer)
    hide_keys(entry.error)
    entry.seconds = perf_counter() - started
    log = scope.log
    if run.keeps_logs or run.parent or log.providers or log.calls or log.effects or log.notes or log.under_way:
        _add_details(entry, scope)
        count_asked(trail.asked, log)
    trail.add(entry)
    if entry.status != "waiting":
        emit(_LAST_EVENT.get(entry.status, "step_end"), step.name, run, trail, entry.error)
    if entry.status == "failed" and entry.error is not None:
        if is_stop(entry.error):
            raise entry.error
        raise StepError(_error_message(entry), step.name, snapshot(run, trail)) from entry.error
    return entry


@blocking
def take_steps(run: Run, trail: Trail, take: Take = advance, start: int = 0) -> None:
    """Take the run's steps in order, following each Goto. After an error the trail still holds all that was done."""
    steps, position = run.steps, start
    take = take if run.tracer is None else partial(run.tracer.around_step, take)
    while position < len(steps):
        group = group_from(steps, position)
        entry = take(group[0], run, trail) if len(group) == 1 else take_together(group, run, trail, take)
        if entry is None:
            return
        position = position + len(group) if entry.goto is None else follow(entry, run, trail)


def run_steps(run: Run, trail: Trail, take: Take = advance, start: int = 0) -> FlowContext:
    """As `take_steps`, with the events that begin and end a run. Returns the last context."""
    started = perf_counter()
    emit("run_start", None, run, trail)
    try:
        if run.tracer is None:
            take_steps(run, trail, take, start)
        else:
            run.tracer.around_run(run, trail, partial(take_steps, run, trail, take, start))
    except BaseException as error:
        failed = next((entry.step for entry in trail.entries if entry.status == "failed"), None)
        emit("run_error", failed, run, trail, error, seconds=perf_counter() - started)
        raise
    emit("run_end", None, run, trail, seconds=perf_counter() - started)
    return snapshot(run, trail)


def _outcome(step: Step, scope: Scope) -> Entry:
    run = scope.run
    scope.check_stop()
    if step.name in run.pins:
        emit("step_start", step.name, run, scope.trail)
        return Entry(step.name, "pinned", own_copy(run.pins[step.name]))
    if step.effect and run.dry:
        raise EffectAhead
    if step.when is not None and not _call(step.when, scope.afresh(None)):
        return Entry(step.name, "skipped", note="its condition is false")
    emit("step_start", step.name, run, scope.trail)
    errors: dict[int, Exception] = {}  # by the position of the item that fell back
    value = _with_fallbacks(step, scope, errors) if step.each is None else _for_each(step, scope, errors)
    if errors:
        first = errors[min(errors)]
        note = f"{scope.log.items or 'fell back'} after {describe(first)}"
        entry = Entry(step.name, "fallback", value, note=note, error=first, items=scope.log.items)
    else:
        entry = Entry(step.name, "ok", value)
        entry.from_json, entry.is_constant = step.effect, scope.is_constant()
        entry.shared, entry.copies = scope.log.shared, scope.log.copies
        if stored := scope.log.stored:
            entry.stored = stored[0] if step.each is None else joined([stored.get(at) for at in range(len(value))])
    if isinstance(value, Goto):
        check_goto(scope, value.step)
        entry.goto, entry.value, entry.note = value.step, value.value, f"went to {value.step!r}"
    elif isinstance(value, Done):
        entry.value = value.value if step.output is None else validated(value.value, step.output, again=True)
    return entry


def _for_each(step: Step, scope: Scope, errors: dict[int, Exception]) -> list[Any]:
    assert step.each is not None
    values = items_in(_call(step.each, scope.afresh(None)), "each", scope)

    def work(item: Item) -> Any:
        own = scope.afresh(item)
        outer = current_scope.set(own)
        try:
            return _with_fallbacks(step, own, errors)
        finally:
            current_scope.reset(outer)

    items = Items(values)
    try:
        return items.map(work, scope.run.concurrency, batch_limiter.get())
    finally:
        scope.log.items = items.report(errors)


def _with_fallbacks(step: Step, scope: Scope, errors: dict[int, Exception]) -> Any:
    try:
        if step.depends is not None:
            scope.run.gateway.declare(scope)
        if step.cache:
            return scope.run.gateway.cached(scope, lambda own: _value_of(step, step.action, own))
        return _value_of(step, step.action, scope)
    except Exception as first:
        if is_stop(first) or scope.has_unknown_outcome:  # a fallback might do the same thing another way
            raise
        latest = first
        for fallback in step.fallbacks:
            emit("step_fallback", step.name, scope.run, scope.trail, latest)
            scope.effect_calls.clear()  # a fallback's equal call is the same effect
            try:
                value = _value_of(step, fallback, scope.afresh(scope.item))
            except Exception as error:
                if is_stop(error) or scope.has_unknown_outcome:
                    raise
                latest = error
            else:
                errors[scope.position] = first
                return value
        raise


def _value_of(step: Step, action: Action, scope: Scope) -> Any:
    """Call a step's function or one of its fallbacks, and check what it gives."""
    if step.effect:  # it is stored before it is checked: it has happened, whatever is wrong with its value
        value = scope.run.gateway.effect(scope, action, partial(run_user_code, _call, action))
    else:
        value = run_user_code(_call, action, scope)
    value = own_copy(value)  # the step may have returned a global, which other code can change
    if isinstance(value, Done) and scope.run.conversation is None:
        raise UsageError("Done works only in a conversation. Return the value itself, or use FlowEngine.")
    if isinstance(value, Goto) and scope.item is not None:
        raise UsageError("One item of `each` cannot move the whole run. Return the Goto from a later step.")
    if step.output is not None and step.kind == "python" and action is step.action:
        return value if isinstance(value, (Goto, Done)) else validated(value, step.output, again=step.effect)
    return value


def _call(function: Callable[[FlowContext], Any], scope: Scope) -> Any:
    return outcome_of(function(context_of(scope)))


def _interrupted(step: Step, scope: Scope, error: BaseException) -> Entry:
    """The entry of a step that did not return."""
    if isinstance(error, Waiting):
        return Entry(step.name, "waiting", note=str(error))
    if isinstance(error, EffectAhead) and scope.run.dry:
        scope.log.providers.append((step.name, None))
        return Entry(step.name, "skipped", note="a dry run performs no effect")
    if isinstance(error, NotSent):
        scope.log.providers.append((step.name, None))
        return Entry(step.name, "skipped", None, note=str(error))
    hint = _name_hint(scope, error)
    if scope.run.dry and not hint and (name := _missing_answer(scope, error)):
        # The step passes `None` on, so that the run reaches the later prompts.
        scope.log.providers.append((step.name, None))
        note = (
            f"needs a real result from {name!r}, and a dry run has none ({describe(error)}). "
            f"Give an example with `%flow pin {name} VALUE`, or `pins={{{name!r}: VALUE}}` in `run`."
        )
        return Entry(step.name, "skipped", None, note=note)
    return Entry(step.name, "failed", note=describe(errors_in(error)[0]) + hint, error=error, items=scope.log.items)


def _name_hint(scope: Scope, error: BaseException) -> str:
    """A hint for a step that wrote a bare name in Python, as a template does, where it needs `ctx`."""
    on_context = isinstance(error, AttributeError) and isinstance(error.obj, FlowContext)
    name = getattr(error, "name", None) if on_context or isinstance(error, NameError) else None
    if name in scope.trail.positions:
        return f".\nThat step's result is ctx[{name!r}]."
    return f".\nIn Python, write ctx.{name}." if name in ("item", "result", "config") else ""


def _missing_answer(scope: Scope, error: BaseException) -> str | None:
    """In a dry run, the step whose missing answer (`None`) may have caused this error.

    An error about a wrong name is never excused in this way, since a real answer would not mend it.
    """
    if not isinstance(error, Exception) or is_stop(error) or isinstance(error, _WRONG_NAMES):
        return None
    for entry in scope.entries:
        is_passed_on = entry.status == "skipped" and entry.value is None
        if entry.step in scope.log.reads and (entry.calls or is_passed_on):
            return entry.step
    return scope.step_name if scope.log.calls else None


def _add_details(entry: Entry, scope: Scope) -> None:
    """Copy the calls, effects and notes from the step's log to its entry."""
    log, parent = scope.log, scope.run.parent
    cut_short = [as_it_stands(call) for call in list(log.under_way.values()) if call.paid]
    entry.calls = sorted([*log.calls, *cut_short], key=lambda call: call.item)
    entry.effects = log.effects
    entry.note = "; ".join(filter(None, dict.fromkeys([entry.note, _new_effects(log), *log.notes])))
    if scope.run.keeps_logs:
        entry.log = log
    if parent is not None:  # an inner flow's calls and effects are also those of the step that ran it
        for call in entry.calls:
            call.item = parent.position
        parent.log.calls += entry.calls
        parent.log.effects += log.effects
        parent.log.notes += log.notes
        parent.log.providers += log.providers
        parent.log.records += log.records


def _new_effects(log: StepLog) -> str:
    """If only some effects were replayed, a note of how many were performed. "Replayed" alone would mislead."""
    performed = sum(not replayed for _, replayed in log.effects)
    return f"{counted(performed, 'new effect')} performed" if 0 < performed < len(log.effects) else ""


def _error_message(entry: Entry) -> str:
    subject = f"Step {entry.step!r}"
    message = entry.note if entry.note.startswith(subject) else f"{subject} failed: {entry.note}"
    return f"{message}\n{entry.items}." if entry.items else message
