"""A step's own client sends its requests itself, so they cannot be put in a job."""

from __future__ import annotations

from flownb.core.errors import UsageError
from flownb.core.run import Run
from flownb.core.scope import Scope
from flownb.core.trail import Trail
from flownb.dependencies.cache_keys import Keys
from flownb.providers.choice import choose, is_offline

_LIBRARIES = {
    *("openai", "anthropic", "google.genai", "litellm", "instructor", "dspy", "pydantic_ai"),
    *("langchain_openai", "langchain_anthropic", "langchain_google_genai"),
}


def check_no_clients(run: Run) -> None:
    """By the steps' code, since a row reaches a later step only after the earlier steps' jobs are paid for."""
    for step in run.steps:
        # An effect's requests are never deferred, and an offline step sends none.
        if step.effect or is_offline(choose(run.provider, step.provider, run.namespace)):
            continue
        reached = Keys(step, Scope(run, Trail(), step)).reached()
        libraries = {library for found in reached for library in found.libraries}
        # A library is noted by its top-level name, and `google` is many libraries.
        libraries |= {type(one).__module__.rpartition(".")[0] for found in reached for one in found.live}
        if used := libraries & _LIBRARIES:
            raise cannot_defer(step.name, min(used))


def cannot_defer(step: str | None, client: str) -> UsageError:
    return UsageError(
        f"Step {step!r} uses a client of its own ({client}), whose requests cannot be deferred. Ask through `ctx.llm`, "
        "or map without `defer`."
    )
