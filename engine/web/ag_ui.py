"""`POST /ag-ui`: a chat in AG-UI 1.0. A thread is a run of ours, and an AG-UI run lasts until the chat rests."""

import contextlib
import functools
import itertools
import json
from collections.abc import AsyncGenerator, Iterator
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import ConfigDict, JsonValue
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from stateward.engine import updates as u
from stateward.engine.core.vocabulary import Approve, Reject
from stateward.engine.web.chats import Answer, Chats
from stateward.engine.web.conversation import (
    NO_RESULT,
    Conversation,
    Ending,
    Query,
    Said,
    decision,
    message_id,
    own_id,
    response,
)
from stateward.engine.web.errors import Refused
from stateward.engine.web.limits import read_json
from stateward.engine.web.posted import File, Posted, files_of, parse, refuse_tools
from stateward.engine.web.sse import EventStream, Json, without_nulls

SNAPSHOT_FILES = 4_000_000
"""Characters of files in a snapshot, newest first. The client refuses an event of over 10 MB."""

_LAST_DATE = datetime(9999, 1, 1, tzinfo=UTC).timestamp()

_APPROVAL_SCHEMA = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved"],
}


class _Message(Posted):
    """Any message of the posted history. Only a new one of the user's is read further."""

    id: str
    role: str
    content: Any = None


class _Source(Posted):
    """Where a file's content is."""

    type: str
    value: str
    mime_type: str = ""


class _Part(Posted):
    """Part of a user's message."""

    type: Literal["text", "image", "document"]
    text: str = ""
    source: _Source | None = None
    metadata: Any = None


class _Content(Posted):
    """A user's message."""

    content: list[_Part]


class _Resume(Posted):
    """The answer to one interrupt."""

    interrupt_id: str
    status: Literal["resolved", "cancelled"]
    payload: Any = None


class _Decision(Posted):
    """The payload for an approval. An unknown field is refused, since it may be meant to change the call."""

    model_config = ConfigDict(extra="forbid")

    approved: bool
    reason: str | None = None
    edited_args: dict[str, JsonValue] | None = None


class _Response(Posted):
    """The payload for a question."""

    answer: JsonValue


class _Input(Posted):
    """The protocol's `RunAgentInput`."""

    thread_id: str
    run_id: str
    messages: list[_Message]
    tools: Any = None
    resume: list[_Resume] | None = None


def routes(chats: Chats) -> list[Route]:
    async def run(request: Request) -> Response:
        posted = parse(_Input, await read_json(request), "the body")
        refuse_tools(posted.tools)
        chat = await Conversation.read(chats, request.state.identity, posted.thread_id)
        if posted.resume:
            answers = {entry.interrupt_id: functools.partial(_answer, entry) for entry in posted.resume}
            if len(answers) < len(posted.resume):
                raise Refused(400, "`resume` names an interrupt twice. Give each one answer.")
            # The client keeps no `resume` from a run that failed, so these are no older than any message beside them.
            await chat.answer(answers)
        said = _last_said(posted.messages)
        is_sent = await chat.say(said)
        run = _Run(chat, posted)
        return EventStream(run.events(said[-1].id if is_sent else None), run.refused)

    return [Route("/ag-ui", run, methods=["POST"])]


def _last_said(messages: list[_Message]) -> list[Said]:
    """The user's last message, and those that come just before it."""
    backwards = itertools.dropwhile(lambda message: message.role != "user", reversed(messages))
    last = itertools.takewhile(lambda message: message.role == "user", backwards)
    return [Said(message.id, functools.partial(_read, message)) for message in last][::-1]


def _read(message: _Message) -> tuple[list[str], list[File]]:
    content = (
        [{"type": "text", "text": message.content}] if isinstance(message.content, str) else message.content
    )
    parts = parse(_Content, {"content": content}, "the message").content
    texts = [part.text for part in parts if part.type == "text"]
    return texts, [_file(part) for part in parts if part.type != "text"]


def _file(part: _Part) -> File:
    source, name = part.source, part.metadata.get("filename") if isinstance(part.metadata, dict) else None
    if source is None:
        raise Refused(400, f"the message's {part.type} has no `source`.")
    url = f"data:{source.mime_type};base64,{source.value}" if source.type == "data" else source.value
    return File(url, source.mime_type, name if isinstance(name, str) else "")


def _answer(entry: _Resume, wait: u.WaitStarted) -> Answer:
    if entry.status == "cancelled":
        return Reject()
    if wait.kind == "question":
        return response(wait, parse(_Response, entry.payload, 'the payload, like {"answer": 7},').answer)
    given = parse(_Decision, entry.payload, 'the payload, like {"approved": true},')
    answer = decision(wait, given.approved, given.reason)
    return Approve(arguments=given.edited_args) if isinstance(answer, Approve) else answer


