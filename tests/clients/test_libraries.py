"""Real libraries, pasted into a step as their own manuals write them: every request is a call, and is paid for once.

They run in one kernel of the environment that `make clients` installs, since some take seconds to import. To add a
library, add it to LIBRARIES, and to the group `clients` in pyproject.toml.
"""

import os
import re
import subprocess
from dataclasses import dataclass

import pytest

from tests.support.notebook import new_kernel
from tests.support.real import TOOLS, require
from tests.support.server import KEY, Server, echo, tool_call
from tests.support.vendors import environment

PYTHON = TOOLS / "clients/bin/python"

# No telemetry, and nothing fetched. LiteLLM points tiktoken at files of its own, and no other form here counts tokens.
OFFLINE = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",  # DSPy reads this too
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
    "LITELLM_MODE": "PRODUCTION",  # or it loads the nearest .env file
    "LANGSMITH_TRACING_V2": "false",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
}

# A request that is refused reaches no server, so a library's attempts are counted where flownb catches them.
WATCH = """
import sys

from flownb.clients.exchange import Exchange

outside, attempts = [], []

def keep_to_loopback(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] not in ("127.0.0.1", b"127.0.0.1"):
        outside.append(arguments[0])
        raise OSError(f"This test must not reach {arguments[0]}.")

def counted(exchange, *arguments, run=Exchange.run):
    attempts.append(exchange)
    return run(exchange, *arguments)

sys.addaudithook(keep_to_loopback)
Exchange.run = counted
"""

SHARED = """
# Chat Completions reports the tokens of a stream only if asked to.
USAGE = {"stream_options": {"include_usage": True}}

def said(text):
    return [{"role": "user", "content": text}]

def text_of(chunks):
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)

async def listed(stream):
    return [item async for item in stream]
"""


@dataclass
class Library:
    """A cell that sets it up, and the code of a step for each form. A step gives an answer that holds its input."""

    setup: str
    forms: dict
    requests: int = 1  # for each run of a step


