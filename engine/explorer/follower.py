"""The explorer in a notebook: following runs through their store, and acting on them through an agent.

All of it happens on threads. So the view moves while a cell is busy, and a button never blocks the kernel's
event loop, which may be the one that the agent lives on.
"""

import importlib.util
import math
import sys
import threading
import time
from collections import deque
from collections.abc import Mapping
from typing import Any

from stateward.diagrams.explorer.data import pack
from stateward.diagrams.themes import ThemeName
from stateward.engine.core.errors import StatewardError
from stateward.engine.core.records import ENDED
from stateward.engine.explorer.actions import Actions
from stateward.engine.explorer.changes import Cursor, changes_to, id_reused, read_heads
from stateward.engine.explorer.protocols import AgentLike
from stateward.engine.explorer.runs import queries_above
from stateward.engine.journal.store import Head, Store

BEAT_INTERVAL = 1.0
"""How often the view is told that the kernel is still there. See kernel.js."""
POLL_INTERVAL = 0.15
DOUBLE_CLICK = 0.5
"""For this many seconds after the view turns to a fork, a request to fork is the rest of a double click."""
MAX_FOLLOWED = 20
"""A kernel is not told when an output is cleared, so only this many of the newest explorers go on following."""

_following: deque["Follower"] = deque()
_lock = threading.Lock()


def can_show_widget() -> bool:
    ipython = sys.modules.get("IPython")
    in_kernel = ipython is not None and hasattr(ipython.get_ipython(), "kernel")
    return in_kernel and importlib.util.find_spec("anywidget") is not None


class Follower:
    """Keeps one viewer up to date with a run, its descendants, and the forks made from it."""

    def __init__(
        self,
        store: Store,
        id: str,
        agent: AgentLike | None,
        actor: str | None,
        theme: ThemeName | None,
        height: int,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        from stateward.diagrams.explorer.widget import Viewer

        self._store, self._actor, self._metadata = store, actor, metadata
        self._actions = None if agent is None else Actions(agent)
        self._roots = [id]  # the run, and then its forks
        self._shown: dict[str, Head] = {}
        heads = read_heads(store, self._roots)
        self._above = queries_above(store, heads)
        self._base: Cursor | None = None
        self._acting = 0  # requests under way
        self._next_fork = -math.inf  # the monotonic time from which a request to fork is taken
        self._reading = threading.RLock()
        self.viewer = Viewer(
            acts=agent is not None,
            theme=theme or "",
            height=height,
            **self._changes(heads),
        )
        self.viewer.on_msg(lambda _, request, __: self._on_request(request))
        if not self._is_over():
            self._follow()

    def _changes(self, heads: list[Head]) -> dict[str, str]:
        """The viewer's new state: a base, and a tail of what came since. A long tail is folded into a new base."""
        known = sum(place[1] for place in self._base["runs"].values()) if self._base else 0
        is_long = sum(head.seq for head in heads) - known > 200 + known // 20
        base = None if is_long else self._base
        changes, nothing = changes_to(self._store, heads, base, self._actions), pack([], [])
        self._shown = {head.id: head for head in heads}
        if base:
            return {"tail": changes.text or nothing}
        self._base = changes.cursor
        return {"base": changes.text or nothing, "tail": nothing}

    def _refresh(self) -> None:
        with self._reading:
            heads, before = read_heads(self._store, self._roots), self._shown
            if any(head.created != before.get(head.id, head).created for head in heads):
                raise id_reused()
            above, above_before = queries_above(self._store, heads), self._above
            self._above = above
            if heads != list(before.values()) or above != above_before:
                changes = self._changes(heads)
                with self.viewer.hold_sync():
                    for name, text in changes.items():
                        setattr(self.viewer, name, text)
                for fork in self._roots:
                    if fork in self._shown and fork not in before:
                        self._next_fork = time.monotonic() + DOUBLE_CLICK
                        self.viewer.focused = fork

    def _is_over(self) -> bool:
        return not self._acting and all(head.status in ENDED for head in self._shown.values())

    def _follow(self) -> None:
        with _lock:
            if self in _following:
                _following.remove(self)
            _following.append(self)
            if len(_following) > MAX_FOLLOWED:
                _following.popleft()
            if not self.viewer.live:
                self.viewer.live = True
                threading.Thread(target=self._watch, name="stateward explorer", daemon=True).start()

    def _watch(self) -> None:
        next_read, next_beat, failed = 0.0, 0.0, False
        while True:
            time.sleep(POLL_INTERVAL)
            if time.monotonic() >= next_beat:
                next_beat = time.monotonic() + BEAT_INTERVAL
                self.viewer.send({})
            if time.monotonic() < next_read:
                continue
            started = time.thread_time()
            try:
                self._refresh()
            except Exception as error:
                failed = True
                self.viewer.send({"problem": f"No longer following: {error}"})
            # Leave most of the CPU to the run.
            next_read = time.monotonic() + 10 * (time.thread_time() - started)
            with _lock:
                if failed or self._is_over() or self.viewer.comm is None or self not in _following:
                    if self in _following:
                        _following.remove(self)
                    self.viewer.live = False
                    return

    def _on_request(self, request: dict[str, Any]) -> None:
        ticket = request.pop("ticket", None)

        def work() -> None:
            problem = None
            try:
                try:
                    self._act(request)
                finally:
                    self._refresh()
            except StatewardError as error:
                problem = str(error)
            except Exception as error:
                problem = f"{type(error).__name__}: {error}"
            self.viewer.send({"ticket": ticket, "done": True, "problem": problem})
            with _lock:
                self._acting -= 1

        self.viewer.send({"ticket": ticket})
        with _lock:
            self._acting += 1
        self._follow()
        threading.Thread(target=work, name="stateward explorer", daemon=True).start()

    def _act(self, request: dict[str, Any]) -> None:
        forks = request["action"] == "fork"
        if self._actions is None or request["run"] not in self._shown:
            raise StatewardError(
                f"this explorer cannot act on {request['run']!r}. Open one with outcome.explore(agent)."
            )
        if forks:
            with _lock:
                if time.monotonic() < self._next_fork:
                    return
                self._next_fork = math.inf  # until this fork is shown
        try:
            self._actions.perform(
                request, actor=self._actor, metadata=self._metadata, before_fork=self._roots.append
            )
        except Exception:
            if forks:
                self._next_fork = -math.inf
            raise
