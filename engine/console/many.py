"""One action on the runs that an operator has selected."""

import dataclasses
import inspect
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

from stateward.engine.console import requests
from stateward.engine.console.events import parse
from stateward.engine.console.protocols import AgentLike, Json, Operator
from stateward.engine.core.events import Cancelled, Event
from stateward.engine.core.records import ENDED
from stateward.engine.core.vocabulary import Approve, UserQueryReceived
from stateward.engine.explorer.forms import form_for
from stateward.engine.journal import held_queries
from stateward.engine.journal.status import current
from stateward.engine.journal.store import Head, Store

_RESUME = "Carry on a held fork, an overdue timer, or work that was interrupted."
_CANCEL = "End each run and its children, and stop their work."
_MOVED = "it has moved on since it was selected."
_WRITTEN_SINCE = "its user has written since it asked. Answer it in the inbox."


def choices(agent: AgentLike, runs: Sequence[requests.Seen], now: float) -> Json:
    """Each action that any of the runs takes, with the ids of those that take it."""
    store, kinds = agent._store, _kinds(agent)
    heads = _unmoved(store, runs)
    unfinished = [head for head in heads if head.status not in ENDED and head.root == agent.machine.name]
    takers = defaultdict(list)
    for head in unfinished:
        for tag in head.takes:
            takers[tag].append(head)
    offered = []
    for tag, taking in sorted(takers.items(), key=lambda item: -len(item[1])):
        # Nobody means to put the same words in many users' mouths.
        if (kind := kinds.get(tag)) and not issubclass(kind, UserQueryReceived):
            ids = [head.id for head in taking if not _needs_reading(store, head, kind)]
            about = inspect.cleandoc(kind.__doc__ or "").partition("\n")[0]
            if issubclass(kind, Approve):
                left_out = len(taking) - len(ids)
                about = "Let each call go ahead as it is."
                about += f" Left out, since their users have written again: {left_out:,}." * bool(left_out)
            schema = form_for(kind, {}, ())
            offered.append({"action": "send", "event": tag, "ids": ids, "about": about, "schema": schema})
    stalled = [head.id for head in unfinished if _can_resume(head, now)]
    offered.append({"action": "resume", "ids": stalled, "about": _RESUME})
    offered.append({"action": "cancel", "ids": [head.id for head in unfinished], "about": _CANCEL})
    return {"choices": [choice for choice in offered if choice["ids"]], "moved": len(runs) - len(heads)}


def apply(agent: AgentLike, asked: requests.Many, who: Operator) -> list[Json]:
    """Each run's result, in their order. Raises `EventRefused` for a bad event, and then sends nothing."""
    store = agent._store
    action: Event | Literal["resume", "cancel"]
    action = parse(_kinds(agent), asked.event or "", asked.data) if asked.action == "send" else asked.action
    reason = parse({"Cancelled": Cancelled}, "Cancelled", asked.data).reason if action == "cancel" else ""
    results = {run.id: {"id": run.id, "result": "moved", "message": _MOVED} for run in asked.runs}
    seen = {}
    for head in _unmoved(store, asked.runs):
        if isinstance(action, Event) and _needs_reading(store, head, type(action)):
            results[head.id]["message"] = _WRITTEN_SINCE
        else:
            seen[head.id] = head.seq
    for applied in agent.apply(seen, action, actor=who.actor, metadata=who.metadata, reason=reason):
        results[applied.id] = dataclasses.asdict(applied)
        after = store.head(applied.id) if applied.result == "done" else None
        # Taking the action is no success if it led straight back to trouble, as while an outage lasts.
        if after and (after.status == "failed" or after.asks in ("escalation", "handed_over")):
            results[applied.id]["result"] = "troubled"
    return list(results.values())


def _kinds(agent: AgentLike) -> dict[str, type[Event]]:
    nodes = (node for machine in agent._machines.values() for node in machine._table.leaves)
    return {kind.__tag__: kind for node in nodes for kind in node.takes}


def _unmoved(store: Store, runs: Sequence[requests.Seen]) -> list[Head]:
    pairs = ((run, store.head(run.id)) for run in runs)
    return current(store, [h for run, h in pairs if h and (h.created, h.seq) == (run.created, run.at)])


def _needs_reading(store: Store, head: Head, kind: type[Event]) -> bool:
    """A user who has written since a call began to wait may have changed their mind."""
    return issubclass(kind, Approve) and bool(held_queries.in_chat(store, head, None))


def _can_resume(head: Head, now: float) -> bool:
    return (
        head.status == "running"
        or head.phase == "held"
        or (head.deadline is not None and head.deadline <= now)
    )
