"""The generated tests: each step alone on the notebook's results, then the whole flow. They use only public names."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from flownb.chat.script import lines_said
from flownb.core.system.secrets import names_a_secret
from flownb.core.trail import NOTHING, Entry
from flownb.export.refusal import ExportRefused
from flownb.export.writing.imports import ImportBlock
from flownb.export.writing.literals import Literals
from flownb.export.writing.module import Module
from flownb.export.writing.python_source import INDENT, WIDTH, bracketed, indented, quoted
from flownb.providers.openai.endpoint import OPENAI_URL, endpoint_at
from flownb.sources.records import BranchExample, NotebookSource
from flownb.values.text import NotData, unfit_part

LARGEST = 1_000_000  # characters of source for one result
PLACEHOLDER = "unused"  # for a key
CONVERSATION = "test_the_conversation"
# The environment variables from which SDKs make a request's address.
_ADDRESS = re.compile(r"(BASE_URL|API_BASE|OPENAI_ENDPOINT|API_VERSION)$")
# Names that the generated code uses, and that the flow's variable must not clash with.
_OWN_NAMES = ("os", "sys", "patch", "step", "pins", "engine", "turn", "first", "others", "message")

_SEARCH_PATH = """\
# pytest does not look for modules in this folder in every import mode.
sys.path.insert(0, str(Path(__file__).parent))"""
_SETUP = """\
def setup_module():
    OFFLINE.start(){built}


