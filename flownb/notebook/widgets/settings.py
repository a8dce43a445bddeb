"""The controls for a flow's provider and its example input."""

from __future__ import annotations

from functools import partial

import ipywidgets

from flownb.display.html import shown
from flownb.display.previews import brief
from flownb.notebook.draft import Draft, Setting
from flownb.notebook.widgets.actions import PanelActions
from flownb.notebook.widgets.controls import RoundTrip, box, on_change, on_enter, set_options, with_classes
from flownb.providers.provider import Provider

_LONGEST = 2000


class Settings:
    """Each text box shows the current setting. After an error it keeps the refused text, so that it can be mended."""

    def __init__(self, draft: Draft, actions: PanelActions) -> None:
        self._draft, self._actions, self._trip = draft, actions, RoundTrip()
        # The list's labels, by what `%flow provider` takes. Each spec that is used joins them.
        self._specs = {"none": "None (dry run)", "tools:yaml": "YAML tools", "openai:gpt-6-luna": "openai:gpt-6-luna"}
        self._list = with_classes(ipywidgets.Dropdown(description="Provider"), "provider")
        self._boxes: dict[Setting, ipywidgets.Text] = {
            "provider": with_classes(ipywidgets.Text(continuous_update=False), "spec"),
            "input": with_classes(ipywidgets.Text(description="Input", continuous_update=False), "input"),
        }
        self._entered: Setting | None = None
        self.view = box("bar settings", self._list, *self._boxes.values(), self._trip.view)
        on_change(self._list, partial(self._set, "provider"))
        for setting, text_box in self._boxes.items():
            on_change(text_box, partial(self._set, setting))
            on_enter(text_box, partial(self._enter, setting))

    def paint(self, busy: bool) -> None:
        self._list.disabled = busy
        given = self._draft.settings.get("input")
        self._paint_box("provider", self._paint_list(), "or any spec", busy)
        self._paint_box("input", given.code if given else "", 'Python, such as "some text" or rows[0]', busy)

    def apply_entered(self) -> None:
        """Enter on text that has not changed evaluates it again."""
        setting, self._entered = self._entered, None
        if setting is not None and (text := self._boxes[setting].value):
            self._set(setting, text)

    def _enter(self, setting: Setting) -> None:
        self._entered = setting
        self._trip.then(self.apply_entered)

    def _set(self, setting: Setting, text: str) -> None:
        self._entered = None
        self._actions.set(setting, text.strip())

    def _paint_box(self, setting: Setting, code: str, hint: str, busy: bool) -> None:
        text_box = self._boxes[setting]
        text_box.disabled = busy
        if self._actions.feedback.refused != setting:
            editable = len(code) <= _LONGEST and shown(code) == code and "\n" not in code
            text_box.value = code if editable else ""
            text_box.placeholder = hint if editable else brief(shown(code), 200)

    def _paint_list(self) -> str:
        """Update the list of providers, and give the current one's spec or variable name."""
        held = self._draft.plan.provider
        variables = self._draft.workspace.namespace.copy().items()
        objects = {name: value for name, value in variables if issubclass(type(value), Provider) and name[0] != "_"}
        if isinstance(held, str):
            self._specs.setdefault(shown(held), shown(held))
        chosen = shown(held) if isinstance(held, str) else next((name for name in objects if objects[name] is held), "")
        labels = self._specs | {name: shown(f"{name} ({provider.trail_name})") for name, provider in objects.items()}
        if not chosen:
            labels[""] = shown(held.trail_name) if isinstance(held, Provider) else "Not set"
        set_options(self._list, [(label, value) for value, label in labels.items()], list(labels).index(chosen))
        return held if isinstance(held, str) else chosen
