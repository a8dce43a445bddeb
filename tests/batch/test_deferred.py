import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import threading
from collections import Counter
from contextlib import suppress
from pathlib import Path

import openai
import pandas as pd
import pytest

from flownb import Flow, Goto, LearnedProvider, Provider, ProviderAdapter, Recording, Reply, RunLog, Usage, tool
from flownb.batch.deferred import jobs, rounds
from flownb.cli import main
from flownb.core.errors import UsageError
from flownb.providers.openai.batches import Batches
from tests.recording.version1 import deferred
from tests.support.batches import BatchServer
from tests.support.server import KEY, cut_off, drop, raw, reply, status, tool_call
from tests.support.tickets import SAVED_STUDENT, team_of, tickets, triage
from tests.support.vendors import environment
from tests.test_combinations import ANSWERING, ASKING, Program, Service

LIVE = (10 * 1 + 5 * 2) / 1e6
HALF = LIVE / 2


@pytest.fixture
def server(isolated, monkeypatch):
    monkeypatch.setattr(jobs, "_LISTED_WITHIN", 0.05)
    monkeypatch.setattr(jobs, "_SHORTEST_PAUSE", 0)
    monkeypatch.setattr(jobs, "_LONGEST_PAUSE", 0)
    monkeypatch.setattr(rounds, "_LATEST", 0.05)
    with BatchServer(answer=lambda request: request.prompt.upper()) as scripted:
        for name, value in environment(scripted.url, KEY).items():
            monkeypatch.setenv(name, value)
        yield scripted


@pytest.fixture
def flow(server):
    flow = Flow("flow", provider=server.provider(price=(1, 2)), recording="calls.db")
    flow.prompt("said", "{{ input }}")
    return flow


def notes(path="calls.db"):
    return [record.answer for record in Recording(path).open().records("job:")]


def errors(batch):
    return batch.frame["flow_error"].fillna("").tolist()


def interrupt_while_waiting(server):
    def on_request(method, path):
        if path[0] == "batches" and len(path) == 2:
            server.on_request = lambda *arguments: None
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    server.hold, server.on_request = True, on_request


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_three_prompts_take_three_rounds_at_half_price_and_replay_live(server, api):
    flow, ran = Flow("flow", provider=server.provider(api=api)), []
    flow.step(lambda ctx: ran.append(ctx.input) or random.random(), name="chance")
    flow.prompt("one", "{{ input }}")
    flow.prompt("two", "{{ one }} b")
    flow.prompt("three", "{{ two }} c")
    batch = flow.map(list("xyzx"), defer=True)
    assert batch.frame["three"].tolist() == ["X B C", "Y B C", "Z B C", "X B C"]
    assert (server.sizes, server.live, sorted(ran)) == ([3, 3, 3], 0, list("xxyz"))
    assert (batch.usage.calls, batch.usage.replayed) == (9, 3)
    assert batch.usage.cost == pytest.approx(flow.map(list("abc")).usage.cost / 2)
    again = flow.map(list("xyzx"))
    assert (again.usage.calls, again.frame["three"].tolist()) == (0, batch.frame["three"].tolist())
    assert flow.map(list("xyzx"), defer=True).usage.calls == 0 and len(server.jobs) == 3
    assert notes(".flownb/recording.db") == []


@pytest.mark.parametrize("answering", ["adapter", "backup", "fallback"])
def test_every_way_of_asking_is_deferred_counted_and_recorded(server, answering):
    server.answer = Service(fails_once=False)
    ways = [way for way in ASKING if way != "own_client"]  # which `defer` refuses
    steps = random.Random(answering).sample(ways, len(ways))
    program = Program(ANSWERING[answering], steps)
    batch = program.flow().map(list("aba"), defer=True)
    assert errors(batch) == [""] * 3 and server.live == 0
    bill = sum(getattr(request, "charge", 0) for request in server.requests) / 2
    assert (batch.usage.cost, batch.frame["flow_cost"].sum()) == pytest.approx((bill, bill))
    again = program.flow().map(list("aba"))
    assert again.usage.calls == 0
    assert [dict(ctx.results) for ctx in again] == [dict(ctx.results) for ctx in batch]
    assert notes() == []


