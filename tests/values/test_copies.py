import gc
import heapq
import random
import sqlite3
import threading
from collections import OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pytest
from pydantic import BaseModel

from flownb import Flow, FlowContext
from tests.values import generated

Pair = namedtuple("Pair", "left right")


@dataclass(frozen=True, slots=True)
class Box:
    part: Any


class Model(BaseModel, extra="allow"):
    part: Any


def objects(parts):
    array = np.empty(len(parts), dtype=object)
    for position, part in enumerate(parts):
        array[position] = part
    return array


MAKERS = [
    list,
    tuple,
    deque,
    lambda parts: dict(enumerate(parts)),
    lambda parts: OrderedDict(enumerate(parts)),
    lambda parts: defaultdict(list, enumerate(parts)),
    lambda parts: Pair(*parts),
    lambda parts: Box(list(parts)),
    lambda parts: Model(part=parts[0], extra=parts[1]),
    objects,
    lambda parts: pd.Series(objects(parts), dtype=object),
    lambda parts: pd.DataFrame({"n": [1, 2], "cells": objects(parts)}),
]


def made_up(chance, depth=3):
    if depth == 0:
        return chance.choice([1, "a", None, [1], {1}, bytearray(b"a"), np.arange(2), pd.Series([1, 2])])
    return chance.choice(MAKERS)([made_up(chance, chance.randrange(depth)) for _ in range(2)])


def parts_of(value):
    match value:
        case dict():
            return list(value.values())
        case Box() | Model():
            return [value.part, getattr(value, "extra", None)]
        case pd.DataFrame():
            return list(value.to_numpy().flat)
        case list() | tuple() | deque() | set() | bytearray() | np.ndarray() | pd.Series():
            return list(value)
    return None


def picture(value):
    parts = parts_of(value)
    return value if parts is None else (type(value), [picture(part) for part in parts])


def spoil(value):
    for part in parts_of(value) or ():
        spoil(part)
    match value:
        case list() | deque() | dict() | set() | bytearray():
            value.clear()
        case Model():
            value.part = value.extra = 99
        case pd.DataFrame():
            value.loc[0, "n"] = value["added"] = 99
        case np.ndarray() | pd.Series():
            value[0] = 99


@pytest.mark.parametrize("seed", range(5))
def test_a_copy_is_equal_and_shares_nothing_that_can_change(seed):
    chance = random.Random(seed)
    for _ in range(30):
        value = made_up(chance)
        expected = picture(value)

        def vandal(ctx):
            for mine in (ctx.input, ctx["first"], ctx.config["value"]):
                spoil(mine)

        flow = Flow(config={"value": value})
        flow.step(lambda ctx: ctx.input, name="first")
        flow.step(vandal)
        ctx = flow.run(value)
        assert [picture(one) for one in (value, ctx.input, ctx["first"], ctx.config["value"])] == [expected] * 4


def test_plain_data_is_copied_at_any_depth():
    innermost = value = []
    for _ in range(3000):
        value = {"next": value}
    copied = FlowContext(value).input
    for _ in range(3000):
        copied = copied["next"]
    assert copied == [] and copied is not innermost


@pytest.mark.parametrize("collecting", [True, False])
def test_a_copy_leaves_the_garbage_collector_as_it_was_even_if_it_fails(collecting):
    class Uncopyable(list):
        def __copy__(self):
            raise OSError

    if not collecting:
        gc.disable()
    try:
        assert FlowContext([[1]]).input == [[1]]
        with pytest.raises(OSError):
            FlowContext([Uncopyable()])
        assert gc.isenabled() == collecting
    finally:
        gc.enable()


def test_a_step_keeps_its_own_copy_between_reads():
    def grow(ctx):
        ctx["first"].append(2)
        return ctx["first"]

    flow = Flow()
    flow.step(lambda ctx: [1], name="first")
    flow.step(grow)
    for _ in range(3):
        assert dict(flow.run().results) == {"first": [1], "grow": [1, 2]}


def test_a_result_does_not_change_with_the_variable_that_it_came_from():
    basket = ["watch"]
    flow = Flow()
    flow.step(lambda ctx: basket, name="first")
    flow.step(lambda ctx: basket.append("strap"), name="second")
    assert flow.run()["first"] == ["watch"]


def test_other_objects_are_shared_also_inside_data():
    connection = sqlite3.connect(":memory:")
    ctx = FlowContext(connection, {"a": {"box": Box([connection])}})
    assert ctx.input is connection is ctx["a"]["box"].part[0]
    connection.close()


