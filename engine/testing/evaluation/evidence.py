"""Whether a stored result still holds in a live replay, given the calls that came before it.

That the tests passed after one edit says nothing about another edit. A call that is not repeatable is taken to have
effects. A repeatable one may only read, or may write the same thing each time, and the journal does not say which. It
is taken for a write where the machine's own code acts on the result, as a check does, or where a fake can answer.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from stateward.engine.core.records import Record
from stateward.engine.testing.evaluation.call_history import CallHistory, MadeCall
from stateward.engine.testing.evaluation.live_tools import Identities
from stateward.engine.testing.evaluation.recording import Recording, StoredCall


class Change(NamedTuple):
    """A way in which the calls before `call` differ from those before its stored result."""

    call: MadeCall
    how: Literal["left out", "added"]
    other: MadeCall
    times: int
    """How often the run that made `other` first had made it by then."""
    may_be_order: bool
    """Whether it is harmless, provided that both runs make `other` in the end."""

    def __str__(self) -> str:
        return (
            f"It {self.how} {self.other.identity[:200]}, so the stored result of {self.call.name} does not hold for "
            f"it. Give a fake for {self.call.name}, which then answers in its place"
        )


class Evidence:
    """Compares the calls of a live replay with those of its recording."""

    def __init__(
        self, recording: Recording, identities: Identities, is_assumed: Callable[[str, str], bool]
    ) -> None:
        """`is_assumed` takes the names of a machine and of a state."""
        self._stored = CallHistory(recording.top.id, identities.of)
        self._replayed = CallHistory(recording.top.id, identities.of)
        self._owed: list[Change] = []
        """Calls that were left out before a result was given, and that may yet be made."""
        for run in recording.runs.values():
            for record in run.records:
                self._stored.read(record)
                if record.seq <= run.copied:
                    self._replayed.read(record)
            for call in self._stored.calls[run.id].values():
                if call.began > run.copied and is_assumed(run.head.machine, call.state):
                    call.may_have_effects = False

    def read(self, record: Record) -> None:
        """Take a record of the replay."""
        self._replayed.read(record)

    def note_fake(self, run: str, key: str) -> None:
        self._replayed.calls[run][key].is_faked = True

    def skip_inner_calls(self, stored: StoredCall) -> None:
        """A tool that takes `run` is not run, so the calls that it made are not to be missed."""
        for call in self._stored.calls[stored.first.run].values():
            if stored.result and stored.first.seq < call.began < call.ended < stored.result.seq:
                call.may_have_effects &= call.is_the_models

    def is_the_models(self, run: str, key: str) -> bool:
        return self._replayed.calls[run][key].is_the_models

    def changes(self, request: Record, stored: Record, *, has_fake: bool) -> list[Change]:
        """What speaks against answering a request of the replay with the result of a stored request."""
        call = self._replayed.calls[request.run][request.data["call"]]
        then, now = _Tally(self._stored, stored), _Tally(self._replayed, request)
        found = [
            Change(call, "left out", other, times, _may_swap(other, then.call))
            for other, times in then.beyond(now)
        ]
        for other, times in now.beyond(then):
            is_early = not other.is_faked and then.ever[other.identity] >= times
            found.append(Change(call, "added", other, times, is_early and _may_swap(other, call)))
        return [change for change in found if _matters(change, has_fake)]

    def owe(self, changes: list[Change]) -> None:
        """A result was given in spite of these, since they may be only a matter of order."""
        self._owed += [change for change in changes if change.how == "left out"]

    def unfounded(self) -> Change | None:
        """At the end: the first result that was given ahead of a call which was then never made."""
        for change in self._owed:
            calls = self._replayed.beside(change.call.run, change.call.began)
            if sum(call.identity == change.other.identity for call, _ in calls) < change.times:
                return change
        return None

    def effects(self) -> tuple[Counter[str], Counter[str]]:
        """The calls that are not repeatable and succeeded: the stored runs', and the replay's."""
        then, now = (
            Counter(c.identity for c in calls if c.has_succeeded and c.may_have_effects and not c.repeatable)
            for calls in (self._stored, self._replayed)
        )
        return then, now


class _Tally:
    """Counts the other calls of a family by identity, as they stood at one request."""

    def __init__(self, history: CallHistory, request: Record) -> None:
        self.call = history.calls[request.run][request.data["call"]]
        self.ever, self._begun, self._done = Counter[str](), Counter[str](), Counter[str]()
        self._latest: dict[str, MadeCall] = {}
        for call, when in history.beside(request.run, request.seq):
            if call.identity == self.call.identity:
                continue
            self.ever[call.identity] += 1
            self._begun[call.identity] += when != "after"
            if when == "before" and call.may_have_effects:
                self._done[call.identity] += 1
                self._latest[call.identity] = call

    def beyond(self, other: "_Tally") -> Iterator[tuple[MadeCall, int]]:
        """The calls that had ended here, more often than they had begun there, and how often."""
        return ((self._latest[identity], self._done[identity]) for identity in self._done - other._begun)


def _may_swap(one: MadeCall, other: MadeCall) -> bool:
    """Calls of one visit may run side by side, and two calls of a kind may be two reads."""
    return _share_a_visit(one, other) or (
        one.is_the_models == other.is_the_models and one.repeatable == other.repeatable
    )


def _share_a_visit(one: MadeCall, other: MadeCall) -> bool:
    return (one.run, one.visit) == (other.run, other.visit)


def _matters(change: Change, has_fake: bool) -> bool:
    call, other = change.call, change.other
    if not other.repeatable:
        return True
    if other.state.endswith(".verify"):  # it only looks, and follows a crash that the replay may not have
        return False
    if not call.is_the_models:
        return True
    is_another_read = other.name == call.name and (not other.is_faked or _share_a_visit(other, call))
    return has_fake and not is_another_read
