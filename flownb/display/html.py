"""HTML in which text stays text: whatever is not marked as `Html` is escaped."""

from __future__ import annotations

import html

from flownb.core.system.secrets import redact

# On an element, these classes keep MathJax from typesetting what lies between two dollar signs.
NO_MATH = "tex2jax_ignore mathjax_ignore"


class Html(str):
    """Markup, for use inside an element that has the classes NO_MATH."""


def shown(text: str) -> str:
    """Text that is safe to send to a front end: with API keys hidden, and lone surrogates escaped."""
    return redact(text).encode(errors="backslashreplace").decode()


def escape(*parts: object) -> Html:
    return Html("".join(part if isinstance(part, Html) else html.escape(shown(str(part))) for part in parts))


def element(tag: str, classes: str, *parts: object, **attributes: str) -> Html:
    """`classes` are CSS classes from `style.py`, without their prefix `fnb-`."""
    attributes["class"] = " ".join(f"fnb-{name}" for name in classes.split())
    written = "".join(f' {name}="{html.escape(value)}"' for name, value in attributes.items() if value)
    return Html(f"<{tag}{written}>{escape(*parts)}</{tag}>")


def div(classes: str, *parts: object) -> Html:
    return element("div", classes, *parts)


def span(classes: str, *parts: object) -> Html:
    return element("span", classes, *parts)
