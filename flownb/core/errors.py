"""flownb's errors, sorted by who must act, and the wording that they share."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any

from flownb.core.system.secrets import redact

if TYPE_CHECKING:
    from flownb.core.calls import Reply
    from flownb.core.context import FlowContext


class FlownbError(Exception):
    """The base of every error that flownb raises."""


class UsageError(FlownbError, ValueError):
    """The caller asked for something that cannot be done."""


class InvalidInput(UsageError):
    """An input that came as JSON is not of the type that the flow takes."""


class WrongType(FlownbError, TypeError):
    """A value is not of the type that the caller named."""


class UnknownName(FlownbError, KeyError):
    """No earlier step stored a result under that name."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would put the sentence in quotes


class TemplateError(UsageError):
    """A template or a YAML request cannot be read or filled in."""


class ToolError(UsageError):
    """A request names a tool, or gives it arguments, that do not fit. No tool ran."""


class ToolUnavailable(FlownbError):
    """A tool's server is lost. The step fails, since a model could only answer from the error's text."""


class ProviderError(FlownbError):
    """A model call gave no usable answer. `reply` holds what did arrive, so that its tokens are counted."""

    def __init__(self, message: str, reply: Reply | None = None) -> None:
        super().__init__(message)
        self.reply = reply


class RateLimited(ProviderError):
    """The service still asks for fewer requests, after the provider's own retries."""


class Unavailable(ProviderError):
    """The service cannot be reached, or answers with a fault of its own, after the provider's own retries."""


class StepError(FlownbError):
    """A step failed. `context` holds all results so far, and `__cause__` is what the step raised."""

    def __init__(self, message: str, step: str, context: FlowContext) -> None:
        super().__init__(message)
        self.step = step
        self.context = context

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.step, self.context)


class NotDone(FlownbError):
    """Raise it in an effect to say that nothing happened, so that the effect may be tried again."""


class StopSignal(FlownbError):
    """Ends the run as itself: no fallback or tool error handling catches it."""


class NotRecorded(StopSignal):
    """The mode is `replay`, and the recording has no answer to this request."""


class BudgetExceeded(StopSignal):
    """The budget allows no new call."""


class EffectError(StopSignal):
    """An effect was not performed, because doing so might repeat it or is not allowed here."""


class OutcomeUnknown(EffectError):
    """An effect cannot tell whether it has happened, and the run ends rather than tell a model so."""


class AccessError(StopSignal):
    """The key is missing or refused, or the account has no credit."""


class RecordingError(StopSignal):
    """The recording cannot be read or written. Going on would pay for answers and lose them."""


class Stopped(StopSignal):
    """The caller has asked the run to stop."""


class EffectAhead(StopSignal):
    """The run has reached an effect that it may not perform. A dry run skips the step; an estimate ends the row."""


class NotSent(StopSignal):
    """A step's own client has made a request, and the run's provider is offline. The step is skipped."""


class Waiting(StopSignal):
    """A chat step has spoken, and waits for the person."""


class Unanswered(BaseException):
    """A deferred request has no answer yet. It is a BaseException, so that `except Exception` does not catch it."""


def is_stop(error: BaseException) -> bool:
    """Whether an error must end the run, bypassing fallbacks and a tool's error handling."""
    return isinstance(error, StopSignal) or not isinstance(error, Exception)


def root_cause(error: BaseException) -> BaseException:
    """What a step raised, however many flows deep."""
    while isinstance(error, StepError) and error.__cause__ is not None:
        error = error.__cause__
    return error


def errors_in(error: BaseException) -> list[BaseException]:
    """The members of an exception group, such as `asyncio.TaskGroup` raises, at any depth; or the error itself."""
    if isinstance(error, BaseExceptionGroup):
        return [inner for member in error.exceptions for inner in errors_in(member)]
    return [error]


def describe(error: BaseException) -> str:
    """An error in a line or so. flownb's own messages are whole sentences; others need their type."""
    try:
        message = redact(str(error))
    except Exception:
        message = ""
    if isinstance(error, FlownbError):
        return message
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def hide_keys(error: BaseException | None) -> None:
    """Remove API keys from the messages of an error and its causes, which a traceback or a logger would print."""
    chain, seen = [error], set()
    for link in chain:  # the loop adds to this list
        if link is not None and id(link) not in seen:
            seen.add(id(link))
            chain += [link.__cause__ or link.__context__, *errors_in(link)]
            with suppress(Exception):  # its __str__ may fail
                if (message := redact(str(link))) != str(link):
                    link.args = (message,)


def check_options(given: Mapping[str, Any], known: Any, subject: str) -> None:
    """Raise TypeError for an option that is not a key of the TypedDict `known`."""
    for option in given.keys() - known.__optional_keys__:
        raise TypeError(f"{subject} has no option {option!r}.{suggest(option, known.__optional_keys__)}")


def suggest(name: str, names: Iterable[str], listed_as: str = "") -> str:
    """The end of an error about an unknown name: the nearest name, then (given a label) all of them."""
    known = list(names)
    # To difflib, "id" and "ID" have nothing in common.
    nearest = [other for other in known if other.casefold() == name.casefold()] or get_close_matches(name, known, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    if not listed_as:
        return hint
    more = f" and {len(known) - 30} more" if len(known) > 30 else ""
    return f"{hint} {listed_as}: {', '.join(known[:30]) or 'none'}{more}."
