"""Chains of messages between runs: what bounds them, and when a message begins a new turn for the run that takes it.

A chain begins with a message that a run sends after an outside event. Whatever a run sends, or has its
children send, after a message has moved it is the next hop of that message's chain. A message that only stays begins no
work, so it counts for nothing here. Three rules make every chain end:

- It has at most `Limits.hops` hops.
- A run's limits start afresh only the first time that a chain moves it.
- One of those limits is `Limits.messages`, which stops a loop that fans out and so grows wide before it grows long.

A timer begins a new turn, so what is sent after it has a new id and renews limits. But it goes on from the hops that
the run had come to when the timer was set. A monitor therefore sends at the same hop for ever, and a pause before each
reply does not hide a conversation.
"""

import math
from dataclasses import dataclass, field
from typing import Any

from stateward.engine.core.errors import Failure
from stateward.engine.core.limits import Limits

Chain = dict[str, Any]
"""A message's place in its chain, which is stored format.

"id" and "began" are the key and the time of the first message. "hops" counts from 1, and "runs" are the latest senders.
"family" is there if a child began the chain with its parent's turn, and is the id of the run at the top of that family.
"report" is there if a run sent it to itself, or a child that no event has moved yet sent it to an ancestor.
That answers nobody, so the receiver's timers do not count it.
"""

MAX_KNOWN = 100
"""How many chains a run remembers. One that is older than those never counts as new."""
MAX_NAMED = 5


@dataclass(slots=True)
class Chains:
    """What one run knows of chains. The names of the fields are stored format."""

    current: Chain | None = None
    """Of the last message that moved it. If the run began the chain and has had no answer, "hops" is where it began."""
    sent: int = 0
    """Messages in this turn."""
    known: dict[str, float] = field(default_factory=dict)
    """When each chain that it has been part of began, by the chain's id."""
    forgotten_until: float | None = None
    renewed_at: int = 0
    """The `seq` of the last message that started its limits afresh."""
    hops: int = 0
    """What a timer that is set now keeps: the hops of `current`, leaving out reports."""
    timers: dict[str, int] = field(default_factory=dict)
    """The hops that each timer has kept, by "OWNER LABEL"."""

    def next_hop(self, run: str, to: str, first: Chain, limits: Limits) -> Chain:
        """The chain of a new message, which is `first` if it has no other. Raises `Failure` past a limit."""
        chain = self.current or first
        runs = [*(other for other in chain.get("runs", ()) if other != run), run][-MAX_NAMED:]
        hops, named = chain.get("hops", 0) + 1, ", ".join(map(repr, dict.fromkeys([*runs, to])))
        if hops > limits.hops:
            problem = f"{limits.hops:,} messages have each led to the next, among the runs {named}."
            raise Failure("exhausted", f"{problem} Bound the loop, or raise Limits(hops=...).", code="hops")
        if self.sent >= limits.messages:
            problem = f"run {run!r} has sent {self.sent:,} messages in one turn, among the runs {named}."
            raise Failure(
                "exhausted", f"{problem} Send fewer, or raise Limits(messages=...).", code="messages"
            )
        return {**{name: chain[name] for name in chain if name != "report"}, "hops": hops, "runs": runs}

    def count_sent(self, chain: Chain) -> None:
        self.sent += 1
        if self.current is None:
            self.current = {**chain, "hops": 0, "runs": []}
            self._remember(chain)

    def join(self, run: str, chain: Chain, seq: int) -> bool:
        """A message has moved the run. Returns whether its limits start afresh."""
        self.current, forgotten = chain, -math.inf if self.forgotten_until is None else self.forgotten_until
        if "report" not in chain:
            self.hops = chain["hops"]
        is_own_turn = "family" in chain and f"{run}/".startswith(f"{chain['family']}/")
        if is_own_turn or chain["id"] in self.known or chain["began"] <= forgotten:
            return False
        self._remember(chain)
        self.sent, self.renewed_at = 0, seq
        return True

    def leave(self) -> None:
        """An outside event has begun a new turn."""
        self.current, self.sent, self.hops = None, 0, 0

    def timer_set(self, owner: str, label: str) -> None:
        self.timers[f"{owner} {label}"] = self.hops

    def timer_fired(self, owner: str, label: str, id: str, now: float) -> None:
        """It has moved the run, which begins a new turn. `id` is for that turn's messages."""
        self.leave()
        if hops := self.timers.get(f"{owner} {label}"):
            self.current, self.hops = {"id": id, "began": now, "hops": hops, "runs": []}, hops
            self._remember(self.current)

    def _remember(self, chain: Chain) -> None:
        self.known[chain["id"]] = chain["began"]
        if len(self.known) > MAX_KNOWN:
            began = self.known.pop(min(self.known, key=self.known.__getitem__))
            self.forgotten_until = began if self.forgotten_until is None else max(began, self.forgotten_until)
