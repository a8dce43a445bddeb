import json
import subprocess
import sys
from pathlib import Path
from typing import Literal

import numpy as np
import pytest

from flownb import FallbackProvider, FlownbError, LearnedProvider, OpenAIProvider, ProviderAdapter
from tests.support.tickets import PROMPT, SAVED_STUDENT, TEAMS, WORDS, Router, note_of, team_of, tickets, triage

EASY = " ".join(WORDS["returns"][:5])


@pytest.fixture
def student(server):
    server.answer = lambda request: {"value": team_of(request.prompt)}
    return LearnedProvider.load(SAVED_STUDENT)


def test_it_gives_a_recorded_answer_else_its_own_else_the_models(student, server):
    flow = triage(student)
    flow.prompt("reply", "Thank them for {{ input }}")
    own = flow.run(EASY, recording="calls.db")
    assert own["route"] == "returns" and "answered by the student" in note_of(own)
    assert [(call.provider, call.paid) for call in own.calls()] == [("student", False), ("openai:gpt-4o-mini", True)]

    server.say({"value": "billing"})
    flow.run(EASY, recording="calls.db", provider="openai:gpt-4o-mini")
    assert flow.run(EASY, recording="calls.db")["route"] == "billing" and server.count == 2

    mixed = [" ".join(WORDS[team][n + at] for at, team in enumerate((*TEAMS, *TEAMS))) for n in range(8)]
    assert any("left to the model: the student is not sure" in note_of(row) for row in flow.map(mixed))


def test_a_reply_of_the_models_is_repaired_by_the_model(student, server):
    server.say("No idea.", {"value": "billing"})
    ctx = triage(student).run("What is the weather in Oslo?")
    assert ctx.result == "billing" and "changed" not in note_of(ctx)


@pytest.mark.parametrize(
    ("change", "text", "why"),
    [
        ({"prompt": PROMPT.replace("input }}", "input }} Be strict.")}, EASY, "the prompt has changed"),
        ({"system": "Be strict."}, EASY, "the prompt has changed"),
        ({"output": Literal["billing", "shipping", "returns", "other"]}, EASY, "the labels have changed"),
        ({"params": {"temperature": 1}}, EASY, "the parameters have changed"),
        ({}, "Wo ist mein Paket?", "the student has seen no text like this"),
        ({}, f"{EASY} but what I really want to know is why my account was closed", "the student has seen no text"),
        ({}, "", "the student has seen no text"),
    ],
)
def test_after_a_change_the_model_answers_and_the_trail_says_why(student, server, change, text, why):
    assert f"left to the model: {why}" in note_of(triage(student, **change).run(text)) and server.count == 1


def test_another_model_is_a_change_but_an_adapter_or_a_backup_is_not(student, server):
    assert "the model has changed" in note_of(triage(LearnedProvider.load(SAVED_STUDENT, "openai:gpt-4.1")).run(EASY))
    inside = LearnedProvider.load(SAVED_STUDENT, FallbackProvider(OpenAIProvider("gpt-4o-mini"), "openai:gpt-4.1"))
    for provider in (inside, ProviderAdapter(student), FallbackProvider(student, "openai:gpt-4.1")):
        assert triage(provider).run(EASY, recording="calls.db").result == "returns" and server.count == 1


@pytest.mark.parametrize(("step", "is_left_out"), [("route", True), ("another", False)])
def test_learn_leaves_out_any_adapter_that_is_a_student_of_the_step(step, is_left_out):
    class Own(ProviderAdapter):
        student_of = step

    own = Own(Router())
    learned = triage(ProviderAdapter(own)).learn(["too few rows"])
    assert learned.delegate.delegate is (own.delegate if is_left_out else own)


def test_learn_leaves_out_the_steps_earlier_student(student):
    assert triage(student).learn(["too few rows"]).delegate is student.delegate


def test_among_backups_the_models_answer_is_paid_for_once(student, server):
    student.delegate = FallbackProvider(student.delegate, "openai:gpt-4o")
    flow = triage(FallbackProvider(student, "openai:gpt-4.1"))
    assert flow.run("Hello", recording="calls.db").calls()[0].paid
    assert flow.run("Hello", recording="calls.db").calls()[0].replayed and server.count == 1


