"""How a job adds its notes to a journal that the workflow writes to as well."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

import anyio

from stateward.engine.core.interpreter import Interpreter
from stateward.engine.journal.store import Head
from stateward.engine.runtime.group_commit import WriteConflict
from stateward.engine.runtime.services import Services
from stateward.engine.temporal.writes import FencingToken, commit

POLL_SECONDS = 0.02
"""Between looks at a journal whose writes the workflow has paused."""


class ActivityJournal:
    """A job's `JournalWriter`. Notes are numbered as they are made, and again if the workflow's records get in first.

    `on_change` is called when the workflow has written, and when this job may write no more.
    """

    owner = None  # the workflow's token fences its writes, and not a lease

    def __init__(
        self,
        services: Services,
        interpreter: Interpreter,
        head: Head,
        epoch: int,
        on_change: Callable[[], None],
        fence: Callable[[], Awaitable[None]],
    ) -> None:
        self._services, self._interpreter = services, interpreter
        self._epoch, self._on_change = epoch, on_change
        self.head, self.parent = head, head.parent
        self.fence = None if head.parent is None else fence
        self.error: Exception | None = None
        self.renumbered: dict[int, int] = {}
        """For each note that was moved: its `seq` in the store, by its `seq` in memory."""
        self._lock = anyio.Lock(fast_acquire=True)
        self._saved: anyio.Event | None = None
        self._posts: list[tuple[str, str]] = []

    def post(self, run: str, body: str) -> None:
        self._posts.append((run, body))

    def enqueue_unsaved(self) -> None:
        """There is no queue. Notes stay with the interpreter until they are durable."""

    async def flush(self) -> None:
        wanted = self._interpreter.run_state.seq
        while self.error is None and (unsaved := self._interpreter.unsaved) and unsaved[0][0].seq <= wanted:
            self.save_soon()
            assert self._saved is not None
            await self._saved.wait()
        if self.error is not None:
            raise self.error
        # The run may have moved on, and then no call must follow.
        await anyio.lowlevel.checkpoint_if_cancelled()

    save = flush

    def save_soon(self) -> None:
        if self._saved is None:
            self._saved = anyio.Event()
            self._services.loop.spawn(self._save)

    def fail(self, error: Exception) -> None:
        self.error = self.error or error
        self._on_change()

    async def catch_up(self) -> None:
        """Take in what the workflow has written."""
        async with self._lock:
            try:
                await self._read()
            except Exception as error:
                self.fail(error)

    async def _save(self) -> None:
        try:
            async with self._lock:
                while self.error is None and self._interpreter.unsaved and not await self._append():
                    await self._read()
        except Exception as error:
            self.fail(error)
        finally:
            saved, self._saved = self._saved, None
            assert saved is not None
            saved.set()
        if self.error is None and self._interpreter.unsaved:
            self.save_soon()

    async def _append(self) -> bool:
        """Returns False if the head must be read again first."""
        old, notes = self.head, [record for record, _ in self._interpreter.unsaved]
        if FencingToken.of(old).paused:
            await anyio.sleep(POLL_SECONDS)
            return False
        moved = self.renumbered
        moved.update((note.seq, seq) for seq, note in enumerate(notes, old.seq + 1) if note.seq != seq)
        if moved:
            notes = [
                replace(n, seq=moved.get(n.seq, n.seq), cause=moved.get(n.cause or 0, n.cause)) for n in notes
            ]
        head = replace(
            old, seq=notes[-1].seq, updated=notes[-1].time, degraded=self._interpreter.run_state.degraded
        )
        posts = self._posts[:]
        if not await commit(self._services, old, head, notes, posts=posts):
            return False
        del self._posts[: len(posts)]
        self.head = head
        self._interpreter.take_unsaved(len(notes))
        return True

    async def _read(self) -> None:
        services, run_state = self._services, self._interpreter.run_state
        head = await services.io(services.store.head, run_state.run)
        if head is None or FencingToken.of(head).writer != self._epoch:
            raise WriteConflict(
                f"run {run_state.run!r} is in other hands: this worker was silent for a whole lease."
            )
        seen, self.head = self.head.seq, head
        if head.seq > seen:
            for record in await services.io(services.store.records, head.id, seen, head.seq):
                run_state.replay(replace(record, seq=run_state.seq + 1))
            self._on_change()
