"""Flow "signup", exported from a notebook by flownb."""

from flownb import Done, Flow, FlowContext


def keep(name: str) -> Done:
    return Done(name)


signup = Flow("signup", provider="openai:gpt-4o-mini")

signup.chat("name", "Ask for a name.", tools=[keep])


@signup.step(effect=True)
def welcome(ctx: FlowContext) -> str:
    return f"Welcome, {ctx['name']}."


# flownb export, format 1, checksum e5a345cdc1883b71
