"""The student: an adapter that answers the requests of one step where it is sure."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from flownb.calls.replay import Replay
from flownb.core.calls import Reply, Request
from flownb.core.context import scope_of
from flownb.core.errors import UsageError
from flownb.core.running.postponing import Postponed, may_postpone
from flownb.core.system.extras import require
from flownb.core.trail import STUDENT_STOPPED
from flownb.learning.classifier import Guess, unit
from flownb.learning.lesson import Lesson
from flownb.learning.monitor import Choice, Monitor
from flownb.learning.question import marks_of
from flownb.learning.report import StudentReport
from flownb.llm.extraction import extraction_of
from flownb.llm.gateway import gateway_of
from flownb.llm.reading import Invalid
from flownb.providers.adapters.adapter import ProviderAdapter
from flownb.providers.choice import resolve
from flownb.providers.provider import Embedder, Provider
from flownb.providers.thinking import without_thinking

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from flownb.providers.in_progress import CallInProgress

_NOTES = {
    "agreed": "left to the model as an audit: the student agreed",
    "differed": "left to the model as an audit: the student differed",
    "stopped": f"left to the model: {STUDENT_STOPPED}",
}


class _ForTheModel(Exception):
    """The student leaves this request to the model. The message is the note for the trail."""


class _Unsure(_ForTheModel):
    """The student is not sure of this row's text."""


class _OwnAnswer(Provider):
    """Makes an answer of the student's a call of its own, which is free and is never recorded."""

    answers_offline = True

    def __init__(self, text: str) -> None:
        self._text = text

    @property
    def trail_name(self) -> str:
        return "student"

    def complete(self, request: Request) -> Reply:
        assert self.call_in_progress is not None
        self.call_in_progress.note("answered by the student")
        return Reply(self._text)


class _UnlessAudited(ProviderAdapter):
    """Asked once the recording has no answer. As an adapter, it can decline without leaving a call on the trail."""

    def __init__(self, delegate: _OwnAnswer, choose: Callable[[], Choice]) -> None:
        super().__init__(delegate)
        self._choose = choose
        self.choice: Choice | None = None

    def complete(self, request: Request) -> Reply:
        self.choice = self._choose()
        if self.choice == "waiting":
            raise Postponed
        if self.choice != "own":
            raise _ForTheModel(self.choice)
        return super().complete(request)


