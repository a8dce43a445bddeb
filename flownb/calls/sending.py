"""The last stage: the provider answers, and the call gets its cost."""

from __future__ import annotations

from collections.abc import Callable
from time import perf_counter

from flownb.calls.open_call import Next, OpenCall
from flownb.calls.prices import price_of
from flownb.core.calls import Reply, Request
from flownb.core.context import context_of
from flownb.core.errors import ProviderError, Stopped, WrongType, describe
from flownb.core.running.user_code import current_code
from flownb.providers.in_progress import CallInProgress, current_call
from flownb.providers.thinking import without_thinking

CUT_SHORT = "The call was stopped before its answer was complete."

Complete = Callable[[Request], Reply]


def send(call: OpenCall, next: Next, complete: Complete | None = None) -> Reply:
    """Ask the provider, and price the reply. `complete`, if given, is called in place of the provider's method."""
    outcome = call.outcome
    call.scope.check_stop()
    if not call.deferred:
        for budget in call.budgets:  # again, since other calls may have spent it while this one waited
            budget.check(call)
    # If the run is interrupted, the trail shows the call like this: paid, at an unknown cost.
    outcome.paid, outcome.cost, outcome.price, outcome.error = True, None, None, CUT_SHORT
    try:
        outcome.reply = ask_provider(call, complete)
        if _is_empty(outcome.reply) and call.request.output_schema is None:  # with a schema, it is sent for repair
            outcome.error = f"{call.provider_name} gave no answer and called no tool. Try again, or change the prompt."
            raise ProviderError(outcome.error, outcome.reply)
        return outcome.reply
    except BaseException as error:
        if isinstance(error, ProviderError) and error.reply is not None:
            outcome.reply = error.reply
        elif isinstance(error, Stopped) or not isinstance(error, Exception):
            outcome.error = CUT_SHORT
        elif outcome.reply.text is None:  # nothing came, so nothing is owed
            outcome.paid = False
        raise
    finally:
        outcome.cost = outcome.price = price_of(call.provider, outcome.reply.usage) if outcome.paid else 0.0


def _is_empty(reply: Reply) -> bool:
    """Whether the reply has no tool call, and no text but thinking or spaces. An explicit "" is a valid answer."""
    return not reply.tool_calls and reply.text != "" and not without_thinking(reply.text or "").strip()


def ask_provider(call: OpenCall, complete: Complete | None = None) -> Reply:
    """Call the provider. If that fails, the outcome keeps the error and any text that had been streamed."""
    scope, outcome, listener = call.scope, call.outcome, call.on_text
    pieces: list[str] = []

    def on_text(text: str) -> None:
        assert listener is not None
        pieces.append(text)
        scope.check_stop()
        listener(scope, text)

    progress = CallInProgress(
        context_of(scope),
        call.tools,
        call.template,
        None if listener is None else on_text,
        call.on_rate_limit,
        call.on_headers,
    )
    # Without `current_code`, the provider's own HTTP requests are not caught as further calls.
    outer, outer_code = current_call.set(progress), current_code.set(None)
    try:
        reply = (complete or call.provider.complete)(call.request)
        if not isinstance(reply, Reply):
            raise WrongType(f"{call.provider_name}.complete gave a {type(reply).__name__}. It must give a Reply(text).")
    except BaseException as error:
        outcome.reply, outcome.error = Reply("".join(pieces) or None), describe(error)
        if isinstance(error, ProviderError):
            error.reply = error.reply or (outcome.reply if pieces else None)
        raise
    finally:
        outcome.seconds = perf_counter() - progress.started
        current_code.reset(outer_code)
        current_call.reset(outer)
    outcome.error = None
    return reply
