"""`/ai-sdk`: the routes that the AI SDK's `useChat` talks to. `ui_messages.py` writes what they send."""

import contextlib
import functools
from collections.abc import AsyncGenerator
from typing import Any, Literal

from pydantic import Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from stateward.engine import updates as u
from stateward.engine.core.vocabulary import Reject
from stateward.engine.web.chats import Answer, Chats
from stateward.engine.web.conversation import Conversation, Ending, decision, message_id, response
from stateward.engine.web.errors import Refused
from stateward.engine.web.limits import read_json
from stateward.engine.web.posted import File, Posted, parse, refuse_tools
from stateward.engine.web.sse import EventStream, Json
from stateward.engine.web.ui_messages import QUESTION, WORKING, Reply, as_message, user_message

Chunks = AsyncGenerator[Json, None]


class _Message(Posted):
    """Any message of the posted history. Only the one that the request is about is read further."""

    id: str
    role: str
    parts: Any = None


class _Input(Posted):
    """What the SDK's default transport posts."""

    id: str
    messages: list[_Message] = Field(min_length=1)
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: str | None = None
    tools: Any = None


class _UserPart(Posted):
    """Part of a user's message."""

    type: Literal["text", "file"]
    text: str = ""
    url: str = ""
    media_type: str = ""
    filename: str | None = None


class _UserParts(Posted):
    """A user's message."""

    parts: list[_UserPart]


class _Approval(Posted):
    """An approval that the client was asked for, with its answer if it has one."""

    id: str
    approved: bool | None = None
    reason: str | None = None


class _ReplyPart(Posted):
    """Part of an assistant's message, as the client has it."""

    type: str
    state: str | None = None
    tool_call_id: str = ""
    provider_executed: bool | None = None
    approval: _Approval | None = None
    input: Any = None
    output: Any = None
    error_text: str | None = None

    @property
    def answers(self) -> str | None:
        """The id of the wait that it has an answer for."""
        if self.state == "approval-responded" and self.approval:
            return self.approval.id
        has_output = self.state in ("output-available", "output-error") and not self.provider_executed
        return self.tool_call_id if self.type == f"tool-{QUESTION}" and has_output else None


class _ReplyParts(Posted):
    """An assistant's message."""

    parts: list[_ReplyPart]


def routes(chats: Chats) -> list[Route]:
    async def send(request: Request) -> Response:
        can_reset = _can_reset(request)
        posted = parse(_Input, await read_json(request), "the body")
        refuse_tools(posted.tools)
        chat = await Conversation.read(chats, request.state.identity, posted.id)
        is_regenerate = posted.trigger == "regenerate-message"
        named = (m for m in posted.messages if m.id == posted.message_id and not is_regenerate)
        message = next(named, posted.messages[-1])
        if message.role == "user":
            await _say(chat, message, is_regenerate)
            return _streamed(_reply_to(chat, message.id, can_reset))
        parts = parse(_ReplyParts, {"parts": message.parts}, "the message").parts
        answers = {part.answers: functools.partial(_answer, part) for part in parts if part.answers}
        if message.role != "assistant" or not answers:
            raise Refused(
                400, "there is no new message or answer in that. To pick a reply up, resume its stream."
            )
        if any(wait.call is None for id, wait in chat.waits.items() if id in answers):
            raise Refused(400, "that wait is not about a call, so it must be answered in the console.")
        await chat.answer(answers)
        return _streamed(_continuation(chat, parts, can_reset))

    async def resume(request: Request) -> Response:
        can_reset = _can_reset(request)
        chat = await Conversation.read(chats, request.state.identity, request.path_params["id"])
        return _streamed(_replay(chat, can_reset)) if chat.updates else Response(status_code=204)

    async def history(request: Request) -> Response:
        chat = await Conversation.read(chats, request.state.identity, request.path_params["id"])
        return JSONResponse(await _history(chat))

    return [
        Route("/ai-sdk", send, methods=["POST"]),
        Route("/ai-sdk/{id}", history),
        Route("/ai-sdk/{id}/stream", resume),
    ]


def _can_reset(request: Request) -> bool:
    """Whether the client knows `reset-step`. The SDK does not tell its version, so its user sets a header."""
    version = request.headers.get("x-ai-sdk-version", "7")
    if version not in ("6", "7"):
        raise Refused(400, "X-AI-SDK-Version is the major version of the package `ai`, and must be 6 or 7.")
    return version == "7"


def _streamed(chunks: Chunks) -> Response:
    return EventStream(
        chunks,
        lambda refusal: [{"type": "error", "errorText": refusal.message}],
        headers={"x-vercel-ai-ui-message-stream": "v1"},
        last_line=b"data: [DONE]\n\n",
    )


async def _say(chat: Conversation, message: _Message, is_regenerate: bool) -> None:
    parts = parse(_UserParts, {"parts": message.parts}, "the message").parts
    texts = [part.text for part in parts if part.type == "text"]
    files = [File(part.url, part.media_type, part.filename or "") for part in parts if part.type == "file"]
    if query := chat.new_query(message.id, texts, files):
        await chat.say(message.id, query)
    elif is_regenerate and (start := _start_of(chat, message.id)) is not None:
        # While the turn goes on, this is how a page's "Retry" button reconnects.
        if any(isinstance(update, u.TurnEnded) for update in chat.updates[start:]):
            raise Refused(
                409, "an answer cannot be regenerated, since a chat never goes back. Send a new message."
            )


