"""Vectors are recorded text by text, as compact numbers."""

import json
import math
import struct
import threading
from pathlib import Path

import pytest

from flownb import Flow, NotRecorded, Recording
from flownb.cli import main
from flownb.core.errors import RecordingError
from tests.support.server import status

TEXTS = [f"chunk number {n}" for n in range(50)]


@pytest.fixture
def flow(server):
    flow = Flow("index", provider=server.provider(price=(1, 0)), recording="calls.jsonl")
    flow.step(lambda ctx: ctx.llm.embed(ctx.input), name="vectors")
    return flow


def test_only_the_new_texts_are_paid_for(flow, server):
    first = flow.run(TEXTS)
    edited = ["edited", *reversed(TEXTS[1:]), "edited"]
    assert flow.estimate([edited]).new_calls == 1
    second = flow.run(edited)
    assert [request.body["input"] for request in server.requests] == [TEXTS, ["edited"]]
    assert second.result[1:-1] == first.result[:0:-1] and second.result == flow.run(edited, recording=False).result
    assert second.calls()[0].tokens == 1
    [paid], [replayed] = first.calls(), flow.run(TEXTS).calls()
    assert (replayed.replayed, replayed.cost, replayed.tokens, replayed.price) == (True, 0, 150, paid.cost)


@pytest.mark.parametrize("cause", ["service", "budget"])
def test_a_long_list_that_fails_partway_keeps_and_counts_what_was_paid_for(flow, server, cause):
    texts = [f"text {n}" for n in range(4100)]
    if cause == "service":
        server.answer = lambda request: status(401) if "text 4099" in request.body["input"] else ""
    first = flow.map([texts], budget=0.005 if cause == "budget" else None)
    assert (first[0].has("vectors"), first.usage.tokens, first.usage.cost) == (False, 8192, pytest.approx(0.008192))
    server.answer, earlier = "", server.count
    second = flow.run(texts)
    assert [request.body["input"] for request in server.requests[earlier:]] == [texts[4096:]]
    whole = flow.run(texts, recording=Recording("calls.jsonl", mode="fresh"))
    assert second.result == whole.result and whole.calls()[0].cost == pytest.approx(0.0082)


@pytest.mark.parametrize("recording", ["calls.db", False])
def test_rows_that_ask_at_once_pay_once_for_the_texts_that_they_share(server, recording):
    all_ready = threading.Barrier(8)

    def vectors(ctx):
        all_ready.wait()
        return ctx.llm.embed([ctx.input, *TEXTS])

    flow = Flow(provider=server.provider())
    flow.step(vectors)
    batch = flow.map(list("abcdefgh"), recording=recording)
    assert sorted(text for request in server.requests for text in request.body["input"]) == sorted(
        [*"abcdefgh", *TEXTS]
    )
    assert all(row.result[1:] == batch[0].result[1:] for row in batch)


def test_the_modes_hold_for_each_text(flow, server):
    flow.run(TEXTS)
    assert len(flow.run(TEXTS[:2], recording=Recording("calls.jsonl", mode="replay")).result) == 2
    with pytest.raises(NotRecorded):
        flow.run([*TEXTS, "new"], recording=Recording("calls.jsonl", mode="replay"))
    flow.map([TEXTS[:2], TEXTS[1:3]], recording=Recording("calls.jsonl", mode="fresh"), concurrency=1)
    assert [request.body["input"] for request in server.requests[1:]] == [TEXTS[:2], TEXTS[2:3]]


@pytest.mark.parametrize(
    ("number", "width"), [(struct.unpack("f", b"0123")[0], 4), (0.1, 8), (1e300, 8), (math.inf, 4)]
)
def test_numbers_come_back_exactly_from_few_bytes(number, width):
    class Model:
        recording_key = "model"

        def embed(self, texts):
            return [[number] * 3000 for _ in texts]

    flow = Flow(recording="calls.jsonl")
    flow.step(lambda ctx: ctx.llm.embed(["text"], model=Model()), name="vectors")
    assert flow.run().result == flow.run().result == [[number] * 3000]
    assert 0 < Path("calls.jsonl").stat().st_size - 4000 * width < 400


def test_a_record_that_is_no_vector_is_named(flow):
    flow.run(["text"])
    header, record = map(json.loads, Path("calls.jsonl").read_text().splitlines())
    record["answer"]["vector"] = "?"
    Path("calls.jsonl").write_text(f"{json.dumps(header)}\n{json.dumps(record)}\n")
    with pytest.raises(RecordingError, match="is not a vector"):
        flow.run(["text"])


def test_the_command_shows_and_prunes_them(flow, capsys):
    flow.run(TEXTS)
    main(["recording", "show", "calls.jsonl"])
    assert "0 calls, 50 vectors, 0 effects" in capsys.readouterr().out
    main(["recording", "prune", "calls.jsonl", "--older-than", "0d"])
    assert "Deleted 0 calls, 50 vectors" in capsys.readouterr().out


def test_the_first_version_replays():
    flow = Flow(recording=Recording(Path(__file__).parent / "version1" / "vectors.jsonl", mode="replay"))
    model = type("Model", (), {"recording_key": "model"})()
    flow.step(lambda ctx: ctx.llm.embed(["wide", "narrow"], model=model), name="vectors")
    assert flow.run().result == [[0.1, 3.0], [0.5, -2.0]]
