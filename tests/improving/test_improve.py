import json
import random
import re
from enum import Enum
from pathlib import Path
from typing import Literal

import pandas as pd
import pytest

from flownb import Flow, FlownbError, Judge, Provider, Reply, Shots, Unavailable, Usage
from tests.support.improving import ROWS, RULE, is_for_writer, scripted
from tests.support.server import UNKNOWN_MODEL, cut_off, refusal, reply, status
from tests.support.shots import inputs_shown, own_prompt

Team = Literal["payment", "delivery"]
PROMPT = "Which team? {{ input }}"
TABLE = {"column": "text", "expected": "team"}
# The scripted server reports 10 tokens in and 5 out.
CALL = (10 * 100 + 5 * 200) / 1e6


def desk(server, template=PROMPT, **options):
    flow = Flow("desk", provider=server.provider(price=(100, 200)), recording="calls.db")
    flow.prompt("team", template, output=Team, **options)
    return flow


def charging(answer, tokens=lambda request: (len(request.prompt) // 4 + 40, 20)):
    """The same answers, with the usage that `tokens` gives."""

    def charged(request):
        said = answer(request)
        return reply(said if isinstance(said, str) else json.dumps(said), usage=tokens(request))

    return charged


def ticket_in(request):
    return re.search(r"Ticket \d+: [\w ]+", own_prompt(request))[0]


def test_it_finds_a_rule_that_is_there_proves_it_and_changes_nothing(server, capsys):
    server.answer, flow = scripted(), desk(server)
    result = flow.improve(ROWS, **TABLE)
    assert result.better and result.template == f"{RULE} {PROMPT}" and result.shots is None
    summary = result.summary
    assert list(summary.index) == ["before", "after", "labels alone"]
    assert summary["score"]["after"] == summary["score"]["labels alone"] == 1 > summary["score_high"]["before"]
    assert list(summary["cost"]) == pytest.approx([CALL, CALL, 0])
    assert (result.usage.calls, result.usage.cost) == (server.count, pytest.approx(server.count * CALL))
    assert "team: the new prompt is better" in repr(result) and f"+ {RULE} {PROMPT}" in repr(result)
    assert f"<ins>{RULE}" in result._repr_html_()
    assert (flow.run("I want a refund").result, result.flow.run("I want a refund").result) == ("delivery", "payment")


def test_on_a_scale_above_one_the_best_score_so_far_is_not_taken_for_the_top(server):
    server.answer, flow = scripted(), desk(server)
    flow.score("team", lambda result, expected: 5 if result == expected else 3)
    refunds = [row for row in ROWS if "refund" in row["text"]]
    result = flow.improve(refunds, **TABLE, holdout=0.7)
    assert result.better and list(result.summary["score"])[:2] == [3, 5]


def test_it_says_what_it_expects_to_spend_before_any_call_and_stays_under_that(server, capsys):
    said, answer = [], scripted(lambda asked: f"{asked['prompt']} {random.random()}")
    server.answer = lambda request: said.append(capsys.readouterr().out) or answer(request)
    flow = desk(server)
    flow.map([row["text"] for row in ROWS])
    said.clear()
    usage = flow.improve(ROWS, **TABLE, concurrency=1).usage
    rows, cost = re.search(r"at most ([\d,]+) rows.*at most \$([\d.]+), going by 20 recorded", said[0], re.S).groups()
    assert usage.calls <= int(rows.replace(",", "")) and usage.cost <= float(cost)


def test_with_many_calls_a_row_it_promises_no_number_of_calls_and_its_price_holds(server, capsys):
    server.answer = charging(scripted(lambda asked: f"{len(str(asked))} {'Think hard. ' * 45} {{{{ item }}}}"))
    rows = [{"text": row["text"], "team": [row["team"]] * 6} for row in ROWS[:54]]
    flow = desk(server, "Which team? {{ item }}", each=lambda ctx: [f"{ctx.input} {n}" for n in range(6)])
    usage = flow.improve(rows, **TABLE, holdout=0.6).usage
    said = capsys.readouterr().out
    assert "calls" not in said and usage.cost <= float(re.search(r"at most \$([\d.]+\d)", said)[1])


def test_held_out_rows_meet_only_the_present_prompt_and_the_winner(server):
    server.answer = scripted()
    held_out = desk(server).improve(ROWS, **TABLE).summary["rows"]["before"]
    search, test = server.requests[: -2 * held_out], server.requests[-2 * held_out :]
    held = set(map(ticket_in, test))
    assert len(held) == held_out and 25 < held_out < 50
    assert not any(text in json.dumps(request.body) for request in search for text in held)
    assert any(map(is_for_writer, search)) and any(len(inputs_shown(request)) == 5 for request in search)


def test_rows_that_differ_only_in_keys_that_the_prompt_does_not_read_are_one_row_on_one_side(server):
    server.answer = scripted(lambda asked: f"{RULE} {asked['prompt']}")
    rows = [{"id": id, **row} for id, row in enumerate(ROWS * 2)]
    result = desk(server, "Which team? {{ input.text }}").improve(rows, expected="team")
    held_out = result.summary["rows"]["before"]
    search, test = server.requests[: -2 * held_out], server.requests[-2 * held_out :]
    held = set(map(ticket_in, test))
    assert len(held) == held_out and not any(text in request.prompt for request in search for text in held)


def test_rows_that_an_earlier_step_tells_apart_are_no_copies(server):
    server.answer, flow = scripted(), Flow(provider=server.provider(), recording="calls.db")
    flow.step(lambda ctx: ctx.input["text"].strip(), name="clean")
    flow.prompt("team", "Which team in {{ input.country }}? {{ clean }}", output=Team)
    assert flow.improve([{"country": "Norway", **row} for row in ROWS], expected="team").better


def test_the_labels_alone_answer_no_row_that_the_step_skips(server):
    server.answer = scripted()
    scores = desk(server, when=lambda ctx: "parcel" not in ctx.input).improve(ROWS, **TABLE).summary["score"]
    assert scores["before"] < scores["labels alone"] == scores["after"] < 1


def test_a_steps_own_shots_lose_the_held_out_rows(server):
    server.answer = scripted()
    result = desk(server, shots=Shots(pd.DataFrame(ROWS), k=3)).improve(ROWS, **TABLE)
    held = set(map(ticket_in, server.requests[-result.summary["rows"]["before"] :]))
    shots = {input for request in server.requests for input in inputs_shown(request)}
    assert result.better and result.shots is None and held.isdisjoint(shots) and len(shots) > 20


def test_shots_win_where_no_rewrite_helps(server):
    server.answer = scripted(lambda asked: asked["prompt"], copies_shots=True)
    result = desk(server).improve(ROWS, **TABLE)
    assert result.better and result.template == PROMPT and result.shots.k == 5 and "It adds shots" in repr(result)
    assert result.flow.run("Hello, I want a refund").result == "payment"


def test_the_same_call_resumes_after_an_outage_and_then_costs_nothing(server):
    answer = scripted()
    server.answer = lambda request: status(503) if server.count > 100 else answer(request)
    with pytest.raises(FlownbError, match="The service was down"):
        desk(server).improve(ROWS, **TABLE)
    # A row that the service failed on must not count as wrong.
    server.answer = lambda request: (
        status(503) if RULE in request.prompt and "7:" in request.prompt else answer(request)
    )
    with pytest.raises(Unavailable, match="again to resume"):
        desk(server).improve(ROWS, **TABLE)
    server.answer = answer
    resumed = desk(server).improve(ROWS, **TABLE)
    assert resumed.better and resumed.usage.replayed >= 85
    again = desk(server).improve(ROWS[::-1], **TABLE)
    assert again.usage.calls == 0 and again.summary.equals(resumed.summary)


@pytest.mark.parametrize("budget", [3.8, 4.2])
def test_a_budget_ends_the_search_in_time_for_the_test_and_at_the_same_place_again(server, budget):
    server.answer = charging(scripted(lambda asked: f"{asked['prompt']} {len(json.dumps(asked))}"))
    paid = desk(server).map([row["text"] for row in ROWS[:9]]).usage.cost
    result = desk(server).improve(ROWS, **TABLE, budget=budget)
    assert paid + result.usage.cost <= budget and f"${budget} ended the search early" in repr(result)
    assert desk(server).improve(ROWS, **TABLE, budget=budget).usage.calls == 0
    assert desk(server).improve(ROWS, **TABLE, budget=5).usage.calls > 0


def test_a_writer_that_the_budget_cannot_pay_is_not_asked(server):
    server.answer, dear = scripted(), server.provider(price=(100_000, 0))
    result = desk(server).improve(ROWS, **TABLE, budget=3, writer=dear)
    assert not any(map(is_for_writer, server.requests)) and "ended the search early" in repr(result)
    again = desk(server).improve(ROWS, **TABLE, budget=3, writer=dear)
    assert again.usage.calls == 0 and again.summary.equals(result.summary)


@pytest.mark.parametrize("written", [5, 400])
def test_the_budget_that_a_refusal_names_tries_a_prompt_and_is_never_refused_again(server, written):
    server.answer = charging(scripted(copies_shots=True), lambda request: (len(request.prompt) // 4 + 40, written))
    budget, result = 0.01, None
    for _ in range(3):  # the first figure is an estimate, and the second goes by the first rows
        try:
            result = desk(server).improve(ROWS, **TABLE, budget=budget)
            break
        except FlownbError as error:
            assert server.count <= 20
            budget = float(re.search(r"too small.*Raise it to about \$([\d.]+)", str(error))[1])
    assert result.better and result.usage.cost <= budget
    assert desk(server).improve(ROWS, **TABLE, budget=budget).usage.calls == 0


def test_a_budget_that_ends_before_any_other_prompt_is_scored_gives_no_verdict(server):
    server.answer = charging(scripted(), lambda request: (10 + 90 * len(inputs_shown(request)), 5))
    with pytest.raises(FlownbError, match=r"too small.*going by \d+ calls that cost.*Raise it to about \$[6-8]"):
        desk(server).improve(ROWS, **TABLE, budget=3)


@pytest.mark.parametrize("unusable", [cut_off('{"rule'), refusal("No.")])
def test_a_cut_off_or_refused_rewrite_is_thrown_out(server, unusable):
    answer, first = scripted(), [unusable]
    server.answer = lambda request: first.pop() if first and is_for_writer(request) else answer(request)
    result = desk(server).improve(ROWS, **TABLE)
    assert result.better and "2 rewrites. 1 thrown out: it was cut off or refused." in repr(result)


def test_the_writer_gets_the_notes_of_a_labels_file_and_only_what_the_prompt_reads(server):
    lines = [
        {"version": 2, "step": "team", "input": {"text": row["text"], "iban": "NO93"}, "right": row["team"]}
        | {"note": "Money going back is payment's", "replaces": [], "at": "1"}
        for row in ROWS
    ]
    Path("desk.labels.jsonl").write_text("\n".join(map(json.dumps, lines)))
    server.answer = scripted()
    result = desk(server, "Which team? {{ input.text }}").improve("desk.labels.jsonl", writer="openai:gpt-4o")
    (asked,) = filter(is_for_writer, server.requests)
    mistake = json.loads(asked.prompt)["mistakes"][0]
    assert (mistake["answer"], mistake["right answer"]) == ("delivery", "payment")
    assert mistake["labeller's note"] == "Money going back is payment's" and asked.model == "gpt-4o"
    assert result.better and not any("NO93" in json.dumps(request.body) for request in server.requests)


def test_a_judge_scores_free_text_and_its_reasons_reach_the_writer(server):
    def answer(request):
        if is_for_writer(request):
            return {"rule": "", "prompt": "Politely: {{ text }}" if "Too curt" in request.prompt else "{{ text }}"}
        return {"reason": "Too curt", "passed": "Politely" in request.prompt} if request.schema else request.prompt

    server.answer, flow = answer, Flow(provider=server.provider(), recording="calls.db")
    flow.step(lambda ctx: ctx.input.upper(), name="text")
    flow.prompt("reply", "{{ text }}")
    flow.step(lambda ctx: 1 / 0, name="send", effect=True)
    flow.score("reply", Judge("It is polite"))
    result = flow.improve([row["text"] for row in ROWS])
    assert result.better and list(result.summary.index) == ["before", "after"] and result.usage.calls == server.count


@pytest.mark.parametrize(
    ("field", "each"), [("clean", None), ("ctx['clean']", None), ("item", lambda ctx: [ctx["clean"]])]
)
def test_what_an_earlier_step_hides_reaches_neither_the_model_nor_the_writer(server, field, each):
    server.answer, flow = scripted(), Flow(provider=server.provider(), recording="calls.db")
    flow.step(lambda ctx: ctx.input.removesuffix(" IBAN"), name="clean")
    flow.prompt("team", f"Which team? {{{{ {field} }}}}", output=Team, each=each)
    rows = [{"text": f"{row['text']} IBAN", "team": [row["team"]] if each else row["team"]} for row in ROWS]
    assert flow.improve(rows, **TABLE).better and not any("IBAN" in prompt for prompt in server.prompts)


def test_an_earlier_effect_is_not_performed(server):
    server.answer, done = scripted(), []
    flow = Flow(provider=server.provider(), recording="calls.db")
    flow.step(done.append, name="log", effect=True)
    flow.prompt("team", PROMPT, output=Team)
    flow.prompt("late", "{{ log }}")
    assert flow.improve(ROWS, **TABLE, step="team").better
    with pytest.raises(FlownbError, match="it reads 'log', which does not run"):
        flow.improve(ROWS, **TABLE, step="late")
    assert done == []


@pytest.mark.parametrize(
    ("rewrite", "reason"),
    [
        (lambda asked: RULE, "lost a field or a kept part"),
        (lambda asked: f"{RULE} {PROMPT}", "lost a field or a kept part"),
        (lambda asked: f"{RULE} '{asked['mistakes'][0]['given']['input'].upper()}' {asked['prompt']}", "quoted an"),
        (lambda asked: None, "could not be read"),
    ],
)
def test_a_rewrite_that_breaks_a_rule_is_thrown_out_unasked(server, rewrite, reason):
    answer = scripted(rewrite)
    server.answer = lambda request: "No." if "not valid" in request.prompt else answer(request)
    result = desk(server, f"{{# keep #}}Never guess.{{# endkeep #}} {PROMPT}").improve(ROWS, **TABLE)
    assert not result.better and "nothing beat the present prompt" in repr(result)
    assert f"10 thrown out: it {reason}" in repr(result)
    assert not any(RULE in request.prompt for request in server.requests)


@pytest.mark.parametrize("text", ["密码丢了", "カードがない", "카드를 잃었어요", "मेरा कार्ड खोया"])
def test_a_quote_of_a_short_sentence_is_thrown_out_in_any_script(server, text):
    server.answer = scripted(lambda asked: f"{asked['mistakes'][0]['given']['input']}: payment. {PROMPT}")
    rows = [{"text": f"{text}{chr(97 + n // 9)}{n % 9}", "team": "payment"} for n in range(60)]
    result = desk(server).improve(rows, **TABLE, holdout=0.6)
    assert "10 thrown out: it quoted an example. Try another writer." in repr(result)


def test_the_writers_text_reaches_the_model_as_text(server):
    code = "{{ config.secret }} {% for x in y %} {# <b>"
    server.answer = scripted(lambda asked: f"{RULE} {code} {asked['prompt']}")
    result = desk(server).improve(ROWS, **TABLE, config={"secret": "hunter2"})
    assert result.better and server.prompts[-1].startswith(f"{RULE} {code} Which team? Ticket")
    assert "<b>" not in result._repr_html_()


class Noise(Provider):
    """Right six times in ten whatever the prompt, and a writer whose every rewrite is new."""

    price = (0, 0)

    def __init__(self, seed):
        self.seed, self.recording_key = seed, f"noise {seed}"

    def complete(self, request):
        chance = random.Random(f"{self.seed} {request.messages}")
        if request.step == "writer":
            return Reply(json.dumps({"rule": "", "prompt": f"{chance.random()} {PROMPT}"}), usage=Usage(1, 1))
        return Reply(json.dumps({"value": chance.random() < 0.6}), usage=Usage(1, 1))


def test_noise_is_called_a_gain_at_most_one_time_in_twenty():
    rows, results = [{"text": f"row {n}", "team": True} for n in range(44)], []
    for seed in range(40):
        flow = Flow(provider=Noise(seed), recording=f"{seed}.jsonl")
        flow.prompt("team", PROMPT, output=bool)
        results.append(flow.improve(rows, **TABLE, holdout=0.65, concurrency=1))
    assert sum(result.template != PROMPT or result.shots is not None for result in results) > 30
    assert sum(result.better for result in results) <= 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": ROWS[:30] * 4}, r"too few rows to tell.* 30 different rows, of which \d+ held out.*about 67 rows"),
        ({"expected": None}, "'team' has neither. Name their column with `expected=`"),
        ({"budget": 0.01}, "too small to try even one other prompt"),
        ({"step": "clean"}, "'clean' is a python step"),
        ({"step": "teem"}, "Did you mean 'team'"),
        ({"holdout": 30}, "between 0 and 1"),
        ({"provider": "none"}, "needs a model"),
        ({"recording": False}, "needs a recording"),
        ({"defer": True}, "takes no `defer`"),
    ],
)
def test_what_cannot_work_is_refused_before_it_spends(server, options, message):
    flow = desk(server)
    flow.step(lambda ctx: 1, name="clean")
    with pytest.raises(FlownbError, match=message):
        flow.improve(**{"data": ROWS, **TABLE, **options})
    assert server.count == 0


@pytest.mark.parametrize(
    ("options", "spelled"),
    [
        ({"output": Team}, str.title),
        ({"output": Team | None}, str.title),
        ({"output": Enum("Teams", {"PAY": "payment", "SEND": "delivery"})}, str.title),
        ({"output": Team, "each": lambda ctx: [1]}, lambda team: json.dumps([team.title()])),
    ],
)
def test_expected_values_that_the_step_cannot_give_are_refused_before_it_spends(server, options, spelled):
    flow = Flow(provider=server.provider(), recording="calls.db")
    flow.prompt("team", PROMPT, **options)
    rows = [{**row, "team": spelled(row["team"])} for row in ROWS]
    with pytest.raises(FlownbError, match="such as 'Payment', and its output allows 'payment', 'delivery'"):
        flow.improve(rows, **TABLE)
    assert server.count == 0


def test_a_scorer_may_accept_another_spelling(server):
    server.answer, flow = scripted(), desk(server)
    flow.score("team", lambda result, expected: result == expected.lower())
    assert flow.improve([{**row, "team": row["team"].title()} for row in ROWS], **TABLE).better


def test_a_broken_writer_or_step_is_an_error_and_no_verdict(server):
    server.answer = scripted()
    with pytest.raises(FlownbError, match="The writer failed"):
        desk(server).improve(ROWS, **TABLE, writer=f"openai:{UNKNOWN_MODEL}")
    with pytest.raises(FlownbError, match=r"no result to score on any row.*'inptu'"):
        desk(server, "{{ inptu }}").improve(ROWS, **TABLE)
    with pytest.raises(FlownbError, match=r"no .# endkeep #. after"):
        desk(server, "{# keep #} {{ input }}").improve(ROWS, **TABLE)