class _Run:
    """Turns updates into AG-UI's events. It keeps the thread's messages, since only a snapshot can take text back."""

    def __init__(self, chat: Conversation, posted: _Input) -> None:
        self._chat, self._posted = chat, posted
        self._ids = {"threadId": posted.thread_id, "runId": posted.run_id}
        self._messages: dict[str, Json | Query] = {}
        self._functions: dict[str, Json] = {}
        """The name and arguments of each call, as they stand in `_messages`."""
        self._clients_order = [message.id for message in posted.messages]
        self._open_text: str | None = None
        self._state: str | None = None
        self._turn = ""

    async def events(self, said: str | None) -> AsyncGenerator[Json, None]:
        """`said` is the id of the message that this request has sent, if it has sent one."""
        chat = self._chat
        yield {"type": "RUN_STARTED", **self._ids, "protocolVersion": "1.0"}
        # A request with nothing new is a repeat or a reconnection, so it gets the last turn as events again.
        start = len(chat.updates) if chat.has_sent else max(chat.starts(), default=0)
        for update in chat.updates[:start]:
            for _ in self._translate(update, is_sent=False):
                pass
        self._open_text = self._state = None
        if not (said or (chat.queries and not chat.has_sent)):  # or the query will bring a snapshot
            for event in self._snapshot():
                yield event
        if chat.updates or chat.has_sent:
            async with contextlib.aclosing(chat.follow(start)) as updates:
                async for update in updates:
                    for event in self._translate(update):
                        yield event
        for event in self._finish(await chat.asked(), said):
            yield event

    def refused(self, refusal: Refused) -> Iterator[Json]:
        yield {"type": "RUN_ERROR", "message": refusal.message, "code": "server_error"}

    def _translate(self, update: u.Update, is_sent: bool = True) -> Iterator[Json]:
        match update:
            case u.UserMessage() | u.QueryHeld():
                self._messages.pop(message_id(update), None)  # a held one takes its place when it is read
                self._messages[message_id(update)] = update
                yield from self._snapshot() if is_sent else ()
            case u.TurnStarted():
                self._turn = update.turn
            case u.StateEntered():
                yield from self._enter(update.state)
            case u.TextAdded():
                yield from self._add_text(own_id(update.message), update.text)
            case u.TextRetracted():
                yield from self._end_text()
                self._messages.pop(own_id(update.message), None)
                yield from self._snapshot() if is_sent else ()
            case u.StepEnded():
                yield from self._end_text()
            case u.ToolCalled():
                yield from self._call(update)
            case u.WaitEnded(call=str(call), arguments=dict(arguments)) if call in self._functions:
                self._functions[call]["arguments"] = json.dumps(arguments)
                yield from self._snapshot() if is_sent else ()
            case u.ToolReturned():
                yield self._result(update)
            case u.TurnEnded() if update.outcome != "waiting":
                yield from self._notice(Ending.of(update))

    def _finish(self, asked: list[u.WaitStarted], said: str | None) -> Iterator[Json]:
        chat = self._chat
        ending = Ending.of(chat.rest) if chat.rest else Ending("done")
        if said and said not in chat.queries:
            ending = Ending("done")  # the machine ignored it, so the last answer is not to this
        if not asked and ending.status == "waiting":
            yield from self._notice(ending)
        yield from self._end_text()
        yield from self._enter(None)
        if chat.refusals or any(isinstance(message, u.QueryHeld) for message in self._messages.values()):
            yield from self._snapshot()
        if said and isinstance(chat.queries.get(said), u.QueryHeld):
            yield from self._notice(Ending("held"), about=said)
            ending = Ending("held") if ending.status == "waiting" else ending
        if asked:
            outcome = {"type": "interrupt", "interrupts": [self._interrupt(wait) for wait in asked]}
            yield {"type": "RUN_FINISHED", **self._ids, "outcome": outcome}
        elif ending.is_error:
            if self._posted.resume:
                # Only a finish makes the client forget its interrupts, and until then it refuses to send a message.
                yield {"type": "RUN_FINISHED", **self._ids, "outcome": {"type": "cancelled"}}
                yield {"type": "RUN_STARTED", **self._ids, "runId": f"{self._posted.run_id}:error"}
            message = " ".join([ending.notice or "", *chat.refusals])
            yield {"type": "RUN_ERROR", "message": message, "code": ending.status}
            return
        else:
            outcome = {"type": "cancelled" if ending.status == "interrupted" else "success"}
            yield {"type": "RUN_FINISHED", **self._ids, "outcome": outcome, "result": ending.as_json()}
        if chat.refusals:
            yield {"type": "RUN_STARTED", **self._ids, "runId": f"{self._posted.run_id}:error"}
            yield {"type": "RUN_ERROR", "message": " ".join(chat.refusals), "code": "refused"}

    def _interrupt(self, wait: u.WaitStarted) -> Json:
        schema: Json = _APPROVAL_SCHEMA
        if wait.kind == "question":
            answer = dict(wait.answer_schema or {})
            shared = without_nulls(**{"$defs": answer.pop("$defs", None)})  # references start from the top
            schema = {"type": "object", "properties": {"answer": answer}, "required": ["answer"], **shared}
        expires_at = wait.deadline and datetime.fromtimestamp(min(wait.deadline, _LAST_DATE), UTC).isoformat()
        return without_nulls(
            id=wait.id,
            reason="tool_call" if wait.kind == "approval" else "input_required",
            message=wait.text or f"Allow {wait.name}?",
            toolCallId=self._chat.call_id(wait.call),
            responseSchema=schema,
            # Past an `expiresAt` of the interrupt's own, the client throws rather than send an answer.
            metadata=without_nulls(name=wait.name, arguments=wait.arguments, expiresAt=expires_at),
        )

    def _enter(self, state: str | None) -> Iterator[Json]:
        if self._state is not None:
            yield {"type": "STEP_FINISHED", "stepName": self._state}
        self._state = state
        if state is not None:
            yield {"type": "STEP_STARTED", "stepName": state}

    def _assistant_message(self, id: str) -> Json:
        message = self._messages.setdefault(id, {"id": id, "role": "assistant"})
        assert isinstance(message, dict)
        return message

    def _add_text(self, id: str, text: str, **fields: Any) -> Iterator[Json]:
        if self._open_text != id:
            yield from self._end_text()
            self._open_text = id
            yield {"type": "TEXT_MESSAGE_START", "messageId": id, "role": "assistant", **fields}
        message = self._assistant_message(id)
        message.update(fields, content=message.get("content", "") + text)
        yield {"type": "TEXT_MESSAGE_CONTENT", "messageId": id, "delta": text}

    def _end_text(self) -> Iterator[Json]:
        if self._open_text is not None:
            yield {"type": "TEXT_MESSAGE_END", "messageId": self._open_text}
        self._open_text = None

    def _notice(self, ending: Ending, about: str | None = None) -> Iterator[Json]:
        """`about` is the id of a message that has no turn yet."""
        id = own_id(about or self._turn, ending.status)
        if ending.notice and id not in self._messages:
            yield from self._add_text(id, ending.notice, metadata={"notice": ending.status})
            yield from self._end_text()

    def _call(self, call: u.ToolCalled) -> Iterator[Json]:
        id, parent = self._chat.call_id(call.id), own_id(call.message)
        self._functions[call.id] = function = {"name": call.name, "arguments": call.arguments}
        calls = self._assistant_message(parent).setdefault("toolCalls", [])
        calls.append({"id": id, "type": "function", "function": function})
        yield from self._end_text()
        yield {
            "type": "TOOL_CALL_START",
            "toolCallId": id,
            "toolCallName": call.name,
            "parentMessageId": parent,
        }
        yield {"type": "TOOL_CALL_ARGS", "toolCallId": id, "delta": call.arguments}
        yield {"type": "TOOL_CALL_END", "toolCallId": id}

    def _result(self, result: u.ToolReturned) -> Json:
        status = self._chat.status_of(result)
        id, error = own_id("result", result.id), NO_RESULT.get(status)
        fields = {
            "role": "tool",
            "toolCallId": self._chat.call_id(result.id),
            "content": error or result.content,
            "metadata": {"status": status},
        }
        self._messages[id] = without_nulls(id=id, error=error, **fields)
        return {"type": "TOOL_CALL_RESULT", "messageId": id, **fields}

    def _snapshot(self) -> Iterator[Json]:
        for id in [id for id, message in self._messages.items() if isinstance(message, u.QueryHeld)]:
            self._messages[id] = self._messages.pop(id)  # it will be read after all the rest
        # The client leaves the messages that it has where they are, and puts the others after them.
        kept = [id for id in self._clients_order if id in self._messages]
        if kept != list(self._messages)[: len(kept)]:
            yield {"type": "MESSAGES_SNAPSHOT", "messages": []}
        self._clients_order = list(self._messages)
        messages, room = [], SNAPSHOT_FILES
        for message in reversed(self._messages.values()):
            if not isinstance(message, dict):
                files = files_of(message.images, message.documents)
                room -= sum(len(file.url) for file in files)
                message = _user_message(message, files, has_room=room >= 0)
            messages.append(message)
        yield {"type": "MESSAGES_SNAPSHOT", "messages": messages[::-1]}


def _user_message(query: Query, files: list[File], has_room: bool) -> Json:
    message: Json = {"id": message_id(query), "role": "user", "content": query.text}
    if files and has_room:
        message["content"] = [{"type": "text", "text": query.text}, *map(_file_part, files)]
    elif files:
        message["metadata"] = {"omittedFiles": [file.name or file.media_type for file in files]}
    return message


def _file_part(file: File) -> Json:
    is_data = file.url.startswith("data:")
    value = file.url.partition(",")[2] if is_data else file.url
    return without_nulls(
        type="document" if file.name else "image",  # a document always has a name
        source={"type": "data" if is_data else "url", "value": value, "mimeType": file.media_type},
        metadata={"filename": file.name} if file.name else None,
    )
