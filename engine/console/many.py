"""One action on the runs that an operator has selected."""

import dataclasses
import inspect
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

from stateward.engine.console import requests
from stateward.engine.console.protocols import AgentLike, Json, Operator
from stateward.engine.console.unread import must_be_read
from stateward.engine.core.events import Cancelled, Event
from stateward.engine.core.records import ENDED
from stateward.engine.core.vocabulary import Approve, UserQueryReceived
from stateward.engine.explorer.forms import event_from_form, form_for
from stateward.engine.journal.status import current
from stateward.engine.journal.store import Head, Store

_RESUME = "Carry on a held fork, an overdue timer, or work that was interrupted."
_APPROVE = "Let each call go ahead as it is."
_CANCEL = "End each run and its children, and stop their work."
_MOVED = "it has moved on since it was selected."


def choices(agent: AgentLike, runs: Sequence[requests.Seen], now: float) -> Json:
    """Each action that any of the runs takes, with the ids of those that take it, and why others are left out."""
    store, kinds = agent._store, _kinds(agent)
    heads = _unmoved(store, runs)
    unfinished = [head for head in heads if head.status not in ENDED and head.root == agent.machine.name]
    takers = defaultdict(list)
    for head in unfinished:
        for tag in head.takes:
            takers[tag].append(head)
    offered: list[Json] = []
    for tag, taking in sorted(takers.items(), key=lambda item: -len(item[1])):
        # Nobody means to put the same words in many users' mouths.
        if (kind := kinds.get(tag)) and not issubclass(kind, UserQueryReceived):
            is_approval = issubclass(kind, Approve)
            about = _APPROVE if is_approval else inspect.cleandoc(kind.__doc__ or "").partition("\n")[0]
            choice = {"action": "send", "event": tag, "about": about, "schema": form_for(kind, {}, ())}
            offered.append(choice | _sift(store, taking, is_approval))
    stalled = [head for head in unfinished if _can_resume(head, now)]
    offered.append({"action": "resume", "about": _RESUME} | _sift(store, stalled, is_approval=False))
    offered.append({"action": "cancel", "ids": [head.id for head in unfinished], "about": _CANCEL})
    offered = [choice for choice in offered if choice["ids"] or choice.get("left_out")]
    return {"choices": offered, "moved": len(runs) - len(heads)}


def apply(agent: AgentLike, asked: requests.Many, who: Operator) -> list[Json]:
    """Each run's result, in their order. Raises `EventRefused` for a bad event, and then sends nothing."""
    store = agent._store
    action: Event | Literal["resume", "cancel"]
    action = (
        event_from_form(_kinds(agent), asked.event or "", asked.data)
        if asked.action == "send"
        else asked.action
    )
    reason = (
        event_from_form({"Cancelled": Cancelled}, "Cancelled", asked.data).reason
        if action == "cancel"
        else ""
    )
    results = {run.id: {"id": run.id, "result": "moved", "message": _MOVED} for run in asked.runs}
    seen = {head.id: head.seq for head in _unmoved(store, asked.runs)}
    for applied in agent.apply(seen, action, actor=who.actor, metadata=who.metadata, reason=reason):
        results[applied.id] = dataclasses.asdict(applied)
    return list(results.values())


def _kinds(agent: AgentLike) -> dict[str, type[Event]]:
    nodes = (node for machine in agent._machines.values() for node in machine._table.leaves)
    return {kind.__tag__: kind for node in nodes for kind in node.takes}


def _unmoved(store: Store, runs: Sequence[requests.Seen]) -> list[Head]:
    pairs = ((run, store.head(run.id)) for run in runs)
    return current(store, [h for run, h in pairs if h and (h.created, h.seq) == (run.created, run.at)])


def _sift(store: Store, heads: Sequence[Head], is_approval: bool) -> Json:
    """The ids of the runs that the action will go to, and why the others are left out. Each is counted once."""
    unread = must_be_read(store, heads, is_approval)
    warned = sum(bool(found.warning) for found in unread.values())
    counts = {"they may repeat an effect": warned, "their users have written again": len(unread) - warned}
    return {
        "ids": [head.id for head in heads if head.id not in unread],
        "left_out": [f"Left out, since {why}: {count:,}." for why, count in counts.items() if count],
    }


def _can_resume(head: Head, now: float) -> bool:
    return (
        head.status == "running"
        or head.phase == "held"
        or (head.deadline is not None and head.deadline <= now)
    )
