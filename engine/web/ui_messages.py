"""A chat in the AI SDK's terms: the chunks of its UI message stream, and the messages that they add up to.

All that follows a query, up to the next one, is one assistant's message.
"""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from stateward.engine import updates as u
from stateward.engine.web.conversation import NO_RESULT, Conversation, Ending, Query, message_id, own_id
from stateward.engine.web.posted import files_of
from stateward.engine.web.sse import Json, without_nulls

QUESTION = "stateward_question"
"""The SDK has no questions, so each is a call of a front-end tool with this name, whose output is the answer."""

WORKING = {"status": "working", "reason": None, "output": None, "more": False}
"""A message's metadata until its response ends. The SDK takes a stream that is cut off cleanly for a whole one."""

_FINISH_REASONS = {"answered": "stop", "done": "stop", "asking": "tool-calls"}


def reply_id(said: str) -> str:
    """The id of the reply to the user's message with this id."""
    return own_id("reply", said)


class Reply:
    """Writes the chunks of the reply to one query. Without `can_reset`, text is kept until it cannot be taken back."""

    def __init__(
        self, chat: Conversation, query: Query | None, can_reset: bool, id: str | None = None
    ) -> None:
        self._chat, self._can_reset = chat, can_reset
        self.id = reply_id(message_id(query) if query else id or "")
        self._ending = Ending("done")
        self._step: str | None = None
        """The message of the step that the client is in, if this response began it."""
        self._open_text: str | None = None
        self._kept_text = ""
        self._inputs: dict[str, Json] = {}
        """For each call with no result yet, the chunk that shows it."""
        self._shown_calls: Json = {}
        """The input of each call that the client posted, by the id that it knows."""
        self._shown_waits: set[str] = set()
        self._answered: set[str | None] = set()
        """The calls whose approval is over, though the client still shows it."""
        self._has_approval: set[str | None] = set()

    def start(self) -> Json:
        return {"type": "start", "messageId": self.id, "messageMetadata": WORKING}

    def continue_from(self, past: Iterable[u.Update], inputs: Json, waits: set[str]) -> None:
        """Carry on a message that the client has. Sending its calls and waits again would wipe out unsent answers."""
        for update in past:
            if isinstance(update, u.ToolCalled):
                self._inputs[update.id] = self._input(update)
        self._shown_calls, self._shown_waits = inputs, waits
        self._has_approval = {wait.call for id, wait in self._chat.waits.items() if id in waits}

    def translate(self, update: u.Update) -> Iterator[Json]:
        match update:
            case u.StateEntered():
                yield {"type": "data-state", "data": update.state, "transient": True}
            case u.TextAdded() if self._can_reset:
                yield from self._add_text(update.message, update.text)
            case u.TextAdded():
                self._kept_text += update.text
            case u.TextRetracted() if self._open_text:
                self._open_text = None
                yield {"type": "reset-step"}
            case u.TextRetracted():
                self._kept_text = ""
            case u.StepEnded():
                yield from self._end_text(update.message)
            case u.ToolCalled():
                self._inputs[update.id] = chunk = self._input(update)
                if chunk["toolCallId"] not in self._shown_calls:
                    yield from self._end_text(update.message)
                    yield from () if update.parent else self._enter_step(update.message)
                    yield chunk
            case u.WaitEnded():
                yield from self._end_wait(update)
            case u.ToolReturned() if update.id in self._inputs:
                yield from self._result(update)
            case u.TurnEnded():
                self._ending = Ending.of(update)
                yield from (
                    self._notice(update.outcome, self._ending.notice) if update.outcome != "waiting" else ()
                )

    def finish_at_rest(
        self, asked: list[u.WaitStarted], *, more: bool = False, is_last: bool = True
    ) -> Iterator[Json]:
        rest = self._chat.rest
        asked = [wait for wait in asked if wait.call in self._inputs]
        for wait in asked:
            if wait.id not in self._shown_waits or wait.id in self._chat.refused_waits:
                yield from self._ask(wait)
        ending = Ending("asking") if asked else None
        if rest is not None and not asked:
            is_answered_since = (self._ending.status, rest.outcome) == ("waiting", "answered")  # by a person
            ending = Ending.of(rest) if rest.outcome == "waiting" or is_answered_since else None
        yield from self.finish(ending, more=more, is_last=is_last)

    def finish(
        self, ending: Ending | None = None, *, more: bool = False, is_last: bool = True
    ) -> Iterator[Json]:
        """`ending` is for a turn that has not ended. `more` asks the client to resume, for what it still lacks."""
        # A part that is left with its answer would make the client post it again, for ever.
        yield from (chunk for call, chunk in self._inputs.items() if call in self._answered)
        yield from self._notice(ending.status, ending.notice) if ending else ()
        if self._step is not None:
            yield {"type": "finish-step"}
        ending = ending or self._ending
        more = more and not self._chat.refusals  # resuming would clear the error that tells of them
        # The client merges metadata, so null is needed to clear what an earlier response set.
        metadata = {"reason": None, "output": None, **ending.as_json(), "more": more}
        yield {"type": "message-metadata", "messageMetadata": metadata}
        errors = [ending.notice or ""] * ending.is_error + self._chat.refusals
        if is_last and errors:
            yield {"type": "error", "errorText": " ".join(errors)}
        reason = "error" if ending.is_error else _FINISH_REASONS.get(ending.status, "other")
        yield {"type": "finish", "finishReason": reason}

    def _enter_step(self, message: str) -> Iterator[Json]:
        if self._step != message:
            yield from [{"type": "finish-step"}] if self._step else ()
            self._step = message
            yield {"type": "start-step"}

    def _add_text(self, message: str, text: str) -> Iterator[Json]:
        if self._open_text is None:
            yield from self._enter_step(message)
            self._open_text = message
            yield {"type": "text-start", "id": message}
        yield {"type": "text-delta", "id": message, "delta": text}

    def _end_text(self, message: str) -> Iterator[Json]:
        if self._kept_text:
            yield from self._add_text(message, self._kept_text)
        if self._open_text is not None:
            yield {"type": "text-end", "id": self._open_text}
        self._open_text, self._kept_text = None, ""

    def _notice(self, kind: str, text: str | None) -> Iterator[Json]:
        if text:
            yield {"type": "text-start", "id": kind, "providerMetadata": {"stateward": {"notice": kind}}}
            yield {"type": "text-delta", "id": kind, "delta": text}
            yield {"type": "text-end", "id": kind}

    def _input(self, call: u.ToolCalled) -> Json:
        return {
            "type": "tool-input-available",
            "toolCallId": self._chat.call_id(call.id),
            "toolName": call.name,
            "input": _as_data(call.arguments),
            "providerExecuted": True,  # or the client would take it for one of its own
        }

    def _ask(self, wait: u.WaitStarted) -> Iterator[Json]:
        call = self._chat.call_id(wait.call)
        if wait.kind == "approval":
            self._answered.discard(wait.call)
            yield {"type": "tool-approval-request", "approvalId": wait.id, "toolCallId": call}
            # Version 6 of the SDK has no field for a warning, so it goes as text.
            yield from self._notice("warning", wait.text and f"{wait.name}: {wait.text}")
        else:
            question = {"text": wait.text, "schema": wait.answer_schema, "toolCallId": call}
            yield {
                "type": "tool-input-available",
                "toolCallId": wait.id,
                "toolName": QUESTION,
                "input": question,
            }

    def _end_wait(self, ended: u.WaitEnded) -> Iterator[Json]:
        if ended.id in self._shown_waits and self._chat.waits[ended.id].kind == "question":
            output = {"outcome": ended.outcome}
            yield {
                "type": "tool-output-available",
                "toolCallId": ended.id,
                "output": output,
                "providerExecuted": True,
            }
        elif ended.id in self._shown_waits:
            self._answered.add(ended.call)
        if ended.arguments is not None and (chunk := self._inputs.get(ended.call or "")):
            edited = _as_data(json.dumps(ended.arguments))
            self._inputs[ended.call or ""] = chunk = chunk | {"input": edited}
            if edited != self._shown_calls.get(chunk["toolCallId"]):
                yield chunk

    def _result(self, result: u.ToolReturned) -> Iterator[Json]:
        id = self._inputs.pop(result.id)["toolCallId"]
        status = self._chat.status_of(result)
        if status == "ok":
            yield {"type": "tool-output-available", "toolCallId": id, "output": _as_data(result.content)}
        elif status == "rejected":
            if result.id not in self._has_approval:  # the SDK's types promise that a denied part has one
                yield {"type": "tool-approval-request", "approvalId": own_id(result.id), "toolCallId": id}
            yield {"type": "tool-output-denied", "toolCallId": id}
        else:
            yield {"type": "tool-output-error", "toolCallId": id, "errorText": NO_RESULT[status]}


