"""The interface that every store has.

Its methods are plain and thread-safe; async code calls them through `calls`.

Every write is a compare-and-swap on the run's head. It gives the head a version that no other write has had, and
is refused unless the stored head still has the version that the writer last saw. That one rule takes a free run,
fences a stale owner, and fails every write that was queued behind a failed one.
"""

import itertools
import json
import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from stateward.diagrams.graph import Graph
from stateward.engine.core.errors import RunNotFound
from stateward.engine.core.phases import StoredPhase
from stateward.engine.core.records import Record, Status
from stateward.engine.loop import forking

if TYPE_CHECKING:
    from stateward.engine.journal.incidents import Incident

T = TypeVar("T")
WaitKind = Literal["approval", "question", "escalation", "handed_over", "held", "event", "in_doubt"]

BLOCK, SPAN = 1_024, 32_768
"""Runs in one block, and in one span of blocks, of the indexes by time. The SQL schemas have these numbers too."""

PAGE = 2_000
"""Records in one read of a long journal."""
_SHORT_PAGE = 20
"""Records in one read of a search from the end, which seldom has far to go."""

GRAPHS = "graphs"
"""The entry space that holds each machine's graph, by fingerprint."""

SEARCHED = "memory:"
"""Entries in spaces that start with this can be searched."""

MESSAGE = '{"kind": "message"'
"""Mail whose body starts with this is a message from another run. See `messages.py`."""

REMOTE = "temporal:"
"""An owner whose name starts with this is a Temporal workflow. Every store counts it as alive."""


class Busy(Exception):
    """A call inside `without_waiting` would have had to wait. It has changed nothing."""


_may_wait: ContextVar[bool] = ContextVar("the store may wait", default=True)


def without_waiting(work: Callable[[], T]) -> T:
    """Do work in which a `nonblocking` store raises `Busy` rather than wait for a lock or a slow disk."""
    token = _may_wait.set(False)
    try:
        return work()
    finally:
        _may_wait.reset(token)


def may_wait() -> bool:
    return _may_wait.get()


class _Versions:
    """Counts from a random 61-bit start in each process, so that two writes do not get the same version."""

    def __init__(self) -> None:
        self.after_fork()
        forking.register(self)

    def after_fork(self) -> None:
        self.next = itertools.count(2**61 + (int.from_bytes(os.urandom(8)) >> 3)).__next__


versions = _Versions()


@dataclass(slots=True)
class Head:
    """A run's summary, rewritten with each commit."""

    id: str
    machine: str
    root: str
    """The machine of its top-level ancestor, and so of the agent that executes it."""
    parent: str | None
    status: Status
    state: str
    phase: StoredPhase
    seq: int
    owner: str | None
    deadline: float | None
    created: float
    updated: float
    degraded: bool
    takes: tuple[str, ...] = ()
    """While it waits: the tags of the outside events that it takes."""
    awaits: int = 0
    """While it waits: how many children it waits for. If it waits for the outside, minus how many it has spawned."""
    version: int = field(default=0, compare=False)
    """Set by the write that stored it. A head read from a store of format 1 has 0, which no write can follow."""
    asks: WaitKind | None = field(default=None, compare=False)
    """Why it is in the inbox, if it is. See `roles.py`."""
    number: int = field(default=0, compare=False)
    """Its place in the order of creation, from 1. Only a head that `Store.heads` gave is sure to have it."""

    @property
    def is_remote(self) -> bool:
        return self.owner is not None and self.owner.startswith(REMOTE)

    @property
    def due(self) -> float | None:
        """The time from which a worker should take the run. None if it has an owner or nothing to do."""
        if self.owner is not None or self.phase == "held":
            return None
        return self.deadline if self.phase == "settled" else 0.0


