import shlex
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date

import pytest
from pydantic import BaseModel

from flownb import EffectError, Flow, FlowEngine, NotDone, Recording, StepError, tool
from flownb.cli import main
from tests.recording.forks import Fork, append, die, lines_of
from tests.support.server import tool_call


class Receipt(BaseModel):
    id: str
    day: date


@dataclass
class Parcel:
    sizes: tuple[int, ...]


RECEIPT = Receipt(id="txn-1", day=date(2026, 1, 2))


def paying(path, function=lambda ctx: "txn", *, name="orders", **options):
    """A flow whose effect leaves a line in the file `paid`."""
    flow = Flow(name, recording=path, config={"price": 10, "note": ""})
    flow.step(lambda ctx: ctx.config["price"], name="price")
    flow.step(lambda ctx: ctx.config["note"], name="note")
    flow.step(lambda ctx: append("paid", ctx.input) or function(ctx), name="pay", effect=True, **options)
    return flow


def paid():
    return lines_of("paid")


def follow(error, ending, *more):
    """Run the command that an error prints."""
    (line,) = (line for line in str(error.value).splitlines() if line.endswith(f" {ending}"))
    assert main([*shlex.split(line.partition(": flownb ")[2]), *more]) == 0


def test_an_effect_happens_once_for_each_flow_and_input(path):
    runs = [paying(path, name=name).run(order) for name, order in ["fa", "fa", "fb", "ga", "fb"]]
    assert ([ctx.result for ctx in runs], paid()) == (["txn"] * 5, ["a", "b", "a"])
    assert [ctx.to_frame().note[2] for ctx in runs[:2]] == ["", "effect replayed, not repeated"]


def test_without_a_recording_it_happens_every_time():
    for _ in range(2):
        paying(None).run("a")
    assert paid() == ["a", "a"]


def test_each_item_is_an_effect_of_its_own_also_an_equal_one(path):
    done = []
    for items in (["x", "y", "x"], ["z", "x", "x", "y"]):
        flow = paying(path, lambda ctx: done.append(ctx.item) or ctx.item, each=lambda ctx, items=items: items)
        assert (ctx := flow.run("a")).result == items
    assert sorted(done) == ["x", "x", "y", "z"]
    assert ctx.to_frame().note[2] == "1 new effect performed; effect replayed, not repeated"
    with pytest.raises(EffectError, match=r"has not happened \(input: a, item: w\)"):
        paying(Recording(path, mode="replay"), each=lambda ctx: ["x", "w"]).run("a")


def test_the_mode_fresh_does_not_repeat_it(path):
    for mode in ("auto", "fresh"):
        paying(Recording(path, mode=mode)).run("a")
    assert paid() == ["a"]


def test_the_mode_replay_replays_it_or_raises(path):
    replaying = paying(Recording(path, mode="replay"))
    with pytest.raises(EffectError, match="never performs one"):
        replaying.run("a")
    paying(path).run("a")
    assert (replaying.run("a").result, paid()) == ("txn", ["a"])


def test_a_dry_run_skips_it(path):
    ctx = paying(path).run("a", provider="none")
    assert (ctx.to_frame().status[2], paid(), path.exists()) == ("skipped", [], False)


def decline(*_):
    raise NotDone("declined")


def test_one_that_raised_not_done_may_be_tried_again(path):
    with pytest.raises(StepError, match="declined"):
        paying(path, decline).run("a")
    assert (paying(path).run("a").result, paid()) == ("txn", ["a", "a"])


def test_the_note_says_if_its_code_has_changed(path):
    def noted(source):
        flow = Flow(recording=path)
        flow.step(eval(source), name="pay", effect=True)
        return flow.run("a").to_frame().loc[0, ["value", "note"]].tolist()

    noted("lambda ctx: 1")
    assert noted("lambda ctx: (\n1)  # a comment") == [1, "effect replayed, not repeated"]
    assert noted("lambda ctx: 2") == [1, "effect replayed, not repeated; its code has changed since"]


def test_many_threads_perform_it_once(path):
    together = threading.Barrier(8)
    flow = paying(path, when=lambda ctx: together.wait(30) + 1)
    with ThreadPoolExecutor(8) as pool:
        assert [ctx.result for ctx in pool.map(flow.run, "a" * 8)] == ["txn"] * 8
    assert paid() == ["a"]


def test_an_input_that_is_not_data_cannot_tell_effects_apart(path):
    with pytest.raises(StepError, match="must be data"):
        paying(path).run(object())
    assert paid() == []


