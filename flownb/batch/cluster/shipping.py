"""What travels between the driver and its workers. Nothing here is stored."""

from __future__ import annotations

import io
import pickle
from collections.abc import Sequence
from dataclasses import replace
from pkgutil import resolve_name
from typing import Any, NamedTuple

import cloudpickle

from flownb.batch.rows import Row, RowPlan
from flownb.calls.stages import Stages
from flownb.core.calls import Request
from flownb.core.errors import UsageError, describe
from flownb.core.scope import current_scope
from flownb.core.step import Step
from flownb.llm.gateway import Gateway
from flownb.providers.adapters.attempts import Attempt
from flownb.providers.offline.yaml_tools import NOTEBOOK_STAND_INS, ToolsProvider
from flownb.providers.provider import Provider
from flownb.tools.marks import tool_variables


class Question(NamedTuple):
    """A model call. `place` is the end of its key, or `None` if its provider is not recorded."""

    provider: Provider
    request: Request
    place: str | None
    attempt: Attempt | None
    turn: int
    is_inner: bool
    # For a request of a step's own client: the address of the worker that has the client.
    worker: str | None = None


class Lookup(NamedTuple):
    """For a cached step's record, by its key. To store one, a worker sends the Record."""

    key: str


class Report(NamedTuple):
    """From a worker: rows that have ended, and questions by number, each with its row's position."""

    reply_to: str
    rows: list[tuple[int, Row]]
    questions: list[tuple[int, int, bytes]]
    stopped: BaseException | None


class Wire:
    """Pickles for the other side, which has the same list of the flow's classes and providers.

    Those go by number. So a result is an instance of the notebook's own class, and a call reaches the user's own
    provider; a class that came back by value would replace the methods of the original.
    """

    def __init__(self, known: Sequence[Any]) -> None:
        self._known = known
        self._numbers = {id(one): number for number, one in enumerate(known)}

    def dumps(self, value: Any) -> bytes:
        file = io.BytesIO()
        _Pickler(file, lambda part: self._numbers.get(id(part))).dump(value)
        return file.getvalue()

    def loads(self, data: bytes) -> Any:
        return _Unpickler(io.BytesIO(data), self._known).load()

    def fault_in(self, value: Any) -> str | None:
        """Why a value cannot make the trip, if it cannot."""
        try:
            self.loads(self.dumps(value))
        except Exception as error:
            return describe(error)
        return None


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, number_of: Any) -> None:
        self.number_of = number_of
        super().__init__(file)

    def persistent_id(self, part: Any) -> Any:
        return self.number_of(part)

    def reducer_override(self, part: Any) -> Any:
        if part is current_scope:  # a global of the wrapper around an effect tool
            return resolve_name, ("flownb.core.scope:current_scope",)
        reduced = super().reducer_override(part)
        if isinstance(reduced, tuple) and len(reduced) > 2 and getattr(part, "__pydantic_complete__", False):
            # A model that was defined in a function holds on to all of that function's variables.
            reduced[2][0]["__pydantic_parent_namespace__"] = None
        return reduced


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, known: Sequence[Any]) -> None:
        super().__init__(file)
        self.known = known

    def persistent_load(self, number: int) -> Any:
        return self.known[number]


def pack(plan: RowPlan) -> tuple[bytes, Wire]:
    """The plan for workers, and the driver's end of the wire."""
    run = plan.run._replace(gateway=Gateway(Stages()), stop=None, parent=None, namespace=_tools_beside(plan))
    known: dict[int, Any] = {}

    def note(part: Any) -> None:
        if isinstance(part, (type, Provider)):
            known[id(part)] = part

    file = io.BytesIO()
    pickler = _Pickler(file, note)
    try:
        pickler.dump(replace(plan, run=run))
    except Exception as error:
        culprit = next((f"Step {step.name!r}" for step in plan.run.steps if Wire(()).fault_in(step)), "The flow")
        raise UsageError(
            f"{culprit} cannot be sent to Dask workers: {describe(error)}. Open connections and locks inside the "
            "step, or keep them in a module that the workers import."
        ) from error
    pickler.dump(listed := list(known.values()))  # by the same pickler, so these are the very objects of the plan
    return file.getvalue(), Wire(listed)


def unpack(packed: bytes) -> tuple[RowPlan, Wire]:
    unpickler = pickle.Unpickler(io.BytesIO(packed))
    return unpickler.load(), Wire(unpickler.load())


def _tools_beside(plan: RowPlan) -> dict[str, Any]:
    """Of the flow's globals, just the tools and stand-ins, and only if a step looks for them there."""
    namespace = plan.run.namespace
    if not any(map(_finds_tools, plan.run.steps)):
        return {}
    tools = {variable: namespace[variable] for variable in tool_variables(namespace).values()}
    return tools | {NOTEBOOK_STAND_INS: ToolsProvider.beside(namespace).stand_in_requests}


def _finds_tools(step: Step) -> bool:
    return step.kind == "yaml" or (isinstance(step.provider, str) and step.provider.startswith("tools"))
