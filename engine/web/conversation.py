"""What the protocols for chat front ends share: one request's view of a chat, and the words for how a turn came out.

A request first reads the chat's stream from its start. That tells what is new in the history which the client posted,
and gives every message and call the same id each time. It then sends what is new, and follows the stream until rest.
"""

from collections.abc import AsyncGenerator, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pydantic import JsonValue

from stateward.engine import updates as u
from stateward.engine.core.vocabulary import Approve, FinalResponseReady, Reject, Respond, UserQueryReceived
from stateward.engine.web.access import Identity
from stateward.engine.web.chats import KEY_PREFIX, Answer, Chats
from stateward.engine.web.errors import Refused
from stateward.engine.web.posted import File, files_of, query_of
from stateward.engine.web.sse import Json, without_nulls

Query = u.UserMessage | u.QueryHeld

MAX_UNSENT = 50
"""New messages in one request. Each is a turn of the chat."""

NO_RESULT = {
    "error": "The call failed.",
    "rejected": "The call was rejected.",
    "timed_out": "Nobody answered in time, so the call went no further.",
    "cancelled": "The call was cancelled.",
    "unknown": "The call may or may not have taken effect.",
}

_NOTICES = {
    "degraded": "This answer is from a fallback, and may be less reliable.",
    "handed_over": "This could not be answered, and has been handed over to a person.",
    "failed": "Something went wrong, and this could not be answered.",
    "cancelled": "This chat has been cancelled.",
    "interrupted": "This answer was stopped.",
    "waiting": "This is waiting for somebody else.",
    "held": "This message will be read once the one before it has been dealt with.",
}


@dataclass(frozen=True)
class Ending:
    """How a reply came out. `status` is a turn's outcome, or "asking" if this user is waited for, or "held"."""

    status: str
    reason: str | None = None
    output: JsonValue = None
    waits: tuple[u.WaitStarted, ...] = ()

    @classmethod
    def of(cls, update: u.TurnEnded | u.Rested) -> "Ending":
        return cls(
            update.outcome, update.reason, update.output, update.waits if isinstance(update, u.Rested) else ()
        )

    @property
    def notice(self) -> str | None:
        """Words for the user. They are sent as text, since a stock front end shows no metadata."""
        if (self.status, self.reason) == ("degraded", "not_passed"):
            return "This answer did not pass its check, and may be wrong."
        if self.status == "waiting" and any(wait.kind == "approval" for wait in self.waits):
            return "This is waiting for somebody else to approve it."
        if self.status == "waiting" and any(FinalResponseReady.__tag__ in wait.takes for wait in self.waits):
            return "This is waiting for a person to reply."
        return _NOTICES.get(self.status)

    @property
    def is_error(self) -> bool:
        return self.status in ("handed_over", "failed", "cancelled")

    def as_json(self) -> Json:
        return without_nulls(status=self.status, reason=self.reason, output=self.output)


class Said(NamedTuple):
    """A user's message in the posted history. `read` gives its texts and files, or refuses it."""

    id: str
    read: Callable[[], tuple[list[str], list[File]]]


