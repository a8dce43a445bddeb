"""Flow: an ordered list of steps, with the provider, config and recording that they run on."""

from __future__ import annotations

import sys
from collections import ChainMap
from collections.abc import AsyncIterator, Callable, Hashable, Iterable, Iterator, Mapping
from functools import partial
from os import PathLike
from types import FrameType
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, Unpack, overload

from flownb.core.calls import Message
from flownb.core.context import FlowContext, scope_of
from flownb.core.errors import UsageError
from flownb.core.events import Event, Listener
from flownb.core.running.watching import Watch, async_events_of, events_of, without_blocking
from flownb.core.step import Goto
from flownb.core.system.awaiting import blocking
from flownb.plan import Plan, ProviderLike, RecordingLike, RunOptions, Settings, StepOptions, as_config, step_of
from flownb.providers.choice import check
from flownb.recording.recording import as_recording
from flownb.values.copies import own_copy
from flownb.values.types import is_type

if TYPE_CHECKING:
    from flownb.batch.estimate import Estimate
    from flownb.batch.job import MapOptions
    from flownb.batch.results.batch import Batch
    from flownb.evaluation.comparison import Comparison
    from flownb.evaluation.scoring import Scorer
    from flownb.improving.improvement import Improvement
    from flownb.learning.provider import LearnedProvider
    from flownb.providers.provider import Embedder
    from flownb.shots.shots import Shots

F = TypeVar("F", bound=Callable[..., Any])


