"""A step's model calls: what was sent, what came back, and what it cost."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence

from flownb.core.calls import Call, Message, Spend
from flownb.core.formatting import counted, dollars, tokens_and_cost
from flownb.display.html import div, element, escape, span
from flownb.display.lines import MOST_LINES, Fold, Line, Pages, lines_html, paged, truncated

_MOST_CALLS, _MOST_MESSAGES, _LONGEST = 6, 8, 1000


def call_counts(calls: Sequence[Call]) -> str:
    """Such as "1 paid, 2 replayed"."""
    counts = dict.fromkeys(("paid", "replayed", "failed", "offline"), 0)
    for call in calls:
        if call.paid:
            counts["paid"] += 1
        elif call.replayed:
            counts["replayed"] += 1
        else:
            counts["failed" if call.error else "offline"] += 1
    return ", ".join(f"{number:,} {word}" for word, number in counts.items() if number)


def spend_line(calls: Sequence[Call]) -> str:
    if not calls:
        return "No model calls"
    spend, counts = Spend.of(calls), call_counts(calls)
    noun = "call" if len(calls) == 1 else "calls"
    parts = [f"{len(calls):,} calls: {counts}" if ", " in counts else f"{counts} {noun}"]
    if spend.calls:
        parts += tokens_and_cost(spend.tokens, spend.cost)
    if spend.saved:
        parts.append(f"replay saved {dollars(spend.saved)}")
    return " · ".join(parts)


def folded_calls(calls: Sequence[Call]) -> str:
    """For a cell: the first calls, with the start of each of their last messages."""
    if not calls:
        return ""
    lines = lines_html(truncated(_lines(calls[:_MOST_CALLS], _MOST_MESSAGES), _LONGEST), "prose calls")
    more = div("dim", f"{len(calls) - _MOST_CALLS:,} more left out: see ctx.calls().") if calls[_MOST_CALLS:] else ""
    return element("details", "", element("summary", "dim", spend_line(calls)), lines, more)


def call_pages(calls: Sequence[Call]) -> Pages:
    return paged(_lines(calls, MOST_LINES), "prose calls")


def _lines(calls: Sequence[Call], most: int) -> Iterator[Line]:
    for number, (earlier, call) in enumerate(zip([None, *calls], calls, strict=False), 1):
        messages, facts = call.request.messages, _facts(call)
        tools = ", ".join(tool["name"] for tool in call.request.tools)
        if earlier and _continues(call, earlier):  # show only the new messages
            messages, tools = messages[len(earlier.request.messages) + 1 + len(earlier.tool_results) :], ""
            if call.request.output_schema and not earlier.reply.tool_calls:
                facts.insert(0, "repair")
        under = (Fold(escape(span("title", f"Call {number:,}"), span("dim", " · ".join(facts)))),)
        if tools:
            yield Line(tools, "tools", under=under)
        if len(messages) > most:
            yield Line(f"{counted(len(messages) - most, 'earlier message')} left out", kind="dim", under=under)
        for message in messages[-most:]:
            text, shots = _content(message), call.request.shots
            if shots and text.startswith(shots):  # apart, so that long shots do not crowd the prompt out
                yield Line(shots.rstrip(), "shots", under=under)
            yield Line(text.removeprefix(shots), message["role"], under=under)
        if call.reply.text:
            yield Line(call.reply.text, "reply", "reply", under)
        for position, tool_call in enumerate(call.reply.tool_calls[:most]):
            arguments = tool_call.arguments
            text = arguments if isinstance(arguments, str) else json.dumps(arguments, default=str)
            yield Line(f"{tool_call.name} {text}", "tool call", "reply", under)
            if position < len(call.tool_results):
                yield Line(call.tool_results[position], "tool result", under=under)
        if call.error:
            yield Line(call.error, "error", "failed", under)


def _facts(call: Call) -> list[str]:
    facts = [call.provider]
    if call.replayed:
        facts.append("replayed")
    if call.tokens:
        facts.append(counted(call.tokens, "token"))
    if call.paid:
        facts.append(dollars(call.cost, "cost unknown"))
    return facts


def _continues(call: Call, earlier: Call) -> bool:
    """In a tool round or a repair, a request repeats the one before it, with its reply and tool results."""
    before, now = earlier.request.messages, call.request.messages
    return len(now) > len(before) and now[: len(before)] == before


def _content(message: Message) -> str:
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    return "\n".join(part.get("text") or f"[{'image' if 'image_url' in part else 'file'}]" for part in content)
