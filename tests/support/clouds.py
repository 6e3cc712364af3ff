"""Bedrock, Gemini and Azure on a loopback socket, for their real SDKs. It takes the steps of `FakeProvider`."""

import json
import struct
import zlib
from contextlib import suppress

from tests.support import providers
from tests.support.providers import Answer, Drop, FakeProvider, Raw, Seen

SIGNATURE = "c2lnbmVkIGJ5IHRoZSBtb2RlbA=="
KEY = "dummy-key-0123456789"


class FakeCloud(FakeProvider):
    """Azure's requests are Chat Completions, and are held to that protocol's rules. Groq's take only `Raw` steps."""

    def __init__(self, *script, **options):
        super().__init__(*script, **options)
        self._server.RequestHandlerClass = _Handler
        self.root = self.url.removesuffix("/v1")


class _Handler(providers._Handler):
    def do_POST(self):
        fake = self.server.fake
        is_groq = self.path == "/openai/v1/chat/completions"
        if "/chat/completions" in self.path and not is_groq:
            self.path = "/v1/chat/completions"
            return super().do_POST()
        cloud = "groq" if is_groq else "bedrock" if self.path.startswith("/model/") else "gemini"
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        fake.requests.append(seen := Seen(cloud, self.path, headers, body, self.client_address[1]))
        step = fake.script.popleft() if fake.script else fake.default
        step = step(seen) if callable(step) else step
        if isinstance(step, Drop):
            self.close_connection = True
        elif isinstance(step, Raw):
            self._send(
                [step.body], step.status, {"content-type": step.content_type, **step.headers}, step.cut
            )
        else:
            answer = Answer(step) if isinstance(step, str) else step
            whole, content, ending, form = (_bedrock if cloud == "bedrock" else _gemini)(answer)
            if "stream" not in self.path.lower():
                text = json.dumps(whole)
                content, ending, form = [text[: len(text) // 2]], [text[len(text) // 2 :]], "application/json"
            self._send(content if answer.cut else content + ending, 200, {"content-type": form}, answer.cut)

    def _send(self, pieces, status, headers, cut=None):
        """A response that hangs notes when its client gives up."""
        if cut != "hang":
            return super()._send(pieces, status, headers, cut)
        super()._send(pieces, status, headers, "close")
        with suppress(OSError):
            self.connection.recv(1)
        self.server.fake.hung_up = True


def _halves(text):
    return list(filter(None, (text[: len(text) // 2], text[len(text) // 2 :])))


def frame(kind, payload, message_type="event"):
    """One message of AWS's event stream."""
    names = {
        f":{message_type}-type": kind,
        ":message-type": message_type,
        ":content-type": "application/json",
    }
    headers = b"".join(
        bytes([len(name)]) + name.encode() + b"\7" + struct.pack(">H", len(value)) + value.encode()
        for name, value in names.items()
    )
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + body
    return message + struct.pack(">I", zlib.crc32(message))


def _bedrock(answer):
    blocks, events = [], [frame("messageStart", {"role": "assistant"})]

    def add(block, deltas, start=None):
        place = {"contentBlockIndex": len(blocks)}
        blocks.append(block)
        events.extend([frame("contentBlockStart", {**place, "start": start})] if start else [])
        events.extend(frame("contentBlockDelta", {**place, "delta": delta}) for delta in deltas)
        events.append(frame("contentBlockStop", place))

    if answer.thinking:
        whole = {"reasoningText": {"text": answer.thinking, "signature": SIGNATURE}}
        pieces = [*({"text": half} for half in _halves(answer.thinking)), {"signature": SIGNATURE}]
        add({"reasoningContent": whole}, [{"reasoningContent": piece} for piece in pieces])
    if answer.text:
        add({"text": answer.text}, [{"text": half} for half in _halves(answer.text)])
    for number, (name, arguments) in enumerate(answer.calls):
        call = {"toolUseId": f"tooluse_{number}", "name": name}
        deltas = [{"toolUse": {"input": half}} for half in _halves(json.dumps(arguments))]
        add({"toolUse": {**call, "input": arguments}}, deltas, {"toolUse": call})
    reasons = {"stop": "tool_use" if answer.calls else "end_turn", "length": "max_tokens"}
    stop = {"stopReason": (reasons | {"refusal": "content_filtered"}).get(answer.finish, answer.finish)}
    metadata = {"metrics": {"latencyMs": 1}}
    if answer.usage:
        metadata["usage"] = dict(
            zip(
                ("inputTokens", "outputTokens", "totalTokens"),
                (*answer.usage, sum(answer.usage)),
                strict=True,
            )
        )
    whole = {"output": {"message": {"role": "assistant", "content": blocks}}, **stop, **metadata}
    ending = [frame("messageStop", stop), frame("metadata", metadata)]
    return whole, events, ending, "application/vnd.amazon.eventstream"


def _gemini(answer):
    parts = [{"text": half, "thought": True} for half in _halves(answer.thinking)]
    said = [{"text": half} for half in _halves(answer.text)]
    said += [{"functionCall": {"name": name, "args": arguments}} for name, arguments in answer.calls]
    if answer.thinking:
        said[-1]["thoughtSignature"] = SIGNATURE
    reason = {"stop": "STOP", "length": "MAX_TOKENS", "refusal": "SAFETY"}.get(answer.finish, answer.finish)
    usage = {}
    if answer.usage:
        usage = {
            "usageMetadata": {"promptTokenCount": answer.usage[0], "candidatesTokenCount": answer.usage[1]}
        }

    def response(parts, **end):
        return {
            "candidates": [{"content": {"role": "model", "parts": parts}, **end}],
            **(usage if end else {}),
        }

    events = [f"data: {json.dumps(response([part]))}\n\n" for part in (*parts, *said)]
    ending = [f"data: {json.dumps(response([{'text': ''}], finishReason=reason))}\n\n"]
    return response([*parts, *said], finishReason=reason), events, ending, "text/event-stream"


def error(cloud, status, kind, message, headers=(), **more):
    """An error in the cloud's own form. `kind` is its name there."""
    if cloud == "bedrock":
        return Raw(
            json.dumps({"message": message}), status, headers={"x-amzn-errortype": kind, **dict(headers)}
        )
    fields = {"code": status, "status": kind} if cloud == "gemini" else {"code": kind}
    return Raw(json.dumps({"error": {"message": message, **fields, **more}}), status, headers=dict(headers))
