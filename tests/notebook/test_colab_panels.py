"""Under a shell of Colab's class, a panel changes its widgets only within a callback. Colab itself is not run."""

import threading

import pytest

from flownb.notebook import TrailWidget
from flownb.notebook.widgets.controls import RoundTrip
from tests.support.notebook import open_widgets
from tests.support.panel import Panel


@pytest.fixture
def colab(nb, monkeypatch):
    monkeypatch.setattr(type(nb.shell), "__module__", "google.colab._shell")
    return nb


def test_a_run_is_finished_and_shown_when_its_click_returns(colab):
    colab.run("%flow provider openai:gpt-4o-mini\nWORD = 'old'", "%%flowstep say --prompt\n{{ WORD }}", "WORD = 'new'")
    panel, threads = Panel(TrailWidget()), set()
    for widget in open_widgets():
        widget.observe(lambda change: threads.add(threading.current_thread()))
    panel.press("run")
    assert "ok echo: new" in panel.text("steps") and threads == {threading.main_thread()}
    panel.widget.close()


def test_a_press_that_waits_for_typed_text_acts_in_the_callback(colab):
    trip, threads = RoundTrip(), []
    trip.then(lambda: threads.append(threading.current_thread()))
    sent, returned = trip.view.children
    returned.value = sent.value
    assert threads == [threading.main_thread()]
