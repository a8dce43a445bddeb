import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from flownb.cli import main
from tests.support.shots import inputs_shown, like_the_nearest, own_prompt

SETUP = """\
import pandas as pd
from typing import Literal
from flownb import Shots
from flownb.notebook import examples_frame

Team = Literal["cards", "loans"]
topics = ["stolen card", "expired card", "loan rate", "repay loan"]
tickets = pd.DataFrame({"text": [f"{topic} {n}" for topic in topics for n in range(10)]})
tickets["team"] = ["cards"] * 20 + ["loans"] * 20
%flow use desk
%flow provider openai:gpt-4o-mini"""
EXAMPLES = "%flow examples tickets --column text --expected team=team"
STEP = "%%flowstep team --prompt --output Team --shots 2\nRoute {{ input }}"


@pytest.fixture
def desk(nb, server):
    server.answer = like_the_nearest
    nb.run(SETUP, EXAMPLES)
    return nb


def held_out(nb):
    return set(nb.value("examples_frame().query('held_out')['input']"))


def test_shots_come_from_the_expected_values_and_never_give_a_row_its_own_answer(desk, server):
    output = desk.run(STEP.replace("shots 2", "shots 5"))
    assert "40 of 40 right" in output.text and server.count == 40
    for request in server.requests:
        assert len(inputs_shown(request)) == 5 and own_prompt(request).removeprefix("Route ") not in inputs_shown(
            request
        )
    assert all(shot in output.html for shot in inputs_shown(server.requests[0])) and "left out" not in output.html


def test_a_label_makes_stale_and_pays_for_only_the_rows_whose_shots_change(desk, server):
    desk.run(STEP)
    shot = next(inputs_shown(request)[0] for request in server.requests if "repay" in own_prompt(request))
    showing = [own_prompt(request) for request in server.requests if shot in inputs_shown(request)]
    assert "stale" not in desk.run(f"%flow label 3{shot[-1]} team 'loans'").text
    assert "stale: its shots changed" in desk.run(f"%flow label 3{shot[-1]} team 'cards'").text
    assert desk.statuses == {"team": "ok"}  # the input is a card, far from that row
    server.requests.clear()
    desk.run("%flow run")
    assert sorted(map(own_prompt, server.requests)) == sorted(showing)
    nearest = re.findall("Input: (.*)", desk.value("ctx.calls()[0].request.shots"))[-1]
    desk.run(f"%flow label {nearest[-1]} team 'loans'")
    assert desk.notes == {"team": "its shots changed"}


def test_labels_count_outside_the_sample_and_a_value_marked_wrong_is_no_shot(desk, server):
    desk.run(STEP.replace("shots 2", "shots 50"), "%flow label 39 team 'loans'")
    server.answer = lambda request: {"value": "cards"}
    desk.run("%flow run --fresh", "%flow examples tickets.head(3) --column text --expected team=team")
    desk.run("%flow run", "%flow label 1 team --wrong", "desk.run('new')")
    assert sorted(inputs_shown(server.requests[-1])) == ["repay loan 9", "stolen card 0", "stolen card 2"]


def test_turning_the_examples_off_keeps_the_shots(desk):
    desk.run(STEP, "%flow examples off")
    assert desk.statuses == {"team": "ok"} and "1 replayed" in desk.run("%flow run").text


def test_a_batch_and_a_step_that_runs_the_flow_go_out_of_date_with_a_label(desk):
    desk.run(STEP, "batch = desk.map(['a card'])", "%flow use outer", "%%flowstep inner\ndesk.run('a loan').result")
    desk.run("%flow use desk", "%flow label 3 team 'loans'", "%flow use outer")
    assert desk.statuses == {"inner": "stale"}
    assert "out of date: the shots of 'team' changed" in desk.value("repr(batch)")


def test_held_out_rows_are_scored_apart_and_are_neither_listed_nor_shots(desk, server):
    said = desk.run(f"{EXAMPLES} --holdout 0.3").text
    server.answer = lambda request: {"value": "cards"}
    output = desk.run(STEP)
    held = held_out(desk)
    right = sum("card" in text for text in held)
    assert f"40 examples, of which {len(held)} held out." in said and 5 < len(held) < 20
    assert f"team   {20 - right} of {40 - len(held)} right" in output.text
    assert re.search(rf"Held out: {right} of {len(held)} right, \d+% \(95% interval: \d+% to \d+%\)", output.text)
    assert not any(text in output.html or text in output.text for text in held)
    assert held.isdisjoint(shot for request in server.requests for shot in inputs_shown(request))
    assert server.count == 40


@pytest.mark.parametrize("template", ["{{ input.text }}", "{{ text }}"])
def test_labels_made_with_other_columns_give_no_row_its_own_answer_and_keep_the_held_out_rows_out(
    desk, server, template
):
    desk.run(STEP, *(f"%flow label {row} team tickets.team[{row}]" for row in range(40)))
    desk.run("tickets['id'] = range(40)", "%flow examples tickets --expected team=team --holdout 0.3")
    desk.run("%%flowstep text\nctx.input['text']", "%flow move team --after text")
    server.requests.clear()
    desk.run(STEP.replace("Route {{ input }}", f"Send {template}"))
    held = {row["text"] for row in desk.value("examples_frame().query('held_out')['input']")}
    assert server.count == 40 and held
    for request in server.requests:
        hidden = {own_prompt(request).removeprefix("Send "), *held}
        assert not any(text in shot for text in hidden for shot in inputs_shown(request))


