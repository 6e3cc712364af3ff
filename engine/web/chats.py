"""The one way from a protocol to the agent. It decides whose a chat is, and who may answer what waits in it."""

import contextlib
import contextvars
import functools
import json
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Literal, TypeVar

from stateward.engine.core.approvers import Approver
from stateward.engine.core.arguments import check_id
from stateward.engine.core.builtin import holds
from stateward.engine.core.codec import encode
from stateward.engine.core.errors import EventRefused, NotStorable, StoreError
from stateward.engine.core.events import Event
from stateward.engine.core.records import ENDED, Record
from stateward.engine.core.vocabulary import Approve, Reject, Respond, UserQueryReceived
from stateward.engine.journal import calls
from stateward.engine.journal.starters import Starter
from stateward.engine.journal.status import current_head
from stateward.engine.journal.store import Head, Store
from stateward.engine.loop.loops import logger
from stateward.engine.runtime.agent import Agent
from stateward.engine.runtime.outcome import Outcome
from stateward.engine.runtime.stream.cursor import turn_at
from stateward.engine.updates import Update
from stateward.engine.web.access import Identity
from stateward.engine.web.errors import Refused
from stateward.engine.web.limits import WebLimits

T = TypeVar("T")
Answer = Approve | Reject | Respond

MAX_ID = 200
"""Characters in the id of a chat or a message. The ids and keys that are made from it must fit the store too."""

KEY_PREFIX = "said:"
"""It goes before a message's id to make its key, so that a client cannot use one of the program's own keys."""

_CLAIMS = "web:claims"
"""The entry space that holds, for each chat that is being started, the actor who asked first."""

_PAGE = 20


