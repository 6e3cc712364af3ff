"""A strict client of `Archive.stream`."""

import contextlib
from dataclasses import dataclass, field

from stateward.engine import updates as u


@dataclass
class View:
    """What a front end would show. It refuses an update that is out of place, lost or doubled."""

    said: list = field(default_factory=list)
    """Queries and turns' ends, in order."""
    states: list = field(default_factory=list)
    held: dict = field(default_factory=dict)
    texts: dict = field(default_factory=dict)
    calls: dict = field(default_factory=dict)
    results: dict = field(default_factory=dict)
    waits: dict = field(default_factory=dict)
    settled: dict = field(default_factory=dict)
    step: str | None = None
    in_turn: bool = False
    rest: u.Rested | None = None

    def add(self, update):
        update, self.rest = update.model_copy(update={"cursor": ""}), None
        match update:
            case u.TurnStarted():
                assert not self.in_turn
                self.in_turn = True
            case u.TurnEnded():
                assert self.in_turn and self.step is None and self.calls.keys() == self.results.keys()
                self.in_turn = False
                self.said.append(update)
            case u.QueryHeld():
                assert update.id not in self.held
                self.held[update.id] = update.text
            case u.UserMessage():
                assert self.in_turn and self.held.pop(update.id, update.text) == update.text
                self.said.append(update)
            case u.StateEntered():
                self.states.append(update.state)
            case u.StepStarted():
                assert self.in_turn and self.step is None and update.message not in self.texts
                self.step, self.texts[update.message] = update.message, ""
            case u.TextAdded():
                assert update.message == self.step and update.text
                self.texts[self.step] += update.text
            case u.TextRetracted():
                assert update.message == self.step and self.texts[self.step]
                self.texts[self.step] = ""
            case u.StepEnded():
                assert update.message == self.step
                self.step = None
            case u.ToolCalled():
                assert update.id not in self.calls and update.message in self.texts
                assert update.parent in self.open_calls if update.parent else update.message == self.step
                self.calls[update.id] = update
            case u.ToolReturned():
                assert update.id in self.open_calls and update.call_id == self.calls[update.id].call_id
                assert not [wait for wait in self.open_waits if wait.call == update.id]
                self.results[update.id] = update
            case u.WaitStarted():
                assert update.id not in self.waits and update.call in (None, *self.open_calls)
                self.waits[update.id] = update
            case u.WaitEnded():
                assert update.id in self.waits and update.id not in self.settled
                self.settled[update.id] = update.outcome
            case u.Rested():
                assert sorted(w.id for w in update.waits) == sorted(w.id for w in self.open_waits)
                assert self.step is None and (update.outcome == "waiting" or not self.in_turn)
                self.rest = update

    @property
    def open_calls(self):
        return self.calls.keys() - self.results.keys()

    @property
    def open_waits(self):
        return [wait for id, wait in self.waits.items() if id not in self.settled]

    @property
    def outcomes(self):
        return [(each.outcome, each.reason) for each in self.said if isinstance(each, u.TurnEnded)]

    @property
    def statuses(self):
        return [(call.name, self.results[id].status) for id, call in self.calls.items() if id in self.results]


def folded(updates):
    view = View()
    for update in updates:
        view.add(update)
    return view


async def read(archive, id="chat", *, after=None, until="rest"):
    return [update async for update in archive.stream(id, after=after, until=until)]


async def read_one_at_a_time(archive, into, id="chat", until="ended"):
    """Reconnect after every update but a `Rested`, which each new reading would give again."""
    while True:
        after = into[-1].cursor if into else None
        async with contextlib.aclosing(archive.stream(id, after=after, until=until)) as updates:
            async for update in updates:
                into.append(update)
                if not isinstance(update, u.Rested):
                    break
            else:
                return


def as_json(updates):
    return "\n".join(update.model_dump_json() for update in updates)


def live_text(updates):
    """The pieces of text, with None where it was taken back."""
    return [
        getattr(each, "text", None) for each in updates if isinstance(each, u.TextAdded | u.TextRetracted)
    ]
