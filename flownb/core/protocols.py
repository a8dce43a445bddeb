"""Interfaces that the runner and the context use, and that higher packages implement. Core may not import those."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypedDict, TypeVar, Unpack, overload, runtime_checkable

if TYPE_CHECKING:
    from flownb.core.calls import Message, Reply, Request
    from flownb.core.run import Run
    from flownb.core.scope import Scope
    from flownb.core.step import Done, Goto, Step
    from flownb.core.trail import Entry, Trail

T = TypeVar("T")
Prompt = str | Sequence[Mapping[str, Any]]
Vectors = list[list[float]]
RunStep: TypeAlias = "Callable[[Step, Scope], Entry]"


class Answering(Protocol):
    """A provider."""

    def complete(self, request: Request) -> Reply: ...


class AskOptions(TypedDict, total=False):
    """What `ask` and `extract` both take."""

    system: str | None
    tools: Any
    files: Any
    params: Mapping[str, Any] | None
    provider: Answering | str | None
    rounds: int | None


class LLM(Protocol):
    """`ctx.llm`: a step's model calls. Each gives `None` under NoneProvider, whatever its type says."""

    def ask(self, prompt: Prompt, **options: Unpack[AskOptions]) -> str: ...
    @overload
    def extract(self, type: type[T], prompt: Prompt, *, retries: int = ..., **options: Unpack[AskOptions]) -> T: ...
    @overload
    def extract(self, type: Any, prompt: Prompt, *, retries: int = ..., **options: Unpack[AskOptions]) -> Any: ...
    def embed(self, texts: Iterable[str], *, model: Any = None) -> Vectors: ...


class GatewayProtocol(Protocol):
    """Every model call, effect and cached result of a run goes through its gateway."""

    def llm(self, scope: Scope) -> LLM: ...

    def converse(self, scope: Scope, provider: Any, messages: list[Message], tools: Any) -> Reply:
        """Ask a provider and run the tools that it calls until it answers, appending to `messages`."""

    def effect(
        self,
        scope: Scope,
        function: Callable[..., Any],
        perform: Callable[[Scope], Any],
        tool: str | None = None,
        arguments: Mapping[str, Any] | None = None,
    ) -> Any:
        """Perform a step's or a tool's function at most once, and give its result."""

    def declare(self, scope: Scope) -> None:
        """Record the files and values that a step lists in `depends`, before it runs."""

    def cached(self, scope: Scope, compute: Callable[[Scope], Any]) -> Any:
        """A step's cached result or, if anything that it depends on has changed, the result of `compute`."""

    def close(self) -> None: ...


@runtime_checkable
class Tracer(Protocol):
    """A listener that wraps each run, step, call and tool. Each method must call the function that it is given."""

    def around_run(self, run: Run, trail: Trail, proceed: Callable[[], None]) -> None: ...
    def around_step(self, take: Any, step: Step, run: Run, trail: Trail) -> Entry | None: ...
    def around_call(self, call: Any, next: Any) -> Reply: ...
    def around_tool(self, name: str, arguments: Mapping[str, Any], proceed: Callable[[], Any]) -> Any: ...


class Conversation(Protocol):
    """Supplies the person's messages to chat steps: from a session, or from a notebook's script."""

    def talk(self, scope: Scope, action: Any) -> Done | Goto:
        """Run a chat step until it has a result, or raise Waiting if it needs another message."""

    def has_begun(self, scope: Scope) -> bool:
        """Whether the conversation has started by this step, so that its data may include a person's messages."""

    def outcome(self, step: Step, scope: Scope, run_step: RunStep) -> Entry:
        """Wraps `run_step` for every step. An error raised here counts as the step's failure."""