def test_items_parallel_steps_and_an_inner_batch_share_a_round(server, flow):
    inner = Flow("inner")
    inner.prompt("said", "inner {{ input }}")
    flow.step(lambda ctx: ctx.llm.ask(f"item {ctx.item}"), name="items", each=lambda ctx: range(40), parallel=True)
    flow.step(lambda ctx: inner.map(range(40)).frame["said"].tolist(), name="rows", parallel=True)
    [ctx] = flow.map(["a"], defer=True)
    assert (ctx["items"][-1], ctx["rows"][-1], server.sizes) == ("ITEM 39", "INNER 39", [81])


def test_a_loop_goes_on_where_it_was_and_listeners_hear_what_they_would_live(server):
    heard = []
    flow = Flow("flow", provider=server.provider(), listeners=[lambda event: heard.append((event.kind, event.step))])
    flow.prompt("draft", "{{ review if review is defined else input }}a")
    flow.step(lambda ctx: Goto("draft", ctx["draft"]) if ctx.round < 3 else ctx["draft"], name="review")
    batch = flow.map(["x"], defer=True)
    assert (batch[0].result, server.sizes, batch.usage.calls) == ("XAAA", [1, 1, 1], 3)
    deferred, heard[:] = list(heard), []
    assert flow.map(["y"])[0].to_frame()["note"].tolist() == batch[0].to_frame()["note"].tolist()
    assert deferred == heard


def test_a_run_log_has_one_line_for_a_row_that_waited(server):
    inner = Flow("inner", listeners=[RunLog("runs.jsonl")])
    inner.prompt("said", "{{ input }}")
    outer = Flow("outer", provider=server.provider(), listeners=[RunLog("runs.jsonl")])
    outer.step(lambda ctx: inner.run(ctx.input).result, name="nested")
    batch = outer.map(["x"], defer=True)
    lines = list(map(json.loads, Path("runs.jsonl").read_text().splitlines()))
    assert [(line["flow"], line["error"]) for line in lines] == [("inner", None), ("outer", None)]
    assert lines[-1]["cost"] == batch.usage.cost


def test_a_step_that_swallows_everything_still_waits(server, flow):
    @flow.step
    def careless(ctx):
        try:
            return ctx.llm.ask("more")
        except BaseException:
            return "nothing"

    assert flow.map(["a"], defer=True)[0].result == "MORE"


def test_effects_happen_once_and_only_after_their_answers(server, flow):
    done = []

    @tool(effect=True)
    def refund(order: str) -> str:
        done.append(f"refund {order}")
        return "refunded"

    @flow.step(effect=True)
    def mail(ctx):
        done.append(f"mail {ctx['said']}")
        return ctx.llm.ask("sent")

    flow.prompt("agent", "{{ input }}!", tools=[refund])
    server.answer = lambda request: (
        tool_call("refund", order=request.prompt) if request.tools and not request.tool_results else "ok"
    )
    batch = flow.map(["a"], defer=True)
    assert (done, server.sizes, server.live, errors(batch)) == (["mail ok", "refund a!"], [1, 1, 1], 1, [""])
    assert batch.usage.cost == pytest.approx(3 * HALF + LIVE)


def test_a_request_that_differs_each_time_fails_its_row_and_is_not_paid_for_again(server, flow):
    flow.step(lambda ctx: ctx.llm.ask(f"{random.random() if ctx.input == 'a' else 0}"), name="fickle")
    batch = flow.map(["a", "b"], defer=True)
    assert "asks something else each time" in errors(batch)[0] and errors(batch)[1] == ""
    assert server.sizes == [2, 2]


