"""A student goes on auditing as it answers."""

import random
from pathlib import Path
from statistics import fmean

import pytest

from flownb import LearnedProvider, ProviderError, Recording
from flownb.learning.drift import Detector
from tests.support.tickets import PROMPT, TEAMS, Router, note_of, team_of, tickets, triage

STOPPED = "the student has stopped"
USUAL = tickets(1000, "usual")
# Of a new topic in familiar words: the student is sure of them, and the model sends them elsewhere.
NEW = tickets(500, "new topic", (0, 1, 1), stray=0.2)
DRIFTED = {"mixed": random.Random(0).sample(tickets(2000, "usual") + NEW, 2500), "last": USUAL + NEW[:250]}


def answer(text):
    return "billing" if text.split("\n")[1] in NEW else team_of(text)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("student")
    triage(Router()).learn(tickets(600), recording=folder / "calls.db").save(folder / "student.npz")
    return folder / "student.npz"


@pytest.fixture
def model():
    return Router(answer)


@pytest.fixture
def load(saved, model):
    return lambda: LearnedProvider.load(saved, model)


def audits(batch):
    return [row.input for row in batch if "as an audit" in note_of(row)]


@pytest.mark.parametrize("order", DRIFTED)
def test_where_a_fifth_is_new_it_stops_and_says_so_and_a_second_run_pays_nothing(load, order):
    first = triage(student := load()).map(DRIFTED[order], concurrency=1)
    notes = [note_of(row) for row in first]
    stop = next(position for position, note in enumerate(notes) if STOPPED in note)
    assert not any("answered by the student" in note for note in notes[stop:])
    assert f"In 'route', {STOPPED}" in repr(first) and STOPPED in str(student)
    assert order == "mixed" or stop >= len(USUAL)

    second = triage(later := load()).map(DRIFTED[order][::-1], concurrency=64)
    assert second.usage.calls == 0 and list(second.frame.route)[::-1] == list(first.frame.route)
    assert STOPPED in repr(second) and STOPPED in str(later)
    assert STOPPED in note_of(triage(load()).map(tickets(1, "more", stray=0))[0])


def test_without_drift_it_adds_under_five_points_and_a_second_run_audits_the_same_rows(load):
    flow = triage(student := load())
    expected = flow.estimate(USUAL).new_calls
    first = flow.map(USUAL, concurrency=64)
    assert 20 < len(audits(first)) <= 50 and STOPPED not in repr(first)
    assert first.usage.calls == pytest.approx(expected, abs=25) and flow.estimate(USUAL).new_calls == 0
    for provider in (student, load()):
        second = flow.map(USUAL, concurrency=1, provider=provider)
        assert second.usage.calls == 0 and audits(second) == audits(first)


def test_single_runs_with_no_recording_are_audited_too(load):
    flow = triage(load())
    assert any(STOPPED in note_of(flow.run(text)) for text in NEW)


def test_the_mode_replay_asks_for_no_audit_that_the_recording_lacks(load, model):
    """So it is with a recording from before there were audits, and with an export's."""
    first = triage(load()).map(USUAL[:300], recording="all.jsonl")
    sure = [row.input for row in first if row.calls()[0].provider == "student"]
    triage(model).map(sorted(set(USUAL[:300]) - set(sure) - set(audits(first))), recording="calls.jsonl")
    before = Path("calls.jsonl").read_bytes()
    again = triage(load()).map(USUAL[:300], recording=Recording("calls.jsonl", mode="replay"))
    assert audits(first) and all(row.result in TEAMS for row in again) and again.usage.calls == 0
    assert Path("calls.jsonl").read_bytes() == before


def test_audits_count_against_the_budget_and_a_resumed_batch_pays_for_none_twice(load, model):
    table = tickets(600, "easy", stray=0)
    assert "not finished" in repr(triage(load()).map(table, budget=0.05, concurrency=1)) and len(model.asked) <= 6
    assert len(audits(triage(load()).map(table))) > 10 and len(set(model.asked)) == len(model.asked)


def test_an_audit_that_fails_holds_up_no_row_and_is_asked_again(load, model):
    def failing(text):
        raise ProviderError("Filtered.")

    model.answer, table = failing, tickets(500, "easy", stray=0)
    failed = triage(student := load()).map(table).frame.flow_error.notna().sum()
    model.answer = team_of
    again = triage(student).map(table)
    assert again.usage.calls == failed >= len(audits(again)) > 8


def test_auditing_makes_no_step_stale_and_the_export_replays(nb, saved):
    nb.run(
        "from flownb import LearnedProvider\nfrom tests.support.tickets import Router, Team, tickets",
        f"student = LearnedProvider.load({str(saved)!r}, Router(lambda text: 'billing'))",
        f"%flow use triage\n%flow provider student\n%flow input {NEW[0]!r}",
        f"%%flowstep route --prompt --output Team\n{PROMPT}",
        f"assert {STOPPED!r} in repr(triage.map(tickets(300, 'new', (0, 1, 1))))",
        "from flownb.notebook import trail_frame\nassert list(trail_frame().status) == ['ok']",
        "%flow export triage.py --tests",
    )


def simulated(seed, rows, chance_wrong):
    """Whether it raised the alarm, and the share of the rows that it audited."""
    chance, detector, audited = random.Random(seed), Detector(0.95), 0
    for _ in range(rows):
        if sample := detector.choose(lead := chance.random(), chance.random()):
            detector.add(sample, wrong=chance.random() < chance_wrong(lead))
            audited += 1
            if detector.alarmed:
                break
    return detector.alarmed, audited / rows


@pytest.mark.parametrize("chance_wrong", [lambda lead: 0.05, lambda lead: 0.2 * (lead < 0.25)], ids=["any", "unsure"])
def test_a_student_that_only_just_keeps_its_promise_is_seldom_stopped(chance_wrong):
    alarms, shares = zip(*(simulated(seed, 2000, chance_wrong) for seed in range(50)), strict=True)
    assert sum(alarms) <= 2 and fmean(shares) < 0.05
