"""A playback in which the model is really asked. The run may go its own way, so nothing is held to a stored step."""

import functools
import math
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from itertools import zip_longest
from typing import Any

import trio

from stateward.engine.core.builtin import holds
from stateward.engine.core.errors import Failure
from stateward.engine.core.events import Event, Failed
from stateward.engine.core.machine import Machine
from stateward.engine.core.records import Record
from stateward.engine.core.run_state import RunState
from stateward.engine.core.vocabulary import ToolCallRequested
from stateward.engine.correction.events import Chosen, Health, Observed
from stateward.engine.correction.switching import Switch
from stateward.engine.hooks.hook import Hook
from stateward.engine.hooks.injection import InjectHeaders
from stateward.engine.loop import threads
from stateward.engine.runtime.backend import within
from stateward.engine.testing.evaluation import answers, shared_state
from stateward.engine.testing.evaluation.comparing import Allowance, difference
from stateward.engine.testing.evaluation.evaluators import ReplayTracing
from stateward.engine.testing.evaluation.evidence import Change, Evidence
from stateward.engine.testing.evaluation.gates import Gates
from stateward.engine.testing.evaluation.live_events import send_events
from stateward.engine.testing.evaluation.live_tools import Identities, StoredTools, Try, is_unfinished
from stateward.engine.testing.evaluation.playback import NEEDS_ASYNCIO, Playback, Subject, needs_asyncio
from stateward.engine.testing.evaluation.played import OpenCall, PlayedContext, PlayedInterpreter, Work, hang
from stateward.engine.testing.evaluation.recording import (
    Recording,
    StoredCall,
    StoredRun,
    Unreplayable,
    Visit,
    is_own_result,
    is_sent,
)
from stateward.engine.testing.evaluation.results import Divergence

Fakes = Mapping[str, Callable[..., Any]]

_LONGEST_PAUSE = 60.0
"""The most real seconds to wait when a provider asks for a pause."""


