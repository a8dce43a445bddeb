"""Carries out the panel's controls: set the input or the provider, pin, run and export.

Each action leaves a Feedback, with the magic that does the same and any error.
"""

from __future__ import annotations

import shlex
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from threading import Event, Thread

from flownb.core.errors import StepError, Stopped, describe
from flownb.notebook.draft import Draft, Setting
from flownb.notebook.input_driver import InputDriver
from flownb.notebook.magics.arguments import provider_code
from flownb.versions import shows_updates_from_threads


@dataclass(frozen=True)
class Feedback:
    magic: str = ""
    remark: str = ""
    result: str = ""
    failed: bool = False
    # The workspace's count of edits at the time. An error is dropped after the next edit.
    at: int = 0
    # The setting whose text was refused.
    refused: str | None = None


class PanelActions:
    """None of them performs an effect. Those that take time work on a thread, where the host allows it."""

    def __init__(self, draft: Draft, changed: Callable[[], None]) -> None:
        self._feedback = Feedback()
        # The id of the Stop button.
        self.stop_button = ""
        # The stop flag of the run or the export in progress.
        self.stop: Event | None = None
        self.exporting = False
        self._draft, self._changed = draft, changed
        self._stops = draft.workspace.one_run_at_a_time.stops
        draft.workspace.one_run_at_a_time.listen()

    @property
    def feedback(self) -> Feedback:
        outdated = self._feedback.failed and self._feedback.at != self._draft.workspace.edits
        return Feedback() if outdated else self._feedback

    def set(self, setting: Setting, text: str) -> None:
        draft = self._draft
        if setting == "input":
            self._do(lambda: draft.set(setting, text or "None"), f"%flow input {text or None}", setting=setting)
        elif text:
            code = partial(provider_code, text, draft.workspace.namespace)
            self._do(lambda: draft.set(setting, code()), f"%flow provider {text}", setting=setting)
        else:
            self._changed()  # which puts the provider back in its box

    def toggle_pin(self, step: str) -> None:
        if (slot := self._draft.slots.get(step)) and slot.pin:
            self._do(lambda: self._draft.unpin(step), f"%flow unpin {step}")
        else:
            self._do(lambda: self._draft.pin(step), f"%flow pin {step}")

    def run_stale(self) -> None:
        remark = "It runs the other steps too, and performs effects."
        self._start(self._run_stale, "%flow run", remark)

    def _run_stale(self, stop: Event) -> None:
        running = InputDriver(self._draft, stop)
        with running.then_on_examples(failed_too=True):
            running.stale(failed_too=True)

    def ask_afresh(self, step: str) -> None:
        self._start(
            lambda stop: InputDriver(self._draft, stop).step(step, fresh=True, effects=False),
            f"%%flowstep {step} --fresh",
            "Add the flag to the step's own cell.",
        )

    def export(self, path: str, tests: bool) -> None:
        def work(stop: Event) -> str:
            from flownb.notebook.exporting import export

            # The export would refresh the trail too, but where it cannot be stopped. It refuses pins.
            if not any(slot.pin for slot in self._draft.slots.values()):
                with suppress(StepError):
                    InputDriver(self._draft, stop).stale()
            if stop.is_set():
                raise Stopped
            return export(self._draft, path, tests=tests)

        self._start(work, f"%flow export {shlex.quote(path)}{' --tests' if tests else ''}", exporting=True)

    def halt(self) -> None:
        if (stop := self.stop) is not None:
            stop.set()
            self._changed()

    def _start(
        self, work: Callable[[Event], str | None], magic: str, remark: str = "", exporting: bool = False
    ) -> None:
        if self.stop is not None or self.feedback.refused:
            return  # a click that was already on its way
        stop = self.stop = self._stops[self.stop_button] = Event()
        self._feedback, self.exporting = Feedback(self._for_this_flow(magic), remark), exporting
        self._changed()
        run = partial(self._do, lambda: work(stop), magic, remark, started=True)
        if shows_updates_from_threads(self._draft.workspace.shell):
            Thread(target=run, name="flownb-run", daemon=True).start()
        else:
            run()

    def _do(
        self,
        work: Callable[[], str | None],
        magic: str,
        remark: str = "",
        started: bool = False,
        setting: str | None = None,
    ) -> None:
        result, failed = "", False
        try:
            self._draft.workspace.follow_page()
            result = work() or ""
        except StepError:
            pass  # the trail shows it
        except Stopped:
            result = "Stopped."
        except BaseException as error:  # a step may even call sys.exit
            result, failed = describe(error), True
        try:
            self._draft.workspace.publish(self._draft)
        finally:
            at, refused = self._draft.workspace.edits, setting if failed else None
            self._feedback = Feedback(self._for_this_flow(magic), remark, result, failed, at, refused)
            if started:
                del self._stops[self.stop_button]
                self.stop, self.exporting = None, False
            self._changed()

    def _for_this_flow(self, magic: str) -> str:
        elsewhere = self._draft.workspace.current is not self._draft and not magic.startswith("%%")
        return f"%flow use {self._draft.variable}\n{magic}" if elsewhere else magic
