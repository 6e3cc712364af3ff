"""The local backend: a caller's own task runs the run, unless another task or process already does."""

import contextlib
import functools
from dataclasses import replace
from typing import TYPE_CHECKING

import anyio

from stateward.engine.core.errors import EventRefused, StatewardError, StoreError
from stateward.engine.core.records import ENDED
from stateward.engine.journal import calls
from stateward.engine.journal.store import Head, Write
from stateward.engine.loop import threads
from stateward.engine.runtime.backend import ActivityHost, Mode, StartRequest, refuse_to_wait_for_itself
from stateward.engine.runtime.envelope import Envelope, fate_unknown
from stateward.engine.runtime.group_commit import WriteConflict
from stateward.engine.runtime.mailbox import MailRouter
from stateward.engine.runtime.outcome import Outcome
from stateward.engine.runtime.runner import Runner
from stateward.engine.runtime.services import Services
from stateward.engine.runtime.worker import RETRY_SECONDS, Worker

if TYPE_CHECKING:
    from stateward.engine.runtime.background import Background
    from stateward.engine.runtime.courier import Courier

_inherited: list[object] = []
"""The tasks that were at work when this process was forked. Freeing one would run its clean-up in this process."""


class LocalBackend:
    """The `Backend` that runs runs in this process. It is safe beside other processes that share the store."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._reset()

    def _reset(self) -> None:
        self.runners: dict[str, Runner] = {}
        self.stopping = False
        self._router = MailRouter(self._services)
        self._tasks = self._services.tasks  # after a fork, `services` has new ones before this is told
        self._unreleased: set[str] = set()
        """The runs that could not be released, because the store failed."""
        self._courier: Courier | None = None
        self._background: Background | None = None

    def after_fork(self) -> None:
        for runner in self.runners.values():
            runner.abandon()
        _inherited.append((self.runners, self._tasks))
        self._reset()

    def forget_closed_runners(self) -> None:
        """Their event loop has ended, so their last writes will never be reported."""
        self.runners = {id: runner for id, runner in self.runners.items() if not runner.closed}
        self._courier = self._background = None

    def is_running_here(self, id: str) -> bool:
        return id in self.runners

    def host_of(self, id: str) -> ActivityHost | None:
        runner = self.runners.get(id)
        return runner.host if runner and not runner.closed else None

    @property
    def is_delivering(self) -> bool:
        return bool(self._courier and self._courier.receivers)

    def deliver_soon(self, id: str) -> None:
        from stateward.engine.runtime.courier import Courier

        self._courier = self._courier or Courier(self._services)
        self._courier.deliver_soon(self, id)
        # No watcher may be there to notice, if the sender is now cancelled.
        if self._services.store.in_memory:
            self._router.check(id)

    async def offer_messages(self, id: str) -> None:
        if mailbox := self._router.mailboxes.get(id):
            # If the store fails, the mail stays in it, where the watcher finds it again.
            with contextlib.suppress(StoreError):
                await mailbox.fetch()

    async def finish_deliveries(self, seconds: float) -> float:
        """Wait up to this long for the runs that were sent messages to come to rest. Returns how long it took."""
        began = anyio.current_time()
        if self._courier is None:
            return 0.0
        with anyio.move_on_after(seconds):
            await self._courier.wait_for_rest(self)
        return min(anyio.current_time() - began, seconds)

    async def spawn(self, id: str, start: StartRequest, parent: ActivityHost) -> None:
        await self._in_background().create(id, start, parent)

    async def run_in_background(self, head: Head) -> None:
        if head.id not in self.runners:
            self._in_background().run(head.id)

    def _in_background(self) -> "Background":
        if self._background is None:
            from stateward.engine.runtime.background import Background

            self._background = Background(self._services, self)
        return self._background

    async def serve(self, concurrency: int) -> Worker:
        return Worker(self._services, self, concurrency)

    async def run_until_idle(
        self,
        id: str,
        *,
        start: StartRequest | None = None,
        envelope: Envelope | None = None,
        parent: ActivityHost | None = None,
        mode: Mode = Mode.WAIT,
        wake_parent: bool = True,
    ) -> Outcome:
        """Run the run in this task, or wait for the task or process that has it, until it is idle.

        Owners change and writes lose races, so this goes round until a runner here has released the run and the
        envelope has been answered. With `wake_parent`, a child's end is followed by running its parent, so that the
        caller finds both idle.
        """
        services, is_new = self._services, start is not None and start.is_new
        # A runner that was here before this caller may be working from an older head than the caller knows of.
        older_runner = self.runners.get(id)
        try:
            while True:
                runner, unanswered = self.runners.get(id), _if_unanswered(envelope)
                if runner is not None and envelope is None and parent is None:
                    refuse_to_wait_for_itself(services, id)

                if runner is None:  # no task here has the run, so this one tries to take it
                    runner = self.runners[id] = Runner(
                        self, self._router, id, self._remove, envelope=unanswered, parent=parent, mode=mode
                    )
                    owned_elsewhere, is_new = await runner.run(start, is_new), False
                    if owned_elsewhere:
                        if mode is Mode.BACKGROUND and unanswered is None:
                            return Outcome(services.store, owned_elsewhere, services.machines)
                        await self._wait_for_other_process(id, unanswered)
                        older_runner = self.runners.get(id)
                    elif runner.final_head is None:  # its write lost to another's
                        await runner.finished()
                        await self._stop_stale_parent(parent)
                    head = runner.final_head
                elif runner.closed:  # its last write is still on its way
                    await runner.finished()
                    continue
                elif unanswered and unanswered.stored_id is not None and not runner.mailbox.holds(unanswered):
                    # The runner will find the envelope in the store. Handing it over too could deliver it twice.
                    await self._wait_for_other_process(id, unanswered)
                    older_runner = self.runners.get(id)
                    continue
                else:
                    await self._wait_for_other_task(runner, unanswered, start)
                    head = runner.final_head
                    if head and head.status == "running" and not self.stopping:
                        continue  # that task left work undone
                    if head and head.status not in ENDED and runner is older_runner and unanswered is None:
                        continue

                if head is None:
                    continue
                if (unanswered := _if_unanswered(envelope)) is None:
                    break
                if self.stopping:
                    raise _stopped(id, unanswered)
        finally:
            if envelope is not None and envelope.stored_id is not None:
                self._router.forget_posted(envelope.stored_id)
        run_state = runner.host.interpreter.run_state if runner.host else None
        outcome = Outcome(services.store, head, services.machines, run_state)
        if wake_parent and parent is None and head.parent is not None:
            # One that had ended already was not loaded, and may have been spawned.
            if run_state.is_spawned if run_state else services.machine._table.spawns:
                await self._tell_spawner(
                    head, head.parent, is_awaited=envelope is not None and envelope.awaited
                )
            elif head.status in ENDED:
                await self._run_parent(head, mode)
        return outcome

    def begin_stopping(self) -> None:
        """From now on a run still takes events, but is released instead of beginning any work."""
        self.stopping = True

    async def drain(self, grace: float) -> None:
        """Have every run here released as soon as its current activity is recorded.

        After `grace` seconds, background work is cancelled. A run that a caller is running is that caller's to cancel.
        """
        self.stopping = True
        try:
            with anyio.move_on_after(grace):
                while self.runners:
                    for runner in list(self.runners.values()):
                        runner.stop()
                    await runner.finished()
                for _ in range(2):  # so that callers who waited on a run see that the agent is stopping
                    await anyio.lowlevel.checkpoint()
            await self._tasks.cancel_all()
        finally:
            self.stopping = False

    def release_lease(self) -> None:
        """Any run that this agent still owns looks crashed from now on. It may block."""
        self._services.lease.release()
        self._unreleased.clear()

    async def _tell_spawner(self, child: Head, parent: str, *, is_awaited: bool) -> None:
        """The sender of a child's last event waits for a parent that was idle. One that is busy may never be."""
        if is_awaited and child.status in ENDED and parent not in self.runners:
            head = await self._services.io(self._services.store.head, parent)
            if head is not None and head.status == "waiting":
                await self.run_until_idle(parent, mode=Mode.BACKGROUND)
        self._in_background().wake(parent)

    async def _run_parent(self, child: Head, mode: Mode) -> None:
        if child.parent is None or mode is Mode.RECORD_ONLY:
            return
        if await self._services.io(self._services.store.head, child.parent) is not None:
            await self.run_until_idle(child.parent, mode=mode if mode is Mode.BACKGROUND else Mode.WAIT)

    async def _wait_for_other_task(
        self, runner: Runner, envelope: Envelope | None, start: StartRequest | None
    ) -> None:
        """Hand the envelope to the runner, and wait until it has finished."""
        services = self._services
        if envelope is not None:
            await runner.mailbox.receive(envelope, retry_when_idle=runner.host is None)
            while not envelope.done and not runner.closed:
                await envelope.changed()
            envelope.raise_error()
        await runner.finished()
        if start and start.must_match and (head := await services.io(services.store.head, runner.id)):
            await start.check_existing(services, head)

    async def _wait_for_other_process(self, id: str, envelope: Envelope | None) -> None:
        """Post the envelope to the store, and wait until the run's owner has released it or has died."""
        services, store = self._services, self._services.store
        with services.watcher.listening(id) as listener, threads.real_time():
            if envelope is not None and envelope.stored_id is None:
                self._router.remember_posted(
                    envelope, await calls.write(store, lambda: store.post(id, envelope.body()))
                )
            while True:
                head = await services.io(store.head, id)
                if envelope is not None and envelope.stored_id is not None and not envelope.done:
                    receipt = await services.io(store.poll_receipt, envelope.stored_id)
                    if receipt and receipt.refusal is not None:  # the store gives a refusal only once
                        envelope.answer(EventRefused(receipt.refusal))
                    elif (runner := self.runners.get(id)) and runner.mailbox.holds(envelope):
                        return  # that runner answers it, and leaves no refusal in the store
                    elif receipt is None and head is not None:
                        envelope.answer()  # it is gone from the store, so the owner has taken it
                if head is None or (envelope and envelope.error):
                    return
                is_free = await services.io(services.lease.can_take, head)
                awaits_runner = envelope and not envelope.done and id in self.runners
                if is_free and not awaits_runner:
                    return
                await listener.wait()

    async def _stop_stale_parent(self, parent: ActivityHost | None) -> None:
        """A child's write has lost. If that is because its parent's lease has lapsed, the parent is lost too."""
        services, owner = self._services, parent and parent.journal.owner
        if parent and owner and not await services.io(services.store.alive, owner):
            parent.journal.fail(WriteConflict())
            await anyio.lowlevel.checkpoint()  # that has cancelled this task

    def _remove(self, runner: Runner) -> None:
        """Called when a runner has finished."""
        id = runner.id
        if self.runners.get(id) is runner:
            del self.runners[id]
        if runner.final_head is not None:
            self._unreleased.discard(id)
        elif runner.may_still_own and id not in self._unreleased:
            self._unreleased.add(id)
            self._services.loop.spawn(functools.partial(self._release_when_possible, id))

    async def _release_when_possible(self, id: str) -> None:
        """Keep trying to release a run, since other processes wait for as long as its owner is alive."""
        services, store = self._services, self._services.store
        while id in self._unreleased:
            if id not in self.runners:
                # A runner that is never run keeps this agent's other tasks from taking the run meanwhile.
                placeholder = self.runners[id] = Runner(self, self._router, id, self._remove)
                try:
                    head = await services.io(store.head, id)
                    if head and head.owner is not None and head.owner == services.lease.owner:
                        # A worker would not look at a run that is "settled".
                        phase = "busy" if head.phase == "settled" else head.phase
                        write = Write(replace(head, owner=None, phase=phase), (), head)
                        if not all(await services.io(store.commit, [write])):
                            continue
                    self._unreleased.discard(id)
                    services.watcher.notify_all()
                    return
                except StoreError:
                    pass
                finally:
                    placeholder.close()
            await anyio.sleep(RETRY_SECONDS)


def _stopped(id: str, envelope: Envelope) -> StatewardError:
    """The error for a sender whose agent is stopping. If its event has been posted, the next owner may take it."""
    if envelope.stored_id is None:
        return EventRefused(f"the agent is stopping, and run {id!r} did not take the event. Send it again.")
    return fate_unknown(id)


def _if_unanswered(envelope: Envelope | None) -> Envelope | None:
    """The envelope, if it still has to be delivered. Raises the error that it was answered with, if any."""
    if envelope is None:
        return None
    envelope.raise_error()
    return None if envelope.done else envelope
