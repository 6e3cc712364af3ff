"""Reading what a run's descendants have done, and copying that into its journal once they have ended.

After the copy, a replay, a snapshot, a fork or an export of the run needs no other run to judge a call. Until then
their journals are read, each only from where the last reading stopped.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from stateward.engine.core.batches import ChildBatch
from stateward.engine.core.builtin import holds
from stateward.engine.core.events import Forked
from stateward.engine.core.joins import ChildrenStarted
from stateward.engine.core.records import ENDED, Record
from stateward.engine.core.rules.events import ChildCallsCopied, ChildFact
from stateward.engine.core.rules.facts import already_logged, fact_of
from stateward.engine.core.rules.ledger import OWN
from stateward.engine.core.rules.rulebook import is_approval
from stateward.engine.core.shared_log import ChildLogsCopied
from stateward.engine.journal.store import Head
from stateward.engine.runtime.backend import ActivityHost
from stateward.engine.runtime.services import Services


@dataclass(slots=True, eq=False)
class _Member:
    """One descendant, which may not have started yet."""

    place: str
    ids: list[str]
    """Those that it may have in the store. After a fork, it may be a child of the original."""
    parent: "_Member | None" = None
    visit: int = 0
    """The `seq` of the record with which its parent entered the `Each`."""
    head: Head | None = None
    """As of the last reading."""
    children: list["_Member"] = field(default_factory=list)
    last_move: int = 0
    shared_visits: set[int] = field(default_factory=set)
    """Its visits whose children's events are in its own log, and so go wherever that is shared."""

    @property
    def is_in_shared_log(self) -> bool:
        parent = self.parent
        return parent is None or (self.visit in parent.shared_visits and parent.is_in_shared_log)

    @property
    def has_ended(self) -> bool:
        return self.head is not None and self.head.status in ENDED

    def take(self, services: Services, head: Head, records: list[Record]) -> list[ChildFact]:
        """Take in its new records, and return their facts."""
        machine = services.machines.get(head.machine)
        registry = (machine or services.machine)._table.registry
        of_approval = machine is None or is_approval(machine._table)
        self.head = head
        for record in records:
            if record.target is not None:
                self.last_move = record.seq
            elif holds(record, ChildrenStarted):
                steps = (f"/{self.last_move}.{index}" for index in range(len(record.data["inputs"])))
                self.children += [_Member(self.place + s, [head.id + s], self, self.last_move) for s in steps]
            elif holds(record, Forked):  # the children of its earlier visits were not copied with it
                for child in (child for child in self.children if child.visit < self.last_move):
                    child.ids.append(record.data["run"] + child.place.removeprefix(self.place))
            elif holds(record, ChildLogsCopied):
                self.shared_visits.add(record.data["visit"])
        facts = (fact_of(record, self.place, registry, of_approval=of_approval) for record in records)
        return [fact for fact in facts if fact]


class Descendants:
    """The children of one visit to an `Each`, with theirs and so on."""

    def __init__(self, batch: ChildBatch) -> None:
        self._batch = batch
        self._members = [
            _Member(f"{OWN}/{batch.visit}.{index}", batch.ids(index)) for index in range(len(batch.inputs))
        ]
        self._facts: list[tuple[_Member, ChildFact]] = []
        self.missing: str | None = None
        """A run that this one was forked from, and that has been deleted with its children."""

    @property
    def have_ended(self) -> bool:
        """Those of another run, which this one was forked from, count as ended."""
        started = [member for member in self._members if member.head is not None]
        return all(m.has_ended or (m.head and m.head.id != m.ids[0]) for m in started)

    def facts(self, start: int = 0, *, shared: bool = False) -> list[ChildFact]:
        """Those read so far, from the one numbered `start`. With `shared`, the children's logs have been copied."""
        return [
            already_logged(fact) if shared and member.is_in_shared_log else fact
            for member, fact in self._facts[start:]
        ]

    async def read(self, services: Services) -> None:
        """Catch up with the store."""
        store, due, found = services.store, self._members[:], len(self._facts)
        for original in set(self._batch.forked_from.values()):
            if await services.io(store.head, original) is None:
                self.missing = original

        def news(members: list[_Member]) -> Iterator[tuple[_Member, Head, list[Record]]]:
            for member in members:
                if not member.has_ended and (head := next(filter(None, map(store.head, member.ids)), None)):
                    yield (
                        member,
                        head,
                        list(store.read(head.id, member.head.seq if member.head else 0, head.seq)),
                    )

        while due:
            known = len(self._members)
            for member, head, records in await services.io(lambda: list(news(due))):
                had = len(member.children)
                self._facts += [(member, fact) for fact in member.take(services, head, records)]
                self._members += member.children[had:]
            due[:] = self._members[known:]
        self._facts[found:] = _by_time(self._facts[found:])


def _by_time(facts: list[tuple[_Member, ChildFact]]) -> list[tuple[_Member, ChildFact]]:
    """Each run's facts stay in their order, even if it has moved to a process whose clock is behind."""
    latest: dict[_Member, float] = {}
    times = []
    for member, fact in facts:
        latest[member] = max(latest.get(member, fact[2]), fact[2])
        times.append(latest[member])
    return [facts[index] for index in sorted(range(len(facts)), key=times.__getitem__)]


async def copy_calls(host: ActivityHost, decided: int | None = None) -> None:
    """Copy the facts of each visit that the run has left, or has `decided`, if its descendants have all ended."""
    services, run_state = host.services, host.interpreter.run_state
    for visit, batch in list(run_state.unreported.items()):
        if (batch.left_at is None and visit != decided) or visit in run_state.uncopied:
            continue
        descendants = Descendants(batch)
        await descendants.read(services)
        can_write = not (host.closed or run_state.ended) and visit in run_state.unreported
        if can_write and descendants.have_ended and not descendants.missing:
            facts = tuple(descendants.facts(shared=batch.shares_log))
            host.interpreter.note_any_size(ChildCallsCopied(visit=visit, facts=facts), services.now())