def test_only_the_rows_that_failed_fail_and_the_next_call_submits_only_those(server, flow):
    bad = {"0": status(400, "Too long."), "1": cut_off("Half"), "2": status(401)} | {
        str(n): status(500) for n in range(3, 20)
    }
    server.answer = lambda request: bad.get(request.prompt, "ok")
    batch = flow.map(range(25), defer=True, concurrency=1)
    assert batch.stopped is None and list(map(bool, errors(batch))) == [True] * 20 + [False] * 5
    assert "Too long." in errors(batch)[0] and "cut off" in errors(batch)[1]
    assert batch.usage.cost == pytest.approx(6 * HALF)
    server.answer = "ok"
    assert errors(flow.map(range(25), defer=True)) == [""] * 25 and server.sizes == [25, 20]


@pytest.mark.parametrize("ending", ["expired", "cancelled"])
def test_what_an_ended_job_finished_is_kept(server, flow, ending):
    server.on_create = lambda job: job.end(ending, finished=3)
    assert sum(map(bool, errors(flow.map(range(5), defer=True)))) == 2
    assert errors(flow.map(range(5), defer=True)) == [""] * 5 and server.sizes == [5, 2]


def test_a_job_that_fails_whole_gives_its_reason(server, flow):
    server.on_create = lambda job: job.fail("model_not_found", "This model takes no batches.")
    assert all("batch_0 failed: This model takes no batches." in one for one in errors(flow.map(["ab"], defer=True)))
    assert notes() == []


@pytest.mark.parametrize(("limit", "value"), [("most_requests", 4), ("most_bytes", 800)])
def test_it_splits_at_the_limits_of_a_file(server, flow, monkeypatch, limit, value):
    assert getattr(Batches, limit) == getattr(server, limit)
    monkeypatch.setattr(Batches, limit, value)
    setattr(server, limit, value)
    assert flow.map(range(10), defer=True).frame["said"].tolist() == list("0123456789")
    assert server.sizes == [4, 4, 2]


@pytest.mark.parametrize("fails_fast", [False, True])
def test_it_finds_the_cap_on_queued_tokens(server, flow, monkeypatch, fails_fast):
    server.most_queued, server.fails_fast = 250, fails_fast
    batch = flow.map(range(40), defer=True)
    assert errors(batch) == [""] * 40 and server.count == 40 and 2 < len(server.sizes) < 10
    server.most_queued = 1
    monkeypatch.setattr(jobs, "_ROOM_WITHIN", 0)
    assert "no room for even one request" in flow.map(["a", "b"], defer=True).stopped
    assert notes() == []


@pytest.mark.parametrize("tokens", [5, 8000, 100_000])
def test_a_budget_holds_whatever_the_replies_cost_and_what_it_bought_is_kept(server, flow, tokens):
    server.answer = lambda request: reply(request.prompt, usage=(10, tokens))
    budget = 30.5 * (10 + 2 * tokens) / 2e6
    batch = flow.map(range(100), defer=True, budget=budget)
    assert "budget" in batch.stopped and budget <= batch.usage.cost <= 1.1 * budget and len(server.sizes) <= 5
    assert batch.frame["said"].count() == server.count
    assert flow.map(range(100), defer=True).stopped is None and server.count == 100


def test_a_cheap_round_does_not_let_a_dear_one_through(server, flow):
    server.answer = lambda request: reply(request.prompt, usage=(10, 8000 if "!" in request.prompt else 5))
    flow.prompt("more", "{{ said }}!")
    batch = flow.map(range(100), defer=True, budget=0.06)
    assert "budget" in batch.stopped and 0.06 <= batch.usage.cost <= 0.06 + 0.008005


def test_a_budget_with_room_ends_no_row_and_far_from_it_a_round_is_one_job(server, flow):
    assert errors(flow.map(range(100), defer=True, budget=20)) == [""] * 100 and server.sizes == [100]
    assert flow.estimate(range(200), defer=True).cost == pytest.approx(100 * HALF, rel=0.05)
    assert errors(flow.map(range(200), defer=True, budget=110 * HALF)) == [""] * 200 and server.count == 200