@dataclass(slots=True)
class Write:
    """One run's part in a commit. All of it happens or none."""

    head: Head
    records: Sequence[Record]
    old: Head | None
    """The head that it replaces, or None for a run that must not exist yet."""
    snapshot: str | None = None
    answers: Mapping[int, str | None] | None = None
    """The envelopes that were handled, by id. None removes one, and text is left for its sender as a refusal."""
    wake: str | None = None
    """Mail to post to the run's parent."""
    by: str | None = None
    """The owner that writes, whose lease must not have lapsed. The head does not name it if the run is released."""
    posts: Sequence[tuple[str, str]] = ()
    """Messages to post, in order, each with its run. One for a run that does not exist is dropped."""

    def __post_init__(self) -> None:
        self.head.version = versions.next()

    @property
    def claimed_keys(self) -> list[tuple[str, str]]:
        """The (addressee, key) pairs that must not be `seen` yet.

        A run's own version fences its own keys. But one event, sent twice to a parent, may reach two of its children.
        """
        if self.by is None:  # an import or a fork copies keys, and a workflow's decision cannot be refused
            return []
        return [(addressee(r), r.key) for r in self.records if r.key is not None and "via" in r.detail]


@dataclass(frozen=True, slots=True)
class StoredEnvelope:
    """An event in a run's mailbox, on its way to the run's owner."""

    id: int
    run: str
    body: str
    refusal: str | None = None


@dataclass(frozen=True, slots=True)
class Query:
    """Which runs to list. They come newest first."""

    root: str | None = None
    status: Collection[str] | None = None
    state: str | None = None
    parent: str | None = None
    top_level: bool = False
    since: float | None = None
    before: float | None = None
    """With `since`, a half-open range for the time of the last record."""
    limit: int | None = None
    active_parents: bool = False
    """With a `status` that lacks "waiting": also list the waiting parents that may be at work, as `status.py` has it.

    A parent hears of a child's end by mail, unless it has an owner. So these are the parents that have mail, an owner
    or a running child, and their ancestors.
    """
    machine: str | None = None
    """No index serves this one."""
    actor: str | None = None
    metadata: Mapping[str, Any] | None = None
    """With `actor`: what the top of the run's family began with. It may have other names too."""
    inbox: bool = False
    below: int | None = None
    """Only runs whose `number` is less."""


@dataclass(frozen=True, slots=True)
class Entry:
    """JSON text kept beside the runs: a graph, a breaker, a memory, a dead letter."""

    key: str
    value: str | None
    """None removes it."""
    run: str | None = field(default=None, kw_only=True)
    """The run that it is deleted with."""


