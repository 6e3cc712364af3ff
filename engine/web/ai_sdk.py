"""`/ai-sdk`: the routes that the AI SDK's `useChat` talks to. `ui_messages.py` writes what they send."""

import contextlib
import functools
import itertools
from collections.abc import AsyncGenerator, Iterator, Mapping
from typing import Any, Literal

from pydantic import Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from stateward.engine import updates as u
from stateward.engine.core.vocabulary import Reject
from stateward.engine.web.chats import Answer, Chats
from stateward.engine.web.conversation import Conversation, Ending, Said, decision, message_id, response
from stateward.engine.web.errors import Refused
from stateward.engine.web.limits import read_json
from stateward.engine.web.posted import File, Posted, parse, refuse_tools
from stateward.engine.web.sse import EventStream, Json
from stateward.engine.web.ui_messages import QUESTION, WORKING, Reply, as_message, reply_id, user_message

Chunks = AsyncGenerator[Json, None]


class _Message(Posted):
    """Any message of the posted history. Only new ones of the user's, and unfinished replies, are read further."""

    id: str
    role: str
    parts: Any = None
    metadata: Any = None

    @property
    def is_reply(self) -> bool:
        return self.role == "assistant" and self.id.startswith(reply_id(""))

    @property
    def status(self) -> object:
        return self.metadata.get("status") if isinstance(self.metadata, dict) else None

    @property
    def is_unfinished(self) -> bool:
        """Whether it is a reply that may have gone on since the client last heard of it."""
        return self.is_reply and self.status in ("working", "asking", "waiting", "held")

    def reply_parts(self) -> list["_ReplyPart"]:
        return parse(_ReplyParts, {"parts": self.parts}, "the message").parts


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
        parts = [] if message.role == "user" else message.reply_parts()
        own_answers = [part for part in parts if part.answers]
        unfinished = [each for each in posted.messages if each.is_unfinished and each is not message]
        # These were given earlier, in a request that failed.
        lost = [part for each in unfinished for part in each.reply_parts() if part.answers in chat.waits]
        if message.role != "user" and (message.role != "assistant" or not (own_answers or lost)):
            raise Refused(
                400, "there is no new message or answer in that. To pick a reply up, resume its stream."
            )
        if is_regenerate:
            _refuse_to_regenerate(chat, message.id)
        said = _last_said(posted.messages)
        # The client posts an approval again until one arrives, and does not say when it was given. So a message
        # beside it may be a "No, wait!". That holds if the chat has the message, too: its response may have been lost.
        await _send_answers(chat, [*lost, *own_answers], may_approve=not said)
        is_sent = await chat.say(said)
        if own_answers:
            # This response cannot give a refused message a reply, so it would hold back the next click too.
            if said and said[-1].id not in chat.queries and not is_sent and chat.refused_waits:
                chat.refusals.append("Send another message, and then answer again.")
            return _streamed(_continuation(chat, parts, can_reset, more=bool(said)))
        last = next((each.id for each in reversed(posted.messages) if each.role == "user"), message.id)
        copies: dict[str, _Message | None] = {reply_id(each.id): None for each in said}
        copies |= {each.id: each for each in unfinished}
        return _streamed(_reply_to(chat, last, copies, can_reset, has_parts=bool(parts)))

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
    version = request.headers.get("x-ai-sdk-version", "6")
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


def _last_said(messages: list[_Message]) -> list[Said]:
    """The user's last messages that have had no reply, or that the client shows none to."""
    replies = {message.id for message in messages if message.is_reply}
    backwards = (message for message in reversed(messages) if not message.is_reply)
    last = itertools.takewhile(lambda m: m.role == "user" and reply_id(m.id) not in replies, backwards)
    said = list(last) or [message for message in messages[-1:] if message.role == "user"]
    return [Said(message.id, functools.partial(_read, message)) for message in reversed(said)]


def _read(message: _Message) -> tuple[list[str], list[File]]:
    parts = parse(_UserParts, {"parts": message.parts}, "the message").parts
    texts = [part.text for part in parts if part.type == "text"]
    return texts, [
        File(part.url, part.media_type, part.filename or "") for part in parts if part.type == "file"
    ]


def _refuse_to_regenerate(chat: Conversation, id: str) -> None:
    """Unless the turn is yet to end. Then this is how a page's "Retry" button sends again, or reconnects."""
    start = _start_of(chat, id)
    if start is not None and any(isinstance(update, u.TurnEnded) for update in chat.updates[start:]):
        raise Refused(
            409, "an answer cannot be regenerated, since a chat never goes back. Send a new message."
        )


