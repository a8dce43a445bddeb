"""One request offered to several providers in turn: what the stages must know of each attempt."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass

from flownb.core.errors import StopSignal
from flownb.core.system.threads import Inherited


class NotOnRecord(StopSignal):
    """The attempt was only to look in the recording, which has no answer."""


class SharedPlace(ExitStack):
    """The request takes one place among its identical ones, whoever answers, and holds it until the last attempt."""

    first_digest: str | None = None
    first_provider = ""
    place = ""


@dataclass(slots=True)
class Attempt:
    shared: SharedPlace
    recorded_only: bool = False
    has_backup: bool = False
    # What an adapter asks once it has an answer is a call like any other.
    answered: bool = False


current_attempt: Inherited[Attempt | None] = Inherited("flownb_attempt", None)
