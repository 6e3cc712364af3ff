"""Getting a run's new records into the store.

The run's state changes the moment that a decision is made, so memory is ahead of the store. Each write expects the
one before it. If one fails, all that follow fail too, and the run stops here with nothing half recorded.
"""

import functools
import operator
from collections.abc import Callable

from stateward.engine.core.events import Event
from stateward.engine.core.interpreter import Interpreter
from stateward.engine.core.phases import StoredPhase
from stateward.engine.core.records import ENDED, Record, Status
from stateward.engine.journal.store import Head, Write, wake_body
from stateward.engine.runtime.envelope import Envelope
from stateward.engine.runtime.group_commit import PendingWrite, WriteConflict
from stateward.engine.runtime.heads import gives_up_place, make_head, snapshot_if_due
from stateward.engine.runtime.services import Services

_Answers = list[tuple[Envelope, BaseException | None]]
_RECORD = operator.itemgetter(0)


class CommitBuffer:
    """Turns one run's unsaved records into writes, and answers senders once their events are durable.

    `notify_parent` is given the parent's id once this run's end has been posted to it. It is None if there is no
    parent, or if the parent is running this child itself and needs no mail.
    """

    __slots__ = (
        "_answers", "_closed", "_interpreter", "_notify_parent", "_on_change", "_pending", "_posts",
        "_receipts", "_saving_soon", "_services", "error", "head", "owner", "parent",
    )  # fmt: skip

    fence = None  # a parent cancels its children straight after its write

    def __init__(
        self,
        services: Services,
        interpreter: Interpreter,
        head: Head | None,
        parent: str | None,
        owner: str,
        notify_parent: Callable[[str], None] | None,
    ) -> None:
        self._services, self._interpreter, self._notify_parent = services, interpreter, notify_parent
        self.parent, self.owner = parent, owner
        self.head = head
        """The head in the newest write, whether or not that is durable yet."""
        self.error: Exception | None = None
        self._pending: PendingWrite | None = None
        """The newest write, until it is finished."""
        self._answers: _Answers = []
        self._receipts: dict[int, str | None] = {}
        """For envelopes that came through the store: the refusal to leave there, or None to remove the envelope."""
        self._on_change: Callable[[], None] | None = None
        """Called when a write fails or, once this is closed, when the last write is finished."""
        self._posts: tuple[tuple[str, str], ...] = ()
        self._closed = self._saving_soon = False

    @property
    def has_answers(self) -> bool:
        """Whether any sender is waiting for the next write."""
        return bool(self._answers or self._receipts)

    @property
    def needs_flush(self) -> bool:
        return self._pending is not None or self.error is not None

    def on_error(self, callback: Callable[[], None]) -> None:
        self._on_change = callback

    def answer_when_durable(self, envelope: Envelope, refusal: BaseException | None) -> None:
        self._answers.append((envelope, refusal))

    def leave_receipt(self, stored_id: int, refusal: str | None) -> None:
        self._receipts[stored_id] = refusal

    def post(self, run: str, body: str) -> None:
        self._posts += ((run, body),)

    def enqueue(self, phase: StoredPhase, status: Status = "running", *, release: bool = False) -> None:
        """Queue a write of all that is unsaved. With `release` it leaves the run without an owner."""
        if self.error is not None or self._closed:  # a call may outlive its activity, and so the runner
            return
        services, interpreter, old = self._services, self._interpreter, self.head
        unsaved, owner = interpreter.take_unsaved(), None if release else self.owner
        updated = unsaved[-1][0].time if unsaved or not old else old.updated
        head = make_head(interpreter, services.machine.name, self.parent, status, phase, owner, updated)
        if not (unsaved or self.has_answers) and head == old:
            return
        wake = None
        if self._notify_parent and not (old and old.status == status and old.phase != "held"):
            if status in ENDED or gives_up_place(interpreter.run_state, status):
                wake = wake_body(head.id)
        snapshot, in_memory = None, services.store.in_memory
        if release or interpreter.run_state.table.keep:
            snapshot = snapshot_if_due(interpreter, may_be_whole=release and not in_memory)
        write = Write(
            head, [*map(_RECORD, unsaved)], old, snapshot, self._receipts, wake, self.owner, self._posts
        )
        self._posts = ()
        self.head, answers, self._answers, self._receipts = head, self._answers, [], {}
        if not in_memory:
            self._pending = PendingWrite(write, functools.partial(self._finish, write, unsaved, answers))
            return services.committer.add(self._pending)
        try:  # there is nothing to gain from grouping commits
            error: Exception | None = None if services.store.commit((write,))[0] else WriteConflict()
        except Exception as failure:
            error = failure
        self._finish(write, unsaved, answers, error)

    def enqueue_unsaved(self) -> None:
        """Queue a write in the middle of a visit, leaving the stored phase as it was, or else "busy"."""
        head, run_state = self.head, self._interpreter.run_state
        if head is not None and head.status == run_state.ended:
            self.enqueue("settled", head.status, release=True)  # an ended run stays ended
        elif head is not None and head.seq >= run_state.entry_record.seq and not run_state.ended:
            self.enqueue("busy" if head.phase == "held" else head.phase)
        else:
            self.enqueue("busy")

    async def flush(self) -> None:
        """Wait until all that has been queued is durable."""
        if self._pending is not None:
            await self._services.committer.wait(self._pending)
        if self.error is not None:
            raise self.error

    async def save(self) -> None:
        self.enqueue_unsaved()
        await self.flush()

    def save_soon(self) -> None:
        """Save in the background, unless the run's next write comes first."""
        if not self._saving_soon:
            self._saving_soon = True
            self._services.loop.spawn(self._save_in_background)

    def fail(self, error: Exception) -> None:
        """Stop the run with nothing more written, as when a write fails."""
        self.error = self.error or error
        if not self._closed and self._on_change:
            self._on_change()

    def close(self, then: Callable[[], None]) -> None:
        """Queue no more, and call `then` once all that has been queued has succeeded or failed."""
        self._closed, self._on_change = True, then
        self._finish_closing()
        if self._pending is not None:
            self._services.committer.flush()

    def abandon(self) -> None:
        """Queue no more, and leave what has been queued. After a fork that is the parent process's to write."""
        self._closed, self._on_change = True, None

    async def _save_in_background(self) -> None:
        self._saving_soon = False
        if self._interpreter.unsaved or self.has_answers:
            self.enqueue_unsaved()
        if self._pending is not None:
            await self._services.committer.wait(self._pending)

    def _finish(
        self, write: Write, saved: list[tuple[Record, Event]], answers: _Answers, error: Exception | None
    ) -> None:
        if self._pending is not None and self._pending.write is write:
            self._pending = None
        if error is None:
            if write.wake or self._services.bus.subscriptions or self._services.watcher.is_watched:
                self._announce(write, saved)
            for envelope, refusal in answers:
                envelope.answer(refusal)
        else:
            # After a conflict the senders try again. After any other error the write may have been made all the same.
            for envelope, _ in () if isinstance(error, WriteConflict) else answers:
                envelope.answer(error)
            self.fail(error)
        if self._closed:
            self._finish_closing()

    def _finish_closing(self) -> None:
        if self._pending is None and self._on_change:
            then, self._on_change = self._on_change, None
            then()

    def _announce(self, write: Write, saved: list[tuple[Record, Event]]) -> None:
        bus, watcher, head = self._services.bus, self._services.watcher, write.head
        if bus.subscriptions:
            for record, event in saved:
                bus.publish(record, event)
        if watcher.is_watched:
            watcher.notify(head.id)
            if head.owner is None and self._notify_parent:
                watcher.notify_all()  # its ancestors' status may have changed with its own
            elif head.owner is None:
                watcher.notify(None)
        if write.wake and self._notify_parent and head.parent:
            self._notify_parent(head.parent)
