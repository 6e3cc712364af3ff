"""Notify listeners when a run changes. Local commits notify directly, and a thread polls for other processes'."""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from stateward.engine.core.errors import StatewardError
from stateward.engine.core.messages import Chunk
from stateward.engine.journal.store import Head, Store
from stateward.engine.loop import threads
from stateward.engine.loop.loops import Waker, logger

TICK = 0.75
"""An owner's death changes nothing in the store, so listeners also look this often."""

LINGER = 2.0
"""How long the thread keeps polling once nobody needs it, in case someone soon does."""
MAX_CHUNKS = 10_000
"""How many chunks may wait for one reader. Past this they are joined."""

WITHHELD = "withheld"
"""In the `detail` of a model's reply that calls tools: its text has passed no check, and is not for the user."""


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


@dataclass(frozen=True, slots=True)
class Draft:
    """The text so far of an answer that a model is writing in this process."""

    request: int
    """The `seq` of the request's record."""
    parts: list[str]
    """The writer's own list, which only grows."""


class Follower(Waker):
    """One stream's wait. Unlike a `Listener`, it is woken only for the runs that it follows, and knows for which."""

    def __init__(self, watcher: "StoreWatcher") -> None:
        super().__init__()
        self._watcher = watcher
        self.versions: dict[str, int | None] = {}
        """Of each run's head as it was last read. None if there was none."""
        self._changed: set[str] = set()

    def follow(self, run: str) -> None:
        self.versions[run] = None
        self.mark(run)
        self._watcher.set_following(self, run, True)

    def unfollow(self, run: str) -> None:
        self._watcher.set_following(self, run, False)
        del self.versions[run]
        self._changed.discard(run)

    def mark(self, run: str) -> None:
        self._changed.add(run)

    def take_change(self, run: str) -> bool:
        """Whether the run's head must be read again."""
        if has_changed := run in self._changed:
            self._changed.discard(run)
        return has_changed

    def saw(self, run: str, head: Head | None) -> None:
        self.versions[run] = head.version if head else None

    def draft(self, run: str) -> Draft | None:
        return self._watcher.drafts.get(run)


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
        self.followers: dict[str, tuple[Follower, ...]] = {}
        self.drafts: dict[str, Draft] = {}
        """By run id, for as long as the model's call lasts."""

    @property
    def is_watched(self) -> bool:
        return bool(self.listeners or self.followers)

    @contextlib.contextmanager
    def following(self) -> Iterator[Follower]:
        follower = Follower(self)
        try:
            yield follower
        finally:
            for run in list(follower.versions):
                follower.unfollow(run)

    def set_following(self, follower: Follower, run: str, follows: bool) -> None:
        with self._lock:
            others = tuple(other for other in self.followers.get(run, ()) if other is not follower)
            if follows or others:
                self.followers[run] = (*others, follower) if follows else others
            else:
                self.followers.pop(run, None)
        if follows:
            self.start()

    def set_draft(self, run: str, draft: Draft) -> None:
        self.drafts[run] = draft

    def drop_draft(self, run: str, draft: Draft) -> None:
        if self.drafts.get(run) is draft:
            del self.drafts[run]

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
        """This process has written the run, or with None has released one."""
        for listener in self.listeners.get(run, ()):
            listener.wake()
        if run is not None:
            for follower in self.followers.get(run, ()):
                follower.mark(run)
                follower.wake()

    def notify_all(self) -> None:
        for listeners in list(self.listeners.values()):
            for listener in listeners:
                listener.wake()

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

    def _wake_followers(self) -> None:
        """One query finds what other processes have changed, however many streams are open."""
        followers = self.followers.copy()
        stored = self._store.versions_of(list(followers)) if followers else {}
        for run, group in followers.items():
            for follower in group:
                if follower.versions.get(run) != stored.get(run):
                    follower.mark(run)
                    follower.wake()

    def _watch(self) -> None:
        version: object = None
        needed = time.monotonic()
        while True:
            before = version
            try:
                version = self._store.wait(version, TICK)
                if (handler := self._handler) is not None and handler.is_needed():
                    handler.on_change()
                self._wake_followers()
            except Exception as error:  # whoever is woken meets the same error, and can report it
                logger.debug("cannot watch the store: %s", error)
                for run in list(self.followers):
                    self.notify(run)
                time.sleep(TICK)
            for listeners in list(self.listeners.values()):
                for listener in listeners:
                    (listener.tick if version == before else listener.wake)()
            with self._lock:
                if self.is_watched or (self._handler is not None and self._handler.is_needed()):
                    needed = time.monotonic()
                elif self._stopping or time.monotonic() > needed + LINGER:
                    self._thread = self._handler = None
                    return
            time.sleep(0.01)  # a busy store changes at every commit
