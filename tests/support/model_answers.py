"""A real model's answers to the manual's examples, which the scripted server gives again.

They are played back by the server, and not from a recording, so that flownb makes its calls as it does for a reader.
"""

import hashlib
import json
import threading
from urllib.request import Request, urlopen

from tests.support.server import raw, reply, status, tool_call

MISSING = "No answer to this request is kept. Run `pytest tests/manual --rewrite --ollama URL`."


class ModelAnswers:
    """A `Server`'s `answer`. Given an Ollama's address, it asks there for what the file lacks."""

    def __init__(self, file, ollama=None):
        records = map(json.loads, file.read_text().splitlines()) if file.exists() else ()
        self.file, self.ollama, self.kept = file, ollama, {record["key"]: record for record in records}
        self.used, self.lock = set(), threading.Lock()

    def __call__(self, request):
        if native := request.api == "ollama":  # an answer is kept for both of its APIs
            request = request.in_openais_form()
        body = {name: value for name, value in request.body.items() if not name.startswith("stream")}
        key = hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()[:16]
        with self.lock:
            if key not in self.kept:
                if self.ollama is None:
                    return status(400, MISSING)
                self.kept[key] = {"key": key, "prompt": request.prompt, **self._ask(request.api, body)}
                self._write(self.kept)
            self.used.add(key)
        record = self.kept[key]
        if "vectors" in record:
            vectors, tokens = [row["embedding"] for row in record["vectors"]["data"]], record["vectors"]["usage"]
            return raw(
                {"embeddings": vectors, "prompt_eval_count": tokens["prompt_tokens"]} if native else record["vectors"]
            )
        return reply(record["text"], *(tool_call(*call) for call in record["calls"]), usage=record["usage"])

    def drop_unused(self):
        self._write(self.used)

    def _write(self, keys):
        self.file.write_text("".join(json.dumps(self.kept[key], ensure_ascii=False) + "\n" for key in sorted(keys)))
        if not keys:
            self.file.unlink()

    def _ask(self, api, body):
        if api == "embeddings":
            return {"vectors": self._post("embeddings", body)}
        answer = self._post("chat/completions", {"temperature": 0, **body})
        message, usage = answer["choices"][0]["message"], answer["usage"]
        calls = [[call["function"]["name"], call["function"]["arguments"]] for call in message.get("tool_calls", ())]
        return {
            "text": message["content"],
            "calls": calls,
            "usage": [usage["prompt_tokens"], usage["completion_tokens"]],
        }

    def _post(self, path, body):
        request = Request(f"{self.ollama}/v1/{path}", json.dumps(body).encode(), {"Content-Type": "application/json"})
        with urlopen(request) as response:
            return json.load(response)