LIBRARIES = {
    "openai": Library(
        """
from openai import AsyncOpenAI, OpenAI

gpt, async_gpt = OpenAI(), AsyncOpenAI()

def chat(text, **options):
    return {"model": "gpt-4o-mini", "messages": said(text), **options}
""",
        {
            "sync": "gpt.chat.completions.create(**chat(ctx.input)).choices[0].message.content",
            "async": "(await async_gpt.chat.completions.create(**chat(ctx.input))).choices[0].message.content",
            "stream": "text_of(gpt.chat.completions.create(**chat(ctx.input, stream=True, **USAGE)))",
            "async_stream": """
text_of(await listed(await async_gpt.chat.completions.create(**chat(ctx.input, stream=True, **USAGE))))""",
            "responses": "gpt.responses.create(model='gpt-4o-mini', input=said(ctx.input)).output_text",
        },
    ),
    "anthropic": Library(
        """
from anthropic import Anthropic, AsyncAnthropic

claude, async_claude = Anthropic(), AsyncAnthropic()

def message(text):
    return {"model": "claude-haiku-4-5", "max_tokens": 100, "messages": said([{"type": "text", "text": text}])}
""",
        {
            "sync": "claude.messages.create(**message(ctx.input)).content[0].text",
            "async": "(await async_claude.messages.create(**message(ctx.input))).content[0].text",
            "stream": """
with claude.messages.stream(**message(ctx.input)) as stream:
    text = "".join(stream.text_stream)
text""",
            "async_stream": """
async with async_claude.messages.stream(**message(ctx.input)) as stream:
    text = "".join(await listed(stream.text_stream))
text""",
        },
    ),
    "genai": Library(
        """
import httpx
from google import genai

# Where aiohttp is installed, as it is here, the async client would use that.
gemini = genai.Client(http_options={"httpx_async_client": httpx.AsyncClient()})
FLASH = "gemini-2.5-flash"
""",
        {
            "sync": "gemini.models.generate_content(model=FLASH, contents=ctx.input).text",
            "async": "(await gemini.aio.models.generate_content(model=FLASH, contents=ctx.input)).text",
            "stream": """
"".join(chunk.text or "" for chunk in gemini.models.generate_content_stream(model=FLASH, contents=ctx.input))""",
            "async_stream": """
stream = await gemini.aio.models.generate_content_stream(model=FLASH, contents=ctx.input)
"".join(chunk.text or "" for chunk in await listed(stream))""",
        },
    ),
    "langchain": Library(
        """
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_openai import ChatOpenAI

chat_model = ChatOpenAI(model="gpt-4o-mini", stream_usage=True)
chain = ChatPromptTemplate([("user", "{text}")]) | chat_model | StrOutputParser()
""",
        {
            "sync": "str(chain.invoke({'text': ctx.input}))",
            "async": "str(await chain.ainvoke({'text': ctx.input}))",
            "stream": "''.join(chain.stream({'text': ctx.input}))",
            "async_stream": "''.join(await listed(chain.astream({'text': ctx.input})))",
        },
    ),
    "instructor": Library(
        """
import instructor
from pydantic import BaseModel

class Note(BaseModel):
    text: str

extractor = instructor.from_provider("openai/gpt-4o-mini")
async_extractor = instructor.from_provider("openai/gpt-4o-mini", async_client=True)
""",
        {
            "sync": "extractor.create(response_model=Note, messages=said(ctx.input)).text",
            "async": "(await async_extractor.create(response_model=Note, messages=said(ctx.input))).text",
            "stream": "list(extractor.create_partial(Note, said(ctx.input), **USAGE))[-1].text",
            "async_stream": """
(await listed(async_extractor.create_partial(Note, said(ctx.input), **USAGE)))[-1].text""",
        },
    ),
    "pydantic_ai": Library(
        """
from concurrent.futures import ThreadPoolExecutor

from pydantic_ai import Agent

def look_up(text: str) -> str:
    return f"found {text}"

agent = Agent("openai:gpt-4o-mini", tools=[look_up])
""",
        {
            # `run_sync` needs a thread with no event loop, and an agent's connections cannot pass between such threads.
            "sync": """
with ThreadPoolExecutor(1) as pool:
    result = pool.submit(Agent("openai:gpt-4o-mini", tools=[look_up]).run_sync, ctx.input).result()
result.output""",
            "async": "(await agent.run(ctx.input)).output",
            "async_stream": """
async with agent.run_stream(ctx.input) as result:
    text = await result.get_output()
text""",
        },
        requests=2,
    ),
    "litellm": Library(
        "import litellm",
        {
            "sync": "litellm.completion('gpt-4o-mini', said(ctx.input)).choices[0].message.content",
            "async": "(await litellm.acompletion('gpt-4o-mini', said(ctx.input))).choices[0].message.content",
            "stream": "text_of(litellm.completion('gpt-4o-mini', said(ctx.input), stream=True, **USAGE))",
            "async_stream": """
text_of(await listed(await litellm.acompletion('gpt-4o-mini', said(ctx.input), stream=True, **USAGE)))""",
            # For other vendors it uses no SDK.
            "anthropic": "litellm.completion('anthropic/claude-haiku-4-5', said(ctx.input)).choices[0].message.content",
            "async_anthropic": """
(await litellm.acompletion('anthropic/claude-haiku-4-5', said(ctx.input))).choices[0].message.content""",
        },
    ),
    "dspy": Library(
        """
import dspy

predict = dspy.Predict("question -> answer")
predict.set_lm(dspy.LM("openai/gpt-4o-mini", cache=False))
""",
        {
            "sync": "predict(question=ctx.input).answer",
            "async": "(await predict.acall(question=ctx.input)).answer",
            "async_stream": "(await listed(dspy.streamify(predict)(question=ctx.input)))[-1].answer",
        },
    ),
}
STEPS = {
    f"{name}_{form}": (library, code) for name, library in LIBRARIES.items() for form, code in library.forms.items()
}


def answer(request):
    """Calls a tool if one is on offer, and answers in DSPy's format if asked to."""
    if request.tool_results:
        return request.tool_results[-1]
    if request.tools:
        return tool_call(next(iter(request.tools)), text=request.prompt)
    if question := re.search(r"<question>\s*(.*)", request.prompt):
        return {"answer": question[1]} if request.schema else f"<answer>\n{question[1]}\n</answer>"
    return echo(request)


