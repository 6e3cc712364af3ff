"""`Outcome`: a run's status, and all that can be read from its records."""

import copy
from collections.abc import Callable, Iterable, Mapping
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any, Self, Unpack, cast

from stateward import diagrams
from stateward.diagrams.graph import Graph, Step
from stateward.engine.core import prompts
from stateward.engine.core.builtin import holds
from stateward.engine.core.child_ids import visit_and_index
from stateward.engine.core.codec import EventRegistry
from stateward.engine.core.events import Event, Forked
from stateward.engine.core.joins import ChildrenChecked, ChildrenStarted
from stateward.engine.core.log import Log
from stateward.engine.core.machine import Machine
from stateward.engine.core.messages import Request, Usage
from stateward.engine.core.records import TAKEN, UNFINISHED, Record, Status, adds_event
from stateward.engine.core.run_state import RunState
from stateward.engine.core.shared_log import ChildLogsCopied
from stateward.engine.journal import calls, held_queries
from stateward.engine.journal.filters import cursor_of
from stateward.engine.journal.starters import Starter, starter
from stateward.engine.journal.status import current, needs_answer
from stateward.engine.journal.store import Head, Query, Store, not_found
from stateward.engine.journal.tallies import usage_in

_PLAIN = ("id", "machine", "status", "state", "path", "degraded", "parent", "created", "updated", "deadline")
"""The attributes that are already JSON data."""

if TYPE_CHECKING:
    from stateward.diagrams.themes import ThemeName
    from stateward.engine.explorer.notebook import Explorer
    from stateward.engine.explorer.protocols import AgentLike

    class _AnyEvent(Event):
        """Which event a run took last is not known until it runs, so a type checker allows any field of it."""

        def __getattr__(self, name: str) -> Any: ...

else:
    _AnyEvent = Event


