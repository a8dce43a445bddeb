"""The flag that ends a run before its next step or call."""

from __future__ import annotations

from threading import Event

from flownb.core.errors import describe

INTERRUPTED = "Interrupted."


class Stop(Event):
    """Set when a run or a batch must end. It also counts as set when any of the `outer` flags is."""

    def __init__(self, *outer: Event | None) -> None:
        super().__init__()
        self._outer = [flag for flag in outer if flag is not None]
        self.reason: str | None = None
        self.signal: BaseException | None = None

    def is_set(self) -> bool:
        return super().is_set() or any(flag.is_set() for flag in self._outer)

    def because(self, signal: BaseException) -> None:
        """Set the flag. Only the first cause is kept."""
        if self.reason is None:
            self.signal = signal
            self.reason = INTERRUPTED if isinstance(signal, KeyboardInterrupt) else describe(signal)
            self.set()