def test_data_that_holds_itself_keeps_its_shape():
    loop = []
    loop.append(loop)
    mine = FlowContext({"a": loop, "b": loop}).input
    assert mine["a"] is mine["b"] is mine["a"][0] is not loop


@pytest.mark.parametrize("seed", range(3))
def test_each_item_gets_an_equal_copy_that_shares_nothing(seed):
    chance = random.Random(seed)

    def vandal(ctx):
        seen = picture(ctx.input)
        spoil(ctx.input)
        return repr(seen)

    flow = Flow()
    flow.step(vandal, each=lambda ctx: range(3))
    for _ in range(20):
        value = [made_up(chance), {"more": made_up(chance)}]
        assert flow.run(value).result == [repr(picture(value))] * 3


def test_an_items_copy_keeps_the_shape_of_data_that_holds_a_part_twice():
    def look(ctx):
        mine = ctx.input
        return mine["a"] is mine["a"][0] is mine["box"].part is not loop

    loop = []
    loop.append(loop)
    flow = Flow()
    flow.step(look, each=lambda ctx: range(2))
    assert flow.run({"a": loop, "box": Box(loop)}).result == [True, True]


@pytest.mark.parametrize("seed", range(3))
def test_an_item_and_a_step_read_the_same_value_for_any_kind_of_data(seed):
    chance = random.Random(seed)
    flow = Flow()
    flow.step(lambda ctx: repr(generated.picture(ctx.input)), name="alone")
    flow.step(lambda ctx: repr(generated.picture(ctx.input)), name="items", each=lambda ctx: range(2))
    for _ in range(40):
        ctx = flow.run(generated.made(generated.recipe(chance)))
        assert ctx["items"] == [ctx["alone"]] * 2


def test_an_items_change_to_a_models_hidden_state_reaches_no_other_item():
    class Order(BaseModel, extra="allow"):
        total: int = 0
        _seen: list = []

    def change(ctx):
        order = ctx.input
        before = sorted(order.model_fields_set), dict(order.model_extra), list(order._seen), order.total
        order.total = order.added = 1
        order._seen.append(ctx.item)
        return before

    flow = Flow()
    flow.step(change, each=lambda ctx: range(3))
    assert flow.run(Order()).result == [([], {}, [], 0)] * 3


def test_an_items_copy_keeps_the_shape_of_records_that_hold_each_other():
    def look(ctx):
        mine, (again,) = ctx.input
        return mine is again is mine.part.part[0] is not model

    model = Model(part=None)
    model.part = Box([model])
    flow = Flow()
    flow.step(look, each=lambda ctx: range(2))
    assert flow.run([model, (model,)]).result == [True, True]


def test_a_class_with_a_copy_method_makes_each_items_copy():
    @dataclass
    class Guarded:
        lock: Any = field(default_factory=threading.Lock)

        def __copy__(self):
            return Guarded()

    flow = Flow()
    flow.step(lambda ctx: ctx.input.lock.acquire(blocking=False), name="locked", each=lambda ctx: range(3))
    assert flow.run(Guarded()).result == [True] * 3


@pytest.mark.parametrize("cache", [False, True])
@pytest.mark.parametrize("size", [3, 100, 400])
def test_a_list_is_plain_and_the_readers_own_at_any_size(size, cache):
    def pop(ctx):
        smallest = heapq.heappop(ctx["heap"])  # which goes round a subclass's methods
        smallest.append("mine")
        ctx["heap"].sort(reverse=True)
        return type(ctx["heap"]), smallest, ctx["heap"][0]

    flow = Flow(recording="calls.db")
    flow.step(lambda ctx: [[number] for number in range(size)], name="heap", cache=cache)
    flow.step(pop, name="items", each=lambda ctx: range(size))
    flow.step(pop, name="alone")
    for _ in range(2):
        ctx, expected = flow.run(), (list, [0, "mine"], [size - 1])
        assert (ctx["items"], ctx["alone"]) == ([expected] * size, expected)
        assert ctx["heap"] == [[number] for number in range(size)]


@pytest.mark.parametrize("size", [3, 3000])
def test_an_array_that_all_rows_share_is_read_only_at_any_size(size):
    flow = Flow()
    flow.step(lambda ctx: np.zeros(size), name="index", cache=True)
    flow.step(lambda ctx: ctx["index"][:2], name="part")
    ctx = flow.run()
    with pytest.raises(ValueError, match="read-only"):
        ctx["index"][0] = 1
    with pytest.raises(ValueError, match="WRITEABLE"):
        ctx["index"].setflags(write=True)
    assert ctx["part"].flags.writeable
