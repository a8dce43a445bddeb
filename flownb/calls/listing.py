"""The stage that adds a call to its step's log, whether it succeeds or fails, and streams its text to a listener."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from flownb.calls.open_call import Next, OpenCall
from flownb.calls.sending import ask_provider
from flownb.core.calls import Reply, as_it_stands, text_of
from flownb.core.scope import Scope
from flownb.core.system.secrets import redact, safe_length
from flownb.providers.thinking import without_thinking

_SMALLEST_CONTEXT = 256  # tokens
_THINK = "<think>"


def list_in_step(call: OpenCall, next: Next) -> Reply:
    scope, outcome, offline = call.scope, call.outcome, call.provider.answers_offline
    scope.check_stop()
    outcome.item = 0 if scope.item is None else scope.item.position
    scope.log.under_way[id(outcome)] = outcome
    text_filter = None
    if call.on_text is not None:
        text_filter = _TextFilter(call.on_text)
        call = call._replace(on_text=text_filter.add)
    try:
        outcome.reply = ask_provider(call) if offline else next(call)
        if text_filter is not None:
            text_filter.finish(scope, outcome.reply.text or "")
        _note_truncated_prompt(call)
        return outcome.reply
    finally:
        del scope.log.under_way[id(outcome)]
        if outcome.paid or outcome.replayed or outcome.error or offline:  # otherwise a stage refused to send it
            listed = as_it_stands(outcome)
            call.listed.append(listed)
            scope.log.calls.append(listed)


def _note_truncated_prompt(call: OpenCall) -> None:
    """Some servers silently cut a long prompt. That shows when they report fewer tokens than the prompt has words."""
    usage = call.outcome.reply.usage
    tokens = None if usage is None else usage.input_tokens
    if tokens is None or tokens < _SMALLEST_CONTEXT:
        return
    texts = [text_of(message.get("content")) for message in call.request.messages]
    if sum(map(len, texts)) > 5 * tokens and sum(len(text.split()) for text in texts) > tokens:
        call.scope.log.notes.append(
            f"{call.provider_name} read only {tokens:,} tokens, so it cut the prompt: shorten that, or give the model "
            "a longer context, and ask again with --fresh. For Ollama, use the spec ollama:MODEL"
        )


@dataclass
class _TextFilter:
    """Passes a streamed reply to a listener, without the model's <think> block or any API key."""

    listener: Callable[[Scope, str], None]
    # Text that later pieces may show to be part of a <think> block or of a key.
    _held: str = ""
    _answer_started: bool = False

    def add(self, scope: Scope, piece: str) -> None:
        self._held += piece
        if not self._answer_started:
            start = self._held.lstrip()
            if start.startswith(_THINK):
                if not (answer := without_thinking(start)):
                    return
                self._held = answer
            elif _THINK.startswith(start):  # too short to tell
                return
            self._answer_started = True
        text = redact(self._held)
        end = safe_length(text)
        self._held = text[end:]
        if end:
            self.listener(scope, text[:end])

    def finish(self, scope: Scope, whole: str) -> None:
        """Pass on the rest, which is the whole reply if the provider did not stream."""
        rest = self._held if self._answer_started else redact(without_thinking(whole))
        if rest:
            self.listener(scope, rest)
