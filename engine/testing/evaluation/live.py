"""A playback in which the model is really asked. The run may go its own way, so nothing is held to a stored step."""

import functools
import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping
from itertools import zip_longest
from typing import Any

import trio

from stateward.diagrams.exchanges import canonical
from stateward.engine.core.builtin import holds
from stateward.engine.core.errors import EventRefused, Failure
from stateward.engine.core.events import Event, Failed
from stateward.engine.core.keys import derive_key, key_seed
from stateward.engine.core.machine import Machine
from stateward.engine.core.records import Record
from stateward.engine.core.run_state import RunState
from stateward.engine.core.vocabulary import (
    Approve,
    Reject,
    Respond,
    ToolCallRequested,
    ToolCallSucceeded,
)
from stateward.engine.correction.events import Chosen, Health, Observed
from stateward.engine.correction.switching import Switch
from stateward.engine.hooks.hook import Hook
from stateward.engine.hooks.injection import InjectHeaders
from stateward.engine.journal.store import Query
from stateward.engine.loop import threads
from stateward.engine.runtime.activity.tools import Recorded
from stateward.engine.runtime.backend import Mode, within
from stateward.engine.testing.evaluation import answers, shared_state
from stateward.engine.testing.evaluation.comparing import Allowance, difference
from stateward.engine.testing.evaluation.evaluators import ReplayTracing
from stateward.engine.testing.evaluation.gates import Gates
from stateward.engine.testing.evaluation.recording import (
    Recording,
    StoredCall,
    StoredRun,
    Unreplayable,
    Visit,
    is_own_result,
    is_sent,
    is_timer,
)
from stateward.engine.testing.evaluation.results import Divergence
from stateward.engine.testing.evaluation.sandbox import (
    NEEDS_ASYNCIO,
    OpenCall,
    Playback,
    PlayedContext,
    PlayedInterpreter,
    Subject,
    Work,
    hang,
    needs_asyncio,
)
from stateward.engine.testing.evaluation.setbacks import worse_turn

Fakes = Mapping[str, Callable[..., Any]]

_ANSWERS = (Approve.__tag__, Reject.__tag__, Respond.__tag__)
_SLACK = 1e-3
_LONGEST_TURN = 7 * 86_400.0
_LONGEST_PAUSE = 60.0
"""The most real seconds to wait when a provider asks for a pause."""