class Chats:
    """An agent's top-level runs, as each `Identity` may reach them. Every method refuses with `Refused`."""

    def __init__(self, agent: Agent, limits: WebLimits) -> None:
        self.agent, self.limits = agent, limits
        self._resuming: set[str] = set()

    async def get(self, who: Identity, id: str) -> Outcome:
        """The chat as it stands. Another's chat and a missing one are refused alike."""
        head = await self._find(who, id)
        if head is None:
            raise _no_chat()
        return Outcome(self._store, head, self.agent._machines)

    async def say(
        self, who: Identity, id: str, said: str | Event, *, key: str, only_to_start: bool = False
    ) -> None:
        """Send a query or another event, starting the chat if need be. Returns once it is durable.

        A `key` that the chat has seen sends nothing. With `only_to_start`, any other is refused by a chat that exists.
        """
        event = UserQueryReceived(content=said) if isinstance(said, str) else said
        if isinstance(event, Answer):
            raise Refused(400, "an answer must name the wait that it is for.")
        payload = self._checked_json(who, event)
        key = journalled_key(key)
        is_new = await self._find(who, id) is None
        if is_new:
            await self._claim(who, id)
        elif only_to_start and not await self._last(id, lambda r: r.key == key):
            raise Refused(409, "that run has begun already. Send the request with a new id.")
        async with self._refusing(who, id):
            await self.agent.asend(
                id, event, key=key, actor=who.actor, metadata=who.metadata, start=is_new, wait=False
            )
        if is_new:
            await calls.write(self._store, lambda: self._store.update(_CLAIMS, id, lambda _: None))
        taken = await self._last(id, lambda r: r.key == key)
        if taken is None:
            raise _no_chat()  # it has just been deleted
        if (taken.type, taken.data) != (event.__tag__, json.loads(payload)):
            raise Refused(
                409, "this chat has a different message with that id. Give each message an id of its own."
            )

    async def answer(self, who: Identity, id: str, answer: Answer, *, at: int) -> None:
        """Answer the wait that began at record `at` of the run `answer.call`, and carry the chat on in the background.

        A wait takes one answer: the same again sends nothing, and a different one is refused.
        """
        self._checked_json(who, answer)
        await self.get(who, id)
        call = answer.call or id
        if not await self._read(lambda: _is_in_chat(self._store, call, id)):
            raise _not_waiting()
        # The run takes it only if it has not moved since it was read, so it cannot land on the approval's next step.
        while True:
            asked, taken, seen = await calls.write(self._store, lambda: _wait_at(self._store, call, at))
            if taken is not None:
                return _require_same(answer, asked, taken)
            if await self._send_answer(who, asked, answer, seen):
                return

    @contextlib.asynccontextmanager
    async def stream(
        self,
        who: Identity,
        id: str,
        *,
        after: str | None = None,
        until: Literal["ended", "rest", "now"] = "ended",
    ) -> AsyncIterator[AsyncIterator[Update]]:
        """The chat's updates, as `Archive.stream` gives them. It refuses on entry, and carries on a crashed chat."""
        chat = await self.get(who, id)
        await self._resume_if_crashed(chat._head)
        async with contextlib.aclosing(self.agent.stream(id, after=after, until=until)) as updates:
            yield updates

    async def turn_of(self, who: Identity, id: str, key: str) -> str | None:
        """An `after` for `stream` that skips the turns before the message with this key came. None if there is none."""
        await self.get(who, id)
        key = journalled_key(key)
        said = await self._last(id, lambda record: record.key == key)
        return None if said is None else turn_at(said.seq)

    async def may_answer(self, who: Identity, call: str) -> bool:
        """Whether what this run of one of their chats now waits for is theirs to answer."""
        asked = await self._last(call, lambda record: record.target is not None)
        return asked is not None and await self._may_answer(who, asked)

    @property
    def _store(self) -> Store:
        return self.agent._store

    async def _read(self, work: Callable[[], T]) -> T:
        return await calls.read(self._store, work)

    async def _last(self, run: str, test: Callable[[Record], bool]) -> Record | None:
        """As `Store.last`, but a page to each read, so that a long search does not hold up the event loop."""
        store = self._store
        head = await self._read(lambda: store.head(run))
        for end in range(head.seq if head else 0, 0, -_PAGE):
            for record in reversed(
                await self._read(functools.partial(store.records, run, max(end - _PAGE, 0), end))
            ):
                if test(record):
                    return record
        return None

    async def _find(self, who: Identity, id: str) -> Head | None:
        """The chat, or None if no run has this id."""
        # With a slash it could name another's child run, even one that is yet to start.
        if "/" in _checked_id(id, "chat"):
            raise Refused(400, "a chat's id must have no slash.")
        head = await self._read(lambda: current_head(self._store, id))
        if head is None:
            return None
        first = await self._read(lambda: self._store.records(id, 0, 1))
        is_a_chat = head.parent is None and head.root == self.agent.machine.name
        if not (is_a_chat and first and (who.operator or Starter.of(first[0]).actor == who.actor)):
            raise _no_chat()
        return head

    async def _claim(self, who: Identity, id: str) -> None:
        """Win the right to start a chat, among all processes. The loser's query would otherwise join the winner's.

        A claim is dropped only once its run exists, so whoever claims the id after that finds the run.
        """
        store, mine = self._store, json.dumps(who.actor)
        holder = await calls.write(store, lambda: store.update(_CLAIMS, id, lambda held: held or mine))
        if await self._read(lambda: store.head(id)) is not None:
            await calls.write(store, lambda: store.update(_CLAIMS, id, lambda _: None))
            await self.get(who, id)
        elif holder != mine:
            raise _no_chat()

    async def _may_answer(self, who: Identity, asked: Record) -> bool:
        """A user answers questions, and approves only where an `Approver` picks them out. "Anybody" means operators."""
        step = asked.data.get("approver") if asked.type == "ApprovalRequested" else None
        if step is None:
            return who.operator or asked.type == "QuestionAsked"
        approver = Approver.model_validate(step)
        picks_people_out = approver.requester or approver.actors is not None or approver.metadata
        if not (who.operator or picks_people_out):
            return False
        definitions, run = self.agent._services.definitions, await self.agent.aget(asked.run)
        event = definitions.decode(asked, definitions.machine_of(run._head))
        return bool(event.may_answer(who.actor, who.metadata))  # type: ignore[attr-defined]

    async def _send_answer(self, who: Identity, asked: Record, answer: Answer, seen: int) -> bool:
        """False if the run has more than `seen` records by now."""
        if not await self._may_answer(who, asked):
            raise Refused(403, "that waits for somebody else to answer it.")
        if isinstance(answer, Approve):
            shown = asked.data.get("arguments")
            if answer.arguments not in (None, shown) and not who.operator:
                # The new arguments might need only a plain approval, which this one would then count as.
                raise Refused(
                    403, "only an operator may change a call's arguments. Reject it, and ask again."
                )
            arguments = answer.arguments
            if arguments in (None, shown):
                # `at` says which arguments they saw. In Python 1 == True, so theirs are not passed on.
                arguments = shown if asked.data.get("edited") else None
            leaves_warning = bool(asked.data.get("reason")) and not who.operator
            answer = Approve(call=answer.call, arguments=arguments, leaves_warning=leaves_warning)
        # The answer is given in the chat itself, which shows the warning and every message so far. `apply` reads the
        # messages again, to catch one that comes in between.
        shown_queries = await self._read(lambda: self.agent.get(asked.run).newer_queries)
        with _storing(who):
            (sent,) = await self.agent.aapply(
                {asked.run: seen},
                answer,
                actor=who.actor,
                metadata=who.metadata,
                shown=shown_queries,
                wait=False,
            )
        if sent.result == "error":
            raise StoreError(sent.message)
        if sent.result == "left_out":
            raise Refused(409, "a new message has come in this chat. Read it, and answer again.")
        if sent.result == "refused":
            misfit = "that answer does not fit the question. Send one that fits its schema."
            for_users = misfit if isinstance(answer, Respond) else "that takes no such answer now."
            raise Refused(409, sent.message if who.operator else for_users)
        return sent.result == "done"

    def _checked_json(self, who: Identity, event: Event) -> str:
        """The event as it would be stored, if it is within the limits."""
        with _storing(who):
            payload = encode(event, sys.maxsize)
        size = len(event.content if isinstance(event, UserQueryReceived) else payload)
        if size > self.limits.message:
            raise Refused(
                413, f"that is {size:,} characters, and the limit is {self.limits.message:,}. Send less."
            )
        size, limit = len(payload.encode()), self.agent._services.limits.payload
        if size > limit:
            raise Refused(
                413,
                f"that is {size:,} bytes with any files in base64, and the limit is {limit:,}. "
                "Send less, or a smaller file.",
            )
        return payload

    @contextlib.asynccontextmanager
    async def _refusing(self, who: Identity, id: str) -> AsyncIterator[None]:
        """The engine's reasons name states, guards and approvers, so only an operator is given them."""
        try:
            with _storing(who):
                yield
        except EventRefused as error:
            head = await self._read(lambda: current_head(self._store, id))
            if head is not None and head.status in ENDED:
                why = f" {error}" if who.operator else ""
                raise Refused(
                    409,
                    f"this chat has ended, and takes no more messages. Start a new chat, with a new id.{why}",
                ) from None
            raise Refused(409, str(error) if who.operator else "this chat does not take that now.") from None

    async def _resume_if_crashed(self, head: Head) -> None:
        """See that somebody works on a chat that a client is waiting for. A mounted app may have no worker."""
        agent, id = self.agent, head.id

        async def resume() -> None:
            try:
                await agent.aresume(id)  # if its owner is alive, this only waits
            except Exception as error:
                logger.warning("run %r stopped in the background: %s", id, error)
            finally:
                self._resuming.discard(id)

        async def start() -> None:
            if id not in self._resuming and not agent._backend.is_running_here(id):
                self._resuming.add(id)
                agent._services.tasks.start(resume, contextvars.Context())

        if head.status == "running" and head.phase != "held" and not head.is_remote:
            await agent._portal.enter(start)


