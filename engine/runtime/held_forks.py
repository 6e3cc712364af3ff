"""Whether an outside event releases a held fork. It is tried on a copy, so that a refusal writes nothing."""

from stateward.engine.core.doubts import CallChecked
from stateward.engine.core.errors import EventRefused
from stateward.engine.core.events import Event
from stateward.engine.core.interpreter import Interpreter
from stateward.engine.core.table import Node
from stateward.engine.core.validation import next_states, reachable
from stateward.engine.journal.store import Head
from stateward.engine.runtime.envelope import Envelope
from stateward.engine.runtime.services import Services


async def releases(services: Services, head: Head, envelope: Envelope) -> bool:
    """False if the fork has had the envelope's key. Raises `EventRefused` if it would not take the event.

    What a fork with work to do will take is not known until that is done. So any event that a state ahead of it has a
    row for releases it.
    """
    if envelope.kind != "event" or envelope.overtakes or envelope.stored_id is not None:
        return True
    event, sender = envelope.event, envelope.sender
    if sender.key is not None and await services.io(services.store.seen, sender.via or head.id, sender.key):
        return False
    copy, now = await services.cache.take(head), services.now()
    run_state = copy.run_state
    try:
        if run_state.ended or isinstance(event, CallChecked) or not _may_move_first(copy):
            _fire_overdue_timers(copy, now)
            copy.dispatch_external(event, envelope.payload, now, sender)
        elif not any(_has_row(node, event) for node in reachable(run_state.node, next_states, None)):
            raise EventRefused(
                f"run {head.id!r} is in {head.state!r}, and no state from there on takes {type(event).__name__}."
            )
    except EventRefused as refusal:
        raise EventRefused(f"{refusal} The fork is still held: resume it, or cancel it.") from None
    return True


def _may_move_first(copy: Interpreter) -> bool:
    """Whether the run has something to do before it would be idle and refuse an event."""
    run_state = copy.run_state
    has_hooks_due = copy.has_hooks and run_state.entered_in_original != run_state.entry_record.seq
    is_busy = copy.has_work or run_state.node.role == "retry"
    return is_busy or has_hooks_due or run_state.has_spawned or bool(run_state.deferred)


def _fire_overdue_timers(copy: Interpreter, now: float) -> None:
    """They go before an event, as in any run. One that leaves the state is what the fork is held for."""
    run_state = copy.run_state
    visit, state = run_state.entry_record, run_state.state
    while not run_state.ended and (due := copy.deadline) is not None and due < now:
        copy.fire_timer(now)
        if run_state.ended or run_state.entry_record is not visit:
            raise EventRefused(
                f"run {run_state.run!r} is in {state!r}, whose timer is overdue and goes first."
            )


def _has_row(node: Node, event: Event) -> bool:
    """Its activity's results cannot be sent, unless it stays on one and then waits."""
    rows = [edge.row for edge in node.edges]
    may_wait = any(row.action == "stay" for row in rows)
    is_reserved = node.kind == "choice" or (isinstance(event, node.reserved) and not may_wait)
    return not is_reserved and any(isinstance(event, row.event) for row in rows)
