"""A real MongoDB on loopback."""

import shutil
import socket
import subprocess
import time
import uuid

from tests.support.real import TOOLS, free_port, require


def find_mongod():
    return shutil.which("mongod", path=TOOLS / "mongodb" / "bin") or shutil.which("mongod")


class Mongo:
    """Runs inside a `with` block. It can be stopped and started again on the same port and data."""

    def __init__(self, folder):
        self._program = require(find_mongod(), "This test needs MongoDB: run `make mongo`.")
        self._folder = folder
        self._process = None
        self.port = free_port()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.kill()

    def new_url(self):
        """That of an empty database."""
        return f"mongodb://127.0.0.1:{self.port}/test_{uuid.uuid4().hex}"

    def start(self):
        log = self._folder / "mongod.log"
        options = f"--bind_ip 127.0.0.1 --port {self.port} --nounixsocket --wiredTigerCacheSizeGB 0.25".split()
        with log.open("a") as output:
            command = [self._program, "--dbpath", self._folder, *options]
            self._process = subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT)
        deadline = time.monotonic() + 120
        while not self._listens():
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"MongoDB did not start:\n{log.read_text()[-2000:]}")
            time.sleep(0.05)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