def teardown_module():
    OFFLINE.stop()"""
_RUN_ALONE = '''\
def run_alone(step):
    """Run one step on the notebook's results for the steps before it."""
    return {flow}.run_step(step, FlowContext(INPUT, RESULTS), recording=CALLS)'''
_AS_TEXT = '''\
def as_text(value):
    """A value in full, for tables and NaN, which `==` does not compare."""
    return FlowContext([value]).input_text'''

_PROMPT_OF = '''\
def prompt_of(ctx, step):
    """What a step first asked. An offline provider's answer does not depend on it."""
    contents = [message["content"] for message in ctx.calls(step)[0].request.messages]
    return [content for content in contents if isinstance(content, str)]'''


def files_of_tests(module: Path) -> tuple[Path, Path]:
    """The tests of a module, and the calls that they replay."""
    return module.with_name(f"test_{module.name}"), module.with_name(f"test_{module.stem}.jsonl")


def client_settings(variables_read: Iterable[str]) -> dict[str, str]:
    """The environment that the tests set for the steps' own clients.

    A client demands a key when it is created, and its address is part of each recorded call's key.
    """
    settings = {}
    for name in filter(str.isidentifier, variables_read):
        if names_a_secret(name):
            settings[name] = PLACEHOLDER
        elif _ADDRESS.search(name) and (value := os.environ.get(name)):
            settings[name] = endpoint_at(value).shown if value.startswith(("http://", "https://")) else value
    return settings


class TestsFile:
    """`kept` maps each step that keeps the notebook's value to the reason. `settings` come from `client_settings`."""

    def __init__(
        self, notebook: NotebookSource, module: Module, path: Path, kept: Mapping[str, str], settings: Mapping[str, str]
    ) -> None:
        self._settings = settings
        self._notebook, self._module, self._path, self._kept = notebook, module, path, kept
        self._entries = notebook.flow.entries
        self._cells = {step.name: step.cell for step in notebook.flow.steps}
        self._talks = any(entry.memory is not None for entry in self._entries)
        self._jumps = [entry for entry in self._entries if entry.goto is not None]
        # A large result that is the same for every input, an index say, is built again rather than written out.
        self._built = [
            entry.step for entry in self._entries if entry.shared and not (self._is_held(entry) or entry.reads_calls)
        ]
        # The step that each test is for.
        self._tested: dict[str, str] = {}

    def text(self, *, conversation: bool = True) -> str:
        path, variable = self._path, self._notebook.flow.variable
        home = f".{path.stem}" if path.with_name("__init__.py").exists() else path.stem
        imports = ImportBlock(path.parent)
        imports.own.add(path.stem)
        for module, name in (("os", None), ("sys", None), ("pathlib", "Path"), ("unittest.mock", "patch")):
            imports.add(module, name)
        self._literals = Literals(imports, self._notebook.namespace["__name__"], home)
        self._uncomparable = set(self._built)
        example = self._example()
        branches = list(map(self._values_of, self._notebook.branches))
        clashes = variable in self._literals.names or variable in _OWN_NAMES or variable.startswith("test")
        self._flow = f"{variable}_flow" if clashes else variable
        imports.add(home, variable, self._flow if self._flow != variable else None)
        tests = [test for entry in self._entries if (test := self._of_step(entry))]
        tests.append(self._of_flow())
        if self._talks and conversation:
            imports.add("flownb", "FlowEngine")
            tests.append(self._of_conversation())
        tests += map(self._of_branch, self._notebook.branches, branches)
        used = {"run_alone(": _RUN_ALONE.format(flow=self._flow), "as_text(": _AS_TEXT, "prompt_of(": _PROMPT_OF}
        built = (f"\n{INDENT}RESULTS[{name}] = run_alone({name})" for name in map(quoted, self._built))
        setup = _SETUP.format(built="".join(built))
        helpers = (code for call, code in used.items() if any(call in test for test in (setup, *tests)))
        functions = [setup, *helpers, *tests]
        if any("FlowContext" in code for code in functions):
            imports.add("flownb", "FlowContext")
        docstring = f'"""Tests of {path.name} on the notebook\'s example. They need no key and no network."""'
        top = "\n\n".join([docstring, *self._opening(imports, home), example])
        return "\n\n\n".join([top, *functions]) + "\n"

    def _opening(self, imports: ImportBlock, home: str) -> Iterator[str]:
        address = endpoint_at(os.environ.get("OPENAI_BASE_URL") or OPENAI_URL).shown
        keys = self._module.keys_read
        settings = {"FLOWNB_MODE": "replay", "OPENAI_BASE_URL": address, **dict.fromkeys(keys, PLACEHOLDER)}
        if not self._address_matters():
            del settings["OPENAI_BASE_URL"]
        settings |= self._settings
        own = imports.pop_from_imports(home) if keys or self._settings else ""
        installed, beside = imports.split()
        yield from filter(None, [installed, _SEARCH_PATH, beside])
        yield (
            "# Model calls and effects are replayed from this file, and never made.\n"
            f"CALLS = Path(__file__).with_name({quoted(files_of_tests(self._path)[1].name)})\n"
            + bracketed(
                "OFFLINE = patch.dict(", ["os.environ", *(f"{k}={quoted(v)}" for k, v in settings.items())], ")"
            )
        )
        if own:
            yield f"with OFFLINE:  # the module reads a key as it is imported\n{indented(own)}"

    def _address_matters(self) -> bool:
        """A service's address is part of a recorded call's key, and comes from the environment unless it is given."""
        entries = [*self._entries, *(entry for branch in self._notebook.branches for entry in branch.entries)]
        calls = (call for entry in entries for call in entry.calls)
        text = self._module.text
        providers = text.count("OpenAIProvider(")
        all_given = providers > 0 and providers == text.count("base_url=") and not re.search("openai:|BASE_URL", text)
        return not all_given and any(call.key and call.provider.startswith("openai:") for call in calls)

    def _example(self) -> str:
        given = self._literal("input", self._notebook.input, WIDTH, len("INPUT = "))
        stored = {entry.step: entry.value for entry in self._entries if entry.value is not NOTHING}
        results = [
            f"{quoted(step)}: {self._literal(step, value, WIDTH - len(INDENT), len(quoted(step)) + 3)}"
            for step, value in (stored | dict.fromkeys(self._built)).items()
        ]
        return f"INPUT = {given}\n{bracketed('RESULTS = {', results, '}', room=0)}"

    def _literal(self, name: str, value: Any, room: int, beside: int) -> str:
        subject = f"The result of step {name!r} ({self._cells[name]})" if name in self._cells else "The input"
        self._literals.comparable = True
        try:
            code = self._literals.of(value, room, beside)
        except (NotData, RecursionError) as error:
            raise ExportRefused(
                f"{subject} cannot be written into a test: it holds {unfit_part(error)}. "
                "Give data (text, numbers, lists, dicts, dataclasses or Pydantic models), or export without --tests."
            ) from None
        if len(code) > LARGEST:
            raise ExportRefused(
                f"{subject} would take over {LARGEST:,} characters in a test. Choose a smaller example with "
                "`%flow input`, or export without --tests."
            )
        if not self._literals.comparable:
            self._uncomparable.add(name)
        return code

    def _is_held(self, entry: Entry) -> bool:
        """Whether the tests must pin the step, because `run` cannot reproduce its result."""
        return entry.step in self._kept or entry.memory is not None

    def _of_step(self, entry: Entry) -> str | None:
        # Only the whole flow gives the last round of a loop again, or follows a Goto past a step.
        passed_over = (self._talks or self._jumps) and entry.status != "ok"
        if entry.status == "skipped" and entry.value is not NOTHING:  # a dry run left it without an answer
            return None
        if self._is_held(entry) or entry.step in self._built or entry.earlier or entry.goto is not None or passed_over:
            return None
        if entry.reads_calls:  # a context that is built from results has no calls, so the whole flow tests it
            return None
        name, alone = f"test_{entry.step}", f"run_alone({quoted(entry.step)})"
        if entry.value is NOTHING:
            name, claim = f"{name}_is_skipped", f"{alone} is None"
        else:
            claim = _equal(alone, f"RESULTS[{quoted(entry.step)}]", entry.step in self._uncomparable)
        while name in (CONVERSATION, "test_the_whole_flow") or self._tested.setdefault(name, entry.step) != entry.step:
            name += "_step"
        body = f"{INDENT}assert {claim}"
        if entry.effects:
            body = f"{INDENT}# Its effect is replayed, so the code that performs it does not run.\n{body}"
        return f"def {name}():\n{body}"

    def _of_flow(self) -> str:
        held = [entry for entry in self._entries if self._is_held(entry) and entry.value is not NOTHING]
        lines, options = [], ["INPUT", "recording=CALLS"]
        if held:
            lines += [
                f"# {entry.step} keeps its result: {self._kept.get(entry.step, 'it needs a conversation')}."
                for entry in held
            ]
            pins = [f"{quoted(entry.step)}: RESULTS[{quoted(entry.step)}]" for entry in held]
            lines.append(bracketed("pins = {", pins, "}", room=WIDTH - len(INDENT)))
            options.append("pins=pins")
        if any(map(self._is_held, self._jumps)):  # a pin cannot jump, so the steps are tested alone
            return f"def test_the_whole_flow():\n{indented(self._has_steps())}"
        lines.append(f"ctx = {self._flow}.run({', '.join(options)})")
        lines.append(self._gives_results("ctx"))
        return "def test_the_whole_flow():\n" + indented("\n".join([*lines, *self._of_prompts()]))

    def _values_of(self, branch: BranchExample) -> list[str]:
        """Source for the example's input, and then for the result of each step that it newly reaches."""
        results = {entry.step: entry.value for entry in branch.entries if entry.step in branch.reached}
        named = {"input": branch.input, **results}
        return [self._literal(name, value, WIDTH - len(INDENT), len(name) + 24) for name, value in named.items()]

    def _of_branch(self, branch: BranchExample, values: list[str]) -> str:
        lines, name = [f"INPUT = {values[0]}"], f"test_example_{branch.row}"
        if branch.held:
            lines += [
                "# These do not run for an example.",
                f"pins = dict.fromkeys([{', '.join(map(quoted, branch.held))}])",
            ]
            lines.append(f"ctx = {self._flow}.run(INPUT, recording=CALLS, pins=pins)")
        else:
            lines.append(f"ctx = {self._flow}.run(INPUT, recording=CALLS)")
        for step, value in zip(branch.reached, values[1:], strict=True):
            lines.append(f"assert {_equal(f'ctx[{quoted(step)}]', value, step in self._uncomparable)}")
        while name in self._tested:
            name += "_row"
        return f"def {name}():\n" + indented("\n".join(lines))

    def _has_steps(self) -> str:
        names = [quoted(entry.step) for entry in self._entries]
        return bracketed(f"assert {self._flow}.steps == [", names, "]", room=WIDTH - len(INDENT))

    def _of_prompts(self) -> Iterator[str]:
        """Assertions on the prompts sent to an offline provider, which would not notice a change as a replay does."""
        for entry in self._entries:
            if not entry.calls or self._is_held(entry):
                continue
            first = entry.calls[0]
            if first.key is None and first.error is None:
                contents = [message["content"] for message in first.request.messages]
                texts = [content for content in contents if isinstance(content, str)]
                start = f"assert prompt_of(ctx, {quoted(entry.step)}) == "
                yield start + self._literals.of(texts, WIDTH - len(INDENT), len(start))

    def _of_conversation(self) -> str:
        name, start = quoted(self._notebook.flow.name), "first, *others = "
        said = lines_said(self._entries) or [str(self._notebook.input)]
        lines = [
            start + self._literals.of(said, WIDTH - len(INDENT), len(start)),
            f'with FlowEngine([{self._flow}], store=":memory:", recording=CALLS) as engine:',
            f"    turn = engine.run({name}, first)",
            "    for message in others:",
            f"        turn = engine.run({name}, message, session_id=turn.session_id)",
            "assert turn.done",
            self._gives_results("turn.context"),
        ]
        return f"def {CONVERSATION}():\n" + indented("\n".join(lines))

    def _gives_results(self, ctx: str) -> str:
        return f"assert {_equal(f'dict({ctx}.results)', 'RESULTS', bool(self._uncomparable))}"


def _equal(found: str, expected: str, as_text: bool) -> str:
    return f"as_text({found}) == as_text({expected})" if as_text else f"{found} == {expected}"
