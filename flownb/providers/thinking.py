"""Removes the `<think>` section that some servers leave in the text of a reply."""

import json
import re
from contextlib import suppress

# The tag as prose would mention it: in quotes, or in the middle of a sentence.
_MENTIONED = re.compile(r"""[ `'"]</think>(?:[`'".,]| [a-z])""")


def without_thinking(text: str) -> str:
    before, closed, after = text.partition("</think>")
    if before.lstrip().startswith("<think>"):
        return after.lstrip()
    # A chat template may have written the opening tag itself. But an answer may also mention the tags.
    if not closed or "<think>" in before or _MENTIONED.search(text):
        return text
    with suppress(ValueError, RecursionError):
        json.loads(text)
        return text
    return after.lstrip()