def _answer(part: _ReplyPart, wait: u.WaitStarted) -> Answer:
    if part.state == "output-error":
        return Reject(reason=part.error_text or "")
    if part.state == "output-available":
        return response(wait, part.output)
    if part.approval is None or part.approval.approved is None:
        raise Refused(400, "an approval's answer needs `approved`, as true or false.")
    return decision(wait, part.approval.approved, part.approval.reason)


def _start_of(chat: Conversation, id: str) -> int | None:
    """The index of the update by which the chat read this message."""
    return next((n for n in chat.starts() if chat.updates[n] is chat.queries.get(id)), None)


async def _reply_to(chat: Conversation, id: str, can_reset: bool) -> Chunks:
    """The reply to one message, which the chat may have read long ago, or have yet to read."""
    start, reply = _start_of(chat, id), None
    async with contextlib.aclosing(chat.follow(len(chat.updates) if start is None else start)) as updates:
        async for update in updates:
            if isinstance(update, u.UserMessage) and reply:
                for chunk in reply.finish():
                    yield chunk
                return
            if isinstance(update, u.UserMessage) and message_id(update) == id:
                reply = Reply(chat, update, can_reset)
                yield reply.start()
            for chunk in reply.translate(update) if reply else ():
                yield chunk
    if reply:
        chunks = reply.finish_at_rest(await chat.asked())
    else:
        reply = Reply(chat, chat.queries.get(id), can_reset, id=None if id in chat.queries else id)
        yield reply.start()
        chunks = reply.finish(Ending("held" if id in chat.queries else "done"))
    for chunk in chunks:
        yield chunk


async def _continuation(chat: Conversation, parts: list[_ReplyPart], can_reset: bool) -> Chunks:
    """The rest of a reply whose waits the client has answered. It has all up to the step that made those calls."""
    waits = [chat.waits[part.answers] for part in parts if part.answers]
    step = next(c.message for c in chat.updates if isinstance(c, u.ToolCalled) and c.id == waits[-1].call)
    start = next(n for n, e in enumerate(chat.updates) if isinstance(e, u.StepEnded) and e.message == step)
    reply = Reply(chat, None, can_reset)
    reply.continue_from(
        chat.updates[:start],
        inputs={part.tool_call_id: part.input for part in parts},
        waits={part.approval.id if part.approval else part.tool_call_id for part in parts},
    )
    yield {"type": "start", "messageMetadata": WORKING}
    async with contextlib.aclosing(chat.follow(start)) as updates:
        async for update in updates:
            if isinstance(update, u.UserMessage):
                for chunk in reply.finish(more=True):
                    yield chunk
                return
            for chunk in reply.translate(update):
                yield chunk
    for chunk in reply.finish_at_rest(await chat.asked()):
        yield chunk


async def _replay(chat: Conversation, can_reset: bool) -> Chunks:
    """The last reply from its start, which replaces the client's copy. A client cannot say how much it has.

    If its query was held, the client may have missed the end of the reply before it too.
    """
    held = {update.id for update in chat.updates if isinstance(update, u.QueryHeld)}
    start = max((n for n in chat.starts() if getattr(chat.updates[n], "id", None) not in held), default=0)
    reply: Reply | None = None
    async with contextlib.aclosing(chat.follow(start)) as updates:
        async for update in updates:
            if isinstance(update, u.UserMessage):
                for chunk in reply.finish(is_last=False) if reply else ():
                    yield chunk
                reply = None
            if reply is None and isinstance(update, u.UserMessage | u.StepStarted):
                reply = Reply(chat, update if isinstance(update, u.UserMessage) else None, can_reset)
                yield reply.start()
            for chunk in reply.translate(update) if reply else ():
                yield chunk
    for chunk in reply.finish_at_rest(await chat.asked()) if reply else ():
        yield chunk


async def _history(chat: Conversation) -> list[Json]:
    """The chat's messages, without text that may yet be taken back. Resuming gives that."""
    messages: list[Json] = []
    reply = Reply(chat, None, can_reset=False)
    chunks = [reply.start()]
    for update in chat.updates:
        if isinstance(update, u.UserMessage):
            messages += [as_message([*chunks, *reply.finish()]), user_message(update)]
            reply = Reply(chat, update, can_reset=False)
            chunks = [reply.start()]
        chunks += reply.translate(update)
    chunks += reply.finish_at_rest(await chat.asked()) if chat.rest else ()
    messages.append(as_message(chunks))
    for query in chat.queries.values():
        if isinstance(query, u.QueryHeld):
            reply = Reply(chat, query, can_reset=False)
            messages += [user_message(query), as_message([reply.start(), *reply.finish(Ending("held"))])]
    return [message for message in messages if message["parts"]]
