"""Notify listeners when a run changes. Local commits notify directly, and a thread polls for other processes'."""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Iterator
from typing import Protocol

from stateward.engine.core.errors import StatewardError
from stateward.engine.core.messages import Chunk
from stateward.engine.journal.store import Store
from stateward.engine.loop import threads
from stateward.engine.loop.loops import Waker, logger

TICK = 0.75
"""An owner's death changes nothing in the store, so listeners also look this often."""

LINGER = 2.0
"""How long the thread keeps polling once nobody needs it, in case someone soon does."""
MAX_CHUNKS = 10_000
"""How many chunks may wait for one reader. Past this they are joined."""


class Listener(Waker):
    """One task's wait for changes to a run, with the chunks of streamed answers if it wants them."""

    def __init__(self, wants_chunks: bool) -> None:
        super().__init__()
        self._wants_chunks = wants_chunks
        self._chunks: deque[tuple[int, Chunk]] = deque()
        """Each with the number of records that came before it."""
        self._overrun = False

    def add(self, seq: int, chunk: Chunk) -> None:
        if not self._wants_chunks or self._overrun:
            return
        self._chunks.append((seq, chunk))
        if len(self._chunks) > MAX_CHUNKS:
            joined = _joined(self._chunks)
            self._overrun = len(joined) > MAX_CHUNKS // 2
            self._chunks.clear()
            self._chunks.extend(() if self._overrun else joined)
        self.wake()

    def take_chunks(self, run: str, seen: int) -> Iterator[Chunk]:
        """The chunks that came before record `seen + 1`. Raises if any were dropped."""
        while self._chunks and self._chunks[0][0] <= seen:
            yield self._chunks.popleft()[1]
        if self._overrun:
            raise StatewardError(
                f"this reader fell over {MAX_CHUNKS // 2:,} streamed answers behind run {run!r}. "
                f"They are whole in its records: watch it again with after={seen}."
            )

    def tick(self) -> None:
        """Wake though nothing has changed, unless that would keep a virtual clock from ever finding its loop idle."""
        if threads.longest_hold(self._loop.virtual) < TICK:
            self.wake()


def _joined(chunks: deque[tuple[int, Chunk]]) -> list[tuple[int, Chunk]]:
    """The same text in fewer chunks: one for each answer, between one record and the next."""
    texts: dict[tuple[int, str, str, int, str], tuple[Chunk, list[str]]] = {}
    for seq, chunk in chunks:
        _, parts = texts.setdefault((seq, chunk.run, chunk.call, chunk.attempt, chunk.kind), (chunk, []))
        parts.append(chunk.text)
    return [
        (key[0], first.model_copy(update={"text": "".join(parts)})) for key, (first, parts) in texts.items()
    ]


class ChangeHandler(Protocol):
    """Work for the watching thread to do at each change, for as long as it is needed."""

    def is_needed(self) -> bool: ...
    def on_change(self) -> None: ...


class StoreWatcher:
    """Wakes the listeners of runs. Unless the store is `shared`, nobody else writes to it, and no thread is needed."""

    def __init__(self, store: Store, shared: bool) -> None:
        self._store = store
        self._shared = shared
        self.after_fork()

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._stopping = False
        self._handler: ChangeHandler | None = None
        self.listeners: dict[str | None, tuple[Listener, ...]] = {}
        """By run id. Those under None hear when any run is released."""

    @contextlib.contextmanager
    def listening(self, run: str | None, chunks: bool = False) -> Iterator[Listener]:
        listener = Listener(chunks)
        with self._lock:
            self.listeners[run] = (*self.listeners.get(run, ()), listener)
        self.start()
        try:
            yield listener
        finally:
            with self._lock:
                self.listeners[run] = tuple(other for other in self.listeners[run] if other is not listener)
                if not self.listeners[run]:
                    del self.listeners[run]

    def notify(self, run: str | None) -> None:
        for listener in self.listeners.get(run, ()):
            listener.wake()

    def notify_all(self) -> None:
        for run in list(self.listeners):
            self.notify(run)

    def stream(self, run: str, seq: int, chunk: Chunk) -> None:
        for listener in self.listeners.get(run, ()):
            listener.add(seq, chunk)

    def start(self, handler: ChangeHandler | None = None) -> None:
        """Watch the store while there are listeners, or the handler needs it."""
        if not self._shared:
            return
        with self._lock:
            self._handler = handler or self._handler
            if self._thread is None or not self._thread.is_alive():
                self._stopping = False
                self._thread = threading.Thread(target=self._watch, name="stateward watcher", daemon=True)
                self._thread.start()

    def stop(self) -> None:
        """Have the thread end after its next poll, if nobody needs it."""
        self._stopping = True

    def _watch(self) -> None:
        version: object = None
        needed = time.monotonic()
        while True:
            before = version
            try:
                version = self._store.wait(version, TICK)
                if (handler := self._handler) is not None and handler.is_needed():
                    handler.on_change()
            except Exception as error:  # whoever is woken meets the same error, and can report it
                logger.debug("cannot watch the store: %s", error)
                time.sleep(TICK)
            for listeners in list(self.listeners.values()):
                for listener in listeners:
                    (listener.tick if version == before else listener.wake)()
            with self._lock:
                if self.listeners or (self._handler is not None and self._handler.is_needed()):
                    needed = time.monotonic()
                elif self._stopping or time.monotonic() > needed + LINGER:
                    self._thread = self._handler = None
                    return
            time.sleep(0.01)  # a busy store changes at every commit
