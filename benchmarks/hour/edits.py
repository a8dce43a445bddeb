"""What the user does in the hour, and the tickets that they do it on."""

from dataclasses import dataclass, replace

CATEGORIES = {"billing": "was charged twice", "delivery": "has not arrived", "returns": "is the wrong size"}
TICKETS = [
    f"Order {10_000 + number} {list(CATEGORIES.values())[number % 3]}. "
    + "\n-- \nSent from my phone" * (number % 4 == 0)
    for number in range(1000)
]


@dataclass(frozen=True)
class Version:
    """The parts of the flow that get edited. Every notebook is written from these."""

    prompt: str = "Is this ticket about billing, delivery or returns?"
    helper: str = "text.strip()"
    parse: str = "label.lower()"
    model: str = "gpt-4o-mini"


@dataclass(frozen=True)
class Edit:
    name: str
    version: Version
    rows: int = 20
    new_kernel: bool = False
    # The orders for whose reply the server gives an error, however often it is asked.
    failing: tuple[str, ...] = ()


_first = Version()
_prompt = replace(_first, prompt=f"{_first.prompt} Answer in one word.")
_helper = replace(_prompt, helper="text.partition('-- ')[0].strip()")
_parse = replace(_helper, parse="label.lower().rstrip('.')")
_last = replace(_parse, model="gpt-4.1-mini")

EDITS = [
    Edit("the first run, on 20 tickets", _first, new_kernel=True),
    Edit("a prompt edit", _prompt),
    Edit("a helper edit", _helper),
    Edit("a parse fix", _parse),
    Edit("a provider swap", _last),
    Edit("a restart", _last, new_kernel=True),
    Edit("1,000 rows, of which 5 fail", _last, 1000, failing=("10100", "10300", "10500", "10700", "10900")),
    Edit("the same again", _last, 1000),
]