class LivePlayback(Playback):
    """Sends each stored event once the runs are at rest, and answers tools by their names and arguments.

    `divergence` is set if it could not go on. Otherwise `live_verdicts.py` says how it did.
    """

    def __init__(
        self, subject: Subject, recording: Recording, is_stopped: Callable[[], bool], fakes: Fakes
    ) -> None:
        super().__init__(subject, recording, is_stopped)
        self._fakes = fakes
        self.identities = Identities(recording)
        self._tools = StoredTools(recording, self.identities)
        self.evidence = Evidence(recording, self.identities, self._is_assumed_by_name)
        self.counterparts: dict[str, StoredRun | None] = {
            run.id: run for run in recording.runs.values() if run.copied or run is recording.top
        }
        """By the id of each run of the replay: the stored run that it stands for, if any."""
        self.unsent: dict[str, deque[Record]] = {}
        """By stored run: the outside events that are still to be sent."""
        self._assumed = defaultdict[str, deque[tuple[StoredRun, Record]]](deque)
        """By state: the stored results, for the states that are not run."""
        self._visits = defaultdict[tuple[str, str, int], deque[tuple[Visit, Record]]](deque)
        """Stored visits with their results: by run, state and, for a switch, the number of strategies tried."""
        self._observed: dict[str, list[Health]] = {}
        """By run: what `observe` gave in the stored visit that its present one stands for."""
        self._refused: dict[str, list[tuple[Visit, StoredCall]]] = {}
        """By run: the calls of that visit which failed with no request, as those do that a breaker refuses."""
        self._gates = Gates(recording, self.identities.of)
        self.faked: set[str] = set()
        """The tools whose fakes were called."""
        self.went_elsewhere = ""
        """In words: the first event that found its run in another state than it found the stored run."""
        self.is_complete = False
        for run in recording.runs.values():
            self._read(run)

    def new_interpreter(self, machine: Machine, run_state: RunState) -> PlayedInterpreter:
        return PlayedInterpreter(self, machine, run_state)

    def plays(self, hook: Hook) -> bool:
        return isinstance(hook, InjectHeaders | ReplayTracing) or super().plays(hook)

    def wrote(self, interpreter: Any, record: Record) -> None:
        super().wrote(interpreter, record)
        if record.target is not None:
            self.identities.add_key(record)
        if not self.is_over:
            self.evidence.read(record)
        if record.kind == "start" and record.run not in self.counterparts:
            self.counterparts[record.run] = self._counterpart(interpreter.machine, record)
        elif holds(record, Failed) and needs_asyncio(record.data):
            self.give_up(Unreplayable(NEEDS_ASYNCIO))

    def health(self, run: PlayedContext, found: Health) -> Health:
        stored = self._observed.get(run.id, [])
        for index, each in enumerate(stored):
            if (each.dependency, each.within) == (found.dependency, found.within):
                return stored.pop(index)
        return found

    async def direct(self) -> None:
        for run in self.recording.runs.values():
            for read in (record.data for record in reversed(run.records) if record.type == "MemoryRead"):
                for key, value in zip(read["keys"], read["values"], strict=True):
                    await self.services.memory.write(read["namespace"], key, value)
        self.in_background(functools.partial(send_events, self))
        await self.turns.conduct(lambda: self.is_over, lambda: self.is_complete, self.recording.ended)

    async def around(self, call: OpenCall, proceed: Work) -> Any:
        run = call.run
        if call.point in ("state", "output") and self.is_assumed(run.host.interpreter.machine, run.node):
            return call.input if call.point == "output" else await self._stored_result(run)
        if call.point == "state":
            return await self._activity(call, proceed)
        return await self._tools.through_hooks(call, proceed)

    async def within(self, call: OpenCall, proceed: Work) -> Any:
        """A call that an open breaker refused is refused again."""
        refused = self._refused.get(call.run.id, [])
        for index, (visit, stored) in enumerate(refused):
            if stored.point == call.point and stored.was_refused_by_breaker(call.dependency):
                del refused[index]
                raise answers.error_of(stored.first, visit.failure_of(stored.key, stored.first.seq), call)
        return await proceed()

    async def answer(self, call: OpenCall, really: Work) -> Any:
        if call.tool is None:
            return await _ask(really)
        asked = call.run.work.calls.get(call.key)
        identity = self._tools.identity_of_paused(call)
        if isinstance(asked, ToolCallRequested):
            identity = self.identities.of(call.name, asked.arguments, call.run.key)
            records, counterpart = self.records[call.run.id], self.counterparts.get(call.run.id)
            if problem := self._gates.objection(asked, identity, records, counterpart):
                self.stop("call", problem)
                await hang()
        if call.tool._machine is not None:
            return await really()  # which only makes the sub-agent's first event
        call.stored, call.given = None, []
        if self.is_over:
            await hang()
        fake, is_first_part = self._fakes.get(call.name), isinstance(asked, ToolCallRequested)
        offers = self._tools.offers(
            identity, self.counterparts.get(call.run.id), repeatable=call.tool.repeatable
        )
        found, changes = self._choose(call, offers) if is_first_part else (next(iter(offers), None), [])
        if fake is not None and (found is None or changes or is_unfinished(*found)):
            self.faked.add(call.name)
            self.evidence.note_fake(call.run.id, call.key)
            return await threads.call(fake, **call.input)
        what = identity[:300] if is_first_part else call.name
        if found is None:
            again = " again" * self._tools.has(identity)
            problem = (
                f"It called {what}{again}, which the stored run did not, and there is no fake for {call.name}"
            )
            self.stop("call", problem)
        elif firm := [change for change in changes if not change.may_be_order]:
            self.stop("call", str(firm[-1]))
        elif is_unfinished(*found):
            self.give_up(Unreplayable(f"its call of {what} never finished. Give a fake for {call.name}."))
        else:
            self.evidence.owe(changes)
            if call.tool._parameters.takes_run:
                self.evidence.skip_inner_calls(found[1])
            return await self._tools.give(call, *found)
        return await hang()

    def _choose(self, call: OpenCall, offers: list[Try]) -> tuple[Try | None, list[Change]]:
        """The stored try for a call, and how the calls before the two differ.

        A model may skip one of several alike calls. The machine's own code gets their results in order.
        """
        if not offers:
            return None, []
        requests = (
            record for record in reversed(self.records[call.run.id]) if holds(record, ToolCallRequested)
        )
        request = next(record for record in requests if record.data["call"] == call.key)
        judged = []
        for offer in offers if self.evidence.is_the_models(call.run.id, call.key) else offers[:1]:
            changes = self.evidence.changes(request, offer[1].first, has_fake=call.name in self._fakes)
            if not changes:
                return offer, []
            judged.append((offer, changes))
        return min(judged, key=lambda each: not all(change.may_be_order for change in each[1]))

    def _is_assumed_by_name(self, machine: str, state: str) -> bool:
        found = self.services.machines.get(machine)
        node = found._table.nodes.get(found._table.name_now(state)) if found else None
        return found is not None and node is not None and self.is_assumed(found, node)

    def note(self, run: PlayedContext, event: Event, cause: int | None) -> Record | None:
        return run.write_note(event, cause)

    async def send(self, run: PlayedContext, to: str, event: Event, really: Work) -> None:
        if within(to, run.root) is not None:
            await really()

    async def _activity(self, call: OpenCall, proceed: Work) -> Any:
        """It finds what other runs had left for the stored one, and a switch that learns draws as that did."""
        run = call.run
        stored, self._observed[run.id], self._refused[run.id] = self.counterparts.get(run.id), [], []
        tried = run.attempt - 1 if isinstance(run.node.state, Switch) else 0
        if stored is None or not (visits := self._visits[stored.id, run.state, tried]):
            return await proceed()
        visit, end = visits.popleft()
        if call.dependency and not visit.calls and holds(end, Failed) and end.data["code"] == "breaker_open":
            return self.event_of(stored, end)
        self._refused[run.id] = [
            (visit, each) for each in visit.calls if each.has_failed and not each.request
        ]
        self._observed[run.id] = [
            Observed.model_validate_json(n.payload).health for n in visit.notes("Observed")
        ]
        shared_state.restore(run, visit.notes("Tuned"), end)
        return shared_state.as_stored(await proceed(), lambda: self.event_of(stored, end), end)

    def _read(self, run: StoredRun) -> None:
        for visit in run.visits.values():
            for record in visit.records:
                if record.seq > run.copied and record.kind not in ("note", "late") and is_own_result(record):
                    self._assumed[visit.entry.target or ""].append((run, record))
                    tried = len(record.data["tried"]) if holds(record, Chosen) else 0
                    if holds(record, Failed) and record.data["code"] == "no_strategy":
                        tried = record.data["attempt"] - 1
                    self._visits[run.id, visit.entry.target or "", tried].append((visit, record))
        from_outside = (cue for cue in run.cues() if cue.detail.get("sent_by") not in self.recording.runs)
        self.unsent[run.id] = deque(cue for cue in from_outside if is_sent(cue) and cue.kind != "late")

    async def _stored_result(self, run: PlayedContext) -> Event:
        if not (results := self._assumed[run.state]):
            self.stop("path", f"It entered {run.state!r}, of which there is no stored result left")
            await hang()
        return self.event_of(*results.popleft())

    def _counterpart(self, machine: Machine, start: Record) -> StoredRun | None:
        """The first stored child, at any depth, that began with the same event and stands for no other."""
        taken = set(self.counterparts.values())
        for run in self.recording.runs.values():
            if run not in taken and run.head.machine == machine.name:
                stored, new = run.records[0].data, start.data
                # A call's place in the model's reply is no part of the call.
                if start.type in ("ApprovalRequested", "CallRequested"):
                    new["index"] = stored.get("index")
                if difference(run.records[0], start, Allowance(), stored, new) is None:
                    return run
        return None

    def stop(self, kind: Any, summary: str) -> None:
        """End the replay, since it cannot go on."""
        self.diverge(self.divergence_of(kind, summary))

    def divergence_of(self, kind: Any, summary: str) -> Divergence:
        """A difference, placed where the top run's path first differs, or else at its last step."""
        top, table = self.recording.top, self.subject.machine._table
        moves = [record for record in top.steps if record.target is not None]
        ours = [record for record in self.records[top.id] if record.target is not None]
        entry, stored, new = moves[0], None, None
        for stored, new in zip_longest(moves[1:], ours[1:]):
            if stored is None or new is None or table.name_now(stored.target or "") != new.target:
                break
            entry, stored, new = stored, None, None
        then = (stored.row, stored.target) if stored else (None, None)
        now = (new.row, new.target) if new else (None, None)
        return Divergence(
            kind, summary, top.id, top.head.machine, (stored or entry).seq, entry.target or "", *then, *now
        )


async def _ask(really: Work) -> Any:
    """Time passes at its real rate meanwhile. A backoff takes none, so a provider's pause is made here."""
    with threads.real_time(math.inf):
        try:
            return await really()
        except Failure as failure:
            await trio.sleep(min(failure.retry_after or 0, _LONGEST_PAUSE))
            raise
