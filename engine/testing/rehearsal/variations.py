"""Finds the faults that depend on the machine: failures that its guards look into, and a model's other choices."""

from collections.abc import Iterator

from stateward.engine.core.messages import Reply, Schema
from stateward.engine.core.run_state import RunState
from stateward.engine.testing.rehearsal.choices import other_choices
from stateward.engine.testing.rehearsal.codes import coded_failures
from stateward.engine.testing.rehearsal.faults import CHOOSE, Fault, Site
from stateward.engine.testing.rehearsal.guards import Mentions, mentions_of

_CALLS_TOLD_APART = 8
"""The guards are taken to treat later calls of one name, in one state, as they treat this one."""


class Variations:
    """Serves all the trials of one search, since reading and trying guards is too slow to do in each."""

    def __init__(self) -> None:
        self._failures: dict[tuple[str, str, str, int], list[str]] = {}
        self._mentions: dict[str, Mentions] = {}
        self._at_calls: set[tuple[str, str | None]] = set()
        """Each state, with each code that one of its calls can be given."""

    def failures(self, run_state: RunState, site: Site) -> list[Fault]:
        """The failures with a code or a Retry-After, for work that is about to begin."""
        state = _place(run_state)
        key = (state, site.point, site.name, min(site.nth, _CALLS_TOLD_APART))
        if key not in self._failures:
            self._failures[key] = coded_failures(run_state, site.point, site.name)
        faults = [Fault(site, what, state=state) for what in self._failures[key]]
        if site.point != "state":
            self._at_calls |= {(state, fault.code) for fault in faults}
        return faults

    def left_to_the_activity(self, faults: list[Fault]) -> Iterator[Fault]:
        """Of an activity's own `failures`, once it has run: those that none of its calls can stand for."""
        return (fault for fault in faults if (fault.state, fault.code) not in self._at_calls)

    def choices(self, run_state: RunState, site: Site, output: Schema, reply: Reply) -> list[Fault]:
        """The other answers that the model could have given."""
        table = run_state.table
        if table.name not in self._mentions:
            guards = (edge.row.guard for node in table.leaves for edge in node.edges)
            self._mentions[table.name] = mentions_of(filter(None, guards))
        labels = other_choices(output, reply, self._mentions[table.name])
        return [Fault(site, f"{CHOOSE}:{label}", state=_place(run_state)) for label in labels]


def _place(run_state: RunState) -> str:
    return f"{run_state.table.name}/{run_state.state}"