class Store(ABC):
    """Holds runs' heads, journals and mail, the leases of their owners, and entries."""

    nonblocking = True
    """Whether its calls are quick enough to make on the event loop. Such a store obeys `without_waiting`."""
    in_memory = False
    """Whether a commit costs nothing, so that there is no gain in grouping them."""

    @abstractmethod
    def commit(self, writes: Sequence[Write]) -> list[bool]:
        """Make the writes durable, in order. False for one whose run has changed, lease has lapsed or key is taken."""

    @abstractmethod
    def head(self, run: str) -> Head | None: ...

    @abstractmethod
    def heads(self, query: Query) -> list[Head]: ...

    @abstractmethod
    def records(self, run: str, after: int, upto: int) -> list[Record]:
        """Records `after + 1` to `upto`, or none if there is no such run."""

    @abstractmethod
    def snapshot(self, run: str) -> str | None: ...

    @abstractmethod
    def seen(self, run: str, key: str) -> bool:
        """Whether an event with this key was sent to the run and recorded."""

    @abstractmethod
    def delete(self, heads: Sequence[Head]) -> bool:
        """Remove these runs and all that is kept with them. False, and nothing removed, if one has changed."""

    @abstractmethod
    def acquire_lease(self) -> str:
        """A new owner's name. It is alive until its lease is released or its process dies."""

    @abstractmethod
    def release_lease(self, owner: str) -> None: ...

    @abstractmethod
    def alive(self, owner: str) -> bool:
        """Once False, always False."""

    @abstractmethod
    def due(self, root: str, now: float, limit: int) -> tuple[list[str], float | None]:
        """Runs with no live owner that have work, mail or a timer due, unless held; and when the next timer is."""

    @abstractmethod
    def post(self, run: str, body: str) -> int:
        """Leave an envelope for a run, and return its id, which is never used again."""

    @abstractmethod
    def mail(self, *, run: str | None = None, owner: str | None = None) -> list[StoredEnvelope]:
        """Unanswered mail for one run, or for all the runs of one owner, oldest first."""

    @abstractmethod
    def newest_messages(self, root: str) -> dict[str, int]:
        """For each run of this root that has messages and is not held: the id of the newest."""

    @abstractmethod
    def poll_receipt(self, mail: int) -> StoredEnvelope | None:
        """The envelope, or None once the run has taken it. A refused one is returned once, and then removed."""

    @abstractmethod
    def wait(self, version: object, seconds: float) -> object:
        """Block until runs or mail may have changed since this method returned `version`, or time is up."""

    @abstractmethod
    def entries(self, space: str, key: str | None = None) -> dict[str, str]:
        """A space's values by key: all of them, or only that of `key`."""

    @abstractmethod
    def put(self, space: str, entries: Sequence[Entry]) -> None: ...

    @abstractmethod
    def update(self, space: str, key: str, change: Callable[[str | None], str | None]) -> str | None:
        """Read, change and write an entry as one step across all processes. Returns the new value."""

    @abstractmethod
    def search(self, space: str, query: str, limit: int) -> dict[str, str]:
        """The entries that hold any of the query's words, best first."""

    @abstractmethod
    def close(self) -> None:
        """Close its connections. The store opens again if it is used."""

    def is_fresh(self, owner: str) -> bool:
        """Whether a lease that this object acquired is certain to be alive. It does no I/O."""
        return self.nonblocking

    def upgrade(self) -> None:  # noqa: B027
        """Migrate a store of an older format. Every write does this first, and no read does."""

    def read(self, run: str, after: int, upto: int) -> Iterator[Record]:
        """Like `records`, a page at a time."""
        for start in range(after, upto, PAGE):
            yield from self.records(run, start, min(start + PAGE, upto))

    def newest_first(self, head: Head, page: int = _SHORT_PAGE) -> Iterator[Record]:
        """The records up to this head, backwards, read `page` at a time. It stops early if the run is deleted."""
        for end in range(head.seq, 0, -page):
            if not (records := self.records(head.id, max(end - page, 0), end)):
                return
            yield from reversed(records)

    def last(self, head: Head, test: Callable[[Record], bool]) -> Record | None:
        """The newest record up to this head that passes the test. It reads back only as far as that."""
        return next(filter(test, self.newest_first(head)), None)

    def graph(self, fingerprint: str) -> Graph | None:
        """The stored graph of the machine with this fingerprint."""
        return next(map(json.loads, self.entries(GRAPHS, fingerprint).values()), None)

    def counts(self, query: Query) -> Counter[tuple[str, str, str]]:
        """How many runs a query without a limit has, by machine, state and stored status."""
        return Counter((head.machine, head.state, head.status) for head in self.heads(query))

    @abstractmethod
    def incidents(self, root: str | None, since: float | None, before: float | None) -> list["Incident"]:
        """Those in a half-open range of time, in no order."""

    @abstractmethod
    def incidents_of(self, families: Sequence[str]) -> list["Incident"]:
        """Those of these families, in no order."""

    def versions_of(self, runs: Sequence[str]) -> dict[str, int]:
        """The version of the head of each of these runs that exists."""
        return {run: head.version for run in runs if (head := self.head(run))}

    def waiting_children(self, parents: Sequence[str]) -> list[Head]:
        """The children of these runs that are stored as "waiting", in no order."""
        return [child for run in parents for child in self.heads(Query(parent=run, status=("waiting",)))]

    def family(self, head: Head) -> list[Head]:
        """A run and all its descendants, parents first."""
        found = [head]
        for member in found:
            found.extend(reversed(self.heads(Query(parent=member.id))))
        return found


def wake_body(child: str) -> str:
    """What is posted to a parent when its child ends."""
    return json.dumps({"kind": "wake", "child": child})


def not_found(run: str) -> RunNotFound:
    return RunNotFound(f"there is no run {run!r} in this store. Check the id and the store's path.")


def addressee(record: Record) -> str:
    """The run that an event was sent to, for which its key counts as `seen`."""
    return str(record.detail.get("via", record.run))
