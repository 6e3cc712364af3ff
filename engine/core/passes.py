"""Retrying a group: matching the work of the new try with that of the last, so that it keeps its keys.

A *pass* is one trip through a group, with all its tries. It lists the work (`AttemptState`) done in it, in order.
When a group is *cut short* (left before it finished) and a row with `again=True` returns to it, that work is queued
to be redone. Each state that is then entered takes its own oldest queued work with an equal input, and so gets the
same keys and recorded calls. A state that finds none does new work, as it does in a loop.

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
from stateward.engine.core.codec import are_equal
from stateward.engine.core.events import Event, Failed, NotDone
from stateward.engine.core.records import Record
from stateward.engine.core.table import Node

WHOLE_RUN = "\0run"
"""The name of an imaginary group around all the states of a child run that is being retried."""


@dataclass(slots=True)
class Pass:
    """One trip through a group, with all its tries. The names of the fields are stored format."""

    first: str
    """The state that it began in."""
    done: dict[int, AttemptState] = field(default_factory=dict)
    """The work begun in it, by id, oldest first."""
    redo: dict[int, AttemptState] = field(default_factory=dict)
    """The work of earlier tries that this try has not reached yet."""
    cut_short: bool = False
    """Whether the group was last left before it had finished."""
    failure: Failed | None = None
    """The failure that cut it short."""
    failed_work: int | None = None
    """The id of the work that the failure began in."""
    helper_failed_in: int | None = None
    """The run's turn, if the group was left from a retry or verify state and not from the work itself."""


