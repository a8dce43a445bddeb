"""The provider that answers nothing: a dry run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from flownb.core.calls import Reply, Request
from flownb.core.system.secrets import redact
from flownb.providers.provider import Provider

if TYPE_CHECKING:
    from flownb.providers.by_hand import ByHand


class NoneProvider(Provider):
    """Accepts everything, keeps nothing and answers `None`. With the model "log", it logs what it gets at INFO."""

    answers_offline = True
    answers_nothing = True

    def __init__(self, model: str = "") -> None:
        self.model = model

    def complete(self, request: Request) -> Reply:
        self._log("complete", request.messages)
        return Reply(None)

    def instructions(self, text: str) -> None:
        self._log("instructions", text)

    def prompt(self, text: str) -> None:
        self._log("prompt", text)

    def add_tools(self, source: Any, names: Sequence[str] | None = None) -> None:
        self._log("add_tools", source)

    def add_prompts(self, source: Any) -> None:
        self._log("add_prompts", source)

    def add_resources(self, source: Any) -> None:
        self._log("add_resources", source)

    def clear(self) -> None:
        self._log("clear", "")

    @property
    def tool_names(self) -> Sequence[str]:
        return ()

    def __repr__(self) -> str:
        return f"NoneProvider({self.model!r})" if self.model else "NoneProvider()"

    @property
    def _by_hand(self) -> ByHand:
        from flownb.providers.by_hand import ByHand

        return ByHand()

    @property
    def trail_name(self) -> str:
        return f"none:{self.model}" if self.model else "none"

    def _log(self, method: str, given: object) -> None:
        if self.model == "log":
            import logging

            logging.getLogger("flownb.providers").info("%s: %s", method, redact(str(given)))
