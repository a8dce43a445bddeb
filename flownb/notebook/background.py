"""A panel's run works on a thread, beside the cells. This is how it shares the kernel, and how it is stopped."""

from __future__ import annotations

from concurrent.futures import wait
from threading import Event, RLock
from typing import Any

from flownb.calls.open_call import Next, OpenCall
from flownb.core.calls import Reply
from flownb.core.errors import Stopped
from flownb.core.system.pool import in_background
from flownb.versions import receive_messages

_POLL = 0.05  # seconds


class RunLock:
    """One run at a time. Stopping a panel's run also stops a cell that waits for it, which would run the same steps."""

    def __init__(self, shell: Any) -> None:
        # The stop flag of each panel's run, by the id of its Stop button.
        self.stops: dict[str, Event] = {}
        self._shell, self._lock, self._listening = shell, RLock(), False

    def __enter__(self) -> None:
        stops = [stop for stop in list(self.stops.values()) if not stop.is_set()]
        while not self._lock.acquire(timeout=_POLL):
            receive_messages(self._shell)
        if any(stop.is_set() for stop in stops):
            self._lock.release()
            raise Stopped("The panel's run was stopped, and so was this one, which waited for it.")

    def __exit__(self, *exception: object) -> None:
        self._lock.release()

    def listen(self) -> None:
        """Let an interrupt or a Stop button stop a panel's run immediately.

        By default a kernel ignores an interrupt between cells, and queues a click until the running cell ends.
        """
        kernel: Any = getattr(self._shell, "kernel", None)
        if self._listening or getattr(kernel, "shell_stream", None) is None:
            return
        self._listening, kernel.saved_sigint_handler = True, self._stop_all
        self._shell.events.register("post_run_cell", self._after_cell)
        # pyzmq's own way to set this, `on_recv`, is safe only on the thread that reads the stream.
        deliver = kernel.shell_stream._recv_callback

        def peek(frames: list[Any]) -> Any:
            for button, stop in list(self.stops.items()):
                content = bytes(frames[-1])
                if button.encode() in content and b'"click"' in content:
                    stop.set()
            return deliver(frames)

        kernel.shell_stream._recv_callback = peek

    def _after_cell(self, result: Any) -> None:
        if isinstance(getattr(result, "error_in_exec", None), KeyboardInterrupt):
            self._stop_all()

    def _stop_all(self, *signal: object) -> None:
        for stop in list(self.stops.values()):
            stop.set()


def unless_stopped(call: OpenCall, next: Next) -> Reply:
    """A stage that abandons a call when its run is stopped, without waiting for the service to answer."""
    answer = in_background(lambda: next(call))
    while not wait([answer], _POLL).done:
        call.scope.check_stop()
    return answer.result()