class Passes:
    """The latest pass through each group of one run."""

    __slots__ = ("by_group", "last_failed", "limit", "open")

    def __init__(self, limit: int | None) -> None:
        self.limit = limit
        """How many pieces of work a pass remembers, in a machine with `forever=True`."""
        self.by_group: dict[str, Pass] = {}
        self.open: dict[str, Pass] = {}
        """The passes of the groups that the run is in now, outermost first."""
        self.last_failed: int | None = None
        """The id of the last work that failed, not counting retry and verify states."""

    def begin(self, group: str, first: str) -> Pass:
        self.by_group[group] = self.open[group] = Pass(first)
        return self.open[group]

    def leave(
        self, node: Node | None, work: AttemptState, groups: Sequence[str], record: Record, turn: int
    ) -> None:
        """The run leaves a state and these groups around it. `work.failure` and `work.finished` are up to date."""
        is_recovery_state = node is not None and node.recovers is not None
        work.ends_round = record.origin == "outside" or "rested" in record.detail
        if work.failure is not None and not is_recovery_state and "chosen" not in record.detail:
            self.last_failed = work.id
        for group in groups:
            if (left := self.open.pop(group, None)) is not None:
                left.failure = work.failure or _failure_being_handled(node, work, record)
                left.cut_short = left.failure is not None or is_interrupted(node, work, record)
                left.failed_work = self.last_failed if left.failure else None
                left.helper_failed_in = turn if is_recovery_state else None

    def verified(self, group: str, finished: bool, event: Event) -> None:
        """Note the verdict of a group's verify state, which was left by `event`."""
        if checked := self.by_group.get(group):
            checked.cut_short = not finished
            if type(event) is NotDone and (failed := checked.done.get(checked.failed_work or 0)):
                failed.found_not_done(event)

    def decide_retry(self, groups: Sequence[str], detail: dict[str, Any]) -> None:
        """Set "retry" in the detail of a new record, if it retries these groups (outermost first)."""
        outermost = self.by_group.get(groups[0])
        if "again" in detail and outermost is not None and outermost.cut_short:
            detail["retry"] = True

    def enter(self, groups: Sequence[str], state: str, detail: dict[str, Any]) -> None:
        """The run enters these groups at `state`. Each continues its last pass, or begins a new one."""
        for group in groups:
            earlier = self.by_group.get(group)
            if earlier is not None and "retry" in detail:
                self.open[group] = earlier
            elif earlier is not None and earlier.cut_short and state != earlier.first:
                # The group continues from the middle with a new input. A later retry needs the earlier work.
                self.open[group], earlier.redo = earlier, {}
            else:
                self.begin(group, state)

    def rewind(self, groups: Sequence[str], start: AttemptState | None, turn: int) -> None:
        """Queue the work of these groups to be redone: from `start` on if that is part of it, or else all."""
        outermost, *inner = (self.open[group] for group in groups)
        works = list(outermost.done.values())
        if start is not None and start.id in outermost.done:
            works = works[list(outermost.done).index(start.id) :]
        # If a retry or verify state failed, repeating a call in doubt takes an outside event (a new turn).
        is_routed = outermost.helper_failed_in != turn
        for work in works:
            work.prepare_retry(outermost.failure, is_routed and work.id == outermost.failed_work)
            for each in (outermost, *inner):
                each.done.pop(work.id, None)
        outermost.redo = {work.id: work for work in works} | outermost.redo

    def decide_work(self, work: AttemptState, is_outside: bool, detail: dict[str, Any]) -> None:
        """Set "redo" or "new_input" in the detail of a new record that begins `work`, if either applies."""
        had_other_input = False
        for earlier in self._queued(work.state):
            if are_equal(earlier.input, work.input):
                detail["redo"] = earlier.id
                return
            had_other_input = True
        if had_other_input and is_outside:
            detail["new_input"] = True

    def redo(self, work: AttemptState, detail: dict[str, Any]) -> None:
        """Apply the "redo" or "new_input" in the detail of the record that begins `work`."""
        if "new_input" in detail:
            for each in self.open.values():
                each.redo = {}
        wanted = detail.get("redo")
        queued = self._queued(work.state) if wanted is not None else iter(())
        if earlier := next((each for each in queued if each.id == wanted), None):
            # The rest of `queued` starts with the visits that came back to this input by `again=True`.
            last = [earlier, *takewhile(lambda later: later.attempt > 1, queued)][-1]
            work.take_over(earlier, last.result)

    def add(self, work: AttemptState, before: AttemptState | None, latest: dict[str, AttemptState]) -> None:
        """The run begins `work`, or carries on with it. `before` is what the same state did last."""
        for each in self.open.values():
            if before is not None and before.ends_round and before.id != work.id and before.id in each.done:
                _forget_round(each, before, latest.get(each.first))
            each.redo.pop(work.id, None)
            each.done[work.id] = work
            if self.limit is not None and len(each.done) > self.limit:
                del each.done[next(iter(each.done))]

    @property
    def has_queued_work(self) -> bool:
        return any(each.redo for each in self.open.values())

    def works(self) -> Iterator[AttemptState]:
        for each in self.by_group.values():
            yield from each.done.values()
            yield from each.redo.values()

    def _queued(self, state: str) -> Iterator[AttemptState]:
        for each in reversed(self.open.values()):
            yield from (work for work in each.redo.values() if work.state == state)


def _failure_being_handled(node: Node | None, work: AttemptState, record: Record) -> Failed | None:
    """The input of a wait or a clean-up before the group's retry, if that input is a failure."""
    is_between_tries = "again" in record.detail or (node is not None and node.kind == "waiting")
    return work.input if is_between_tries and isinstance(work.input, Failed) else None


def is_interrupted(node: Node | None, work: AttemptState, record: Record) -> bool:
    """Whether the activity had not returned, or a group's row left a waiting state that has its own way out."""
    if work.finished:
        return False
    if node is None or node.kind != "waiting":
        return True
    return "owner" in record.detail and any(row.action == "move" for row in node.written)


def _forget_round(within: Pass, start: AttemptState, first: AttemptState | None) -> None:
    """Forget the work since `start`, a wait that the run has come back to.

    That round is over. If it were kept, a retry would answer the next equal request from the journal. The
    latest work of the group's `first` state, and all after it, is kept, since a retry begins there.
    """
    later = list(takewhile(lambda id: id != start.id, reversed(within.done)))
    for id in (start.id, *reversed(later)):
        if first is not None and id == first.id:
            break
        del within.done[id]
