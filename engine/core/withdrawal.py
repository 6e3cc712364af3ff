"""Withdrawing the calls that wait for approval, because their chat has had a newer message.

The message is deferred, so the parent stays in its `Each`, and a child that was approved finishes. Each child that
waits is sent `CancelIfUnapproved`. A run takes one input at a time, so either that or an `Approve` wins, never both.
A call that a rule has come to forbid is withdrawn in the same way, and so is a tool's question.
"""

from stateward.engine.core.events import Cancelled
from stateward.engine.core.joins import Child
from stateward.engine.core.run_state import RunState
from stateward.engine.core.vocabulary import Approve, Respond

WITHDRAWN = Cancelled.model_construct(reason="a newer query came before anyone approved it")
FORBIDDEN = Cancelled.model_construct(reason="its call was forbidden before anyone approved it")


class CancelIfUnapproved(Cancelled):
    """Cancels a run only if it waits for `Approve`. It is journalled as `WITHDRAWN` or, with a reason, `FORBIDDEN`."""


def is_due(run_state: RunState) -> bool:
    """Whether the run holds an event that withdraws its descendants' approvals."""
    kind = run_state.node.state._withdrawn_by
    return kind is not None and any(isinstance(event, kind) for event, _ in run_state.deferred.values())


def awaits_approval(run_state: RunState) -> bool:
    return run_state.node.kind == "waiting" and not {Approve, Respond}.isdisjoint(run_state.node.takes)


def was_withdrawn(child: Child) -> bool:
    return child.status == "cancelled" and child.payload == WITHDRAWN.model_dump_json()


def was_forbidden(child: Child) -> bool:
    return child.status == "cancelled" and child.payload == FORBIDDEN.model_dump_json()