class Flow:
    """Steps that run in the order in which they were added. A flow can be run from many threads at once.

    Args:
        name: Effects and sessions know the flow by it, so a renamed flow performs its effects again.
        provider: What answers its model calls: a Provider, or a spec such as "openai:MODEL", "none" or "tools:yaml".
        config: Settings that steps read from `ctx.config`.
        recording: A path or a Recording, where calls and effects are kept to be replayed. `False` for none.
        listeners: Functions that are called with each Event of a run.
        input_type: What an input is validated as when it comes as JSON, or as a row of `flownb map`.
    """

    def __init__(
        self,
        name: str = "flow",
        *,
        provider: ProviderLike = None,
        config: Settings = None,
        recording: RecordingLike = None,
        listeners: Iterable[Listener] = (),
        input_type: Any = None,
    ) -> None:
        if not isinstance(name, str) or not name:
            raise UsageError(f"A flow's name must be text, such as 'orders', not {name!r}.")
        self._plan = Plan(name, check(provider), as_config(config), as_recording(recording) or recording)
        self._plan.listeners = tuple(listeners or ())
        self._plan.namespace = _namespace_of(self, sys._getframe(1))
        if input_type is not None and not is_type(input_type):
            raise UsageError(f"`input_type` takes a type, such as Order or list[int], not {input_type!r:.80}.")
        self._plan.input_type = input_type

    @property
    def name(self) -> str:
        return self._plan.name

    @name.setter
    def name(self, name: str) -> None:
        self._plan.name = name

    @property
    def steps(self) -> list[str]:
        """The names of its steps, in order."""
        return list(self._plan.steps)

    @overload
    def step(self, fn: F, *, name: str | None = ..., output: Any = ..., **options: Unpack[StepOptions]) -> F: ...
    @overload
    def step(
        self, *, name: str | None = ..., output: Any = ..., **options: Unpack[StepOptions]
    ) -> Callable[[F], F]: ...
    def step(self, fn: Any = None, *, name: str | None = None, output: Any = None, **options: Any) -> Any:
        """Add a function of the context as a step. Also a decorator, which leaves the function as it is.

        Args:
            fn: Takes a FlowContext and gives the step's result. It may be `async`.
            name: The step's name, if not the function's.
            output: A type that the result is validated as.
            **options: What every step takes. `when` is a function of the context that says whether it runs; `each`
                gives items to run it on, one by one; `fallback` is tried after an error; `provider` is the step's own;
                `effect=True` makes it happen at most once, and `key`, a function of the context, gives the id of what
                it acts on, such as an order's; `cache=True` keeps its result until something that it uses changes;
                `parallel=True` starts it together with the step before it; `volatile=True` keeps an export from
                comparing it. `depends` lists the files, folders, globs and values that it uses in ways that flownb
                cannot see, or functions of the context that give them.
        """
        if fn is None:
            return lambda function: self.step(function, name=name, output=output, **options)
        if not callable(fn):
            raise UsageError(f"A step is a function of the context, not {fn!r}. To name one, write name=....")
        self._plan.add(step_of(getattr(fn, "__name__", "") if name is None else name, "python", fn, output, options))
        return fn

    def prompt(
        self,
        name: str,
        template: str,
        *,
        output: Any = None,
        tools: Any = None,
        system: str | None = None,
        files: Callable[[FlowContext], Any] | None = None,
        params: Settings = None,
        rounds: int | None = None,
        shots: Shots | None = None,
        fold: Callable[[FlowContext], Iterable[Any]] | None = None,
        size: int | None = None,
        choices: Callable[[FlowContext], Iterable[Any]] | None = None,
        vars: Settings = None,
        **options: Unpack[StepOptions],
    ) -> None:
        """Add a model call. Its result is the reply's text, or a validated `output`.

        Args:
            name: The step's name.
            template: The prompt, in Jinja2: `{{ input }}`, `{{ item }}`, `{{ config.x }}` or an earlier step's name.
            output: Any type that Pydantic can validate.
            tools: What the model may call: a function, a list of them, or an object or module with `@tool` functions.
            system: The system prompt, also a template.
            files: A function of the context that gives the paths or bytes of images and PDFs.
            params: Sent to the model as they are, such as `{"temperature": 0}`.
            rounds: How often the model may call tools before it must have answered (16).
            shots: Labelled examples, of which the model is shown the most similar.
            fold: A function of the context that gives a list too long for one request. The prompt is asked of as many
                items as fit `size`, which it sees as `{{ items }}`, and then of those answers, until one is left.
            size: The most characters of items in one request of a fold (8,000).
            choices: A function of the context that gives the values from which the answer must come. The prompt may
                show them as `{{ choices }}`. With `output=list`, the answer is any number of them.
            vars: Further values for the templates.
            **options: As for `step`.
        """
        from flownb.llm.actions import PromptAction, with_fold_and_choices
        from flownb.templates import Template

        instructions = None if system is None else Template(system, vars)
        action = PromptAction(
            Template(template, vars), instructions, output, _checked_tools(tools), files, params, rounds
        )
        action = with_fold_and_choices(action, name, fold, size, choices)
        if shots is not None:
            from flownb.shots.picker import with_shots

            action = with_shots(action, shots, name, has_items=options.get("each") is not None)
        self._plan.add(step_of(name, "prompt", action, output, options))

    def yaml(
        self, name: str, text: str, *, tools: Any = None, vars: Settings = None, **options: Unpack[StepOptions]
    ) -> None:
        """Add one `tool`/`params` request, which is dispatched locally whatever the provider.

        Args:
            name: The step's name.
            text: The request. Its values may be templates.
            tools: Those that it may name. By default, the `@tool` functions beside the flow.
            vars: Further values for the templates.
            **options: As for `step`.
        """
        from flownb.llm.actions import YamlAction
        from flownb.tools.yaml_request import YamlRequest

        request = YamlRequest.read(text, {} if vars is None else vars)
        if tools is None:  # with a list of its own, the step has said which tools a template may choose from
            request.require_literal_tool()
        self._plan.add(step_of(name, "yaml", YamlAction(text, request, _checked_tools(tools)), None, options))

    def chat(
        self,
        name: str,
        template: str,
        *,
        output: Any = None,
        tools: Any = None,
        memory: str | None = None,
        history: Callable[[FlowContext, list[Message]], list[Message]] | None = None,
        params: Settings = None,
        rounds: int | None = None,
        vars: Settings = None,
        **options: Unpack[StepOptions],
    ) -> None:
        """Add a step that talks with a person until it has a result. FlowEngine runs it.

        Args:
            name: The step's name.
            template: Its system prompt.
            output: The type of the result, which the model hands over once it knows enough.
            tools: What the model may call. One that returns Done or Goto ends the step.
            memory: Steps that name the same memory go on from each other's messages.
            history: Given the context and the memory, gives the messages that the model is shown.
            params: Sent to the model as they are.
            rounds: How often the model may call tools before it must have answered a message (16).
            vars: Further values for the template.
            **options: As for `step`.
        """
        from flownb.llm.actions import ChatAction
        from flownb.templates import Template

        action = ChatAction(
            Template(template, vars), output, _checked_tools(tools), memory or name, history, params, rounds
        )
        self._plan.add(step_of(name, "chat", action, output, options))

    def score(self, step: str, scorer: Scorer | None = None, *, blank: Literal["none"] | None = None) -> None:
        """Set how a step is scored, for a notebook's examples, `compare` and `flownb check` alike.

        Args:
            step: The step, or a field such as "label.team".
            scorer: Given a result and its expected value, gives a number or a bool; or a Judge. By default, matching.
            blank: "none" if an empty expected cell means that the right answer is nothing. By default, it is left out.
        """
        from flownb.evaluation.scoring import set_scorer

        set_scorer(self._plan, step, scorer, blank)

    def run(
        self,
        input: Any = None,
        *,
        provider: ProviderLike = None,
        config: Settings = None,
        recording: RecordingLike = None,
        pins: Settings = None,
        until: str | None = None,
    ) -> FlowContext:
        """Run every step and give the last context. A step that fails raises StepError.

        Args:
            input: What steps read as `ctx.input`.
            provider: Replaces the flow's.
            config: Its keys overlay the flow's.
            recording: Replaces the flow's: a path, a Recording, or `False` for none.
            pins: Results by step name, to use in place of running those steps.
            until: The step after which to stop.
        """
        return self._plan.run(input, provider=provider, config=config, recording=recording, pins=pins, until=until)

    async def arun(self, input: Any = None, **options: Unpack[RunOptions]) -> FlowContext:
        """As `run`, without blocking the loop. `async` steps run on it; cancelling stops the next step or call."""
        return await without_blocking(partial(self._plan.run, input, **options))

    def stream(self, input: Any = None, **options: Unpack[RunOptions]) -> Iterator[Event]:
        """As `run`, but gives each Event as it happens, and a model's words as events of the kind `text`.

        The last event has the context. Leaving the loop early stops the run.
        """
        return events_of(partial(self._plan.run, input, **options))

    def astream(self, input: Any = None, **options: Unpack[RunOptions]) -> AsyncIterator[Event]:
        """As `stream`, without blocking the event loop."""
        return async_events_of(partial(self._plan.run, input, **options))

    @blocking
    def run_step(self, name: str, ctx: FlowContext, *, recording: RecordingLike = None) -> Any:
        """One step's value, or `None` if it is skipped.

        Args:
            name: The step.
            ctx: Gives the input, the earlier results, the provider and the config. A test can build it by hand.
            recording: As for `run`.
        """
        entry = self._plan.run_alone(name, scope_of(ctx), recording)
        return own_copy(entry.result if entry.goto is None else Goto(entry.goto, entry.result))

    def map(self, data: Iterable[Any], **options: Unpack[MapOptions]) -> Batch:
        """Run the flow on each row. A row that fails does not end the others, and mapping again replays what was paid.

        Args:
            data: A DataFrame, whose rows become dicts; a Series; any iterable of inputs; or a `groupby`, whose groups
                become dicts of `key` and `rows`.
            **options: `column` is the one column to take as the input. `concurrency` is how many rows and requests
                are under way at once (16). `budget` is the most dollars to spend. `share=False` gives each row its
                own answer to an identical request. `executor` is a Dask client to run on. `defer=True` sends the
                requests through the service's Batch API, at half price. `rpm` and `tpm` are the most requests and
                tokens to send in a minute. `provider`, `config`, `until` and `recording` are as for `run`; the
                default recording is `.flownb/recording.db`.
        """
        return self._map(data, options, None)

    def imap(self, data: Iterable[Any], **options: Unpack[MapOptions]) -> Iterator[FlowContext]:
        """As `map`, for data of any length: gives each row's context in order, and keeps none of them.

        A row that failed has `ctx.error`. A stop, as by the budget, is raised. Leaving the loop ends the work.

        Args:
            data: As for `map`, and it may be endless. It is read at most 8 times `concurrency` rows ahead.
            **options: As for `map`.
        """
        from flownb.batch.map import imap_flow

        with self._plan.running_on(data, options):
            return imap_flow(self._plan, data, options)

    async def amap(self, data: Iterable[Any], **options: Unpack[MapOptions]) -> Batch:
        """As `map`, without blocking the event loop."""
        return await without_blocking(partial(self._map, data, options))

    def _map(self, data: Iterable[Any], options: MapOptions, watch: Watch | None) -> Batch:
        from flownb.batch.map import map_flow

        with self._plan.running_on(data, options):
            return self._plan.make_batch(partial(map_flow, self._plan, data, options, watch), options)

    def estimate(self, data: Iterable[Any], **options: Unpack[MapOptions]) -> Estimate:
        """What `map` would replay and pay for. It calls no model and performs no effect.

        Args:
            data: As for `map`.
            **options: As for `map`.
        """
        from flownb.batch.estimate import estimate_flow

        with self._plan.running_on(data, options):
            return estimate_flow(self._plan, data, options)

    def compare(
        self,
        data: Iterable[Any],
        variants: Mapping[str, Any],
        *,
        expected: Hashable | None = None,
        step: str | None = None,
        score: Scorer | None = None,
        blank: Literal["none"] | None = None,
        **options: Unpack[MapOptions],
    ) -> Comparison:
        """Map each variant over the same rows, and score it. It performs no effect.

        Args:
            data: As for `map`.
            variants: By name: a provider, a Flow, an earlier Batch, or a dict of `provider` and `config`.
            expected: The column of right answers, which no step sees. Rows that have none are left out.
            step: The step to score, or a field such as "label.team". By default, the last step before any effect.
            score: Given a result and its expected value, gives a number or a bool; or a Judge. By default, the
                flow's scorer for the step, or else matching.
            blank: "none" to score the rows whose expected cell is empty, where the right answer is nothing.
            **options: As for `map`. The budget covers all variants.
        """
        from flownb.evaluation.compare import compare_flow

        if isinstance(variants, Mapping):  # `compare_flow` reports anything else
            variants = {name: plan_of(given) if isinstance(given, Flow) else given for name, given in variants.items()}
        with self._plan.running_on(data, {**options, "expected": expected}):
            return compare_flow(self._plan, data, variants, expected, step, score, blank, options)

    def learn(
        self,
        data: Iterable[Any],
        *,
        step: str | None = None,
        agree: float = 0.95,
        embed: Embedder = None,
        **options: Unpack[MapOptions],
    ) -> LearnedProvider:
        """Train a provider that answers a step's easy rows itself, on the model's answers. It performs no effect.

        Args:
            data: As for `map`.
            step: A prompt step whose output is a Literal, an enum or a bool. By default, the only such step.
            agree: The least share of final answers that equal the model's, with 95% confidence.
            embed: An EmbeddingProvider, or a model's name at the step's provider, whose vectors it learns from too.
            **options: As for `map`.
        """
        from flownb.core.system.extras import require

        require("`learn`", "learn", "scikit-learn")
        from flownb.learning.learn import learn_flow

        with self._plan.running_on(data, options):
            return learn_flow(self._plan, data, step, agree, embed, options)

    def improve(
        self,
        data: Iterable[Any] | PathLike[str],
        *,
        expected: Hashable | None = None,
        step: str | None = None,
        writer: ProviderLike = None,
        holdout: float | None = None,
        **options: Unpack[MapOptions],
    ) -> Improvement:
        """Look for a better prompt, and test it on rows that the search never saw. It changes and performs nothing.

        Args:
            data: As for `map`, or the path of a labels file.
            expected: The column of right answers. Without one, the flow's scorer for the step must judge each row.
            step: The prompt step, or a field of its result to score. By default, the only prompt step.
            writer: The model that rewrites the prompt. By default, the step's own.
            holdout: The share of rows to set aside for the test (0.3).
            **options: As for `map`. The budget covers the search, the writer, any judge and the test.
        """
        from flownb.core.system.extras import require

        require("`improve`", "improve", "gepa")
        from flownb.improving.improve import improve_flow

        with self._plan.running_on(data, {**options, "expected": expected}):
            return improve_flow(self._plan, data, expected, step, writer, holdout, options)

    def __repr__(self) -> str:
        return f"<Flow {self.name!r}: {' → '.join(self.steps) or 'no steps yet'}>"

    def __copy__(self) -> Self:
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), _plan=self._plan.copy())
        return copy


def plan_of(flow: Flow) -> Plan:
    return flow._plan  # noqa: SLF001


def flow_of(plan: Plan) -> Flow:
    flow = object.__new__(Flow)
    vars(flow).update(_plan=plan)
    return flow


def _namespace_of(flow: Flow, frame: FrameType) -> Mapping[str, Any]:
    """The globals of the code that made the flow. For a subclass, its module's globals are looked in second."""
    if frame.f_back is None or frame.f_code.co_name != "__init__" or frame.f_locals.get("self") is not flow:
        return frame.f_globals
    return ChainMap(_namespace_of(flow, frame.f_back), frame.f_globals)  # type: ignore[arg-type]


def _checked_tools(tools: Any) -> Any:
    from flownb.tools.toolbox import checked_tools

    return checked_tools(tools)