@pytest.fixture(scope="module")
def service():
    with Server(answer=answer) as server:
        yield server


@pytest.fixture(scope="module")
def settings(service, tmp_path_factory):
    return environment(service.url, KEY) | OFFLINE | {"DSPY_CACHEDIR": str(tmp_path_factory.mktemp("dspy"))}


@pytest.fixture(scope="module")
def kernel(settings, tmp_path_factory):
    require((TOOLS / "clients/.installed").exists(), "This test needs the client libraries: run `make clients`.")
    options = {"env": os.environ | settings, "cwd": tmp_path_factory.mktemp("libraries")}
    with new_kernel(PYTHON, **options) as kernel:
        kernel.run(WATCH, SHARED)
        yield kernel
        assert kernel.value("outside") == []


def cell(step):
    return f"%%flowstep {step}\n{STEPS[step][1].strip()}"


@pytest.mark.parametrize("step", STEPS)
def test_each_request_is_a_call_that_is_estimated_replayed_and_budgeted(step, kernel, service):
    library = STEPS[step][0]
    text, before, calls = f"Ask {step}", service.count, f"ctx.calls({step!r})"

    kernel.run(library.setup, f"%flow use {step}_flow\n%flow input {text!r}", cell(step))
    result = kernel.value(f"ctx[{step!r}]")
    assert text in result
    assert kernel.notes == {} or library is LIBRARIES["litellm"]  # whose compiled code may read files unheard
    assert service.count - before == library.requests
    assert kernel.value(f"[call.replayed for call in {calls}]") == [False] * library.requests
    assert kernel.value(f"all(call.cost > 0 and {text!r} in str(call.request.messages) for call in {calls})")

    before = service.count
    kernel.run(cell(step))
    assert kernel.value(f"ctx[{step!r}]") == result
    assert kernel.value(f"[call.replayed for call in {calls}]") == [True] * library.requests

    kernel.run(f"rows = {[text, f'{text} again', f'{text} once more']}", f"estimate = {step}_flow.estimate(rows)")
    assert kernel.value("(estimate.new_calls, estimate.replayed)") == (2 * library.requests, library.requests)

    kernel.run("%flow budget 0", "%flow input 'Too dear'", "attempts.clear()")
    stopped = kernel.execute(cell(step), None, [])
    kernel.run("%flow budget off")
    assert (stopped.error, kernel.value("len(attempts)")) == ("BudgetExceeded", 1)
    assert service.count == before

    kernel.run(f"batch = {step}_flow.map(rows)")
    assert kernel.value("batch.frame.flow_error.dropna().tolist()") == []
    assert kernel.value(f"all(row in result for row, result in zip(rows, batch.frame[{step!r}]))")
    assert service.count - before == kernel.value("batch.usage.calls") == 2 * library.requests


def test_an_estimate_refuses_a_library_that_has_chosen_aiohttp(kernel, service):
    step = "(await plain.aio.models.generate_content(model=FLASH, contents=ctx.input)).text"
    kernel.run(LIBRARIES["genai"].setup, "plain = genai.Client()", "%flow use unfollowed\n%flow input 'Hello'")
    kernel.run(f"%%flowstep said_by_gemini\n{step}")
    before = service.count
    assert "through aiohttp" in kernel.fails("unfollowed.estimate(['Hello again'])").message
    assert service.count == before


def test_the_exported_tests_pass_and_send_nothing(kernel, service, settings, tmp_path):
    kernel.run(*(library.setup for library in LIBRARIES.values()), "%flow use everything\n%flow input 'Export this'")
    kernel.run(*map(cell, STEPS))
    before = service.count

    said = kernel.run(f"%flow export {tmp_path}/everything.py --tests").text
    assert f"{sum(library.requests for library, _ in STEPS.values())} calls replayed" in said
    assert "Needs beside it" not in said
    keyless = {name: value for name, value in (os.environ | settings).items() if not name.endswith("_KEY")}
    tests = subprocess.run([PYTHON, "-m", "pytest", "-q"], env=keyless, capture_output=True, text=True)
    assert tests.returncode == 0, tests.stdout
    assert service.count == before
