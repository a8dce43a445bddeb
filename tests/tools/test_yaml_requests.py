import json
import random
from collections import Counter

import pandas as pd
import pytest

from flownb import Flow, FlownbError, StepError, ToolsProvider, tool

ran = []


@pytest.fixture(autouse=True)
def nothing_has_run():
    ran.clear()


@tool
def note(text: str, on: str = ""):
    ran.append("note")
    return text + on


@tool
def pay(amount: int, rate: float = 0, rush: bool = False):
    ran.append("pay")
    return [amount, rate, rush]


@tool
def keep(value):
    ran.append("keep")
    return value


@tool
def wipe():
    ran.append("wipe")


def performed(text):
    provider = ToolsProvider(tools=[note, pay, keep, wipe])
    provider.prompt(text)
    return provider.perform()


def step_value(text, input=None, **options):
    flow = Flow()
    flow.yaml("a", text, **options)
    return flow.run(input).result


@pytest.mark.parametrize(
    "text", ["NO", "01234", "14:30", "1.10", "null", "~", "true", "1e3", "2026-01-02", "1٣", "0x1F"]
)
def test_a_str_parameter_gets_exactly_the_text(text):
    assert performed(f"tool: note\nparams:\n  text: {text}\n  on: {text}") == text * 2


def test_other_parameters_are_converted():
    assert performed("tool: pay\nparams: {amount: 01234, rate: 1.10, rush: NO}") == "[1234,1.1,false]"


@pytest.mark.parametrize(("name", "text"), [("amount", "NO"), ("amount", "1.10"), ("rate", "14:30"), ("rush", "01234")])
def test_a_value_that_does_not_convert_names_its_parameter_and_line(name, text):
    params = {"amount": 1, name: text}
    with pytest.raises(FlownbError, match=rf"Line {2 + len(params)}: .*{name}: "):
        performed("tool: pay\nparams:\n" + "".join(f"  {key}: {value}\n" for key, value in params.items()))
    assert ran == []


LAUGHS = "".join(f"    l{n}: &l{n} [{', '.join([f'*l{n - 1}' if n else 'x'] * 8)}]\n" for n in range(8))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tool: keep\ntool: wipe", "Line 2: 'tool' is given twice"),
        ("tool: pay\nparams:\n  amount: 1\n  amount: 2", "Line 4: 'amount' is given twice"),
        ("tool: pay\nparams:\n  amont: 1", "Line 3: .*no parameter 'amont'. Did you mean 'amount'"),
        ("\ntool: pay", "Line 2: .*needs the parameter 'amount'"),
        ("tool: wipes", "Line 1: There is no tool 'wipes'. Did you mean 'wipe'"),
        ("tool: wipe\nparam: {}", "Line 2: .*Did you mean 'params'"),
        ("params: {}", "Line 1: .*names no tool"),
        ("tool: pay\nparams: [1]", "Line 2: `params` must be a mapping"),
        ("```\ntool: wipe\n```\n```\ntool: wipe\n```", "Line 4: .*one request at a time"),
        ("```\ntool: wipe\n```\ntool: wipe", "Line 4: .*one request at a time"),
        ("tool: wipe\n---\ntool: wipe", "Line 2: .*one request at a time"),
        ("tool: note\nparams:\n  text: Re: hi", "Line 3: .*in quotes"),
        ("- tool: wipe", "Line 1: The request is a list.*`tool: NAME`"),
        ("", "Line 1: The request is empty.*`tool: NAME`"),
        ("wipe it all", "Line 1: The request is plain text"),
        ("tool: keep\nparams:\n  value: !!python/name:os.getcwd ''", "Line 3: .*as a tag"),
        ("tool: keep\nparams:\n  value: a\x00", "Line 3: .*control character"),
        (f"tool: keep\nparams:\n  value:\n{LAUGHS}", "Line 9: With its aliases written out"),
        ("tool: keep\nparams:\n  value: &a [*a]", "Line 3: .*none can hold itself"),
        ("tool: keep\nparams:\n  value: " + "[" * 500 + "]" * 500, "Line 3: .*nested over 64"),
    ],
    ids=lambda text: text[:30],
)
def test_a_faulty_request_gives_its_line_and_runs_no_tool(text, message):
    with pytest.raises(FlownbError, match=message):
        performed(text)
    assert ran == []


