import re
import time
from pathlib import Path

import pytest

from flownb import EffectError, Flow
from flownb.cli import main
from tests.support.server import reply

DEFAULT = ".flownb/recording.db"


@pytest.fixture
def command(capsys):
    """Gives the exit status and what `flownb recording` printed, with its columns' padding taken out."""

    def command(*arguments):
        try:
            status = main(["recording", *arguments])
        except SystemExit as exit:
            status = exit.code
        return status, re.sub(" +", " ", "".join(capsys.readouterr()))

    return command


@pytest.fixture
def orders(server):
    def pay(ctx):
        if ctx.input == "stop":
            raise KeyboardInterrupt
        flow.paid.append(ctx.input)

    flow = Flow("orders", provider=server.provider(price=(1000, 2000)), recording=DEFAULT)
    flow.paid = []
    flow.prompt("reply", "{{ input }}")
    flow.step(pay, effect=True)
    return flow


def interrupt(orders):
    with pytest.raises(KeyboardInterrupt):
        orders.run("stop")
    with pytest.raises(EffectError) as caught:
        orders.run("stop")
    return re.search(r"settle (\w+)", str(caught.value))[1]


def test_show_adds_up_calls_and_lists_unknown_outcomes_first(command, orders, server):
    orders.run("first")
    id = interrupt(orders)
    orders.run("two\nlines \x1b[31m" + "x" * 100)
    status, text = command("show")
    lines = re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d", "WHEN", re.sub(rf"(?!{id})\b[0-9a-f]{{10}}\b", "OTHER", text))
    assert (status, lines.splitlines()[1:]) == (
        0,
        [
            "",
            "flow step provider calls tokens cost",
            "orders reply openai:gpt-4o-mini 3 45 $0.060",
            "total 3 45 $0.060",
            "",
            "effect state when flow step for",
            f"{id} unknown WHEN orders pay stop",
            f"OTHER done WHEN orders pay two lines [31m{'x' * 44}…",
            "OTHER done WHEN orders pay first",
            "",
            f"1 effect to settle: flownb recording settle ID {DEFAULT} --done, or --not-done",
        ],
    )
    assert text.startswith(f"{DEFAULT}: 3 calls, 3 effects, ")


def test_show_never_takes_an_unknown_figure_for_zero(command, orders, server):
    orders.run("a", recording="r.jsonl")
    server.say(reply("B", usage=None))
    orders.run("b", recording="r.jsonl", provider=server.provider("my-own-model"))
    text = command("show", "r.jsonl")[1]
    assert (
        "gpt-4o-mini 1 15 $0.020\norders reply openai:my-own-model 1 unknown unknown\ntotal 2 unknown unknown" in text
    )


def test_show_lists_the_latest_effects_unless_all_are_asked_for(command, orders):
    for number in range(23):
        orders.run(number)
    assert "and 3 more that are done" in command("show")[1]
    assert command("show", "--all")[1].count(" done ") == 23


@pytest.mark.parametrize("path", [DEFAULT, "r.jsonl"])
def test_prune_deletes_old_calls_keeps_effects_and_gives_the_space_back(command, orders, server, path):
    old = "old" * 50_000
    orders.run(old, recording=path)
    assert "Deleted 0 calls" in command("prune", path, "--older-than", "1h")[1]
    between = time.time()
    time.sleep(0.02)
    orders.run("new", recording=path)
    with pytest.MonkeyPatch.context() as later:
        later.setattr(time, "time", lambda: between + 0.01 + 30 * 86_400)
        assert "Deleted 1 call:" in command("prune", path, "--older-than", "30d")[1]
    assert sum(file.stat().st_size for file in Path().glob(f"{path}*")) < 100_000
    for text in (old, "new"):
        orders.run(text, recording=path)
    assert (server.prompts, orders.paid) == ([old, "new", old], [old, "new"])


@pytest.mark.parametrize("arguments", ["{id} --done", "--done {id}", "--done {id} {path}", "{id} {path} --done"])
def test_settle_takes_the_id_that_the_error_gives(command, orders, arguments):
    id = interrupt(orders)
    assert command("settle", *arguments.format(id=id, path=DEFAULT).split(), "--result", '"txn-17"') == (
        0,
        f"Effect {id} (orders, pay, for stop) counts as done, and will be replayed.\n",
    )
    assert (orders.run("stop").result, "to settle" in command("show")[1]) == ("txn-17", False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "required: ACTION"),
        ("show gone.db", "no recording at gone.db"),
        ("prune", "required: --older-than"),
        ("prune --older-than 30", "a number and a unit"),
        ("prune gone.db --older-than 1d", "no recording at gone.db"),
        ("settle {id}", "--done --not-done is required"),
        ("settle {id} --done --not-done", "not allowed with"),
        ("settle {id} --not-done --result 1", "Use --result with --done"),
        ("settle {id} --done --result txn", "must be JSON"),
        ("settle {id:.2} --not-done", "has no effect"),
        ("settle 0123456789 --done", "has no effect '0123456789'"),
    ],
)
def test_wrong_usage_gives_2_and_changes_nothing(command, orders, arguments, message):
    id = interrupt(orders)
    before = command("show")
    status, text = command(*arguments.format(id=id).split())
    assert (status, command("show"), Path("gone.db").exists()) == (2, before, False)
    assert message in text


def test_a_damaged_recording_is_named(command):
    Path("notes.db").write_text("Dear Ada")
    status, text = command("show", "notes.db")
    assert (status, "notes.db is damaged" in text) == (3, True)


@pytest.mark.parametrize("action", ["show", "prune", "settle"])
def test_help_gives_the_default_path_and_an_example(command, action):
    status, text = command(action, "--help")
    assert (status, DEFAULT in text, f"Example: flownb recording {action}" in text) == (0, True, True)
