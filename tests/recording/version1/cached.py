"""A cached step that asks a model. Running this file records `cached.jsonl`."""

from flownb import Flow, Provider, Reply


class Counting(Provider):
    recording_key = "counting"
    asked = 0

    def complete(self, request):
        self.asked += 1
        return Reply("a summary")


def flow_of(provider):
    flow = Flow("index", provider=provider, recording="cached.jsonl")
    flow.step(lambda ctx: ctx.llm.ask("Summarise").upper(), name="summary", cache=True)
    return flow


if __name__ == "__main__":
    flow_of(Counting()).run()
