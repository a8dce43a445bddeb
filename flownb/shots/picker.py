"""Picks one step's shots for a row, and writes them as text that goes before the prompt.

They are not sent as earlier turns of a conversation. Those would not look like the prompt, and a small model then
ignores them.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import jinja2
from jinja2 import nodes

from flownb.core.context import FlowContext, scope_of
from flownb.core.errors import UsageError
from flownb.core.formatting import counted
from flownb.llm.actions import PromptAction
from flownb.llm.tool_loop import provider_for
from flownb.providers.choice import is_offline
from flownb.shots.pool import Pool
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
    # The subject's keys that the templates read, if they never read it whole.
    keys: tuple[str, ...]

    @property
    def pool(self) -> Pool:
        return answers_of(self.shots, self.step).pool(self.output, self.keys)

    @property
    def digest(self) -> str:
        return f"{self.shots.k} of {self.pool.digest}"

    def text(self, ctx: FlowContext) -> str:
        """The most similar shot comes last, next to the prompt."""
        scope, pool, input = scope_of(ctx), self.pool, getattr(ctx, self.subject)
        invalid = self._about_invalid(pool)
        if not pool.shots:
            fix = invalid or "Label some examples, or give their expected values"
            raise UsageError(f"Step {self.step!r} has shots, but no example with a right answer to show. {fix}.")
        if invalid:
            scope.log.notes.append(invalid)
        scores = None
        if self.shots.embed is not None and not is_offline(provider_for(scope, None)):
            scores = scores_by_vector(ctx, pool, pool.question(input), self.shots.embed)
        shots = [_SHOT.format(shot.question, shot.reply) for shot in pool.nearest(input, self.shots.k, scores)]
        return _HEADING + "".join(reversed(shots)) if shots else ""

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
    return replace(action, shots=Picker(shots, step, action.output, subject, keys_read(action, subject)))


def keys_read(action: PromptAction, name: str) -> tuple[str, ...]:
    """The keys that a prompt takes from a value, as in `{{ input.text }}`. Empty if it reads the value whole."""
    return _keys_in("\n".join(template.text for template in action.templates), name)


@lru_cache(maxsize=256)
def _keys_in(template: str, name: str) -> tuple[str, ...]:
    def is_name(node: nodes.Node) -> bool:
        return isinstance(node, nodes.Name) and node.name == name

    tree, keys = jinja2.Environment().parse(template), []
    for node in tree.find_all((nodes.Getattr, nodes.Getitem)):
        match node:
            case nodes.Getattr(attr=key) | nodes.Getitem(arg=nodes.Const(value=str(key))) if is_name(node.node):
                keys.append(key)
    uses = list(filter(is_name, tree.find_all(nodes.Name)))
    return tuple(sorted(set(keys))) if len(keys) == len(uses) else ()
