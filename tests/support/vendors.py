"""Requests and answers as Anthropic's, Google's and Bedrock's own APIs spell them, and what those refuse.

Each model here thinks before it calls a tool, and wants its signature back.
"""

import json
import os
import re
import struct
from functools import cached_property
from urllib.parse import unquote
from zlib import crc32

from flownb.providers.openai.strict import output_format
from tests.support.answers import Raw, events
from tests.support.rules import BAD_KEY, UNKNOWN_MODEL, pairing_faults
from tests.support.wire import Received, chat_call, own_reason, pieces, vector

SIGNATURE = "c2lnbmVk"


def environment(url, key=None):
    """The variables that point every SDK at this server, and keep AWS's from looking for credentials elsewhere."""
    root = url.removesuffix("/v1")
    addresses = dict.fromkeys(["ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL", "AWS_ENDPOINT_URL", "OLLAMA_HOST"], root)
    aws = {"AWS_EC2_METADATA_DISABLED": "true", "AWS_DEFAULT_REGION": "us-east-1"}
    aws |= dict.fromkeys(["AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE", "BOTO_CONFIG"], os.devnull)
    keys = dict.fromkeys(["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY", "AWS_SECRET_ACCESS_KEY"], key)
    return {"OPENAI_BASE_URL": url, **addresses, **aws, **(keys | {"AWS_ACCESS_KEY_ID": "test"} if key else {})}


def received(path, headers, body):
    kinds = {"/v1/messages": Anthropic, "/v1/models/": Google, "/v1beta/models/": Google, "/model/": Bedrock}
    kinds["/api/"] = Ollama
    return next((kind for start, kind in kinds.items() if path.startswith(start)), Received)(path, headers, body)


class AtVendor(Received):
    @cached_property
    def messages(self):
        messages = [{"role": "system", "content": self.instructions}] if self.instructions else []
        for role, parts in self.turns():
            messages += [part for part in parts if part.get("role") == "tool"]
            calls = [part for part in parts if "function" in part]
            said = "".join(part.get("text", "") for part in parts)
            if calls or said:
                messages.append({"role": role, "content": said, **({"tool_calls": calls} if calls else {})})
        return messages

    @property
    def digest(self):
        return str(len(self.messages))

    def refusal(self):
        if self.key == BAD_KEY:
            return self.bad_key()
        if self.model == UNKNOWN_MODEL:
            return self.error(404, f"model: {self.model}")
        return next((self.error(400, fault) for fault in self.faults()), None)

    def faults(self):
        if [role for role, _ in self.turns()][:1] != ["user"]:
            yield "A conversation must start with a user message."
        yield from pairing_faults(self.messages)
        for _, parts in self.turns():
            own = any(part.get("id", "").startswith(f"{self.api}_") for part in parts)
            if own and not any(part.get("signature") == SIGNATURE for part in parts):
                yield "Function call is missing its signature."

    def calls_in(self, answer):
        return [
            (f"{self.api}_{self.digest}_{n}", one.name, json.loads(one.arguments)) for n, one in enumerate(answer.calls)
        ]


def tool_message(call_id, content):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


class Anthropic(AtVendor):
    api = "anthropic"

    @property
    def key(self):
        return self.headers.get("x-api-key") or super().key

    @property
    def instructions(self):
        system = self.body.get("system", "")
        return system if isinstance(system, str) else "\n".join(part["text"] for part in system)

    @property
    def schema(self):
        return self.body.get("output_config", {}).get("format", {}).get("schema")

    def turns(self):
        def part(block):
            if block["type"] == "tool_use":
                return chat_call(block["id"], block["name"], json.dumps(block["input"]))
            if block["type"] == "tool_result":
                content = block["content"]
                text = content if isinstance(content, str) else "".join(one.get("text", "") for one in content)
                return tool_message(block["tool_use_id"], text)
            return block

        return [(message["role"], list(map(part, message["content"]))) for message in self.body["messages"]]

    def error(self, number, message, kind="invalid_request_error"):
        return Raw({"type": "error", "error": {"type": kind, "message": message}}, number)

    def bad_key(self):
        return self.error(401, f"invalid x-api-key {self.key}", "authentication_error")

    def spell(self, answer):
        blocks = [{"type": "thinking", "thinking": "Let me see.", "signature": SIGNATURE}] if answer.calls else []
        blocks += [{"type": "text", "text": answer.text}] if answer.text else []
        blocks += [
            {"type": "tool_use", "id": id, "name": name, "input": args} for id, name, args in self.calls_in(answer)
        ]
        ending = {"stop": "tool_use" if answer.calls else "end_turn", "length": "max_tokens"}.get(
            answer.ending, "refusal"
        )
        ending = own_reason(answer, ending)
        read, written, cached = (*answer.usage, 0)[:3]
        usage = {"input_tokens": read - cached, "output_tokens": written, "cache_read_input_tokens": cached}
        message = {"id": "msg_1", "type": "message", "role": "assistant", "model": self.model, "usage": usage}
        if not self.body.get("stream"):
            return Raw({**message, "content": blocks, "stop_reason": ending})
        items = [{"type": "message_start", "message": {**message, "content": []}}]
        for index, block in enumerate(blocks):
            deltas = [{"type": "text_delta", "text": piece} for piece in pieces(block.get("text"))]
            if "input" in block:
                deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
            empty = {name: type(block[name])() for name in ("text", "input") if name in block}
            items.append({"type": "content_block_start", "index": index, "content_block": block | empty})
            items += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            items.append({"type": "content_block_stop", "index": index})
        items += [{"type": "message_delta", "delta": {"stop_reason": ending}, "usage": usage}, {"type": "message_stop"}]
        return events(*(f"event: {item['type']}\ndata: {json.dumps(item)}\n\n".encode() for item in items))


