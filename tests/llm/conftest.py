import pytest

from flownb import Flow


@pytest.fixture(params=["chat", "responses"])
def provider(server, request):
    return server.provider(api=request.param)


@pytest.fixture
def in_step(provider):
    """Gives what a function of `ctx.llm` gives, as a step of a recorded flow."""

    def run(function, **options):
        flow = Flow(provider=provider, recording="r.db")
        flow.step(lambda ctx: function(ctx.llm), name="a")
        return flow.run(**options).result

    return run
