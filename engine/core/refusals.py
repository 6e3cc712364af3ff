"""Why a run did not take an outside event, in words for its sender."""

from stateward.engine.core.durations import roughly
from stateward.engine.core.errors import EventRefused
from stateward.engine.core.events import Event
from stateward.engine.core.namesakes import explain_namesake
from stateward.engine.core.run_state import RunState
from stateward.engine.core.vocabulary import Approve, Reject, Respond

HAS_MOVED = "has moved since it was counted"
"""Only the words of a refusal come back from another process, so these tell it from the others."""


def has_moved(run: str) -> EventRefused:
    return EventRefused(f"run {run!r} {HAS_MOVED}, and was left as it is.")


def id_is_taken(child: str) -> EventRefused:
    return EventRefused(f"the id {child!r} of this child is taken by another run. Delete that run.")


def refusal(
    run_state: RunState, event: Event, now: float, has_work: bool, deadline: float | None
) -> EventRefused:
    run, node, name = f"run {run_state.run!r}", run_state.node, type(event).__name__
    late = f" It came too late: {run_state.timed_out!r} timed out." if came_too_late(run_state, event) else ""
    if run_state.ended:
        return EventRefused(
            f"{run} has ended, {run_state.ended} in {node.name!r}, and takes no {name}.{late}"
        )
    if has_work and isinstance(event, node.returns):
        first = f"{run} is in {node.name!r}, where only its activity may produce {name}."
    elif guards := [e.label for e in node.edges if isinstance(event, e.row.event)]:
        first = f"{run} is in {node.name!r}, where this {name} did not pass {' or '.join(guards)}."
    else:
        first = f"{run} is in {node.name!r}, which does not take {name}."
        first += explain_namesake(type(event), (edge.row.event for edge in node.edges))
    names = [t.__name__ for t in node.takes if not (has_work and issubclass(t, node.returns))]
    names = [f"a different {taken}" if taken == name else taken for taken in names]
    timer = "" if deadline is None else f", and times out in {roughly(deadline - now)}"
    has_children = node.kind == "each" or (run_state.spawned is not None and run_state.spawned.alive)
    below = " Its children may take others: see outcome.pending." if has_children else ""
    return EventRefused(f"{first}{late}\nIt takes {', '.join(names) or 'no outside event'}{timer}.{below}")


def came_too_late(run_state: RunState, event: Event) -> bool:
    """Whether the state that last timed out was waiting for such an event."""
    left = run_state.table.nodes.get(run_state.timed_out)  # type: ignore[arg-type]
    return left is not None and isinstance(event, left.takes) and not isinstance(event, left.returns)


def refuse_if_internal(event: Event) -> None:
    """Raise `EventRefused` for an event that nobody may send from outside."""
    if event.__internal__:
        raise EventRefused(_is_internal(event))


def not_for_runs_to_send(event: Event) -> str | None:
    """Why `run.send` may not carry this event, if it may not."""
    if event.__internal__:
        return f"{_is_internal(event)} Send an event of your own."
    if isinstance(event, Approve | Reject | Respond):
        return (
            f"{type(event).__name__} is a person's answer, so no run may send it. Send an event of your own."
        )
    return None


def _is_internal(event: Event) -> str:
    return f"only the engine or the run's own work may produce {type(event).__name__}."