class Google(AtVendor):
    api = "google"

    @property
    def key(self):
        return self.headers.get("x-goog-api-key")

    @property
    def model(self):
        return re.search(r"models/([^:]+)", self.path)[1]

    @property
    def instructions(self):
        return "\n".join(part["text"] for part in self.body.get("systemInstruction", {}).get("parts", ()))

    @property
    def tools(self):
        return {one["name"]: one for tool in self.body.get("tools", ()) for one in tool["functionDeclarations"]}

    @property
    def schema(self):
        return self.body.get("generationConfig", {}).get("responseJsonSchema")

    def turns(self):
        def part(one):
            if call := one.get("functionCall"):
                signed = {"signature": one.get("thoughtSignature")}
                return chat_call(call["id"], call["name"], json.dumps(call["args"])) | signed
            if result := one.get("functionResponse"):
                return tool_message(result["id"], *result["response"].values())
            return one

        roles = {"model": "assistant", "user": "user"}
        return [(roles[turn["role"]], list(map(part, turn["parts"]))) for turn in self.body["contents"]]

    def faults(self):
        if "requests" not in self.body:
            yield from super().faults()
        elif len(self.body["requests"]) > 100:
            yield "* BatchEmbedContentsRequest.requests: at most 100 requests can be in one batch"

    def error(self, number, message):
        return Raw({"error": {"code": number, "message": message, "status": "INVALID_ARGUMENT"}}, number)

    def bad_key(self):
        return self.error(400, "API key not valid. Please pass a valid API key.")

    def spell(self, answer):
        if "requests" in self.body:
            texts = [one["content"]["parts"][0]["text"] for one in self.body["requests"]]
            return Raw({"embeddings": [{"values": vector(text)} for text in texts]})
        calls = [
            {"functionCall": {"id": id, "name": name, "args": args}, "thoughtSignature": SIGNATURE}
            for id, name, args in self.calls_in(answer)
        ]
        read, written, cached = (*answer.usage, 0)[:3]
        usage = {"promptTokenCount": read, "cachedContentTokenCount": cached, "totalTokenCount": read + written}
        usage |= {"candidatesTokenCount": 1, "thoughtsTokenCount": written - 1}

        def chunk(parts, **ending):
            candidate = {"content": {"role": "model", "parts": parts}, **ending}
            return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": self.model}

        ending = {
            "finishReason": own_reason(answer, {"stop": "STOP", "length": "MAX_TOKENS"}.get(answer.ending, "SAFETY"))
        }
        if self.body.get("generationConfig", {}).get("responseLogprobs"):
            chosen = [{"token": piece, "logProbability": -0.25} for piece in pieces(answer.text)]
            ending["logprobsResult"] = {"chosenCandidates": chosen}
        if "streamGenerateContent" not in self.path:
            return Raw(chunk([{"text": answer.text}] * bool(answer.text) + calls, **ending))
        return events(*(chunk([{"text": piece}]) for piece in pieces(answer.text)), chunk(calls, **ending))