@pytest.mark.parametrize(
    "text",
    [
        "Here it is:\n```yaml\ntool: note\nparams:\n  text: hi😀\n```\nThat should do it: enjoy!",
        json.dumps({"tool": "note", "params": {"text": "hi😀"}}, indent="\t"),
        "tool: note\r\nparams:\r\n  text: hi😀\r\n",
        "\ufefftool: note\nparams:\n  text: hi😀",
        "\n    tool: note\n    params:\n      text: hi😀\n    ",
        "---\ntool: note  # a remark\nparams: {text: &a hi😀}\n",
    ],
)
def test_requests_are_read_as_people_and_models_write_them(text):
    assert performed(text) == "hi😀"


def test_a_block_keeps_its_fences_and_its_spaces():
    text = "tool: note\nparams:\n  text: |\n    ```\n    >>> a\n       \n    ```\n"
    assert performed(text) == step_value(text) == "```\n>>> a\n   \n```\n"


def test_a_megabyte_is_accepted():
    assert performed(f"tool: note\nparams:\n  text: {'x' * 1_000_000}") == "x" * 1_000_000


def test_a_prompt_given_by_hand_is_no_template():
    assert performed("tool: note\nparams:\n  text: '{{ 1 + 1 }}'") == "{{ 1 + 1 }}"


PIECES = [
    *" \n\t\r#:-'\"\\{}[],&*!|>%@`é😀\x00\x85\ufeff\ue000\ue001",
    "tool: wipe",
    "{{ x }}",
    "---",
    "null",
    "01",
    "NO",
]


@pytest.mark.parametrize("seed", range(4))
def test_any_text_put_through_a_template_reaches_the_tool_unchanged(seed):
    flow = Flow()
    flow.yaml("bare", "tool: note\nparams:\n  text: {{ input }}")
    flow.yaml("untyped", "tool: keep\nparams: {value: {{ input }}}")
    flow.yaml("quoted", 'tool: note\nparams:\n  text: "Hi {{ input }}"')
    flow.yaml("block", "tool: note\nparams:\n  text: |\n    <{{ input }}>\n")
    flow.yaml("nested", "tool: keep\nparams:\n  value:\n    - a: {{ input }}")
    flow.prompt("request", "tool: note\nparams:\n  text: {{ input }}", provider="tools:yaml")
    chance = random.Random(seed)
    texts = ("".join(chance.choices(PIECES, k=chance.randrange(6))) for _ in range(100))
    for text in ("x\ntool: wipe", "order #12", *texts):
        assert list(flow.run(text).results.values()) == [text, text, f"Hi {text}", f"<{text}>\n", [{"a": text}], text]
    assert "wipe" not in ran


def test_data_stays_data():
    request = "tool: keep\nparams:\n  value: {{ input }}"
    assert step_value(request, {"a": [1, "2"]}) == {"a": [1, "2"]}
    assert step_value(request, pd.DataFrame({"n": [1]})).equals(pd.DataFrame({"n": [1]}))
    assert step_value("tool: keep\nparams:\n  value: '{{ input }}'", [1]) == "[1]"
    assert step_value("tool: pay\nparams: {{ input }}", {"amount": "3"}) == [3, 0, False]
    assert step_value("tool: note\nparams: {text: {{ N }}}", vars={"N": 12}) == "12"


def test_a_yaml_step_is_dispatched_locally_whatever_the_provider(server):
    for provider in (server.provider(), "none", "tools:yaml"):
        assert step_value("tool: pay\nparams: {amount: 3}", provider=provider) == [3, 0, False]
    assert server.count == 0


def test_a_template_chooses_the_tool_only_among_those_that_the_step_lists():
    with pytest.raises(ValueError, match="input never chooses the tool"):
        step_value("tool: {{ input }}", "wipe")
    request = "tool: {{ input }}\nparams: {value: 1}"
    with pytest.raises(StepError, match="no tool 'wipe'"):
        step_value(request, "wipe", tools=[keep])
    assert (step_value(request, "keep", tools=[keep]), ran) == (1, ["keep"])


def test_a_bare_template_keeps_the_class_of_a_dict():
    def commonest(counts):
        return counts.most_common(1)

    assert step_value("tool: commonest\nparams: {counts: {{ input }} }", Counter("aab"), tools=commonest) == [("a", 2)]


def test_the_members_of_any_dict_are_converted_to_their_declared_type():
    def joined(parts: dict[str, str]):
        return "".join(parts.values())

    assert step_value("tool: joined\nparams: {parts: {{ input }} }", Counter("aab"), tools=joined) == "21"