async def _send_answers(chat: Conversation, parts: list[_ReplyPart], may_approve: bool) -> None:
    answers = {part.answers: functools.partial(_answer, part) for part in parts if part.answers}
    if any(wait.call is None for id, wait in chat.waits.items() if id in answers):
        raise Refused(400, "that wait is not about a call, so it must be answered in the console.")
    if answers:
        await chat.answer(answers, may_approve=may_approve)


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


async def _reply_to(
    chat: Conversation, id: str, copies: Mapping[str, _Message | None], can_reset: bool, has_parts: bool
) -> Chunks:
    """The reply to one message, which the chat may have read long ago, or have yet to read.

    Before it come the earlier replies of which the client's copy is out of date, or is None. A client carries the parts
    of one message of a response over into the next. Version 7 can drop them. Any other is asked to resume, which does.
    `has_parts` says that the client starts with the parts of its last message.
    """
    wanted = {*copies, reply_id(id)}
    starts = (
        n
        for n, each in enumerate(chat.updates)
        if isinstance(each, u.UserMessage) and reply_id(message_id(each)) in wanted
    )
    reply: Reply | None = None
    kept: list[Json] = []  # an earlier reply's chunks, until it is known whether the client needs them
    more = has_parts

    def begin(reply: Reply) -> Iterator[Json]:
        nonlocal has_parts, more
        yield reply.start()
        if has_parts and can_reset:
            yield {"type": "reset-step"}
        more, has_parts = more or (has_parts and not can_reset), True

    def catch_up(reply: Reply, chunks: list[Json]) -> Iterator[Json]:
        if reply.id in copies and not _is_current(copies[reply.id], as_message([reply.start(), *chunks])):
            yield from begin(reply)
            # `reset-step` drops only what follows the last start of a step.
            yield from (
                chunk for chunk in chunks if chunk["type"] not in ("start-step", "finish-step", "finish")
            )

    async with contextlib.aclosing(chat.follow(next(starts, len(chat.updates)))) as updates:
        async for update in updates:
            if isinstance(update, u.UserMessage):
                if reply and reply.id == reply_id(id):
                    for chunk in reply.finish(more=more):
                        yield chunk
                    return
                for chunk in catch_up(reply, [*kept, *reply.finish(is_last=False)]) if reply else ():
                    yield chunk
                reply, kept = Reply(chat, update, can_reset and message_id(update) == id), []
                for chunk in begin(reply) if message_id(update) == id else ():
                    yield chunk
            if reply and reply.id == reply_id(id):
                for chunk in reply.translate(update):
                    yield chunk
            elif reply:
                kept += reply.translate(update)
    asked = await chat.asked()
    if reply and reply.id == reply_id(id):
        for chunk in reply.finish_at_rest(asked, more=more):
            yield chunk
        return
    chunks = list(catch_up(reply, [*kept, *reply.finish_at_rest(asked, is_last=False)])) if reply else []
    for held in _held_replies(chat):
        if held.id != reply_id(id):
            chunks += catch_up(held, list(held.finish(Ending("held"), is_last=False)))
    reply = Reply(chat, None, can_reset, id=id)
    chunks += begin(reply)
    for chunk in [*chunks, *reply.finish(Ending("held" if id in chat.queries else "done"), more=more)]:
        yield chunk


def _is_current(copy: _Message | None, message: Json) -> bool:
    """Whether the client's copy of a reply has the same status, and its calls and waits are in the same states."""
    if copy is None or copy.status != message["metadata"]["status"]:
        return False
    now = parse(_ReplyParts, message, "the reply").parts
    theirs, ours = (
        {
            (
                part.tool_call_id,
                part.state,
                part.state == "approval-requested" and part.approval and part.approval.id,
            )
            for part in parts
            if part.tool_call_id
        }
        for parts in (copy.reply_parts(), now)
    )
    return theirs == ours


def _held_replies(chat: Conversation) -> list[Reply]:
    held = (query for query in chat.queries.values() if isinstance(query, u.QueryHeld))
    return [Reply(chat, query, can_reset=False) for query in held]


async def _continuation(chat: Conversation, parts: list[_ReplyPart], can_reset: bool, more: bool) -> Chunks:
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
    for chunk in reply.finish_at_rest(await chat.asked(), more=more):
        yield chunk


async def _replay(chat: Conversation, can_reset: bool) -> Chunks:
    """The last two replies from their starts, which replace the client's copies. A client cannot say how much it has.

    It may have missed the end of the one before the last. Replies to held queries are sent besides those two.
    """
    held = {update.id for update in chat.updates if isinstance(update, u.QueryHeld)}
    starts = [n for n in chat.starts() if getattr(chat.updates[n], "id", None) not in held]
    start = starts[-2] if len(starts) > 1 else 0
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
    for reply in _held_replies(chat):
        for chunk in [reply.start(), *reply.finish(Ending("held"))]:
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
