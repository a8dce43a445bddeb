"""Other processes, forked from this one so that they start with everything imported."""

import faulthandler
import json
import os
import signal
import sys
import tempfile


class Fork:
    """Runs a function in a new process, from the moment that it is made."""

    def __init__(self, function, *arguments):
        self._outcome = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._pid = os.fork()
        if self._pid == 0:
            try:
                faulthandler.register(signal.SIGALRM, sys.__stderr__, chain=True)  # shows where it hangs
                signal.alarm(120)
                json.dump(_outcome(function, arguments), self._outcome)
                self._outcome.flush()
            finally:
                os._exit(0)

    def result(self):
        """What the function gave, or "ErrorType: message", or "killed"."""
        _, status = os.waitpid(self._pid, 0)
        with self._outcome as outcome:
            outcome.seek(0)
            killed = os.waitstatus_to_exitcode(status) in (-signal.SIGKILL, -signal.SIGTERM)
            return "killed" if killed else json.load(outcome)


def _outcome(function, arguments):
    try:
        return function(*arguments)
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def die(*ignored):
    os.kill(os.getpid(), signal.SIGKILL)


def append(name, line):
    """Leave a line that outlives the process."""
    with open(name, "a") as file:
        file.write(f"{line}\n")


def lines_of(name):
    with open(name, "a+") as file:
        file.seek(0)
        return file.read().splitlines()
