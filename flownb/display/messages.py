"""What a person, a model and its tools said in a chat step. A line's kind is its speaker, or "mark" for a remark."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from flownb.core.calls import Message, text_of
from flownb.core.formatting import clipped, counted
from flownb.display.html import Html, div, element, escape
from flownb.display.lines import Line

_MOST_LINES, _LONGEST_TOOL = 30, 240
_CHARACTERS_PER_LINE = 2000  # on average, so that a long message is shown whole
_SPEAKERS = {"person": "Person:", "model": "Model:", "tool": "Tool:", "failed": "Failed:"}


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
    room = most * _CHARACTERS_PER_LINE
    said: list[tuple[str, str]] = []
    for line in reversed(lines[-most:]):
        if said and len(line.text) > room:
            break
        said.insert(0, (line.kind, clipped(line.text, room)))
        room -= len(line.text)
    if left_out := len(lines) - len(said):
        said.insert(0, ("mark", f"{counted(left_out, 'earlier message')} left out"))
    html = div("transcript", *(_message(kind, text) for kind, text in said)) if said else ""
    return html, [text if kind == "mark" else f"{kind}: {text}" for kind, text in said]


def _message(kind: str, text: str) -> Html:
    """The style hides the speaker's name, which is for an untrusted notebook, where styles are removed."""
    speaker = element("b", "speaker", _SPEAKERS[kind]) if kind in _SPEAKERS else ""
    # `dir` keeps right-to-left text from reordering what is beside it.
    return escape(speaker, element("div", kind, text, dir="auto"))