def test_a_label_makes_a_step_stale_whose_shots_depend_on_an_earlier_result(nb, server):
    server.answer = like_the_nearest
    rows = "pd.DataFrame({'id': [1, 2, 3], 'text': ['a card', 'a card', 'one loan'], 'team': 'cards'})"
    nb.run(SETUP, f"rows = {rows}", "%flow examples rows --expected team=team", "%%flowstep text\nctx.input['text']")
    nb.run(STEP.replace("shots 2", "shots 1").replace("input", "text"))
    assert nb.value("ctx['team']") == "cards"
    nb.run("%flow label 2 team 'loans'")
    assert nb.notes["team"] == "its shots changed"
    nb.run("%flow run")
    assert nb.value("ctx['team']") == "loans"


def test_a_row_stays_on_its_side_in_another_sample_in_other_case_and_at_a_larger_share(desk):
    desk.run("%%flowstep team\n'cards'", f"{EXAMPLES} --holdout 0.3")
    held = held_out(desk)
    desk.run("%flow examples tickets.text.str.upper().sample(25, random_state=1) --holdout 0.3")
    sampled = set(desk.value("examples_frame()['input'].str.lower()"))
    assert {text.lower() for text in held_out(desk)} == held & sampled
    desk.run(f"{EXAMPLES} --holdout 0.6")
    assert held < held_out(desk)
    assert desk.value("ctx.input") not in held_out(desk)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([f"{EXAMPLES} --holdout 30%"], "between 0 and 1, such as 0.3, not '30%'"),
        ([f"{EXAMPLES} --holdout 1"], "between 0 and 1"),
        ([STEP.replace("2", "2.5")], "a whole number from 1 to 100, not 2.5"),
        ([STEP.replace("2", "2 --each [1]")], "--shots Shots(pairs)"),
        (["%flow examples tickets.text", STEP], "no example with a right answer"),
        ([f"{EXAMPLES} --holdout 0.3", STEP.replace("2", "Shots(tickets)")], "Write --shots 5, which leaves those out"),
    ],
)
def test_a_mistake_names_its_fix(desk, cells, message):
    desk.run("", *cells[:-1])
    failure = desk.fails(cells[-1])
    assert message in failure.message + failure.traceback


def test_an_export_ships_the_shots_and_finds_them_from_any_folder(desk, server, tmp_path):
    desk.run(f"{EXAMPLES} --holdout 0.3", STEP)
    said = desk.run("%flow export app/desk_flow.py --tests").text
    assert f"Shots: {40 - len(held_out(desk))} examples in app/desk_flow.shots.jsonl, which must stay" in said
    assert "Needs" not in said
    assert 'Shots(Path(__file__).parent / "desk_flow.shots.jsonl", k=2)' in Path("app/desk_flow.py").read_text()
    shipped = {json.loads(line)["input"] for line in Path("app/desk_flow.shots.jsonl").read_text().splitlines()}
    assert shipped == set(desk.value("tickets.text")) - held_out(desk)
    Path("elsewhere").mkdir()
    sent, options = server.count, {"cwd": "elsewhere", "capture_output": True, "text": True}
    run = [
        "-c",
        "from flownb.cli import main; exit(main())",
        "run",
        "../app/desk_flow.py",
        "loan rate 3",
        "--recording",
        "../.flownb/recording.db",
    ]
    for command in run, ["-m", "pytest", "-q", "../app"]:
        done = subprocess.run([sys.executable, *command], **options)
        assert done.returncode == 0, done.stdout + done.stderr
    assert server.count == sent


def test_an_export_replaces_its_file_of_shots_unless_that_was_edited(desk):
    file = Path("out.shots.jsonl")
    desk.run(STEP, "%flow export out.py", "%flow label 3 team 'loans'", "%flow export out.py")
    assert '"input": "stolen card 3", "right": "loans"' in file.read_text()
    file.write_text(file.read_text().replace("stolen card 3", "my own"))
    assert "out.shots.jsonl has been edited" in desk.fails("%flow export out.py").message
    assert "my own" in file.read_text()


def test_a_saved_notebook_exports_the_same_files(desk, capsys):
    cells = ["%load_ext flownb", SETUP, f"{EXAMPLES} --holdout 0.3", STEP]
    desk.run(*cells[2:], "%flow label 3 team 'loans'", "%flow export out.py --tests")
    Path("desk.ipynb").write_text(json.dumps({"cells": [{"cell_type": "code", "source": cell} for cell in cells]}))
    assert main(["export", "desk.ipynb", "-o", "out.py", "--tests", "--check"]) == 0, capsys.readouterr()
    assert main(["notebook", "out.py", "-o", "back.ipynb"]) == 0
    assert main(["export", "back.ipynb", "-o", "out.py", "--check"]) == 0, capsys.readouterr()


def test_shots_that_are_chosen_by_vectors_export_whichever_run_embedded_them(desk):
    desk.run("near = Shots(tickets, k=2, embed='text-embedding-3-small')", STEP.replace("2", "near"), "%flow run")
    assert "Checked" in desk.run("%flow export out.py --tests").text