class Conversation:
    """A chat as one request sees it. It is empty if the chat is missing, or is another's."""

    def __init__(self, chats: Chats, who: Identity, id: str) -> None:
        self._chats, self._who, self.id = chats, who, id
        self.updates: list[u.Update] = []
        self.queries: dict[str, Query] = {}
        """By `message_id`. Those that the chat has yet to read are `QueryHeld`."""
        self.waits: dict[str, u.WaitStarted] = {}
        """All that it has had, by id."""
        self.rest: u.Rested | None = None
        """Set if the last update found the chat at rest."""
        self.has_sent = False
        """Whether this request has sent the chat something new."""
        self.refusals: list[str] = []
        """Why parts of this request were not taken. Its response must tell them, after all that did happen."""
        self.refused_waits: set[str] = set()
        """Those for which this request had an answer that was not taken."""
        self._has_answers = False
        self._ended_waits: set[str] = set()
        self._timed_out_calls: set[str | None] = set()
        self._call_ids: dict[str, str] = {}
        self._models_ids: set[str] = set()
        self._cursor: str | None = None

    @classmethod
    async def read(cls, chats: Chats, who: Identity, id: str) -> "Conversation":
        self = cls(chats, who, id)
        try:
            async with chats.stream(who, id, until="now") as updates:
                async for update in updates:
                    self._add(update)
        except Refused as refusal:
            if refusal.status != 404:
                raise
        return self

    async def follow(self, start: int) -> AsyncGenerator[u.Update, None]:
        """The updates from that index on, and then new ones until the chat rests. That sets `rest`."""
        for update in self.updates[start:]:
            yield update
        async with self._chats.stream(self._who, self.id, after=self._cursor, until="rest") as updates:
            async for update in updates:
                self._add(update)
                if self.rest is None:
                    yield update

    async def say(self, messages: Sequence[Said]) -> bool:
        """Send those of the messages that follow the last one which the chat has. Returns whether the newest was sent.

        A client keeps a message whose request failed, and posts it again with each later one. So the refusal of an
        earlier message goes in `refusals`, or it would block the chat.
        """
        known = max((n for n, message in enumerate(messages[:-1]) if message.id in self.queries), default=-1)
        unsent = messages[-1:] if messages and messages[-1].id in self.queries else messages[known + 1 :]
        if len(unsent) > MAX_UNSENT:
            raise Refused(413, f"that is over {MAX_UNSENT} new messages at once. Load the chat again.")
        is_sent = False
        for message in unsent:
            is_sent, texts = False, list[str]()
            try:
                texts, files = message.read()
                if query := self._new_query(message.id, texts, files):
                    await self._chats.say(self._who, self.id, query, key=message.id)
                    is_sent = self.has_sent = True
            except Refused as refusal:
                if message is unsent[-1] and not (self.has_sent or self._has_answers):
                    raise
                start = " ".join(texts)[:40]
                self.refusals.append(f'The message "{start}" was not sent: {refusal.message}')
        return is_sent

    def _new_query(self, id: str, texts: Sequence[str], files: Sequence[File]) -> UserQueryReceived | None:
        """A posted message as a query, or None if the chat has it already. A copy may lack its files."""
        known = self.queries.get(id)
        if known is None:
            return query_of(texts, files)
        is_same = known.text == UserQueryReceived(content="\n".join(texts)).content
        if is_same and files and list(files) != files_of(known.images, known.documents):
            query = query_of(texts, files)
            is_same = (query.images, query.documents) == (known.images, known.documents)
        if not is_same:
            raise Refused(409, "a message cannot be edited, since it may have been acted on. Send a new one.")
        return None

    async def answer(
        self, answers: Mapping[str, Callable[[u.WaitStarted], Answer]], *, may_approve: bool = True
    ) -> None:
        """Send each answer, by its wait's id, unless the wait is over. Then the stream tells what came of it instead.

        A client may have to repeat its answers before it can go on, so a late one is no error. One that the chat
        does not take goes in `refusals`, and the others are still sent. Without `may_approve`, approvals are left
        out, and their calls go on waiting.
        """
        if not self.updates or answers.keys() - self.waits.keys():
            raise Refused(409, "nothing in this chat has asked for that answer. Load the chat again.")
        self._has_answers = True
        waits = [self.waits[id] for id in answers if id not in self._ended_waits]
        made = [(wait, answers[wait.id](wait)) for wait in waits]
        for wait, answer in made:
            if isinstance(answer, Approve) and not may_approve:
                self.refused_waits.add(wait.id)
                continue
            try:
                await self._chats.answer(
                    self._who, self.id, answer.model_copy(update={"call": wait.run}), at=wait.seq
                )
                self.has_sent = True
            except Refused as refusal:
                self.refusals.append(refusal.message)
                self.refused_waits.add(wait.id)

    async def asked(self) -> list[u.WaitStarted]:
        """The approvals and questions that the resting chat has for this user."""
        waits = [wait for wait in (self.rest.waits if self.rest else ()) if wait.kind != "event"]
        return [wait for wait in waits if await self._chats.may_answer(self._who, wait.run)]

    def call_id(self, id: str | None) -> str | None:
        """The id by which a client knows a call: the model's own, unless another call may have that."""
        return self._call_ids.get(id or "")

    def status_of(self, result: u.ToolReturned) -> str:
        """How a call ended. The stream says "rejected" of one whose wait timed out, too."""
        return (
            "timed_out"
            if result.status == "rejected" and result.id in self._timed_out_calls
            else result.status
        )

    def starts(self) -> Iterator[int]:
        """The index of each query that the chat has read."""
        return (n for n, update in enumerate(self.updates) if isinstance(update, u.UserMessage))

    def _add(self, update: u.Update) -> None:
        self._cursor = update.cursor
        self.rest = update if isinstance(update, u.Rested) else None
        if self.rest is None:
            self.updates.append(update)
        match update:
            case u.UserMessage() | u.QueryHeld():
                self.queries[message_id(update)] = update
            case u.WaitStarted():
                self.waits[update.id] = update
            case u.WaitEnded():
                self._ended_waits.add(update.id)
                if update.outcome == "timed_out":
                    self._timed_out_calls.add(update.call)
            case u.ToolCalled(call_id=own) if own and own not in self._models_ids and not update.parent:
                self._models_ids.add(own)
                self._call_ids[update.id] = own
            case u.ToolCalled():
                self._call_ids[update.id] = f"{update.call_id}@{update.id}"


def message_id(query: Query) -> str:
    """The id that its client gave it, if a client sent it."""
    key = query.key or ""
    return key.removeprefix(KEY_PREFIX) if key.startswith(KEY_PREFIX) else own_id(query.id)


def own_id(*parts: str) -> str:
    """An id for a message of the server's, which no client would give to one of its own."""
    return ":".join(["stateward", *parts])


def decision(wait: u.WaitStarted, approved: bool, reason: str | None) -> Approve | Reject:
    if wait.kind != "approval":
        raise Refused(400, "that is not an approval, so it cannot be approved.")
    return Approve() if approved else Reject(reason=reason or "")


def response(wait: u.WaitStarted, answer: JsonValue) -> Respond:
    if wait.kind != "question":
        raise Refused(400, "that is not a question, so it takes no answer.")
    try:
        return Respond(answer=answer)
    except ValueError:
        raise Refused(400, "that answer is nested too deeply.") from None
