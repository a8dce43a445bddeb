"""For generated types and values, written with the usual slips, a reply gives the value or a repair."""

import json
import random
import re
from datetime import date, datetime, timedelta
from enum import Enum
from typing import Literal

import pytest
from pydantic import TypeAdapter, create_model

from flownb import FlowContext, Provider, ProviderError, Reply

Stars = Enum("Stars", {"ONE": 1, "TWO": 2})
TEXTS = ["pen", "two\nlines", "x\neq = 1", r"\frac{1}{2}", r"a \neq b", r"C:\temp", 'a "b" c', "[]", "see [1]"]
TEXTS += ['{"value": []}', "```[1]```", "a}, b", "20240115", "it's"]
LEAVES = [
    (str, TEXTS),
    (str, TEXTS),
    (int, [0, 7, -12]),
    (float, [0.5, -2.25]),
    (bool, [True, False]),
    (Literal[1, 2, 3], [1, 2, 3]),
    (Literal["billing", "sales"], ["billing", "sales"]),
    (Stars, list(Stars)),
    (date, [date(2024, 1, 15)]),
    (datetime, [datetime(2024, 1, 15)]),
    (timedelta, [timedelta(minutes=30)]),
]


def generated(rng, depth):
    """A type, and a function that makes values of it."""
    kind = rng.choice(["leaf", "list", "list", "dict", "optional", "model", "model"]) if depth else "leaf"
    if kind == "leaf":
        leaf, values = rng.choice(LEAVES)
        return leaf, lambda: rng.choice(values)
    inner, make = generated(rng, depth - 1)
    if kind == "list":
        return list[inner], lambda: [make() for _ in range(rng.randrange(3))]
    if kind == "dict":
        return dict[str, inner], lambda: {key: make() for key in rng.sample("abc", rng.randrange(3))}
    if kind == "optional":
        return inner | None, lambda: rng.choice([None, make()])
    other, make_other = generated(rng, depth - 1)
    model = create_model(f"Record{depth}", first=(inner | None, None), second=(other | None, None))
    return model, lambda: model(first=make(), second=make_other())


def once(pattern, replacement):
    def slip(text, rng):
        if not (places := list(re.finditer(pattern, text))):
            return text
        place = rng.choice(places)
        return text[: place.start()] + place.expand(replacement) + text[place.end() :]

    return slip


SLIPS = [
    once(r"(?<!\\)\\n", "\n"),
    once(r'\\"', '"'),
    once(r"(?<=: )(\d)(?=[,}])", r'"\1"'),
    once(r'"2024-01-15[^"]*"', '"20240115"'),
    once(r'"2024-01-15[^"]*"', "20240115"),
    once('"PT30M"', "30"),
    once(r"([\]}])$", r",\1"),
    once(r"([\]}])$", r"\1\1"),
    once(r', (?="\w+":)', " "),
    once(r', (?="\w+":)', ", // next\n"),
    once(r'(?<=[{ ])"(\w+)":', r"\1:"),
    once(r"\bnull\b", "None"),
    lambda text, rng: text.replace("\\\\", "\\"),
    lambda text, rng: text.replace('"', "'"),
    lambda text, rng: text[: rng.randrange(min(10, len(text) - 1), len(text))],
]
FRAMES = ["{}", "{}", "```json\n{}\n```", "Here it is: {}", "As [1] says:\n```\n{}\n```\nEnjoy!", "{}\nSee [2]."]


class Says(Provider):
    def __init__(self, text):
        self.text = text

    def complete(self, request):
        return Reply(self.text)


@pytest.mark.parametrize("seed", range(4))
def test_a_reply_gives_the_value_that_was_meant_or_a_repair(seed):
    rng, read, repaired = random.Random(seed), 0, 0
    for _ in range(60):
        type, make = generated(rng, rng.randrange(4))
        adapter = TypeAdapter(type)
        is_object = adapter.json_schema().get("type") == "object"
        for _ in range(15):
            value = make()
            data = adapter.dump_python(value, mode="json")
            exact = json.dumps(data if is_object else {"value": data})
            written = rng.choice(SLIPS)(exact, rng)
            said = rng.choice(FRAMES).format(written)
            try:
                result = FlowContext(provider=Says(said)).llm.extract(type, "Read", retries=0)
            except ProviderError:
                assert said != exact, type
                repaired += 1
            else:
                assert repr(result) == repr(value), (type, said)
                read += 1
    assert read > 300 and repaired > 100
