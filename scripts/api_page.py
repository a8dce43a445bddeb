"""Writes docs/reference/api.md from the signatures and docstrings of the public names.

The page is committed, and not made while the site is built, so that it can also be read as a file.
"""

import inspect
import re
from collections.abc import Iterator
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

from docstring_parser import DocstringStyle, parse

import flownb
from flownb import FlowContext

PAGE = Path(__file__).resolve().parents[1] / "docs/reference/api.md"
MODULES = ("flownb", "flownb.notebook", "flownb.serving")
# Users are given these, or only match them, so their constructors are not shown.
NOT_CONSTRUCTED = {
    "Batch",
    "Call",
    "Comparison",
    "Shares",
    "EmbeddingProvider",
    "Estimate",
    "Event",
    "Improvement",
    "Turn",
    "ctx.llm",
}
# Other parts of flownb call these, so they have no underscore.
INTERNAL = {"Recording.open", "ToolsProvider.beside"}
OPENING = """# Python API

<!-- Generated from docstrings by scripts/api_page.py. Edit those, and run it again. -->

This page has the signature and the docstring of each [public name](python.md#what-is-public), for look-up.
In a notebook, `flow.map?` shows the same, with types.
"""


def page() -> str:
    parts = [OPENING]
    for module in map(import_module, MODULES):
        parts.append(f"## {module.__name__}\n")
        for name in module.__all__:
            parts += describe(name, getattr(module, name))
            if name == "FlowContext":
                parts += describe("ctx.llm", type(FlowContext().llm))
    return "\n".join(parts)


def describe(name: str, thing: Any) -> Iterator[str]:
    yield f"### {name}\n"
    if inspect.isclass(thing) and issubclass(thing, BaseException):
        bases = [f"`{base.__name__}`" for base in thing.__mro__[1:] if base.__name__ in flownb.__all__]
        yield summary(thing) + (f" It is a {bases[0]}.\n" if bases else "\n")
        return
    yield from [f"{summary(thing)}\n"] if name in NOT_CONSTRUCTED else entry(name + parameters(thing), thing)
    for member_name, member in vars(thing).items() if inspect.isclass(thing) else ():
        if member_name.startswith("_") or f"{name}.{member_name}" in INTERNAL:
            continue
        if isinstance(member, property | cached_property) and member.__doc__:
            yield from entry(f"{name}.{member_name}", member)
        elif inspect.isroutine(member) and member.__doc__:
            waits = "await " if inspect.iscoroutinefunction(member) else ""
            yield from entry(f"{waits}{name}.{member_name}{parameters(getattr(thing, member_name))}", member)


def entry(heading: str, thing: Any) -> Iterator[str]:
    yield f"**`{heading}`**\n"
    yield f"{summary(thing)}\n"
    if arguments := parse(inspect.getdoc(thing) or "", DocstringStyle.GOOGLE).params:
        yield "".join(f"- `{one.arg_name}`: {' '.join((one.description or '').split())}\n" for one in arguments)


def summary(thing: Any) -> str:
    text = inspect.getdoc(thing) or ""
    if not text or text.startswith(f"{getattr(thing, '__name__', '')}("):  # a dataclass makes up such a one
        raise SystemExit(f"{thing!r} is public, so it needs a docstring.")
    return re.split(r"\n+(?:Args|Attributes):\n", text)[0]


def parameters(function: Any) -> str:
    """The signature without `self` and annotations, and with `...` for a default that is no literal."""
    shown = []
    for one in inspect.signature(function).parameters.values():
        literal = one.default is one.empty or isinstance(one.default, str | int | float | tuple | None)
        if one.name != "self":
            shown.append(one.replace(annotation=one.empty, default=one.default if literal else ...))
    return str(inspect.Signature(shown)).replace("Ellipsis", "...")


if __name__ == "__main__":
    PAGE.write_text(page())
