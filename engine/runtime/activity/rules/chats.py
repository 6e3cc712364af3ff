"""Finding the rules that hold a call, and bringing the chats that they are judged on up to date."""

import weakref
from collections import OrderedDict
from typing import NamedTuple

from stateward.engine.core.log import Log
from stateward.engine.core.rules import facts
from stateward.engine.core.rules.kinds import ToolRule
from stateward.engine.core.rules.ledger import OWN, Ledger
from stateward.engine.core.rules.rulebook import shares_chat
from stateward.engine.core.run_state import RunState
from stateward.engine.journal.store import not_found
from stateward.engine.runtime.activity.relatives import run_state_of
from stateward.engine.runtime.activity.rules.descendants import Descendants, copy_calls
from stateward.engine.runtime.backend import ActivityHost
from stateward.engine.runtime.services import Services

MAX_CHATS = 100
"""For this many chats, an agent keeps what it has read of the descendants that are still at work."""
MAX_READINGS = 5
"""A run that keeps adding events while its chat is read is judged as of this many readings."""


class Holds(NamedTuple):
    """The rules that hold one run's calls of one tool."""

    top: str
    """The outermost run that keeps a ledger, whose lock is the family's."""
    by_chat: dict[str, list[ToolRule]]
    """By the id of the run whose chat they are judged on."""


class Chat(NamedTuple):
    """A run with its descendants, as one call is judged on them."""

    rules: list[ToolRule]
    place: str
    """Of the run that makes the call."""
    ledger: Ledger
    logs: tuple[Log, ...]
    missing: str | None = None
    """A deleted run without which the chat is not whole."""


class _Unreported:
    """What the descendants of a run have done that is not in its own journal yet."""

    def __init__(self, run_state: RunState) -> None:
        self.identity = _identity(run_state)
        self._visits = {visit: Descendants(batch) for visit, batch in run_state.unreported.items()}
        self._shared = {
            v for v, b in run_state.unreported.items() if b.shares_log and v not in run_state.uncopied
        }
        self._counts = dict.fromkeys(self._visits, 0)
        self._facts: list[facts.Decoded] = []
        self.log = Log(run_state.run)
        self._ledger: Ledger | None = None
        self._based_on: tuple[Ledger, int] | None = None
        self._entered = 0

    @property
    def missing(self) -> str | None:
        return next(filter(None, (descendants.missing for descendants in self._visits.values())), None)

    async def read(self, services: Services, run_state: RunState) -> None:
        for visit, descendants in self._visits.items():
            await descendants.read(services)
            new = descendants.facts(self._counts[visit], shared=visit in self._shared)
            self._counts[visit] += len(new)
            self._facts += (decoded := facts.decoded(new, run_state.table.registry, run_state.run))
            for time, event in facts.for_the_log(decoded):
                self.log._add(self.log._seq + 1, time, event)

    def on_top_of(self, base: Ledger) -> Ledger:
        if self._ledger is None or self._based_on != (base, base.version):
            self._ledger, self._based_on, self._entered = base.copy(), (base, base.version), 0
        facts.enter(self._ledger, self._facts[self._entered :])
        self._entered = len(self._facts)
        return self._ledger


_kept: "weakref.WeakKeyDictionary[Services, OrderedDict[str, _Unreported]]" = weakref.WeakKeyDictionary()


async def find(host: ActivityHost, tool: str) -> Holds:
    services, line, parent = host.services, [(host.id, host.interpreter.run_state.table)], host.journal.parent
    while parent is not None:
        head = await services.io(services.store.head, parent)
        if head is None:
            raise not_found(parent)
        line.append((head.id, services.definitions.machine_of(head)._table))
        parent = head.parent
    by_chat: dict[str, list[ToolRule]] = {}
    outermost = {table: id for id, table in line}
    for index in reversed(range(len(line))):
        id, table = line[index]
        if index == len(line) - 1 or not shares_chat(line[index + 1][1], table):
            chat = id
        # The rules of a machine that contains itself are judged once, on the whole of its tree.
        for rule in table.rulebook.own if table.rulebook and outermost[table] == id else ():
            if tool in rule.names:
                by_chat.setdefault(chat, []).append(rule)
    keepers = [id for id, table in line if table.rulebook and table.rulebook.judged]
    return Holds(keepers[-1] if keepers else host.id, by_chat)


async def read(host: ActivityHost, holds: Holds) -> list[Chat]:
    """The chats as they are now. The caller has the family's lock, and judges before it next waits."""
    own = host.interpreter.run_state
    if own.unreported:
        await copy_calls(host)
    for _ in range(MAX_READINGS):
        seq = own.seq
        # Its own events are read from the store, like its siblings'.
        if any(id != host.id for id in holds.by_chat):
            await host.journal.save()
        found = [await _read(host, id) for id in holds.by_chat]
        if own.seq == seq:
            break
    chats = []
    for (id, rules), (run_state, unreported) in zip(holds.by_chat.items(), found, strict=True):
        place, ledger, log = OWN + host.id.removeprefix(id), run_state.ledger, run_state.log
        assert ledger is not None
        if unreported is None:
            chats.append(Chat(rules, place, ledger, (log,)))
        else:
            logs = (log, unreported.log)
            chats.append(Chat(rules, place, unreported.on_top_of(ledger), logs, unreported.missing))
    return chats


async def _read(host: ActivityHost, id: str) -> tuple[RunState, _Unreported | None]:
    services, run_state = host.services, host.interpreter.run_state
    if id != host.id:
        if (head := await services.io(services.store.head, id)) is None:
            raise not_found(id)
        run_state = await run_state_of(host, head)
    while run_state.unreported:
        kept = _kept.setdefault(services, OrderedDict())
        # Taken out while it is read, so that a reading that is cut short leaves nothing half done.
        unreported = kept.pop(id, None)
        if unreported is None or unreported.identity != _identity(run_state):
            unreported = _Unreported(run_state)
        await unreported.read(services, run_state)
        if unreported.identity == _identity(run_state):
            kept[id] = unreported
            if len(kept) > MAX_CHATS:
                kept.popitem(last=False)
            return run_state, unreported
    return run_state, None


def _identity(run_state: RunState) -> object:
    return run_state.created, run_state.entry_record.time, [*run_state.unreported], [*run_state.uncopied]
