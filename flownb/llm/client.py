"""`ctx.llm`, through which a step asks a model for text, a typed value or embeddings."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Unpack

from flownb.core.calls import Message, Reply
from flownb.core.errors import UsageError, check_options
from flownb.core.protocols import AskOptions, Prompt, Vectors
from flownb.core.scope import Scope
from flownb.llm.embeddings import embed
from flownb.llm.files import parts_of
from flownb.llm.tool_loop import ToolLoop, provider_for
from flownb.providers.provider import EmbeddingProvider
from flownb.tools.toolbox import Toolbox
from flownb.values.copies import own_copy

if TYPE_CHECKING:
    from flownb.templates import Template

RETRIES = 2
_ROLES = ("system", "developer", "user", "assistant", "tool")


class StepLLM:
    """A step's model calls. Each gives `None` under NoneProvider, whatever its type says."""

    def __init__(self, scope: Scope, template: Template | None = None, shots: str = "") -> None:
        self._scope = scope
        self._template = template
        self._shots = shots

    def ask(self, prompt: Prompt, **options: Unpack[AskOptions]) -> str:
        """The model's answer as text, after any tools that it calls.

        Args:
            prompt: Text, or a list of role/content messages.
            **options: `system`, `tools`, `files`, `params` and `rounds` as for `Flow.prompt`, and a `provider`.
        """
        reply = self._loop(prompt, options).answer()
        assert isinstance(reply, Reply)
        return reply.text  # type: ignore[return-value]

    def extract(self, type: Any, prompt: Prompt, *, retries: int = RETRIES, **options: Unpack[AskOptions]) -> Any:
        """As `ask`, but gives a validated value of `type`. An invalid one is sent back up to `retries` times."""
        from flownb.llm.extraction import extract

        return extract(self._loop(prompt, options), type, retries)

    def embed(self, texts: Iterable[str], *, model: str | EmbeddingProvider | None = None) -> Vectors:
        """A vector for each text. `model` is the name of one at the step's provider, or an EmbeddingProvider."""
        return embed(self._scope, texts, model)  # type: ignore[return-value]

    def _loop(self, prompt: Prompt, options: AskOptions) -> ToolLoop:
        check_options(options, AskOptions, "A model call")
        if (params := options.get("params")) is not None and not isinstance(params, Mapping):
            raise UsageError(f"`params` must be a dict, such as {{'temperature': 0}}, not a {type(params).__name__}.")
        scope = self._scope
        provider = provider_for(scope, options.get("provider"))
        files = options.get("files", ())
        if scope.run.dry:  # earlier model calls gave None, and the prompt or the files may come from those
            prompt = "None" if prompt is None else prompt
            files = () if files is None else files
        messages = _messages(prompt, options.get("system"), files)
        tools, rounds = Toolbox(options.get("tools")), options.get("rounds")
        return ToolLoop(
            scope, provider, messages, tools, params, template=self._template, rounds=rounds, shots=self._shots
        )


def _messages(prompt: Any, system: str | None, files: Any) -> list[Message]:
    if isinstance(prompt, str):
        messages: list[Message] = [{"role": "user", "content": prompt}]
    elif isinstance(prompt, Sequence) and prompt and all(map(_is_message, prompt)):
        messages = [own_copy(dict(message)) for message in prompt]
    else:
        raise UsageError(
            f"A prompt is text, or a list of messages such as {{'role': 'user', 'content': 'Hi'}}, not {prompt!r:.80}."
        )
    if parts := parts_of(files):
        if messages[-1]["role"] != "user":
            messages.append({"role": "user", "content": []})
        content = messages[-1]["content"]
        if isinstance(content, str):
            content = [{"type": "text", "text": content}]
        messages[-1]["content"] = content + parts
    return [{"role": "system", "content": system}, *messages] if system else messages


def _is_message(message: Any) -> bool:
    if not isinstance(message, Mapping) or message.get("role") not in _ROLES:
        return False
    return isinstance(message.get("content"), (str, list)) or bool(message.get("tool_calls"))
