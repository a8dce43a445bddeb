import random
import threading
import time

import pytest

from flownb import BudgetExceeded, Flow, Provider, Reply, StepError, Usage
from flownb.calls.budget import kernel_budget
from tests.support.panel import until
from tests.support.server import cut_off, reply

DOLLAR_A_CALL = (100_000, 0)


@pytest.fixture
def cap(monkeypatch):
    """What `%flow budget` does, in a kernel that has spent nothing."""
    monkeypatch.setattr(kernel_budget, "spent", 0.0)
    yield kernel_budget.cap
    kernel_budget.cap(None)


def asking(provider, **options):
    flow = Flow(provider=provider, recording="r.db")
    flow.prompt("a", "{{ input }}", **options)
    return flow


def test_a_budget_stops_new_calls_but_not_replays(server, cap):
    flow = asking(server.provider(price=DOLLAR_A_CALL), fallback=lambda ctx: "hidden")
    cap(2)
    assert [flow.run(text).result for text in "abab"] == ["echo: a", "echo: b"] * 2
    with pytest.raises(BudgetExceeded, match=r"budget of \$2 is used up: \$2\.00 spent"):
        flow.run("c")
    assert server.count == 2
    cap(3)
    assert flow.run("c").result == "echo: c"


class Metered(Provider):
    """Writes as many tokens as the first word of the prompt says, at a dollar a million."""

    recording_key, price = "metered", (0, 1)

    def __init__(self, meanwhile=lambda: time.sleep(0.002)):
        self.meanwhile, self.tokens = meanwhile, []

    def complete(self, request):
        self.tokens.append(tokens := int(request.messages[-1]["content"].split()[0]))
        self.meanwhile()
        return Reply("ok", usage=Usage(1, tokens))

    @property
    def bill(self):
        return sum(self.tokens) / 1e6


def shaped(shape, model, tokens, rows):
    """A flow and its inputs, which together make at least that many calls of that many tokens."""
    flow, inputs = Flow(provider=model, recording=False), range(rows)
    if shape == "cheap step first":
        flow.prompt("cheap", "1 {{ input }}")
    if shape == "cheap question first":
        flow.step(lambda ctx: [ctx.llm.ask(f"{n} {ctx.input}") for n in (1, tokens)], name="a")
    elif shape == "each":
        flow.prompt("a", f"{tokens} {{{{ input }}}} {{{{ item }}}}", each=lambda ctx: range(rows))
        inputs = range(2)
    elif shape == "inner batch":
        inner, _ = shaped("plain", model, tokens, rows)
        flow.step(lambda ctx: len(inner.map([f"{ctx.input} {n}" for n in range(rows)], budget=50)), name="a")
        inputs = range(2)
    else:
        flow.prompt("a", f"{tokens} {{{{ input }}}}")
    return flow, inputs


@pytest.mark.parametrize("shape", ["plain", "each", "cheap step first", "cheap question first", "inner batch"])
@pytest.mark.parametrize("seed", range(4))
def test_a_budget_is_used_up_and_passed_by_at_most_one_call(cap, shape, seed):
    chance, model = random.Random(f"{shape} {seed}"), Metered()
    tokens = chance.choice([300, 8000, 60_000])
    limits = [tokens / 1e6 * chance.uniform(0.5, 40), chance.choice([None, 100, tokens / 1e6 * 20])]
    chance.shuffle(limits)
    flow, inputs = shaped(shape, model, tokens, rows=60)
    cap(limits[0])
    batch = flow.map(inputs, budget=limits[1], concurrency=chance.choice([1, 16, 200]))
    limit = min(filter(None, limits))
    assert "budget" in batch.stopped and limit - 1e-9 <= model.bill <= limit + (tokens + 60) / 1e6


def test_cheap_answers_that_overtake_a_slow_call_do_not_let_many_more_start():
    enough, lock, running = threading.Event(), threading.Lock(), []

    class Overtaken(Metered):
        def complete(self, request):
            with lock:
                number = len(self.tokens)
                self.tokens.append(1)
            if number == 1 or number > 30:
                running.append(number)
                enough.wait(0.3 if number > 30 else 30)
                running.remove(number)
                peaks.append(len(running) + 1)
                enough.set()
            return Reply("ok", usage=Usage(1, 1))

    peaks = []
    flow, inputs = shaped("plain", Overtaken(), 1, rows=60)
    assert flow.map(inputs, budget=0.01, concurrency=60).stopped is None and peaks[0] <= 4


def test_calls_that_fit_wait_for_room_and_are_not_refused():
    flow, inputs = shaped("each", model := Metered(), 100, rows=50)
    assert flow.map(inputs, budget=0.01001, concurrency=50).stopped is None and len(model.tokens) == 100


def test_far_from_the_cap_all_calls_start_at_once():
    flow, inputs = shaped("plain", Metered(threading.Barrier(64, timeout=30).wait), 100, rows=64)
    assert flow.map(inputs, budget=10, concurrency=64).frame["a"].tolist() == ["ok"] * 64


def test_what_a_cheap_batch_cost_says_nothing_about_the_next(cap):
    flow = Flow(provider=(model := Metered()), recording=False)
    flow.prompt("a", "{{ ctx.config.tokens }} {{ input }}")
    cap(0.02)
    flow.map(range(100), config={"tokens": 1})
    assert flow.map(range(100), config={"tokens": 8000}, concurrency=100).stopped and model.bill < 0.028


def test_a_call_that_waits_for_room_can_be_stopped(cap):
    go_on = threading.Event()
    flow = asking(model := Metered(lambda: go_on.wait(30)))
    cap(0.01)
    first = threading.Thread(target=flow.run, args=["1 first"])
    first.start()
    until(lambda: model.tokens)

    def give_up(ctx):
        time.sleep(0.05)
        raise BudgetExceeded("Enough.")

    other = Flow(provider=model)
    other.step(lambda ctx: give_up(ctx) if ctx.input else ctx.llm.ask("2 waits"), name="a")
    try:
        assert "Enough" in other.map([0, 1]).stopped and first.is_alive() and model.tokens == [1]
    finally:
        go_on.set()
        first.join()


def test_a_provider_that_runs_a_flow_does_not_wait_for_itself(cap):
    inner = asking(Metered())
    flow = asking(Metered(lambda: inner.run("5")))
    cap(0.01)
    assert flow.map(["1", "2", "3"]).frame["a"].tolist() == ["ok"] * 3


def test_a_reply_that_was_cut_off_counts(server, cap):
    flow = asking(server.provider(price=DOLLAR_A_CALL))
    cap(1)
    server.say(cut_off())
    with pytest.raises(StepError):
        flow.run("a")
    with pytest.raises(BudgetExceeded):
        flow.run("a")


def test_a_budget_on_an_unpriced_model_is_an_error_before_any_call(server, cap):
    cap(1)
    with pytest.raises(BudgetExceeded, match=r"openai:my-own-model has none.*price="):
        asking(server.provider("my-own-model")).run("a")
    assert (asking("none").run("a").result, server.count) == (None, 0)


def test_a_service_that_counts_no_tokens_cannot_slip_past_a_budget(server, cap):
    cap(1)
    server.say(reply("A", usage=None))
    flow = asking(server.provider())
    flow.run("a")
    with pytest.raises(BudgetExceeded, match="does not report its tokens"):
        flow.run("b")


@pytest.mark.parametrize("limit", [-1, "2", float("nan")])
def test_a_budget_is_a_number_of_dollars(cap, limit):
    with pytest.raises(ValueError, match="number of dollars"):
        cap(limit)
