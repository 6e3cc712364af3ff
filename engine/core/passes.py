"""Retrying a group: which of the work that its states did is still the same work in the next try.

A *pass* is one trip through a group, with all its tries. It remembers the work done in it, in order. When a
group is cut short and a row with `again=True` comes back to it, that work is queued to be redone. Each state
that is then entered takes from the queue its own oldest work with an equal input, with the keys and the finished
calls. A state that finds none there does new work, as it does in a loop.

Keys are stored format, so each decision is made once, when its record is written, and kept in the record's
`detail`. A replay only reads it, and a record that has none of these entries decides nothing:

    "retry": true       the groups that this record enters carry on with their passes
    "redo": id          the state does that work again, with all its keys
    "new_input": true   an outside event differs from the one in the last try, so nothing more is redone
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from stateward.engine.core.attempts import AttemptState
from stateward.engine.core.events import Event, Failed, NotDone
from stateward.engine.core.records import Record
from stateward.engine.core.table import Node

WHOLE_RUN = "\0run"
"""Stands for a group round all the states of a child run that is being retried."""


@dataclass(slots=True)
class Pass:
    first: str
    """The state that it began in."""
    done: dict[int, AttemptState] = field(default_factory=dict)
    """The work begun in it, by id, oldest first."""
    redo: dict[int, AttemptState] = field(default_factory=dict)
    """The work of earlier tries that this try has not come to yet."""
    cut_short: bool = False
    """Whether the group was last left before it had finished."""
    failure: Failed | None = None
    """The failure that cut it short."""
    failed_work: int | None = None
    """The id of the work that the failure began in."""
    helper_failed_in: int | None = None
    """If the failure is of that work's retry or verify state, not of the work itself: the run's turn then."""


class Passes:
    """The latest pass through each group of one run."""

    __slots__ = ("by_group", "last_failed", "limit", "open")

    def __init__(self, limit: int | None) -> None:
        self.limit = limit
        """How much work a pass remembers, in a run that never ends."""
        self.by_group: dict[str, Pass] = {}
        self.open: dict[str, Pass] = {}
        """Those of the groups that the run is in, outermost first."""
        self.last_failed: int | None = None
        """The id of the last work that failed, not counting retry and verify states."""

    def begin(self, group: str, first: str) -> Pass:
        self.by_group[group] = self.open[group] = Pass(first)
        return self.open[group]

    def leave(
        self, node: Node | None, work: AttemptState, groups: Sequence[str], record: Record, turn: int
    ) -> None:
        """The run leaves a state, and these groups round it. `work` already says how the state was left."""
        is_helper = node is not None and node.recovers is not None
        work.ends_round = record.origin == "outside" or "rested" in record.detail
        if work.failure is not None and not is_helper:
            self.last_failed = work.id
        for group in groups:
            if (left := self.open.pop(group, None)) is not None:
                left.failure = work.failure or _failure_in_hand(node, work, record)
                left.cut_short = left.failure is not None or _is_interrupted(node, work, record)
                left.failed_work = self.last_failed if left.failure else None
                left.helper_failed_in = turn if is_helper else None

    def verified(self, group: str, finished: bool, event: Event) -> None:
        """The verify state of a group was left by this event."""
        if checked := self.by_group.get(group):
            checked.cut_short = not finished
            if type(event) is NotDone and (failed := checked.done.get(checked.failed_work or 0)):
                failed.found_not_done(event)

    def decide_retry(self, groups: Sequence[str], detail: dict[str, Any]) -> None:
        """For a new record that enters these groups, outermost first."""
        outermost = self.by_group.get(groups[0])
        if "again" in detail and outermost is not None and outermost.cut_short:
            detail["retry"] = True

    def enter(self, groups: Sequence[str], state: str, detail: dict[str, Any]) -> None:
        for group in groups:
            earlier = self.by_group.get(group)
            if earlier is not None and "retry" in detail:
                self.open[group] = earlier
            elif earlier is not None and earlier.cut_short and state != earlier.first:
                # It carries on from the middle with a new input. A later retry must still know what came before.
                self.open[group], earlier.redo = earlier, {}
            else:
                self.begin(group, state)

    def rewind(self, groups: Sequence[str], start: AttemptState | None, turn: int) -> None:
        """Queue the work of these groups to be redone, from `start` on, or all of it if that is not theirs."""
        outermost, *inner = (self.open[group] for group in groups)
        works = list(outermost.done.values())
        if start is not None and start.id in outermost.done:
            works = works[list(outermost.done).index(start.id) :]
        # Only the failure that the table saw, or a person who came later, can ask for a call in doubt again.
        is_routed = outermost.helper_failed_in != turn
        for work in works:
            work.prepare_retry(outermost.failure, is_routed and work.id == outermost.failed_work)
            for each in (outermost, *inner):
                each.done.pop(work.id, None)
        outermost.redo = {work.id: work for work in works} | outermost.redo

    def decide_work(self, work: AttemptState, is_outside: bool, detail: dict[str, Any]) -> None:
        """For a new record that would begin new `work`: the queued work that it redoes instead, if any."""
        had_other_input = False
        for earlier in self._queued(work.state):
            if _equal(earlier.input, work.input):
                detail["redo"] = earlier.id
                return
            had_other_input = True
        if had_other_input and is_outside:
            detail["new_input"] = True

    def redo(self, work: AttemptState, detail: dict[str, Any]) -> None:
        """Make `work` what its record says that it is."""
        if "new_input" in detail:
            for each in self.open.values():
                each.redo = {}
        wanted = detail.get("redo")
        queued = self._queued(work.state) if wanted is not None else iter(())
        if earlier := next((each for each in queued if each.id == wanted), None):
            work.take_over(earlier)
            # The rest of `queued` starts with the visits that came back to this input by `again=True`.
            last = [earlier, *takewhile(lambda later: later.attempt > 1, queued)][-1]
            work.earlier_result = last.result

    def add(self, work: AttemptState, before: AttemptState | None, latest: dict[str, AttemptState]) -> None:
        """The run begins `work`, or carries on with it. `before` is what the same state did last."""
        is_new_round = before is not None and before.ends_round and before.id != work.id
        for each in self.open.values():
            if is_new_round and before is not None and before.id in each.done:
                _forget_round(each, before, latest.get(each.first))
            each.redo.pop(work.id, None)
            each.done[work.id] = work
            if self.limit is not None and len(each.done) > self.limit:
                del each.done[next(iter(each.done))]

    @property
    def has_queued_work(self) -> bool:
        for each in self.open.values():  # noqa: SIM110, as this is asked at every step
            if each.redo:
                return True
        return False

    def works(self) -> Iterator[AttemptState]:
        for each in self.by_group.values():
            yield from each.done.values()
            yield from each.redo.values()

    def _queued(self, state: str) -> Iterator[AttemptState]:
        for each in reversed(self.open.values()):
            yield from (work for work in each.redo.values() if work.state == state)


def _failure_in_hand(node: Node | None, work: AttemptState, record: Record) -> Failed | None:
    """The failure that a member was dealing with, such as a wait or a clean-up before the group's retry."""
    is_between_tries = "again" in record.detail or (node is not None and node.kind == "waiting")
    return work.input if is_between_tries and isinstance(work.input, Failed) else None


def _is_interrupted(node: Node | None, work: AttemptState, record: Record) -> bool:
    """Whether its activity had not returned, or a group's row took it from a wait that had a way on of its own."""
    if work.finished:
        return False
    if node is None or node.kind != "waiting":
        return True
    return "owner" in record.detail and any(row.action == "move" for row in node.rows.values())


def _forget_round(within: Pass, start: AttemptState, first: AttemptState | None) -> None:
    """Forget the work since `start`, a wait that the run has come back to.

    That round is over. If it were kept, a retry would answer the next equal request from the journal. The
    latest work of the group's `first` state, and all after it, is kept, since a retry begins there.
    """
    since = []
    for id in reversed(within.done):
        since.append(id)
        if id == start.id:
            break
    for id in reversed(since):
        if first is not None and id == first.id:
            break
        del within.done[id]


def _equal(one: Event, other: Event) -> bool:
    try:
        return one is other or one == other
    except Exception:  # a field may have no single answer, as an array has not
        return False
