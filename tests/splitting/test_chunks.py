import random

import pytest

from flownb import FlownbError, chunks


def sentence(chance):
    words = ("".join(chance.choices("etaoinshr", k=chance.randint(2, 9))) for _ in range(chance.randint(4, 25)))
    return f"{' '.join(words).capitalize()}."


def paragraphs(chance, count):
    return [" ".join(sentence(chance) for _ in range(chance.randint(1, 7))) + "\n\n" for _ in range(count)]


@pytest.mark.parametrize("seed", range(5))
def test_nothing_is_lost_and_no_piece_is_empty_or_too_long(seed):
    chance = random.Random(seed)
    pieces = ["word", " ", "\n", "\n\n", "\r\n", ". ", "。", "中", "e\u0301", "\f", "x" * 30, "\ud800", "😀"]
    for _ in range(100):
        text, size = "".join(chance.choices(pieces, k=chance.randint(0, 80))), chance.choice([1, 2, 7, 40, 500])
        found = chunks(text, size)
        assert "".join(found) == text and all(0 < len(piece) <= size for piece in found)


@pytest.mark.parametrize(
    ("text", "size", "expected"),
    [
        ("One. Two.\n\nThree. Four.", 14, ["One. Two.\n\n", "Three. Four."]),
        ("One. Two.\r\n\r\nThree. Four.", 15, ["One. Two.\r\n\r\n", "Three. Four."]),
        ("A line is\nwrapped. And so\nis this.", 25, ["A line is\nwrapped. ", "And so\nis this."]),
        ("a,b c\nd,e f\n", 8, ["a,b c\n", "d,e f\n"]),
        ("卡被偷了。请冻结它。", 7, ["卡被偷了。", "请冻结它。"]),
        ("他说：「卡被偷了。」请冻结它？！”好。", 11, ["他说：「卡被偷了。」", "请冻结它？！”好。"]),  # noqa: RUF001
        ("偷了。」", 3, ["偷", "了。」"]),
        ("e\u0301e\u0301", 3, ["e\u0301", "e\u0301"]),
        ("Short.\n\nEnough.", 100, ["Short.\n\nEnough."]),
        ("", 5, []),
    ],
)
def test_a_piece_ends_at_the_coarsest_break_that_fits(text, size, expected):
    assert chunks(text, size) == expected


@pytest.mark.parametrize("size", [500, 2000, 8000])
def test_an_insertion_near_the_top_changes_two_or_three_pieces(size):
    changed, fills = [], []
    for seed in range(30):
        chance = random.Random(seed)
        parts = paragraphs(chance, 200)
        before = chunks("".join(parts), size)
        parts.insert(chance.randrange(10), chance.choice([sentence(chance) + " ", sentence(chance) + "\n\n"]))
        changed.append(len(set(chunks("".join(parts), size)) - set(before)))
        fills.append(sum(map(len, before)) / len(before) / size)
    assert sum(count <= 3 for count in changed) >= 29 and max(changed) <= 5 and min(fills) > 0.55


SHAPES = {
    "shared endings": "{own} {shared}\n\n",
    "shared beginnings": "{shared} {own}\n\n",
    "a shared paragraph": "{own}\n\n{shared}\n\n",
    "one paragraph": "{own} {shared} ",
    "only words": "{own} {shared} ",
}


@pytest.mark.parametrize("length", [80, 600])
@pytest.mark.parametrize("shape", SHAPES)
def test_an_insertion_stays_local_among_repeated_text(shape, length):
    changed = []
    for seed in range(15):
        chance = random.Random(seed)
        shared = "".join(paragraphs(chance, 20)).replace("\n\n", " ")[:length] + "."
        parts = [SHAPES[shape].format(own=sentence(chance), shared=shared) for _ in range(60_000 // (length + 90))]
        if shape == "only words":
            parts = [part.replace(".", "") for part in parts]
        new = parts.pop()
        before = chunks("".join(parts), 2000)
        parts.insert(chance.randrange(10), new)
        changed.append(len(set(chunks("".join(parts), 2000)) - set(before)))
    assert len(before) > 30 and sum(changed) <= 3 * len(changed) and max(changed) <= 7


def test_the_cuts_in_repeated_text_are_a_stored_format():
    chance = random.Random(0)
    text = "".join(f"{sentence(chance)}\n\n{'Terms apply. ' * 6}\n\n" for _ in range(12))
    assert list(map(len, chunks(text, 500))) == [489, 80, 432, 458, 349, 418, 304]


def test_the_cuts_are_a_stored_format():
    assert list(map(len, chunks("".join(paragraphs(random.Random(0), 12)), 900))) == [
        110,
        863,
        890,
        738,
        804,
        793,
        690,
        676,
    ]


@pytest.mark.parametrize(
    ("text", "size", "message"), [(b"a", 5, "not a bytes"), ("a", 0, "not 0"), ("a", 1e3, "1000.0")]
)
def test_a_mistake_names_its_fix(text, size, message):
    with pytest.raises(FlownbError, match=message):
        chunks(text, size)