class LearnedProvider(ProviderAdapter):
    """From `Flow.learn`. It gives a recorded answer, else its own if it is sure, else the model's.

    A few of its sure rows go to the model too. If those show that it no longer keeps its promise, it stops answering.
    """

    def __init__(self, delegate: Provider, lesson: Lesson, embed: Embedder = None) -> None:
        super().__init__(delegate)
        self._lesson, self._embed = lesson, embed
        self.student_of = self.step
        self._monitor = Monitor(lesson.identity(), lesson.about.report.agree)

    @property
    def step(self) -> str:
        """The step that it has learned."""
        return self._lesson.about.report.step

    @property
    def share(self) -> float:
        """The part of new rows that it answers itself, from 0 to 1. It is 0 if it could not certify."""
        findings = self._lesson.about.report.findings
        return 0.0 if findings is None else findings.chosen.share

    @property
    def bound(self) -> float:
        """With 95% confidence, at least this part of the final answers equal the model's."""
        findings = self._lesson.about.report.findings
        return 1.0 if findings is None else findings.chosen.bound

    def complete(self, request: Request) -> Reply:
        call, last = self.call_in_progress, request.messages[-1]
        is_repair = any(message["role"] == "assistant" for message in request.messages)
        if call is None or request.step != self.step or last.get("embed") or is_repair or self.answers_offline:
            return super().complete(request)
        try:
            text, guess = self._guess(request, call)
        except _ForTheModel as reason:
            call.note(f"left to the model: {reason}")
            if isinstance(reason, _Unsure):
                self._ask_monitor(call, Monitor.count_unsure)
            return super().complete(request)
        own = _UnlessAudited(_OwnAnswer(guess.answer), partial(self._choose, call, text, guess))
        try:
            # `_ForTheModel` passes on to the model. Any error of the model's is raised as it is.
            reply = self.first_answer([own, self.delegate], request, past=(_ForTheModel,))
            if own.choice != "own":
                choice = self._ask_monitor(call, Monitor.compare, text, _differs(call, guess, reply))
                if choice in _NOTES:
                    call.note(_NOTES[choice])
            return reply
        finally:
            if own.choice == "audit":
                self._ask_monitor(call, Monitor.release, text)

    def _choose(self, call: CallInProgress, text: str, guess: Guess) -> Choice:
        scope = scope_of(call.context)
        may_wait = may_postpone.get() and scope.run.parent is None and not scope.log.performing
        return cast(Choice, self._ask_monitor(call, Monitor.choose, text, guess.lead, may_wait))

    def _ask_monitor(self, call: CallInProgress, method: Callable[..., Any], *arguments: Any) -> Any:
        gateway = gateway_of(scope_of(call.context).run)
        return gateway.beside_recording(partial(self._call_monitor, method, arguments))

    def _call_monitor(self, method: Callable[..., Any], arguments: tuple[Any, ...], replay: Replay) -> Any:
        """A provider that a Dask worker sends back arrives as the driver's own, so this has the driver's monitor."""
        return method(self._monitor, replay, *arguments)

    def _guess(self, request: Request, call: CallInProgress) -> tuple[str, Guess]:
        """The row's own text, and the student's answer if it is sure."""
        about, classifier = self._lesson.about, self._lesson.classifier
        if classifier is None or about.frame is None or about.report.findings is None:
            raise _ForTheModel("the student is not certified")
        step = scope_of(call.context).step
        marks = marks_of(request, call.template, call.context, self.delegate, step and step.action)
        for what, learned in about.marks.items():
            if marks.get(what) != learned:
                raise _ForTheModel(f"{what} changed since the student learned")
        if (text := about.frame.inside(request)) is None:
            raise _ForTheModel("the prompt has changed since the student learned")
        if not classifier.recognises(features := classifier.vocabulary.read(text)):
            raise _Unsure("the student has seen no text like this")
        vector = [] if self._embed is None else call.context.llm.embed([text], model=self._embed)[0]
        if len(classifier.vocabulary.columns) + len(vector) + 1 != len(classifier.weights):
            raise _ForTheModel("the vectors have changed since the student learned")
        guess = classifier.guess(features, unit(np.array(vector)))
        if not guess.lead > about.report.findings.threshold:
            raise _Unsure("the student is not sure")
        return text, guess

    def save(self, path: str | PathLike[str]) -> None:
        """Write it to a file. That holds the prompt and words of the table, but not the model or its key."""
        self._lesson.save(Path(path).expanduser())

    @classmethod
    def load(
        cls, path: str | PathLike[str], provider: Provider | str | None = None, *, embed: Embedder = None
    ) -> LearnedProvider:
        """Read what `save` wrote.

        Args:
            path: The file.
            provider: The model. It is needed unless a spec named it.
            embed: As it was given to `learn`.
        """
        lesson = Lesson.load(Path(path).expanduser())
        about = lesson.about
        if (model := resolve(provider or about.spec, {})) is None:
            raise UsageError(f"{path} was learned from a provider that no spec names. Pass that as `provider=`.")
        if name_of_embedder(embed) != about.embedder:
            wanted = f"the vectors of {about.embedder}. Pass those as" if about.embedder else "no vectors. Leave out"
            raise UsageError(f"{path} was learned with {wanted} `embed=`.")
        return cls(model, lesson, embed)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Agreement against cost, on matplotlib's axes."""
        require("A plot", "lab", "matplotlib")
        from matplotlib import pyplot

        if (report := self._lesson.about.report).findings is None:
            raise UsageError(f"There is nothing to plot. This student {report}.")
        return report.plot(report.findings, ax or pyplot.subplots(figsize=(6.4, 3.8), layout="constrained")[1])

    def __str__(self) -> str:
        return str(self._report())

    def __repr__(self) -> str:
        return f"<LearnedProvider of {self.step!r}: {self}>"

    def _repr_html_(self) -> str:
        return self._report().as_html()

    def _report(self) -> StudentReport:
        report = self._lesson.about.report
        if not self._monitor.stopped:
            return report
        return replace(report, warnings=[*report.warnings, f"Learn again: {STUDENT_STOPPED}."])


def _differs(call: CallInProgress, guess: Guess, reply: Reply) -> bool:
    """A reply that needs repair is no evidence against the student."""
    step = scope_of(call.context).step
    assert step is not None
    reader = extraction_of(step.output).reader
    try:
        return bool(reader.read(without_thinking(reply.text or "")) != reader.read(guess.answer))
    except Invalid:
        return False


def name_of_embedder(embed: Any) -> str | None:
    if embed is None or isinstance(embed, str):
        return embed
    return embed.model if isinstance(getattr(embed, "model", None), str) else type(embed).__name__