class LivePlayback(Playback):
    """Sends each stored event once the runs are at rest, and answers tools by their names and arguments.

    `divergence` is set if it could not go on. Otherwise `setback` says whether it did worse than the stored run,
    and `shortfall` whether it did the same.
    """

    def __init__(
        self, subject: Subject, recording: Recording, is_stopped: Callable[[], bool], fakes: Fakes
    ) -> None:
        super().__init__(subject, recording, is_stopped)
        self._fakes = fakes
        self._stored_keys = {
            derive_key(key_seed(subject.machine.name, run.id, seq))
            for run in recording.runs.values()
            for seq in run.visits
        }
        self._tries = defaultdict[str, deque[tuple[Visit, StoredCall]]](deque)
        """The unused results of tools, by `_identity`, and those of a paused call's later parts by its stored key."""
        self._last_tries: dict[str, tuple[Visit, StoredCall]] = {}
        self._paused: dict[str, str] = {}
        self._used: dict[OpenCall, Visit] = {}
        self._counterparts: dict[str, StoredRun | None] = {
            run.id: run for run in recording.runs.values() if run.copied or run is recording.top
        }
        self._unsent: dict[str, deque[Record]] = {}
        self._assumed = defaultdict[str, deque[tuple[StoredRun, Record]]](deque)
        self._visits = defaultdict[tuple[str, str, int], deque[tuple[Visit, Record]]](deque)
        """Stored visits with their results: by run, state and, for a switch, the number of strategies tried."""
        self._observed: dict[str, list[Health]] = {}
        """By run: what `observe` gave in the stored visit that its present one stands for."""
        self._refused: dict[str, list[tuple[Visit, StoredCall]]] = {}
        """By run: the calls of that visit which failed with no request, as those do that a breaker refuses."""
        self._gates = Gates(recording, self._identity)
        self.faked: set[str] = set()
        """The tools whose fakes were called."""
        self._went_elsewhere = ""
        self._is_complete = False
        for run in recording.runs.values():
            self._read(run)

    def setback(self) -> Divergence | None:
        """How some turn went worse than the stored run's, which no test of the user's can excuse."""
        stored = {id: run.records for id, run in self.recording.runs.items()}
        problem = worse_turn(self.subject.machine._table, self.recording.top.id, stored, self.records)
        return self._divergence("path", problem) if problem else None

    def unreached(self) -> tuple[str, ...]:
        """The stored answers of people that were not given, since the replay never asked."""
        found = []
        for id, cues in self._unsent.items():
            first = self.recording.runs[id].records[0]
            about = repr(id)
            if first.type == "ApprovalRequested":
                about = self._identity(first.data["name"], first.data["arguments"])
            elif first.type == "CallRequested":
                about = first.data["call"]["name"]
            found += [f"{cue.type} of {about[:300]}" for cue in cues if cue.type in _ANSWERS]
        return tuple(found)

    def shortfall(self) -> Divergence | None:
        """How it ended otherwise than the stored run, or what it did that cannot be repeated and the other did not."""
        then, now = self.recording.top.head, self.family()[0][0]
        state = self.subject.machine._table.name_now(then.state)
        problem = self._went_elsewhere
        if not problem and then.status != "running" and (state, then.degraded) != (now.state, now.degraded):
            problem = (
                f"It ended in {now.state!r}{', degraded' * now.degraded}, and the stored run in {state!r}"
            )
            problem += ", degraded" * then.degraded
        if problem:
            failures = [r for r in self.records[now.id] if holds(r, Failed)]
            why = f". Its last failure: {failures[-1].data['message'][:300]}" if failures else ""
            return self._divergence("path", problem + why)
        stored = self._effects([run.records for run in self.recording.runs.values()])
        made = self._effects(list(self.records.values()))
        for words, extra in (("It did not call", stored - made), ("Only the replay called", made - stored)):
            if extra:
                return self._divergence("call", f"{words} {next(iter(extra))[:300]}")
        return None

    def new_interpreter(self, machine: Machine, run_state: RunState) -> PlayedInterpreter:
        return PlayedInterpreter(self, machine, run_state)

    def plays(self, hook: Hook) -> bool:
        return isinstance(hook, InjectHeaders | ReplayTracing) or super().plays(hook)

    def wrote(self, interpreter: Any, record: Record) -> None:
        super().wrote(interpreter, record)
        if record.kind == "start" and record.run not in self._counterparts:
            self._counterparts[record.run] = self._counterpart(interpreter.machine, record)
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
        self.in_background(self._send_events)
        await self.turns.conduct(lambda: self.is_over, lambda: self._is_complete, self.recording.ended)

    async def around(self, call: OpenCall, proceed: Work) -> Any:
        run = call.run
        if call.point in ("state", "output") and self.is_assumed(run.host.interpreter.machine, run.node):
            return call.input if call.point == "output" else await self._stored_result(run)
        if call.point == "state":
            return await self._activity(call, proceed)
        try:
            result = await proceed()
        finally:
            visit = self._used.pop(call, None)
        if visit is None or call.stored is None or call.stored.result is None or not call.given:
            return result
        if result is not call.given[0] and not visit.hooks_that("changed", call.stored.key, "the result"):
            return result
        event = ToolCallSucceeded.model_validate_json(call.stored.result.payload)
        return Recorded(event.model_copy(update={"call": call.key}))

    async def within(self, call: OpenCall, proceed: Work) -> Any:
        """A call that an open breaker refused is refused again."""
        refused = self._refused.get(call.run.id, [])
        for index, (visit, stored) in enumerate(refused):
            if stored.point == call.point and stored.asked["message"].startswith(
                f"{call.dependency} is paused"
            ):
                del refused[index]
                raise answers.error_of(stored.first, visit.failure_of(stored.key, stored.first.seq), call)
        return await proceed()

    async def answer(self, call: OpenCall, really: Work) -> Any:
        if call.tool is None:
            return await _ask(really)
        asked = call.run.work.calls.get(call.key)
        identity = self._paused.get(call.key, "")
        if isinstance(asked, ToolCallRequested):
            identity = self._identity(call.name, asked.arguments, {call.run.key})
            records, counterpart = self.records[call.run.id], self._counterparts.get(call.run.id)
            if problem := self._gates.objection(asked, identity, records, counterpart):
                self.part(self._divergence("call", problem))
                await hang()
        if call.tool._machine is not None:
            return await really()  # which only makes the sub-agent's first event
        found = self._tries[identity].popleft() if self._tries[identity] else None
        if found is None and call.tool.repeatable:
            found = self._last_tries.get(identity)
        call.stored, call.given = None, []
        if found is not None:
            self._last_tries[identity] = found
            return self._as_recorded(call, *found)
        if (fake := self._fakes.get(call.name)) is not None:
            self.faked.add(call.name)
            return await threads.call(fake, **call.input)
        again = " again" if identity in self._last_tries else ""
        what = identity if isinstance(asked, ToolCallRequested) else call.name
        problem = f"It called {what[:300]}{again}, which the stored run did not, and there is no fake for {call.name}"
        self.part(self._divergence("call", problem))
        return await hang()

    def note(self, run: PlayedContext, event: Event, cause: int | None) -> Record | None:
        return run.write_note(event, cause)

    async def send(self, run: PlayedContext, to: str, event: Event, really: Work) -> None:
        if within(to, run.root) is not None:
            await really()

    async def _activity(self, call: OpenCall, proceed: Work) -> Any:
        """It finds what other runs had left for the stored one, and a switch that learns draws as that did."""
        run = call.run
        stored, self._observed[run.id], self._refused[run.id] = self._counterparts.get(run.id), [], []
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
            for call in visit.calls:
                if call.point == "tool" and call.request is not None and call.result is not None:
                    is_first_part = "arguments" in call.asked
                    name = (
                        self._identity(call.asked["name"], call.asked["arguments"])
                        if is_first_part
                        else call.key
                    )
                    self._tries[name].append((visit, call))
            for record in visit.records:
                if record.seq > run.copied and record.kind not in ("note", "late") and is_own_result(record):
                    self._assumed[visit.entry.target or ""].append((run, record))
                    tried = len(record.data["tried"]) if holds(record, Chosen) else 0
                    if holds(record, Failed) and record.data["code"] == "no_strategy":
                        tried = record.data["attempt"] - 1
                    self._visits[run.id, visit.entry.target or "", tried].append((visit, record))
        from_outside = (cue for cue in run.cues() if cue.detail.get("sent_by") not in self.recording.runs)
        self._unsent[run.id] = deque(cue for cue in from_outside if is_sent(cue) and cue.kind != "late")

    def _identity(self, name: str, arguments: dict[str, Any], keys: set[str] | None = None) -> str:
        """An idempotency key among the arguments is left out, since it changes with the length of the run."""
        keys = self._stored_keys | (keys or set())
        shown = {
            k: "<key>" if isinstance(value, str) and value in keys else value
            for k, value in arguments.items()
        }
        return f"{name} {canonical(shown)}"

    def _effects(self, family: list[list[Record]]) -> Counter[str]:
        """The calls that are not repeatable and succeeded. A sub-agent's own calls stand for it."""
        self._stored_keys |= {
            derive_key(key_seed(self.subject.machine.name, r.run, r.seq))
            for run in family
            for r in run
            if r.target
        }
        requests, effects = dict[str, str](), Counter[str]()
        for record in (record for records in family for record in records):
            if holds(record, ToolCallRequested) and not (call := record.data)["repeatable"]:
                requests[call["call"]] = self._identity(call["name"], call["arguments"])
            elif record.type == "ToolCallPaused" and record.data["question"] is None:
                requests.pop(record.data["call"], None)
            elif holds(record, ToolCallSucceeded) and record.data["call"] in requests:
                effects[requests.pop(record.data["call"])] += 1
        return effects

    def _as_recorded(self, call: OpenCall, visit: Visit, stored: StoredCall) -> Any:
        assert stored.result is not None and call.tool is not None
        if stored.has_failed:
            raise answers.error_of(stored.result, visit.failure_of(stored.key, stored.result.seq), call)
        value = answers.value_of(stored.result, call.tool)
        if stored.result.type == "ToolCallPaused":
            self._paused[call.key] = stored.key
        else:
            call.stored, call.given, self._used[call] = stored, [value], visit
        return value

    async def _stored_result(self, run: PlayedContext) -> Event:
        if not (results := self._assumed[run.state]):
            self.part(
                self._divergence("path", f"It entered {run.state!r}, of which there is no stored result left")
            )
            await hang()
        return self.event_of(*results.popleft())

    def _counterpart(self, machine: Machine, start: Record) -> StoredRun | None:
        """The first stored child, at any depth, that began with the same event and stands for no other."""
        taken = set(self._counterparts.values())
        for run in self.recording.runs.values():
            if run not in taken and run.head.machine == machine.name:
                stored, new = run.records[0].data, start.data
                if start.type in (
                    "ApprovalRequested",
                    "CallRequested",
                ):  # its place in the model's reply is no part of it
                    new["index"] = stored.get("index")
                if difference(run.records[0], start, Allowance(), stored, new) is None:
                    return run
        return None

    async def _send_events(self) -> None:
        delay, last = 0.0, self.recording.began
        timers = [cue.time for run in self.recording.runs.values() for cue in run.cues() if is_timer(cue)]
        while True:
            began = self.turns.now
            await self._come_to_rest()
            delay += self.turns.now - began  # the stored events come as much later as the work has taken
            unsent = [
                (cues[0], id)
                for id, run in self._counterparts.items()
                if run and (cues := self._unsent[run.id])
            ]
            cue, id = min(unsent, key=lambda each: (each[0].time, -each[1].count("/")), default=(None, ""))
            fired = [time for time in timers if last <= time <= (cue.time if cue else math.inf)]
            until = max(max(fired, default=-math.inf) + _SLACK, cue.time - _SLACK if cue else -math.inf)
            if await self._fire_timers(until + delay):
                continue
            if cue is None:
                self._is_complete = True
                return
            await self.turns.wait("", 0, cue.time + delay)
            self._unsent[cue.run].popleft()
            self._note_state(id, cue)
            last = cue.time
            self.in_background(functools.partial(self._send, id, cue))

    async def _come_to_rest(self) -> None:
        """Wait until no run is at work or backing off. Stop if one needs an answer that nobody gave."""
        await self.turns.wait("", 0, self.turns.now)
        step, began = 0.01, self.turns.now
        while any(map(self._is_at_work, self.backend.runners)):
            if self.turns.now > began + _LONGEST_TURN:
                self.part(self._divergence("path", "It was still at work after a week"))
            await self.turns.wait("", 0, self.turns.now + (step := step * 1.5))
        for head in self.store.heads(Query(status=("waiting",))):
            asks = {Approve.__tag__, Respond.__tag__}.intersection(head.takes)
            if asks and not head.awaits and self._counterparts.get(head.id) is None:
                first = self.records[head.id][0]
                problem = (
                    f"It waits for {min(asks)} of {first.payload[:300]}, which the stored run never asked for"
                )
                self.part(self._divergence("call", problem))

    def _is_at_work(self, id: str) -> bool:
        host = self.backend.host_of(id)
        node = host.interpreter.run_state.node if host else None
        return node is not None and (
            node.role == "retry" or (node.kind == "working" and bool(host and host.interpreter.has_work))
        )

    async def _fire_timers(self, until: float) -> bool:
        """Fire the next timers, if they are due by then."""
        waiting = self.store.heads(Query(status=("running", "waiting")))
        due = min((head.deadline for head in waiting if head.deadline is not None), default=math.inf)
        if due > until:
            return False
        await self.turns.wait("", 0, due + 2e-6)
        for head in waiting:
            if head.deadline == due and not self.backend.is_running_here(head.id):
                self.in_background(functools.partial(self.backend.run_until_idle, head.id, mode=Mode.WAIT))
        return True

    def _note_state(self, id: str, cue: Record) -> None:
        run_state = self._interpreters[id].run_state
        stored = run_state.table.nodes.get(run_state.table.name_now(cue.source or ""))
        if stored and stored.kind == "waiting" and stored.role != "retry" and stored.name != run_state.state:
            found = f"{cue.type} found it in {run_state.state!r}, and the stored run in {stored.name!r}"
            self._went_elsewhere = self._went_elsewhere or found
            if holds(cue, Approve) or holds(cue, Reject):  # it would decide something else than it did
                self.part(self._divergence("path", found))

    async def _send(self, id: str, cue: Record) -> None:
        event = self.event_of(self.recording.runs[cue.run], cue)
        if isinstance(event, Approve | Reject | Respond) and event.call == cue.run:
            event = event.model_copy(update={"call": id})
        try:
            await self.deliver(id, event, cue)
        except EventRefused as refusal:
            self.part(
                self._divergence("path", f"It refused the stored {cue.type}: {refusal}".removesuffix("."))
            )

    def _divergence(self, kind: Any, summary: str) -> Divergence:
        """Placed where the top run's path first differs, or else at its last step."""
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
