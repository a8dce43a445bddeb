import pytest

from flownb import Flow


@pytest.fixture
def echoing(server):
    """A flow of one model call, whose prompt is its input."""
    flow = Flow("echoing", provider=server.provider())
    flow.prompt("said", "{{ input }}")
    return flow