def test_answers_that_no_row_uses_count_against_the_budget(server):
    flow = Flow(provider=server.provider(price=(1, 2)), recording="calls.db")
    flow.step(lambda ctx: ctx.llm.ask(str(random.random())), name="said")
    assert "no room" in flow.map(range(20), defer=True, budget=0.01).stopped and server.count == 1


class Plain(Provider):
    recording_key = "plain"

    def complete(self, request):
        raise AssertionError


def test_a_provider_with_no_batch_service_is_an_error_before_anything_is_sent(server, flow):
    flow.prompt("other", "{{ said }}", provider=ProviderAdapter(Plain()))
    with pytest.raises(ValueError, match="Plain has no batch service"):
        flow.map(["a"], defer=True)
    with pytest.raises(ValueError, match="ollama:x has no batch service"):
        flow.map(["a"], defer=True, provider="ollama:x")
    server.on_request = lambda method, path: status(404)
    with pytest.raises(ValueError, match="has no Batch API"):
        flow.map(["a"], defer=True, until="said")
    assert (server.files, server.count, notes()) == ({}, 0, [])


@pytest.mark.parametrize(("options", "said"), [({"recording": False}, "recording"), ({"executor": 1}, "executor")])
def test_options_that_cannot_go_with_it(flow, options, said):
    with pytest.raises(ValueError, match=said):
        flow.map(["a"], defer=True, **options)


def test_a_batch_inside_a_step_cannot_be_deferred_so_an_estimate_submits_nothing(server, flow):
    outer = Flow("outer")
    outer.step(lambda ctx: flow.map(["a"], defer=True), name="inner")
    assert "Give `defer` to the outermost" in outer.estimate([1]).basis and server.files == {}


def test_a_cached_step_is_kept_only_once_it_has_its_answers(server, flow):
    flow.step(lambda ctx: ctx.llm.ask(ctx.llm.ask("first") + " second"), name="slow", cache=True)
    batch = flow.map(["a", "b"], defer=True)
    assert (batch.frame["slow"].tolist(), server.sizes) == (["FIRST SECOND"] * 2, [2, 1, 1])
    assert batch.usage.cost == pytest.approx(4 * HALF)


def test_any_provider_can_offer_a_batch_service():
    class Overnight(Plain):
        price = 1, 2
        most_requests = most_bytes = 1000
        batch_service = property(lambda self: self)

        def line(self, id, request):
            return json.dumps([id, request.messages[-1]["content"]]).encode()

        def submit(self, lines, tag):
            Path(tag).write_text(json.dumps(dict(map(json.loads, lines))))
            return tag

        def progress(self, job):
            return None

        def results(self, job):
            return json.loads(Path(job).read_text())

        def reply(self, request, result):
            return Reply(result[::-1], usage=Usage(10, 5))

    flow = Flow("flow", provider=Overnight())
    flow.prompt("said", "{{ input }}")
    batch = flow.map(["ab", "cd"], defer=True)
    assert (batch.frame["said"].tolist(), batch.usage.cost) == (["ba", "dc"], pytest.approx(2 * HALF))


@pytest.mark.parametrize("recording", ["calls.db", "calls.jsonl"])
def test_after_an_interrupt_any_call_that_needs_the_job_picks_it_up(server, flow, recording):
    interrupt_while_waiting(server)
    batch = flow.map(list("abcd"), defer=True, recording=recording)
    assert batch.stopped == "Interrupted." and batch[0].to_frame()["status"].tolist() == ["waiting"]
    assert [note["id"] for note in notes(recording)] == ["batch_0"]
    server.hold = False
    assert flow.map(list("ba"), defer=True, recording=recording, budget=0).frame["said"].tolist() == list("BA")
    assert flow.map(list("abcde"), defer=True, recording=recording).frame["said"].tolist() == list("ABCDE")
    assert (server.sizes, notes(recording)) == ([4, 1], [])


