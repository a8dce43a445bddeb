"""How long `%flow export` takes, its check in a fresh process included. Run `python -m benchmarks.export`."""

import os
import tempfile
from contextlib import chdir
from time import perf_counter
from unittest.mock import patch

from benchmarks.report import Figure, figures
from benchmarks.timing import best
from tests.support.notebook import new_shell
from tests.support.server import MODEL, Server

STEPS = 100


def export_seconds(*flags: str) -> list[float]:
    """For each set of flags. Half of the steps are prompts, and half are Python with a helper and a constant."""
    with (
        tempfile.TemporaryDirectory() as folder,
        chdir(folder),
        Server() as server,
        patch.dict(os.environ, OPENAI_BASE_URL=server.url),
        new_shell() as nb,
    ):
        nb.run(f"%flow provider openai:{MODEL}", "%flow input 'Where is my card?'", "import re")
        for n in range(STEPS // 2):
            nb.run(
                f"LIMIT_{n} = {n + 20}\n\n\ndef tidy_{n}(text):\n    return re.sub(r'\\s+', ' ', text)[:LIMIT_{n}]",
                f"%%flowstep ask_{n} --prompt\nAnswer question {n} of this customer: {{{{ input }}}}",
                f"%%flowstep short_{n}\ntidy_{n}(ctx['ask_{n}'])",
            )
        exports = (lambda given=given: nb.run(f"%flow export hundred.py {given}") for given in flags)
        return best(*exports, rounds=5, clock=perf_counter)


def report() -> str:
    plain, with_tests = export_seconds("", "--tests")
    return figures(
        [
            Figure(f"export {STEPS} steps, check included", plain, "s", target=("under", 3)),
            Figure("the same with `--tests`, which are run too", with_tests, "s", target=("under", 3)),
        ]
    )


if __name__ == "__main__":
    print(report())
