"""A flow with each form of a parallel step's place. Running this file records `parallel.jsonl`."""

from flownb import Flow, Provider, Reply

STEPS = ("one", "two", "vote", "same_vote", "python", "three")


class Counting(Provider):
    recording_key = "counting"

    def __init__(self):
        self.asked = []

    def complete(self, request):
        self.asked.append(request.step)
        return Reply(f"for {request.step}")


def flow_of(names, provider, recording, parallel=True):
    flow = Flow("sections", provider=provider, recording=recording)
    for position, name in enumerate(names):
        options = {"parallel": parallel and position > 0}
        if name.endswith("python"):
            flow.step(lambda ctx, name=name: ctx.llm.ask(name), name=name, **options)
        else:
            flow.prompt(name, name.removeprefix("same_"), **options)
    return flow


if __name__ == "__main__":
    flow_of(STEPS, Counting(), "parallel.jsonl").run()
