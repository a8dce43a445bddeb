"""What the stages need to know when an adapter, such as FallbackProvider, tries one request on several providers.

The adapter first searches the recording for each provider's answer, and only then sends. Each of those is an attempt.
"""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass

from flownb.core.errors import StopSignal
from flownb.core.system.threads import Inherited


class NotOnRecord(StopSignal):
    """The attempt was only to look in the recording, which has no answer."""


class SharedPlace(ExitStack):
    """The position of a request among identical requests, which is part of its recording key.

    All attempts share it, so it is the same whichever provider answers. It is held until the last attempt ends.
    """

    first_digest: str | None = None
    first_provider = ""
    place = ""


@dataclass(slots=True)
class Attempt:
    shared: SharedPlace
    recorded_only: bool = False
    has_backup: bool = False
    # Once this is set, a further request from the adapter is an ordinary call, and no part of the attempt.
    answered: bool = False


current_attempt: Inherited[Attempt | None] = Inherited("flownb_attempt", None)
