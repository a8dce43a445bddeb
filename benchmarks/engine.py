"""What the engine itself costs: `python -m benchmarks.engine`.

Each figure is the process's CPU time in the best of several rounds, so other work on the machine moves it little.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from time import process_time

from flownb import Flow, OpenAIProvider, Recording, Reply, Request, Usage
from flownb.core.text import digest

ROUNDS = 15


class Canned(OpenAIProvider):
    """Is keyed and priced as a real model is, and answers without a network."""

    def complete(self, request: Request) -> Reply:
        return Reply("Your card is on its way, and should arrive within five working days.", usage=Usage(30, 15))


def step_microseconds(steps: int) -> float:
    """A Python step that reads the one before it, in a chain of this length."""
    flow = Flow("chain")
    flow.step(lambda ctx: 0, name="s0")
    for number in range(1, steps):
        flow.step(lambda ctx, earlier=f"s{number - 1}": ctx[earlier] + 1, name=f"s{number}")
    runs = max(1, 10_000 // steps)
    return _best(lambda _: flow.run(), [range(runs)] * ROUNDS) / (runs * steps) * 1e6


def replay_microseconds(recorded: int = 0, steps: int = 20) -> float:
    """A replayed prompt step, template included, with this many other calls in the recording. No call comes twice."""
    flow = Flow("replay", provider=Canned("gpt-4o-mini", base_url="http://127.0.0.1:1/v1"))
    for number in range(steps):
        flow.prompt(f"s{number}", f"Answer question {number} of this customer, briefly: {{{{ input }}}}")
    runs = max(1, 200 // steps)
    rounds = [[f"Where is my card? Ticket {round}-{run}" for run in range(runs)] for round in range(ROUNDS)]
    inputs = [text for texts in rounds for text in texts]
    with tempfile.TemporaryDirectory() as folder:
        recording = Recording(Path(folder, "recording.db"))
        for text in inputs:
            flow.run(text, recording=recording)
            _pad(recording, recorded // len(inputs), text)
        replay = Recording(recording.path, mode="replay")
        return _best(lambda text: flow.run(text, recording=replay), rounds) / (runs * steps) * 1e6


def import_milliseconds() -> float:
    """`from flownb import Flow` in a new process, with its bytecode already compiled."""
    code = "from time import process_time as now; start = now(); from flownb import Flow; print(now() - start)"
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    times = (subprocess.check_output([sys.executable, "-c", code], env=environment) for _ in range(ROUNDS))
    return min(map(float, times)) * 1e3


def _pad(recording: Recording, count: int, salt: str) -> None:
    """Add copies of a real record under other keys, so that the calls to replay lie all over the file."""
    store = recording._store
    real = next(store.records())
    store.put_all(replace(real, key=f"call:{digest([salt, number])}:0") for number in range(count))


def _best(work: Callable[..., object], rounds: Iterable[Iterable[object]]) -> float:
    times = []
    for arguments in rounds:
        start = process_time()
        for argument in arguments:
            work(argument)
        times.append(process_time() - start)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recorded", type=int, default=1_000_000, help="calls in the large recording (0.5 KB each)")
    recorded = parser.parse_args().recorded
    print(f"{step_microseconds(100):7.1f} µs  a step, in a chain of 100")
    print(f"{step_microseconds(10_000):7.1f} µs  a step, in a chain of 10,000")
    print(f"{replay_microseconds():7.1f} µs  a replayed prompt step, in a flow of 20")
    print(f"{replay_microseconds(recorded):7.1f} µs  the same, with {recorded:,} calls recorded")
    print(f"{replay_microseconds(steps=1):7.1f} µs  a whole run of one replayed prompt step")
    print(f"{import_milliseconds():7.1f} ms  from flownb import Flow")


if __name__ == "__main__":
    main()
