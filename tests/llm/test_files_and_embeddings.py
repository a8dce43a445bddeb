import base64
import json
from io import BytesIO
from pathlib import Path

import pandas as pd
import pytest

from flownb import Flow, StepError, ToolsProvider, tool

PNG, PDF = b"\x89PNG\r\n\x1a\n" + bytes(600), b"%PDF-1.7\n"


def test_images_and_pdfs_are_sent_from_paths_and_bytes(server, provider):
    Path("scan.dat").write_bytes(PNG)
    flow = Flow(provider=provider)
    flow.prompt("read", "Read these", files=lambda ctx: [ctx.input, PDF])
    flow.run("scan.dat")
    sent = json.dumps(server.requests[0].body)
    assert f"data:image/png;base64,{base64.b64encode(PNG).decode()}" in sent
    assert f"data:application/pdf;base64,{base64.b64encode(PDF).decode()}" in sent


def test_a_file_is_keyed_by_its_content_and_not_stored(server, in_step):
    for name, content, paid in [("a.png", PNG, 1), ("b.png", PNG, 1), ("a.png", PNG + b"!", 2)]:
        Path(name).write_bytes(content)
        in_step(lambda llm, name=name: llm.ask("Read", files=Path(name)))
        assert server.count == paid
    assert base64.b64encode(PNG) not in Path("r.db").read_bytes()


@pytest.mark.parametrize(
    ("file", "message"),
    [("gone.png", "'gone.png' cannot be read"), (b"Dear Ada", "is not a PNG"), (3, "Give a path or bytes")],
)
def test_a_file_that_cannot_be_sent_is_named_before_any_call(server, in_step, file, message):
    with pytest.raises(StepError, match=message):
        in_step(lambda llm: llm.ask("Read", files=[file]))
    assert server.count == 0


def test_an_open_file_is_not_taken_for_a_list_of_its_lines(in_step):
    with pytest.raises(StepError, match="File 1 is a BytesIO"):
        in_step(lambda llm: llm.ask("Read", files=BytesIO(PNG)))


@pytest.mark.parametrize("cell", [None, float("nan"), pd.NA, "", [None]])
def test_a_row_with_an_empty_cell_for_its_file_fails(server, cell):
    prompt, python = Flow(provider=server.provider()), Flow(provider=server.provider())
    prompt.prompt("read", "Read it", files=lambda ctx: ctx.input["scan"])
    python.step(lambda ctx: ctx.llm.ask("Read it", files=ctx.input["scan"]), name="read")
    for flow in (prompt, python):
        empty, without = flow.map([{"scan": cell}, {"scan": []}])
        assert "File 1 is None or empty" in empty.error and without.result == "echo: Read it"
        assert not empty.calls()


def test_a_dry_run_shows_a_prompt_whose_file_a_model_would_have_named():
    flow = Flow(provider="none")
    flow.prompt("path", "Which file?")
    flow.prompt("read", "Read it", files=lambda ctx: ctx["path"])
    assert len(flow.run().calls("read")) == 1


def test_embeddings_are_recorded_like_any_call(server, in_step):
    first, again = (in_step(lambda llm: llm.embed(["a", "b"], model="small")) for _ in range(2))
    assert (first == again, len(first), first[0] != first[1]) == (True, 2, True)
    assert in_step(lambda llm: llm.embed([])) == []
    in_step(lambda llm: llm.embed(["a", "b"], model="large"))
    assert [request.model for request in server.requests] == ["small", "large"]


def test_any_object_with_embed_is_a_model(server, in_step):
    class Lengths:
        def embed(self, texts):
            return [[len(text)] for text in texts]

    assert (in_step(lambda llm: llm.embed(["a", "bb"], model=Lengths())), server.count) == ([[1.0], [2.0]], 0)


def test_one_text_must_come_in_a_list(in_step):
    with pytest.raises(StepError, match="takes a list of texts"):
        in_step(lambda llm: llm.embed("a"))


def test_offline_a_text_is_never_taken_for_a_request(in_step):
    def embed(llm):
        return llm.embed(["tool: vectors"])

    vectors = tool(lambda: [[1.0]], name="vectors")
    assert in_step(embed, provider="none") is None
    assert in_step(embed, provider=ToolsProvider(tools=vectors, stand_ins="a: {tool: vectors}")) == [[1.0]]
    with pytest.raises(StepError, match="no stand-in"):
        in_step(embed, provider=ToolsProvider(tools=vectors))
