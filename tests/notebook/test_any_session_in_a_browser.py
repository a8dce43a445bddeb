"""The sessions of test_any_session.py in a real browser, two notebooks at once. FLOWNB_TEST_SEEDS=1-5 plays others."""

import pytest

from tests.support.fresh_run import answer
from tests.support.lab_notebook import LabNotebook
from tests.support.person import Person, seeds

RANDOM_MOVES = 12


class PersonInABrowser(Person):
    def __init__(self, seed, lab):
        def open_notebook(*arguments):
            return LabNotebook.create(lab, *arguments, beside=self.page if self.pages else None)

        super().__init__(seed, open_notebook)

    def save_all(self):
        for _ in self.pages:
            self.switch()
            self.save()

    def switch(self):
        self.pages = self.pages[::-1]

    def open_another(self):
        """The new notebook is Untitled.ipynb, as the first one was when it performed its effects."""
        self.save_all()
        self.start_notebook()
        self.look()
        self.switch()
        self.rename_effects()

    def reload(self):
        self.save_all()
        self.page.reload(others=self.pages[:-1])


@pytest.mark.filterwarnings("ignore:.*has no recording")
@pytest.mark.parametrize("seed", seeds(1))
def test_no_cell_misleads_and_no_effect_happens_twice(seed, lab, server, monkeypatch):
    server.answer = answer
    (folder := lab.root / f"session-{seed}").mkdir()
    monkeypatch.chdir(folder)
    person = PersonInABrowser(seed, lab)
    later = [person.run_all_twice, person.duplicate, person.reload, person.run_stale, person.switch, person.switch]
    later += person.some_moves(RANDOM_MOVES)
    person.random.shuffle(later)
    person.play([person.run_all_twice, person.name_notebook, person.move, person.insert, person.open_another, *later])
