"""The messages between the driver and its workers, and how they are pickled. None of this is stored."""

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


class CallRequest(NamedTuple):
    """A model call. `place` is the end of its key, or `None` if its provider is not recorded."""

    provider: Provider
    request: Request
    place: str | None
    attempt: Attempt | None
    turn: int
    is_inner: bool
    # For a request of a step's own client: the address of the worker that has the client.
    worker: str | None = None


class CacheLookup(NamedTuple):
    """Asks for a cached step's record. To store a record, a worker sends the Record itself."""

    key: str


class WorkerReport(NamedTuple):
    """What a worker sends to the driver's inbox."""

    # The name of the queue on which the worker listens.
    reply_to: str
    # The rows that have ended, by position.
    rows: list[tuple[int, Row]]
    # Each has a number, the position of the row that asks, and a pickled message.
    questions: list[tuple[int, int, bytes]]
    stopped: BaseException | None


class Wire:
    """Pickles messages. Both sides have the same list of the flow's classes and providers, which are sent by index.

    So a result is an instance of the notebook's own class, and a call reaches the user's own provider object. If a
    class were sent back by value, cloudpickle would overwrite the methods of the original.
    """

    def __init__(self, known: Sequence[Any]) -> None:
        self._known = known
        self._numbers = {id(part): number for number, part in enumerate(known)}

    def dumps(self, value: Any) -> bytes:
        file = io.BytesIO()
        _Pickler(file, lambda part: self._numbers.get(id(part))).dump(value)
        return file.getvalue()

    def loads(self, data: bytes) -> Any:
        return _Unpickler(io.BytesIO(data), self._known).load()

    def pickling_error(self, value: Any) -> str | None:
        """Why a value cannot be pickled and unpickled, or `None` if it can."""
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
    run = plan.run._replace(gateway=Gateway(Stages()), stop=None, parent=None, namespace=_tool_globals(plan))
    known: dict[int, Any] = {}

    def note(part: Any) -> None:
        if isinstance(part, (type, Provider)):
            known[id(part)] = part

    file = io.BytesIO()
    pickler = _Pickler(file, note)
    try:
        pickler.dump(replace(plan, run=run))
    except Exception as error:
        culprit = next((f"Step {step.name!r}" for step in plan.run.steps if Wire(()).pickling_error(step)), "The flow")
        raise UsageError(
            f"{culprit} cannot be sent to Dask workers: {describe(error)}. Open connections and locks inside the "
            "step, or keep them in a module that the workers import."
        ) from error
    listed = list(known.values())
    pickler.dump(listed)  # the same pickler, so that the list and the plan unpickle to the same objects
    return file.getvalue(), Wire(listed)


def unpack(packed: bytes) -> tuple[RowPlan, Wire]:
    unpickler = pickle.Unpickler(io.BytesIO(packed))
    return unpickler.load(), Wire(unpickler.load())


def _tool_globals(plan: RowPlan) -> dict[str, Any]:
    """The globals that workers need: the tools and stand-ins, and only if a step looks them up by name."""
    namespace = plan.run.namespace
    if not any(map(_finds_tools, plan.run.steps)):
        return {}
    tools = {variable: namespace[variable] for variable in tool_variables(namespace).values()}
    return tools | {NOTEBOOK_STAND_INS: ToolsProvider.beside(namespace).stand_in_requests}


def _finds_tools(step: Step) -> bool:
    return step.kind == "yaml" or (isinstance(step.provider, str) and step.provider.startswith("tools"))
