"""Word of changes to runs: at once from this agent, and through a watching thread from everyone else."""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator

from stateward.engine.core.messages import Chunk
from stateward.engine.journal.store import Store
from stateward.engine.loop import threads
from stateward.engine.loop.loops import Waker, logger

TICK = 0.75
"""An owner's death changes nothing in the store, so listeners also look this often."""

LINGER = 2.0
MOST_CHUNKS = 10_000


class Listener(Waker):
    def __init__(self, wants_chunks: bool) -> None:
        super().__init__()
        self.chunks: deque[tuple[int, Chunk]] | None = deque(maxlen=MOST_CHUNKS) if wants_chunks else None
        """Each with the number of records that came before it."""

    def tick(self) -> None:
        """A virtual clock that waits longer than a tick for its loop to be idle would never leap."""
        if threads.longest_hold(self._loop.virtual) < TICK:
            self.wake()


class Pulse:
    def __init__(self, store: Store, shared: bool) -> None:
        self._store = store
        self._shared = shared
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._stopping = False
        self._duty: Callable[[], bool] | None = None
        self.listeners: dict[str | None, tuple[Listener, ...]] = {}
        """By run id. Those under None hear when any run is let go."""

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

    def tell(self, run: str | None) -> None:
        for listener in self.listeners.get(run, ()):
            listener.wake()

    def stream(self, run: str, seq: int, chunk: Chunk) -> None:
        for listener in self.listeners.get(run, ()):
            if listener.chunks is not None:
                listener.chunks.append((seq, chunk))
                listener.wake()

    def start(self, duty: Callable[[], bool] | None = None) -> None:
        """Watch the store while there are listeners, or while `duty`, called at each change, says so."""
        if not self._shared:
            return
        with self._lock:
            self._duty = duty or self._duty
            if self._thread is None or not self._thread.is_alive():
                self._stopping = False
                self._thread = threading.Thread(target=self._watch, name="stateward pulse", daemon=True)
                self._thread.start()

    def stop(self) -> None:
        """Have the thread end at its next beat, if nobody needs it."""
        self._stopping = True

    def _watch(self) -> None:
        version: object = None
        needed = time.monotonic()
        while True:
            on_duty, before = False, version
            try:
                version = self._store.wait(version, TICK)
                on_duty = self._duty is not None and self._duty()
            except Exception as error:  # whoever is woken meets the same error, and can report it
                logger.debug("cannot watch the store: %s", error)
                time.sleep(TICK)
            for listeners in list(self.listeners.values()):
                for listener in listeners:
                    (listener.tick if version == before else listener.wake)()
            with self._lock:
                if on_duty or self.listeners:
                    needed = time.monotonic()
                elif self._stopping or time.monotonic() > needed + LINGER:
                    if self._duty is None or not self._duty_calls():
                        self._thread = self._duty = None
                        return
            time.sleep(0.01)  # a busy store changes at every commit

    def _duty_calls(self) -> bool:
        try:
            return self._duty is not None and self._duty()
        except Exception:
            return True
