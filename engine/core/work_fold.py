"""The part of `RunState.apply` that says which work a visit does: new work, or another try of earlier work."""

import copy
from typing import TYPE_CHECKING, Any

from stateward.engine.core.attempts import AttemptState
from stateward.engine.core.events import Event, Failed, NotDone
from stateward.engine.core.passes import WHOLE_RUN, is_interrupted
from stateward.engine.core.records import Record, how_it_came

if TYPE_CHECKING:
    from stateward.engine.core.run_state import RunState


def end_work(run_state: "RunState", record: Record, event: Event) -> None:
    """A row leaves the current state: note whether its work had finished, or had failed."""
    detail, source, passes = record.detail, run_state.state, run_state.passes
    work = run_state.work[source]
    work.failure = event if isinstance(event, Failed) else None
    if "chosen" in detail:
        work.finished = work.failure is None and not _interrupted_by(run_state, run_state.entry_record)
    else:
        work.finished = work.failure is None and (run_state.activity_done or record.origin == "activity")
    if source in run_state.table.verified:
        _apply_verdict(run_state, run_state.table.verified[source], work.finished, event)
    if passes.open:
        work.result = event if work.finished else None
        groups = run_state.names_now(detail["exits"][1:]) if "exits" in detail else ()
        # A failure that a choice passes on is judged by the state that it began in.
        began_in = work.failure.state if work.failure and "chosen" in detail else source
        passes.leave(run_state.table.nodes.get(began_in), work, groups, record, run_state.turn)
    if run_state.child_count is not None and work.batches:
        batch = work.batches[-1]
        batch.left_at = batch.left_at or record.seq


def begin_work(run_state: "RunState", record: Record, event: Event, target: str) -> AttemptState:
    detail = record.detail
    work = run_state.work.get(target) if "again" in detail else None
    if work is None:
        work = run_state.work[target] = AttemptState(
            event, record.seq, 1, 1, run_state.turn, target, record.seq
        )
        if run_state.counts:
            for name in detail.get("enters", (target,)):
                run_state.counts.pop(scope_key("input", run_state.table.name_now(name)), None)
    else:
        if work.finished and how_it_came(record) == "rested":
            _renew_retries(run_state, target)
        work.again(record.seq, run_state.turn)
        if "restart" in detail:
            work.attempt = 1
            run_state.counts.pop(scope_key("input", target), None)
    return work


def begin_work_in_group(
    run_state: "RunState", record: Record, event: Event, target: str, is_new: bool
) -> None:
    """As `begin_work`, but the work may be that of the group's last try. See passes.py."""
    detail, passes, before = record.detail, run_state.passes, run_state.work.get(target)
    groups = run_state.names_now(detail["enters"][:-1]) if "enters" in detail else ()
    if groups:
        if is_new:
            passes.decide_retry(groups, detail)
        passes.enter(groups, target, detail)
    node = run_state.table.nodes.get(target)
    if not passes.open or (node is not None and node.recovers is not None):
        begin_work(run_state, record, event, target)  # retry and verify states always do new work
        return
    if "retry" in detail:
        passes.rewind(groups, before, run_state.turn)
    carries_on = False
    if before is not None and "again" in detail:
        carries_on = not before.finished and "retry" not in detail
        if not carries_on:  # the passes keep the earlier work as it is
            run_state.work[target] = copy.copy(before)
    work = begin_work(run_state, record, event, target)
    if not carries_on and passes.has_queued_work:
        if is_new:
            is_outside = how_it_came(record) == "outside" and work.input is event
            passes.decide_work(work, is_outside, detail)
        passes.redo(work, detail)
    passes.add(work, before, run_state.work)


def take_earlier_work(run_state: "RunState", stored: list[dict[str, Any]], first: str) -> None:
    """Queue the work of a child run's previous try, to be redone by this one."""
    whole = run_state.passes.open.get(WHOLE_RUN) or run_state.passes.begin(WHOLE_RUN, first)
    for data in stored:
        work = AttemptState.from_data(data, run_state.table.registry, run_state.run)
        work.state = run_state.table.name_now(work.state)
        whole.redo[work.id] = work


def _interrupted_by(run_state: "RunState", record: Record) -> bool:
    """Whether a move cut short the state that it left. A choice that it leads to then counts as cut short."""
    name = run_state.table.name_now(record.source or "")
    return name in run_state.work and is_interrupted(
        run_state.table.nodes.get(name), run_state.work[name], record
    )


def _apply_verdict(run_state: "RunState", name: str, finished: bool, event: Event) -> None:
    """Apply the verdict `event`, with which the run left the verify state of the state or group `name`."""
    if checked := run_state.work.get(name):
        checked.finished, checked.cleared, checked.not_done = finished, None, False
        if type(event) is NotDone:
            checked.found_not_done(event)
    run_state.passes.verified(name, finished, event)


def _renew_retries(run_state: "RunState", state: str) -> None:
    """Reset `recover`'s count of tries. A monitor keeps one input for ever, so it would run out of them."""
    counts, node = run_state.counts.get(scope_key("input", state)), run_state.table.nodes.get(state)
    if counts and node:
        for label, row in node.rows.items():
            if row.recovery:
                counts.pop(counter_key(state, node.keys[label]), None)


def scope_key(per: str, owner: str) -> str:
    return f"{per} {owner}" if per in ("input", "target") else per


def counter_key(owner: str, key: str) -> str:
    return f"{owner}\n{key}"
