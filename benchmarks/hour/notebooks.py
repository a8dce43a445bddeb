"""One ticket flow, as the cells of each tool: clean the text, ask for a label, parse it, and ask for a reply.

The last cell runs the flow over `tickets`, and leaves in `results` each one's category and reply, or None.
"""

from benchmarks.hour.edits import TICKETS, Version

_ASK = """
import openai

_client = openai.OpenAI()

def _ask(model, prompt):
    messages = [{"role": "user", "content": prompt}]
    return _client.chat.completions.create(model=model, messages=messages).choices[0].message.content
"""
_REPLY = "Reply to this {category} ticket: {cleaned}"
_EACH_TICKET = """
def attempt(ticket):
    try:
        return handle(ticket)
    except openai.APIError:
        return None

results = [attempt(ticket) for ticket in tickets]
"""


def uncached(version: Version) -> list[str]:
    handle = f"""
def handle(ticket):
    cleaned = _clean(ticket)
    label = _ask({version.model!r}, f"{version.prompt} {{cleaned}}")
    category = {version.parse}
    return category, _ask({version.model!r}, f"{_REPLY}")
"""
    return [_ASK, _helper(version), handle, _EACH_TICKET]


def flownb(version: Version) -> list[str]:
    results = """
frame = support.map(tickets).frame
results = [(row.category, row.reply) if ok else None for row, ok in zip(frame.itertuples(), frame.flow_error.isna())]
"""
    return [
        f"%load_ext flownb\n%flow use support\n%flow input {TICKETS[0]!r}",
        f"%flow provider openai:{version.model}",
        _helper(version),
        "%%flowstep cleaned\n_clean(ctx.input)",
        f"%%flowstep label --prompt\n{version.prompt} {{{{ cleaned }}}}",
        f"%%flowstep category\nlabel = ctx['label']\n{version.parse}",
        "%%flowstep reply --prompt\nReply to this {{ category }} ticket: {{ cleaned }}",
        results,
    ]


def hamilton_plain(version: Version) -> list[str]:
    """`with_cache()` as it comes, which caches every node. The model is an input, so it is part of the key."""
    return _hamilton(version, "")


def hamilton_careful(version: Version) -> list[str]:
    """The node that calls the edited helper is always recomputed, which is the remedy that Hamilton's docs give."""
    return _hamilton(version, "recompute=['cleaned']")


def _hamilton(version: Version, options: str) -> list[str]:
    module = f"""%%cell_to_module support
{_ASK}
{_helper(version)}

def cleaned(ticket: str) -> str:
    return _clean(ticket)

def label(cleaned: str, model: str) -> str:
    return _ask(model, f"{version.prompt} {{cleaned}}")

def category(label: str) -> str:
    return {version.parse}

def reply(category: str, cleaned: str, model: str) -> str:
    return _ask(model, f"{_REPLY}")
"""
    run = f"""
dataflow = driver.Builder().with_modules(support).with_cache({options}).build()

def handle(ticket):
    found = dataflow.execute(["category", "reply"], inputs=dict(ticket=ticket, model={version.model!r}))
    return found["category"], found["reply"]
"""
    return ["%load_ext hamilton.plugins.jupyter_magic\nfrom hamilton import driver", module, run + _EACH_TICKET]


def langgraph_plain(version: Version) -> list[str]:
    """The two costly nodes have the default cache policy, whose key is the state. The model is in the state."""
    return _langgraph(version, "CachePolicy()", "CachePolicy()")


def langgraph_careful(version: Version) -> list[str]:
    """Each costly node has a `key_func` that gives the model and the very prompt that the node sends."""
    policy = "CachePolicy(key_func=lambda state: repr([state['model'], {}(state)]))"
    return _langgraph(version, policy.format("label_prompt"), policy.format("reply_prompt"))


def _langgraph(version: Version, label_policy: str, reply_policy: str) -> list[str]:
    setup = """
from typing import TypedDict

from langgraph.cache.sqlite import SqliteCache
from langgraph.graph import START, StateGraph
from langgraph.types import CachePolicy

State = TypedDict("State", dict.fromkeys(["ticket", "model", "cleaned", "label", "category", "reply"], str))
cache = SqliteCache(path="cache.db")
"""
    nodes = f"""
def label_prompt(state):
    return f"{version.prompt} {{state['cleaned']}}"

def reply_prompt(state):
    return "{_REPLY}".format(**state)

def clean(state):
    return dict(cleaned=_clean(state["ticket"]))

def classify(state):
    return dict(label=_ask(state["model"], label_prompt(state)))

def parse(state):
    label = state["label"]
    return dict(category={version.parse})

def answer(state):
    return dict(reply=_ask(state["model"], reply_prompt(state)))
"""
    run = f"""
graph = StateGraph(State).add_node(clean).add_node(parse)
graph.add_node(classify, cache_policy={label_policy})
graph.add_node(answer, cache_policy={reply_policy})
for edge in [(START, "clean"), ("clean", "classify"), ("classify", "parse"), ("parse", "answer")]:
    graph.add_edge(*edge)
states = [dict(ticket=ticket, model={version.model!r}) for ticket in tickets]
states = graph.compile(cache=cache).batch(states, dict(max_concurrency=16), return_exceptions=True)
results = [None if isinstance(state, Exception) else (state["category"], state["reply"]) for state in states]
"""
    return [setup, _ASK, _helper(version), nodes, run]


def _helper(version: Version) -> str:
    return f"def _clean(text):\n    return {version.helper}"
