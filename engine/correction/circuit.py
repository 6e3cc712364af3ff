"""The state of a dependency's breaker, as the store keeps it for all processes."""

from pydantic import Field

from stateward.diagrams.labels import count
from stateward.engine.correction.notifiers import Notice
from stateward.engine.correction.outage_rule import FailureSeries, Stage
from stateward.engine.correction.stored import Stored
from stateward.engine.journal.store import Store

_KEPT = 100
"""How many past outages and unsent notices a circuit keeps."""


class Lease(Stored):
    """The exclusive right to probe or to send notices. It lapses if its owner dies or takes too long."""

    owner: str
    until: float
    token: str

    def is_held(self, store: Store, now: float) -> bool:
        return now < self.until and store.alive(self.owner)


class Circuit(Stored):
    """The state of one dependency's breaker. It has no entry until a call has failed."""

    SPACE = "breakers"
    opened: float | None = None
    closed: float = 0
    next_probe: float = 0
    evidence: str = ""
    outages: tuple[tuple[float, float], ...] = ()
    unsent: tuple[Notice, ...] = Field(default=(), alias="untold")
    """An outbox, written with the change that each notice reports, so that a crash cannot lose one."""
    probe: Lease | None = None
    notifier_lease: Lease | None = Field(default=None, alias="teller")
    series: dict[Stage, FailureSeries] = Field(default_factory=dict, alias="streaks")
    """Kept here because every call reads this entry, and so learns whether its success would end a series."""

    def admits(self, store: Store, now: float) -> bool:
        """Whether a call made now would go through, if only as the probe."""
        if self.opened is None:
            return True
        return now >= self.next_probe and not (self.probe and self.probe.is_held(store, now))

    def open(self, dependency: str, now: float, cooldown: float, evidence: str, cause: str) -> None:
        self.opened, self.next_probe, self.evidence = now, now + cooldown, evidence
        body = f"{evidence}. The last one: {cause}\nCalls to it are paused until a probe succeeds."
        self._changed(dependency, "degraded", body)

    def close(self, dependency: str, now: float, why: str) -> bool:
        """Returns whether it was open."""
        if self.opened is None:
            return False
        self._changed(dependency, "back", f"{why}, after {in_words(now - self.opened)} of outage.")
        self.outages = (*self.outages, (self.opened, max(now, self.opened)))[-_KEPT:]
        self.opened, self.closed, self.probe, self.evidence = None, now, None, ""
        return True

    def release_probe(self, lease: Lease) -> bool:
        """Returns False if another call has taken the lease over. Then this probe's result decides nothing."""
        if is_ours := self.probe == lease:
            self.probe = None
        return is_ours

    def _changed(self, dependency: str, what: str, body: str) -> None:
        """Queue a notice that it has opened or closed, and start counting failures anew."""
        key = f"{dependency} {what} {self.opened} {len(self.outages)}"
        notice = Notice(subject=f"{dependency} is {what}", body=body, key=key, dependency=dependency)
        self.unsent, self.series = (*self.unsent, notice)[-_KEPT:], {}


def in_words(seconds: float) -> str:
    sizes = (("day", 86_400), ("hour", 3_600), ("minute", 60))
    unit, size = next((pair for pair in sizes if seconds >= 2 * pair[1]), ("second", 1))
    return count(round(seconds / size), unit)
