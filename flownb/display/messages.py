"""What a person, a model and its tools said in a chat step. A line's kind is its speaker, or "mark" for a remark."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from flownb.core.calls import Message, text_of
from flownb.core.formatting import clipped, counted
from flownb.display.html import div, element
from flownb.display.lines import Line

_MOST_LINES, _LONGEST, _LONGEST_TOOL = 30, 2000, 240


def lines_of(messages: Iterable[Message]) -> Iterator[Line]:
    tool_calls: dict[str, str] = {}  # by id
    for message in messages:
        content = text_of(message.get("content"))
        if message["role"] == "tool":
            yield Line(clipped(f"{tool_calls.get(message['tool_call_id'])} → {content}", _LONGEST_TOOL), kind="tool")
        elif content or not message.get("tool_calls"):
            yield Line(content, kind="person" if message["role"] == "user" else "model")
        for call in message.get("tool_calls", ()):
            tool_calls[call["id"]] = f"{call['function']['name']}({clipped(call['function']['arguments'], 120)})"


def transcript(lines: Sequence[Line], most: int = _MOST_LINES) -> tuple[str, list[str]]:
    """The latest lines, as HTML and as plain text."""
    said = []
    if len(lines) > most:
        said.append(("mark", f"{counted(len(lines) - most, 'earlier message')} left out"))
    said += [(line.kind, clipped(line.text, _LONGEST)) for line in lines[-most:]]
    # `dir` keeps right-to-left text from reordering what is beside it.
    html = div("transcript", *(element("div", kind, text, dir="auto") for kind, text in said)) if said else ""
    return html, [text if kind == "mark" else f"{kind}: {text}" for kind, text in said]
