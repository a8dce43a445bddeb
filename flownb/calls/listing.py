"""The stage that lists a call among its step's, whatever comes of it."""

from __future__ import annotations

from flownb.calls.open_call import Next, OpenCall
from flownb.calls.sending import ask_provider
from flownb.calls.words import Words
from flownb.core.calls import Reply, as_it_stands, text_of

_SMALLEST_CONTEXT = 256  # tokens


def list_in_step(call: OpenCall, next: Next) -> Reply:
    scope, offline = call.scope, call.answerer.answers_offline
    scope.check_stop()
    call.item = 0 if scope.item is None else scope.item.position
    scope.log.under_way[id(call)] = call
    if words := call.on_text and Words(call.on_text):
        call.on_text = words.hear
    try:
        call.reply = ask_provider(call) if offline else next(call)
        if words:
            words.finish(scope, call.reply.text or "")
        _note_a_cut_prompt(call)
        return call.reply
    finally:
        del scope.log.under_way[id(call)]
        if call.paid or call.replayed or call.error or offline:  # else a stage refused it, and it was never made
            call.listed.append(listed := as_it_stands(call))
            scope.log.calls.append(listed)


def _note_a_cut_prompt(call: OpenCall) -> None:
    """For a server that cannot be told to refuse a long prompt, and cuts it. No word is less than a token."""
    read = call.reply.usage and call.reply.usage.input_tokens
    if read and read >= _SMALLEST_CONTEXT:
        texts = [text_of(message.get("content")) for message in call.request.messages]
        if sum(map(len, texts)) > 5 * read and sum(len(text.split()) for text in texts) > read:
            call.scope.log.notes.append(
                f"{call.provider} read only {read:,} tokens, so it cut the prompt: shorten that, or give the model "
                "a longer context, and ask again with --fresh. For Ollama, use the spec ollama:MODEL"
            )