class TestAnUnknownOutcome:
    @pytest.fixture
    def error(self, path, tmp_path, monkeypatch):
        self.path = tmp_path / "Ada's orders" / path
        assert Fork(paying(self.path, die).run, "a").result() == "killed"
        with pytest.raises(EffectError, match=r"Step 'pay'.*outcome is unknown") as error:
            paying(self.path).run("a")
        assert paid() == ["a"]
        return error

    def test_settled_as_not_done_it_runs(self, error):
        follow(error, "--not-done")
        assert (paying(self.path).run("a").result, paid()) == ("txn", ["a", "a"])

    def test_settled_as_done_it_replays_none(self, error):
        follow(error, "--done")
        assert (paying(self.path).run("a").result, paid()) == (None, ["a"])

    def test_settled_with_a_result_it_replays_that(self, error):
        follow(error, "--done", "--result", RECEIPT.model_dump_json())
        for mode in ("replay", "auto", "auto"):
            assert paying(Recording(self.path, mode=mode), output=Receipt).run("a").result == RECEIPT
        assert paid() == ["a"]

    def test_an_interrupt_leaves_one_too(self, path):
        def interrupted(ctx):
            raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            paying(path, interrupted).run("a")
        with pytest.raises(EffectError, match="outcome is unknown"):
            paying(path).run("a")


def test_a_change_in_what_it_read_stops_it_until_that_is_accepted(path):
    flow = paying(path, lambda ctx: ctx["price"])
    flow.run("a")
    assert flow.run("a", config={"note": "not read"}).result == 10
    with pytest.raises(EffectError, match="'price' changed") as error:
        flow.run("a", config={"price": 20})
    follow(error, "--done")
    assert [flow.run("a", config={"price": 20}).result for _ in range(2)] == [10, 10]
    with pytest.raises(EffectError, match="'price' changed"):
        flow.run("a", config={"price": 30})
    assert paid() == ["a"]


class TestStoredResults:
    @pytest.mark.parametrize("recorded", [True, False])
    def test_the_output_or_the_annotation_revives_it_on_the_first_run_too(self, path, recorded):
        flow = paying(recorded and path, lambda ctx: dict(RECEIPT), output=Receipt)

        @flow.step(effect=True)
        def ship(ctx) -> "list[Parcel]":
            return [Parcel((1, 2))]

        flow.step(lambda ctx: RECEIPT, name="bare", effect=True)
        for _ in range(2):
            ctx = flow.run("a")
            assert (ctx["pay"], ctx["ship"]) == (RECEIPT, [Parcel((1, 2))])
            assert (ctx["bare"], ctx.get("bare", Receipt)) == ({"id": "txn-1", "day": "2026-01-02"}, RECEIPT)

    def test_a_value_that_does_not_fit_its_output_does_not_repeat_the_effect(self, path):
        for _ in range(2):
            with pytest.raises(StepError, match=r"not a valid Receipt.*will not be repeated"):
                paying(path, output=Receipt).run("a")
        assert (paying(path, output=str).run("a").result, paid()) == ("txn", ["a"])

    def test_a_value_that_cannot_be_stored_is_an_error_at_once(self, path):
        flow = paying(path, lambda ctx: {"handle": object()})
        with pytest.raises(EffectError, match="cannot be stored as JSON: it holds a object"):
            flow.run("a")
        with pytest.raises(EffectError, match="could not be stored") as error:
            flow.run("a")
        follow(error, "--done", "--result", '"txn"')
        assert (flow.run("a").result, paid()) == ("txn", ["a"])


class TestTools:
    @staticmethod
    @tool(effect=True)
    def send(to: str, copies: int = 1) -> Receipt:
        append("paid", to)
        return RECEIPT

    def test_one_that_a_model_calls_happens_once_for_its_arguments(self, server, path):
        flow = Flow(provider=server.provider(), recording=path)
        flow.prompt("a", "Tell them", tools=[self.send])
        calls = [tool_call("send", to="Ada"), tool_call("send", to="Bo"), tool_call("send", to="Ada", copies=1)]
        server.say(calls, "Sent")
        assert [flow.run("x").result for _ in range(2)] == ["Sent", "Sent"]
        assert (paid(), server.count) == (["Ada", "Bo"], 2)

    def test_so_does_one_that_a_python_or_yaml_step_calls(self, path):
        flow = Flow(recording=path)
        flow.step(lambda ctx: self.send("Ada"), name="a")
        flow.yaml("b", "tool: send\nparams: {to: Bo}", tools=[self.send])
        assert flow.run("x", provider="none").results == {}
        assert [list(flow.run("x").results.values()) for _ in range(2)] == [[RECEIPT] * 2] * 2
        assert paid() == ["Ada", "Bo"]

    def test_its_error_is_not_handed_to_the_model(self, server, path):
        flow = Flow(provider=server.provider(), recording=path)
        flow.prompt("a", "Tell them", tools=[tool(lambda: die(), name="send", effect=True)])
        server.say(tool_call("send"))
        assert Fork(flow.run, "x").result() == "killed"
        with pytest.raises(EffectError, match="Tool 'send'"):
            flow.run("x")
        assert server.count == 1

    def test_a_steps_own_equal_calls_are_each_an_effect(self, path):
        flow = Flow(recording=path)
        flow.step(lambda ctx: [self.send(item) for item in ("pen", "pen", "ink")], name="buy")
        for _ in range(2):
            flow.run("x")
            assert paid() == ["pen", "pen", "ink"]

    def test_a_fallback_does_not_repeat_a_call_of_its_step(self, path):
        flow = Flow(recording=path)
        flow.step(lambda ctx: self.send("Ada") and 1 / 0, name="a", fallback=lambda ctx: self.send("Ada"))
        assert (flow.run("x").result, paid()) == (RECEIPT, ["Ada"])


