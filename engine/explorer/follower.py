"""The explorer in a notebook: following runs through their store, and acting on them through an agent.

All of it happens on threads. So the view moves while a cell is busy, and a button never blocks the kernel's
event loop, which may be the one that the agent lives on.
"""

import importlib.util
import math
import secrets
import sys
import threading
import time
from collections import deque
from collections.abc import Mapping
from typing import Any

from stateward.diagrams.explorer.data import pack
from stateward.diagrams.themes import ThemeName
from stateward.engine.core.errors import EventRefused, StatewardError
from stateward.engine.core.events import Event
from stateward.engine.core.questions import typed_in
from stateward.engine.core.records import ENDED
from stateward.engine.core.typed_text import TypedText
from stateward.engine.core.vocabulary import Approve, Reject, Respond
from stateward.engine.explorer.protocols import AgentLike
from stateward.engine.explorer.runs import read_runs
from stateward.engine.journal.store import Head, Store, not_found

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

        self._store, self._agent, self._actor = store, agent, actor
        self._metadata = metadata
        self._roots = [id]  # the run, and then its forks
        self._shown: dict[str, Head] = {}
        self._base: dict[str, Head] = {}
        self._base_graphs: set[str] = set()
        self._acting = 0  # requests under way
        self._answering: dict[tuple[str, int], str] = {}  # the action under way, by run and record
        self._next_fork = -math.inf  # the monotonic time from which a request to fork is taken
        self._reading = threading.RLock()
        self.viewer = Viewer(
            acts=agent is not None, theme=theme or "", height=height, **self._changes(self._heads())
        )
        self.viewer.on_msg(lambda _, request, __: self._on_request(request))
        if not self._is_over():
            self._follow()

    def _heads(self) -> list[Head]:
        tops = [self._store.head(id) for id in self._roots]
        if tops[0] is None:
            raise not_found(self._roots[0])
        return [head for top in tops if top for head in self._store.family(top)]

    def _changes(self, heads: list[Head]) -> dict[str, str]:
        """The viewer's new state: a base, and a tail of what came since. A long tail is folded into a new base."""
        base, shown = self._base, {head.id: head for head in heads}
        known = {id: head.seq for id, head in base.items()}
        newer = sum(head.seq - known.get(head.id, 0) for head in heads)
        if not base or newer > 200 + sum(known.values()) // 20:
            runs, graphs = read_runs(self._store, heads, {})
            self._base, self._base_graphs = shown, {g["fingerprint"] for g in graphs}
            changes = {"base": pack(runs, graphs), "tail": pack([], [])}
        else:
            runs, graphs = read_runs(self._store, (h for h in heads if h != base.get(h.id)), known)
            changes = {"tail": pack(runs, (g for g in graphs if g["fingerprint"] not in self._base_graphs))}
        self._shown = shown
        return changes

    def _refresh(self) -> None:
        with self._reading:
            heads, before = self._heads(), self._shown
            if any(head.created != before.get(head.id, head).created for head in heads):
                raise StatewardError("the run was deleted, and another has its id. Open a new explorer.")
            if heads != list(before.values()):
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
        pause, failed = POLL_INTERVAL, False
        while True:
            time.sleep(pause)
            started = time.thread_time()
            try:
                self._refresh()
            except Exception as error:
                failed = True
                self.viewer.send({"problem": f"No longer following: {error}"})
            # Leave most of the CPU to the run.
            pause = max(POLL_INTERVAL, 10 * (time.thread_time() - started))
            with _lock:
                if failed or self._is_over() or self.viewer.comm is None or self not in _following:
                    if self in _following:
                        _following.remove(self)
                    self.viewer.live = False
                    return

    def _on_request(self, request: dict[str, Any]) -> None:
        def work() -> None:
            try:
                try:
                    self._act(**request)
                finally:
                    self._refresh()
            except Exception as error:
                self.viewer.send({"problem": f"{type(error).__name__}: {error}"})
            with _lock:
                self._acting -= 1

        with _lock:
            self._acting += 1
        self._follow()
        threading.Thread(target=work, name="stateward explorer", daemon=True).start()

    def _act(
        self,
        action: str,
        run: str,
        at: int,
        reason: str = "",
        answer: str = "",
        replace: str = "",
        hold: bool = False,
    ) -> None:
        agent = self._agent
        if agent is None or run not in self._shown:
            raise StatewardError(
                f"this explorer cannot act on {run!r}. Open one with outcome.explore(agent)."
            )
        # A click acts on what the reader saw: never on a later question, or on a new run with the same id.
        shown, head = self._shown[run], self._store.head(run)
        if not (head and head.created == shown.created and (action == "fork" or at == shown.seq == head.seq)):
            raise EventRefused(f"run {run!r} has moved on since this was shown, so nothing was sent.")
        if action == "fork":
            self._fork(agent, run, at, replace, hold)
            return
        with _lock:
            under_way = self._answering.get((run, at))
            self._answering.setdefault((run, at), action)
        if under_way is None:
            try:
                self._answer(agent, action, run, at, reason, answer)
            finally:
                del self._answering[run, at]
        elif under_way != action:
            raise EventRefused(f"run {run!r} is being answered already, so nothing more was sent.")

    def _fork(self, agent: AgentLike, run: str, at: int, typed: str, hold: bool) -> None:
        with _lock:
            if time.monotonic() < self._next_fork:
                return
            self._next_fork = math.inf  # until this fork is shown
        top = run
        while typed and (parent := self._shown[top].parent) in self._shown:
            top = parent
        self._roots.append(new := f"{top}-fork-{secrets.token_hex(3)}")
        change = {"replace": TypedText(typed)} if typed else {}
        try:
            agent.fork(run, at=at, new_id=new, hold=hold, actor=self._actor, **change)
        except Exception:
            self._next_fork = -math.inf
            raise

    def _answer(self, agent: AgentLike, action: str, run: str, at: int, reason: str, typed: str) -> None:
        if action == "resume":
            agent.resume(run)
            return
        asked = next(r for r in reversed(self._store.records(run, 0, at)) if r.target is not None).data
        answer: Event
        if action == "respond":
            answer = Respond(call=run, answer=typed_in(typed, asked.get("answer_schema", {})))
        else:  # arguments that an approver has changed must be repeated
            edited = asked["arguments"] if asked.get("edited") and "approver" in asked else None
            approve = Approve(call=run, arguments=edited)
            answer = {"approve": approve, "reject": Reject(call=run, reason=reason)}[action]
        # If two explorers answer, this shared key keeps the second answer from applying to the next question.
        agent.send(run, answer, key=f"explorer answer {at}", actor=self._actor, metadata=self._metadata)
        while (parent := agent.get(run).parent) is not None:
            agent.resume(run := parent)
