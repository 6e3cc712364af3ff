"""One spell of owning a run in this process: loading it, running it, and releasing it."""

from collections.abc import Callable

import anyio

from stateward.engine.core.errors import EventRefused
from stateward.engine.core.interpreter import Interpreter
from stateward.engine.core.records import ENDED
from stateward.engine.journal.store import Head, not_found
from stateward.engine.runtime.backend import ActivityHost, Backend, Mode, StartRequest, current_host
from stateward.engine.runtime.commit_buffer import CommitBuffer
from stateward.engine.runtime.envelope import Envelope
from stateward.engine.runtime.group_commit import WriteConflict
from stateward.engine.runtime.host import LocalHost
from stateward.engine.runtime.mailbox import Mailbox, MailRouter

RELEASE_WAIT = 0.25
"""How long a cancelled caller waits for its run to be released. If the store is slower, that goes on without it."""


class Runner:
    """Takes a run from the store, hosts it until it is idle, and closes. An agent has at most one for each run.

    `on_finished` is called once it has closed and its last write has succeeded or failed. Until then no other runner
    here may take the run, since it could take an event that this one's write already holds.
    """

    __slots__ = (
        "_backend", "_envelope", "_finished", "_mode", "_on_finished", "_parent", "_router", "final_head", "host", "id",
        "mailbox",
    )  # fmt: skip

    def __init__(
        self,
        backend: Backend,
        router: MailRouter,
        id: str,
        on_finished: Callable[["Runner"], None],
        *,
        envelope: Envelope | None = None,
        parent: ActivityHost | None = None,
        mode: Mode = Mode.WAIT,
    ) -> None:
        self._backend, self._router, self.id = backend, router, id
        self._envelope, self._parent, self._mode = envelope, parent, mode
        self._on_finished: Callable[[Runner], None] | None = on_finished
        self._finished: anyio.Event | None = None
        self.mailbox = Mailbox(router, id, envelope)
        self.host: LocalHost | None = None
        """None until the run has been loaded."""
        self.final_head: Head | None = None
        """The head that it released the run with. None if it failed, was cancelled or lost the run."""

    @property
    def closed(self) -> bool:
        return self.mailbox.closed

    @property
    def may_still_own(self) -> bool:
        """Whether the store failed, so that the head may still name this agent as the owner."""
        error = self.host and self.host.journal.error
        return self.final_head is None and error is not None and not isinstance(error, WriteConflict)

    async def run(self, start: StartRequest | None, is_new: bool) -> Head | None:
        """Run the run until it is idle. If another live process owns it, only return its head."""
        services, token = self._router.services, None
        try:
            head = None if is_new else await services.io(services.store.head, self.id)
            if head is not None and await self._is_owned_elsewhere(head, start):
                return head
            host = await (self._start(start) if head is None else self._load(head))
            if host is None:
                return None
            services.watcher.start(self._router)
            token = current_host.set(host)
            await (host.run_inside_hooks(self._envelope) if "run" in services.points else host.run())
        except WriteConflict:
            pass
        except BaseException as error:
            if self.host is not None:
                self.host.release_without_waiting()
            self.close()
            if self._parent is None and not isinstance(error, GeneratorExit) and self._on_finished:
                with anyio.move_on_after(RELEASE_WAIT, shield=True):
                    await self.finished()
            raise
        finally:
            if token is not None:
                current_host.reset(token)
            self.close()
        return None

    async def finished(self) -> None:
        """Wait until it has closed and its writes are done, so that the store says how it left the run."""
        if self._on_finished is not None:
            self._finished = self._finished or anyio.Event()
            await self._finished.wait()

    def stop(self) -> None:
        if self.host is not None:
            self.host.stop()

    def close(self) -> None:
        if self.closed:
            return
        self.mailbox.close()
        if self.host is None:
            return self._finish()
        self.final_head = self.host.final_head
        self.host.close()
        self.host.journal.close(self._finish)

    def abandon(self) -> None:
        """In the child of a fork: the run is the parent process's, so write nothing and wake nobody."""
        self.mailbox.abandon()
        if self.host is not None:
            if not self.host.closed:
                self.host.close()
            self.host.journal.abandon()

    def _finish(self) -> None:
        on_finished, self._on_finished = self._on_finished, None
        if self.host and self.final_head and not self.host.interpreter.unsaved:
            self._router.services.cache.put(self.host.interpreter)
        if on_finished is not None:
            on_finished(self)
        if self._finished is not None:
            self._finished.set()

    async def _is_owned_elsewhere(self, head: Head, start: StartRequest | None) -> bool:
        """Also raises if the run is not one that this caller may take."""
        services = self._router.services
        services.definitions.machine_of(head)
        if head.is_remote:
            raise EventRefused(f"run {self.id!r} is driven by Temporal. Use a TemporalAgent for it.")
        if start is not None:
            await start.check_existing(services, head)
        return head.owner is not None and not await services.io(services.lease.can_take, head)

    async def _start(self, start: StartRequest | None) -> LocalHost:
        if start is None:
            raise not_found(self.id)
        services, mailbox = self._router.services, self.mailbox
        interpreter = services.definitions.new_interpreter(start.machine, self.id)
        interpreter.start(start.event, services.now(), start.sender)
        host = await self._make_host(interpreter, None, start.parent)
        if self._envelope is not None and self._envelope is not start.envelope:
            mailbox.put_first(self._envelope)
        if start.envelope is not None:
            mailbox.remember_key(start.sender)
            mailbox.resolve(start.envelope, None)
        return host

    async def _load(self, head: Head) -> LocalHost | None:
        """Returns None if there is nothing to run."""
        services, envelope, mailbox = self._router.services, self._envelope, self.mailbox
        has_input = envelope is not None or bool(mailbox.waiting)
        if head.status in ENDED and not has_input and self._mode is not Mode.BACKGROUND:
            self.final_head = head  # this needs no replay, so it works even if the machine has changed
            return None
        if head.phase == "held" and envelope is not None:
            from stateward.engine.runtime.held_forks import releases

            if not await releases(services, head, envelope):
                envelope.answer()
                self.final_head = head
                return None
        host = await self._make_host(await services.cache.take(head), head, head.parent)
        if envelope is not None and envelope.stored_id is None:
            if self._mode is Mode.RECORD_ONLY:
                host.interpreter.record_unhandled(envelope.event, services.now(), "activity")
                host.journal.answer_when_durable(envelope, None)
                if await host.release("busy" if head.owner else head.phase, head.status):
                    return None
            elif envelope.is_cancellation:  # taken at once, so that no hook around the run can deny it
                await mailbox.receive(envelope, retry_when_idle=False)
            else:
                mailbox.put_first(envelope)
        await mailbox.catch_up()
        if (
            envelope
            and envelope.stored_id is not None
            and not (envelope.done or mailbox.has_fetched(envelope))
        ):
            # It was posted and is no longer in the run's mail, so the last owner took it or refused it.
            receipt = await services.io(services.store.poll_receipt, envelope.stored_id)
            envelope.answer(EventRefused(receipt.refusal) if receipt else None)
            # That may have been after `head` was read. A write would detect a stale head. With none, start again.
            if host.journal.head is head:
                raise WriteConflict
        return host

    async def _make_host(
        self, interpreter: Interpreter, head: Head | None, parent_id: str | None
    ) -> LocalHost:
        services, parent = self._router.services, self._parent
        if not services.graphs_registered:
            await services.io(services.register_graphs)
        # A child runs under its parent's lease, so that a process that has lost the parent cannot start or end it.
        owner = (parent and parent.journal.owner) or await services.lease.acquire()
        notify_parent = self._router.check if parent_id is not None and parent is None else None
        journal = CommitBuffer(services, interpreter, head, parent_id, owner, notify_parent)
        self.host = LocalHost(services, self._backend, interpreter, journal, self.mailbox, parent, self._mode)
        return self.host