@tool(effect=True)
def charge(order: str) -> str:
    append("paid", order)
    if order.startswith("late"):
        raise TimeoutError("no answer")
    return decline() if order == "poor" else "txn"


class TestAnError:
    def test_it_leaves_an_unknown_outcome_and_the_other_rows_go_on(self, path):
        flow = paying(path, lambda ctx: 1 / int(ctx.input))
        assert "--not-done" in flow.map(["0", "00"])[0].error
        errors = [ctx.error for ctx in flow.map(["0", "00", "1"])]
        assert all("ZeroDivisionError" in error and "outcome is unknown" in error for error in errors[:2])
        assert (errors[2], sorted(paid())) == (None, ["0", "00", "1"])

    @pytest.mark.parametrize(("outcome", "times"), [("--not-done", 5), ("--done", 3)])
    def test_all_of_a_steps_are_settled_at_once(self, path, outcome, times):
        paying(path, lambda ctx: 1 / int(ctx.input)).map(["0", "00", "1"])
        assert main(["recording", "settle", "--step", "pay", outcome, str(path)]) == 0
        assert not any(ctx.error for ctx in paying(path).map(["0", "00", "1"]))
        assert len(paid()) == times

    def test_a_step_that_two_flows_have_needs_its_flow(self, path):
        for name in "fg":
            paying(path, lambda ctx: 1 / 0, name=name).map(["a"])
        command = ["recording", "settle", str(path), "--step", "pay", "--not-done"]
        assert (main(command), main([*command, "--flow", "f"])) == (2, 0)
        assert [bool(paying(path, name=name).map(["a"])[0].error) for name in "fg"] == [False, True]

    def test_a_sessions_are_settled_by_step_too(self):
        with pytest.raises(StepError) as error:
            FlowEngine(paying(None, lambda ctx: 1 / 0), store="s.db").run("orders", "Hello")
        engine, session = FlowEngine(paying(None), store="s.db"), error.value.session_id
        with pytest.raises(EffectError):
            engine.run("orders", "Hello", session_id=session)
        assert main(["recording", "settle", "--step", "pay", "s.db", f"--session={session}", "--not-done"]) == 0
        assert engine.run("orders", "Hello", session_id=session).done

    def test_a_tools_not_done_says_nothing_of_the_effect_that_called_it(self, path):
        flow = paying(path, lambda ctx: charge("poor"))
        with pytest.raises(StepError, match="declined"):
            flow.run("a")
        with pytest.raises(EffectError, match="outcome is unknown"):
            flow.run("a")

    def test_neither_a_retry_nor_a_fallback_acts_after_it(self, path):
        def retrying(ctx):
            try:
                return charge("late")
            except TimeoutError:
                return charge("late")

        for step, error in ((retrying, EffectError), (lambda ctx: charge("late"), StepError)):
            flow = Flow(error.__name__, recording=path)
            flow.step(step, name="pay", fallback=lambda ctx: charge("another way"))
            with pytest.raises(error):
                flow.run("a")
        assert paid() == ["late"] * 2

    def test_a_model_reads_it_and_cannot_call_the_tool_again_in_any_words(self, server, path):
        flow = Flow(provider=server.provider(), recording=path)
        flow.prompt("pay", "Charge them", tools=[charge])
        server.say(*(tool_call("charge", order=order) for order in ("late", "late", "late one")), "Sorry")
        for _ in range(2):
            ctx = flow.run("x")
            results = [result for call in ctx.calls() for result in call.tool_results]
            assert results[0] == "Error: TimeoutError: no answer"
            assert [result[:14] for result in results[1:]] == ["Error: Not run"] * 2
            assert "the outcome of charge is unknown" in ctx.to_frame().note[0]
        assert server.count == 4
        server.say(tool_call("charge", order="late, reworded"), "Sorry")
        flow.run("x", recording=Recording(path, mode="fresh"))
        assert paid() == ["late"]

    def test_after_not_done_a_model_may_try_again(self, server, path):
        flow = Flow(provider=server.provider(), recording=path)
        flow.prompt("pay", "Charge them", tools=[charge])
        server.say(tool_call("charge", order="poor"), tool_call("charge", order="rich"), "Paid")
        assert (flow.run("x").result, paid()) == ("Paid", ["poor", "rich"])
