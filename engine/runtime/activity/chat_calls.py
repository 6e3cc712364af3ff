"""The calls that the other runs of a chat have made, for a turn that must not repeat one unknowingly."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from pydantic import JsonValue

from stateward.engine.core import doubts, fanout
from stateward.engine.core.builtin import holds
from stateward.engine.core.child_ids import visit_of
from stateward.engine.core.events import Event, Forked, NotDone
from stateward.engine.core.joins import Child
from stateward.engine.core.log import Log
from stateward.engine.core.records import ENDED, Record
from stateward.engine.core.rules.ledger import NO_EFFECT
from stateward.engine.core.rules.rulebook import shares_chat
from stateward.engine.core.states import State
from stateward.engine.core.vocabulary import (
    CallRewritten,
    ToolCallFailed,
    ToolCallPaused,
    ToolCallRequested,
    ToolCallResumed,
    ToolCallSucceeded,
)
from stateward.engine.journal.store import Head, Query, not_found
from stateward.engine.runtime.activity.context import ActivityContext
from stateward.engine.runtime.activity.relatives import run_state_of, stopping_on_error
from stateward.engine.runtime.backend import ActivityHost

_CALL_EVENTS = (ToolCallRequested, ToolCallSucceeded, ToolCallFailed, ToolCallPaused, ToolCallResumed)
Progress = Literal["running", "paused", "done", "in doubt", "no effect"]


class ChatTop(NamedTuple):
    """The outermost run of a chat."""

    id: str
    log: Log
    children: list[str]
    """Those of the state that it is in."""


@dataclass(frozen=True)
class CallMade:
    """A call of a tool that is not repeatable."""

    name: str
    arguments: dict[str, JsonValue]
    asked: dict[str, JsonValue] | None
    """The arguments that the model gave, if hooks changed them."""
    began: float
    ended: float
    progress: Progress = "running"
    key: str = ""
    failure: str = ""
    """The message with which it failed, if it did."""
    kind: str = ""
    """The kind of that failure."""
    is_copied: bool = False
    """Whether this is a fork, and its original made the call."""


async def chat_top(run: ActivityContext) -> ChatTop | None:
    """None if the agent has no sub-agents, since the run's own conversation then has every call."""
    services, top, parent = run.host.services, run.run_state, run.parent
    if not services.machine._table.has_subagents:
        return None
    with stopping_on_error(run.host):
        while parent is not None:
            if (head := await services.io(run.store.head, parent)) is None:
                raise not_found(parent)
            if not shares_chat(services.definitions.machine_of(head)._table, top.table):
                break
            top, parent = await run_state_of(run.host, head), head.parent
    children = [f"{fanout.prefix(top)}{index}" for index in range(top.child_count or 0)]
    return ChatTop(top.run, top.log, children)


async def calls_in(run: ActivityContext, ids: Sequence[str]) -> list[CallMade]:
    """The calls of these runs and of all their descendants."""
    with stopping_on_error(run.host):
        return await run.host.services.io(
            lambda: list(_calls_below(run.host, filter(None, map(run.store.head, ids))))
        )


def _calls_below(host: ActivityHost, tops: Iterable[Head]) -> Iterator[CallMade]:
    heads, store = list(tops), host.services.store
    for head in heads:
        yield from _calls(store.read(head.id, 0, head.seq), head.status in ENDED)
        if host.services.definitions.machine_of(head)._table.descendants:
            heads += store.heads(Query(parent=head.id))


async def note_calls_in_doubt(run: ActivityContext, since: type[Event]) -> None:
    """Note each call in doubt that the run or its descendants have made since it last took such an event."""
    store, id = run.store, run.run_state.run

    def read() -> list[CallMade]:
        head = store.head(id)
        start = head and store.last(head, lambda r: r.target is not None and r.type == since.__tag__)
        if head is None or start is None:
            return []
        children = [child for child in store.heads(Query(parent=id)) if visit_of(child.id) > start.seq]
        return [*_calls(store.read(id, start.seq, head.seq), False), *_calls_below(run.host, children[::-1])]

    with stopping_on_error(run.host):
        calls = await run.host.services.io(read)
    for doubt in _new_doubts(run.run_state.log, calls):
        run.note(doubt)