def journalled_key(key: str) -> str:
    """A message's key as the chat's records and updates have it."""
    return KEY_PREFIX + _checked_id(key, "message")


def _checked_id(id: object, of: str) -> str:
    if not (isinstance(id, str) and 0 < len(id) <= MAX_ID and id.isprintable()):
        raise Refused(400, f"a {of}'s id must be text of 1 to {MAX_ID} printable characters.")
    return id


def _no_chat() -> Refused:
    return Refused(404, "you have no chat with that id. To start one, use a new random id.")


def _not_waiting() -> Refused:
    return Refused(
        409, "nothing in this chat waits for that answer. It may have been answered, or timed out."
    )


@contextlib.contextmanager
def _storing(who: Identity) -> Iterator[None]:
    try:
        yield
    except NotStorable as error:
        logger.warning("a request could not be stored: %s", error)
        raise Refused(400, str(error) if who.operator else "that cannot be stored.") from None


def _is_in_chat(store: Store, run: str, chat: str) -> bool:
    """By parents, since a program may give any run an id that looks like a child's."""
    try:
        head = store.head(check_id(run))
    except ValueError:
        return False
    while head is not None and head.parent is not None:
        head = store.head(head.parent)
    return head is not None and head.id == chat


def _wait_at(store: Store, run: str, at: int) -> tuple[Record, Record | None, int]:
    """The record that began a wait, the answer that it has had if any, and how many records the run has."""
    head = store.head(run)
    if head is None or not 0 < at <= head.seq:
        raise _not_waiting()
    records = store.read(run, at - 1, head.seq)
    asked = next(records, None)
    if asked is None or asked.target is None:
        raise _not_waiting()
    for record in records:
        if record.kind in ("move", "stay") and any(
            holds(record, kind) for kind in (Approve, Reject, Respond)
        ):
            return asked, record, head.seq
        if record.target is not None or record.kind == "end":
            raise _not_waiting()
    return asked, None, head.seq


def _require_same(answer: Answer, asked: Record, taken: Record) -> None:
    if not holds(taken, type(answer)) or taken.data.get("answer") != getattr(answer, "answer", None):
        raise Refused(409, "that has been answered already, and differently.")
    edit = taken.data.get("arguments")
    approved = asked.data.get("arguments") if edit is None else edit
    if isinstance(answer, Approve) and answer.arguments not in (None, approved):
        raise Refused(409, "that has been approved already, with other arguments.")
