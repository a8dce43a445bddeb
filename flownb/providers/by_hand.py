"""The state of a provider that is used by hand, through `prompt`, `perform` and the like. Flows do not send it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from flownb.core.calls import Message
from flownb.tools.marks import marked
from flownb.tools.toolbox import Toolbox


@dataclass
class ByHand:
    instructions: list[str] = field(default_factory=list)
    messages: list[Message] = field(default_factory=list)
    tools: Toolbox = field(default_factory=Toolbox)
    prompts: dict[str, Callable[..., Any]] = field(default_factory=dict)

    def add_prompts(self, source: Any) -> None:
        self.prompts.update({mark.name: function for mark, function in marked(source, "prompt")})
