"""Putting another event in the place of one record. Anything that does not fit is an `EventRefused`."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

from stateward.engine.core.builtin import holds
from stateward.engine.core.codec import encode
from stateward.engine.core.errors import EventRefused
from stateward.engine.core.events import Event, Failed, Timeout
from stateward.engine.core.interpreter import Interpreter
from stateward.engine.core.joins import ChildEnded, Spawned
from stateward.engine.core.records import TAKEN, Record
from stateward.engine.core.refusals import refuse_if_internal
from stateward.engine.core.typed_text import TypedText
from stateward.engine.core.vocabulary import Approve, Reject, Respond, ToolCallRequested
from stateward.engine.runtime.activity.execute import due_hooks, hook_key
from stateward.engine.runtime.forks import calls, typed
from stateward.engine.runtime.forks.point import Point
from stateward.engine.runtime.forks.results import Results
from stateward.engine.runtime.services import Services

_MAX_SUGGESTED = 6


class Replacement:
    """Gives the point's replacement to an interpreter that has replayed the `records` before it."""

    def __init__(
        self, services: Services, interpreter: Interpreter, point: Point, records: list[Record], now: float
    ) -> None:
        self._services, self._interpreter, self._point, self._now = services, interpreter, point, now
        self._records, self._record = records, records[point.at - 1]
        self._where = f"record {point.at} of run {point.run!r}"
        self.kept: list[Record] = []
        """After `put`: the original's later records that the fork has too."""
        self.is_of_a_call = calls.is_result(self._record)
        if not (self.is_of_a_call or self._is_an_event(self._record)):
            raise EventRefused(
                f"{self._where} is {self._record.type}, which a fork cannot replace.{self._suggestion()}"
            )
        self._value: Any = point.replacement
        if isinstance(self._value, TypedText):
            self._value = typed.meant(self._value.text, self._record, interpreter.machine)
        if isinstance(self._value, type):
            raise EventRefused(f"the replacement is a class. Write {self._value.__name__}(...).")

    def start(self, *, is_child: bool) -> Record:
        """Replace the run's first record."""
        if is_child:
            raise EventRefused(
                f"{self._where} was given to it by its parent. Replace the parent's event that led to it."
            )
        # A fork of a child has no parent, and is still as deep in its recursion.
        sender = replace(self._point.by, ancestors=self._record.detail.get("ancestors"))
        self._interpreter.start(self._event(), self._now, sender)
        return self._marked()[0]

    def put(self) -> list[Record]:
        """Replace any later record, and return the new ones."""
        run_state = self._interpreter.run_state
        visit = run_state.entry_record
        if self.is_of_a_call:
            self._put_result()
        elif self._is_the_activitys():
            self._complete_activity()
        else:
            self._send()
        if run_state.entry_record is visit and self._interpreter.has_work and not run_state.ended:
            self._keep_results()
        return self._marked()

    def describe_call(self) -> dict[str, Any]:
        """For `AttemptState.replaced`: the call's key, and what its record cannot say of a failure."""
        described = {"key": self._record.data["call"]}
        if isinstance(self._value, Exception):
            failure = self._services.definitions.to_failed(self._value, "tool", "")
            described |= {"code": failure.code, "retry_after": failure.retry_after}
        return described

    def requests_undone(self) -> list[Record]:
        """The request of a call that is now said to have failed, so that the fork may make it again."""
        if not (self.is_of_a_call and isinstance(self._value, Exception)):
            return []
        request = calls.under_way(self._before).get(self._record.data["call"])
        return [request] if request else []

    def _calls_beside(self) -> list[Record]:
        """The original's later records of the calls that were under way at the point.

        In an assistant they are of all the calls of the model's reply, whichever began first, except those that a
        rule must judge again.
        """
        if self._record.target is not None:
            return []
        visit = list(takewhile(lambda record: record.target is None, self._records[self._point.at :]))
        results = {record.data["call"]: record for record in visit if calls.is_result(record)}
        if self.is_of_a_call:
            results.pop(self._record.data["call"], None)
        kept = [results.pop(key) for key in calls.under_way(self._before) if key in results]
        if self._interpreter.run_state.node.state._otherwise is not None:
            book = self._services.machine._table.rulebook
            for request in (record for record in visit if holds(record, ToolCallRequested)):
                if request.data["call"] in results and not (book and request.data["name"] in book.held):
                    kept += request, results.pop(request.data["call"])
        return kept

    @property
    def _before(self) -> Sequence[Record]:
        return self._records[: self._point.at - 1]

    def _marked(self) -> list[Record]:
        first, *rest = (record for record, _ in self._interpreter.take_unsaved())
        detail = {**first.detail, "replaces": self._point.at}
        # With a message's key, the fork does not get that message as well.
        key = self._record.key if "sent_by" in self._record.detail else first.key
        return [replace(first, actor=self._point.by.actor, key=key, detail=detail), *rest]

    def _put_result(self) -> None:
        interpreter, record = self._interpreter, self._record
        run_state, key = interpreter.run_state, record.data["call"]
        under_way = calls.under_way(self._before)
        request = under_way.pop(key, None)
        asked, most = calls.prompt_of(request, self._before), record.seq - run_state.entry_record.seq
        is_current = run_state.table.name_now(record.source or "") == run_state.state
        is_working = not run_state.ended and interpreter.has_work and run_state.node.kind == "working"
        if not (is_current and is_working) or calls.made_inside(request, asked, self._hook_keys(), most):
            raise EventRefused(
                f"no activity was waiting for the result in {self._where}, so replacing it would change nothing."
            )
        if outer := under_way.get(calls.made_inside(request, asked, under_way, most) or ""):
            results = (r.seq for r in self._records[record.seq :] if calls.is_result(r, outer.data["call"]))
            raise EventRefused(
                f"the call in {self._where} was made inside {outer.data['name']}, which would have to be called "
                f"again. Replace the result of that call: record {next(results, 'none yet')}."
            )
        results_of = Results(self._services, run_state, record, request, asked)
        try:
            result = results_of.event_for(self._value)
        except EventRefused as misfit:
            raise EventRefused(f"{self._where} cannot be replaced: {misfit}") from None
        interpreter.note(result, self._now, cause=request.seq if request else None)

    def _keep_results(self) -> None:
        """The activity is to run again, and must not repeat the calls that it had made beside the replaced record."""
        interpreter, requests = self._interpreter, calls.under_way(self._before)
        self.kept = self._calls_beside()
        for later in self.kept:
            event, request = (
                interpreter.run_state.table.registry.event_of(later),
                requests.get(later.data["call"]),
            )
            requests[later.data["call"]] = interpreter.note(
                event, self._now, cause=request.seq if request else None
            )

    def _hook_keys(self) -> list[str]:
        """The keys that the original gave to the state hooks of this visit."""
        visit = self._interpreter.run_state.entry_record.seq
        return [hook_key(self._point.run, visit, *due) for due in due_hooks(self._interpreter)]

    def _is_the_activitys(self) -> bool:
        interpreter, value = self._interpreter, self._value
        if not interpreter.has_work or interpreter.run_state.node.kind != "working":
            return False
        if isinstance(value, Exception | Failed) or self._record.origin == "activity":
            return True
        return self._record.origin == "engine" and interpreter.is_activity_result(self._event())

    def _complete_activity(self) -> None:
        interpreter, state = self._interpreter, self._interpreter.run_state.node.state
        if isinstance(self._value, Exception):
            facts: dict[str, Any] = {"repeatable": state._repeatable, "dependency": state._dependency}
            result: Event = interpreter.to_failed(self._value, "activity", state.name, **facts)
        else:
            result = self._event()
        interpreter.complete_activity(result, self._now)
        self._require_taken(result)

    def _send(self) -> None:
        interpreter, event = self._interpreter, self._event()
        refuse_if_internal(event)
        if isinstance(event, Approve | Reject | Respond) and event.call == self._point.run:
            event = event.model_copy(update={"call": interpreter.run_state.run})
        payload = encode(event, self._services.limits.payload)
        interpreter.dispatch_external(event, payload, self._now, self._point.by)
        self._require_taken(event)

    def _require_taken(self, event: Event) -> None:
        """The interpreter routes a misfit as a failure, which here goes to the caller instead."""
        (record, first), *rest = self._interpreter.unsaved
        if record.kind == "late" or type(first) is not type(event):
            failure = next(e for e in (*(e for _, e in rest), first) if isinstance(e, Failed))
            raise EventRefused(f"{self._where} cannot be replaced: {failure.message}")

    def _event(self) -> Event:
        if not isinstance(self._value, Event):
            raise EventRefused(
                f"{self._where} is the event {self._record.type}, so its replacement must be an event, not "
                f"{type(self._value).__name__}.{self._suggestion()}"
            )
        return self._value

    @staticmethod
    def _is_an_event(record: Record) -> bool:
        """Whether it is an outside event as it arrived, or what ended an activity or a wait."""
        if record.kind == "defer":
            return True
        is_join = record.type == "Joined" and "children" in record.data
        is_repeat = record.detail.keys() & {"held", "chosen", "end_of"}
        return record.kind in TAKEN and not (is_join or is_repeat or holds(record, Spawned))

    def _suggestion(self) -> str:
        """The records nearby that hold what this one repeats or leads to."""
        record, records = self._record, self._records
        if deferred := record.detail.get("held"):
            return f" It arrived in record {deferred}: replace that."
        if "end_of" in record.detail:
            return f" It is the end of run {record.data['child']['id']!r}. Replace a record of that run."
        if "chosen" in record.detail:
            return " It only passes an event on from a choice. Replace the record that entered the choice."
        start = next((r.seq for r in reversed(self._before) if r.target is not None), 0)
        end = next((r.seq for r in records[record.seq - 1 :] if r.target is not None), len(records))
        visit = records[start:end]
        if not any(map(calls.is_result, visit)):  # the state after an `Each` repeats its children's results
            start = next((r.seq for r in reversed(records[: max(start - 1, 0)]) if r.target is not None), 0)
        near = records[start:end]
        children = [r.data["child"]["id"] for r in near if holds(r, ChildEnded)]
        for child in children[:_MAX_SUGGESTED]:
            near += self._services.store.records(child, 1, 100)
        found = [
            f"fork({r.run!r}, at={r.seq}) for {calls.title(r)}"
            for r in near
            if r is not record
            and (calls.is_result(r) or (r.run != record.run and (r.origin == "outside" or holds(r, Timeout))))
        ]
        if not found:
            return (
                " It can replace a model's reply, a tool's result, an activity's result or an outside event."
            )
        return f" Use {', or '.join(found[:_MAX_SUGGESTED])}."
