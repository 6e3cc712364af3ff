"""Event loops on virtual time, and threads that take turns.

Each thread that the engine starts becomes a greenlet on the loop's own thread. It runs until it sleeps, which it does
around every store call, so seeded delays decide the order of all store calls in all processes.
"""

import asyncio
import contextlib
import contextvars
import itertools
import threading
import types
from unittest import mock

import anyio
import greenlet
import trio
import trio.testing

from stateward.engine.loop import clock, threads
from stateward.engine.runtime import watcher

EPOCH = 1_800_000_000.0
MAX_ITERATIONS = 50_000
"""Of the asyncio loop. A seed needs a few thousand, so more than this is a task that spins."""


class Thread(greenlet.greenlet):
    """A simulated thread. `locks` counts those that it holds, since it must not be switched out with one."""

    def __init__(self, scheduler, work):
        super().__init__(work)
        self.gr_context = contextvars.Context()
        self.scheduler, self.locks = scheduler, 0
        scheduler.threads.add(self)

    def start(self):
        self.scheduler.call_later(0, self.resume)

    def resume(self):
        self.parent = greenlet.getcurrent()
        self.switch()
        if self.dead:
            self.scheduler.threads.discard(self)

    def sleep(self, seconds):
        if seconds > 0 and not self.locks:
            self.scheduler.call_later(seconds, self.resume)
            self.parent.switch()

    def freeze(self):
        """Its process has died."""
        while not self.locks:
            self.parent.switch()

    def is_alive(self):
        return not self.dead


def current_thread():
    """None on the event loop."""
    current = greenlet.getcurrent()
    return current if isinstance(current, Thread) else None


class Lock:
    def __enter__(self):
        if thread := current_thread():
            thread.locks += 1

    def __exit__(self, *exception):
        if thread := current_thread():
            thread.locks -= 1


class Scheduler:
    def __init__(self, backend, seed):
        self.backend, self.seed = backend, seed
        self.threads = set()
        self.finished = False

    def run(self, main):
        numbers = itertools.count(1)
        fake_threading = types.SimpleNamespace(
            **{**vars(threading), "Lock": Lock, "Thread": lambda target, **_: Thread(self, target)}
        )
        fake_time = types.SimpleNamespace(
            monotonic=self.now, sleep=lambda seconds: current_thread().sleep(seconds)
        )
        patches = [
            (anyio.to_thread, "run_sync", self._run_in_thread),
            (threads, "start", lambda work: Thread(self, work).start()),
            (threads, "real_time", lambda seconds=0: contextlib.nullcontext()),
            (clock, "reader", lambda: lambda: round(EPOCH + self.now(), 6)),
            (watcher, "threading", fake_threading),
            (watcher, "time", fake_time),
        ]
        with contextlib.ExitStack() as stack:
            for owner, name, value in patches:
                stack.enter_context(mock.patch.object(owner, name, value))
            try:
                return self._on_trio(main) if self.backend == "trio" else self._on_asyncio(main, numbers)
            finally:
                self.finished = True
                for thread in self.threads:
                    thread.parent = greenlet.getcurrent()
                    thread.throw()

    def now(self):
        return self._time()

    def call_later(self, seconds, callback):
        if not self.finished:
            self._call_later(seconds, callback)

    async def _run_in_thread(self, work, **options):
        done, results = anyio.Event(), []

        def run():
            results.append(work())
            if not self.finished:
                done.set()

        await anyio.lowlevel.checkpoint_if_cancelled()
        Thread(self, run).start()
        await done.wait()
        return results[0]

    def _on_trio(self, main):
        async def later(seconds, callback):
            await trio.sleep(seconds)
            callback()

        def call_later(seconds, callback):
            with contextlib.suppress(RuntimeError):  # the loop is ending
                trio.lowlevel.spawn_system_task(later, seconds, callback)

        mock_clock = trio.testing.MockClock(autojump_threshold=0)
        self._time, self._call_later = mock_clock.current_time, call_later
        trio._core._run._r.seed(self.seed)
        with mock.patch.object(trio._core._run, "_ALLOW_DETERMINISTIC_SCHEDULING", True):
            return trio.run(main, clock=mock_clock)

    def _on_asyncio(self, main, numbers):
        # anyio keeps tasks and scopes in sets, whose order would otherwise depend on addresses in memory.
        from anyio._backends._asyncio import CancelScope

        class Task(asyncio.Task):
            def __init__(self, coroutine, **options):
                self.number = next(numbers)
                super().__init__(coroutine, **options)

            def __hash__(self):
                return self.number

        def by_number(scope):
            return scopes.setdefault(id(scope), (len(scopes), scope))[0]

        scopes, loop = {}, VirtualLoop()
        loop.set_task_factory(lambda loop, coroutine, **options: Task(coroutine, loop=loop, **options))
        self._time, self._call_later = loop.time, loop.call_later
        with (
            mock.patch.object(CancelScope, "__hash__", by_number),
            asyncio.Runner(loop_factory=lambda: loop) as runner,
        ):
            return runner.run(main())


class VirtualLoop(asyncio.BaseEventLoop):
    """It has no sockets. Where it would wait, its clock leaps."""

    def __init__(self):
        super().__init__()
        self._selector, self._now, self._iterations = self, 0.0, 0

    def time(self):
        return self._now

    def select(self, timeout):
        self._iterations += 1
        if timeout is None or self._iterations == MAX_ITERATIONS:
            raise RuntimeError("the loop is deadlocked" if timeout is None else "a task spins")
        self._now += timeout

    def _process_events(self, events):
        pass

    def _write_to_self(self):
        pass
