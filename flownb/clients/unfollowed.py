"""Detects model requests that flownb cannot record, such as those sent with boto3, aiohttp or `requests`.

Such a request cannot be replayed or priced. So it is refused wherever flownb has promised not to spend, and is
otherwise sent with a note on its step.
"""

from __future__ import annotations

import json
import os
import re
from functools import wraps
from types import ModuleType
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from flownb.calls.budget import kernel_budget
from flownb.core.errors import NotSent, StopSignal
from flownb.core.running.user_code import current_code
from flownb.core.scope import Scope, current_scope
from flownb.providers.choice import choose, is_offline

if TYPE_CHECKING:
    from flownb.calls.replay import Replay

# The routes of models that `api_at` does not know, each as the end of a path.
_OTHER_ROUTES = (
    # Bedrock and SageMaker
    r"/model/.+/(invoke|invoke-with-response-stream|converse|converse-stream)",
    r"/agents/[^/]+/agentAliases/[^/]+/sessions/[^/]+/text",
    r"^/(async-invoke|retrieveAndGenerate|retrieveAndGenerateStream)",
    r"^/endpoints/[^/]+/(invocations|invocations-response-stream)",
    # Gemini and Vertex AI
    r"/models/[^/]+:(batchGenerateContent|predict|predictLongRunning|rawPredict|streamRawPredict)",
    # OpenAI, Azure, and the servers that copy them
    r"/(v1|deployments/[^/]+)/images/(generations|edits|variations)",
    r"/(v1|deployments/[^/]+)/audio/(speech|transcriptions|translations)",
    r"/deployments/[^/]+/completions",
)
_OTHER_ROUTE = re.compile(f"({'|'.join(_OTHER_ROUTES)})$")
# Ollama's, Cohere's and Mistral's, and OpenAI's older ones. Any service may use these words, so the body decides.
_COMMON_ROUTE = re.compile(r"/(api|v[12])/(chat|generate|embed|rerank|ocr|moderations|(fim/)?completions)$")

# By the package that defines the class of the connection.
_CLIENTS = {"botocore": "boto3", "urllib3": "requests or urllib3", "http": "urllib or http.client"}

_REPLAY = "the mode is `replay`"
_FIX = "Ask through `ctx.llm`, or move the request into the `complete` of a Provider."


class NotFollowed(StopSignal):
    """A step's own client would make an unrecorded model call in a run that must account for every call."""


def check_request(client: str, method: str, url: str, body: object) -> None:
    """Called before a client sends a request that flownb does not follow. `body` may be a stream."""
    code, scope = current_code.get(), current_scope.get()
    if code is None or not _is_for_model(method, url, body):
        return
    if refusal := _refusal(scope, client):
        raise code.escape(refusal)
    if scope is not None:
        scope.log.notes.append(f"a request to a model through {client} is not recorded or counted")


def runs_offline(scope: Scope) -> bool:
    """Whether the run's provider is offline, or the step's own."""
    return is_offline(choose(scope.run.provider, scope.step and scope.step.provider, scope.run.namespace))


def _refusal(scope: Scope | None, client: str) -> StopSignal | None:
    if scope is not None and runs_offline(scope):
        return NotSent(
            f"its request to a model through {client} was not sent, because the provider is offline. "
            f"flownb cannot list that request. {_FIX}"
        )
    if reason := _why_refused(scope):
        return NotFollowed(
            f"{'The code' if scope is None else scope.subject} would call a model through {client}. flownb cannot "
            f"follow that request, and did not send it because {reason}. {_FIX}"
        )
    return None


def _is_for_model(method: str, url: str, body: object) -> bool:
    if method.upper() != "POST":
        return False
    from flownb.clients.apis import api_at

    path, api = urlsplit(url).path, api_at(method, url)
    if _OTHER_ROUTE.search(path):
        return True
    if body is None or (api is None and not _COMMON_ROUTE.search(path)):
        return False
    if not isinstance(body, str | bytes | bytearray):
        return True  # reading a stream would use it up, so the route alone decides
    try:
        fields = json.loads(body)
    except ValueError:
        return False
    if api is not None:
        return api.is_model_request(url, fields)
    return isinstance(fields, dict) and "model" in fields


def _why_refused(scope: Scope | None) -> str | None:
    if scope is None:  # export's check watches its whole process, also outside steps
        return _REPLAY if os.environ.get("FLOWNB_MODE") == "replay" else None
    gateway: Any = scope.run.gateway
    if reason := gateway.beside_recording(_why_process_refuses):
        return str(reason)
    for outer in scope.outwards():
        if outer.run.batch_option is not None:
            return f"the batch has `{outer.run.batch_option}`"
    return None


def _why_process_refuses(replay: Replay) -> str | None:
    """On Dask, the driver runs this, since only it knows the mode and the kernel's budget."""
    if replay.reads_only:
        return "an estimate sends nothing"
    if replay.mode == "replay":
        return _REPLAY
    if kernel_budget.limit is not None:
        return "`%flow budget` is set"
    return None


def check_httpx(request: Any) -> None:
    """For a request to a route that `catching.py` does not handle."""
    check_request("httpx", request.method, str(request.url), getattr(request, "_content", request.stream))


def watch_connections(module: ModuleType) -> None:
    """For http.client, which urllib uses, and for urllib3.connection, which requests and botocore use."""
    send = module.HTTPConnection.request

    @wraps(send)
    def request(self: Any, method: str, url: str, body: object = None, *args: Any, **options: Any) -> Any:
        package = type(self).__module__.partition(".")[0]
        check_request(_CLIENTS.get(package, package), method, url, body)
        return send(self, method, url, body, *args, **options)

    module.HTTPConnection.request = request


def watch_aiohttp(module: ModuleType) -> None:
    send = module.ClientRequest.send

    @wraps(send)
    async def checked_send(self: Any, *args: Any, **options: Any) -> Any:
        body = getattr(self.body, "_value", self.body)  # the public ways to read a payload would use up a stream
        check_request("aiohttp", self.method, str(self.url), body)
        return await send(self, *args, **options)

    module.ClientRequest.send = checked_send
