"""A step's own client sends its requests itself, so they cannot be put in a job."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from flownb.batch.rows import Row
from flownb.batch.unanswered import unanswered
from flownb.core.errors import UsageError
from flownb.core.run import Run
from flownb.core.scope import Scope
from flownb.core.trail import Trail
from flownb.dependencies.cache_keys import CacheKeys
from flownb.providers.choice import choose, is_offline
from flownb.providers.provider import Provider
from flownb.values.kinds import is_subclass

_CLIENTS = (
    ("openai", "OpenAI"),
    ("openai", "AsyncOpenAI"),
    ("anthropic", "Anthropic"),
    ("anthropic", "AsyncAnthropic"),
    ("google.genai", "Client"),
)


def check_no_clients(run: Run) -> None:
    """Refuse, before any job is submitted, a step whose code uses a client. Rows might reach that step hours later."""
    for step in run.steps:
        # An effect's requests are never deferred, and an offline step sends none.
        if step.effect or is_offline(choose(run.provider, step.provider, run.namespace)):
            continue
        reached = CacheKeys(step, Scope(run, Trail(), step)).reached()
        classes = {type(value) for found in reached for value in found.live}
        for module, name in _CLIENTS:
            if any(is_subclass(cls, module, name) for cls in classes):
                raise cannot_defer(step.name, module)


def check_no_client_calls(rows: Iterable[Row], providers: Mapping[str, Provider]) -> None:
    """For an estimate: refuse the requests that would stop the batch."""
    for call in (call for row in rows for call in unanswered(row.calls)):
        provider = providers.get(call.provider)
        if provider is not None and provider.uses_own_client:
            raise cannot_defer(call.request.step, call.provider)


def cannot_defer(step: str | None, client: str) -> UsageError:
    return UsageError(
        f"Step {step!r} uses a client of its own ({client}), whose requests cannot be deferred. Ask through `ctx.llm`, "
        "or map without `defer`."
    )