def test_the_recording_shows_a_job_until_it_is_picked_up(server, flow, capsys):
    interrupt_while_waiting(server)
    flow.map(list("abc"), defer=True)
    assert main(["recording", "show", "calls.db"]) == 0
    assert re.search(r"batch_0 .* flow +openai:gpt-4o-mini +3\n", capsys.readouterr().out)
    server.hold = False
    flow.map(list("abc"), defer=True)
    assert main(["recording", "show", "calls.db"]) == 0 and "job" not in capsys.readouterr().out


@pytest.mark.parametrize("drifted", [False, True])
def test_a_students_sure_rows_wait_for_the_jobs_that_audit_it(server, drifted):
    server.answer = lambda request: {"value": "billing" if drifted else team_of(request.prompt)}
    flow, table = triage(LearnedProvider.load(SAVED_STUDENT)), tickets(300, "new", (0, 1, 1), stray=0)
    batch = flow.map(table, defer=True, recording="calls.db")
    assert errors(batch) == [""] * 300 and server.live == 0 and ("the student has stopped" in repr(batch)) == drifted
    assert list(batch.frame.route) == ["billing" if drifted else team_of(text) for text in table]
    assert batch.usage.calls == sum(server.sizes) and (drifted or 0 < batch.usage.calls < 60)
    assert flow.map(table, defer=True, recording="calls.db").usage.calls == 0


def test_a_student_learns_from_jobs_at_half_price(server):
    server.answer = lambda request: {"value": team_of(request.prompt)}
    flow, table = triage(server.provider(price=(1, 2))), tickets(200)
    student = flow.learn(table, agree=0.8, defer=True, recording="calls.db")
    assert student.share > 0 and server.live == 0 and notes() == []
    batch = flow.map(table, provider=student, defer=True, recording="calls.db")
    assert errors(batch) == [""] * 200 and sum(server.sizes) == len(set(server.prompts)) < 200


def test_a_job_that_this_key_cannot_see_is_not_submitted_again(server, flow):
    interrupt_while_waiting(server)
    flow.map(["a"], defer=True)
    server.on_request = lambda method, path: status(404) if len(path) == 2 else None
    assert "does not know the job batch_0" in flow.map(["a"], defer=True).stopped
    assert len(server.jobs) == len(notes()) == 1


def test_it_outlasts_a_lost_answer_to_submitting_and_a_network_that_is_down(server, flow):
    faults = Counter()

    def on_request(method, path):
        faults[len(path)] += 1
        return status(503) if len(path) > 1 and faults[len(path)] < 12 else None

    server.on_create, server.on_request = lambda job: drop(), on_request
    assert flow.map(["a"], defer=True)[0].result == "A" and len(server.jobs) == 1


@pytest.mark.parametrize("fails_fast", [False, True])
def test_it_waits_ever_longer_while_others_fill_the_queue(server, flow, monkeypatch, fails_fast):
    clock, uploads, advance = [0], [], jobs.Jobs.advance

    def advance_clock(self):
        clock[0] += 20
        server.most_queued = 0 if clock[0] < 400 else float("inf")
        advance(self)

    monkeypatch.setattr(jobs, "_SHORTEST_PAUSE", 5)
    monkeypatch.setattr(jobs, "_LONGEST_PAUSE", 600)
    monkeypatch.setattr(jobs, "monotonic", lambda: clock[0])
    monkeypatch.setattr(jobs.Jobs, "advance", advance_clock)
    server.fails_fast = fails_fast
    server.on_request = lambda method, path: uploads.append(clock[0]) if path == ["files"] else None
    assert errors(flow.map(range(4), defer=True)) == [""] * 4 and server.count == 4
    assert 3 < sum(at < 400 for at in uploads) <= 6
    assert set(server.expiries) == {14 * 24 * 3600}


