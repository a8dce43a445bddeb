import asyncio
import logging
import threading
import traceback
import tracemalloc

import pandas as pd
import pytest

from flownb import AccessError, BudgetExceeded, EffectError, Flow, NotRecorded, Recording, StepError


def flow_of(listeners=(), **steps):
    """Each step is a function, or a function and its options."""
    flow = Flow(listeners=listeners)
    for name, step in steps.items():
        function, options = step if isinstance(step, tuple) else (step, {})
        flow.step(function, name=name, **options)
    return flow


def raising(error):
    def step(ctx):
        raise error

    return step


def test_a_step_whose_condition_is_false_stores_nothing():
    ctx = flow_of(a=lambda ctx: 1, b=(lambda ctx: 2, {"when": lambda ctx: ctx["a"] > 1})).run()
    assert (ctx.has("b"), ctx.result, list(ctx.to_frame().status)) == (False, 1, ["ok", "skipped"])
    with pytest.raises(KeyError, match="its status is skipped"):
        ctx["b"]


@pytest.mark.parametrize("place", ["step", "when", "each"])
def test_a_failure_stops_the_run_with_its_step_context_and_cause(place):
    cause, later = ZeroDivisionError("no"), []
    failing = raising(cause) if place == "step" else (lambda ctx: 1, {place: raising(cause), "fallback": bool})
    with pytest.raises(StepError, match="Step 'b' failed: ZeroDivisionError: no") as caught:
        flow_of(a=lambda ctx: 1, b=failing, c=later.append).run()
    error = caught.value
    assert (error.step, dict(error.context.results), error.__cause__, later) == ("b", {"a": 1}, cause, [])
    assert list(error.context.to_frame().status) == ["ok", "failed"]


def test_fallbacks_are_tried_in_order():
    options = {"fallback": [raising(KeyError()), lambda ctx: "second", lambda ctx: "third"]}
    row = flow_of(a=(raising(OSError("down")), options)).run().to_frame().iloc[0]
    assert (row.value, row.status, row.note) == ("second", "fallback", "fell back after OSError: down")


def test_if_all_fallbacks_fail_the_first_error_is_the_cause():
    first = OSError("down")
    with pytest.raises(StepError) as caught:
        flow_of(a=(raising(first), {"fallback": raising(KeyError())})).run()
    assert caught.value.__cause__ is first


def test_a_fallback_does_not_see_what_the_failed_step_did_to_its_copies():
    def spoil(ctx):
        ctx.input.clear()
        raise OSError

    assert flow_of(a=(spoil, {"fallback": lambda ctx: ctx.input})).run([1]).result == [1]


@pytest.mark.parametrize("signal", [KeyboardInterrupt, NotRecorded, BudgetExceeded, EffectError, AccessError])
@pytest.mark.parametrize("place", ["step", "fallback", "item", "async"])
def test_a_stop_signal_is_raised_as_itself_past_every_fallback(signal, place):
    async def stop_later(ctx):
        raise signal

    step = {
        "step": (raising(signal()), {"fallback": bool}),
        "fallback": (raising(OSError()), {"fallback": [raising(signal()), bool]}),
        "item": (raising(signal()), {"fallback": bool, "each": lambda ctx: [1, 2]}),
        "async": (stop_later, {"fallback": bool}),
    }[place]
    with pytest.raises(signal):
        flow_of(a=step).run()


class TestEach:
    def test_items_run_at_once_and_results_keep_their_order(self):
        finished = [threading.Event() for _ in range(5)]
        finished[4].set()

        def last_first(ctx):
            assert finished[ctx.item + 1].wait(30)
            finished[ctx.item].set()
            return ctx.item * 10

        assert flow_of(a=(last_first, {"each": lambda ctx: range(4)})).run().result == [0, 10, 20, 30]

    @pytest.mark.parametrize(
        ("items", "expected"),
        [
            ([], []),
            (iter("ab"), ["a", "b"]),
            (set("dbeacf"), list("abcdef")),
            (pd.DataFrame({"n": [1, 2]}), [{"n": 1}, {"n": 2}]),
        ],
    )
    def test_any_collection_gives_items_in_an_order_that_every_process_shares(self, items, expected):
        assert flow_of(a=(lambda ctx: ctx.item, {"each": lambda ctx: items})).run().result == expected

    @pytest.mark.parametrize("items", ["text", None, 3])
    def test_what_is_no_list_is_refused(self, items):
        with pytest.raises(StepError, match="must give a list of items"):
            flow_of(a=(lambda ctx: ctx.item, {"each": lambda ctx: items})).run()

    def test_fallbacks_go_item_by_item_and_the_note_names_the_first_item(self):
        second_fell_back = threading.Event()

        def step(ctx):
            if ctx.item == "a":
                second_fell_back.wait(30)
            return int(ctx.item)

        def fallback(ctx):
            second_fell_back.set()
            return f"no {ctx.item}"

        ctx = flow_of(a=(step, {"each": lambda ctx: ["1", "a", "b"], "fallback": fallback})).run()
        assert ctx.result == [1, "no a", "no b"]
        assert ctx.to_frame().note[0].endswith("'a'")

    def test_items_do_not_share_their_copies(self):
        def step(ctx):
            ctx.input.append(ctx.item)
            return ctx.input

        assert flow_of(a=(step, {"each": lambda ctx: range(40)})).run([]).result == [[n] for n in range(40)]

    def test_only_a_step_with_each_has_an_item(self):
        with pytest.raises(StepError, match="only a step with `each`"):
            flow_of(a=lambda ctx: ctx.item).run()


