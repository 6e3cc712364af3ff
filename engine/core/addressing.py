"""Finding which children an event could be meant for, without loading them all.

An event that is sent to a parent goes to the one descendant whose rows take it. To ask thousands of children is
slow, and most often needless, because the guard only compares the run's id with a field of the event:

    ask.on(Approve).when(lambda log, approve: approve.call == log.run)

So each guard is first asked about a made-up run, whose id equals nothing and whose log cannot be read. Guards are
pure. One that says no to that run says no to every real run too, except those whose ids it compared with.
"""

from collections.abc import Iterable
from typing import NoReturn, cast

from stateward.engine.core.events import Event
from stateward.engine.core.log import Log
from stateward.engine.core.machine import Machine


def possible_takers(machines: Iterable[Machine], event: Event) -> set[str] | None:
    """The ids of the only runs of these machines that could take the event, or None if any run might."""
    compared: set[str] = set()
    log = cast(Log, _ProbeLog(_ProbeId(compared)))
    nodes = (node for machine in machines for node in machine._table.leaves if node.kind != "choice")
    edges = (edge for node in nodes for edge in node.edges)
    try:
        for row in (edge.row for edge in edges if isinstance(event, edge.row.event)):
            if row.guard is None or row.guard(log, event):
                return None
    except (Exception, _NeedsRealRun):
        return None
    return compared


class _NeedsRealRun(BaseException):
    """A guard did more than compare the id. It is no `Exception`, so that the guard's own handlers let it pass."""


def _give_up(*_: object) -> NoReturn:
    raise _NeedsRealRun


class _ProbeId:
    """A run id that equals nothing, and adds the strings that it is compared with to a set."""

    def __init__(self, compared: set[str]) -> None:
        self.compared = compared

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, str | None):
            _give_up()
        if other is not None:
            object.__getattribute__(self, "compared").add(other)
        return False

    __getattribute__ = __hash__ = __repr__ = __bool__ = _give_up


class _ProbeLog:
    """A log that has nothing but its run's id."""

    def __init__(self, run: _ProbeId) -> None:
        self.run = run

    __getattr__ = __repr__ = __bool__ = _give_up
