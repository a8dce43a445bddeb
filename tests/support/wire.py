"""Requests and answers as the OpenAI APIs spell them."""

import base64
import hashlib
import json
import re
import struct
from dataclasses import dataclass
from functools import cached_property

APIS = {"chat/completions": "chat", "responses": "responses", "embeddings": "embeddings"}


@dataclass
class Received:
    """One request. `body` is as it was sent; the properties read the same for either API."""

    path: str
    headers: dict  # names in lower case
    body: dict

    @property
    def api(self):
        return next((api for end, api in APIS.items() if self.path.partition("?")[0].endswith(end)), None)

    @property
    def key(self):
        return self.headers.get("api-key") or self.headers.get("authorization", "").removeprefix("Bearer ") or None

    @property
    def model(self):
        return self.body.get("model")

    @property
    def reasons(self):
        return bool(re.match(r"gpt-5|o\d", self.model))

    @cached_property
    def messages(self):
        """The conversation in the shape of Chat Completions."""
        if self.api != "responses":
            return self.body.get("messages", [])
        messages = []
        for item in self.body["input"]:
            kind = item.get("type", "message")
            if kind == "message":
                content = text_of(item["content"]) if item["role"] == "assistant" else item["content"]
                messages.append({"role": item["role"], "content": content})
            elif kind == "function_call_output":
                messages.append({"role": "tool", "tool_call_id": item["call_id"], "content": item["output"]})
            elif kind == "function_call":
                if not messages or messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant", "content": None})
                call = chat_call(item["call_id"], item["name"], item["arguments"])
                messages[-1].setdefault("tool_calls", []).append(call)
        return messages

    @property
    def prompt(self):
        """The last user text."""
        return next(reversed(self._texts("user")), "")

    @property
    def system(self):
        return "\n".join(self._texts("system"))

    @property
    def tool_results(self):
        return self._texts("tool")

    @property
    def tools(self):
        """The tools on offer, by name."""
        tools = (tool.get("function", tool) for tool in self.body.get("tools", []))
        return {tool.get("name", tool.get("type")): tool for tool in tools}

    @property
    def output_format(self):
        return self.body.get("response_format", {}).get("json_schema") or self.body.get("text", {}).get("format", {})

    @property
    def schema(self):
        return self.output_format.get("schema")

    @cached_property
    def digest(self):
        """Ids are made from this, so that they are unique in a conversation and the same in every run."""
        return hashlib.sha256(json.dumps(self.body.get("messages") or self.body["input"]).encode()).hexdigest()[:12]

    def _texts(self, role):
        return [text_of(message["content"]) for message in self.messages if message["role"] == role]


def text_of(content):
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def pieces(text):
    return re.findall(r"\S+\s*|\s+", text or "")


def chat_call(call_id, name, arguments):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


@dataclass(frozen=True)
class Verbatim:
    """As an answer's `ending`: exactly this finish reason, or none."""

    reason: str | None


def own_reason(answer, usual):
    return answer.ending.reason if isinstance(answer.ending, Verbatim) else usual


def chat_body(request, answer):
    refused = answer.ending == "refusal"
    message = {"role": "assistant", "content": None, "refusal" if refused else "content": answer.text}
    if answer.calls:
        message["tool_calls"] = [
            chat_call(f"call_{request.digest}_{n}", call.name, call.arguments) for n, call in enumerate(answer.calls)
        ]
    ending = {"refusal": "stop", "stop": "tool_calls" if answer.calls else "stop"}.get(answer.ending, answer.ending)
    body = {"id": f"chatcmpl-{request.digest}", "object": "chat.completion", "created": 0, "model": request.model}
    body["choices"] = [{"index": 0, "message": message, "finish_reason": own_reason(answer, ending)}]
    if answer.usage:
        read, written, cached = (*answer.usage, 0)[:3]
        body["usage"] = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
        body["usage"]["prompt_tokens_details"] = {"cached_tokens": cached}
    return body


