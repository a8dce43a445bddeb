"""What the runner and the context need from the parts above them."""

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


class Gateway(Protocol):
    """A run's way to the outside world: every model call and every effect goes through it."""

    def llm(self, scope: Scope) -> LLM: ...

    def converse(self, scope: Scope, provider: Any, messages: list[Message], tools: Any) -> Reply:
        """Carry a provider's own conversation on, adding to its messages."""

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
        """Note what a step that is about to run names in its `depends`."""

    def cached(self, scope: Scope, compute: Callable[[Scope], Any]) -> Any:
        """A step's kept result or, if there is none for all that it depends on, what `compute` gives."""

    def close(self) -> None: ...


@runtime_checkable
class Tracer(Protocol):
    """A listener that is around each part of a run, and lets it proceed."""

    def around_run(self, run: Run, trail: Trail, proceed: Callable[[], None]) -> None: ...
    def around_step(self, take: Any, step: Step, run: Run, trail: Trail) -> Entry | None: ...
    def around_call(self, call: Any, next: Any) -> Reply: ...
    def around_tool(self, name: str, arguments: Mapping[str, Any], proceed: Callable[[], Any]) -> Any: ...


class Conversation(Protocol):
    """The person's side of the chat steps."""

    def talk(self, scope: Scope, action: Any) -> Done | Goto:
        """Carry a chat step to its end, or raise Waiting."""

    def has_begun(self, scope: Scope) -> bool:
        """Whether this step may hold a person's words."""

    def outcome(self, step: Step, scope: Scope, run_step: RunStep) -> Entry:
        """Around each step. An error in here is the step's."""