class Bedrock(AtVendor):
    api = "bedrock"
    schema = None

    @property
    def key(self):
        return re.search(r"Credential=([^/]+)", self.headers["authorization"])[1]

    @property
    def model(self):
        return unquote(self.path.split("/")[2])

    @property
    def instructions(self):
        return "\n".join(part["text"] for part in self.body.get("system", ()))

    @property
    def tools(self):
        specs = (tool["toolSpec"] for tool in self.body.get("toolConfig", {}).get("tools", ()))
        return {spec["name"]: spec for spec in specs}

    def turns(self):
        def part(block):
            if call := block.get("toolUse"):
                return chat_call(call["toolUseId"], call["name"], json.dumps(call["input"])) | {"signature": SIGNATURE}
            if result := block.get("toolResult"):
                return tool_message(result["toolUseId"], result["content"][0]["text"])
            return block

        return [(message["role"], list(map(part, message["content"]))) for message in self.body["messages"]]

    def error(self, number, message, kind="ValidationException"):
        return Raw({"message": message}, number, {"x-amzn-ErrorType": kind})

    def bad_key(self):
        return self.error(403, "The security token included in the request is invalid.", "UnrecognizedClientException")

    def spell(self, answer):
        calls = [
            {"toolUse": {"toolUseId": id, "name": name, "input": args}} for id, name, args in self.calls_in(answer)
        ]
        endings = {"stop": "tool_use" if calls else "end_turn", "length": "max_tokens"}
        ending = {"stopReason": own_reason(answer, endings.get(answer.ending, "content_filtered"))}
        read, written = answer.usage[:2]
        usage = {"usage": {"inputTokens": read, "outputTokens": written, "totalTokens": read + written}}
        if not self.path.endswith("-stream"):
            content = [{"text": answer.text}] * bool(answer.text) + calls
            return Raw({"output": {"message": {"role": "assistant", "content": content}}, **ending, **usage})
        items = [("messageStart", {"role": "assistant"})]
        items += [("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": p}}) for p in pieces(answer.text)]
        for index, call in enumerate(calls, 1):
            delta = {"toolUse": {"input": json.dumps(call["toolUse"].pop("input"))}}
            items.append(("contentBlockStart", {"contentBlockIndex": index, "start": call}))
            items.append(("contentBlockDelta", {"contentBlockIndex": index, "delta": delta}))
        return events(*(framed(*item) for item in [*items, ("messageStop", ending), ("metadata", usage)]))


class Ollama(AtVendor):
    """Ollama's own API, with a token to each character that is not ASCII."""

    api = "ollama"
    context = 4096

    @cached_property
    def messages(self):
        def in_chat_form(message):
            message = {name: value for name, value in message.items() if name != "tool_name"}
            if "tool_calls" not in message:
                return message
            calls = [(call["id"], *map(call["function"].get, ("name", "arguments"))) for call in message["tool_calls"]]
            spelt = [chat_call(id, name, json.dumps(args, separators=(",", ":"))) for id, name, args in calls]
            return {**message, "content": message["content"] or None, "tool_calls": spelt}

        return list(map(in_chat_form, self.body.get("messages", ())))

    def in_openais_form(self):
        body = {name: value for name, value in self.body.items() if name in ("model", "input", "tools")}
        if "input" in body:
            return Received("/v1/embeddings", self.headers, body)
        for name, value in self.body["options"].items():
            body["max_tokens" if name == "num_predict" else name] = value
        if self.schema:
            body["response_format"] = {"type": "json_schema", "json_schema": output_format(self.schema)}
        return Received("/v1/chat/completions", self.headers, body | {"messages": self.messages})

    @property
    def digest(self):
        return self.in_openais_form().digest

    @property
    def schema(self):
        return self.body.get("format")

    def faults(self):
        yield from pairing_faults(self.messages)
        texts = self.body.get("input") or ["".join(message["content"] or "" for message in self.messages)]
        tokens = max(sum(not character.isascii() for character in text) for text in texts)
        if tokens > self.body.get("options", {}).get("num_ctx", self.context) and self.body.get("truncate") is False:
            yield "the input length exceeds the context length"

    def error(self, number, message):
        return Raw({"error": message}, number)

    def bad_key(self):
        return self.error(401, "unauthorized")

    def spell(self, answer):
        if "input" in self.body:
            return Raw({"embeddings": list(map(vector, self.body["input"])), "prompt_eval_count": 1})
        calls = [
            {"id": id.replace("ollama", "call"), "function": {"name": name, "arguments": args}}
            for id, name, args in self.calls_in(answer)
        ]
        last = {"done": True, "done_reason": own_reason(answer, answer.ending)}
        last |= dict(zip(("prompt_eval_count", "eval_count"), answer.usage or (), strict=False))
        if not self.body.get("stream", True):
            return Raw({"message": {"role": "assistant", "content": answer.text or "", "tool_calls": calls}, **last})
        lines = [{"message": {"content": piece}, "done": False} for piece in pieces(answer.text)]
        lines.append({"message": {"content": "", "tool_calls": calls}, **last})
        text = "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines)
        return Raw(text, headers={"Content-Type": "application/x-ndjson"})


def framed(kind, payload):
    """One message of AWS's event stream."""
    named = {b":event-type": kind.encode(), b":message-type": b"event"}
    headers = b"".join(
        bytes([len(name)]) + name + struct.pack(">BH", 7, len(text)) + text for name, text in named.items()
    )
    body = json.dumps(payload).encode()
    lengths = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    message = lengths + struct.pack(">I", crc32(lengths)) + headers + body
    return message + struct.pack(">I", crc32(message))
