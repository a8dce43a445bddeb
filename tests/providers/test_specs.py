"""The registry of specs, and what is particular to the families beside OpenAI's."""

import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest
from openai.types.shared import chat_model
from pydantic import BaseModel

from flownb import AccessError, Flow, FlowContext, StepError, VendorProvider
from flownb.providers.choice import resolve
from flownb.providers.specs import VENDORS, known_specs
from tests.support.real import ROOT
from tests.support.server import KEY, reply, status, tool_call

CLAUDE = "anthropic:claude-haiku-4-5"


def asking(provider, text="Hi", **options):
    flow = Flow(provider=provider, recording="calls.jsonl")
    flow.prompt("answer", text, **options)
    return flow


def python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_package_that_is_installed_later_adds_a_family(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="is not a provider"):
        Flow(provider="parrot:grey")
    (tmp_path / "parrots.py").write_text(
        "from flownb import Provider, Reply\n"
        "class Parrot(Provider):\n"
        "    def __init__(self, model): self.model = model\n"
        "    def complete(self, request): return Reply(f'{self.model} says ' + request.messages[-1]['content'])\n"
    )
    (package := tmp_path / "parrots-1.0.dist-info").mkdir()
    (package / "METADATA").write_text("Name: parrots\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text("[flownb.providers]\nparrot = parrots:Parrot\nlost = parrots:Lost\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert asking("parrot:grey:african").run().result == "grey:african says Hi"
    assert "parrot:" in known_specs()
    with pytest.raises(ValueError, match="'lost' cannot be loaded from parrots:Lost"):
        resolve("lost:one", {})


@pytest.mark.parametrize(
    ("slip", "meant"),
    [("antropic:x", "anthropic:x"), ("gemini:x", "google:x"), ("claude-opus-5", "anthropic:claude-opus-5")],
)
def test_a_slip_in_a_spec_gets_the_nearest(slip, meant):
    with pytest.raises(ValueError, match=f"Did you mean '{meant}'"):
        Flow(provider=slip)


def test_pydantic_ai_knows_every_vendor():
    from pydantic_ai.providers import infer_provider_class

    for vendor in VENDORS:
        try:
            assert isinstance(infer_provider_class(vendor), type)
        except ImportError:  # known, but its SDK is not installed
            continue


def test_without_the_extra_a_recording_replays_and_a_call_names_the_command(server):
    asking(CLAUDE, "{{ input }}").run("Hi")
    printed = python(
        "import sys; sys.modules['pydantic_ai'] = None\n"
        "from flownb import Flow, StepError\n"
        f"flow = Flow(provider={CLAUDE!r}, recording='calls.jsonl'); flow.prompt('answer', '{{{{ input }}}}')\n"
        "print(flow.run('Hi').result)\n"
        "try: flow.run('Something new')\n"
        "except StepError as error: print(error)"
    )
    assert printed.startswith("echo: Hi\n") and 'pip install "pydantic-ai-slim[anthropic]"' in printed


def test_a_missing_key_is_named_and_one_that_is_set_later_is_used(server, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    with pytest.raises(AccessError, match="ANTHROPIC_API_KEY"):
        asking(CLAUDE).run()
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    assert asking(CLAUDE).run().result == "echo: Hi"


@pytest.mark.parametrize("variable", ["ANTHROPIC_API_KEY", "GEMINI_API_KEY", "AWS_SECRET_ACCESS_KEY", "GROQ_API_KEY"])
def test_a_vendors_key_is_not_recorded(server, monkeypatch, variable):
    monkeypatch.setenv(variable, key := f"secret-of-{variable.lower()}")
    resolve("groq:llama", {})
    assert asking("openai:gpt-6-luna", f"My key is {key}").run().result == "echo: My key is [hidden]"
    assert key not in Path("calls.jsonl").read_text()


def test_a_vendors_params_are_sent_and_an_unknown_one_is_refused(server):
    asking(CLAUDE, params={"max_tokens": 50, "temperature": None, "anthropic_metadata": {"user_id": "7"}}).run()
    assert {"max_tokens": 50, "metadata": {"user_id": "7"}}.items() <= server.requests[0].body.items()
    with pytest.raises(StepError, match=r"no parameter 'max_token'\. Did you mean 'max_tokens'"):
        asking(CLAUDE, params={"max_token": 50}).run()


def test_a_vendors_provider_takes_a_price_and_params(server):
    provider = VendorProvider("anthropic:my-own", price=(1, 2), params={"max_tokens": 50})
    assert (asking(provider).run().calls()[0].cost, server.requests[0].body["max_tokens"]) == (20e-6, 50)
    with pytest.raises(ValueError, match="VENDOR:MODEL, not 'claude'"):
        VendorProvider("claude")


def test_a_vendor_that_refuses_a_schema_is_shown_it_in_the_prompt(server):
    class Order(BaseModel):
        qty: int

    server.answer = lambda request: status(400, "Schema is too complex.") if request.schema else {"qty": 2}
    assert FlowContext(provider=CLAUDE).llm.extract(Order, "Two.").qty == 2
    assert server.count == 2 and "qty" in server.requests[1].system


class Tally(BaseModel):
    counts: dict[str, int]


class Tree(BaseModel):
    branches: list["Tree"]


@pytest.mark.parametrize("value", [Tally(counts={"a": 1}), Tree(branches=[Tree(branches=[])])], ids=["dict", "tree"])
def test_a_type_that_anthropic_cannot_enforce_goes_into_the_prompt(server, value):
    server.say(value)
    assert FlowContext(provider=CLAUDE).llm.extract(type(value), "Fill it in.") == value
    ((field,), (sent,)) = type(value).model_fields, server.requests
    assert sent.schema is None and field in sent.system


def test_bedrock_without_credentials_stops_the_run(server, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(AccessError, match="Unable to locate credentials"):
        asking("bedrock:us.amazon.nova-micro-v1:0").run()


def test_a_vendor_that_speaks_openais_api_runs_tools(server, monkeypatch):
    def stock() -> int:
        """How many are in stock."""
        return 5

    monkeypatch.setenv("VLLM_BASE_URL", server.url)
    server.say(tool_call("stock"), lambda request: request.tool_results[0])
    assert asking("vllm:qwen3", tools=[stock]).run().result == "5"


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("", "http://127.0.0.1:11434"),
        ("0.0.0.0", "http://127.0.0.1:11434"),
        (":8080", "http://127.0.0.1:8080"),
        ("[::1]", "http://[::1]:11434"),
        ("::1", "http://[::1]:11434"),
        ("::", "http://[::1]:11434"),
        ("[::]:8080", "http://[::1]:8080"),
        ("http://::1", "http://[::1]"),
        (' "box:8080" ', "http://box:8080"),
        ("' box '", "http://box:11434"),
        ("box:80/ollama", "http://box:80/ollama"),
        ("https://box/v1/", "https://box"),
    ],
)
def test_ollama_is_where_its_own_variable_says(monkeypatch, host, url):
    """This sends no request."""
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert resolve("ollama:llama3.2", {}).price_listing == ("llama3.2", url)


def test_ollama_needs_no_key_and_is_never_sent_openais(server):
    asking("ollama:llama3.2").run()
    assert KEY not in str(server.requests[0].headers)


def test_an_export_keeps_the_variables_that_its_provider_reads_and_no_others(nb, server):
    nb.run(
        f"import os\nos.environ['OLLAMA_HOST'] = {server.url!r}\nos.environ['GOOGLE_CLOUD_PROJECT'] = 'mine'",
        "%flow provider ollama:llama3.2\n%flow input 'Hi'",
        "%%flowstep answer --prompt\n{{ input }}",
        "%flow export out.py",
    )
    assert re.findall(r"environ\[.(\w+)", Path("out.py").read_text()) == ["OLLAMA_HOST"]


def test_a_prompt_that_was_cut_in_silence_gets_a_note_also_when_replayed(server):
    server.answer = reply("A summary.", usage=(4096, 5))
    flow = asking("openai:llama3.2", "{{ input }}")
    notes = [flow.run("The cat sat. " * count).to_frame()["note"].iloc[0] for count in (1000, 3000, 3000)]
    assert ["read only 4,096 tokens" in note for note in notes] == [False, True, True]


def test_the_models_that_flownb_names_are_ones_that_openai_still_serves():
    retired = Path(chat_model.__file__).read_text().partition("Deprecated values")[2]
    served = {name for name in get_args(chat_model.ChatModel) if f'"{name}"' not in retired}
    places = ["README.md", "docs/**/*.md", "notebooks/*.ipynb", "flownb/**/*.py"]
    texts = (path.read_text() for place in places for path in ROOT.glob(place))
    named = {name for text in texts for name in re.findall(r"\bgpt-\d[\w.-]*\w|\bgpt-\d\b", text)}
    assert retired and named and named <= served
