"""Picks one step's shots for a row, and writes them as text that goes before the prompt.

They are not sent as earlier turns of a conversation. Those would not look like the prompt, and a small model then
ignores them.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from flownb.core.context import FlowContext, scope_of
from flownb.core.errors import UsageError
from flownb.core.formatting import counted
from flownb.llm.actions import PromptAction
from flownb.llm.tool_loop import provider_for
from flownb.providers.choice import is_offline
from flownb.shots.pool import Pool
from flownb.shots.reads import KeyPaths, part_read, paths_read, result_names_read, results_read
from flownb.shots.shots import Shots, answers_of
from flownb.shots.vectors import scores_by_vector
from flownb.values.types import name_of

# These words are in the keys of recorded calls.
_HEADING, _SHOT = "Similar inputs, each with its right answer:\n\n", "Input: {}\nAnswer: {}\n\n"


@dataclass(frozen=True)
class Picker:
    shots: Shots
    step: str
    output: Any
    # What the examples' inputs are compared with: "item" under `each`, and otherwise "input".
    subject: str
    # What the templates read: the parts of the subject, and the names that may be those of earlier steps.
    paths: KeyPaths
    names: frozenset[str]

    @property
    def pool(self) -> Pool:
        return answers_of(self.shots, self.step).pool(self.output, self.paths)

    @property
    def digest(self) -> str:
        return f"{self.shots.k} of {self.pool.digest}"

    def text(self, ctx: FlowContext) -> str:
        """The most similar shot comes last, next to the prompt."""
        scope, pool, input = scope_of(ctx), self.pool, getattr(ctx, self.subject)
        invalid = self._about_invalid(pool)
        if not pool.shots:
            fix = invalid or "Label some examples, or give their expected values"
            if pool.has_answers:
                fix = "Examples with different answers must differ in the keys that the prompt reads"
            raise UsageError(f"Step {self.step!r} has shots, but no example with a right answer to show. {fix}.")
        if invalid:
            scope.log.notes.append(invalid)
        scores = None
        if self.shots.embed is not None and not is_offline(provider_for(scope, None)):
            scores = scores_by_vector(ctx, pool, pool.question(input), self.shots.embed)
        nearest = pool.nearest(input, self.shots.k, scores, self._asked(input, ctx))
        shots = [_SHOT.format(shot.question, shot.reply) for shot in nearest]
        return _HEADING + "".join(reversed(shots)) if shots else ""

    def _asked(self, input: Any, ctx: FlowContext) -> dict[str, Any] | None:
        """All that the prompt reads of this row, or `None` if it reads no earlier step."""
        results = results_read(self.names, ctx)
        if results and self.paths:
            results[self.subject] = part_read(input, self.paths)
        return results or None

    def _about_invalid(self, pool: Pool) -> str:
        if not pool.invalid:
            return ""
        examples, kind = counted(len(pool.invalid), "example"), name_of(self.output or str)
        return f"{examples} left out of the shots: an answer such as {pool.invalid[0]!r:.60} is no valid {kind:.120}"

    def fingerprint_parts(self, namespace: Mapping[str, Any]) -> tuple[Any, set[str]]:
        return (self.digest, self.shots.embed), set()


def with_shots(action: PromptAction, shots: Any, step: str, *, has_items: bool = False) -> PromptAction:
    if not isinstance(shots, Shots):
        raise UsageError(
            f"Step {step!r}: `shots` takes Shots(examples, k=5), not {shots!r:.80}. "
            "A number alone works only as a cell's --shots, which uses the notebook's labels."
        )
    if action.fold is not None:
        raise UsageError(f"Step {step!r} has `fold`, whose requests are of parts of a list, so it takes no shots.")
    subject = "item" if has_items else "input"
    picker = Picker(shots, step, action.output, subject, paths_read(action, subject), result_names_read(action))
    return replace(action, shots=picker)