def user_message(query: Query) -> Json:
    parts = [
        without_nulls(type="file", url=file.url, mediaType=file.media_type, filename=file.name or None)
        for file in files_of(query.images, query.documents)
    ]
    parts += [{"type": "text", "text": query.text}] if query.text or not parts else []
    return {"id": message_id(query), "role": "user", "parts": parts}


def as_message(chunks: Iterable[Json]) -> Json:
    """What a client would make of the chunks of a `Reply` that cannot reset."""
    parts: list[Json] = []
    message: Json = {"role": "assistant", "parts": parts}
    calls: dict[str, Json] = {}
    for chunk in chunks:
        fields = {name: value for name, value in chunk.items() if name not in ("type", "id", "toolName")}
        call = calls.get(chunk.get("toolCallId", ""), {})
        match chunk["type"]:
            case "start":
                message.update(id=chunk["messageId"], metadata=chunk["messageMetadata"])
            case "message-metadata":
                message["metadata"] = chunk["messageMetadata"]
            case "start-step":
                parts.append({"type": "step-start"})
            case "text-start":
                parts.append({"type": "text", "text": "", "state": "streaming", **fields})
            case "text-delta":
                parts[-1]["text"] += chunk["delta"]
            case "text-end":
                parts[-1]["state"] = "done"
            case "tool-input-available":
                if not call:
                    parts.append(calls.setdefault(chunk["toolCallId"], call))
                call.update(fields, type=f"tool-{chunk['toolName']}", state="input-available")
            case "tool-approval-request":
                call.update(state="approval-requested", approval={"id": chunk["approvalId"]})
            case "tool-output-denied":
                call.update(state="output-denied", approval=call["approval"] | {"approved": False})
            case "tool-output-available" | "tool-output-error":
                call.update(fields, state=chunk["type"].removeprefix("tool-"))
    return message


def _as_data(text: str) -> Any:
    """The object or array in a text, or else the text. The SDK's parser fails on NaN, and on a prototype's name."""
    try:
        data = json.loads(text)
        written = json.dumps(data, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, RecursionError):
        return text
    is_safe = b'"__proto__":' not in written and b'"prototype":' not in written
    return data if isinstance(data, dict | list) and is_safe else text