@pytest.mark.parametrize("ending", ["completed", "expired", "cancelled"])
def test_a_job_that_names_its_output_late_is_kept(server, flow, monkeypatch, ending):
    late = {}

    def end_without_output(job):
        job.end(ending)
        late["output_file_id"] = job.state.pop("output_file_id")

    def name_it_at_the_fifth_request(method, path):
        if server.jobs[0].asked_after == 4:
            server.jobs[0].state |= late

    server.on_create = end_without_output
    with monkeypatch.context() as impatient:
        impatient.setattr(jobs, "_COLLECTED_WITHIN", 0)
        assert "The job is kept" in flow.map(["a"], defer=True).stopped
    server.on_request = name_it_at_the_fifth_request
    assert (flow.map(["a"], defer=True)[0].result, server.count, notes()) == ("A", 1, [])


@pytest.mark.parametrize("kept", [0, 0.3, 0.5])
def test_a_download_that_is_cut_off_is_fetched_again(server, flow, kept):
    def cut(method, path):
        if path[-1] == "content":
            server.on_request, content = lambda *arguments: None, server.files[path[1]]
            return raw(content[: int(len(content) * kept)])
        return None

    server.on_request = cut
    assert (flow.map(["a", "b"], defer=True).frame["said"].tolist(), server.count) == (["A", "B"], 2)


@pytest.mark.parametrize(("gone", "failed", "sizes"), [("error_file_id", 1, [3, 1]), ("output_file_id", 3, [3, 3])])
def test_only_the_answers_that_the_service_has_deleted_are_asked_for_again(server, flow, gone, failed, sizes):
    def end_and_delete(job):
        job.end("expired", finished=2)
        del server.files[job.state[gone]]

    server.on_create = end_and_delete
    assert sum("Map again" in error for error in errors(flow.map(range(3), defer=True))) == failed
    server.on_create = lambda job: None
    assert (errors(flow.map(range(3), defer=True)), server.sizes, notes()) == ([""] * 3, sizes, [])


def test_a_long_list_of_texts_to_embed_takes_one_round(server, flow):
    flow.step(lambda ctx: len(ctx.llm.embed([f"text {n}" for n in range(2049)])), name="vectors")
    assert (flow.map(["a"], defer=True)[0].result, len(server.sizes)) == (2049, 2)


def test_vectors_are_kept_when_another_text_of_their_call_fails(server, flow):
    flow.step(lambda ctx: len(ctx.llm.embed(["x", "y", "z"])), name="vectors")
    flow.map(["a"], defer=True, until="said")
    server.on_create = lambda job: job.end("expired", finished=2)
    assert errors(flow.map(["a"], defer=True)) != [""]
    server.on_create = lambda job: None
    assert (flow.map(["a"], defer=True)[0].result, server.sizes, notes()) == (3, [1, 3, 1], [])


@pytest.mark.parametrize("seed", range(3))
def test_whichever_request_fails_no_answer_is_paid_for_twice(server, seed):
    """A failure comes in place of the service's work or, as when an answer is lost, after it."""
    chance, route = random.Random(seed), server.route
    flow = Flow("flow", provider=server.provider(price=(1, 2)))
    flow.prompt("one", "{{ input }}")
    flow.prompt("two", "{{ one }}!")
    refusals = [status(number) for number in (400, 401, 403, 404, 409, 410, 422, 429)]
    losses = [status(500), status(502), raw("<html>A proxy's page</html>")]
    server.on_create = lambda job: job.end()
    seen = []

    def failing(*request):
        seen.append(request)
        if not at <= len(seen) - 1 < at + repeats:
            return route(*request)
        if failure in losses:
            route(*request)
        return failure

    server.route = failing
    for at in range(12):  # two rounds of six requests
        failure = chance.choice(refusals + losses)
        # Three outlast the SDK's retries. A second 404 would say that a file is gone.
        repeats = 1 if failure.status == 404 else 3
        seen.clear()
        rows, recording = [f"a{at}", f"b{at}"], f"{at}.db"
        with suppress(UsageError):  # a 404 for the list of jobs means that the service has no Batch API
            flow.map(rows, defer=True, recording=recording)
        assert len(seen) > at
        repeats = 0
        batch = flow.map(rows, defer=True, recording=recording)
        assert batch.frame["two"].tolist() == [f"A{at}!", f"B{at}!"], failure
        assert (server.count, notes(recording)) == (4 * (at + 1), []), failure


