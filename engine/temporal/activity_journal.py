"""A job's ledger: it adds notes to a journal that the workflow writes to as well."""

from collections.abc import Callable
from dataclasses import replace

import anyio

from stateward.engine.core.interpreter import Interpreter
from stateward.engine.journal.store import Head
from stateward.engine.runtime.commit_buffer import CommitBuffer
from stateward.engine.runtime.group_commit import WriteConflict
from stateward.engine.runtime.services import Services
from stateward.engine.temporal.writes import FencingToken, commit

PATIENCE = 0.02
"""Seconds between looks at a journal that the workflow holds."""


class ActivityJournal(CommitBuffer):
    """Notes are numbered in memory as they are made, and afresh if the workflow's records get in before them.

    `on_change` is called when the workflow has written, and when this job may write no more.
    """

    head: Head

    def __init__(
        self,
        services: Services,
        interpreter: Interpreter,
        head: Head,
        epoch: int,
        on_change: Callable[[], None],
    ) -> None:
        super().__init__(
            services, interpreter, head, head.parent, "", on_change
        )  # the workflow's mark fences it, not a lease
        self.epoch = epoch
        self.renumbered: dict[int, int] = {}
        self._turn = anyio.Lock(fast_acquire=True)
        self._round: anyio.Event | None = None

    def seal_as_is(self) -> None:
        """Notes stay in the course until they are durable."""

    async def durable(self) -> None:
        unsaved, wanted = self.interpreter.unsaved, self.interpreter.run_state.seq
        while self.error is None and unsaved and unsaved[0][0].seq <= wanted:
            self.save_soon()
            assert self._round is not None
            await self._round.wait()
        if self.error is not None:
            raise self.error
        await anyio.lowlevel.checkpoint_if_cancelled()  # the run may have moved on, so no call must follow

    def save_soon(self) -> None:
        if self._round is None:
            self._round = anyio.Event()
            self.services.loop.spawn(self._save)

    async def catch_up(self) -> None:
        """Take in what the workflow has written."""
        async with self._turn:
            try:
                await self._read()
            except Exception as error:
                self._fail(error)

    async def _save(self) -> None:
        try:
            async with self._turn:
                while self.error is None and self.interpreter.unsaved and not await self._append():
                    await self._read()
        except Exception as error:
            self._fail(error)
        finally:
            ended, self._round = self._round, None
            assert ended is not None
            ended.set()
        if self.error is None and self.interpreter.unsaved:
            self.save_soon()

    async def _append(self) -> bool:
        old, notes = self.head, [record for record, _ in self.interpreter.unsaved]
        if FencingToken.of(old).held:
            await anyio.sleep(PATIENCE)
            return False
        numbers = self.renumbered
        numbers.update((note.seq, seq) for seq, note in enumerate(notes, old.seq + 1) if note.seq != seq)
        if numbers:
            notes = [
                replace(
                    note, seq=numbers.get(note.seq, note.seq), cause=numbers.get(note.cause or 0, note.cause)
                )
                for note in notes
            ]
        head = replace(
            old, seq=notes[-1].seq, updated=notes[-1].time, degraded=self.interpreter.run_state.degraded
        )
        if not await commit(self.services, old, head, notes):
            return False
        self.head = head
        del self.interpreter.unsaved[: len(notes)]
        return True

    async def _read(self) -> None:
        services, run_state = self.services, self.interpreter.run_state
        head = await services.io(services.store.head, run_state.run)
        if head is None or FencingToken.of(head).pen != self.epoch:
            raise WriteConflict(
                f"run {run_state.run!r} is in other hands: this worker was silent for a whole lease."
            )
        seen, self.head = self.head.seq, head
        if head.seq > seen:
            for record in await services.io(services.store.records, head.id, seen, head.seq):
                run_state.replay(replace(record, seq=run_state.seq + 1))
            self.on_change()

    def _fail(self, error: Exception) -> None:
        self.error = self.error or error
        self.on_change()