class Outcome:
    """A run as it stood at one moment. `Agent.run`, `send`, `get` and `runs` return these.

    The attributes below are at hand. The properties, such as `records` and `path`, may read the store when they are
    first used. So in async code, await `aload()` first, and no such read will hold up the event loop.

    Attributes:
        id: The run's id.
        status: "running", "waiting" for an outside event, or how it ended: "done", "failed" or "cancelled".
        state: The name of the state that it is in, or ended in.
        degraded: Whether it has settled for less, as by entering a degraded state. Check this as well as `status`.
        machine: The name of its machine.
        parent: The id of the run that it is a child of, or None.
        created: When it started, in seconds since 1970.
        updated: The time of its last record, in seconds since 1970.
        deadline: When its next timer is due, in seconds since 1970, or None.
        takes: The tags of the outside events that it waits for.

    Example:
        ::

            from stateward.engine import Agent, Approve, Final, Machine, State

            review = State("review")
            agent = Agent(Machine("reviews", review.on(Approve).to(Final("done")), initial=review))

            outcome = agent.run()
            assert (outcome.status, outcome.state, outcome.takes) == ("waiting", "review", ("Approve",))

            outcome = agent.send(outcome.id, Approve(), actor="ana")
            assert (outcome.status, outcome.path) == ("done", ["review", "done"])
            assert outcome.records[-1].actor == "ana"
    """

    def __init__(
        self,
        store: Store,
        head: Head,
        machines: Mapping[str, Machine],
        run_state: RunState | None = None,
        queries_above: Callable[[], list[str]] | None = None,
    ) -> None:
        self.id = head.id
        self.status: Status = head.status
        self.state = head.state
        self.degraded = head.degraded
        self.machine = head.machine
        self.parent = head.parent
        self.created, self.updated, self.deadline = head.created, head.updated, head.deadline
        self.takes = head.takes
        self._store, self._head, self._seq, self._machines = store, head, head.seq, machines
        self._path: tuple[list[str], int] | None = None
        self._used: dict[str, Any] | None = None
        self._taken: Record | None = None
        self._queries_above = queries_above
        self._list_unfinished: Callable[[Outcome], list[Head]] = _unfinished_now
        if run_state is not None and run_state.seq == head.seq:  # what is in memory need not be read
            self.__dict__["event"], self._used = run_state.event, run_state.used
            self._path = None if run_state.path is None else (run_state.path, len(run_state.path))
            if not run_state.may_have_children:
                self.__dict__["_unfinished"] = []

    async def aload(self) -> Self:
        """Read all that the properties, `to_dict` and the diagrams need, without holding up the event loop.

        The runs in `pending` are loaded too. Those in `children` are only listed, so await `aload` on each of them.

        Returns:
            This outcome.
        """
        await calls.write(self._store, self._load)
        return self

    @property
    def actor(self) -> str | None:
        """Who started the run.

        A child has the actor of its topmost ancestor. A fork has whoever forked it, or if nobody was named, the
        original's actor.
        """
        return self._starter.actor

    @property
    def metadata(self) -> dict[str, Any]:
        """The metadata that the run was started with, without what later events added.

        A child has that of its topmost ancestor, and a fork that of the original.
        """
        return copy.deepcopy(dict(self._starter.metadata))

    @property
    def cursor(self) -> str | None:
        """If `runs` listed this run: what to pass as `after=` to list the runs that follow it. Otherwise None."""
        return cursor_of(self._head)

    @cached_property
    def records(self) -> list[Record]:
        """The run's journal, oldest record first."""
        records = list(self._store.read(self.id, 0, self._seq))
        if len(records) != self._seq:
            raise not_found(self.id)
        return records

    @cached_property
    def path(self) -> list[str]:
        """The names of the states that the run has entered, in order."""
        if self._path is not None:
            return self._path[0][: self._path[1]]
        return [record.target for record in self.records if record.target is not None]

    @cached_property
    def event(self) -> _AnyEvent:
        """The last event that the run took. For a run that has ended, that is its result or its `Failed`.

        The event's class must be defined in this process. If it is not, use `records`, which are plain data.
        """
        return cast(_AnyEvent, self._registry().event_of(self._last_taken()))

    @cached_property
    def usage(self) -> Usage:
        """What its model calls have used, with those of the children that have ended."""
        if self._used is not None:
            return Usage(**self._used)
        return usage_in(self.records)

    @property
    def pending(self) -> list["Outcome"]:
        """The runs that wait for an outside event: this run's waiting descendants if it has any, or else itself.

        For a tool call that needs approval, the entry's `id` names the call and its `event` describes it. A chat
        that waits only for its next query is not pending. A run that waits for an outside event beside its spawned
        children is listed after them.
        """
        if self._head.awaits < 0 and needs_answer(self._head):
            return [*self._pending_descendants, self]
        if self._pending_descendants or not needs_answer(self._head) or self._has_children_at_work:
            return self._pending_descendants
        return [self]

    @cached_property
    def newer_queries(self) -> list[str]:
        """The text of each query that this run or an ancestor has deferred and not yet read, oldest first.

        Show them to whoever answers one of `pending`, since the user may have changed their mind.
        """
        if self.status not in UNFINISHED:
            return []
        return held_queries.in_chat(self._store, self._head, self._queries_above)

    @cached_property
    def log(self) -> Log:
        """The run's events, to query as a guard would. Their classes must be defined in this process."""
        registry, log = self._registry(), Log(self.id)
        last_move = 0
        for record in self.records:
            if not adds_event(record):
                continue
            event = registry.event_of(record)
            if type(event) is ChildrenChecked or (type(event) is ChildrenStarted and event.spawn):
                continue
            if record.kind == "move":
                last_move = record.seq
            elif type(event) is ChildLogsCopied:
                log._insert(last_move, event.ends_at(record.time))
            log._add(record.seq, record.time, event)
        return log

    @cached_property
    def children(self) -> list["Outcome"]:
        """Its child runs, oldest first, as they stand when this is first read."""
        return self._in_order(current(self._store, self._store.heads(Query(parent=self.id))))

    @cached_property
    def forked_from(self) -> str | None:
        """For a fork: the id of the run that it was copied from. Otherwise None."""
        fork = self._last_fork()
        return fork.data["run"] if fork else None

    @cached_property
    def repeats(self) -> list[str]:
        """For a fork: the effects that it may repeat, in words.

        They are those that the original had after the fork's point. For a fork of a fork, the earlier originals
        count too.
        """
        fork = self._last_fork()
        return list(fork.detail["repeats"]) if fork else []

    @cached_property
    def prompts(self) -> dict[int, Request]:
        """Each request to a model exactly as it was sent, after hooks, by the `seq` of its record."""
        return dict(prompts.requests(self.records))

    def to_graph(self) -> Graph:
        """The table that the run last ran on, as JSON data. It comes from the store, so the machine is not needed."""
        if self._graph is None:
            raise not_found(self.id)
        return copy.deepcopy(self._graph)

    def to_dict(self) -> dict[str, Any]:
        """The outcome with its records, as JSON data."""
        return {name: getattr(self, name) for name in _PLAIN} | {
            "event": self._event_as_data(),
            "pending": [
                {
                    "id": p.id,
                    "state": p.state,
                    "takes": list(p.takes),
                    "deadline": p.deadline,
                    "event": p._event_as_data(),
                    "newer_queries": p.newer_queries,
                }
                for p in self.pending
            ],
            "usage": self.usage.model_dump(),
            "records": self._trace(),
        }

    def to_svg(self, **options: "Unpack[diagrams.Options]") -> str:
        """Draw the machine as SVG, with this run's path laid over it.

        Args:
            **options: How to draw it: see `stateward.diagrams.Options`.
        """
        return diagrams.to_svg(self.to_graph(), trace=self._trace(), **options)

    def to_dot(self, **options: "Unpack[diagrams.Options]") -> str:
        """Write the machine as Graphviz source, with this run's path laid over it.

        Args:
            **options: How to draw it: see `stateward.diagrams.Options`.
        """
        return diagrams.to_dot(self.to_graph(), trace=self._trace(), **options)

    def to_mermaid(self, **options: "Unpack[diagrams.Options]") -> str:
        """Write the machine as Mermaid source, with this run's path laid over it.

        Args:
            **options: How to draw it: see `stateward.diagrams.Options`.
        """
        return diagrams.to_mermaid(self.to_graph(), trace=self._trace(), **options)

    def compare(self, other: "Outcome", **options: "Unpack[diagrams.Options]") -> "diagrams.Comparison":
        """Draw this run and another side by side, from the point where they part.

        They are drawn over the table of whichever was updated later.

        Args:
            other: A run of the same machine, such as a fork of this one.
            **options: How to draw them: see `stateward.diagrams.Options`.

        Returns:
            The picture. Its `difference` is the first prompt, call or answer that differs, in the two runs or in
            their descendants.

        Raises:
            ValueError: If the runs are of different machines.
        """
        if not isinstance(other, Outcome):
            raise TypeError(f"compare() needs an outcome, not {repr(other)[:60]}. Pass agent.get(id).")
        if other.machine != self.machine:
            raise ValueError(
                f"Runs of {self.machine!r} and {other.machine!r} share no table. Compare two of one machine."
            )
        later = max(self, other, key=lambda outcome: outcome.updated)
        from stateward.diagrams.compare import compare

        return compare(later.to_graph(), self._family_trace(), other._family_trace(), **options)

    def to_html(self, *, theme: "ThemeName | None" = None) -> str:
        """Make one HTML page that explores this run and its descendants, and works offline.

        Save it as UTF-8. It holds every prompt, argument and result, so take care whom you give it to.

        Args:
            theme: "light" or "dark". By default, the reader's.
        """
        from stateward.diagrams.explorer.page import to_html
        from stateward.engine.explorer.runs import queries_above, read_runs

        heads = self._store.family(self._head)
        runs, graphs = read_runs(self._store, heads, {}, queries_above(self._store, heads))
        if len(runs[0]["trace"]) != self._seq:
            raise not_found(self.id)
        return to_html(runs, graphs, theme=theme)

    def explore(
        self,
        agent: "AgentLike | None" = None,
        *,
        actor: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        theme: "ThemeName | None" = None,
        height: int = 560,
    ) -> "Explorer":
        """Make the explorer of this run, for a notebook cell to show.

        An outcome that is the last value of a cell shows the same, with the default arguments.

        Args:
            agent: The run's agent, if you want to send events and fork from the explorer.
            actor: Whose name those actions are recorded with.
            metadata: JSON data to send with them.
            theme: "light" or "dark". By default, the notebook's.
            height: The diagram's height in pixels.
        """
        from stateward.engine.explorer.notebook import Explorer

        return Explorer(self, agent, actor, theme, height, metadata)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        return self.explore()._repr_mimebundle_(**options)

    def __repr__(self) -> str:
        return (
            f"<Outcome {self.id!r}: {self.status} in {self.state!r}{', degraded' if self.degraded else ''}>"
        )

    def _load(self) -> None:
        for name in ("records", "children", "_graph", "newer_queries", "_starter"):
            getattr(self, name)
        self._last_taken()
        for run in self.pending:
            if run is not self:
                run._load()

    @cached_property
    def _starter(self) -> Starter:
        return starter(self._store, self._head)

    @cached_property
    def _graph(self) -> Graph | None:
        for last in self._store.records(self.id, self._seq - 1, self._seq):
            return self._store.graph(last.fingerprint)
        return None

    @cached_property
    def _unfinished(self) -> list["Outcome"]:
        """Its children that have not ended, each with its stored status."""
        head = self._head
        is_counted = head.phase != "held" and head.version != 0  # format 1 has no versions, and no `awaits`
        awaits_none = head.status == "waiting" and is_counted and not head.awaits
        if awaits_none or head.status not in UNFINISHED:
            return []
        children = self._in_order(head for head in self._list_unfinished(self) if head.status in UNFINISHED)
        for child in children:
            child._list_later(self._list_unfinished)
        return children

    def _list_later(self, list_unfinished: Callable[["Outcome"], list[Head]]) -> None:
        """Say how to find the children that `pending` needs, at every depth. See pending.py."""
        self._list_unfinished = list_unfinished

    @cached_property
    def _pending_descendants(self) -> list["Outcome"]:
        return [run for child in self._unfinished for run in child.pending]

    @property
    def _has_children_at_work(self) -> bool:
        """Whether a descendant that it waits for has been answered, so that its stored status is out of date."""
        idle = (child.status == "waiting" and not child._has_children_at_work for child in self._unfinished)
        return sum(idle) < self._head.awaits

    def _in_order(self, heads: Iterable[Head]) -> list["Outcome"]:
        """Children's outcomes, by visit and then by index."""
        in_order = sorted(heads, key=lambda head: visit_and_index(head.id))
        # Shared, so that the parent's journal is read once however many children ask.
        above = cache(partial(held_queries.in_chat, self._store, self._head, self._queries_above))
        return [Outcome(self._store, head, self._machines, None, above) for head in in_order]

    def _registry(self) -> EventRegistry:
        machine = self._machines.get(self.machine)
        return machine._table.registry if machine else EventRegistry()

    def _last_fork(self) -> Record | None:
        return next((record for record in reversed(self.records) if holds(record, Forked)), None)

    def _trace(self) -> list[Step]:
        return [record.to_dict() for record in self.records]

    def _family_trace(self) -> list[Step]:
        """Its records, then its descendants'. Those that began before a fork may be the original's."""
        from stateward.diagrams.exchanges import child_ids

        traces = [self._trace()]
        for trace in traces:
            for ids in child_ids(trace).values():
                if head := next(filter(None, map(self._store.head, ids)), None):
                    traces.append([record.to_dict() for record in self._store.read(head.id, 0, head.seq)])
        return [step for trace in traces for step in trace]

    def _last_taken(self) -> Record:
        """The record of `event`."""
        self._taken = self._taken or self._find_last_taken()
        return self._taken

    def _find_last_taken(self) -> Record:
        if taken := self._store.last(self._head, lambda record: record.kind in TAKEN):
            return taken
        raise not_found(self.id)

    def _event_as_data(self) -> dict[str, Any]:
        record = self._last_taken()
        return {"type": record.type, "data": record.data}


def _unfinished_now(parent: Outcome) -> list[Head]:
    return parent._store.heads(Query(parent=parent.id, status=UNFINISHED))