def test_a_setting_or_variable_in_the_prompt_is_part_of_it():
    rules = {"rule": ""}
    flow = triage(Router(), "{{ input }}{{ rule }}{% if config.get('strict') %} Be strict.{% endif %}", vars=rules)
    student = flow.learn(tickets(400))
    assert "answered by the student" in note_of(flow.run(EASY, provider=student, config={"other": 1}))
    assert "the prompt has changed" in note_of(flow.run(EASY, provider=student, config={"strict": True}))
    rules["rule"] = " Be kind."
    assert "the prompt has changed" in note_of(flow.run(EASY, provider=student))


def test_a_system_prompt_that_reads_the_row_is_part_of_the_prompt():
    system = "Mind the word {{ input[:5] }}"
    student = triage(Router(), system=system).learn(tickets(400), agree=0.8)
    assert "answered by the student" in note_of(triage(student, system=system).run(EASY))
    changed = "Mind the word {{ input[-5:] }}"
    assert "the system prompt has changed" in note_of(triage(student, system=changed).run(EASY))


def test_a_tilde_in_its_path_is_the_home_folder(student, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    student.save("~/route.npz")
    assert Path("home/route.npz").exists() and LearnedProvider.load("~/route.npz").share == student.share


def test_vectors_teach_what_words_do_not_and_are_recorded():
    class Meaning:
        recording_key, texts = "meaning", 0

        def embed(self, texts):
            self.texts += len(texts)
            return [np.eye(3)[sum(text.encode()) % 3] for text in texts]

    flow, table = triage(model := Router(lambda text: TEAMS[sum(text.encode()) % 3]), "{{ input }}"), tickets(400)
    flow.learn(table, embed=(meaning := Meaning())).save("student")
    with pytest.raises(FlownbError, match="with the vectors of Meaning"):
        LearnedProvider.load("student", model)
    with pytest.raises(FlownbError, match="no spec names"):
        LearnedProvider.load("student", embed=meaning)
    batch = flow.map(table, provider=LearnedProvider.load("student", model, embed=meaning))
    assert len(model.asked) < 280 and meaning.texts == 400
    assert all(row.result == model.answer(row.input) for row in batch)


def test_a_file_that_is_not_a_students_is_refused():
    np.savez("later.npz", student=np.frombuffer(json.dumps({"version": 2}).encode(), np.uint8))
    with pytest.raises(FlownbError, match=r"format 2.*Upgrade"):
        LearnedProvider.load("later.npz")
    np.savez("pickled.npz", student=np.array([{}]))
    np.save("array.npy", np.zeros(3))
    for name, content in {"cut": SAVED_STUDENT.read_bytes()[:5000], "empty": b"", "text": b"hello"}.items():
        Path(name).write_bytes(content)
    for name in ("pickled.npz", "array.npy", "cut", "empty", "text"):
        with pytest.raises(FlownbError, match="damaged, or is not from"):
            LearnedProvider.load(name)


def test_it_shows_its_bound_and_plots_cost_against_agreement(student):
    html, ax = student._repr_html_(), student.plot()
    assert f"The bound is {student.bound:.1%}" in html and "data:image/png" in html
    assert ax.get_xlabel().startswith("cost (dollars") and ax.lines[-1].get_ydata()[0] >= student.bound >= 0.95


def test_exporting_a_student_that_was_never_saved_says_how_to(nb):
    step = "%%flowstep urgent --prompt --output bool\nIs it urgent? {{ input }}"
    nb.run("%flow provider openai:gpt-4o-mini\n%flow input 'a'", step, "student = flow.learn(['a'])")
    assert "LearnedProvider.load(" in nb.fails("%flow provider student\n%flow export out.py").message


def test_a_notebook_uses_it_and_exports_it_and_the_module_needs_no_scikit_learn(nb, student, server):
    Path("route.npz").write_bytes(SAVED_STUDENT.read_bytes())
    nb.run(
        f"from typing import Literal\nfrom flownb import LearnedProvider\nTeam = Literal[{TEAMS}]",
        "student = LearnedProvider.load('route.npz')",
        f"%flow use triage\n%flow provider student\n%flow input {EASY!r}",
        f"%%flowstep route --prompt --output Team\n{PROMPT}",
        "%flow export triage.py --tests",
    )
    code = f"import sys, triage; print(triage.triage.run({EASY!r}).calls()[0].provider, 'sklearn' in sys.modules)"
    shown = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert shown == "student False\n" and server.count == 0