def test_the_last_releases_job_is_picked_up_and_its_deferred_call_replays(isolated):
    class NoNewJobs(deferred.Overnight):
        def submit(self, lines, tag):
            raise AssertionError

    shutil.copy(Path(deferred.__file__).with_suffix(".jsonl"), ".")
    batch = deferred.flow_with(NoNewJobs()).map(["answered", "waiting"], defer=True)
    assert (batch.frame["said"].tolist(), notes("deferred.jsonl")) == (["ANSWERED", "WAITING"], [])
    assert (batch.usage.cost, batch.usage.saved) == pytest.approx((HALF, HALF))


def test_a_bill_and_an_estimate_go_by_the_tables_batch_rates(server):
    """This model's cached tokens get no further discount in a batch."""
    server.answer = reply("ok", usage=(1000, 100, 800))
    flow = Flow(provider=server.provider(), recording="calls.db")
    flow.prompt("said", "{{ input }}")
    assert flow.map(["a"], defer=True).usage.cost == pytest.approx((1000 * 0.075 + 100 * 0.3) / 1e6)
    assert flow.estimate(["b"], defer=True).cost == pytest.approx((1000 * 0.075 + 100 * 0.3) / 1e6)
    assert flow.estimate(["b"]).cost == pytest.approx((1000 * 0.15 + 100 * 0.6) / 1e6)


def test_a_step_may_name_an_sdk(server, flow):
    @flow.step
    def careful(ctx):
        try:
            return ctx.llm.ask("more")
        except openai.APIError:
            return None

    assert flow.map(["a"], defer=True)[0].result == "MORE"


def test_a_client_made_in_a_later_step_stops_the_batch_and_the_answers_so_far_are_kept(server, flow):
    @flow.step
    def own(ctx):
        with openai.OpenAI() as client:
            return client.chat.completions.create(model="gpt-4o-mini", messages=[{"role": "user", "content": "b"}]).id

    for run in (flow.map, flow.estimate):
        with pytest.raises(UsageError, match=r"'own'.*client of its own"):
            run(["a"], defer=True)
    assert (server.sizes, server.live, flow.map(["a"], until="said").usage.replayed) == ([1], 0, 1)


def test_two_batches_at_once_share_a_job(server, flow):
    threads = [threading.Thread(target=flow.map, args=(range(9),), kwargs={"defer": True}) for _ in range(2)]
    for act in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            act(thread)
    assert (server.sizes, flow.map(range(9)).usage.replayed) == ([9], 9)


@pytest.mark.parametrize("killed", ["before the job exists", "before its id is noted"])
def test_the_command_never_submits_twice_after_kill_9(server, flow, killed):
    Path("module.py").write_text(
        "from flownb import Flow\nflow = Flow(provider='openai:gpt-4o-mini')\nflow.prompt('said', '{{ input }}')"
    )
    Path("in.csv").write_text("text\na\nb\n")
    arguments = [
        "map",
        "module.py",
        "in.csv",
        "-o",
        "out.csv",
        "--column",
        "text",
        "--recording",
        "calls.db",
        "--defer",
    ]
    process = subprocess.Popen([sys.executable, "-c", "from flownb.cli import main; main()", *arguments])

    def kill():
        os.kill(process.pid, signal.SIGKILL)
        return drop()

    if killed == "before the job exists":
        server.on_request = lambda method, path: kill() if (method, path) == ("POST", ["batches"]) else None
    else:
        server.on_create = lambda job: kill()
    assert process.wait(60) == -signal.SIGKILL
    assert [note.get("id") for note in notes()] == [None]
    server.on_create = server.on_request = lambda *arguments: None
    for other in "xyz":  # which push it off the first page of the list
        flow.map([other], defer=True, recording="other.db")
    assert main(arguments) == 0
    assert pd.read_csv("out.csv")["said"].tolist() == ["A", "B"]
    assert (sorted(server.sizes), notes()) == ([1, 1, 1, 2], [])
