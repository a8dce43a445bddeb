"""Reads the shots in a request to the scripted server."""

import json
import re


def shots_in(request):
    """Each as its input and its answer, in the order sent."""
    return re.findall(r"^Input: (.*?)\nAnswer: (.*?)\n\n", request.prompt, re.MULTILINE | re.DOTALL)


def inputs_shown(request):
    return [input for input, _ in shots_in(request)]


def own_prompt(request):
    return request.prompt.rpartition("\n\n")[2]


def like_the_nearest(request):
    """A Server's `answer`, which copies the last shot's."""
    if request.api == "embeddings":
        return ""
    answer = shots_in(request)[-1][1]
    return json.dumps({"value": answer}) if "value" in (request.schema or {}).get("properties", ()) else answer