async def note_doubts_of_children(host: ActivityHost, each: State[Any], children: Iterable[Child]) -> None:
    """Note each call in doubt that these children of the `Each`, which have ended, or their descendants made."""
    ids = [child.id for child in children if each._may_leave_doubts and each._may_leave_doubts(child)]
    if not ids:
        return
    services = host.services
    heads = (head for head in map(services.store.head, ids) if head and head.parent == host.id)
    with stopping_on_error(host):
        calls = await services.io(lambda: list(_calls_below(host, heads)))
    unsure = (call for call in calls if not call.kind or call.kind in doubts.UNSURE)
    for doubt in _new_doubts(host.interpreter.run_state.log, unsure):
        if not (host.closed or host.interpreter.run_state.ended):
            host.interpreter.note_any_size(doubt, services.now())


def _new_doubts(log: Log, calls: Iterable[CallMade]) -> list[doubts.CallLeftInDoubt]:
    noted = {each.key for each in doubts.own_doubts(log)}
    return [
        doubts.CallLeftInDoubt(
            key=call.key,
            name=call.name,
            arguments=call.arguments,
            why=call.failure or doubts.CUT_SHORT,
            run=log.run,
        )
        for call in calls
        if call.progress == "in doubt" and not call.is_copied and call.key not in noted
    ]


async def checked_calls(run: ActivityContext, name: str, is_same: Callable[[str], bool]) -> list[bool | None]:
    """Whether each listed call of this tool happened, or None if it is unchecked. `is_same` is given its arguments."""
    top = await chat_top(run)
    log = top.log if top else run.run_state.log
    happened = {each.key: each.happened for each in doubts.checks(log)}
    calls = (each for each in doubts.own_doubts(log) if each.name == name)
    return [happened.get(call.key) for call in calls if is_same(json.dumps(call.arguments))]


def calls_so_far(run: ActivityContext) -> list[CallMade]:
    """The calls of tools that this activity has made, before a crash too. Only what was requested is filled in."""
    keys, log = run.work.calls, run.run_state.log
    if not keys:
        return []
    asked = {each.call: each.arguments for each in log.all(CallRewritten)}
    requests = (each for each in log.all(ToolCallRequested) if each.call in keys)
    return [CallMade(each.name, each.arguments, asked.get(each.call), 0, 0) for each in requests]


def _calls(records: Iterable[Record], has_ended: bool) -> Iterable[CallMade]:
    calls: dict[str, CallMade] = {}
    asked: dict[str, dict[str, JsonValue]] = {}

    def change(old: Progress, new: Progress, time: float) -> None:
        for key, call in calls.items():
            if call.progress == old:
                calls[key] = replace(call, progress=new, ended=time)

    for record in records:
        kind = next((kind for kind in _CALL_EVENTS if holds(record, kind)), None)
        if kind is ToolCallRequested and not (data := record.data)["repeatable"]:
            key, time = data["call"], record.time
            calls[key] = CallMade(data["name"], data["arguments"], asked.get(key), time, time, key=key)
        elif holds(record, CallRewritten):
            asked[record.data["call"]] = record.data["arguments"]
        elif kind is not None and (call := calls.get(key := record.data["call"])):
            failure, how = (
                (record.data["message"], record.data["kind"]) if kind is ToolCallFailed else ("", "")
            )
            calls[key] = replace(
                call, progress=_progress(call, kind, record), ended=record.time, failure=failure, kind=how
            )
        elif holds(record, Forked):
            # A call that is paused may yet act in the fork.
            calls.update({k: replace(c, is_copied=c.progress != "paused") for k, c in calls.items()})
        elif holds(record, NotDone):
            change("in doubt", "no effect", record.time)
        elif record.target is not None or (has_ended and record.kind == "end"):
            change("running", "in doubt", record.time)  # the run has moved on without its result
    return calls.values()


def _progress(call: CallMade, kind: type, record: Record) -> Progress:
    if kind is not ToolCallFailed:
        return "done" if kind is ToolCallSucceeded else "paused" if kind is ToolCallPaused else "running"
    if call.progress != "running":  # no code of the tool's was cut short
        return call.progress
    return "no effect" if record.data["kind"] in NO_EFFECT else "in doubt"
