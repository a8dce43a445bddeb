import pytest

from flownb import FlowEngine
from tests.support.mongo import Mongo


@pytest.fixture(scope="session")
def mongo(tmp_path_factory):
    with Mongo(tmp_path_factory.mktemp("mongo")) as running:
        yield running


@pytest.fixture(params=["sqlite", "mongo"])
def place(request, tmp_path):
    """Where an empty store is, of each kind."""
    return str(tmp_path / "sessions.db") if request.param == "sqlite" else request.getfixturevalue("mongo").new_url()


@pytest.fixture
def engines():
    """Makes engines, and closes them after the test."""
    made = []

    def make(flow, store="sessions.db", **options):
        made.append(FlowEngine([flow], store=store, **options))
        return made[-1]

    yield make
    for engine in made:
        engine.close()
