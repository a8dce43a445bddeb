"""A scripted task for `improve`: the model sends refunds to the wrong team until the prompt has a rule for them."""

import json

from tests.support.shots import like_the_nearest, own_prompt, shots_in

RULE = "Refunds go to payment."
TOPICS = {"my invoice is wrong": "payment", "I want a refund": "payment", "the parcel is late": "delivery"}
ROWS = [{"text": f"Ticket {n}: {topic}", "team": team} for n in range(40) for topic, team in TOPICS.items()]


def is_for_writer(request):
    return request.system.startswith("You improve a prompt")


def adding_the_rule(asked):
    saw_a_refund = "refund" in json.dumps(asked["mistakes"])
    return f"{RULE} {asked['prompt']}" if saw_a_refund else asked["prompt"]


def scripted(rewrite=adding_the_rule, *, copies_shots=False):
    """A Server's `answer`. `rewrite` is the writer, which is given its request as a dict."""

    def answer(request):
        if is_for_writer(request):
            return {"rule": "Scripted.", "prompt": rewrite(json.loads(request.prompt))}
        if copies_shots and shots_in(request):
            return like_the_nearest(request)
        prompt = own_prompt(request)
        is_payment = "invoice" in prompt or (RULE in prompt and "a refund" in prompt)
        return {"value": "payment" if is_payment else "delivery"}

    return answer
