"""`%flow chat`: a chat panel beside the live trail."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from threading import Event

import ipywidgets
from IPython.display import display

from flownb.display.html import Html, div, escape
from flownb.display.messages import transcript
from flownb.display.previews import brief
from flownb.display.style import badge, heading, styled
from flownb.display.trail import Bundle, TrailView
from flownb.notebook.draft import Draft
from flownb.notebook.talk import Talk
from flownb.notebook.widgets.controls import RoundTrip, box, button, html, on_enter, painting, set_visible, with_classes
from flownb.notebook.widgets.panel_widget import PanelWidget

_MOST_LINES = 200


class ChatPanel:
    def __init__(self, draft: Draft, update_copy: Callable[[Bundle], None]) -> None:
        draft.plan.steps_to_run()
        self._draft, self._update_copy = draft, update_copy
        self._trip = RoundTrip()
        self._talk = Talk(draft, self._paint)
        self._head, self._transcript, self._trail = html("grow"), html(), html()
        # The box reports every keystroke, because a browser drops unreported text when any of its traits is set.
        self._box = with_classes(ipywidgets.Text(), "input")
        send = partial(self._trip.then, self._take_turn)
        self._send = button("primary", send, description="Send")
        on_enter(self._box, send)
        self._stop = button("stop", self._stop_turn, icon="stop", tooltip="Stop this turn, and keep the conversation")
        restart = button("restart", self._restart, description="Restart", tooltip="Start a new session")
        chat = box("stack", self._transcript, box("bar", self._box, self._send, self._stop), self._trip.view)
        self.parts = [box("top", box("bar", self._head, restart)), box("beside", chat, self._trail)]
        self._paint()

    def static_copy(self) -> Bundle:
        said, plain = transcript(self._talk.lines, _MOST_LINES)
        page = styled(Html(self._head.value), said, Html(self._trail.value))
        return {"text/html": page, "text/plain": "\n".join(plain)}

    def close(self) -> None:
        self._talk.stop.set()

    def _take_turn(self) -> None:
        with painting():
            talk, message = self._talk, self._box.value
            if talk.busy or talk.done or not message.strip():
                return
            talk.busy, self._box.value = True, ""
            talk.stop = Event()  # the last turn's flag may be set
        try:
            if not talk.say(message) and talk is self._talk and not self._box.value:
                self._box.value = message  # to be sent again
        finally:
            talk.busy = False
            self._paint()

    def _stop_turn(self) -> None:
        self._talk.stop.set()
        self._paint()

    def _restart(self) -> None:
        with painting():
            self._talk.stop.set()
            self._talk = Talk(self._draft, self._paint)
            self._paint()
        self._box.send({"do": "focus"})  # `focus()`, which ipywidgets 7 lacks

    def _paint(self) -> None:
        with painting():
            talk, names = self._talk, list(self._draft.slots)
            said, _ = transcript([*talk.lines, *talk.latest], _MOST_LINES)
            hint = div("dim", "The first message starts a session, and is the flow's input.")
            self._transcript.value = div("chat", said or hint)
            state = badge("ok", "done") if talk.done else badge("waiting", "answering" if talk.busy else "")
            self._head.value = heading(talk.step or self._draft.name, state if talk.lines else "")
            ahead = names[names.index(talk.step) + 1 :] if talk.step in names else names
            coming = div("why dim", "To come: ", brief(" → ".join(ahead), 400)) if ahead and not talk.done else ""
            self._trail.value = escape(TrailView(self._draft.name, talk.trail).table() if talk.trail else "", coming)
            set_visible(self._stop, talk.busy)
            self._stop.description = "Stopping…" if talk.stop.is_set() else "Stop"
            self._box.disabled = talk.done
            self._box.placeholder = "Finished. Restart to talk again." if talk.done else "Message"
            self._send.disabled = talk.busy or talk.done  # last, since it tells the person that the box is ready
            if not talk.busy:
                self._update_copy(self.static_copy())


def show_chat(draft: Draft) -> None:
    display(PanelWidget(partial(ChatPanel, draft)))  # type: ignore[no-untyped-call]