class TestListeners:
    def test_they_hear_every_event_in_order(self):
        heard = []
        flow = flow_of(
            [lambda event: heard.append(f"{event.kind} {event.step}")],
            a=lambda ctx: 1,
            b=(lambda ctx: 1, {"when": lambda ctx: False}),
            c=(raising(OSError()), {"fallback": [raising(OSError()), lambda ctx: 1]}),
            d=lambda ctx: 1 / ctx.input,
        )
        start = "run_start None, step_start a, step_end a, step_skip b, step_start c, step_fallback c, "
        start += "step_fallback c, step_end c, step_start d, "
        flow.run(1)
        assert ", ".join(heard) == start + "step_end d, run_end None"
        heard.clear()
        with pytest.raises(StepError):
            flow.run(0)
        assert ", ".join(heard) == start + "step_error d, run_error d"

    def test_an_events_context_stays_as_it_was(self):
        events = []
        flow_of([events.append], a=lambda ctx: 1, b=lambda ctx: 2).run()
        assert [len(event.context.results) for event in events] == [0, 0, 1, 1, 2, 2]

    def test_a_listeners_exception_is_logged_and_the_run_goes_on(self, caplog):
        heard = []
        assert flow_of([lambda event: 1 / 0, heard.append], a=lambda ctx: 1).run().result == 1
        assert [record.levelno for record in caplog.records] == [logging.ERROR] * len(heard) == [logging.ERROR] * 4


class TestAsync:
    @staticmethod
    async def lookup(ctx):
        await asyncio.sleep(0)
        return ctx.input

    def test_steps_conditions_and_fallbacks_may_be_async(self):
        flow = flow_of(a=self.lookup, b=(raising(OSError()), {"when": self.lookup, "fallback": self.lookup}))
        assert dict(flow.run("A-1").results) == {"a": "A-1", "b": "A-1"}
        assert dict(flow.run("").results) == {"a": ""}

    def test_they_work_inside_a_running_loop(self):
        async def main():
            return flow_of(a=self.lookup).run("A-1").result

        assert asyncio.run(main()) == "A-1"

    def test_they_overlap_across_items_and_may_call_a_model(self, server):
        together = threading.Barrier(3)
        server.answer = lambda request: str(together.wait(30) * 0) + request.prompt

        async def ask(ctx):
            return ctx.llm.ask(ctx.item)

        flow = flow_of(a=(ask, {"each": lambda ctx: ["a", "b", "c"]}))
        assert flow.run(provider=server.provider()).result == ["0a", "0b", "0c"]


def test_a_snapshot_does_not_copy_the_earlier_results():
    kept = []
    flow = flow_of(**{f"s{number}": kept.append for number in range(3000)})
    tracemalloc.start()
    try:
        flow.run()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (len(kept[10].results), len(kept[-1].results)) == (10, 2999)
    assert peak < 3000 * 3000  # a list of the earlier results in each context would take four times that


def in_a_task_group(work):
    async def task(ctx):
        work(ctx)

    async def step(ctx):
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(task(ctx))

    return step


def test_no_fallback_catches_a_stop_signal_from_a_task_group(server):
    flow = Flow(provider=server.provider())
    flow.step(in_a_task_group(lambda ctx: ctx.llm.ask("Hi")), name="a", fallback=lambda ctx: "fell back")
    with pytest.raises(NotRecorded):
        flow.run(recording=Recording("calls.db", mode="replay"))


def test_an_error_in_a_task_group_is_named_without_its_key(monkeypatch):
    key = "key-of-a-task-group"
    monkeypatch.setenv("SHOP_API_KEY", key)
    with pytest.raises(StepError, match=r"failed: OSError: refused \[hidden\]") as caught:
        flow_of(a=in_a_task_group(raising(OSError(f"refused {key}")))).run()
    assert key not in "".join(traceback.format_exception(caught.value))