def chat_events(request, answer):
    body = chat_body(request, answer)
    usage, (choice,) = body.pop("usage", None), body.pop("choices")
    chunk = {**body, "object": "chat.completion.chunk", "choices": []}
    deltas = [{"role": "assistant"}]
    deltas += [{field: piece} for field in ("content", "refusal") for piece in pieces(choice["message"].get(field))]
    for index, call in enumerate(choice["message"].get("tool_calls", [])):
        deltas.append({"tool_calls": [{"index": index, **chat_call(call["id"], call["function"]["name"], "")}]})
        for piece in pieces(call["function"]["arguments"]):
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    yield chunk  # as Azure opens a stream
    for delta in deltas:
        yield {**chunk, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield {**chunk, "choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    if usage and request.body.get("stream_options", {}).get("include_usage"):
        yield {**chunk, "usage": usage}
    yield "[DONE]"


def reasoning_item(digest):
    return {"type": "reasoning", "id": f"rs_{digest}", "summary": [], "encrypted_content": f"sealed-{digest}"}


def responses_body(request, answer):
    output = [reasoning_item(request.digest)] if request.reasons else []
    if answer.text is not None:
        part = {"type": "output_text", "text": answer.text, "annotations": []}
        content = [{"type": "refusal", "refusal": answer.text} if answer.ending == "refusal" else part]
        message = {"type": "message", "id": f"msg_{request.digest}", "role": "assistant", "status": "completed"}
        output.append({**message, "content": content})
    for n, call in enumerate(answer.calls):
        # The id says whether a reasoning item came with the call, so that the server can ask for it back.
        name = f"{'reasoned_' if request.reasons else ''}{request.digest}_{n}"
        output.append({"type": "function_call", "id": f"fc_{name}", "call_id": f"call_{name}", **vars(call)})
    body = {"id": f"resp_{request.digest}", "object": "response", "created_at": 0, "model": request.model}
    body |= {"status": "completed", "error": None, "output": output}
    body |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    if reason := {"length": "max_output_tokens", "content_filter": "content_filter"}.get(answer.ending):
        body |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
    body["status"] = own_reason(answer, body["status"])
    if answer.usage:
        read, written, cached = (*answer.usage, 0)[:3]
        body["usage"] = {"input_tokens": read, "output_tokens": written, "total_tokens": read + written}
        body["usage"]["input_tokens_details"] = {"cached_tokens": cached, "cache_write_tokens": 0}
        body["usage"]["output_tokens_details"] = {"reasoning_tokens": 0}
    return body


def responses_events(request, answer):
    body = responses_body(request, answer)
    items = [{"type": "response.created", "response": {**body, "status": "in_progress", "output": [], "usage": None}}]
    for index, item in enumerate(body["output"]):
        for part in item.get("content", []):
            place = {"item_id": item["id"], "output_index": index, "content_index": 0, "logprobs": []}
            items += [{"type": f"response.{part['type']}.delta", "delta": p, **place} for p in pieces(answer.text)]
        items.append({"type": "response.output_item.done", "output_index": index, "item": item})
    items.append({"type": f"response.{body['status']}", "response": body})
    return [{**item, "sequence_number": number} for number, item in enumerate(items)]


def vector(text):
    """Words counted into 16 buckets, so that texts which share words are near each other."""
    buckets = [0.0] * 16
    for word in text.lower().split():
        buckets[hashlib.sha256(word.encode()).digest()[0] % 16] += 1
    return buckets


def embeddings_body(request):
    texts = [request.body["input"]] if isinstance(request.body["input"], str) else request.body["input"]
    vectors = [vector(text) for text in texts]
    if request.body.get("encoding_format") == "base64":
        vectors = [base64.b64encode(struct.pack("<16f", *numbers)).decode() for numbers in vectors]
    tokens = sum(len(text.split()) for text in texts)
    return {
        "object": "list",
        "model": request.model,
        "data": [{"object": "embedding", "index": n, "embedding": numbers} for n, numbers in enumerate(vectors)],
        "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
    }
