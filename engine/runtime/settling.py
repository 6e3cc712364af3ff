"""Waiting with a run that waits only for its spawned children.

Such a run is stored as "waiting" with no owner, while the children work in tasks or workflows of their own. Its caller
stays until it has moved on, or until each of those children waits for the outside. Meanwhile the caller does what a
worker would: it fires the run's timers, and has children carried on whose owner has died.
"""

import math
from dataclasses import dataclass, field

from stateward.engine.core.records import UNFINISHED
from stateward.engine.journal.store import Head, Query, not_found
from stateward.engine.runtime.backend import Backend
from stateward.engine.runtime.outcome import Outcome
from stateward.engine.runtime.services import Services


async def settle(services: Services, backend: Backend, outcome: Outcome) -> Outcome:
    """The run's outcome once it no longer waits for a descendant that is at work."""
    if not _awaits_children(outcome._head):
        return outcome
    id = outcome.id
    with services.watcher.listening(id) as listener:
        while _awaits_children(outcome._head) and not backend.stopping:
            survey = await services.io(_Survey(services).of, id)
            if survey.must_run:
                outcome = await backend.run_until_idle(id)
                continue
            if survey.head != outcome._head:
                outcome = Outcome(services.store, survey.head, services.machines)
            if not survey.is_at_work:
                break
            for head in survey.untended:
                await backend.run_in_background(head)
            await listener.wait(services.loop.seconds_to_sleep(survey.deadline))
    return outcome


def _awaits_children(head: Head) -> bool:
    return head.status == "waiting" and head.awaits > 0


@dataclass
class _Survey:
    """One reading of a run and of the descendants that it waits for."""

    services: Services
    head: Head = field(init=False)
    must_run: bool = False
    is_at_work: bool = False
    untended: list[Head] = field(default_factory=list)
    """The descendants that have something to do, and no owner."""
    deadline: float = math.inf
    """The next timer of the run, or of a descendant that waits only for children."""

    def of(self, id: str) -> "_Survey":
        if (head := self.services.store.head(id)) is None:
            raise not_found(id)
        self.head, self.must_run, self.is_at_work, self.untended = head, False, False, []
        if head.status == "running" or (_awaits_children(head) and self._has_news(head)):
            self.must_run = True
        elif _awaits_children(head):
            self.is_at_work = self._has_children_at_work(head)
        return self

    def _has_news(self, head: Head) -> bool:
        """Whether a suspended run has a timer or mail to take. On Temporal, its workflow sees to those."""
        if head.is_remote:
            return False
        if head.deadline is not None and head.deadline > self.services.now():
            self.deadline = min(self.deadline, head.deadline)
        elif head.deadline is not None:
            return True
        return bool(self.services.store.mail(run=head.id))

    def _has_children_at_work(self, parent: Head) -> bool:
        idle = 0
        for child in self.services.store.heads(Query(parent=parent.id, status=UNFINISHED)):
            if child.status == "running" or (_awaits_children(child) and self._has_news(child)):
                if not child.is_remote and self.services.lease.can_take(child):
                    self.untended.append(child)
            elif not (_awaits_children(child) and self._has_children_at_work(child)):
                idle += 1
        return idle < parent.awaits
