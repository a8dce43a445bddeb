"""The flags of %%flowstep. The magic reads a cell by this table, and `flownb notebook` writes one by it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from flownb.core.step import Kind

# How a flag stands for the keyword argument of its name:
#     switch      --effect                effect=True
#     text        --system "Be brief"     system="Be brief"
#     expression  --output Order          output=Order
#     list        --tools a,b             tools=[a, b]
#     function    --when ctx.input        when=lambda ctx: ctx.input
#     provider    --provider none         provider="none"
Form = Literal["switch", "text", "expression", "list", "function", "provider"]


@dataclass(frozen=True)
class Flag:
    form: Form
    kinds: tuple[Kind, ...] = ("python", "prompt", "yaml", "chat")
    # Whether it is an option of the step. The others concern the notebook alone, and are not exported.
    is_option: bool = True


STEP_FLAGS = {
    "output": Flag("expression", ("python", "prompt", "chat")),
    "tools": Flag("list", ("prompt", "yaml", "chat")),
    "system": Flag("text", ("prompt",)),
    "files": Flag("function", ("prompt",)),
    "params": Flag("expression", ("prompt", "chat")),
    "rounds": Flag("expression", ("prompt", "chat")),
    "shots": Flag("expression", ("prompt",)),
    "fold": Flag("function", ("prompt",)),
    "size": Flag("expression", ("prompt",)),
    "choices": Flag("function", ("prompt",)),
    "memory": Flag("text", ("chat",)),
    "history": Flag("expression", ("chat",)),
    "say": Flag("expression", ("chat",), is_option=False),
    "provider": Flag("provider"),
    "when": Flag("function"),
    "each": Flag("function"),
    "fallback": Flag("expression"),
    "after": Flag("text", is_option=False),
    "effect": Flag("switch"),
    "key": Flag("function"),
    "volatile": Flag("switch"),
    "depends": Flag("function"),
    "cache": Flag("switch", ("python",)),
    "parallel": Flag("switch", ("python", "prompt", "yaml")),
    "fresh": Flag("switch", is_option=False),
}
