"""Chains of messages between runs: what bounds them, and when a message begins a new turn for the run that takes it.

A chain begins with a message that a run sends after an outside event or a timer. Whatever a run sends, or has its
children send, after a message has moved it is the next hop of that message's chain. A message that only stays begins no
work, so it counts for nothing here. Three rules make every chain end:

- It has at most `Limits.hops` hops.
- A run's limits start afresh only the first time that a chain moves it.
- One of those limits is `Limits.messages`, which stops a loop that fans out and so grows wide before it grows long.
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
"""

MAX_KNOWN = 100
"""How many chains a run remembers. One that is older than those never counts as new."""
MAX_NAMED = 5


@dataclass(slots=True)
class Chains:
    """What one run knows of chains. The names of the fields are stored format."""

    current: Chain | None = None
    """Of the last message that moved it. Its "hops" are 0 if the run began the chain and has had no answer."""
    sent: int = 0
    """Messages in this turn."""
    known: dict[str, float] = field(default_factory=dict)
    """When each chain that it has been part of began, by the chain's id."""
    forgotten_until: float | None = None
    renewed_at: int = 0
    """The `seq` of the last message that started its limits afresh."""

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
        return {**chain, "hops": hops, "runs": runs}

    def count_sent(self, chain: Chain) -> None:
        self.sent += 1
        if self.current is None:
            self.current = {**chain, "hops": 0, "runs": []}
            self._remember(chain)

    def join(self, run: str, chain: Chain, seq: int) -> bool:
        """A message has moved the run. Returns whether its limits start afresh."""
        self.current, forgotten = chain, -math.inf if self.forgotten_until is None else self.forgotten_until
        is_own_turn = "family" in chain and f"{run}/".startswith(f"{chain['family']}/")
        if is_own_turn or chain["id"] in self.known or chain["began"] <= forgotten:
            return False
        self._remember(chain)
        self.sent, self.renewed_at = 0, seq
        return True

    def leave(self) -> None:
        """An outside event or a timer has begun a new turn."""
        self.current, self.sent = None, 0

    def _remember(self, chain: Chain) -> None:
        self.known[chain["id"]] = chain["began"]
        if len(self.known) > MAX_KNOWN:
            began = self.known.pop(min(self.known, key=self.known.__getitem__))
            self.forgotten_until = began if self.forgotten_until is None else max(began, self.forgotten_until)
